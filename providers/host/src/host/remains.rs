//! `host_remains`: a host that was removed while it was out of reach, and still holds what kprov put on it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Action, Change, Health, Plan};
use kprov_contract::{Attr, Context, Observed, Precedence, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::digest;
use kprov_kit::tls::exposure;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Failure, Pin, Pool, quote, unit_name};
use kprov_state::Address;

use super::command::HostCommand;
use super::service::HostService;
use super::ssh_host;
use super::{fields, script};
use crate::codes::UNWIPED_HOST;

pub const KIND: &str = "host_remains";
const ID_PREFIX: &str = "remains-of-";
/// Every plan asks, so one that hangs gets little time.
const PATIENCE: Duration = Duration::from_secs(12);

pub struct HostRemains(pub Arc<Pool>);

#[async_trait]
impl Resource for HostRemains {
    fn schema(&self) -> Schema {
        let login = ssh_host::schema().attributes.into_iter().filter(|attr| attr.name != "machine_id");
        let login = login
            .map(|attr| Attr { sensitive: attr.sensitive, ..Attr::computed(attr.name, attr.ty, "As on `ssh_host`.") });
        let texts = |name, doc| Attr::computed(name, Type::list(Type::String), doc);
        let own = [
            texts("files", "The files to delete."),
            Attr::computed(
                "digests",
                Type::map(Type::String),
                "By path, what tells that its files and units are still kprov's.",
            ),
            Attr::computed("steps", Type::Dynamic, "The services to remove and the commands to run first.").sensitive(),
            texts("public_keys", "The public halves and certificates of the private keys that it holds."),
        ];
        let doc = "A host that was removed while it could not be reached. kprov makes these itself. Deleting one wipes the host.";
        Schema::new(KIND, doc, login.chain(own)).role(Role::Remains)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        Err(draft.invalid("", format!("only kprov makes a `{KIND}`")).help("remove the block"))
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let left =
            tokio::time::timeout(PATIENCE, self.left(ctx, prior)).await.context("it does not answer in time")??;
        Ok(if left.files.is_empty() && left.steps.is_empty() {
            Observed::Gone
        } else {
            Observed::Present(prior.clone())
        })
    }

    async fn create(&self, _ctx: &Context, _planned: &Value) -> Result<Value> {
        bail!("only kprov makes a `{KIND}`")
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let help = format!("apply again, or wipe it yourself and run `kprov state rm '{}'`", ctx.address());
        self.wipe(ctx, prior).await.map_err(|error| match error.is::<kprov_contract::Interrupted>() {
            true => error,
            false => Diagnostic::error(format!("cannot wipe {}: {error:#}", prior.text("name"))).help(help).into(),
        })
    }
}

/// What there is to wipe.
#[derive(Default)]
struct Left<'a> {
    steps: &'a [Value],
    files: Vec<&'a str>,
}

impl HostRemains {
    async fn wipe(&self, ctx: &Context, remains: &Value) -> Result<()> {
        let Left { steps, mut files } = self.left(ctx, remains).await?;
        let mut outcome = Ok(());
        for step in steps {
            outcome = match step.get("destroy_command") {
                Some(_) => HostCommand(self.0.clone()).delete(ctx, step).await,
                None => HostService::new(self.0.clone()).delete(ctx, step).await,
            };
            if outcome.is_err() {
                break;
            }
        }
        // The secrets go in any case. The other files are what the next try needs, and goes by.
        files.retain(|path| outcome.is_ok() || is_secret(remains, path));
        let host = self.0.host_untyped(ctx, remains.text("id"))?;
        let remove = script(&format!("rm -f -- {}", files.into_iter().map(quote).collect::<Vec<_>>().join(" ")));
        outcome.and(host.check(&remove).await.map(drop))
    }

    /// Fails unless it is certain that nothing else uses what it gives.
    async fn left<'a>(&self, ctx: &Context, remains: &'a Value) -> Result<Left<'a>> {
        let host = self.0.host_untyped(ctx, remains.text("id"))?.hurried();
        let key = host.look(PATIENCE).await.with_context(|| format!("cannot reach {} over SSH", host.name()))?;
        let shows = |other: &Value| Pin::parse(other.text("host_key")).is_ok_and(|pin| pin.admits(&key));
        let hosts = ctx.objects_untyped("ssh_host");
        let again: Vec<_> =
            hosts.iter().map(|it| &it.attributes).filter(|it| shows(it)).map(|it| it.text("id")).collect();
        ensure!(!again.contains(&remains.text("id").trim_start_matches(ID_PREFIX)), "its removal has not finished");

        let tests = remains.attr("digests").entries().iter().map(|(path, digest)| {
            let (path, digest) = (quote(path), quote(digest.as_str().unwrap_or_default()));
            format!("if holds {path} {digest}; then say same {path}; elif exists {path}; then say other {path}; fi\n")
        });
        let tests = format!("say() {{ printf '%s=%s\\n' \"$1\" \"$2\"; }}\n{}", tests.collect::<String>());
        let printed = host.check(&script(&tests)).await.map_err(|error| match error.downcast_ref() {
            Some(Failure::Refused(_)) if !shows(remains) => anyhow!("another host key answers at its address"),
            _ => error,
        })?;
        let same: HashSet<_> = fields(&printed, "same").collect();

        // On a machine that is a node again, the old steps could undo the new ones. Only secrets that it no longer uses go.
        let kinds = ["host_file", "host_service", "host_command"].into_iter().filter(|_| !again.is_empty());
        let mut live: Vec<_> = kinds.flat_map(|kind| ctx.objects_untyped(kind)).collect();
        live.retain(|object| again.contains(&object.attributes.text("host")));
        if !live.is_empty() {
            let is_stale = |path: &&str| {
                same.contains(path)
                    && is_secret(remains, path)
                    && live.iter().all(|it| it.attributes.text("path") != *path)
            };
            return Ok(Left { steps: &[], files: remains.texts("files").filter(is_stale).collect() });
        }
        if let Some(path) = fields(&printed, "other").next() {
            bail!("{path} has been rewritten since, so it may be in use and kprov won't wipe it");
        }
        Ok(match same.is_empty() {
            true => Left::default(),
            false => Left { steps: remains.attr("steps").items(), files: remains.texts("files").collect() },
        })
    }
}

fn is_secret(remains: &Value, path: &str) -> bool {
    remains.attr("digests").attr(path).marks().sensitive
}

/// The remains of an `ssh_host`, if it holds files or units, by which it can be known again.
pub fn of(host: &Value, contents: &[(&str, &Value)]) -> Option<Value> {
    let id = format!("{ID_PREFIX}{}", host.text("id"));
    let files = contents.iter().filter(|(kind, file)| *kind == "host_file" && !file.flag("keep_on_destroy"));
    let files: Vec<_> = files.map(|(_, file)| *file).collect();
    let steps = contents.iter().filter(|(kind, it)| *kind == "host_service" || !it.attr("destroy_command").is_null());
    let steps: Vec<_> = steps.map(|(_, step)| step.with("host", &*id)).collect();

    let units = contents.iter().filter(|(kind, _)| *kind == "host_service").filter_map(|(_, service)| {
        let (path, unit) = (format!("/etc/systemd/system/{}", unit_name(service.text("name"))), service.attr("unit"));
        Some((path, Value::from(digest::of_bytes(unit.as_str()?.as_bytes())).marked(unit.marks())))
    });
    let digests: Vec<_> =
        files.iter().map(|file| (file.text("path").into(), file.attr("sha256").clone())).chain(units).collect();
    let public_keys = exposure::public_parts(files.iter().map(|file| file.text("content")));
    (!digests.is_empty()).then(|| {
        host.with_all([
            ("id", id.into()),
            ("files", Value::list(Type::String, files.iter().map(|file| file.attr("path").clone()))),
            ("digests", Value::map(Type::String, digests)),
            ("steps", Value::tuple(steps)),
            ("public_keys", Value::strings(public_keys)),
        ])
    })
}

/// A host may come back as a node, under any address, so wipes come before whatever is new on hosts.
pub fn precede_new_hosts(changes: &[Change]) -> Option<Precedence> {
    let such = |test: fn(&Change) -> bool| (0..changes.len()).filter(|at| test(&changes[*at])).collect::<Vec<_>>();
    let first = such(|change| &*change.object.address.kind == KIND);
    let is_new = |change: &Change| {
        matches!(change.action, Action::Create | Action::Replace { .. })
            && ["ssh_host", "host_file", "host_service", "host_command"].contains(&&*change.object.address.kind)
    };
    (!first.is_empty()).then(|| Precedence {
        first,
        then: such(is_new),
        reason: "waits for removed hosts to be wiped".into(),
    })
}

pub fn warnings(plan: &Plan) -> impl Iterator<Item = Diagnostic> {
    plan.remains.iter().map(|remains| {
        let signers = plan.changes_of_untyped("tls_signer").filter_map(|change| change.after.as_ref());
        let (mut message, help) = describe(&remains.key.address, &remains.object.attributes, signers);
        if let Health::Unreachable(why) = &remains.health {
            message += &format!(": {why}");
        }
        UNWIPED_HOST.finding(message).help(help)
    })
}

/// What is amiss, and what to do about it.
pub fn describe<'a>(address: &Address, remains: &Value, signers: impl Iterator<Item = &'a Value>) -> (String, String) {
    let keys: Vec<_> = remains.texts("public_keys").collect();
    let held = if keys.is_empty() { "files and services" } else { "private keys" };
    let message = format!("the removed host {} is not wiped, and keeps its {held}", remains.attr("name"));
    let mut help = format!("an apply wipes it once it can be reached; to forget it, run `kprov state rm '{address}'`");
    let rotations = exposure::rotations(&keys, signers);
    if !rotations.is_empty() {
        help += &format!(
            "\nthe cluster still accepts those keys: if it may be in other hands, run `{}`",
            rotations.join("` and `")
        );
    }
    (message, help)
}
