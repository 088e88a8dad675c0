//! Holds a plan's waves to the quorum rules: once on paper, and again before each turn and restart.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use kprov_contract::Context;
use kprov_contract::{Action, Change, Health, Plan};
use kprov_kit::attrs::Attrs;
use kprov_kit::version::at_change;
use kprov_lang::{Diagnostic, Value};
use kprov_ssh::unit_name;
use kprov_state::Unit;

use super::membership::patience;
use super::quorum::{Move, Refusal, Roster, quorum};
use super::session::{Session, Stage};
use super::survey::Survey;
use super::{CLUSTER, JOIN, MEMBER};
use crate::daemon::service_fact;

/// What one unit's turn does to one etcd cluster.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct PlannedTurn {
    cluster: String,
    /// The moves that take a serving member away, which the guard judges again.
    guarded: Vec<Move>,
    /// The restarts, this unit's and others', that may run at once because their members seemed to be down.
    repairs: Vec<Move>,
    /// The plan warned that the cluster stops serving.
    downtime: bool,
    /// The quorum at each step.
    pub summary: Option<String>,
}

pub fn turn_key(unit: &Unit) -> String {
    format!("{}/{}", unit.cluster, unit.name)
}

/// When a move happens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    /// In a unit that takes no turn, so it disrupts nothing that works.
    First,
    /// With no rollout, so all at once.
    Unordered,
    Wave(usize),
}

pub fn check(session: &Session, plan: &Plan) -> Vec<Diagnostic> {
    let mut findings = Vec::new();
    session.memory().turns.clear();
    for cluster in plan.changes_of_untyped(CLUSTER) {
        let Some(before) = cluster.before.as_ref().filter(|before| session.stage(before.text("id")) == Stage::Founded)
        else {
            continue;
        };
        if !cluster.removes() {
            findings.extend(walk(session, plan, before).into_iter().map(|finding| at_change(finding, cluster)));
        }
    }
    findings
}

fn walk(session: &Session, plan: &Plan, cluster: &Value) -> Vec<Diagnostic> {
    let (id, name) = (cluster.text("id"), cluster.text("name"));
    let survey = session.memory().surveys.get(id).cloned();
    let mut roster = survey.as_deref().map_or_else(|| roster_in_state(plan, id), Survey::roster);
    let mut findings = Vec::new();

    let strangers = survey.iter().flat_map(|survey| &survey.members).filter(|live| live.stranger);
    for stranger in strangers.filter(|_| survey.as_ref().is_some_and(|survey| survey.agreed)) {
        if let Err(refusal) = roster.make(&[Move::Remove(stranger.name.clone())]) {
            let message = format!("etcd {name} has a member that is not configured, and {refusal}");
            findings.push(Diagnostic::warning(message).code("etcd-stranger").help(refusal.remedy));
        }
    }

    let moves = match planned_moves(plan, id, survey.as_deref()) {
        Ok(moves) => moves,
        Err(finding) => return vec![finding],
    };
    note_restarts(session, plan, id, &roster);
    let mut downtime = None;
    for wave in moves.values() {
        let before = roster.clone();
        let verdict = match roster.make(&wave.iter().map(|(step, _)| step.clone()).collect::<Vec<_>>()) {
            Ok(verdict) => verdict,
            Err(refusal) => {
                findings.push(
                    Diagnostic::error(format!("etcd {name}: {refusal}")).code("etcd-quorum").help(refusal.remedy),
                );
                return findings;
            }
        };
        if verdict.downtime {
            downtime = Some(before.up.len());
        }
        let mut turns: HashMap<&Unit, Vec<Move>> = HashMap::new();
        for (step, unit) in wave {
            let Some(unit) = unit else { continue };
            let (Move::Restart(member) | Move::Remove(member) | Move::Add(member)) = step;
            let serving = !before.lost && before.up.get(member) == Some(&true) && !matches!(step, Move::Add(_));
            turns.entry(unit).or_default().extend(serving.then(|| step.clone()));
        }
        for (unit, guarded) in turns {
            let summary = Some(format!("etcd: {}", verdict.steps.join("; ")));
            let (cluster, downtime) = (id.to_owned(), verdict.downtime);
            let turn = PlannedTurn { cluster, guarded, downtime, summary, ..PlannedTurn::default() };
            session.memory().turns.entry(turn_key(unit)).or_default().push(turn);
        }
    }
    if let Some(voters) = downtime {
        let members = if voters == 1 { "one member" } else { "two members" };
        let message = format!("downtime: etcd {name} has {members}, so it serves nothing while one restarts");
        findings
            .push(Diagnostic::warning(message).code("etcd-downtime").help("three members restart without downtime"));
    }
    findings
}

/// Remembers which steps restart members, and which of those the plan takes for repairs.
fn note_restarts(session: &Session, plan: &Plan, cluster: &str, roster: &Roster) {
    let (mut memory, mut repairs, mut units) = (session.memory(), Vec::new(), Vec::new());
    for change in plan.changes_of_untyped(JOIN).filter(|change| change.before.is_some() && !change.removes()) {
        let join = change.after.as_ref().filter(|join| join.text("cluster") == cluster);
        let (Some(join), Some(unit)) = (join, &change.unit) else { continue };
        let steps = restarting(plan, change, join);
        memory.restarts.extend(steps.iter().map(|step| (step.object.address.to_string(), turn_key(unit))));
        if !steps.is_empty() && (roster.lost || roster.up.get(join.text("name")) == Some(&false)) {
            repairs.push(Move::Restart(join.text("name").to_owned()));
            units.push(turn_key(unit));
        }
    }
    for unit in units {
        let turn = PlannedTurn { cluster: cluster.to_owned(), repairs: repairs.clone(), ..PlannedTurn::default() };
        memory.turns.entry(unit).or_default().push(turn);
    }
}

/// Without a refresh, state is taken at its word. The guard still asks the live cluster.
fn roster_in_state(plan: &Plan, cluster: &str) -> Roster {
    let members = plan.changes_of_untyped(MEMBER).filter_map(|change| change.before.as_ref());
    let members = members.filter(|member| member.text("cluster") == cluster);
    Roster { up: members.map(|member| (member.text("name").to_owned(), true)).collect(), lost: false }
}

type Moves<'a> = BTreeMap<When, Vec<(Move, Option<&'a Unit>)>>;

fn planned_moves<'a>(plan: &'a Plan, cluster: &str, survey: Option<&Survey>) -> Result<Moves<'a>, Diagnostic> {
    let turns = plan.waves.iter().enumerate().flat_map(|(at, wave)| wave.turns.iter().map(move |turn| (turn, at)));
    let waves: HashMap<_, _> = turns.map(|(turn, at)| ((&turn.unit.cluster, &turn.unit.name), at)).collect();
    let ours = |object: &'a Option<Value>| object.as_ref().filter(|object| object.text("cluster") == cluster);
    let mut moves = Moves::new();
    for change in plan.changes_of_untyped(JOIN) {
        let (before, after) = (ours(&change.before), ours(&change.after));
        let unit = change.unit.as_deref();
        let when = unit.map_or(When::Unordered, |unit| {
            waves.get(&(&unit.cluster, &unit.name)).map_or(When::First, |at| When::Wave(*at))
        });
        let mut push = |step: fn(String) -> Move, join: &Value| {
            moves.entry(when).or_default().push((step(join.text("name").to_owned()), unit));
        };
        if matches!(change.action, Action::Create | Action::Replace { .. } | Action::Delete) {
            before.into_iter().for_each(|join| push(Move::Remove, join));
            after
                .into_iter()
                .for_each(|join| push(if is_awaited(survey, join) { Move::Restart } else { Move::Add }, join));
            continue;
        }
        let Some(join) = after else { continue };
        let gate = plan
            .changes_of_untyped(MEMBER)
            .find(|gate| gate.before.iter().chain(&gate.after).any(|member| member.attr("join") == join.attr("id")));
        if let Some(gate) = gate.filter(|gate| matches!(gate.action, Action::Replace { .. } | Action::Delete)) {
            let message = format!("{} would leave etcd while its etcd_join stays", gate.object);
            let help = format!("replace or remove {} instead", change.object);
            return Err(at_change(Diagnostic::error(message).code("etcd-quorum").help(help), gate));
        }
        if let Some(service) = wiping(plan, join) {
            let message = format!("deleting {} would wipe the data of a member that stays", service.object);
            let help = format!("replace {} too, so that the member leaves and joins again", change.object);
            return Err(at_change(Diagnostic::error(message).code("etcd-quorum").help(help), service));
        }
        let id = join.text("id");
        let reachable = survey.and_then(|survey| survey.seat(id)).is_none_or(|seat| seat.is_reachable());
        if survey.and_then(|survey| survey.member_of(id)).is_some_and(|live| live.member.learner) {
            push(Move::Add, join);
        } else if reachable && !restarting(plan, change, join).is_empty() {
            push(Move::Restart, join);
        }
    }
    Ok(moves)
}

/// The service whose deletion takes the member's data along.
fn wiping<'a>(plan: &'a Plan, join: &Value) -> Option<&'a Change> {
    let wipes = |service: &Value| {
        let mut paths = service.texts("wipe_on_destroy");
        service.attr("host") == join.attr("host")
            && paths.any(|path| Path::new(join.text("data_dir")).starts_with(path))
    };
    let deleted = |change: &&Change| matches!(change.action, Action::Delete | Action::Replace { .. });
    plan.changes_of_untyped("host_service").filter(deleted).find(|change| change.before.iter().any(wipes))
}

fn is_awaited(survey: Option<&Survey>, join: &Value) -> bool {
    let mut members = survey.iter().flat_map(|survey| &survey.members);
    members.any(|live| live.member.is_awaited() && live.member.listens_at(join.text("peer_url")))
}

/// The changes that start or restart the member's service, or may stop everything on its machine.
fn restarting<'a>(plan: &'a Plan, change: &Change, join: &Value) -> Vec<&'a Change> {
    let Some(host) = change.related.named("host") else { return Vec::new() };
    let (service, unit) = (service_fact(host, join), unit_name(join.text("service")));
    let is_here = |other: &Change| {
        let is =
            |name, id: &Value| !id.is_null() && other.before.iter().chain(&other.after).any(|it| it.attr(name) == id);
        is("host", join.attr("host")) || is("id", host.attr("machine_id"))
    };
    let acting = plan.changes.iter().filter(|other| !matches!(other.action, Action::NoOp | Action::Verify));
    let restarts = acting.filter(|other| {
        let in_unit = change.unit.is_some() && other.unit == change.unit;
        let interrupts = other.effects.disruptions.iter().any(|disruption| match &disruption.interrupts {
            Some(service) => **service == unit && is_here(other),
            None => disruption.is_unit_wide() && (in_unit || is_here(other)),
        });
        let provision = other.effects.provides.iter().find(|provision| Some(&provision.fact) == service.as_ref());
        interrupts
            || provision.is_some_and(|provision| provision.triggers || matches!(other.health, Health::Failing(_)))
    });
    restarts.collect()
}

/// Judges a turn again, on the cluster as it is now. Additions are judged by the join itself.
pub async fn guard(session: &Session, ctx: &Context, unit: &Unit) -> Result<()> {
    let turns = session.memory().turns.get(&turn_key(unit)).cloned();
    for turn in turns.iter().flatten() {
        judge(session, ctx, turn, &format!("etcd to spare {}", unit.name)).await?;
    }
    Ok(())
}

/// Judges it once more just before the restart, which may come minutes into the turn.
pub async fn guard_step(session: &Session, ctx: &Context) -> Result<()> {
    let turns = {
        let memory = session.memory();
        memory.restarts.get(&ctx.address().to_string()).and_then(|turn| memory.turns.get(turn)).cloned()
    };
    // Where the plan accepts downtime, an earlier step of this turn may have begun it.
    for turn in turns.iter().flatten().filter(|turn| !turn.downtime) {
        judge(session, ctx, turn, "etcd to spare this member").await?;
    }
    Ok(())
}

async fn judge(session: &Session, ctx: &Context, turn: &PlannedTurn, what: &str) -> Result<()> {
    let is_outage = || session.memory().outages.contains(&turn.cluster);
    if turn.guarded.is_empty() && (turn.repairs.is_empty() || is_outage()) {
        return Ok(());
    }
    let judge = |survey: Survey| async move {
        if !turn.guarded.is_empty() {
            // The plan counted on a quorum here, so finding none is a reason to stop, not to hurry.
            survey.healthy(None)?;
            let verdict = survey.roster().make(&turn.guarded)?;
            ensure!(!verdict.downtime || turn.downtime, "etcd has fewer members than planned");
        } else if survey.agreed && !is_outage() {
            let remedy = "members that seemed to be down during the plan are serving; plan again";
            survey.roster().make(&turn.repairs).map_err(|refusal| Refusal { remedy, lasting: true, ..refusal })?;
        } else if survey.seats.iter().filter(|seat| seat.is_reachable()).count() >= quorum(survey.seats.len()) {
            session.memory().outages.insert(turn.cluster.clone());
        }
        Ok(())
    };
    session.change(ctx, &turn.cluster, what, patience(ctx, &turn.cluster), judge).await
}
