//! `kprov adopt`, and the takeover of clusters that the real kubeadm has made.

mod external_etcd;
mod kubespray;
mod stacked;

use crate::support::*;

const BACKUP: &str = "before.tar.age";

/// Adopts the cluster of the controller at 10.77.0.11, with more arguments.
fn adopt(lab: &Lab, arguments: &[&str]) -> Run {
    lab.run(&[&["adopt", "-key", "key", "core@10.77.0.11"], arguments].concat())
}

fn back_up(lab: &Lab) {
    Run::from(lab.command(&["backup", BACKUP]).env("KPROV_STATE_RECIPIENTS", RECIPIENT).output().unwrap()).ok();
}

/// Every file of these hosts that is not a running cluster's to change.
fn files(lab: &Lab, hosts: &[&str]) -> BTreeSet<String> {
    let roots = "/etc /opt /root /home /usr/local /usr/lib/systemd/system /var/lib/kprov /var/lib/kubelet/*.*";
    // sudo leaves this file at its first use.
    let list = |host| {
        format!(
            "cd /home/core; f=.sudo_as_admin_successful; [ -e $f ] || touch $f; find {roots} -printf '{host} %p %y %m %U %s %C@\\n' 2>&- || :"
        )
    };
    hosts
        .iter()
        .map(|host| lab.on(host, &list(host)).ok().stdout)
        .collect::<String>()
        .lines()
        .map(String::from)
        .collect()
}

#[track_caller]
fn assert_untouched(lab: &Lab, hosts: &[&str], before: &BTreeSet<String>) {
    let now = files(lab, hosts);
    assert!(now.len() > 100 && now == *before, "{:#?}", now.symmetric_difference(before).collect::<Vec<_>>());
}

/// Makes a Secret, and a pod on every node that holds a token of the cluster's own issuer.
fn start_workloads(lab: &Lab) {
    let container = json!({ "name": "app", "image": BUSYBOX, "command": ["sleep", "100000"] });
    let pod = json!({
        "containers": [container], "tolerations": [{ "operator": "Exists" }], "terminationGracePeriodSeconds": 0,
    });
    let labels = json!({ "app": "everywhere" });
    let set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "everywhere" },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    lab.write("workload.json", set.to_string());
    lab.kubectl(&["apply", "-f", "workload.json"]).ok();
    lab.kubectl(&["create", "secret", "generic", "early", &format!("--from-literal=value={SECRET}")]).ok();
    lab.kubectl(&["rollout", "status", "--timeout=3m", "daemonset/everywhere"]).ok();
    lab.write("token", lab.kubectl(&["create", "token", "default", "--duration=4h"]).ok().stdout);
}

/// What workloads see: each container that kprov has no business with, the nodes, and the Services.
fn workloads_view(lab: &Lab) -> String {
    let list = |what: &[&str], fields: &str| {
        let template = format!(r#"jsonpath={{range .items[*]}}{{.metadata.name}} {fields}{{"\n"}}{{end}}"#);
        lab.kubectl(&[&["get", "-A", "-o", &template], what].concat()).ok().stdout
    };
    let pods = ["pods", "-l", "tier!=control-plane,k8s-app!=kprov-probe"];
    let containers = "{.status.podIP} {.status.containerStatuses[*]['containerID','restartCount']}";
    let discovery = lab.kubectl(&["get", "--raw", "/.well-known/openid-configuration"]).ok().json();
    let nodes = list(&["nodes"], "{.metadata.uid} {.spec}");
    [list(&pods, containers), nodes, list(&["services"], "{.spec.clusterIP}"), discovery["issuer"].to_string()].concat()
}

/// The Secret and the token from before the adoption still work.
#[track_caller]
fn assert_early_secrets_work(lab: &Lab) {
    lab.kubectl(&["get", "secret", "early", "-o", "go-template={{.data.value | base64decode}}"]).ok().says(SECRET);
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": { "token": lab.read("token").trim() } });
    lab.write("review.json", review.to_string());
    lab.kubectl(&["create", "-f", "review.json", "-o", "jsonpath={.status.authenticated}"]).ok().says("true");
}

/// The IDs of etcd's members, as `status` has them.
fn member_ids(lab: &Lab) -> Vec<Value> {
    let status = lab.run(&["status", "-json"]).ok().json();
    status["etcd"][0]["members"].as_array().unwrap().iter().map(|member| member["id"].clone()).collect()
}

/// How etcd holds the Secret from before the adoption.
fn stored_secret(lab: &Lab, member: &str) -> String {
    lab.etcdctl(member, "get /registry/secrets/default/early --print-value-only | tr -cd '[:print:]'")
}
