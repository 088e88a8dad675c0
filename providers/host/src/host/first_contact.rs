//! The key that a new host must show. It is never simply the one that apply meets, since secrets follow on that connection.

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;
use kprov_ssh::{Bastion, Failure, HostKey, KnownHosts, Pool, SshHost};

use crate::codes::{HOST_KEY_MISMATCH, UNVERIFIED_HOST_KEY};

const LOOKS_AT_ONCE: usize = 256;
/// How long a plan gives a server for each reply.
const PATIENCE: Duration = Duration::from_secs(20);
/// Platforms limit how often they may be asked.
const ASKING_INTERVAL: Duration = Duration::from_secs(1);

/// A server's keys, and words for them.
type Identity = Result<Poll<(String, String)>>;

pub struct FirstContact {
    pool: Arc<Pool>,
    /// The keys that the plan showed, by [`door`]. A saved plan without this list said that it trusts any first contact.
    shown: Mutex<Option<BTreeMap<String, String>>>,
    /// Why the plan's wait for a server failed, by [`door`]. Its step fails with that, and doesn't wait again.
    given_up: Mutex<BTreeMap<String, String>>,
}

impl FirstContact {
    pub fn new(pool: Arc<Pool>) -> FirstContact {
        FirstContact { pool, shown: Mutex::default(), given_up: Mutex::default() }
    }

    pub fn memory(&self) -> Option<String> {
        serde_json::to_string(self.shown.lock().as_ref()?).ok()
    }

    pub fn recall(&self, memory: &str) {
        *self.shown.lock() = Some(serde_json::from_str(memory).unwrap_or_default());
    }

    fn shown_for(&self, server: &SshHost) -> Option<String> {
        self.shown.lock().as_ref()?.get(&door_of(server)).cloned()
    }

    /// Finds and shows the keys of the plan's new bastions, and then of the hosts behind them.
    pub async fn foresee(&self, outlook: &Outlook<'_>) {
        *self.shown.lock() = Some(BTreeMap::new());
        let changes = outlook.changes_of::<SshHost>().filter(|(_, change)| change.puts());
        let hosts: Vec<_> = changes.filter_map(|(at, change)| Some((at, change.after()?))).collect();
        let bastions = hosts.iter().filter(|(_, host)| {
            host.value(SshHost::BASTION_HOST_KEY).is_unknown()
                && host.nested(SshHost::BASTION).value(Bastion::HOST_KEY).is_null()
        });
        let bastions = bastions.map(|(at, host)| (*at, planned_bastion(*host))).collect();
        self.meet(outlook, "the bastion's host key", bastions).await;

        let mut strangers = Vec::new();
        for (at, host) in hosts {
            if !host.value(SshHost::HOST_KEY).is_unknown() || outlook.is_given(at, SshHost::HOST_KEY) {
                continue;
            }
            let machine = outlook.plan.changes[at].related.named(SshHost::MACHINE_ID.name);
            if is_attested(&outlook.context(at)) || machine.and_then(machine_key).is_some() {
                outlook.note(at, "its host key will be read from its machine's platform");
            } else if outlook.context(at).is_in_new_machine() {
                // Whatever answers at its address now, and whatever known_hosts has, is another machine's.
                outlook.note(at, unseen(&outlook.context(at), "its host key", "its machine is yet to be made"));
            } else {
                strangers.push((at, self.stranger(host)));
            }
        }
        self.meet(outlook, "its host key", strangers).await;
    }

    /// Its `bastion_host_key` is unknown until its bastion can be logged in to.
    fn stranger(&self, host: Partial<SshHost>) -> Option<SshHost> {
        let mut server = located(host)?;
        let shown = planned_bastion(host).and_then(|bastion| self.shown_for(&bastion));
        let login = [host.value(SshHost::BASTION), host.value(SshHost::USER), host.value(SshHost::PRIVATE_KEY)];
        let key = shown.or(host.known(SshHost::BASTION_HOST_KEY));
        let key = key.filter(|_| login.iter().all(|value| value.is_wholly_known()));
        server.bastion_host_key = key.map_or(Computed::Unknown, Computed::Known);
        Some(server)
    }

    /// A server is `None` if the plan doesn't know where it is.
    async fn meet(&self, outlook: &Outlook<'_>, whose: &str, servers: Vec<(usize, Option<SshHost>)>) {
        let Some((first, _)) = servers.first() else { return };
        let known = &match KnownHosts::load() {
            Ok(known) => known,
            Err(error) => {
                return outlook.report(*first, Diagnostic::error(format!("{error:#}")).help("let this user read it"));
            }
        };
        let mut strangers = BTreeMap::new();
        for (at, server) in servers {
            match server {
                Some(server) => strangers.entry(door_of(&server)).or_insert((server, Vec::new())).1.push(at),
                None => outlook.note(at, unseen(&outlook.context(at), whose, "the address is not known yet")),
            }
        }
        let meet = async |(door, (server, changes)): (String, (SshHost, Vec<usize>))| {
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
                self.shown.lock().get_or_insert_default().insert(door, keys);
            }
        };
        let meetings: Vec<_> = strangers.into_iter().map(&meet).collect();
        stream::iter(meetings).buffer_unordered(LOOKS_AT_ONCE).collect::<()>().await;
    }

    async fn identify(&self, outlook: &Outlook<'_>, at: usize, server: &SshHost, known: &KnownHosts) -> Identity {
        let names = Vec::from_iter(server.address.iter().chain([&server.name]).map(|it| it.trim_matches(['[', ']'])));
        let listed = known.keys_of(&names, server.port);
        let keys = listed.iter().map(|known| known.key.to_string()).join("\n");
        let mut server = server.clone();
        server.host_key.put((!keys.is_empty()).then_some(&*keys));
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
        let prints = listed.iter().map(|known| known.key.fingerprint()).sorted().dedup().join(" or ");
        Ok(Poll::Ready((keys, format!("{prints}, as in {}", source.file.display()))))
    }

    /// The key that a server shows. Where it is `needed` by an apply that follows, and no step will bring the server up, this
    /// waits as the step would have.
    async fn see(&self, outlook: &Outlook<'_>, at: usize, server: &SshHost, needed: bool) -> Result<Poll<HostKey>> {
        let ctx = outlook.context(at);
        if !outlook.is_applied_next() && !outlook.is_live().await {
            return Ok(Poll::Pending("this plan contacts no host".into()));
        }
        if server.bastion.is_some() && server.bastion_host_key.is_unknown() {
            return Ok(Poll::Pending("its bastion cannot be logged in to yet".into()));
        }
        let failure = match self.pool.host_of(server)?.look(PATIENCE).await {
            Ok(key) => return Ok(Poll::Ready(key)),
            Err(failure) => failure,
        };
        if !needed || !outlook.is_applied_next() || ctx.waives(UNVERIFIED_HOST_KEY.name) || outlook.follows_a_step(at) {
            return Ok(Poll::Pending(failure.to_string()));
        }
        Ok(self.wait_for_key(&ctx, server).await.map(Poll::Ready).unwrap_or_else(|error| {
            self.given_up.lock().insert(door_of(server), error.to_string());
            Poll::Pending(error.to_string())
        }))
    }

    async fn wait_for_key(&self, ctx: &Context, server: &SshHost) -> Result<HostKey> {
        let (host, timeout) = (self.pool.host_of(server)?, server.timeout);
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
    pub async fn pin(&self, ctx: &Context, mut host: SshHost) -> Result<SshHost> {
        if let Some(bastion) = host.bastion.as_ref().filter(|_| host.bastion_host_key.is_unknown()) {
            let key = self.require(ctx, &as_host(bastion, host.timeout)?).await?;
            host.bastion_host_key.put(key);
        }
        if host.host_key.known().is_some() {
            return Ok(host);
        }
        let machine = host.machine_id.as_ref().and_then(|id| ctx.named(id).ok());
        let key = match (machine.as_ref().and_then(machine_key).and_then(Value::as_str), &host.machine_id) {
            (Some(key), _) => Some(key.into()),
            (None, Some(id)) if is_attested(ctx) => Some(ask_platform(ctx, &host, id).await?),
            (None, _) => self.require(ctx, &host).await?,
        };
        host.host_key.put(key);
        Ok(host)
    }

    async fn require(&self, ctx: &Context, server: &SshHost) -> Result<Option<String>> {
        let keys = self.shown_for(server);
        if keys.is_some() || ctx.waives(UNVERIFIED_HOST_KEY.name) || self.shown.lock().is_none() {
            return Ok(keys);
        }
        if let Some(why) = self.given_up.lock().get(&door_of(server)).cloned() {
            bail!(why);
        }
        let shown = self.wait_for_key(ctx, server).await?.fingerprint();
        let message = format!("{} shows the host key {shown}, which the plan could not see", server.name);
        bail!(unverified(message, "apply again, and check the key that the plan then shows"))
    }
}

async fn ask_platform(ctx: &Context, host: &SshHost, machine: &str) -> Result<String> {
    let ask = || async {
        let answer = ctx.attested(machine).await?;
        if matches!(answer, Poll::Pending(_)) {
            ctx.pause(ASKING_INTERVAL).await?;
        }
        Ok(answer)
    };
    let what = format!("the host key of {}", host.name);
    ctx.wait_for(&what, host.timeout, ask).await.map_err(|error| match error.is::<Interrupted>() {
        true => error,
        false => unverified(format!("{error:#}"), "mend that and apply again").into(),
    })
}

fn is_attested(ctx: &Context) -> bool {
    ctx.is_attested() && !ctx.waives(UNVERIFIED_HOST_KEY.name)
}

/// A machine of any platform may tell its key in an attribute that is named like the host's.
fn machine_key(machine: &Value) -> Option<&Value> {
    machine.get(SshHost::HOST_KEY.name)
}

/// Where a host answers, if that is known: its address and port, after its bastion's.
pub fn door(host: Partial<SshHost>) -> Option<String> {
    located(host).as_ref().map(door_of)
}

fn door_of(host: &SshHost) -> String {
    let bastion = host.bastion.as_ref().and_then(|bastion| as_host(bastion, host.timeout).ok());
    let place = |it: &SshHost| format!("{} {}", it.address().to_ascii_lowercase(), it.port);
    bastion.iter().chain([host]).map(place).join(" ")
}

/// What is known of a planned host, if that includes where it is.
fn located(host: Partial<SshHost>) -> Option<SshHost> {
    let is_unknown = host.value(SshHost::ADDRESS).is_unknown() || host.value(SshHost::PORT).is_unknown();
    let has_way = host.value(SshHost::BASTION).is_null() || planned_bastion(host).is_some();
    SshHost::so_far(host).ok().filter(|_| has_way && !is_unknown)
}

/// A planned host's bastion, if it is known where that is.
fn planned_bastion(host: Partial<SshHost>) -> Option<SshHost> {
    let is_unknown = host.nested(SshHost::BASTION).value(Bastion::PORT).is_unknown();
    let host = SshHost::so_far(host).ok().filter(|_| !is_unknown)?;
    as_host(&host.bastion?, host.timeout).ok()
}

/// A bastion, as a host that is not logged in to.
fn as_host(bastion: &Bastion, timeout: Duration) -> Result<SshHost> {
    Ok(SshHost { port: bastion.port()?, timeout, ..SshHost::named(&bastion.address) })
}

fn unseen(ctx: &Context, whose: &str, why: &str) -> String {
    let stops = "apply will stop there, unless `host_key` or known_hosts gives it";
    let outcome = if ctx.waives(UNVERIFIED_HOST_KEY.name) { "apply will trust its first contact" } else { stops };
    format!("{whose} cannot be seen, so {outcome}: {why}")
}

fn unverified(message: String, remedy: &str) -> Diagnostic {
    let waive = format!("add `waive = [\"{}\"]` to the resource or module block", UNVERIFIED_HOST_KEY.name);
    let help = format!("{remedy}, or set `host_key`\nto trust whatever answers, {waive}");
    UNVERIFIED_HOST_KEY.finding(message).help(help)
}
