//! `etcd_membership`

use kprov_contract::Request;
use kprov_contract::prelude::*;

use super::client::NO_SPACE;
use super::defragment;
use super::objects::{Cluster, Membership, recorded_id};
use super::origin::Origin;
use super::quorum::Refusal;
use super::session::Etcd;
use super::space::Space;
use super::survey::Survey;
use crate::daemon::Step;

impl Resource<Membership> for Etcd {
    fn plan(&self, draft: &mut Draft<Membership>) -> Result<(), Diagnostic> {
        let full = draft.prior().is_some_and(|prior| prior.text(Membership::ALARM) == Some(NO_SPACE));
        let fragmented = draft.prior().and_then(|prior| prior.known(Membership::FRAGMENTED));
        let fragmented = fragmented.filter(|_| matches!(draft.request, Request::Defragment(_))).unwrap_or_default();
        draft.set_value(Membership::ALARM, Value::null());
        draft.set_value(Membership::FRAGMENTED, Value::null());
        let cluster = draft.related(Membership::CLUSTER);
        let members = cluster.map_or(0, |cluster| cluster.value(Cluster::MEMBERS).entries().len());
        if let Some(cluster) = cluster.and_then(|cluster| cluster.text(Cluster::NAME)) {
            // Members that restart come first: with a higher quota, or so that no two are ever away at once.
            let need = if full || !fragmented.is_empty() { Need::all } else { Need::any };
            draft.needs(need(facts::etcd_quorum(cluster)));
        }
        let silent = if members == 1 { "etcd serves nothing" } else { "that member answers nothing" };
        let pause = |text| Disruption::new(Harm::ServiceRestart, text).interrupting("etcd.service");
        if full {
            draft.disrupts(pause(format!(
                "compacts etcd's history and defragments each member in turn, unless all have room; {silent} meanwhile"
            )));
            draft.note("clears the NOSPACE alarm, if every member has room again");
        }
        for (name, free) in fragmented {
            draft.disrupts(pause(format!("defragments {name} to give back {free} MiB; {silent} meanwhile")));
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, record: Membership) -> Result<Observed<Membership>> {
        observe(ctx, &self.survey(ctx, &record.cluster).await?, record)
    }

    async fn create(&self, ctx: &Context, record: Membership) -> Result<Membership> {
        let ask = |survey: Survey| async move { Ok(survey.healthy(None)?.status.header.cluster_id) };
        let id = match recorded_id(ctx, &record.cluster) {
            Some(id) => id,
            None => self.change(ctx, &record.cluster, "etcd's ID", record.step.timeout, ask).await?,
        };
        // A snapshot of a full etcd has the alarm in it, and an apply may be finishing the restore.
        let cluster = ctx.object(&record.cluster)?;
        if cluster.restored_from.known().is_some() {
            self.recover_from_alarm(ctx, &record).await?;
        }
        let origin = &Origin::of(&cluster)?;
        let sign = |survey: Survey| async move {
            let client = &survey.healthy(None)?.client;
            if survey.alarm().is_none() { origin.record(client).await } else { Ok(()) }
        };
        self.change(ctx, &record.cluster, "etcd to take writes", record.step.timeout, sign).await?;
        Ok(Membership { cluster_id: id.into(), ..record })
    }

    async fn update(&self, ctx: &Context, prior: Membership, record: Membership) -> Result<Membership> {
        let expel = |survey: Survey| async move {
            survey.healthy(None)?;
            let strangers = survey.members.iter().filter(|live| live.stranger);
            let Some(stranger) = strangers.min_by_key(|live| live.healthy().is_some()) else { return Ok(()) };
            self.remove(ctx, &survey, stranger).await?;
            bail!("{} has just been removed", stranger.name)
        };
        let what = "etcd to remove the members that are not configured";
        self.change(ctx, &record.cluster, what, record.step.timeout, expel).await?;
        let all_defragmented = prior.alarm.known().is_some() && self.recover_from_alarm(ctx, &record).await?;
        let is_asked = matches!(ctx.request(), Request::Defragment(_)) && !all_defragmented;
        if let Some(fragmented) = prior.fragmented.known().filter(|_| is_asked) {
            self.defragment(ctx, &record, fragmented.keys().cloned().collect(), |_| Ok(())).await?;
        }
        Ok(record)
    }
}

impl Etcd {
    /// Says whether it had to defragment the members.
    async fn recover_from_alarm(&self, ctx: &Context, record: &Membership) -> Result<bool> {
        let defragmented = self.make_room(ctx, record).await?;
        self.change(ctx, &record.cluster, "etcd to take writes", record.step.timeout, clear_alarm).await?;
        Ok(defragmented)
    }
}

/// What to do about an alarm.
pub fn remedy(alarm: &str) -> &'static str {
    match alarm {
        NO_SPACE => {
            "run `kprov apply`, which compacts and defragments etcd and clears the alarm, or else says how far to \
             raise `quota-backend-bytes`"
        }
        _ => "replace the node whose data is corrupt, then run `etcdctl alarm disarm`",
    }
}

async fn clear_alarm(survey: Survey) -> Result<()> {
    let Some(alarm) = survey.alarm() else { return survey.healthy(None).map(drop) };
    let refuse = |reason| Refusal { reason, remedy: remedy(alarm), lasting: true };
    if alarm != NO_SPACE {
        bail!(refuse(describe(alarm)));
    }
    if let Some(full) = Space::of_all(&survey).await?.into_iter().find(Space::is_full) {
        bail!(refuse(format!("{}: {}", describe(alarm), full.usage())));
    }
    survey.healthy(None)?.client.clear_space_alarms().await?;
    bail!("the alarm has just been cleared")
}

pub fn describe(alarm: &str) -> String {
    format!("etcd has the {alarm} alarm, and takes no writes")
}

pub fn observe(ctx: &Context, survey: &Survey, mut record: Membership) -> Result<Observed<Membership>> {
    let strangers = survey.members.iter().filter(|live| survey.agreed && live.stranger);
    let strangers = strangers.map(|live| format!("{} at {}", live.name, live.member.peer_urls.join(" "))).join(", ");
    let mut troubles = Vec::from_iter(survey.alarm().map(describe));
    if !strangers.is_empty() {
        troubles.push(format!("etcd has members that are not configured: {strangers}"));
    }
    record.alarm.put(survey.alarm());
    let due =
        if let Request::Defragment(asked) = ctx.request() { Some(defragment::due(survey, asked.force)) } else { None };
    record.fragmented.put(due.filter(|due| !due.is_empty()));
    Ok(if troubles.is_empty() { Observed::Present(record) } else { Observed::Failing(record, troubles.join("; ")) })
}
