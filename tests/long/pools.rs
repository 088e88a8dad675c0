//! Pools through an upgrade, a replacement and scaling, while a client writes.

use crate::day_two_writer::Writer;
use crate::support::*;

const PINNED: &str = r#"kubernetes_version = "1.33.4""#;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_canary_goes_first_and_a_spare_stands_in_with_no_write_lost() {
    assert!(PINNED.contains(PREVIOUS_KUBERNETES));
    let lab = &Lab::cluster(Project::local_cluster("pools", &[("cp1", STACKED), ("web-1", WORKER)], ""));
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    lab.apply();
    let writer = &Writer::start(lab);

    writer.during("a move into a pool, and a new pool", || move_and_grow(lab));
    writer.during("the control plane", || raise_the_control_plane(lab));
    writer.during("the canary", || raise_the_canary(lab));
    writer.during("a pool emptied", || empty_the_canary(lab));
    writer.during("the rest", || raise_the_rest(lab));
    writer.during("a replacement", || replace_across_a_kill(lab));

    writer.assert_nothing_lost(lab);
    lab.assert_healthy();
}

fn set_pools(lab: &Lab, canary: &str, web: &str) {
    let pools = format!("pools = {{\ncanary = {{ {canary} }}\nweb = {{ count = 1, max_surge = 1, {web} }}\n}}");
    lab.set_cluster("pools", &format!("{pools}\ntimeout = \"3m\""));
}

/// A field of each Node, as `NAME=VALUE`.
#[track_caller]
fn nodes(lab: &Lab, field: &str) -> String {
    let template = format!("jsonpath={{range .items[*]}}{{.metadata.name}}={{{field}}} {{end}}");
    lab.kubectl(&["get", "nodes", "-o", &template]).ok().stdout.trim().to_owned()
}

#[track_caller]
fn assert_versions(lab: &Lab, wanted: &[(&str, &str)]) {
    let wanted: Vec<_> = wanted.iter().map(|(node, version)| format!("{node}=v{version}")).collect();
    assert_eq!(nodes(lab, ".status.nodeInfo.kubeletVersion"), wanted.join(" "));
}

/// Applies, and sees that these nodes keep their machines and that nothing on them restarts.
#[track_caller]
fn apply_sparing(lab: &Lab, spared: &[&str]) -> Run {
    let seen = || (lab.invocations(spared), spared.iter().map(|name| lab.machine(name).id).collect::<Vec<_>>());
    let before = seen();
    let run = lab.apply();
    eprintln!("{}", run.text());
    assert_eq!(seen(), before, "{}", run.text());
    run
}

fn move_and_grow(lab: &Lab) {
    lab.set_nodes(&[("cp1", STACKED)]);
    set_pools(lab, &format!("count = 1, taints = [\"trial:PreferNoSchedule\"], {PINNED}"), PINNED);
    apply_sparing(lab, &["cp1", "web-1"]).says("No loss of data and no disruption is planned.");
    assert_eq!(nodes(lab, r".metadata.labels.kprov\.io/pool"), "canary-1=canary cp1= web-1=web");
    assert!(nodes(lab, ".spec.taints[*].key").starts_with("canary-1=trial "));

    // Only a spare can take this pod, and its budget lets it leave only while another runs.
    let app = json!({ "app": "shop" });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "shop" },
        "spec": { "replicas": 2, "selector": { "matchLabels": app }, "template": {
            "metadata": { "labels": app },
            "spec": {
                "nodeSelector": { "kprov.io/pool": "web" }, "terminationGracePeriodSeconds": 0,
                "containers": [{ "name": "shop", "image": BUSYBOX, "command": ["sleep", "3600"] }],
            },
        } },
    });
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "shop" },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": app } },
    });
    lab.write("shop.json", json!({ "apiVersion": "v1", "kind": "List", "items": [deployment, budget] }).to_string());
    lab.kubectl(&["apply", "-f", "shop.json"]).ok();
}

fn raise_the_control_plane(lab: &Lab) {
    lab.set_kubernetes_version(KUBERNETES);
    apply_sparing(lab, &["canary-1", "web-1"]).says("Kubernetes 1.33.4 -> 1.34.3").says("pool web 1.33.4");
    assert_versions(lab, &[("canary-1", PREVIOUS_KUBERNETES), ("cp1", KUBERNETES), ("web-1", PREVIOUS_KUBERNETES)]);
}

fn raise_the_canary(lab: &Lab) {
    set_pools(lab, "count = 1, kubelet_config = { maxPods = 77 }", PINNED);
    apply_sparing(lab, &["cp1", "web-1"]).says("pool canary 1.33.4 -> 1.34.3").never_says("spare");
    assert_versions(lab, &[("canary-1", KUBERNETES), ("cp1", KUBERNETES), ("web-1", PREVIOUS_KUBERNETES)]);
    assert_eq!(nodes(lab, ".status.capacity.pods"), "canary-1=77 cp1=110 web-1=110");
    lab.assert_healthy();
    lab.run(&["status"]).ok().says("kubelet (canary)");

    set_pools(lab, &format!("count = 1, {PINNED}"), PINNED);
    lab.plan_fails().says("in the pool canary cannot be downgraded from 1.34.3 to 1.33.4");
}

fn empty_the_canary(lab: &Lab) {
    set_pools(lab, "count = 0", PINNED);
    let why = lab.run(&["why", r#"host_file.pod_routes["web-1"]"#, r#"kubernetes_node.node["canary-1"]"#]);
    why.ok().says("drops a route once the pods behind it are gone");
    apply_sparing(lab, &["cp1", "web-1"]);
    assert_only_the_pool_is_left(lab);
}

fn raise_the_rest(lab: &Lab) {
    set_pools(lab, "count = 0", "");
    // Every plan replaces this, but the one that removes the spare was never shown, and so must leave it.
    lab.write("restless.tf", "resource \"terraform_data\" \"restless\" { triggers_replace = timestamp() }");
    lab.run(&["plan", "-out=saved"]).ok().says("add as a spare, then remove");
    lab.assert_summary_omits_nothing("saved");
    let run = lab.run(&["apply", "saved"]).ok();
    eprintln!("{}", run.text());
    assert_eq!(run.text().matches("Apply complete!").count(), 1);
    assert!(!run.text().contains("terraform_data.restless: Destroying"), "{}", run.text());
    lab.remove("restless.tf");
    lab.apply().says("terraform_data.restless: Destroying").says("0 added, 0 changed, 1 destroyed");
    assert_versions(lab, &[("cp1", KUBERNETES), ("web-1", KUBERNETES)]);
    assert_only_the_pool_is_left(lab);
}

fn replace_across_a_kill(lab: &Lab) {
    let old = lab.machine("web-1").id;
    let arguments = [&APPLY[..], &[r#"-replace=module.cluster.lab_machine.node["web-1"]"#]].concat();
    let mut apply = lab.spawn(&arguments);
    apply.wait_until_node_says("web-1", "draining");
    let ready = nodes(lab, r#".status.conditions[?(@.type=="Ready")].status"#);
    eprintln!("{}", apply.kill().says("drains and removes the spare web-surge-1").text());
    assert!(ready.contains("web-surge-1=True"), "{ready}");

    let spare = lab.machine("web-surge-1").id;
    let mut again = lab.spawn(&arguments);
    again.wait_until_node_says("web-1", "creating the machine");
    assert_eq!(lab.machine("web-surge-1").id, spare);
    eprintln!("{}", again.wait().ok().text());
    assert_ne!(lab.machine("web-1").id, old);
    assert_only_the_pool_is_left(lab);
    lab.kubectl(&["rollout", "status", "--timeout=2m", "deployment/shop"]).ok();
}

#[track_caller]
fn assert_only_the_pool_is_left(lab: &Lab) {
    lab.assert_ready(&["cp1", "web-1"]);
    assert_eq!(lab.machines().len(), 2);
    let stored = lab.run(&["state", "list"]).ok().stdout;
    assert!(!stored.contains("surge") && !stored.contains("canary"), "{stored}");
    lab.assert_no_changes();
}
