//! `local-exec`. The provisioners that need SSH are tested in the lab.

use crate::support::*;

fn local_exec(arguments: &str) -> Project {
    Project::new(&format!("resource \"terraform_data\" \"a\" {{\nprovisioner \"local-exec\" {{\n{arguments}\n}}\n}}"))
}

#[test]
fn a_failure_shows_the_output_and_taints_the_object() {
    let arguments = r#"command     = "echo \"$${BASH_VERSION:+bash} $WORD\" >&2; test -e ready"
           interpreter = ["bash", "-c"]
           working_dir = "inner"
           environment = { WORD = "$(two) words" }"#;
    let project = local_exec(arguments).with("inner/other", "");
    project.apply_fails().says("exited with status 1").says("bash $(two) words");
    project.write("inner/ready", "");
    project.converge().says("1 added, 0 changed, 1 destroyed");
}

#[test]
fn a_destroy_provisioner_runs_before_deletion_and_may_be_allowed_to_fail() {
    let project = local_exec("when = destroy\non_failure = continue\ncommand = \"printf ${self.id} >gone; false\"");
    project.apply();
    assert!(!project.path("gone").exists());
    let id = project.state().objects.values().next().unwrap().attributes.attr("id").as_str().unwrap().to_owned();
    project.destroy();
    assert_eq!(project.read("gone"), id);
}

#[test]
fn secrets_stay_out_of_output_and_arguments() {
    let arguments = r#"command = "echo ${sensitive("swordfish")} | tee secret | tr a-z A-Z; ps -o args= -p $$ >seen; env >>seen; false""#;
    let project = local_exec(arguments);
    project.apply_fails().says("output suppressed").never_says("SWORDFISH");
    assert_eq!(project.read("secret"), "swordfish\n");
    let seen = project.read("seen");
    assert!(seen.starts_with("/bin/sh -c") && !seen.contains("swordfish"), "{seen}");

    let project = local_exec("command = sensitive(\"file\")\ninterpreter = [\"touch\"]");
    project.apply_fails().says("pass it in `environment`");
    assert!(!project.path("file").exists());

    let project = local_exec("command = sensitive(\"true\")\ninterpreter = [\"env\", \"-i\", \"/bin/sh\", \"-c\"]");
    project.apply_fails();
}

#[test]
fn parallelism_caps_the_steps_that_run_at_once() {
    let main_tf = r#"resource "terraform_data" "a" {
          count = 4
          provisioner "local-exec" { command = "mkdir alone && sleep 0.1 && rmdir alone" }
        }"#;
    let project = Project::new(main_tf);
    project.try_apply(&["-parallelism=1"]).ok().says("4 added");
}

#[test]
fn a_process_in_the_background_outlives_the_apply_and_may_go_on_printing() {
    let arguments = r#"command = "(while [ -e main.tf ] && [ ! -e go ]; do sleep 0.1; done; seq 100000 && touch alive) & printf 'last words'; exit 3""#;
    let project = local_exec(arguments);
    project.apply_fails().says("exited with status 3").says("note: last words");
    project.write("go", "");
    eventually("the process has printed", || project.path("alive").exists());
}

#[test]
fn arguments_that_cannot_work_fail_the_plan() {
    local_exec("command = \"\"").plan_fails().says("`command` is empty");
    for provisioner in [
        r#""remote-exec" {}"#,
        "\"remote-exec\" {\ninline = []\nscript = \"a\"\n}",
        "\"file\" {\ndestination = self.id\nsource = \"a\"\ncontent = \"b\"\n}",
    ] {
        let block = format!("connection {{ host = \"a.test\" }}\nprovisioner {provisioner}");
        let project = Project::new(&format!("resource \"terraform_data\" \"a\" {{\n{block}\n}}"));
        project.plan_fails().says("set exactly one of").says("main.tf:3");
    }
}
