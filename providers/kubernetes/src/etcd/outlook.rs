//! What a plan does to etcd that no resource's own diff shows.

use kprov_contract::Request;
use kprov_contract::prelude::*;

use super::objects::{Cluster, Join, Membership, Owner, UNNAMED};
use super::session::{Etcd, Stage};
use super::snapshot::UNFINISHED_RESTORE;
use super::survey::Survey;
use super::{defragment, edition, space};
use crate::codes::{ETCD_QUOTA, UNKNOWN_MEMBER};

const UNKNOWN_MEMBER_REMEDY: &str = "this state is probably older than the cluster, so use the newest one";

pub fn foresee(etcd: &Etcd, outlook: &Outlook) {
    for (at, change) in outlook.changes_of::<Cluster>().filter(|(_, change)| !change.removes()) {
        let Some(cluster) = change.before() else { continue };
        let Some((id, name)) = cluster.text(Cluster::ID).zip(cluster.text(Cluster::NAME)) else { continue };
        let ctx = outlook.context(at);
        if let Some(digest) = cluster.text(Cluster::RESTORED_FROM).filter(|_| etcd.stage(id) != Stage::Founded) {
            restore(outlook, id, ctx.request().snapshot(digest).is_some());
        }
        let Some(survey) = etcd.memory.lock().surveys.get(id).cloned() else { continue };
        if let Some((found, member)) = edition::latest(&survey).filter(|(found, _)| *found > ctx.edition()) {
            if let Err(stale) = edition::judge(&ctx, name, member, found, ctx.edition()) {
                outlook.report(at, stale);
                continue;
            }
            outlook.found_edition(at, found);
        }
        removals(outlook, id, &survey);
        lowered_quota(outlook, id, &survey);
        if let Some(why) = defragment::obstacle(&survey).filter(|_| matches!(ctx.request(), Request::Defragment(_))) {
            let refusal = Diagnostic::error(format!("etcd {name} cannot spare a member to defragment it: {why}"));
            outlook.report(at, refusal.code("etcd-quorum").help(defragment::REPAIR_FIRST));
        }
    }
}

/// The objects of one type that the plan creates or changes in the cluster `id`, by the index of their change.
fn steps<'a, R: Typed>(outlook: &Outlook<'a>, owner: Owner<R>, id: &str) -> Vec<(usize, Partial<'a, R>)> {
    let acting = outlook.changes_of::<R>().filter(|(_, change)| change.puts());
    acting.filter_map(|(at, change)| Some((at, change.after().filter(|it| it.text(owner) == Some(id))?))).collect()
}

fn restore(outlook: &Outlook, cluster: &str, has_snapshot: bool) {
    let joins = steps(outlook, Join::CLUSTER, cluster).into_iter();
    for (at, join) in joins.filter(|(at, _)| outlook.plan.changes[*at].action == Action::Create) {
        if !has_snapshot {
            return outlook.report(at, Diagnostic::error(UNFINISHED_RESTORE));
        }
        let text = format!("puts the backup in place of etcd's data on {}", join.text(Join::NAME).unwrap_or(UNNAMED));
        outlook.disrupts(at, Disruption::new(Harm::DataLoss, text));
    }
}

/// The first member to restart with too small a quota would stop the writes of all.
fn lowered_quota(outlook: &Outlook, cluster: &str, survey: &Survey) {
    let sizes = survey.seats.iter().filter_map(|seat| Some((seat.answer.as_ref().ok()?.status.size, &seat.join.name)));
    let Some((size, member)) = sizes.max() else { return };
    for (at, change) in outlook.changes_of::<Membership>() {
        let Some((before, after)) = change.before().zip(change.after()) else { continue };
        if after.text(Membership::CLUSTER) != Some(cluster) || after.value(Membership::QUOTA).is_unknown() {
            continue;
        }
        let [old, new] = [before, after].map(|record| space::quota(record.known(Membership::QUOTA)));
        if new < old && space::is_full(size, new) {
            let [size, new] = [size, new].map(space::mebibytes);
            let message = format!("etcd's quota would fall to {new} MiB, and the database of {member} has {size} MiB");
            let help = "keep `quota-backend-bytes` until `kprov defragment` has brought each member under 90% of that";
            outlook.report(at, Diagnostic::error(message).code(ETCD_QUOTA.name).help(help));
        }
    }
}

/// Members that state has no join for leave when they are not configured, or when their node joins anew.
fn removals(outlook: &Outlook, cluster: &str, survey: &Survey) {
    let (joins, sweeps) = (steps(outlook, Join::CLUSTER, cluster), steps(outlook, Membership::CLUSTER, cluster));
    for live in survey.members.iter().filter(|live| survey.agreed && live.join.is_none()) {
        let is_successor = |join: Partial<Join>| {
            join.text(Join::NAME).unwrap_or(UNNAMED) == live.member.name
                || join.text(Join::PEER_URL).is_some_and(|url| live.member.listens_at(url))
        };
        let successor = joins.iter().find(|(_, join)| is_successor(*join) && !live.member.is_awaited()).map(|it| it.0);
        let Some(at) = successor.or(sweeps.first().filter(|_| live.stranger).map(|it| it.0)) else { continue };
        let mut removal = Disruption::new(Harm::MembershipChange, live.describe_removal());
        if live.is_unknown_voter() {
            removal = removal.needing_consent(UNKNOWN_MEMBER, &survey.waiver_name(live), UNKNOWN_MEMBER_REMEDY);
        }
        outlook.disrupts(at, removal);
    }
}
