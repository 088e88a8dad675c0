//! Who gets into a cluster, and which key its Secrets are under, while a client writes.

use crate::day_two_writer::Writer;
use crate::support::*;

const MODULE: &str = "module.cluster.module.kubernetes";
/// More than two of the pages in which etcd is read.
const SECRETS: usize = 150;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_leak_is_shut_out_and_secrets_outlive_their_key() {
    let project = Project::local_cluster("keys", &[("cp1", STACKED), ("cp2", CONTROLLER)], "");
    let lab = &Lab::cluster(project.env("KPROV_STATE_IDENTITY", IDENTITY));
    lab.apply();
    let writer = Writer::start(lab);
    make_secrets(lab);
    mint_and_leak(lab);
    lab.run(&["backup", "before.age"]).ok();
    lab.write("before.state", lab.run(&["state", "pull"]).ok().stdout);

    writer.during("the administrators' rotation", || shut_out(lab, &writer));
    writer.during("the key's rotation", || rotate_the_key(lab));
    writer.assert_nothing_lost(lab);
    drop(writer);
    nothing_undoes_the_rotations(lab);

    let current = loaded(lab);
    lab.run(&["restore", "-force", "-auto-approve", "before.age"]).ok().says("the retired key kprov again");
    assert_secrets_are_under(lab, &current[0]);
    assert_eq!(loaded(lab), current);
    assert_shut_out(lab);
    lab.assert_no_changes();
    an_older_state_learns_the_key_from_the_controllers(lab);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn both_rotations_work_under_kubeadm() {
    let lab = &Lab::cluster(Project::local_cluster("keys", &[("cp1", STACKED)], r#"control_plane = "kubeadm""#));
    lab.apply();
    make_secrets(lab);
    mint_and_leak(lab);
    lab.run(&["rotate", "admin", "-auto-approve"]).ok().says("The rotation is complete.");
    assert_shut_out(lab);
    lab.run(&["rotate", "encryption-key", "-all-stages", "-auto-approve"]).ok().says("The rotation is complete.");
    assert_secrets_are_under(lab, &loaded(lab)[0]);
    lab.assert_no_changes();

    // Now only the controller has the key.
    let keys = format!("{MODULE}.kubernetes_encryption_keys.this");
    for lost in [&keys, &format!("{MODULE}.host_file.controller[\"cp1/encryption.yaml\"]")] {
        lab.run(&["state", "rm", lost]).ok();
    }
    lab.plan_fails().says("missing-key").says(&format!("-target='{keys}'"));
    lab.try_apply(&[&format!("-target={keys}")]).ok();
    lab.plan().says(&loaded(lab)[0]);
}

const LEAKS: [&str; 3] = ["output.leak", "node.leak", "minted.leak"];

fn with(lab: &Lab, kubeconfig: &str, arguments: &[&str]) -> Run {
    lab.kubectl(&[&["--kubeconfig", kubeconfig], arguments].concat())
}

fn ask_the_kubelet(lab: &Lab, kubeconfig: &str) -> Run {
    let address = lab.kubectl(&["get", "node", "cp1", "-o", "jsonpath={.status.addresses[0].address}"]).ok().stdout;
    with(lab, kubeconfig, &["--server", &format!("https://{address}:10250"), "get", "--raw", "/pods"])
}

fn mint_and_leak(lab: &Lab) {
    lab.write("ana", lab.run(&["kubeconfig", "-user=Ana O'Neil", "-group=dev", "-group=qa", "-ttl=1h"]).ok().stdout);
    with(lab, "ana", &["auth", "whoami"]).ok().says("Ana O'Neil").says("[dev qa system:authenticated]");
    with(lab, "ana", &["get", "pods"]).fails().says("Forbidden");
    let old_names = ["--group=kprov:admins", "--user=kubernetes-admin"];
    lab.kubectl(&[&["create", "rolebinding", "ours", "--clusterrole=view", "--group=dev"], &old_names[..]].concat())
        .ok();
    eventually("her group has its rights", || with(lab, "ana", &["get", "pods"]).code == Some(0));
    with(lab, "ana", &["get", "secrets"]).fails().says("Forbidden");

    lab.write("output.leak", lab.output("kubeconfig"));
    lab.write("minted.leak", lab.run(&["kubeconfig"]).ok().stdout);
    let node = lab.on("cp1", "/opt/kprov/bin/kubectl --kubeconfig /etc/kubernetes/admin.conf config view --flatten");
    let server = lab.kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"]).ok().stdout;
    lab.write("node.leak", node.ok().stdout.replace("https://127.0.0.1:6443", &server));
    for leak in LEAKS {
        with(lab, leak, &["get", "secrets"]).ok();
        // The kubelet now remembers that it may.
        ask_the_kubelet(lab, leak).ok();
    }
}

fn shut_out(lab: &Lab, writer: &Writer) {
    let binding = "{kind: RoleBinding, apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: b}, \
                   roleRef: {kind: Role, name: r}, subjects: [{kind: Group, name: 'kprov:admins'}]}";
    lab.set_cluster("keys", &format!("addons = {{ own = {{ yaml = {binding:?} }} }}"));
    lab.run(&["rotate", "admin", "-out=stage"]).fails().says("gives rights to the revoked kprov:admins");
    lab.set_cluster("keys", "");

    let mut watch = Command::new(cached_binary("kubectl", KUBERNETES));
    watch.args(["--kubeconfig=output.leak", "get", "--raw", "/api/v1/namespaces?watch=1&timeoutSeconds=600"]);
    let mut watch = watch.current_dir(lab.dir()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    watch.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let before = lab.invocations(&["cp1", "cp2"]);
    lab.run(&["rotate", "admin", "-out=stage"]).ok().says("RoleBinding default/ours");
    lab.run(&["apply", "stage"]).ok().says("more stages remain");
    writer.reload(lab);
    assert_eq!(lab.invocations(&["cp1", "cp2"]), before);
    with(lab, "output.leak", &["get", "pods"]).fails().says("Forbidden");

    lab.run(&["rotate", "admin", "-out=stage"]).ok().says("stage 2 of 2");
    lab.run(&["apply", "stage"]).ok().says("The rotation is complete.");
    eventually("the old kubeconfig's watch ends", || watch.try_wait().unwrap().is_some());
    assert_shut_out(lab);

    lab.kubectl(&["create", "clusterrolebinding", "again", "--clusterrole=view", "--group=kprov:admins"]).ok();
    lab.drifts().says("ClusterRoleBinding again");
    lab.apply();
    assert_shut_out(lab);
}

#[track_caller]
fn assert_shut_out(lab: &Lab) {
    for leak in LEAKS {
        with(lab, leak, &["get", "pods"]).fails().says("Forbidden");
        ask_the_kubelet(lab, leak).fails().says("Forbidden");
    }
    let key = |config: &str| config.lines().find(|line| line.contains("client-key-data")).unwrap().to_owned();
    let node = lab.on("cp1", "/opt/kprov/bin/kubectl --kubeconfig /etc/kubernetes/admin.conf config view --flatten");
    for (leak, present) in [("output.leak", lab.output("kubeconfig")), ("node.leak", node.ok().stdout)] {
        assert!(key(&lab.read(leak)) != key(&present), "the key of {leak} has a certificate for the new group");
    }
    with(lab, "ana", &["get", "pods"]).ok();
    lab.write("minted", lab.run(&["kubeconfig", "-user=bo", "-group=kprov:admins"]).ok().stdout);
    for kubeconfig in ["kubeconfig", "minted"] {
        with(lab, kubeconfig, &["get", "secrets"]).ok();
        ask_the_kubelet(lab, kubeconfig).ok();
    }
    lab.on("cp1", "/opt/kprov/bin/kubectl --kubeconfig /etc/kubernetes/admin.conf get secrets").ok();
}

fn make_secrets(lab: &Lab) {
    let secret = |number| {
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": { "name": format!("s{number}") },
            "immutable": number % 2 == 0, "stringData": { "value": format!("s{number}") },
        })
    };
    let items: Vec<_> = (0..SECRETS).map(secret).collect();
    lab.write("secrets.json", json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string());
    lab.kubectl(&["create", "--validate=false", "-f", "secrets.json"]).ok();
}

/// The names of the keys in cp1's file.
fn loaded(lab: &Lab) -> Vec<String> {
    let names = lab.on("cp1", "sed -n 's/.*- name: //p' /etc/kubernetes/encryption.yaml").ok().stdout;
    names.lines().map(str::to_owned).collect()
}

/// How many Secrets etcd holds under each key.
fn stored(lab: &Lab) -> BTreeMap<String, usize> {
    let found: Value = serde_json::from_str(&lab.etcdctl("cp1", "get --prefix /registry/secrets/ -w json")).unwrap();
    let mut counts = BTreeMap::new();
    for entry in found["kvs"].as_array().unwrap() {
        let value = BASE64_STANDARD.decode(entry["value"].as_str().unwrap()).unwrap();
        *counts.entry(String::from_utf8_lossy(&value).split(':').nth(4).unwrap().to_owned()).or_default() += 1;
    }
    counts
}

#[track_caller]
fn assert_readable(lab: &Lab) {
    let listed = lab.kubectl(&["get", "secrets", "-o", "json"]).ok().json();
    let is_whole =
        |it: &&Value| it["data"]["value"] == BASE64_STANDARD.encode(it["metadata"]["name"].as_str().unwrap());
    assert_eq!(listed["items"].as_array().unwrap().iter().filter(is_whole).count(), SECRETS);
}

#[track_caller]
fn assert_secrets_are_under(lab: &Lab, key: &str) {
    assert_readable(lab);
    assert_ne!(key, "kprov");
    assert_eq!(stored(lab), [(key.to_owned(), SECRETS)].into());
}

const FREEZE: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: freeze }
spec:
  matchConstraints: { resourceRules: [{ apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets] }] }
  validations: [{ expression: "object.metadata.name != 's1'", message: it is frozen }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: freeze }
spec: { policyName: freeze, validationActions: [Deny] }
"#;

fn rotate_the_key(lab: &Lab) {
    let rotate = ["rotate", "encryption-key", "-auto-approve"];
    lab.write("freeze.yaml", FREEZE);
    lab.kubectl(&["create", "-f", "freeze.yaml"]).ok();
    lab.run(&["rotate", "encryption-key", "-out=stage"]).ok().says("stage 1 of 3").says("kube-apiserver");
    lab.run(&["apply", "stage"]).ok();
    let new = loaded(lab).remove(1);
    assert_eq!(stored(lab), [("kprov".to_owned(), SECRETS)].into());

    let mut running = lab.spawn(&rotate);
    running.wait_until("a Secret is rewritten", |_| stored(lab).contains_key(&new));
    running.kill();
    lab.run(&rotate).fails().says("1 Secret is still").says("default/s1").says("it is frozen").never_says("stage 3");
    assert_eq!(stored(lab), [("kprov".to_owned(), 1), (new.clone(), SECRETS - 1)].into());
    assert_readable(lab);

    lab.kubectl(&["delete", "-f", "freeze.yaml"]).ok();
    lab.run(&[&rotate[..], &["-all-stages"]].concat()).ok().says("stage 3 of 3").says("The rotation is complete.");
    assert_eq!(loaded(lab), [&*new]);
    assert_secrets_are_under(lab, &new);
    lab.assert_no_changes();
}

fn nothing_undoes_the_rotations(lab: &Lab) {
    for name in ["random_password.secrets", "kubernetes_encryption_keys.this"] {
        lab.run(&["plan", "-refresh=false", &format!("-replace={MODULE}.{name}")])
            .fails()
            .says("rotate encryption-key");
    }
    lab.write("present.state", lab.run(&["state", "pull"]).ok().stdout);
    for (name, error) in [("kubernetes_encryption_keys", "keys that encrypt"), ("kubernetes_admins", "administrators'")]
    {
        lab.run(&["state", "rm", &format!("{MODULE}.{name}.this")]).ok();
        lab.run(&["plan", "-refresh=false"]).fails().says(&format!("lost the record of its {error}"));
        lab.run(&["state", "push", "-force", "present.state"]).ok();
    }
}

fn an_older_state_learns_the_key_from_the_controllers(lab: &Lab) {
    lab.run(&["state", "push", "-force", "before.state"]).ok();
    lab.run(&["plan", "-full", "-waive=stale-state:keys"]).ok().says(&loaded(lab)[0]);
    lab.run(&["apply", "-refresh-only", "-auto-approve", "-waive=stale-state:keys"]).ok();
    let key = lab.on("cp1", "sed -n 's/.*secret: //p' /etc/kubernetes/encryption.yaml").ok().stdout;
    assert!(lab.run(&["show", "-json", "-show-sensitive"]).ok().stdout.contains(key.trim()), "the key was not learnt");
}
