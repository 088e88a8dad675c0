//! Configurations and variables in JSON.

use kprov_lang::{Body, Expr, Type, parse_file};

use crate::{assert_says, evaluate_in, value};

fn argument<'a>(body: &'a Body, name: &str) -> &'a Expr {
    &body.attributes.iter().find(|attribute| &*attribute.name == name).unwrap().expr
}

fn headers(body: &Body) -> Vec<String> {
    body.blocks.iter().map(|block| [std::slice::from_ref(&block.kind), &block.labels[..]].concat().join(" ")).collect()
}

#[test]
fn a_configuration_has_the_languages_blocks_and_then_the_schemas() {
    let text = r#"{
      "//": "a comment",
      "variable": {"v": {"type": "list(string)", "default": ["${kept}"]}},
      "provider": {"aws": [{}, {"alias": "b"}]},
      "resource": {"t": {"a": {
        "count": "${var.n + 1}",
        "tags": {"k${var.n}": "line\n\"${var.n}\"", "big": 123456789012345678901234567890},
        "depends_on": ["t.b"],
        "lifecycle": {"ignore_changes": "all"},
        "disk": [{"size": 1}, {"size": 2, "dynamic": {"part": {"for_each": [], "content": {}}}}],
        "provisioner": [{"file": {}}, {"local-exec": {}}]
      }, "b": {}}}
    }"#;
    let file = parse_file("main.tf.json", text.as_bytes()).unwrap();
    assert_eq!(headers(&file), ["variable v", "provider aws", "provider aws", "resource t a", "resource t b"]);
    assert_eq!(argument(&file.blocks[0].body, "type").as_type().unwrap(), Type::list(Type::String));
    assert_eq!(argument(&file.blocks[0].body, "default").constant().unwrap(), value(r#"["$${kept}"]"#));

    let resource = &file.blocks[3].body;
    let evaluated = |name| evaluate_in(".".as_ref(), argument(resource, name), &[("n", 2.into())]).unwrap();
    assert_eq!(evaluated("count"), 3.into());
    assert_eq!(evaluated("tags"), value(r#"{k2 = "line\n\"2\"", big = 123456789012345678901234567890}"#));
    assert_eq!(argument(resource, "count").references()[0].span.text(), "var.n");
    assert_eq!(argument(resource, "depends_on").as_list().unwrap()[0].references()[0].names.join("."), "t.b");
    assert!(argument(&resource.blocks[0].body, "ignore_changes").as_traversal().is_some());

    let resource = resource.with_json_blocks(|name| (name == "disk").then_some(0)).unwrap();
    assert_eq!(headers(&resource), ["lifecycle", "disk", "disk", "provisioner file", "provisioner local-exec"]);
    assert_eq!(headers(&resource.blocks[2].body), ["dynamic part"]);
    assert!(resource.attributes.iter().all(|attribute| &*attribute.name != "disk"));
}

#[test]
fn strings_in_a_variables_file_are_not_templates() {
    let file = parse_file("prod.tfvars.json", "\u{feff}{\"resource\": {\"a\": \"${b\"}}\r\n".as_bytes()).unwrap();
    assert_eq!(argument(&file, "resource").constant().unwrap(), value(r#"{a = "$${b"}"#));
}

#[test]
fn a_mistake_names_its_line() {
    for (text, words) in [
        ("{\n\"locals\": {},\n}", "main.tf.json:3: invalid JSON: expected a name"),
        ("{\"resource\":\n 1}", "main.tf.json:2: expected a JSON object"),
        ("{\"locals\": {\"a\": 1,\n \"a\": 2}}", "main.tf.json:2: `a` is set twice"),
        ("{\"locals\": {\n\"a\": \"\\n${1 +}\"}}", "main.tf.json:2: expected an expression"),
        ("", "main.tf.json:1: invalid JSON"),
    ] {
        assert_says(&parse_file("main.tf.json", text.as_bytes()).unwrap_err(), words);
    }
}
