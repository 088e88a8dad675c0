//! kubectl, crictl and etcdctl in `kprov ssh`.

use crate::support::*;

fn ssh(lab: &Lab, node: &str, command: &str) -> Run {
    lab.run(&["ssh", node, "--", command])
}

/// Types a line into a login shell on a terminal.
fn typed(lab: &Lab, node: &str, line: &str) -> Run {
    lab.write("typed", format!("{line}; exit\n"));
    let (dir, kprov) = (lab.dir().display(), env!("CARGO_BIN_EXE_kprov"));
    sh(&format!("cd '{dir}'; script -qec \"'{kprov}' ssh {node}\" /dev/null <typed"))
}

/// In each way that a person may run it.
#[track_caller]
fn assert_works(lab: &Lab, node: &str, command: &str, answer: &str) {
    for prefix in ["", "sudo ", "sudo -i "] {
        let command = format!("{prefix}{command}");
        ssh(lab, node, &command).ok().says(answer);
        typed(lab, node, &command).ok().says(answer);
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn each_tool_works_where_it_applies_and_says_why_not_elsewhere() {
    let (nodes, names) = ([("e1", ETCD_ONLY), ("cp1", CONTROLLER), ("w1", WORKER)], ["e1", "cp1", "w1"]);
    let lab = Lab::cluster(Project::local_cluster("tools", &nodes, r#"binaries = { directory = "own" }"#));
    lab.write("own/README", "");
    lab.apply();
    lab.assert_no_changes();

    assert_works(&lab, "cp1", "kubectl get nodes -o name", "node/w1");
    assert_works(&lab, "e1", "etcdctl member list", "https://e1.tools.test:2380");
    ssh(&lab, "cp1", "sudo sh -c 'kubectl get nodes -o name'").ok().says("node/w1");
    ssh(&lab, "cp1", "kubectl get pod absent").exits(1).says("NotFound");
    ssh(&lab, "cp1", "KUBECONFIG=/dev/null kubectl config current-context").fails().says("not set");
    assert_eq!(ssh(&lab, "cp1", "printf %s \"it's\" $USER; exit 4").exits(4).stdout, "it'score");
    lab.on("cp1", "setpriv --reuid nobody kubectl get nodes").fails().never_says("Ready");

    ssh(&lab, "w1", "kubectl get nodes").fails().says("only on controllers");
    lab.on("w1", "find /etc/kubernetes /root /home").ok().never_says("/admin.");
    ssh(&lab, "cp1", "etcdctl member list").fails().says("kprov etcdctl");
    ssh(&lab, "e1", "crictl ps").fails().says("runs no containers");

    // As on Flatcar, the host has a program of that name, and sudo finds it first.
    lab.on("e1", "rm /usr/local/bin/etcdctl; cp /bin/false /usr/bin/etcdctl; /opt/kprov/bin/node-tools apply").ok();
    lab.on("e1", "test ! -L /usr/local/bin/etcdctl").ok();
    assert_works(&lab, "e1", "etcdctl member list", "https://e1.tools.test:2380");

    // No package has crictl, so this shows only what it is run with. Its arrival restarts nothing.
    let before = lab.invocations(&names);
    lab.write("own/crictl", "#!/bin/sh\necho \"user $(id -u) asks $*\"; cat \"$CRI_CONFIG_FILE\"\n");
    lab.apply().never_says("restarts").never_says("drains");
    assert_eq!(lab.invocations(&names), before);
    assert_works(&lab, "w1", "crictl ps", "user 0 asks ps");
    ssh(&lab, "cp1", "crictl ps").ok().says("runtime-endpoint: unix:///run/containerd/containerd.sock");
    lab.on("w1", ": >/opt/kprov/bin/crictl").ok();
    ssh(&lab, "w1", "crictl ps").fails().says("could not get it").says("ctr -n k8s.io");

    lab.on("w1", "/opt/kprov/bin/node-tools remove").ok();
    assert_eq!(lab.on("w1", "find /usr/local/bin /etc/profile.d /opt -lname '/opt/kprov/*'").ok().stdout, "");
    ssh(&lab, "w1", "echo still in").ok().says("still in");
    lab.drifts().says(r#"host_command.tools["w1"]"#);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn they_work_with_kubeadm() {
    let lab = Lab::cluster(Project::local_cluster("adm", &[("cp1", STACKED)], r#"control_plane = "kubeadm""#));
    lab.apply();
    assert_works(&lab, "cp1", "kubectl get nodes -o name", "node/cp1");
    assert_works(&lab, "cp1", "etcdctl member list", "https://cp1.adm.test:2380");
    lab.run(&["etcdctl", "--", "get", "--keys-only", "/registry/minions/cp1"]).ok().says("/registry/minions/cp1");
}
