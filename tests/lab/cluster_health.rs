//! Faults that leave every node Ready. They are made on the cluster of [`crate::cluster_local`].

use crate::support::*;

pub fn no_fault_passes_for_healthy(cluster: &Lab) {
    cluster.assert_healthy();
    the_traffic_check_leaves_nothing(cluster);
    a_firewall_that_forwards_nothing(cluster);
    a_kube_proxy_that_is_stopped_and_then_writes_no_rule(cluster);
    a_kubelet_that_dies_after_it_has_reported(cluster);
    a_frozen_etcd_member(cluster);
    cluster.assert_healthy();
}

fn the_traffic_check_leaves_nothing(cluster: &Lab) {
    cluster.on("w1", "ip netns list; cat /var/lib/cni/networks/kprov/*; ls /run/*.conf || :").never_says("kprov-probe");
}

/// An apply waits for the reason given, and ends only once the script has mended it.
#[track_caller]
fn assert_apply_waits(cluster: &Lab, reason: &str, node: &str, mend: &str) {
    let mut apply = cluster.apply_until(reason);
    assert!(!apply.has_ended(), "{}", apply.printed());
    cluster.on(node, mend).ok();
    apply.wait().ok().says("Apply complete");
}

/// As firewalld does, it rejects in a table of its own whatever iptables accepts.
fn a_firewall_that_forwards_nothing(cluster: &Lab) {
    // The node that was added last runs no DNS pod, so only its own traffic is affected.
    let wall = "table inet wall { chain forward { type filter hook forward priority 10; reject; }; }";
    cluster.on("w2", &format!("echo '{wall}' | nft -f -")).ok();
    let reason = "its pods get no answer from the DNS pod";
    cluster.assert_unhealthy("traffic", reason);
    assert_apply_waits(cluster, &format!("the cluster to work: w2: {reason}"), "w2", "nft delete table inet wall");
}

fn a_kube_proxy_that_is_stopped_and_then_writes_no_rule(cluster: &Lab) {
    cluster.on("w2", "systemctl stop kube-proxy").ok();
    cluster.assert_unhealthy("services", "kube-proxy.service is");

    let broken = "/usr/local/sbin/iptables-restore";
    cluster.on("w2", &format!("ln -s /bin/false {broken}; systemctl start kube-proxy")).ok();
    let reason = "kube-proxy has not written its rules";
    eventually("kube-proxy is up", || cluster.run(&["drift"]).stdout.contains(reason));
    cluster.assert_unhealthy("nodes", reason);

    cluster.on("w2", "systemctl stop kube-proxy").ok();
    let mend = format!("rm {broken}; systemctl restart kube-proxy");
    assert_apply_waits(cluster, &format!("node w2 to be Ready: {reason}"), "w2", &mend);
}

fn a_kubelet_that_dies_after_it_has_reported(cluster: &Lab) {
    let folder = "/run/systemd/system/kubelet.service.d";
    let fault = format!(
        r#"mkdir -p {folder}
        printf '[Service]\nExecStartPost=sh -c "(sleep 6; kill -ABRT $MAINPID) &"\n' >{folder}/fault.conf
        systemctl daemon-reload; systemctl stop kubelet"#
    );
    cluster.on("w2", &fault).ok();
    cluster.apply_fails().says("kubelet.service is crashing").says("exit status 2").never_says("Apply complete");
    cluster.assert_unhealthy("services", "exit status 2");
    cluster.on("w2", &format!("rm -r {folder}; systemctl daemon-reload; systemctl restart kubelet")).ok();
}

fn a_frozen_etcd_member(cluster: &Lab) {
    cluster.make_leader("cp1");
    let others = cluster.invocations(&["cp1", "cp3"]);
    cluster.on("cp2", "systemctl kill --signal=STOP etcd").ok();
    cluster.apply().says("restarts etcd.service on cp2.stacked.test").says("repair cp2: 3 of 3 up");
    assert_eq!(cluster.invocations(&["cp1", "cp3"]), others);
}
