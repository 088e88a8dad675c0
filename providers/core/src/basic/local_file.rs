//! `local_file` and `local_sensitive_file`: files on the machine that runs kprov.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Component, Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use derive_more::{Deref, DerefMut};
use kprov_contract::prelude::*;
use kprov_kit::atomic::{AtomicFile, found};
use kprov_kit::digest;
use kprov_state::Owner;
use openssl::hash::{MessageDigest, hash};
use openssl::sha::{sha1, sha256, sha512};

use super::provider::Basic;

/// A local file, written atomically. If it is edited or removed, it is written again.
#[derive(Schema, Deref, DerefMut)]
#[schema(resource = "local_file", refine = digested)]
pub struct LocalFile {
    #[schema(flatten)]
    #[deref]
    #[deref_mut]
    pub file: File,
    /// Its text, hidden. Prefer `local_sensitive_file`.
    #[schema(sensitive, force_new)]
    pub sensitive_content: Option<Marked<Str>>,
}

/// A local file whose content is secret. It never has a wider mode than you give it.
#[derive(Schema, Deref, DerefMut)]
#[schema(resource = "local_sensitive_file", refine = secret)]
pub struct LocalSensitiveFile {
    #[schema(flatten)]
    pub file: File,
}

#[derive(Schema)]
pub struct File {
    /// Where to write it. Missing directories are made.
    #[schema(force_new)]
    pub filename: Marked<Str>,
    /// Its text.
    #[schema(force_new, sensitive_if = is_private)]
    pub content: Option<Marked<Str>>,
    /// Its bytes, in base64.
    #[schema(force_new, sensitive_if = is_private)]
    pub content_base64: Option<Marked<Str>>,
    /// A file to copy.
    #[schema(force_new, reads_locally)]
    pub source: Option<Marked<Str>>,
    /// Its mode in octal, before the umask.
    #[schema(force_new, default = "0777")]
    pub file_permission: Str,
    /// The mode of new directories in octal, before the umask.
    #[schema(force_new, default = "0777")]
    pub directory_permission: Str,
    #[schema(flatten)]
    digests: Digests,
}

#[derive(Schema)]
struct Digests {
    /// The same as `content_sha1`.
    id: Computed<String>,
    /// The content's MD5, in hexadecimal.
    content_md5: Computed<String>,
    /// The content's SHA-1, in hexadecimal.
    content_sha1: Computed<String>,
    /// The content's SHA-256, in hexadecimal.
    content_sha256: Computed<String>,
    /// The content's SHA-512, in hexadecimal.
    content_sha512: Computed<String>,
    /// The content's SHA-256, in base64.
    content_base64sha256: Computed<String>,
    /// The content's SHA-512, in base64.
    content_base64sha512: Computed<String>,
}

/// Reads a local file.
#[derive(Schema)]
#[schema(data = "local_file", refine = digested)]
pub struct ReadFile {
    /// The file to read.
    filename: Marked<Str>,
    /// Its text. Bytes that aren't UTF-8 become U+FFFD.
    #[schema(derived_from(filename))]
    content: Computed<Str>,
    /// Its bytes, in base64.
    #[schema(derived_from(filename))]
    content_base64: Computed<Str>,
    #[schema(flatten)]
    digests: Digests,
}

/// Reads a local file.
#[derive(Schema)]
#[schema(data = "local_sensitive_file", refine = secret)]
pub struct ReadSensitiveFile {
    #[schema(flatten)]
    file: ReadFile,
}

/// Lists the digests last, and makes them as secret as the content.
fn digested(mut schema: Schema) -> Schema {
    schema.attributes.sort_by_key(|attr| attr.computed);
    for attr in schema.attributes.iter_mut().filter(|attr| attr.computed && attr.derived_from.is_empty()) {
        attr.derived_from = &[File::CONTENT.name, File::CONTENT_BASE64.name, LocalFile::SENSITIVE_CONTENT.name];
    }
    schema
}

/// Hides the content, and makes both modes private by default.
fn secret(mut schema: Schema) -> Schema {
    for attr in &mut schema.attributes {
        attr.sensitive = [File::CONTENT, File::CONTENT_BASE64].iter().any(|field| field.name == &*attr.name);
        attr.default = attr.default.as_ref().map(|_| "0700".into());
    }
    digested(schema)
}

/// How the two resources differ.
pub trait Written: Typed + Includes<File> + std::ops::DerefMut<Target = File> {
    const SENSITIVE: bool;

    fn sensitive_content(&self) -> &Option<Marked<Str>> {
        &None
    }
}

impl Written for LocalFile {
    const SENSITIVE: bool = false;

    fn sensitive_content(&self) -> &Option<Marked<Str>> {
        &self.sensitive_content
    }
}

impl Written for LocalSensitiveFile {
    const SENSITIVE: bool = true;
}

impl<F: Written> Resource<F> for Basic {
    fn plan(&self, draft: &mut Draft<F>) -> Result<(), Diagnostic> {
        let (mut draft, base64) = (draft.part::<File>(), File::CONTENT_BASE64);
        let sources = [File::CONTENT.name, base64.name, File::SOURCE.name, LocalFile::SENSITIVE_CONTENT.name];
        draft.exactly_one(&sources[..if F::SENSITIVE { 3 } else { 4 }])?;
        for it in [File::FILE_PERMISSION, File::DIRECTORY_PERMISSION] {
            if draft.text(it).is_some_and(|text| mode(text).is_none()) {
                return Err(draft.invalid(it, format!("`{it}` must be three or four octal digits, up to \"0777\"")));
            }
        }
        if let Some(Err(error)) = draft.text(base64).filter(|_| draft.changes(base64)).map(decode) {
            return Err(draft.invalid(base64, error.to_string()));
        }
        let filename = draft.value(File::FILENAME);
        if let Some(name) = filename.as_str() {
            if name.ends_with('/') || Path::new(name).file_name().is_none() {
                return Err(draft.invalid(File::FILENAME, format!("{filename} does not name a file")));
            }
            let path = normalise(draft.dir, name).to_string_lossy().into_owned();
            let path = if filename.marks().sensitive { digest::of_bytes(path.as_bytes()) } else { path };
            draft.provides(Provision::exclusive(facts::local_file(&path)));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: F) -> Result<Observed<F>> {
        on_disk(ctx, "read", prior.filename.clone(), move |file, dir| {
            if file.staging().exists() {
                return Ok(Observed::Failing(prior, "an earlier run was stopped while writing it".into()));
            }
            // As in Terraform, a file with other content is no longer this object.
            if !prior.digests.are_of(file)? {
                return Ok(Observed::Gone);
            }
            if is_kept_from_git(&prior, dir) {
                // Its line may have been removed, or never written. That is no reason to fail a plan.
                let _ = file.keep_from_git(dir, Owner::User);
            }
            let actual = fs::metadata(&file.path)?.mode() & 0o777;
            if F::SENSITIVE && mode(&prior.file_permission).is_some_and(|own| actual & !own & 0o077 != 0) {
                return Ok(Observed::Failing(prior, format!("its mode is {actual:04o}, which exposes it")));
            }
            Ok(Observed::Present(prior))
        })
        .await
    }

    async fn create(&self, ctx: &Context, mut planned: F) -> Result<F> {
        on_disk(ctx, "write", planned.filename.clone(), move |file, dir| {
            let content = content(&planned, dir)?;
            let mode = |text: &str| mode(text).context("the mode is not valid");
            if let Some(parent) = file.path.parent() {
                DirBuilder::new().recursive(true).mode(mode(&planned.directory_permission)?).create(parent)?;
            }
            if is_kept_from_git(&planned, dir) {
                file.keep_from_git(dir, Owner::User)?;
            }
            // It isn't synced: if a power cut loses it, the next refresh finds that out.
            file.write(&content, mode(&planned.file_permission)?, |_| Ok(()))?;
            planned.digests = Digests::of(&content)?;
            Ok(planned)
        })
        .await
    }

    async fn update(&self, ctx: &Context, _: F, planned: F) -> Result<F> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, ctx: &Context, prior: F) -> Result<()> {
        on_disk(ctx, "delete", prior.filename.clone(), move |file, _| {
            found(fs::remove_file(file.staging()))?;
            if prior.digests.are_of(file)? {
                found(fs::remove_file(&file.path))?;
            }
            Ok(())
        })
        .await
    }

    async fn recover(&self, ctx: &Context, mut planned: F) -> Result<Option<F>> {
        on_disk(ctx, "read", planned.filename.clone(), move |file, dir| {
            if let Ok(content) = content(&planned, dir) {
                planned.digests = Digests::of(&content)?;
            }
            Ok((file.staging().exists() || planned.digests.are_of(file)?).then_some(planned))
        })
        .await
    }
}

impl DataSource<ReadFile> for Basic {
    async fn read(&self, ctx: &Context, mut config: ReadFile) -> Result<ReadFile> {
        on_disk(ctx, "read", config.filename.clone(), |file, _| {
            let bytes = kprov_lang::limits::read_file(fs::File::open(&file.path)?)
                .map_err(|error| Diagnostic::limit_behind(&error).cloned().map_or(error.into(), anyhow::Error::from))?;
            config.content.set(&*String::from_utf8_lossy(&bytes));
            config.content_base64.set(STANDARD.encode(&bytes));
            Ok(ReadFile { digests: Digests::of(&bytes)?, ..config })
        })
        .await
    }
}

impl DataSource<ReadSensitiveFile> for Basic {
    async fn read(&self, ctx: &Context, config: ReadSensitiveFile) -> Result<ReadSensitiveFile> {
        Ok(ReadSensitiveFile { file: DataSource::read(self, ctx, config.file).await? })
    }
}

impl Digests {
    fn of(content: &[u8]) -> Result<Digests> {
        let (sha1, sha256, sha512) = (hex::encode(sha1(content)), sha256(content), sha512(content));
        Ok(Digests {
            id: sha1.clone().into(),
            content_md5: hex::encode(hash(MessageDigest::md5(), content)?).into(),
            content_sha1: sha1.into(),
            content_sha256: hex::encode(sha256).into(),
            content_sha512: hex::encode(sha512).into(),
            content_base64sha256: STANDARD.encode(sha256).into(),
            content_base64sha512: STANDARD.encode(sha512).into(),
        })
    }

    /// Whether the file is there with this content.
    fn are_of(&self, file: &AtomicFile) -> Result<bool> {
        let is_there = found(fs::metadata(&file.path))?.is_some_and(|metadata| metadata.is_file());
        Ok(is_there && self.content_sha256.known() == Some(&digest::of_bytes(&fs::read(&file.path)?)))
    }
}

/// Runs `work` on the file and the root module's directory, off the async threads.
async fn on_disk<T: Send + 'static>(
    ctx: &Context,
    verb: &str,
    filename: Marked<Str>,
    work: impl FnOnce(&AtomicFile, &Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (ctx, path) = (ctx.clone(), ctx.dir().join(&**filename));
    let done = tokio::task::spawn_blocking(move || work(&AtomicFile::new(path), ctx.dir())).await?;
    done.with_context(|| format!("cannot {verb} {}", filename.shown()))
}

/// A name that is itself secret must not be written into a `.gitignore`, which git does track.
fn is_kept_from_git<F: Written>(file: &F, dir: &Path) -> bool {
    let is_secret = F::SENSITIVE
        || [&file.content, &file.content_base64, file.sensitive_content()].into_iter().flatten().any(|it| it.sensitive)
        || file.source.as_ref().is_some_and(|source| kprov_kit::tls::is_key_file(&dir.join(&*source.value)));
    is_secret && !file.filename.sensitive
}

fn content(file: &impl Written, dir: &Path) -> Result<Vec<u8>> {
    if let Some(source) = &file.source {
        let failure = || format!("cannot read its source {}", source.shown());
        return fs::read(dir.join(&*source.value)).with_context(failure);
    }
    match file.content.as_ref().or(file.sensitive_content().as_ref()) {
        Some(text) => Ok(text.as_bytes().into()),
        None => decode(file.content_base64.as_ref().context("it has no content")?),
    }
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    STANDARD.decode(base64.replace(['\r', '\n'], "")).ok().context("`content_base64` is not valid base64")
}

fn is_private(file: Partial<File>) -> bool {
    let given = file.value(File::FILE_PERMISSION);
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
