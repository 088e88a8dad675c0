//! What every backend with a history and a journal must guarantee when a part of the state goes missing.

use super::Project;
use super::backends::{files_made, force_unlock, held_apply, project};
use super::state_server::StateServer;

pub fn history(project: &Project) -> Vec<(String, String)> {
    let listing = project.run(&["state", "history"]).ok().stdout;
    let serials = listing.lines().map(|line| line["serial ".len()..line.find(':').unwrap()].to_owned());
    let pull = |serial: &str| project.run(&["state", "pull", "-serial", serial]).ok().stdout;
    serials.map(|serial| (pull(&serial), serial)).collect()
}

#[track_caller]
pub fn assert_still_has(project: &Project, earlier: &[(String, String)]) {
    assert!(!earlier.is_empty());
    for (snapshot, serial) in earlier {
        assert_eq!(&project.run(&["state", "pull", "-serial", serial]).ok().stdout, snapshot);
    }
}

/// Leaves the files made, and only the journal knowing of the last of them.
pub fn kill_an_apply(project: &Project) {
    held_apply(project, &StateServer::start()).kill();
    force_unlock(project);
}

/// `lose` removes the snapshot, or what points to it.
pub fn survives_losing_its_state(backend: &str, lose: impl Fn(&Project)) {
    let project = project(backend);
    project.apply();
    let first = history(&project);
    lose(&project);
    // Another working directory, which remembers nothing.
    let _ = std::fs::remove_dir_all(project.path(".kprov"));
    for command in [&["apply", "-auto-approve"][..], &["plan", "-lock=false"], &["output"], &["init"]] {
        project.run(command).fails().says("kprov state recover").says("kprov state new");
    }
    project.run(&["state", "recover"]).ok().says("with 4 objects");
    project.assert_no_changes();

    lose(&project);
    project.run(&["state", "new"]).ok();
    project.apply().says("4 added");
    assert_eq!(files_made(&project), 4);
    assert_still_has(&project, &first);
}

/// `lose` removes the entries of a journal that is open.
pub fn needs_its_journal(backend: &str, lose: impl Fn(&Project)) {
    let project = project(backend);
    project.try_apply(&["-var=each=1"]).ok();
    kill_an_apply(&project);
    lose(&project);
    project.run(&["state", "list"]).fails().says("is missing").says("kprov state recover");
    project.apply_fails().says("is missing");
    project.run(&["state", "recover"]).ok().says("warning").says("is lost").says("with 2 objects");
    project.run(&["plan", "-detailed-exitcode", "-var=each=1"]).ok();
}

/// Two states reach the same serials, and one is pushed and then moved over the other.
pub fn keeps_another_lineage(backend: &str) {
    let (ours, theirs) = (project(backend), project("backend \"local\" { path = \"theirs\" }"));
    for each in ["-var=each=1", "-var=each=2"] {
        ours.try_apply(&["-parallelism=1", each]).ok();
        theirs.try_apply(&["-parallelism=1", each]).ok();
    }
    let (kept, moved) = (history(&ours), history(&theirs));
    ours.write("pushed", &moved[0].0);
    ours.run(&["state", "push", "pushed"]).fails().says("unrelated");
    ours.run(&["state", "push", "-force", "pushed"]).ok();
    ours.run(&["state", "history"]).ok().says("4 objects (another state)");
    ours.write("pushed", &kept[1].0);
    ours.run(&["state", "push", "-force", "pushed"]).ok();

    let place = format!("backend \"local\" {{ path = {:?} }}", ours.path("kprov.state"));
    let target = if backend.is_empty() { &place } else { backend };
    theirs.change("backend \"local\" { path = \"theirs\" }", target);
    theirs.run(&["init", "-migrate-state"]).fails().says("unrelated");
    theirs.run(&["init", "-migrate-state", "-force"]).ok();
    theirs.assert_no_changes();
    assert_still_has(&theirs, &kept);
    let content = |snapshot: &str| snapshot[snapshot.find("\"edition\"").unwrap()..].to_owned();
    let now: Vec<_> = history(&theirs).iter().map(|(snapshot, _)| content(snapshot)).collect();
    assert_eq!(now.iter().filter(|one| **one == content(&moved[0].0)).count(), 2, "one pushed, and one moved");
    assert!(now.contains(&content(&moved[1].0)));
}
