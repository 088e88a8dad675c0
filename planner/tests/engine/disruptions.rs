//! What follows from the kind of a disruption: drains, the order of turns, and consent.

use kprov_planner::Mode;

use crate::bench::{Bench, assert_order, thing};
use crate::rollouts::{cluster, waves};

fn with_patch(body: &str) -> String {
    cluster("c1 w1", 1, 1, 1) + &thing("patch", &format!("machine = machine.node[\"w1\"].id; {body}"))
}

#[test]
fn a_machine_that_reboots_is_drained_first_and_judged_afterwards() {
    let config = |size| cluster("c1 c2", 1, 1, 1).replace("shape    = 1", &format!("reboots = true\nvalue = {size}"));
    let mut bench = Bench::applied(&config(1));
    assert_eq!(bench.change(&config(2)), "<c1.gate ~c1 ~c1.gate <c2.gate ~c2 ~c2.gate");

    // The reboot may be what mends a node that cannot be drained.
    bench.world().failing.insert("c2.gate".into());
    assert_eq!(bench.change(&config(3)), "~c2 ~c2.gate <c1.gate ~c1 ~c1.gate");
}

#[test]
fn a_declared_disruption_takes_a_turn() {
    for (kind, calls) in [("machine-down", "<w1.gate ~patch ~w1.gate"), ("service-restart", "~patch ~w1.gate")] {
        let config = |value| with_patch(&format!("value = {value}; disrupts = \"{kind}\""));
        let mut bench = Bench::new(&config(1));
        assert!(bench.plan().changes.iter().all(|change| change.effects.disruptions.is_empty()));
        bench.apply();
        assert_eq!(waves(&bench.edit(&config(2)).plan()), "w1");
        assert_eq!(bench.apply(), calls);
    }
    assert!(Bench::new(&thing("a", "disrupts = \"reboot\"")).error().contains("\"machine-down\""));
}

#[test]
fn what_ends_a_fact_follows_all_that_need_it() {
    let config = |value| {
        thing("drain", &format!("value = {value}; provides = [\"drain\"]"))
            + &thing("lift", "watches = [\"drain\"]; ends = [\"drain\"]")
            + &thing("work", &format!("value = {value}; needs = [\"drain\"]"))
    };
    let mut bench = Bench::applied(&config(1));
    bench.edit(&config(2));
    bench.apply_refusing("~work");
    assert_eq!(bench.world().log, ["~drain"]);
    assert_eq!(bench.apply(), "~work ~lift");
}

#[test]
fn units_that_are_down_or_new_wait_where_a_provider_says_so() {
    let config = |nodes, version| {
        cluster(nodes, 1, version, 1)
            .replace("restarts = true", "restarts = true\ntrails = each.value ? [\"c1.gate\", \"c2.gate\"] : []")
    };
    let mut bench = Bench::applied(&config("c1 c2 w1 w2", 1));
    bench.world().failing.insert("w2.gate".into());
    assert_eq!(waves(&bench.edit(&config("c1 c2 w1 w2 w3", 2)).plan()), "c1 c2 w2 w1");
    let calls = bench.apply();
    assert_order(&calls, "~c2.gate ~w2.service ~w1.service");
    assert_order(&calls, "~c2.gate +w3.service +w3.gate ~w1.service");
}

#[test]
fn data_is_lost_only_by_name_or_in_a_destroy() {
    let config = |shape, waive| thing("db", &format!("shape = {shape}; disrupts = \"data-loss\"; waive = [{waive}]"));
    let mut bench = Bench::applied(&config(1, ""));
    for waive in ["", "\"data-loss\"", "\"data-loss:thing.other\""] {
        bench.edit(&config(2, waive));
        assert!(bench.error().contains("-waive=data-loss:thing.db,"), "{}", bench.error());
    }
    assert_eq!(bench.change(&config(2, "\"data-loss:thing.db\"")), "-db +db");
    assert!(bench.plan().warnings[0].message.contains("no need of the waiver"));

    bench.edit(&config(3, ""));
    for (waiver, error) in
        [("data-loss", "must name"), ("unreachable:db", "not waived by name"), ("loss:db", "no check")]
    {
        bench.options.waive = vec![waiver.into()];
        assert!(bench.error().contains(error), "{}", bench.error());
    }
    bench.options.waive = vec!["data-loss:thing.db".into()];
    assert_eq!(bench.apply(), "-db +db");
    (bench.options.waive, bench.options.mode) = (Vec::new(), Mode::Destroy);
    assert_eq!(bench.apply(), "-db");
}

#[test]
fn a_destroy_with_a_target_spares_its_container_and_asks_about_dependents() {
    let data = "machine = machine.node[\"w1\"].id; pins = [thing.patch.id]; disrupts = \"data-loss\"";
    let mut bench = Bench::applied(&(with_patch("") + &thing("db", data) + &thing("logs", data)));
    (bench.options.mode, bench.options.targets) = (Mode::Destroy, vec!["thing.logs".parse().unwrap()]);
    assert_eq!(bench.apply(), "-logs");
    bench.options.targets = vec!["thing.patch".parse().unwrap()];
    assert!(bench.error().contains("-waive=data-loss:thing.db,"), "{}", bench.error());
    bench.options.waive = vec!["data-loss:thing.db".into()];
    assert_eq!(bench.apply(), "-db -patch");
    bench.options.targets = vec!["machine.node[\"w1\"]".parse().unwrap()];
    bench.apply();
    assert_eq!(bench.world().names(), ["c1", "c1.gate", "c1.service"]);
}

#[test]
fn what_every_node_stands_on_is_not_replaced_under_them() {
    let config = |shape| {
        thing("net", &format!("shape = {shape}"))
            + &cluster("c1 c2", 1, 1, 1).replace("shape    = 1", "pins = [thing.net.id]")
    };
    let bench = Bench::applied(&config(1));
    bench.edit(&config(2));
    assert!(bench.error().contains("thing.net: it cannot be replaced one node at a time"), "{}", bench.error());
}

#[test]
fn only_an_apply_that_changes_something_starts_an_edition() {
    let mut bench = Bench::applied(&thing("a", ""));
    bench.apply();
    assert_eq!(bench.memory.state.edition, 1);
    bench.change(&thing("a", "value = 1"));
    assert_eq!(bench.memory.state.edition, 2);
}
