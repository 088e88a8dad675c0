//! What a plan does to etcd that no resource's own diff shows.

use kprov_contract::{Action, Change};
use kprov_contract::{Disruption, Harm, Outlook};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::session::{Session, Stage};
use super::snapshot::UNFINISHED_RESTORE;
use super::survey::{Live, Survey};
use super::{CLUSTER, JOIN, MEMBERSHIP, edition};
use crate::codes::UNKNOWN_MEMBER;

const UNKNOWN_MEMBER_REMEDY: &str = "this state is probably older than the cluster, so use the newest one";

pub fn foresee(session: &Session, outlook: &Outlook) {
    for (at, change) in outlook.changes_of_untyped(CLUSTER) {
        let Some(cluster) = change.before.as_ref().filter(|_| !change.removes()) else { continue };
        let id = cluster.text("id");
        if session.stage(id) != Stage::Founded && !cluster.attr("restored_from").is_null() {
            restore(outlook, at, cluster);
        }
        let Some(survey) = session.memory().surveys.get(id).cloned() else { continue };
        let ctx = outlook.context(at);
        if let Some((found, member)) = edition::latest(&survey).filter(|(found, _)| *found > ctx.edition()) {
            if let Err(stale) = edition::judge(&ctx, cluster.text("name"), member, found, ctx.edition()) {
                outlook.report(at, stale);
                continue;
            }
            outlook.found_edition(at, found);
        }
        removals(outlook, cluster, &survey);
    }
}

fn steps<'a>(outlook: &Outlook<'a>, kind: &'a str, cluster: &Value) -> Vec<(usize, &'a Change, &'a Value)> {
    let acting = outlook.changes_of_untyped(kind).filter(|(_, change)| change.puts());
    let planned = acting.filter_map(|(at, change)| Some((at, change, change.after.as_ref()?)));
    planned.filter(|(.., after)| after.attr("cluster") == cluster.attr("id")).collect()
}

fn restore(outlook: &Outlook, at: usize, cluster: &Value) {
    let has_snapshot = outlook.context(at).attachment(cluster.text("restored_from")).is_some();
    for (at, _, join) in
        steps(outlook, JOIN, cluster).into_iter().filter(|(_, change, _)| change.action == Action::Create)
    {
        if !has_snapshot {
            return outlook.report(at, Diagnostic::error(UNFINISHED_RESTORE));
        }
        let text = format!("puts the backup in place of etcd's data on {}", join.text("name"));
        outlook.disrupts(at, Disruption::new(Harm::DataLoss, text));
    }
}

/// Members that state has no join for leave when they are not configured, or when their node joins anew.
fn removals(outlook: &Outlook, cluster: &Value, survey: &Survey) {
    let (joins, sweeps) = (steps(outlook, JOIN, cluster), steps(outlook, MEMBERSHIP, cluster));
    for live in survey.members.iter().filter(|live| survey.agreed && live.join.is_none()) {
        let is_successor =
            |join: &Value| join.text("name") == live.member.name || live.member.listens_at(join.text("peer_url"));
        let by = joins
            .iter()
            .find(|(_, _, join)| is_successor(join) && !live.member.is_awaited())
            .or(sweeps.first().filter(|_| live.stranger));
        let Some((at, ..)) = by else { continue };
        let removal = Disruption::new(Harm::MembershipChange, describe_removal(live));
        outlook.disrupts(
            *at,
            match live.is_unknown_voter() {
                true => removal.needing_consent(UNKNOWN_MEMBER, &waiver_name(cluster, live), UNKNOWN_MEMBER_REMEDY),
                false => removal,
            },
        );
    }
}

pub fn describe_removal(live: &Live) -> String {
    let what = if live.is_unknown_voter() { "a healthy voter" } else { "a member" };
    format!("removes {} from etcd, {what} that state does not know", live.name)
}

pub fn waiver_name(cluster: &Value, live: &Live) -> String {
    format!("{}/{}", cluster.text("name"), live.member.name)
}
