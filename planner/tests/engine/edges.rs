//! Data, declared and semantic edges.

use kprov_planner::{Node, Plan};
use petgraph::algo::has_path_connecting;

use crate::bench::{Bench, assert_order, thing};

fn waits(plan: &Plan, later: &str, earlier: &str) -> bool {
    let find = |address: &str| {
        let is_it = |node: &Node| matches!(node, Node::Put(at) if plan.changes[*at].object.to_string() == address);
        plan.graph.node_indices().find(|node| is_it(&plan.graph[*node])).expect(address)
    };
    has_path_connecting(&plan.graph, find(earlier), find(later), None)
}

fn fleet(size: usize) -> Bench {
    let bench = Bench::new(&format!(
        r#"
        locals {{
          names = toset([for i in range({size}) : "n${{i}}"])
          nodes = merge({{ for name, node in thing.node : name => {{ id = node.id }} }}, {{}})
          all   = join(",", values(local.nodes)[*].id)
        }}
        module "files" {{
          source = "./files"
          nodes  = local.nodes
        }}
        {}{}{}"#,
        thing("node", "for_each = local.names"),
        thing("peers", "for_each = local.names; value = local.all"),
        thing("last", "for_each = local.names; depends_on = [module.files]"),
    ));
    let nodes = "variable \"nodes\" { type = map(object({ id = string })) }\n";
    let file = thing("file", "for_each = var.nodes; value = \"on ${var.nodes[each.key].id}\"");
    bench.write("files/main.tf", &(file + nodes));
    bench
}

#[test]
fn an_instance_waits_only_for_the_instances_that_it_read() {
    let plan = fleet(3).plan();
    let file = r#"module.files.thing.file["n1"]"#;
    assert!(waits(&plan, file, r#"thing.node["n1"]"#));
    assert!(!waits(&plan, file, r#"thing.node["n2"]"#));
    assert!(waits(&plan, r#"thing.peers["n0"]"#, r#"thing.node["n2"]"#));
    assert!(waits(&plan, r#"thing.last["n0"]"#, file));
}

#[test]
fn edges_grow_linearly_in_the_plan_and_in_state() {
    let measure = |size| {
        let mut bench = fleet(size);
        let planned = bench.plan().graph.edge_count();
        bench.apply();
        let state = &bench.memory.state;
        let direct = state.objects.values().map(|object| object.dependencies.len());
        let stored: usize = direct.chain(state.barriers.values().map(|members| members.len())).sum();
        [planned, stored, bench.edit("").plan().graph.edge_count()]
    };
    assert_eq!(measure(20).map(|edges| edges * 10), measure(200));
}

#[test]
fn a_condition_counts_as_a_read() {
    let plan =
        Bench::new(&(thing("a", "value = 1") + &thing("b", "value = thing.a.value == \"1\" ? \"x\" : \"y\""))).plan();
    assert!(waits(&plan, "thing.b", "thing.a"));
}

fn service(content: u8) -> String {
    thing("service", "watches = [\"file\"]; provides = [\"running\"]; restarts = true")
        + &thing("probe", "watches = [\"running\"]")
        + &thing("user", "needs = [\"running\"]")
        + &thing("zfile", &format!("owns = [\"file\"]; value = {content}"))
}

#[test]
fn needs_order_steps_and_watches_spread_changes() {
    let mut bench = Bench::new(&service(1));
    assert_order(&bench.apply(), "+zfile +service +user");
    bench.edit(&service(2));
    let disruptions: Vec<_> = bench.plan().changes.iter().filter_map(|change| change.effects.disruption()).collect();
    assert_eq!(disruptions, ["restarts service"]);
    assert_eq!(bench.apply(), "~zfile ~service ~probe");
    let calls = bench.change("");
    assert_order(&calls, "-probe -service -zfile");
}

#[test]
fn a_crash_between_a_change_and_its_restart_loses_nothing() {
    for commits in 0..4 {
        let mut bench = Bench::applied(&service(1));
        bench.edit(&service(2));
        bench.memory.crash = Some((commits, true));
        bench.try_apply();
        let first = bench.world().log.join(" ");
        bench.memory.crash = None;
        let calls = format!("{first} {}", bench.apply());
        assert!(calls.ends_with("~probe") && calls.rfind("~service") > calls.rfind("~zfile"), "{calls}");
    }
}

#[test]
fn a_need_that_nothing_provides_fails_the_plan() {
    let bench = Bench::applied(&service(1));
    bench.edit(&thing("service", "watches = [\"file\"]"));
    assert!(bench.error().contains("thing.service needs file, but thing.zfile no longer provides it"));
}

#[test]
fn an_owned_fact_has_one_owner_at_a_time() {
    let owner = |name| thing(name, "owns = [\"path\"]");
    assert!(Bench::new(&(owner("a") + &owner("b"))).error().contains("both thing.a and thing.b provide path"));
    assert_eq!(Bench::applied(&owner("b")).change(&owner("a")), "-b +a");
}

#[test]
fn a_cycle_of_needs_is_spelt_out() {
    let config = thing("a", "needs = [\"y\"]; provides = [\"x\"]") + &thing("b", "needs = [\"x\"]; provides = [\"y\"]");
    let error = Bench::new(&config).error();
    assert!(error.contains("thing.a (needs y)") && error.contains("thing.b (needs x)"), "{error}");
}

#[test]
fn a_data_source_waits_for_what_changes_and_passes_its_edges_on() {
    let lookup = "data \"lookup\" \"a\" { name = thing.a.name }\n";
    let mut bench = Bench::new(&(thing("a", "") + lookup + &thing("b", "pins = [data.lookup.a.id]")));
    assert_eq!(bench.apply(), "+a +b");
    bench.assert_settled();
    assert_eq!(bench.change(""), "-b -a");
}
