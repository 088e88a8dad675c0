//! The `file` provisioner.

use std::io::Seek;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::Provisioner;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Type, Value};
use kprov_ssh::quote;
use tokio::io::AsyncRead;

use super::connection::{self, UNLIMITED, remote_path};

pub struct File;

type Upload = (String, Box<dyn AsyncRead + Send + Unpin>);

#[async_trait]
impl Provisioner for File {
    fn schema(&self) -> Schema {
        let source = "A local file or directory. With a final `/`, only the directory's contents are copied.";
        Schema::new(
            "file",
            "Copies text, a file or a directory to a machine.",
            [
                Attr::optional("source", Type::String, source).reads_locally(),
                Attr::optional("content", Type::String, "The text to write."),
                Attr::required("destination", Type::String, "The path on the machine."),
            ],
        )
    }

    fn connection_schema(&self) -> Option<Schema> {
        Some(connection::schema())
    }

    fn check(&self, config: &Value) -> Result<()> {
        for name in ["source", "destination"] {
            ensure!(config.attr(name).as_str() != Some(""), "`{name}` is empty");
        }
        super::exactly_one(config, &["source", "content"])
    }

    async fn run(&self, ctx: &Context, config: &Value, connection: &Value) -> Result<()> {
        self.check(config)?;
        let destination = config.text("destination");
        let (script, input): Upload = match config.attr("source").as_str() {
            Some(source) => upload(ctx, source).await.with_context(|| format!("cannot read {source}"))?,
            None => ("cat >\"$to\"".into(), Box::new(std::io::Cursor::new(config.text("content").to_owned()))),
        };
        let host = connection::open(ctx, connection).await?;
        let output = host.run_with(&format!("to={}\n{script}", remote_path(destination)), input, UNLIMITED).await?;
        output.success().map(drop).with_context(|| format!("cannot write {destination} on {}", host.name()))
    }
}

async fn upload(ctx: &Context, source: &str) -> Result<Upload> {
    let path = kprov_contract::local_path(ctx.dir(), source);
    let name = quote(&path.file_name().unwrap_or_default().to_string_lossy());
    if !path.is_dir() {
        let script = format!("if [ -d \"$to\" ]; then to=$to/{name}; fi\ncat >\"$to\"");
        return Ok((script, Box::new(tokio::fs::File::open(path).await?)));
    }
    // As scp does, a directory becomes the destination if there is none yet.
    let contents_only = source.ends_with('/') || source.ends_with("/.") || source == ".";
    let enter = if contents_only { String::new() } else { format!("if [ -d \"$to\" ]; then to=$to/{name}; fi") };
    let archive = tokio::task::spawn_blocking(move || archive(&path)).await??;
    let script = format!("{enter}\nmkdir -p \"$to\" && cd \"$to\" && tar -xof -");
    Ok((script, Box::new(tokio::fs::File::from_std(archive))))
}

/// The directory's contents. It has no entry for the directory, so the destination keeps its mode.
fn archive(dir: &Path) -> std::io::Result<std::fs::File> {
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        if entry.path().is_dir() {
            tar.append_dir_all(entry.file_name(), entry.path())?;
        } else {
            tar.append_path_with_name(entry.path(), entry.file_name())?;
        }
    }
    let mut file = tar.into_inner()?;
    file.rewind().map(|()| file)
}
