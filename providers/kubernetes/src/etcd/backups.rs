//! `etcd_backups`: the proof that the nodes' own backups work, and the look at whether they still do.

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kprov_contract::prelude::*;
use kprov_kit::tls::client;
use kprov_ssh::{Failure, Host, Pool, quote};
use kprov_state::Keys;
use serde::Serialize;

use super::objects::{Cluster, Join, decoded};
use super::session::Etcd;
use crate::codes::{BACKUP_KEYS, INVALID_BACKUPS};
use crate::daemon::Step;

/// A backup is late after half a period more than one, but within these bounds.
const LEAST_GRACE: Duration = Duration::from_secs(30);
const MOST_GRACE: Duration = Duration::from_hours(1);

/// Backups that the members' hosts take on a schedule, with the files of the module `kprov/etcd_backups`. Its step has
/// each host try the places that they go to, and one take a backup. It fails a refresh while backups are late or fail,
/// but never holds up an operation such as a restore.
/// Deleting it deletes none.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_backups")]
pub struct Backups {
    /// The `id` of the `etcd_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The path of `etcd-backup` on the hosts.
    pub program: String,
    /// What the name of each of this cluster's backups starts with.
    pub stem: String,
    /// How often one is taken.
    pub every: Duration,
    /// The age public keys that they are encrypted to.
    pub recipients: Vec<String>,
    /// Where each host keeps those that it takes.
    pub directory: Option<String>,
    /// The bucket that they go to.
    pub s3: Block<S3>,
    /// Facts whose providers, when they change, have it run again.
    #[schema(optional)]
    pub watches: Vec<Fact>,
    #[schema(flatten)]
    pub step: Step,
}

#[derive(Schema, Clone)]
pub struct S3 {
    /// Its name.
    pub bucket: String,
    /// What comes before each backup's name.
    pub prefix: String,
    /// By default, the one that the bucket names.
    pub region: Option<String>,
    /// The URL of a store that is not AWS's.
    pub endpoint: Option<String>,
    /// Whether the bucket's name is in the path, and not in the host's name.
    pub use_path_style: bool,
    /// Whether the hosts use their EC2 instance's role.
    pub instance_role: bool,
    /// The CAs that verify the endpoint, in place of the system's.
    pub ca_cert_pem: Option<String>,
    /// The ID of the key that the hosts use.
    #[schema(sensitive)]
    pub access_key: Option<String>,
    /// Its secret.
    #[schema(sensitive)]
    pub secret_key: Option<String>,
}

/// A backup that was verified and stored.
#[derive(Clone, Serialize)]
pub struct Taken {
    pub name: String,
    pub time: Timestamp,
    pub bytes: u64,
    /// The node that took it.
    pub node: String,
}

/// What the hosts say of the backups.
pub struct Standing {
    pub newest: Option<Taken>,
    /// Why the newest is too old, if it is.
    pub late: Option<String>,
    /// Each cause for which some nodes' last attempt failed, with those nodes.
    pub failures: Vec<String>,
}

/// What `etcd-backup report` printed.
struct Report(String);

impl Report {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).filter(|text| !text.is_empty())
    }

    /// Its age is by the host's clock, since a host's clock dated it.
    fn newest(&self) -> Option<(Taken, SignedDuration)> {
        let time = |text: &str| Timestamp::from_second(text.parse().ok()?).ok();
        let (taken, bytes, name, node) = self.field("last")?.split(' ').collect_tuple()?;
        let taken = Taken { name: name.into(), time: time(taken)?, bytes: bytes.parse().ok()?, node: node.into() };
        let age = time(self.field("now")?)?.duration_since(taken.time);
        Some((taken, age))
    }

    fn failure(&self) -> Option<&str> {
        self.field("failure")?.splitn(3, ' ').nth(2)
    }
}

impl Standing {
    pub fn problem(&self) -> Option<String> {
        Some(self.late.iter().chain(&self.failures).join("; ")).filter(|text| !text.is_empty())
    }
}

/// `NODE, NODE: TEXT` for each different text.
fn by_cause<'a>(said: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    said.for_each(|(node, text)| nodes.entry(text).or_default().push(node));
    nodes.into_iter().map(|(text, nodes)| format!("{}: {text}", nodes.join(", "))).collect()
}

impl Backups {
    /// Each member's name and host, but for those whose machine is gone.
    pub fn hosts(&self, pool: &Pool, ctx: &Context) -> Result<Vec<(String, Host)>> {
        let joins = decoded(ctx, Join::CLUSTER, &self.cluster)?.into_iter();
        let hosts = joins.filter_map(|join| Some((join.name, pool.host(ctx, &join.host).ok()?)));
        Ok(hosts.sorted_by(|one, other| one.0.cmp(&other.0)).collect())
    }

    pub fn command(&self, arguments: &str) -> String {
        format!("{} {arguments}", quote(&self.program))
    }

    /// The places that they go to, as messages name them.
    pub fn places(&self) -> Vec<String> {
        let bucket = self.s3.0.iter().map(|s3| format!("s3://{}/{}", s3.bucket, s3.prefix));
        bucket.chain(self.directory.iter().map(|directory| format!("{directory} on etcd's nodes"))).collect()
    }

    /// It fails only if no host can be asked. One that is down is reported by its own resources.
    pub async fn standing(&self, pool: &Pool, ctx: &Context) -> Result<Standing> {
        let ask = async |(node, host): (String, Host)| (node, host.hurried().check(&self.command("report")).await);
        let (mut reports, mut silent) = (Vec::new(), Vec::new());
        for (node, answer) in join_all(self.hosts(pool, ctx)?.into_iter().map(ask)).await {
            match answer {
                Ok(text) => reports.push((node, Report(text))),
                Err(error) => silent.push(format!("{node}: {error:#}")),
            }
        }
        ensure!(!reports.is_empty(), "no node of etcd says how its backups are doing: {}", silent.join("; "));

        let newest =
            reports.iter().filter_map(|(_, report)| report.newest()).max_by_key(|(taken, age)| (taken.time, -*age));
        let allowed = self.every + (self.every / 2).clamp(LEAST_GRACE, MOST_GRACE);
        let late = match &newest {
            None => Some("no backup has been taken".to_owned()),
            Some((_, age)) if age.as_secs_f64() > allowed.as_secs_f64() => {
                Some(format!("the backup is late: the newest is {age:#} old, and one is due every {}", self.period()))
            }
            Some(_) => None,
        };
        let idle = by_cause(reports.iter().filter_map(|(node, report)| Some((&**node, report.field("idle")?))));
        let failures = by_cause(reports.iter().filter_map(|(node, report)| Some((&**node, report.failure()?))));
        Ok(Standing {
            newest: newest.map(|(taken, _)| taken),
            late: late.map(|late| [late].into_iter().chain(idle).chain(silent).join("; ")),
            failures: failures.into_iter().map(|failure| format!("backups fail on {failure}")).collect(),
        })
    }

    /// As in `1h 30m`.
    pub fn period(&self) -> String {
        format!("{:#}", SignedDuration::try_from(self.every).unwrap_or_default())
    }

    async fn run(&self, host: &Host, verb: &str) -> Result<()> {
        let script = self.command(&format!("run {verb}"));
        let output = host.run_with(&script, tokio::io::empty(), self.step.timeout).await?;
        ensure!(output.status == 0, "{}", output.tail());
        Ok(())
    }

    async fn prove(&self, pool: &Pool, ctx: &Context) -> Result<()> {
        let failed = |text: String| {
            let remedy =
                "mend that or correct etcd_backups, and apply again; the rest of the cluster does not wait for it";
            anyhow!(ctx.at_input("etcd_backups", Diagnostic::error(text).help(remedy)))
        };
        let hosts = self.hosts(pool, ctx)?;
        let checks = join_all(hosts.iter().map(async |(_, host)| self.run(&host.clone().hurried(), "check").await));
        let (mut ready, mut faults) = (None, Vec::new());
        for (one, outcome) in hosts.iter().zip(checks.await) {
            match outcome {
                Ok(()) => ready = ready.or(Some(one)),
                Err(error) if error.is::<Failure>() => {}
                Err(error) => faults.push((&*one.0, format!("{error:#}"))),
            }
        }
        if !faults.is_empty() {
            let causes = by_cause(faults.iter().map(|(node, why)| (*node, &**why))).join("; ");
            return Err(failed(format!("backups of etcd cannot be stored from {causes}")));
        }
        let (node, host) = ready.context("no node of etcd can be reached to take a backup")?;
        let taken = self.run(host, "now").await;
        taken.map_err(|error| failed(format!("the backup of etcd failed on {node}: {error:#}")))?;
        let newest = self.standing(pool, ctx).await?.newest.context("the nodes have no record of the backup")?;
        ctx.progress(format!("stored the backup {}", newest.name));
        Ok(())
    }
}

impl Resource<Backups> for Etcd {
    fn plan(&self, draft: &mut Draft<Backups>) -> Result<(), Diagnostic> {
        let invalid = |text: String, help: &str| INVALID_BACKUPS.finding(text).help(help.to_owned());
        for (number, recipient) in (1..).zip(draft.value(Backups::RECIPIENTS).items()) {
            if recipient.as_str().is_some_and(|text| !Keys::is_classic_recipient(text) || !text.starts_with("age1")) {
                let help = "copy it again from `age-keygen -y FILE`: it starts with age1 and has 62 characters. SSH, \
                            plugin and post-quantum keys are not supported";
                let error = invalid(format!("recipient {number} of the backups is not a valid age public key"), help);
                return Err(draft.at(Backups::RECIPIENTS, error));
            }
        }
        let s3 = draft.items(Backups::S3).first().copied();
        if let Some(Err(error)) = s3.and_then(|s3| s3.text(S3::CA_CERT_PEM)).map(client::roots) {
            let help = "give the text of the CA's certificate, as in `ca_cert_pem = file(\"ca.pem\")`";
            return Err(draft.at(Backups::S3, invalid(format!("cannot read s3.ca_cert_pem: {error:#}"), help)));
        }
        let is_keyless = |s3: Partial<S3>| s3.value(S3::ACCESS_KEY).is_null() && !s3.is(S3::INSTANCE_ROLE);
        if s3.is_some_and(is_keyless) && draft.changes(Backups::S3) {
            let text = "etcd_backups.s3 has no keys, so each node of etcd needs some in /root/.aws/credentials";
            let help = "set s3.access_key and s3.secret_key, or give the machines an instance role";
            let warning = draft.at(Backups::S3, BACKUP_KEYS.finding(text).help(help));
            draft.warn(warning);
        }
        if draft.prior.is_none() || !draft.triggers.is_empty() {
            draft.note("takes a backup of etcd");
        }
        for fact in draft.require(Backups::WATCHES)? {
            draft.needs(Need::all(fact).watched());
        }
        if let Some(cluster) = draft.related(Backups::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
            draft.needs(Need::all(facts::etcd_quorum(cluster)));
            draft.follows_rollout(cluster);
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, backups: Backups) -> Result<Observed<Backups>> {
        // Members that are to be made anew bring their backups' files along, which sets this off.
        if ctx.request().is_operation() || backups.hosts(&self.pool, ctx)?.is_empty() {
            return Ok(Observed::Present(backups));
        }
        Ok(match backups.standing(&self.pool, ctx).await?.problem() {
            Some(why) => Observed::Failing(backups, why),
            None => Observed::Present(backups),
        })
    }

    async fn create(&self, ctx: &Context, backups: Backups) -> Result<Backups> {
        match backups.prove(&self.pool, ctx).await {
            // A store that is down must not fail a restore or a rotation. The hosts keep the failure on record.
            Err(error) if ctx.request().is_operation() && !error.is::<Interrupted>() => {
                ctx.progress(format!("took no backup, which `kprov status` will report: {error:#}"));
            }
            outcome => outcome?,
        }
        Ok(backups)
    }

    /// Every setting is in a file that it watches.
    async fn update(&self, ctx: &Context, _prior: Backups, backups: Backups) -> Result<Backups> {
        if ctx.triggers().is_empty() { Ok(backups) } else { self.create(ctx, backups).await }
    }

    /// Backups that have never worked are still looked at, so that `drift` doesn't call them well.
    async fn recover(&self, _ctx: &Context, backups: Backups) -> Result<Option<Backups>> {
        Ok(Some(backups))
    }
}
