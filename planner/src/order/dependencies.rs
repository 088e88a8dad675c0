//! Data, declared and semantic edges, and the dependencies that state keeps of them.
//!
//! A large set of dependencies becomes one barrier, in the graph and in state, however many
//! instances share it.

use sha2::{Digest, Sha256};

use super::builder::{Builder, Strength};
use super::facts::{Facts, Group};
use crate::EdgeKind;
use crate::common::*;
use crate::instance::Instance;

/// The most dependencies that are listed one by one.
const LISTED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Dep {
    Change(usize),
    Set(usize),
}

struct Linker<'a> {
    builder: &'a mut Builder,
    changes: &'a [Change],
    /// Each set's members and its barrier.
    sets: Vec<(Arc<[Dep]>, NodeIndex)>,
    by_members: HashMap<(Arc<[Dep]>, bool), usize>,
    by_source: HashMap<*const SourceNode, Vec<Dep>>,
    by_fact: HashMap<(Fact, &'static str), usize>,
    reasons: HashMap<Str, Str>,
}

/// Adds the edges between puts, and fills in each instance's dependencies. Gives the barriers that those use.
pub(super) fn link(builder: &mut Builder, changes: &[Change], instances: &mut [Instance], facts: &Facts) -> Barriers {
    let (sets, by_members, by_source, by_fact, reasons) = Default::default();
    let mut linker = Linker { builder, changes, sets, by_members, by_source, by_fact, reasons };
    let deps: Vec<_> =
        instances.iter_mut().enumerate().map(|(at, instance)| linker.link_one(at, instance, facts)).collect();
    let sets: Vec<_> = linker.sets.into_iter().map(|(members, _)| members).collect();
    spread_create_first(instances, &deps, &sets);

    let mut store =
        Store { changes, deps: &deps, sets: &sets, names: vec![None; sets.len()], barriers: BTreeMap::new() };
    for (at, instance) in instances.iter_mut().enumerate().filter(|(at, _)| !changes[*at].object.address.data) {
        instance.dependencies = store.dependencies(&deps[at]);
    }
    store.barriers
}

impl Linker<'_> {
    fn link_one(&mut self, at: usize, instance: &mut Instance, facts: &Facts) -> Vec<Dep> {
        let (Some(wanted), Some(put)) = (&instance.wanted, self.builder.puts[at]) else { return Vec::new() };
        let mut all = Vec::new();
        let arguments = wanted.arguments.iter().map(|(name, sources)| (EdgeKind::Data, &**name, sources));
        let others = [(EdgeKind::Data, "", &wanted.reads), (EdgeKind::Declared, "depends_on", &wanted.declared)];
        for (kind, name, sources) in arguments.chain(others).filter(|(.., sources)| !sources.is_empty()) {
            let reason = self.reason(name);
            for dep in self.flatten(sources, kind) {
                if dep != Dep::Change(at) && !all.contains(&dep) {
                    self.edge(dep, put, kind, &reason, Strength::Firm);
                    all.push(dep);
                }
            }
        }

        let change = &self.changes[at];
        let mut seen = HashSet::new();
        for need in change.effects.needs.iter().filter(|need| seen.insert(&need.fact)) {
            let Some(supply) = facts.0.get(&need.fact) else { continue };
            let reason = format!("needs {}", need.fact).into();
            let provides_it = change.effects.provides.iter().any(|provision| provision.fact == need.fact);
            for group in supply.groups(need, change) {
                if group.strength != Strength::Firm {
                    instance.assumed.push((need.fact.clone(), supply.holders.clone()));
                }
                let providers = self.providers(&need.fact, &group, provides_it);
                for dep in providers.into_iter().filter(|dep| *dep != Dep::Change(at)) {
                    let strength = match dep {
                        _ if change.action == Action::NoOp => Strength::Explains,
                        Dep::Change(provider) => group.strength.max(self.provider_strength(provider, group.strength)),
                        Dep::Set(_) => group.strength,
                    };
                    self.edge(dep, put, EdgeKind::Semantic, &reason, strength);
                    all.push(dep);
                }
            }
        }
        all
    }

    /// Nothing waits for a provider that has no step, or for a doubtful one when others will do.
    fn provider_strength(&self, provider: usize, wanted: Strength) -> Strength {
        match self.changes[provider].action {
            Action::NoOp => Strength::Explains,
            Action::Verify if wanted != Strength::Firm => Strength::Explains,
            _ => Strength::Firm,
        }
    }

    fn reason(&mut self, argument: &str) -> Str {
        if let Some(reason) = self.reasons.get(argument) {
            return reason.clone();
        }
        let reason: Str = match argument {
            "" => "reads it to decide its instances, its conditions or its provider's settings".into(),
            "depends_on" => "names it in `depends_on`".into(),
            name => format!("reads it for `{name}`").into(),
        };
        self.reasons.insert(argument.into(), reason.clone());
        reason
    }

    fn edge(&mut self, from: Dep, to: NodeIndex, kind: EdgeKind, reason: &Str, strength: Strength) {
        let from = match from {
            Dep::Change(at) => self.builder.puts[at],
            Dep::Set(set) => Some(self.sets[set].1),
        };
        from.into_iter().for_each(|from| self.builder.edge(from, to, kind, reason, strength));
    }

    fn providers(&mut self, fact: &Fact, group: &Group, one_by_one: bool) -> Vec<Dep> {
        let listed = || group.providers.iter().map(|at| Dep::Change(*at));
        let Some(name) = group.shared.filter(|_| group.providers.len() > LISTED && !one_by_one) else {
            return listed().collect();
        };
        if let Some(set) = self.by_fact.get(&(fact.clone(), name)) {
            return vec![Dep::Set(*set)];
        }
        let barrier = self.builder.barrier(format!("the {} {name} of {fact}", group.providers.len()));
        let reason = "includes it".into();
        for &provider in group.providers {
            let strength = self.provider_strength(provider, group.strength);
            self.edge(Dep::Change(provider), barrier, EdgeKind::Semantic, &reason, strength);
        }
        self.by_fact.insert((fact.clone(), name), self.sets.len());
        self.sets.push((listed().collect(), barrier));
        vec![Dep::Set(self.sets.len() - 1)]
    }

    fn flatten(&mut self, sources: &Sources, kind: EdgeKind) -> Vec<Dep> {
        sources.root().map(|node| self.flatten_node(node, kind)).unwrap_or_default()
    }

    fn flatten_node(&mut self, node: &Arc<SourceNode>, kind: EdgeKind) -> Vec<Dep> {
        let parts = match &**node {
            SourceNode::Leaf(at) => return vec![Dep::Change(*at as usize)],
            SourceNode::Union(parts) => parts,
        };
        if let Some(known) = self.by_source.get(&Arc::as_ptr(node)) {
            return known.clone();
        }
        let mut deps: Vec<_> = parts.iter().flat_map(|part| self.flatten_node(part, kind)).collect();
        deps.sort_unstable();
        deps.dedup();
        if deps.len() > LISTED {
            deps = vec![self.intern(deps.into(), kind)];
        }
        if Arc::strong_count(node) > 1 {
            self.by_source.insert(Arc::as_ptr(node), deps.clone());
        }
        deps
    }

    fn intern(&mut self, members: Arc<[Dep]>, kind: EdgeKind) -> Dep {
        let key = (members.clone(), kind == EdgeKind::Declared);
        if let Some(set) = self.by_members.get(&key) {
            return Dep::Set(*set);
        }
        let barrier = self.builder.barrier(format!("a set of {} dependencies", members.len()));
        let reason = "includes it".into();
        members.iter().for_each(|member| self.edge(*member, barrier, kind, &reason, Strength::Firm));
        self.by_members.insert(key, self.sets.len());
        self.sets.push((members, barrier));
        Dep::Set(self.sets.len() - 1)
    }
}

/// `create_before_destroy` spreads to dependencies. Otherwise the two orders would contradict.
fn spread_create_first(instances: &mut [Instance], deps: &[Vec<Dep>], sets: &[Arc<[Dep]>]) {
    let mut open: Vec<_> = (0..instances.len()).filter(|at| instances[*at].create_first).map(Dep::Change).collect();
    let mut seen = HashSet::new();
    while let Some(dep) = open.pop() {
        match dep {
            _ if !seen.insert(dep) => {}
            Dep::Set(set) => open.extend(sets[set].iter()),
            Dep::Change(at) => {
                instances[at].create_first = true;
                open.extend(&deps[at]);
            }
        }
    }
}

/// Translates dependencies into the form that state keeps.
struct Store<'a> {
    changes: &'a [Change],
    deps: &'a [Vec<Dep>],
    sets: &'a [Arc<[Dep]>],
    names: Vec<Option<Str>>,
    barriers: Barriers,
}

impl Store<'_> {
    fn dependencies(&mut self, deps: &[Dep]) -> Vec<Dependency> {
        let (mut stored, mut open, mut data) = (Vec::with_capacity(deps.len()), deps.to_vec(), HashSet::new());
        while let Some(dep) = open.pop() {
            match dep {
                // State doesn't hold data sources, so what they read stands in for them.
                Dep::Change(at) if self.changes[at].object.address.data => {
                    if data.insert(at) {
                        open.extend(&self.deps[at]);
                    }
                }
                Dep::Change(at) => stored.push(Dependency::Object(self.changes[at].object.address.clone())),
                Dep::Set(set) => stored.extend(self.barrier(set).map(Dependency::Barrier)),
            }
        }
        stored.sort_unstable();
        stored.dedup();
        stored
    }

    fn barrier(&mut self, set: usize) -> Option<Str> {
        if self.names[set].is_none() {
            // The empty name stands for no barrier, also while this one is being worked out.
            self.names[set] = Some(Str::default());
            let members = self.dependencies(&self.sets[set].clone());
            let mut hash = Sha256::new();
            for member in &members {
                match member {
                    Dependency::Object(address) => hash.update(format!("{address}\n")),
                    Dependency::Barrier(name) => hash.update(format!("{name}\n")),
                }
            }
            if !members.is_empty() {
                let name: Str = hex::encode(&hash.finalize()[..10]).into();
                self.barriers.insert(name.clone(), members.into());
                self.names[set] = Some(name);
            }
        }
        self.names[set].clone().filter(|name| !name.is_empty())
    }
}
