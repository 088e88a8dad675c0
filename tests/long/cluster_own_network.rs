//! A cluster whose pod network is the user's own chart, and whose etcd starts out external.

use crate::support::*;

const NO_NETWORK: &str = r#"pod_network = "none""#;

#[test]
#[ignore = "needs root, helm and the lab image; run tests/run --long"]
fn a_chart_brings_the_pod_network_and_external_etcd_becomes_stacked() {
    let helm = cached_binary("helm", "4.2.0");
    let path = format!("{}:{}", helm.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let project = Project::local_cluster("own", &[("cp1", CONTROLLER), ("e1", ETCD_ONLY)], NO_NETWORK);
    let lab = &Lab::cluster(project.env("PATH", &path));
    lab.apply();
    lab.kubectl(&["get", "node", "cp1"]).ok().says("NotReady");

    add_network_chart(lab);
    lab.apply();
    lab.assert_ready(&["cp1"]);
    lab.assert_service_reachable("cp1", "cp1");
    lab.assert_healthy();
    lab.on("cp1", "iptables -I FORWARD -p udp -j REJECT").ok();
    lab.assert_unhealthy("traffic", "over UDP; check routes and firewalls");
    lab.on("cp1", "iptables -D FORWARD -p udp -j REJECT").ok();

    lab.set_nodes(&[("cp1", STACKED)]);
    lab.apply();
    assert_eq!(lab.members("cp1").into_keys().collect::<Vec<_>>(), ["cp1"]);
    lab.kubectl(&["get", "-n", "network", "daemonset/bridge"]).ok();
    lab.assert_no_changes();
}

/// Like a real one, it is a DaemonSet that writes each node's CNI configuration.
fn add_network_chart(lab: &Lab) {
    let mut range = String::new();
    eventually("the node gets a pod range", || {
        range = lab.kubectl(&["get", "node", "cp1", "-o", "jsonpath={.spec.podCIDR}"]).ok().stdout;
        !range.is_empty()
    });
    let ipam = json!({ "type": "host-local", "subnet": "{{ .Values.range }}", "routes": [{ "dst": "0.0.0.0/0" }] });
    let bridge = json!({ "type": "bridge", "isGateway": true, "hairpinMode": true, "ipam": ipam });
    let network = json!({ "cniVersion": "0.4.0", "name": "own", "plugins": [bridge] });
    let pod = json!({
        "hostNetwork": true, "tolerations": [{ "operator": "Exists" }],
        "volumes": [{ "name": "cni", "hostPath": { "path": "/etc/cni/net.d", "type": "DirectoryOrCreate" } }],
        "containers": [{
            "name": "install", "image": BUSYBOX, "volumeMounts": [{ "name": "cni", "mountPath": "/cni" }],
            "command": ["sh", "-c", format!("echo '{network}' >/cni/10-own.conflist; exec sleep 3600")],
        }],
    });
    let labels = json!({ "app": "bridge" });
    let daemon_set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "bridge" },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    lab.write("chart/Chart.yaml", "{apiVersion: v2, name: bridge, version: 1.0.0}");
    lab.write("chart/templates/bridge.yaml", daemon_set.to_string());
    let text = format!(
        "data \"helm_template\" \"it\" {{\nname = \"it\"\nchart = \"./chart\"\nvalues = [\"range: {range}\"]\n}}"
    );
    lab.write("chart.tf", text);
    let addon = r#"yaml = data.helm_template.it.manifest, namespace = "network", create_namespace = true"#;
    lab.change(NO_NETWORK, &format!("{NO_NETWORK}\naddons = {{ network = {{ {addon}, pod_network = true }} }}"));
}
