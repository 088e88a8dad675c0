//! Where the key of a new host comes from, and that apply holds to it.

use crate::support::*;

fn host(arguments: &str) -> String {
    format!(
        r#"resource "ssh_host" "h" {{
          name        = "one.lab.test"
          user        = "core"
          private_key = file("key")
          {arguments}
        }}
        output "pin" {{ value = ssh_host.h.host_key }}"#
    )
}

const DIRECT: &str = r#"address = "10.77.0.2""#;

fn one(arguments: &str) -> Lab {
    let lab = one_machine();
    lab.write("main.tf", host(arguments));
    lab.write(".ssh/known_hosts", "");
    lab
}

/// Runs as a user whose home is the project.
fn run(lab: &Lab, arguments: &[&str]) -> Run {
    lab.command(arguments).env("HOME", lab.dir()).output().unwrap().into()
}

fn fingerprint(lab: &Lab, machine: &str) -> String {
    let listed = lab.on(machine, "ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub").ok().stdout;
    listed.split(' ').nth(1).unwrap().to_owned()
}

fn rekey(lab: &Lab, machine: &str) {
    let script =
        "cd /etc/ssh; rm ssh_host_*; ssh-keygen -q -N '' -t ed25519 -f ssh_host_ed25519_key; systemctl restart ssh";
    lab.on(machine, script).ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn the_plan_shows_the_keys_of_a_host_and_its_bastion_and_apply_holds_to_them() {
    let lab = one("address = \"10.77.0.2\"\nbastion = { address = \"10.77.0.3\" }");
    boot(&lab, "jump", 3);
    for machine in ["jump", "one"] {
        let prints = [fingerprint(&lab, "one"), fingerprint(&lab, "jump")];
        run(&lab, &["plan", "-out=p"]).ok().says(&prints[0]).says(&prints[1]);
        run(&lab, &["show", "-markdown", "p"]).ok().says(&prints[0]).says(&prints[1]);
        rekey(&lab, machine);
        run(&lab, &["apply", "p"]).fails().says("not the pinned");
    }
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 0);
    run(&lab, &["plan", "-out=p"]).ok();
    run(&lab, &["apply", "p"]).ok();
    lab.on("one", "cat /etc/ssh/ssh_host_ed25519_key.pub").ok().says(&lab.output("pin"));
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn known_hosts_decides_where_it_has_the_host() {
    let lab = one(DIRECT);
    let rsa = lab.on("one", "ssh-keygen -q -N '' -t rsa -b 2048 -f /etc/ssh/rsa; cat /etc/ssh/rsa.pub").ok().stdout;
    reconfigure_sshd(&lab, "one", r"HostKey /etc/ssh/ssh_host_ed25519_key\nHostKey /etc/ssh/rsa");
    let (own, other) = (lab.machine("one").host_key().unwrap(), lab.read("key.pub"));
    for (lines, says) in [
        (format!("# a note\n10.77.0.2 {other}"), "known_hosts:2 has SHA256:"),
        (format!("*.lab.test {other}"), "ssh-keygen -R"),
        (format!("@revoked * {own}"), "revokes"),
    ] {
        lab.write(".ssh/known_hosts", lines);
        run(&lab, &APPLY).fails().says("error[host-key-mismatch]").says(says).says("main.tf:1");
    }
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 0);

    // The plan needs no contact, and the server would rather show another kind of key.
    lab.write(".ssh/known_hosts", format!("[10.77.0.2]:2222 {other}one.lab.test {rsa}"));
    sh(&format!("ssh-keygen -q -H -f '{}'", lab.path(".ssh/known_hosts").display())).ok();
    run(&lab, &["plan"]).ok().says(".ssh/known_hosts");
    run(&lab, &["plan", "-refresh=false", "-out=p"]).ok().says(".ssh/known_hosts");
    run(&lab, &["apply", "p"]).ok();
    assert!(rsa.starts_with(&lab.output("pin")));
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_key_that_no_plan_saw_is_trusted_only_by_waiver() {
    let lab = one(DIRECT);
    let (print, sshd) = (fingerprint(&lab, "one"), |verb| drop(lab.on("one", &format!("systemctl {verb} ssh")).ok()));
    sshd("stop");
    run(&lab, &["plan", "-out=p"]).ok().says("apply will stop there");
    sshd("start");
    run(&lab, &["apply", "p"]).fails().says("error[unverified-host-key]").says(&print);
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 0);

    // An apply's own plan waits for the host.
    sshd("stop");
    let apply = lab.apply_until("waiting for SSH on one.lab.test");
    sshd("start");
    apply.wait().ok().says(&print);
    lab.destroy();

    let late = "resource \"terraform_data\" \"a\" { input = \"10.77.0.2\" }";
    lab.write("main.tf", format!("{}\n{late}", host("address = terraform_data.a.output")));
    run(&lab, &APPLY).fails().says("the address is not known yet").says("unverified-host-key");
    run(&lab, &APPLY).ok().says(&print);
    lab.destroy();
    lab.change("address =", "waive = [\"unverified-host-key\"]\naddress =");
    run(&lab, &APPLY).ok().says("apply will trust its first contact");
}

#[test]
#[ignore = "needs root, vcsim and the node image; run tests/run"]
fn a_vsphere_guest_publishes_its_key_and_no_other_is_accepted() {
    let (lab, vcsim) = (network(), Vcsim::esxi());
    let machine = r#"
        module "os" {
          source              = "kprov/flatcar"
          fqdn                = "one.lab.test"
          ssh_authorized_keys = [file("key.pub")]
          features            = ["guestinfo-host-key"]
        }
        data "vsphere_resource_pool" "p" {}
        data "vsphere_datastore" "d" { name = "LocalDS_0" }
        resource "vsphere_virtual_machine" "m" {
          name                       = "one"
          resource_pool_id           = data.vsphere_resource_pool.p.id
          datastore_id               = data.vsphere_datastore.d.id
          wait_for_guest_net_timeout = 0
        }
        output "ignition" { value = module.os.ignition }
    "#;
    lab.write("provider.tf", vcsim.provider_block());
    lab.write("machine.tf", machine);
    lab.write("main.tf", host(&format!("{DIRECT}\nmachine_id = vsphere_virtual_machine.m.id\ntimeout = \"3s\"")));
    let first = lab.apply_fails().says("will be read from its machine's platform");
    first.says("error[unverified-host-key]").says("has not set guestinfo.kprov.host_key");

    lab.add_machine("one.lab.test", "10.77.0.2", &lab.output("ignition"));
    let wrong = format!("guestinfo.kprov.host_key={}", lab.read("key.pub").trim());
    vcsim.govc(&["vm.change", "-vm", "one", "-e", &wrong]).ok();
    lab.apply_fails().says("not the pinned");
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 0);

    vcsim.relay_guestinfo(&lab, "one", "one");
    lab.change("3s", "1m").apply();
    assert_eq!(lab.output("pin"), lab.machine("one").host_key().unwrap());
    lab.assert_no_changes();
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root, moto and the node image; run tests/run"]
fn an_ec2_instance_prints_its_key_and_no_other_is_accepted() {
    let lab = Lab::new(Project::new("").on_moto());
    lab.add_network("lab.test", "10.77.0.0/24");
    make_key(&lab, "key", "-t ed25519");
    boot(&lab, "one", 2);
    let moto = Moto::start();
    let ami = moto.any_image();
    let text = format!("resource \"aws_instance\" \"m\" {{\nami = {ami:?}\ninstance_type = \"t3.small\"\n}}");
    lab.write("machine.tf", text);
    lab.write("main.tf", host(&format!("{DIRECT}\nmachine_id = aws_instance.m.id\ntimeout = \"3s\"")));
    lab.apply_fails().says("error[unverified-host-key]").says("shows none");
    moto.script().errors.insert("GetConsoleOutput", "UnauthorizedOperation");
    lab.apply_fails().says("needs ec2:GetConsoleOutput");

    let id = moto.live_instances().remove(0);
    moto.print_host_key(&id, &lab.read("key.pub"));
    lab.apply_fails().says("not the pinned");
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 0);

    // A saved plan has not configured the AWS provider, and an older type has no latest output.
    moto.print_host_key(&id, &lab.machine("one").host_key().unwrap());
    lab.change("3s", "1m");
    lab.run(&["plan", "-out=p"]).ok();
    moto.script().errors.insert("GetConsoleOutput", "UnsupportedOperation");
    lab.run(&["apply", "p"]).ok();
    assert_eq!(lab.output("pin"), lab.machine("one").host_key().unwrap());
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_provisioner_holds_to_known_hosts() {
    let lab = one("");
    let connection =
        "connection {\nhost = \"10.77.0.2\"\nuser = \"core\"\nprivate_key = file(\"key\")\ntimeout = \"2s\"\n}";
    lab.write("main.tf", format!("resource \"terraform_data\" \"a\" {{\n{connection}\nprovisioner \"remote-exec\" {{ inline = [\"true\"] }}\n}}"));
    lab.write(".ssh/known_hosts", format!("10.77.0.2 {}", lab.read("key.pub")));
    run(&lab, &APPLY).fails().says("known_hosts:1").says("not the pinned");
    lab.write(".ssh/known_hosts", format!("10.77.0.2 {}", lab.machine("one").host_key().unwrap()));
    run(&lab, &APPLY).ok().never_says("trusting");
}
