//! `lab_network` and `lab_machine`, through the command line.

use std::os::unix::process::CommandExt;

use kprov_lab::Network;

use crate::support::*;

const TWO_MACHINES: &str = r#"
resource "lab_network" "net" {
  name   = "test"
  domain = "lab.test"
}

resource "lab_machine" "m" {
  for_each = { a = 2, b = 3 }

  network  = lab_network.net.id
  name     = "${each.key}.lab.test"
  address  = cidrhost(lab_network.net.cidr, each.value)
  ignition = jsonencode({ ignition = { version = "3.3.0" } })
}

output "cidr" { value = lab_network.net.cidr }
output "host_key" { value = lab_machine.m["a"].host_key }
"#;

/// The same, with more arguments for the network.
fn two_machines(arguments: &str) -> String {
    TWO_MACHINES.replace("domain = \"lab.test\"", &format!("domain = \"lab.test\"\n{arguments}"))
}

#[track_caller]
fn assert_connected(lab: &Lab) {
    lab.on("a", "busybox ping -c 1 -w 20 10.77.0.3; dig +short lab.test SOA").ok().says("localhost.");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn machines_outlive_kprov_and_destroy_leaves_nothing() {
    let lab = Lab::new(Project::new(TWO_MACHINES));
    // Reading its pipes to their end would hang if a daemon held one.
    let child = lab.command(&APPLY).process_group(0).spawn().unwrap();
    let group = child.id();
    let applied = Run::from(child.wait_with_output().unwrap()).ok();
    sh(&format!("kill -s 0 -- -{group}")).fails();

    let network = lab.network();
    applied.never_says(&network.tsig.secret);
    assert_connected(&lab);
    lab.assert_no_changes();
    let key = lab.output("host_key");
    sh("ssh-keyscan -t ed25519 10.77.0.2").ok().says(key.trim());
    sh("ssh-keyscan -t ed25519 10.77.0.3").ok().says("ssh-ed25519").never_says(key.trim());

    lab.change("domain = \"lab.test\"", "domain = \"Lab.Test.\"").assert_no_changes();

    lab.destroy();
    lab.assert_no_trace_of(&network);
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn what_stopped_is_started_and_what_vanished_is_replaced() {
    let lab = Lab::new(Project::new(TWO_MACHINES));
    lab.apply();
    let (network, a, b) = (lab.network(), lab.machine("a"), lab.machine("b"));
    network.update_dns("add www.lab.test 5 A 10.77.0.9").unwrap();
    lab.on("a", "echo kept >/data").ok();

    // A machine is killed, and another loses its directory while it runs.
    sh(&format!("kill -9 {}; rm -rf '{}'", a.pid().unwrap().unwrap(), b.dir().display())).ok();
    eventually("the machine has stopped", || a.pid().unwrap().is_none());
    lab.drifts().says("lab_machine.m[\"a\"]").says("it is stopped").says("lab_machine.m[\"b\"]");
    lab.apply();
    assert_eq!((lab.machine("a").id, lab.machine("a").host_key()), (a.id.clone(), a.host_key()));
    assert_ne!(lab.machine("b").id, b.id);
    sh("ssh-keyscan -t ed25519 10.77.0.3").says(&lab.machine("b").host_key().unwrap());
    lab.assert_no_changes();

    // The network's parts are repaired with the machines left running.
    let pid = a.pid().unwrap();
    let kill = |daemon: &str| {
        let root = network.dir.join(daemon).join("runc");
        let runc = format!("runc --root '{}'", root.display());
        format!("{runc} kill $({runc} list -q) KILL; until {runc} list | grep stopped; do sleep 0.05; done")
    };
    for (damage, report) in [
        (format!("ip link delete {}", network.bridge()), "its bridge is missing"),
        ("nft flush ruleset".into(), "its firewall rules are missing"),
        (kill("named"), "its DNS server is not running"),
        (kill("haproxy"), "its load balancer is not running"),
    ] {
        sh(&damage).ok();
        lab.drifts().says(report);
        lab.apply();
        assert_connected(&lab);
    }
    assert_eq!(a.pid().unwrap(), pid);

    // The host reboots.
    lab.machines().iter().for_each(|machine| machine.stop().unwrap());
    network.stop().unwrap();
    lab.apply();
    lab.on("a", "cat /data; dig +short www.lab.test").ok().says("kept\n10.77.0.9");
    lab.assert_no_changes();

    // All the lab's files are deleted under it.
    sh(&format!("rm -rf '{}'", network.dir.display())).ok();
    lab.destroy();
    lab.assert_no_trace_of(&network);
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_killed_apply_leaves_nothing_that_the_next_run_misses() {
    let lab = Lab::new(Project::new(TWO_MACHINES));
    let kill_once = |started: &dyn Fn() -> bool| {
        let apply = lab.spawn(&APPLY);
        eventually("the apply has begun", started);
        apply.kill();
        lab.network()
    };
    let has_network = || !Network::all(lab.data_dir()).unwrap().is_empty();
    let has_machine = || !lab.machines().is_empty();

    for started in [&has_network as &dyn Fn() -> bool, &has_machine] {
        let network = kill_once(started);
        lab.destroy();
        lab.assert_no_trace_of(&network);
    }

    let network = kill_once(&has_network);
    kill_once(&has_machine);
    lab.apply();
    assert_eq!((lab.network().id, lab.machines().len()), (network.id, 2));
    assert_connected(&lab);
    lab.assert_no_changes();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn there_is_no_route_out_without_nat() {
    let lab = Lab::new(Project::new(&two_machines("nat = true")));
    sh("echo 0 >/proc/sys/net/ipv4/ip_forward").ok();
    lab.apply_fails().says("net.ipv4.ip_forward=1");

    // As on a host with Docker.
    sh("echo 1 >/proc/sys/net/ipv4/ip_forward; iptables -P FORWARD DROP").ok();
    lab.apply();
    assert_connected(&lab);

    // The world outside is a namespace that knows no route to the lab.
    let mut world = Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    let namespace = |of: &str| fs::read_link(format!("/proc/{of}/ns/net")).unwrap();
    eventually("the world has its namespace", || namespace(&world.id().to_string()) != namespace("thread-self"));
    let outside = format!("nsenter --net --target {}", world.id());
    sh(&format!(
        "ip link add uplink type veth peer name eth0 netns {}
        ip address add 192.0.2.1/24 dev uplink; ip link set uplink up
        {outside} ip address add 192.0.2.2/24 dev eth0; {outside} ip link set eth0 up",
        world.id()
    ))
    .ok();
    lab.on("a", "busybox ping -c 1 -w 20 192.0.2.2").ok();

    // Without NAT, it is out of reach even with a route back.
    lab.change("nat = true", "nat = false").apply().never_says("lab_machine");
    sh(&format!("{outside} ip route add default via 192.0.2.1")).ok();
    lab.on("a", "busybox ping -c 1 -w 1 192.0.2.2").fails();
    lab.on("a", "dig www.example.test").says("REFUSED");
    assert_connected(&lab);

    let network = lab.network();
    lab.destroy();
    lab.assert_no_trace_of(&network);
    world.wait().unwrap();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_range_is_free_and_kept() {
    let lab = Lab::new(Project::new(&two_machines("cidr = \"10.77.0.0/25\"")));
    lab.change("a = 2, b = 3", "a = 2");
    let other = lab.add_network("other.test", "10.77.0.0/24");
    other.stop().unwrap();
    sh("ip route add 10.77.1.0/24 dev lo").ok();

    lab.apply_fails().says("overlaps 10.77.0.0/24, which belongs to the lab \"test\"");
    lab.change("10.77.0.0/25", "10.77.1.0/25");
    lab.apply_fails().says("overlaps 10.77.1.0/24, which belongs to this machine's route");

    lab.change("cidr = \"10.77.1.0/25\"", "").apply();
    assert_eq!(lab.output("cidr").trim(), "10.77.2.0/24");
    other.destroy().unwrap();
    lab.assert_no_changes();
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_missing_image_fails_the_plan() {
    let project = Project::new(TWO_MACHINES);
    let empty = project.path("cache").display().to_string();
    let project = project.env("KPROV_CACHE_DIR", &empty);
    project.run(&["validate"]).ok();
    project.plan_fails().says("there is no node image").says("sudo kprov prepare-lab");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn bad_arguments_fail_the_plan() {
    let good = two_machines("cidr = \"10.77.0.0/24\"");
    let lab = Lab::new(Project::new(&good));
    lab.plan();
    let (cidr, address) = ("cidr = \"10.77.0.0/24\"", "cidrhost(lab_network.net.cidr, each.value)");
    for (from, to, error) in [
        ("10.77.0.0/24", "10.77.0.1/24", "write 10.77.0.0/24"),
        ("= \"lab.test\"", "= \"lab.test\\\"; }\"", "is not a DNS name"),
        (cidr, "api_name = \"api.elsewhere.test\"", "outside the lab's zone"),
        (cidr, "api_port = 70000", "`api_port` must be"),
        (address, "\"10.77.0.1\"", "10.77.0.2 to 10.77.0.254"),
        (address, "\"10.77.0.2/24\"", "is not an IPv4 address"),
        (address, "\"10.77.0.2\"", "lab address 10.77.0.2"),
        ("${each.key}.lab", &format!("{}.lab", "x".repeat(60)), "at most 64 characters"),
        ("3.3.0", "3.4.0", "3.0.0 to 3.3.0"),
        ("{ ignition =", "{ storage = { disks = [{ device = \"/dev/sda\" }] }, ignition =", "`storage.disks`"),
    ] {
        assert!(good.contains(from), "{from}");
        lab.write("main.tf", good.replace(from, to));
        lab.plan_fails().says(error).says("main.tf");
    }
}
