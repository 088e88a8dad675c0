//! Sorts a plan's steps into lines: one for each node that has any, and one for each cluster's own.

use kprov_contract::{Operation, TurnKind, Wave};
use kprov_planner::{Graph, Node};
use kprov_state::{InstanceKey, ModulePath, ObjectKey, Unit};

use super::order::Order;
use super::stage::{self, Place, Stage, Voice};
use crate::names::natural;
use crate::prelude::*;

/// What is needed of a plan.
pub struct Source<'a> {
    pub changes: &'a [Change],
    pub graph: &'a Graph,
    pub waves: &'a [Wave],
    /// The call of a built-in cluster module that an object is in.
    pub call_of: &'a dyn Fn(&Address) -> Option<&'a ModulePath>,
    /// A change's unit, without secrets.
    pub shown_unit: &'a dyn Fn(&Change) -> Option<Arc<Unit>>,
}

pub struct Step {
    pub object: ObjectKey,
    pub row: Option<usize>,
    /// It is in a built-in module, so its row speaks for it. A user's own step only counts towards its node.
    pub is_covered: bool,
    pub stage: Option<Stage>,
    /// It only leaves state, which is announced late and holds nothing up.
    pub is_forgotten: bool,
    /// It can only run once its node's turn has opened.
    pub needs_turn: bool,
    pub awaited: Option<&'static str>,
}

#[derive(Default)]
pub struct Row {
    pub name: String,
    pub is_cluster: bool,
    /// For a node, the row of its cluster if there is one.
    pub cluster: Option<usize>,
    /// Its steps, as vertices of the graph, each after those that it waits for.
    pub steps: Vec<usize>,
    pub turn: Option<Turn>,
}

pub struct Turn {
    /// An index into [`Layout::waves`].
    pub wave: usize,
    pub follows_another: bool,
    /// A new node's machine is made before its turn.
    pub is_addition: bool,
    pub drains_first: bool,
}

/// An object whose messages go to a row.
pub struct Speaker {
    pub row: usize,
    pub voice: Voice,
}

#[derive(Default)]
pub struct Layout {
    pub rows: Vec<Row>,
    /// By vertex of the graph.
    pub steps: Vec<Option<Step>>,
    /// The vertex of each step, by its object and whether it removes it.
    pub vertices: HashMap<(ObjectKey, bool), usize>,
    pub speakers: HashMap<Address, Speaker>,
    /// Rows by the names of a cluster and a node as events give them. Secret names can make several read alike.
    pub named: HashMap<(Str, Str), Vec<usize>>,
    /// The rows in each wave.
    pub waves: Vec<Vec<usize>>,
}

/// A call, and one of its nodes or else the cluster itself.
type Owner<'a> = (&'a ModulePath, Option<&'a Str>);

impl Layout {
    pub fn new(source: &Source, order: &Order) -> Layout {
        let Source { changes, graph, .. } = source;
        let (owners, nodes) = owners(source);
        let operations: Vec<_> = graph.node_weights().map(|node| operation(changes, node)).collect();
        let mut layout = Layout::default();
        let row_of = layout.add_rows(source, &nodes, operations.iter().flatten().filter_map(|(at, _)| owners[*at]));

        let node_rows = nodes.iter().filter_map(|((call, name), change)| {
            Some(((&change.unit.as_ref()?.cluster, *name), *row_of.get(&(*call, Some(*name)))?))
        });
        let node_rows: HashMap<_, _> = node_rows.collect();
        let row_of_unit = |unit: &Unit| node_rows.get(&(&unit.cluster, &unit.name)).copied();
        for (change, owner) in changes.iter().zip(&owners) {
            if let Some(&row) = owner.and_then(|owner| row_of.get(&owner)) {
                let speaker = Speaker { row, voice: stage::voice(change) };
                layout.speakers.insert(change.object.address.clone(), speaker);
            }
        }
        for (vertex, operation) in operations.iter().enumerate() {
            let step = operation.map(|(at, operation)| {
                let change = &changes[at];
                let row = owners[at].map(|owner| row_of[&owner]).or_else(|| row_of_unit(change.unit.as_ref()?));
                let row = row.filter(|_| !is_remains(change));
                row.into_iter().for_each(|row| layout.rows[row].steps.push(vertex));
                layout.vertices.insert((change.object.clone(), removes(operation)), vertex);
                Step {
                    object: change.object.clone(),
                    row,
                    is_covered: owners[at].is_some(),
                    stage: None,
                    is_forgotten: operation == Operation::Forget,
                    needs_turn: !change.effects.disruptions.is_empty() && operation != Operation::Forget,
                    awaited: stage::awaited(change).filter(|_| !removes(operation)),
                }
            });
            layout.steps.push(step);
        }
        layout.give_stages(changes, &operations, &order.depths());
        layout.give_turns(source, row_of_unit);
        layout
    }

    /// Each cluster's row comes before those of its nodes, which are in the order of their groups.
    fn add_rows<'a>(
        &mut self,
        source: &Source,
        nodes: &Nodes<'a>,
        owners: impl Iterator<Item = Owner<'a>>,
    ) -> HashMap<Owner<'a>, usize> {
        let unit = |(call, node): &Owner<'a>| (source.shown_unit)(nodes[&(*call, (*node)?)]);
        let mut owners: Vec<_> = owners.collect::<HashSet<_>>().into_iter().map(|it| (it, unit(&it))).collect();
        owners.sort_by_cached_key(|((call, node), unit)| {
            (*call, unit.as_ref().map(|unit| unit.order), node.map(|name| natural(name)))
        });
        let calls: BTreeSet<_> = owners.iter().map(|((call, _), _)| *call).collect();
        let names = cluster_names(source, nodes, &calls);
        let (mut row_of, mut cluster_rows) = (HashMap::new(), HashMap::new());
        for (row, (owner @ (call, _), unit)) in owners.into_iter().enumerate() {
            let name = match &unit {
                None => format!("cluster {}", names[call]),
                Some(unit) if calls.len() > 1 => format!("{}/{}", names[call], unit.name),
                Some(unit) => unit.name.to_string(),
            };
            let cluster = cluster_rows.get(call).copied();
            self.rows.push(Row { name, is_cluster: unit.is_none(), cluster, ..Row::default() });
            match unit {
                Some(unit) => self.named.entry((unit.cluster.clone(), unit.name.clone())).or_default().push(row),
                None => drop(cluster_rows.insert(call, row)),
            }
            row_of.insert(owner, row);
        }
        row_of
    }

    fn give_stages(&mut self, changes: &[Change], operations: &[Option<(usize, Operation)>], depths: &[usize]) {
        for row in &mut self.rows {
            row.steps.sort_by_key(|vertex| depths[*vertex]);
            let is_covered = |vertex: &&usize| self.steps[**vertex].as_ref().is_some_and(|step| step.is_covered);
            let own = row.steps.iter().filter(is_covered).filter_map(|vertex| Some((*vertex, operations[*vertex]?)));
            let own: Vec<_> = own.collect();
            let place = match own.iter().any(|(_, (at, _))| stage::boots(&changes[*at])) {
                _ if row.is_cluster => Place::Cluster,
                true => Place::BootingNode,
                false => Place::Node,
            };
            let parts = own.iter().map(|(_, (at, operation))| stage::part(&changes[*at], *operation, place));
            for ((vertex, _), stage) in own.iter().zip(stage::settle(&parts.collect_vec())) {
                self.steps[*vertex].iter_mut().for_each(|step| step.stage = stage);
            }
        }
    }

    fn give_turns(&mut self, source: &Source, row_of: impl Fn(&Unit) -> Option<usize>) {
        for (wave, Wave { cluster, turns }) in source.waves.iter().enumerate() {
            let follows_another = wave > 0 && source.waves[wave - 1].cluster == *cluster;
            let mut rows = Vec::new();
            for (turn, row) in turns.iter().filter_map(|turn| Some((turn, row_of(&turn.unit)?))) {
                let mut changes = turn.changes.iter().map(|at| &source.changes[*at]);
                let goes_down = changes.clone().any(|change| change.causes(Harm::MachineDown));
                let drains_first = goes_down && changes.any(stage::drains_first);
                let is_addition = turn.kind == TurnKind::Added;
                self.rows[row].turn = Some(Turn { wave, follows_another, is_addition, drains_first });
                rows.push(row);
            }
            self.waves.push(rows);
        }
    }
}

/// The nodes of each call, each with one of its changes.
type Nodes<'a> = HashMap<(&'a ModulePath, &'a Str), &'a Change>;

/// Whose each change is, unless it is the user's own.
fn owners<'a>(source: &Source<'a>) -> (Vec<Option<Owner<'a>>>, Nodes<'a>) {
    let call_of = |change: &Change| (source.call_of)(&change.object.address).filter(|_| !is_remains(change));
    let calls: Vec<_> = source.changes.iter().map(call_of).collect();
    let changes = || source.changes.iter().zip(&calls);
    let nodes: Nodes =
        changes().filter_map(|(change, call)| Some((((*call)?, &change.unit.as_ref()?.name), change))).collect();
    let owner = |(change, call): (&'a Change, &Option<&'a ModulePath>)| {
        let call = (*call)?;
        // A module that is called once for each node, as for its boot profiles, has the node's name as its key.
        let keys = change.object.address.module.0.iter().skip(call.0.len());
        let mut names = keys.filter_map(|(_, key)| if let InstanceKey::Name(name) = key { Some(name) } else { None });
        let of_unit = change.unit.as_ref().map(|unit| &unit.name);
        Some((call, of_unit.or_else(|| names.find(|name| nodes.contains_key(&(call, *name))))))
    };
    (changes().map(owner).collect(), nodes)
}

/// A cluster goes by its name, or by its module's address where the name would not tell it from another.
fn cluster_names<'a>(
    source: &Source,
    nodes: &Nodes<'a>,
    calls: &BTreeSet<&'a ModulePath>,
) -> HashMap<&'a ModulePath, String> {
    let samples: HashMap<_, _> = nodes.iter().map(|((call, _), change)| (*call, *change)).collect();
    let name = |call: &ModulePath| {
        let change = samples.get(call)?;
        let shown = (source.shown_unit)(change)?.cluster.clone();
        (shown == change.unit.as_ref()?.cluster).then_some(shown)
    };
    let mut uses = HashMap::<Str, usize>::new();
    calls.iter().filter_map(|call| name(call)).for_each(|name| *uses.entry(name).or_default() += 1);
    let unique = |call: &ModulePath| name(call).filter(|name| uses[name] == 1).map(|name| name.to_string());
    calls.iter().map(|call| (*call, unique(call).unwrap_or_else(|| call.address()))).collect()
}

/// What is left on a machine that has gone from its cluster. Failing to delete it fails nothing.
fn is_remains(change: &Change) -> bool {
    &*change.object.address.kind == "host_remains"
}

pub fn removes(operation: Operation) -> bool {
    matches!(operation, Operation::Delete | Operation::Forget)
}

/// The change and the operation of a vertex that apply will report on.
fn operation(changes: &[Change], node: &Node) -> Option<(usize, Operation)> {
    match *node {
        Node::Put(at) => match changes[at].action {
            Action::Create | Action::Replace { .. } => Some((at, Operation::Create)),
            Action::Update => Some((at, Operation::Update)),
            Action::Read => Some((at, Operation::Read)),
            Action::Verify => Some((at, Operation::Verify)),
            Action::NoOp | Action::Delete | Action::Forget => None,
        },
        Node::Delete(at) if !changes[at].removes() => None,
        Node::Delete(at) if changes[at].goes_with_container || changes[at].action == Action::Forget => {
            Some((at, Operation::Forget))
        }
        Node::Delete(at) => Some((at, Operation::Delete)),
        Node::Barrier(_) => None,
    }
}
