//! `kube_proxy = false`. No image of Cilium is to be had offline, so the network is a bridge, and its Services are
//! those of a kube-proxy that the add-on runs in another mode.

use crate::support::*;

const WAIVER: &str = r#"waive = ["fixed-setting:bare/kube_proxy"]"#;

fn network(serves_services: bool) -> String {
    let ipam = json!({ "type": "host-local", "subnet": "10.244.0.0/24", "routes": [{ "dst": "0.0.0.0/0" }] });
    let bridge = json!({ "type": "bridge", "isGateway": true, "hairpinMode": true, "ipam": ipam });
    let network = json!({ "cniVersion": "0.4.0", "name": "own", "plugins": [bridge] });
    let serve = "trap 'kill $!; wait; chroot /proc/1/root /usr/sbin/nft delete table ip kube-proxy; exit' TERM
        export PATH=/usr/sbin:/usr/bin:$PATH
        until [ -x /proc/1/root/opt/services ]; do sleep 1; done
        chroot /proc/1/root /opt/services --kubeconfig=/etc/kubernetes/admin.conf --hostname-override=cp1 \
          --proxy-mode=nftables --conntrack-max-per-core=0 --metrics-bind-address= --healthz-bind-address= & wait";
    let script = format!(
        "mkdir -p /proc/1/root/etc/cni/net.d; echo '{network}' >/proc/1/root/etc/cni/net.d/10-own.conflist\n{}",
        if serves_services { serve } else { "trap exit TERM; sleep 3600 & wait" }
    );
    let pod = json!({
        "hostNetwork": true, "hostPID": true, "tolerations": [{ "operator": "Exists" }],
        "containers": [{
            "name": "agent", "image": BUSYBOX, "command": ["sh", "-c", script], "securityContext": { "privileged": true },
        }],
    });
    let labels = json!({ "app": "network" });
    let spec =
        json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "network" }, "spec": spec }).to_string()
}

fn configure(project: &Project, serves_services: bool, settings: &str) {
    project.write("network.json", network(serves_services));
    let addons = r#"addons = { network = { path = "network.json", pod_network = true } }"#;
    project.set_cluster("bare", &format!("pod_network = \"none\"\n{addons}\n{settings}"));
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_network_that_serves_services_takes_kube_proxys_place() {
    let project = Project::local_cluster("bare", &[("cp1", STACKED)], "");
    let program = cached_binary("kube-proxy", KUBERNETES);
    let file = format!(
        "host = module.cluster.nodes.cp1.host\npath = \"/opt/services\"\nsource = {program:?}\nmode = \"0755\""
    );
    project.write("services.tf", format!("resource \"host_file\" \"services\" {{\n{file}\n}}"));
    configure(&project, true, "kube_proxy = false");
    let lab = &Lab::cluster(project);
    lab.apply();
    assert_no_kube_proxy(lab);
    lab.assert_service_reachable("cp1", "cp1");
    lab.assert_healthy();

    configure(lab, false, "");
    lab.apply();
    lab.on("cp1", "iptables-save -t nat").ok().says("-A KUBE-SERVICES");

    configure(lab, false, "kube_proxy = false");
    lab.plan_fails().says("kube_proxy cannot change from").says("fixed-setting:bare/kube_proxy");
    configure(lab, false, &format!("kube_proxy = false\n{WAIVER}\ntimeout = \"30s\""));
    lab.summary().says("kube-proxy");
    lab.apply_fails().says("a connection to 10.96.0.1:443 from cp1");
    lab.on("cp1", "iptables-save").ok().never_says("KUBE-SERVICES");

    configure(lab, true, &format!("kube_proxy = false\n{WAIVER}"));
    lab.apply();
    assert_no_kube_proxy(lab);
    configure(lab, true, "kube_proxy = false");
    lab.assert_no_changes();
    lab.assert_healthy();
}

fn assert_no_kube_proxy(lab: &Lab) {
    let traces = "find /etc/kubernetes /etc/systemd/system /opt/kprov -name 'kube-proxy*'";
    assert_eq!(lab.on("cp1", traces).ok().stdout, "");
    lab.on("cp1", "iptables-save").ok().never_says("KUBE-SERVICES");
}
