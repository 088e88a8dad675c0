//! Each runbook mends a cluster that is broken in its way, and prints what it says that it will.

use crate::cluster_expiry::expire;
use crate::page::Reader;
use crate::support::*;

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

/// Someone who has made the cluster, and put something in it that must never be lost.
fn operator(lab: &Lab) -> Reader<'_> {
    let mut operator = Reader::new(lab);
    operator.install(&cached_binary("kubectl", KUBERNETES));
    lab.apply();
    operator.types("kprov output -raw kubeconfig > kubeconfig; export KUBECONFIG=$PWD/kubeconfig").ok();
    operator.types("kubectl create configmap kept").ok();
    operator
}

#[track_caller]
fn assert_nothing_lost(operator: &mut Reader) {
    operator.types("kubectl get configmap kept").ok();
    operator.types("kprov plan -detailed-exitcode").ok();
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn of_expired_certificates_a_dead_controller_and_lost_quorum() {
    let lab = &Lab::cluster(Project::local_cluster("prod", &CONTROLLERS.map(|name| (name, STACKED)), ""));
    let mut operator = operator(lab);
    expired_certificates(lab, &mut operator);
    a_dead_controller(lab, &mut operator);
    lost_quorum(lab, &mut operator);
    operator.agrees();
}

fn expired_certificates(lab: &Lab, operator: &mut Reader) {
    expire(lab);
    eventually("the API is down", || operator.types("kubectl --request-timeout=3s get nodes").code != Some(0));
    operator.follows("runbooks/expired-certificates.md");
    assert_nothing_lost(operator);
}

fn a_dead_controller(lab: &Lab, operator: &mut Reader) {
    let before = lab.members("cp1");
    lab.machine("cp2").stop().unwrap();
    operator.follows("runbooks/dead-controller.md");
    assert_ne!(lab.members("cp1")["cp2"], before["cp2"]);
    assert_nothing_lost(operator);
}

fn lost_quorum(lab: &Lab, operator: &mut Reader) {
    const PAGE: &str = "runbooks/lost-quorum.md";
    let lose_two = || ["cp2", "cp3"].map(|node| lab.machine(node).stop().unwrap());
    lose_two();
    operator.follows_sections(PAGE, &["Bring the members back"]);
    assert_nothing_lost(operator);

    lab.make_leader("cp1");
    operator.types("kubectl create configmap last-write").ok();
    lose_two();
    operator.follows_sections(PAGE, &["Recognise it", "Save what is left"]);

    // The restore below takes the member's own snapshot, so etcd's tool judges the other kind here.
    lab.on("cp1", "systemctl restart --no-block etcd").ok();
    operator.types("mv survivor.db served.db").ok();
    operator.follows_sections(PAGE, &["If the survivor gives no snapshot"]);
    let etcdutl = cached_binary("etcdutl", ETCD);
    operator
        .types(&format!("{etcdutl:?} snapshot restore survivor.db --data-dir trial; mv served.db survivor.db"))
        .ok();

    operator.follows(PAGE);
    operator.types("kubectl get configmap last-write").ok();
    assert_nothing_lost(operator);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn of_a_failed_upgrade_and_a_lost_state() {
    let lab = &Lab::cluster(Project::local_cluster("prod", &[("cp1", STACKED), ("w1", WORKER), ("w2", WORKER)], ""));
    lab.set_kubernetes_version(PREVIOUS_KUBERNETES);
    let mut operator = operator(lab);
    a_failed_upgrade(lab, &mut operator);
    a_lost_state(lab, &mut operator);
    operator.agrees();
}

fn a_failed_upgrade(lab: &Lab, operator: &mut Reader) {
    const PAGE: &str = "runbooks/failed-upgrade.md";
    let one_pod_that_may_not_stop = format!(
        r#"kubectl create namespace shop
        kubectl cordon w2
        kubectl -n shop create deployment web --image {BUSYBOX} -- sh -c 'trap exit TERM; sleep 3600 & wait'
        kubectl -n shop create poddisruptionbudget web --selector app=web --min-available 1
        kubectl -n shop rollout status --timeout=3m deployment/web
        kubectl uncordon w2"#
    );
    operator.types(&one_pod_that_may_not_stop).ok();
    lab.set_kubernetes_version(KUBERNETES);

    // The old version has this gate, and the new one doesn't.
    lab.set_cluster("prod", r#"extra_flags = { kube-apiserver = { feature-gates = "PodDisruptionConditions=true" } }"#);
    operator.types("kprov apply -auto-approve").fails();
    operator.follows_sections(PAGE, &["If a setting is refused"]);

    lab.set_cluster("prod", "timeout = \"75s\"");
    operator.types("kprov apply -auto-approve").fails();
    lab.set_cluster("prod", "");
    operator.follows(PAGE);
    assert_nothing_lost(operator);
}

fn a_lost_state(lab: &Lab, operator: &mut Reader) {
    const PAGE: &str = "runbooks/lost-state.md";
    let running = lab.invocations(&["cp1", "w1", "w2"]);
    lab.remove("kprov.state");
    operator.follows_sections(PAGE, &["Recognise it", "Recover it from its history"]);
    assert_nothing_lost(operator);

    // As in a new checkout, after the machine that had the state is lost.
    let lose_everything = "rm -r kprov.state* .kprov";
    operator.types("export KPROV_STATE_PASSPHRASE='correct horse'; kprov backup prod.tar.age").ok();
    operator.types(lose_everything).ok();
    operator.types("kprov restore prod.tar.age").fails().says("`kprov state push prod.tar.age` can put back the state");
    operator.follows_sections(PAGE, &["Take it from a backup or a copy", "Confirm"]);
    assert_nothing_lost(operator);

    lab.set_cluster("prod", "timeout = \"11m\"");
    operator.types(&format!("kprov apply -auto-approve; {lose_everything}; kprov state push prod.tar.age")).ok();
    operator.types("kprov plan").fails();
    operator.follows(PAGE);
    assert_nothing_lost(operator);
    assert_eq!(lab.invocations(&["cp1", "w1", "w2"]), running);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn of_a_full_etcd() {
    const PAGE: &str = "runbooks/full-etcd.md";
    let quota =
        |bytes: &str| format!("extra_flags = {{ etcd = {{ quota-backend-bytes = {bytes} }} }}\ntimeout = \"3m\"");
    let lab =
        &Lab::cluster(Project::local_cluster("prod", &CONTROLLERS.map(|name| (name, STACKED)), &quota("16777216")));
    let mut operator = operator(lab);
    let fill = |key: &str, size: &str| {
        let restarts = || lab.unit_property(&CONTROLLERS, "NRestarts");
        let before = restarts();
        let tls = "--cacert ca.crt --cert server.crt --key server.key --endpoints https://127.0.0.1:2379";
        let put = format!("head -c $(({size})) /dev/urandom | /opt/kprov/bin/etcdctl {tls} put {key}");
        let script = format!("cd /etc/kubernetes/pki/etcd; for n in $(seq 1000); do {put}; done");
        lab.on("cp1", &script).fails().says("database space exceeded");
        // The controller manager and the scheduler exit once they cannot renew their leases.
        eventually("a leader has given up", || restarts() != before);
    };

    fill("/filler/history", "500000");
    operator.follows_sections(PAGE, &["Recognise it", "Make room"]);
    assert_nothing_lost(&mut operator);

    // Large values leave much slack, which defragmenting would give back, so smaller ones take it up.
    fill("/filler/$n", "n < 80 ? 100000 : 20000");
    let refusal = operator.types("kprov apply -auto-approve").fails().text();
    let (_, advised) = refusal.split_once("quota-backend-bytes = ").unwrap_or_else(|| panic!("{refusal}"));
    lab.set_cluster("prod", &quota(advised.split(' ').next().unwrap()));
    operator.follows(PAGE);
    operator.types("kubectl create configmap written-afterwards").ok();
    assert_nothing_lost(&mut operator);

    lab.set_cluster("prod", &quota("8388608"));
    lab.plan_fails().says("error[etcd-quota]").says("would fall to 8.0 MiB").says("main.tf");
    operator.agrees();
}
