//! `etcd_member`

use kprov_contract::prelude::*;
use kprov_ssh::{Host, SshHost, unit_name};

use super::client::Status;
use super::objects::{Cluster, Join, Member, UNNAMED, patience, recorded_id, stored};
use super::session::Etcd;
use super::survey::{HostState, Seat, Survey, ask};
use super::{disk, leadership};
use crate::daemon::{Daemon, Step};

const HANG_PATIENCE: Duration = Duration::from_secs(30);

impl Resource<Member> for Etcd {
    fn plan(&self, draft: &mut Draft<Member>) -> Result<(), Diagnostic> {
        if let Some(cluster) = draft.related(Member::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
            draft.provides(Provision::shared(facts::etcd_quorum(cluster)));
        }
        let hung = draft.prior().filter(|prior| prior.is(Member::HANGS));
        if let Some(service) = hung.and_then(|prior| prior.known(Member::SERVICE)) {
            let host = draft.related(Member::HOST).and_then(|host| host.text(SshHost::NAME)).unwrap_or(UNNAMED);
            let unit = unit_name(&service);
            let text = format!("restarts {unit} on {host}, unless it answers again");
            draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&unit));
        }
        leadership::announce(draft);
        draft.set_value(Member::HANGS, Value::null());
        Step::plan_gate(draft, Member::HOST, Member::SERVICE, None)
    }

    fn deletion_disrupts(&self, prior: Partial<Member>) -> Vec<Disruption> {
        let name = prior.text(Member::NAME).unwrap_or(UNNAMED);
        vec![Disruption::new(Harm::MembershipChange, format!("removes {name} from etcd"))]
    }

    async fn prepare(&self, ctx: &Context, gate: Member) -> Result<()> {
        leadership::step_down(self, ctx, &gate).await
    }

    async fn read(&self, ctx: &Context, gate: Member) -> Result<Observed<Member>> {
        observe(&self.survey(ctx, &gate.cluster).await?, gate)
    }

    async fn create(&self, ctx: &Context, gate: Member) -> Result<Member> {
        let join =
            stored(ctx, Join::CLUSTER, &gate.cluster).find(|join| join.view().text(Join::ID) == Some(&gate.join));
        let join = join.context("`join` names no etcd_join")?.decode()?;
        let daemon = Daemon::new(self.pool.host(ctx, &gate.host)?, &gate.service, &[]);
        let daemon = daemon.proven_after(gate.stay_up.unwrap_or(Duration::ZERO));
        let what = format!("etcd member {} to be healthy", gate.name);
        let look = || self.become_voter(ctx, &daemon.host, &gate, &join);
        let header = match daemon.wait(ctx, &what, gate.step.timeout, look).await {
            Ok(status) => status.header,
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => bail!("{}{error:#}", self.withdraw_learner(ctx, &join).await),
        };
        disk::forbid_empty_start(&daemon.host.clone().patient(ctx), &join).await?;
        let edition = self.memory.lock().edition;
        disk::mark_edition(&daemon.host, &join, edition).await.ok();
        Ok(Member { member_id: header.member_id.into(), cluster_id: header.cluster_id.into(), ..gate })
    }

    async fn update(&self, ctx: &Context, prior: Member, gate: Member) -> Result<Member> {
        if prior.hangs == true.into() {
            self.revive(ctx, &gate).await?;
        }
        self.create(ctx, gate).await
    }

    async fn delete(&self, ctx: &Context, gate: Member) -> Result<()> {
        self.dismiss(ctx, &gate.cluster, &gate.join, gate.step.timeout).await
    }
}

pub fn observe(survey: &Survey, mut gate: Member) -> Result<Observed<Member>> {
    let Some(seat) = survey.seat(&gate.join).filter(|_| !survey.is_void(&gate.join)) else { return Ok(Observed::Gone) };
    match (&seat.host, &seat.answer) {
        (_, Ok(answer)) => gate.pinned.observe(&answer.status.version),
        (HostState::Unreachable(why), _) => bail!("{why}"),
        _ => {}
    }
    gate.hangs.put(seat.hangs().then_some(true));
    Ok(match seat.trouble() {
        Some(why) => Observed::Failing(gate, format!("etcd member {} is not healthy: {why}", seat.join.name)),
        None => Observed::Present(gate),
    })
}

impl Etcd {
    /// Restarts a member that still says nothing after more time than a busy one needs.
    async fn revive(&self, ctx: &Context, gate: &Member) -> Result<()> {
        let (start, patience) = (Instant::now(), HANG_PATIENCE.min(gate.step.timeout / 2));
        while self.survey(ctx, &gate.cluster).await?.seat(&gate.join).is_some_and(Seat::hangs) {
            if start.elapsed() >= patience {
                ctx.progress(format!("restarting {}, which does not answer", gate.name));
                let host = self.pool.host(ctx, &gate.host)?.patient(ctx);
                return host.check(&Host::restart_command(&gate.service)).await.map(drop);
            }
            ctx.pause(Duration::from_secs(1)).await?;
        }
        Ok(())
    }

    /// One look at the member, promoting it if it is a learner.
    async fn become_voter(&self, ctx: &Context, host: &Host, gate: &Member, join: &Join) -> Result<Status> {
        let (cluster, credentials) = (&gate.cluster, ctx.object(&gate.cluster)?.credentials()?);
        let answer = ask(host.dialer(), &join.client_url, &credentials, recorded_id(ctx, cluster)).await?;
        gate.pinned.confirm(&answer.status.version)?;
        if answer.status.learner {
            self.survey(ctx, cluster).await?.healthy(None)?.client.promote(answer.status.header.member_id).await?;
            bail!("it has caught up and has just been promoted");
        }
        answer.trouble.map_or(Ok(answer.status), |trouble| Err(anyhow!(trouble)))
    }

    /// Removes the join's member if it is still a learner, and says what became of it.
    async fn withdraw_learner(&self, ctx: &Context, join: &Join) -> String {
        let Join { cluster, name, .. } = join;
        if join.founder == true.into() || self.survey(ctx, cluster).await.is_ok_and(|survey| !survey.agreed) {
            return String::new();
        }
        let withdraw = |survey: Survey| async move {
            survey.healthy(None)?;
            let learner = survey.member_of(join.id.get()?).filter(|live| live.member.learner);
            let Some(live) = learner else { return Ok(false) };
            self.remove(ctx, &survey, live).await.map(|()| true)
        };
        match self.change(ctx, cluster, "etcd to remove the learner", patience(ctx, cluster), withdraw).await {
            Ok(true) => format!("the learner {name} never became a voter and was removed again; quorum is untouched: "),
            Ok(false) => String::new(),
            Err(error) => format!("the learner {name} could not be removed again ({error:#}): "),
        }
    }
}
