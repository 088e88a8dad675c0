//! A cluster whose certificates have all expired.

use kprov_state::{InstanceKey, Object, Record, Store};

use crate::support::*;

const NAMES: [&str; 3] = ["cp1", "cp2", "cp3"];

/// Signs each request again, for no time at all.
const EXPIRED: &str = r#"
variable "leaves" {}

resource "tls_locally_signed_cert" "leaf" {
  for_each              = var.leaves
  cert_request_pem      = each.value.request
  ca_cert_pem           = each.value.ca
  ca_private_key_pem    = each.value.key
  allowed_uses          = each.value.uses
  validity_period_hours = 0
}

output "leaves" {
  value = { for name, leaf in tls_locally_signed_cert.leaf : name => [leaf.cert_pem, leaf.validity_end_time] }
}
"#;

/// Leaves state and the nodes as they would be after a year without an apply.
pub fn expire(cluster: &Lab) {
    let state = cluster.state();
    let leaves: Vec<_> =
        state.objects.iter().filter(|(key, _)| &*key.address.kind == "tls_locally_signed_cert").collect();
    let mut requests = BTreeMap::new();
    for (key, leaf) in &leaves {
        let [request, ca, ca_key] =
            ["cert_request_pem", "ca_cert_pem", "ca_private_key_pem"].map(|name| leaf.attributes.attr(name).as_str());
        let uses: Vec<_> = leaf.attributes.attr("allowed_uses").items().iter().map(|usage| usage.as_str()).collect();
        requests.insert(key.to_string(), json!({ "request": request, "ca": ca, "key": ca_key, "uses": uses }));
    }
    let signer = Project::new(EXPIRED);
    signer.write("leaves.auto.tfvars.json", json!({ "leaves": requests }).to_string());
    signer.apply();
    let expired = signer.run(&["output", "-json", "leaves"]).ok().json();

    let mut store = Store::open(cluster.dir(), "test").unwrap();
    for (key, leaf) in leaves {
        let [pem, end] = [0, 1].map(|at| expired[key.to_string()][at].as_str().unwrap());
        let attributes = leaf.attributes.with("cert_pem", pem).with("validity_end_time", end);
        store.commit(&[Record::Put(key.clone(), Arc::new(Object { attributes, ..(**leaf).clone() }))]).unwrap();
        if let InstanceKey::Name(name) = &key.address.key {
            let (node, kind) = name.split_once('/').unwrap();
            let file = kind.strip_prefix("etcd-").map_or(kind.to_owned(), |rest| format!("etcd/{rest}"));
            cluster.on(node, &format!("printf %s '{pem}' >/etc/kubernetes/pki/{file}.crt")).ok();
        }
    }
    store.close().unwrap();

    // Connections outlive the certificates that they were made with, and a daemon that is asked to stop may linger.
    let units = "etcd kube-apiserver";
    for node in NAMES {
        cluster.on(node, &format!("systemctl kill --signal=KILL {units}; systemctl restart --no-block {units}")).ok();
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn expired_certificates_are_renewed_over_ssh_alone() {
    let cluster = Lab::cluster(Project::local_cluster("expired", &NAMES.map(|name| (name, STACKED)), ""));
    cluster.apply();
    cluster.kubectl(&["create", "configmap", "kept"]).ok();
    let members = cluster.members("cp1");

    expire(&cluster);
    eventually("the API is down", || cluster.kubectl(&["--request-timeout=3s", "get", "nodes"]).code != Some(0));
    let report = cluster.run(&["doctor"]).exits(2).says("certificates have expired in all");
    assert_eq!(report.stdout.matches("has expired").count(), 1, "{}", report.stdout);
    cluster.apply().says("it is due for renewal: it expired at");

    cluster.assert_ready(&NAMES);
    cluster.kubectl(&["get", "configmap", "kept"]).ok();
    assert_eq!(cluster.members("cp1"), members);
    cluster.assert_no_changes();
}
