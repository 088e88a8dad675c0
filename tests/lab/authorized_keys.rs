//! `kprov/authorized_keys` against a real sshd, with Ignition's keys where Flatcar keeps them and where others do.

use crate::support::*;

const CONFIG: &str = r#"
variable "keys" {}
variable "merges" { default = false }

resource "ssh_host" "one" {
  name        = "one.lab.test"
  address     = "10.77.0.2"
  user        = "core"
  private_key = file("key")
}

module "keys" {
  source         = "kprov/authorized_keys"
  hosts          = { one = ssh_host.one.id }
  own_key        = file("key.pub")
  keys           = var.keys
  merges_configs = { one = var.merges }
}
"#;

const NAMES: [&str; 7] = ["snippet", "key", "old", "kept", "new", "hand", "cloud"];

/// What Flatcar's `update-ssh-keys` comes to.
const REGENERATE: &str = "cd ~core/.ssh; cat authorized_keys.d/* >authorized_keys";
const AS_ON_FLATCAR: &str =
    "cd ~core/.ssh; install -d -o core authorized_keys.d; cp -p authorized_keys authorized_keys.d/ignition";

fn public(lab: &Lab, name: &str) -> String {
    lab.read(&format!("{name}.pub")).trim().to_owned()
}

/// A machine whose Ignition config had a snippet's key, then kprov's, then the user's `old` and `kept`.
fn machine() -> Lab {
    let lab = network();
    NAMES.iter().filter(|name| **name != "key").for_each(|name| make_key(&lab, name, "-t ed25519"));
    let keys: Vec<_> = NAMES[..4].iter().map(|name| public(&lab, name)).collect();
    lab.add_machine("one.lab.test", "10.77.0.2", &admitting(&keys));
    lab.write("main.tf", CONFIG);
    lab
}

#[track_caller]
fn deliver(lab: &Lab, keys: &[String]) {
    lab.write("keys.auto.tfvars.json", json!({ "keys": keys }).to_string());
    lab.converge();
}

/// The keys that can log in.
fn admitted(lab: &Lab) -> Vec<&'static str> {
    let options = "-F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none -o StrictHostKeyChecking=no \
                   -o UserKnownHostsFile=/dev/null";
    let logs_in =
        |name: &&str| sh(&format!("ssh {options} -i {:?} core@10.77.0.2 true", lab.path(name))).code == Some(0);
    NAMES.into_iter().filter(logs_in).collect()
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn keys_come_and_go_and_stay_so_when_flatcar_rebuilds_the_file() {
    let lab = machine();
    let key = |name| public(&lab, name);
    lab.on("one", &format!("{AS_ON_FLATCAR}; echo '{}' >authorized_keys.d/metadata", key("cloud"))).ok();
    lab.on("one", &format!("{REGENERATE}; echo '{}' >>authorized_keys", key("hand"))).ok();

    let odd = format!("{} it's $(touch /broken) `touch /broken` \\", key("new"));
    deliver(&lab, &[format!("{}\r\n# a comment\n", key("kept")), odd, key("cloud")]);
    assert_eq!(admitted(&lab), ["snippet", "key", "kept", "new", "hand", "cloud"]);
    lab.on("one", &format!("test ! -e /broken && {REGENERATE}")).ok();
    assert_eq!(admitted(&lab), ["snippet", "key", "kept", "new", "cloud"]);
    lab.assert_no_changes();

    // A key that is lost is drift, and new options take the place of the old line.
    lab.on("one", &format!("sed -i '\\|{}|d' ~core/.ssh/authorized_keys", key("kept"))).ok();
    lab.drifts();
    deliver(&lab, &[key("kept"), format!("from=\"192.0.2.1\" {}", key("new")), key("key")]);
    assert_eq!(admitted(&lab), ["snippet", "key", "kept", "cloud"]);

    deliver(&lab, &[]);
    assert_eq!(admitted(&lab), ["snippet", "key", "cloud"]);
    lab.on("one", REGENERATE).ok();
    lab.destroy();
    assert_eq!(admitted(&lab), ["snippet", "key", "cloud"]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn keys_that_ignition_wrote_straight_to_the_file_go_too() {
    let lab = machine();
    deliver(&lab, &[public(&lab, "kept")]);
    assert_eq!(admitted(&lab), ["snippet", "key", "kept"]);
    deliver(&lab, &[public(&lab, "new")]);
    assert_eq!(admitted(&lab), ["snippet", "key", "new"]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn keys_that_a_merged_config_may_have_added_stay() {
    let lab = machine();
    lab.on("one", AS_ON_FLATCAR).ok();
    lab.write("merges.auto.tfvars", "merges = true");
    deliver(&lab, &[public(&lab, "kept")]);
    deliver(&lab, &[]);
    lab.on("one", REGENERATE).ok();
    assert_eq!(admitted(&lab), ["snippet", "key", "old"]);
}
