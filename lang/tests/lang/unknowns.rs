//! Unknowns as suspended computations, and the sources that values carry.

use std::collections::BTreeSet;

use kprov_lang::{Kind, Marks, Promise, SourceNode, Sources, Type, Value, parse_expression};

use crate::generator::Generator;
use crate::{assert_says, evaluate, value};

fn from(origin: u32, value: Value) -> Value {
    value.marked(&Marks::from_sources(Sources::leaf(origin)))
}

fn hole(origin: u32, ty: Type) -> (Promise, Value) {
    let promise = Promise::new(origin);
    let hole = from(origin, promise.stand_in(&Value::unknown(ty)));
    (promise, hole)
}

fn sources(value: &Value) -> BTreeSet<u32> {
    let marks = value.deep_marks();
    let (mut open, mut found): (Vec<_>, _) = (marks.sources.root().into_iter().collect(), BTreeSet::new());
    while let Some(node) = open.pop() {
        match &**node {
            SourceNode::Leaf(origin) => drop(found.insert(*origin)),
            SourceNode::Union(parts) => open.extend(parts),
        }
    }
    found
}

/// Only the promises that the planned value names as sources are fulfilled, so this also shows
/// that no dependency is lost.
#[test]
fn resolving_gives_what_evaluating_with_known_values_gives() {
    let mut generator = Generator::new(7, true);
    let mut compared = 0;
    for _ in 0..2500 {
        let text = generator.expression();
        let names: Vec<_> = (0..generator.variables.len()).map(|at| format!("v{at}")).collect();
        let with = |values: &[Value]| {
            evaluate(&text, &names.iter().map(String::as_str).zip(values.to_vec()).collect::<Vec<_>>())
        };
        let known: Vec<_> = generator.variables.iter().map(|constant| value(constant)).collect();
        let Ok(wanted) = with(&known) else { continue };
        let (promises, holes): (Vec<_>, Vec<_>) =
            (0..).zip(&known).map(|(origin, known)| hole(origin, known.ty())).unzip();
        let context = format!("{text} with {:?}", generator.variables);
        let planned = match with(&holes) {
            Ok(planned) => planned,
            // As in Terraform, a failing left operand is reported without waiting for the right one.
            Err(_) if text.contains("&&") || text.contains("||") => continue,
            Err(error) => panic!("{context}: {error}"),
        };
        planned.resolve().unwrap_or_else(|error| panic!("{context}: {error}"));
        sources(&planned).into_iter().for_each(|at| promises[at as usize].fulfil(known[at as usize].clone()));
        let resolved = planned.resolve().unwrap_or_else(|error| panic!("{context}: {error}"));
        assert_eq!(resolved.to_json(), wanted.to_json(), "{context}");
        // An untaken branch is not waited for, so while its type is unknown it has no say in the result's.
        if !text.contains('?') {
            assert_eq!(resolved.ty(), wanted.ty(), "{context}");
        }
        assert!(resolved.deep_marks().sensitive || !wanted.deep_marks().sensitive, "{context}");
        compared += usize::from(!planned.is_wholly_known());
    }
    assert!(compared > 1000, "only {compared} expressions had unknowns");
}

#[test]
fn one_nodes_value_never_depends_on_anothers() {
    let [(first, a), (_, b)] = [1, 2].map(|origin| hole(origin, Type::String));
    let nodes = Value::object([("a", from(1, Value::object([("ip", a)]))), ("b", from(2, Value::object([("ip", b)])))]);
    let reads = [
        "nodes.a.ip",
        "{for name, node in nodes : name => node.ip}.a",
        "(values(nodes)[*].ip)[0]",
        "merge(nodes, {c = 1}).a.ip",
        r#"lookup(tomap(nodes), "a", null).ip"#,
        "element(concat(values(nodes), []), 0).ip",
        "flatten([[for node in nodes : [node.ip]]])[0]",
        "zipmap(keys(nodes), slice(values(nodes), 0, length(nodes))).a.ip",
        r#"try(nodes["c"], nodes).a.ip"#,
        "coalesce(null, nodes).a.ip",
        "(true ? nodes : {}).a.ip",
        "true ? nodes.a.ip : nodes.b.ip",
        "one([nodes]).a.ip",
    ];
    let planned = reads.map(|text| evaluate(text, &[("nodes", nodes.clone())]).unwrap());
    first.fulfil("10.0.0.1".into());
    for (text, planned) in reads.iter().zip(planned) {
        assert!(matches!(planned.kind(), Kind::Unknown(unknown) if unknown.origin() == Some(1)), "{text}");
        assert_eq!(sources(&planned), [1].into(), "{text}");
        assert_eq!(planned.resolve().unwrap(), "10.0.0.1".into(), "{text}");
    }
}

#[test]
fn whatever_decides_a_value_is_among_its_sources() {
    let variables = [("a", from(1, "x".into())), ("b", from(2, "y".into())), ("later", hole(3, Type::Dynamic).1)];
    for (text, wanted) in [
        (r#"a == "x" ? 1 : b"#, &[1][..]),
        ("{x = 1, y = b}[a]", &[1]),
        (r#"length([for v in [1] : v if a == b])"#, &[1, 2]),
        ("keys({(a) = b})", &[1]),
        ("can(tonumber(a))", &[1]),
        ("try({}[a], 0)", &[1]),
        ("coalesce(a, b)", &[1]),
        ("length(toset([a, b]))", &[1, 2]),
        ("later ? a : b", &[1, 2, 3]),
        ("[for v in later : {k = a, other = b}.k]", &[1, 3]),
        ("later[*][a]", &[1, 3]),
    ] {
        assert_eq!(Vec::from_iter(sources(&evaluate(text, &variables).unwrap())), wanted, "{text}");
    }
}

#[test]
fn resolving_computes_only_what_is_needed_and_can_be_tried_again() {
    let [(key, k), (first, a), (_, b)] = [0, 1, 2].map(|origin| hole(origin, Type::String));
    let planned =
        evaluate(r#"{a = upper(a), b = upper(b), bad = tonumber(a)}[k]"#, &[("k", k), ("a", a), ("b", b)]).unwrap();
    key.fulfil("a".into());
    assert!(planned.resolve().unwrap().is_unknown());
    first.fulfil("x".into());
    assert_eq!(planned.resolve().unwrap(), "X".into());
    assert!(Value::unknown(Type::String).resolve().unwrap().is_unknown());
}

#[test]
fn a_failure_that_was_put_off_names_its_place() {
    let (promise, later) = hole(0, Type::Dynamic);
    let planned = ["cidrhost(later, 1)", "later + 1", "later.a", "tonumber(later)", "[for v in later : v]"]
        .map(|text| evaluate(&format!("[\n {text}]"), &[("later", later.clone())]).unwrap());
    let caught = evaluate("try([later[0]], 0)", &[("later", later)]).unwrap();
    promise.fulfil("text".into());
    planned.iter().for_each(|planned| assert_says(&planned.resolve().unwrap_err(), "test:2: "));
    assert_eq!(caught.resolve().unwrap(), 0.into());
}

#[test]
fn conversions_finish_when_their_unknowns_resolve() {
    let (promise, later) = hole(4, Type::Dynamic);
    let variables = [("later", later)];
    let typed = Type::of(
        "object({a = optional(number, 5), b = set(string), c = list(any), d = object({e = optional(bool, true)})})",
    );
    let planned =
        evaluate(r#"{a = later.none, b = ["2", later.n, "1"], c = [1, later.text], d = later}"#, &variables).unwrap();
    let planned = planned.convert(&typed).unwrap();
    assert!(matches!(planned.attr("d").kind(), Kind::Unknown(unknown) if unknown.origin() == Some(4)));
    promise.fulfil(value(r#"{none = null, n = 1, text = "x"}"#));
    let wanted = value(r#"{a = 5, b = toset(["1", "2"]), c = tolist(["1", "x"]), d = {e = true}}"#);
    assert_eq!(planned.resolve().unwrap(), wanted);
}

#[test]
fn a_stand_in_has_a_hole_for_each_unknown() {
    let unknown = || Value::unknown(Type::String);
    let set = Value::set(Type::String, [unknown(), "a".into()]);
    let shape = Value::object([("known", 1.into()), ("list", Value::tuple([unknown().sensitive()])), ("set", set)]);
    let promise = Promise::new(0);
    let planned = promise.stand_in(&shape);
    assert_eq!(planned.to_string(), "{ known = 1, list = [(sensitive value)], set = (known after apply) }");
    promise.fulfil(value(r#"{known = 1, list = ["x"], set = toset(["a"])}"#));
    assert_eq!(planned.resolve().unwrap().to_string(), r#"{ known = 1, list = [(sensitive value)], set = ["a"] }"#);
}

#[test]
fn long_chains_resolve_and_drop_without_overflowing_the_stack() {
    let (step, environment) = (parse_expression("test", "a + b").unwrap(), crate::environment(".".as_ref()));
    let (promise, start) = hole(0, Type::Number);
    let end =
        (1..=20_000).fold(start, |sum, origin| step.evaluate(&[sum, from(origin, 1.into())], &environment).unwrap());
    promise.fulfil(0.into());
    assert_eq!(end.resolve().unwrap(), 20_000.into());
}

#[test]
fn a_large_collection_is_converted_and_resolved_once() {
    let (promise, later) = hole(0, Type::String);
    let big = Value::object((0..1000).map(|n| (n.to_string(), later.clone())));
    promise.fulfil("x".into());
    for text in ["true ? big : {}", "tomap(big)", "big"] {
        let [first, second] = [(); 2].map(|()| evaluate(text, &[("big", big.clone())]).unwrap().resolve().unwrap());
        assert!(std::ptr::eq(first.entries(), second.entries()), "{text}");
    }
}
