//! The shape of an Ignition 3 config and of Butane's additions. Parsing, merging and validation
//! all follow this one table.

use serde_json::Value as Json;

use super::rules::{self, Rule};
use Shape::{Bool, Integer, List, Object, Text, TextSet, Texts};

/// The oldest spec that kprov emits, as the minor number of `3.N.0`. Every matchbox that knows
/// Ignition 3 serves it.
pub const PORTABLE_SPEC: u8 = 3;
/// The newest spec whose fields are listed here, as the minor number of `3.N.0`.
pub const NEWEST: u8 = 6;

#[derive(Clone, Copy)]
pub enum Shape {
    Bool,
    Integer,
    Text,
    /// Strings that may repeat.
    Texts,
    /// Strings that may not.
    TextSet,
    Object(&'static Record),
    List(&'static Record),
}

pub struct Record {
    pub fields: &'static [Field],
    /// In a list, the first of these fields that is set identifies the entry.
    pub keys: &'static [&'static str],
    /// Lists whose entries share one set of identities, as files and links share paths.
    pub rivals: &'static [&'static str],
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub struct Field {
    /// Its name in Ignition's JSON.
    pub name: &'static str,
    pub shape: Shape,
    /// The first spec that has it.
    pub since: u8,
    pub required: bool,
    /// Only Butane has it.
    pub sugar: bool,
}

impl Field {
    const fn since(self, since: u8) -> Field {
        Field { since, ..self }
    }

    const fn required(self) -> Field {
        Field { required: true, ..self }
    }

    const fn sugar(self) -> Field {
        Field { sugar: true, ..self }
    }
}

impl Record {
    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    const fn keyed(self, keys: &'static [&'static str]) -> Record {
        Record { keys, ..self }
    }

    const fn rivals(self, rivals: &'static [&'static str]) -> Record {
        Record { rivals, ..self }
    }

    const fn rule(self, rule: Rule) -> Record {
        Record { rule, ..self }
    }

    const fn with(self, fields: &'static [Field]) -> Record {
        Record { fields, ..self }
    }
}

impl Shape {
    /// What tells an entry of this list from the others, if entries may not repeat.
    pub fn identity(self, entry: &Json) -> Option<String> {
        match self {
            TextSet => Some(entry.to_string()),
            // Partition number 0 means "the next free one".
            List(of) => of.keys.iter().map(|key| &entry[key]).find(|v| !v.is_null() && **v != 0).map(Json::to_string),
            _ => None,
        }
    }
}

const fn field(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, since: 0, required: false, sugar: false }
}

const RECORD: Record = Record { fields: &[], keys: &[], rivals: &[], rule: |_, _| {} };

pub const CONFIG: &Record = &RECORD.with(&[
    field("ignition", Object(META)),
    field("kernelArguments", Object(KERNEL_ARGUMENTS)).since(3),
    field("passwd", Object(&RECORD.with(&[field("users", List(USER)), field("groups", List(GROUP))]))),
    field("storage", Object(STORAGE)),
    field("systemd", Object(&RECORD.with(&[field("units", List(UNIT))]))),
    field("variant", Text).sugar(),
    field("version", Text).sugar(),
    field("bootDevice", Object(BOOT_DEVICE)).since(2).sugar(),
    field("grub", Object(&RECORD.with(&[field("users", List(GRUB_USER))]))).since(4).sugar(),
]);

const BOOT_DEVICE: &Record = &RECORD.with(&[
    field("layout", Text),
    field("luks", Object(BOOT_LUKS)),
    field("mirror", Object(&RECORD.with(&[field("devices", Texts)]))),
]);

const BOOT_LUKS: &Record = &RECORD.with(&[
    field("tang", List(TANG)),
    field("tpm2", Bool),
    field("threshold", Integer),
    field("discard", Bool).since(4),
    field("device", Text).since(5),
    field("cex", Object(CEX)).since(5),
]);

const GRUB_USER: &Record = &RECORD.with(&[field("name", Text), field("passwordHash", Text)]);

const META: &Record = &RECORD.with(&[
    field("version", Text),
    field("config", Object(&RECORD.with(&[field("merge", List(REFERENCE)), field("replace", Object(RESOURCE))]))),
    field("timeouts", Object(&RECORD.with(&[field("httpResponseHeaders", Integer), field("httpTotal", Integer)]))),
    field("security", Object(&RECORD.with(&[field("tls", Object(TLS))]))),
    field("proxy", Object(PROXY)).since(1),
]);

const TLS: &Record = &RECORD.with(&[field("certificateAuthorities", List(REFERENCE))]);

const PROXY: &Record =
    &RECORD.rule(rules::proxy).with(&[field("httpProxy", Text), field("httpsProxy", Text), field("noProxy", TextSet)]);

const KERNEL_ARGUMENTS: &Record = &RECORD
    .rivals(&["shouldExist", "shouldNotExist"])
    .with(&[field("shouldExist", TextSet), field("shouldNotExist", TextSet)]);

const RESOURCE_FIELDS: &[Field] = &[
    field("source", Text),
    field("compression", Text),
    field("httpHeaders", List(&RECORD.keyed(&["name"]).with(&[field("name", Text).required(), field("value", Text)])))
        .since(1),
    field("verification", Object(&RECORD.with(&[field("hash", Text)]))),
    field("inline", Text).sugar(),
    field("local", Text).sugar(),
];

const RESOURCE: &Record = &RECORD.rule(rules::resource).with(RESOURCE_FIELDS);
const REFERENCE: &Record = &RECORD.keyed(&["source"]).rule(rules::reference).with(RESOURCE_FIELDS);

const STORAGE: &Record = &RECORD.rivals(&["files", "directories", "links"]).rule(rules::storage).with(&[
    field("disks", List(DISK)),
    field("raid", List(RAID)),
    field("luks", List(LUKS)).since(2),
    field("filesystems", List(FILESYSTEM)),
    field("files", List(FILE)),
    field("directories", List(DIRECTORY)),
    field("links", List(LINK)),
    field("trees", List(TREE)).sugar(),
]);

const TREE: &Record = &RECORD.with(&[
    field("local", Text),
    field("path", Text),
    field("fileMode", Integer).since(6).sugar(),
    field("dirMode", Integer).since(6).sugar(),
    field("user", OWNER).since(6).sugar(),
    field("group", OWNER).since(6).sugar(),
]);

const DISK: &Record = &RECORD.keyed(&["device"]).rule(rules::disk).with(&[
    field("device", Text).required(),
    field("wipeTable", Bool),
    field("partitions", List(PARTITION)),
]);

const PARTITION: &Record = &RECORD.keyed(&["number", "label"]).rule(rules::partition).with(&[
    field("label", Text),
    field("number", Integer),
    field("sizeMiB", Integer),
    field("startMiB", Integer),
    field("typeGuid", Text),
    field("guid", Text),
    field("wipePartitionEntry", Bool),
    field("shouldExist", Bool),
    field("resize", Bool).since(2),
]);

const RAID: &Record = &RECORD.keyed(&["name"]).rule(rules::raid).with(&[
    field("name", Text).required(),
    field("level", Text),
    field("devices", TextSet),
    field("spares", Integer),
    field("options", Texts),
]);

const LUKS: &Record = &RECORD.keyed(&["name"]).rule(rules::luks).with(&[
    field("name", Text).required(),
    field("device", Text),
    field("keyFile", Object(RESOURCE)),
    field("label", Text),
    field("uuid", Text),
    field("options", Texts),
    field("wipeVolume", Bool),
    field("clevis", Object(CLEVIS)),
    field("discard", Bool).since(4),
    field("openOptions", Texts).since(4),
    field("cex", Object(CEX)).since(5),
]);

const CEX: &Record = &RECORD.with(&[field("enabled", Bool)]);

const CLEVIS: &Record = &RECORD.rule(rules::clevis).with(&[
    field("tang", List(TANG)),
    field("tpm2", Bool),
    field("threshold", Integer),
    field("custom", Object(&RECORD.with(&[field("pin", Text), field("config", Text), field("needsNetwork", Bool)]))),
]);

const TANG: &Record = &RECORD.keyed(&["url"]).rule(rules::tang).with(&[
    field("url", Text).required(),
    field("thumbprint", Text),
    field("advertisement", Text).since(4),
]);

const FILESYSTEM: &Record = &RECORD.keyed(&["device"]).rule(rules::filesystem).with(&[
    field("device", Text).required(),
    field("format", Text),
    field("path", Text),
    field("wipeFilesystem", Bool),
    field("label", Text),
    field("uuid", Text),
    field("options", Texts),
    field("mountOptions", Texts).since(1),
    field("withMountUnit", Bool).sugar(),
]);

const OWNER: Shape = Object(&RECORD.rule(rules::owner).with(&[field("id", Integer), field("name", Text)]));

const FILE: &Record = &RECORD.keyed(&["path"]).rule(rules::file).with(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("mode", Integer),
    field("contents", Object(RESOURCE)),
    field("append", List(RESOURCE)),
]);

const DIRECTORY: &Record = &RECORD.keyed(&["path"]).rule(rules::node).with(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("mode", Integer),
]);

const LINK: &Record = &RECORD.keyed(&["path"]).rule(rules::link).with(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("target", Text),
    field("hard", Bool),
]);

const UNIT: &Record = &RECORD.keyed(&["name"]).rule(rules::unit).with(&[
    field("name", Text).required(),
    field("enabled", Bool),
    field("mask", Bool),
    field("contents", Text),
    field("dropins", List(DROPIN)),
    field("contentsLocal", Text).sugar(),
]);

const DROPIN: &Record = &RECORD.keyed(&["name"]).rule(rules::dropin).with(&[
    field("name", Text).required(),
    field("contents", Text),
    field("contentsLocal", Text).sugar(),
]);

const USER: &Record = &RECORD.keyed(&["name"]).with(&[
    field("name", Text).required(),
    field("passwordHash", Text),
    field("sshAuthorizedKeys", TextSet),
    field("uid", Integer),
    field("gecos", Text),
    field("homeDir", Text),
    field("noCreateHome", Bool),
    field("primaryGroup", Text),
    field("groups", TextSet),
    field("noUserGroup", Bool),
    field("noLogInit", Bool),
    field("shell", Text),
    field("shouldExist", Bool).since(2),
    field("system", Bool),
    field("sshAuthorizedKeysLocal", Texts).sugar(),
]);

const GROUP: &Record = &RECORD.keyed(&["name"]).with(&[
    field("name", Text).required(),
    field("gid", Integer),
    field("passwordHash", Text),
    field("shouldExist", Bool).since(2),
    field("system", Bool),
]);
