//! Lab networks and machines, driven without the planner.

use kprov_lab::{Health, Machine, MachineSpec};

use crate::support::*;

const BARE: &str = r#"{"ignition": {"version": "3.3.0"}}"#;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_machine_boots_from_ignition_and_keeps_its_disk() {
    let lab = network();
    let key = lab.path("key").display().to_string();
    let ignition = json!({
        "ignition": { "version": "3.3.0" },
        "passwd": { "users": [{ "name": "core", "sshAuthorizedKeys": [lab.read("key.pub").trim()] }] },
        "storage": { "files": [
            { "path": "/opt/bin/count", "mode": 0o755, "contents": { "source": "data:,%23!/bin/sh%0Aecho%20boot%3E%3E/boots" } },
        ] },
        "systemd": { "units": [{
            "name": "count.service",
            "enabled": true,
            "contents": "[Service]\nType=oneshot\nExecStart=/opt/bin/count\n[Install]\nWantedBy=multi-user.target\n",
        }] },
    });
    let machine = lab.add_machine("one.lab.test", "10.77.0.2", &ignition.to_string());
    lab.network().update_dns("add www.lab.test 5 A 10.77.0.9").unwrap();
    lab.write("known_hosts", format!("10.77.0.2 {}\n", machine.host_key().unwrap()));
    let ssh = |command: &str| {
        let options = format!("-F none -o BatchMode=yes -o UserKnownHostsFile='{}'", lab.path("known_hosts").display());
        let run = sh(&format!("ssh {options} -i '{key}' core@10.77.0.2 '{command}'")).ok();
        assert_eq!(run.stderr, "");
        run.stdout
    };
    assert_eq!(ssh("sudo systemctl is-system-running --wait; hostname; cat /boots"), "running\none.lab.test\nboot\n");
    assert!(ssh("getent hosts www").starts_with("10.77.0.9 "));

    // The host's kernel is out of its reach.
    lab.on("one", "test ! -w /proc/sys/vm/swappiness; test ! -w /sys/kernel; test -w /proc/sys/net/ipv4/ip_forward")
        .ok();

    machine.stop().unwrap();
    lab.network().stop().unwrap();
    assert_eq!(machine.health().unwrap(), Health::Broken("it is stopped".into()));
    lab.network().start().unwrap();
    machine.boot().unwrap();
    assert_eq!(ssh("sudo systemctl is-system-running --wait; cat /boots"), "running\nboot\nboot\n");
    assert!(ssh("getent hosts www").starts_with("10.77.0.9 "));

    // A bridge with no machine on it has no carrier, and its zone must still be served.
    machine.destroy().unwrap();
    lab.network().update_dns("delete www.lab.test").unwrap();
    let network = lab.network();
    network.destroy().unwrap();
    lab.assert_no_trace_of(&network);
}

/// A block device of the host's, which holds a scratch file.
struct LoopDevice(String);

impl Drop for LoopDevice {
    fn drop(&mut self) {
        sh(&format!("losetup --detach {}", self.0));
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_machine_and_its_privileged_containers_get_none_of_the_hosts_devices() {
    let lab = network();
    lab.write("disk", "the host's data".repeat(1000));
    let disk =
        LoopDevice(sh(&format!("losetup --find --show '{}'", lab.path("disk").display())).ok().stdout.trim().into());
    sh(&format!("head -c 15 {}", disk.0)).ok().says("the host's data");
    let numbers = sh(&format!("stat -c '%Hr %Lr' {}", disk.0)).ok().stdout.trim().to_owned();
    lab.add_machine("one", "10.77.0.2", BARE);

    let listings = "find /dev -type b; lsblk --noheadings; cat /proc/partitions /proc/diskstats
        find /sys/block /sys/class /sys/dev /sys/devices \\( -path '*/block/*' -o -path '*/watchdog/*' \\) -print";
    assert_eq!(lab.on("one", listings).ok().stdout, "");
    let characters = lab.on("one", "find /dev -type c | sort | xargs").ok().stdout;
    assert_eq!(characters, "/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero\n");

    // `test` asks the kernel without opening the device, which would start a watchdog.
    let allowed = "for device in 'null 1 3' 'mem 1 1' 'kmsg 1 11' 'tty1 4 1' 'watchdog 10 130' 'kvm 10 232' \
            'loop-control 10 237' 'sg0 21 0' 'watchdog0 247 0' 'nvme0 511 0'; do
            set -- $device; mknod /dev/try c $2 $3; [ ! -r /dev/try ] && [ ! -w /dev/try ] || echo $1; rm /dev/try
        done";
    assert_eq!(lab.on("one", allowed).ok().stdout, "null\n");

    let open = format!("mknod /dev/disk b {numbers} && echo made; head -c 15 /dev/disk || echo x >/dev/disk");
    lab.on("one", "systemctl start containerd").ok();
    let in_container = |flags| format!("ctr -n k8s.io run --rm {flags} localhost/busybox:lab try sh -c '{open}'");
    for script in [in_container(""), in_container("--privileged"), open.clone()] {
        let run = lab.on("one", &script).says("made").says("Operation not permitted").never_says("the host's data");
        assert_ne!(run.code, Some(0));
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_failed_ignition_shows_its_log_and_leaves_nothing() {
    let lab = network();
    let file = json!({ "path": "/etc/passwd", "contents": { "source": "data:,x" } });
    let ignition = json!({ "ignition": { "version": "3.3.0" }, "storage": { "files": [file] } }).to_string();
    let spec = MachineSpec { name: "one".into(), address: [10, 77, 0, 2].into(), ignition };
    let error = Machine::create(&lab.network(), &spec).err().unwrap().to_string();
    assert!(error.contains("the machine one stopped while starting") && error.contains("/etc/passwd"), "{error}");
    assert!(lab.machines().is_empty());
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn the_load_balancer_follows_dns_and_health() {
    let lab = network();
    for (name, address) in [("a", "10.77.0.2"), ("b", "10.77.0.3")] {
        lab.add_machine(name, address, BARE);
        let server = format!(
            "cd /root
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api -keyout key -out cert
            echo {name} >readyz
            systemd-run --unit api --same-dir openssl s_server -quiet -WWW -accept 6443 -key key -cert cert"
        );
        lab.on(name, &server).ok();
    }
    let answers_from = |expected: &str| {
        eventually(&format!("the answers are {expected:?}"), || {
            let get = "curl --silent --insecure --noproxy '*' --max-time 5 https://10.77.0.1:6443/readyz || echo none";
            sh(&format!("for _ in 1 2 3 4; do {get}; done | sort -u | xargs")).stdout.trim() == expected
        });
    };
    lab.network().update_dns("add api.lab.test 5 A 10.77.0.2").unwrap();
    answers_from("a");
    lab.network().update_dns("add api.lab.test 5 A 10.77.0.3").unwrap();
    answers_from("a b");
    lab.network().update_dns("delete api.lab.test A 10.77.0.2").unwrap();
    answers_from("b");
    lab.network().update_dns("add api.lab.test 5 A 10.77.0.2").unwrap();
    answers_from("a b");
    lab.machine("b").stop().unwrap();
    answers_from("a");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_kubelet_runs_a_pod_from_the_images_on_the_machine() {
    let lab = network();
    let machine = lab.add_machine("one", "10.77.0.2", BARE);
    let root = format!("/proc/{}/root", machine.pid().unwrap().unwrap());
    fs::copy(cached_binary("kubelet", KUBERNETES), format!("{root}/opt/bin/kubelet")).unwrap();
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "staticPodPath": "/root/pod.json", "cgroupDriver": "systemd",
        "authentication": { "webhook": { "enabled": false } }, "authorization": { "mode": "AlwaysAllow" },
        "failSwapOn": false, "evictionHard": { "nodefs.available": "0%" },
    });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "web" }, "spec": { "containers": [
        { "name": "web", "image": "localhost/busybox:lab", "command": ["httpd", "-f", "-h", "/etc"] },
        { "name": "dns", "image": "localhost/coredns:lab", "securityContext": { "privileged": true } },
    ] } });
    let cni = json!({
        "cniVersion": "0.4.0", "name": "pods", "type": "bridge", "isGateway": true,
        "ipam": { "type": "host-local", "subnet": "10.200.0.0/30" },
    });
    for (path, json) in [("root/kubelet.json", kubelet), ("root/pod.json", pod), ("etc/cni/net.d/10.conf", cni)] {
        fs::write(format!("{root}/{path}"), json.to_string()).unwrap();
    }
    let script = "systemctl start containerd; systemd-run --unit kubelet /opt/bin/kubelet --config /root/kubelet.json";
    lab.on("one", script).ok();
    eventually("both of the pod's containers answer", || {
        lab.on("one", "systemctl is-active kubelet").ok();
        lab.on("one", "curl -fsm 2 http://10.200.0.2/passwd; dig +tries=1 +time=1 @10.200.0.2 example.test").code
            == Some(0)
    });

    let network = lab.network();
    network.destroy().unwrap();
    lab.assert_no_trace_of(&network);
}
