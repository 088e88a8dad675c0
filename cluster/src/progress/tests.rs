use kprov_contract::{Event, Operation, Turn, TurnKind, Wave};
use kprov_planner::{Edge, EdgeKind, Graph, Node, NodeIndex};
use kprov_state::{ModulePath, Unit};

use super::layout::Source;
use super::{News, Phase, Tracker};
use crate::prelude::*;

/// A plan whose modules at the top are all clusters, and whose steps are known by their numbers.
#[derive(Default)]
struct Sketch {
    changes: Vec<Change>,
    graph: Graph,
    waves: Vec<Wave>,
}

impl Sketch {
    fn step(&mut self, address: &str, node: &str, action: Action, after: &[usize]) -> usize {
        let at = self.changes.len();
        let address: Address = address.parse().unwrap();
        let cluster = address.module.0.first().map_or("a".into(), |(name, _)| name.clone());
        let unit = (!node.is_empty()).then(|| Arc::new(Unit { cluster, name: node.into(), ..Unit::default() }));
        self.changes.push(Change { action, unit, ..Change::unchanged(address.into(), "test".into()) });
        let vertex = self.graph.add_node(if action == Action::Delete { Node::Delete(at) } else { Node::Put(at) });
        for earlier in after {
            let edge = Edge { kind: EdgeKind::Data, reason: "reads it".into(), orders: true };
            self.graph.add_edge(NodeIndex::new(*earlier), vertex, edge);
        }
        at
    }

    fn create(&mut self, resource: &str, node: &str, after: &[usize]) -> usize {
        self.step(&format!("module.a.{resource}[\"{node}\"]"), node, Action::Create, after)
    }

    /// An update that gives its node a wave of its own.
    fn disrupt(&mut self, resource: &str, node: &str, harm: Harm, after: &[usize]) -> usize {
        let at = self.step(&format!("module.a.{resource}[\"{node}\"]"), node, Action::Update, after);
        self.changes[at].effects.disruptions.push(Disruption::new(harm, "disrupts"));
        let unit = self.changes[at].unit.clone().unwrap();
        let turn = Turn { unit, kind: TurnKind::Changed, changes: vec![at], notes: Vec::new() };
        self.waves.push(Wave { cluster: "a".into(), turns: vec![turn] });
        at
    }

    /// Any cluster named `secret…` has a secret name.
    fn apply(self) -> Apply {
        let calls: HashSet<_> = self.changes.iter().map(|change| change.object.address.module.clone()).collect();
        let call_of = |address: &Address| calls.get(&address.module).filter(|call| **call != ModulePath::default());
        let hidden = |unit: &Unit| Arc::new(Unit { cluster: "(sensitive value)".into(), ..unit.clone() });
        let shown = |unit: &Arc<Unit>| if unit.cluster.starts_with("secret") { hidden(unit) } else { unit.clone() };
        let shown_unit = |change: &Change| change.unit.as_ref().map(shown);
        let Sketch { changes, graph, waves } = &self;
        let tracker = Tracker::of(&Source { changes, graph, waves, call_of: &call_of, shown_unit: &shown_unit });
        let mut apply = Apply { tracker, changes: self.changes, log: Vec::new() };
        apply.tell(&Event::Applying { steps: 1 });
        apply
    }
}

struct Apply {
    tracker: Tracker,
    changes: Vec<Change>,
    log: Vec<String>,
}

impl Apply {
    fn tell(&mut self, event: &Event) {
        for News::Stage(row, text) | News::Milestone(row, text) | News::Remark(row, text) in self.tracker.follow(event)
        {
            self.log.push(format!("{}: {text}", self.tracker.name(row)));
        }
    }

    fn step(&self, at: usize) -> (kprov_state::ObjectKey, Operation) {
        let operation = match self.changes[at].action {
            Action::Create => Operation::Create,
            Action::Delete => Operation::Delete,
            _ => Operation::Update,
        };
        (self.changes[at].object.clone(), operation)
    }

    fn start(&mut self, at: usize) {
        let (object, operation) = self.step(at);
        self.tell(&Event::Started { object, operation });
    }

    fn finish(&mut self, at: usize) {
        let (object, operation) = self.step(at);
        self.tell(&Event::Finished { object, operation, took: Duration::ZERO });
    }

    fn run(&mut self, steps: &[usize]) {
        for at in steps {
            self.start(*at);
            self.finish(*at);
        }
    }

    fn skip(&mut self, at: usize) {
        let (object, operation) = self.step(at);
        self.tell(&Event::Skipped { object, operation });
    }

    fn say(&mut self, at: usize, message: &str) {
        self.tell(&Event::Progress { address: self.changes[at].object.address.clone(), message: message.into() });
    }

    fn open_turn(&mut self, at: usize) {
        self.tell(&Event::Turn { unit: self.changes[at].unit.clone().unwrap() });
    }

    fn line(&mut self, name: &str) -> String {
        let row = (0..self.tracker.rows()).find(|row| self.tracker.name(*row) == name).unwrap();
        let line = self.tracker.line(row);
        [line.stage].into_iter().chain(line.status).join(": ")
    }
}

#[test]
fn steps_that_interleave_never_take_a_node_back() {
    let mut plan = Sketch::default();
    let resources = ["host_file.program", "host_file.certificate", "host_service.etcd", "host_file.trust"];
    let [program, certificate, etcd, trust] = resources.map(|resource| plan.create(resource, "cp1", &[]));
    let mut apply = plan.apply();
    apply.start(program);
    apply.run(&[certificate]);
    apply.say(program, "4 of 9 MiB");
    assert_eq!(apply.line("cp1"), "copying programs and certificates: 4 of 9 MiB");
    apply.start(etcd);
    assert_eq!(apply.line("cp1"), "starting etcd");
    apply.finish(program);
    apply.start(trust);
    apply.finish(etcd);
    assert_eq!(apply.log, ["cp1: copying programs and certificates", "cp1: starting etcd"]);
    apply.finish(trust);
    assert_eq!(apply.log[2..], ["cp1: done"]);
}

#[test]
fn a_node_is_done_after_the_users_own_steps_on_it_and_a_cluster_after_its_nodes() {
    let mut plan = Sketch::default();
    let key = plan.step("module.a.tls_private_key.ca", "", Action::Create, &[]);
    let node = plan.create("kubernetes_node.node", "w1", &[key]);
    let own = plan.step("host_file.motd", "w1", Action::Create, &[node]);
    let mut apply = plan.apply();
    apply.start(key);
    assert_eq!(apply.line("w1"), "waiting for cluster a (issuing certificates)");
    apply.finish(key);
    apply.run(&[node]);
    assert_eq!(apply.line("cluster a"), "waiting for its nodes");
    assert!(!apply.tracker.covers(&Event::Unneeded { object: apply.step(own).0 }));
    assert_eq!(apply.log, ["cluster a: issuing certificates", "w1: joining"]);
    apply.run(&[own]);
    assert_eq!(apply.log[2..], ["w1: done", "cluster a: done"]);
}

#[test]
fn a_node_says_whom_it_is_behind_and_what_the_guard_waits_for() {
    let mut plan = Sketch::default();
    let first = plan.disrupt("host_service.etcd", "cp1", Harm::ServiceRestart, &[]);
    let early = plan.create("host_file.program", "cp2", &[]);
    let second = plan.disrupt("host_service.etcd", "cp2", Harm::ServiceRestart, &[first]);
    let mut apply = plan.apply();
    apply.run(&[early]);
    assert_eq!(apply.line("cp2"), "waiting for its turn, behind cp1");
    apply.open_turn(first);
    apply.run(&[first]);
    apply.say(second, "waiting for etcd to spare cp2: cp3 is down");
    assert_eq!(apply.line("cp2"), "waiting for its turn: waiting for etcd to spare cp2: cp3 is down");
    apply.open_turn(second);
    apply.start(second);
    assert_eq!(apply.line("cp2"), "restarting etcd");
    assert_eq!(
        apply.log,
        ["cp2: waiting for its turn, behind cp1", "cp1: restarting etcd", "cp1: done", "cp2: restarting etcd"]
    );
}

#[test]
fn the_drain_before_a_reboot_shows_though_it_is_no_step() {
    let mut plan = Sketch::default();
    let machine = plan.disrupt("lab_machine.node", "w1", Harm::MachineDown, &[]);
    let gate = plan.step("module.a.kubernetes_node.node", "w1", Action::Update, &[machine]);
    plan.changes[gate].effects.disruptions.push(Disruption::new(Harm::Drain, "drains"));
    plan.waves[0].turns[0].changes.push(gate);
    let mut apply = plan.apply();
    apply.open_turn(machine);
    apply.say(gate, "waiting for node w1 to drain: pod shop/web is stopping");
    assert_eq!(apply.line("w1"), "draining: waiting for node w1 to drain: pod shop/web is stopping");
    apply.start(machine);
    assert_eq!(apply.line("w1"), "changing the machine");
    apply.finish(machine);
    apply.run(&[gate]);
    assert_eq!(apply.log, ["w1: draining", "w1: changing the machine", "w1: checking", "w1: done"]);
}

#[test]
fn after_a_failure_nothing_that_is_unfinished_says_done() {
    let mut plan = Sketch::default();
    let key = plan.step("module.a.tls_private_key.ca", "", Action::Create, &[]);
    let api = plan.create("kubernetes_api.node", "cp1", &[]);
    let machine = plan.create("lab_machine.node", "w1", &[]);
    let joins =
        [plan.create("kubernetes_node.node", "w1", &[api, machine]), plan.create("kubernetes_node.node", "w2", &[api])];
    let mut apply = plan.apply();
    apply.run(&[key, machine]);
    apply.start(api);
    assert_eq!(apply.line("w1"), "waiting for the Kubernetes API on cp1");
    let (object, operation) = apply.step(api);
    apply.tell(&Event::Failed { object, operation, error: Diagnostic::error("no") });
    assert_eq!(apply.line("w1"), "held up by cp1 (failed)");
    joins.into_iter().for_each(|at| apply.skip(at));
    let phases: Vec<_> = (0..4).map(|row| apply.tracker.phase(row)).collect();
    assert_eq!(phases, [Phase::Stopped, Phase::Failed, Phase::Stopped, Phase::NotStarted]);
}

#[test]
fn a_replacement_that_is_spared_ends_without_its_deletion() {
    let mut plan = Sketch::default();
    let machine = plan.step("module.a.aws_instance.node", "w1", Action::Replace { create_first: false }, &[]);
    plan.graph.add_node(Node::Delete(machine));
    let mut apply = plan.apply();
    apply.run(&[machine]);
    assert_eq!(apply.log, ["w1: changing the machine", "w1: done"]);
}

#[test]
fn nodes_of_several_clusters_are_told_apart_without_a_secret() {
    let mut plan = Sketch::default();
    for (call, node) in [("a", "w10"), ("a", "w2"), ("b", "w2"), ("c", "w2")] {
        plan.step(&format!("module.{call}.lab_machine.node[\"{node}\"]"), node, Action::Create, &[]);
    }
    for (change, name) in plan.changes[2..].iter_mut().zip(["secret-1", "secret-2"]) {
        Arc::make_mut(change.unit.as_mut().unwrap()).cluster = name.into();
    }
    let tracker = plan.apply().tracker;
    let names: Vec<_> = (0..tracker.rows()).map(|row| tracker.name(row)).collect();
    assert_eq!(names, ["a/w2", "a/w10", "module.b/w2", "module.c/w2"]);
}
