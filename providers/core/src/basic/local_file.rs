//! `local_file` and `local_sensitive_file`: files on the machine that runs kprov.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kprov_contract::dynamic::{DataSource, Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Provision, Schema};
use kprov_kit::atomic::{AtomicFile, found};
use kprov_kit::attrs::{Attrs, exactly_one};
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_state::Owner;
use openssl::hash::{MessageDigest, hash};
use openssl::sha::{sha1, sha256, sha512};

pub struct LocalFile {
    pub sensitive: bool,
}

impl LocalFile {
    /// A name that is itself secret must not be written into a `.gitignore`, which git does track.
    fn is_kept_from_git(&self, object: &Value, dir: &Path) -> bool {
        let is_marked = |name| !object.attr(name).is_null() && object.attr(name).marks().sensitive;
        let is_secret = self.sensitive
            || ["content", "content_base64", "sensitive_content"].into_iter().any(is_marked)
            || object.attr("source").as_str().is_some_and(|source| kprov_kit::tls::is_key_file(&dir.join(source)));
        is_secret && !is_marked("filename")
    }
}

#[async_trait]
impl Resource for LocalFile {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let mode = if self.sensitive { "0700" } else { "0777" };
        let mut arguments = vec![
            Attr::required("filename", Type::String, "Where to write it. Missing directories are made."),
            Attr { sensitive: self.sensitive, ..text("content", "Its text.").sensitive_if(is_private) },
            Attr {
                sensitive: self.sensitive,
                ..text("content_base64", "Its bytes, in base64.").sensitive_if(is_private)
            },
            text("source", "A file to copy.").reads_locally(),
            text("file_permission", "Its mode in octal, before the umask.").default(mode),
            text("directory_permission", "The mode of new directories in octal, before the umask.").default(mode),
        ];
        let (name, doc) = if self.sensitive {
            (
                "local_sensitive_file",
                "A local file whose content is secret. It never has a wider mode than you give it.",
            )
        } else {
            arguments.push(text("sensitive_content", "Its text, hidden. Prefer `local_sensitive_file`.").sensitive());
            ("local_file", "A local file, written atomically. If it is edited or removed, it is written again.")
        };
        Schema::new(name, doc, arguments.into_iter().map(Attr::force_new).chain(digest_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let sources = ["content", "content_base64", "source", "sensitive_content"];
        exactly_one(draft, &sources[..if self.sensitive { 3 } else { 4 }])?;
        for name in ["file_permission", "directory_permission"] {
            if draft.get(name).as_str().is_some_and(|text| mode(text).is_none()) {
                return Err(draft.invalid(name, format!("`{name}` must be three or four octal digits, up to \"0777\"")));
            }
        }
        if draft.changes("content_base64") && decode(draft.planned().text("content_base64")).is_err() {
            return Err(draft.invalid("content_base64", "`content_base64` is not valid base64"));
        }
        let filename = draft.get("filename");
        if let Some(name) = filename.as_str() {
            if name.ends_with('/') || Path::new(name).file_name().is_none() {
                return Err(draft.invalid("filename", format!("{filename} does not name a file")));
            }
            let path = normalise(draft.dir, name).to_string_lossy().into_owned();
            let path = if filename.marks().sensitive { hex::encode(sha256(path.as_bytes())) } else { path };
            draft.provides(Provision::exclusive(facts::local_file(&path)));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let (sensitive, hide) = (self.sensitive, self.is_kept_from_git(prior, ctx.dir()));
        on_disk(ctx, prior, "read", move |file, prior, dir| {
            if file.staging().exists() {
                return Ok(Observed::Failing(prior.clone(), "an earlier run was stopped while writing it".into()));
            }
            // As in Terraform, a file with other content is no longer this object.
            if !holds(file, prior)? {
                return Ok(Observed::Gone);
            }
            if hide {
                // Its line may have been removed, or never written. That is no reason to fail a plan.
                let _ = file.keep_from_git(dir, Owner::User);
            }
            let actual = fs::metadata(&file.path)?.mode() & 0o777;
            if sensitive && actual & !mode(prior.text("file_permission")).unwrap_or(0o777) & 0o077 != 0 {
                return Ok(Observed::Failing(prior.clone(), format!("its mode is {actual:04o}, which exposes it")));
            }
            Ok(Observed::Present(prior.clone()))
        })
        .await
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let hide = self.is_kept_from_git(planned, ctx.dir());
        on_disk(ctx, planned, "write", move |file, planned, dir| {
            let content = content(planned, dir)?;
            let mode_of = |name| mode(planned.text(name)).context("the mode is not valid");
            if let Some(parent) = file.path.parent() {
                DirBuilder::new().recursive(true).mode(mode_of("directory_permission")?).create(parent)?;
            }
            if hide {
                file.keep_from_git(dir, Owner::User)?;
            }
            // It isn't synced: if a power cut loses it, the next refresh finds that out.
            file.write(&content, mode_of("file_permission")?, |_| Ok(()))?;
            with_digests(planned, &content)
        })
        .await
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        on_disk(ctx, prior, "delete", |file, prior, _| {
            found(fs::remove_file(file.staging()))?;
            if holds(file, prior)? {
                found(fs::remove_file(&file.path))?;
            }
            Ok(())
        })
        .await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        on_disk(ctx, planned, "read", |file, planned, dir| {
            let object = match content(planned, dir) {
                Ok(content) => with_digests(planned, &content)?,
                Err(_) => planned.clone(),
            };
            Ok((file.staging().exists() || holds(file, &object)?).then_some(object))
        })
        .await
    }
}

/// The data sources of the same names.
pub struct ReadFile {
    pub sensitive: bool,
}

#[async_trait]
impl DataSource for ReadFile {
    fn schema(&self) -> Schema {
        let content = |name, doc| Attr {
            sensitive: self.sensitive,
            derived_from: &["filename"],
            ..Attr::computed(name, Type::String, doc)
        };
        let attributes = [
            Attr::required("filename", Type::String, "The file to read."),
            content("content", "Its text. Bytes that aren't UTF-8 become U+FFFD."),
            content("content_base64", "Its bytes, in base64."),
        ];
        let name = if self.sensitive { "local_sensitive_file" } else { "local_file" };
        Schema::new(name, "Reads a local file.", attributes.into_iter().chain(digest_attributes()))
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        on_disk(ctx, config, "read", |file, config, _| {
            let bytes = kprov_lang::limits::read_file(fs::File::open(&file.path)?)
                .map_err(|error| Diagnostic::limit_behind(&error).cloned().map_or(error.into(), anyhow::Error::from))?;
            let text = String::from_utf8_lossy(&bytes).into_owned();
            with_digests(
                &config.with_all([("content", text.into()), ("content_base64", STANDARD.encode(&bytes).into())]),
                &bytes,
            )
        })
        .await
    }
}

/// Runs `work` on the object's file, off the async threads.
async fn on_disk<T: Send + 'static>(
    ctx: &Context,
    object: &Value,
    verb: &'static str,
    work: impl FnOnce(&AtomicFile, &Value, &Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (ctx, object) = (ctx.clone(), object.clone());
    tokio::task::spawn_blocking(move || {
        let file = AtomicFile::new(ctx.dir().join(object.text("filename")));
        work(&file, &object, ctx.dir()).with_context(|| format!("cannot {verb} {}", object.attr("filename")))
    })
    .await?
}

/// Whether the file is there with the object's content.
fn holds(file: &AtomicFile, object: &Value) -> Result<bool> {
    if !found(fs::metadata(&file.path))?.is_some_and(|metadata| metadata.is_file()) {
        return Ok(false);
    }
    Ok(hex::encode(sha256(&fs::read(&file.path)?)) == object.text("content_sha256"))
}

fn content(object: &Value, dir: &Path) -> Result<Vec<u8>> {
    if let Some(source) = object.attr("source").as_str() {
        return fs::read(dir.join(source)).with_context(|| format!("cannot read its source {}", object.attr("source")));
    }
    match ["content", "sensitive_content"].iter().find_map(|name| object.attr(name).as_str()) {
        Some(text) => Ok(text.into()),
        None => decode(object.text("content_base64")),
    }
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    STANDARD.decode(base64.replace(['\r', '\n'], "")).ok().context("`content_base64` is not valid base64")
}

fn is_private(file: &Value) -> bool {
    let given = file.attr("file_permission");
    given.is_unknown() || given.as_str().and_then(mode).is_some_and(|mode| mode & 0o044 == 0)
}

fn mode(text: &str) -> Option<u32> {
    let digits = matches!(text.len(), 3 | 4) && !text.starts_with('+');
    u32::from_str_radix(text, 8).ok().filter(|mode| digits && *mode <= 0o777)
}

/// One spelling for each path: relative to `dir` where it is inside, so that a checkout can move.
fn normalise(dir: &Path, filename: &str) -> PathBuf {
    let clean = |path: &Path| {
        let mut clean = PathBuf::new();
        for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
            match part {
                Component::ParentDir => drop(clean.pop()),
                other => clean.push(other),
            }
        }
        clean
    };
    let path = clean(&dir.join(filename));
    path.strip_prefix(clean(dir)).map_or_else(|_| path.clone(), Path::to_path_buf)
}

fn digest_attributes() -> [Attr; 7] {
    [
        ("id", "The same as `content_sha1`."),
        ("content_md5", "The content's MD5, in hexadecimal."),
        ("content_sha1", "The content's SHA-1, in hexadecimal."),
        ("content_sha256", "The content's SHA-256, in hexadecimal."),
        ("content_sha512", "The content's SHA-512, in hexadecimal."),
        ("content_base64sha256", "The content's SHA-256, in base64."),
        ("content_base64sha512", "The content's SHA-512, in base64."),
    ]
    .map(|(name, doc)| Attr {
        derived_from: &["content", "content_base64", "sensitive_content"],
        ..Attr::computed(name, Type::String, doc)
    })
}

fn with_digests(object: &Value, content: &[u8]) -> Result<Value> {
    let (sha1, sha256, sha512) = (Value::from(hex::encode(sha1(content))), sha256(content), sha512(content));
    Ok(object.with_all([
        ("id", sha1.clone()),
        ("content_md5", hex::encode(hash(MessageDigest::md5(), content)?).into()),
        ("content_sha1", sha1),
        ("content_sha256", hex::encode(sha256).into()),
        ("content_sha512", hex::encode(sha512).into()),
        ("content_base64sha256", STANDARD.encode(sha256).into()),
        ("content_base64sha512", STANDARD.encode(sha512).into()),
    ]))
}
