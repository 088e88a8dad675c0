//! Input past a limit is refused with its place, and input within it fits the stack.

use kprov_lang::limits::{FILE_BYTES, NESTING};
use kprov_lang::{Value, parse_file};

use crate::{assert_says, evaluate, value};

#[track_caller]
fn assert_refused(text: &str, variables: &[(&str, Value)]) {
    let error = evaluate(text, variables).unwrap_err();
    assert_says(&error, "past the limit");
    assert!(error.span.is_some() && error.render(false).len() < 4000, "{error}");
}

#[test]
fn deep_nesting_is_refused() {
    let times = 100_000;
    let brackets = [("[", "]"), ("(", ")"), ("{a=", "}"), ("\"${", "}\"")];
    let operators = [("-", ""), ("!", ""), ("true ? 1 : ", ""), ("1 + ", ""), ("", "[*]")];
    for (open, close) in brackets.into_iter().chain(operators) {
        assert_refused(&format!("{}1{}", open.repeat(times), close.repeat(times)), &[]);
    }
    assert_refused(&format!("\"{}\"", "%{ if true }".repeat(times)), &[]);
    for function in ["jsondecode", "yamldecode"] {
        let error = evaluate(&format!("{function}(text)"), &[("text", "[".repeat(times).into())]).unwrap_err();
        assert_says(&error, "limit");
    }
    let error = parse_file("main.tf", "a {\n".repeat(times).as_bytes()).unwrap_err();
    assert_says(&error, "main.tf:61: this is past the limit");
    assert_says(&parse_file("main.tf.json", "[".repeat(times).as_bytes()).unwrap_err(), "past the limit");
}

#[test]
fn nesting_up_to_the_limit_works() {
    for (open, close, times) in
        [("[", "][0]", NESTING), ("{a=", "}.a", NESTING), ("abs(", ")", NESTING), ("\"${", "}\"", NESTING / 2)]
    {
        assert_eq!(value(&format!("{}1{}", open.repeat(times), close.repeat(times))), 1.into());
    }
}

#[test]
fn large_results_are_refused_before_they_are_built() {
    for text in [
        "setproduct(range(1000), range(1000), range(1000))",
        "range(1000000000)",
        "try(range(1000000000), [])",
        r#"format("%999999999999999999999s", "")"#,
        r#"format("%.1000000000f", 1)"#,
        r#"indent(1000000000, "\n")"#,
        r#"replace(format("%100000s", ""), " ", format("%100000s", ""))"#,
        r#"join(format("%1000000s", ""), range(1000))"#,
        r#"split("", format("%1000002s", ""))"#,
        "1e999999999",
        "1e4000 * 1e4000",
        r#"tonumber("1e-99999")"#,
        r#"bcrypt("a", 31)"#,
        r#"[for row in [range(1000)] : [for grid in [[for _ in row : row]] : [for _ in row : grid]]]"#,
        r#"[for big in [format("%2000000s", "")] : [for _ in range(1000) : big]]"#,
    ] {
        assert_refused(text, &[]);
    }
    let many = Value::tuple(vec![Value::null(); 5_000_001]);
    assert_refused("[for _ in many : 1 if false]", &[("many", many)]);
}

#[test]
fn a_value_cannot_grow_without_end_one_step_at_a_time() {
    for (step, first) in [("[v]", "1"), ("[v, v]", "1"), ("v * v", "2")] {
        let grown = (0..200).try_fold(value(first), |last, _| evaluate(step, &[("v", last)]));
        assert_says(&grown.unwrap_err(), "past the limit");
    }
    let laughs: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    assert_refused("yamldecode(text)", &[("text", format!("a0: &a0 x\n{laughs}").into())]);
    assert_refused("templatestring(text, {text = text})", &[("text", "${templatestring(text, {text = text})}".into())]);
}

#[test]
fn a_large_file_is_refused_but_can_be_hashed() {
    let error = parse_file("main.tf", &vec![b' '; FILE_BYTES + 1]).unwrap_err();
    assert_says(&error, "the size of main.tf is past the limit");
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(FILE_BYTES as u64 + 1).unwrap();
    let path = [("path", file.path().to_str().into())];
    assert_refused("file(path)", &path);
    assert_eq!(evaluate("length(filemd5(path))", &path).unwrap(), 32.into());
}

#[test]
fn what_might_never_end_is_not_read() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("socket");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert_says(&evaluate("file(path)", &[("path", socket.to_str().into())]).unwrap_err(), "not a regular file");
}
