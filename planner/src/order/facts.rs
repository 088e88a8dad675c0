//! Who provides each fact, and which of them each need waits for.

use kprov_contract::code::DUPLICATE_OWNER;

use super::builder::Strength;
use crate::common::*;
use crate::instance::{Instance, Removal};

/// A unit's identity. Its group may change while it stays the same unit.
pub(super) type UnitId = (Str, Str);

pub(super) fn unit_id(unit: &Option<Arc<Unit>>) -> Option<UnitId> {
    unit.as_ref().map(|unit| (unit.cluster.clone(), unit.name.clone()))
}

#[derive(Default)]
pub(super) struct Supply {
    /// The changes that will provide the fact: those in no rollout unit, and those in one.
    free: Vec<usize>,
    placed: Vec<usize>,
    by_unit: HashMap<UnitId, Vec<usize>>,
    /// The change that will provide it, if only one may.
    pub owner: Option<usize>,
    /// The changes whose objects provide it now and are healthy.
    pub holders: Arc<[usize]>,
    /// A change whose stored object provided it, healthy or not, and doesn't leave it behind.
    pub former: Option<usize>,
}

/// Providers that a need follows. `shared` names the set for all needers of the fact.
pub(super) struct Group<'a> {
    pub providers: &'a [usize],
    pub strength: Strength,
    pub shared: Option<&'static str>,
}

pub(crate) struct Facts(pub(super) HashMap<Fact, Supply>);

/// The changes that run again for another's step.
#[derive(Default)]
pub(crate) struct Watchers {
    by_fact: HashMap<Fact, Vec<usize>>,
    gates: HashMap<UnitId, Vec<usize>>,
}

impl Facts {
    pub fn new(changes: &[Change], instances: &[Instance], errors: &mut Vec<Diagnostic>) -> Facts {
        let mut supplies: HashMap<Fact, Supply> = HashMap::new();
        let mut holders: HashMap<Fact, Vec<usize>> = HashMap::new();
        for (at, (change, instance)) in changes.iter().zip(instances).enumerate() {
            for provision in &change.effects.provides {
                let supply = supplies.entry(provision.fact.clone()).or_default();
                let first = supply.free.first().or(supply.placed.first()).copied();
                let rival = supply.owner.or(first.filter(|_| provision.exclusive));
                if let Some(rival) = rival.filter(|rival| *rival != at) {
                    errors.extend(conflict(&provision.fact, &changes[rival], change));
                }
                if provision.exclusive {
                    supply.owner = Some(at);
                }
                match unit_id(&change.unit) {
                    Some(unit) => {
                        supply.placed.push(at);
                        supply.by_unit.entry(unit).or_default().push(at);
                    }
                    None => supply.free.push(at),
                }
            }
            let stays = instance.removal == Removal::Abandon
                || (change.removes()
                    && change.before.as_ref().is_some_and(|before| instance.kind.resource().outlasts_deletion(before)));
            for fact in instance.stored.iter().flat_map(|stored| &stored.provides).cloned().map(Fact::parse) {
                if !stays {
                    supplies.entry(fact.clone()).or_default().former = Some(at);
                }
                if change.before.is_some() && change.health == Health::Fine {
                    holders.entry(fact).or_default().push(at);
                }
            }
        }
        for (fact, holders) in holders {
            supplies.entry(fact).or_default().holders = holders.into();
        }
        Facts(supplies)
    }

    pub fn is_provided(&self, fact: &Fact) -> bool {
        self.0.get(fact).is_some_and(|supply| !supply.free.is_empty() || !supply.placed.is_empty())
    }

    pub fn provided(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter(|fact| self.is_provided(fact)).map(|fact| &**fact.phrase())
    }

    /// A change that provided the fact in state.
    pub fn former(&self, fact: &Fact) -> Option<usize> {
        self.0.get(fact)?.former
    }
}

impl Supply {
    pub fn groups(&self, need: &Need, needer: &Change) -> Vec<Group<'_>> {
        let own = unit_id(&needer.unit).and_then(|unit| self.by_unit.get(&unit)).map_or(&[][..], Vec::as_slice);
        let mut groups = vec![Group { providers: own, strength: Strength::Firm, shared: None }];
        if need.any && !own.is_empty() {
            return groups;
        }
        // A rollout keeps a fact true, unless one object alone holds it.
        let elsewhere = match (self.holders.len(), need.any) {
            (0, _) => Strength::Firm,
            (1, true) => Strength::Weak,
            (_, false) if needer.unit.is_none() => Strength::Weak,
            _ => Strength::Explains,
        };
        groups.push(Group { providers: &self.free, strength: Strength::Firm, shared: Some("providers") });
        if own.len() < self.placed.len() {
            groups.push(Group { providers: &self.placed, strength: elsewhere, shared: Some("nodes' providers") });
        }
        groups
    }
}

impl Watchers {
    pub fn new(changes: &[Change], instances: &[Instance]) -> Watchers {
        let mut watchers = Watchers::default();
        for (at, change) in changes.iter().enumerate().filter(|(_, change)| change.before.is_some()) {
            for need in change.effects.needs.iter().filter(|need| need.watch) {
                watchers.by_fact.entry(need.fact.clone()).or_default().push(at);
            }
            if let (Role::Gate { .. }, Some(unit)) = (instances[at].kind.role(), unit_id(&change.unit)) {
                watchers.gates.entry(unit).or_default().push(at);
            }
        }
        watchers
    }

    /// The gates that run again because a step may stop anything in their unit.
    pub fn shaken(&self, change: &Change, instance: &Instance) -> &[usize] {
        let shakes = !matches!(instance.kind.role(), Role::Gate { .. })
            && (change.effects.disruptions.iter().any(Disruption::is_unit_wide)
                || change.effects.takes_turn
                || instance.declared_disruption(change).is_some());
        unit_id(&change.unit).filter(|_| shakes).and_then(|unit| self.gates.get(&unit)).map_or(&[], Vec::as_slice)
    }

    /// The watchers that a step of change `by` sets off through `fact`. No unit sets off another.
    pub fn set_off<'a>(&'a self, changes: &'a [Change], by: usize, fact: &Fact) -> impl Iterator<Item = usize> {
        let source = unit_id(&changes[by].unit);
        let reached = move |at: &usize| {
            *at != by && (source.is_none() || unit_id(&changes[*at].unit).is_none_or(|unit| Some(unit) == source))
        };
        self.by_fact.get(fact).into_iter().flatten().copied().filter(reached)
    }
}

fn conflict(fact: &Fact, first: &Change, second: &Change) -> Option<Diagnostic> {
    let error = DUPLICATE_OWNER
        .finding(format!("both {} and {} provide {fact}", first.object, second.object))
        .help("only one resource may own it: remove one, or give it another name or path");
    let error = first.user_span.iter().fold(error, |error, span| error.related(span, "the other one"));
    second.standing.admit(second.place(error)).filter(|_| !first.standing.waives(DUPLICATE_OWNER.name))
}
