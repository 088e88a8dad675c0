//! `kprov/hosts`, from a workstation that reaches only a bastion and resolves none of the cluster's names.

use crate::support::*;

const NAMES: [&str; 6] = ["e1", "e2", "e3", "cp1", "w1", "w2"];

const CLUSTER: &str = r#"
variable "kubernetes_version" {}

module "cluster" {
  source             = "kprov/hosts"
  name               = "far"
  domain             = "site.test"
  kubernetes_version = var.kubernetes_version
  etcd_discovery     = "srv"
  pod_cidr           = "10.42.0.0/16"
  service_cidr       = "10.43.0.0/24"

  nodes = {
    e1  = { roles = ["etcd"], address = "10.77.0.11" }
    e2  = { roles = ["etcd"], address = "10.77.0.12" }
    e3  = { roles = ["etcd"], address = "10.77.0.13" }
    cp1 = { roles = ["controller"] }
    w1  = { roles = ["worker"], labels = { "example.com/disk" = "ssd" }, taints = ["example.com/slow=yes:PreferNoSchedule"] }
    w2  = { roles = ["worker"] }
  }
  qualified_node_names = true
  api_extra_names      = ["10.77.0.14"]

  certificate_authorities = { for name in ["kubernetes", "etcd"] : name => { cert_pem = file("${name}.pem"), key_pem = file("${name}.pem") } }

  ssh = {
    user        = "core"
    private_key = file("key")
    sudo        = true
    bastion     = { address = "10.77.0.2", user = "core", private_key = file("key") }
  }

  # What hosts that are containers need, for the reasons in CONTAINER_SETTINGS.
  container_runtime = "system"
  cni_plugins       = "system"
  versions          = { etcd = "3.5.16" }
  images            = { coredns = "localhost/coredns:lab" }
  kubelet_config = {
    imageGCHighThresholdPercent = 100
    evictionHard                = { "memory.available" = "100Mi" }
  }
  extra_flags = {
    kube-proxy     = { conntrack-max-per-core = 0 }
    kube-apiserver = { no-such-flag = true }
  }
}

output "kubeconfig" {
  value     = replace(module.cluster.kubeconfig, "far-api.site.test", "10.77.0.14")
  sensitive = true
}
"#;

/// Machines and DNS that somebody else runs. kprov runs in the workstation's network namespace.
fn site() -> Lab {
    let from_workstation = ["sh", "-c", r#"exec nsenter --net --target "$(cat workstation.pid)" "$@""#, "sh"];
    let lab =
        Lab::cluster(Project::new(CLUSTER).through(&from_workstation).env("TF_VAR_kubernetes_version", KUBERNETES));
    sh(&format!("ssh-keygen -q -t ed25519 -N '' -f {}", lab.path("key").display())).ok();
    let ignition = admitting(&[lab.read("key.pub")]);

    lab.issue("root", None, "");
    for name in ["kubernetes", "etcd"] {
        lab.issue(name, Some("root"), "");
        lab.shell(&format!("cat root.crt {name}.key {name}.crt >{name}.pem"));
    }

    let network = lab.add_network("site.test", "10.77.0.0/24");
    for (name, number) in NAMES.into_iter().zip(11..).chain([("bastion", 2), ("workstation", 3)]) {
        lab.add_machine(&format!("{name}.site.test"), &format!("10.77.0.{number}"), &ignition);
        network.update_dns(&format!("add {name}.site.test 5 A 10.77.0.{number}")).unwrap();
    }
    network.update_dns("add far-api.site.test 5 A 10.77.0.14").unwrap();

    lab.on("workstation", "ip route flush table main; ip route add 10.77.0.2/32 dev eth0").ok();
    lab.write("workstation.pid", lab.machine("workstation").pid().unwrap().unwrap().to_string());
    lab
}

fn serve_srv(lab: &Lab, member: &str) {
    let record = format!("add _etcd-server-ssl._tcp.far-etcd.site.test 5 SRV 0 0 2380 {member}.site.test.");
    lab.network().update_dns(&record).unwrap();
}

/// One cluster serves all these checks, because bringing it up is most of their cost.
#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn external_etcd_waits_for_late_srv_records_behind_a_bastion() {
    let cluster = site();
    serve_srv(&cluster, "e1");
    serve_srv(&cluster, "e2");

    // With two of the three records served, no member starts.
    let mut apply = cluster.spawn(&APPLY_FULL);
    for name in ["e1", "e2", "e3"] {
        apply.wait_until_it_says(&format!(r#"gate_dns.etcd_srv["{name}"]: waiting"#));
    }
    for name in ["e1", "e2", "e3"] {
        assert_eq!(cluster.on(name, "journalctl -q -u etcd").ok().stdout, "");
    }
    serve_srv(&cluster, "e3");

    // A service that cannot start fails the apply with its log, and the next apply carries on.
    apply.wait().fails().says("kube-apiserver.service").says("unknown flag: --no-such-flag");
    let etcd = cluster.invocations(&NAMES[..3]);
    cluster.change("no-such-flag = true", "event-ttl = \"30m\"").apply();
    assert_eq!(cluster.invocations(&NAMES[..3]), etcd);

    cluster.assert_ready(&["cp1.site.test", "w1.site.test", "w2.site.test"]);
    cluster.assert_service_reachable("w1.site.test", "w2.site.test");
    cluster.assert_no_restarts(&NAMES);
    cluster.assert_no_changes();
    assert_eq!(cluster.members("e1").keys().collect::<Vec<_>>(), ["e1", "e2", "e3"]);
    let taints = "jsonpath={.items[*].spec.taints[*].key}";
    cluster.kubectl(&["get", "nodes", "-l", "example.com/disk=ssd", "-o", taints]).ok().says("example.com/slow");
    cluster.kubectl(&["get", "service", "kubernetes"]).ok().says("10.43.0.1");

    assert_intermediates_work(&cluster);

    // A host that leaves is cleaned, whether one node is removed or the whole cluster, and however late it answers.
    cluster.on("w2", "systemctl stop ssh").ok();
    cluster.change(r#"w2  = { roles = ["worker"] }"#, "");
    cluster.converge().says("w2.site.test\" is not wiped").says("`kprov rotate ca kubernetes`");
    cluster.on("w2", "systemctl start ssh").ok();
    cluster.apply().says("1 destroyed").never_says("warning");
    cluster.assert_ready(&["cp1.site.test", "w1.site.test"]);
    assert_clean(&cluster, "w2");

    cluster.on("cp1", "systemctl stop ssh").ok();
    let rotations = "`kprov rotate ca etcd front-proxy kubernetes` and `kprov rotate service-account-key`";
    cluster.change("cp1 =", "cp2 =");
    cluster.run(&["plan"]).says(rotations);
    cluster.change("cp2 =", "cp1 =");
    cluster.on("cp1", "systemctl start ssh").ok();
    cluster.destroy();
    NAMES.iter().for_each(|name| assert_clean(&cluster, name));
}

/// The cluster signs requests, pods can verify it with OpenSSL, and nothing else under the root gets in.
fn assert_intermediates_work(cluster: &Lab) {
    let request = cluster.shell("openssl req -new -key root.key -subj /CN=someone | base64 -w0");
    let spec =
        json!({ "request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"] });
    let kind = "CertificateSigningRequest";
    let object =
        json!({ "apiVersion": "certificates.k8s.io/v1", "kind": kind, "metadata": { "name": "a" }, "spec": spec });
    cluster.write("request.json", object.to_string());
    cluster.kubectl(&["create", "-f", "request.json"]).ok();
    cluster.kubectl(&["certificate", "approve", "a"]).ok();
    let get = |kind, name, path: &str| {
        cluster.kubectl(&["get", kind, name, "-o", &format!("jsonpath={{{path}}}")]).ok().stdout
    };
    eventually("the request is signed", || !get("csr", "a", ".status.certificate").is_empty());

    cluster.write("of-pods.crt", get("configmap", "kube-root-ca.crt", r".data.ca\.crt"));
    cluster.shell("openssl s_client -connect 10.77.0.14:6443 -verify_return_error -CAfile of-pods.crt </dev/null");
    cluster.issue("outsider", Some("root"), "-subj /O=system:masters/CN=outsider -addext basicConstraints=CA:FALSE");
    let curl = "curl -sS --noproxy '*' --cacert of-pods.crt --cert outsider.crt --key outsider.key https://10.77.0.14:6443/api";
    assert!(cluster.shell(curl).contains("Unauthorized"));
    cluster.on("w1", "! grep PRIVATE /etc/kubernetes/pki/ca.crt").ok();
}

#[track_caller]
fn assert_clean(cluster: &Lab, host: &str) {
    let script = "find /etc/kubernetes /opt/kprov /var/lib/etcd /var/lib/kubelet -type f 2>/dev/null; \
         ps -eo comm | grep -E '^(etcd|kube|coredns|pause)'; ip route show proto 107; true";
    let remains = cluster.on(host, script);
    assert_eq!(remains.stdout, "", "on {host}");
}
