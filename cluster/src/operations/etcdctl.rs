//! etcdctl, run on a member's own host with the certificates that are there.

use futures::StreamExt as _;
use futures::stream::FuturesUnordered;
use kprov_host::host::takeover::HostHandover;
use kprov_kit::unit_file::Flags;
use tokio::time::{Instant, timeout_at};

use crate::prelude::*;

/// How long the others may still take once one member is known to be healthy, or to answer at all.
const AFTER_HEALTHY: Duration = Duration::from_millis(500);
const AFTER_ANSWER: Duration = Duration::from_secs(5);
/// Each of etcdctl's flags, and the flag of etcd that names the same file.
const CREDENTIALS: [(&str, &str); 3] = [("cacert", "trusted-ca-file"), ("cert", "cert-file"), ("key", "key-file")];

/// The best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Healthy,
    /// As without quorum, or under an alarm.
    Answers,
    Stopped,
    Unusable,
}

pub struct Etcdctl {
    pub member: String,
    /// A line for each member, if none is healthy.
    pub last_resort: Option<String>,
    host: Host,
    program: String,
    credentials: Vec<String>,
    endpoint: String,
}

impl Etcdctl {
    /// The member on `node`, or else the first by name of those in the best condition.
    pub async fn choose(engine: &Engine, state: &State, cluster: Option<&str>, node: Option<&str>) -> Result<Etcdctl> {
        let ctx = Context::new(engine.world(state), format!("{}.etcdctl", Join::TYPE_NAME).parse()?);
        let (joins, pool) = (candidates(&ctx, cluster, node)?, Pool::new());
        let mut members: Vec<_> = joins.iter().map(|join| Etcdctl::of(&ctx, &pool, join)).collect();
        if node.is_some() {
            return members.swap_remove(0);
        }
        let seen = examine(&members).await;
        let report = joins.iter().zip(&seen).map(|(join, (_, why))| format!("  {}: {why}", join.name)).join("\n");
        let best = seen.iter().position_min_by_key(|(condition, _)| *condition).unwrap_or_default();
        match seen[best].0 {
            Condition::Healthy => members.swap_remove(best),
            Condition::Unusable => {
                let error = Diagnostic::error(format!("etcdctl cannot run on any member\n{report}"));
                bail!(error.help("`kprov doctor` looks for the cause"))
            }
            _ => Ok(Etcdctl { last_resort: Some(report), ..members.swap_remove(best)? }),
        }
    }

    fn of(ctx: &Context, pool: &Pool, join: &Join) -> Result<Etcdctl> {
        let host = pool.host(ctx, &join.host).ok().context("its machine is gone")?;
        let handovers = ctx.objects::<HostHandover>().into_iter().filter_map(|it| it.decode().ok());
        let mut waiting =
            handovers.filter(|it| *it.on.host == *join.host && it.program == "etcd" && it.pending == true.into());
        ensure!(waiting.next().is_none(), "etcd on {} has yet to be taken over: run `kprov apply` first", host.name());
        let is_its = |service: &Stored<HostService>| {
            service.view().text(OnHost::HOST) == Some(&*join.host)
                && service.view().text(HostService::NAME).map(unit_name) == Some(unit_name(&join.service))
        };
        let service = ctx.objects().into_iter().find(is_its).map(|service| service.decode()).transpose()?;
        let flags = Flags::of(service.as_ref().and_then(|service| service.inputs.text()).unwrap_or_default());
        let credential = |(own, etcds)| match flags.get(etcds).filter(|path| !path.is_empty()) {
            Some(path) => Ok(format!("--{own}={path}")),
            None => Err(anyhow!("the state has no {} on {} that gives --{etcds}", join.service, host.name())),
        };
        Ok(Etcdctl {
            member: join.name.clone(),
            last_resort: None,
            program: Path::new(&join.etcdutl).with_file_name("etcdctl").display().to_string(),
            credentials: CREDENTIALS.into_iter().map(credential).collect::<Result<_>>()?,
            endpoint: format!("--endpoints={}", join.client_url),
            host,
        })
    }

    /// Runs it on this process's standard streams, and gives its exit status.
    pub async fn run(&self, arguments: &[String]) -> Result<i32> {
        self.host.attach_as_root(&self.script(arguments.iter().map(String::as_str))).await
    }

    fn script<'a>(&'a self, arguments: impl Iterator<Item = &'a str> + Clone) -> String {
        // A second `--endpoints` would add to the first.
        let mut flags = arguments.clone().take_while(|word| *word != "--");
        let has_own = flags.any(|word| word.split('=').next() == Some("--endpoints"));
        let ours = self.credentials.iter().chain((!has_own).then_some(&self.endpoint)).map(String::as_str);
        format!("{} {}", quote(&self.program), ours.chain(arguments).map(quote).join(" "))
    }

    async fn condition(&self) -> Result<(Condition, String)> {
        let ask = async |what| {
            self.host
                .run(&self.script(["--dial-timeout=2s", "--command-timeout=2s", "endpoint", what].into_iter()))
                .await
        };
        let (health, status) = tokio::try_join!(ask("health"), ask("status"))?;
        Ok(match (health.status, status.status) {
            (0, _) => (Condition::Healthy, "it is healthy".into()),
            (_, 0) if status.stdout.contains("alarm:") => (Condition::Answers, "it answers, and has an alarm".into()),
            (_, 0) => (Condition::Answers, "it answers, but has no quorum or is still a learner".into()),
            (126 | 127, _) => (Condition::Unusable, format!("its host has no {}", self.program)),
            _ => (Condition::Stopped, "its host is up, but etcd does not answer there".into()),
        })
    }
}

/// Asks all at once, so that a dead host costs little.
async fn examine(members: &[Result<Etcdctl>]) -> Vec<(Condition, String)> {
    let mut seen = vec![(Condition::Unusable, "its host did not answer in time".to_owned()); members.len()];
    let look = async |(at, member): (usize, &Result<Etcdctl>)| match member {
        Ok(member) => (at, member.condition().await),
        Err(error) => (at, Err(anyhow!("{error:#}"))),
    };
    let mut looks: FuturesUnordered<_> = members.iter().enumerate().map(&look).collect();
    let mut deadline = Instant::now() + Duration::from_secs(60);
    while let Ok(Some((at, found))) = timeout_at(deadline, looks.next()).await {
        seen[at] = found.unwrap_or_else(|error| (Condition::Unusable, format!("{error:#}")));
        match seen[at].0 {
            Condition::Healthy if at == 0 => break,
            Condition::Healthy => deadline = deadline.min(Instant::now() + AFTER_HEALTHY),
            Condition::Answers | Condition::Stopped => deadline = deadline.min(Instant::now() + AFTER_ANSWER),
            Condition::Unusable => {}
        }
    }
    seen
}

/// The members that the flags leave, by name. There is at least one, and all are of one cluster.
fn candidates(ctx: &Context, cluster: Option<&str>, node: Option<&str>) -> Result<Vec<Join>> {
    let mut all = Vec::new();
    for join in ctx.objects::<Join>() {
        let join = join.decode()?;
        let host = ctx.object(&join.host).map(|host| host.name).unwrap_or_default();
        all.push((ctx.object(&join.cluster)?.name, host, join));
    }
    all.sort_by(|a, b| a.2.name.cmp(&b.2.name));
    if all.is_empty() {
        let error = Diagnostic::error("the state has no etcd member");
        bail!(error.help(NO_CLUSTER_REMEDY));
    }
    if let Some(wanted) = cluster {
        let names: BTreeSet<_> = all.iter().map(|(name, ..)| name.clone()).collect();
        let error = Diagnostic::error(format!("there is no cluster named `{wanted}`"));
        let error = error.help(format!("the state has {}", names.iter().join(", ")));
        ensure!(names.contains(wanted), error);
        all.retain(|(name, ..)| name == wanted);
    }
    if let Some(wanted) = node.map(|node| node.trim_end_matches('.')) {
        let names: BTreeSet<_> = all.iter().map(|(.., join)| join.name.clone()).collect();
        all.retain(|(_, host, join)| join.name.eq_ignore_ascii_case(wanted) || host.eq_ignore_ascii_case(wanted));
        let error = Diagnostic::error(format!("`{wanted}` is not a member of etcd"));
        let error = error.help(format!("the members are {}", names.iter().join(", ")));
        ensure!(!all.is_empty(), error);
    }
    // A command may delete, so it never goes to a cluster that was only guessed.
    if !all.iter().map(|(.., join)| &join.cluster).all_equal() {
        let names: BTreeSet<_> = all.iter().map(|(name, ..)| name).collect();
        let error = Diagnostic::error(format!("the state has several clusters: {}", names.iter().join(", ")));
        bail!(error.help("choose one with -cluster NAME, or give -node a member's full name"));
    }
    Ok(all.into_iter().map(|(.., join)| join).collect())
}
