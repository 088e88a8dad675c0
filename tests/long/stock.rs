//! A default `kprov/hosts` cluster whose worker is Debian 13 as it comes, on its own kernel.
//!
//! The controller is a lab container, since an emulated control plane starves.

use crate::stock_guest::{ADDRESS as GUEST, Guest, Parts, patiently};
use crate::stock_upstream::{SERVER, Upstream, WORKSTATION};
use crate::support::*;

const CONTROLLER: &str = "10.77.0.11";
const PAUSE: &str = "registry.k8s.io/pause";
const COREDNS: &str = "registry.k8s.io/coredns/coredns";
const BUSYBOX: &str = "registry.k8s.io/busybox:stock";
/// Only a machine with a kernel of its own can have these. The second sysctl needs its module first at each boot.
const KERNEL_SETTINGS: &str = r#"{
      sysctls        = { "vm.max_map_count" = 262144, "net.bridge.bridge-nf-call-arptables" = 0 }
      kernel_modules = ["nvme-tcp"]
    }"#;

/// `versions` names what Debian has built. Nothing else departs from the defaults, but for an emulator's slowness and
/// the worker's kernel settings.
fn configuration(versions: &str) -> String {
    format!(
        r#"
module "cluster" {{
  source             = "kprov/hosts"
  name               = "stock"
  domain             = "site.test"
  kubernetes_version = "{KUBERNETES}"
  timeout            = "30m"

  nodes = {{
    cp1 = {{ roles = ["etcd", "controller"], address = "{CONTROLLER}", ssh_user = "core" }}
    w1  = {{ roles = ["worker"], address = "{GUEST}", node_config = {KERNEL_SETTINGS} }}
  }}
  ssh = {{ user = "debian", private_key = file("key"), sudo = true }}

  versions = {{
{versions}
  }}
}}

output "kubeconfig" {{
  value     = replace(module.cluster.kubeconfig, "stock-api.site.test", "{CONTROLLER}")
  sensitive = true
}}
"#
    )
}

/// Each kind of thing that a node holds, and a command that lists those of kprov and Kubernetes.
const TRACES: [(&str, &str); 7] = [
    (
        "units",
        "{ systemctl list-units --all --plain; systemctl list-unit-files; } | grep -E 'kube|containerd|pod-routes|kprov'",
    ),
    ("processes", "ps -eo comm | grep -E '^(kube|containerd|runc|pod-routes|coredns|pause|httpd)'"),
    (
        "files",
        "find /etc/kubernetes /etc/cni /opt/kprov /var/lib/kubelet /var/lib/cni ! -type d; find /etc -name '*kprov*'",
    ),
    ("mounts", "findmnt -rn -o TARGET | grep -E 'kubelet|containerd|netns/|kprov'"),
    ("links", "ip -o link | grep -vE '^[0-9]+: (lo|ens3):'"),
    ("routes", "ip -4 route show table all | grep -vE '10[.]77[.]0[.]| dev lo '"),
    ("firewall rules", "nft list ruleset | grep -iE 'kube|cni|kprov'"),
];

#[test]
#[ignore = "needs root and QEMU; run tests/run --long"]
fn stock_debian_works_with_the_defaults_from_apply_to_destroy() {
    let parts = Parts::prepare();
    let part = |name: &str| fs::read_to_string(parts.dir.join(name)).unwrap();
    let cluster = Lab::cluster(Project::new(&configuration(&part("versions"))).through(&WORKSTATION));
    cluster.write("key", part("key"));

    let bridge = cluster.add_network("lab.test", "10.77.0.0/24").bridge();
    let records = [("cp1.site.test", CONTROLLER), ("stock-api.site.test", CONTROLLER), ("w1.site.test", GUEST)];
    let upstream = Upstream::start(&parts, &cluster, &bridge, &records);
    let guest = Guest::start(&parts, &cluster, &bridge);
    add_controller(&cluster, &part("key.pub"), &part("ca.crt"));
    let first_boot = guest.wait_for_boot("");

    assert_eq!(guest.run("uname -r").ok().stdout, part("kernel-release"));
    assert_swap_is_on(&guest);
    let facts = r#". /etc/os-release; echo $ID $VERSION_ID $SUDO_USER $(stat -fc %T /sys/fs/cgroup)
        command -v iptables containerd runc || true"#;
    assert_eq!(guest.run(facts).ok().stdout, "debian 13 debian cgroup2fs\n");
    assert_eq!(traces(&guest), []);

    default_versions("pause").iter().for_each(|version| upstream.push("pause", &format!("{PAUSE}:{version}")));
    default_versions("coredns").iter().for_each(|version| upstream.push("coredns", &format!("{COREDNS}:v{version}")));
    upstream.push("busybox", BUSYBOX);

    cluster.apply();
    cluster.assert_ready(&["cp1", "w1"]);
    assert_eq!(kernel_settings(&guest), "262144 0 loaded");
    assert_swap_is_on(&guest);
    start_pods(&cluster);
    wait_for_traffic(&cluster);
    cluster.assert_no_changes();

    let downloads = upstream.downloads();
    for url in ["/kubelet ", "/kubelet.sha256 ", "/etcd-v", "/containerd-", "/runc.amd64 ", "/cni-plugins-"] {
        assert!(downloads.lines().any(|line| line.starts_with("200 https://") && line.contains(url)), "{downloads}");
    }
    assert!(downloads.lines().any(|line| line.contains("/pool/iptables_") && line.ends_with(GUEST)), "{downloads}");
    assert!(upstream.was_pulled(PAUSE, GUEST) && upstream.was_pulled(BUSYBOX, GUEST));

    guest.run("touch /run/reboot-required").ok();
    cluster.drifts().says("w1.site.test is waiting for a reboot");
    cluster.run(&["reboot", "-auto-approve", "w1"]).ok().says("w1.site.test has rebooted");
    // Nothing is waited for here: when the command ends, the new boot is Ready and takes pods.
    let second_boot = guest.run("cat /proc/sys/kernel/random/boot_id").ok().stdout.trim().to_owned();
    assert_ne!(second_boot, first_boot);
    let status =
        r#"jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}{.spec.unschedulable}"#;
    assert_eq!(cluster.kubectl(&["get", "node", "w1", "-o", status]).ok().stdout, format!("{second_boot} True"));
    wait_for_traffic(&cluster);
    cluster.kubectl(&["rollout", "status", "--timeout=20m", "-n", "kube-system", "deployment/coredns"]).ok();
    assert_swap_is_on(&guest);
    cluster.run(&["drift"]).ok();

    assert_eq!(kernel_settings(&guest), "262144 0 loaded");
    guest.run("rmmod nvme_tcp; echo 70000 >/proc/sys/vm/max_map_count").ok();
    cluster.drifts().says("nvme_tcp is not loaded").says("vm.max_map_count is 70000");
    cluster.apply();
    assert_eq!(kernel_settings(&guest), "262144 0 loaded");

    // The pods still run, so there is something of every kind to remove.
    let held: Vec<_> = traces(&guest).into_iter().map(|(kind, _)| kind).collect();
    assert_eq!(held, TRACES.map(|(kind, _)| kind));
    cluster.destroy();
    assert_eq!(kernel_settings(&guest), "1048576 1");
    let left: String = traces(&guest).iter().map(|(kind, found)| format!("{kind}:\n{found}")).collect();
    assert!(left.is_empty(), "destroy left these on the guest:\n{left}");
}

/// What a container cannot do is made up for inside it, so that no setting of the cluster reaches the guest.
fn add_controller(cluster: &Lab, key: &str, ca: &str) {
    cluster.add_machine("cp1", CONTROLLER, &admitting(&[key]));
    let script = fs::read_to_string(checkout().join("tests/stock/adapt-container")).unwrap();
    cluster.on("cp1", &format!("nameserver={SERVER} ca='{ca}'\n{script}")).ok();
}

#[track_caller]
fn kernel_settings(guest: &Guest) -> String {
    let script = "cd /proc/sys; echo $(cat vm/max_map_count net/bridge/bridge-nf-call-arptables) \
        $(test ! -d /sys/module/nvme_tcp || echo loaded)";
    guest.run(script).ok().stdout.trim().to_owned()
}

#[track_caller]
fn assert_swap_is_on(guest: &Guest) {
    assert_eq!(guest.run("swapon --noheadings --show=TYPE").ok().stdout, "partition\n");
}

/// The kinds of `TRACES` that the guest has, with what was found.
#[track_caller]
fn traces(guest: &Guest) -> Vec<(&'static str, String)> {
    let script = TRACES.map(|(_, command)| format!("{{ {command}; }} 2>/dev/null; echo ====\n")).concat();
    let found = guest.run(&format!("set +e\n{script}")).ok().stdout;
    let kinds = TRACES.iter().zip(found.split("====\n"));
    kinds.filter(|(_, found)| !found.is_empty()).map(|((kind, _), found)| (*kind, found.to_owned())).collect()
}

/// Every version of an image in kprov's table of defaults. The registry serves the lab's build under each.
fn default_versions(image: &str) -> BTreeSet<String> {
    let table = fs::read_to_string(checkout().join("templates/parts/kubernetes/versions.tf")).unwrap();
    let entry = format!(" {image} = \"");
    let versions: BTreeSet<_> =
        table.split(&entry).skip(1).map(|rest| rest.split('"').next().unwrap().into()).collect();
    assert!(!versions.is_empty(), "the table has no {image}");
    versions
}

/// On each node, a web server and its Service, both named after the node.
fn start_pods(cluster: &Lab) {
    let items = ["cp1", "w1"].map(|node| {
        let name = format!("web-{node}");
        let serve = format!("mkdir -p /www; echo hello from {node} >/www/index.html; exec httpd -f -h /www");
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": name } },
            "spec": {
                "nodeName": node, "terminationGracePeriodSeconds": 0,
                // However long the guest takes to reboot, its pod is not evicted.
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{ "name": "web", "image": BUSYBOX, "command": ["sh", "-c", serve] }],
            },
        });
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": { "name": name },
            "spec": { "selector": { "app": name }, "ports": [{ "port": 80 }] },
        });
        [pod, service]
    });
    cluster.write("pods.json", json!({ "apiVersion": "v1", "kind": "List", "items": items.concat() }).to_string());
    cluster.kubectl(&["apply", "-f", "pods.json"]).ok();
}

fn wait_for_traffic(cluster: &Lab) {
    for (client, server) in [("w1", "cp1"), ("cp1", "w1")] {
        patiently(&format!("the pod on {client} reaches the Service on {server}"), || {
            let fetch = format!("timeout 20 wget -qO- http://web-{server}.default.svc.cluster.local");
            let answer = cluster.kubectl(&["exec", &format!("web-{client}"), "--", "sh", "-c", &fetch]);
            answer.stdout == format!("hello from {server}\n")
        });
    }
}
