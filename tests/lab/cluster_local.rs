//! `kprov/local`: a stacked cluster through its life, and what its plans say.

use crate::support::*;

const NODES: [(&str, &[&str]); 5] =
    [("cp1", STACKED), ("cp2", STACKED), ("cp3", STACKED), ("w1", WORKER), ("w2", WORKER)];
const NAMES: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];

/// One cluster serves all these checks, because bringing it up is most of their cost.
#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_stacked_cluster_comes_up_and_survives_drift_growth_and_replacement() {
    let cluster = Lab::cluster(Project::local_cluster("stacked", &NODES[..4], r#"etcd_discovery = "srv""#));
    the_log_follows_each_new_node(&cluster.apply().stdout);
    cluster.assert_ready(&NAMES[..4]);
    adding_a_worker_restarts_nothing(&cluster);
    cluster.assert_ready(&NAMES);
    cluster.assert_service_reachable("w2", "w1");
    cluster.assert_no_restarts(&NAMES);
    cluster.assert_one_api_server_went_first(&NAMES[..3]);
    cluster.assert_no_changes();

    a_module_that_is_moved_or_forgotten_is_summarised_as_such(&cluster);
    only_workers_take_pods(&cluster);
    cluster.assert_hardened("cp2");
    a_kubelet_has_only_its_own_rights(&cluster);
    cluster.kubectl(&["create", "secret", "generic", "kept", "--from-literal=word=marmalade"]).ok();
    let stored = cluster.etcdctl("cp1", "get /registry/secrets/default/kept");
    assert!(stored.contains("k8s:enc:secretbox:") && !stored.contains("marmalade"), "{stored}");

    crate::cluster_health::no_fault_passes_for_healthy(&cluster);
    each_kind_of_drift_is_found_and_repaired(&cluster);
    all_controllers_are_replaced_in_turn(&cluster);
    let run = cluster.kubectl(&["get", "secret", "kept", "-o", "go-template={{.data.word | base64decode}}"]).ok();
    run.says("marmalade");
    cluster.assert_service_reachable("w1", "w2");
    cluster.assert_no_changes();
    an_add_on_that_crashes_fails_the_apply(&cluster);

    let network = cluster.network();
    let log = cluster.destroy().stdout;
    for name in NAMES {
        assert_eq!(stages(&log, name), ["deleting the machine", "done"], "{log}");
    }
    cluster.assert_no_trace_of(&network);
}

/// The stages that a log gives for a node, without times, reminders and remarks.
fn stages<'a>(log: &'a str, name: &str) -> Vec<&'a str> {
    let lines = log.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let stages = lines.filter(|line| !line.starts_with("still ") && !line.contains(" from ") && !line.contains(" to "));
    stages.filter_map(|line| line.split(" after ").next()).collect()
}

#[track_caller]
fn assert_goes_through(log: &str, name: &str, wanted: &[&str]) {
    let seen = stages(log, name);
    assert_eq!(
        seen.iter().collect::<std::collections::HashSet<_>>().len(),
        seen.len(),
        "{name} went back to a stage:\n{log}"
    );
    assert_eq!(
        seen.iter().copied().filter(|stage| wanted.contains(stage)).collect::<Vec<_>>(),
        wanted,
        "{name}:\n{log}"
    );
    assert_eq!(seen.last(), Some(&"done"), "{name}:\n{log}");
}

fn the_log_follows_each_new_node(log: &str) {
    let first = ["creating the machine", "waiting for boot", "preparing", "copying programs and certificates"];
    for name in &NAMES[..3] {
        assert_goes_through(log, name, &[&first[..], &["starting etcd", "starting the control plane"]].concat());
    }
    assert_goes_through(log, "w1", &[&first[..], &["starting the kubelet", "joining"]].concat());
    assert_goes_through(log, "cluster stacked", &["applying add-ons", "checking"]);
    let (before, _) = log.split_once("\nApply complete").unwrap();
    assert!(before.lines().last().unwrap().starts_with("cluster stacked: done"), "{log}");
    assert!(!log.contains("Creating...") && !log.contains("complete after"), "{log}");
}

fn adding_a_worker_restarts_nothing(cluster: &Lab) {
    let before = cluster.invocations(&NAMES[..4]);
    cluster.set_nodes(&NODES);
    cluster
        .summary()
        .says("Inputs that changed:\n    + nodes.w2 = { roles = [\"worker\"] }\n\n")
        .says("change, with no restart");
    cluster.apply();
    assert_eq!(cluster.invocations(&NAMES[..4]), before);
}

fn a_module_that_is_moved_or_forgotten_is_summarised_as_such(cluster: &Lab) {
    let (main, plan) = (cluster.read("main.tf"), || cluster.run(&["plan", "-refresh=false"]).ok());
    let moved = main
        .replace("module \"cluster\" {", "module \"k\" {\nmax_unavailable_workers = 2")
        .replace("module.cluster", "module.k");
    cluster.write("main.tf", moved + "\nmoved {\nfrom = module.cluster\nto = module.k\n}");
    plan().says("Inputs that changed:\n    + max_unavailable_workers = 2\n\n");
    cluster.write("main.tf", "removed {\nfrom = module.cluster\nlifecycle { destroy = false }\n}");
    plan().says("will be removed from the state, and left running").says("forget\n").never_says("erase");
    cluster.write("main.tf", main);
}

fn only_workers_take_pods(cluster: &Lab) {
    let taints = "jsonpath={range .items[*]}{.metadata.name}:{.spec.taints[*].key} {end}";
    let tainted = "node-role.kubernetes.io/control-plane";
    let seen = cluster.kubectl(&["get", "nodes", "-o", taints]).ok().stdout;
    assert_eq!(seen.trim(), format!("cp1:{tainted} cp2:{tainted} cp3:{tainted} w1: w2:"));
}

fn a_kubelet_has_only_its_own_rights(cluster: &Lab) {
    let as_w1 = |arguments: &[&str]| {
        cluster.kubectl(&[&["--as=system:node:w1", "--as-group=system:nodes"], arguments].concat())
    };
    as_w1(&["get", "node", "w1"]).ok();
    as_w1(&["label", "node", "w2", "colour=red"]).fails().says("Forbidden");
    as_w1(&["get", "secrets"]).fails().says("Forbidden");
}

fn each_kind_of_drift_is_found_and_repaired(cluster: &Lab) {
    let untouched = cluster.invocations(&["cp1"]);
    let members = cluster.members("cp1");
    // Removing the leader would start an election, during which no API server is ready, cp1's included.
    cluster.make_leader("cp1");

    let script = "echo '# edited' >>/etc/kubernetes/kubelet.yaml; chmod 644 /etc/kubernetes/pki/kubelet.key; \
         chown core /etc/kubernetes/pki/ca.crt; systemctl stop kube-proxy; systemctl disable pod-routes; \
         chmod 644 /etc/systemd/system/kubelet.service";
    cluster.on("w1", script).ok();
    cluster.network().update_dns("delete w1.stacked.test A").unwrap();
    cluster.etcdctl("cp1", &format!("member remove {}", members["cp3"]));
    cluster.machine("w2").destroy().unwrap();

    let state = cluster.state();
    let objects = [
        r#"host_file.kubelet_config["w1"]"#,
        r#"host_file.private_key["w1/kubelet"]"#,
        r#"host_file.trust["w1/kubernetes"]"#,
        r#"host_service.kube_proxy["w1"]"#,
        r#"host_service.pod_routes["w1"]"#,
        r#"host_service.kubelet["w1"]"#,
        r#"dns_record.node["w1/address"]"#,
        r#".node["cp3"]"#,
        r#"lab_machine.node["w2"]"#,
    ];
    cluster.drifts().says_all(objects).never_says(r#"["cp1"#);
    assert!(cluster.state() == state, "`drift` changed the state");

    cluster.apply();
    cluster.run(&["drift"]).ok();
    cluster.assert_ready(&NAMES);
    let actual = cluster.on("w1", "stat -c %a:%U /etc/kubernetes/pki/kubelet.key /etc/kubernetes/pki/ca.crt").stdout;
    assert_eq!(actual, "600:root\n644:root\n");
    assert_eq!(cluster.members("cp1").keys().collect::<Vec<_>>(), ["cp1", "cp2", "cp3"]);
    assert_eq!(cluster.invocations(&["cp1"]), untouched);
}

fn all_controllers_are_replaced_in_turn(cluster: &Lab) {
    let (members, workers) = (cluster.members("cp1"), cluster.invocations(&["w1", "w2"]));
    let flags = ["cp1", "cp2", "cp3"].map(|name| format!(r#"-replace=module.cluster.lab_machine.node["{name}"]"#));
    cluster.run(&["plan", "-out=saved", &flags[0], &flags[1], &flags[2]]).ok().says("the disk of cp1, cp2, cp3");
    cluster.assert_summary_omits_nothing("saved");
    let run = cluster.try_apply(&[&flags[0], &flags[1], &flags[2]]).ok();

    // Each node is back before anything happens to the next.
    let lines = run.stdout.lines().filter_map(|line| line.split_once(": "));
    let work = lines.filter(|(name, stage)| NAMES[..3].contains(name) && !stage.contains("waiting for its turn"));
    let mut turns: Vec<_> = work.filter(|(_, stage)| !stage.starts_with("still ")).map(|(name, _)| name).collect();
    turns.dedup();
    turns.sort_unstable();
    assert_eq!(turns, ["cp1", "cp2", "cp3"], "{}", run.stdout);
    for name in &NAMES[..3] {
        let wanted = ["draining", "leaving etcd", "deleting the machine", "creating the machine", "starting etcd"];
        assert_goes_through(&run.stdout, name, &wanted);
    }
    run.says("\ncp3: waiting for its turn, behind cp2\n");

    let replaced = cluster.members("cp1");
    let are_new = replaced.iter().all(|(name, id)| members[name] != *id);
    assert!(replaced.keys().eq(members.keys()) && are_new, "{replaced:?}");
    cluster.assert_ready(&NAMES);
    cluster.assert_no_restarts(&NAMES[..3]);
    assert_eq!(cluster.invocations(&["w1", "w2"]), workers);
}

fn an_add_on_that_crashes_fails_the_apply(cluster: &Lab) {
    let container = json!({ "name": "console", "image": BUSYBOX, "command": ["sh", "-c", "printf 'no %s provider' identity; sleep 3; exit 1"] });
    let labels = json!({ "app": "console" });
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "terminationGracePeriodSeconds": 0, "containers": [container] } });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": pod });
    let deployment =
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "console" }, "spec": spec });
    cluster.write("console.json", deployment.to_string());
    let addon = r#"addons = { console = { path = "console.json", namespace = "tools", create_namespace = true } }"#;
    cluster.change("etcd_discovery", &format!("{addon}\netcd_discovery"));
    let run = cluster.apply_fails().says("CrashLoopBackOff").never_says("Apply complete").says("no identity provider");
    assert_eq!(stages(&run.stdout, "cluster stacked").last(), Some(&"failed"), "{}", run.stdout);
    run.says(r#"module.cluster.module.kubernetes.kubernetes_manifests.addon["console"]: Creation failed: "#);

    cluster.edit("console.json", "exit 1", "exec sleep 3600");
    cluster.apply();
    cluster.edit("console.json", "3600", "7200");
    let run = cluster.summary().says("~ spec.template.spec.containers[console].command").never_says("no disruption");
    run.says("! replaces the pods of Deployment console");
    cluster.edit("console.json", "7200", "3600");
    cluster.kubectl(&["-n", "tools", "get", "deployment", "console", "--no-headers"]).ok().says("1/1");
}

fn external_etcd_project() -> Project {
    let nodes = [("e1", ETCD_ONLY), ("e2", ETCD_ONLY), ("e3", ETCD_ONLY), ("cp1", CONTROLLER)];
    Project::local_cluster("planned", &nodes, r#"etcd_discovery = "srv""#)
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_certificate_that_nothing_copies_fails_the_plan() {
    let project = external_etcd_project().env("KPROV_MODULES_DIR", "modules");
    let templates = checkout().join("templates");
    assert!(Command::new("cp").arg("-rL").arg(templates).arg(project.path("modules")).status().unwrap().success());
    project.plan();

    let copy = "resource \"host_file\" \"certificate\" {\n  for_each = ";
    let without = r#"{ for key, leaf in local.certificates : key => leaf if key != "e2/etcd-server" }"#;
    project.edit("modules/parts/kubernetes/pki.tf", &format!("{copy}local.certificates"), &format!("{copy}{without}"));
    project.plan_fails().says("/etc/kubernetes/pki/etcd/server.crt on e2.planned.test").says("etcd.service");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn why_explains_that_etcd_follows_its_certificate_and_every_srv_record() {
    let project = external_etcd_project();
    let why = |first: &str, second: &str| {
        project.run(&["why", first, second]).ok().says("comes after").never_says("depends_on")
    };
    let run = why(r#"host_service.etcd["e1"]"#, r#"host_file.certificate["e1/etcd-server"]"#);
    run.says("file /etc/kubernetes/pki/etcd/server.crt on e1.planned.test");
    let outcome = why(r#"host_service.etcd["e1"]"#, r#"dns_record.node["e3/etcd"]"#);
    outcome.says("DNS name _etcd-server-ssl._tcp.planned-etcd.planned.test");
    why(r#"host_service.kube_apiserver["cp1"]"#, r#"etcd_member.node["e2"]"#).says("etcd quorum of planned");

    // One node's files wait for no other node's machine.
    let printed = project.run(&["why", r#"host_file.certificate["e1/etcd-server"]"#, r#"lab_machine.node["e2"]"#]).ok();
    printed.says("independent");
}
