//! Reboots and patches of a whole cluster, while a client writes.

use crate::day_two_writer::Writer;
use crate::support::updates::postinst;
use crate::support::*;

const NODES: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];
const REBOOT: [&str; 2] = ["reboot", "-auto-approve"];

/// Each step fails unless its node is cordoned.
fn settings(boot_timeout: &str) -> String {
    let kubectl = cached_binary("kubectl", KUBERNETES).display().to_string();
    let cordoned = format!(
        "for try in 1 2 3 4 5; do {kubectl} --kubeconfig kubeconfig --cache-dir .kube get node $KPROV_KUBERNETES_NODE >node && break; done; grep -q SchedulingDisabled node"
    );
    format!(
        r#"maintenance = {{
          boot_timeout = "{boot_timeout}"
          before = [{{ name = "set noout", local = true, roles = ["worker"], command = "{cordoned}; echo before $KPROV_NODE >>steps" }}]
          after  = [{{ name = "unset noout", local = true, roles = ["worker"], command = "{cordoned}; echo after $KPROV_NODE >>steps" }}]
        }}"#
    )
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn no_write_is_lost_through_a_killed_reboot_a_patch_and_a_node_that_stays_down() {
    let nodes = NODES.map(|name| (name, if name.starts_with("cp") { STACKED } else { WORKER }));
    let lab = &Lab::cluster(Project::local_cluster("boot", &nodes, &settings("3m")));
    lab.apply();
    let writer = &Writer::start(lab);

    writer.during("a reboot that is killed half way", || reboot_across_a_kill(lab));
    writer.during("a patch", || patch(lab));
    writer.during("a patch that breaks the runtime", || break_the_runtime(lab));
    writer.during("a node that does not return", || lose_a_node(lab));

    writer.assert_nothing_lost(lab);
    lab.assert_service_reachable("w1", "w2");
    lab.assert_no_changes();
    lab.assert_healthy();
}

fn boots(lab: &Lab) -> [String; 5] {
    NODES.map(|name| lab.boot_id(name))
}

/// The nodes whose boots differ.
fn rebooted(before: &[String; 5], after: &[String; 5]) -> Vec<&'static str> {
    (0..NODES.len()).filter(|at| before[*at] != after[*at]).map(|at| NODES[at]).collect()
}

fn cordoned(lab: &Lab) -> String {
    lab.kubectl(&["get", "nodes", "-o", "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}"]).ok().stdout
}

fn reboot_across_a_kill(lab: &Lab) {
    let first = boots(lab);
    lab.make_leader("cp1");
    let mut reboot = lab.spawn(&REBOOT);
    reboot.wait_until_node_says("cp3", "rebooting");
    reboot.wait_until("cp3 is down", |_| lab.on("cp3", "systemctl is-active kubelet").stdout != "active\n");
    let killed = reboot.kill().says("moving etcd's leadership away from cp1").says("quorum 2");
    eprintln!("{}", killed.says("runs \"set noout\"").text());
    let finished_first = ["cp1", "cp2"].map(|name| lab.boot_id(name));

    let resumed = lab.run(&REBOOT).ok().says("Done already: 3 nodes. Left: 2 nodes.");
    eprintln!("{}", resumed.text());
    let last = boots(lab);
    assert_eq!((rebooted(&first, &last), &last[..2]), (NODES.to_vec(), &finished_first[..]));
    let reported =
        lab.kubectl(&["get", "nodes", "-o", r#"jsonpath={range .items[*]}{.status.nodeInfo.bootID}{"\n"}{end}"#]);
    assert_eq!(reported.ok().stdout, last.concat());
    assert_eq!(lab.read("steps"), "before w1\nafter w1\nbefore w2\nafter w2\n");
    assert_eq!(cordoned(lab), "");
    lab.assert_ready(&NODES);
}

fn patch(lab: &Lab) {
    NODES.iter().for_each(|node| lab.install_first_version(node, "tool", ""));
    lab.publish("cp2", "tool", "2", &postinst("systemctl restart containerd ssh"));
    lab.publish("w1", "tool", "2", &postinst("touch /run/reboot-required"));
    lab.on("w2", "touch /run/reboot-required").ok();
    lab.run(&["status"]).ok().says("w2.boot.test is waiting for a reboot");
    lab.drifts().says("w2.boot.test is waiting for a reboot");

    let (first, untouched) = (boots(lab), lab.invocations(&["cp1", "cp3"]));
    let plan = lab.run(&["patch", "-out=saved"]).ok().says("tool 1 -> 2").says("reboot if needed");
    eprintln!("{}{}", plan.text(), lab.run(&["apply", "saved"]).ok().text());
    assert_eq!(["cp2", "w1"].map(|node| lab.installed_version(node, "tool")), ["2 installed"; 2]);
    assert_eq!(rebooted(&first, &boots(lab)), ["w1", "w2"]);
    assert_eq!(lab.invocations(&["cp1", "cp3"]), untouched);
    assert_eq!(cordoned(lab), "");
    lab.run(&["patch"]).ok().says("No node has updates");
}

fn break_the_runtime(lab: &Lab) {
    let runc = "/usr/sbin/runc";
    lab.publish("w1", "tool", "3", &postinst(&format!("mount --bind /bin/false {runc}")));
    lab.publish("w2", "tool", "3", "");
    let mut patch = lab.spawn(&["patch", "-auto-approve"]);
    let trial = ["get", "events", "-nkube-system", "--field-selector=reason=FailedCreatePodSandBox"];
    patch.wait_until("w1 fails to start a pod", |_| lab.kubectl(&trial).stdout.contains("kprov-sandbox-"));
    assert_eq!((cordoned(lab), lab.installed_version("w2", "tool")), ("w1".into(), "1 installed".into()));
    lab.on("w1", &format!("umount {runc}")).ok();
    patch.wait().ok();

    // Its pods go on serving.
    lab.kubectl(&["delete", "node", "w2"]).ok();
    lab.run(&REBOOT).fails().says("w2 cannot be drained");
    lab.apply();
}

fn lose_a_node(lab: &Lab) {
    lab.set_cluster("boot", &format!("{}\nkubelet_config = {{ maxPods = 50 }}", settings("30s")));
    lab.run(&REBOOT).fails().says("changes that are not applied yet");
    lab.set_cluster("boot", &settings("30s"));

    let first = boots(lab);
    // It powers off where it should reboot.
    lab.on("cp2", "rm /lib/systemd/system-shutdown/kprov-reboot").ok();
    let halted = lab.run(&["reboot", "-auto-approve", "cp2", "cp3"]).fails();
    eprintln!("{}", halted.says("gave up waiting for cp2.boot.test to come back from its reboot").text());
    assert_eq!(cordoned(lab), "cp2");
    lab.run(&["reboot", "cp3"]).fails().says("etcd-quorum");

    eprintln!("{}", lab.apply().says("`kprov reboot cp2 cp3`, begun at").text());
    assert_eq!((rebooted(&first, &boots(lab)), cordoned(lab)), (vec!["cp2"], String::new()));
    lab.run(&["reboot", "-abandon", "-auto-approve"]).ok();
}

/// The API is down when the second run begins, so the worker must not be taken for one that needs no drain.
#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_lone_kubeadm_controller_and_a_separate_etcd_are_rebooted_across_a_kill() {
    let nodes = [("cp1", CONTROLLER), ("e1", ETCD_ONLY), ("w1", WORKER)];
    let lab = Lab::cluster(Project::local_cluster("lone", &nodes, r#"control_plane = "kubeadm""#));
    lab.apply();
    let boots = || nodes.map(|(name, _)| lab.boot_id(name));
    let first = boots();

    let mut reboot = lab.spawn(&REBOOT);
    reboot.wait_until_node_says("cp1", "has rebooted");
    reboot.kill().says("etcd-downtime");
    let second = boots();
    lab.run(&REBOOT).ok().says("Left: 1 node.").says("drains node w1");
    let last = boots();
    assert!(last[..2] == second[..2] && first.iter().zip(&last).all(|(first, last)| first != last));
    assert_eq!(cordoned(&lab), "");
    lab.assert_healthy();
    lab.assert_no_changes();
}
