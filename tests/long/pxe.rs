//! QEMU guests that network-boot from `kprov serve`, with busybox leasing their addresses.

use std::os::unix::process::CommandExt;

use crate::support::*;

const CONFIG: &str = r#"
provider "matchbox" {
  endpoint    = "10.99.0.1:8081"
  ca          = file("data/tls/ca.crt")
  client_cert = file("data/tls/client.crt")
  client_key  = file("data/tls/client.key")
}

locals {
  guests = { bios = "52:54:00:AA:00:01", uefi = "52-54-00-aa-00-02" }
  images = "https://stable.release.flatcar-linux.net/amd64-usr/current"
  initrd = "flatcar_production_pxe_image.cpio.gz"
}

module "os" {
  source              = "kprov/flatcar"
  for_each            = local.guests
  fqdn                = "${each.key}.pxe.test"
  ssh_authorized_keys = []
}

resource "matchbox_profile" "guest" {
  for_each     = local.guests
  name         = each.key
  kernel       = "${local.images}/flatcar_production_pxe.vmlinuz"
  initrd       = ["${local.images}/${local.initrd}"]
  args         = ["initrd=${local.initrd}", "console=ttyS0", "quiet", "config=http://10.99.0.1:8080/ignition?mac=$${mac:hexhyp}"]
  raw_ignition = module.os[each.key].ignition
}

resource "matchbox_group" "guest" {
  for_each = local.guests
  name     = each.key
  profile  = matchbox_profile.guest[each.key].name
  selector = { mac = each.value }
}
"#;

/// The kernel hands `config=` to init as a variable.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
for pass in 1 2 3; do for module in /modules/*; do insmod "$module" 2>&-; done; done
ip link set eth0 up
ip address add 10.99.0.50/24 dev eth0
echo "fetched $(wget -qO- "$config")"
poweroff -f
"#;

const LEASES: &str =
    "interface leases\nstart 10.99.0.100\nend 10.99.0.110\noption subnet 255.255.255.0\nlease_file /dev/null\n";

/// Boots a guest until it powers off, and returns its console and the server's log. A Debian kernel stands in
/// for Flatcar's, and the server is still fetching it when the guest first asks.
fn boot(mac: &str, nic_options: &str, firmware: &[&str]) -> (String, String) {
    let guest = sh(&format!("'{}/tests/metal/prepare-guest'", checkout().display())).ok().stdout;
    let guest = Path::new(guest.trim());
    let _isolation = isolate();
    let project = Project::new(CONFIG).env("NO_PROXY", "*");
    let mirror = FlatcarMirror::start();
    let images = mirror.path(RELEASE);
    project.write("init", INIT);
    project.write("leases.conf", LEASES);
    sh(&format!(
        "cd {:?}; guest={guest:?}; mkdir -p {images:?} tftp
        cp -r \"$guest/guest\" initrd; install init initrd/init; cp \"$guest/kernel\" {images:?}/{KERNEL}
        (cd initrd; find . | bin/busybox cpio -o -H newc) >{images:?}/{INITRD}
        cp \"$guest/root/boot/ipxe.efi\" tftp/
        ip link add br0 type bridge; ip address add 10.99.0.1/24 dev br0; ip link set br0 up
        ip tuntap add tap0 mode tap; ip link set tap0 master br0 up
        ip link add to-leases type veth peer name leases; ip link set to-leases master br0 up",
        project.dir()
    ))
    .ok();

    // The DHCP server needs port 67 too, so it gets a namespace of its own.
    let script = "until ip link set leases up 2>&-; do sleep 0.1; done; ip address add 10.99.0.2/24 dev leases
        exec initrd/bin/busybox udhcpd -f -a 1 leases.conf";
    let mut leases = Command::new("sh");
    leases.args(["-c", script]).current_dir(project.dir()).stderr(Stdio::null());
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe {
        leases.pre_exec(|| {
            if libc::unshare(libc::CLONE_NEWNET) == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    };
    let leases = Process(leases.spawn().unwrap());
    sh(&format!("ip link set leases netns {}", leases.0.id())).ok();

    let flags =
        ["-address", "10.99.0.1:8080", "-rpc-address", "10.99.0.1:8081", "-proxy-dhcp", "br0", "-tftp-dir", "tftp"];
    mirror.publish(RELEASE);
    let stall = images.join(format!("{DISK}.stall"));
    fs::write(&stall, "").unwrap();
    let server = mirror.boot_server(&project, &flags);
    project.apply();

    let mut qemu = Command::new(guest.join("root/usr/bin/qemu-system-x86_64"));
    let libraries = ["root/usr/lib", "root/lib"].map(|dir| guest.join(dir).join("x86_64-linux-gnu"));
    qemu.current_dir(guest.join("root/usr/share"))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap())
        .env("QEMU_MODULE_DIR", guest.join("root/usr/lib/x86_64-linux-gnu/qemu"))
        .args(
            "-L qemu -L seabios -L ../lib/ipxe/qemu -accel tcg -m 256 -nodefaults -display none -no-reboot".split(' '),
        )
        .args(["-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-rng-pci"])
        .args(["-device", &format!("virtio-net-pci,netdev=net,mac={mac},bootindex=1{nic_options}")])
        .args(["-serial", &format!("file:{}", project.path("console").display())])
        .args(firmware);
    let mut qemu = Process(qemu.stdin(Stdio::null()).spawn().unwrap());
    let mut shown = 0;
    eventually("the guest powers off", || {
        let log = server.process.printed();
        eprint!("{}", &log[std::mem::replace(&mut shown, log.len())..]);
        if log.matches("told to wait").count() >= 2 && stall.exists() {
            fs::remove_file(&stall).unwrap();
        }
        qemu.0.try_wait().unwrap().is_some()
    });
    (String::from_utf8_lossy(&fs::read(project.path("console")).unwrap()).into_owned(), server.process.printed())
}

#[test]
#[ignore = "needs root and QEMU; run tests/run --long"]
fn a_bios_guest_boots_through_ipxe_and_fetches_its_own_ignition() {
    let (console, log) = boot("52:54:00:aa:00:01", "", &[]);
    assert!(console.contains("data:,bios.pxe.test") && !console.contains("uefi.pxe.test"), "{console}");
    assert!(log.contains("52:54:00:aa:00:01 GET /ignition 200 group bios"), "{log}");
}

#[test]
#[ignore = "needs root and QEMU; run tests/run --long"]
fn uefi_firmware_chains_into_ipxe_over_tftp() {
    let (console, log) = boot("52:54:00:aa:00:02", ",romfile=", &["-bios", "ovmf/OVMF.fd"]);
    assert!(console.contains("data:,uefi.pxe.test"), "{console}");
    assert!(log.contains("52:54:00:aa:00:02 DHCP boot ipxe.efi") && log.contains("TFTP ipxe.efi"), "{log}");
}
