//! Plans that one job saves and another applies.

use crate::support::*;

const NOTE: &str = r#"
variable "text" {}
resource "local_file" "note" {
  filename = "note.txt"
  content  = "${var.text} ${file("suffix.txt")}"
}
output "name" { value = local_file.note.filename }
"#;

fn planned() -> Project {
    let project = Project::new(NOTE).with("suffix.txt", "reviewed");
    project.run(&["plan", "-out=saved", "-var=text=as"]).ok();
    project
}

#[test]
fn later_edits_do_not_change_what_runs() {
    let project = planned().env("TF_VAR_text", "not").with("main.tf", "not even HCL");
    project.write("suffix.txt", "edited");
    project.run(&["apply", "-var=text=not", "saved"]).fails();
    project.run(&["apply", "-input=false", "-parallelism=1", "saved"]).ok().says("1 added");
    assert_eq!(project.read("note.txt"), "as reviewed");
    project.run(&["apply", "saved"]).fails().says("stale");
}

#[test]
fn a_plan_for_another_state_or_a_damaged_one_is_refused() {
    let project = planned().env("TF_VAR_text", "other");
    project.apply();
    project.run(&["plan", "-destroy", "-out=saved"]).ok();
    let other = planned().env("TF_VAR_text", "other");
    other.apply();
    other.write("saved", project.read("saved"));
    other.run(&["apply", "saved"]).fails().says("different state");

    other.edit("saved", "note.txt", "nose.txt");
    other.run(&["apply", "saved"]).fails().says("checksum");
    other.edit("saved", "\"kprov-plan\",\"version\":1", "\"kprov-plan\",\"version\":3");
    other.run(&["apply", "saved"]).fails().says("upgrade kprov");
    other.run(&["apply", "kprov.state"]).fails().says("not a saved plan");
    assert!(other.path("note.txt").exists());
}

#[test]
fn another_machine_needs_only_the_encrypted_file() {
    let backend = StateServer::backend(StateServer::start().port);
    let planner = backends::project(&backend).env("TF_VAR_secret", SECRET);
    planner.run(&["plan", "-out=saved"]).ok();
    assert!(!stored_text(planner.dir()).contains(SECRET) && planner.read("saved").contains("kprov-encrypted"));

    let applier = backends::project("");
    fs::rename(planner.path("saved"), applier.path("saved")).unwrap();
    for flags in [&[][..], &["-json"], &["-markdown"]] {
        applier.run(&[&["show", "saved"], flags].concat()).ok().never_says(SECRET);
    }
    applier.run(&["show", "-json", "-show-sensitive", "saved"]).ok().says(SECRET);
    applier.run(&["apply", "saved"]).ok();
    assert_eq!(files_made(&applier), 2);
    assert_eq!(planner.output("secret"), SECRET);
}

#[test]
fn json_follows_terraforms_plan_format() {
    let project = planned();
    project.run(&["apply", "saved"]).ok();
    project.change("variable \"text\" {}", "variable \"text\" { sensitive = true }");
    project.run(&["plan", "-out=saved", "-var=text=is"]).ok();
    let plan = project.run(&["show", "-json", "saved"]).ok().never_says("as reviewed").json();
    let resource = &plan["resource_changes"][0];
    assert_eq!((&resource["address"], &resource["type"]), (&json!("local_file.note"), &json!("local_file")));
    let change = &resource["change"];
    assert_eq!(change["actions"], json!(["delete", "create"]));
    assert_eq!(change["replace_paths"], json!([["content"]]));
    assert_eq!(change["after"]["filename"], "note.txt");
    assert_eq!((&change["after_unknown"]["id"], &change["after_sensitive"]["content"]), (&json!(true), &json!(true)));
    assert_eq!(change["before"]["content"], "(sensitive value)");
    assert_eq!(plan["output_changes"]["name"]["actions"], json!(["no-op"]));
    assert_eq!(plan["planned_values"]["root_module"]["resources"][0]["values"]["filename"], "note.txt");
}

#[test]
fn markdown_puts_losses_first_keeps_text_inert_and_fits_a_comment() {
    let project = planned();
    project.run(&["apply", "saved"]).ok();
    project.write("many.tf", "resource \"terraform_data\" \"many\" {\n count = 500\n input = var.text\n}");
    project.run(&["plan", "-out=saved", "-var=text=a\n````\n@all"]).ok();
    let comment = project.run(&["show", "-markdown", "saved"]).ok().says("`````diff").says("did not fit").stdout;
    let start =
        "### Plan: 501 to add, 0 to change, 1 to destroy.\n\n#### Destroyed or replaced\n\n- ` local_file.note must";
    assert!(comment.starts_with(start) && comment.len() < 65_536, "{comment}");
}

#[test]
fn a_file_that_a_step_reads_must_be_the_one_that_was_reviewed() {
    let project = Project::new("resource \"local_file\" \"copy\" {\nfilename = \"copy\"\nsource = \"original\"\n}");
    project.write("original", "reviewed");
    project.run(&["plan", "-out=saved"]).ok();
    project.write("original", "edited");
    project.run(&["show", "saved"]).ok();
    project.run(&["apply", "saved"]).fails().says("original is not as it was");
    project.write("original", "reviewed");
    project.run(&["apply", "saved"]).ok();
    assert_eq!(project.read("copy"), "reviewed");
}

#[test]
fn a_plan_from_before_a_migration_is_stale() {
    let project = planned().env("TF_VAR_text", "other");
    project.apply();
    project.run(&["plan", "-destroy", "-out=saved"]).ok();
    project.write("backend.tf", "terraform {\nbackend \"local\" { path = \"elsewhere\" }\n}");
    project.run(&["init", "-migrate-state"]).ok();
    project.run(&["apply", "saved"]).fails().says("stale");
}
