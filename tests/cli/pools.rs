//! What each platform makes of `pools`, in plans and checks that contact nothing but loopback.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const IN_POOLS: &str = r#"
    cp1 = { roles = ["etcd", "controller"], address = "127.0.2.1" }
    w1  = { pool = "web", address = "127.0.2.2" }
    w2  = { pool = "web", address = "127.0.2.3", labels = { tier = "own" }, taints = ["web=own:NoSchedule"] }
    d1  = { pool = "db", address = "127.0.2.4" }"#;

/// The planned attributes of each instance of a block, by key.
#[track_caller]
fn planned(project: &Project, block: &str) -> BTreeMap<String, Value> {
    project.run(&["plan", "-out=saved"]).ok();
    let plan = project.run(&["show", "-json", "-show-sensitive", "saved"]).ok().json();
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    let ours = changes.filter(|change| change["address"].as_str().unwrap().contains(&format!(".{block}[")));
    ours.map(|change| (change["index"].as_str().unwrap().to_owned(), change["change"]["after"].clone())).collect()
}

/// A call of a platform that makes machines. `pools` is on line 7.
fn making(platform: &str, nodes: &str, pools: &str) -> Project {
    let own = match platform {
        "aws" => r#"admin_cidrs = ["203.0.113.7/32"]"#,
        "vsphere" => r#"image = { template = "flatcar" }"#,
        _ => "",
    };
    let nodes = format!(r#"nodes = {{ cp1 = {{ roles = ["etcd", "controller"] }}, {nodes} }}"#);
    Project::new(&cluster_call(platform, "c", "example.test", &format!("pools = {{ {pools} }}\n{nodes}\n{own}")))
}

fn makers() -> impl Iterator<Item = &'static str> {
    ["local", "vsphere"].into_iter().chain(cfg!(feature = "aws").then_some("aws"))
}

/// Takes away the single file of each program that pools may have in several versions.
fn keep_by_version(project: &Project, directory: &str, versions: &[&str]) {
    for program in ["kubelet", "kube-proxy"] {
        project.remove(&format!("{directory}/{program}"));
        for version in versions {
            project.write(&format!("{directory}/{program}/{version}/amd64/{program}"), version);
        }
    }
}

#[test]
fn a_node_takes_its_pools_settings_unless_it_has_its_own() {
    let pools = r#"kubelet_config = { maxPods = 50, podPidsLimit = 999 }
    pools = {
      web = { labels = { tier = "web", site = "a" }, taints = ["web=yes:NoSchedule", "b:NoSchedule"], kubelet_config = { maxPods = 200 } }
      db  = { ssh_user = "dba", kubelet_config = { cpuManagerPolicy = "static", systemReserved = { cpu = "1" } } }
    }"#;
    let project = cluster(IN_POOLS, pools);
    let nodes = planned(&project, "kubernetes_node.node");
    let labels =
        |tier| json!({ "kprov.io/pool": "web", "node-role.kubernetes.io/worker": "", "site": "a", "tier": tier });
    assert_eq!([&nodes["w1"]["labels"], &nodes["w2"]["labels"]], [&labels("web"), &labels("own")]);
    assert_eq!(nodes["w2"]["taints"], json!(["b:NoSchedule", "web=own:NoSchedule"]));
    assert_eq!(nodes["d1"]["taints"], json!([]));
    assert_eq!(planned(&project, "ssh_host.node")["d1"]["user"], "dba");
    project.summary().says("worker (web)");

    // The files are known once there is a key to name in them.
    project.try_apply(&["-target=module.cluster.module.kubernetes.tls_signer.service_account"]).ok();
    let files = planned(&project, "host_file.kubelet_config");
    let has = |node: &str, field: &str| files[node]["content"].as_str().unwrap().contains(field);
    assert!(has("w1", "Pods\": 200\n") && has("w1", "PidsLimit\": 999\n") && !has("w1", "cpuManagerPolicy"));
    assert!(has("d1", "Pods\": 50\n") && has("d1", "Policy\": \"static\"") && has("cp1", "Pods\": 50\n"));
}

#[test]
fn what_would_have_no_effect_is_refused() {
    let labelled = IN_POOLS.replace("tier", "\"kprov.io/pool\"");
    cluster(&labelled, "pools = { web = {}, db = {} }").plan_fails().says("out of the labels of w2").says("main.tf");
    let idle = r#"pools = { idle = { node_config = { files = { "/etc/kubernetes/a" = { content = "" } } } } }"#;
    cluster(NODES, idle).plan_fails().says("pools.idle.node_config.files").says("main.tf");
}

#[test]
fn a_pool_with_its_own_version_gets_those_programs() {
    let project = cluster(IN_POOLS, r#"pools = { web = { kubernetes_version = "v1.33.4" }, db = {} }"#);
    project.plan_fails().says("binaries.directory has one file kube-proxy for all").says("main.tf");
    keep_by_version(&project, "bin", &["1.33.4", "1.34.3"]);
    let files = planned(&project, "host_file.program");
    for (file, version) in
        [("w1/kubelet", "1.33.4"), ("w2/kube-proxy", "1.33.4"), ("d1/kubelet", "1.34.3"), ("cp1/kubelet", "1.34.3")]
    {
        assert!(files[file]["source"].as_str().unwrap().contains(version), "{file}: {}", files[file]);
    }
    project.summary().says("Kubernetes 1.34.3, pool web 1.33.4");
}

#[test]
fn the_runtime_waits_for_the_oldest_pool() {
    let pools = r#"pools = { web = { kubernetes_version = "1.35.0" }, db = {} }"#;
    let project = cluster(IN_POOLS, pools);
    project.change("v1.34.3", "1.36.0").change("container_runtime  = \"system\"", "");
    for (program, version) in [("containerd", "2.2.10"), ("containerd", "2.3.7"), ("runc", "1.3.6"), ("runc", "1.4.3")]
    {
        project.write(&format!("bin/{program}/{version}/amd64/{program}"), version);
    }
    keep_by_version(&project, "bin", &["1.35.0", "1.36.0"]);
    project.plan().says("/containerd/2.2.10/").says("pause:3.10.1").never_says("2.3.7");
    project.change("1.35.0", "1.36.0").plan().says("/containerd/2.3.7/").says("pause:3.10.2");
}

#[test]
fn bad_pools_are_refused_at_their_line_on_each_platform_that_makes_machines() {
    let (controller, etcd) = (r#"roles = ["controller"], count = 2"#, r#"roles = ["etcd"], count = 2"#);
    for (nodes, pools, said) in [
        (
            "",
            r#"web = { kubernetes_version = "1.35.0" }"#,
            "web has Kubernetes 1.35.0, which is newer than the control plane's 1.34.3",
        ),
        ("", r#"web = { kubernetes_version = "1.34.10" }"#, "newer than the control plane's"),
        ("", r#"web = { kubernetes_version = "1.30.9" }"#, "raise the pool's kubernetes_version to 1.31 or later"),
        ("", r#"web = { kubernetes_version = "1.34" }"#, "must be a whole version"),
        (
            "",
            &format!(r#"cp = {{ {controller}, kubernetes_version = "1.33.4" }}"#),
            "cannot have another kubernetes_version",
        ),
        ("", &format!(r#"db = {{ {etcd}, kubernetes_version = "1.33.4" }}"#), "cannot have another kubernetes_version"),
        (
            r#"cp2 = { roles = ["controller"], pool = "web" }"#,
            "web = { max_unavailable = 2 }",
            "always go one at a time",
        ),
        ("", &format!("db = {{ {etcd}, max_unavailable = 2 }}"), "always go one at a time"),
        ("", &format!("cp = {{ {controller}, max_surge = 1 }}"), "max_surge is only for workers"),
        ("", &format!("db = {{ {etcd}, labels = {{ a = \"b\" }} }}"), "take no labels"),
        (
            r#"web-2 = { roles = ["worker"] }"#,
            "web = { count = 2 }",
            "The pool web makes a node named web-2, and nodes has one too.",
        ),
        (r#"web-2 = { pool = "db" }"#, "web = { count = 2 }, db = {}", "makes a node named web-2"),
        (r#"web-surge-1 = { roles = ["worker"] }"#, "web = { max_surge = 1 }", "collides with the node web-surge-1"),
        ("", "web = { max_surge = 1 }, web-surge = { count = 1 }", "collides with the nodes of the pool web-surge"),
        ("", "web = { count = 1000000000000 }", "Lower the count of web (1000000000000)"),
        ("", "a = { count = 3000 }, b = { count = 3000 }", "more than the 5,000 nodes"),
        ("", "web = { count = -1 }", "a whole number, 0 or more"),
        ("", "web = { count = 1.5 }", "a whole number, 0 or more"),
        ("", "web = { max_unavailable = 0 }", "It may be 0 in a pool with a max_surge"),
        ("", "web = { max_surge = 101 }", "from 0 to 100"),
        ("", "Web_A = {}", r#"Rename "Web_A""#),
        ("", "web = null", "The pool web is null"),
        ("", r#"web = { roles = ["wroker"] }"#, "did you mean `worker`"),
        ("", r#"web = { roles = [null] }"#, "must be one or more of"),
        ("", r#"web = { taints = ["slow"] }"#, "key=value:Effect"),
        ("", "web = { cuont = 2 }", "`count`"),
        ("", "web = { kubelet_config = 3 }", "must be an object"),
        ("", r#"web = { kubelet_config = { clusterDNS = ["10.0.0.1"] } }"#, "cannot have its own clusterDNS"),
        (
            "",
            r#"web = { kubelet_config = { evictionHard = { "memory.availble" = "1Gi" } } }"#,
            "did you mean `memory.available`",
        ),
    ] {
        for platform in makers() {
            making(platform, nodes, pools).run(&["validate"]).fails().says(said).says("main.tf:7");
        }
    }
}

#[test]
fn counts_from_nothing_to_past_a_thousand_are_taken() {
    for platform in makers() {
        let beyond = r#"web-3 = { roles = ["worker"] }, web-1 = { pool = "web" }"#;
        making(platform, beyond, "web = { count = 2, max_surge = 1, max_unavailable = 0 }, idle = { count = 0 }")
            .run(&["validate"])
            .ok();
    }
    let project = Project::new(
        r#"module "pools" {
          source                  = "kprov/pools"
          name                    = "c"
          kubernetes_version      = "1.34.3"
          max_unavailable_workers = 1
          makes_machines          = true
          machine                 = {}
          nodes                   = {}
          pool_names              = ["web"]
          pools = { web = {
            count = 2001, roles = toset(["worker"]), labels = {}, taints = [], kubernetes_version = null, kubelet_config = {}
            max_unavailable = null, max_surge = 0, node_config = null
          } }
        }
        output "numbers" { value = [for name, node in module.pools.nodes : node.number if name == "web-${node.number}"] }"#,
    );
    project.apply();
    let numbers: BTreeSet<u32> =
        serde_json::from_value(project.run(&["output", "-json", "numbers"]).ok().json()).unwrap();
    assert_eq!(numbers, (1..=2001).collect());
}

#[test]
fn an_unknown_pool_gets_a_suggestion_and_only_machines_that_kprov_makes_have_a_count() {
    let run = cluster(IN_POOLS, "pools = { webs = {}, db = {} }").plan_fails();
    run.says(r#"no pool named "web" (the pool of w1)"#).says("did you mean `webs`").says("main.tf:10");
    cluster(NODES, "pools = { web = { count = 2 } }").plan_fails().says("makes no machines").says("main.tf:14");
    cluster(NODES, "pools = { web = { max_surge = 1 } }").plan_fails().says("makes no machines");
    cluster(&NODES.replace(r#"roles = ["worker"], "#, ""), "").plan_fails().says("for w1").says("or a pool");
}

#[test]
fn a_platforms_own_settings_of_a_pool_are_checked() {
    let network = |pools: &str| {
        let project = making("vsphere", "", pools);
        project
            .change("image =", "network = { prefix_length = 24 }\nimage =")
            .change(r#""controller"]"#, r#""controller"], address = "10.0.0.1""#);
        project.run(&["validate"])
    };
    network(r#"web = { count = 1, max_surge = 1, addresses = ["10.0.0.2", "10.0.0.3"] }"#).ok();
    network(r#"web = { count = 2, max_surge = 1, addresses = ["10.0.0.2"] }"#)
        .fails()
        .says("needs 3 addresses, and has 1");
    network(r#"a = { addresses = ["10.0.0.2"] }, b = { addresses = ["10.0.0.2"] }"#)
        .fails()
        .says("10.0.0.2 more than once");
    network(r#"web = { count = 1, addresses = ["10.0.0.1"] }"#).fails().says("duplicate-address");
    network(r#"web = { max_surge = 1, addresses = ["10.0.0.1"] }"#).fails().says("duplicate-address");
    making("vsphere", "", r#"web = { addresses = ["10.0.0.2"] }"#)
        .run(&["validate"])
        .fails()
        .says("need the cluster's network");
    if cfg!(feature = "aws") {
        let spot = |nodes, pools| making("aws", nodes, pools).run(&["validate"]).fails().says("may be spot");
        spot("", r#"cp = { roles = ["controller"], spot = true }"#);
        spot(r#"cp2 = { roles = ["controller"], pool = "web" }"#, "web = { spot = true }");
    }
}

#[test]
fn the_inventory_has_a_pool_column_and_metal_takes_the_pools_disk() {
    let project = Project::copy_of("tests/workloads/metal");
    project.write(
        "nodes.csv",
        "Name,Roles,Pool,MAC,Address,Disk\r\ncp1,etcd controller,,52:54:00:00:00:01,127.0.2.1,\r\n\
         s1,,Storage,52:54:00:00:00:02,127.0.2.2,\r\ns2,worker,storage,52:54:00:00:00:03,127.0.2.3,/dev/sdc\r\n",
    );
    let rows = "rows = csvinventory(file(\"nodes.csv\"))";
    project.write("inventory.tf", format!("module \"inventory\" {{\nsource = \"kprov/inventory\"\n{rows}\n}}"));
    let settings = r#"module "cluster" {
      nodes         = module.inventory.nodes
      http_endpoint = "http://127.0.2.9:8080"
      pools         = { storage = { disk = "/dev/nvme0n1" } }
    }"#;
    project.write("pools_override.tf", settings);
    let disks = planned(&project, "metal_machine.node").into_values().map(|machine| machine["disk"].clone());
    assert_eq!(Vec::from_iter(disks), ["/dev/sda", "/dev/nvme0n1", "/dev/sdc"]);
    assert_eq!(planned(&project, "kubernetes_node.node")["s1"]["labels"]["kprov.io/pool"], "storage");
    project.edit("pools_override.tf", "/dev/nvme0n1", "nvme0n1");
    project.plan_fails().says("must be a device").says("pools_override.tf:4");
}

#[test]
fn edges_grow_linearly_with_a_pool() {
    let project = Project::copy_of("tests/workloads/metal");
    project.change("      mac ", "      pool = i < 3 ? null : \"web\"\n      mac ");
    project.change(
        "  nodes = {",
        "  pools = { web = { labels = { a = \"b\" }, kubernetes_version = \"1.33.4\" } }\n  nodes = {",
    );
    keep_by_version(&project, ".", &["1.33.4", "1.34.3"]);
    let edges = |nodes: usize| {
        let graph = project.run(&["graph", "-var", &format!("nodes={nodes}")]).ok().stdout;
        graph.lines().filter(|line| line.contains(" -> ")).count()
    };
    let (twenty, thirty, hundred) = (edges(20), edges(30), edges(100));
    assert_eq!(hundred - twenty, (thirty - twenty) * 8, "each node must add as many edges as any other");
}
