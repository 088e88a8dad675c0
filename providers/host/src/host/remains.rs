//! `host_remains`: a host that was removed while it was out of reach, and still holds what kprov put on it.

use kprov_contract::prelude::*;
use kprov_contract::{Attr, Interrupted, Precedence};
use kprov_kit::digest;
use kprov_kit::tls::{Signer, exposure};
use kprov_lang::Type;
use kprov_ssh::{Failure, Pin, SshHost, quote, unit_name};
use kprov_state::Address;

use super::provider::HostProvider;
use super::script::{fields, script};
use super::{HostCommand, HostFile, HostService, HostSettings, Inputs, OnHost};
use crate::codes::UNWIPED_HOST;

const ID_PREFIX: &str = "remains-of-";
/// Every plan asks, so one that hangs gets little time.
const PATIENCE: Duration = Duration::from_secs(12);

/// A host that was removed while it could not be reached. kprov makes these itself. Deleting one wipes the host.
#[derive(Schema, Clone)]
#[schema(resource = "host_remains", role = Remains, refine = read_only)]
pub struct HostRemains {
    #[schema(flatten)]
    pub login: SshHost,
    /// The files to delete.
    pub files: Vec<String>,
    /// By path, what tells that its files and systemd units are still kprov's.
    pub digests: BTreeMap<String, Marked<String>>,
    /// The services to remove and the commands to run first.
    #[schema(sensitive)]
    pub steps: Value,
    /// The public halves and certificates of the private keys that it holds.
    pub public_keys: Vec<String>,
}

/// Users write none of it, and it outlasts its machine's record.
fn read_only(mut schema: Schema) -> Schema {
    let login = SshHost::attributes();
    schema.attributes.retain(|attr| &*attr.name != SshHost::MACHINE_ID.name);
    for attr in &mut schema.attributes {
        let doc =
            if login.iter().any(|own| own.name == attr.name) { "As on `ssh_host`.".into() } else { attr.doc.clone() };
        *attr = Attr { sensitive: attr.sensitive, ..Attr::computed(attr.name.clone(), attr.ty.clone(), doc) };
    }
    schema
}

impl HostRemains {
    fn is_secret(&self, path: &str) -> bool {
        self.digests.get(path).is_some_and(|digest| digest.sensitive)
    }
}

impl Resource<HostRemains> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostRemains>) -> Result<(), Diagnostic> {
        let error = Diagnostic::error(format!("only kprov makes a `{}`", HostRemains::TYPE_NAME));
        Err(error.at(&(draft.locate)("")).help("remove the block"))
    }

    async fn read(&self, ctx: &Context, prior: HostRemains) -> Result<Observed<HostRemains>> {
        let left = tokio::time::timeout(PATIENCE, self.left(ctx, &prior)).await;
        let left = left.context("it does not answer in time")??;
        Ok(if left.files.is_empty() && left.steps.is_empty() { Observed::Gone } else { Observed::Present(prior) })
    }

    async fn create(&self, _ctx: &Context, _planned: HostRemains) -> Result<HostRemains> {
        bail!("only kprov makes a `{}`", HostRemains::TYPE_NAME)
    }

    async fn delete(&self, ctx: &Context, prior: HostRemains) -> Result<()> {
        let help = format!("apply again, or wipe it yourself and run `kprov state rm '{}'`", ctx.address());
        self.wipe(ctx, &prior).await.map_err(|error| match error.is::<Interrupted>() {
            true => error,
            false => Diagnostic::error(format!("cannot wipe {}: {error:#}", prior.login.name)).help(help).into(),
        })
    }
}

/// What there is to wipe.
#[derive(Default)]
struct Left<'a> {
    steps: &'a [Value],
    files: Vec<&'a String>,
}

impl HostProvider {
    async fn wipe(&self, ctx: &Context, remains: &HostRemains) -> Result<()> {
        let Left { steps, mut files } = self.left(ctx, remains).await?;
        let undo = async {
            for step in steps {
                match step.get(HostCommand::DESTROY_COMMAND.name) {
                    Some(_) => self.delete(ctx, HostCommand::read(step)?).await?,
                    None if step.get(HostSettings::AMISS.name).is_some() => {
                        self.delete(ctx, HostSettings::read(step)?).await?;
                    }
                    None => self.delete(ctx, HostService::read(step)?).await?,
                }
            }
            anyhow::Ok(())
        };
        let outcome = undo.await;
        // The secrets go in any case. The other files are what the next try needs, and goes by.
        files.retain(|path| outcome.is_ok() || remains.is_secret(path));
        let host = self.pool.host_of(&remains.login)?.patient(ctx);
        let remove = script(&format!("rm -f -- {}", files.iter().map(|path| quote(path)).join(" ")));
        outcome.and(host.check(&remove).await.map(drop))
    }

    /// Fails unless it is certain that nothing else uses what it gives.
    async fn left<'a>(&self, ctx: &Context, remains: &'a HostRemains) -> Result<Left<'a>> {
        let host = self.pool.host_of(&remains.login)?;
        let key = host.look(PATIENCE).await.with_context(|| format!("cannot reach {} over SSH", host.name()))?;
        let shows = |pin: &str| Pin::parse(pin).is_ok_and(|pin| pin.admits(&key));
        let hosts = ctx.objects::<SshHost>();
        let again = hosts.iter().map(Stored::view).filter(|it| it.text(SshHost::HOST_KEY).is_some_and(shows));
        let again: Vec<_> = again.filter_map(|it| it.text(SshHost::ID)).collect();
        let former = remains.login.id.get()?.trim_start_matches(ID_PREFIX);
        ensure!(!again.contains(&former), "its removal has not finished");

        let tests = remains.digests.iter().map(|(path, digest)| {
            let (path, digest) = (quote(path), quote(digest));
            format!("if holds {path} {digest}; then say same {path}; elif exists {path}; then say other {path}; fi\n")
        });
        let tests = format!("say() {{ printf '%s=%s\\n' \"$1\" \"$2\"; }}\n{}", tests.collect::<String>());
        let is_itself = remains.login.host_key.known().is_some_and(|pin| shows(pin));
        let printed = host.check(&script(&tests)).await.map_err(|error| match error.downcast_ref() {
            Some(Failure::Refused(_)) if !is_itself => anyhow!("another host key answers at its address"),
            _ => error,
        })?;
        let same: HashSet<_> = fields(&printed, "same").collect();

        // On a machine that is a node again, the old steps could undo the new ones. Only secrets that it no longer uses go.
        let files = held::<HostFile>(ctx, &again);
        if files.len() + held::<HostService>(ctx, &again).len() + held::<HostCommand>(ctx, &again).len() > 0 {
            let is_live = |path: &str| files.iter().any(|file| file.view().text(HostFile::PATH) == Some(path));
            let is_stale = |path: &&String| same.contains(path.as_str()) && remains.is_secret(path) && !is_live(path);
            return Ok(Left { steps: &[], files: remains.files.iter().filter(is_stale).collect() });
        }
        if let Some(path) = fields(&printed, "other").next() {
            bail!("{path} has been rewritten since, so it may be in use and kprov won't wipe it");
        }
        let all = Left { steps: remains.steps.items(), files: remains.files.iter().collect() };
        Ok(if same.is_empty() { Left::default() } else { all })
    }
}

/// The live objects of a type on the hosts with these IDs.
fn held<R: Typed + Includes<OnHost>>(ctx: &Context, hosts: &[&str]) -> Vec<Stored<R>> {
    let mut all = if hosts.is_empty() { Vec::new() } else { ctx.objects::<R>() };
    all.retain(|object| object.view().text(OnHost::HOST).is_some_and(|id| hosts.contains(&id)));
    all
}

/// The remains of an `ssh_host`, if it holds files or units, by which it can be known again. They are built of values,
/// which keep their marks.
pub(super) fn of(host: Partial<SshHost>, contents: &[(&str, &Value)]) -> Option<Value> {
    let id = format!("{ID_PREFIX}{}", host.text(SshHost::ID)?);
    let all = |wanted| contents.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, object)| *object);
    let files = all(HostFile::TYPE_NAME).map(Partial::<HostFile>::of).filter(|it| !it.is(HostFile::KEEP_ON_DESTROY));
    let undoes = |it: &Value| !it.attr(HostCommand::DESTROY_COMMAND.name).is_null();
    let steps = contents
        .iter()
        .filter(|(kind, it)| [HostService::TYPE_NAME, HostSettings::TYPE_NAME].contains(kind) || undoes(it));
    let units = all(HostService::TYPE_NAME).map(Partial::<HostService>::of).filter_map(|service| {
        let (name, unit) = (unit_name(service.text(HostService::NAME)?), service.value(Inputs::UNIT));
        let digest = Value::from(digest::of_bytes(unit.as_str()?.as_bytes())).marked(unit.marks());
        Some((format!("/etc/systemd/system/{name}"), digest))
    });
    let digest = |file: Partial<HostFile>| Some((file.known(HostFile::PATH)?, file.value(HostFile::SHA256).clone()));
    let digests: Vec<_> = files.clone().filter_map(digest).chain(units).collect();
    let public_keys = exposure::public_parts(files.clone().filter_map(|file| file.text(HostFile::CONTENT)));
    (!digests.is_empty()).then(|| {
        host.whole()
            .with(SshHost::ID.name, &*id)
            .with(HostRemains::FILES.name, Value::list(Type::String, files.map(|it| it.value(HostFile::PATH).clone())))
            .with(HostRemains::DIGESTS.name, Value::map(Type::String, digests))
            .with(HostRemains::STEPS.name, Value::tuple(steps.map(|(_, step)| step.with(OnHost::HOST.name, &*id))))
            .with(HostRemains::PUBLIC_KEYS.name, Value::strings(public_keys))
    })
}

/// A host may come back as a node, under any address, so wipes come before whatever is new on hosts.
pub(super) fn precede_new_hosts(changes: &[Change]) -> Option<Precedence> {
    let first = changes.iter().positions(|change| change.of::<HostRemains>().is_some()).collect_vec();
    let kinds = [SshHost::TYPE_NAME, HostFile::TYPE_NAME, HostService::TYPE_NAME, HostCommand::TYPE_NAME];
    let new = changes.iter().positions(|change| {
        matches!(change.action, Action::Create | Action::Replace { .. })
            && kinds.contains(&&*change.object.address.kind)
    });
    let reason = "waits for removed hosts to be wiped";
    (!first.is_empty()).then(|| Precedence { first, then: new.collect(), reason: reason.into() })
}

pub(super) fn warnings(plan: &Plan) -> impl Iterator<Item = Diagnostic> {
    plan.remains.iter().map(|remains| {
        let signers = plan.changes_of::<Signer>().filter_map(ChangeOf::after);
        let (mut message, help) = explain(&remains.key.address, Partial::of(&remains.object.attributes), signers);
        if let Health::Unreachable(why) = &remains.health {
            message += &format!(": {why}");
        }
        UNWIPED_HOST.finding(message).help(help)
    })
}

/// What is amiss, and what to do about it.
pub fn explain<'a>(
    address: &Address,
    remains: Partial<HostRemains>,
    signers: impl Iterator<Item = Partial<'a, Signer>>,
) -> (String, String) {
    let keys: Vec<_> = remains.texts(HostRemains::PUBLIC_KEYS).collect();
    let held = if keys.is_empty() { "files and services" } else { "private keys" };
    let message = format!("the removed host {} is not wiped, and keeps its {held}", remains.value(SshHost::NAME));
    let mut help = format!("an apply wipes it once it can be reached; to forget it, run `kprov state rm '{address}'`");
    let rotations = exposure::remedies(&keys, signers).join("` and `");
    if !rotations.is_empty() {
        help += &format!("\nthe cluster still accepts those keys: if it may be in other hands, run `{rotations}`");
    }
    (message, help)
}
