//! Lists in `extra_flags`.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

/// What the planned unit of a program gives a flag, in order.
fn uses(project: &Project, program: &str, flag: &str) -> Vec<String> {
    let plan = project.run(&["show", "-json", "saved"]).ok().json();
    let mut objects = plan["resource_changes"].as_array().unwrap().iter().map(|it| &it["change"]["after"]);
    let unit = objects.find(|it| it["name"] == format!("{program}.service") && it["unit"].is_string()).unwrap();
    let words = unit["unit"].as_str().unwrap().split_whitespace().map(|word| word.trim_matches('"'));
    words.filter_map(|word| word.strip_prefix(&format!("--{flag}=")).map(str::to_owned)).collect()
}

#[test]
fn a_list_repeats_a_flag_and_keeps_what_kprov_relies_on() {
    let settings = r#"
        api_server_files = { "old.pub" = "old" }
        extra_flags = {
          etcd       = { cipher-suites = ["A", "B"] }
          kubelet    = { feature-gates = ["A=true", "B=false"], v = 2 }
          kube-proxy = { nodeport-addresses = toset(["10.0.0.0/8", "192.0.2.0/24"]) }
          kube-apiserver = {
            service-account-issuer      = ["https://z.test", "https://a.test"]
            service-account-key-file    = "/etc/kubernetes/files/old.pub"
            requestheader-allowed-names = ["mine"]
            enable-admission-plugins    = ["AlwaysPullImages", "DenyServiceExternalIPs"]
            authorization-mode          = ["Node", "RBAC"]
            profiling                   = []
          }
        }"#;
    let project = cluster(NODES, settings);
    project.run(&["plan", "-out=saved"]).ok();
    let key_files = ["/etc/kubernetes/pki/sa.pub", "/etc/kubernetes/files/old.pub"];
    for (program, flag, values) in [
        ("etcd", "cipher-suites", &["A,B"][..]),
        ("kubelet", "feature-gates", &["A=true", "B=false"]),
        ("kubelet", "v", &["2"]),
        ("kube-proxy", "nodeport-addresses", &["10.0.0.0/8", "192.0.2.0/24"]),
        ("kube-apiserver", "service-account-issuer", &["https://z.test", "https://a.test"]),
        ("kube-apiserver", "service-account-key-file", &key_files),
        ("kube-apiserver", "requestheader-allowed-names", &["front-proxy-client", "mine"]),
        ("kube-apiserver", "enable-admission-plugins", &["NodeRestriction,AlwaysPullImages,DenyServiceExternalIPs"]),
        ("kube-apiserver", "authorization-mode", &["Node,RBAC"]),
        ("kube-apiserver", "profiling", &[]),
    ] {
        assert_eq!(uses(&project, program, flag), values, "{program}'s {flag}");
    }
}

#[test]
fn each_value_of_a_list_is_checked() {
    let plan =
        |flags: &str| cluster(NODES, &format!("extra_flags = {{ kube-apiserver = {{ {flags} }} }}")).run(&["plan"]);
    let run = plan(r#"tls-cert-file = ["/a", "/b"]"#).fails();
    run.says("Only the last value would count for kube-apiserver's tls-cert-file");
    plan("v = { a = 1 }").fails().says("one value or a list");
    plan(r#"api-audiences = ["a", sensitive("swordfish")]"#).ok().never_says("swordfish");
}

#[test]
fn an_empty_list_adds_nothing_to_what_kprov_relies_on_and_null_removes_it() {
    let flags = "enable-admission-plugins = [], service-account-key-file = [], requestheader-allowed-names = toset([]), \
                 requestheader-group-headers = null";
    let project = cluster(NODES, &format!("extra_flags = {{ kube-apiserver = {{ {flags} }} }}"));
    project.run(&["plan", "-out=saved"]).ok();
    for (flag, values) in [
        ("enable-admission-plugins", &["NodeRestriction"][..]),
        ("service-account-key-file", &["/etc/kubernetes/pki/sa.pub"]),
        ("requestheader-allowed-names", &["front-proxy-client"]),
        ("requestheader-group-headers", &[]),
    ] {
        assert_eq!(uses(&project, "kube-apiserver", flag), values, "{flag}");
    }
}
