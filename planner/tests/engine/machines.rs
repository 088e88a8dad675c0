//! Resources of any type as the machines of nodes.

use crate::bench::{Bench, assert_order};
use crate::rollouts::waves;

/// Three nodes, each with a plain thing for a machine, a connection to it and a gate.
fn cluster(machine: &str, rollout: &str) -> String {
    format!(
        r#"
        locals {{ nodes = toset(["a", "b", "c"]) }}
        resource "thing" "vm" {{
          for_each = local.nodes
          name     = each.key
          {machine}
        }}
        resource "link" "node" {{
          for_each = local.nodes
          name     = "${{each.key}}.link"
          rollout  = {{ unit = each.key, group = "all", {rollout} }}
        }}
        resource "gate" "ready" {{
          for_each = local.nodes
          name     = "${{each.key}}.gate"
          pins     = [link.node[each.key].id]
          rollout  = {{ unit = each.key, group = "all" }}
          drains   = true
        }}
        "#
    )
}

const OWN: &str = "machine = thing.vm[each.key].id, reboots_for = [\"value\"]";

#[test]
fn each_is_replaced_in_its_nodes_turn() {
    let calls = Bench::applied(&cluster("shape = 1", OWN)).change(&cluster("shape = 2", OWN));
    let turn = |node| format!("-{node}.gate -{node} +{node} +{node}.link +{node}.gate");
    assert_order(&calls, &["a", "b", "c"].map(turn).join(" "));
}

#[test]
fn every_update_takes_a_turn_and_a_declared_one_drains() {
    let mut bench = Bench::applied(&cluster("value = 1", OWN));
    let calls = bench.change(&cluster("value = 2", OWN));
    assert_order(&calls, "<a.gate ~a ~a.gate <b.gate ~b ~b.gate <c.gate ~c ~c.gate");

    assert_eq!(waves(&bench.edit(&cluster("value = 2\ntags = { k = 1 }", OWN)).plan()), "a b c");
    assert!(!bench.apply().contains('<'));
}

#[test]
fn naming_the_machine_of_a_running_node_changes_nothing_on_it() {
    let mut bench = Bench::applied(&cluster("shape = 1", ""));
    let calls = bench.change(&cluster("shape = 1", OWN));
    assert!(!calls.contains(['+', '-']), "{calls}");
    assert_eq!(waves(&bench.edit(&cluster("shape = 2", OWN)).plan()), "a b c");
}

#[test]
fn a_machine_that_vanished_is_made_again_with_its_node() {
    let mut bench = Bench::applied(&cluster("", OWN));
    bench.world().vanish("b");
    assert_order(&bench.apply(), "+b +b.link +b.gate");
}

#[test]
fn mistakes_are_refused_before_anything_changes() {
    let bench = Bench::applied(&cluster("", OWN));
    for (machine, rollout, expected) in [
        ("", "machine = \"vm-100\"", "must be the `id` of one resource"),
        ("", "machine = thing.vm[\"a\"].id", "is the machine of both a and b"),
        ("", &OWN.replace("value", "valeu"), "did you mean `value`?"),
        ("shape = 2", &format!("{OWN} }}\ndepends_on = [thing.vm]\ntags = {{"), "cycle"),
        ("lifecycle { create_before_destroy = true }", OWN, "cannot be made first"),
    ] {
        let error = bench.edit(&cluster(machine, rollout)).error();
        assert!(error.contains(expected), "{error}");
    }
    let error = bench.edit(&cluster("", "").replace("\"vm\"", "\"renamed\"")).error();
    assert!(error.contains("which a still runs on"), "{error}");
}
