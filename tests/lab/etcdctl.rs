//! `kprov etcdctl`, against real members.

use crate::support::*;

const PROGRAM: &str = r#"
    data "release_binary" "etcdctl" {
      name    = "etcdctl"
      version = "3.5.16"
    }
    resource "host_file" "etcdctl" {
      for_each = local.members
      host     = ssh_host.this[each.key].id
      path     = "/opt/bin/etcdctl"
      source   = data.release_binary.etcdctl.path
      mode     = "0755"
    }"#;

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn it_runs_on_the_best_member_that_is_left() {
    let etcd = Etcd::configure(&[1, 2, 3]);
    etcd.write("etcdctl.tf", PROGRAM);
    etcd.apply();
    let on = |flags: &[&str], arguments: &[&str]| etcd.run(&[&["etcdctl"], flags, &["--"], arguments].concat());
    let ctl = |arguments: &[&str]| on(&[], arguments);

    let text = "it's \"$(id)\" `id` * \\ ;\n-node é";
    assert_eq!(ctl(&["put", "a b", text]).ok().stdout, "OK\n");
    assert_eq!(ctl(&["get", "a b", "--print-value-only"]).ok().stdout, format!("{text}\n"));
    let mut put = etcd.command(&["etcdctl", "--", "put", "piped"]).stdin(Stdio::piped()).spawn().unwrap();
    put.stdin.take().unwrap().write_all(b"through").unwrap();
    Run::from(put.wait_with_output().unwrap()).ok();
    assert_eq!(ctl(&["get", "piped", "--print-value-only"]).ok().stdout, "through\n");
    assert_eq!(ctl(&["get"]).exits(128).says("get command needs one argument").stdout, "");

    on(&["-node", "e3"], &["endpoint", "status"]).ok().says("https://10.77.0.13:2379").says("Running etcdctl on e3.");
    on(&["-node=e2.etcd.test"], &["endpoint", "status"]).ok().says("https://10.77.0.12:2379");
    on(&["-node=e4"], &["version"]).fails().says("the members are e1, e2, e3");
    on(&["-cluster=other"], &["version"]).fails().says("there is no cluster named `other`");
    let listed = ctl(&["--endpoints", "https://10.77.0.13:2379", "endpoint", "status"]).ok().stdout;
    assert!(listed.starts_with("https://10.77.0.13:2379") && listed.lines().count() == 1, "{listed}");

    etcd.on("e1", "iptables -A INPUT -j DROP").ok();
    eventually("the other two have a leader", || on(&["-node=e2"], &["get", "piped"]).code == Some(0));
    ctl(&["get", "piped"]).ok().says("through").never_says("on e1").never_says("warning");

    etcd.on("e2", "systemctl stop etcd").ok();
    let run = ctl(&["endpoint", "status"]).ok().says("https://10.77.0.13:2379").says("no member of etcd is healthy");
    run.says("e2: its host is up, but etcd does not answer").says("e3: it answers, but has no quorum");

    etcd.on("e1", "iptables -F INPUT").ok();
    for member in ["e1", "e2", "e3"] {
        etcd.on(member, "rm /opt/bin/etcdctl").ok();
    }
    ctl(&["version"]).fails().says("cannot run on any member").says("e3: its host has no etcdctl");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn of_several_clusters_none_is_guessed() {
    let etcd = Etcd::configure(&[1]);
    etcd.write("etcdctl.tf", PROGRAM);
    let other = r#"
        resource "etcd_cluster" "other" {
          name        = "other"
          members     = { o1 = "https://10.77.0.11:3380" }
          ca_cert_pem = tls_self_signed_cert.ca.cert_pem
          ca_key_pem  = tls_private_key.this["ca"].private_key_pem
        }
        resource "etcd_join" "other" {
          cluster    = etcd_cluster.other.id
          host       = ssh_host.this["e1"].id
          name       = "o1"
          peer_url   = "https://10.77.0.11:3380"
          client_url = "https://10.77.0.11:3379"
          data_dir   = "/var/lib/other"
          service    = "other.service"
        }"#;
    etcd.apply();
    etcd.write("other.tf", other);
    etcd.try_apply(&["-target=etcd_join.other"]).ok();
    etcd.run(&["etcdctl", "--", "put", "a", "b"]).fails().says("several clusters").says("-cluster NAME");
    etcd.run(&["etcdctl", "-node=e1", "--", "put", "a", "b"]).ok();
    etcd.run(&["etcdctl", "-cluster=other", "--", "get", "a"]).fails().says("o1: the state has no other.service");
}
