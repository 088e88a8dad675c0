//! A replacement whose only cause is an unknown waits for that value.

use crate::bench::{Bench, assert_order, block, thing};
use crate::rollouts::{cluster, waves};

/// `net` is looked up after `rule`, which it has nothing else to do with.
fn lookup(net: u8, rule: &str) -> String {
    let data = "data \"lookup\" \"net\" {\nname = \"net\"\ndepends_on = [thing.net, thing.rule]\n}\n";
    thing("net", &format!("value = {net}")) + &thing("rule", rule) + data
}

fn config(net: u8, rule: &str, more: &str) -> String {
    lookup(net, rule)
        + &block("machine", "m", "shape = data.lookup.net.value")
        + &thing("file", &format!("machine = machine.m.id; {more}"))
        + &thing("user", "pins = [machine.m.id]")
}

#[test]
fn order_alone_replaces_nothing_whether_the_dependency_is_updated_or_replaced() {
    for (rule, calls) in [("value = 2", "~rule"), ("shape = 2", "-rule +rule")] {
        let mut bench = Bench::applied(&config(1, "", ""));
        assert_eq!(bench.edit(&config(1, rule, "")).plan().changes.iter().filter(|change| change.tentative).count(), 3);
        assert_eq!(bench.apply(), calls);
        bench.assert_settled();
    }
}

#[test]
fn a_value_that_differs_is_learnt_before_anything_is_deleted() {
    let mut bench = Bench::applied(&config(1, "", ""));
    bench.edit(&config(2, "", ""));
    bench.apply_refusing("~net");
    assert_eq!(bench.world().names(), ["file", "m", "net", "rule", "user"]);
    assert_order(&bench.apply(), "~net -user -m +m +file");
    bench.assert_settled();
}

#[test]
fn the_contents_of_a_spared_container_are_still_updated_or_replaced() {
    for (file, calls) in [("value = 2", "~rule ~file"), ("shape = 2", "~rule -file +file")] {
        assert_eq!(Bench::applied(&config(1, "", "")).change(&config(1, "value = 2", file)), calls);
    }
}

#[test]
fn a_new_id_of_a_replaced_object_is_not_waited_for() {
    let config = |shape| thing("a", &format!("shape = {shape}")) + &thing("b", "pins = [thing.a.id]");
    let mut bench = Bench::applied(&config(1));
    assert!(bench.edit(&config(2)).plan().changes.iter().all(|change| !change.tentative));
    assert_eq!(bench.apply(), "-b -a +a +b");
}

#[test]
fn a_whole_cluster_is_spared_or_else_replaced_in_turn() {
    let config =
        |net, rule| lookup(net, rule) + &cluster("c1 c2 w1", 9, 1, 1).replace("= 9", "= data.lookup.net.value");
    let mut bench = Bench::applied(&config(1, ""));
    assert_eq!(waves(&bench.edit(&config(1, "value = 2")).plan()), "c1 c2 w1");
    assert_eq!(bench.apply(), "~rule");
    let turn = |node| format!(" -{node}.gate -{node} +{node} +{node}.service +{node}.gate");
    assert_eq!(bench.change(&config(2, "value = 2")), format!("~net{}", ["c1", "c2", "w1"].map(turn).concat()));
}
