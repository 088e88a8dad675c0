//! `host_file`: a file's content, mode and owner.

use std::sync::Arc;

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use base64::Engine as _;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::secrecy::secret_forms;
use kprov_contract::{Attr, Context, Observed, Provision, Schema};
use kprov_kit::attrs::{Attrs, exactly_one};
use kprov_kit::tls::is_key_file;
use kprov_kit::{digest, facts};
use kprov_lang::{Diagnostic, SENSITIVE, Type, Value};
use kprov_ssh::{Pool, quote};
use tokio_util::io::InspectReader;

use super::arguments::{change_host, host_attribute, paths};
use super::{field, probe, script};

/// A dead connection ends a copy long before this.
const COPY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// Content up to this size is sent without first asking whether it is needed.
const SMALL: usize = 64 * 1024;
const PROGRESS_STEP: u64 = 4 << 20;

pub struct HostFile(pub Arc<Pool>);

#[async_trait]
impl Resource for HostFile {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            host_attribute(),
            Attr::required("path", Type::String, "The absolute path. Missing directories are created.").force_new(),
            text("content", "The content, as text. It is sensitive if `mode` lets only the owner read it.")
                .sensitive_if(is_private),
            text("content_base64", "The content, in Base64.").sensitive_if(is_private),
            text("source", "A local file to copy. State holds its hash, not its content."),
            text("source_sha256", "The SHA-256 of `source`, which is then not read until it is copied."),
            text("mode", "Octal permissions. By default `0644`, or `0600` if the content is sensitive."),
            text("owner", "A user's name or number. By default root, or the SSH user where `sudo` is false."),
            text("group", "A group's name or number. By default, that of the default owner."),
            Attr::optional("keep_on_destroy", Type::Bool, "Leave the file when the resource is deleted.")
                .default(false),
            Attr::computed("sha256", Type::String, "The content's SHA-256, in hex. It is sensitive if the content is."),
        ];
        Schema::new("host_file", "A file on a host, replaced atomically and verified by its hash.", attributes)
            .deriving(&["sha256"], &["content", "content_base64", "source_sha256"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        exactly_one(draft, &["content", "content_base64", "source"])?;
        mode(draft.planned()).map_err(|error| draft.invalid("mode", error.to_string()))?;
        for attribute in ["owner", "group"] {
            let odd = |c: char| c == ':' || c.is_whitespace() || c.is_control();
            if draft.get(attribute).as_str().is_some_and(|name| name.is_empty() || name.contains(odd)) {
                return Err(draft.invalid(attribute, format!("`{attribute}` must be one name or number")));
            }
        }
        let sha256 = planned_hash(draft)?.map_or_else(|| Value::unknown(Type::String), Value::from);
        let is_key = draft.get("source").as_str().is_some_and(|source| is_key_file(&draft.dir.join(source)));
        draft.set("sha256", if is_key { sha256.sensitive() } else { sha256 });

        let path = paths(draft, "path")?.concat();
        let host = change_host(draft)?;
        super::trial::await_trials(draft, &host, &path);
        draft.provides(Provision::exclusive(facts::file(&host, &path)).triggering(draft.changes("sha256")));
        Ok(())
    }

    fn outlasts_deletion(&self, prior: &Value) -> bool {
        prior.flag("keep_on_destroy")
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        probe::read(&self.0, ctx, prior).await
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let host = self.0.host_untyped(ctx, planned.text("host"))?;
        let [path, sha256, owner, group] = ["path", "sha256", "owner", "group"].map(|name| quote(planned.text(name)));
        let access = format!("{:04o} {owner} {group}", mode(planned)?);
        let settle = format!("if holds {path} {sha256}; then set_access {path} {access}; echo right; exit; fi");
        let put = script(&format!("{settle}\nput {path} {sha256} {access}"));
        let copy = || async {
            let content = inline_content(planned)?;
            let large = content.as_ref().is_none_or(|bytes| bytes.len() > SMALL);
            if large && !host.run(&script(&settle)).await?.success()?.is_empty() {
                return Ok(());
            }
            let output = match content {
                Some(bytes) => host.run_with(&put, &bytes[..], COPY_TIMEOUT).await?,
                None => host.run_with(&put, open_source(ctx, planned.text("source")).await?, COPY_TIMEOUT).await?,
            };
            output.success().map(drop)
        };
        host.persist(copy)
            .await
            .with_context(|| format!("cannot write {} on {}", planned.text("path"), host.name()))?;
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        if !prior.flag("keep_on_destroy") {
            let path = quote(prior.text("path"));
            let remove = script(&format!("if exists {path}; then rm -f -- {path}; fi"));
            let host = self.0.host_untyped(ctx, prior.text("host"))?;
            host.persist(|| host.check(&remove)).await?;
        }
        Ok(())
    }

    /// A file with other content was there before, and isn't ours to delete.
    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(match self.read(ctx, planned).await? {
            Observed::Present(found) if found.attr("sha256") == planned.attr("sha256") => Some(found),
            _ => None,
        })
    }
}

/// A mode that is not yet known may turn out to be private.
fn is_private(file: &Value) -> bool {
    let given = file.attr("mode");
    given.is_unknown() || (!given.is_null() && mode(file).is_ok_and(|mode| mode & 0o044 == 0))
}

fn is_secret(file: &Value) -> bool {
    file.attr("sha256").marks().sensitive
}

fn mode(file: &Value) -> Result<u32> {
    let Some(text) = file.attr("mode").as_str() else { return Ok(if is_secret(file) { 0o600 } else { 0o644 }) };
    match u32::from_str_radix(text, 8) {
        Ok(mode @ ..=0o7777) if text.len() >= 3 && !text.starts_with('+') => Ok(mode),
        _ => bail!("{text:?} is not an octal mode such as \"0644\""),
    }
}

fn inline_content(file: &Value) -> Result<Option<Vec<u8>>> {
    let Some(encoded) = file.attr("content_base64").as_str() else {
        return Ok(file.attr("content").as_str().map(Vec::from));
    };
    let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.split_whitespace().collect::<String>());
    decoded.ok().map(Some).context("`content_base64` is not valid Base64")
}

/// `None` while the content is unknown.
fn planned_hash(draft: &Draft) -> Result<Option<String>, Diagnostic> {
    let stated = draft.get("source_sha256");
    if !stated.is_null() {
        if draft.get("source").is_null() {
            return Err(draft.invalid("source_sha256", "`source_sha256` goes only with `source`"));
        }
        let parsed = stated.as_str().map(digest::parse).transpose();
        return parsed.map_err(|error| draft.invalid("source_sha256", error.to_string()));
    }
    if let Some(source) = draft.get("source").as_str() {
        return digest::of_file(&draft.dir.join(source)).map(Some).map_err(|error| {
            let error = draft.invalid("source", format!("cannot read {source}: {error}"));
            error.help("if the file is made during apply, set `source_sha256` too")
        });
    }
    let content =
        inline_content(draft.planned()).map_err(|error| draft.invalid("content_base64", error.to_string()))?;
    Ok(content.map(|bytes| digest::of_bytes(&bytes)))
}

/// The local file, reporting progress as it is read.
async fn open_source(ctx: &Context, source: &str) -> Result<impl tokio::io::AsyncRead + Unpin> {
    let file = tokio::fs::File::open(ctx.dir().join(source)).await.with_context(|| format!("cannot read {source}"))?;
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
pub fn without_secrets(error: anyhow::Error, ctx: &Context, host: &str) -> anyhow::Error {
    let files = ctx.objects_untyped("host_file");
    let own = files.iter().map(|file| &file.attributes).filter(|file| file.text("host") == host);
    let text = format!("{error:#}");
    let forms = own.flat_map(|file| secret_forms(file.attr("content")));
    let hidden = forms.fold(text.clone(), |text, form| text.replace(&form, SENSITIVE));
    if hidden == text { error } else { anyhow::anyhow!(hidden) }
}

pub fn probe(file: &Value) -> String {
    format!(
        "path={}
        exists \"$path\" || {{ echo type=none; exit; }}
        stat --printf 'type=%F\\nmode=%a\\nowner=%u %U\\ngroup=%g %G\\n' -- \"$path\"
        if [ -f \"$path\" ] && [ ! -L \"$path\" ]; then checksum \"$path\"; echo sha256=$sum; fi
        echo own_owner=$(id -u); echo own_group=$(id -g)",
        quote(file.text("path"))
    )
}

pub fn interpret(prior: &Value, text: &str) -> Result<Observed> {
    match field(text, "type") {
        "none" => return Ok(Observed::Gone),
        "regular file" | "regular empty file" => {}
        other => {
            return Ok(Observed::Failing(prior.with("sha256", ""), format!("it is a {other}, not a regular file")));
        }
    }
    let mut found = prior.with("sha256", field(text, "sha256"));
    let actual = u32::from_str_radix(field(text, "mode"), 8)?;
    if actual != mode(prior)? {
        found = found.with("mode", format!("{actual:04o}"));
    }
    for attribute in ["owner", "group"] {
        let (number, name) = field(text, attribute).split_once(' ').context("stat printed no owner")?;
        let wanted = prior.attr(attribute).as_str().unwrap_or(field(text, &format!("own_{attribute}")));
        if wanted != number && wanted != name {
            found = found.with(attribute, if name == "UNKNOWN" { number } else { name });
        }
    }
    Ok(Observed::Present(found))
}
