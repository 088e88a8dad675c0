//! `etcd_membership`

use kprov_contract::prelude::*;

use super::client::NO_SPACE;
use super::objects::{Cluster, Membership, recorded_id};
use super::origin::Origin;
use super::quorum::Refusal;
use super::session::Etcd;
use super::survey::Survey;
use crate::daemon::Step;

/// How full a member may be for its alarm to be cleared.
const MOST_OF_QUOTA: f64 = 0.9;

impl Resource<Membership> for Etcd {
    fn plan(&self, draft: &mut Draft<Membership>) -> Result<(), Diagnostic> {
        let full = draft.prior().is_some_and(|prior| prior.text(Membership::ALARM) == Some(NO_SPACE));
        draft.set_value(Membership::ALARM, Value::null());
        if let Some(cluster) = draft.related(Membership::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
            // Members that restart with a higher quota come first.
            draft.needs(if full { Need::all } else { Need::any }(facts::etcd_quorum(cluster)));
        }
        if full {
            draft.note("clears the NOSPACE alarm, if every member has room again");
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, record: Membership) -> Result<Observed<Membership>> {
        observe(&self.survey(ctx, &record.cluster).await?, record)
    }

    async fn create(&self, ctx: &Context, record: Membership) -> Result<Membership> {
        let ask = |survey: Survey| async move { Ok(survey.healthy(None)?.status.header.cluster_id) };
        let id = match recorded_id(ctx, &record.cluster) {
            Some(id) => id,
            None => self.change(ctx, &record.cluster, "etcd's ID", record.step.timeout, ask).await?,
        };
        let origin = &Origin::of(&ctx.object(&record.cluster)?)?;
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
        if prior.alarm.known().is_some() {
            self.change(ctx, &record.cluster, "etcd to take writes", record.step.timeout, clear_alarm).await?;
        }
        Ok(record)
    }
}

/// What to do about an alarm.
pub fn remedy(alarm: &str) -> &'static str {
    match alarm {
        NO_SPACE => {
            "compact and defragment etcd, or raise its `quota-backend-bytes` flag; `kprov apply` then clears the alarm"
        }
        _ => "replace the node whose data is corrupt, then run `etcdctl alarm disarm`",
    }
}

/// An alarm that is cleared while a member is nearly full comes back with the next few writes.
async fn clear_alarm(survey: Survey) -> Result<()> {
    let Some(alarm) = survey.alarm() else { return survey.healthy(None).map(drop) };
    let refuse = |reason| Refusal { reason, remedy: remedy(alarm), lasting: true };
    if alarm != NO_SPACE {
        bail!(refuse(describe(alarm)));
    }
    for (live, answer) in survey.members.iter().filter_map(|live| Some((live, live.healthy()?))) {
        let (size, quota) = answer.client.space().await?;
        if size > quota * MOST_OF_QUOTA {
            let [size, quota] = [size, quota].map(|bytes| bytes / f64::from(1 << 20));
            bail!(refuse(format!("{}: {} has used {size:.1} of its {quota:.1} MiB", describe(alarm), live.name)));
        }
    }
    survey.healthy(None)?.client.clear_space_alarms().await?;
    bail!("the alarm has just been cleared")
}

pub fn describe(alarm: &str) -> String {
    format!("etcd has the {alarm} alarm, and takes no writes")
}

pub fn observe(survey: &Survey, mut record: Membership) -> Result<Observed<Membership>> {
    let strangers = survey.members.iter().filter(|live| survey.agreed && live.stranger);
    let strangers = strangers.map(|live| format!("{} at {}", live.name, live.member.peer_urls.join(" "))).join(", ");
    let mut troubles = Vec::from_iter(survey.alarm().map(describe));
    if !strangers.is_empty() {
        troubles.push(format!("etcd has members that are not configured: {strangers}"));
    }
    record.alarm.put(survey.alarm());
    Ok(if troubles.is_empty() { Observed::Present(record) } else { Observed::Failing(record, troubles.join("; ")) })
}
