//! The shape of an Ignition 3 config and of Butane's additions. Parsing, merging and validation
//! all follow this one table.

use serde_json::Value as Json;

use super::report::{Dialect, spell};
use super::rules::{self, Rule};
use Shape::{Bool, Integer, List, Object, Text, TextSet, Texts};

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
    pub rule: Option<Rule>,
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
    pub fn name_in(&self, dialect: Dialect) -> String {
        spell(self.name, dialect)
    }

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
        Record { rule: Some(rule), ..self }
    }
}

impl Shape {
    /// What tells an entry of this list from the others, if entries may not repeat.
    pub fn identity(self, entry: &Json) -> Option<String> {
        match self {
            TextSet => Some(entry.to_string()),
            // Partition number 0 means "the next free one".
            List(record) => {
                record.keys.iter().map(|key| &entry[key]).find(|v| !v.is_null() && **v != 0).map(Json::to_string)
            }
            _ => None,
        }
    }
}

const fn field(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, since: 0, required: false, sugar: false }
}

const fn record(fields: &'static [Field]) -> Record {
    Record { fields, keys: &[], rivals: &[], rule: None }
}

pub const CONFIG: &Record = &record(&[
    field("ignition", Object(META)),
    field("kernelArguments", Object(KERNEL_ARGUMENTS)).since(3),
    field("passwd", Object(&record(&[field("users", List(USER)), field("groups", List(GROUP))]))),
    field("storage", Object(STORAGE)),
    field("systemd", Object(&record(&[field("units", List(UNIT))]))),
    field("variant", Text).sugar(),
    field("version", Text).sugar(),
    field("bootDevice", Object(BOOT_DEVICE)).since(2).sugar(),
    field("grub", Object(&record(&[field("users", List(GRUB_USER))]))).since(4).sugar(),
]);

const BOOT_DEVICE: &Record = &record(&[
    field("layout", Text),
    field("luks", Object(BOOT_LUKS)),
    field("mirror", Object(&record(&[field("devices", Texts)]))),
]);

const BOOT_LUKS: &Record = &record(&[
    field("tang", List(TANG)),
    field("tpm2", Bool),
    field("threshold", Integer),
    field("discard", Bool).since(4),
    field("device", Text).since(5),
    field("cex", Object(CEX)).since(5),
]);

const GRUB_USER: &Record = &record(&[field("name", Text), field("passwordHash", Text)]);

const META: &Record = &record(&[
    field("version", Text),
    field("config", Object(&record(&[field("merge", List(REFERENCE)), field("replace", Object(RESOURCE))]))),
    field("timeouts", Object(&record(&[field("httpResponseHeaders", Integer), field("httpTotal", Integer)]))),
    field("security", Object(&record(&[field("tls", Object(TLS))]))),
    field("proxy", Object(PROXY)).since(1),
]);

const TLS: &Record = &record(&[field("certificateAuthorities", List(REFERENCE))]);

const PROXY: &Record =
    &record(&[field("httpProxy", Text), field("httpsProxy", Text), field("noProxy", TextSet)]).rule(rules::proxy);

const KERNEL_ARGUMENTS: &Record = &record(&[field("shouldExist", TextSet), field("shouldNotExist", TextSet)])
    .rivals(&["shouldExist", "shouldNotExist"]);

const RESOURCE_FIELDS: &[Field] = &[
    field("source", Text),
    field("compression", Text),
    field("httpHeaders", List(&record(&[field("name", Text).required(), field("value", Text)]).keyed(&["name"])))
        .since(1),
    field("verification", Object(&record(&[field("hash", Text)]))),
    field("inline", Text).sugar(),
    field("local", Text).sugar(),
];

const RESOURCE: &Record = &record(RESOURCE_FIELDS).rule(rules::resource);
const REFERENCE: &Record = &record(RESOURCE_FIELDS).keyed(&["source"]).rule(rules::reference);

const STORAGE: &Record = &record(&[
    field("disks", List(DISK)),
    field("raid", List(RAID)),
    field("luks", List(LUKS)).since(2),
    field("filesystems", List(FILESYSTEM)),
    field("files", List(FILE)),
    field("directories", List(DIRECTORY)),
    field("links", List(LINK)),
    field("trees", List(TREE)).sugar(),
])
.rivals(&["files", "directories", "links"])
.rule(rules::storage);

const TREE: &Record = &record(&[
    field("local", Text),
    field("path", Text),
    field("fileMode", Integer).since(6).sugar(),
    field("dirMode", Integer).since(6).sugar(),
    field("user", OWNER).since(6).sugar(),
    field("group", OWNER).since(6).sugar(),
]);

const DISK: &Record =
    &record(&[field("device", Text).required(), field("wipeTable", Bool), field("partitions", List(PARTITION))])
        .keyed(&["device"])
        .rule(rules::disk);

const PARTITION: &Record = &record(&[
    field("label", Text),
    field("number", Integer),
    field("sizeMiB", Integer),
    field("startMiB", Integer),
    field("typeGuid", Text),
    field("guid", Text),
    field("wipePartitionEntry", Bool),
    field("shouldExist", Bool),
    field("resize", Bool).since(2),
])
.keyed(&["number", "label"])
.rule(rules::partition);

const RAID: &Record = &record(&[
    field("name", Text).required(),
    field("level", Text),
    field("devices", TextSet),
    field("spares", Integer),
    field("options", Texts),
])
.keyed(&["name"])
.rule(rules::raid);

const LUKS: &Record = &record(&[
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
])
.keyed(&["name"])
.rule(rules::luks);

const CEX: &Record = &record(&[field("enabled", Bool)]);

const CLEVIS: &Record = &record(&[
    field("tang", List(TANG)),
    field("tpm2", Bool),
    field("threshold", Integer),
    field("custom", Object(&record(&[field("pin", Text), field("config", Text), field("needsNetwork", Bool)]))),
])
.rule(rules::clevis);

const TANG: &Record =
    &record(&[field("url", Text).required(), field("thumbprint", Text), field("advertisement", Text).since(4)])
        .keyed(&["url"])
        .rule(rules::tang);

const FILESYSTEM: &Record = &record(&[
    field("device", Text).required(),
    field("format", Text),
    field("path", Text),
    field("wipeFilesystem", Bool),
    field("label", Text),
    field("uuid", Text),
    field("options", Texts),
    field("mountOptions", Texts).since(1),
    field("withMountUnit", Bool).sugar(),
])
.keyed(&["device"])
.rule(rules::filesystem);

const OWNER: Shape = Object(&record(&[field("id", Integer), field("name", Text)]).rule(rules::owner));

const FILE: &Record = &record(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("mode", Integer),
    field("contents", Object(RESOURCE)),
    field("append", List(RESOURCE)),
])
.keyed(&["path"])
.rule(rules::file);

const DIRECTORY: &Record = &record(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("mode", Integer),
])
.keyed(&["path"])
.rule(rules::node);

const LINK: &Record = &record(&[
    field("path", Text).required(),
    field("overwrite", Bool),
    field("user", OWNER),
    field("group", OWNER),
    field("target", Text),
    field("hard", Bool),
])
.keyed(&["path"])
.rule(rules::link);

const UNIT: &Record = &record(&[
    field("name", Text).required(),
    field("enabled", Bool),
    field("mask", Bool),
    field("contents", Text),
    field("dropins", List(DROPIN)),
    field("contentsLocal", Text).sugar(),
])
.keyed(&["name"])
.rule(rules::unit);

const DROPIN: &Record =
    &record(&[field("name", Text).required(), field("contents", Text), field("contentsLocal", Text).sugar()])
        .keyed(&["name"])
        .rule(rules::dropin);

const USER: &Record = &record(&[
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
])
.keyed(&["name"]);

const GROUP: &Record = &record(&[
    field("name", Text).required(),
    field("gid", Integer),
    field("passwordHash", Text),
    field("shouldExist", Bool).since(2),
    field("system", Bool),
])
.keyed(&["name"]);
