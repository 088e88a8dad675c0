//! Files that earlier versions wrote must keep loading. Add fixtures; never regenerate them.

use crate::support::*;

const EXACT: &str = "12345678901234567890.5";

fn fixtures() -> Project {
    Project::copy_of("tests/fixtures/state")
}

#[test]
fn a_version_1_snapshot_matches_its_configuration() {
    let project = fixtures();
    project.write("kprov.state", project.read("snapshot-1.json"));
    project.assert_no_changes();
    assert_eq!(project.output("exact"), EXACT);
    project.run(&["show"]).ok().says("toset([").says("(sensitive value)").never_says("hunter2");
}

#[test]
fn version_1_journals_replay() {
    for (snapshot, journal) in [("snapshot-1.json", "journal-1"), ("encrypted-1.json", "encrypted-journal-1")] {
        let project = fixtures().env("KPROV_STATE_IDENTITY", IDENTITY);
        project.write("kprov.state", project.read(snapshot));
        project.write("kprov.state.journal", project.read(journal));
        project.run(&["show"]).ok().says("# terraform_data.third:").says("# gate_tcp.held: its creation was started");
        project.apply().says("0 added, 0 changed, 1 destroyed");
    }
}

#[test]
fn a_version_1_plan_applies_but_only_with_the_kprov_that_made_it() {
    let project = fixtures();
    let made_by = |version: &str| format!("\"kprov_version\":\"{version}\"");
    project.edit("plan-1.json", &made_by("0.1.0"), &made_by("0.0.1"));
    project.run(&["apply", "plan-1.json"]).fails().says("kprov 0.0.1 made it");
    project.edit("plan-1.json", &made_by("0.0.1"), &made_by(env!("CARGO_PKG_VERSION")));
    project.run(&["apply", "plan-1.json"]).ok().says("2 added");
    assert_eq!(project.output("exact"), EXACT);
}
