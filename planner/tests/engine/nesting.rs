//! Every way in which a schema nests objects, as blocks and as arguments.

use kprov_lang::{Step, Value, display_path};
use kprov_planner::Action;

use crate::bench::{Bench, block, thing};

const SEVERAL: [&str; 6] = ["list", "set", "map", "list_arg", "set_arg", "map_arg"];

fn every() -> impl Iterator<Item = &'static str> {
    SEVERAL.into_iter().chain(["single", "group", "single_arg"])
}

fn nest(body: &str) -> String {
    block("ext_nest", "n", body)
}

/// Objects with these bodies in the attribute `name`. A map's keys are `k0`, `k1` and so on.
fn holding(name: &str, bodies: &[&str]) -> String {
    let each = |write: &dyn Fn(usize, &str) -> String| -> String {
        bodies.iter().enumerate().map(|(at, body)| write(at, body)).collect()
    };
    match name {
        "map" => each(&|at, body| format!("map \"k{at}\" {{; {body}; }}; ")),
        "map_arg" => format!("map_arg = {{; {} }}", each(&|at, body| format!("k{at} = {{; {body}; }}; "))),
        "list_arg" | "set_arg" => format!("{name} = [{}]", each(&|_, body| format!("{{; {body}; }},"))),
        "single_arg" | "chosen" => each(&|_, body| format!("{name} = {{; {body}; }}")),
        _ => each(&|_, body| format!("{name} {{; {body}; }}; ")),
    }
}

fn one(name: &str, body: &str) -> String {
    nest(&holding(name, &[body]))
}

fn after(bench: &Bench, name: &str) -> Value {
    let plan = bench.plan();
    let change = plan.changes.iter().find(|change| &*change.object.address.kind == "ext_nest");
    change.unwrap().after.as_ref().unwrap().attr(name).clone()
}

fn objects(value: &Value) -> Vec<Value> {
    if value.get("name").is_some() { vec![value.clone()] } else { value.children().cloned().collect() }
}

#[test]
fn what_is_left_out_is_null_or_empty_but_a_group_is_there() {
    let bench = Bench::plugged_and_applied(&(nest("size = length(thing.t.id)") + &thing("t", "")));
    bench.assert_settled();
    for name in ["single", "single_arg", "list_arg", "set_arg", "map_arg"] {
        assert!(after(&bench, name).is_null(), "{name}");
    }
    for name in ["list", "set", "map"] {
        assert!(!after(&bench, name).is_null() && objects(&after(&bench, name)).is_empty(), "{name}");
    }
    let group = after(&bench, "group");
    assert!(group.attr("name").is_null() && group.attr("id").as_str().is_some());
}

#[test]
fn mistakes_inside_are_refused() {
    for name in every() {
        for (body, expected) in [
            ("zone = 1", "`name`"),
            ("name = null", "`name` must not be null"),
            ("name = 1; zome = 1", "did you mean `zone`?"),
            ("name = 1; id = 1", "`id` is decided by the provider"),
            ("name = 1; mode = \"c\"", "use one of a, b"),
        ] {
            let error = Bench::plugged(&one(name, body)).engine().unwrap().validate(&[]).unwrap_err().to_string();
            assert!(error.contains(expected) && error.contains("main.tf"), "{name}: {error}");
        }
    }
    let dynamic =
        |name, labels| format!("dynamic \"{name}\" {{; for_each = [1, 2]; {labels}; content {{; name = 1; }}; }}");
    for (body, expected) in [
        (holding("single", &["name = 1"; 2]), "at most 1 `single` block"),
        (dynamic("group", ""), "at most 1 `group` block"),
        ("map {; name = 1; }".into(), "a `map` block takes one label"),
        (dynamic("map", ""), "a `map` block takes one label"),
        (holding("map", &["name = 1"]).repeat(2), "two `map` blocks have the label \"k0\""),
        (dynamic("map", "labels = [sensitive(\"x\")]"), "two `map` blocks have the label (sensitive"),
        (dynamic("map", "labels = []"), "`labels` must be a list of one string"),
        (dynamic("list", "labels = []"), "has no argument `labels`"),
        ("list_arg {; name = 1; }".into(), "`list_arg` is an argument"),
        ("single_arg = sensitive({ name = 1, mode = \"c\" })".into(), "`mode` cannot be (sensitive"),
    ] {
        let error = Bench::plugged(&nest(&body)).error();
        assert!(error.contains(expected), "{body}: {error}");
    }
}

#[test]
fn computed_attributes_stay_with_their_objects() {
    for name in SEVERAL {
        let mut bench =
            Bench::plugged_and_applied(&nest(&holding(name, &["name = \"m\"", "name = \"m\"; mode = \"a\""])));
        bench.assert_settled();
        let old = objects(&after(&bench, name));
        let config = nest(&holding(name, &["name = \"m\"", "name = \"m\"; mode = \"a\"", "name = \"a\""]));
        bench.edit(&config);
        let new = objects(&after(&bench, name));
        assert!(new.len() == 3 && old.iter().all(|old| new.contains(old)), "{name}: {new:?}");
        assert_eq!(new.iter().filter(|object| object.attr("id").is_unknown()).count(), 1, "{name}");
        bench.change(&config);
    }
    let mut bench = Bench::plugged_and_applied(&one("chosen", "name = 1"));
    bench.edit(&nest(""));
    assert!(after(&bench, "chosen").is_null(), "what was written is not kept as if it were computed");
    bench.change(&nest(""));
}

#[test]
fn only_what_forces_a_replacement_does() {
    let paths = ["list[0].zone", "set", "map.k0.zone", "list_arg[0].zone", "set_arg", "map_arg.k0.zone"];
    for (name, path) in every().zip(paths.into_iter().chain(["single.zone", "group.zone", "single_arg.zone"])) {
        let bench = Bench::plugged_and_applied(&one(name, "name = 1; zone = 1"));
        assert_eq!(bench.edit(&one(name, "name = 2; zone = 1")).plan().changes[0].action, Action::Update, "{name}");
        for config in [one(name, "name = 1; zone = 2"), nest("")] {
            bench.edit(&config);
            let found: Vec<_> = bench.plan().changes[0].replace_paths.iter().map(|path| display_path(path)).collect();
            assert_eq!(found, [format!(".{path}")]);
        }
    }
}

#[test]
fn changes_can_be_ignored_whole_or_in_part() {
    let parts = ["list[0].zone", "map[\"k0\"].zone", "map[\"k0\"]", "map_arg.k0.zone", "single.zone", "group.zone"];
    for path in every().chain(parts) {
        let name = path.split(['[', '.']).next().unwrap();
        let bench = Bench::plugged_and_applied(&one(name, "name = 1; zone = 1"));
        let ignoring = format!("; lifecycle {{; ignore_changes = [{path}]; }}");
        bench.edit(&nest(&(holding(name, &["name = 1; zone = 2"]) + &ignoring))).assert_settled();
    }
}

#[test]
fn a_sensitive_attribute_hides_itself_or_its_whole_set() {
    for name in every() {
        let bench = Bench::plugged_and_applied(&one(name, "name = 1; secret = \"hunter2\""));
        let paths = bench.memory.state.objects.values().next().unwrap().attributes.attr(name).sensitive_paths();
        let last = (!name.starts_with("set")).then(|| Step::Key("secret".into()));
        assert!(paths.len() == 1 && paths[0].last() == last.as_ref(), "{name}: {paths:?}");
        assert!(!after(&bench, name).to_string().contains("hunter2"));
    }
}

#[test]
fn unknowns_and_dynamic_blocks_wait_for_apply() {
    let dynamic = |name: &str, for_each| {
        let labels = if name == "map" { "labels = [map.value]" } else { "" };
        format!("dynamic \"{name}\" {{; for_each = {for_each}; {labels}; content {{; name = {name}.value; }}; }}")
    };
    let blocks = ["single", "group", "list", "set", "map"].into_iter();
    let blocks =
        blocks.flat_map(|name| ["[thing.t.id]", "split(\",\", thing.t.id)"].map(|all| (name, dynamic(name, all))));
    let whole = ("list_arg", "list_arg = [for id in split(\",\", thing.t.id) : { name = id }]".to_owned());
    for (name, body) in every().map(|name| (name, holding(name, &["name = thing.t.id"]))).chain(blocks).chain([whole]) {
        let bench = Bench::plugged_and_applied(&(nest(&body) + &thing("t", "")));
        bench.assert_settled();
        let found = objects(&after(&bench, name));
        assert!(found[0].attr("name").as_str() == Some("t-1") && found[0].attr("id").as_str().is_some(), "{body}");
    }
}

#[test]
fn json_means_what_the_native_syntax_does() {
    let blocks = ["single", "group", "set", "map", "map_arg"].map(|name| holding(name, &["name = \"x\""]));
    let bench = Bench::plugged_and_applied(&nest(&(blocks.concat() + "; map \"y\" {; name = \"y\"; }")));
    bench.edit("");
    let json = r#"{"resource": {"ext_nest": {"n": {
        "name": "n", "single": {"name": "x"}, "group": {"name": "x"}, "set": [{"name": "x"}],
        "map": {"k0": {"name": "x"}}, "map_arg": {"k0": {"name": "x"}},
        "dynamic": {"map": {"for_each": ["y"], "labels": ["${map.value}"], "content": {"name": "${map.value}"}}}
    }}}}"#;
    bench.write("main.tf.json", json);
    bench.assert_settled();
}

#[test]
fn blocks_with_an_attribute_of_any_type_may_differ() {
    let bench =
        Bench::plugged_and_applied(&(nest(&holding("loose", &["any = [thing.t.id]", "any = 1"])) + &thing("t", "")));
    bench.assert_settled();
    assert_eq!(after(&bench, "loose").items()[1].attr("any"), &Value::from(1));
}

#[test]
fn a_provider_is_held_to_its_word_inside_them() {
    fn rename(value: &Value) -> Value {
        value.map_children(|_, child| if child.as_str() == Some("mine") { "other".into() } else { rename(child) })
    }
    for name in every() {
        let mut bench = Bench::plugged(&one(name, "name = \"mine\""));
        bench.plugin.script().cheat = Some(("ask", rename));
        assert!(bench.error().contains(&format!("it planned `{name}` differently from the configuration")), "{name}");
        bench.plugin.script().cheat = Some(("create", rename));
        assert!(bench.try_apply().errors[0].message.contains("is not what was planned"), "{name}");
    }
    let bench = Bench::plugged(&one("list", "name = 1"));
    bench.plugin.script().cheat = Some(("ask", |proposed| proposed.with("list", Value::tuple([]))));
    assert!(bench.error().contains("it planned `list` differently"));
    bench.plugin.script().cheat = Some(("ask", |proposed| proposed.with("single", "text")));
    assert!(bench.error().contains("`single` has the wrong type"));
}
