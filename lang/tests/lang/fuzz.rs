//! Seeded mutations of real input. Whatever comes of one, nothing panics and every error renders.
//!
//! For a longer run, set `KPROV_FUZZ_ROUNDS`, and `KPROV_FUZZ_SEED` for other inputs.

use fastrand::Rng;
use kprov_lang::{Body, Diagnostic, Value, format, function_names, parse_file};

use crate::{evaluate, evaluate_in};

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "\"", "\\", "${", "%{", "~", "}", "{", "[", "]", "(", ")", "$", "%", "\n", "\r\n", "\r", " ", "<<E\n", "<<-E\n", "\nE\n", "#", "/*", "*/",
    "for", " in ", " if ", "else", "endif", "endfor", "=", "=>", ":", "::", "?", ",", ".", "...", "*", "-", "!", "0", "1e9", "é", "😀", "\u{feff}", "\0",
];

fn fuzz(mut round: impl FnMut(&mut Rng)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(setting("KPROV_FUZZ_SEED", 1));
    (0..setting("KPROV_FUZZ_ROUNDS", 4000)).for_each(|_| round(&mut random));
}

fn mutated(random: &mut Rng, text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..3));
        text.replace_range(start..end, if random.u8(..4) == 0 { "" } else { random.choice(FRAGMENTS).unwrap() });
    }
    text
}

fn checked<T>(input: &str, action: impl FnOnce() -> Result<T, Diagnostic>) -> Option<T> {
    let action = || {
        action().inspect_err(|error| assert!(error.span.is_some() && !error.render(true).is_empty(), "{error}")).ok()
    };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(action)).unwrap_or_else(|_| panic!("failed on {input:?}"))
}

fn values(source: &str, body: &Body) -> Vec<Option<Value>> {
    let own =
        body.attributes.iter().map(|attribute| checked(source, || evaluate_in(".".as_ref(), &attribute.expr, &[])));
    own.chain(body.blocks.iter().flat_map(|block| values(source, &block.body))).collect()
}

#[test]
fn the_parser_survives_and_formatting_keeps_the_meaning() {
    let file = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["file"].as_str().unwrap().to_owned();
    let corpus: Vec<_> = include_str!("../oracle/syntax.jsonl").lines().map(file).collect();
    fuzz(|random| {
        let original = random.choice(&corpus).unwrap();
        let source = mutated(random, original);
        let Some(body) = checked(&source, || parse_file("main.tf", source.as_bytes())) else { return };
        let tidy = checked(&source, || format("main.tf", source.as_bytes())).unwrap();
        let again = parse_file("main.tf", tidy.as_bytes())
            .unwrap_or_else(|error| panic!("{source:?} became {tidy:?}: {error}"));
        assert_eq!(values(&source, &body), values(&tidy, &again), "{source:?} became {tidy:?}");
    });
}

#[test]
fn earlier_findings_stay_fixed() {
    assert_eq!(format("main.tf", b"x = a.0 .1\n").unwrap(), "x = a.0. 1\n");
    for text in ["tobool(uuid())", "coalesce([uuid(), 1], toset([1]))"] {
        assert_eq!(checked(text, || evaluate(text, &[])?.resolve()), None);
    }
}

#[test]
fn the_template_reader_survives() {
    fuzz(|random| {
        let text = mutated(random, include_str!("../oracle/files/peers.tftpl"));
        checked(&text, || {
            evaluate("templatestring(text, {peers = {a = 1}, extra = {name = 2}})", &[("text", text.as_str().into())])
        });
    });
}

#[test]
fn the_json_reader_survives() {
    let original =
        r#"{"resource": {"t": {"n": [{"a": ["${1 + 1}\né", -1.5e3], "depends_on": ["a.b"], "disk": {"b": null}}]}}}"#;
    fuzz(|random| {
        let source = mutated(random, original);
        let Some(body) = checked(&source, || parse_file("main.tf.json", source.as_bytes())) else { return };
        values(&source, &body);
        for block in &body.blocks {
            checked(&source, || block.body.with_json_blocks(|name| Some(name.len() % 2)));
        }
    });
}

/// These reach outside the test's own files, or are slow on purpose.
fn is_unsuitable(text: &str) -> bool {
    text.contains("file") || text.contains("bcrypt")
}

#[test]
fn functions_survive_damaged_arguments() {
    let cases = include_str!("../oracle/expressions.txt").lines();
    let corpus: Vec<_> = cases.filter(|line| line.contains("(\"") && !is_unsuitable(line)).collect();
    fuzz(|random| {
        let original = random.choice(&corpus).unwrap();
        let text = mutated(random, original);
        checked(&text, || evaluate(&text, &[]));
    });
}

#[test]
fn functions_survive_any_arguments() {
    #[rustfmt::skip]
    const ARGUMENTS: &[&str] = &[
        "null", "true", "0", "-1", "2", "0.5", "9223372036854775807", "-9223372036854775808", "1e400", "\"\"", "\"é%\"", "\"/(/\"",
        "\"::/0\"", "\"9999-12-31T23:59:59Z\"", "\"1h\"", "[]", "[null]", "[1, \"a\"]", "[[]]", "toset([1])", "{}", "{a = null}",
        "tomap({a = [1]})", "tolist(null)", "uuid()", "[uuid(), 1]", "toset([uuid(), 1])", "jsondecode(\"[${length(uuid())}]\")",
    ];
    let names: Vec<_> = function_names().filter(|name| !is_unsuitable(name)).collect();
    fuzz(|random| {
        let arguments: Vec<_> = (0..random.usize(1..4)).map(|_| *random.choice(ARGUMENTS).unwrap()).collect();
        let text = format!("{}({})", random.choice(&names).unwrap(), arguments.join(", "));
        checked(&text, || evaluate(&text, &[])?.resolve());
    });
}
