//! Edits to add-ons and module blocks, which could delete what they hold.

use super::{NAMES, WEB, get, running_cluster, try_with, write_objects, write_web};
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn no_edit_deletes_data_without_consent() {
    let lab = &running_cluster();
    let running = lab.invocations(&NAMES);
    add_ons_hand_their_objects_over(lab);
    add_ons_lose_data_only_by_name(lab);
    what_two_add_ons_give_up_together_is_in_the_plan(lab);
    a_definition_is_upgraded_with_its_objects(lab);
    an_add_on_is_changed_whole_or_not_at_all(lab);
    a_webhook_that_stops_all_pods_fails_the_apply(lab);
    a_renamed_module_block_is_told_of_moved(lab);
    assert_eq!(lab.invocations(&NAMES), running);
    lab.assert_healthy();
}

fn addons(first: &str, own_namespace: bool) -> String {
    format!(
        r#"addons = {{
             {first} = {{ path = "first.yaml", namespace = "shop", create_namespace = {own_namespace} }}
             second  = {{ path = "second.yaml", namespace = "shop", after = ["{first}"] }}
           }}"#
    )
}

fn stores() -> [Value; 2] {
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let definition = json!({
        "group": "shop.test", "scope": "Namespaced", "names": { "kind": "Till", "plural": "tills" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    });
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    [
        json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "stock" }, "spec": claim }),
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": { "name": "tills.shop.test" }, "spec": definition,
        }),
    ]
}

fn add_ons_hand_their_objects_over(lab: &Lab) {
    let map = |name, data: Value| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data });
    let (a, b, [claim, definition]) = (map("a", json!({ "kept": "1", "old": "1" })), map("b", json!({})), stores());
    write_objects(lab, "first.yaml", &[&claim, &definition, &a]);
    write_objects(lab, "second.yaml", &[&b]);
    try_with(lab, &addons("shop", true)).ok();
    lab.kubectl(&["create", "secret", "generic", "-n", "shop", "by-hand"]).ok();
    let all = ["namespace/shop", "pvc/stock", "crd/tills.shop.test", "secret/by-hand", "configmap/a", "configmap/b"];
    let identities = || all.map(|object| get(lab, object, "{.metadata.uid}{.metadata.deletionTimestamp}"));
    let before = identities();

    // A saved plan has to remember who takes what.
    lab.set_cluster("edits", &addons("store", true));
    lab.run(&["plan", "-out=renamed"])
        .ok()
        .says("hands Namespace shop over to")
        .never_says("deletes")
        .never_says("- Namespace");
    lab.run(&["apply", "renamed"]).ok();
    assert_eq!(identities(), before);

    write_objects(lab, "first.yaml", &[&definition, &b]);
    write_objects(lab, "second.yaml", &[&claim, &map("a", json!({ "kept": "1" }))]);
    lab.apply();
    lab.try_apply(&[r#"-replace=module.cluster.module.kubernetes.kubernetes_manifests.addon["second"]"#]).ok();
    assert_eq!(identities()[..4], before[..4]);
    assert_eq!(get(lab, "configmap/a", "{.data}"), r#"{"kept":"1"}"#);
    assert_eq!(identities()[5], before[5]);
    lab.assert_no_changes();
}

fn add_ons_lose_data_only_by_name(lab: &Lab) {
    try_with(lab, &addons("store", false)).fails().says("deletes Namespace shop and everything in it");
    lab.run(&["plan", "-refresh=false"]).fails().says("-waive=data-loss:edits/Namespace/shop,");

    lab.write("first.yaml", "");
    lab.write("second.yaml", "# Nothing.\n");
    let run = try_with(lab, &addons("store", true)).fails().says("edits/PersistentVolumeClaim/shop/stock");
    run.says("data-loss:edits/CustomResourceDefinition/tills.shop.test");
    assert_eq!(get(lab, "configmap/a", "{.data.kept}"), "1");

    lab.kubectl(&["annotate", "-n", "shop", "persistentvolumeclaim", "stock", "kprov.io/keep=true"]).ok();
    let consent = "-waive=data-loss:edits/CustomResourceDefinition/tills.shop.test";
    lab.try_apply(&[consent]).ok().says("- ConfigMap a").says("leaves PersistentVolumeClaim");
    assert_eq!(get(lab, "pvc/stock", "{.spec.accessModes[0]}{.metadata.deletionTimestamp}"), "ReadWriteOnce");
    eventually("the CRD is gone", || lab.kubectl(&["get", "crd", "-o", "name"]).ok().stdout.is_empty());

    try_with(lab, r#"waive = ["data-loss:edits/Namespace/shop"]"#).ok().says("deleting Namespace shop");
    lab.plan().says("no need of the waiver");
    lab.set_cluster("edits", "");
}

fn what_two_add_ons_give_up_together_is_in_the_plan(lab: &Lab) {
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" } });
    write_objects(lab, "both.yaml", &[&map]);
    let addon = r#"{ path = "both.yaml", namespace = "mall", create_namespace = true }"#;
    try_with(lab, &format!("addons = {{ one = {addon}, two = {addon} }}")).ok();
    try_with(lab, "")
        .fails()
        .says("-waive=data-loss:edits/Namespace/mall,")
        .never_says("removing add-ons")
        .never_says("Apply failed");
    let run = lab.try_apply(&["-waive=data-loss:edits/Namespace/mall"]).ok();
    run.says("- ConfigMap a").never_says("leaves");
    eventually("the namespace is gone", || lab.kubectl(&["get", "namespace", "mall"]).code != Some(0));
}

/// Its group looks like one of Kubernetes' own.
fn a_definition_is_upgraded_with_its_objects(lab: &Lab) {
    let [_, mut definition] = stores();
    let approval = json!({ "api-approved.kubernetes.io": "unapproved", "kprov.io/keep": "true" });
    definition["metadata"] = json!({ "name": "tills.shop.k8s.io", "annotations": approval });
    definition["spec"]["group"] = "shop.k8s.io".into();
    let mut till = json!({ "apiVersion": "shop.k8s.io/v1", "kind": "Till", "metadata": { "name": "front" } });
    for field in ["old", "new"] {
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][field] =
            json!({ "type": "string" });
        till[field] = field.into();
        write_objects(lab, "tills.yaml", &[&definition, &till]);
        try_with(lab, r#"addons = { tills = { path = "tills.yaml" } }"#).ok();
    }
    assert_eq!(lab.kubectl(&["get", "tills.shop.k8s.io", "front", "-o", "jsonpath={.new}"]).ok().stdout, "new");
}

fn an_add_on_is_changed_whole_or_not_at_all(lab: &Lab) {
    write_web(lab, "web");
    try_with(lab, WEB).ok();
    write_web(lab, "other");
    lab.plan_fails().says("field is immutable").says("-replace=");
    lab.try_apply(&["-refresh=false"]).fails().says("~ Service web").says("field is immutable");
    assert_eq!(lab.kubectl(&["get", "service/web", "-o", "jsonpath={.spec.selector.app}"]).ok().stdout, "web");
    let run = lab.try_apply(&[r#"-replace=module.cluster.module.kubernetes.kubernetes_manifests.addon["web"]"#]).ok();
    run.says("! deletes Deployment default/web, which ends its pods");

    let spec = json!({ "type": "NodePort", "ports": [{ "port": 80, "nodePort": 30080 }] });
    let try_service = |name| {
        let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": spec });
        write_objects(lab, "web.yaml", &[&service]);
        try_with(lab, WEB)
    };
    try_service("door").ok();
    try_service("gate").fails().says("remove that in an apply of its own");

    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "pin" }, "stringData": { "pin": 73_519_284 } });
    write_objects(lab, "web.yaml", &[&secret]);
    try_with(lab, WEB).fails().says("check its fields and their types").never_says("73519284").never_says("timed out");
    write_web(lab, "other");
    try_with(lab, "").ok();
}

fn a_webhook_that_stops_all_pods_fails_the_apply(lab: &Lab) {
    let webhook = json!({
        "name": "policy.shop.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": { "service": { "namespace": "shop", "name": "absent" } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"] }],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": "policy" }, "webhooks": [webhook],
    });
    write_objects(lab, "policy.yaml", &[&configuration]);
    let run = try_with(lab, "addons = { policy = { path = \"policy.yaml\" } }\ntimeout = \"15s\"");
    run.fails().says("no pod can be created").says("policy.shop.test");
    lab.set_cluster("edits", "");
    lab.assert_unhealthy("nodes", "no pod can be created");
    lab.apply();
}

fn a_renamed_module_block_is_told_of_moved(lab: &Lab) {
    let original = lab.read("main.tf");
    lab.write("main.tf", "variable \"nodes\" {}");
    lab.apply_fails().says("deletes etcd edits").says("-waive=etcd-data-loss:edits,");

    let renamed = original.replace("module \"cluster\"", "module \"prod\"").replace("module.cluster", "module.prod");
    lab.write("main.tf", &renamed);
    lab.apply_fails().says("from = module.cluster").says("to   = module.prod");
    lab.write("main.tf", renamed + "moved {\n from = module.cluster\n to = module.prod\n}");
    lab.plan().says("0 to add, 0 to change, 0 to destroy");
    lab.write("main.tf", original);

    let kubernetes = "-replace=module.cluster.module.kubernetes";
    lab.run(&["plan", &format!("{kubernetes}.etcd_cluster.this")]).fails().says("etcd-data-loss:edits");
    lab.run(&["plan", &format!("{kubernetes}.host_service.etcd[\"cp1\"]")]).fails().says("would wipe the data");
    lab.run(&["plan", "-replace=module.cluster.lab_network.this"]).fails().says("one node at a time");
}
