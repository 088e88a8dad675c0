//! The key that a new host must show. It is never simply the one that apply meets, since secrets follow on that connection.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use kprov_contract::{Context, Interrupted, Outlook, Poll};
use kprov_kit::attrs::Attrs;
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Value};
use kprov_ssh::{Failure, HostKey, KnownHosts, Pool};

use super::ssh_host::door;
use crate::codes::{HOST_KEY_MISMATCH, UNVERIFIED_HOST_KEY};

const LOOKS_AT_ONCE: usize = 256;
/// How long a plan gives a server for each reply.
const PATIENCE: Duration = Duration::from_secs(20);
/// Platforms limit how often they may be asked.
const ASKING_INTERVAL: Duration = Duration::from_secs(1);

pub struct FirstContact {
    pool: Arc<Pool>,
    /// The keys that the plan showed, by [`door`]. A saved plan without this list said that it trusts any first contact.
    shown: Mutex<Option<BTreeMap<String, String>>>,
    /// Why the plan's wait for a server failed, by [`door`]. Its step fails with that, and doesn't wait again.
    given_up: Mutex<BTreeMap<String, String>>,
}

/// A server whose key the plan has to find, and the changes that need it.
struct Stranger {
    server: Value,
    changes: Vec<usize>,
}

impl FirstContact {
    pub fn new(pool: Arc<Pool>) -> FirstContact {
        FirstContact { pool, shown: Mutex::default(), given_up: Mutex::default() }
    }

    pub fn memory(&self) -> Option<String> {
        serde_json::to_string(self.shown().as_ref()?).ok()
    }

    pub fn recall(&self, memory: &str) {
        *self.shown() = Some(serde_json::from_str(memory).unwrap_or_default());
    }

    fn shown(&self) -> std::sync::MutexGuard<'_, Option<BTreeMap<String, String>>> {
        self.shown.lock().expect("no holder panics")
    }

    fn given_up(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, String>> {
        self.given_up.lock().expect("no holder panics")
    }

    fn shown_for(&self, server: &Value) -> Option<String> {
        self.shown().as_ref()?.get(&door(server)?).cloned()
    }

    /// Finds and shows the keys of the plan's new bastions, and then of the hosts behind them.
    pub async fn foresee(&self, outlook: &Outlook<'_>) {
        *self.shown() = Some(BTreeMap::new());
        let changes = outlook.changes_of_untyped("ssh_host").filter(|(_, change)| change.puts());
        let hosts: Vec<_> = changes.filter_map(|(at, change)| Some((at, change.after.as_ref()?))).collect();
        let bastions = hosts.iter().filter(|(_, host)| {
            host.attr("bastion_host_key").is_unknown() && host.attr("bastion").attr("host_key").is_null()
        });
        self.meet(outlook, "the bastion's host key", bastions.map(|(at, host)| (*at, bastion_of(host))).collect())
            .await;

        let mut strangers = Vec::new();
        for (at, host) in hosts {
            let (ctx, machine) = (outlook.context(at), outlook.plan.changes[at].related.named("machine_id"));
            if !host.attr("host_key").is_unknown() || outlook.has_argument(at, "host_key") {
                continue;
            }
            if is_attested(&ctx) || machine.is_some_and(|machine| machine.get("host_key").is_some()) {
                outlook.note(at, "its host key will be read from its machine's platform");
                continue;
            }
            let bastion_key = self.shown_for(&bastion_of(host));
            strangers.push((at, bastion_key.map_or_else(|| host.clone(), |key| host.with("bastion_host_key", key))));
        }
        self.meet(outlook, "its host key", strangers).await;
    }

    async fn meet(&self, outlook: &Outlook<'_>, whose: &str, servers: Vec<(usize, Value)>) {
        let Some((first, _)) = servers.first() else { return };
        let known = &match KnownHosts::load() {
            Ok(known) => known,
            Err(error) => {
                return outlook.report(*first, Diagnostic::error(format!("{error:#}")).help("let this user read it"));
            }
        };
        let mut strangers = BTreeMap::new();
        for (at, server) in servers {
            match door(&server) {
                Some(door) => {
                    strangers.entry(door).or_insert(Stranger { server, changes: Vec::new() }).changes.push(at)
                }
                None => outlook.note(at, unseen(&outlook.context(at), whose, "the address is not known yet")),
            }
        }
        let meet = async |(door, Stranger { server, changes }): (String, Stranger)| {
            let outcome = self.identify(outlook, changes[0], &server, known).await;
            for at in changes {
                match &outcome {
                    Ok(Poll::Ready((_, words))) => outlook.note(at, format!("{whose} must be {words}")),
                    Ok(Poll::Pending(why)) => outlook.note(at, unseen(&outlook.context(at), whose, why)),
                    Err(error) => {
                        let finding =
                            error.downcast_ref().cloned().unwrap_or_else(|| Diagnostic::error(format!("{error:#}")));
                        outlook.report(at, outlook.plan.changes[at].blame(finding));
                    }
                }
            }
            if let Ok(Poll::Ready((keys, _))) = outcome {
                self.shown().get_or_insert_default().insert(door, keys);
            }
        };
        let meetings: Vec<_> = strangers.into_iter().map(&meet).collect();
        stream::iter(meetings).buffer_unordered(LOOKS_AT_ONCE).collect::<()>().await;
    }

    /// The server's keys, and words for them.
    async fn identify(
        &self,
        outlook: &Outlook<'_>,
        at: usize,
        server: &Value,
        known: &KnownHosts,
    ) -> Result<Poll<(String, String)>> {
        let names = ["address", "name"].into_iter().filter_map(|name| server.attr(name).as_str());
        let names: Vec<_> = names.map(|name| name.trim_matches(['[', ']'])).collect();
        let port =
            server.attr("port").as_i64().and_then(|port| port.try_into().ok()).or(server.text("port").parse().ok());
        let listed = known.keys_of(&names, port.unwrap_or(22));
        let keys = listed.iter().map(|known| known.key.to_string()).collect::<Vec<_>>().join("\n");
        let server = server.with("host_key", (!keys.is_empty()).then_some(&*keys));
        let seen = self.see(outlook, at, &server, listed.is_empty()).await?;

        let source = match (&seen, listed.first()) {
            (Poll::Ready(key), _) if known.revokes(key) => {
                let message = format!("{} shows the host key {}, which known_hosts revokes", names[0], key.fingerprint());
                bail!(HOST_KEY_MISMATCH.finding(message).help("give the machine a new host key"))
            }
            (Poll::Ready(key), None) => {
                let words = format!("{}, as {} shows now; check that on its console", key.fingerprint(), names[0]);
                return Ok(Poll::Ready((key.to_string(), words)));
            }
            (Poll::Pending(why), None) => return Ok(Poll::Pending(why.clone())),
            (Poll::Pending(_), Some(first)) => first,
            (Poll::Ready(key), Some(first)) => listed.iter().find(|known| known.key == *key).ok_or_else(|| {
                let (shown, own) = (key.fingerprint(), first.key.fingerprint());
                let message = format!("{} shows the host key {shown}, but {}:{} has {own}", names[0], first.file.display(), first.line);
                let help = "another machine may be answering; if this one was reinstalled, remove its lines with `ssh-keygen -R`, or set `host_key`";
                HOST_KEY_MISMATCH.finding(message).help(help)
            })?,
        };
        let mut prints: Vec<_> = listed.iter().map(|known| known.key.fingerprint()).collect();
        prints.sort();
        prints.dedup();
        Ok(Poll::Ready((keys, format!("{}, as in {}", prints.join(" or "), source.file.display()))))
    }

    /// The key that a server shows. Where it is `needed` by an apply that follows, and no step will bring the server up, this
    /// waits as the step would have.
    async fn see(&self, outlook: &Outlook<'_>, at: usize, server: &Value, needed: bool) -> Result<Poll<HostKey>> {
        let (ctx, bastion) = (outlook.context(at), server.attr("bastion"));
        if !outlook.is_applied_next() && !outlook.is_live().await {
            return Ok(Poll::Pending("this plan contacts no host".into()));
        }
        let login = ["bastion", "bastion_host_key", "user", "private_key"];
        if !bastion.is_null() && !login.iter().all(|name| server.attr(name).is_wholly_known()) {
            return Ok(Poll::Pending("its bastion cannot be logged in to yet".into()));
        }
        let host = self.pool.host_of_untyped(server)?;
        let failure = match host.look(PATIENCE).await {
            Ok(key) => return Ok(Poll::Ready(key)),
            Err(failure) => failure,
        };
        if !needed || !outlook.is_applied_next() || ctx.waives(UNVERIFIED_HOST_KEY.name) || outlook.follows_a_step(at) {
            return Ok(Poll::Pending(failure.to_string()));
        }
        Ok(self.wait_for_key(&ctx, server).await.map_or_else(
            |error| {
                self.given_up().extend(door(server).map(|door| (door, error.to_string())));
                Poll::Pending(error.to_string())
            },
            Poll::Ready,
        ))
    }

    async fn wait_for_key(&self, ctx: &Context, server: &Value) -> Result<HostKey> {
        let (host, timeout) = (self.pool.host_of_untyped(server)?, duration::of(server, "timeout")?);
        let look = || async {
            match host.look(timeout.max(PATIENCE)).await {
                Ok(key) => Ok(Poll::Ready(key)),
                Err(refusal @ Failure::Refused(_)) => Err(refusal.into()),
                Err(failure) => Ok(Poll::Pending(failure.to_string())),
            }
        };
        ctx.wait_for(&format!("SSH on {}", host.name()), timeout, look).await
    }

    /// A planned `ssh_host` with the keys that it and its bastion must show. One stays unknown only if the user accepts any.
    pub async fn pin(&self, ctx: &Context, mut host: Value) -> Result<Value> {
        if host.attr("bastion_host_key").is_unknown() {
            host = host.with("bastion_host_key", self.require(ctx, &bastion_of(&host)).await?);
        }
        if host.attr("host_key").as_str().is_some() {
            return Ok(host);
        }
        let machine = ctx.object_untyped(host.text("machine_id")).ok();
        let key = match machine.as_ref().and_then(|machine| machine.attr("host_key").as_str()) {
            Some(key) => key.into(),
            None if is_attested(ctx) => ask_platform(ctx, &host).await?.into(),
            None => self.require(ctx, &host).await?,
        };
        Ok(host.with("host_key", key))
    }

    async fn require(&self, ctx: &Context, server: &Value) -> Result<Value> {
        if let Some(keys) = self.shown_for(server) {
            return Ok(keys.into());
        }
        if ctx.waives(UNVERIFIED_HOST_KEY.name) || self.shown().is_none() {
            return Ok(Value::null());
        }
        if let Some(why) = door(server).and_then(|door| self.given_up().get(&door).cloned()) {
            bail!(why);
        }
        let shown = self.wait_for_key(ctx, server).await?.fingerprint();
        let message = format!("{} shows the host key {shown}, which the plan could not see", server.text("name"));
        let help =
            format!("apply again, and check the key that the plan then shows, or set `host_key`\n{}", how_to_trust());
        bail!(UNVERIFIED_HOST_KEY.finding(message).help(help))
    }
}

async fn ask_platform(ctx: &Context, host: &Value) -> Result<String> {
    let ask = || async {
        let answer = ctx.attested(host.text("machine_id")).await?;
        if matches!(answer, Poll::Pending(_)) {
            ctx.pause(ASKING_INTERVAL).await?;
        }
        Ok(answer)
    };
    let what = format!("the host key of {}", host.text("name"));
    ctx.wait_for(&what, duration::of(host, "timeout")?, ask).await.map_err(|error| match error.is::<Interrupted>() {
        true => error,
        false => {
            let help = format!("mend that and apply again, or set `host_key`\n{}", how_to_trust());
            UNVERIFIED_HOST_KEY.finding(format!("{error:#}")).help(help).into()
        }
    })
}

fn is_attested(ctx: &Context) -> bool {
    ctx.is_attested() && !ctx.waives(UNVERIFIED_HOST_KEY.name)
}

/// A host's bastion, as a host that is not logged in to.
fn bastion_of(host: &Value) -> Value {
    let bastion = host.attr("bastion");
    let own = |name| if bastion.is_unknown() { bastion.clone() } else { bastion.attr(name).clone() };
    Value::object([("name", own("address")), ("port", own("port")), ("timeout", host.attr("timeout").clone())])
}

fn unseen(ctx: &Context, whose: &str, why: &str) -> String {
    let outcome = match ctx.waives(UNVERIFIED_HOST_KEY.name) {
        true => "apply will trust its first contact",
        false => "apply will stop there, unless `host_key` or known_hosts gives it",
    };
    format!("{whose} cannot be seen, so {outcome}: {why}")
}

fn how_to_trust() -> String {
    format!(
        "to trust whatever answers, add `waive = [\"{}\"]` to the resource or module block",
        UNVERIFIED_HOST_KEY.name
    )
}
