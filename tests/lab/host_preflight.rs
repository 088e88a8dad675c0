//! What `kprov/hosts` refuses, on new hosts and in upgrades.

use crate::host_stock::{add_parts, cluster, only, set};
use crate::support::*;

const PROGRAMS: &[&str] = &["host_file.program"];

/// Shows the machine the cgroup version, whichever the machine that runs it has.
fn show_cgroups(lab: &Lab, machine: &str, version: u8) {
    let marker = if version == 2 { "touch /sys/fs/cgroup/cgroup.controllers" } else { "" };
    // Only SSH sessions see it, since systemd needs the real ones.
    let unit = format!(
        "mkdir -p /run/systemd/system/ssh.service.d
        printf '[Service]\\nExecStart=\\nExecStart=/usr/bin/unshare -m /bin/sh /run/sshd.sh\\n' >/run/systemd/system/ssh.service.d/z.conf
        printf '%s\\n' 'mount -t tmpfs none /sys/fs/cgroup' '{marker}' 'exec /usr/sbin/sshd -D' >/run/sshd.sh
        systemctl daemon-reload; systemctl restart ssh"
    );
    lab.on(machine, &unit).ok();
}

fn codes(run: &Run) -> Vec<&str> {
    run.stderr.lines().filter_map(|line| Some(line.split_once(" [host-")?.1.split_once(']')?.0)).collect()
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn what_cannot_be_mended_is_refused_and_what_is_harmless_is_not() {
    let lab = cluster();
    lab.change("1.34.3", "1.35.0");
    let harmless = r"mkdir -p /etc/systemd/system/kubelet.service.d /usr/lib/systemd/system/kubelet.service.d
        cd /etc/systemd/system/kubelet.service.d; printf '[Service]\nExecStartPre=/bin/true\n#ExecStart=\n' >proxy.conf
        ln -s /dev/null 20-masked.conf; echo ExecStart= >/usr/lib/systemd/system/kubelet.service.d/20-masked.conf
        cd /etc/cni/net.d; touch 87-podman.conflist 05-cilium.conflist.bak";
    lab.on("one", harmless).ok();
    // A kernel with its modules on disk, of which veth is turned off and xt_statistic was never built.
    let harmful = r"touch /etc/cni/net.d/10-calico.conflist
        printf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n' >/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
        mkdir -p /lib/modules/$(uname -r)/kernel /etc/modprobe.d; cd /lib/modules/$(uname -r); : >/run/empty
        for name in veth bridge br_netfilter nf_conntrack nf_nat nft_compat nft_chain_nat xt_comment xt_conntrack; do
            touch kernel/$name.ko.xz; echo kernel/$name.ko.xz: >>modules.dep
        done
        echo 'install veth /bin/false' >/etc/modprobe.d/hardening.conf
        [ ! -e /proc/config.gz ] || mount --bind /run/empty /proc/config.gz
        mount -t tmpfs none /sys/module; mv /usr/bin/apt-get /usr/bin/tar /root";
    lab.on("one", harmful).ok();
    show_cgroups(&lab, "one", 1);
    let run =
        only(&lab, "apply", PROGRAMS).fails().says("cannot load xt_statistic, veth:").says("lacks modprobe, tar,");
    assert_eq!(codes(&run), ["cgroup", "kernel", "programs", "cni", "drop-in"], "{}", run.text());
    run.says("10-calico.conflist").says("10-kubeadm.conf");
    lab.on("one", "test ! -e /opt/kprov").ok();

    lab.on("one", "mv /root/apt-get /usr/bin; rm /etc/modprobe.d/*; echo kernel/xt_statistic.ko >/lib/modules/$(uname -r)/modules.builtin").ok();
    set(&lab, "kubelet_config = { failCgroupV1 = false }\npod_network = \"none\"");
    assert_eq!(codes(&only(&lab, "apply", PROGRAMS).fails()), ["drop-in"]);
    lab.change(r#""none""#, r#""flannel""#);
    let run = only(&lab, "apply", PROGRAMS).fails().says("cannot load vxlan:");
    assert_eq!(codes(&run), ["kernel", "cni", "cni", "drop-in"]);
    lab.change(r#""host-cpus""#, r#""host-cpus", "host-kernel", "host-cni", "host-drop-in""#);
    only(&lab, "apply", PROGRAMS).ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn an_upgrade_that_the_last_worker_cannot_take_changes_no_node() {
    let lab = cluster();
    boot(&lab, "two", 3);
    let edited = "nodes = {\ntwo = { roles = [\"worker\"], fqdn = \"two.lab.test\", address = \"10.77.0.3\" }";
    lab.change("nodes = {", edited);
    show_cgroups(&lab, "one", 2);
    show_cgroups(&lab, "two", 1);
    only(&lab, "apply", PROGRAMS).ok();

    lab.change("1.34.3", "1.35.0");
    for program in ["etcd", "kube-apiserver", "kubelet"] {
        lab.write(&format!("programs/{program}"), "newer");
    }
    let moved = |machine| lab.on(machine, "grep -lx newer /opt/kprov/bin/* | xargs").ok().stdout;
    for _ in 0..2 {
        only(&lab, "apply", PROGRAMS).fails().says("two.lab.test failed its preflight").says("[host-cgroup]");
        assert_eq!([moved("one"), moved("two")], ["\n", "\n"]);
    }
    show_cgroups(&lab, "two", 2);
    lab.on("two", "touch /etc/cni/net.d/00-other.conf").ok();
    assert_eq!(codes(&only(&lab, "apply", PROGRAMS).fails()), ["cni"]);
    assert_eq!(moved("one"), "\n");

    lab.on("two", "rm /etc/cni/net.d/00-other.conf").ok();
    only(&lab, "apply", PROGRAMS).ok();
    assert_eq!(moved("two"), "/opt/kprov/bin/kubelet\n");
    lab.run(&["drift"]).ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_host_that_alone_knows_its_name_does_not_resolve_it() {
    let main_tf = r#"
        resource "host_preflight" "own" {
          host     = local.one
          resolves = ["one.lab.test"]
        }
        resource "gate_dns" "own" {
          host    = local.one
          name    = "one.lab.test"
          timeout = "1s"
        }
        "#;
    let lab = one_host(main_tf);
    let refused = || lab.apply_fails().says("cannot resolve one.lab.test").says("has no A record");
    lab.on("one", "echo 127.0.1.1 one.lab.test one >>/etc/hosts; getent hosts one.lab.test").ok();
    refused();
    add_parts(&lab, &["myhostname"]);
    let synthesize = "echo 127.0.0.1 localhost >/etc/hosts; echo 'hosts: files myhostname dns' >/etc/nsswitch.conf";
    lab.on("one", &format!("{synthesize}; getent hosts one.lab.test")).ok();
    refused();
    let stub = "useradd --system systemd-resolve; systemctl daemon-reload; systemctl reload dbus
        printf '[Resolve]\\nDNS=10.77.0.1\\nCache=no\\n' >/etc/systemd/resolved.conf; echo nameserver 127.0.0.53 >/etc/resolv.conf
        systemctl start systemd-resolved; getent -s dns hosts one.lab.test";
    add_parts(&lab, &["resolved"]);
    lab.on("one", stub).ok();
    refused();

    lab.on("one", "echo 10.77.0.2 one.lab.test >>/etc/hosts").ok();
    lab.apply();
    lab.on("one", "echo 127.0.1.1 one.lab.test >/etc/hosts").ok();
    lab.drifts().says("has no A record");
    lab.network().update_dns("add one.lab.test 5 A 10.77.0.2").unwrap();
    lab.change("timeout", "values = [\"10.77.0.2\"]\ntimeout").apply();
}
