//! Files, references, and what is said about mistakes.

use kprov_lang::{Step, Type, Value, parse_expression, parse_file};

use crate::{assert_says, evaluate};

#[test]
fn references_are_distinct_free_and_from_every_branch() {
    let text = r#"[for var in var.a : var.hidden if x ? data.t.n.id[local.i] : "${module.m[k].out}${module.m.other}%{ for k in [] }${k}%{ endfor }"][var.a]"#;
    let expr = parse_expression("test", text).unwrap();
    let mut found: Vec<_> =
        expr.references().iter().map(|r| (r.span.text(), r.names.join("."), r.then.as_deref())).collect();
    found.sort();
    let wanted = [
        ("data.t.n", None),
        ("k", None),
        ("local.i", None),
        ("module.m", Some("other")),
        ("module.m", Some("out")),
        ("var.a", None),
        ("x", None),
    ];
    assert_eq!(found, wanted.map(|(name, then)| (name, name.to_string(), then)));
}

#[test]
fn parts_of_a_literal_have_their_own_references() {
    let expr = parse_expression("test", r#"[var.a, "${var.b}-${var.a}", {k = var.c, aws.east = 1}]"#).unwrap();
    let list = expr.as_list().unwrap();
    assert_eq!(list.iter().map(|item| item.references().len()).collect::<Vec<_>>(), [1, 2, 2]);
    let variables = [("a", Value::from("A")), ("b", Value::from("B"))];
    assert_eq!(crate::evaluate_in(".".as_ref(), &list[1], &variables).unwrap(), "B-A".into());
    let pairs = list[2].as_pairs().unwrap();
    assert_eq!(pairs[0].0.constant().unwrap(), "k".into());
    assert_eq!(pairs[1].0.as_traversal().unwrap(), ["aws", "east"].map(|name| (false, Step::Key(name.into()))));
}

#[test]
fn a_traversal_has_only_constant_steps() {
    let steps = |text| parse_expression("test", text).unwrap().as_traversal();
    let key = |name: &str| Step::Key(name.into());
    let wanted = [(false, key("a")), (false, key("b")), (true, Step::Index(10)), (true, key("k")), (false, key("c"))];
    assert_eq!(steps(r#"a.b[10]["k"].c"#).unwrap(), wanted);
    assert!(["a[b]", "a[*]", "a[-1]", "f(a)", "\"a\""].into_iter().all(|text| steps(text).is_none()));
}

#[test]
fn a_type_prints_as_it_is_written() {
    let text = "map(object({ a = optional(list(any)), b = optional(set(number), [1]), c = tuple([bool, string]) }))";
    assert_eq!(Type::of(text).to_string(), text);
}

#[test]
fn a_syntax_error_names_its_line_and_what_is_wrong() {
    for (source, words) in [
        ("a = 1\nb = \"open\nc = 2", "main.tf:2: this string has no closing quote"),
        ("a {\n  b = [1, 2\n}", "main.tf:3: this `}` matches no opening bracket"),
        ("\n\na {\n b = 1\n", "main.tf:3: this `{` is never closed"),
        ("a = <<EOT\ntext\n", "main.tf:1: this heredoc never ends (end it with `EOT`"),
        ("a = 1\na = 2", "main.tf:2: `a` is set twice"),
        ("a = [\n1\n2]", "main.tf:3: expected a comma or a closing bracket, found a number"),
        ("a = {\n b = 1 c = 2 }", "main.tf:2: expected a comma or a closing bracket, found `c`"),
        ("a = {\n b\n}", "main.tf:2: expected `=` and a value"),
        ("a =\nb = 1", "main.tf:1: expected an expression, found the end of the line"),
        ("a = f()\n  ? 1 : 2", "main.tf:2: an expression can't go on past the end of its line"),
        ("a = 'text'", "strings take plain double quotes"),
        ("a = \"C:\\dir\"", "this is not an escape sequence"),
        ("a = <<E\n\n${1 +}\nE\n", "main.tf:3: expected an expression"),
        ("a = \"%{ if x }\"", "this `if` has no `%{ endif }`"),
        ("a = \"%{ for x in y }%{ endif }\"", "expected `endfor`"),
        ("a = \"${}\"", "expected an expression"),
        ("a = { for = 1 }", "put it in quotes"),
        ("a \"${b}\" {}", "label can't hold a template"),
        ("é = 1\nb = é é", "main.tf:2: expected a new line, found `é`"),
    ] {
        assert_says(&parse_file("main.tf", source.as_bytes()).unwrap_err(), words);
    }
    assert_says(&parse_file("main.tf", b"a = 1\nb = \"\xe9\"").unwrap_err(), "main.tf:2: this is not valid UTF-8");
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let text = "\u{feff}# note\r\na \"é\" b {\r\n  c = { d = 1 # one\r\n e = 2 }\r\n}\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let block = parse_file("main.tf", &bytes).unwrap().blocks.remove(0);
        assert_eq!((block.span.text(), block.span.line(), block.labels.join(" ")), ("a \"é\" b", 2, "é b".into()));
        assert_eq!(block.body.attributes[0].expr.constant().unwrap().to_string(), "{ d = 1, e = 2 }");
    }
    let error = parse_file("main.tf", b"# note\ra = 1\r").unwrap_err();
    assert_eq!(error.help.as_deref(), Some("save the file with LF or CRLF line endings"));
}

#[test]
fn an_error_shows_its_source_line_and_a_near_name() {
    let error = evaluate("[\n  1,\n  uper(\"a\"),\n]", &[]).unwrap_err();
    let wanted = "error: there is no function `uper`\n --> test:3:3\n  |\n3 |   uper(\"a\"),\n  |   ^^^^\n  |\n  = help: did you mean `upper`?";
    assert_eq!(error.render(false), wanted);
    assert_says(&evaluate("{address = 1}.adress", &[]).unwrap_err(), "did you mean `address`?");
    assert_eq!(evaluate("1 + 2 * [] - 3", &[]).unwrap_err().span.as_ref().unwrap().text(), "[]");
}
