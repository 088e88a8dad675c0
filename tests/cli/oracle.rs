//! Actions, outputs and failures, against those that the scripts in `tests/oracle` took from OpenTofu.

use crate::support::*;

const CASES: [&str; 2] = [include_str!("../oracle/edits.txt"), include_str!("../oracle/generated.txt")];

/// What kprov does instead, where docs/guides/terraform.md says that it differs.
const DELIBERATE: [(&str, &str); 6] = [
    ("module.generated_12.terraform_data.r1[0]", "delete,create"),
    ("module.generated_12.terraform_data.r1[1]", "delete,create"),
    ("module.ignore_changes.terraform_data.other_key", "update"),
    ("module.sensitivity.terraform_data.marked", "no-op"),
    ("module.sensitivity.terraform_data.unmarked", "no-op"),
    ("module.unknown_values.terraform_data.not_null", "update"),
];

/// Writes each case as a module, with the lines of one side.
fn unpack(project: &Project, sign: char) {
    let mut calls = String::new();
    for case in CASES.iter().flat_map(|cases| cases.split("=== ").skip(1)) {
        let (name, lines) = case.split_once('\n').unwrap();
        let side: String = lines.split_inclusive('\n').filter_map(|line| line.strip_prefix([' ', sign])).collect();
        project.write(&format!("{name}/main.tf"), side);
        calls += &format!("module \"{name}\" {{ source = \"./{name}\" }}\n");
    }
    project.write("main.tf", calls);
}

/// What the saved plan does to each managed instance.
fn actions(project: &Project) -> BTreeMap<String, String> {
    let plan = project.run(&["show", "-json", "plan"]).ok().json();
    let managed = plan["resource_changes"].as_array().unwrap().iter().filter(|change| change["mode"] == "managed");
    let entry = |change: &Value| {
        let actions: Vec<_> = change["change"]["actions"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
        (change["address"].as_str().unwrap().to_owned(), actions.join(","))
    };
    managed.map(entry).collect()
}

#[test]
fn edits_plan_as_in_opentofu() {
    let project = Project::new("");
    unpack(&project, '-');
    project.apply();
    unpack(&project, '+');
    project.run(&["plan", "-out=plan"]).ok();
    let ours = actions(&project);
    let recorded =
        include_str!("../oracle/actions.txt").lines().filter_map(|line| line.split_once(' ')).chain(DELIBERATE);
    let theirs: BTreeMap<_, _> = recorded.map(|(address, actions)| (address.to_owned(), actions.to_owned())).collect();
    assert!(theirs.len() > 300);
    let addresses: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let differences: Vec<_> = (addresses.into_iter())
        .filter(|address| ours.get(*address) != theirs.get(*address))
        .map(|address| format!("{address}: kprov {:?}, OpenTofu {:?}", ours.get(address), theirs.get(address)))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    project.run(&["apply", "plan"]).ok();
    project.assert_no_changes();
}

/// Plans and applies. Gives the answer as `record-scenarios` writes it, and what was printed last.
fn step(project: &Project, case: &str, flags: &str) -> (Value, String) {
    let plan = project.run(&["plan", "-out=plan"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>());
    if plan.code != Some(0) {
        return (json!({ "case": case, "fails": "plan" }), plan.fails().text());
    }
    let mut actions = actions(project);
    actions.retain(|_, action| action != "no-op");
    let apply = project.run(&["apply", "plan"]);
    if apply.code != Some(0) {
        return (json!({ "case": case, "fails": "apply", "actions": actions }), apply.fails().text());
    }
    let mut outputs = project.run(&["output", "-json"]).ok().json();
    outputs.as_object_mut().unwrap().values_mut().for_each(|output| *output = output["value"].take());
    (json!({ "case": case, "actions": actions, "outputs": outputs }), apply.text())
}

#[test]
fn scenarios_end_as_in_opentofu() {
    let mut ours = Vec::new();
    for case in include_str!("../oracle/scenarios.txt").split("\n=== ").skip(1) {
        let (name, lines) = case.split_once('\n').unwrap();
        let (project, mut file, before) = (Project::new(""), "main.tf", ours.len());
        for line in lines.lines() {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("$", flags) => ours.push(step(&project, name, flags)),
                ("---", next) => {
                    file = next;
                    project.write(file, "");
                }
                _ => project.write(file, project.read(file) + line + "\n"),
            }
        }
        if ours.len() == before {
            ours.push(step(&project, name, ""));
        }
    }
    let recorded = include_str!("../oracle/scenarios.jsonl").lines();
    let theirs: Vec<Value> = recorded.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(ours.len(), theirs.len(), "run tests/oracle/record-scenarios");
    let differences: Vec<_> = (ours.iter().zip(&theirs))
        .filter(|((ours, _), theirs)| ours != *theirs)
        .map(|((ours, printed), theirs)| format!("kprov:    {ours}\nOpenTofu: {theirs}\n{printed}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
