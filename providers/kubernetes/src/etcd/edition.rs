//! Members' hosts bear the edition of the last state that was applied to them, which gives an older copy away.

use futures::future::try_join_all;
use kprov_contract::prelude::*;

use super::disk;
use super::objects::{Cluster, Join, decoded};
use super::origin::Origin;
use super::session::Etcd;
use super::survey::Survey;
use crate::codes::STALE_STATE;

/// The latest edition that a member's host has seen, and that member.
pub fn latest(survey: &Survey) -> Option<(u64, &str)> {
    survey.seats.iter().filter_map(|seat| Some((seat.inspection()?.edition?, &*seat.join.name))).max()
}

/// Fails if `member` has seen a later edition of the cluster `name` than the state's `own`.
pub fn judge(ctx: &Context, name: &str, member: &str, found: u64, own: u64) -> Result<(), Diagnostic> {
    let counts = format!("it knows of {own} applies, and {member} has seen {found}");
    let message = format!("this state is older than the cluster {name}: {counts}");
    let remedy = "use the newest state: check the backend, or find it with `kprov state history` and put it back with \
                  `kprov state push`; if it is lost, the plan will undo whatever was changed since this copy";
    if found <= own { Ok(()) } else { ctx.require_consent(STALE_STATE, name, message, remedy) }
}

/// A host that cannot be reached keeps its older mark, which refuses no state that it should take.
pub(super) async fn mark(etcd: &Etcd, ctx: &Context, edition: u64) -> Result<()> {
    etcd.memory.lock().edition = edition;
    for cluster in ctx.objects::<Cluster>() {
        let cluster = cluster.decode()?;
        let survey = etcd.memory.lock().surveys.get(cluster.id.get()?).cloned();
        let is_due = |join: &Join| {
            let seat = survey.as_ref().and_then(|survey| survey.seat(join.id.known()?));
            seat.is_none_or(|seat| seat.inspection().is_some_and(|found| found.edition != Some(edition)))
        };
        let mark = async |join: Join| {
            let Ok(host) = etcd.pool.host(ctx, &join.host).map(|host| host.hurried()) else { return Ok(()) };
            let Ok(found) = disk::inspect(&host, &join).await else { return Ok(()) };
            judge(ctx, &cluster.name, &join.name, found.edition.unwrap_or_default(), edition)?;
            disk::mark_edition(&host, &join, edition).await.ok();
            Ok::<(), Diagnostic>(())
        };
        let joins = decoded(ctx, Join::CLUSTER, cluster.id.get()?)?;
        try_join_all(joins.into_iter().filter(is_due).map(&mark).collect::<Vec<_>>()).await?;
        // A saved plan has no survey. A cluster that takes no writes now gets its key from a later apply.
        let survey = match survey {
            None => etcd.survey(ctx, cluster.id.get()?).await.ok().map(Arc::new),
            seen => seen,
        };
        if let Some(answer) = survey.as_ref().and_then(|survey| survey.healthy(None).ok()) {
            Origin::of(&cluster)?.record(&answer.client).await.ok();
        }
    }
    Ok(())
}
