//! `scripts/prepare-lab` and all that it reads, carried in the binary.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::process::Command;

use include_dir::{Dir, include_dir};
use kprov_contract::prelude::*;
use kprov_kit::{cache_dir, digest};

use crate::system;

macro_rules! scripts {
    ($($path:literal),*) => { [$(($path, include_bytes!(concat!("../../../scripts/", $path)).as_slice())),*] };
}

const SCRIPTS: [(&str, &[u8]); 7] = scripts![
    "prepare-lab",
    "lib/binaries.sh",
    "lib/common.sh",
    "lib/control-plane.sh",
    "lib/debian.sh",
    "lib/image.sh",
    "lib/oci.sh"
];
static NODE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../scripts/node");

/// What to put in the cache. The script has a default for a list that is empty.
pub struct Preparation {
    pub kubernetes: Vec<String>,
    pub etcd: Vec<String>,
    pub helm: Option<String>,
    pub kubeadm: bool,
}

impl Preparation {
    /// The source of the module whose clusters run in the lab.
    pub const MODULE: &str = "kprov/local";

    /// Adds what one call of that module needs. `argument` gives the value of one, or null.
    pub fn add_cluster(&mut self, argument: impl Fn(&str) -> Result<Value>) -> Result<()> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        self.kubernetes.push(text(&argument("kubernetes_version")?).context("`kubernetes_version` is not known yet")?);
        self.etcd.push(text(argument("versions")?.attr("etcd")).unwrap_or_else(|| "default".into()));
        self.kubeadm |= argument("control_plane")?.as_str() == Some("kubeadm");
        Ok(())
    }

    /// Fails where no lab can be prepared. `again` is the command to run with sudo.
    pub fn check_machine(again: &str) -> Result<(), Diagnostic> {
        if !system::installed("apt-get") || !system::installed("bash") {
            let error = Diagnostic::error("the lab runs only on Debian, and this machine has no apt");
            return Err(error.help("use a Debian virtual machine, or `kprov new hosts` for machines that you have"));
        }
        system::require_root().map_err(|error| Diagnostic::error(&error.message).help(format!("run `sudo {again}`")))
    }

    /// The script, with its arguments. It is kept in the cache, so that an interrupted run leaves nothing elsewhere.
    pub fn command(&self) -> Result<Command> {
        let cache = cache_dir()?;
        let unpacked = unpack(&cache.join("lab")).with_context(|| format!("cannot write in {}", cache.display()))?;
        let mut command = Command::new("bash");
        command.arg(unpacked.join("scripts/prepare-lab")).env("KPROV_CACHE_DIR", cache);
        for (flag, versions) in
            [("--kubernetes", &self.kubernetes[..]), ("--etcd", &self.etcd), ("--helm", self.helm.as_slice())]
        {
            command.args(versions.iter().flat_map(|version| [flag, version]));
        }
        command.args(self.kubeadm.then_some("--kubeadm"));
        Ok(command)
    }
}

/// A folder that is named by what it holds, and appears whole or not at all.
fn unpack(parent: &Path) -> Result<PathBuf> {
    let mut files = BTreeMap::from(SCRIPTS.map(|(path, content)| (PathBuf::from(path), content)));
    let mut open = vec![&NODE];
    while let Some(dir) = open.pop() {
        files.extend(dir.files().map(|file| (Path::new("node").join(file.path()), file.contents())));
        open.extend(dir.dirs());
    }
    let target = parent.join(format!("scripts-{:.12}", digest::of_bytes(format!("{files:?}").as_bytes())));
    if target.is_dir() {
        return Ok(target);
    }
    fs::create_dir_all(parent)?;
    let staged = tempfile::tempdir_in(parent)?;
    for (path, content) in files {
        let path = staged.path().join("scripts").join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(if content.starts_with(b"#!") { 0o755 } else { 0o644 }))?;
    }
    match fs::rename(staged.path(), &target) {
        Err(error) if !target.is_dir() => Err(error.into()),
        _ => Ok(target),
    }
}
