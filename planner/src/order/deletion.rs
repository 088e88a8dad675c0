//! How and when old objects go.
//!
//! With B depending on A in state: B is deleted before A; a B that stays is updated before A is
//! deleted; and a replacement deletes first, unless it has `create_before_destroy`.

use super::builder::{Builder, Strength};
use super::facts::{Facts, UnitId, unit_id};
use crate::EdgeKind;
use crate::common::*;
use crate::instance::{Instance, Removal, leaves};
use crate::refresh::Priors;

fn removed(changes: &[Change]) -> HashMap<ObjectKey, usize> {
    let removing = changes.iter().enumerate().filter(|(_, change)| change.removes());
    removing.map(|(at, change)| (change.object.clone(), at)).collect()
}

/// Decides which old objects are forgotten instead of deleted.
pub(super) fn decide_removals(changes: &mut [Change], instances: &mut [Instance], facts: &Facts, priors: &Priors) {
    let removed = removed(changes);
    let deleted: HashMap<_, _> = removed.iter().filter(|(_, at)| instances[**at].removal == Removal::Delete).collect();
    for (key, &at) in deleted.iter().map(|(key, at)| (*key, *at)) {
        let Some(prior) = priors.objects.get(key).filter(|prior| prior.role() != Role::Container) else {
            continue;
        };
        let outer = priors.containers(prior).filter_map(|(key, outer)| Some((**deleted.get(key)?, outer.role())));
        let outer: Vec<_> = outer.collect();
        let is_late =
            |at: usize| (instances[at].create_first && changes[at].puts()) || changes[at].object.deposed.is_some();
        // A container that goes late would keep its contents alive past what they depend on.
        let container = outer.iter().find(|(at, role)| *role == Role::Container && !is_late(*at));
        let heir = prior.stored.provides.iter().find_map(|fact| facts.0.get(&Fact::parse(fact.clone()))?.owner);

        let (removal, note) = if let Some((container, _)) = container {
            (Removal::With(*container), format!("it goes with {}", changes[*container].object))
        } else if let Health::Unreachable(why) = &changes[at].health
            && !outer.is_empty()
        {
            (Removal::Abandon, format!("it cannot be reached, so it is left as it is ({why})"))
        } else if is_late(at) && heir.is_some_and(|heir| changes[heir].object.address == key.address) {
            (Removal::Abandon, "its replacement takes its place".into())
        } else {
            continue;
        };
        instances[at].removal = removal;
        let change = &mut changes[at];
        change.goes_with_container = matches!(removal, Removal::With(_));
        if change.action == Action::Delete {
            change.action = Action::Forget;
        }
        if change.action == Action::Forget || removal == Removal::Abandon {
            change.effects.notes.push(note);
        }
    }
}

/// Has a deletion wait for what its provider's settings read, while the plan doesn't know those.
fn await_settings(builder: &mut Builder, instances: &[Instance]) {
    let (reason, mut barriers) = (Str::from("is deleted once its provider's settings are known"), HashMap::new());
    for (at, instance) in instances.iter().enumerate().filter(|(_, it)| it.removal == Removal::Delete) {
        let client = &instance.kind.client;
        let Some(((settings, _), delete)) =
            client.config.get().zip(builder.deletes[at]).filter(|_| !client.is_settled())
        else {
            continue;
        };
        let known = *barriers.entry(&client.id).or_insert_with(|| {
            let known = builder.barrier(format!("the settings of provider {}", client.key));
            for source in leaves(&settings.deep_marks().sources) {
                if let Some(put) = builder.puts.get(source).copied().flatten() {
                    builder.edge(put, known, EdgeKind::Data, &reason, Strength::Firm);
                }
            }
            known
        });
        builder.edge(known, delete, EdgeKind::Data, &reason, Strength::Firm);
    }
}

/// Who waits for whom among the dependents and dependencies in state.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Rule {
    /// The dependent's deletion precedes the dependency's.
    DeleteFirst,
    /// The dependent's put precedes the deletion of a dependency that isn't coming back.
    LetGo,
    /// The dependent's put precedes the deletion of a dependency that has been replaced already.
    MoveOver,
    /// The dependent's deletion precedes the dependency's update.
    ClearWay,
    /// The deletion of the container that takes the dependent along precedes the dependency's.
    Outlast,
}

struct Linker<'a> {
    builder: &'a mut Builder,
    changes: &'a [Change],
    instances: &'a [Instance],
    priors: &'a Priors,
    stored_barriers: &'a Barriers,
    by_address: HashMap<&'a Address, Vec<usize>>,
    units: Vec<Option<UnitId>>,
    stand_ins: HashMap<(Rule, &'a Dependency), Option<NodeIndex>>,
    reasons: HashMap<Rule, Str>,
}

pub(super) fn link(
    builder: &mut Builder,
    changes: &[Change],
    instances: &[Instance],
    facts: &Facts,
    priors: &Priors,
    stored_barriers: &Barriers,
) {
    let removed = removed(changes);
    if removed.is_empty() {
        return;
    }
    await_settings(builder, instances);
    let mut by_address: HashMap<_, Vec<_>> = HashMap::new();
    changes.iter().enumerate().for_each(|(at, change)| by_address.entry(&change.object.address).or_default().push(at));
    let units = instances.iter().map(|instance| unit_id(&instance.stored.as_ref()?.unit)).collect();
    let reasons = [
        (Rule::DeleteFirst, "is deleted after what depended on it"),
        (Rule::Outlast, "is deleted after the container of what depended on it"),
        (Rule::LetGo, "is deleted once nothing uses it"),
        (Rule::MoveOver, "is deleted once its dependents use its replacement"),
        (Rule::ClearWay, "changes after what depended on it is deleted"),
    ];
    let reasons = reasons.into_iter().map(|(rule, reason)| (rule, reason.into())).collect();
    let stand_ins = HashMap::new();
    let mut linker =
        Linker { builder, changes, instances, priors, stored_barriers, by_address, units, stand_ins, reasons };
    let [after_old, after_new, contents, place]: [Str; 4] =
        ["replaces it", "is deleted once its replacement exists", "is deleted after its contents", "takes its place"]
            .map(Str::from);

    for (at, (change, instance)) in changes.iter().zip(instances).enumerate() {
        let Some(prior) = priors.objects.get(&change.object) else { continue };
        let (put, delete) = (linker.builder.puts[at], linker.builder.deletes[at]);
        let late = instance.create_first || change.object.deposed.is_some();
        let container =
            if let Removal::With(container) = instance.removal { linker.builder.deletes[container] } else { None };
        let mut follow = |rule, step: Option<NodeIndex>| {
            step.into_iter().for_each(|step| linker.precede(rule, step, Some(at), &prior.stored.dependencies));
        };
        follow(Rule::DeleteFirst, delete);
        follow(Rule::Outlast, container);
        // What judges the outcome of a rollout holds nothing that the rollout removes.
        let holder = put.filter(|_| change.effects.follows_rollout.is_none());
        follow(Rule::MoveOver, holder.filter(|_| change.puts()));
        follow(Rule::LetGo, holder.filter(|_| change.action == Action::Update || (change.puts() && late)));
        follow(Rule::ClearWay, delete.filter(|_| !late && prior.stored.unit.is_none()));

        let Some(delete) = delete else { continue };
        let builder = &mut *linker.builder;
        match put {
            Some(put) if instance.create_first => {
                builder.edge(put, delete, EdgeKind::Lifecycle, &after_new, Strength::Firm)
            }
            Some(put) => builder.edge(delete, put, EdgeKind::Lifecycle, &after_old, Strength::Firm),
            None => {}
        }
        if change.object.deposed.is_some()
            && let Some(put) = linker.by_address[&change.object.address].iter().find_map(|at| builder.puts[*at])
        {
            builder.edge(put, delete, EdgeKind::Lifecycle, &after_new, Strength::Soft);
        }
        if let Some(outer) = priors.containers(prior).next().and_then(|(key, _)| builder.deletes[*removed.get(key)?]) {
            builder.edge(delete, outer, EdgeKind::Lifecycle, &contents, Strength::Firm);
        }
        let heirs = prior.stored.provides.iter().filter_map(|fact| facts.0.get(&Fact::parse(fact.clone()))?.owner);
        for heir in heirs.filter(|heir| changes[*heir].object.address != change.object.address) {
            builder.puts[heir]
                .into_iter()
                .for_each(|put| builder.edge(delete, put, EdgeKind::Lifecycle, &place, Strength::Firm));
        }
    }
}

impl<'a> Linker<'a> {
    /// Makes `step`, which belongs to the change `owner` or stands in for others, precede the steps
    /// of `dependencies` that `rule` picks.
    fn precede(&mut self, rule: Rule, step: NodeIndex, owner: Option<usize>, dependencies: &'a [Dependency]) {
        for dependency in dependencies {
            let mut later: Vec<(NodeIndex, Option<usize>)> = Vec::new();
            if let Dependency::Object(address) = dependency {
                let changes = self.by_address.get(address).into_iter().flatten();
                later.extend(changes.filter_map(|at| Some((self.pick(rule, *at)?, Some(*at)))));
            }
            if later.is_empty() {
                later.extend(self.stand_in(rule, dependency).map(|node| (node, None)));
            }
            for (node, other) in later {
                let unit = |at: Option<usize>| at.and_then(|at| self.units[at].as_ref());
                let through_object = other.is_none() && matches!(dependency, Dependency::Object(_));
                let tentative = |at: Option<usize>| at.is_some_and(|at| self.changes[at].tentative);
                let apart = unit(owner).is_none() || unit(owner) != unit(other);
                let stands_on = || owner.zip(other).is_some_and(|(owner, other)| self.stands_on(owner, other));
                let strength = match rule {
                    Rule::ClearWay if tentative(owner) => Strength::Tentative,
                    Rule::DeleteFirst | Rule::Outlast if tentative(owner) && !tentative(other) && apart => {
                        Strength::Tentative
                    }
                    Rule::DeleteFirst if stands_on() => Strength::Firm,
                    Rule::ClearWay | Rule::Outlast => Strength::Weak,
                    _ if through_object => Strength::Weak,
                    Rule::DeleteFirst if unit(owner) != unit(other) => Strength::Across,
                    _ if unit(owner) != unit(other) => Strength::Weak,
                    Rule::DeleteFirst => Strength::Stored,
                    Rule::LetGo | Rule::MoveOver => Strength::Soft,
                };
                self.builder.edge(step, node, EdgeKind::Lifecycle, &self.reasons[&rule], strength);
            }
        }
    }

    /// Whether a unit's machine is replaced because something real that is in no unit is, such as its network.
    fn stands_on(&self, machine: usize, ground: usize) -> bool {
        let (role, action) = (|at: usize| self.instances[at].role(), self.changes[ground].action);
        (role(machine) == Role::Container && self.units[machine].is_some() && self.instances[machine].reads_replacement)
            && (role(ground) != Role::Logical && self.units[ground].is_none())
            && action == Action::Replace { create_first: false }
    }

    fn pick(&self, rule: Rule, at: usize) -> Option<NodeIndex> {
        let change = &self.changes[at];
        let replaced_first = change.action == Action::Replace { create_first: true };
        match rule {
            Rule::DeleteFirst => self.builder.deletes[at],
            Rule::Outlast => self.builder.deletes[at].filter(|_| self.instances[at].removal == Removal::Delete),
            Rule::LetGo => self.builder.deletes[at].filter(|_| !change.puts()),
            Rule::MoveOver => self.builder.deletes[at].filter(|_| replaced_first || change.object.deposed.is_some()),
            Rule::ClearWay => self.builder.puts[at].filter(|_| replaced_first || change.action == Action::Update),
        }
    }

    /// A barrier for a stored set, or for an object that stays but passes the order of deletions on.
    fn stand_in(&mut self, rule: Rule, dependency: &'a Dependency) -> Option<NodeIndex> {
        if let Some(known) = self.stand_ins.get(&(rule, dependency)) {
            return *known;
        }
        let (label, members): (String, &'a [Dependency]) = match dependency {
            Dependency::Barrier(name) => ("a stored set of dependencies".into(), self.stored_barriers.get(name)?),
            Dependency::Object(address) if rule == Rule::DeleteFirst => (
                format!("what {address} depends on"),
                &self.priors.objects.get(&address.clone().into())?.stored.dependencies,
            ),
            Dependency::Object(_) => return None,
        };
        self.stand_ins.insert((rule, dependency), None);
        if !self.leads_anywhere(rule, members) {
            return None;
        }
        let node = self.builder.barrier(label);
        self.precede(rule, node, None, members);
        self.stand_ins.insert((rule, dependency), Some(node));
        Some(node)
    }

    fn leads_anywhere(&mut self, rule: Rule, members: &'a [Dependency]) -> bool {
        members.iter().any(|member| {
            let picks =
                |address| self.by_address.get(address).into_iter().flatten().any(|at| self.pick(rule, *at).is_some());
            matches!(member, Dependency::Object(address) if picks(address)) || self.stand_in(rule, member).is_some()
        })
    }
}
