//! `host_file`: a file's content, mode and owner.

use base64::Engine as _;
use kprov_contract::prelude::*;
use kprov_contract::secrecy::secret_forms;
use kprov_kit::digest;
use kprov_kit::tls::is_key_file;
use kprov_lang::SENSITIVE;
use kprov_ssh::quote;
use tokio_util::io::InspectReader;

use super::arguments::{OnHost, await_trials, change_host, paths};
use super::provider::HostProvider;
use super::script::{Probed, field, read_probed, script, word};
use super::settings::HostSettings;

/// A dead connection ends a copy long before this.
const COPY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// Content up to this size is sent without first asking whether it is needed.
const SMALL: usize = 64 * 1024;
/// The parts of `bin/NAME/VERSION/ARCH/NAME`.
const CACHE_DEPTH: usize = 5;
const PROGRESS_STEP: u64 = 4 << 20;

/// A file on a host, replaced atomically and verified by its hash.
#[derive(Schema, Clone)]
#[schema(resource = "host_file")]
pub struct HostFile {
    #[schema(flatten)]
    pub on: OnHost,
    /// The absolute path. Missing directories are created.
    #[schema(force_new)]
    pub path: String,
    /// The content, as text. It is sensitive if `mode` lets only the owner read it.
    #[schema(sensitive_if = is_private)]
    pub content: Option<Str>,
    /// The content, in Base64.
    #[schema(sensitive_if = is_private)]
    pub content_base64: Option<Str>,
    /// A local file to copy. State holds its hash, not its content.
    pub source: Option<String>,
    /// The SHA-256 of `source`, which is then not read until it is copied.
    pub source_sha256: Option<String>,
    /// Makes `source` optional. Where it is empty, missing or another file than was planned, the host keeps the file
    /// that it has, or gets an empty one. This is the remedy that the plan then gives.
    pub if_unavailable: Option<String>,
    /// Octal permissions. By default `0644`, or `0600` if the content is sensitive.
    pub mode: Option<Mode>,
    /// Don't take the content for a secret because of `mode`. What is sensitive for another reason stays hidden.
    #[schema(default = false)]
    pub show_content: bool,
    /// A user's name or number. By default root, or the SSH user where `sudo` is false.
    pub owner: Option<String>,
    /// A group's name or number. By default, that of the default owner.
    pub group: Option<String>,
    /// Leave the file when the resource is deleted.
    #[schema(default = false)]
    pub keep_on_destroy: bool,
    /// The content's SHA-256, in hex. It is sensitive if the content is.
    #[schema(derived_from(content, content_base64, source_sha256))]
    pub sha256: Computed<Marked<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Mode(pub u32);

impl Text for Mode {
    fn parse(text: &str) -> Result<Mode, Diagnostic> {
        match u32::from_str_radix(text, 8) {
            Ok(mode @ ..=0o7777) if text.len() >= 3 && !text.starts_with('+') => Ok(Mode(mode)),
            _ => Err(Diagnostic::error(format!("{text:?} is not an octal mode such as \"0644\""))),
        }
    }

    fn text(&self) -> Str {
        format!("{:04o}", self.0).into()
    }
}

impl HostFile {
    fn mode(&self) -> Mode {
        let is_secret = self.sha256.known().is_some_and(|sha256| sha256.sensitive);
        self.mode.unwrap_or(Mode(if is_secret { 0o600 } else { 0o644 }))
    }
}

/// A mode that is not yet known may turn out to be private.
fn is_private(file: Partial<HostFile>) -> bool {
    let is_closed = file.known(HostFile::MODE).is_some_and(|mode| mode.0 & 0o044 == 0);
    !file.is(HostFile::SHOW_CONTENT) && (is_closed || file.value(HostFile::MODE).is_unknown())
}

impl Resource<HostFile> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostFile>) -> Result<(), Diagnostic> {
        draft.exactly_one(&[HostFile::CONTENT.name, HostFile::CONTENT_BASE64.name, HostFile::SOURCE.name])?;
        for field in [HostFile::OWNER, HostFile::GROUP] {
            let odd = |c: char| c == ':' || c.is_whitespace() || c.is_control();
            if draft.text(field).is_some_and(|name| name.is_empty() || name.contains(odd)) {
                return Err(draft.invalid(field, format!("`{field}` must be one name or number")));
            }
        }
        let sha256 = planned_hash(draft)?.map_or_else(|| Value::unknown(kprov_lang::Type::String), Value::from);
        let is_key = draft.text(HostFile::SOURCE).is_some_and(|source| is_key_file(&draft.dir.join(source)));
        draft.set_value(HostFile::SHA256, if is_key { sha256.sensitive() } else { sha256 });

        go_without_source(draft);
        if is_same_source(draft) {
            draft.keep_prior(HostFile::SOURCE);
        }

        let path = paths(draft, HostFile::PATH)?.concat();
        let (host, changes) = (change_host(&mut draft.part())?, draft.changes(HostFile::SHA256));
        await_trials(draft, &host, &path);
        draft.provides(Provision::exclusive(facts::file(&host, &path)).triggering(changes));
        Ok(())
    }

    fn outlasts_deletion(&self, prior: Partial<HostFile>) -> bool {
        prior.is(HostFile::KEEP_ON_DESTROY)
    }

    async fn read(&self, ctx: &Context, file: HostFile) -> Result<Observed<HostFile>> {
        read_probed(ctx, self.host(ctx, &file.on)?, file).await
    }

    async fn create(&self, ctx: &Context, file: HostFile) -> Result<HostFile> {
        let (host, path, sha256) = (self.host(ctx, &file.on)?, quote(&file.path), quote(file.sha256.get()?));
        let access = format!("{} {} {}", file.mode().text(), word(&file.owner), word(&file.group));
        let settle = format!("if holds {path} {sha256}; then set_access {path} {access}; echo right; exit; fi");
        let put = script(&format!("{settle}\nput {path} {sha256} {access}"));
        let copy = || async {
            let content = inline_content(file.content.as_deref(), file.content_base64.as_deref())?;
            let large = content.as_ref().is_none_or(|bytes| bytes.len() > SMALL);
            if large && !host.run(&script(&settle)).await?.success()?.is_empty() {
                return Ok(());
            }
            let output = match (content, &file.source) {
                (Some(bytes), _) => host.run_with(&put, &bytes[..], COPY_TIMEOUT).await?,
                (None, Some(source)) => {
                    let found = find_source(ctx, source, &file).await?;
                    if found.is_none() && file.if_unavailable.is_some() {
                        let empty = digest::of_bytes(b"");
                        let fill = script(&format!("if ! exists {path}; then put {path} {empty} {access}; fi"));
                        host.run_with(&fill, tokio::io::empty(), COPY_TIMEOUT).await?
                    } else {
                        let opened = open_source(ctx, &found.unwrap_or_else(|| ctx.dir().join(source))).await;
                        let opened = opened.with_context(|| format!("cannot read {source}"))?;
                        host.run_with(&put, opened, COPY_TIMEOUT).await?
                    }
                }
                (None, None) => bail!("it has no content"),
            };
            output.success().map(drop)
        };
        host.persist(copy).await.with_context(|| format!("cannot write {} on {}", file.path, host.name()))?;
        Ok(file)
    }

    async fn update(&self, ctx: &Context, _prior: HostFile, planned: HostFile) -> Result<HostFile> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, ctx: &Context, file: HostFile) -> Result<()> {
        if !file.keep_on_destroy {
            let (host, path) = (self.host(ctx, &file.on)?, quote(&file.path));
            let remove = script(&format!("if exists {path}; then rm -f -- {path}; fi"));
            host.persist(|| host.check(&remove)).await?;
        }
        Ok(())
    }

    /// A file with other content was there before, and isn't ours to delete.
    async fn recover(&self, ctx: &Context, planned: HostFile) -> Result<Option<HostFile>> {
        let sha256 = planned.sha256.clone();
        let Observed::Present(found) = Resource::read(self, ctx, planned).await? else { return Ok(None) };
        Ok(Some(found).filter(|found| found.sha256 == sha256))
    }
}

pub(super) fn inline_content(text: Option<&str>, encoded: Option<&str>) -> Result<Option<Vec<u8>>> {
    let Some(encoded) = encoded else { return Ok(text.map(Vec::from)) };
    let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.split_whitespace().collect::<String>());
    decoded.ok().map(Some).context("`content_base64` is not valid Base64")
}

/// An optional `source` that is empty leaves the host's file alone. Only the step that records this has the note, so
/// later plans don't repeat it.
fn go_without_source(draft: &mut Draft<HostFile>) {
    let empty = digest::of_bytes(b"");
    let is_empty = draft.text(HostFile::SHA256) == Some(&*empty) && !draft.value(HostFile::SOURCE).is_null();
    let Some(remedy) = draft.text(HostFile::IF_UNAVAILABLE).filter(|_| is_empty).map(str::to_owned) else { return };
    let name = draft.text(HostFile::PATH).and_then(|path| path.rsplit('/').next()).unwrap_or("its file").to_owned();
    let held = draft.prior().and_then(|prior| prior.text(HostFile::SHA256));
    if held.is_some_and(|held| !held.is_empty() && held != empty) {
        draft.keep_prior(HostFile::SHA256);
        draft.note(format!("the wanted {name} can't be had, so the present one stays; {remedy}"));
    } else {
        draft.note(format!("{name} can't be had, and is left out; {remedy}"));
    }
}

/// Whether `source` is the file that was delivered, in another cache or checkout. The host needs nothing for that.
fn is_same_source(draft: &Draft<HostFile>) -> bool {
    let in_cache = |file: Partial<HostFile>| {
        let tail = Path::new(file.text(HostFile::SOURCE)?).iter().rev().take(CACHE_DEPTH).collect::<PathBuf>();
        Some((tail, file.text(HostFile::SOURCE_SHA256)?.to_owned()))
    };
    let planned = in_cache(draft.planned()).filter(|_| !draft.changes(HostFile::SHA256));
    planned.is_some() && draft.prior().and_then(in_cache) == planned
}

/// `None` while the content is unknown.
fn planned_hash(draft: &Draft<HostFile>) -> Result<Option<String>, Diagnostic> {
    if !draft.value(HostFile::SOURCE_SHA256).is_null() {
        if draft.value(HostFile::SOURCE).is_null() {
            return Err(draft.invalid(HostFile::SOURCE_SHA256, "`source_sha256` goes only with `source`"));
        }
        let parsed = draft.text(HostFile::SOURCE_SHA256).map(digest::parse).transpose();
        return parsed.map_err(|error| draft.invalid(HostFile::SOURCE_SHA256, error.to_string()));
    }
    if let Some(source) = draft.text(HostFile::SOURCE) {
        return digest::of_file(&draft.dir.join(source)).map(Some).map_err(|error| {
            let error = draft.invalid(HostFile::SOURCE, format!("cannot read {source}: {error}"));
            error.help("if the file is made during apply, set `source_sha256` too")
        });
    }
    let content = inline_content(draft.text(HostFile::CONTENT), draft.text(HostFile::CONTENT_BASE64));
    let content = content.map_err(|error| draft.invalid(HostFile::CONTENT_BASE64, error.to_string()))?;
    Ok(content.map(|bytes| digest::of_bytes(&bytes)))
}

/// A local file that has the planned content, and is not empty.
async fn find_source(ctx: &Context, source: &str, of: &HostFile) -> Result<Option<PathBuf>> {
    let sha256 = of.sha256.get()?.value.clone();
    // A saved plan names the cache of the machine that made it, so `release_binary` links the file here.
    let linked = kprov_kit::cache_dir().map(|cache| cache.join("sha256").join(&sha256));
    let mut places = [ctx.dir().join(source)].into_iter().chain(linked);
    let is_it = move |path: &PathBuf| {
        digest::of_file(path).is_ok_and(|found| found == sha256 && found != digest::of_bytes(b""))
    };
    Ok(tokio::task::spawn_blocking(move || places.find(is_it)).await?)
}

/// The local file, reporting progress as it is read.
async fn open_source<'a>(ctx: &'a Context, path: &Path) -> Result<impl tokio::io::AsyncRead + Unpin + use<'a>> {
    let file = tokio::fs::File::open(path).await?;
    let total = file.metadata().await?.len();
    let mut done = 0;
    Ok(InspectReader::new(file, move |chunk: &[u8]| {
        let before = done;
        done += chunk.len() as u64;
        if before / PROGRESS_STEP != done / PROGRESS_STEP {
            ctx.transferred(done, total);
        }
    }))
}

/// Takes the secrets of a host's files out of an error, since a program that fails may quote what it read.
pub fn without_secrets(error: anyhow::Error, ctx: &Context, on: &OnHost) -> anyhow::Error {
    let (files, text) = (ctx.objects::<HostFile>(), format!("{error:#}"));
    let own = files.iter().map(Stored::view).filter(|file| file.text(OnHost::HOST) == Some(&*on.host));
    let settings = ctx.objects::<HostSettings>();
    let settings = settings.iter().map(Stored::view).filter(|all| all.text(OnHost::HOST) == Some(&*on.host));
    let forms =
        own.map(|file| file.value(HostFile::CONTENT)).chain(settings.map(Partial::whole)).flat_map(secret_forms);
    let hidden = forms.fold(text.clone(), |text, form| text.replace(&form, SENSITIVE));
    if hidden == text { error } else { anyhow!(hidden) }
}

impl Probed for HostFile {
    fn probe(&self, _: &Context) -> String {
        format!(
            "path={}
        exists \"$path\" || {{ echo type=none; exit; }}
        stat --printf 'type=%F\\nmode=%a\\nowner=%u %U\\ngroup=%g %G\\n' -- \"$path\"
        if [ -f \"$path\" ] && [ ! -L \"$path\" ]; then checksum \"$path\"; echo sha256=$sum; fi
        echo own_owner=$(id -u); echo own_group=$(id -g)",
            quote(&self.path)
        )
    }

    fn interpret(mut self, text: &str) -> Result<Observed<HostFile>> {
        let sensitive = self.sha256.known().is_some_and(|sha256| sha256.sensitive);
        self.sha256.set(Marked { value: field(text, "sha256").into(), sensitive });
        match field(text, "type") {
            "none" => return Ok(Observed::Gone),
            "regular file" | "regular empty file" => {}
            other => return Ok(Observed::Failing(self, format!("it is a {other}, not a regular file"))),
        }
        let actual = Mode(u32::from_str_radix(field(text, "mode"), 8)?);
        if actual != self.mode() {
            self.mode = Some(actual);
        }
        for (key, given) in [("owner", &mut self.owner), ("group", &mut self.group)] {
            let (number, name) = field(text, key).split_once(' ').context("stat printed no owner")?;
            let wanted = given.as_deref().unwrap_or(field(text, &format!("own_{key}")));
            if wanted != number && wanted != name {
                *given = Some(if name == "UNKNOWN" { number } else { name }.into());
            }
        }
        Ok(Observed::Present(self))
    }
}
