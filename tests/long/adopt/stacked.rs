//! Three stacked controllers and two workers behind a load balancer, from adoption to an upgrade and a new controller.

use super::*;
use crate::day_two_writer::Writer;
use crate::support::kubeadm::{flags, kubelet_configuration, site};

const HOSTS: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];
const NODES: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2.rack-2.example"];
const KEY: &str = "c2VjcmV0IGlzIHNlY3VyZSwgb3IgaXMgaXQ/Pz8/Pz8=";
const POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{ level: Metadata, verbs: [delete] }]\n";

fn cluster() -> Lab {
    let lab = site();
    let (network, encryption) = (
        lab.network(),
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{
                "resources": ["secrets", "configmaps"],
                "providers": [{ "aescbc": { "keys": [{ "name": "key1", "secret": KEY }] } }, { "identity": {} }],
            }],
        }),
    );
    let balance = |number: u8| network.update_dns(&format!("add api.site.test 5 A 10.77.0.{number}")).unwrap();
    for (host, number) in HOSTS.into_iter().zip(11..) {
        lab.boot_for_kubeadm(host, number, host.starts_with("cp"));
        if host.starts_with("cp") {
            lab.put(host, "/srv/api/encryption.json", &encryption.to_string());
            lab.put(host, "/srv/api/policy.yaml", POLICY);
            balance(number);
        }
    }
    let endpoint = format!("{}:6443", network.gateway());
    let arguments = flags(&[
        ("encryption-provider-config", "/mnt/encryption.json"),
        ("audit-policy-file", "/mnt/policy.yaml"),
        ("audit-log-path", "/logs/audit.log"),
        ("event-ttl", "37m"),
    ]);
    let volumes = json!([
        { "name": "api", "hostPath": "/srv/api", "mountPath": "/mnt" },
        { "name": "logs", "hostPath": "/var/log/api", "mountPath": "/logs", "pathType": "DirectoryOrCreate" },
    ]);
    let api_server = json!({ "extraArgs": arguments, "extraVolumes": volumes, "certSANs": ["api.example.org"] });
    let settings = json!({ "controlPlaneEndpoint": endpoint, "apiServer": api_server });
    let dns = lab.kubeadm_init("cp1", settings, kubelet_configuration());
    NODES[1..].iter().for_each(|node| lab.kubeadm_join(node, &endpoint, node.starts_with("cp")));
    lab.finish_kubeadm(&dns);
    lab.kubectl(&["label", "node", "w1", "example.org/disk=ssd"]).ok();
    lab.kubectl(&["taint", "node", "w1", "example.org/slow=yes:PreferNoSchedule"]).ok();
    start_workloads(&lab);
    lab
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_stacked_cluster_is_taken_over_under_load_and_then_upgraded_and_given_a_new_controller() {
    let lab = &cluster();
    let (untouched, view) = (files(lab, &HOSTS), workloads_view(lab));
    adopt(lab, &["-name", "old"]).ok().never_says(KEY);

    assert!(!lab.read("main.tf").contains(KEY) && lab.read("files/policy.yaml") == POLICY);
    lab.assert_healthy();
    back_up(lab);
    lab.summary().says("saves a snapshot of etcd first").says("stops kubeadm's etcd on cp1").never_says(KEY);
    assert_untouched(lab, &HOSTS, &untouched);

    let (members, writer) = (member_ids(lab), Writer::start(lab));
    writer.during("the takeover", || {
        // Half way, logs can be read through every API server from every kubelet.
        let mut apply = lab.apply_until_step(r#"kubernetes_node.node["cp1"]: Modifications complete"#);
        for server in ["--server=https://10.77.0.11:6443", "--server=https://10.77.0.13:6443"] {
            lab.kubectl(&[server, "logs", "-l", "app=everywhere"]).ok();
        }
        apply.wait_until_it_says(r#"host_handover.program["cp2/etcd"]: Modifications complete"#);
        apply.kill().never_says(KEY);
        lab.summary().says("1. cp2 (etcd, ").never_says("on cp1");
        lab.apply().never_says(KEY);
    });
    assert_eq!((workloads_view(lab), member_ids(lab)), (view, members.clone()));
    lab.assert_no_changes();
    lab.assert_healthy();
    lab.assert_no_restarts(&HOSTS);
    assert_early_secrets_work(lab);
    assert!(stored_secret(lab, "cp1").starts_with("k8s:enc:aescbc:v1:key1:"));
    assert_eq!(fs::read_dir(lab.path("snapshots")).unwrap().count(), 1);
    lab.on("cp2", "test -z \"$(ls /etc/kubernetes/manifests)\"; test ! -e /etc/kubernetes/pki/etcd/ca.key").ok();
    lab.on("cp2", "test -s /var/lib/kprov/kubeadm/files/etc/kubernetes/manifests/etcd.yaml").ok();
    assert_settings_hold(lab, "cp2");

    writer.during("the upgrade", || drop(lab.change(PREVIOUS_KUBERNETES, KUBERNETES).converge()));
    let versions = |what, path: &str| lab.kubectl(&["get", "-A", what, "-o", &format!("jsonpath={{{path}}}")]).ok();
    versions("nodes", ".items[*].status.nodeInfo.kubeletVersion").never_says(PREVIOUS_KUBERNETES);
    versions("pods", ".items[*].spec.containers[*].image")
        .says(&format!("kube-proxy:v{KUBERNETES}"))
        .never_says(PREVIOUS_KUBERNETES);

    writer.during("a new controller", || replace_a_controller(lab));
    let after = member_ids(lab);
    assert!(after[..2] == members[..2] && after[2] != members[2], "{members:?} became {after:?}");
    lab.assert_ready(&["cp1", "cp2", "cp4", "w1", NODES[4]]);
    assert_settings_hold(lab, "cp4");
    assert_early_secrets_work(lab);
    writer.assert_nothing_lost(lab);
}

/// The controller's API server has the old one's flag, file, log and name.
#[track_caller]
fn assert_settings_hold(lab: &Lab, controller: &str) {
    let arguments = lab.on(controller, "ps -wwo args= -C kube-apiserver").ok().says("/opt/kprov/bin/kube-apiserver");
    arguments.says("--event-ttl=37m").says("--audit-log-path=/var/log/api/audit.log");
    assert_eq!(lab.on(controller, "cat /etc/kubernetes/files/policy.yaml").ok().stdout, POLICY);
    lab.on(controller, "openssl x509 -text -in /etc/kubernetes/pki/apiserver.crt").ok().says("api.example.org");
}

fn replace_a_controller(lab: &Lab) {
    lab.boot_host("cp4", 16);
    lab.network().update_dns("add api.site.test 5 A 10.77.0.16").unwrap();
    lab.change("cp3 =", "cp4 =").change("10.77.0.13", "10.77.0.16").converge();
    let keys =
        "grep -rl 'PRIVATE KEY\\|client-key-data' /etc/kubernetes /var/lib/kprov /var/lib/kubelet; ls /srv/api; true";
    assert_eq!(lab.on("cp3", keys).stdout, "", "the old controller has kept keys");
}
