//! The local and HTTP backends, encryption and history.

use crate::support::*;

const OTHER_RECIPIENT: &str = "age1m4fuqp6d8xwmsdtchre59j75yaxp08x0r0hdx3zfegjjd20px5hsxfr8zf";

fn http() -> String {
    StateServer::backend(StateServer::start().port)
}

fn holding(text: &str) -> Project {
    Project::new(&format!("variable \"text\" {{}}\n{text}\nresource \"terraform_data\" \"a\" {{ input = var.text }}"))
        .env("TF_VAR_text", SECRET)
}

fn run_with(project: &Project, environment: &[(&str, &str)], arguments: &[&str]) -> Run {
    let environment = environment.iter().map(|(name, value)| (format!("KPROV_STATE_{name}"), value));
    project.command(arguments).envs(environment).output().unwrap().into()
}

#[test]
fn local_state_survives_being_killed() {
    backends::survives_being_killed("", |_| {});
}

#[test]
fn local_state_has_one_writer() {
    backends::one_of_eight_writes_at_a_time("");
}

#[test]
fn local_state_keeps_secrets() {
    backends::keeps_secrets("", String::new);
}

#[test]
fn http_state_survives_being_killed() {
    backends::survives_being_killed(&http(), force_unlock);
}

#[test]
fn http_state_has_one_writer() {
    backends::one_of_eight_writes_at_a_time(&http());
}

#[test]
fn http_state_is_fenced() {
    backends::fences_off_a_lost_lock(&http(), force_unlock);
}

#[test]
fn http_state_keeps_secrets() {
    let server = StateServer::start();
    backends::keeps_secrets(&StateServer::backend(server.port), || server.contents());
}

#[test]
fn http_state_survives_lost_replies() {
    backends::survives_lost_replies(StateServer::start().port, |n| n % 2 == 0, StateServer::backend);
}

#[test]
fn http_state_can_be_moved() {
    backends::takes_a_moved_state(&http());
}

#[test]
fn an_interrupt_stops_cleanly_and_the_next_apply_carries_on() {
    for signal in ["INT", "TERM"] {
        let (project, gate) = (backends::project(""), StateServer::start());
        let apply = held_apply(&project, &gate);
        apply.signal(signal);
        apply.wait().fails().says("Apply interrupted. Resources: 4 added");
        assert!(!project.path("kprov.state.journal").exists() && !project.path("kprov.state.lock").exists());
        gate.open_gate();
        project.try_apply(&["-var", &format!("gate={}", gate.gate_url())]).ok().says("1 added");
        assert_eq!(files_made(&project), 2);
    }
}

#[test]
fn a_remote_backend_gets_plain_text_only_by_choice() {
    let server = StateServer::start();
    let project = holding(&format!("terraform {{\n{}\n}}", StateServer::backend(server.port)));
    project.apply_fails().says("allow_unencrypted");
    run_with(&project, &[("PASSPHRASE", "")], &APPLY).fails().says("set but empty");
    assert_eq!(server.contents(), "");
    project.run(&["init", "-backend-config=allow_unencrypted=true"]).ok();
    project.apply();
    assert!(server.contents().contains(SECRET));
}

#[test]
fn backend_mistakes_are_named_without_their_values() {
    for (block, expected) in [
        ("backend \"gcs\" {}", "no `gcs` backend"),
        ("backend \"s3\" { buckit = \"hunter2\" }", "did you mean `bucket`"),
        ("backend \"pg\" { conn_str = \"postgres://a:hunter2@b:c/d\" }", "must look like"),
        ("backend \"http\" { address = \"http://a:hunter2@127.0.0.1/\" }", "needs `lock_address`"),
        ("backend \"pg\" { lease = \"hunter2\" }", "must be a duration"),
    ] {
        holding(&format!("terraform {{\n{block}\n}}")).plan_fails().says(expected).never_says("hunter2");
    }
}

#[test]
fn a_passphrase_encrypts_what_is_stored_and_can_be_changed() {
    let project = holding("");
    project.apply();
    run_with(&project, &[("PASSPHRASE", "one")], &APPLY).ok().says("No changes.");
    let stored = stored_text(project.dir());
    assert!(!stored.contains(SECRET));

    project.run(&["destroy", "-auto-approve"]).fails().says("set KPROV_STATE_PASSPHRASE");
    run_with(&project, &[("PASSPHRASE", "two")], &["destroy", "-auto-approve"]).fails().says("is not the passphrase");
    assert_eq!(stored_text(project.dir()), stored);

    run_with(&project, &[("PASSPHRASE", "two"), ("OLD_PASSPHRASE", "one")], &["state", "rekey"]).ok();
    run_with(&project, &[("PASSPHRASE", "two")], &["state", "history"]).ok().says("1 object").never_says("passphrase");
}

#[test]
fn recipients_change_only_by_rekeying() {
    let project = holding("");
    let both = format!("{RECIPIENT},{OTHER_RECIPIENT}");
    let apply = ["apply", "-auto-approve"];
    run_with(&project, &[("RECIPIENTS", &both)], &apply).fails().says("could not be read again");
    run_with(&project, &[("RECIPIENTS", &both), ("IDENTITY", IDENTITY)], &apply).ok();
    project.write("key.txt", format!("\u{feff}# a comment\r\n{OTHER_IDENTITY}\r\n"));
    run_with(&project, &[("IDENTITY_FILE", "key.txt")], &["apply", "-auto-approve", "-var=text=2"]).ok();

    // One reader who rekeys or migrates shuts no other out.
    run_with(&project, &[("IDENTITY", IDENTITY)], &["state", "rekey"]).ok();
    project.write("backend.tf", "terraform {\nbackend \"local\" { path = \"elsewhere\" }\n}");
    run_with(&project, &[("IDENTITY", IDENTITY)], &["init", "-migrate-state"]).ok();
    run_with(&project, &[("IDENTITY", OTHER_IDENTITY)], &["state", "list"]).ok().says("terraform_data.a");

    let alone = [("RECIPIENTS", RECIPIENT), ("IDENTITY", IDENTITY)];
    run_with(&project, &alone, &apply).fails().says("kprov state rekey");
    run_with(&project, &alone, &["state", "rekey"]).ok();
    run_with(&project, &[("IDENTITY", OTHER_IDENTITY)], &["show"]).fails().says("not encrypted to any identity");
    run_with(&project, &alone, &["state", "rekey", "-decrypt"]).ok();
    project.run(&["state", "list"]).ok().says("terraform_data.a");
}

#[test]
fn a_damaged_encrypted_state_is_refused_and_kept() {
    let project = holding("").env("KPROV_STATE_IDENTITY", IDENTITY);
    project.apply();
    let mut bytes = fs::read(project.path("kprov.state")).unwrap();
    let at = bytes.len() - 40;
    bytes[at] = if bytes[at] == b'A' { b'B' } else { b'A' };
    project.write("kprov.state", &bytes);
    project.apply_fails().says("damaged");
    assert_eq!(fs::read(project.path("kprov.state")).unwrap(), bytes);
}

#[test]
fn a_damaged_state_is_replaced_from_its_history_on_request() {
    let project = holding("");
    project.apply();
    let first = project.state();
    project.write("kprov.state", "rubble");
    project.run(&["state", "history"]).ok().says("1 object");
    project.write("old.json", project.run(&["state", "pull", &format!("-serial={}", first.serial)]).ok().stdout);
    project.run(&["state", "push", "-force", "old.json"]).fails();
    project.run(&["state", "push", "-replace-damaged", "old.json"]).ok().says(".kprov/damaged-");
    assert_eq!(project.state().objects, first.objects);
    assert!(stored_text(project.dir()).contains("rubble"));
}

#[test]
fn an_earlier_snapshot_can_be_put_back() {
    let project = holding("");
    project.apply();
    let first = project.state();
    project.destroy();
    let run = project.run(&["state", "history"]).ok().says(&format!("serial {}: 1 object\n", first.serial));
    run.says("0 objects (current)");
    project.write("old.json", project.run(&["state", "pull", &format!("-serial={}", first.serial)]).ok().stdout);
    let serial = project.state().serial;
    project.run(&["state", "push", "old.json"]).fails().says("-force");
    project.run(&["state", "push", "-force", "old.json"]).ok();
    assert_eq!((project.state().objects, project.state().serial), (first.objects, serial + 1));
}

#[test]
fn objects_can_be_renamed_and_forgotten() {
    let project = backends::project("");
    project.apply();
    project.run(&["state", "mv", "local_file.file", "random_id.other"]).fails().says("another type");
    project.run(&["state", "mv", "local_file.file[0]", "local_file.file[1]"]).fails().says("already has");
    project.run(&["state", "mv", "random_id.name", "random_id.label"]).ok();
    project.change("\"name\"", "\"label\"");
    project.change("random_id.name", "random_id.label").assert_no_changes();

    project.run(&["state", "rm", "local_file.fil[1]"]).fails().says("did you mean `local_file.file[1]`");
    project.run(&["state", "rm", "local_file.file[1]"]).ok();
    assert_eq!(project.run(&["state", "list", "local_file.file"]).ok().stdout, "local_file.file[0]\n");
    project.destroy();
    assert_eq!(files_made(&project), 1);
}
