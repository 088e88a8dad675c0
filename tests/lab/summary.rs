//! Summaries of edits to whole clusters, on each platform. The plans trust the state.

use crate::released::cluster;
use crate::support::*;

/// The summary of a plan with one edit, which is undone.
#[track_caller]
fn summary(project: &Project, from: &str, to: &str, flags: &[&str]) -> Run {
    let before = project.read("main.tf");
    project.change(from, to).run(&[&["plan", "-refresh=false", "-out=edit.plan"], flags].concat()).ok();
    project.write("main.tf", before);
    Run { code: Some(0), stdout: project.assert_summary_omits_nothing("edit.plan"), stderr: String::new() }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn an_upgrade_a_flag_and_a_reinstall_on_metal() {
    let (_network, project) = (isolate(), cluster("metal"));
    for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"] {
        project.write(&format!("programs/{program}/1.34.9/amd64/{program}"), "1.34.9");
    }
    summary(&project, "1.34.3", "1.34.9", &[]).says("Kubernetes 1.34.3 -> 1.34.9").says("drains nodes cp1, w1");
    let flag = summary(&project, "maxOpenFiles", "maxPods = 50\nmaxOpenFiles", &[]);
    assert_eq!(flag.stdout.matches("\"maxPods\": 50").count(), 1, "{}", flag.stdout);
    flag.says("On cp1, w1:").says("restarts kubelet.service on cp1, w1");
    let reinstall = summary(&project, "rack", "rack", &[r#"-replace=module.cluster.metal_machine.node["w1"]"#]);
    reinstall.says("replace the machine").says("Loss of data:\n  ! w1 will have /dev/sda erased");
    summary(&project, "rack", "rack", &["-destroy"]).says("will be destroyed").says("Loss of data:");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_table_agrees_with_what_is_lost_and_disrupted() {
    let (_network, project) = (isolate(), cluster("hosts"));
    let target = r#"-target=module.cluster.ssh_host.node["w1"]"#;
    summary(&project, "module", "module", &["-destroy", target]).says("  remove\n").never_says("restart 4 services");

    let own = "resource \"host_command\" \"firmware\" {\nhost = module.cluster.nodes.w1.host\ncommand = \"true\"\n\
               disrupts = \"machine-down\"\n}\nmodule \"cluster\"";
    let reboot = summary(&project, "module \"cluster\"", own, &[]).says("reboot, drain").never_says("No loss");
    let (_, losses) = reboot.stdout.split_once("Loss of data:\n").unwrap();
    assert!(losses.lines().next().unwrap().contains("its pods could not be listed"), "{losses}");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_resize_on_vsphere() {
    let (_network, vcsim) = (isolate(), Vcsim::vcenter());
    let project = vcsim.connect(cluster("vsphere"));
    let resize = summary(&project, "  kubernetes_version", "memory = 8192\n  kubernetes_version", &[]);
    resize.says("8192 MiB").says("to change memory").says("reboot, drain");
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn who_may_use_ssh_a_resize_and_a_move_on_aws() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = cluster("aws").on_moto();
    let ssh = ["+ on every node, from 0.0.0.0/0: 22/tcp (SSH)", "- on every node, from 10.79.0.1/32: 22/tcp (SSH)"];
    summary(&project, "10.79.0.1/32", "0.0.0.0/0", &[]).says_all(ssh);
    let comment = project.run(&["show", "-markdown", "edit.plan"]).ok();
    comment.says_all(ssh.map(|line| &line[2..])).never_says("<details>");
    let resize = summary(&project, "  kubernetes_version", "instance_type = \"t3.large\"\n  kubernetes_version", &[]);
    resize.says("-> t3.large").says("stops and starts the instances cp1, w1");
    summary(&project, "zone = 1", "zone = 2", &[]).says("Loss of data:\n  ! loses all that is on the disk of w1");
}
