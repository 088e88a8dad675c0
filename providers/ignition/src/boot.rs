//! Fedora CoreOS's `boot_device` and `grub` sections, as the storage that they stand for.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::data_url;
use super::merge::merge;
use super::spec::CONFIG;

/// A partition ahead of `boot`: its label's stem, MiB and type. Sizes and order must match the OS image's.
type Firmware = (&'static str, u32, &'static str);

const BIOS: Firmware = ("bios", 1, "21686148-6449-6E6F-744E-656564454649");
const EFI: Firmware = ("esp", 127, "C12A7328-F81F-11D2-BA4B-00A0C93EC93B");
const RESERVED: Firmware = ("reserved", 1, "8DA63339-0007-60C0-C436-083AC8230908");
const BOOT_MIB: u32 = 384;

pub const SECTIONS: [&str; 2] = ["bootDevice", "grub"];

/// Replaces both sections. What the config says outright overrides what they generate.
pub fn expand(config: &mut Json, warnings: &mut Vec<String>) -> Result<()> {
    let Some(root) = config.as_object_mut() else { return Ok(()) };
    let [device, grub] = SECTIONS.map(|name| root.remove(name).unwrap_or_default());
    if !device["luks"].is_null() && !is_encrypted(&device["luks"]) {
        warnings.push("boot_device.luks encrypts nothing without `tpm2` or `tang`".into());
    }
    for storage in [boot_device(&device).context("boot_device")?, passwords(&grub)?].into_iter().flatten() {
        let mut generated = json!({ "storage": storage });
        merge(&mut generated, vec![config.take()], CONFIG);
        *config = generated;
    }
    Ok(())
}

fn is_encrypted(luks: &Json) -> bool {
    luks["tpm2"] == true || !luks["tang"].is_null()
}

fn boot_device(section: &Json) -> Result<Option<Json>> {
    let firmware = match section["layout"].as_str() {
        None | Some("x86_64") => [BIOS, EFI],
        Some("aarch64") => [RESERVED, EFI],
        Some(_) => bail!("`layout` must be x86_64 or aarch64; for another, describe the disks under `storage`"),
    };
    let disks = section["mirror"]["devices"].as_array();
    let luks = &section["luks"];
    ensure!(luks["cex"]["enabled"] != true && luks["device"].is_null(), "`luks.cex` and `luks.device` are for s390x");
    let encrypted = is_encrypted(luks);

    let (mut storage, mut filesystems, mut root) = (json!({}), Vec::new(), "/dev/disk/by-partlabel/root");
    if let Some(disks) = disks {
        ensure!(disks.len() > 1, "`mirror.devices` needs two disks or more");
        let copies = |stem: &str| (1..=disks.len()).map(|n| format!("/dev/disk/by-partlabel/{stem}-{n}")).collect();
        let [esp, boot, roots]: [Vec<_>; 3] = ["esp", "boot", "root"].map(copies);
        storage["disks"] = disks.iter().zip(1..).map(|(device, n)| mirrored_disk(device, n, firmware)).collect();
        // Metadata 1.0 sits at the end, where it doesn't hide the file system from the boot loader.
        storage["raid"] = json!([
            { "name": "md-boot", "level": "raid1", "devices": boot, "options": ["--metadata=1.0"] },
            { "name": "md-root", "level": "raid1", "devices": roots },
        ]);
        filesystems.extend(esp.iter().zip(1..).map(|(device, n)| fresh(device, "vfat", &format!("esp-{n}"))));
        filesystems.push(fresh("/dev/md/md-boot", "ext4", "boot"));
        root = "/dev/md/md-root";
    } else if !encrypted {
        return Ok(None);
    }
    if encrypted {
        let mut volume = json!({ "name": "root", "label": "luks-root", "device": root, "wipeVolume": true });
        for (name, value) in luks.as_object().into_iter().flatten() {
            match name.as_str() {
                "discard" => volume[name] = value.clone(),
                "tang" | "tpm2" | "threshold" => volume["clevis"][name] = value.clone(),
                _ => {}
            }
        }
        storage["luks"] = json!([volume]);
        root = "/dev/mapper/root";
    }
    filesystems.push(fresh(root, "xfs", "root"));
    storage["filesystems"] = filesystems.into();
    Ok(Some(storage))
}

fn mirrored_disk(device: &Json, n: usize, firmware: [Firmware; 2]) -> Json {
    let [first, second] =
        firmware.map(|(stem, size, kind)| json!({ "label": format!("{stem}-{n}"), "sizeMiB": size, "typeGuid": kind }));
    let boot = json!({ "label": format!("boot-{n}"), "sizeMiB": BOOT_MIB });
    json!({ "device": device, "wipeTable": true, "partitions": [first, second, boot, { "label": format!("root-{n}") }] })
}

fn fresh(device: &str, format: &str, label: &str) -> Json {
    json!({ "device": device, "format": format, "label": label, "wipeFilesystem": true })
}

fn passwords(grub: &Json) -> Result<Option<Json>> {
    let Some(users) = grub["users"].as_array() else { return Ok(None) };
    let (mut names, mut commands) = (Vec::new(), String::new());
    for (index, user) in users.iter().enumerate() {
        // GRUB reads the file as a script.
        let is_word = |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c));
        let [Some(name), Some(hash)] = ["name", "passwordHash"].map(|field| user[field].as_str().filter(is_word))
        else {
            bail!("grub.users[{index}] needs a `name` and a `password_hash`, each of letters, digits and ._-@");
        };
        names.push(name);
        commands += &format!("password_pbkdf2 {name} {hash}\n");
    }
    let script = format!("set superusers=\"{}\"\n{commands}", names.join(" "));
    Ok(Some(json!({
        "filesystems": [{ "device": "/dev/disk/by-label/boot", "format": "ext4", "path": "/boot" }],
        "files": [{ "path": "/boot/grub2/user.cfg", "append": [{ "source": data_url::encode(script.as_bytes()) }] }],
    })))
}
