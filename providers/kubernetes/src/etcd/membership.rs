//! `etcd_membership`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Observed, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};

use super::client::NO_SPACE;
use super::quorum::Refusal;
use super::session::Session;
use super::survey::{Survey, recorded_id};
use super::{MEMBERSHIP, cluster_attribute, objects_of};
use crate::daemon::{self};

/// How full a member may be for its alarm to be cleared.
const MOST_OF_QUOTA: f64 = 0.9;
/// Long enough for an election, and for a member that was just restarted to catch up.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

pub struct Membership(pub Arc<Session>);

#[async_trait]
impl Resource for Membership {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            Attr::computed("cluster_id", Type::String, "etcd's ID for the cluster, in hex."),
            Attr::computed("alarm", Type::String, "The alarm that keeps it from taking writes, if there is one."),
        ];
        let doc = "Records that an etcd cluster was founded, so that empty disks never found it again even after every \
                   member is lost. It reports members that the configuration lacks, and removes them if quorum allows. \
                   It reports alarms, and clears `NOSPACE` once every member has room again.";
        Schema::new(MEMBERSHIP, doc, own.into_iter().chain(daemon::step_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let full = draft.prior.is_some_and(|prior| prior.text("alarm") == NO_SPACE);
        draft.set("alarm", Value::null());
        if let Some(cluster) = daemon::related_name(draft, "cluster") {
            // Members that restart with a higher quota come first.
            draft.needs(if full { Need::all } else { Need::any }(facts::etcd_quorum(&cluster)));
        }
        if full {
            draft.note("clears the NOSPACE alarm, if every member has room again");
        }
        daemon::plan_step(draft)
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        observe(&self.0.survey(ctx, prior.text("cluster")).await?, prior)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let cluster = planned.text("cluster");
        let id = match recorded_id(ctx, cluster) {
            Some(id) => id,
            None => {
                let ask = |survey: Survey| async move { Ok(survey.healthy(None)?.status.header.cluster_id) };
                self.0.change(ctx, cluster, "etcd's ID", duration::of(planned, "timeout")?, ask).await?
            }
        };
        Ok(planned.with("cluster_id", id.to_string()))
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let expel = |survey: Survey| async move {
            survey.healthy(None)?;
            let strangers = survey.members.iter().filter(|live| live.stranger);
            let Some(stranger) = strangers.min_by_key(|live| live.healthy().is_some()) else { return Ok(()) };
            self.0.remove(ctx, &survey, stranger).await?;
            bail!("{} has just been removed", stranger.name)
        };
        let what = "etcd to remove the members that are not configured";
        self.0.change(ctx, planned.text("cluster"), what, duration::of(planned, "timeout")?, expel).await?;
        if !prior.attr("alarm").is_null() {
            let what = "etcd to take writes";
            self.0.change(ctx, planned.text("cluster"), what, duration::of(planned, "timeout")?, clear_alarm).await?;
        }
        Ok(planned.clone())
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

/// How long to wait for a cluster where no step's own `timeout` applies.
pub fn patience(ctx: &Context, cluster: &str) -> Duration {
    let records = objects_of(ctx, MEMBERSHIP, cluster);
    records.iter().filter_map(|record| duration::of(record, "timeout").ok()).fold(LEAST_PATIENCE, Duration::max)
}

/// Whether the last look at a cluster found an alarm.
pub fn is_alarmed(ctx: &Context, cluster: &str) -> bool {
    objects_of(ctx, MEMBERSHIP, cluster).iter().any(|record| !record.attr("alarm").is_null())
}

pub fn observe(survey: &Survey, prior: &Value) -> Result<Observed> {
    let strangers = survey.members.iter().filter(|live| survey.agreed && live.stranger);
    let strangers: Vec<_> =
        strangers.map(|live| format!("{} at {}", live.name, live.member.peer_urls.join(" "))).collect();
    let mut troubles = Vec::from_iter(survey.alarm().map(describe));
    if !strangers.is_empty() {
        troubles.push(format!("etcd has members that are not configured: {}", strangers.join(", ")));
    }
    let found = prior.with("alarm", survey.alarm().map_or_else(Value::null, Value::from));
    Ok(if troubles.is_empty() { Observed::Present(found) } else { Observed::Failing(found, troubles.join("; ")) })
}
