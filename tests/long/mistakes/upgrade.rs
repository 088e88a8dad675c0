//! An upgrade that is interrupted, taken back, and mixed with other changes.

use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn no_kubelet_gets_ahead_of_an_api_server_and_none_goes_back() {
    let nodes = [("a1", &["etcd", "worker"][..]), ("cp1", STACKED), ("cp2", CONTROLLER), ("down", WORKER)];
    let lab = &Lab::cluster(Project::local_cluster("skew", &nodes, ""));
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    lab.apply();

    a_refused_upgrade_leaves_programs_that_start(lab);

    let apply = lab.apply_until_step("restarting kube-apiserver.service");
    let started =
        || lab.on("cp1", &format!("journalctl -u kube-apiserver | grep -q 'Version: v{KUBERNETES}'")).code == Some(0);
    eventually("the new API server starts", started);
    apply.kill().never_says(r#"kubernetes_api.node["cp1"]: Modifications complete"#);
    lab.on("cp1", "until systemctl is-active --quiet kube-apiserver; do sleep 0.2; done").ok();
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    lab.apply_fails().says(&format!("cannot be downgraded from {KUBERNETES} to {PREVIOUS_KUBERNETES}"));

    // A replica that is lost with it would hold up the controllers' drains, until Kubernetes gives it up five minutes later.
    lab.kubectl(&["drain", "down"]).ok();
    lab.on("down", "systemctl stop kubelet").ok();
    lab.kubectl(&["wait", "--for=condition=Ready=Unknown", "--timeout=3m", "node/down"]).ok();
    lab.kubectl(&["uncordon", "down"]).ok();
    lab.set_kubernetes_version(KUBERNETES);
    lab.set_nodes(&[&nodes[..], &[("added", WORKER)]].concat());
    lab.apply().says("down (workers, down)");

    // The machines share the host's monotonic clock.
    let times = |nodes: &[&str], unit: &str, property| -> Vec<u64> {
        let all = lab.unit_property(nodes, property).into_iter();
        all.filter(|(name, _)| name.ends_with(unit)).map(|(_, time)| time.parse().unwrap()).collect()
    };
    let servers = times(&["cp1", "cp2"], "/kube-apiserver", "ActiveEnterTimestampMonotonic");
    let kubelets = times(&["a1", "added", "down"], "/kubelet", "ExecMainStartTimestampMonotonic");
    assert!(kubelets.len() == 3 && kubelets.iter().min() > servers.iter().max(), "{kubelets:?} {servers:?}");
    let versions =
        lab.kubectl(&["get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion}"]).ok().stdout;
    assert_eq!(versions, vec![format!("v{KUBERNETES}"); 5].join(" "));
    lab.assert_no_changes();
}

fn a_refused_upgrade_leaves_programs_that_start(lab: &Lab) {
    lab.set_kubernetes_version(KUBERNETES);
    lab.set_cluster("skew", "extra_flags = { kube-apiserver = { dropped-in-this-version = true } }");
    lab.apply_fails().says("unknown flag: --dropped-in-this-version");
    for node in ["cp1", "cp2"] {
        for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"] {
            lab.on(node, &format!("/opt/kprov/bin/{program} --version")).ok().says(PREVIOUS_KUBERNETES);
        }
    }
    lab.set_cluster("skew", "");
    lab.try_apply(&["-refresh=false"]).fails().says("is not the one that state records");

    lab.set_cluster("skew", "extra_flags = {}\nkubelet_config = { maxpods = 50 }");
    let run = lab.run(&APPLY_FULL).fails().says("refused-setting").says("| kubelet_config = {");
    run.never_says("restarting kube").never_says("to drain");
    assert!(!lab.kubectl(&["get", "nodes"]).ok().stdout.contains("SchedulingDisabled"));
    lab.set_cluster("skew", "");
}
