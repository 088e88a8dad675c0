//! A cluster's nodes before and after a plan, and which of its objects belong to each.

use kprov_host::host::HostCommand;
use kprov_kubernetes::etcd::Member;
use kprov_kubernetes::kubernetes::Marks;
use kprov_kubernetes::version::Pinned;
use kprov_state::InstanceKey;

use super::names;
use crate::prelude::*;

/// A list that has more parts than this is given as a whole group, where it is one.
const LONGEST_LIST: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Added,
    Replaced,
    Removed,
    Changed,
    #[default]
    Unchanged,
}

impl Fate {
    /// That of the whole that these objects make up.
    pub fn of_all<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> Fate {
        let managed = || changes.clone().filter(|change| !change.object.address.data);
        match changes.clone().any(Change::matters) {
            false => Fate::Unchanged,
            true if managed().all(|change| change.before.is_none()) => Fate::Added,
            true if managed().all(|change| change.after.is_none()) => Fate::Removed,
            true => Fate::Changed,
        }
    }
}

/// What a node is at one time. A part is empty where there is nothing to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traits {
    pub roles: BTreeSet<&'static str>,
    pub address: String,
    pub size: String,
    pub kubernetes: String,
    pub etcd: String,
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: String,
    pub fate: Fate,
    /// Before the plan, and after it.
    pub traits: [Traits; 2],
    /// Each kind of disruption that it has, with the services that it interrupts.
    pub harms: BTreeMap<Harm, BTreeSet<Str>>,
    /// Its machine is replaced only if a value that apply learns first differs.
    pub tentative: bool,
    /// What is on its disk is lost.
    pub erased: bool,
    pub failing: bool,
    pub unreachable: bool,
    pub(super) group: Str,
    /// What else texts call it: its DNS name, and its machine's ID.
    pub(super) aliases: Vec<String>,
}

#[derive(Default, derive_more::Deref)]
pub struct Nodes {
    #[deref]
    all: Vec<Node>,
    by_name: HashMap<String, usize>,
    owners: HashMap<Address, usize>,
    group_sizes: HashMap<Str, usize>,
}

impl Nodes {
    /// `own` are the places of a cluster's changes, in the order of their addresses.
    pub fn of(plan: &Plan, own: &[usize]) -> Nodes {
        let changes = || own.iter().map(|at| &plan.changes[*at]);
        let units: BTreeMap<_, _> = changes().filter_map(|it| it.unit.as_ref().map(|unit| (&*unit.name, it))).collect();
        let mut units = Vec::from_iter(units);
        units.sort_by_cached_key(|(name, change)| (change.unit.as_ref().map(|unit| unit.order), names::natural(name)));
        let mut nodes = Nodes::default();
        for (name, unit) in units.into_iter().filter_map(|(name, change)| Some((name, plan.shown_unit(change)?))) {
            nodes.by_name.insert(name.into(), nodes.all.len());
            *nodes.group_sizes.entry(unit.group.clone()).or_default() += 1;
            nodes.all.push(Node { name: unit.name.to_string(), group: unit.group.clone(), ..Node::default() });
        }

        // Certificates and boot configs join no unit, but their blocks have an instance for each node.
        let keyed = |change: &Change| nodes.named(key_of(&change.object.address)?);
        let strays = changes().filter(|change| change.unit.is_none() && keyed(change).is_none());
        let not_by_node: HashSet<_> = strays.map(|change| block_of(&change.object.address)).collect();
        let (mut owned, mut owners) = (vec![Vec::new(); nodes.len()], HashMap::new());
        for &at in own {
            let (change, address) = (&plan.changes[at], &plan.changes[at].object.address);
            let by_key = || keyed(change).filter(|_| !not_by_node.contains(&block_of(address)));
            if let Some(node) = change.unit.as_ref().and_then(|unit| nodes.named(&unit.name)).or_else(by_key) {
                owned[node].push(at);
                owners.insert(address.clone(), node);
            }
        }
        nodes.all.iter_mut().zip(owned).for_each(|(node, own)| node.study(plan, &own));
        Nodes { owners, ..nodes }
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn owner(&self, address: &Address) -> Option<usize> {
        self.owners.get(address).copied()
    }

    /// Their names, or a few words that say exactly which they are.
    pub fn list(&self, members: impl IntoIterator<Item = usize>) -> String {
        let members: BTreeSet<_> = members.into_iter().collect();
        let list = names::runs(members.iter().map(|at| &*self[*at].name).collect());
        let groups: HashSet<_> = members.iter().map(|at| &self[*at].group).collect();
        let are_whole = groups.iter().map(|group| self.group_sizes[*group]).sum::<usize>() == members.len();
        match list.len() > LONGEST_LIST && are_whole {
            true if members.len() == self.len() => format!("all {} nodes", members.len()),
            true if groups.len() == 1 && groups.iter().all(|group| ***group == *"workers") => {
                format!("all {} workers", members.len())
            }
            _ => list.join(", "),
        }
    }
}

/// The first part of the key of an instance, or else of its module's.
fn key_of(address: &Address) -> Option<&str> {
    match [&address.key]
        .into_iter()
        .chain(address.module.0.last().map(|(_, key)| key))
        .find(|it| **it != InstanceKey::None)?
    {
        InstanceKey::Name(key) => key.split('/').next(),
        _ => None,
    }
}

fn block_of(address: &Address) -> (Option<&Str>, &Str, &Str) {
    (address.module.0.last().map(|(name, _)| name), &address.kind, &address.name)
}

/// A value as a table has it.
pub fn cell(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !value.marks().sensitive => text.into(),
        _ if value.is_null() => String::new(),
        _ => value.to_string(),
    }
}

/// The settings of a node's firewall step, which has its address and the ports of its roles.
pub fn firewall<'a>(change: &Change, side: &'a Value) -> Option<&'a Value> {
    let is_one = change.of::<HostCommand>().is_some() && &*change.object.address.name == "firewall";
    is_one.then(|| Partial::<HostCommand>::of(side).value(HostCommand::ENVIRONMENT))
}

impl Node {
    fn study(&mut self, plan: &Plan, own: &[usize]) {
        self.fate = Fate::of_all(own.iter().map(|at| &plan.changes[*at]));
        for &at in own {
            let change = &plan.changes[at];
            self.erased |= erasure(plan, at).is_some();
            self.failing |= matches!(change.health, Health::Failing(_)) && change.puts();
            self.unreachable |= matches!(change.health, Health::Unreachable(_));
            for disruption in change.effects.disruptions.iter().filter(|_| acts(change)) {
                self.harms.entry(disruption.harm).or_default().extend(disruption.interrupts.clone());
            }
            for (time, side) in [&change.before, &change.after].into_iter().enumerate() {
                side.iter().for_each(|side| self.read(plan, at, time, side));
            }
        }
    }

    fn read(&mut self, plan: &Plan, at: usize, time: usize, side: &Value) {
        let (change, traits) = (&plan.changes[at], &mut self.traits[time]);
        let version = || cell(Partial::<Pinned>::of(side).value(Pinned::VERSION));
        if change.of::<Member>().is_some() {
            traits.roles.insert("etcd");
            traits.etcd = version();
        } else if change.of::<ApiGate>().is_some() {
            traits.roles.insert("controller");
            traits.kubernetes = version();
        } else if change.of::<NodeGate>().is_some() {
            let labels = Partial::<Marks>::of(side).value(Marks::LABELS);
            traits.roles.extend(labels.get("node-role.kubernetes.io/worker").map(|_| "worker"));
            traits.kubernetes = version();
        } else if change.of::<SshHost>().is_some() {
            let host = Partial::<SshHost>::of(side);
            self.aliases.extend(host.text(SshHost::NAME).map(String::from));
            if traits.address.is_empty() {
                traits.address = cell(host.value(SshHost::ADDRESS));
            }
        } else if let Some(address) =
            firewall(change, side).map(|it| cell(&it.attr("ADDRESS").clone().marked(it.marks())))
        {
            if !address.is_empty() {
                traits.address = address;
            }
        } else if let Some(size) = machine_size(plan, at, side) {
            traits.size = size;
            self.aliases.extend(side.attr("id").as_str().map(String::from));
            if self.fate == Fate::Changed && matches!(change.action, Action::Create | Action::Replace { .. }) {
                let had_one = change.before.is_some() || plan.drift.iter().any(|drift| drift.object == change.object);
                self.fate = if had_one { Fate::Replaced } else { Fate::Added };
                self.tentative = change.tentative;
            }
        }
    }
}

/// Whether its disruptions will happen.
pub fn acts(change: &Change) -> bool {
    !matches!(change.action, Action::NoOp | Action::Verify)
}

fn machine_size(plan: &Plan, at: usize, side: &Value) -> Option<String> {
    plan.claims(at, side).into_iter().find_map(|claim| {
        let Claim::Machine { size, .. } = claim else { return None };
        let parts = size.iter().filter(|(value, _)| !value.is_null());
        Some(parts.map(|(value, words)| cell(value) + words).collect::<Vec<_>>().join(", "))
    })
}

/// How a change loses what is on a machine's disk, if it does.
pub fn erasure(plan: &Plan, at: usize) -> Option<Erased> {
    let change = &plan.changes[at];
    let creates = matches!(change.action, Action::Create | Action::Replace { .. });
    let deletes = change.removes() && (change.action != Action::Forget || change.goes_with_container);
    let machine = change.after.as_ref().or(change.before.as_ref()).filter(|_| creates || deletes)?;
    plan.claims(at, machine).into_iter().find_map(|claim| match claim {
        Claim::Machine { erased: Erased::OnCreation, .. } => creates.then_some(Erased::OnCreation),
        Claim::Machine { erased: Erased::OnDeletion, .. } => deletes.then_some(Erased::OnDeletion),
        _ => None,
    })
}
