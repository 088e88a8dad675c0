//! Edits to flags, config files and the API's name.

use super::{NAMES, get, running_cluster, try_with};
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn no_setting_takes_the_cluster_down() {
    let lab = &running_cluster();
    let running = lab.invocations(&NAMES);
    settings_that_a_program_refuses_stop_nothing(lab);
    assert_eq!(lab.invocations(&NAMES), running);

    settings_that_it_takes_are_rolled_out(lab);
    a_kubelet_that_ends_pods_halts_the_rollout(lab);
    a_runtime_that_starts_no_pod_halts_the_rollout(lab);
    the_api_gets_a_new_name(lab);
    lab.assert_healthy();
}

fn audit(policy: &str, more: &str) -> String {
    format!(
        r#"api_server_files = {{ "audit.yaml" = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{{ level: {policy} }}]" }}
           extra_flags = {{ kube-apiserver = {{ audit-policy-file = "/etc/kubernetes/files/audit.yaml", audit-log-path = "/var/log/audit.log" }} }}
           {more}"#
    )
}

fn settings_that_a_program_refuses_stop_nothing(lab: &Lab) {
    let config = lab.on("cp1", "cat /etc/kubernetes/kubelet.yaml").ok().stdout;
    for (settings, reason) in [
        ("extra_flags = { kube-apiserver = { audit-log-maxag = 30 } }", "unknown flag: --audit-log-maxag"),
        ("extra_flags = { kube-apiserver = { enable-admission-plugins = \"Nope\" } }", "Nope\\\" is unknown"),
        ("extra_flags = { kube-controller-manager = { controllers = \"*,nope\" } }", "known controllers"),
        ("extra_flags = { kube-scheduler = { leader-elect = \"perhaps\" } }", "invalid argument"),
        ("extra_flags = { kube-proxy = { proxy-mode = \"nope\" } }", "must be iptables"),
        ("extra_flags = { etcd = { auto-compaction-mode = \"nope\" } }", "unknown auto-compaction-mode"),
        ("kubelet_config = { maxpods = 200 }", "unknown field \\\"maxpods"),
        ("kubelet_config = { maxPods = -1 }", "must not be a negative number"),
        (&audit("Nope", ""), "loading audit policy file"),
    ] {
        try_with(lab, settings).fails().says("refused-setting").says(reason);
    }
    try_with(lab, "extra_flags = { kube-scheduler = { leader-elct = true } }")
        .fails()
        .says("did you mean `leader-elect`?");
    lab.write("secret.txt", "hunter2-hunter2");
    let secret = r#"extra_flags = { kube-scheduler = { leader-elect = sensitive(file("secret.txt")) } }"#;
    try_with(lab, secret).fails().says("invalid argument").never_says("hunter2");
    assert_eq!(lab.on("cp1", "cat /etc/kubernetes/kubelet.yaml; test ! -e /etc/kubernetes/files").ok().stdout, config);
    try_with(lab, "extra_flags = { etcd = { data-dir = \"/var/lib/other\" } }").fails().says("fixed-setting");
    try_with(lab, "").ok();
}

fn settings_that_it_takes_are_rolled_out(lab: &Lab) {
    try_with(lab, &audit("Metadata", "kubelet_config = { maxPods = 200 }")).ok();
    assert_eq!(get(lab, "node/w2", "{.status.capacity.pods}"), "200");
    try_with(lab, &audit("Nope", "kubelet_config = { maxPods = 200 }")).fails().says("loading audit policy file");
    let beside = audit("Nope", "kubelet_config = { maxPods = 200 }")
        .replace("api_server_files = {", "api_server_files = { new = \"\",");
    try_with(lab, &beside).fails().says("refused-setting").says("loading audit policy file");
    lab.on("cp1", "grep -q Metadata /etc/kubernetes/files/audit.yaml; test -s /var/log/audit.log").ok();
    try_with(lab, "").ok();
}

fn a_kubelet_that_ends_pods_halts_the_rollout(lab: &Lab) {
    let place = r#"--overrides={"spec":{"nodeName":"cp1","terminationGracePeriodSeconds":0}}"#;
    for name in ["one", "two"] {
        lab.kubectl(&["run", name, "-l", "crowd=yes", "--image", BUSYBOX, place, "--", "sleep", "3600"]).ok();
    }
    lab.kubectl(&["wait", "--for=condition=Ready", "--timeout=3m", "pod", "-l", "crowd"]).ok();
    let workers = lab.invocations(&NAMES[1..]);
    let run = try_with(lab, "kubelet_config = { maxPods = 1 }\ntimeout = \"40s\"").fails().says("left no room for");
    run.says("(OutOfpods)");
    assert_eq!(lab.invocations(&NAMES[1..]), workers);
    try_with(lab, "").ok();
    lab.kubectl(&["delete", "pod", "-l", "crowd"]).ok();
}

fn a_runtime_that_starts_no_pod_halts_the_rollout(lab: &Lab) {
    let workers = lab.invocations(&NAMES[1..]);
    let run = try_with(lab, "images = { pause = \"localhost/absent:1\" }\ntimeout = \"40s\"").fails();
    run.says("node cp1 to start a pod").says("failed to get sandbox image");
    assert_eq!(lab.invocations(&NAMES[1..]), workers);
    lab.set_cluster("edits", "");
    lab.run(&APPLY_FULL).ok().says("node cp1 to start a pod");
    assert!(!lab.kubectl(&["get", "pods", "-n", "kube-system"]).ok().stdout.contains("kprov-sandbox"));
}

fn the_api_gets_a_new_name(lab: &Lab) {
    let answers_as = |name: &str| {
        let ask = format!("getent hosts {name}");
        let served = format!("--tls-server-name={name}");
        (lab.on("w2", &ask).code, lab.kubectl(&["get", "--raw", "/readyz", &served]).code) == (Some(0), Some(0))
    };
    let (old, new) = ("edits-api.edits.test", "k8s.edits.test");
    lab.set_cluster("edits", &format!("api_name = {new:?}"));

    // It stops with one worker on each name.
    lab.apply_until_step(r#"host_service.kubelet["w1"]: Modifying"#).kill().says("api-name-moving");
    lab.on("w2", &format!("grep -q {old} /etc/kubernetes/kubelet.conf")).ok();
    assert!(answers_as(old) && answers_as(new));

    lab.apply().says("api-name-moving");
    lab.on("w2", &format!("grep -q {new} /etc/kubernetes/kubelet.conf /etc/kubernetes/kube-proxy.conf")).ok();
    assert!(answers_as(old));

    let workers = lab.invocations(&NAMES[1..]);
    lab.apply().never_says("api-name-moving");
    assert!(answers_as(new) && !answers_as(old));
    assert_eq!(lab.invocations(&NAMES[1..]), workers);
    lab.assert_no_changes();
}
