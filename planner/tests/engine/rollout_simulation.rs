//! Random clusters, edits of each class, provider faults and crashes. No rollout breaks a budget or
//! quorum, and none disrupts what its plan did not show.

use std::collections::BTreeSet;

use kprov_contract::Harm;
use kprov_planner::{Change, Plan};

use crate::bench::{Bench, thing};
use crate::rollouts::cluster;
use crate::simulation::{crash_point, histories};

const CONTROLLERS: [&str; 6] = ["c1", "c2", "c3", "c4", "c5", "c6"];
const WORKERS: [&str; 4] = ["w1", "w2", "w3", "w4"];

/// Each number is an input of its own class.
#[derive(Clone, Debug, Default)]
struct Inputs {
    nodes: BTreeSet<&'static str>,
    workers_at_once: u8,
    /// In place.
    label: u8,
    /// Rolling: a restart, a reboot, a user's own step that takes the machine down, and a replacement.
    version: u8,
    size: u8,
    patch: u8,
    image: u8,
    /// Fixed: all machines stand on it.
    network: u8,
}

impl Inputs {
    fn random(random: &mut fastrand::Rng) -> Inputs {
        let mut inputs = Inputs { workers_at_once: random.u8(1..=3), ..Inputs::default() };
        inputs.choose_nodes(random);
        inputs
    }

    fn choose_nodes(&mut self, random: &mut fastrand::Rng) {
        let (controllers, workers) = (random.usize(3..=5), random.usize(..=4));
        self.nodes = random.choose_multiple(CONTROLLERS, controllers).into_iter().collect();
        self.nodes.extend(random.choose_multiple(WORKERS, workers));
    }

    fn edit(&mut self, random: &mut fastrand::Rng) {
        for input in [&mut self.label, &mut self.version, &mut self.size, &mut self.patch, &mut self.image] {
            *input ^= u8::from(random.u8(..4) == 0);
        }
        if random.u8(..3) == 0 {
            self.choose_nodes(random);
        }
    }

    fn config(&self) -> String {
        let nodes = Vec::from_iter(self.nodes.iter().copied()).join(" ");
        let machine = format!("reboots = true\nvalue = {}\npins = [thing.network.id]\nshape =", self.size);
        let each = |name: &str, body: String| {
            let head = format!(
                "for_each = local.worker\nname = \"${{each.key}}.{name}\"\nmachine = machine.node[each.key].id"
            );
            format!("resource \"thing\" \"{name}\" {{\n{head}\n{body}\n}}\n")
        };
        cluster(&nodes, self.image, self.version, self.workers_at_once).replace("shape    =", &machine)
            + &thing("network", &format!("shape = {}", self.network))
            + &each("label", format!("value = {}", self.label))
            + &each("patch", format!("value = {}\ndisrupts = \"machine-down\"", self.patch))
    }
}

/// What the calls have done to the nodes. One that is disrupted stays out until its gate passes.
#[derive(Default)]
struct Nodes {
    serving: BTreeSet<String>,
    out: BTreeSet<String>,
    drained: BTreeSet<String>,
    /// How many times a serving node was taken out, so that a dull search is noticed.
    outages: usize,
}

impl Nodes {
    fn follow(&mut self, calls: &[String], plan: &Plan, inputs: &Inputs) -> Result<(), String> {
        let out_before = self.out.clone();
        for call in calls.iter().filter(|call| !call.ends_with("network")) {
            let (sign, name) = call.split_at(1);
            let (node, part) = name.split_once('.').unwrap_or((name, ""));
            let harm = match (sign, part) {
                ("~" | "+", "gate") => {
                    self.out.remove(node);
                    self.drained.remove(node);
                    self.serving.insert(node.into());
                    continue;
                }
                ("<", _) => Some(Harm::Drain),
                ("~", "service") => Some(Harm::ServiceRestart),
                ("~" | "-", "") | ("~", "patch") => Some(Harm::MachineDown),
                // This provider's gates say nothing of their deletion, which the machine's covers.
                ("-", "gate") => None,
                _ => continue,
            };
            let planned = |change: &Change| {
                change.before.iter().chain(&change.after).any(|it| it.attr("name").as_str() == Some(name))
            };
            if harm.is_some_and(|harm| !plan.changes.iter().any(|change| planned(change) && change.causes(harm))) {
                return Err(format!("the plan did not show {call}"));
            }
            let was_working = self.serving.contains(node) || (self.out.contains(node) && !out_before.contains(node));
            if sign == "~" && harm == Some(Harm::MachineDown) && was_working && !self.drained.contains(node) {
                return Err(format!("{call} came before its drain"));
            }
            if sign == "<" || (sign, part) == ("-", "gate") {
                self.drained.insert(node.into());
            }
            if self.serving.remove(node) {
                self.out.insert(node.into());
                self.outages += 1;
                self.judge(node, inputs).map_err(|broken| format!("{call} broke {broken}"))?;
            }
            if (sign, part) == ("-", "gate") && !inputs.nodes.contains(node) {
                self.out.remove(node);
            }
        }
        Ok(())
    }

    fn judge(&self, node: &str, inputs: &Inputs) -> Result<(), String> {
        let count = |nodes: &BTreeSet<String>| nodes.iter().filter(|other| other[..1] == node[..1]).count();
        let (out, serving, is_voter) = (count(&self.out), count(&self.serving), node.starts_with('c'));
        if out > if is_voter { 1 } else { inputs.workers_at_once.into() } {
            return Err(format!("the budget, with {:?} out", self.out));
        }
        if is_voter && serving <= out {
            return Err(format!("quorum, with {:?} serving", self.serving));
        }
        Ok(())
    }

    /// Between runs a node that is out may recover by itself. If not, its gate fails.
    fn idle(&mut self, bench: &Bench, inputs: &Inputs, random: &mut fastrand::Rng) {
        let mut world = bench.world();
        let names = world.names();
        world.failing.clear();
        for node in std::mem::take(&mut self.out) {
            let gate = format!("{node}.gate");
            if names.contains(&gate) && !self.drained.contains(&node) && random.bool() {
                self.serving.insert(node);
            } else if names.contains(&gate) || inputs.nodes.contains(&*node) {
                world.failing.extend(names.contains(&gate).then_some(gate));
                self.out.insert(node);
            }
        }
    }
}

#[test]
fn no_history_breaks_a_budget_or_quorum_or_disrupts_what_was_not_planned() {
    let (histories, mut outages) = (histories() / 3, 0);
    for seed in 0..histories {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut inputs = Inputs::random(&mut random);
        let mut bench = Bench::applied(&inputs.config());
        let mut nodes = Nodes { serving: inputs.nodes.iter().map(ToString::to_string).collect(), ..Nodes::default() };
        let mut story = format!("seed {seed}: {inputs:?}");

        bench.edit(&Inputs { network: 1, ..inputs.clone() }.config());
        assert!(bench.error().contains("cannot be replaced one node at a time"), "{story}");

        for last in [false, false, false, true] {
            inputs.edit(&mut random);
            nodes.idle(&bench, &inputs, &mut random);
            bench.edit(&inputs.config());
            bench.world().faults = (!last && random.u8(..3) == 0).then(|| random.fork());
            bench.memory.crash = (!last && random.bool()).then(|| crash_point(&mut random));
            let plan = bench.try_plan().unwrap_or_else(|errors| panic!("{errors}\n{story}\n{inputs:?}"));
            bench.world().log.clear();
            let outcome = bench.engine().unwrap().apply(&plan, &mut bench.memory);
            let calls = bench.world().log.clone();
            story += &format!("\n{inputs:?}, out {:?}\n=> {}", nodes.out, calls.join(" "));
            assert_eq!(nodes.follow(&calls, &plan, &inputs), Ok(()), "{story}");
            assert!(!last || (outcome.errors.is_empty() && outcome.skipped == 0), "{outcome:?} {story}");
        }
        assert!(nodes.serving.iter().eq(&inputs.nodes) && nodes.out.is_empty(), "{story}");
        assert!(nodes.drained.iter().all(|node| !inputs.nodes.contains(&**node)), "{story}");
        assert_eq!(bench.world().violations, [""; 0], "{story}");
        let left: Vec<_> =
            bench.plan().changes.into_iter().filter(Change::matters).map(|it| (it.object, it.reasons)).collect();
        assert!(left.is_empty(), "{left:?} {story}");
        outages += nodes.outages;
    }
    assert!(outages as u64 > 5 * histories, "only {outages} outages were tried");
}
