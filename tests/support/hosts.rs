//! Bare machines that kprov only logs in to.

use super::libraries::*;
use super::{Lab, Project, sh};

/// A network, and the key pair `key` for its machines.
pub fn network() -> Lab {
    let lab = Lab::new(Project::new(""));
    lab.add_network("lab.test", "10.77.0.0/24");
    make_key(&lab, "key", "-t ed25519");
    lab
}

pub fn make_key(lab: &Lab, name: &str, options: &str) {
    sh(&format!("ssh-keygen -q -N '' {options} -f '{}'", lab.path(name).display())).ok();
}

/// Boots `NAME.lab.test` at 10.77.0.`number`, where `core` logs in with `key`.
pub fn boot(lab: &Lab, name: &str, number: u8) {
    lab.add_machine(&format!("{name}.lab.test"), &format!("10.77.0.{number}"), &admitting(&[lab.read("key.pub")]));
}

/// A network with the machine `one` at 10.77.0.2.
pub fn one_machine() -> Lab {
    let lab = network();
    boot(&lab, "one", 2);
    lab
}

/// A lab with the machine `one`, whose `ssh_host` is in `host.tf` and has the ID `local.one`.
pub fn one_host(main_tf: &str) -> Lab {
    let lab = one_machine();
    let host = r#"
        resource "ssh_host" "one" {
          name        = "one.lab.test"
          address     = "10.77.0.2"
          user        = "core"
          private_key = file("key")
        }
        locals { one = ssh_host.one.id }
    "#;
    lab.write("host.tf", host);
    lab.write("main.tf", main_tf);
    lab
}

/// How many lines of a machine's journal hold the text.
pub fn logged(lab: &Lab, machine: &str, text: &str) -> usize {
    lab.on(machine, "journalctl --sync; journalctl -o cat").ok().stdout.matches(text).count()
}

pub fn reconfigure_sshd(lab: &Lab, machine: &str, settings: &str) {
    lab.on(machine, &format!("sed -i '1i {settings}' /etc/ssh/sshd_config; systemctl restart ssh")).ok();
}

/// An Ignition config that lets `core` log in with these keys.
pub fn admitting(keys: &[impl AsRef<str>]) -> String {
    let keys: Vec<_> = keys.iter().map(|key| key.as_ref().trim()).collect();
    let user = json!({ "name": "core", "sshAuthorizedKeys": keys });
    json!({ "ignition": { "version": "3.3.0" }, "passwd": { "users": [user] } }).to_string()
}
