//! `control_plane = "kubeadm"`: one cluster through its life.

use crate::support::*;

const NODES: [(&str, &[&str]); 4] = [("cp1", STACKED), ("cp2", STACKED), ("cp3", STACKED), ("w1", WORKER)];
const NAMES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];
const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const SETTINGS: &str = r#"
  control_plane    = "kubeadm"
  oidc             = { issuer_url = "https://cp1.adm.test", client_id = "a $$ $(KPROV_STATIC_POD)" }
  api_server_files = { "audit.yaml" = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{ level: Metadata, verbs: [create, get] }]" }
  extra_flags = {
    kube-apiserver = { audit-policy-file = "/etc/kubernetes/files/audit.yaml" }
    kube-scheduler = { v = 1 }
  }"#;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_kubeadm_cluster_waits_for_etcd_and_then_lives_like_any_other() {
    let lab = &Lab::cluster(Project::local_cluster("adm", &NODES[..3], SETTINGS));
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    come_up_with_etcd_held_back(lab);
    lab.assert_no_changes();
    looks_like_kubeadm(lab);

    lab.change(r#""kubeadm""#, r#""systemd""#).plan_fails().says("cannot be switched");
    lab.change(r#""systemd""#, r#""kubeadm""#);

    join_a_worker_and_repair_drift(lab);
    replace_a_controller(lab);
    upgrade(lab);
    renew_certificates(lab);
    lab.assert_service_reachable("w1", "cp1");
    lab.assert_no_changes();
    a_bad_file_halts_the_rollout(lab);
}

/// The process of each static pod that runs, as `NODE/COMPONENT`.
fn processes(lab: &Lab) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for node in CONTROLLERS {
        for line in lab.on(node, "ps -eo pid=,args=").ok().stdout.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            if COMPONENTS.contains(&words[1]) {
                found.insert(format!("{node}/{}", words[1]), words[0].to_owned());
            }
        }
    }
    found
}

fn restarted_since(lab: &Lab, before: &BTreeMap<String, String>) -> Vec<String> {
    let now = processes(lab);
    before.keys().filter(|pod| now.get(*pod) != before.get(*pod)).cloned().collect()
}

/// Each controller's pods and gates are done before the next one's start.
#[track_caller]
fn assert_in_turn(printed: &str) {
    let kinds = ["host_service.kube", "kubernetes_api.", "kubernetes_node."];
    let steps = printed.lines().filter(|line| line.starts_with("module.") && kinds.iter().any(|k| line.contains(k)));
    let mut turns: Vec<_> = steps.filter_map(|line| line.split('"').nth(1)).collect();
    turns.dedup();
    assert_eq!(turns, NAMES, "{printed}");
}

fn come_up_with_etcd_held_back(lab: &Lab) {
    let peers = |verb: &str| {
        for node in CONTROLLERS {
            lab.on(node, &format!("iptables -w {verb} INPUT -p tcp --dport 2380 -j REJECT")).ok();
        }
    };
    lab.try_apply(&["-target=module.cluster.lab_machine.node"]).ok();
    peers("-A");
    let mut apply = lab.spawn(&APPLY_FULL);
    for node in CONTROLLERS {
        for step in ["host_service.etcd", "host_command.control_plane_images", "host_command.pods"] {
            apply.wait_until_it_says(&format!("{step}[{node:?}]: Creation complete"));
        }
    }
    assert!(!apply.printed().contains(r#"host_service.kube_apiserver["cp1"]: Creating"#), "{}", apply.printed());
    for node in CONTROLLERS {
        assert_eq!(lab.on(node, "ls /etc/kubernetes/manifests").ok().stdout, "");
    }
    peers("-D");
    apply.wait().ok();
    lab.assert_ready(&CONTROLLERS);
    lab.assert_no_restarts(&CONTROLLERS);
    lab.assert_one_api_server_went_first(&CONTROLLERS);
}

fn config_map(lab: &Lab, name: &str) -> String {
    lab.kubectl(&["-n", "kube-system", "get", "configmap", name, "-o", "jsonpath={.data}"]).ok().stdout
}

fn assert_pods_run(lab: &Lab, version: &str) {
    let listing = "jsonpath={range .items[*]}{.spec.containers[0].image}={.status.phase} {end}";
    let wanted = COMPONENTS.map(|name| format!("localhost/{name}:v{version}=Running ").repeat(3)).concat();
    eventually("the API shows every static pod", || {
        lab.kubectl(&["-n", "kube-system", "get", "pods", "-l", "tier=control-plane", "-o", listing]).stdout == wanted
    });
    assert!(config_map(lab, "kubeadm-config").contains(&format!("kubernetesVersion: v{version}")));
}

fn looks_like_kubeadm(lab: &Lab) {
    assert_pods_run(lab, PREVIOUS_KUBERNETES);
    assert!(config_map(lab, "kubeadm-config").contains("https://cp3.adm.test:2379"));
    assert!(config_map(lab, "kubelet-config").contains("imageGCHighThresholdPercent: 100"));
    lab.on("cp2", "/opt/kprov/bin/kubeadm certs check-expiration").ok().says("admin.conf").says("front-proxy-client");
    lab.on("cp2", "test -s /var/lib/kubelet/config.yaml").ok();
    lab.assert_hardened("cp2");
    lab.on("cp2", "cd /etc/kubernetes/pki; test ! -e etcd/ca.key -a ! -e front-proxy-ca.key").ok();
    lab.on("cp2", "ps -wwo args= -C kube-apiserver").ok().says("--oidc-client-id=a $$ $(KPROV_STATIC_POD) ");
}

fn join_a_worker_and_repair_drift(lab: &Lab) {
    let before = processes(lab);
    lab.on("cp2", "rm /etc/kubernetes/manifests/kube-scheduler.yaml").ok();
    lab.kubectl(&["-n", "kube-system", "delete", "configmap", "kubeadm-config"]).ok();
    lab.drifts().says(r#"static_pod["cp2/kube-scheduler"]"#).says("kubeadm_upload");

    lab.set_nodes(&NODES);
    lab.apply();
    lab.assert_ready(&NAMES);
    assert_eq!(restarted_since(lab, &before), ["cp2/kube-scheduler"]);
    assert_pods_run(lab, PREVIOUS_KUBERNETES);
}

fn replace_a_controller(lab: &Lab) {
    let before = lab.members("cp2");
    lab.try_apply(&[r#"-replace=module.cluster.lab_machine.node["cp1"]"#]).ok();
    let after = lab.members("cp1");
    assert!(after.keys().eq(before.keys()) && after["cp1"] != before["cp1"], "{before:?} became {after:?}");
    lab.assert_ready(&NAMES);
}

fn upgrade(lab: &Lab) {
    lab.set_kubernetes_version(KUBERNETES);
    let printed = lab.run(&APPLY_FULL).ok().says("saves a snapshot of etcd first").stdout;
    assert_in_turn(&printed);
    let at = |step: &str| printed.find(step).unwrap();
    assert!(
        at(r#"kubernetes_api.node["cp1"]: Modifications complete"#) < at(r#"host_service.kubelet["cp1"]: Modifying"#),
        "a kubelet must not be newer than its API server:\n{printed}"
    );
    let kubelets = "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{.spec.unschedulable} {end}";
    assert_eq!(lab.kubectl(&["get", "nodes", "-o", kubelets]).ok().stdout, format!("v{KUBERNETES} ").repeat(4));
    assert_pods_run(lab, KUBERNETES);
}

fn renew_certificates(lab: &Lab) {
    let before = processes(lab);
    assert_in_turn(&lab.run(&["rotate", "-auto-approve", "-full"]).ok().stdout);
    assert_eq!((restarted_since(lab, &before).len(), processes(lab).len()), (9, 9));
    lab.assert_ready(&NAMES);
}

/// The API server reads its audit policy after it has opened its port.
fn a_bad_file_halts_the_rollout(lab: &Lab) {
    let before = processes(lab);
    lab.change("level: Metadata", "level: Loud");
    lab.apply_fails().says("loading audit policy file").never_says("gave up waiting");
    let restarted = restarted_since(lab, &before);
    assert!(restarted.iter().all(|pod| pod.starts_with("cp1/")), "{restarted:?}");

    lab.change("level: Loud", "level: Metadata").apply();
    assert_eq!(processes(lab).len(), 9);
}
