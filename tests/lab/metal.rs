//! Installs by `kprov/metal` that go wrong, on a rack of lab machines.

use crate::support::rack::{CP1, Rack, project};
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn installs_that_go_wrong_are_reported_and_a_stray_boot_wipes_nothing() {
    let rack = Rack::new(Lab::new(project()));
    let set_disk = |disk| rack.set_nodes(&[(CP1, &["etcd", "controller"], disk)]);

    set_disk("/dev/nvme0n1");
    rack.mirror.run(&format!("touch {RELEASE}/{DISK}.stall"));
    let mut apply = rack.lab.apply_until("not seen");
    rack.server.fetch(&format!("/ipxe?mac={}", CP1.mac));
    apply.wait_until_it_says("held by the boot server: fetching Flatcar stable");
    rack.mirror.run(&format!("rm {RELEASE}/{DISK}.stall"));
    rack.boot_script(CP1);
    apply.wait_until_it_says("booting; it has its boot script");
    let old_os = rack.server.fetch(&format!("/ignition?mac={}&os=installed", CP1.mac));
    rack.network_boot(CP1, None);
    apply.wait().fails().says("there is no disk /dev/nvme0n1; this machine has: /dev/sda 100G");

    set_disk("/dev/sda");
    let mut apply = rack.lab.apply_until("running the installer of an earlier installation");
    let disk = rack.install(&mut apply, CP1, Some(&old_os));
    let run = rack.lab.on("cp1", "cat /installed-with").ok();
    run.says("-b http://10.78.0.1:8080/flatcar/stable/amd64-usr -V 4230.2.3");
    rack.power_on(CP1, &old_os);
    apply.wait().fails().says("10.78.0.11 booted an earlier installation, not the new one");

    let mut apply = rack.lab.apply_until("running an earlier installation");
    rack.install(&mut apply, CP1, None);
    rack.power_on(CP1, r#"{"ignition":{"version":"3.3.0"}}"#);
    apply.wait().fails().says("10.78.0.11 booted a system that refuses kprov's key");

    // The installer is on offer again, and finds its work done.
    rack.network_boot(CP1, Some(&disk));
    eventually("the installer is done", || {
        rack.lab.on("cp1", "grep -q written /etc/kprov-install-status").code == Some(0)
    });
    rack.lab.on("cp1", "test ! -e /installed-with").ok();

    rack.lab.destroy();
    assert_eq!(fs::read_dir(rack.lab.path("data/groups")).unwrap().count(), 0);
}

/// The only disk is the file /sda, which the real `wipefs` reads. /partitions lists what is on it.
const HARDWARE: &str = r#"#!/bin/sh
case ${0##*/} in
  blkid) [ ! -e /config.ign ] || echo /dev/sda6 ;;
  mount) cp /config.ign "$4" ;;
  umount) rm "$1/config.ign" ;;
  lsblk) case $1 in -dn) ;; -dnp) echo /dev/sda 100G ;; -lnpo) cut -d ' ' -f 1 /partitions ;; *) echo /dev/sda; cat /partitions ;; esac ;;
  wipefs) exec /sbin/wipefs "$1" "$2" "$3" /sda ;;
  flatcar-install) cp "$8" /installed ;;
  systemctl) touch /rebooted ;;
esac
"#;

/// Boots the installer on a machine whose disk `prepare` has filled.
fn network_boot_over(rack: &Rack, prepare: &str) {
    rack.boot_script(CP1);
    let mut config: Value = serde_json::from_str(&rack.server.fetch(&format!("/ignition?mac={}", CP1.mac))).unwrap();
    let file = |path: &str, text: &str| json!({ "path": path, "mode": 0o755, "contents": { "source": format!("data:;base64,{}", BASE64_STANDARD.encode(text)) } });
    let files = config["storage"]["files"].as_array_mut().unwrap();
    let commands = ["blkid", "mount", "umount", "lsblk", "wipefs", "udevadm", "flatcar-install", "systemctl"];
    files.extend(commands.map(|command| file(&format!("/hardware/{command}"), HARDWARE)));
    files.push(file("/prepare", &format!("#!/bin/sh -e\ntruncate -s 4M /sda; touch /partitions\n{prepare}\n")));
    let unit = "[Service]\nEnvironment=PATH=/hardware:/usr/bin:/bin:/sbin\nExecStartPre=/prepare\n";
    files.push(file("/etc/systemd/system/kprov-install.service.d/hardware.conf", unit));
    rack.power_on(CP1, &config.to_string());
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn an_unnamed_disk_is_erased_only_if_it_is_empty_or_kprovs_and_naming_it_reinstalls_nothing() {
    let rack = Rack::new(Lab::new(project()));
    let (lab, target) = (&rack.lab, "-target=module.cluster.matchbox_install.node");
    let set_disk = |disk: Option<&str>| {
        let node = json!({ "roles": ["etcd", "controller"], "mac": CP1.mac, "address": CP1.address, "disk": disk });
        lab.write("nodes.auto.tfvars", format!("nodes = {}", json!({ "cp1": node })));
    };
    let outcome = |prepare: &str| {
        network_boot_over(&rack, prepare);
        eventually("the installer is done", || {
            lab.on("cp1", "grep -qE 'failed|written' /etc/kprov-install-status").code == Some(0)
        });
        lab.on("cp1", "cat /etc/kprov-install-status; test -e /installed")
    };
    let (swap, partitions) = ("mkswap /sda", "echo '/dev/sda6 ext4' >/partitions");

    set_disk(None);
    let mut apply = rack.apply(&[target]);
    apply.wait_until_it_says("not seen");
    outcome(swap).fails();
    let refusal = apply.wait().fails().says("it stops instead if the disk holds other data");
    refusal.says("no disk is named, and /dev/sda is not empty (swap)").says("set this node's disk to the one to erase");

    // The installer stays on offer, and no apply is there to withdraw it.
    outcome(&format!("{partitions}; echo '{{}}' >/config.ign")).fails().says("not empty (/dev/sda6 ext4)");
    outcome("rm /sda").fails().says("cannot tell whether /dev/sda is empty");
    outcome("printf '\\125\\252' | dd of=/sda bs=1 seek=510 conv=notrunc").ok();
    outcome(&format!("{partitions}; echo '{{\"path\":\"/etc/kprov-install-id\"}}' >/config.ign")).ok();

    set_disk(Some("/dev/sda"));
    lab.try_apply(&["-target=module.cluster.module.pxe"]).ok().says("0 destroyed");
    let installed = outcome(swap).ok();
    assert!(installed.stdout.contains("written"));
    rack.power_on(CP1, &lab.on("cp1", "cat /installed").ok().stdout);
    rack.apply(&[target]).wait().ok().says("SSH up");

    let lsblk = "#!/bin/sh\n[ \"$4\" != /dev/disk/by-id/ata-1 ] || echo USR-A";
    lab.on("cp1", &format!("echo '{lsblk}' >/usr/local/bin/lsblk; chmod +x /usr/local/bin/lsblk")).ok();
    set_disk(Some("/dev/disk/by-id/ata-2"));
    lab.run(&["plan", target]).ok().says("will have /dev/disk/by-id/ata-2 erased");
    set_disk(Some("/dev/disk/by-id/ata-1"));
    rack.apply(&[target]).wait().ok().says("0 destroyed").never_says("erased");

    // A new name for the node moves its group, and nothing later depends on the machine's answer.
    lab.machine("cp1").destroy().unwrap();
    lab.edit("nodes.auto.tfvars", "\"mac\"", "\"fqdn\":\"first.metal.test\",\"mac\"");
    rack.apply(&[target]).wait().ok().never_says("erased").says("has changed since it was installed");
    assert!(!lab.path("data/groups/rack.cp1.metal.test.boot.json").exists());
    assert!(lab.read("data/groups/rack.first.metal.test.boot.json").contains("boot-from-disk"));
}
