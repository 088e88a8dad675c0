//! `etcd_member`

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Interrupted, Observed, Provision, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{duration, facts, version};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Host, unit_name};

use super::client::Status;
use super::membership::patience;
use super::session::Session;
use super::survey::{HostState, Seat, Survey, ask, recorded_id};
use super::{JOIN, MEMBER, cluster_attribute, disk, objects_of};
use crate::daemon::{self, Credentials, Daemon};

const HANG_PATIENCE: Duration = Duration::from_secs(30);

pub struct Member(pub Arc<Session>);

#[async_trait]
impl Resource for Member {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            daemon::host_attribute(),
            Attr::required("join", Type::String, "The `id` of the member's `etcd_join`.").force_new(),
            Attr::required("name", Type::String, "The member's name.").force_new(),
            daemon::service_attribute("etcd.service"),
            Attr::optional("stay_up", Type::String, "How long its process must have run."),
            version::attribute(),
            Attr::computed("hangs", Type::Bool, "True while its unit is active and it answers nothing."),
            Attr::computed("member_id", Type::String, "etcd's ID for the member, in hex."),
            Attr::computed("cluster_id", Type::String, "etcd's ID for the cluster, in hex."),
        ];
        let doc = "A healthy etcd voter. It waits for the member and promotes it; a learner that never starts is \
                   removed again, and a member that hangs is restarted. Deleting it moves leadership away and removes the member.";
        Schema::new(MEMBER, doc, own.into_iter().chain(daemon::step_attributes())).role(Role::Gate { rank: 0 })
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if let Some(cluster) = daemon::related_name(draft, "cluster") {
            draft.provides(Provision::shared(facts::etcd_quorum(&cluster)));
        }
        if let Some(prior) = draft.prior.filter(|prior| prior.flag("hangs")) {
            let host = daemon::related_name(draft, "host").unwrap_or_default();
            let unit = unit_name(prior.text("service"));
            let text = format!("restarts {unit} on {host}, unless it answers again");
            draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&unit));
        }
        draft.set("hangs", Value::null());
        duration::validate(draft, "stay_up")?;
        daemon::plan_gate(draft)
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        vec![Disruption::new(Harm::MembershipChange, format!("removes {} from etcd", prior.text("name")))]
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        observe(&self.0.survey(ctx, prior.text("cluster")).await?, prior)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let mut joins = objects_of(ctx, JOIN, planned.text("cluster")).into_iter();
        let join = joins.find(|join| join.attr("id") == planned.attr("join")).context("`join` names no etcd_join")?;
        let daemon =
            Daemon::of(&self.0.pool, ctx, planned)?.proven_after(duration::of(planned, "stay_up").unwrap_or_default());
        let what = format!("etcd member {} to be healthy", planned.text("name"));
        let status =
            match daemon.wait_for(ctx, &what, planned, || self.become_voter(ctx, &daemon, planned, &join)).await {
                Ok(status) => status,
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) => return Err(anyhow!("{}{error:#}", self.withdraw_learner(ctx, &join).await)),
            };
        disk::forbid_empty_start(&daemon.host.clone().patient(ctx), &join).await?;
        let edition = self.0.memory().edition;
        disk::mark_edition(&daemon.host, &join, edition).await.ok();
        Ok(planned
            .with("member_id", status.header.member_id.to_string())
            .with("cluster_id", status.header.cluster_id.to_string()))
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        if prior.flag("hangs") {
            self.revive(ctx, planned).await?;
        }
        self.create(ctx, planned).await
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.0.dismiss(ctx, prior.text("cluster"), prior.text("join"), duration::of(prior, "timeout")?).await
    }
}

pub fn observe(survey: &Survey, prior: &Value) -> Result<Observed> {
    let join = prior.text("join");
    let Some(seat) = survey.seat(join).filter(|_| !survey.is_void(join)) else { return Ok(Observed::Gone) };
    if let (HostState::Unreachable(why), Err(_)) = (&seat.host, &seat.answer) {
        bail!("{why}");
    }
    let found = prior.with("hangs", if seat.hangs() { true.into() } else { Value::null() });
    let found = seat.answer.iter().fold(found, |found, answer| version::observe(&found, &answer.status.version));
    Ok(match seat.trouble() {
        Some(why) => Observed::Failing(found, format!("etcd member {} is not healthy: {why}", seat.name())),
        None => Observed::Present(found),
    })
}

impl Member {
    /// Restarts a member that still says nothing after more time than a busy one needs.
    async fn revive(&self, ctx: &Context, gate: &Value) -> Result<()> {
        let (start, patience) = (Instant::now(), HANG_PATIENCE.min(duration::of(gate, "timeout")? / 2));
        while self.0.survey(ctx, gate.text("cluster")).await?.seat(gate.text("join")).is_some_and(Seat::hangs) {
            if start.elapsed() >= patience {
                ctx.progress(format!("restarting {}, which does not answer", gate.text("name")));
                let host = self.0.pool.host_untyped(ctx, gate.text("host"))?.patient(ctx);
                return host.check(&Host::restart_command(gate.text("service"))).await.map(drop);
            }
            ctx.pause(Duration::from_secs(1)).await?;
        }
        Ok(())
    }

    /// One look at the member, promoting it if it is a learner.
    async fn become_voter(&self, ctx: &Context, daemon: &Daemon, gate: &Value, join: &Value) -> Result<Status> {
        let cluster = gate.text("cluster");
        let credentials = Credentials::of(&ctx.object_untyped(cluster)?, &[])?;
        let answer =
            ask(daemon.host.dialer(), join.text("client_url"), &credentials, recorded_id(ctx, cluster)).await?;
        version::confirm(gate, &answer.status.version)?;
        if answer.status.learner {
            self.0.survey(ctx, cluster).await?.healthy(None)?.client.promote(answer.status.header.member_id).await?;
            bail!("it has caught up and has just been promoted");
        }
        match answer.trouble {
            Some(trouble) => bail!("{trouble}"),
            None => Ok(answer.status),
        }
    }

    /// Removes the join's member if it is still a learner, and says what became of it.
    async fn withdraw_learner(&self, ctx: &Context, join: &Value) -> String {
        if join.attr("founder").as_bool() == Some(true) {
            return String::new();
        }
        let withdraw = |survey: Survey| async move {
            survey.healthy(None)?;
            match survey.member_of(join.text("id")).filter(|live| live.member.learner) {
                Some(live) => self.0.remove(ctx, &survey, live).await.map(|()| true),
                None => Ok(false),
            }
        };
        let name = join.text("name");
        if self.0.survey(ctx, join.text("cluster")).await.is_ok_and(|survey| !survey.agreed) {
            return String::new();
        }
        match self
            .0
            .change(
                ctx,
                join.text("cluster"),
                "etcd to remove the learner",
                patience(ctx, join.text("cluster")),
                withdraw,
            )
            .await
        {
            Ok(true) => format!("the learner {name} never became a voter and was removed again; quorum is untouched: "),
            Ok(false) => String::new(),
            Err(error) => format!("the learner {name} could not be removed again ({error:#}): "),
        }
    }
}
