//! A cluster's nodes, and which of its objects belong to each.

use kprov_state::InstanceKey;

use super::node::Node;
use crate::names;
use crate::operations::surge::Spares;
use crate::prelude::*;

/// A list that has more parts than this is given as a whole group, where it is one.
const LONGEST_LIST: usize = 8;

#[derive(Default, derive_more::Deref)]
pub struct Nodes {
    #[deref]
    all: Vec<Node>,
    by_name: HashMap<String, usize>,
    owners: HashMap<Address, usize>,
    group_sizes: HashMap<Str, usize>,
}

impl Nodes {
    /// `own` are the places of a cluster's changes, in the order of their addresses. `guests` are the disruptive changes of
    /// the user's own resources.
    pub fn of(plan: &Plan, own: &[usize], guests: &[&Change]) -> Nodes {
        let changes = || own.iter().map(|at| &plan.changes[*at]);
        let units: BTreeMap<_, _> = changes().filter_map(|it| it.unit.as_ref().map(|unit| (&*unit.name, it))).collect();
        let mut units = Vec::from_iter(units);
        units.sort_by_cached_key(|(name, change)| (change.unit.as_ref().map(|unit| unit.order), names::natural(name)));
        let mut nodes = Nodes::default();
        for (name, unit) in units.into_iter().filter_map(|(name, change)| Some((name, plan.shown_unit(change)?))) {
            nodes.by_name.insert(name.into(), nodes.all.len());
            *nodes.group_sizes.entry(unit.group.clone()).or_default() += 1;
            nodes.all.push(Node::new(&unit));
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
        let drift =
            plan.drift.iter().filter(|drift| drift.is_confirmed()).map(|drift| (&drift.object, drift)).collect();
        nodes.all.iter_mut().zip(owned).for_each(|(node, own)| node.study(plan, &own, &drift));
        let cluster = changes().find_map(|change| Some(&change.unit.as_ref()?.cluster));
        for (guest, unit) in guests.iter().filter_map(|guest| Some((guest, guest.unit.as_ref()?))) {
            if let Some(node) = nodes.named(&unit.name).filter(|_| Some(&unit.cluster) == cluster) {
                nodes.all[node].suffer(guest);
            }
        }
        for spares in Spares::of(plan).iter().filter(|spares| cluster.is_some_and(|it| **it == *spares.cluster)) {
            for node in spares.nodes.iter().filter_map(|name| nodes.by_name.get(name)) {
                nodes.all[*node].spare = true;
            }
        }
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
        let is_of_workers = |group: &str| group == "workers" || group.starts_with("pool ");
        let workers =
            || self.group_sizes.iter().filter(|(group, _)| is_of_workers(group)).map(|(_, size)| size).sum::<usize>();
        match list.len() > LONGEST_LIST && are_whole {
            true if members.len() == self.len() => format!("all {} nodes", members.len()),
            true if members.iter().all(|at| is_of_workers(&self[*at].group)) && members.len() == workers() => {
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
