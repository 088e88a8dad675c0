//! `-target`: keeps the chosen changes and whatever must happen before them.

use petgraph::Direction;

use crate::common::*;
use crate::evaluate::Unplanned;
use crate::instance::{Instance, Removal, leaves};
use crate::refresh::Priors;
use crate::{EdgeKind, Mode, Node, Plan, Selector};

/// Leaves a destroy with its targets and whatever depends on them or lives in them. It comes before the ordering,
/// which would have a target go with its container.
pub(crate) fn spare_the_rest(
    changes: &mut [Change],
    instances: &mut [Instance],
    targets: &[Selector],
    priors: &Priors,
    state: &State,
) {
    // What merely waited for a node's gate, as an add-on does, outlives the node.
    let gate_of = |dependency: &Dependency| {
        let Dependency::Object(address) = dependency else { return None };
        let prior = priors.objects.get(&address.clone().into())?;
        prior.stored.unit.as_ref().filter(|_| matches!(prior.kind.role(), Role::Gate { .. }))
    };
    let mut dependents: HashMap<Dependency, Vec<Dependency>> = HashMap::new();
    for (key, prior) in &priors.objects {
        let container = priors.containers(prior).next().map(|(key, _)| Dependency::Object(key.address.clone()));
        let binds = |it: &&Dependency| gate_of(it).is_none_or(|unit| prior.stored.unit.as_ref() == Some(unit));
        for dependency in prior.stored.dependencies.iter().filter(binds).cloned().chain(container) {
            dependents.entry(dependency).or_default().push(Dependency::Object(key.address.clone()));
        }
    }
    for (name, members) in &state.barriers {
        for member in members.iter().filter(|member| gate_of(member).is_none()) {
            dependents.entry(member.clone()).or_default().push(Dependency::Barrier(name.clone()));
        }
    }
    let addresses = changes.iter().map(|change| &change.object.address);
    let named = addresses.filter(|address| targets.iter().any(|target| target.contains(address)));
    let mut open: Vec<_> = named.cloned().map(Dependency::Object).collect();
    let mut doomed = HashSet::new();
    while let Some(next) = open.pop() {
        open.extend(dependents.remove(&next).unwrap_or_default());
        doomed.insert(next);
    }
    for (change, instance) in changes.iter_mut().zip(instances) {
        if !doomed.contains(&Dependency::Object(change.object.address.clone())) {
            leave_out(change, instance);
        }
    }
}

pub(crate) fn narrow(plan: &mut Plan, targets: &[Selector], unplanned: Unplanned) -> Result<Diagnostic, Diagnostics> {
    let Unplanned { causes, blocks } = unplanned;
    if blocks.iter().any(|block| targets.iter().any(|target| target.overlaps(block))) {
        return Err(Diagnostics(causes));
    }
    let matches = |target: &Selector| plan.changes.iter().any(|change| target.contains(&change.object.address));
    if let Some(miss) = targets.iter().find(|target| !matches(target)) {
        let known: Vec<_> = plan.changes.iter().map(|change| change.object.to_string()).collect();
        let error = Diagnostic::error(format!("-target names {miss}, which matches nothing"));
        let error = error.help("`kprov state list` shows the addresses");
        return Err(error.suggesting(&miss.to_string(), known.iter().map(String::as_str)).into());
    }
    let kept = match plan.mode {
        Mode::Destroy => plan.inner.instances.iter().map(|instance| !instance.excluded).collect(),
        _ => needed_by(plan, targets),
    };
    // The stored objects of those blocks seem to be unwanted, and must not be deleted for that.
    let mut needed = plan.changes.iter().zip(&kept).filter(|(_, kept)| **kept);
    if needed.any(|(change, _)| blocks.iter().any(|block| block.contains(&change.object.address))) {
        return Err(Diagnostics(causes));
    }
    keep_only(plan, &kept);
    Ok(Diagnostic::warning("-target leaves out changes that the configuration may need")
        .help("run a full plan afterwards"))
}

/// Says of each change whether it is a target, or must happen before one.
fn needed_by(plan: &Plan, targets: &[Selector]) -> Vec<bool> {
    let graph = &plan.graph;
    let mut steps = vec![Vec::new(); plan.changes.len()];
    for node in graph.node_indices() {
        if let Node::Put(at) | Node::Delete(at) = graph[node] {
            steps[at].push(node);
        }
    }
    let mut gates: HashMap<_, Vec<NodeIndex>> = HashMap::new();
    for (at, change) in plan.changes.iter().enumerate() {
        if let (Some(unit), Role::Gate { .. }) = (&change.unit, plan.inner.instances[at].kind.role()) {
            gates.entry(unit).or_default().extend(&steps[at]);
        }
    }
    let targeted = |at: &usize| targets.iter().any(|target| target.contains(&plan.changes[*at].object.address));
    // A dependent is left alone, unless it is part of a node or a container.
    let goes_along = |at: usize| {
        let (change, kind) = (&plan.changes[at], &plan.inner.instances[at].kind);
        let contained = change.before.as_ref().is_some_and(|before| kind.container_id(before).is_some());
        change.unit.is_some() || contained
    };
    let needed = |nodes: &[NodeIndex]| nodes.iter().map(|node| (*node, false)).collect::<Vec<_>>();
    let mut open: Vec<_> = (0..steps.len()).filter(targeted).flat_map(|at| needed(&steps[at])).collect();
    let (mut seen, mut kept) = (vec![[false; 2]; graph.node_count()], vec![false; steps.len()]);
    while let Some((node, mut dependent)) = open.pop() {
        if std::mem::replace(&mut seen[node.index()][usize::from(dependent)], true) {
            continue;
        }
        if let Node::Put(at) | Node::Delete(at) = graph[node] {
            if std::mem::take(&mut dependent) && !goes_along(at) {
                continue;
            }
            kept[at] = true;
            open.extend(needed(&steps[at]));
            if let Removal::With(container) = plan.inner.instances[at].removal {
                open.extend(needed(&steps[container]));
            }
            // A disrupted unit's gates still stand between it and the next.
            let change = &plan.changes[at];
            if let Some(unit) = change.unit.as_ref().filter(|_| !change.effects.disruptions.is_empty()) {
                open.extend(needed(&gates.remove(unit).unwrap_or_default()));
            }
        }
        // Earlier turns of a rollout only have to come first if they happen at all.
        let before = graph.edges_directed(node, Direction::Incoming);
        let before = before.filter(|edge| edge.weight().orders && edge.weight().kind != EdgeKind::Rollout);
        open.extend(before.map(|edge| (edge.source(), dependent || edge.weight().kind == EdgeKind::Lifecycle)));
    }
    kept
}

/// Turns every other change into no change.
pub(crate) fn keep_only(plan: &mut Plan, kept: &[bool]) {
    let kept = |at: &usize| kept.get(*at) == Some(&true);
    // An output would otherwise tell of a change that is not made.
    plan.inner.outputs.retain(|_, value| {
        let read = leaves(&value.deep_marks().sources);
        read.iter().all(|at| kept(at) || !plan.changes[*at].acts())
    });
    plan.outputs.retain(|output| plan.inner.outputs.contains_key(&output.name));
    for at in (0..plan.changes.len()).filter(|at| !kept(at)) {
        leave_out(&mut plan.changes[at], &mut plan.inner.instances[at]);
    }
    for turn in plan.waves.iter_mut().flat_map(|wave| &mut wave.turns) {
        turn.changes.retain(kept);
    }
    plan.waves.iter_mut().for_each(|wave| wave.turns.retain(|turn| !turn.changes.is_empty()));
    plan.waves.retain(|wave| !wave.turns.is_empty());
}

fn leave_out(change: &mut Change, instance: &mut Instance) {
    (change.action, change.after, change.effects.disruptions) = (Action::NoOp, change.before.clone(), Vec::new());
    (change.tentative, instance.excluded) = (false, true);
}
