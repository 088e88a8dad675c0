//! Hosts as they come: the steps that `kprov/hosts` takes on them before it starts anything.

use crate::support::*;

const SETTINGS: &str = r#"
  api_name = "one.lab.test"
  binaries = { directory = "programs" }
  ssh      = { user = "core", private_key = file("key") }
  pod_cidr = "10.244.0.0/16"
  waive    = ["host-cpus"]

  nodes = {
    one = { roles = ["etcd", "controller", "worker"], fqdn = "one.lab.test", address = "10.77.0.2" }
  }"#;

/// The machine `one`, and a cluster on it of which tests apply only parts. So its programs never run, and are empty.
pub fn cluster() -> Lab {
    let lab = one_machine();
    lab.network().update_dns("add one.lab.test 5 A 10.77.0.2").unwrap();
    let programs = "etcd etcdctl etcdutl kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy \
                    containerd runc cni-plugins";
    programs.split(' ').for_each(|name| lab.write(&format!("programs/{name}"), ""));
    lab.write("main.tf", cluster_call("hosts", "stock", "lab.test", SETTINGS));
    lab
}

/// Adds an argument to the cluster's module.
pub fn set(lab: &Lab, argument: &str) {
    lab.change("  nodes = {", &format!("  {argument}\n  nodes = {{"));
}

/// Runs `apply`, `plan` or `destroy` for some of the cluster's resources.
pub fn only(lab: &Lab, verb: &str, resources: &[&str]) -> Run {
    let targets: Vec<_> =
        resources.iter().map(|name| format!("-target=module.cluster.module.kubernetes.{name}")).collect();
    let manner = if verb == "plan" { "-detailed-exitcode" } else { "-auto-approve" };
    lab.run(&[verb, manner, "-full"].into_iter().chain(targets.iter().map(String::as_str)).collect::<Vec<_>>())
}

/// Unpacks archives of `tests/hosts/prepare` over the root of the machine `one`.
pub fn add_parts(lab: &Lab, names: &[&str]) {
    let prepare = checkout().join("tests/hosts/prepare");
    let parts = Run::from(Command::new(prepare).output().unwrap()).ok().stdout;
    for name in names {
        let archive = File::open(Path::new(parts.trim()).join(format!("{name}.tar"))).unwrap();
        let mut tar = lab.machine("one").exec("tar");
        Run::from(tar.args(["-x", "--keep-directory-symlink", "-C", "/"]).stdin(archive).output().unwrap()).ok();
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn missing_programs_are_installed_whatever_state_apt_is_in() {
    const STEP: &[&str] = &["host_command.packages"];
    let lab = cluster();
    set(&lab, r#"extra_flags = { kube-proxy = { proxy-mode = "nftables" } }"#);
    add_parts(&lab, &["repository"]);
    lab.on("one", "dpkg --purge --force-depends iptables nftables; rm -rf /etc/apt/sources.list.d/*").ok();
    lab.on("one", "echo 'deb [trusted=yes] file:/srv/absent ./' >/etc/apt/sources.list").ok();
    only(&lab, "plan", STEP).exits(2).says("install-programs apply").says("iptables");
    only(&lab, "apply", STEP).fails().says("apt could not install iptables nftables");

    // No lists, one repository of two that is broken, and another apt at work.
    let busy = "echo 'deb [trusted=yes] file:/srv/repository ./' >>/etc/apt/sources.list
        systemd-run --unit=other-apt apt-get -o 'APT::Update::Pre-Invoke::=touch /run/locked; sleep 600' update
        until [ -e /run/locked ]; do sleep 0.1; done";
    lab.on("one", busy).ok();
    let apply =
        lab.spawn(&["apply", "-auto-approve", "-target=module.cluster.module.kubernetes.host_command.packages"]);
    eventually("the step waits for the lock", || lab.on("one", "pgrep -xf 'sleep 1' || :").ok().stdout.contains('\n'));
    lab.on("one", "systemctl stop other-apt").ok();
    apply.wait().ok();
    lab.on("one", "iptables -S; nft list ruleset; [ \"$(systemctl is-active nftables)\" = inactive ]").ok();
    only(&lab, "plan", STEP).exits(0);

    // The package is installed, but its program is gone, and the lists name a file that has since been replaced.
    let damage = "rm /usr/sbin/nft; cd /srv/repository; mv nftables_*.deb newer.deb
        sed -i 's,^Filename: ./nftables_.*,Filename: ./newer.deb,' Packages
        for list in /var/lib/apt/lists/*Packages; do [ ! -L $list ] || { sed s/newer/older/ Packages >$list.old; mv $list.old $list; }; done";
    lab.on("one", damage).ok();
    only(&lab, "plan", STEP).exits(2).says("host_command.packages");
    only(&lab, "apply", STEP).ok();
    lab.on("one", "nft list ruleset").ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn files_services_and_checks_work_with_uutils_and_sudo_rs() {
    let main_tf = r#"
        resource "host_preflight" "one" {
          host            = local.one
          disk_mib        = 1
          resolves        = ["localhost"]
          absent_paths    = ["/var/lib/absent/deeper", "/etc/passwd/below"]
          kernel_features = ["veth", "overlay"]
          cni_config      = "/etc/cni/net.d/10-kprov.conflist"
          units           = ["kubelet.service"]
        }
        resource "host_file" "large" {
          host    = local.one
          path    = "/srv/new/large"
          source  = "large"
          mode    = "0640"
          group   = "core"
        }
        resource "host_command" "once" {
          host            = local.one
          command         = "mkdir -p /srv/data/mounted; echo >/srv/done"
          check           = "test -e /srv/done"
          destroy_command = "rm /srv/done"
        }
        resource "host_service" "idle" {
          host            = local.one
          name            = "idle"
          unit            = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
          files           = ["/srv/new/large"]
          wipe_on_destroy = ["/srv/data", "/srv/never/made"]
        }
        "#;
    let lab = one_host(main_tf);
    lab.write("large", "0123456789".repeat(200_000));
    add_parts(&lab, &["sudo-rs"]);
    let run = lab.on("one", "chmod 4755 /usr/bin/sudo-rs; ln -sf sudo-rs /usr/bin/sudo; sudo --version 2>&1").ok();
    run.says("sudo-rs");

    for part in ["uutils-older", "uutils-newer"] {
        add_parts(&lab, &[part]);
        lab.on("one", "cat /usr/bin/stat; stat -c %n /").ok().says(part);
        lab.apply();
        lab.on("one", "stat -c '%a %G %s' /srv/new/large; systemctl is-active idle").ok().says("640 core 2000000");
        lab.assert_no_changes();
        lab.on("one", "rm -r /srv/new").ok();
        lab.drifts().says("host_file.large").never_says("os error");
        lab.apply();

        lab.on("one", "mount -t tmpfs volume /srv/data/mounted; echo precious >/srv/data/mounted/file").ok();
        lab.run(&["destroy", "-auto-approve"]).fails().says("/srv/data");
        lab.on("one", "cat /srv/data/mounted/file; umount /srv/data/mounted").ok().says("precious");
        lab.destroy();
        assert_eq!(lab.on("one", "find /srv -mindepth 1").ok().stdout, "/srv/new\n");
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_path_that_cannot_be_looked_for_is_not_taken_for_gone() {
    let lab = one_host(
        "resource \"host_file\" \"own\" {\nhost = local.one\npath = \"/home/core/a/b/file\"\ncontent = \"\"\n}",
    );
    lab.edit("host.tf", "private_key", "sudo = false\nprivate_key");
    lab.apply();
    lab.on("one", "chmod 0 /home/core/a").ok();
    lab.run(&["plan"]).says("/home/core/a/ may not be searched").never_says("1 to add");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn pod_routes_follow_new_ranges_and_a_reset_leaves_only_what_was_there() {
    let lab = cluster();
    only(&lab, "apply", &["host_file.script"]).ok();
    let survey = || {
        let script =
            "iptables-save | grep '^-A\\|^:[^ ]* -' | sort; ip -4 route; ip netns; cat /proc/sys/net/ipv4/ip_forward";
        lab.on("one", script).ok().stdout
    };
    lab.on("one", "echo 0 >/proc/sys/net/ipv4/ip_forward; iptables -N THEIRS; iptables -A FORWARD -j THEIRS").ok();
    let before = survey();
    let sync = |pods: &str, own: &str, routes: &str| {
        let variables = format!("ROUTES=/run/routes POD_CIDR={pods} OWN_RANGE={own}");
        lab.on("one", &format!("printf '{routes}' >/run/routes; {variables} /opt/kprov/bin/pod-routes once")).ok();
        survey()
    };
    let bridge = "/opt/kprov/bin/prepare-node; ip link add cni0 type bridge; ip address add 10.244.0.1/24 dev cni0
        ip netns add cni-pod; ip link add pod type veth peer eth0 netns cni-pod; ip -n cni-pod link set eth0 up
        ip link set pod master cni0 up; ip link set cni0 up
        ip route add 10.244.1.0/24 via 10.77.0.3 proto 107; ip route add 10.244.9.0/24 via 10.77.0.9 proto 107";
    lab.on("one", bridge).ok();
    let (own_route, routes) = ("10.244.0.0/24 dev cni0", r"10.244.0.0/24 10.77.0.2\n10.244.1.0/24 10.77.0.3\n");
    let first = sync("10.244.0.0/16", "10.244.0.0/24", routes);
    assert!(first.matches("10.244.1.0/24 via 10.77.0.3").count() == 1 && !first.contains("10.244.9."), "{first}");

    // A watcher that still has another range as its own reads the new file.
    assert!(sync("10.244.0.0/16", "10.244.7.0/24", routes).contains(own_route));
    assert_eq!(sync("10.244.0.0/16", "10.244.0.0/24", routes), first);
    lab.on("one", &format!("ip route delete {own_route}")).ok();
    assert!(sync("10.244.0.0/16", "10.244.0.0/24", routes).contains(own_route));

    lab.on("one", "ip link delete pod").ok();
    let moved = sync("10.42.0.0/16", "10.42.0.0/24", r"10.42.1.0/24 10.77.0.3\n");
    assert!(!moved.contains("10.244.") && moved.matches("kprov-pods").count() == 3, "{moved}");

    // What the kubelet, kube-proxy, flannel and the portmap plugin write.
    let rules = r#"iptables -N KUBE-FIREWALL; iptables -A INPUT -j KUBE-FIREWALL; iptables -A KUBE-FIREWALL -d 127.0.0.0/8 ! -i lo -j DROP
        iptables -t mangle -N KUBE-IPTABLES-HINT; iptables -N FLANNEL-FWD
        iptables -A FORWARD -m comment --comment 'flanneld forward' -j FLANNEL-FWD
        iptables -t nat -N CNI-HOSTPORT-DNAT; iptables -t nat -N CNI-DN-1; iptables -t nat -A PREROUTING -j CNI-HOSTPORT-DNAT
        iptables -t nat -A CNI-HOSTPORT-DNAT -m comment --comment 'dnat name: "kprov" id: "1"' -j CNI-DN-1"#;
    let held = "ip netns add cni-held; exec 9</run/netns/cni-held
        ip link add held type veth peer eth0 netns cni-held; ip link set held master cni0";
    let reset = "/opt/kprov/bin/reset-node; /opt/kprov/bin/reset-node; ip -brief link";
    lab.on("one", &format!("{rules}\n{held}\n{reset}")).ok().says("eth0").never_says("held");
    assert_eq!(survey(), before);
}
