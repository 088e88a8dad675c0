//! One node before and after a plan, and what the plan does to it.

use kprov_contract::Drift;
use kprov_host::host::HostCommand;
use kprov_host::host::maintenance::HostReboot;
use kprov_kubernetes::etcd::Member;
use kprov_kubernetes::kubernetes::{Marks, pool_of};
use kprov_kubernetes::version::Pinned;
use kprov_state::ObjectKey;

use crate::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Added,
    Replaced,
    Removed,
    /// It leaves the state, and is left as it is.
    Forgotten,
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
            true if managed().all(|change| change.action == Action::Create) => Fate::Added,
            true if managed().all(is_forgotten) => Fate::Forgotten,
            true if managed().all(|change| change.after.is_none()) => Fate::Removed,
            true => Fate::Changed,
        }
    }
}

/// What a node is at one time. A part is empty where there is nothing to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traits {
    pub roles: BTreeSet<&'static str>,
    pub pool: String,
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
    /// It is there only for the length of the rollout.
    pub spare: bool,
    /// It gets the operating system's updates, and is rebooted only if they ask for that.
    pub may_reboot: bool,
    pub failing: bool,
    pub unreachable: bool,
    pub(super) group: Str,
    /// What else texts call it: its DNS name, and its machine's ID.
    pub(super) aliases: Vec<String>,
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
    pub(super) fn new(unit: &kprov_state::Unit) -> Node {
        Node { name: unit.name.to_string(), group: unit.group.clone(), ..Node::default() }
    }

    /// `own` are the places of its changes, and `drift` has what has changed outside kprov.
    pub(super) fn study(&mut self, plan: &Plan, own: &[usize], drift: &HashMap<&ObjectKey, &Drift>) {
        let changes = || own.iter().map(|at| &plan.changes[*at]);
        self.fate = Fate::of_all(changes());
        for &at in own {
            let change = &plan.changes[at];
            self.erased |= erasure(plan, at).is_some() || installer(plan, at).is_some_and(|it| !it.is_repeated);
            self.failing |= drift.contains_key(&change.object) && change.puts();
            self.unreachable |= matches!(change.health, Health::Unreachable(_));
            self.may_reboot |= HostReboot::is_in_doubt(change);
            self.suffer(change);
            // What has vanished, such as a Node that was deleted, was the node's all the same.
            let before = change.before.as_ref().or_else(|| drift.get(&change.object).map(|drift| &drift.stored));
            for (time, side) in [before, change.after.as_ref()].into_iter().enumerate() {
                side.iter().for_each(|side| self.read(plan, at, time, side));
            }
        }
        if self.fate != Fate::Changed {
            return;
        }

        let existed = |change: &Change| change.before.is_some() || drift.contains_key(&change.object);
        let is_made = |change: &Change| matches!(change.action, Action::Create | Action::Replace { .. });
        let is_machine =
            |at: &&usize| plan.changes[**at].after.iter().any(|after| machine(plan, **at, after).is_some());
        let machine = own.iter().find(is_machine).map(|at| &plan.changes[*at]);
        let host = changes().find_map(Change::of::<SshHost>);
        let is_gate = |change: &&Change| {
            change.of::<Member>().is_some() || change.of::<ApiGate>().is_some() || change.of::<NodeGate>().is_some()
        };
        if let Some(machine) = machine.filter(|machine| is_made(machine) && existed(machine)) {
            (self.fate, self.tentative) = (Fate::Replaced, machine.tentative);
        } else if host.is_some_and(|host| host.removes() && !host.puts()) {
            self.fate = Fate::Removed;
        } else if !changes().filter(is_gate).any(existed) {
            self.fate = Fate::Added;
        }
    }

    pub(super) fn suffer(&mut self, change: &Change) {
        for disruption in change.effects.disruptions.iter().filter(|_| change.acts()) {
            self.harms.entry(harm(change, disruption)).or_default().extend(disruption.interrupts.clone());
            self.fate = self.fate.min(Fate::Changed);
        }
    }

    /// Whether it is there before the plan or after it. A targeted plan may leave it unmade.
    pub fn exists(&self) -> bool {
        self.fate != Fate::Unchanged || self.traits[0] != Traits::default()
    }

    fn read(&mut self, plan: &Plan, at: usize, time: usize, side: &Value) {
        let (change, traits) = (&plan.changes[at], &mut self.traits[time]);
        let version = || cell(Partial::<Pinned>::of(side).value(Pinned::VERSION));
        if change.of::<Member>().is_some() {
            traits.roles.insert("etcd");
            traits.etcd = version();
        } else if change.of::<HostService>().is_some() && &*change.object.address.name == "etcd" {
            // A restore takes the members out of the state first.
            traits.roles.insert("etcd");
        } else if change.of::<ApiGate>().is_some() {
            traits.roles.insert("controller");
            traits.kubernetes = version();
        } else if change.of::<NodeGate>().is_some() {
            let labels = Partial::<Marks>::of(side).value(Marks::LABELS);
            traits.roles.extend(labels.get("node-role.kubernetes.io/worker").map(|_| "worker"));
            traits.pool = plan.shown(pool_of(Partial::of(side)).unwrap_or_default().into());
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
        } else if let Some((size, _)) = machine(plan, at, side) {
            traits.size = size;
            self.aliases.extend(side.attr("id").as_str().map(String::from));
        }
    }
}

pub fn is_forgotten(change: &Change) -> bool {
    change.action == Action::Forget && !change.goes_with_container && change.health == Health::Fine
}

/// The kind to list a disruption under. A workload that is deleted takes its pods' local data along.
pub fn harm(change: &Change, disruption: &Disruption) -> Harm {
    if change.of::<Manifests>().is_some() && disruption.text.starts_with("deletes ") {
        Harm::DataLoss
    } else {
        disruption.harm
    }
}

/// Its size and when its disk is erased, if it is a machine.
pub fn machine(plan: &Plan, at: usize, side: &Value) -> Option<(String, Erased)> {
    plan.claims(at, side).into_iter().find_map(|claim| {
        let Claim::Machine { size, erased } = claim else { return None };
        let parts = size.iter().filter(|(value, _)| !value.is_null());
        Some((parts.map(|(value, words)| cell(value) + words).join(", "), erased))
    })
}

/// How a change loses what is on a machine's disk, if it does.
pub fn erasure(plan: &Plan, at: usize) -> Option<Erased> {
    let change = &plan.changes[at];
    let creates = matches!(change.action, Action::Create | Action::Replace { .. });
    let deletes = change.removes() && (change.action != Action::Forget || change.goes_with_container);
    let side = change.after.as_ref().or(change.before.as_ref()).filter(|_| creates || deletes)?;
    let (_, erased) = machine(plan, at, side)?;
    (if erased == Erased::OnCreation { creates } else { deletes }).then_some(erased)
}

/// An installer that is offered to a machine which the state already has, so that no creation speaks of its disk.
pub struct Installer {
    /// The machine's `id`.
    pub machine: String,
    /// The machine has been seen installed.
    pub is_repeated: bool,
}

pub fn installer(plan: &Plan, at: usize) -> Option<Installer> {
    let offered = |side: &Value| {
        let mut claims = plan.claims(at, side).into_iter();
        claims.find_map(|claim| if let Claim::Installer { machine } = claim { Some(machine) } else { None })
    };
    let change = &plan.changes[at];
    let machine = offered(change.after.as_ref().filter(|_| change.puts())?)?;
    Some(Installer { machine, is_repeated: change.before.iter().any(|before| offered(before).is_none()) })
}
