//! The verbs, their flags and their exit codes.

use crate::support::*;

const FILE: &str = r#"
variable "text" { default = "one\ntwo\n" }
resource "local_file" "note" {
  filename = "note.txt"
  content  = var.text
}
"#;

const CHAIN: &str = r#"
resource "terraform_data" "a" {
  for_each = toset(["x", "y\"</script>"])
  input    = each.key
}
resource "terraform_data" "b" { input = terraform_data.a["x"].output }
resource "terraform_data" "c" { depends_on = [terraform_data.b] }
resource "terraform_data" "apart" {}
"#;

fn events(run: &Run) -> Vec<Value> {
    assert_eq!(run.stderr, "");
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn exit_codes_tell_changes_from_errors() {
    let project = Project::new(FILE);
    project.run(&["plan"]).exits(0);
    project.run(&["plan", "--detailed-exitcode"]).exits(2);
    project.run(&["plan", "-detailed-exitcode=false", "-input=false", "-no-color", "-lock=false"]).exits(0);
    project.run(&["plan", "-detailed-exitcode", "-no-such-flag"]).exits(1);
    project.run(&["plan", "-replace=nonsense"]).exits(1).says("not a resource address");
    project.run(&["plan", "-help"]).exits(0);
    assert_eq!(fs::read_dir(project.dir()).unwrap().count(), 1, "a plan left a file");
}

#[test]
fn nothing_is_applied_without_approval() {
    let project = Project::new(FILE);
    project.run(&["apply"]).fails().says("-auto-approve");
    assert!(!project.path("note.txt").exists());
    project.apply();
    project.run(&["apply"]).ok().says("No changes.");
    project.run(&["destroy"]).fails();
    assert!(project.path("note.txt").exists());
}

#[test]
fn a_plan_shows_the_lines_that_force_a_replacement() {
    let project = Project::applied(FILE);
    let plan = project.run(&["plan", "-var", "text=one\n2\n"]).ok().says("# local_file.note must be replaced");
    let diff = "= <<-EOT # forces replacement\n            one\n          - two\n          + 2\n        EOT\n";
    plan.says("-/+ resource \"local_file\" \"note\" {").says(diff).says("Plan: 1 to add, 0 to change, 1 to destroy.");
}

#[test]
fn variables_follow_terraforms_precedence() {
    let project = Project::new("variable \"v\" {}\noutput \"v\" { value = var.v }").env("TF_VAR_v", "environment");
    let wins =
        |flags: &[&str], value: &str| project.run(&[&["plan"], flags].concat()).ok().says(&format!("\"{value}\""));
    wins(&[], "environment");
    for name in ["terraform.tfvars", "terraform.tfvars.json", "a.auto.tfvars.json", "b.auto.tfvars"] {
        let text = if name.ends_with("json") { json!({ "v": name }).to_string() } else { format!("v = {name:?}") };
        project.write(name, text);
        wins(&[], name);
    }
    project.write("own.tfvars", "v = \"file\"");
    wins(&["-var-file=own.tfvars", "-var", "v=-flag=x"], "-flag=x");
    wins(&["-var=v=flag", "-var-file", "own.tfvars"], "file");
    project.run(&["plan", "-var-file=missing.tfvars"]).fails().says("missing.tfvars");
}

#[test]
fn chdir_moves_everything() {
    let project = Project::new("").with("inner/main.tf", FILE);
    project.run(&["-chdir=inner", "apply", "-auto-approve"]).ok();
    assert!(project.path("inner/note.txt").exists() && project.path("inner/kprov.state").exists());
}

#[test]
fn outputs_show_secrets_only_when_asked() {
    let project = Project::new(
        "output \"token\" {\n value = \"hunter2\"\n sensitive = true\n}\noutput \"ports\" { value = tolist([80, 443]) }",
    );
    project.apply().never_says("hunter2");
    assert_eq!(project.run(&["output"]).ok().stdout, "ports = tolist([\n  80,\n  443,\n])\ntoken = <sensitive>\n");
    assert_eq!(project.output("token"), "hunter2");
    assert_eq!(project.run(&["output", "-json", "ports"]).json(), json!([80, 443]));
    let token = json!({ "sensitive": true, "type": "string", "value": "hunter2" });
    assert_eq!(project.run(&["output", "-json"]).json()["token"], token);
    project.run(&["output", "-raw", "ports"]).fails().says("-json");
    project.run(&["output", "tokn"]).fails().says("did you mean `token`");
}

#[test]
fn validate_points_at_the_line() {
    let project = Project::new(FILE);
    project.run(&["validate"]).ok().says("The configuration is valid.");
    project.change("var.text", "var.txet");
    project.run(&["validate"]).fails().says("main.tf:5");
    assert_eq!(project.run(&["validate", "-json"]).fails().json()["diagnostics"][0]["range"]["start"]["line"], 5);
}

#[test]
fn drift_is_reported_and_left_for_apply() {
    let project = Project::applied(FILE);
    project.run(&["drift"]).ok().says("No drift.");
    let state = project.read("kprov.state");
    project.remove("note.txt");
    project.drifts().says("local_file.note has been deleted");
    assert!(events(&project.run(&["drift", "-json"]).exits(2)).iter().any(|event| event["type"] == "resource_drift"));
    assert_eq!(project.read("kprov.state"), state);

    project.run(&["plan", "-refresh=false", "-detailed-exitcode"]).ok();
    project.run(&["apply", "-refresh-only", "-auto-approve"]).ok();
    assert!(project.state().objects.is_empty() && !project.path("note.txt").exists());
}

#[test]
fn why_finds_the_chain_before_and_after_an_apply() {
    let project = Project::new(CHAIN);
    for _ in 0..2 {
        let why = project.run(&["why", "terraform_data.a", "terraform_data.c"]).ok();
        let why = why.says("terraform_data.c comes after terraform_data.a[\"x\"]").says("(declared)").says("(data)");
        assert_eq!(project.run(&["why", "terraform_data.c", "terraform_data.a[\"x\"]"]).stdout, why.stdout);
        project.run(&["why", "terraform_data.apart", "terraform_data.c"]).ok().says("Neither waits");
        project.apply();
    }
    let run = project.run(&["why", "terraform_data.aprt", "terraform_data.c"]).fails();
    run.says("did you mean `terraform_data.apart`");
}

#[test]
fn graphs_keep_names_as_text() {
    let project = Project::new(CHAIN);
    project.run(&["graph"]).ok().says("digraph").says(r#"label="terraform_data.a[\"y\\\"</script>\"]""#);
    project.run(&["graph", "-format=mermaid"]).ok().says("flowchart").never_says("<");
    assert_eq!(project.run(&["graph", "-format=html"]).ok().stdout.matches("</script>").count(), 2);
}

#[test]
fn json_runs_print_only_events() {
    let project = Project::new(FILE);
    let applied = events(&project.run(&["apply", "-json", "-auto-approve"]).ok());
    let kinds: Vec<_> = applied.iter().map(|event| event["type"].as_str().unwrap()).collect();
    let expected = "version planned_change change_summary apply apply_start apply_complete change_summary outputs";
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(applied[4]["hook"]["resource"]["addr"], "local_file.note");
    let failed = events(&project.run(&["plan", "-json", "-var=unknown=1"]).fails());
    assert_eq!(failed.last().unwrap()["diagnostic"]["severity"], "error");
}

#[test]
fn a_closed_pipe_does_not_stop_an_apply() {
    let project = Project::new(FILE);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut apply = project.command(&APPLY);
    assert!(apply.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    project.assert_no_changes();
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_an_error() {
    let full = Stdio::from(fs::File::options().write(true).open("/dev/full").unwrap());
    Run::from(Project::new(FILE).command(&["plan"]).stdout(full).output().unwrap()).fails().says("standard output");
}

#[test]
fn a_marked_secret_is_in_no_output() {
    let main_tf = r#"
        variable "secret" { sensitive = true }
        resource "terraform_data" "nested" { input = { list = ["a", var.secret], text = "x\n${var.secret}\n" } }
        resource "local_file" "note" {
          filename = "note.txt"
          content  = var.secret
        }
        "#;
    let project = Project::new(main_tf);
    let project = project.env("TF_VAR_secret", SECRET);
    let every_view = || {
        let views =
            "plan,plan -json,plan -destroy,plan -var=secret=new,drift,drift -json,show,show -json,graph -format=html";
        for view in views.split(',') {
            let run = project.run(&view.split(' ').collect::<Vec<_>>()).never_says(SECRET);
            assert_ne!(run.code, Some(1), "{}", run.text());
        }
    };
    every_view();
    project.apply().never_says(SECRET).says("(sensitive value)");
    project.write("note.txt", format!("{SECRET}, edited"));
    every_view();
    project.run(&["show", "-json", "-show-sensitive"]).ok().says(SECRET);
    project.run(&["destroy", "-auto-approve", "-json"]).ok().never_says(SECRET);
}

#[test]
fn a_command_for_a_node_is_told_where_its_dashes_go() {
    let project = Project::new("");
    project.run(&["etcdctl", "member", "list"]).fails().says("kprov etcdctl -- member list");
    project.run(&["ssh", "cp1", "uptime"]).fails().says("kprov ssh cp1 -- uptime");
    for command in [&["etcdctl", "--", "version"][..], &["ssh", "cp1"], &["status"]] {
        project.run(command).fails().says("lost-state.md");
    }
}

#[test]
fn a_quoted_line_shows_no_password_of_a_url() {
    let project = Project::new("locals { a = [\"https://me:hunter2@mirror.test/a\", nope] }");
    project.plan_fails().says("https://**********@mirror.test/a").never_says("hunter2");
    project.write("main.tf", r#"locals { a = "https://${var.usr}:${trimspace("hunter2")}@mirror.test/a?hunter2" }"#);
    project.plan_fails().says("https://${var.usr}***").says("*@mirror.test/a?*******\"").never_says("hunter2");
    for urls in [
        r#""http://me@a.test/#hunter2""#,
        r#""http://me@a.test/?a=${trimspace("hunter2")}""#,
        r#""http://me@a.test", "http://b.test/?hunter2""#,
        r#""http://a.test/","http://me:hunter2@b.test""#,
    ] {
        project.write("main.tf", format!("locals {{ a = [{urls}, nope] }}"));
        project.plan_fails().says("http://**").never_says("hunter2");
    }
}
