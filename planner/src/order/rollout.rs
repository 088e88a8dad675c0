//! Rollouts: the units of a cluster take turns at being disrupted.
//!
//! Units that are down go first and together, then degraded ones, additions, changes by group, and
//! last removals, in the reverse order of groups. A turn ends when the unit's gates have passed.
//! A unit that has to wait for others, as a provider's [`Precedence`] says, goes straight after the last of them.

use super::builder::{Builder, Strength};
use crate::common::*;
use crate::graph::Duty;
use crate::instance::{Instance, Removal};
use crate::{EdgeKind, Turn, TurnKind};

/// What a plan does to one unit.
#[derive(Default)]
struct Member {
    /// As configured or as stored, whichever is in the earlier group.
    unit: Arc<Unit>,
    exists: bool,
    stays: bool,
    gate_holds: bool,
    /// A gate was seen to fail, which is more than being unreadable.
    gate_fails: bool,
    /// Its host could be reached.
    answers: bool,
    /// The lowest rank among its gates that don't hold.
    failing: Option<u8>,
    /// Its gates in state: whether there are any, and whether any outlives its cluster's containers.
    had_gates: bool,
    keeps_gates: bool,
    disruptions: Vec<(usize, NodeIndex)>,
    /// Other updates and deletions, which wait for the turn too.
    edits: Vec<NodeIndex>,
    gates: Vec<NodeIndex>,
    /// The changes that prepare it for its machine's downtime.
    preparations: Vec<usize>,
    /// Steps that may stop anything in it, which its gates therefore follow.
    shocks: Vec<NodeIndex>,
    /// Other units wait for it.
    leads: bool,
    /// It waits for the units that lead.
    trails: bool,
}

impl Member {
    fn kind(&self) -> TurnKind {
        match self {
            Member { exists: false, .. } => TurnKind::Added,
            // A worker's gate cannot be read while the API is down, yet its pods may well be serving.
            Member { failing: Some(_), gate_holds: false, .. } if self.gate_fails || !self.answers => TurnKind::Down,
            Member { failing: Some(_), .. } => TurnKind::Degraded,
            Member { stays: true, .. } => TurnKind::Changed,
            _ => TurnKind::Removed,
        }
    }

    /// Members with the same place may share a wave.
    fn place(&self) -> (TurnKind, u8, i64, Str) {
        let (kind, order) = (self.kind(), i64::from(self.unit.order));
        match kind {
            TurnKind::Down => (kind, 0, 0, Str::default()),
            TurnKind::Removed => (kind, 0, -order, self.unit.group.clone()),
            _ => (kind, self.failing.filter(|_| self.exists).unwrap_or(0), order, self.unit.group.clone()),
        }
    }
}

type Duties = HashMap<NodeIndex, Duty>;

pub(super) fn link(
    builder: &mut Builder,
    changes: &[Change],
    instances: &[Instance],
    precedences: &[Precedence],
) -> (Vec<Wave>, Duties) {
    let (mut waves, mut turns, mut ends) = (Vec::new(), Duties::new(), HashMap::new());
    let mut clusters = gather(builder, changes, instances);
    for Precedence { first, then, .. } in precedences {
        for (at, leads) in first.iter().map(|at| (at, true)).chain(then.iter().map(|at| (at, false))) {
            let unit = changes[*at].unit.as_ref();
            if let Some(member) = unit.and_then(|unit| clusters.get_mut(&unit.cluster)?.get_mut(&unit.name)) {
                *(if leads { &mut member.leads } else { &mut member.trails }) = true;
            }
        }
    }
    for (cluster, members) in clusters {
        let members: Vec<_> = members.into_values().collect();
        let any = |test: fn(&Member) -> bool| members.iter().any(test);
        // There is nothing to protect in a cluster that is being founded or torn down.
        let survives = any(|m| m.stays) && (any(|m| m.keeps_gates) || !any(|m| m.had_gates));
        if any(|m| m.exists) && survives {
            ends.extend(roll(builder, cluster.clone(), members, &mut waves, &mut turns).map(|end| (cluster, end)));
        }
    }
    let reason = "judges the outcome of the rollout".into();
    for (at, change) in changes.iter().enumerate().filter(|(_, change)| change.action != Action::NoOp) {
        let end = change.effects.follows_rollout.as_ref().and_then(|cluster| ends.get(cluster));
        if let (Some(end), Some(put)) = (end, builder.puts[at]) {
            builder.edge(*end, put, EdgeKind::Rollout, &reason, Strength::Weak);
        }
    }
    (waves, turns)
}

fn gather(builder: &Builder, changes: &[Change], instances: &[Instance]) -> BTreeMap<Str, BTreeMap<Str, Member>> {
    fn member<'a>(clusters: &'a mut BTreeMap<Str, BTreeMap<Str, Member>>, unit: &Arc<Unit>) -> &'a mut Member {
        let members = clusters.entry(unit.cluster.clone()).or_default();
        let member =
            members.entry(unit.name.clone()).or_insert_with(|| Member { unit: unit.clone(), ..Member::default() });
        if unit.order < member.unit.order {
            member.unit = unit.clone();
        }
        member
    }

    let mut clusters = BTreeMap::new();
    for (at, (change, instance)) in changes.iter().zip(instances).enumerate() {
        let rank = if let Role::Gate { rank } = instance.kind.role() { Some(rank) } else { None };
        // A removal that failed, such as a blocked drain, leaves a gate pending and its unit in service.
        let seems_fine = change.before.is_some() && change.health == Health::Fine;
        let holds = seems_fine && (change.removes() || instance.stored.iter().all(|stored| stored.pending.is_empty()));
        let judge = |member: &mut Member| match rank {
            Some(_) if holds => member.gate_holds = true,
            Some(rank) => {
                member.failing = Some(member.failing.map_or(rank, |lowest| lowest.min(rank)));
                // One that an interrupted run never saw pass may well be serving by now.
                member.answers |= seems_fine;
                member.gate_fails |= !seems_fine && !matches!(change.health, Health::Unreachable(_));
            }
            None => member.answers |= holds && instance.kind.role() == Role::Connection,
        };
        if let (Some(unit), Some(put)) = (&change.unit, builder.puts[at]) {
            let member = member(&mut clusters, unit);
            member.stays = true;
            judge(member);
            if instance.put_disrupts {
                member.disruptions.push((at, put));
            } else if change.action == Action::Update {
                member.edits.push(put);
            }
            if instance.prepares {
                // Gates are passed from the lowest rank up, so they are prepared from the highest down.
                let goes_first = |other: &usize| matches!(instances[*other].kind.role(), Role::Gate { rank: theirs } if Some(theirs) >= rank);
                member.preparations.insert(member.preparations.partition_point(goes_first), at);
            }
            let is_shock = instance.declared.is_some()
                || change.effects.takes_turn
                || change.effects.disruptions.iter().any(Disruption::is_unit_wide);
            member.shocks.extend((instance.put_disrupts && rank.is_none() && is_shock).then_some(put));
            member.gates.extend(rank.filter(|_| change.puts()).map(|_| put));
        }
        if let Some(unit) = instance.stored.as_ref().and_then(|stored| stored.unit.as_ref()) {
            let member = member(&mut clusters, unit);
            member.exists = true;
            judge(member);
            member.had_gates |= rank.is_some();
            member.keeps_gates |= rank.is_some() && !matches!(instance.removal, Removal::With(_));
            match builder.deletes[at] {
                Some(delete) if instance.removal_disrupts => member.disruptions.push((at, delete)),
                delete => member.edits.extend(delete),
            }
        }
    }
    clusters
}

/// Gives the end of the last wave.
fn roll(
    builder: &mut Builder,
    cluster: Str,
    members: Vec<Member>,
    waves: &mut Vec<Wave>,
    duties: &mut Duties,
) -> Option<NodeIndex> {
    let last_group = members.iter().map(|member| member.unit.order).max().unwrap_or(0);
    // Quiet members are added or repaired without disruption, so they need no turn of their own.
    let (mut members, mut quiet): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|member| !member.disruptions.is_empty());
    quiet.retain(|member| member.kind() < TurnKind::Changed && !member.gates.is_empty());
    members.sort_by_cached_key(Member::place);
    if let Some(last) = members.iter().rposition(|member| member.leads && !member.trails) {
        members[..=last].sort_by_key(|member| member.trails);
    }
    let its_turn = Str::from("waits for its node's turn in the rollout");
    let finishes = Str::from("ends when this step is done");
    let helps = Str::from("waits for nodes that are being added or repaired");

    // A down node of the last group may be a client of a degraded one, and can't pass its gates until that is mended.
    let is_repair = |member: &Member| member.kind() == TurnKind::Degraded && member.unit.order < last_group;
    let repairs_follow = members.iter().any(is_repair);
    let mut late_gates = Vec::new();

    let mut previous: Option<(NodeIndex, Str, TurnKind)> = None;
    let mut last_place = None;
    let mut leaders_left = members.iter().filter(|member| member.leads).count();
    for peers in members.chunk_by(|a, b| a.place() == b.place()) {
        let kind = peers[0].kind();
        let width = if kind == TurnKind::Down { peers.len() } else { peers[0].unit.max_unavailable.max(1) as usize };
        for wave in peers.chunks(width) {
            let names = wave.iter().map(|member| &*member.unit.name).collect::<Vec<_>>().join(", ");
            let start = builder.barrier(format!("the start of the wave of {names}"));
            let end = builder.barrier(format!("the end of the wave of {names}"));
            if let Some((before, reason, kind)) = &previous {
                // A node that is down may need a later one's repair before its own gates can pass.
                let strength = if *kind == TurnKind::Down { Strength::Soft } else { Strength::Firm };
                builder.edge(*before, start, EdgeKind::Rollout, reason, strength);
            }
            if !is_repair(&wave[0]) {
                for gate in late_gates.drain(..) {
                    builder.edge(gate, start, EdgeKind::Rollout, &helps, Strength::Soft);
                }
            }
            let place = (kind, wave[0].unit.order);
            if kind != TurnKind::Down && last_place.replace(place) != Some(place) {
                let matters = |other: &mut Member| match other.kind() {
                    _ if other.trails && leaders_left > 0 => false,
                    TurnKind::Added if kind <= TurnKind::Added => false,
                    TurnKind::Added if kind == TurnKind::Removed => true,
                    _ => other.unit.order <= place.1,
                };
                for gate in quiet.extract_if(.., matters).flat_map(|other| other.gates) {
                    builder.edge(gate, start, EdgeKind::Rollout, &helps, Strength::Soft);
                }
            }
            for member in wave {
                leaders_left -= usize::from(member.leads);
                open_turn(builder, member, start, &its_turn, duties);
                for (_, step) in &member.disruptions {
                    builder.edge(*step, end, EdgeKind::Rollout, &finishes, Strength::Firm);
                }
                if kind == TurnKind::Down && repairs_follow && member.unit.order == last_group {
                    late_gates.extend(&member.gates);
                    continue;
                }
                for gate in &member.gates {
                    builder.edge(*gate, end, EdgeKind::Rollout, &finishes, Strength::Firm);
                }
            }
            previous = Some((end, format!("follows {names} in the rollout of {cluster}").into(), kind));
            waves.push(Wave { cluster: cluster.clone(), turns: wave.iter().map(turn).collect() });
        }
    }
    previous.map(|(end, ..)| end)
}

/// The guards have their say, the unit is prepared, and only then do its steps begin.
fn open_turn(builder: &mut Builder, member: &Member, start: NodeIndex, reason: &Str, duties: &mut Duties) {
    let name = &member.unit.name;
    let opening = (format!("the turn of {name}"), Duty::Open(member.unit.clone(), member.disruptions[0].0));
    let preparing =
        member.preparations.iter().map(|at| (format!("the preparation of {name} for downtime"), Duty::Prepare(*at)));
    let mut open = start;
    for (label, duty) in [opening].into_iter().chain(preparing) {
        let node = builder.barrier(label);
        builder.edge(open, node, EdgeKind::Rollout, reason, Strength::Firm);
        duties.insert(node, duty);
        open = node;
    }
    for (_, step) in &member.disruptions {
        builder.edge(open, *step, EdgeKind::Rollout, reason, Strength::Firm);
    }
    member.edits.iter().for_each(|step| builder.edge(open, *step, EdgeKind::Rollout, reason, Strength::Turn));

    let judges = "judges its node after this step".into();
    // What undoes a preparation comes last, whatever else has to give way.
    let undoing: Vec<_> = member.preparations.iter().filter_map(|at| builder.puts[*at]).collect();
    for (shock, gate) in member.shocks.iter().flat_map(|shock| member.gates.iter().map(move |gate| (*shock, *gate))) {
        let strength = if undoing.contains(&gate) { Strength::Firm } else { Strength::Weak };
        builder.edge(shock, gate, EdgeKind::Rollout, &judges, strength);
    }
}

fn turn(member: &Member) -> Turn {
    let steps = member.disruptions.iter().map(|(at, _)| at);
    let changes = member.preparations.iter().chain(steps).copied().dedup().collect();
    Turn { unit: member.unit.clone(), kind: member.kind(), changes, notes: Vec::new() }
}
