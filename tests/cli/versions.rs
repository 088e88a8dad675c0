//! Default versions, the paths to them, and the settings that depend on them, in plans that contact no host.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const MODULE: &str = "module.cluster.module.kubernetes";

/// A cluster that delivers everything. The mirror is no URL, so a program without a stand-in fails the plan.
fn delivered(kubernetes: &str, settings: &str) -> Project {
    let project = Project::new(&format!(
        r#"module "cluster" {{
          source             = "kprov/hosts"
          name               = "c"
          domain             = "example.test"
          kubernetes_version = "{kubernetes}"
          binaries           = {{ directory = "bin", mirror = "none" }}
          nodes              = {{ {NODES}
          }}
          {settings}
        }}"#
    ));
    for program in
        ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl", "crictl"]
    {
        project.write(&format!("bin/{program}"), program);
    }
    project
}

fn stand_in(project: &Project, name: &str, version: &str) {
    for program in if name == "etcd" { vec!["etcd", "etcdctl", "etcdutl"] } else { vec![name] } {
        project.write(&format!("bin/{program}/{version}/amd64/{program}"), version);
    }
}

/// Like [`delivered`], with every version that these tests reach.
fn stocked(kubernetes: &str, settings: &str) -> Project {
    let project = delivered(kubernetes, settings);
    for (name, versions) in [
        ("etcd", "3.5.24 3.5.36 3.6.5 3.6.17 3.6.20 3.7.4"),
        ("containerd", "1.7.28 2.0.14 2.1.5 2.2.10 2.3.7"),
        ("runc", "1.3.6 1.4.3 1.5.1"),
        ("cni-plugins", "1.9.1"),
    ] {
        versions.split(' ').for_each(|version| stand_in(&project, name, version));
    }
    project
}

/// Applies what needs no host: the cluster's identity and its CAs.
fn found(project: &Project) {
    let [etcd, cas, tokens] = ["etcd_cluster.this", "tls_signer.ca", "tls_signer.service_account"]
        .map(|name| format!("-target={MODULE}.{name}"));
    project.try_apply(&[&etcd, &cas, &tokens]).ok();
}

/// Puts objects in the cluster's state, with only the attributes that are given, which are strings.
fn record(project: &Project, objects: impl IntoIterator<Item = (&'static str, String, Value)>) {
    if !project.path("kprov.state").exists() {
        found(project);
    }
    let mut state: Value = serde_json::from_str(&project.read("kprov.state")).unwrap();
    let stored = state["objects"].as_array().unwrap();
    let etcd = stored.iter().find(|object| object["address"] == format!("{MODULE}.etcd_cluster.this")).unwrap();
    let id = etcd["attributes"]["id"].clone();
    for (provider, address, mut attributes) in objects {
        if provider == "etcd" {
            attributes["cluster"] = id.clone();
        }
        let fields: serde_json::Map<_, _> =
            attributes.as_object().unwrap().keys().map(|name| (name.clone(), json!("string"))).collect();
        let types = state["types"].as_array_mut().unwrap();
        types.push(json!(["object", fields]));
        let (address, index) = (format!("{MODULE}.{address}"), types.len() - 1);
        let object = json!({ "address": address, "provider": provider, "type": index, "attributes": attributes });
        state["objects"].as_array_mut().unwrap().push(object);
    }
    project.write("kprov.state", state.to_string());
}

/// A plan for a cluster whose etcd members run these versions. It adds a member in their place.
fn plan_from(running: &str, project: &Project) -> Run {
    let members = running.split(' ').zip(["old1", "old2"]).map(|(version, name)| {
        ("etcd", format!("etcd_member.node[\"{name}\"]"), json!({ "name": name, "version": version }))
    });
    record(project, members);
    project.run(&["plan", "-refresh=false", "-full"])
}

#[test]
fn each_minor_version_gets_the_row_that_the_manual_shows() {
    let manual = fs::read_to_string(checkout().join("docs/concepts/clusters.md")).unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| Kubernetes | etcd |"));
    let rows: Vec<Vec<_>> = (table.take_while(|line| line.starts_with('|')))
        .map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
        .collect();
    let first_minor = |row: &[&str]| row[0].strip_prefix("1.").unwrap().parse::<u32>().unwrap();
    for minor in 30..=first_minor(rows.last().unwrap()) + 1 {
        let row = rows[2..].iter().rfind(|row| first_minor(row) <= minor).unwrap();
        let project = delivered(&format!("1.{minor}.0"), "");
        (1..=4).for_each(|column| stand_in(&project, rows[0][column], row[column]));
        found(&project);
        let plan = project.plan().never_says("version-behind").says("--proxy-mode=iptables");
        plan.says(&format!("coredns/coredns:v{}", row[5])).says(&format!("registry.k8s.io/pause:{}\"", row[6]));
    }
}

#[test]
fn an_existing_etcd_takes_one_safe_step_towards_its_default() {
    for (kubernetes, running, next, more) in [
        ("1.33.4", "3.5.24", "3.5.36", false),
        ("1.34.3", "3.5.16", "3.5.36", true),
        ("1.34.3", "3.5.36 3.5.24", "3.5.36", true),
        ("1.34.3", "3.5.26", "3.6.17", false),
        ("1.34.3", "3.5.36 3.6.17", "3.6.17", false),
        ("1.37.0", "3.5.36", "3.6.17", true),
        ("1.37.0", "3.6.5", "3.6.17", true),
        ("1.37.0", "3.6.17", "3.7.4", false),
        ("1.33.4", "3.6.5", "3.6.5", false),
        ("1.34.3", "3.6.20", "3.6.20", false),
    ] {
        let plan = plan_from(running, &stocked(kubernetes, "")).ok().says(&format!("bin/./etcd/{next}/"));
        assert_eq!(plan.text().contains("another apply follows"), more, "from {running} with {kubernetes}");
    }
}

#[test]
fn a_cluster_with_no_member_left_takes_no_step() {
    let project = stocked("1.37.0", "");
    record(&project, [("etcd", "etcd_snapshot.upgrade".to_owned(), json!({ "directory": "snapshots" }))]);
    let mut state: Value = serde_json::from_str(&project.read("kprov.state")).unwrap();
    *state["types"].as_array_mut().unwrap().last_mut().unwrap() = json!(["object", { "triggers": ["map", "string"] }]);
    let snapshot = state["objects"].as_array_mut().unwrap().last_mut().unwrap();
    snapshot["attributes"] = json!({ "triggers": { "etcd": "3.5.36", "kubernetes": "1.37.0" } });
    project.write("kprov.state", state.to_string());
    project.run(&["plan", "-refresh=false"]).fails().says("run `kprov restore`").says("This plan has etcd 3.5.36");
}

#[test]
fn a_chosen_etcd_is_refused_where_the_path_is_unsafe() {
    for (running, chosen, code, remedy) in [
        ("3.5.24", "3.6.17", "unsafe-upgrade", "first apply etcd 3.5.26"),
        ("3.5.36 3.5.16", "3.6.5", "unsafe-upgrade", "first apply etcd 3.5.26"),
        ("3.6.5", "3.7.4", "unsafe-upgrade", "first apply etcd 3.6.11"),
        ("3.5.36", "3.7.4", "skipped-minor", "to 3.6 first"),
    ] {
        let project = stocked("1.34.3", &format!("versions = {{ etcd = \"{chosen}\" }}"));
        plan_from(running, &project).fails().says(code).says(remedy).says("main.tf");
    }
    let kept = stocked("1.37.0", r#"versions = { etcd = "3.5.24" }"#);
    plan_from("3.5.24", &kept).ok().says("bin/./etcd/3.5.24/").never_says("version-behind");
}

#[test]
fn etcd_stays_where_its_flags_or_its_file_hold_it() {
    let flag = "extra_flags = { etcd = { experimental-initial-corrupt-check = true } }";
    let held = plan_from("3.6.17", &stocked("1.37.0", flag)).ok();
    held.says("bin/./etcd/3.6.17/").says("version-behind").says("lacks experimental-initial-corrupt-check");
    let chosen = stocked("1.37.0", &format!("{flag}\nversions = {{ etcd = \"3.7.4\" }}"));
    chosen.plan_fails().says("unknown-setting").says("experimental-initial-corrupt-check").says("main.tf");

    plan_from("3.5.24", &cluster(NODES, "")).ok().says("has etcd 3.5.24").says("no version in its path");
}

#[test]
fn containerd_skips_no_minor_version_and_runc_is_not_downgraded() {
    let project = stocked("1.36.0", "");
    let files = [("containerd", "2.1.5"), ("runc", "1.5.1")].map(|(name, version)| {
        let file = json!({ "path": format!("/opt/{name}"), "source": format!("/cache/{name}/{version}/amd64/{name}") });
        ("host", format!("host_file.program[\"w1/{name}\"]"), file)
    });
    record(&project, files);
    let plan = plan_from("3.6.17", &project).ok().says("bin/./containerd/2.2.10/").says("bin/./runc/1.5.1/");
    plan.says("version = 3").says("another apply follows");
}

#[test]
fn containerd_is_configured_in_its_own_format() {
    let settings = r#"containerd_settings = { max_concurrent_downloads = 6, stream_idle_timeout = "1h", enable_cdi = false }
        images = { pause = "r.example.test/pause:1" }"#;
    let split = r#"[plugins."io.containerd.grpc.v1.cri"] stream_idle_timeout = "1h"
        [plugins."io.containerd.cri.v1.images"] max_concurrent_downloads = 6
        [plugins."io.containerd.cri.v1.images".pinned_images] sandbox = "r.example.test/pause:1"
        [plugins."io.containerd.cri.v1.runtime"] enable_cdi = false"#;
    let whole = r#"[plugins."io.containerd.grpc.v1.cri"] enable_cdi = false max_concurrent_downloads = 6
        sandbox_image = "r.example.test/pause:1" stream_idle_timeout = "1h""#;
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for (containerd, format, body) in [("1.7.28", 2, whole), ("2.0.14", 3, split), ("2.3.7", 4, split)] {
        let plan = stocked("1.34.3", &format!("{settings}\nversions = {{ containerd = \"{containerd}\" }}")).plan();
        assert!(words(&plan.stdout).contains(&words(&format!("version = {format} {body}"))), "{}", plan.stdout);
    }
    for key in ["max_concurent_downloads", "systemd_cgroup"] {
        let project = stocked("1.34.3", &format!("containerd_settings = {{ {key} = true }}"));
        project.plan_fails().says("unknown-setting").says(&format!("would ignore {key}")).says("main.tf");
    }
}

#[test]
fn admission_plugins_add_to_node_restriction() {
    for (flags, enabled) in [
        ("", Some("NodeRestriction")),
        (r#"enable-admission-plugins = "AlwaysPullImages""#, Some("NodeRestriction,AlwaysPullImages")),
        (r#"enable-admission-plugins = "A, NodeRestriction,""#, Some("NodeRestriction,A")),
        (r#"enable-admission-plugins = "A", disable-admission-plugins = "B,NodeRestriction""#, Some("A")),
        (r#"disable-admission-plugins = "NodeRestriction""#, None),
        ("enable-admission-plugins = null", None),
    ] {
        let plan = cluster(NODES, &format!("extra_flags = {{ kube-apiserver = {{ {flags} }} }}")).plan();
        let found = plan.stdout.split('"').find_map(|word| word.strip_prefix("--enable-admission-plugins="));
        assert_eq!(found, enabled, "{flags}");
    }
}

#[test]
fn a_timing_of_the_users_is_never_paired_with_one_of_kprovs() {
    let plan = cluster(NODES, "").plan().says("--heartbeat-interval=250").says("--election-timeout=2500");
    assert_eq!(plan.stdout.matches("--leader-elect-renew-deadline=40s").count(), 2);

    let flags = r#"extra_flags = { etcd = { election-timeout = 1000 }, kube-scheduler = { leader-elect-lease-duration = "20s" } }"#;
    let plan = cluster(NODES, flags).plan().never_says("--heartbeat-interval");
    assert_eq!(plan.stdout.matches("--leader-elect-renew-deadline").count(), 1);
}
