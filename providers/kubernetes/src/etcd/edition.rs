//! Members' hosts bear the edition of the last state that was applied to them, which gives an older copy away.

use anyhow::Result;
use futures::future::try_join_all;
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::session::Session;
use super::survey::{HostState, Survey};
use super::{CLUSTER, JOIN, disk, objects_of};
use crate::codes::STALE_STATE;

/// The latest edition that a member's host has seen, and that member.
pub fn latest(survey: &Survey) -> Option<(u64, &str)> {
    let editions = survey.seats.iter().filter_map(|seat| match &seat.host {
        HostState::Inspected(found) => Some((found.edition?, seat.name())),
        _ => None,
    });
    editions.max()
}

/// Fails if `member` has seen a later edition of the cluster `name` than the state's `own`.
pub fn judge(ctx: &Context, name: &str, member: &str, found: u64, own: u64) -> Result<(), Diagnostic> {
    if found <= own {
        return Ok(());
    }
    let message = format!(
        "this state is older than the cluster {name}: it knows of {own} applies, and {member} has seen {found}"
    );
    let remedy = "use the newest state: check the backend, or find it with `kprov state history` and put it back with \
                  `kprov state push`; if it is lost, the plan will undo whatever was changed since this copy";
    ctx.require_consent(STALE_STATE, name, message, remedy)
}

/// A host that cannot be reached keeps its older mark, which refuses no state that it should take.
pub(super) async fn mark(session: &Session, ctx: &Context, edition: u64) -> Result<()> {
    session.memory().edition = edition;
    for cluster in ctx.objects_untyped(CLUSTER) {
        let cluster = &cluster.attributes;
        let survey = session.memory().surveys.get(cluster.text("id")).cloned();
        let is_due = |join: &Value| {
            let seen = survey.as_ref().and_then(|survey| survey.seat(join.text("id"))).map(|seat| &seat.host);
            seen.is_none_or(|host| matches!(host, HostState::Inspected(found) if found.edition != Some(edition)))
        };
        let mark = async |join: Value| {
            let Ok(host) = session.pool.host_untyped(ctx, join.text("host")).map(|host| host.hurried()) else {
                return Ok(());
            };
            let Ok(found) = disk::inspect(&host, &join).await else { return Ok(()) };
            judge(ctx, cluster.text("name"), join.text("name"), found.edition.unwrap_or_default(), edition)?;
            disk::mark_edition(&host, &join, edition).await.ok();
            Ok::<(), Diagnostic>(())
        };
        let marks: Vec<_> = objects_of(ctx, JOIN, cluster.text("id")).into_iter().filter(is_due).map(&mark).collect();
        try_join_all(marks).await?;
    }
    Ok(())
}
