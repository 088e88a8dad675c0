//! Add-ons, drains, moving etcd and restoring it, on one small cluster.

use crate::support::*;

const PASSWORD: &str = "hunter2-hunter2";

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn add_ons_really_start_drains_honour_budgets_and_a_backup_restores() {
    let project = Project::local_cluster("work", &[("cp1", STACKED), ("w1", WORKER)], "");
    let lab = &Lab::cluster(project.env("KPROV_STATE_PASSPHRASE", "correct horse"));
    lab.apply();

    objects_are_applied_in_order_and_drift_is_repaired(lab);
    a_crash_looping_add_on_fails_the_apply_with_its_log(lab);
    a_node_is_labelled_and_registered_again(lab);
    a_disruption_budget_holds_up_a_drain(lab);
    keys_are_rotated_in_stages_and_never_simply_replaced(lab);
    etcd_moves_to_its_own_node(lab);
    a_backup_survives_the_loss_of_etcd(lab);
}

fn set_objects(lab: &Lab, objects: &[Value]) {
    let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
    lab.write("objects.yaml", documents.join("\n---\n"));
    let text = r#"resource "kubernetes_manifests" "shop" {
             cluster   = module.cluster.kubernetes_cluster_id
             namespace = "shop"
             yaml      = file("objects.yaml")
           }"#;
    lab.write("objects.tf", text);
}

fn object(api_version: &str, kind: &str, name: &str, field: &str, content: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, field: content })
}

fn deployment(name: &str, script: &str) -> Value {
    let container = json!({
        "name": name, "image": BUSYBOX, "command": ["sh", "-c", script],
        "envFrom": [{ "secretRef": { "name": "login" } }],
        "resources": { "requests": { "cpu": "0.01" } },
    });
    let pod = json!({ "terminationGracePeriodSeconds": 0, "containers": [container] });
    let spec = json!({
        "replicas": 1, "minReadySeconds": 2, "selector": { "matchLabels": { "app": name } },
        "template": { "metadata": { "labels": { "app": name } }, "spec": pod },
    });
    object("apps/v1", "Deployment", name, "spec", spec)
}

/// In the worst order: each needs one that comes later.
fn shop() -> Vec<Value> {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({
        "group": "shop.test", "scope": "Namespaced", "names": { "kind": "Till", "plural": "tills" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    });
    vec![
        deployment("web", "exec sleep 3600"),
        object("shop.test/v1", "Till", "first", "spec", json!({ "open": true })),
        object("v1", "Secret", "login", "stringData", json!({ "PASSWORD": PASSWORD })),
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills.shop.test", "spec", definition),
        object("v1", "Namespace", "shop", "spec", json!({})),
    ]
}

#[track_caller]
fn get(lab: &Lab, object: &str, path: &str) -> String {
    lab.kubectl(&["get", "-n", "shop", object, "-o", &format!("jsonpath={{{path}}}")]).ok().stdout
}

fn objects_are_applied_in_order_and_drift_is_repaired(lab: &Lab) {
    set_objects(lab, &shop());
    lab.apply().never_says(PASSWORD);
    assert_eq!(get(lab, "deployment/web", ".status.availableReplicas"), "1");

    lab.kubectl(&["label", "-n", "shop", "deployment/web", "theirs=kept"]).ok();
    lab.assert_no_changes();
    lab.kubectl(&["scale", "-n", "shop", "deployment/web", "--replicas=0"]).ok();
    lab.kubectl(&["delete", "-n", "shop", "till/first"]).ok();
    lab.kubectl(&["patch", "-n", "shop", "secret/login", "-p", r#"{"stringData":{"PASSWORD":"other"}}"#]).ok();
    let run = lab.drifts().says("Deployment shop/web differs in spec.replicas").says("Till shop/first is missing");
    run.says("Secret shop/login differs in data.PASSWORD").never_says(PASSWORD);
    lab.apply();
    assert_eq!(get(lab, "deployment/web", ".status.availableReplicas}/{.metadata.labels.theirs"), "1/kept");
    assert_eq!(get(lab, "till/first", ".spec.open"), "true");
}

fn a_crash_looping_add_on_fails_the_apply_with_its_log(lab: &Lab) {
    let objects = [shop(), vec![deployment("console", "echo cannot resolve vm-01 with $PASSWORD; exit 3")]].concat();
    set_objects(lab, &objects);
    lab.edit("objects.tf", "namespace =", "timeout = \"25s\"\nnamespace =");
    let run = lab.apply_fails().says("Deployment shop/console").says("last exit code 3").says("event ");
    run.says("cannot resolve vm-01 with").never_says(PASSWORD);

    // The failed apply never reached state, and what it made is pruned all the same.
    set_objects(lab, &shop());
    lab.apply();
    assert_eq!(get(lab, "deployments", ".items[*].metadata.name"), "web");
}

fn a_node_is_labelled_and_registered_again(lab: &Lab) {
    lab.kubectl(&["label", "node/w1", "node-role.kubernetes.io/worker-"]).ok();
    lab.kubectl(&["delete", "node/cp1"]).ok();
    lab.drifts().says("node-role.kubernetes.io/worker").says("node cp1 is not registered");
    lab.apply();
    lab.assert_ready(&["cp1", "w1"]);
    assert!(get(lab, "node/w1", ".metadata.labels").contains("node-role.kubernetes.io/worker"));
}

fn a_disruption_budget_holds_up_a_drain(lab: &Lab) {
    let budget = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "web" } } });
    set_objects(lab, &[shop(), vec![object("policy/v1", "PodDisruptionBudget", "web", "spec", budget)]].concat());
    lab.apply();

    let replace = r#"-replace=module.cluster.lab_machine.node["w1"]"#;
    lab.try_apply(&[replace]).fails().says("pod shop/web-").says("no other node could take it");

    lab.set_nodes(&[("cp1", STACKED), ("w2", WORKER)]);
    let apply = lab.apply_until("cannot be evicted: The disruption budget web needs 1 healthy pods");
    assert_eq!(get(lab, "pods", ".items[*].spec.nodeName"), "w1");
    lab.kubectl(&["scale", "-n", "shop", "deployment/web", "--replicas=2"]).ok();
    apply.wait().ok();
    lab.assert_ready(&["cp1", "w2"]);
    set_objects(lab, &shop());
}

fn keys_are_rotated_in_stages_and_never_simply_replaced(lab: &Lab) {
    let replace = |name: &str| lab.run(&["plan", &format!("-replace=module.cluster.module.kubernetes.{name}")]);
    replace("random_password.secrets").fails().says("the key that encrypts Secrets");

    let public_key = || lab.on("cp1", "cat /etc/kubernetes/pki/sa.pub").ok().stdout;
    let before = public_key();
    for trusted in [2, 2, 1] {
        lab.run(&["rotate", "service-account-key", "-auto-approve"]).ok();
        assert_eq!(public_key().matches("BEGIN").count(), trusted);
        if trusted == 2 {
            replace("tls_signer.service_account").fails().says("until its rotation is finished");
        }
    }
    assert_ne!(public_key(), before);
    lab.assert_service_reachable("w2", "cp1");
}

fn etcd_moves_to_its_own_node(lab: &Lab) {
    lab.set_nodes(&[("cp1", CONTROLLER), ("e1", ETCD_ONLY), ("w2", WORKER)]);
    lab.apply();
    assert_eq!(lab.members("e1").into_keys().collect::<Vec<_>>(), ["e1"]);
    assert_eq!(get(lab, "till/first", ".spec.open"), "true");
    lab.on("cp1", "test ! -e /var/lib/etcd/member; ! systemctl is-active etcd").ok();
}

fn a_backup_survives_the_loss_of_etcd(lab: &Lab) {
    lab.kubectl(&["create", "secret", "generic", "-n", "shop", "before", "--from-literal=a=b"]).ok();
    lab.run(&["backup", "work.age"]).ok();
    lab.kubectl(&["create", "secret", "generic", "-n", "shop", "after"]).ok();
    lab.machine("e1").destroy().unwrap();
    lab.plan_fails().says("kprov restore");

    lab.set_nodes(&[("cp1", STACKED), ("w2", WORKER)]);
    lab.run(&["restore", "-auto-approve", "work.age"]).ok();
    assert_eq!(get(lab, "secrets", ".items[*].metadata.name"), "before login");
    assert_eq!(get(lab, "secret/before", ".data.a"), "Yg==");
    lab.assert_ready(&["cp1", "w2"]);
    lab.assert_no_changes();
}
