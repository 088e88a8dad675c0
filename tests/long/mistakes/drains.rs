//! Edits that take a node's pods away.

use super::{WEB, get, running_cluster, try_with, write_objects, write_web};
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn pods_leave_a_node_only_in_its_turn() {
    let lab = &running_cluster();
    a_cordon_outlasts_the_command_that_needs_the_drain(lab);
    a_machine_is_drained_before_a_declared_downtime(lab);
    a_taint_that_evicts_is_a_drain(lab);
    a_node_that_is_reset_takes_its_turn_and_works_again(lab);
    lab.assert_healthy();
}

/// It leaves a file when it starts, and ends when the test removes that.
const LINGER: &str = "touch /run/lingering; while [ -e /run/lingering ]; do sleep 0.2; done";

#[track_caller]
fn assert_cordoned_throughout(lab: &Lab, meanwhile: impl FnOnce()) -> Run {
    let mut apply = lab.spawn(&APPLY);
    eventually("the command runs", || {
        assert!(!apply.has_ended(), "{}", apply.printed());
        lab.on("w1", "test -e /run/lingering").code == Some(0)
    });
    // Long enough for a gate that did not wait to have passed.
    std::thread::sleep(Duration::from_secs(15));
    assert_eq!(get(lab, "node/w1", "{.spec.unschedulable}"), "true");
    meanwhile();
    lab.on("w1", "rm /run/lingering").ok();
    let run = apply.wait().ok();
    assert_eq!(get(lab, "node/w1", "{.spec.unschedulable}"), "");
    run
}

fn a_cordon_outlasts_the_command_that_needs_the_drain(lab: &Lab) {
    let own = |round, command| {
        format!(
            r#"resource "kubernetes_drain" "mine" {{
                 cluster  = module.cluster.kubernetes_cluster_id
                 host     = module.cluster.nodes.w1.host
                 name     = "w1"
                 triggers = {{ round = {round} }}
               }}
               resource "host_command" "work" {{
                 host    = module.cluster.nodes.w1.host
                 command = "{command}"
                 needs   = ["drain of w1"]
               }}"#
        )
    };
    lab.write("own.tf", own(1, "true"));
    lab.apply();
    lab.write("own.tf", own(2, LINGER));
    assert_cordoned_throughout(lab, || ());
}

fn a_machine_is_drained_before_a_declared_downtime(lab: &Lab) {
    let pod = |volumes: Value| {
        let container = json!({ "name": "it", "image": BUSYBOX, "command": ["sleep", "3600"] });
        json!({ "terminationGracePeriodSeconds": 0, "containers": [container], "volumes": volumes })
    };
    let labels = json!({ "app": "cache" });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod(json!([{ "name": "it", "emptyDir": {} }])) });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let cache = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "cache" }, "spec": spec });
    let bare = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "bare" }, "spec": pod(json!([])) });
    write_objects(lab, "pods.yaml", &[&cache, &bare]);
    lab.kubectl(&["cordon", "w2"]).ok();
    lab.kubectl(&["apply", "-f", "pods.yaml"]).ok();
    lab.kubectl(&["wait", "--for=condition=Available", "--timeout=3m", "deployment/cache"]).ok();
    lab.kubectl(&["uncordon", "w2"]).ok();

    let replaced = lab.run(&["plan", r#"-replace=module.cluster.lab_machine.node["w1"]"#]).ok();
    replaced.says("loses the emptyDir data of default/cache-").says("nothing will recreate: default/bare");

    let host = "host = module.cluster.nodes.w1.host";
    let text = format!(
        "resource \"host_command\" \"firmware\" {{\n{host}\ncommand = {LINGER:?}\ndisrupts = \"machine-down\"\n}}"
    );
    lab.write("own.tf", text);
    let moved = || {
        let place = ["get", "pods", "-l", "app=cache", "-o", "jsonpath={.items[*].spec.nodeName}"];
        assert_eq!(lab.kubectl(&place).ok().stdout, "w2");
    };
    let run = assert_cordoned_throughout(lab, moved);
    run.says("drains node w1").says("loses the emptyDir data of default/cache-").never_says("nothing will recreate");
}

fn a_taint_that_evicts_is_a_drain(lab: &Lab) {
    write_web(lab, "web");
    let settings = format!("{WEB}\ntimeout = \"40s\"");
    try_with(lab, &settings).ok();
    let untainted = lab.read("nodes.auto.tfvars.json");
    let text = untainted.replace("[\"worker\"]", "[\"worker\"],\"taints\":[\"a=b:NoExecute\"]");
    lab.write("nodes.auto.tfvars.json", text);
    let run = lab.apply_fails().says("Deployment default/web has no pod available");
    let outcome = run.says("drains nodes w1, w2, for a NoExecute taint").says("2. w2 (workers");
    outcome.says("nothing will recreate: default/bare");
    lab.write("nodes.auto.tfvars.json", untainted);
    try_with(lab, "").ok();
}

fn a_node_that_is_reset_takes_its_turn_and_works_again(lab: &Lab) {
    let reset = r#"-replace=module.cluster.module.kubernetes.host_command.pods["w2"]"#;
    lab.try_apply(&[reset]).ok().says("! stops every pod on w2").says("1. w2 (workers");
    lab.assert_service_reachable("w2", "w1");
}
