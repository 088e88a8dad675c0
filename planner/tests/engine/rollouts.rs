//! Nodes take turns at being disrupted.

use itertools::Itertools;
use kprov_planner::{Mode, Plan};

use crate::bench::{Bench, assert_order};

/// Each node has a machine, a service and a gate. Nodes whose name starts with `w` are workers,
/// and need a controller's gate.
pub fn cluster(nodes: &str, shape: u8, version: u8, workers_at_once: u8) -> String {
    format!(
        r#"
        locals {{ worker = {{ for name in split(" ", "{nodes}") : name => startswith(name, "w") }} }}
        resource "machine" "node" {{
          for_each = local.worker
          name     = each.key
          shape    = {shape}
          rollout  = {{
            unit            = each.key
            group           = each.value ? "workers" : "controllers"
            order           = each.value ? 1 : 0
            max_unavailable = each.value ? {workers_at_once} : 1
          }}
        }}
        resource "thing" "service" {{
          for_each = local.worker
          name     = "${{each.key}}.service"
          machine  = machine.node[each.key].id
          value    = {version}
          restarts = true
          needs    = each.value ? ["api"] : []
          provides = ["service on ${{each.key}}"]
        }}
        resource "gate" "ready" {{
          for_each = local.worker
          name     = "${{each.key}}.gate"
          pins     = [machine.node[each.key].id]
          rollout  = {{ unit = each.key, group = each.value ? "workers" : "controllers", order = each.value ? 1 : 0 }}
          drains   = true
          watches  = ["service on ${{each.key}}"]
          provides = each.value ? [] : ["api"]
        }}
        "#
    )
}

pub fn waves(plan: &Plan) -> String {
    plan.waves.iter().map(|wave| wave.turns.iter().map(|turn| &turn.unit.name).join("+")).join(" ")
}

#[test]
fn founding_and_destroying_take_no_turns() {
    let mut bench = Bench::new(&cluster("c1 c2 w1", 1, 1, 1));
    assert_eq!(waves(&bench.plan()), "");
    assert_order(&bench.apply(), "+c1.gate +w1.service");
    bench.options.mode = Mode::Destroy;
    assert_eq!(waves(&bench.plan()), "");
}

#[test]
fn each_machine_is_back_before_the_next_goes() {
    let calls = Bench::applied(&cluster("c1 c2 c3 w1", 1, 1, 1)).change(&cluster("c1 c2 c3 w1", 2, 1, 1));
    let turn = |node| format!("-{node}.gate -{node} +{node} +{node}.service +{node}.gate");
    assert_eq!(calls, ["c1", "c2", "c3", "w1"].map(turn).join(" "));
}

#[test]
fn restarts_go_by_group_and_within_its_budget() {
    let mut bench = Bench::applied(&cluster("c1 c2 w1 w2 w3", 1, 1, 2));
    assert_eq!(waves(&bench.edit(&cluster("c1 c2 w1 w2 w3", 1, 2, 2)).plan()), "c1 c2 w1+w2 w3");
    assert_order(&bench.apply(), "~c1.service ~c1.gate ~c2.service ~c2.gate ~w2.service ~w2.gate ~w3.service");
}

#[test]
fn a_failed_gate_halts_the_rollout_and_the_next_apply_resumes_there() {
    let mut bench = Bench::applied(&cluster("c1 c2 c3", 1, 1, 1));
    bench.edit(&cluster("c1 c2 c3", 1, 2, 1));
    bench.apply_refusing("~c2.gate");
    assert_eq!(bench.world().log.join(" "), "~c1.service ~c1.gate ~c2.service");
    assert_eq!(bench.apply(), "~c2.gate ~c3.service ~c3.gate");
}

#[test]
fn nodes_that_are_down_go_first_and_together() {
    let bench = Bench::applied(&cluster("c1 c2 c3", 1, 1, 1));
    bench.world().failing.extend(["c2.gate".into(), "c3.gate".into()]);
    assert_eq!(waves(&bench.edit(&cluster("c1 c2 c3", 1, 2, 1)).plan()), "c2+c3 c1");
}

#[test]
fn nodes_that_came_up_after_a_failed_apply_are_not_taken_for_down() {
    let mut bench = Bench::applied(&cluster("c1 w1 w2", 1, 1, 2));
    bench.edit(&cluster("c1 w1 w2", 1, 2, 2));
    bench.world().refusing.extend(["~w1.gate".into(), "~w2.gate".into()]);
    assert_eq!(bench.try_apply().errors.len(), 2);
    assert_eq!(waves(&bench.edit(&cluster("c1 w1 w2", 1, 3, 1)).plan()), "w1 w2 c1");
}

#[test]
fn a_worker_that_is_down_holds_back_changes_but_not_a_controllers_repair() {
    // The worker starts without waiting for c1, as when other API servers answer, and c1 has a second gate.
    let config = |version| {
        let second = r#"resource "gate" "second" {
          name    = "c1.second"
          rollout = { unit = "c1", group = "controllers", order = 0 }
        }"#;
        cluster("c1 c2 w1 w2", 1, version, 1).replace(r#"? ["api"] : []"#, "? [] : []") + second
    };
    let mut bench = Bench::applied(&config(1));
    bench.world().failing.extend(["c1.gate".into(), "w1.gate".into()]);
    assert_eq!(waves(&bench.edit(&config(2)).plan()), "w1 c1 c2 w2");
    bench.world().refusing.insert("~w1.gate".into());
    assert_eq!(bench.try_apply().errors.len(), 1);
    assert_eq!(bench.world().log.join(" "), "~w1.service ~c1.service ~c1.gate");
}

#[test]
fn additions_precede_removals_and_disturb_no_one() {
    let mut bench = Bench::applied(&cluster("c1 w1", 1, 1, 1));
    assert_eq!(bench.change(&cluster("c1 w1 w2", 1, 1, 1)), "+w2 +w2.service +w2.gate");
    assert_eq!(bench.change(&cluster("c2 w1 w2", 1, 1, 1)), "+c2 +c2.service +c2.gate -c1.gate -c1");
}

#[test]
fn a_last_gate_follows_changes_and_removals() {
    let config = |nodes: &str, version| {
        let last = format!(
            "resource \"thing\" \"last\" {{\nname = \"last\"\nvalue = \"{nodes}\"\njudges = \"it\"\nwatches = [\"api\"]\n}}"
        );
        cluster(nodes, 1, version, 1)
            .replace("{ unit = ", "{ cluster = \"it\", unit = ")
            .replace("  unit  ", "cluster = \"it\"\nunit")
            + &last
    };
    let calls = Bench::applied(&config("c1 c2 w1", 1)).change(&config("c1 w1", 2));
    assert_eq!(calls, "~c1.service ~c1.gate ~w1.service ~w1.gate -c2.gate -c2 ~last");
}

#[test]
fn a_node_whose_removal_failed_still_waits_for_its_successor() {
    let mut bench = Bench::applied(&cluster("c1 w1", 1, 1, 1));
    bench.edit(&cluster("c1", 1, 1, 1));
    bench.apply_refusing("-w1.gate");
    assert_eq!(bench.change(&cluster("c1 w2", 1, 1, 1)), "+w2 +w2.service +w2.gate -w1.gate -w1");
}
