//! Every input of a built-in module says what a change to it does, and the manual lists the flags that are fixed.

use crate::support::*;

#[test]
fn every_input_of_every_module_has_a_class() {
    let (mut inputs, mut unclassed) = (0, Vec::new());
    for (path, bytes) in kprov_cluster::registry().modules.iter().filter(|(path, _)| path.ends_with(".tf")) {
        for block in kprov_lang::parse_file(path, bytes).unwrap().blocks.iter().filter(|it| &*it.kind == "variable") {
            inputs += 1;
            if !block.body.attributes.iter().any(|argument| &*argument.name == "change") {
                unclassed.push(format!("{path}: {}", block.labels[0]));
            }
        }
    }
    assert!(
        inputs > 100 && unclassed.is_empty(),
        "add `change = \"in-place\"`, `\"rolling\"` or `\"fixed\"` to {unclassed:#?}"
    );
}

#[test]
fn the_manual_lists_the_fixed_flags() {
    let source = fs::read(checkout().join("templates/parts/kubernetes/fixed.tf")).unwrap();
    let locals = &kprov_lang::parse_file("fixed.tf", &source).unwrap().blocks[0].body.attributes;
    let local = |name: &str| locals.iter().find(|local| &*local.name == name).unwrap().expr.constant().unwrap();
    let cell = |names: &kprov_lang::Value| {
        let names: Vec<_> = names.items().iter().map(|name| format!(" `{}`", name.as_str().unwrap())).collect();
        names.join(",")
    };
    let (fixed, reserved) = (local("fixed_flags"), local("reserved_flags"));
    let programs = fixed
        .entries()
        .iter()
        .map(|(program, flags)| format!("| {program} |{} |{} |", cell(flags), cell(reserved.attr(program))));
    let manual = fs::read_to_string(checkout().join("docs/concepts/changes.md")).unwrap();
    for row in programs.chain([format!("| kubelet_config |{} | |", cell(&local("fixed_kubelet_fields")))]) {
        assert!(manual.lines().any(|line| line == row), "docs/concepts/changes.md lacks the row:\n{row}");
    }
}
