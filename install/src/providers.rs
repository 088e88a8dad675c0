//! Chooses each plugin's version, fetches it, and locks it.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use itertools::Itertools as _;
use kprov_contract::plugin::{DEFAULT_HOST, Requirement, Source, platform};
use kprov_contract::versions::Version;
use kprov_kit::urls::without_credentials;
use kprov_lang::Diagnostic;
use kprov_planner::PluginNeed;

use crate::lock::{self, LockFile, Locked};
use crate::offer::{Offer, Place};
use crate::settings::{Method, Settings};
use crate::web::Web;
use crate::{hashes, installed, mirrors, registry, staging};

/// It works in the working directory.
pub struct Installer<'a> {
    settings: &'a Settings,
    web: Web<'a>,
    tell: fn(&str),
    lock: LockFile,
}

/// An error about one plugin, at what needs it.
fn blame(need: &PluginNeed, error: &anyhow::Error) -> anyhow::Error {
    let problem = || {
        Diagnostic::error(without_credentials(&format!(
            "cannot install the plugin {}: {error:#}",
            need.requirement.source
        )))
    };
    let help = [format!("it is needed for {}", need.reason)].into_iter().chain(need.hint.clone()).join("\n");
    let error = error.downcast_ref::<Diagnostic>().cloned().unwrap_or_else(|| problem().help(help));
    need.span.iter().fold(error, Diagnostic::at).into()
}

impl<'a> Installer<'a> {
    pub fn new(settings: &'a Settings, tell: fn(&str)) -> Result<Installer<'a>> {
        Ok(Installer { settings, web: Web::new(settings)?, tell, lock: LockFile::read(Path::new("."))? })
    }

    /// Makes each plugin ready to run. With `upgrade` it has the newest version that is allowed.
    pub fn install(mut self, needs: &[PluginNeed], upgrade: bool, may_write_lock: bool) -> Result<()> {
        let before = self.lock.clone();
        kprov_state::workdir::create()?;
        for need in needs {
            let Requirement { source, .. } = &need.requirement;
            let is_locked = self.lock.entries.contains_key(source);
            ensure!(
                is_locked || may_write_lock,
                "{} has no entry for {source}; run `kprov init` without -lockfile=readonly",
                lock::NAME
            );
            self.install_one(&need.requirement, upgrade).map_err(|error| blame(need, &error))?;
            let hash = installed::hash(&self.place(Path::new(installed::FOLDER), source))?;
            ensure!(
                may_write_lock || before.entries[source].hashes.contains(&hash),
                "{} has no hash of the files of {source} for this platform; add it with `kprov providers lock -platform={}`",
                lock::NAME,
                platform()
            );
        }
        if may_write_lock { self.finish(&before) } else { Ok(()) }
    }

    /// Locks each plugin's hashes for these platforms, and with a folder makes that a mirror of their archives.
    pub fn lock_for(mut self, needs: &[PluginNeed], platforms: &[String], mirror: Option<&Path>) -> Result<()> {
        let before = self.lock.clone();
        for (need, platform) in needs.iter().cartesian_product(platforms) {
            self.lock_one(&need.requirement, platform, mirror, &before).map_err(|error| blame(need, &error))?;
        }
        self.finish(&before)
    }

    fn finish(&self, before: &LockFile) -> Result<()> {
        if self.lock != *before {
            self.lock.write()?;
            (self.tell)(&format!("Wrote {}. Commit it, so that every machine runs the same plugins.", lock::NAME));
        }
        Ok(())
    }

    fn place(&self, tree: &Path, source: &Source) -> std::path::PathBuf {
        installed::place(tree, source, &self.lock.entries[source].version, &platform())
    }

    fn methods(&self, source: &Source) -> Result<Vec<Method>> {
        let methods = self.settings.methods(source);
        ensure!(!methods.is_empty(), "`provider_installation` in the CLI configuration has no way to get it");
        if let Some(other) = methods.iter().find(|method| matches!(method, Method::Other(_))) {
            bail!(
                "the CLI configuration would get it by {other}, which kprov doesn't have; use a filesystem or network mirror"
            );
        }
        if let Some(absent) = methods.iter().find(|method| matches!(method, Method::Filesystem(dir) if !dir.is_dir())) {
            bail!("{absent} doesn't exist; correct its path");
        }
        Ok(methods)
    }

    fn newest(&self, Requirement { source, constraints }: &Requirement) -> Result<Version> {
        let (methods, mut all) = (self.methods(source)?, BTreeSet::new());
        for method in &methods {
            all.extend(match method {
                Method::Filesystem(mirror) => mirrors::versions_in(mirror, source)?,
                Method::Network(mirror) => mirrors::versions_at(&self.web, mirror, source)?,
                _ => registry::provider_versions(&self.web, source)?,
            });
        }
        let places = methods.iter().join(" or ");
        let Some(latest) = all.last() else {
            bail!("it is not in {places}; check its `source` in `required_providers`")
        };
        let allowed = all.iter().rfind(|version| constraints.allows(version)).cloned();
        allowed.with_context(|| {
            format!("no version in {places} is a release that meets \"{constraints}\"; the newest is {latest}")
        })
    }

    /// Leaves an entry in the lock, which has no hashes if its version is new.
    fn choose(&mut self, requirement: &Requirement, upgrade: bool) -> Result<()> {
        let Requirement { source, constraints } = requirement;
        // Terraform locks the same provider under its own registry, whose builds have other hashes.
        let is_twin = |other: &Source| {
            source.host == DEFAULT_HOST && (&other.namespace, &other.name) == (&source.namespace, &source.name)
        };
        let twin =
            self.lock.entries.iter().find(|(other, locked)| is_twin(other) && constraints.allows(&locked.version));
        let version = match (self.lock.entries.get(source), twin) {
            (Some(locked), _) if !upgrade => locked.check(requirement).map(|()| locked.version.clone())?,
            (_, Some((_, locked))) if !upgrade => locked.version.clone(),
            _ => self.newest(requirement)?,
        };
        let hashes =
            self.lock.entries.remove(source).filter(|locked| locked.version == version).map(|locked| locked.hashes);
        self.lock.entries.insert(
            source.clone(),
            Locked { version, constraints: constraints.to_string(), hashes: hashes.unwrap_or_default() },
        );
        Ok(())
    }

    fn offer(&self, source: &Source, platform: &str) -> Result<(Offer, Method)> {
        let (methods, version) = (self.methods(source)?, &self.lock.entries[source].version);
        for method in &methods {
            let offer = match method {
                Method::Filesystem(mirror) => mirrors::offer_in(mirror, source, version, platform),
                Method::Network(mirror) => mirrors::offer_at(&self.web, mirror, source, version, platform)?,
                _ => registry::offer(&self.web, source, version, platform)?,
            };
            if let Some(offer) = offer {
                return Ok((offer, method.clone()));
            }
        }
        bail!("version {version} for {platform} is not in {}", methods.iter().join(" or "))
    }

    fn install_one(&mut self, requirement: &Requirement, upgrade: bool) -> Result<()> {
        self.choose(requirement, upgrade)?;
        let source = &requirement.source;
        let (Locked { version, hashes: locked, .. }, place) =
            (self.lock.entries[source].clone(), self.place(Path::new(installed::FOLDER), source));
        let link_to = |folder: &Path| staging::replace(&place, |new| Ok(symlink(std::path::absolute(folder)?, new)?));
        if installed::hash(&place).is_ok_and(|hash| locked.contains(&hash)) {
            (self.tell)(&format!("Using the plugin {source} {version}"));
            return Ok(());
        }
        // Only a lock can vouch for what is in the cache, which other configurations write to.
        let cached = self.settings.cache.as_ref().map(|cache| self.place(cache, source));
        let cached_hash = cached.as_ref().and_then(|cached| hashes::of_folder(cached).ok());
        if let Some(cached) = cached.as_ref().filter(|_| cached_hash.as_ref().is_some_and(|hash| locked.contains(hash)))
        {
            (self.tell)(&format!("Using the plugin {source} {version} from the cache"));
            return link_to(cached);
        }
        let (offer, method) = self.offer(source, &platform())?;
        (self.tell)(&format!("Installing the plugin {source} {version} from {method} ({})", offer.warrant));
        let cached = cached.filter(|_| !matches!(offer.place, Place::Folder(_)));
        let fetch = |new: &Path| offer.fetch(&self.web, source, &locked, &new.with_extension("zip"), new);
        let found = match &offer.place {
            // A link to it would take its place.
            Place::Folder(folder) if folder.canonicalize().ok() == place.canonicalize().ok() => {
                fetch(&tempfile::tempdir()?.path().join("link"))?
            }
            _ => staging::replace(cached.as_ref().unwrap_or(&place), fetch)?,
        };
        cached.iter().try_for_each(|cached| link_to(cached))?;
        self.lock.entries.entry(source.clone()).and_modify(|locked| locked.hashes.extend(found));
        Ok(())
    }

    fn lock_one(
        &mut self,
        requirement: &Requirement,
        platform: &str,
        mirror: Option<&Path>,
        before: &LockFile,
    ) -> Result<()> {
        self.choose(requirement, false)?;
        let (source, scratch) = (&requirement.source, tempfile::tempdir()?);
        let ((offer, method), Locked { version, .. }) = (self.offer(source, platform)?, &self.lock.entries[source]);
        (self.tell)(&format!("Fetching {source} {version} for {platform} from {method} ({})", offer.warrant));
        let hashes = before.entries.get(source).map(|locked| locked.hashes.clone()).unwrap_or_default();
        let count = |kind: &str| hashes.iter().filter(|hash| hash.starts_with(kind)).count();
        // A lock from a registry has every platform's archive. An unsigned package may add to another lock only for
        // another machine, and on request: here it is just what `init` would refuse.
        let may_be_new = match offer.signed.is_empty() {
            true => count("zh:") <= count("h1:") && mirror.is_none() && platform != self::platform(),
            false => count("zh:") <= 1,
        };
        let locked = if may_be_new { BTreeSet::new() } else { hashes };
        let archive = scratch.path().join("zip");
        let found = offer.fetch(&self.web, source, &locked, &archive, &scratch.path().join("files"))?;
        if let Some(mirror) = mirror {
            ensure!(archive.exists(), "{method} has it unpacked, and a mirror is made of archives");
            mirrors::add(mirror, source, version, platform, &archive, &found)?;
        }
        self.lock.entries.entry(source.clone()).and_modify(|locked| locked.hashes.extend(found));
        Ok(())
    }
}
