//! Real firewalld and ufw on a node, and the traffic that they let through.

use crate::host_stock::{add_parts, cluster, only, set};
use crate::support::*;

const STEP: &[&str] = &["host_command.firewall"];

/// A pod at 10.244.0.2 on `one`, and listeners there, on `one` and on `two`.
fn add_listeners(lab: &Lab) {
    only(lab, "apply", &["host_preflight.node"]).ok();
    let listen =
        |prefix: &str, port| format!("systemd-run -q {prefix} socat TCP-LISTEN:{port},fork,reuseaddr EXEC:true\n");
    let pod = "ip netns add pod; ip link add cni0 type veth peer eth0 netns pod; ip address add 10.244.0.1/24 dev cni0
        ip link set cni0 up; ip -n pod address add 10.244.0.2/24 dev eth0; ip -n pod link set eth0 up
        ip -n pod route add default via 10.244.0.1\n";
    let own: String = [2380, 6443, 10250, 30080, 7000, 9000].map(|port| listen("", port)).concat();
    lab.on("one", &format!("{pod}{own}{}", listen("ip netns exec pod", 80))).ok();
    boot(lab, "two", 3);
    lab.on("two", &format!("ip route add 10.244.0.0/24 via 10.77.0.2; {}", listen("", 80))).ok();
}

/// Where `two` and then the pod can connect to.
fn reachable(lab: &Lab) -> String {
    let attempt = |machine, prefix: &str, targets: &str| {
        let connect = format!("{prefix} socat -u /dev/null TCP:$to,connect-timeout=2 2>/dev/null");
        lab.on(machine, &format!("for to in {targets}; do ({connect} && echo $to) & done | sort | xargs")).ok().stdout
    };
    let ports = [2380, 6443, 10250, 30080, 7000, 9000].map(|port| format!("10.77.0.2:{port}")).join(" ");
    let from_pod = attempt("one", "ip netns exec pod", "10.77.0.2:9000 10.77.0.3:80");
    format!("{} | {}", attempt("two", "", &format!("{ports} 10.244.0.2:80")).trim(), from_pod.trim())
}

/// The user has opened 7000, and nobody 9000.
const SHUT: &str = "10.77.0.2:7000 | ";
const OPEN: &str = "10.244.0.2:80 10.77.0.2:10250 10.77.0.2:2380 10.77.0.2:30080 10.77.0.2:6443 10.77.0.2:7000 | 10.77.0.2:9000 10.77.0.3:80";

fn firewalld(part: &str) {
    let lab = cluster();
    add_listeners(&lab);
    add_parts(&lab, &["python", part]);
    only(&lab, "apply", STEP).ok();
    let start = "test ! -e /etc/firewalld/services/kprov.xml; systemctl daemon-reload; systemctl reload dbus
        systemctl start firewalld; firewall-cmd --permanent --zone=trusted --add-source=10.96.0.0/16
        firewall-cmd --add-rich-rule='rule port port=7000 protocol=tcp accept'";
    lab.on("one", start).ok();
    assert_eq!(reachable(&lab), SHUT);

    only(&lab, "plan", STEP).exits(2).says("host_command.firewall");
    let host_port = "CNI-DN-1 -p tcp --dport 81 -j DNAT --to 10.244.0.2:80";
    lab.on("one", &format!("iptables -t nat -N CNI-DN-1; iptables -t nat -A {host_port}")).ok();
    only(&lab, "apply", STEP).ok();
    lab.on("one", &format!("iptables -t nat -C {host_port}; iptables -t nat -F CNI-DN-1")).ok();
    assert_eq!(reachable(&lab), OPEN, "the user's rule, which was never made permanent, is kept too");
    lab.on("one", "systemctl restart firewalld; firewall-cmd --reload; firewall-cmd --add-port=7000/tcp").ok();
    assert_eq!(reachable(&lab), OPEN);
    only(&lab, "plan", STEP).exits(0);
    lab.on("one", "firewall-cmd --remove-service=kprov").ok();
    only(&lab, "plan", STEP).exits(2);

    lab.change("10.244.0.0/16", "10.42.0.0/16");
    set(&lab, r#"pod_network = "flannel""#);
    only(&lab, "apply", STEP).ok();
    lab.on("one", "nft list ruleset").ok().says("10.42.0.0/16").says("udp dport 8472").never_says("10.244.");

    only(&lab, "destroy", STEP).ok();
    assert_eq!(reachable(&lab), SHUT);
    let left = "nft list ruleset; cat /etc/firewalld/*/*.xml; firewall-cmd --check-config";
    lab.on("one", left).ok().never_says("kprov").says(r#"<source address="10.96.0.0/16"/>"#);
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn firewalld_1_lets_the_cluster_through_until_destroy() {
    firewalld("firewalld-1");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn firewalld_2_lets_the_cluster_through_until_destroy() {
    firewalld("firewalld-2");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn ufw_lets_the_cluster_through_and_keeps_the_users_rules() {
    let lab = cluster();
    add_listeners(&lab);
    add_parts(&lab, &["python", "ufw"]);
    // A lab machine may not touch the kernel's modules or settings.
    let start =
        "cp /usr/share/ufw/iptables/*.rules /usr/share/ufw/ufw.conf /etc/ufw; sed -i /^IPT_SYSCTL/d /etc/default/ufw
        ufw allow 22/tcp; ufw allow 7000/tcp; ufw allow 2379/tcp comment mine; ufw deny 6443/tcp; ufw --force enable";
    lab.on("one", start).ok();
    assert_eq!(reachable(&lab), SHUT);
    only(&lab, "apply", STEP).fails().says("deny 6443/tcp");
    lab.on("one", "ufw delete deny 6443/tcp").ok();
    only(&lab, "apply", STEP).ok();
    lab.on("one", "ufw reload").ok();
    assert_eq!(reachable(&lab), OPEN);
    only(&lab, "plan", STEP).exits(0);

    lab.change("10.244.0.0/16", "10.42.0.0/16");
    only(&lab, "apply", STEP).ok();
    lab.on("one", "iptables -S").ok().says("10.42.0.0/16").never_says("10.244.");
    only(&lab, "destroy", STEP).ok();
    let left = lab.on("one", "ufw show added | grep ^ufw").ok().stdout;
    assert_eq!(left, "ufw allow 22/tcp\nufw allow 7000/tcp\nufw allow 2379/tcp comment 'mine'\n");
}
