//! What a provider outside kprov needs of the engine.

use std::sync::Arc;

use kprov_lang::Value;
use kprov_planner::{Action, Object, Plan, SavedPlan};

use crate::bench::{Bench, block, thing};

fn boxed(body: &str) -> String {
    block("ext_box", "a", body)
}

fn stored(bench: &Bench) -> Arc<Object> {
    bench.memory.state.objects[&"ext_box.a".parse::<kprov_planner::Address>().unwrap().into()].clone()
}

/// A bench on which a box has been applied, with no call in its log.
fn applied(body: &str) -> Bench {
    let bench = Bench::plugged_and_applied(&boxed(body));
    bench.plugin.calls();
    bench
}

/// Saves a plan as text and makes it again, which must call no provider.
fn restored(bench: &Bench) -> Plan {
    let engine = bench.engine().unwrap();
    let plan = engine.plan(&bench.memory.state, &bench.options).unwrap();
    let saved: SavedPlan = serde_json::from_str(&serde_json::to_string(&engine.save_plan(&plan)).unwrap()).unwrap();
    bench.plugin.calls();
    let plan = bench.engine_of(&saved).restore_plan(&saved, &bench.memory.state).unwrap();
    assert_eq!(bench.plugin.calls(), "");
    plan
}

fn carry_out(bench: &mut Bench, plan: &Plan) -> String {
    let outcome = bench.engine().unwrap().apply(plan, &mut bench.memory);
    assert!(outcome.errors.is_empty(), "{outcome:?}");
    bench.plugin.calls()
}

#[test]
fn only_the_providers_and_types_in_use_are_loaded() {
    let mut bench = Bench::plugged_and_applied(&thing("t", ""));
    assert_eq!(bench.plugin.script().loaded, [""; 0]);
    bench.edit(&(boxed("") + &block("ext_box", "b", "")));
    bench.apply();
    assert_eq!(std::mem::take(&mut bench.plugin.script().loaded), ["ext", "ext_box"]);
    assert_eq!(bench.edit("locals {}").plan().changes.len(), 2);
    assert_eq!(bench.plugin.script().loaded, ["ext", "ext_box"]);
    assert!(Bench::plugged("resource \"ext_box\" \"a\" {}").error().contains("What the ext_box is called."));
    assert!(Bench::plugged(&block("ext_bax", "a", "")).error().contains("did you mean `ext_box`?"));
}

#[test]
fn private_data_goes_from_call_to_call_and_is_not_shown() {
    let mut bench = Bench::plugged_and_applied(&boxed("size = 1"));
    assert_eq!(bench.plugin.calls(), "ask() create(ask)");
    assert_eq!(stored(&bench).private.bytes(), b"create");
    assert!(!format!("{:?}", stored(&bench).private).contains("create"));

    assert!(bench.plan().drift.is_empty());
    bench.plugin.calls();
    bench.apply();
    assert_eq!(bench.plugin.calls(), "read(create) ask(read)");
    assert_eq!(stored(&bench).private.bytes(), b"read");

    bench.edit(&boxed("size = 2"));
    bench.apply();
    assert_eq!(bench.plugin.calls(), "read(read) ask(read) update(ask)");
    bench.edit(&boxed("").replace("name = \"a", "name = \"b"));
    bench.options.skip_refresh = true;
    bench.apply();
    assert_eq!(bench.plugin.calls(), "ask(update) ask() delete(update) create(ask)");
}

#[test]
fn private_data_comes_with_an_intent_an_import_and_terraforms_state() {
    let mut bench = Bench::plugged(&boxed(""));
    bench.plugin.script().failing = vec!["create"];
    assert_eq!(bench.try_apply().errors.len(), 1);
    bench.plugin.calls();
    bench.plan();
    assert_eq!(bench.plugin.calls(), "recover(ask) read(recover) ask(read)");

    let mut bench = Bench::plugged(&(boxed("") + "import {\nto = ext_box.a\nid = \"a\"\n}"));
    let plan = restored(&bench);
    carry_out(&mut bench, &plan);
    assert_eq!((stored(&bench).private.bytes(), stored(&bench).source.is_some()), (&b"read"[..], true));

    let mut bench = Bench::plugged(&boxed("size = [3]"));
    bench.plugin.script().version = 1;
    let terraform = r#"{"version": 4, "resources": [{"type": "ext_box", "name": "a", "provider": "provider[\"acme/ext\"]",
        "instances": [{"schema_version": 0, "private": "dG9mdQ==", "attributes": {"id": "a", "name": "a", "size": 3}}]}]}"#;
    let migration = bench.engine().unwrap().migrate(&bench.memory.state, terraform.as_bytes()).unwrap();
    migration.records.iter().for_each(|record| bench.memory.state.apply(record));
    bench.assert_settled();
    assert_eq!(bench.plugin.calls(), "upgrade(tofu) read(upgrade) ask(read)");
}

#[test]
fn an_older_object_is_upgraded_once_and_a_newer_or_foreign_one_is_refused() {
    let mut bench = applied("size = 3");
    bench.edit(&boxed("size = [3]"));
    bench.plugin.script().version = 1;
    bench.plugin.script().failing = vec!["upgrade"];
    assert!(
        bench.error().contains("cannot upgrade ext_box.a from version 0 of its schema: upgrade broke at (sensitive")
    );
    bench.plugin.script().failing.clear();
    let plan = restored(&bench);
    assert!(!plan.has_changes() && plan.drift.is_empty());
    carry_out(&mut bench, &plan);
    assert_eq!((stored(&bench).schema_version, stored(&bench).attributes.attr("size").items()), (1, &[3.into()][..]));
    bench.assert_settled();
    assert_eq!(bench.plugin.calls(), "read(read) ask(read)");

    bench.plugin.script().version = 0;
    assert!(bench.error().contains("state holds ext_box.a, but it follows version 1 of its schema"));
    bench.edit(&(boxed("") + "terraform {\nrequired_providers {\next = { source = \"example.test/acme/ext\" }\n}\n}"));
    assert!(bench.error().contains("/hashicorp/ext, and `ext` now comes from example.test/acme/ext"));
}

#[test]
fn an_older_intent_is_upgraded_before_it_is_looked_up() {
    let mut bench = Bench::plugged(&boxed("size = 3"));
    bench.plugin.script().failing = vec!["create", "recover"];
    bench.try_apply();
    bench.plugin.calls();
    bench.edit(&boxed("size = [3]"));
    bench.plugin.script().version = 1;
    assert_eq!(bench.try_apply().errors.len(), 1);
    assert_eq!(bench.plugin.calls(), "upgrade(ask) recover(upgrade) ask() recover(ask)");
    assert_eq!(bench.memory.state.intents.values().next().unwrap().object.schema_version, 1);
}

#[test]
fn what_a_failed_creation_left_is_stored_and_then_replaced() {
    let others = thing("user", "value = ext_box.a.id") + "output \"id\" { value = ext_box.a.id }";
    let mut bench = Bench::plugged(&(boxed("size = 5") + &others));
    bench.plugin.script().failing = vec!["create"];
    bench.plugin.script().tells = true;
    let outcome = bench.try_apply();
    assert_eq!(outcome.errors[0].message, "ext_box.a: it was left incomplete: create broke at (sensitive value)");
    assert!(outcome.skipped == 1 && outcome.outputs.is_empty() && bench.memory.state.intents.is_empty());
    assert!(stored(&bench).tainted && stored(&bench).attributes.attr("id").as_str().is_some());

    bench.plugin.script().failing.clear();
    bench.plugin.calls();
    assert_eq!(bench.apply(), "+user");
    assert_eq!(bench.plugin.calls(), "read(create) ask(read) ask() delete(read) create(ask)");
    bench.assert_settled();
}

#[test]
fn a_failed_replacement_that_comes_first_orphans_neither_object() {
    let body = "lifecycle {; create_before_destroy = true; }";
    let mut bench = applied(body);
    bench.options.replace = vec!["ext_box.a".parse().unwrap()];
    bench.plugin.script().failing = vec!["create"];
    bench.plugin.script().tells = true;
    assert_eq!(bench.try_apply().errors.len(), 1);
    assert_eq!(bench.memory.state.objects.len(), 2);
    bench.plugin.script().failing.clear();
    bench.options.replace.clear();
    bench.change(&boxed(body));
    assert_eq!((bench.plugin.calls().matches("delete").count(), bench.memory.state.objects.len()), (2, 1));
}

#[test]
fn what_a_failed_update_left_is_stored_and_then_finished() {
    let mut bench = applied("size = 1");
    bench.edit(&boxed("size = 2"));
    bench.plugin.script().failing = vec!["update"];
    bench.plugin.script().tells = true;
    assert_eq!(bench.try_apply().errors.len(), 1);
    let left = stored(&bench);
    assert!(!left.tainted && left.attributes.attr("size") == &Value::from(0) && left.private.bytes() == b"update");
    assert_eq!(bench.edit(&boxed("size = 0")).plan().changes[0].action, Action::Update);
}

#[test]
fn a_saved_plan_keeps_the_replies_with_their_unknowns_and_asks_only_new_questions() {
    let nest = block("ext_nest", "n", "set {; name = ext_box.a.id; }; set {; name = \"b\"; }");
    let mut bench = Bench::plugged(&(boxed("") + &nest));
    bench.plugin.script().cheat = Some(("ask", |proposed| proposed.with("token", "foreseen")));
    let plan = restored(&bench);
    let after = |at: usize| plan.changes[at].after.clone().unwrap();
    assert!(after(0).attr("id").is_unknown() && after(0).attr("token").as_str() == Some("foreseen"));
    assert_eq!(after(1).attr("set").items().len(), 2);
    assert_eq!(carry_out(&mut bench, &plan), "create(ask) ask() create(ask)");
    bench.assert_settled();
}

#[test]
fn a_reply_may_fail_and_is_sought_again_once_the_settings_are_known() {
    let mut bench = Bench::plugged(&boxed(""));
    bench.plugin.script().failing = vec!["ask"];
    assert!(bench.error().contains("ext_box.a: ask broke"));
    bench.plugin.calls();
    bench.engine().unwrap().validate(&[]).unwrap();

    bench.plugin.script().failing.clear();
    let plan = bench.edit(&(boxed("") + &thing("t", "") + "provider \"ext\" { url = thing.t.id }")).plan();
    assert_eq!(bench.plugin.calls(), "ask()");
    assert_eq!(carry_out(&mut bench, &plan), "ask() create(ask)");
}

#[test]
fn only_a_loose_reply_may_differ_from_the_configuration_and_its_result_from_it() {
    for (call, problem) in [("ask", "it planned `size` differently"), ("create", "`size` is not what was planned")] {
        let mut bench = Bench::plugged(&boxed(""));
        bench.plugin.script().cheat = Some((call, |object| object.with("size", 7)));
        let error = if call == "ask" { bench.error() } else { bench.try_apply().errors[0].message.clone() };
        assert!(error.contains(problem), "{error}");

        let mut bench = Bench::plugged(&boxed(""));
        bench.plugin.script().cheat = Some((call, |object| object.with("size", 7)));
        bench.plugin.script().is_loose = true;
        bench.apply();
        assert_eq!(stored(&bench).attributes.attr("size").as_i64(), Some(7));
    }
}

#[test]
fn the_plugin_moves_an_object_to_another_type_or_it_stays() {
    let moved = |from: &str, to: &str| block(to, "a", "") + &format!("moved {{\nfrom = {from}.a\nto = {to}.a\n}}");
    let mut bench = Bench::plugged_and_applied(&block("ext_nest", "a", ""));
    let id = bench.memory.state.objects.values().next().unwrap().attributes.attr("id").clone();
    bench.edit(&moved("ext_nest", "ext_box")).plugin.calls();
    bench.apply();
    assert_eq!(bench.plugin.calls(), "convert(create) read(convert) ask(read)");
    assert_eq!(stored(&bench).attributes.attr("id"), &id);
    bench.assert_settled();
    assert!(bench.edit(&moved("ext_box", "ext_nest")).error().contains("only a nest becomes a box"));
}
