//! Workspaces, and the outputs of other states.

use crate::support::*;

#[test]
fn each_local_workspace_has_a_state_of_its_own() {
    backends::keeps_workspaces_apart("");
}

#[test]
fn so_has_each_on_an_http_server_whose_addresses_name_it() {
    let server = StateServer::start();
    let backend = StateServer::backend(server.port);
    backends::project(&backend).run(&["workspace", "new", "a"]).fails().says("put {workspace} in all three addresses");
    backends::keeps_workspaces_apart(&backend.replace("/state", "/{workspace}/state"));
}

#[test]
fn a_saved_plan_and_a_migration_keep_to_their_workspaces() {
    let project = Project::new("terraform {}\nresource \"terraform_data\" \"a\" { input = terraform.workspace }");
    project.write("terraform.tfstate.d/prod/terraform.tfstate", "{");
    project.write(".terraform/environment", "prod");
    project.apply_fails().says("import-terraform terraform.tfstate.d/prod/terraform.tfstate");
    project.run(&["workspace", "select", "-or-create", "prod"]).ok();
    project.apply_fails().says("import-terraform terraform.tfstate.d/prod/terraform.tfstate");
    project.shell("rm -r terraform.tfstate.d");
    project.run(&["plan", "-out=plan"]).ok().says("Workspace: prod");
    project.run(&["workspace", "select", "default"]).ok();
    project.run(&["apply", "plan"]).ok();
    assert!(project.state().is_empty());

    project.change("terraform {}", "terraform {\nbackend \"local\" { path = \"elsewhere/state\" }\n}");
    project.run(&["workspace", "list"]).fails().says("-migrate-state");
    project.run(&["init", "-migrate-state"]).ok().says("elsewhere/state.d/prod/state");
    project.run(&["workspace", "select", "prod"]).ok();
    project.assert_no_changes();

    project.change("path = \"elsewhere/state\"", "\npath = \"elsewhere/state\"\nworkspace_dir = \"others\"\n");
    project.plan_fails().says("where it keeps workspaces");
    project.run(&["init", "-migrate-state"]).ok();
    project.assert_no_changes();
}

#[test]
fn remote_state_reads_either_tools_file_and_keeps_its_secrets() {
    let project = Project::new(
        r#"
data "terraform_remote_state" "net" {
  backend  = "local"
  config   = { path = "net/state" }
  defaults = { extra = "given", zone = "unused" }
}
output "seen" { value = "${data.terraform_remote_state.net.outputs.zone} ${data.terraform_remote_state.net.outputs.extra}" }
resource "terraform_data" "a" { input = data.terraform_remote_state.net.outputs.key }
"#,
    );
    project.plan_fails().says("there is no state at").says("/net/state").says("main.tf:2");
    assert!(!project.path("net").exists());
    let outputs = json!({ "zone": { "value": "theirs", "type": "string" }, "key": { "value": SECRET, "type": "string", "sensitive": true } });
    project.write("net/state", json!({ "version": 4, "serial": 1, "outputs": outputs, "resources": [] }).to_string());
    project.plan().says("theirs given").never_says(SECRET);

    let other = Project::applied(&format!(
        "output \"zone\" {{ value = \"ours\" }}\noutput \"key\" {{\nvalue = \"{SECRET}\"\nsensitive = true\n}}"
    ));
    project
        .change("net/state", other.path("kprov.state").to_str().unwrap())
        .plan()
        .says("ours given")
        .never_says(SECRET);
    other.write("kprov.state", &other.read("kprov.state")[..90]);
    project.plan_fails().says("cannot read the state");
    project.change("\"local\"", "\"gcs\"").plan_fails().says("no `gcs` backend");
}
