//! `host_remains`: a host that was removed while it was out of reach, and still holds what kprov put on it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_planner::provider::{Attr, Context, Draft, Observed, Precedence, Resource, Role, Schema};
use kprov_planner::{Address, Change, Health, Plan};

use super::command::HostCommand;
use super::service::HostService;
use super::ssh_host::{self, door};
use super::{fields, script};
use crate::attrs::Attrs;
use crate::codes::UNWIPED_HOST;
use crate::ssh::{Pin, Pool, quote};
use crate::tls::exposure;

pub const KIND: &str = "host_remains";
const ID_PREFIX: &str = "remains-of-";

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
                "evidence",
                Type::map(Type::String),
                "The digests, by path, that tell that they are still kprov's.",
            )
            .sensitive(),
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
        Ok(if self.is_left(ctx, prior).await? { Observed::Present(prior.clone()) } else { Observed::Gone })
    }

    async fn create(&self, _ctx: &Context, _planned: &Value) -> Result<Value> {
        bail!("only kprov makes a `{KIND}`")
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let help = format!("apply again, or wipe it yourself and run `kprov state rm '{}'`", ctx.address());
        self.wipe(ctx, prior).await.map_err(|error| match error.is::<kprov_planner::provider::Interrupted>() {
            true => error,
            false => Diagnostic::error(format!("cannot wipe {}: {error:#}", prior.text("name"))).help(help).into(),
        })
    }
}

impl HostRemains {
    async fn wipe(&self, ctx: &Context, remains: &Value) -> Result<()> {
        if !self.is_left(ctx, remains).await? {
            return Ok(());
        }
        for step in remains.attr("steps").items() {
            match step.get("destroy_command") {
                Some(_) => HostCommand(self.0.clone()).delete(ctx, step).await?,
                None => HostService::new(self.0.clone()).delete(ctx, step).await?,
            }
        }
        // Last and all at once, since they are the evidence by which a wipe that was cut short goes on.
        let files: Vec<_> = remains.texts("files").map(quote).collect();
        let host = self.0.host(ctx, remains.text("id"))?;
        let remove = script(&format!("rm -f -- {}", files.join(" ")));
        host.persist(|| host.check(&remove)).await.map(drop)
    }

    /// Whether the host is as it was left. One that has been wiped, or is a node again, is no longer this object.
    async fn is_left(&self, ctx: &Context, remains: &Value) -> Result<bool> {
        let host = self.0.host(ctx, remains.text("id"))?;
        let (key, _) = host.contact().await?;
        let is_same = |other: &Value| Pin::parse(other.text("host_key")).is_ok_and(|pin| pin.admits(&key));
        for other in ctx.objects("ssh_host").iter().map(|other| &other.attributes).filter(|other| is_same(other)) {
            if remains.text("id").strip_prefix(ID_PREFIX) == Some(other.text("id")) {
                bail!("its removal has not finished");
            }
            let is_rewritten = |file: &Value| {
                file.text("host") == other.text("id") && remains.attr("evidence").get(file.text("path")).is_some()
            };
            if ctx.objects("host_file").iter().any(|file| is_rewritten(&file.attributes)) {
                return Ok(false);
            }
        }
        let evidence = remains.attr("evidence").entries();
        let tests = evidence.iter().map(|(path, digest)| {
            let (path, digest) = (quote(path), quote(digest.as_str().unwrap_or_default()));
            format!(
                "if holds {path} {digest}; then echo same=; elif exists {path}; then printf 'other=%s\\n' {path}; fi\n"
            )
        });
        let printed = host.check(&script(&tests.collect::<String>())).await.context("cannot look at its files")?;
        match (fields(&printed, "same").next(), fields(&printed, "other").next()) {
            (Some(_), Some(path)) => {
                bail!("{path} has been rewritten since, so it may be in use and kprov won't wipe it")
            }
            (same, _) => Ok(same.is_some() || evidence.is_empty()),
        }
    }
}

/// The remains of an `ssh_host`, if it holds anything that its removal would have taken away.
pub fn of(host: &Value, contents: &[(&str, &Value)]) -> Option<Value> {
    let id = format!("{ID_PREFIX}{}", host.text("id"));
    let files = contents.iter().filter(|(kind, file)| *kind == "host_file" && !file.flag("keep_on_destroy"));
    let files: Vec<_> = files.map(|(_, file)| *file).collect();
    let steps = contents.iter().filter(|(kind, it)| *kind == "host_service" || !it.attr("destroy_command").is_null());
    let steps: Vec<_> = steps.map(|(_, step)| step.with("host", &*id)).collect();

    let is_secret = |file: &Value| file.attr("sha256").marks().sensitive;
    let has_secrets = files.iter().any(|file| is_secret(file));
    let evidence = files.iter().filter(|file| is_secret(file) || !has_secrets);
    let evidence = evidence.map(|file| (file.text("path"), file.attr("sha256").clone()));
    let public_keys = exposure::public_parts(files.iter().map(|file| file.text("content")));
    (!files.is_empty() || !steps.is_empty()).then(|| {
        host.with_all([
            ("id", id.into()),
            ("files", Value::list(Type::String, files.iter().map(|file| file.attr("path").clone()))),
            ("evidence", Value::map(Type::String, evidence)),
            ("steps", Value::tuple(steps)),
            ("public_keys", Value::strings(public_keys)),
        ])
    })
}

/// A host that comes back as a node is wiped first.
pub fn precede_new_hosts(changes: &[Change]) -> Vec<Precedence> {
    let of_kind = |kind| changes.iter().enumerate().filter(move |(_, change)| &*change.object.address.kind == kind);
    let wipes: HashMap<_, _> =
        of_kind(KIND).filter_map(|(at, change)| Some((door(change.before.as_ref()?)?, at))).collect();
    let hosts = of_kind("ssh_host").filter(|(_, change)| change.puts());
    let pairs = hosts.filter_map(|(at, change)| Some((*wipes.get(&door(change.after.as_ref()?)?)?, at)));
    let reason = "waits for its machine to be wiped";
    pairs.map(|(wipe, host)| Precedence { first: vec![wipe], then: vec![host], reason: reason.into() }).collect()
}

pub fn warnings(plan: &Plan) -> impl Iterator<Item = Diagnostic> {
    plan.remains.iter().map(|remains| {
        let signers = plan.changes_of("tls_signer").filter_map(|change| change.after.as_ref());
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
