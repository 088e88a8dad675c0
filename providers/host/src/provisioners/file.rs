//! The `file` provisioner.

use std::io::{Cursor, Seek};

use kprov_contract::dynamic::Provisioner;
use kprov_contract::prelude::*;
use kprov_ssh::quote;
use tokio::io::AsyncRead;

use super::connection::{self, Connection, UNLIMITED, exactly_one, remote_path};

pub struct File;

type Upload = (String, Box<dyn AsyncRead + Send + Unpin>);

/// Copies text, a file or a directory to a machine.
#[derive(Schema)]
#[schema(settings = "file")]
struct Arguments {
    /// A local file or directory. With a final `/`, only the directory's contents are copied.
    #[schema(reads_locally)]
    source: Option<String>,
    /// The text to write.
    content: Option<String>,
    /// The path on the machine.
    destination: String,
}

#[async_trait::async_trait]
impl Provisioner for File {
    fn schema(&self) -> Schema {
        Arguments::schema()
    }

    fn connection_schema(&self) -> Option<Schema> {
        Some(Connection::schema())
    }

    fn check(&self, config: &Value) -> Result<()> {
        for field in [Arguments::SOURCE, Arguments::DESTINATION] {
            ensure!(Partial::<Arguments>::of(config).text(field) != Some(""), "`{field}` is empty");
        }
        exactly_one(config, &[Arguments::SOURCE.name, Arguments::CONTENT.name])
    }

    async fn run(&self, ctx: &Context, config: &Value, connection: &Value) -> Result<()> {
        self.check(config)?;
        let Arguments { source, content, destination } = Arguments::read(config)?;
        let (script, input): Upload = match &source {
            Some(source) => upload(ctx, source).await.with_context(|| format!("cannot read {source}"))?,
            None => ("cat >\"$to\"".into(), Box::new(Cursor::new(content.context("there is no `content`")?))),
        };
        let host = connection::open(ctx, connection).await?;
        let output = host.run_with(&format!("to={}\n{script}", remote_path(&destination)), input, UNLIMITED).await?;
        output.success().map(drop).with_context(|| format!("cannot write {destination} on {}", host.name()))
    }
}

async fn upload(ctx: &Context, source: &str) -> Result<Upload> {
    let path = kprov_contract::local_path(ctx.dir(), source);
    let name = quote(&path.file_name().unwrap_or_default().to_string_lossy());
    let enter = format!("if [ -d \"$to\" ]; then to=$to/{name}; fi");
    if !path.is_dir() {
        return Ok((format!("{enter}\ncat >\"$to\""), Box::new(tokio::fs::File::open(path).await?)));
    }
    // As scp does, a directory becomes the destination if there is none yet.
    let enter = if source.ends_with('/') || source.ends_with("/.") || source == "." { "" } else { &enter };
    let archive = tokio::task::spawn_blocking(move || archive(&path)).await??;
    let script = format!("{enter}\nmkdir -p \"$to\" && cd \"$to\" && tar -xof -");
    Ok((script, Box::new(tokio::fs::File::from_std(archive))))
}

/// The directory's contents. It has no entry for the directory, so the destination keeps its mode.
fn archive(dir: &Path) -> std::io::Result<std::fs::File> {
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        match entry.path() {
            path if path.is_dir() => tar.append_dir_all(entry.file_name(), path)?,
            path => tar.append_path_with_name(path, entry.file_name())?,
        }
    }
    let mut file = tar.into_inner()?;
    file.rewind().map(|()| file)
}
