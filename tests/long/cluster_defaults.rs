//! What the default timings ride out, and the runtime's settings on a node that is in service.

use crate::support::*;

/// Twice the time after which Kubernetes's own defaults give up a lease.
const STALL: Duration = Duration::from_secs(20);

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_controller_outlasts_a_stalled_api_and_a_restarted_runtime() {
    let lab = Lab::cluster(Project::local_cluster("calm", &[("cp1", STACKED)], "# more"));
    lab.apply();

    let renewals = || {
        let get = ["-n", "kube-system", "get", "lease", "kube-controller-manager", "kube-scheduler", "-o"];
        let seen = lab.kubectl(&[&get[..], &["jsonpath={.items[*].spec.renewTime}"]].concat()).stdout;
        seen.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    let units = lab.invocations(&["cp1"]);
    lab.on("cp1", "systemctl kill --signal=STOP kube-apiserver").ok();
    std::thread::sleep(STALL);
    lab.on("cp1", "systemctl kill --signal=CONT kube-apiserver").ok();
    let stale = renewals();
    eventually("both leases to be renewed", || {
        renewals().iter().zip(&stale).filter(|(now, before)| now != before).count() == 2
    });
    assert_eq!(lab.invocations(&["cp1"]), units);

    lab.on("cp1", "ctr -n k8s.io images tag localhost/pause:lab localhost/own-pause:1").ok();
    let tasks = || lab.on("cp1", "ctr -n k8s.io tasks list | sort").ok().stdout;
    let running = tasks();
    lab.change("# more", r#"images = { pause = "localhost/own-pause:1" }"#);
    lab.apply().says("restarts containerd.service on cp1");
    assert_eq!(tasks(), running);

    // From here on a pod can start only with the image that was named.
    lab.on("cp1", "ctr -n k8s.io images remove localhost/pause:lab").ok();
    lab.kubectl(&["-n", "kube-system", "rollout", "restart", "deployment/coredns"]).ok();
    lab.kubectl(&["-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=5m"]).ok();
    lab.on("cp1", "ctr -n k8s.io containers list").ok().says("localhost/own-pause:1");
    lab.assert_no_changes();
}
