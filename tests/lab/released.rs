//! Clusters that the released kprov made. Their machines are gone, so plans trust the state.

use kprov_cluster::operations::Backup;

use crate::support::*;

const PROGRAMS: &str = "etcd etcdctl etcdutl kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl \
                        kubelet kube-proxy containerd runc cni-plugins";
const MACHINES: [&str; 5] =
    ["lab_machine", "metal_machine", "matchbox_install", "vsphere_virtual_machine", "aws_instance"];

/// With stand-ins for the programs, in the versions that it runs and in any that today's modules name.
pub fn cluster(name: &str) -> Project {
    let project = Project::released(name);
    let named = sh(&format!(r"grep -rhoE '[0-9]+\.[0-9]+\.[0-9]+' '{}/templates'", checkout().display())).ok().stdout;
    let versions: BTreeSet<_> =
        named.lines().chain(["1.34.3", "3.5.16", "3.5.24", "2.1.5", "1.3.3", "1.8.0"]).collect();
    for program in PROGRAMS.split_whitespace() {
        for version in &versions {
            project.write(&format!("programs/{program}/{version}/amd64/{program}"), version);
        }
    }
    project
}

/// Removing one of these harms no running cluster. The certificates are the nodes' own, which expire.
fn is_expendable(kind: &str) -> bool {
    kind.starts_with("gate_") || ["tls_cert_request", "tls_locally_signed_cert"].contains(&kind)
}

/// The state opens, and a plan of its configuration loses nothing and leaves alone what makes a machine.
#[track_caller]
fn assert_kept(project: &Project) {
    project.assert_opens_whole();
    project.run(&["plan", "-refresh=false", "-out=today.plan"]).ok();
    let plan = project.run(&["show", "-json", "-show-sensitive", "today.plan"]).ok().json();
    let changes = plan["resource_changes"].as_array().unwrap();
    let does = |change: &Value, action| change["change"]["actions"].as_array().unwrap().contains(&json!(action));
    let text = |change: &Value, key| change[key].as_str().unwrap().to_owned();

    let stored = project.read("seen/list");
    let planned: BTreeSet<_> =
        changes.iter().map(|change| change.get("previous_address").unwrap_or(&change["address"]).as_str()).collect();
    let unplanned: Vec<_> = stored.lines().filter(|address| !planned.contains(&Some(address))).collect();
    assert!(unplanned.is_empty(), "the plan says nothing of {unplanned:#?}");
    assert!(stored.contains(r#".node["cp1"]"#), "{stored}");

    let lost = changes.iter().filter(|change| does(change, "delete") || does(change, "forget"));
    let lost = lost.filter(|change| !is_expendable(&text(change, "type")));
    let lost: Vec<_> =
        lost.map(|change| format!("{} {}", text(change, "address"), change["change"]["replace_paths"])).collect();
    assert!(lost.is_empty(), "today's kprov would replace or remove {lost:#?}");

    // A machine that is changed in place may be rebooted for it. Each start of vcsim gives its datastore another ID,
    // and the other two are only recorded.
    let harmless = ["datastore_id", "ova_digest", "ami_architecture"];
    for change in changes.iter().filter(|change| MACHINES.contains(&&*text(change, "type")) && does(change, "update")) {
        let (before, after) = (&change["change"]["before"], change["change"]["after"].as_object().unwrap());
        let changed: Vec<_> = after.keys().filter(|name| before[name] != after[*name]).collect();
        let is_harmless = changed.iter().all(|name| harmless.contains(&name.as_str()));
        assert!(is_harmless, "today's kprov would change {changed:?} of {}", change["address"]);
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn its_local_clusters_are_kept() {
    for name in ["local", "kubeadm"] {
        assert_kept(&Lab::new(cluster(name)));
    }
}

/// A new version of etcd waits for a snapshot, and so would the restart that repairs it.
#[test]
#[ignore = "needs root; run tests/run"]
fn no_default_moves_while_its_etcd_is_down() {
    let (_network, project) = (isolate(), cluster("hosts"));
    project.run(&["plan", "-refresh=false"]).ok().says("saves a snapshot of etcd first");
    project.plan().says("This plan has etcd 3.5.24").never_says("saves a snapshot");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn its_cluster_on_hosts_is_kept() {
    let _network = isolate();
    assert_kept(&cluster("hosts"));
}

#[test]
#[ignore = "needs root; run tests/run"]
fn its_cluster_on_metal_is_kept() {
    let _network = isolate();
    assert_kept(&cluster("metal"));
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn its_clusters_on_vsphere_are_kept() {
    for (name, start) in [("vsphere", Vcsim::vcenter as fn() -> Vcsim), ("esxi-machines", Vcsim::esxi)] {
        let (_network, vcsim) = (isolate(), start());
        assert_kept(&vcsim.connect(cluster(name)));
    }
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn its_clusters_on_aws_are_kept() {
    let (_network, _moto) = (isolate(), Moto::start());
    for name in ["aws", "aws-machines"] {
        assert_kept(&cluster(name).on_moto());
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn its_saved_plan_of_a_cluster_is_as_it_was_approved_or_else_refused() {
    let lab = Lab::new(cluster("local"));
    let shown = lab.run(&["show", "-json", "grow.plan"]);
    if shown.code == Some(0) {
        return assert_holds("changes", &shown.json()["resource_changes"], &lab.seen("plan")["resource_changes"]);
    }
    shown.fails().says("plan again");
    let before = lab.read("kprov.state");
    lab.run(&["apply", "grow.plan"]).fails().says("plan again");
    assert!(lab.read("kprov.state") == before && lab.machines().is_empty());
}

/// `tests/long/released.rs` restores it.
#[test]
#[ignore = "needs root, age and the lab image; run tests/run"]
fn its_backup_opens_whole() {
    let lab = Lab::new(cluster("local").env("KPROV_STATE_IDENTITY", IDENTITY));
    lab.write("my.key", IDENTITY);
    sh(&format!("cd '{}'; age -d -i my.key -o backup.tar backup.tar.age", lab.dir().display())).ok();
    let backup = Backup::read(&lab.path("backup.tar"), None).unwrap();
    assert_eq!(backup.contents().map(|(name, _)| name).collect::<Vec<_>>(), ["old"]);

    // With the state lost too, kprov plans the restore from the backup's own.
    lab.remove("kprov.state");
    let asked = lab.run(&["restore", "-full", "backup.tar.age"]).fails().says("-auto-approve");
    asked.says("etcd is founded again").says(r#"lab_machine.node["cp1"]"#).never_says("tls_private_key.ca[");
    lab.run(&["restore", "-out=saved", "backup.tar.age"]).ok();
    let run = lab.run(&["show", "saved"]).ok().says("This plan is a restore");
    run.says("puts the backup in place of etcd's data on cp1");

    lab.write("archived", backup.state.unwrap());
    lab.run(&["state", "push", "archived"]).ok();
    lab.assert_opens_whole();
}
