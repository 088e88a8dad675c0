//! One plugin's package as a registry or a mirror offers it, and the check of what is then fetched.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kprov_contract::plugin::Source;

use crate::archive::{self, Format};
use crate::web::{Address, Web};
use crate::{hashes, installed, lock};

pub enum Place {
    Folder(PathBuf),
    Archive(PathBuf),
    Download(Address),
}

pub struct Offer {
    pub place: Place,
    /// What it is said to have. It must have one of them, if there are any.
    pub hashes: Vec<String>,
    /// Those of every platform, which the release's signature covers.
    pub signed: Vec<String>,
    /// Why it is believed, for the user.
    pub warrant: String,
}

impl Offer {
    pub fn unsigned(place: Place, hashes: Vec<String>) -> Offer {
        Offer { place, hashes, signed: Vec::new(), warrant: "not signed".into() }
    }

    /// Puts its files at `to`, or a link to them, and any download at `archive`. Gives every hash to lock.
    pub fn fetch(
        &self,
        web: &Web,
        source: &Source,
        locked: &BTreeSet<String>,
        archive: &Path,
        to: &Path,
    ) -> Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        let tampered = "it is not what its source says it is, so it is damaged or was tampered with";
        match &self.place {
            Place::Folder(folder) => std::os::unix::fs::symlink(std::path::absolute(folder)?, to)?,
            Place::Archive(file) => drop(fs::copy(file, archive)?),
            Place::Download(address) => web.download(address, archive)?,
        }
        if !matches!(self.place, Place::Folder(_)) {
            let hash = hashes::of_archive(archive)?;
            let needs_files = self.hashes.is_empty() || self.hashes.iter().any(|it| it.starts_with("h1:"));
            ensure!(needs_files || self.hashes.contains(&hash), "its archive has the checksum {hash}: {tampered}");
            found.insert(hash);
            archive::unpack(archive, Format::Zip, to)?;
            fs::set_permissions(installed::executable(to, source)?, fs::Permissions::from_mode(0o755))?;
        }
        installed::executable(to, source)?;
        let hash = hashes::of_folder(to)?;
        found.insert(hash.clone());
        ensure!(
            self.hashes.is_empty() || self.hashes.iter().any(|it| found.contains(it)),
            "its files have the hash {hash}: {tampered}"
        );
        ensure!(
            locked.is_empty() || !locked.is_disjoint(&found),
            "its hash, {hash}, is none that {} lists. If that was written on another platform, add this one there with \
             `kprov providers lock -platform=…`; otherwise the package has been changed",
            lock::NAME
        );
        Ok(found.into_iter().chain(self.signed.iter().cloned()).collect())
    }
}
