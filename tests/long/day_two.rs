//! One cluster's life, from one controller to five etcd members and back, while a client writes.

use crate::day_two_writer::Writer;
use crate::support::*;

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const THREE: [(&str, &[&str]); 3] = [("cp1", STACKED), ("cp2", STACKED), ("cp3", STACKED)];

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn no_write_is_lost_through_growth_upgrade_replacement_and_rotation() {
    let lab = &Lab::cluster(Project::local_cluster("life", &THREE[..1], ""));
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    lab.apply();
    let writer = &Writer::start(lab);

    writer.during("1 to 3 controllers", || grow_to_three(lab));
    writer.during("3 to 5 to 3 members", || grow_to_five_and_back(lab));
    writer.during("upgrade", || upgrade_across_a_kill(lab));
    writer.during("a dead controller replaced", || replace_a_dead_controller(lab));
    writer.during("all controllers replaced", || replace_all_controllers(lab));
    writer.during("leaf rotation", || rotate_leaves(lab));
    writer.during("CA rotation", || rotate_authorities(lab, writer));

    writer.assert_nothing_lost(lab);
    lab.assert_ready(&CONTROLLERS);
    lab.assert_no_changes();
}

fn replace(node: &str) -> String {
    format!("-replace=module.cluster.lab_machine.node[{node:?}]")
}

#[track_caller]
fn assert_members(lab: &Lab, names: &[&str]) {
    assert_eq!(lab.members("cp1").into_keys().collect::<Vec<_>>(), names);
}

/// Members are added before they start, so nothing fails a start or loses its lease.
fn grow_to_three(lab: &Lab) {
    let first = lab.invocations(&["cp1"]);
    lab.set_nodes(&THREE);
    lab.apply().says("add cp3: 3 of 3 up, quorum 2");
    assert_members(lab, &CONTROLLERS);
    lab.assert_ready(&CONTROLLERS);
    lab.assert_no_restarts(&CONTROLLERS);
    assert_eq!(lab.invocations(&["cp1"])["cp1/etcd"], first["cp1/etcd"]);
}

fn grow_to_five_and_back(lab: &Lab) {
    lab.set_nodes(&[&THREE[..], &[("e4", ETCD_ONLY), ("e5", ETCD_ONLY)]].concat());
    lab.apply();
    assert_members(lab, &["cp1", "cp2", "cp3", "e4", "e5"]);
    lab.set_nodes(&THREE);
    lab.apply();
    assert_members(lab, &CONTROLLERS);
}

fn upgrade_across_a_kill(lab: &Lab) {
    lab.set_kubernetes_version(KUBERNETES);
    let apply = lab.apply_until("\ncp1: restarting the kubelet");
    apply.kill().says("saves a snapshot of etcd first").says("drains nodes cp1, cp2, cp3");
    assert_eq!(fs::read_dir(lab.path("snapshots")).unwrap().count(), 1);
    lab.apply();

    let nodes = "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{.spec.unschedulable} {end}";
    assert_eq!(lab.kubectl(&["get", "nodes", "-o", nodes]).ok().stdout, format!("v{KUBERNETES} ").repeat(3));
    lab.kubectl(&["get", "--raw", "/version"]).ok().says(KUBERNETES);

    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    lab.plan_fails().says(&format!("cannot be downgraded from {KUBERNETES} to {PREVIOUS_KUBERNETES}"));
    lab.set_kubernetes_version(KUBERNETES);
}

fn replace_a_dead_controller(lab: &Lab) {
    let before = lab.members("cp1");
    lab.machine("cp2").stop().unwrap();
    lab.run(&["plan", &replace("cp1")]).fails().says("quorum");
    lab.run(&["plan", "-out=saved", &replace("cp2")]).ok();
    let comment = lab.run(&["show", "-markdown", "saved"]).ok().stdout;
    let heads: Vec<_> = comment.lines().filter(|line| line.starts_with("####")).take(2).collect();
    assert_eq!(heads, ["#### Loss of data", "#### Disruptions"], "{comment}");
    lab.assert_summary_omits_nothing("saved");
    lab.run(&["apply", "saved"]).ok();
    assert_members(lab, &CONTROLLERS);
    assert_ne!(lab.members("cp1")["cp2"], before["cp2"]);
    lab.assert_ready(&CONTROLLERS);
}

fn replace_all_controllers(lab: &Lab) {
    let before = lab.members("cp1");
    lab.try_apply(&[&replace("cp1"), &replace("cp2"), &replace("cp3")]).ok();
    assert_members(lab, &CONTROLLERS);
    assert!(lab.members("cp1").iter().all(|(name, id)| before[name] != *id));
    lab.assert_ready(&CONTROLLERS);
}

fn certificates(lab: &Lab, pattern: &str) -> Vec<String> {
    let digests = lab.on("cp3", &format!("find /etc/kubernetes/pki {pattern} | sort | xargs sha256sum")).ok().stdout;
    digests.lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_all_changed(before: &[String], after: &[String]) {
    assert!(before.len() >= 2 && after.iter().all(|digest| !before.contains(digest)), "{before:#?} became {after:#?}");
}

fn rotate_leaves(lab: &Lab) {
    let leaves = || certificates(lab, "-name '*.crt' ! -name '*ca*.crt' ! -name signer.crt");
    let before = leaves();
    lab.run(&["rotate", "-auto-approve"]).ok().says("restart cp1: 2 of 3 up, quorum 2");
    assert_all_changed(&before, &leaves());
}

fn rotate_authorities(lab: &Lab, writer: &Writer) {
    let authorities = || certificates(lab, "-name '*ca.crt'");
    let before = authorities();
    for stage in 1..=3 {
        let run = lab.run(&["rotate", "ca", "-auto-approve"]).ok();
        assert_eq!(run.text().contains("The rotation is complete."), stage == 3);
        writer.reload(lab);
    }
    assert_all_changed(&before, &authorities());
}
