//! Keeps the host's disks, watchdog and other hardware from a machine, which shares its kernel.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

/// What every container asks for, by major and minor number: null, zero, full, random and urandom; tty, console
/// (which only `ctr run` asks for) and ptmx; and tun.
const HARMLESS: [(u32, &[u32]); 3] = [(1, &[3, 5, 7, 8, 9]), (5, &[0, 1, 2]), (10, &[200])];
const PSEUDO_TERMINALS: u32 = 136;
/// The kernel gives character devices no major number from here on.
const MAJORS: u32 = 512;

/// The rules of a machine's device cgroup. Its pods are bound by them too, privileged or not.
pub fn rules() -> Json {
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        // runc adds the harmless ones.
        return json!([{ "allow": false, "access": "rwm" }]);
    }
    // A privileged pod asks for every device. Cgroup v1 refuses that below a list of what is allowed, but grants
    // it, less the exceptions, below a list of what is denied. Every pod asks for mknod, so that stays.
    let mut rules =
        vec![json!({ "allow": true, "access": "rwm" }), json!({ "allow": false, "type": "b", "access": "rw" })];
    let deny = |major, minor| json!({ "allow": false, "type": "c", "major": major, "minor": minor, "access": "rw" });
    for major in (1..MAJORS).filter(|major| *major != PSEUDO_TERMINALS) {
        match HARMLESS.iter().find(|(shared, _)| *shared == major) {
            None => rules.push(deny(major, None)),
            Some((_, harmless)) => {
                // Drivers that ask for any free minor number share the major 10.
                let minors = if major == 10 { 0..1024 } else { 0..16 };
                rules.extend(minors.filter(|minor| !harmless.contains(minor)).map(|minor| deny(major, Some(minor))));
            }
        }
    }
    rules.into()
}

/// Where `/sys` and `/proc` list those devices, or open a way to the host's memory and firmware.
pub fn hidden_paths() -> Json {
    const FIXED: &str = "/sys/block /sys/dev/block /sys/dev/char /sys/class/block /sys/class/watchdog /sys/class/misc \
        /sys/devices/virtual/block /sys/devices/virtual/watchdog /sys/devices/virtual/misc /sys/firmware \
        /sys/fs/btrfs /sys/fs/ext4 /sys/fs/xfs /proc/partitions /proc/diskstats /proc/mdstat /proc/scsi /proc/kcore";
    let links = ["/sys/block", "/sys/class/watchdog"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let homes = links.filter_map(|link| Some(link.path().canonicalize().ok()?.parent()?.to_owned()));
    json!(FIXED.split(' ').map(PathBuf::from).chain(homes).collect::<BTreeSet<_>>())
}
