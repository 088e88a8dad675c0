//! A state that is deleted, cut short, swapped for another, or parted from its journal.

use crate::support::*;

const RECOVER: [&str; 2] = ["state", "recover"];
const JOURNAL: &str = "kprov.state.journal";

fn with_a_key() -> Project {
    Project::applied("resource \"tls_private_key\" \"ca\" { algorithm = \"ED25519\" }")
}

fn objects(project: &Project) -> usize {
    project.run(&["state", "list"]).ok().stdout.lines().count()
}

#[test]
fn a_deleted_state_is_refused_and_recovered() {
    losses::survives_losing_its_state("", |project| project.remove("kprov.state"));
}

#[test]
fn an_emptied_state_is_refused_and_recovered() {
    losses::survives_losing_its_state("", |project| project.write("kprov.state", ""));
}

#[test]
fn a_state_that_is_cut_short_is_refused_and_recovered() {
    losses::survives_losing_its_state("", |project| project.write("kprov.state", &project.read("kprov.state")[..200]));
}

#[test]
fn a_state_needs_its_journal() {
    losses::needs_its_journal("", |project| project.remove(JOURNAL));
    losses::needs_its_journal("", |project| project.write(JOURNAL, ""));
}

#[test]
fn pushing_and_moving_keep_another_lineage() {
    losses::keeps_another_lineage("");
}

#[test]
fn a_saved_plan_does_not_apply_over_a_lost_state() {
    let project = Project::new("resource \"random_id\" \"a\" { byte_length = 4 }");
    project.run(&["plan", "-out=first"]).ok();
    project.apply();
    project.remove("kprov.state");
    project.run(&["apply", "first"]).fails().says("is gone");
}

#[test]
fn the_history_can_be_pushed_in_place_of_a_lost_state() {
    let project = with_a_key();
    let (before, kept) = (project.state(), history(&project));
    project.remove("kprov.state");
    project.write("old", &kept[0].0);
    project.run(&["state", "push", "old"]).ok();
    assert_eq!((project.state().lineage, project.state().objects), (before.lineage, before.objects));
}

#[test]
fn a_link_whose_target_is_gone_is_a_lost_state() {
    let (project, elsewhere) = (with_a_key(), with_a_key());
    project.remove("kprov.state");
    fs::remove_dir_all(project.path("kprov.state.history")).unwrap();
    symlink(elsewhere.path("kprov.state"), project.path("kprov.state")).unwrap();
    elsewhere.remove("kprov.state");
    project.apply_fails().says("is gone");
    project.run(&RECOVER).ok();
    elsewhere.assert_no_changes();
    drop(elsewhere);
    project.apply_fails().says("a folder that is missing");
}

#[test]
fn another_backend_does_not_hide_the_loss() {
    let project = with_a_key();
    project.remove("kprov.state");
    project.write("backend.tf", "terraform {\nbackend \"local\" { path = \"elsewhere\" }\n}");
    project.apply_fails().says("the backend has changed");
    project.run(&["init", "-migrate-state"]).fails().says("is gone");
    project.run(&["init", "-reconfigure"]).ok();
    project.apply();
}

#[test]
fn nothing_is_missed_after_a_destroy() {
    let project = with_a_key();
    project.destroy();
    let kept = history(&project);
    project.remove("kprov.state");
    project.apply().says("1 added");
    assert_still_has(&project, &kept);
}

#[test]
fn a_whole_state_is_neither_recovered_nor_begun_again() {
    let project = with_a_key();
    let stored = stored_text(project.dir());
    project.run(&RECOVER).fails().says("is whole");
    project.run(&["state", "new"]).fails().says("kprov destroy");
    assert_eq!(stored_text(project.dir()), stored);
}

#[test]
fn a_state_under_another_key_is_not_taken_for_damaged() {
    let project = backends::project("");
    project.apply();
    let without_key =
        |arguments: &[&str]| Run::from(project.command(arguments).env_remove("KPROV_STATE_IDENTITY").output().unwrap());
    let stored = stored_text(project.dir());
    without_key(&RECOVER).fails().says("KPROV_STATE_IDENTITY");
    without_key(&["state", "new"]).fails().says("KPROV_STATE_IDENTITY");
    assert_eq!(stored_text(project.dir()), stored);
    project.remove("kprov.state");
    without_key(&APPLY).fails().says("is gone");
    without_key(&RECOVER).fails().says("KPROV_STATE_IDENTITY");
}

#[test]
fn pruning_leaves_another_lineage_alone() {
    let project = with_a_key();
    let kept = history(&project);
    project.remove("kprov.state");
    project.run(&["state", "new"]).ok();
    for edition in 1..=25 {
        let mut store = kprov_state::Store::open(project.dir(), "test").unwrap();
        store.commit(&[kprov_state::Record::Edition(edition)]).unwrap();
        store.close().unwrap();
    }
    assert_eq!(fs::read_dir(project.path("kprov.state.history")).unwrap().count(), 21);
    assert_still_has(&project, &kept);
}

#[test]
fn another_projects_state_is_refused_until_one_is_chosen() {
    let other = with_a_key();
    for keeps_other in [false, true] {
        let project = with_a_key();
        let (own, kept) = (project.state(), history(&project));
        project.write("kprov.state", other.read("kprov.state"));
        project.run(&["destroy", "-auto-approve"]).fails().says("not the one whose history").says("state push -force");
        for command in [&["plan", "-lock=false"][..], &["state", "list"], &["output"], &["init"]] {
            project.run(command).fails().says("not the one whose history");
        }
        project.write("pulled", project.run(&["state", "pull"]).ok().stdout);
        project.run(if keeps_other { &["state", "push", "-force", "pulled"] } else { &RECOVER }).ok();
        project.apply();
        assert_eq!(project.state().objects, if keeps_other { other.state().objects } else { own.objects });
        assert_still_has(&project, &kept);
        assert!(history(&project).iter().any(|(snapshot, _)| snapshot.contains(&other.state().lineage)));
    }
}

#[test]
fn an_older_copy_is_read_but_not_written_until_one_is_chosen() {
    let project = with_a_key();
    let (old, replace) = (project.read("kprov.state"), ["apply", "-auto-approve", "-replace=tls_private_key.ca"]);
    project.run(&replace).ok();
    let (newest, kept) = (project.state(), history(&project));
    project.write("kprov.state", &old);
    project.write("old", &old);
    for command in [&["plan", "-out=saved"][..], &["plan", "-lock=false"], &["state", "list"], &["init"]] {
        project.run(command).ok().says("warning").says("an older copy");
    }
    let (forget, rekey) = (["state", "rm", "tls_private_key.ca"], ["state", "rekey", "-decrypt"]);
    for command in [&APPLY[..], &["apply", "saved"], &["destroy", "-auto-approve"], &forget, &rekey, &["state", "new"]]
    {
        project.run(command).fails().says("an older copy").says("kprov state recover");
    }
    project.run(&["state", "push", "old"]).fails().says("-force");
    assert_eq!(project.read("kprov.state"), old);
    project.run(&RECOVER).ok();
    assert_eq!(project.state().objects, newest.objects);
    project.write("kprov.state", &old);
    project.write("pulled", project.run(&["state", "pull"]).ok().stdout);
    project.run(&["state", "push", "-force", "pulled"]).ok();
    assert_ne!(project.state().objects, newest.objects);
    project.run(&replace).ok();
    assert_still_has(&project, &kept);
}

#[test]
fn a_change_of_key_leaves_another_lineage_as_it_is() {
    for was_encrypted in [false, true] {
        let with_key = |project: Project| project.env("KPROV_STATE_IDENTITY", backends::IDENTITY);
        let project = if was_encrypted { with_key(with_a_key()) } else { with_a_key() };
        project.apply();
        let name = format!("kprov.state.history/{}", history(&project).last().unwrap().1);
        let kept = project.read(&name);
        project.remove("kprov.state");
        let project = with_key(project);
        project.run(&["state", "new"]).ok();
        project.apply();
        let said = if was_encrypted { "stays as it is" } else { "stays in plain text" };
        project.run(&["state", "rekey"]).ok().says(said).says("another state's");
        project.run(&["state", "rekey", "-decrypt"]).ok();
        assert_eq!(project.read(&name), kept);
    }
}

#[test]
fn encrypting_names_what_was_set_aside_in_plain_text() {
    for command in [APPLY, ["state", "rekey"]] {
        let project = with_a_key();
        project.write("kprov.state", project.read("kprov.state").trim_end().trim_end_matches('}'));
        project.run(&RECOVER).ok();
        let project = project.env("KPROV_STATE_IDENTITY", backends::IDENTITY);
        project.run(&command).ok().says("warning: .kprov/damaged-").says("stays in plain text");
        project.apply().never_says("warning");
    }
}

#[test]
fn a_backup_shows_that_there_was_a_state() {
    let project = Project::new("resource \"random_id\" \"a\" { byte_length = 4 }");
    project.write("kprov-backup-20260101T000000Z.tar.age", "");
    project.run(&["init"]).ok().says("warning").says("kprov restore");
    project.apply_fails().says("kprov restore kprov-backup-20260101T000000Z.tar.age");
    project.run(&["state", "new"]).ok();
    project.apply();
}

#[test]
fn a_state_that_an_http_server_has_lost_is_missed() {
    let server = StateServer::start();
    let project = backends::project(&StateServer::backend(server.port));
    project.apply();
    project.write("copy", project.run(&["state", "pull"]).ok().stdout);
    server.lose_state();
    project.apply_fails().says("is gone").says("kprov state push");
    project.run(&["state", "push", "copy"]).ok();
    project.assert_no_changes();
    server.lose_state();
    project.run(&["state", "new"]).ok();
    project.apply().says("4 added");

    // It has no history, so what a forced push replaces is kept here.
    let replaced = project.run(&["state", "pull"]).ok().stdout;
    let said = project.run(&["state", "push", "-force", "copy"]).ok().stdout;
    let kept = said.split(' ').find(|word| word.starts_with(".kprov/")).unwrap().trim_end_matches('.');
    project.run(&["state", "push", "-force", kept]).ok();
    let ids = |snapshot: &str| serde_json::from_str::<Value>(snapshot).unwrap()["objects"].clone();
    assert_eq!(ids(&project.run(&["state", "pull"]).ok().stdout), ids(&replaced));
}

#[test]
fn a_snapshot_is_pushed_only_with_its_journal() {
    let (project, other) = (backends::project(""), backends::project(""));
    kill_an_apply(&project);
    other.write("copy", project.read("kprov.state"));
    other.run(&["state", "push", "-force", "copy"]).fails().says("journal").says("is missing");
    other.write("copy.journal", project.read(JOURNAL));
    other.run(&["state", "push", "copy"]).ok();
    assert_eq!(objects(&other), objects(&project));
}

#[test]
fn the_journal_of_another_run_does_not_pass() {
    let (project, fork, stranger) = (backends::project(""), backends::project(""), backends::project(""));
    kill_an_apply(&project);
    let stale = project.read(JOURNAL);
    project.try_apply(&["-var=each=1"]).ok();
    fork.write("kprov.state", project.read("kprov.state"));
    [&project, &fork, &stranger].into_iter().for_each(kill_an_apply);

    let (own, whole) = (project.read(JOURNAL), objects(&project));
    for (journal, expected) in
        [(stale, "not the one here"), (fork.read(JOURNAL), "another run"), (stranger.read(JOURNAL), "another state")]
    {
        project.write(JOURNAL, journal);
        project.plan_fails().says(expected);
    }
    project.write(JOURNAL, own);
    assert_eq!(objects(&project), whole);
    project.write(JOURNAL, fork.read(JOURNAL));
    project.run(&RECOVER).ok().says("were left out").says("with 2 objects");
}

#[test]
fn a_journal_brings_back_a_run_whose_snapshot_is_gone() {
    for has_history in [false, true] {
        let project = backends::project("");
        if has_history {
            project.try_apply(&["-var=each=1"]).ok();
        }
        kill_an_apply(&project);
        project.remove("kprov.state");
        project.apply_fails().says("a journal but no snapshot");
        project.run(&RECOVER).ok().never_says("warning");
        assert!(project.read("kprov.state").contains("kprov-encrypted"));
        project.destroy();
        assert_eq!(files_made(&project), 0);
    }
}

#[test]
fn a_damaged_journal_keeps_the_entries_on_both_sides() {
    let released = Project::released("plain-killed");
    let main_tf = "resource \"local_file\" \"a\" {
          filename = \"a\"
          content  = \"a\"
        }
        resource \"terraform_data\" \"b\" { input = local_file.a.id }
        resource \"terraform_data\" \"c\" {
          input = terraform_data.b.id
          provisioner \"local-exec\" { command = \"kill -9 $PPID\" }
        }";
    let current = Project::new(main_tf);
    assert_eq!(current.run(&APPLY).code, None);
    // Later entries overtake these, so nothing is the worse for their loss.
    for (project, overtaken) in [(released, "\"intend\""), (current, "\"serial\":1,")] {
        let (whole, journal) = (project.state(), project.read(JOURNAL));
        let damaged = journal.replacen(overtaken, &overtaken.to_uppercase(), 1);
        project.write(JOURNAL, &damaged);
        project.plan_fails().says("of its journal is damaged").says("kprov state recover");
        project.run(&RECOVER).ok().says("is lost");
        assert_eq!(project.state().objects, whole.objects);
        assert!(stored_text(&project.path(".kprov")).contains(&damaged));
    }
}

#[test]
fn a_plan_is_not_saved_over_a_state() {
    let (project, other) = (with_a_key(), with_a_key());
    let (stored, serial) = (stored_text(project.dir()), project.state().serial);
    let (historic, foreign) = (format!("kprov.state.history/{serial}"), other.path("kprov.state"));
    for name in ["kprov.state", "./kprov.state.journal", &historic, foreign.to_str().unwrap()] {
        project.run(&["plan", "-out", name]).fails().says("would overwrite a state");
    }
    assert_eq!(stored_text(project.dir()), stored);
}

#[test]
fn a_plan_is_not_saved_over_configuration_or_variables() {
    let project = with_a_key();
    project.write("prod.vars", "");
    project.write("shared/linked", "");
    symlink("shared/linked", project.path("linked.tf")).unwrap();
    let stored = stored_text(project.dir());
    for name in
        ["main.tf", "new.tf.json", "a.tofu", "terraform.tfvars", "a.auto.tfvars.json", "./prod.vars", "shared/linked"]
    {
        project.run(&["plan", "-var-file=prod.vars", "-out", name]).fails().says("a configuration or variables file");
    }
    assert_eq!(stored_text(project.dir()), stored);
    project.run(&["plan", "-out=plan.json"]).ok();
}
