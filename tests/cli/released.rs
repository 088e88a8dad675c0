//! State, history, journals and saved plans that the released kprov wrote. Its clusters are in `tests/lab/released.rs`.

use crate::support::*;

fn plain_and_encrypted(suffix: &str) -> [Project; 2] {
    let encrypted = Project::released(&format!("identity{suffix}"));
    encrypted.run(&["state", "list"]).fails().says("encrypted");
    [Project::released(&format!("plain{suffix}")), encrypted.env("KPROV_STATE_IDENTITY", IDENTITY)]
}

fn notes(project: &Project) -> usize {
    fs::read_dir(project.path("notes")).unwrap().count()
}

#[test]
fn its_state_opens_whole_and_matches_its_configuration() {
    for project in plain_and_encrypted("") {
        project.assert_opens_whole();
        project.assert_no_changes();
        project.destroy();
        assert_eq!(notes(&project), 0);
    }
}

#[test]
fn its_passphrase_still_opens_a_state() {
    let project = Project::released("passphrase").env("KPROV_STATE_PASSPHRASE", "correct horse");
    assert_eq!(project.run(&["output", "-json"]).ok().json(), project.seen("outputs"));
    project.run(&["apply", "next.plan"]).ok().says("2 added");
}

#[test]
fn its_history_can_be_gone_back_to() {
    for project in plain_and_encrypted("") {
        assert_eq!(project.run(&["state", "history"]).ok().stdout, project.read("seen/history"));
        project.write("earlier", project.run(&["state", "pull", "-serial=5"]).ok().stdout);
        project.run(&["state", "push", "-force", "earlier"]).ok();
        project.run(&["plan", "-detailed-exitcode", "-var=notes=1"]).ok();
    }
}

#[test]
fn the_journal_of_its_killed_apply_replays() {
    for project in plain_and_encrypted("-killed") {
        project.assert_opens_whole();
        // Only the journal knows of two of the notes, and of the gate that the run was waiting at.
        assert_eq!(notes(&project), 4);
        project.try_apply(&["-var=notes=4"]).ok().says("0 added, 0 changed, 0 destroyed");
        project.destroy();
        assert_eq!(notes(&project), 0);
    }
}

#[test]
fn its_saved_plan_applies_as_it_was_approved_and_only_once() {
    for project in plain_and_encrypted("") {
        let shown = project.run(&["show", "-json", "next.plan"]).ok().json();
        assert_holds("changes", &shown["resource_changes"], &project.seen("plan")["resource_changes"]);
        project.run(&["apply", "next.plan"]).ok().says("2 added, 0 changed, 0 destroyed");
        assert_eq!(notes(&project), 3);
        project.run(&["apply", "next.plan"]).fails().says("stale");
    }
}
