//! Holds a plan's waves to the quorum rules: once on paper, and again before each turn and restart.

use kprov_contract::prelude::*;
use kprov_ssh::{SshHost, unit_name};
use kprov_state::Unit;

use super::objects::{Cluster, Join, Member, UNNAMED, patience};
use super::quorum::{Move, Refusal, Roster, quorum};
use super::session::{Etcd, PlannedTurn, Stage};
use super::survey::Survey;
use crate::version::at_change;

/// What is read of the `host` provider's type.
#[derive(Schema)]
#[schema(resource = "host_service")]
struct Service {
    host: Ref<SshHost>,
    wipe_on_destroy: Vec<String>,
}

/// An object of any type, which may be on a host or be a machine.
#[derive(Schema)]
struct Anything {
    host: Option<String>,
    id: Option<String>,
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

pub fn check(etcd: &Etcd, plan: &Plan) -> Vec<Diagnostic> {
    let mut findings = Vec::new();
    etcd.memory.lock().turns.clear();
    for change in plan.changes_of::<Cluster>().filter(|change| !change.removes()) {
        let Some(cluster) = change.before().filter(|it| etcd.stage_of(*it) == Stage::Founded) else { continue };
        let [id, name] = [Cluster::ID, Cluster::NAME].map(|field| cluster.text(field).unwrap_or(UNNAMED));
        findings.extend(walk(etcd, plan, id, name).into_iter().map(|finding| at_change(finding, &change)));
    }
    findings
}

fn walk(etcd: &Etcd, plan: &Plan, id: &str, name: &str) -> Vec<Diagnostic> {
    let survey = etcd.memory.lock().surveys.get(id).cloned();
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
    note_restarts(etcd, plan, id, &roster);
    let mut downtime = None;
    for wave in moves.values() {
        let before = roster.clone();
        let verdict = match roster.make(&wave.iter().map(|(step, _)| step.clone()).collect::<Vec<_>>()) {
            Ok(verdict) => verdict,
            Err(refusal) => {
                let message = format!("etcd {name}: {refusal}");
                findings.push(Diagnostic::error(message).code("etcd-quorum").help(refusal.remedy));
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
            etcd.memory.lock().turns.entry(turn_key(unit)).or_default().push(turn);
        }
    }
    if let Some(voters) = downtime {
        let members = if voters == 1 { "one member" } else { "two members" };
        let message = format!("downtime: etcd {name} has {members}, so it serves nothing while one restarts");
        let help = "three members restart without downtime";
        findings.push(Diagnostic::warning(message).code("etcd-downtime").help(help));
    }
    findings
}

/// Remembers which steps restart members, and which of those the plan takes for repairs.
fn note_restarts(etcd: &Etcd, plan: &Plan, cluster: &str, roster: &Roster) {
    let (mut memory, mut repairs, mut units) = (etcd.memory.lock(), Vec::new(), Vec::new());
    for change in plan.changes_of::<Join>().filter(|change| change.before.is_some() && !change.removes()) {
        let (Some(join), Some(unit)) = (within(change.after(), cluster), &change.unit) else { continue };
        let (steps, name) = (restarting(plan, change, join), name_of(join));
        memory.restarts.extend(steps.iter().map(|step| (step.object.address.to_string(), turn_key(unit))));
        if !steps.is_empty() && (roster.lost || roster.up.get(&name) == Some(&false)) {
            repairs.push(Move::Restart(name));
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
    let members = plan.changes_of::<Member>().filter_map(ChangeOf::before);
    let members = members.filter(|member| member.text(Member::CLUSTER) == Some(cluster));
    Roster { up: members.filter_map(|member| Some((member.known(Member::NAME)?, true))).collect(), lost: false }
}

fn within<'a>(join: Option<Partial<'a, Join>>, cluster: &str) -> Option<Partial<'a, Join>> {
    join.filter(|join| join.text(Join::CLUSTER) == Some(cluster))
}

fn name_of(join: Partial<Join>) -> String {
    join.text(Join::NAME).unwrap_or(UNNAMED).to_owned()
}

fn deletes(change: &Change) -> bool {
    matches!(change.action, Action::Delete | Action::Replace { .. })
}

type Moves<'a> = BTreeMap<When, Vec<(Move, Option<&'a Unit>)>>;

fn planned_moves<'a>(plan: &'a Plan, cluster: &str, survey: Option<&Survey>) -> Result<Moves<'a>, Diagnostic> {
    let turns = plan.waves.iter().enumerate().flat_map(|(at, wave)| wave.turns.iter().map(move |turn| (turn, at)));
    let waves: HashMap<_, _> = turns.map(|(turn, at)| ((&turn.unit.cluster, &turn.unit.name), at)).collect();
    let refuse = |message: String, help: String, change| {
        Err(at_change(Diagnostic::error(message).code("etcd-quorum").help(help), change))
    };
    let mut moves = Moves::new();
    for change in plan.changes_of::<Join>() {
        let (before, after) = (within(change.before(), cluster), within(change.after(), cluster));
        let unit = change.0.unit.as_deref();
        let wave = unit.map(|unit| waves.get(&(&unit.cluster, &unit.name)));
        let when = wave.map_or(When::Unordered, |wave| wave.map_or(When::First, |at| When::Wave(*at)));
        let mut push =
            |step: fn(String) -> Move, join| moves.entry(when).or_default().push((step(name_of(join)), unit));
        if change.action == Action::Create || deletes(&change) {
            before.into_iter().for_each(|join| push(Move::Remove, join));
            let entry = |join| if is_awaited(survey, join) { Move::Restart } else { Move::Add };
            after.into_iter().for_each(|join| push(entry(join), join));
            continue;
        }
        let Some(join) = after else { continue };
        let is_its = |gate: Partial<Member>| gate.value(Member::JOIN) == join.value(Join::ID);
        let gate = plan.changes_of::<Member>().find(|gate| gate.before().into_iter().chain(gate.after()).any(is_its));
        if let Some(gate) = gate.filter(|gate| deletes(gate)) {
            let message = format!("{} would leave etcd while its etcd_join stays", gate.object);
            return refuse(message, format!("replace or remove {} instead", change.object), gate.0);
        }
        if let Some(service) = wiping(plan, join) {
            let message = format!("deleting {} would wipe the data of a member that stays", service.object);
            let help = format!("replace {} too, so that the member leaves and joins again", change.object);
            return refuse(message, help, service.0);
        }
        let seen = survey.zip(join.text(Join::ID));
        let reachable = seen.and_then(|(survey, id)| survey.seat(id)).is_none_or(|seat| seat.inspection().is_some());
        if seen.and_then(|(survey, id)| survey.member_of(id)).is_some_and(|live| live.member.learner) {
            push(Move::Add, join);
        } else if reachable && !restarting(plan, change, join).is_empty() {
            push(Move::Restart, join);
        }
    }
    Ok(moves)
}

/// The service whose deletion takes the member's data along.
fn wiping<'a>(plan: &'a Plan, join: Partial<Join>) -> Option<ChangeOf<'a, Service>> {
    let data = Path::new(join.text(Join::DATA_DIR)?);
    let wipes = |service: Partial<Service>| {
        service.value(Service::HOST) == join.value(Join::HOST)
            && service.texts(Service::WIPE_ON_DESTROY).any(|path| data.starts_with(path))
    };
    plan.changes_of::<Service>().find(|change| deletes(change) && change.before().is_some_and(wipes))
}

fn is_awaited(survey: Option<&Survey>, join: Partial<Join>) -> bool {
    let Some((survey, url)) = survey.zip(join.text(Join::PEER_URL)) else { return false };
    survey.members.iter().any(|live| live.member.is_awaited() && live.member.listens_at(url))
}

/// The changes that start or restart the member's service, or may stop everything on its machine.
fn restarting<'a>(plan: &'a Plan, change: ChangeOf<Join>, join: Partial<Join>) -> Vec<&'a Change> {
    let Some(host) = change.related(Join::HOST) else { return Vec::new() };
    let unit = join.text(Join::SERVICE).map(unit_name);
    let service = host.text(SshHost::NAME).zip(unit.as_ref()).map(|(host, unit)| facts::service(host, unit));
    let is_here = |other: &Change| {
        let sides = || other.before.iter().chain(&other.after).map(Partial::<Anything>::of);
        let is = |field: Field<Anything, String>, id: &Value| !id.is_null() && sides().any(|it| it.value(field) == id);
        is(Anything::HOST, join.value(Join::HOST)) || is(Anything::ID, host.value(SshHost::MACHINE_ID))
    };
    let acting = plan.changes.iter().filter(|other| other.acts());
    let restarts = acting.filter(|other| {
        let in_unit = change.unit.is_some() && other.unit == change.unit;
        let interrupts = other.effects.disruptions.iter().any(|disruption| match &disruption.interrupts {
            Some(service) => unit.as_deref() == Some(service) && is_here(other),
            None => disruption.is_unit_wide() && (in_unit || is_here(other)),
        });
        let provision = other.effects.provides.iter().find(|provision| Some(&provision.fact) == service.as_ref());
        interrupts
            || provision.is_some_and(|provision| provision.triggers || matches!(other.health, Health::Failing(_)))
    });
    restarts.collect()
}

/// Judges a turn again, on the cluster as it is now. Additions are judged by the join itself.
pub async fn guard(etcd: &Etcd, ctx: &Context, unit: &Unit) -> Result<()> {
    let turns = etcd.memory.lock().turns.get(&turn_key(unit)).cloned();
    for turn in turns.iter().flatten() {
        judge(etcd, ctx, turn, &format!("etcd to spare {}", unit.name)).await?;
    }
    Ok(())
}

/// Judges it once more just before the restart, which may come minutes into the turn.
pub async fn guard_step(etcd: &Etcd, ctx: &Context) -> Result<()> {
    let turn = etcd.memory.lock().restarts.get(&ctx.address().to_string()).cloned();
    let turns = turn.and_then(|turn| etcd.memory.lock().turns.get(&turn).cloned());
    // Where the plan accepts downtime, an earlier step of this turn may have begun it.
    for turn in turns.iter().flatten().filter(|turn| !turn.downtime) {
        judge(etcd, ctx, turn, "etcd to spare this member").await?;
    }
    Ok(())
}

async fn judge(etcd: &Etcd, ctx: &Context, turn: &PlannedTurn, what: &str) -> Result<()> {
    let is_outage = || etcd.memory.lock().outages.contains(&turn.cluster);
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
        } else if survey.seats.iter().filter(|seat| seat.inspection().is_some()).count() >= quorum(survey.seats.len()) {
            etcd.memory.lock().outages.insert(turn.cluster.clone());
        }
        Ok(())
    };
    etcd.change(ctx, &turn.cluster, what, patience(ctx, &turn.cluster), judge).await
}
