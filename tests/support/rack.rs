//! `kprov/metal`, with lab machines standing in for hardware. Each boots from the Ignition config
//! served for its MAC and runs the real installer script. Only the disk and `flatcar-install` are faked.

use super::cluster::{KUBECONFIG, cluster_call};
use super::flatcar_mirror::{FlatcarMirror, RELEASE};
use super::libraries::*;
use super::{BootServer, CONTAINER_SETTINGS, Lab, Project, Running, eventually};

const VARIABLES_AND_PROVIDER: &str = r#"
variable "dns" {}
variable "nodes" {}
provider "matchbox" { data_dir = "data" }
"#;

/// Stands in for the commands that touch hardware. /disk is the OEM partition of /dev/sda, the only disk.
const HARDWARE: &str = r#"#!/bin/sh
case ${0##*/} in
  blkid) [ ! -e /disk/config.ign ] || echo /dev/sda6 ;;
  mount) cp /disk/config.ign "$4" ;;
  lsblk) case $1 in -dn) [ "$2" = /dev/sda ] ;; -lnpo) echo /dev/sda6 ;; *) echo /dev/sda 100G ;; esac ;;
  flatcar-install)
    until [ -e /go-on ]; do sleep 0.1; done
    echo "$*" >/installed-with; mkdir -p /disk; cp "$8" /disk/config.ign ;;
  systemctl) touch /rebooted ;;
esac
"#;

#[derive(Clone, Copy)]
pub struct Node {
    pub name: &'static str,
    pub mac: &'static str,
    pub address: &'static str,
}

pub const CP1: Node = Node { name: "cp1", mac: "52:54:00:AA:00:11", address: "10.78.0.11" };
pub const W1: Node = Node { name: "w1", mac: "52-54-00-aa-00-21", address: "10.78.0.21" };

pub struct Rack {
    pub server: BootServer,
    pub mirror: FlatcarMirror,
    pub lab: Lab,
}

pub fn project() -> Project {
    let own = "http_endpoint = \"http://10.78.0.1:8080\"\nnodes = var.nodes\ndns = var.dns\n";
    let call = cluster_call("metal", "rack", "metal.test", &[own, CONTAINER_SETTINGS].concat());
    Project::new(&[VARIABLES_AND_PROVIDER, &call, KUBECONFIG].concat())
}

fn file(path: &str, mode: u32, text: &str) -> Value {
    let escaped: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
    json!({ "path": path, "mode": mode, "contents": { "source": format!("data:,{escaped}") } })
}

impl Rack {
    pub fn new(lab: Lab) -> Rack {
        let network = lab.add_network("metal.test", "10.78.0.0/24");
        let tsig =
            json!({ "name": network.tsig.name, "algorithm": network.tsig.algorithm, "secret": network.tsig.secret });
        lab.write("dns.auto.tfvars", format!("dns = {}", json!({ "server": "10.78.0.1", "ttl": 5, "tsig": tsig })));
        let mirror = FlatcarMirror::start();
        mirror.publish(RELEASE);
        Rack { server: mirror.boot_server(&lab, &["-address", "10.78.0.1:8080"]), mirror, lab }
    }

    pub fn set_nodes(&self, nodes: &[(Node, &[&str], &str)]) {
        let describe = |(node, roles, disk): &(Node, &[&str], &str)| {
            (node.name, json!({ "roles": roles, "mac": node.mac, "address": node.address, "disk": disk }))
        };
        self.lab.write("nodes.auto.tfvars", format!("nodes = {}", nodes.iter().map(describe).collect::<Value>()));
    }

    pub fn apply(&self, flags: &[&str]) -> Running {
        self.lab.spawn(&[&["apply", "-auto-approve"], flags].concat())
    }

    pub fn is_offered_the_installer(&self, node: Node) -> bool {
        self.server.get(&format!("/ipxe?mac={}", node.mac)).status == 200
    }

    pub fn power_on(&self, node: Node, ignition: &str) {
        let name = format!("{}.metal.test", node.name);
        for machine in self.lab.machines().iter().filter(|machine| machine.name == name) {
            machine.destroy().unwrap();
        }
        self.lab.add_machine(&name, node.address, ignition);
    }

    /// Asks again while the server is fetching the images, as iPXE does.
    pub fn boot_script(&self, node: Node) -> String {
        let ask = || self.server.fetch(&format!("/ipxe?mac={}", node.mac));
        eventually("the boot server has the images", || ask().contains("\nkernel "));
        ask()
    }

    /// Follows the boot script to the installer's config. `disk` is the config that an earlier install left.
    pub fn network_boot(&self, node: Node, disk: Option<&str>) {
        let script = self.boot_script(node);
        let url =
            script.split_whitespace().find_map(|word| word.strip_prefix("ignition.config.url=http://10.78.0.1:8080"));
        let mut config: Value = serde_json::from_str(&self.server.fetch(url.unwrap())).unwrap();
        let commands = ["blkid", "mount", "umount", "lsblk", "udevadm", "flatcar-install", "systemctl"];
        let path = "[Service]\nEnvironment=PATH=/hardware:/usr/bin:/bin\n";
        let files = config["storage"]["files"].as_array_mut().unwrap();
        files.extend(commands.map(|command| file(&format!("/hardware/{command}"), 0o755, HARDWARE)));
        files.push(file("/etc/systemd/system/kprov-install.service.d/hardware.conf", 0o644, path));
        files.extend(disk.map(|config| file("/disk/config.ign", 0o644, config)));
        self.power_on(node, &config.to_string());
    }

    /// Lets the installer finish, and returns the config on the disk when it reboots.
    pub fn finish_install(&self, node: Node) -> String {
        self.lab.on(node.name, "touch /go-on").ok();
        eventually("the installer reboots", || self.lab.on(node.name, "test -e /rebooted").code == Some(0));
        self.lab.on(node.name, "cat /disk/config.ign").ok().stdout
    }

    pub fn install(&self, apply: &mut Running, node: Node, old_disk: Option<&str>) -> String {
        self.network_boot(node, old_disk);
        apply.wait_until_it_says(&format!("{}: installing", node.address));
        let disk = self.finish_install(node);
        apply.wait_until_it_says(&format!("{}: installed; about to reboot", node.address));
        assert!(!self.is_offered_the_installer(node));
        disk
    }

    pub fn assert_ready(&self) {
        self.lab.assert_ready_with(&["--server=https://10.78.0.11:6443"], &["cp1", "w1"]);
    }
}
