//! One controller, whose address is the API's, with etcd on a host of its own. Its operator makes mistakes.

use super::*;
use crate::support::kubeadm::{cluster_configuration, kubelet_configuration, site};

const HOSTS: [&str; 3] = ["cp1", "w1", "e1"];
const PKI: &str = "/etc/kubernetes/pki";

/// As Kubernetes's manual sets one up: a static pod, under a kubelet that belongs to no cluster.
fn external_etcd(lab: &Lab) {
    lab.boot_for_kubeadm("e1", 13, true);
    let mut kubelet = kubelet_configuration();
    kubelet["authentication"] = json!({ "anonymous": { "enabled": false }, "webhook": { "enabled": false } });
    kubelet["authorization"] = json!({ "mode": "AlwaysAllow" });
    kubelet["cgroupDriver"] = json!("systemd");
    kubelet["staticPodPath"] = json!("/etc/kubernetes/manifests");
    lab.put("e1", "/etc/kubelet.yaml", &kubelet.to_string());
    let drop_in = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config=/etc/kubelet.yaml\n";
    lab.put("e1", "/etc/systemd/system/kubelet.service.d/20-etcd-service-manager.conf", drop_in);
    for phase in ["certs etcd-ca", "certs etcd-server", "certs etcd-peer", "certs apiserver-etcd-client", "etcd local"]
    {
        lab.kubeadm("e1", &format!("init phase {phase}"), &[cluster_configuration(json!({}))]);
    }
    lab.on("e1", "systemctl daemon-reload; systemctl restart kubelet").ok();
    eventually("etcd answers", || lab.on("e1", "curl -sf http://127.0.0.1:2381/health").stdout.contains("true"));
}

fn cluster() -> Lab {
    let lab = site();
    external_etcd(&lab);
    lab.boot_for_kubeadm("cp1", 11, true);
    lab.boot_for_kubeadm("w1", 12, false);
    let files =
        ["etcd/ca.crt", "apiserver-etcd-client.crt", "apiserver-etcd-client.key"].map(|it| format!("{PKI}/{it}"));
    files.iter().for_each(|path| lab.put("cp1", path, &lab.on("e1", &format!("cat {path}")).ok().stdout));
    let [ca, cert, key] = files;
    let external = json!({ "endpoints": ["https://10.77.0.13:2379"], "caFile": ca, "certFile": cert, "keyFile": key });
    let dns = lab.kubeadm_init("cp1", json!({ "etcd": { "external": external } }), kubelet_configuration());
    lab.kubeadm_join("w1", "10.77.0.11:6443", false);
    lab.finish_kubeadm(&dns);
    start_workloads(&lab);
    lab
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_takeover_with_external_etcd_survives_kills_and_mistakes_and_a_node_can_be_put_back() {
    let lab = &cluster();
    let (view, originals) = (workloads_view(lab), kubeadms_files(lab));
    refusals_write_nothing(lab);
    let untouched = files(lab, &HOSTS);
    adopt(lab, &["-name", "old"]).ok().says("Secrets are not encrypted");

    adopt(lab, &[]).fails().says("already has");
    fs::create_dir(lab.path("twin")).unwrap();
    lab.run(&["-chdir=twin", "adopt", "-key", "../key", "core@10.77.0.11"]).ok();
    lab.assert_healthy();
    assert_untouched(lab, &HOSTS, &untouched);
    nothing_else_comes_before_the_takeover(lab);

    let members = member_ids(lab);
    for step in [r#"host_handover.program["e1/etcd"]: Modifications complete"#, r#"["cp1/kube-apiserver"]: Modifying"#]
    {
        lab.apply_until_step(step).kill();
    }
    lab.apply_until_step(r#"host_handover.program["w1/kubelet"]: Modifications complete"#).kill();
    lab.converge();
    assert_eq!((&workloads_view(lab), &member_ids(lab)), (&view, &members));
    assert_early_secrets_work(lab);
    fs::create_dir(lab.path("late")).unwrap();
    lab.run(&["-chdir=late", "adopt", "-key", "../key", "core@10.77.0.11"]).fails().says("kprov already manages");
    lab.run(&["-chdir=twin", "plan"]).fails().says("another adoption");

    put_back_and_take_over_again(lab, &originals);
    assert_eq!((&workloads_view(lab), &member_ids(lab)), (&view, &members));
    lab.change("10.77.0.11\" }", "10.77.0.19\" }").plan_fails().says("is the API's address");
    lab.change("10.77.0.19\" }", "10.77.0.11\" }");
    rotate_and_add_a_worker(lab);
}

fn refusals_write_nothing(lab: &Lab) {
    let refused = |host: &str, key: &str| {
        lab.on(host, &format!("mv {PKI}/{key} /root/key")).ok();
        adopt(lab, &[]).fails().says(&format!("{PKI}/{key}")).says("no host has the key");
        lab.on(host, &format!("mv /root/key {PKI}/{key}")).ok();
    };
    refused("cp1", "front-proxy-ca.key");
    refused("e1", "etcd/ca.key");
    lab.run(&["adopt", "-key", "key", "core@10.77.0.12"]).fails().says("is not a controller");
    lab.on("w1", "systemctl stop kubelet").ok();
    adopt(lab, &[]).fails().says("w1").says("kubelet");
    lab.on("w1", "systemctl start kubelet").ok();
    assert!(!lab.path("main.tf").exists() && lab.state().is_empty());
    lab.kubectl(&["wait", "--for=condition=Ready", "--all", "nodes"]).ok();
}

fn nothing_else_comes_before_the_takeover(lab: &Lab) {
    lab.run(&["destroy", "-auto-approve"]).fails().says("has not taken over");
    lab.run(&["rotate", "ca", "-auto-approve"]).fails().says("has not taken over");
    for (from, to) in [
        (PREVIOUS_KUBERNETES, KUBERNETES),
        ("10.96.0.0/12", "10.97.0.0/16"),
        ("\"none\"", "\"routed\""),
        ("kubelet-certificate-authority =", "# "),
    ] {
        let written = lab.read("main.tf");
        lab.change(from, to).plan_fails();
        lab.write("main.tf", written);
    }
    lab.run(&["etcdctl", "--", "member", "list"]).fails().says("taken over");
    lab.run(&["plan", "-out=saved"]).ok();
    lab.on("e1", "echo '# edited' >>/etc/kubelet.yaml").ok();
    lab.run(&["apply", "saved"]).fails().says("stale-adoption:e1");
    lab.on("e1", "sed -i 's/# edited$//' /etc/kubelet.yaml; truncate -s -1 /etc/kubelet.yaml").ok();
    lab.on("w1", "echo 'maxPods: 50' >>/var/lib/kubelet/config.yaml").ok();
    lab.drifts().says("/var/lib/kubelet/config.yaml");
    lab.plan_fails().says("changed since");
    lab.on("w1", "sed -i /^maxPods/d /var/lib/kubelet/config.yaml").ok();
}

/// The content of kubeadm's own files.
fn kubeadms_files(lab: &Lab) -> Vec<String> {
    let listing = "cd /etc/kubernetes; sha256sum manifests/* kubelet.conf scheduler.conf pki/ca.* pki/apiserver* pki/etcd/* 2>&- || :";
    HOSTS.iter().map(|host| lab.on(host, listing).ok().stdout).collect()
}

fn put_back_and_take_over_again(lab: &Lab, originals: &[String]) {
    for host in ["w1", "cp1", "e1"] {
        lab.run(&["ssh", host, "--", "sudo", "sh", "/var/lib/kprov/kubeadm/takeover", "put-back"]).ok();
        eventually("kubeadm's programs serve again", || lab.run(&["status"]).stdout.contains("Everything here is up"));
        lab.on(
            host,
            "test ! -e /var/lib/kprov/kubeadm; ps -o args= -C kubelet | grep ^/usr/bin/kubelet; ! pgrep -f ^/opt/kprov",
        )
        .ok();
    }
    lab.run(&["status"]).ok().says("Still kubeadm's: 3 hosts");
    eventually("the doctor finds nothing", || lab.run(&["doctor"]).stdout.contains("No link is broken"));
    for (now, before) in kubeadms_files(lab).iter().zip(originals) {
        assert!(!before.is_empty() && before.lines().all(|line| now.contains(line)), "{before}became\n{now}");
    }
    assert_early_secrets_work(lab);
    lab.converge().says("stops kubeadm's etcd on e1");
    lab.assert_healthy();

    // The second takeover has kept kubeadm's files, and none of kprov's in their place.
    for (host, before) in HOSTS.iter().zip(originals) {
        lab.put(host, "/run/originals", before);
        lab.on(host, "cd /var/lib/kprov/kubeadm/files/etc/kubernetes; sha256sum --quiet -c /run/originals").ok();
    }
}

fn rotate_and_add_a_worker(lab: &Lab) {
    assert!(stored_secret(lab, "e1").contains(SECRET));
    lab.run(&["rotate", "encryption-key", "-auto-approve", "-all-stages"]).ok();
    assert!(stored_secret(lab, "e1").starts_with("k8s:enc:secretbox:v1:kprov-"));
    assert_early_secrets_work(lab);
    lab.run(&["rotate", "ca", "-auto-approve", "-all-stages"]).ok();
    lab.remove("admin.conf");
    lab.boot_host("w2", 14);
    lab.change("  nodes = {\n", "  nodes = {\nw2 = { roles = [\"worker\"], address = \"10.77.0.14\" }\n").converge();
    lab.assert_service_reachable("w2", "w1");
    lab.assert_healthy();
}
