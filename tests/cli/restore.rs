//! Saved restores, of an etcd cluster that has no members to ask. `tests/long` restores real ones.

use crate::support::*;

const OUTPUTS: &str = r#"
output "id" { value = etcd_cluster.this.id }
output "restored" { value = etcd_cluster.this.restored_from != null }
"#;

fn snapshot(data: &[u8]) -> Vec<u8> {
    [data, &openssl::sha::sha256(data)].concat()
}

fn bytes(project: &Project, name: &str) -> Vec<u8> {
    fs::read(project.path(name)).unwrap()
}

/// As a schedule makes it: encrypted to the identity in `my.key`, as `name`.
fn schedule(project: &Project, name: &str, data: &[u8]) -> Vec<u8> {
    project.write("my.key", format!("\u{feff}# made on Windows\r\n{IDENTITY}\r\n"));
    let keys = kprov_state::Keys::for_backup(Some(&project.path("my.key"))).unwrap();
    project.write(name, keys.encrypt(&snapshot(data)).unwrap());
    bytes(project, name)
}

/// With a bare snapshot in `etcd/test.db`, and a backup in `backup.tar`.
fn backed_up() -> Project {
    let project = Project::applied(&(self_signed_ca("ECDSA", "1000", "etcd") + ETCD_WITHOUT_MEMBERS + OUTPUTS));
    project.write("etcd/test.db", snapshot(b"data"));
    project.write("state.json", project.run(&["state", "pull"]).ok().stdout);
    sh(&format!("cd '{}'; tar -cf backup.tar state.json etcd/test.db", project.dir().display())).ok();
    project
}

#[test]
fn it_edits_the_state_only_when_it_is_applied() {
    let project = backed_up();
    let (before, said) =
        (project.read("kprov.state"), "This plan is a restore: etcd is founded again from etcd/test.db");
    project.run(&["restore", "-out=saved", "etcd/test.db"]).ok().says(said);
    assert!(project.read("kprov.state") == before, "saving a restore changed the state");

    project.remove("etcd/test.db");
    project.run(&["show", "saved"]).ok().says(said);
    project.run(&["show", "-markdown", "saved"]).ok().says(said);
    assert_eq!(project.run(&["show", "-json", "saved"]).ok().json()["operation"]["kind"], "restore");
    project.run(&["apply", "saved"]).ok().says(said);
    assert_eq!(project.output("restored"), "true");
    project.run(&["apply", "saved"]).fails().says("stale");
}

#[test]
fn it_brings_back_a_lost_state_unless_something_else_has() {
    let project = backed_up();
    let id = project.output("id");
    project.remove("kprov.state");
    project.run(&["restore", "-out=saved", "backup.tar"]).ok();
    assert!(!project.path("kprov.state").exists());

    let elsewhere = Project::new(&project.read("main.tf")).with("saved", bytes(&project, "saved"));
    for applier in [&elsewhere, &project] {
        applier.run(&["apply", "saved"]).ok();
        assert_eq!([applier.output("id"), applier.output("restored")], [&id, "true"]);
    }

    project.remove("kprov.state");
    project.run(&["state", "recover"]).ok();
    project.run(&["apply", "saved"]).fails().says("stale");
}

#[test]
fn a_backup_gives_its_state_back_without_a_restore() {
    let project = backed_up();
    let elsewhere = Project::new(&project.read("main.tf"));
    let push = |file: &str| elsewhere.run(&["state", "push", project.path(file).to_str().unwrap()]);
    push("etcd/test.db").fails().says("cannot read");
    push("backup.tar").ok();
    assert_eq!([elsewhere.output("id"), elsewhere.output("restored")], [&project.output("id"), "false"]);
    elsewhere.assert_no_changes();
}

#[test]
fn it_is_kept_as_secret_as_any_saved_plan_and_spares_the_backup() {
    let project = backed_up().env("KPROV_STATE_IDENTITY", IDENTITY);
    sh(&format!("git init -q '{}'", project.dir().display())).ok();
    project.run(&["restore", "-out=saved", "backup.tar"]).ok();
    let saved = String::from_utf8_lossy(&bytes(&project, "saved")).into_owned();
    assert!(saved.contains("kprov-encrypted") && !saved.contains("snapshots") && !saved.contains("etcd/test.db"));
    assert_eq!(fs::metadata(project.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    sh(&format!("git -C '{}' check-ignore saved", project.dir().display())).ok();

    let backup = fs::read(project.path("backup.tar")).unwrap();
    project.run(&["restore", "-out=./backup.tar", "backup.tar"]).fails().says("that is the backup");
    assert!(fs::read(project.path("backup.tar")).unwrap() == backup);
}

#[test]
fn a_scheduled_backup_that_cannot_be_used_is_refused_with_the_cause() {
    let project = backed_up();
    let before = project.read("kprov.state");
    let restore = |file: &str| project.run(&["restore", "-auto-approve", "-identity=my.key", file]);
    let sealed = schedule(&project, "hourly.age", &[7; 200_000]);

    project.run(&["restore", "hourly.age"]).fails().says("encrypted to age recipients").says("-identity");
    project.write("other.key", OTHER_IDENTITY);
    project.run(&["restore", "-identity=other.key", "hourly.age"]).fails().says("not encrypted to any identity");
    project.write("other.key", "age1notasecretkey");
    project.run(&["restore", "-identity=other.key", "hourly.age"]).fails().says("key 1 in the -identity file");
    project.run(&["restore", "-identity", IDENTITY, "hourly.age"]).fails().says("cannot read").never_says(IDENTITY);

    // age encrypts in pieces of 64 KiB, and a file that ends between two of them must not pass for whole.
    let last_piece = 200_032 % 65_536 + 16;
    for length in [30, sealed.len() / 2, sealed.len() - last_piece, sealed.len() - 1] {
        project.write("short.age", &sealed[..length]);
        restore("short.age").fails().says("cannot restore from short.age").says("is damaged");
    }
    project.write(
        "short.tar",
        &bytes(&project, "backup.tar")[..project.read("state.json").len().next_multiple_of(512) + 1040],
    );
    restore("short.tar").fails().says("incomplete or damaged");
    project.write("empty", "");
    restore("empty").fails().says("neither a backup nor a whole etcd snapshot");

    let origin = |id: &str| format!("kprov-etcd-cluster id={id} ca={} name=test .", "0".repeat(32));
    schedule(&project, "theirs.age", origin("1234").as_bytes());
    restore("theirs.age").fails().says("a backup of another cluster: of etcd test with the ID 1234");
    assert!(project.read("kprov.state") == before, "a refused restore changed the state");

    schedule(&project, "ours.age", origin(&project.output("id")).as_bytes());
    restore("ours.age").ok();
    assert_eq!(project.output("restored"), "true");
    assert!(!project.read("kprov.state").contains("kprov-encrypted"), "the backup's identity encrypted the state");
}

#[test]
fn a_cluster_with_the_same_name_and_ca_takes_a_backup_only_if_it_has_the_same_key() {
    let project = backed_up();
    project.change("  ca_key_pem ", "  data_key_digest = \"first\"\n  ca_key_pem ").apply();
    project.write("state.json", project.run(&["state", "pull"]).ok().stdout);
    project.shell("tar -cf backup.tar state.json etcd/test.db");
    project.try_apply(&["-replace=etcd_cluster.this"]).ok();
    project.run(&["restore", "-out=saved", "backup.tar"]).ok();
    project.change("\"first\"", "\"second\"").apply();
    project.run(&["restore", "-out=saved", "backup.tar"]).fails().says("its keys cannot read the old data");
}

#[test]
fn a_saved_one_applies_the_snapshot_that_was_approved_or_none() {
    let project = backed_up();
    let (other, sealed) =
        (schedule(&project, "other.age", b"other"), schedule(&project, "hourly.age", b"private data"));
    project.run(&["restore", "-out=saved", "-identity=my.key", "hourly.age"]).ok();
    let (saved, before) = (bytes(&project, "saved"), project.read("kprov.state"));
    assert!(!String::from_utf8_lossy(&saved).contains("private data"));

    let plan = saved.strip_suffix(&sealed[..]).unwrap();
    let json = plan.strip_suffix(b"--kprov-attachment--\n").unwrap();
    for (changed, cause) in [
        (&[plan, &other].concat()[..], "another snapshot than it was made for"),
        (&saved[..saved.len() - 1], "damaged or cut short"),
        (json, "the plan's file ends before it"),
    ] {
        project.write("changed", changed);
        project.run(&["apply", "changed"]).fails().says(cause);
    }
    fs::rename(project.path("my.key"), project.path("moved.key")).unwrap();
    project.run(&["show", "saved"]).ok();
    project.run(&["apply", "saved"]).fails().says("KPROV_BACKUP_IDENTITY_FILE");
    assert!(project.read("kprov.state") == before, "a refused restore changed the state");
    let project = project.env("KPROV_BACKUP_IDENTITY_FILE", "moved.key");
    project.run(&["apply", "saved"]).ok();
    assert_eq!(project.output("restored"), "true");
}

#[test]
fn a_backup_may_come_through_a_pipe() {
    let project = backed_up();
    let piped = |arguments: &str| {
        let (dir, kprov) = (project.dir().display(), env!("CARGO_BIN_EXE_kprov"));
        sh(&format!("cd '{dir}'; cat backup.tar | '{kprov}' {arguments}")).ok()
    };
    piped("state push -force -");
    piped("restore -out=saved /dev/stdin");
    project.run(&["apply", "saved"]).ok();
    assert_eq!(project.output("restored"), "true");
}

#[test]
fn there_is_nothing_to_defragment_before_etcd_runs() {
    backed_up().run(&["defragment"]).fails().says("no running etcd cluster").says("kprov apply");
}
