//! Edits to the pools of a cluster that exists, on each platform. The states are the released kprov's, and plans trust them.

use crate::released::cluster;
use crate::support::*;

const CP1: &str = r#"cp1 = { roles = ["etcd", "controller"] }"#;

fn set(project: &Project, settings: &str) {
    project.write("edit_override.tf", format!("module \"cluster\" {{\n{settings}\n}}"));
}

fn plan(project: &Project, flags: &[&str]) -> Run {
    project.run(&[&["plan", "-refresh=false", "-out=saved"], flags].concat())
}

/// Edits the state, as if an earlier apply had left this value.
fn store(project: &Project, address: &str, attribute: &str, value: &str) {
    let mut state: Value = serde_json::from_str(&project.read("kprov.state")).unwrap();
    let is_it = |object: &&mut Value| object["address"].as_str().unwrap().ends_with(address);
    state["objects"].as_array_mut().unwrap().iter_mut().find(is_it).unwrap()["attributes"][attribute] = json!(value);
    project.write("kprov.state", state.to_string());
}

/// What the plan does to each object, with the values that it gives those which exist.
#[track_caller]
fn steps(project: &Project) -> BTreeMap<String, Value> {
    plan(project, &[]).ok();
    let plan = project.run(&["show", "-json", "-show-sensitive", "saved"]).ok().json();
    let changes = plan["resource_changes"].as_array().unwrap().iter().filter(|it| it["mode"] == "managed");
    let step = |it: &Value| {
        json!([
            it["change"]["actions"],
            it["change"]["after"].as_object().filter(|_| !it["change"]["before"].is_null())
        ])
    };
    changes.map(|it| (it["address"].as_str().unwrap().replace("module.cluster.", ""), step(it))).collect()
}

/// The objects of these nodes that the edit changes, beyond what a plan without it would. None is replaced.
#[track_caller]
fn touched(project: &Project, nodes: &[&str], edit: impl FnOnce()) -> Vec<String> {
    let before = steps(project);
    edit();
    let after = steps(project);
    let is_theirs = |address: &str| nodes.iter().any(|node| address.contains(&format!("[\"{node}")));
    let differing = after.iter().filter(|(address, step)| is_theirs(address) && before.get(*address) != Some(step));
    let name = |(address, step): (&String, &Value)| {
        assert_eq!(step[0], json!(["update"]), "{address}");
        address.replace("module.kubernetes.", "")
    };
    differing.map(name).collect()
}

/// `nodes` has a place for more arguments of the worker.
#[track_caller]
fn assert_a_move_only_labels(project: &Project, nodes: &str) {
    for pool in ["web", "db"] {
        let nodes = nodes.replace("MORE", &format!("pool = {pool:?}"));
        let edit = || {
            set(project, &format!("nodes = {{ {nodes} }}\npools = {{ web = {{}}, db = {{ max_unavailable = 3 }} }}"))
        };
        assert_eq!(touched(project, &["cp1", "w1"], edit), [r#"kubernetes_node.node["w1"]"#]);
    }
}

/// The nodes that stay get only their routes, which restarts nothing.
#[track_caller]
fn assert_scaling_spares_the_rest(project: &Project, nodes: &str, machine: &str, has_routes: bool) {
    let scale = |count: u32| {
        set(project, &format!("nodes = {{ {nodes} }}\npools = {{ web = {{ count = {count}, {machine} }} }}"))
    };
    scale(0);
    let routes = ["cp1", "w1"].map(|node| format!("host_file.pod_routes[{node:?}]"));
    let changed = touched(project, &["cp1", "w1"], || scale(12));
    assert_eq!(changed, routes[..if has_routes { 2 } else { 0 }]);
    plan(project, &[]).ok().says("web-12").never_says("web-13");
}

/// `w1` is in a pool that surges, and its machine is replaced.
#[track_caller]
fn assert_a_spare_comes_first(project: &Project, machine: &str, has_routes: bool) {
    let replace = format!("-replace=module.cluster.{machine}.node[\"w1\"]");
    if has_routes {
        plan(project, &[&replace])
            .fails()
            .says("error[pool-surge]")
            .says("Apply the new max_surge or addresses alone first");
        project.try_apply(&["-refresh=false", "-target=module.cluster.module.kubernetes.stable_index.pod_ranges"]).ok();
    }
    let run = plan(project, &[&replace]).ok().says("add as a spare, then remove");
    run.says("drains and removes the spare web-surge-1").says("Before any of pool web is drained: web-surge-1 added");
    let shown = project.run(&["show", "-json", "saved"]).ok().json();
    assert_eq!(shown["spares"][0]["nodes"], json!(["web-surge-1"]));
    let gate = |node: &str| format!("module.cluster.module.kubernetes.kubernetes_node.node[{node:?}]");
    let why = project.run(&["why", &replace, &gate("w1"), &gate("web-surge-1")]).ok();
    why.says("waits for nodes that are being added");
    if has_routes {
        let routes = r#"module.kubernetes.host_file.pod_routes["cp1"]"#;
        let wanted = steps(project)[routes][1]["content"].as_str().unwrap().to_owned();
        store(project, routes, "content", &wanted);
        plan(project, &[&replace]).ok();
        store(project, routes, "content", &wanted.replace(" spare", "0 spare"));
        plan(project, &[&replace]).fails().says("no route yet to the spare web-surge-1");
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn on_local_nodes_move_pools_scale_and_spares_come_first() {
    for name in ["local", "kubeadm"] {
        let (lab, nodes) = (Lab::new(cluster(name)), format!(r#"{CP1}, w1 = {{ MORE }}"#));
        assert_a_move_only_labels(&lab, &nodes);
        assert_scaling_spares_the_rest(&lab, &nodes.replace("MORE", r#"roles = ["worker"]"#), "", true);
        set(&lab, &format!("nodes = {{ {CP1}, w1 = {{ pool = \"web\" }} }}\npools = {{ web = {{ max_surge = 2 }} }}"));
        assert_a_spare_comes_first(&lab, "lab_machine", true);

        // A new machine may go back.
        let older = format!("web = {{ kubernetes_version = {PREVIOUS_KUBERNETES:?} }}");
        set(&lab, &format!("nodes = {{ {CP1}, w1 = {{ pool = \"web\" }} }}\npools = {{ {older} }}"));
        plan(&lab, &[]).fails().says("cannot be downgraded");
        plan(&lab, &[r#"-replace=module.cluster.lab_machine.node["w1"]"#]).ok();
    }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn on_hosts_and_metal_nodes_move_between_pools() {
    let _network = isolate();
    let nodes =
        r#"cp1 = { roles = ["etcd", "controller"], address = "10.77.0.11" }, w1 = { address = "10.77.0.12", MORE }"#;
    assert_a_move_only_labels(&cluster("hosts"), nodes);
    assert_a_move_only_labels(
        &cluster("metal"),
        "for name, node in var.nodes : name => merge(node, [for _ in name == \"w1\" ? [1] : [] : { MORE }]...)",
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_kubelet_is_judged_by_the_version_that_it_runs() {
    let (_network, project) = (isolate(), cluster("hosts"));
    for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"] {
        for version in ["1.31.0", "1.32.0", "1.33.4", "1.35.0"] {
            project.write(&format!("programs/{program}/{version}/amd64/{program}"), version);
        }
    }
    let versions = |control_plane: &str, web: &str, more: &str| {
        let nodes = r#"cp1 = { roles = ["etcd", "controller"], address = "10.77.0.11" }, w1 = { address = "10.77.0.12", pool = "web" }"#;
        let pools = format!("web = {{ kubernetes_version = {web:?} }}, old = {{ kubernetes_version = \"1.32.0\" }}");
        set(
            &project,
            &format!("kubernetes_version = {control_plane:?}\nnodes = {{ {nodes}, {more} }}\npools = {{ {pools} }}"),
        );
    };
    versions("1.34.3", "1.34.3", "");
    let changed = touched(&project, &["w1"], || versions("1.35.0", "1.34.3", ""));
    assert!(changed.is_empty(), "{changed:?}");
    plan(&project, &[]).ok().says("Kubernetes 1.34.3 -> 1.35.0").says("pool web 1.34.3");

    versions("1.34.3", "1.33.4", "");
    let run = plan(&project, &[]).fails().says("of w1 in the pool web cannot be downgraded from 1.34.3 to 1.33.4");
    run.says("edit_override.tf:4").says("remove the nodes and add them again");
    let gate = r#"-replace=module.cluster.module.kubernetes.kubernetes_node.node["w1"]"#;
    plan(&project, &[gate]).fails().says("cannot be downgraded");
    versions("1.34.3", "1.34.3", r#"w2 = { address = "10.77.0.13", pool = "old" }"#);
    plan(&project, &[]).ok().says("pool old 1.32.0");

    store(&project, r#"kubernetes_node.node["w1"]"#, "version", "1.31.0");
    versions("1.34.3", "1.32.0", "");
    plan(&project, &[]).ok().says("pool web 1.31.0 -> 1.32.0");
    versions("1.34.3", "1.33.4", "");
    plan(&project, &[]).fails().says("from 1.31.0 to 1.33.4 skips a minor version");
    versions("1.35.0", "1.32.0", "");
    plan(&project, &[]).fails().says("runs 1.31.0, which is too old for an API server of 1.35.0");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn on_vsphere_nodes_move_pools_scale_and_spares_come_first() {
    let (_network, vcsim) = (isolate(), Vcsim::vcenter());
    let (project, nodes) = (vcsim.connect(cluster("vsphere")), format!(r#"{CP1}, w1 = {{ MORE }}"#));
    assert_a_move_only_labels(&project, &nodes);
    let named = nodes.replace("MORE", r#"roles = ["worker"]"#);
    assert_scaling_spares_the_rest(&project, &named, "cpus = 8, memory = 16384", true);
    plan(&project, &[]).ok().says("8 CPUs, 16384 MiB");
    set(&project, &format!("nodes = {{ {CP1}, w1 = {{ pool = \"web\" }} }}\npools = {{ web = {{ max_surge = 2 }} }}"));
    assert_a_spare_comes_first(&project, "vsphere_virtual_machine", true);
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn on_vsphere_a_pools_nodes_take_its_addresses_in_order() {
    let (_network, vcsim) = (isolate(), Vcsim::esxi());
    let project = vcsim.project(&vsphere_cluster::configuration(
        r#"image       = { ova = "os.ova" }
        network     = { prefix_length = 24 }
        nodes       = { cp1 = { roles = ["etcd", "controller"], address = "10.79.0.11" }, web-2 = { pool = "web", cpus = 6 } }
        pools       = { web = { count = 2, max_surge = 1, cpus = 4, addresses = ["10.79.0.21", "10.79.0.22", "10.79.0.23", "10.79.0.24"] } }
        cni_plugins = "system"
        versions    = { etcd = "3.5.16" }"#,
    ));
    let summary = project.summary().stdout;
    for row in [["web-1", "10.79.0.21", "4 CPUs"], ["web-2", "10.79.0.22", "6 CPUs"]] {
        assert!(summary.lines().any(|line| row.iter().all(|cell| line.contains(cell))), "{summary}");
    }
    project.plan().says("/24 10.79.0.24").never_says("10.79.0.23\n");
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn on_aws_nodes_move_pools_scale_and_spares_come_first() {
    let (_network, _moto) = (isolate(), Moto::start());
    // It leaves out the zone that the node was made with.
    let (project, nodes) = (cluster("aws").on_moto(), format!(r#"{CP1}, w1 = {{ MORE }}"#));
    assert_a_move_only_labels(&project, &nodes);
    let named = nodes.replace("MORE", r#"roles = ["worker"], zone = 1"#);
    assert_scaling_spares_the_rest(&project, &named, r#"instance_type = "m5.large", spot = true"#, false);
    let plan = project.run(&["show", "-json", "saved"]).ok().json();
    let mut subnets: BTreeMap<_, u32> = BTreeMap::new();
    for change in plan["resource_changes"].as_array().unwrap() {
        if change["type"] == "aws_instance" && change["index"].as_str().unwrap().starts_with("web-") {
            assert_eq!(change["change"]["after"]["instance_type"], "m5.large");
            *subnets.entry(change["change"]["after"]["subnet_id"].as_str().unwrap()).or_default() += 1;
        }
    }
    assert_eq!(Vec::from_iter(subnets.into_values()), [4, 4, 4]);
    set(&project, &format!("nodes = {{ {CP1}, w1 = {{ pool = \"web\" }} }}\npools = {{ web = {{ max_surge = 2 }} }}"));
    assert_a_spare_comes_first(&project, "aws_instance", false);
}
