//! How kprov's hardening gives way to the user's own settings, and a cluster without kube-proxy.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

fn plan_with(program: &str, flags: &str) -> Run {
    cluster(NODES, &format!("extra_flags = {{ {program} = {{ {flags} }} }}")).plan()
}

#[test]
fn an_audit_log_of_the_users_own_is_never_pruned_by_kprov() {
    let policy = "audit-policy-file = \"/usr/share/policy.yaml\"";
    plan_with("kube-apiserver", policy).says("--audit-log-maxage=30").says("--audit-log-path=/var/log/kubernetes/");
    plan_with("kube-apiserver", "audit_log_maxage = 90").says("--audit_log_maxage=90").never_says("--audit-log-maxage");
    plan_with("kube-apiserver", "audit-log-path = null").never_says("--audit-log-path");
    for place in ["audit-log-path = \"/var/log/api.log\"", "audit-webhook-config-file = \"/usr/share/hook.yaml\""] {
        let plan = plan_with("kube-apiserver", &format!("{policy}, {place}"));
        plan.never_says("--audit-log-max").never_says("/var/log/kubernetes/");
    }
}

#[test]
fn etcd_stays_root_only_for_a_path_among_its_flags() {
    plan_with("etcd", r#"listen-metrics-urls = "http://0.0.0.0:2381", log-level = null"#).says("User=etcd");
    for outputs in [r#""/var/log/etcd.log""#, r#"["stderr", "/var/log/etcd.log"]"#] {
        plan_with("etcd", &format!("log-outputs = {outputs}")).never_says("User=etcd");
    }
}

#[test]
fn the_kubelets_closed_file_still_shows_in_a_plan_but_for_its_secrets() {
    let project = cluster(NODES, "");
    let file = "host = module.cluster.nodes.w1.host\npath = \"/etc/a\"\ncontent = sensitive(\"quince-jelly\")";
    project
        .write("own.tf", format!("resource \"host_file\" \"a\" {{\n{file}\nmode = \"0600\"\nshow_content = true\n}}"));
    project.plan().says("registerWithTaints").never_says("quince-jelly");
}

#[test]
fn kube_proxy_is_left_out_only_for_a_network_of_the_users_own() {
    cluster(NODES, "kube_proxy = false").plan_fails().says("pod_network = \"none\"").says("main.tf");
    let own = "kube_proxy = false\npod_network = \"none\"";
    let flags = format!("{own}\nextra_flags = {{ kube-proxy = {{ v = 2 }} }}");
    cluster(NODES, &flags).plan_fails().says("which kube_proxy = false turns off").says("main.tf");

    let project = cluster(NODES, own);
    fs::remove_file(project.path("bin/kube-proxy")).unwrap();
    project
        .plan()
        .never_says("host_service.kube_proxy[")
        .never_says("service kube-proxy.service")
        .never_says("system:kube-proxy\"")
        .never_says("10256");
}
