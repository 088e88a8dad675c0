//! A state that is old or missing, and restores that go back in time or are cut short.

use crate::support::*;

const RESTORE: [&str; 4] = ["restore", "-auto-approve", "-force", "backup.age"];
const SMALL: [(&str, &[&str]); 2] = [("cp1", STACKED), ("w1", WORKER)];

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn an_old_or_missing_state_is_refused() {
    let lab = &Lab::cluster(Project::local_cluster("stale", &SMALL[..1], ""));
    lab.apply();
    let old = lab.read("kprov.state");
    lab.write("old.state", &old);
    lab.run(&["plan", "-out=old.plan", "-replace=module.cluster.module.kubernetes.tls_private_key.admin"]).ok();
    lab.set_nodes(&[("cp1", STACKED), ("cp2", STACKED), ("cp3", STACKED)]);
    lab.apply();
    lab.make_leader("cp2");
    let (members, newest) = (lab.members("cp1"), lab.read("kprov.state"));

    lab.remove("kprov.state");
    lab.apply_fails().says("state-missing").says("kprov state history");

    lab.write("kprov.state", &old);
    lab.apply_fails().says("is an older copy");
    // As in another checkout, where only the cluster can give it away.
    fs::remove_dir_all(lab.path("kprov.state.history")).unwrap();
    lab.apply_fails().says("this state is older than the cluster stale");
    lab.run(&["apply", "old.plan"]).fails().says("stale-state");
    lab.try_apply(&["-waive=stale-state:stale"]).fails().says("is already a machine of the lab");
    lab.set_nodes(&SMALL[..1]);
    lab.try_apply(&["-refresh=false"]).fails().says("stale-state");

    // Pushing it gives it the highest serial, which must not make it look new.
    lab.write("kprov.state", &newest);
    lab.run(&["state", "push", "-force", "old.state"]).ok();
    lab.apply_fails().says("stale-state");
    let knowing = ["apply", "-auto-approve", "-waive=stale-state:stale"];
    lab.run(&knowing).fails().says("a healthy voter that state does not know").says("-waive=unknown-member:stale/cp2,");
    assert_eq!(lab.members("cp1"), members);

    let consents = ["-waive=unknown-member:stale/cp2", "-waive=unknown-member:stale/cp3"];
    lab.run(&[&knowing[..], &consents].concat()).ok().says("! removes cp2");
    assert_eq!(lab.members("cp1").into_keys().collect::<Vec<_>>(), ["cp1"]);
    lab.plan().never_says("stale-state");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_restore_is_one_plan_that_ends_with_every_gate_and_no_ghost() {
    let lab = &Lab::cluster(Project::local_cluster("back", &[SMALL[0], SMALL[1], ("w2", WORKER)], ""));
    lab.apply();
    lab.kubectl(&["create", "deployment", "web", "--replicas=4", "--image", BUSYBOX, "--", "sleep", "3600"]).ok();
    let patch = r#"{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":0}}}}"#;
    lab.kubectl(&["patch", "deployment", "web", "-p", patch]).ok();
    lab.kubectl(&["rollout", "status", "--timeout=3m", "deployment/web"]).ok();
    // The state is plain text, and stays so until a restore writes it with these keys.
    let with_keys = |arguments: &[&str]| {
        let mut command = lab.command(arguments);
        Run::from(command.env("KPROV_STATE_PASSPHRASE", "correct horse").output().unwrap())
    };
    with_keys(&["backup", "backup.age"]).ok();
    lab.set_nodes(&SMALL);
    lab.apply();

    let before = lab.read("kprov.state");
    assert!(before.contains("etcd_member"));
    with_keys(&["restore", "-force", "backup.age"]).fails().says("puts the backup in place of etcd's data on cp1");
    assert!(lab.read("kprov.state") == before, "a restore that was not approved changed the state");

    // The first try fails once it is under way, where it makes room for the snapshot.
    lab.on("cp1", "mkdir -p /var/lib/etcd/restoring; mount -t tmpfs busy /var/lib/etcd/restoring").ok();
    with_keys(&RESTORE).fails().says("cannot restore the snapshot on cp1");
    lab.on("cp1", "umount /var/lib/etcd/restoring").ok();
    with_keys(&APPLY_FULL).fails().says("run `kprov restore` again").never_says("Creating...");

    let gates = [
        r#"kubernetes_api.node["cp1"]"#,
        r#"kubernetes_node.node["w1"]"#,
        "kubernetes_manifests.coredns",
        "kubernetes_health.this",
    ];
    let run = with_keys(&[&RESTORE[..1], &["-full"], &RESTORE[1..]].concat())
        .ok()
        .says("removing node w2, which has gone since the backup");
    // It exits if its lease runs out while etcd is stopped, and to restart what is down is no disruption.
    let down = run.stdout.contains(r#"kube_controller_manager["cp1"] is failing"#);
    let run = if down { run } else { run.says("restarts kube-controller-manager.service on cp1") };
    let run = run.says("restarting kube-controller-manager.service");
    run.says_all(gates.map(|gate| format!("{gate}: Modifications complete")));
    with_keys(&["plan", "-detailed-exitcode"]).ok();
    with_keys(&["state", "rekey", "-decrypt"]).ok();
    lab.assert_ready(&["cp1", "w1"]);
    let hosting = lab.kubectl(&["get", "pods", "-A", "-o", "jsonpath={.items[*].spec.nodeName}"]).ok().stdout;
    assert!(!hosting.contains("w2"));

    // The backup's own state is older than the hosts, and is the current one once it has been restored.
    lab.remove("kprov.state");
    with_keys(&["restore", "-force", "-out=restore.plan", "backup.age"]).ok();
    with_keys(&["apply", "restore.plan"]).ok().says("puts the backup in place of etcd's data on cp1");
    with_keys(&["plan", "-detailed-exitcode"]).ok();

    // With the state lost again, only the hosts can tell that the saved restore has had its day.
    lab.remove("kprov.state");
    with_keys(&["apply", "restore.plan"]).fails().says("the saved restore is stale");
}
