//! Saved restores, of an etcd cluster that has no members to ask. `tests/long` restores real ones.

use crate::support::*;

const CLUSTER: &str = r#"
resource "etcd_cluster" "this" {
  name        = "test"
  members     = { e1 = "https://127.0.2.1:2380" }
  ca_cert_pem = tls_self_signed_cert.ca.cert_pem
  ca_key_pem  = tls_private_key.ca.private_key_pem
}

output "id" { value = etcd_cluster.this.id }
output "restored" { value = etcd_cluster.this.restored_from != null }
"#;

/// With a bare snapshot in `etcd/test.db`, and a backup in `backup.tar`.
fn backed_up() -> Project {
    let project = Project::applied(&(self_signed_ca("ECDSA", "1000", "etcd") + CLUSTER));
    project.write("etcd/test.db", [&b"data"[..], &openssl::sha::sha256(b"data")].concat());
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

    let elsewhere = Project::new(&project.read("main.tf")).with("saved", project.read("saved"));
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
    assert!(project.read("saved").contains("kprov-encrypted") && !project.read("saved").contains("snapshots"));
    assert_eq!(fs::metadata(project.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    sh(&format!("git -C '{}' check-ignore saved", project.dir().display())).ok();

    let backup = fs::read(project.path("backup.tar")).unwrap();
    project.run(&["restore", "-out=./backup.tar", "backup.tar"]).fails().says("that is the backup");
    assert!(fs::read(project.path("backup.tar")).unwrap() == backup);
}
