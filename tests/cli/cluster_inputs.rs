//! What the cluster modules make of their inputs, seen in plans of `kprov/hosts` for addresses on loopback.

use crate::support::*;

pub const NODES: &str = r#"
    cp1 = { roles = ["etcd", "controller"], address = "127.0.2.1" }
    w1  = { roles = ["worker"], address = "127.0.2.2" }"#;

const ZONE: &str = r#"dns = { file = "zone" }"#;

pub fn cluster(nodes: &str, settings: &str) -> Project {
    let project = Project::new(&format!(
        r#"
module "cluster" {{
  source             = "kprov/hosts"
  name               = "c"
  domain             = "Example.Test."
  kubernetes_version = "v1.34.3"
  binaries           = {{ directory = "bin" }}
  container_runtime  = "system"
  cni_plugins        = "system"
  nodes = {{ {nodes}
  }}
  {settings}
}}
"#
    ));
    let programs = "etcd etcdctl etcdutl kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy";
    programs.split(' ').for_each(|program| project.write(&format!("bin/{program}"), program));
    project
}

#[test]
fn bad_inputs_are_refused_with_a_remedy() {
    let stacked = |more: &str| format!(r#"cp1 = {{ roles = ["etcd", "controller"], address = "127.0.2.1"{more} }}"#);
    for (nodes, settings, remedy) in [
        (NODES.replace("worker", "wroker"), "", r#""wroker" on w1"#),
        (NODES.replace(r#""etcd", "#, ""), "", r#"Add the role "etcd""#),
        (NODES.replace(r#", "controller""#, ""), "", r#"Add the role "controller""#),
        (NODES.replace(r#"["worker"]"#, "null"), "", "or hold a null, for w1"),
        (NODES.replace(r#""worker""#, r#""worker", null"#), "", "or hold a null, for w1"),
        (NODES.replace("w1 ", "W_1"), "", "Rename W_1"),
        (NODES.replace("w1 ", "c-api"), ZONE, "Rename the node, or give api_name"),
        (NODES.replace(r#", address = "127.0.2.2""#, ""), "", "qualified_node_names = true"),
        (stacked(r#", fqdn = "vm-01""#), "", "fully qualified"),
        (stacked(r#", taints = ["slow"]"#), "", "key=value:Effect"),
        (stacked(r#", taints = ["a=b:NoSchedule", "a=c:NoSchedule"]"#), "", "takes only one of them"),
        (stacked(", lables = {}"), "", "lables"),
        (NODES.into(), r#"api_name = "api""#, "fully qualified"),
        (NODES.into(), r#"pod_cidr = "10.244.0.0/24""#, "Widen pod_cidr"),
        (NODES.into(), r#"extra_flags = { apiserver = { v = 2 } }"#, "The keys of extra_flags"),
        (NODES.into(), r#"oidc = { issuer_url = "https://vm-01/id", client_id = "k" }"#, "fully qualified"),
        (NODES.into(), r#"addons = { a = { yaml = "", after = ["b"] } }"#, "other add-ons"),
        (NODES.into(), r#"addons = { a = { path = "bin" } }"#, "holds no"),
    ] {
        cluster(&nodes, settings).plan_fails().says(remedy).says("main.tf");
    }
}

#[test]
fn a_node_may_have_the_apis_name_where_kprov_writes_no_record_of_it() {
    let name = r#"api_name = "w1.example.test""#;
    cluster(NODES, name).plan();
    cluster(NODES, &format!("{name}\n{ZONE}\napi_load_balancer = true")).plan();
}

#[test]
fn flags_stay_text_in_units_and_null_removes_one() {
    let flags = r#"extra_flags = { kube-apiserver = { audit-log-path = "/a b/100%$x\"", profiling = null, secure-port = 6443 } }"#;
    let plan = cluster(NODES, flags).plan().says(r#""--audit-log-path=/a b/100%%$$x\"""#).says("cp1.example.test");
    assert_eq!(plan.stdout.matches("--secure-port=").count(), 1);
    assert_eq!(plan.stdout.matches("--profiling=").count(), 2, "only the scheduler and the controller manager keep it");
}

#[test]
fn a_controller_is_tainted_only_if_others_take_its_pods() {
    let taint = "node-role.kubernetes.io/control-plane:NoSchedule";
    cluster(NODES, "").plan().says(taint);
    cluster(&NODES.replace(r#""controller""#, r#""controller", "worker""#), "").plan().never_says(taint);
    cluster(NODES.lines().nth(1).unwrap(), "").plan().never_says(taint);
}

#[test]
fn two_clusters_in_one_zone_have_their_own_srv_names() {
    let project = cluster(NODES, "etcd_discovery = \"srv\"\ndns = { file = \"zone\" }");
    project.plan().says("_etcd-server-ssl._tcp.c-etcd.example.test").says("c-api.example.test");
    project.change(r#""c""#, r#""d""#).plan().never_says("c-etcd").never_says("c-api");
}

#[test]
fn add_ons_come_from_text_files_and_folders_in_the_order_asked_for() {
    let addons = r#"addons = {
        text   = { yaml = "{apiVersion: v1, kind: ConfigMap, metadata: {name: text}}", after = ["folder"] }
        file   = { path = "one.yaml", namespace = "tools", create_namespace = true }
        folder = { path = "more" }
    }"#;
    let project = cluster(NODES, addons);
    let config_map = |name: &str| format!("\u{feff}apiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: {name}");
    project.write("one.yaml", config_map("from-file"));
    project.write("more/a.yaml", config_map("from-a"));
    project.write("more/deep/b.yml", config_map("from-b"));
    project.write("more/README.md", "not: [yaml");
    let run = project.plan().says("ConfigMap from-file").says("ConfigMap from-a").says("ConfigMap from-b");
    run.says("Namespace tools");
    let [text, folder] = ["text", "folder"].map(|name| format!("kubernetes_manifests.addon[{name:?}]"));
    project.run(&["why", &text, &folder]).ok().says("add-on folder of c");
}

#[test]
fn add_ons_may_share_an_object_only_where_they_agree() {
    let plan = |first: &str, second: &str| {
        cluster(NODES, &format!("addons = {{ a = {{ yaml = {first:?} }}, b = {{ yaml = {second:?} }} }}"))
            .run(&["plan"])
    };
    let map = |place: &str, data: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{place}}}, data: {{{data}}}}}")
    };
    plan(&map("", "a: x, b: x"), &map("", "a: x, c: z")).ok();
    plan(&map("", "a: x"), &map(", namespace: other", "a: z")).ok();
    let run = plan(&map("", "a: x"), &map(", namespace: default", "a: z")).fails();
    run.says("ConfigMap default/m, and they differ in data.a");

    let admins = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: 'kprov:admins'}, subjects: []}";
    plan(admins, "").fails().says("duplicate-owner").says("differ in subjects").says("main.tf");
}

#[test]
fn a_version_of_what_is_not_delivered_is_pointed_out() {
    cluster(NODES, r#"versions = { etcd = "3.5.36", runc = "1.3.6" }"#).plan().says("Nothing comes of versions.runc,");
    let run = cluster(NODES, r#"kubeadm = { image_repository = "a.test" }"#).plan();
    run.says("Nothing comes of kubeadm.image_repository,");
}

#[test]
fn the_name_that_was_meant_comes_before_any_waiver() {
    let check = |nodes: &str, settings: &str, written: &str, meant: &str| {
        let run = cluster(nodes, settings).run(&["validate"]).fails();
        let text = run.says(&format!("help: did you mean `{meant}` where it says `{written}`?")).text();
        assert!(text.find("to accept this").is_none_or(|waiver| text.find("did you mean") < Some(waiver)), "{text}");
        assert_eq!(text.matches("error").count(), 1, "{text}");
    };
    for written in
        ["control-plane", "control_plane", "ControlPlane", "master", "Controller", "contoller", "contol-plane"]
    {
        check(&NODES.replace("controller", written), "", written, "controller");
    }
    for written in ["node", "agent", "workers", "WORKER"] {
        check(&NODES.replace("worker", written), "", written, "worker");
    }
    check(&NODES.replace("controller", "master"), r#"waive = ["unknown-role"]"#, "master", "controller");
    let worker = |more: &str| NODES.replace(r#"["worker"]"#, &format!(r#"["worker"], {more}"#));
    check(&worker(r#"arch = "aarch64""#), "", "aarch64", "arm64");
    check(&worker(r#"taints = ["a=b:noschedule"]"#), "", "noschedule", "NoSchedule");
    for (settings, written, meant) in [
        (r#"pod_network = "flanel""#, "flanel", "flannel"),
        (r#"pod_network = "calico""#, "calico", "none"),
        (r#"control_plane = "static-pods""#, "static-pods", "kubeadm"),
        (r#"etcd_discovery = "dns""#, "dns", "srv"),
        ("extra_flags = { apiserver = { v = 2 } }", "apiserver", "kube-apiserver"),
        ("extra_flags = { scheduler = { v = 2 } }", "scheduler", "kube-scheduler"),
        (r#"versions = { cni = "1.2.3" }"#, "cni", "cni-plugins"),
        (r#"images = { core-dns = "a" }"#, "core-dns", "coredns"),
        (r#"kubelet_config = { evictionHard = { "memory.availble" = "1Gi" } }"#, "memory.availble", "memory.available"),
        (r#"addons = { first = { yaml = "" }, b = { yaml = "", after = ["frist"] } }"#, "frist", "first"),
        (r#"certificate_authorities = { k8s = { cert_pem = "", key_pem = "" } }"#, "k8s", "kubernetes"),
    ] {
        check(NODES, settings, written, meant);
    }
    cluster(&NODES.replace("worker", "storage"), "").run(&["validate"]).fails().never_says("did you mean");

    let runtime = cluster(NODES, "containerd_settings = { max_concurent_downloads = 6 }");
    runtime.change(r#"container_runtime  = "system""#, r#"container_runtime = "delivered""#);
    runtime.run(&["validate"]).fails().says("help: did you mean `max_concurrent_downloads`");
    let binary = Project::new("data \"release_binary\" \"a\" {\nname = \"apiserver\"\nversion = \"1.2.3\"\n}");
    binary.run(&["validate"]).fails().says("did you mean `kube-apiserver`?");
}

#[test]
fn hosts_with_no_domain_go_by_their_addresses() {
    let nameless = |nodes: &str, settings: &str| {
        let project = cluster(nodes, settings);
        project.change(r#"domain             = "Example.Test.""#, "");
        project
    };
    let api = "api_name = \"127.0.2.100\"\n";
    let plan = nameless(
        &NODES.replace("[\"worker\"]", "[\"worker\"], node_name = \"w1.rack.test\""),
        &format!("{api}api_port = 8443"),
    )
    .plan();
    plan.says_all(["https://127.0.2.1:2380", "https://127.0.2.100:8443", "system:node:w1.rack.test"])
        .never_says("gate_dns");

    for (nodes, settings, remedy) in [
        (NODES.into(), String::new(), "Set api_name to the address"),
        (NODES.replace(r#", address = "127.0.2.2""#, ""), api.into(), "Give one to w1"),
        (NODES.into(), format!("{api}{ZONE}"), "Set domain"),
        (NODES.into(), format!("{api}qualified_node_names = true"), "need DNS names"),
        (NODES.into(), format!("{api}api_port = 0"), "from 1 to 65535"),
        (NODES.into(), r#"api_name = "127.0.2.100:6443""#.into(), "no scheme or port"),
    ] {
        nameless(&nodes, &settings).plan_fails().says(remedy).says("main.tf");
    }
    let local = Project::local_cluster("c", &[("cp1", STACKED)], "");
    local.change(r#"domain             = "c.test""#, "").run(&["validate"]).fails().says("Set domain");
}
