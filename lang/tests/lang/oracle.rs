//! Replays the answers that `tests/oracle/record` took from OpenTofu.

use kprov_lang::{Diagnostic, Type, Value, parse_expression, parse_file};
use serde_json::{Value as Json, json};

use crate::evaluate;

const EXPRESSIONS: &str = include_str!("../oracle/expressions.jsonl");

fn recorded(lines: &str) -> impl Iterator<Item = Json> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[track_caller]
fn assert_agreed(disagreements: Vec<String>) {
    assert!(disagreements.is_empty(), "{} answers differ:\n{}", disagreements.len(), disagreements.join("\n"));
}

/// A type as Terraform writes it in JSON.
fn type_json(ty: &Type) -> Json {
    match ty {
        Type::Dynamic => json!("dynamic"),
        Type::List(element) => json!(["list", type_json(element)]),
        Type::Set(element) => json!(["set", type_json(element)]),
        Type::Map(element) => json!(["map", type_json(element)]),
        Type::Tuple(items) => json!(["tuple", items.iter().map(type_json).collect::<Json>()]),
        Type::Object(object) => {
            json!(["object", object.attributes.iter().map(|(name, ty)| (&**name, type_json(ty))).collect::<Json>()])
        }
        _ => json!(ty.to_string()),
    }
}

fn encoded(value: &Value) -> String {
    evaluate("jsonencode(v)", &[("v", value.clone())]).unwrap().as_str().unwrap_or("unknown").into()
}

/// Where kprov differs on purpose, with its answer. `docs/reference/language.md` gives the reasons.
const DELIBERATE: &[(&str, &str)] = &[
    ("true ? [null, {a = 1}] : []", "[null, { a = 1 }]"),
    ("false ? [null, {a = 1}] : []", "[]"),
    (r#"true ? [{a = null}, {a = ["x"]}] : []"#, r#"[{ a = null }, { a = ["x"] }]"#),
    ("tolist([{a = 1}, null])", "[{ a = 1 }, null]"),
    ("tolist([{a = null}, {a = [1]}])", "[{ a = null }, { a = [1] }]"),
    (r#"{a = 1}[sensitive("a")]"#, "(sensitive value)"),
    ("[sensitive(1)] == null", "false"),
    ("coalesce([1], [sensitive(2)])", "[1]"),
    ("tostring(-0)", r#""0""#),
    ("1 / 0 > 1", "test:1: division by zero"),
    ("0.1 * 9 == 0.9", "true"),
    (r#"true ? 1 : "a${[][0]}""#, "1"),
    (
        r#"((((false) || (true)) && can(tonumber(("É\n")))) ? [for i, v in (tolist(["a", "1"])) : {a = v, n = i + index(([]), ("b"))}] : ([{a = "x", n = 1}]))"#,
        r#"[{ a = "x", n = 1 }]"#,
    ),
];

fn disagreement(case: &Json) -> Option<String> {
    let expression = case["expression"].as_str().unwrap();
    let ours = evaluate(expression, &[]).and_then(|value| value.resolve());
    let mut answer = match &ours {
        Ok(value) => json!({"expression": expression, "json": encoded(value), "type": type_json(&value.ty())}),
        Err(_) => json!({"expression": expression, "error": true}),
    };
    if ours.as_ref().is_ok_and(|value| value.deep_marks().sensitive) {
        answer["sensitive"] = true.into();
    }
    if let Some((_, wanted)) = DELIBERATE.iter().find(|(known, _)| *known == expression) {
        let shown = ours.map_or_else(|error| error.to_string(), |value| value.to_string());
        return (shown != *wanted || answer == *case)
            .then(|| format!("{expression} gives {shown}, and theirs is {case}"));
    }
    let brief = |answer: &Json| {
        format!("{} {} sensitive={}", answer["json"].as_str().unwrap_or("error"), answer["type"], answer["sensitive"])
    };
    let shown = ours.map_or_else(|error| error.to_string(), |_| brief(&answer));
    (answer != *case).then(|| format!("{expression}\n  ours:   {shown}\n  theirs: {}", brief(case)))
}

#[test]
fn written_expressions_agree() {
    assert_agreed(recorded(EXPRESSIONS).filter_map(|case| disagreement(&case)).collect());
}

#[test]
fn generated_expressions_agree() {
    assert_agreed(recorded(include_str!("../oracle/generated.jsonl")).filter_map(|case| disagreement(&case)).collect());
}

#[test]
fn every_written_expression_is_recorded_and_every_function_is_among_them() {
    let text = include_str!("../oracle/expressions.txt");
    let written: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let answered: Vec<_> = recorded(EXPRESSIONS).map(|case| case["expression"].clone()).collect();
    assert!(answered == written, "run tests/oracle/record expressions");
    let untried: Vec<_> = kprov_lang::function_names().filter(|name| !text.contains(&format!("{name}("))).collect();
    assert_eq!(untried, ["csvinventory"]);
}

#[test]
fn constraints_unknowns_and_printing_agree() {
    let later = Value::object([("id", Value::unknown(Type::String)), ("output", Value::unknown(Type::Dynamic))]);
    let answer = |case: &str| -> Result<Value, Diagnostic> {
        match case.split_once(" <- ") {
            Some((ty, value)) => Ok(evaluate(value, &[])?.convert(&parse_expression("type", ty)?.as_type()?)?),
            None => evaluate(case, &[("later", later.clone())]),
        }
    };
    let differ = |case: Json| {
        let ours =
            answer(case["case"].as_str().unwrap()).map(|value| value.pretty()).map_err(|error| error.to_string());
        (ours.as_deref().ok() != case["printed"].as_str())
            .then(|| format!("{}\n  ours:   {ours:?}\n  theirs: {}", case["case"], case["printed"]))
    };
    assert_agreed(recorded(include_str!("../oracle/console.jsonl")).filter_map(differ).collect());
}

#[test]
fn awkward_syntax_agrees() {
    let differ = |case: Json| {
        let body = parse_file("main.tf", case["file"].as_str().unwrap().as_bytes());
        let ours = body.and_then(|body| body.blocks[0].body.attributes[0].expr.constant());
        let ours = ours.map(|value| encoded(&value)).map_err(|error| error.to_string());
        (ours.as_deref().ok() != case["json"].as_str())
            .then(|| format!("{}\n  ours:   {ours:?}\n  theirs: {}", case["file"], case["json"]))
    };
    assert_agreed(recorded(include_str!("../oracle/syntax.jsonl")).filter_map(differ).collect());
}

#[test]
fn formatting_agrees_and_settles() {
    let tidy = include_str!("../oracle/tidy.hcl");
    for source in [include_str!("../oracle/untidy.hcl"), tidy] {
        let ours = kprov_lang::format("main.tf", source.as_bytes()).unwrap();
        let lines = ours.lines().zip(tidy.lines()).filter(|(ours, theirs)| ours != theirs);
        assert_agreed(lines.map(|(ours, theirs)| format!("  ours:   {ours}\n  theirs: {theirs}")).collect());
        assert_eq!(ours, tidy);
    }
}
