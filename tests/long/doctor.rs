//! `kprov doctor` and `kprov status` on one cluster that is broken and mended, a link at a time.

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::x509::X509;

use crate::support::*;

const PEER_CERT: &str = "/etc/kubernetes/pki/etcd/peer.crt";
const SRV: &str = "_etcd-server-ssl._tcp.sick-etcd.sick.test";

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn doctor_names_the_cause_of_each_fault() {
    let nodes = [("cp1", STACKED), ("e2", ETCD_ONLY), ("e3", ETCD_ONLY)];
    let cluster = Lab::cluster(Project::local_cluster("sick", &nodes, r#"etcd_discovery = "srv""#));
    cluster.apply();
    let stored = cluster.read("kprov.state");
    cluster.run(&["doctor"]).ok().says("cluster-dns").says("No link is broken.");
    status_shows_a_healthy_cluster(&cluster);

    a_deleted_and_then_an_expired_certificate(&cluster);
    a_wrong_srv_record(&cluster);
    a_stopped_etcd_member(&cluster);
    a_blocked_peer_port(&cluster);
    a_missing_kubeconfig(&cluster);
    a_bundle_has_logs_and_no_secrets(&cluster);
    broken_cluster_dns(&cluster);
    assert_eq!(cluster.read("kprov.state"), stored);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn doctor_tells_causes_from_consequences_and_blames_the_configuration() {
    let nodes = [("cp1", STACKED), ("w1", WORKER), ("w2", WORKER)];
    let cluster =
        Lab::cluster(Project::local_cluster("ill", &nodes, "extra_flags = { kube-scheduler = { nope = 1 } }"));
    cluster.apply_fails();
    let flag = "kube-scheduler.service on cp1.ill.test keeps failing";
    assert_causes(&cluster, &[flag]).says("--nope").says("correct `extra_flags.kube-scheduler` of module.cluster");

    let container = json!({ "name": "it", "image": "localhost/absent:1", "imagePullPolicy": "Never" });
    let (labels, pod) = (json!({ "app": "web" }), json!({ "nodeName": "cp1", "containers": [container] }));
    let spec =
        json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let web = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web" }, "spec": spec });
    cluster.write("web.yaml", web.to_string());
    cluster.set_cluster("ill", r#"addons = { web = { path = "web.yaml" } }"#);
    cluster.apply_until("ErrImageNeverPull").kill();
    let image = "Deployment default/web has no pod available";
    assert_causes(&cluster, &[image]).says("correct `addons.web` of module.cluster");

    // A tool that is missing explains nothing else.
    cluster.on("cp1", "mv /opt/kprov/bin/kubectl /root/kept").ok();
    assert_causes(&cluster, &["/opt/kprov/bin/kubectl on cp1.ill.test is missing", image]);
    cluster.on("cp1", "mv /root/kept /opt/kprov/bin/kubectl").ok();

    cluster.on("w1", "systemctl stop kubelet").ok();
    let stopped = "kubelet.service on w1.ill.test is stopped";
    cluster.on("w2", "rm /etc/kubernetes/kubelet.conf; systemctl restart --no-block kubelet").ok();
    assert_causes(&cluster, &["/etc/kubernetes/kubelet.conf on w2.ill.test is missing", stopped, image]);

    cluster.on("w2", "(sleep 1; iptables -I INPUT -p tcp -j REJECT --reject-with tcp-reset) >/dev/null 2>&1 &").ok();
    let dead = "w2.ill.test cannot be reached over SSH";
    eventually("w2 is cut off", || cluster.run(&["doctor"]).stdout.contains(dead));
    assert_causes(&cluster, &[dead, stopped, image]);

    // All that needs the API follows from this one.
    cluster.on("cp1", "systemctl stop etcd").ok();
    let report = assert_causes(&cluster, &["etcd.service on cp1.ill.test is stopped", dead, stopped]);
    report.says("etcd has no quorum").says("follows api").says("not checked: endpoint, nodes");
}

/// The doctor's report, which must give these causes and no others.
#[track_caller]
fn assert_causes(cluster: &Lab, causes: &[&str]) -> Run {
    let report = cluster.run(&["doctor"]).exits(2);
    let found = report.stdout.lines().filter_map(|line| Some(line.strip_prefix("Cause")?.split_once(": ")?.1));
    assert_eq!(found.collect::<Vec<_>>(), causes, "{}", report.stdout);
    println!("{}", report.stdout);
    report
}

/// The doctor's only finding, which must be this one.
#[track_caller]
fn assert_cause(cluster: &Lab, link: &str, cause: &str, evidence: &str, fix: &str) {
    assert_first_cause(cluster, 0, [link, cause, evidence, fix]);
}

/// The only finding of the first broken link, beside so many of other links.
#[track_caller]
fn assert_first_cause(cluster: &Lab, others: usize, [link, cause, evidence, fix]: [&str; 4]) {
    let report = cluster.run(&["doctor", "-json"]).exits(2).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(report["other_findings"].as_array().unwrap().len(), others, "{report:#}");
    assert_eq!([&report["broken_link"], &finding["cause"]], [link, cause], "{report:#}");
    assert!(finding["evidence"].to_string().contains(evidence), "{report:#}");
    assert!(finding["fix"].to_string().contains(fix), "{report:#}");
}

#[track_caller]
fn wait_until_healthy(cluster: &Lab) {
    eventually("the doctor finds nothing", || cluster.run(&["doctor"]).code == Some(0));
}

fn attribute(cluster: &Lab, address: &str, name: &str) -> String {
    let state = cluster.state();
    let (_, object) = state.objects.iter().find(|(key, _)| key.to_string().ends_with(address)).unwrap();
    object.attributes.attr(name).as_str().unwrap().to_owned()
}

fn status_shows_a_healthy_cluster(cluster: &Lab) {
    let screen = cluster.run(&["status"]).ok().says("3 of 3 members healthy").says("leader").says("sick etcd CA");
    assert!(screen.says("coredns").says(KUBERNETES).stdout.lines().count() <= 32);

    let status = cluster.run(&["status", "-json"]).ok().json();
    let column =
        |list: &Value, field: &str| Value::from_iter(list.as_array().unwrap().iter().map(|row| row[field].clone()));
    assert_eq!(status["healthy"], true, "{status:#}");
    assert_eq!(column(&status["nodes"], "kubernetes"), json!(["Ready", null, null]));
    assert_eq!(status["kubernetes"][0]["servers"][0]["version"], KUBERNETES);
    assert_eq!(column(&status["addons"], "pods_available"), json!([2, null]));

    let (etcd, ids) = (&status["etcd"][0], cluster.members("cp1"));
    assert_eq!(column(&etcd["members"], "id"), Value::from_iter(ids.values().cloned()));
    assert_eq!(column(&etcd["members"], "version"), json!([ETCD, ETCD, ETCD]));
    assert!(cluster.etcdctl(etcd["leader"].as_str().unwrap(), "endpoint status").contains(", true, false, "));
}

fn a_deleted_and_then_an_expired_certificate(cluster: &Lab) {
    // The member goes down with it, and that is only a symptom.
    cluster.on("e2", &format!("mv {PEER_CERT} /root/kept; systemctl restart --no-block etcd")).ok();
    assert_cause(cluster, "files", &format!("{PEER_CERT} on e2.sick.test is missing"), "etcd.service", "kprov apply");

    let good = X509::from_pem(cluster.on("e2", "cat /root/kept").ok().stdout.as_bytes()).unwrap();
    let key = attribute(cluster, r#"tls_signer.ca["etcd"]"#, "signing_private_key_pem");
    let mut old = X509::builder().unwrap();
    old.set_subject_name(good.subject_name()).unwrap();
    old.set_issuer_name(good.issuer_name()).unwrap();
    old.set_pubkey(&good.public_key().unwrap()).unwrap();
    old.set_not_before(&Asn1Time::from_str("20200101000000Z").unwrap()).unwrap();
    old.set_not_after(&Asn1Time::from_str("20210101000000Z").unwrap()).unwrap();
    old.sign(&PKey::private_key_from_pem(key.as_bytes()).unwrap(), MessageDigest::sha256()).unwrap();
    let old = String::from_utf8(old.build().to_pem().unwrap()).unwrap();
    cluster.on("e2", &format!("printf %s '{old}' >{PEER_CERT}")).ok();
    let cause = format!("the certificate {PEER_CERT} on e2.sick.test has expired");
    assert_cause(cluster, "tls", &cause, "until 2021-01-01", "kprov apply");

    cluster.on("e2", &format!("mv /root/kept {PEER_CERT}; systemctl restart etcd")).ok();
    wait_until_healthy(cluster);
}

fn a_wrong_srv_record(cluster: &Lab) {
    let network = cluster.network();
    let point = |from: &str, to: &str| {
        let (server, key) = (network.gateway(), &network.tsig);
        let update = format!("update delete {SRV} SRV 0 0 2380 {from}.\nupdate add {SRV} 5 SRV 0 0 2380 {to}.");
        let login = format!("server {server}\nkey {}:{} {}", key.algorithm, key.name, key.secret);
        sh(&format!("nsupdate -v <<END\n{login}\n{update}\nsend\nEND")).ok();
    };
    point("e3.sick.test", "e9.sick.test");
    assert_cause(cluster, "dns", &format!("the SRV record of {SRV} is wrong"), "e9.sick.test", "kprov apply");
    point("e9.sick.test", "e3.sick.test");
}

fn a_stopped_etcd_member(cluster: &Lab) {
    cluster.on("e3", "systemctl stop etcd").ok();
    assert_cause(cluster, "etcd", "etcd.service on e3.sick.test is stopped", "2 of 3", "systemctl start etcd.service");
    // etcd doesn't stand on this file, so it is a cause of its own.
    cluster.on("cp1", "mv /etc/kubernetes/kubelet.conf /root/kept").ok();
    assert_first_cause(cluster, 1, ["etcd", "etcd.service on e3.sick.test is stopped", "2 of 3", "systemctl start"]);
    cluster.on("cp1", "mv /root/kept /etc/kubernetes/kubelet.conf").ok();
    cluster.run(&["status"]).ok().says("2 of 3 members healthy").says("its unit is inactive").says("Ready");
    cluster.on("e3", "systemctl start etcd").ok();
}

fn a_blocked_peer_port(cluster: &Lab) {
    let rule = "INPUT -p tcp --dport 2380 -j DROP";
    cluster.on("e2", &format!("iptables -I {rule}")).ok();
    let cause = "etcd's peer port 2380 on e2.sick.test is blocked for cp1, e3";
    assert_cause(cluster, "etcd", cause, "timed out", "allow TCP port 2380");
    cluster.on("e2", &format!("iptables -D {rule}")).ok();
    wait_until_healthy(cluster);
}

fn a_missing_kubeconfig(cluster: &Lab) {
    let path = "/etc/kubernetes/kubelet.conf";
    cluster.on("cp1", &format!("mv {path} /root/kept; systemctl restart kubelet")).ok();
    assert_cause(cluster, "files", &format!("{path} on cp1.sick.test is missing"), "kubelet.service", "kprov apply");
    cluster.on("cp1", &format!("mv /root/kept {path}; systemctl restart kubelet")).ok();
    wait_until_healthy(cluster);
}

/// A unit logs a secret from state, a private key, and a token that kprov has never seen.
fn a_bundle_has_logs_and_no_secrets(cluster: &Lab) {
    let password = attribute(cluster, "random_password.secrets", "result");
    let token = cluster.kubectl(&["create", "token", "default"]).ok().stdout;
    let key = cluster.on("e3", "cat /etc/kubernetes/pki/etcd/peer.key").ok().stdout;
    let leak = format!(
        "printf '%s\\n' 'leaked {password}' 'leaked {token}' '{key}' >/root/leak
         mkdir -p /run/systemd/system/etcd.service.d
         printf '[Service]\\nExecReload=sh -c \"cat /root/leak; sleep 1\"\\n' >/run/systemd/system/etcd.service.d/leak.conf
         systemctl daemon-reload; systemctl reload etcd; journalctl --sync; journalctl -u etcd"
    );
    cluster.on("e3", &leak).ok().says(&password);

    cluster.run(&["doctor", "-bundle", "logs.tar.gz"]).ok();
    let bundle = cluster.path("logs.tar.gz");
    assert_eq!(bundle.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let names = sh(&format!("tar -tzf '{}'", bundle.display())).ok().says("status.json").says("sick/pods.txt");
    names.says("cp1.sick.test/kubelet.service.log").says("cp1.sick.test/kube-system-pods.log");
    let text = sh(&format!("tar -xzOf '{}'", bundle.display())).ok().stdout;
    assert_eq!(text.matches("leaked (sensitive value)").count(), 2);
    assert!(text.contains("became leader") && text.contains("kube-system/coredns-"));
    for secret in key.lines().chain([&*password, token.trim(), &cluster.network().tsig.secret]) {
        assert!(!text.contains(secret), "the bundle holds {secret}");
    }
}

fn broken_cluster_dns(cluster: &Lab) {
    let kubectl = |arguments: &[&str]| cluster.kubectl(&[&["-n", "kube-system"], arguments].concat()).ok();
    let aim = |port: u16| {
        let patch = json!([{ "op": "replace", "path": "/spec/ports/1/targetPort", "value": port }]);
        kubectl(&["patch", "service", "kube-dns", "--type=json", "-p", &patch.to_string()]);
    };
    // The pods stay Ready, so only a real query shows this.
    aim(54);
    eventually("kube-proxy follows", || cluster.run(&["doctor"]).code == Some(2));
    let cause = "cluster DNS's pods answer cp1, but their Service address 10.96.0.10 does not";
    assert_cause(cluster, "cluster-dns", cause, "targetPort", "kprov apply");
    aim(53);
    wait_until_healthy(cluster);

    kubectl(&["scale", "deployment", "coredns", "--replicas=0"]);
    let cause = "cluster DNS is down: Deployment kube-system/coredns is scaled to zero";
    assert_cause(cluster, "cluster-dns", cause, "spec.replicas", "kprov apply");
}
