//! Each rule of ordering and recovery, on the smallest case that shows it.

use kprov_planner::{Action, Mode};

use crate::bench::{Bench, assert_order, block, thing};

const CREATE_FIRST: &str = "lifecycle { create_before_destroy = true }";

fn pair(shape: u8, on_a: &str, on_b: &str) -> String {
    thing("a", &format!("shape = {shape}; {on_a}")) + &thing("b", &format!("pins = [thing.a.id]; {on_b}"))
}

#[test]
fn replacing_two_follows_create_before_destroy() {
    for (on_a, on_b, calls) in
        [("", "", "-b -a +a +b"), (CREATE_FIRST, "", "-b +a +b -a"), ("", CREATE_FIRST, "+a +b -b -a")]
    {
        assert_eq!(Bench::applied(&pair(1, on_a, on_b)).change(&pair(2, on_a, on_b)), calls);
    }
}

#[test]
fn destroy_runs_backwards() {
    let mut bench = Bench::new(&pair(1, "", ""));
    assert_eq!(bench.apply(), "+a +b");
    bench.options.mode = Mode::Destroy;
    assert_eq!(bench.apply(), "-b -a");
    assert!(bench.memory.state.objects.is_empty());
}

#[test]
fn a_dependent_lets_go_before_its_dependency_is_deleted() {
    let mut bench = Bench::applied(&(thing("a", "") + &thing("b", "uses = [thing.a.id]")));
    assert_eq!(bench.change(&thing("b", "")), "~b -a");
}

#[test]
fn an_update_shrinks_to_nothing_when_its_input_turns_out_the_same() {
    let config = |shape| thing("a", &format!("shape = {shape}")) + &thing("b", "value = substr(thing.a.id, 0, 1)");
    let mut bench = Bench::applied(&config(1));
    assert!(bench.edit(&config(2)).plan().changes.iter().any(|change| change.action == Action::Update));
    assert_eq!(bench.apply(), "-a +a");
}

#[test]
fn a_failure_stops_only_its_dependents_and_the_next_apply_carries_on() {
    let mut bench = Bench::new(&(pair(1, "", "") + &thing("c", "")));
    bench.world().refusing.insert("+a".into());
    let outcome = bench.try_apply();
    assert_eq!((outcome.errors.len(), outcome.skipped, bench.world().names()), (1, 1, vec!["c".into()]));
    bench.world().refusing.clear();
    assert_eq!(bench.apply(), "+a +b");
}

#[test]
fn a_creation_whose_outcome_was_not_recorded_is_adopted() {
    let mut bench = Bench::new(&thing("a", ""));
    bench.memory.crash = Some((2, false));
    assert_eq!(bench.try_apply().errors.len(), 1);
    bench.memory.crash = None;
    assert_eq!(bench.apply(), "~a");
    assert_eq!(bench.world().names(), ["a"]);
}

fn furnished(shape: u8) -> String {
    block("machine", "m", &format!("shape = {shape}")) + &thing("file", "machine = machine.m.id")
}

#[test]
fn contents_follow_their_container_without_being_contacted() {
    let mut bench = Bench::applied(&furnished(1));
    assert_eq!(bench.change(&furnished(2)), "-m +m +file");

    bench.world().vanish("m");
    bench.world().unreachable.insert("file".into());
    assert!(bench.plan().drift.iter().any(|drift| drift.gone_with.is_some()));
    assert_eq!(bench.apply(), "+m +file");
    assert_eq!(bench.change(""), "-m");
    assert!(bench.memory.state.objects.is_empty());
}

#[test]
fn contents_stay_in_state_while_their_container_does() {
    let mut bench = Bench::applied(&furnished(1));
    bench.world().refusing.insert("-m".into());
    bench.options.mode = Mode::Destroy;
    assert_eq!(bench.try_apply().errors.len(), 1);
    assert_eq!(bench.memory.state.objects.len(), 2);
}

#[test]
fn what_cannot_be_read_is_never_taken_for_gone() {
    let mut bench = Bench::applied(&thing("a", ""));
    bench.world().unreachable.insert("a".into());
    let plan = bench.plan();
    assert_eq!(plan.changes[0].action, Action::Verify);
    assert!(plan.warnings[0].message.contains("no route"));
    bench.world().unreachable.clear();
    assert!(bench.engine().unwrap().apply(&plan, &mut bench.memory).errors.is_empty());
    assert_eq!(bench.world().log, ["+a"]);
}

#[test]
fn a_secret_stays_out_of_a_providers_error() {
    let mut bench = Bench::new(&thing("a", "value = \"x${sensitive(\"hunter2\")}\""));
    bench.world().refusing.insert("+a".into());
    assert_eq!(bench.try_apply().errors[0].message, "thing.a: refused +a with (sensitive value)");
}

#[test]
fn ignored_changes_cause_nothing() {
    let ignoring = "lifecycle { ignore_changes = [shape, tags[\"x\"]] }";
    let config = |n| thing("a", &format!("shape = {n}; tags = {{ x = {n}, y = 1 }}; {ignoring}"));
    assert_eq!(Bench::applied(&config(1)).change(&config(2)), "");
}

#[test]
fn prevent_destroy_refuses_the_plan() {
    let config = |n| thing("a", &format!("shape = {n}; lifecycle {{ prevent_destroy = true }}"));
    let bench = Bench::applied(&config(1));
    assert!(bench.edit(&config(2)).error().contains("would destroy thing.a"));
}

#[test]
fn replace_triggered_by_follows_a_resource_or_one_attribute() {
    let config = |n| {
        let follows = |name, what| thing(name, &format!("lifecycle {{ replace_triggered_by = [{what}] }}"));
        thing("a", &format!("value = {n}"))
            + &follows("whole", "thing.a")
            + &follows("value", "thing.a.value")
            + &follows("id", "thing.a.id")
    };
    let calls = Bench::applied(&config(1)).change(&config(2));
    assert_order(&calls, "~a +whole");
    assert_order(&calls, "~a +value");
    assert!(!calls.contains("id"));
}

#[test]
fn moves_rename_objects_and_their_edges() {
    let mut bench = Bench::applied(&pair(1, "", ""));
    bench.write("inner/main.tf", &(thing("a", "shape = 1; count = 1") + "output \"id\" { value = thing.a[0].id }"));
    let moved = "module \"m\" { source = \"./inner\" }\nmoved {\nfrom = thing.a\nto = module.m.thing.a\n}\n";
    assert_eq!(bench.change(&(thing("b", "pins = [module.m.id]") + moved)), "");
    assert_eq!(bench.change(""), "-b -a");
}

#[test]
fn a_removed_object_is_kept_and_can_be_imported() {
    let mut bench = Bench::applied(&thing("a", ""));
    assert_eq!(bench.change("removed { from = thing.a }"), "");
    assert!(bench.memory.state.objects.is_empty());

    let import = "import {\nfor_each = { k = \"a-1\" }\nto = thing.a[each.key]\nid = each.value\n}\n";
    assert_eq!(bench.change(&(thing("a", "for_each = toset([\"k\"]); value = 2") + import)), "~a");
    assert_eq!(bench.world().names(), ["a"]);
}

#[test]
fn a_target_takes_its_dependencies_and_nothing_else() {
    let mut bench = Bench::new(&(pair(1, "", "") + &thing("c", "")));
    bench.options.targets = vec!["thing.b".parse().unwrap()];
    assert_eq!(bench.apply(), "+a +b");
    (bench.options.mode, bench.options.targets) = (Mode::Destroy, vec!["thing.a".parse().unwrap()]);
    assert_eq!(bench.apply(), "-b -a");
}

#[test]
fn a_failed_provisioner_taints_its_object() {
    let farewell = "provisioner \"say\" {; when = destroy; name = \"bye-${self.id}\"; }";
    let mut bench = Bench::new(&thing("a", &format!("provisioner \"say\" {{ name = self.id }}; {farewell}")));
    bench.world().refusing.insert("!a-1".into());
    assert_eq!(bench.try_apply().errors.len(), 1);
    assert_eq!(bench.apply(), "-a +a !a-2");
    bench.assert_settled();
    bench.options.mode = Mode::Destroy;
    assert_eq!(bench.apply(), "!bye-a-2 -a");
}

#[test]
fn a_saved_plan_ignores_later_edits_and_observations() {
    let mut bench = Bench::applied(&(thing("a", "") + &thing("gone", "")));
    bench.world().vanish("gone");
    bench.write("text", "reviewed");
    let lookup = "data \"lookup\" \"a\" { name = \"a\" }\n";
    let gone = thing("gone", "value = \"${file(\"text\")} ${data.lookup.a.id}\"");
    bench.edit(&(thing("a", "") + lookup + &gone));
    let engine = bench.engine().unwrap();
    let saved =
        serde_json::to_string(&engine.save_plan(&engine.plan(&bench.memory.state, &bench.options).unwrap())).unwrap();

    bench.edit("");
    bench.write("text", "edited");
    bench.world().unreachable.insert("a".into());
    let saved = serde_json::from_str(&saved).unwrap();
    let engine = bench.engine_of(&saved);
    let plan = engine.restore_plan(&saved, &bench.memory.state).unwrap();
    assert!(engine.apply(&plan, &mut bench.memory).errors.is_empty());
    let expected = format!("reviewed {}", bench.world().find("a").attr("id").as_str().unwrap());
    assert_eq!(bench.world().find("gone").attr("value").as_str(), Some(&*expected));
}
