//! A host that is removed while it cannot be reached.

use crate::support::*;

const NODES: &str = r#"
    variable "nodes" { default = { one = "10.77.0.2" } }
    variable "generation" { default = "first" }

    resource "tls_signer" "ca" {
      name            = "root"
      public_pem      = file("ca.crt")
      private_key_pem = file("ca.key")
    }
    resource "ssh_host" "node" {
      for_each    = var.nodes
      name        = "${each.key}.lab.test"
      address     = each.value
      user        = "core"
      private_key = file("key")
    }
    resource "host_file" "ca" {
      for_each = var.nodes
      host     = ssh_host.node[each.key].id
      path     = "/srv/ca.key"
      content  = tls_signer.ca.signing_private_key_pem
    }
    resource "host_file" "own" {
      for_each = var.nodes
      host     = ssh_host.node[each.key].id
      path     = "/srv/own"
      content  = sensitive(var.generation)
    }
    resource "host_file" "script" {
      for_each = var.nodes
      host     = ssh_host.node[each.key].id
      path     = "/srv/it's a script"
      content  = "! systemctl is-active app && echo ran >>/run/farewell"
    }
    resource "host_command" "c" {
      for_each        = var.nodes
      host            = ssh_host.node[each.key].id
      command         = "mkdir -p /srv/data"
      destroy_command = "sh \"${host_file.script[each.key].path}\""
    }
    resource "host_service" "app" {
      for_each        = var.nodes
      host            = ssh_host.node[each.key].id
      name            = "app"
      unit            = "[Service]\nExecStart=/bin/sleep infinity\n"
      wipe_on_destroy = ["/srv/data"]
      depends_on      = [host_command.c]
    }
"#;

const REMAINS: &str = r#"host_remains.node["one"]"#;

/// `one` has been removed while its sshd was down.
fn left_behind() -> Lab {
    let lab = one_machine();
    lab.issue("ca", None, "");
    lab.write("main.tf", NODES);
    lab.apply();
    lab.on("one", "systemctl stop ssh").ok();
    lab.write("terraform.tfvars", "nodes = {}");
    lab.apply().says("warning[unwiped-host]").says("`kprov rotate ca root`");
    lab
}

fn listed(lab: &Lab) -> bool {
    lab.run(&["state", "list"]).ok().stdout.contains(REMAINS)
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn it_stays_listed_and_blocks_nothing_until_an_apply_wipes_it() {
    let lab = left_behind();
    let key = lab.read("ca.key");
    lab.run(&["plan", "-detailed-exitcode"]).ok().says("one.lab.test").says(&format!("kprov state rm '{REMAINS}'"));
    lab.run(&["plan", "-detailed-exitcode", "-refresh=false"]).ok().says("unwiped-host");
    lab.run(&["drift"]).ok();
    lab.run(&["status"]).ok().says("Everything here is up.").says("one.lab.test").says("kprov rotate ca root");
    lab.run(&["doctor"]).ok().says("is not wiped");
    lab.run(&["show"]).ok().says("/srv/ca.key").never_says(key.lines().nth(1).unwrap());

    lab.issue("ca", None, "");
    lab.run(&["rotate", "ca", "-all-stages", "-auto-approve"]).ok();
    lab.plan().says("unwiped-host").never_says("kprov rotate");
    lab.destroy().says("unwiped-host");
    assert!(listed(&lab));

    lab.on("one", "systemctl start ssh").ok();
    let run = lab.run(&["plan", "-destroy", "-out=p"]).ok().says(&format!("{REMAINS} will be destroyed"));
    run.never_says("unwiped-host");
    lab.run(&["apply", "p"]).ok();
    let found = lab.on("one", "ls -A /srv; cat /run/farewell; systemctl is-active app || :").ok().stdout;
    assert_eq!(found, "ran\ninactive\n");
    assert!(lab.state().objects.is_empty());
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn one_that_comes_back_as_a_node_is_wiped_first() {
    let lab = left_behind();
    lab.on("one", "systemctl start ssh; ip address add 10.77.0.9/24 dev eth0").ok();
    lab.write("terraform.tfvars", r#"nodes = { again = "10.77.0.9" }"#);
    lab.apply().says("6 added, 0 changed, 1 destroyed");
    lab.on("one", "test -e /run/farewell; test -e /srv/ca.key; systemctl is-active app").ok();
    lab.assert_no_changes();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn one_that_is_in_use_again_is_never_wiped() {
    let lab = left_behind();
    lab.on("one", "systemctl start ssh; printf other | tee /srv/it*").ok();
    lab.apply().says("a script has been rewritten").says("0 destroyed");

    // The same state takes it back, with no use for one of its secrets.
    lab.write("terraform.tfvars", r#"nodes = { again = "10.77.0.2" }"#);
    lab.change("/srv/ca.key", "/srv/other.key").apply().says("6 added, 0 changed, 0 destroyed");
    lab.apply().says("1 destroyed").never_says("unwiped-host");
    assert!(!listed(&lab));
    lab.on("one", "test ! -e /run/farewell; test ! -e /srv/ca.key; test -e /srv/own; systemctl is-active app").ok();
    lab.assert_no_changes();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_wipe_that_fails_takes_the_secrets_and_stops_nothing() {
    let lab = left_behind();
    lab.on("one", "systemctl start ssh; mkdir /run/farewell").ok();
    lab.apply().says("warning: host_remains").says("cannot wipe one.lab.test");
    assert!(listed(&lab));
    assert_eq!(lab.on("one", "rmdir /run/farewell; ls /srv").ok().stdout, "it's a script\n");
    lab.apply().says("1 destroyed");
    assert_eq!(lab.on("one", "ls /srv; cat /run/farewell").ok().stdout, "ran\n");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_second_of_the_same_name_is_listed_too_and_either_can_be_forgotten() {
    let lab = left_behind();
    boot(&lab, "two", 3);
    lab.write("terraform.tfvars", r#"nodes = { one = "10.77.0.3" }"#);
    lab.apply();
    lab.on("two", "systemctl stop ssh").ok();
    lab.write("terraform.tfvars", "nodes = {}");
    lab.apply().says(REMAINS).says(r#"host_remains.node_2["one"]"#);
    lab.run(&["state", "rm", REMAINS]).ok();

    // Someone has wiped the other by hand.
    lab.on("two", "systemctl start ssh; rm -r /srv/* /etc/systemd/system/app.service").ok();
    lab.apply().never_says("unwiped-host");
    assert_eq!(lab.run(&["state", "list"]).ok().stdout, "tls_signer.ca\n");
}
