//! Taking over a Terraform state.

use crate::support::*;

const PKI: &str = include_str!("../oracle/pki.tfstate.json");
const IMPORT: [&str; 3] = ["state", "import-terraform", "terraform.tfstate"];

/// The pki workload as OpenTofu left it.
fn pki() -> Project {
    let project = Project::copy_of("tests/workloads/pki");
    project.write("pki_override.tf", include_str!("../oracle/pki_override.tf"));
    project.write("terraform.tfstate", PKI);
    let state: Value = serde_json::from_str(PKI).unwrap();
    for instance in state["resources"].as_array().unwrap().iter().flat_map(|r| r["instances"].as_array().unwrap()) {
        if let Some(name) = instance["attributes"]["filename"].as_str() {
            project.write(name, instance["attributes"]["content"].as_str().unwrap());
            if instance["attributes"]["file_permission"] == "0600" {
                fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o600)).unwrap();
            }
        }
    }
    project
}

#[test]
fn opentofus_state_imports_to_an_empty_plan() {
    let project = pki();
    project.apply_fails().says("kprov state import-terraform terraform.tfstate");
    project.run(&["plan", "-out=plan"]).ok();
    project.run(&["apply", "plan"]).fails().says("import-terraform");

    project.run(&IMPORT).ok().says("Adopted 13 objects.").never_says("Left out");
    project.assert_no_changes();
    project.run(&["show"]).ok().says("BEGIN CERTIFICATE").never_says("PRIVATE KEY");
    project.run(&IMPORT).ok().says("Adopted 0 objects.").says("already has it");
    assert_eq!(project.read("terraform.tfstate"), PKI);

    // With no configuration left, only the imported dependencies can give this order.
    project.write("main.tf", "");
    project.write("pki_override.tf", "");
    let printed = project.apply().text();
    let at = |text: &str| printed.find(text).unwrap_or_else(|| panic!("no {text:?} in {printed}"));
    let key = at("tls_private_key.ca: Destruction complete");
    assert!(at("local_file.cert[\"node-0001\"]: Destruction complete") < key);
    assert!(!project.path("out/ca.crt").exists());
    project.apply();
}

fn resource(kind: &str, name: &str, instances: Value) -> Value {
    let provider = "provider[\"terraform.io/builtin/terraform\"]";
    json!({ "mode": "managed", "type": kind, "name": name, "provider": provider, "instances": instances })
}

#[test]
fn secrets_taints_and_deposed_objects_carry_over_and_the_rest_is_listed() {
    let main_tf = r#"
        resource "terraform_data" "secret" { input = { key = sensitive("swordfish") } }
        resource "terraform_data" "broken" { count = 1 }
        resource "null_resource" "plain" {}
        output "names" { value = tolist(["a"]) }
        "#;
    let project = Project::new(main_tf);
    let input = json!({ "value": { "key": "swordfish" }, "type": ["object", { "key": "string" }] });
    let secret = |name| json!([{ "type": "get_attr", "value": name }, { "type": "get_attr", "value": "key" }]);
    let marked = json!([{
        "attributes": { "id": "1", "input": input, "output": input },
        "sensitive_attributes": [secret("input"), secret("output")],
    }]);
    let broken = json!([
        { "index_key": 0, "status": "tainted", "attributes": { "id": "2" } },
        { "index_key": 0, "deposed": "0000aaaa", "attributes": { "id": "3" } },
    ]);
    let resources = [
        resource("terraform_data", "secret", marked),
        resource("terraform_data", "broken", broken),
        resource("null_resource", "plain", json!([{ "attributes": { "id": "4", "triggers": {} } }])),
        resource("acme_widget", "a", json!([{ "attributes": { "id": "5" } }])),
    ];
    let outputs = json!({ "names": { "value": ["a"], "type": ["list", "string"] } });
    // As PowerShell's `>` saves it.
    let text = format!("\u{feff}{}\r\n", json!({ "version": 4, "resources": resources, "outputs": outputs }));
    project.write("terraform.tfstate", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());

    project.run(&IMPORT).ok().says("Adopted 4 objects.").says("acme_widget.a: kprov has no resource type");
    project.run(&["show"]).ok().never_says("swordfish");
    project.plan().says("1 to add, 0 to change, 2 to destroy").never_says("names");
}

#[test]
fn other_files_are_refused_and_an_empty_state_is_no_obstacle() {
    let project = Project::new(r#"resource "terraform_data" "a" {}"#);
    for (text, problem) in [
        ("{\"version\": 4, \"resources\": [", "invalid JSON"),
        ("{\"version\": 3, \"modules\": []}", "older than 0.12"),
        ("{\"encrypted_data\": \"\"}", "encrypted"),
    ] {
        project.write("terraform.tfstate", text);
        project.run(&IMPORT).fails().says(problem);
        project.apply_fails().says("import-terraform");
    }
    project.write("terraform.tfstate", "{\"version\": 4, \"resources\": []}");
    project.apply();
}
