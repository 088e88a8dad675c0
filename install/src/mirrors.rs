//! Mirrors of plugins: a folder of archives or of unpacked ones, or the same over HTTPS with an index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context as _, Result};
use itertools::Itertools as _;
use kprov_contract::plugin::Source;
use kprov_contract::versions::{self, Version};
use kprov_kit::atomic::found;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::installed;
use crate::offer::{Offer, Place};
use crate::web::{Address, Web};

#[derive(Default, Serialize, Deserialize)]
struct Index {
    versions: BTreeMap<String, serde_json::Value>,
}

#[derive(Default, Serialize, Deserialize)]
struct Archives {
    /// By platform.
    archives: BTreeMap<String, Archive>,
}

#[derive(Serialize, Deserialize)]
struct Archive {
    url: String,
    #[serde(default)]
    hashes: Vec<String>,
}

fn archive_name(source: &Source, version: &Version, platform: &str) -> String {
    format!("terraform-provider-{}_{version}_{platform}.zip", source.name)
}

pub fn versions_in(mirror: &Path, source: &Source) -> Result<Vec<Version>> {
    let folder = mirror.join(source.to_string());
    let entries = found(std::fs::read_dir(&folder)).with_context(|| format!("cannot read {}", folder.display()))?;
    let version = |name: String| {
        let of_archive =
            name.strip_prefix(&format!("terraform-provider-{}_", source.name)).and_then(|rest| rest.split('_').next());
        of_archive.unwrap_or(&name).parse().ok()
    };
    Ok(entries
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| version(entry.file_name().into_string().ok()?))
        .collect())
}

pub fn offer_in(mirror: &Path, source: &Source, version: &Version, platform: &str) -> Option<Offer> {
    let folder = Some(installed::place(mirror, source, version, platform)).filter(|folder| folder.is_dir());
    let archive = Some(mirror.join(source.to_string()).join(archive_name(source, version, platform)))
        .filter(|file| file.is_file());
    Some(Offer::unsigned(folder.map(Place::Folder).or(archive.map(Place::Archive))?, Vec::new()))
}

fn document(mirror: &Url, source: &Source, name: &str) -> Result<Address> {
    Address::private(mirror.clone()).join(&format!("./{source}/{name}.json"))
}

pub fn versions_at(web: &Web, mirror: &Url, source: &Source) -> Result<Vec<Version>> {
    let index = web.json::<Index>(&document(mirror, source, "index")?)?;
    Ok(index
        .iter()
        .flat_map(|(index, _)| index.versions.keys())
        .filter_map(|version| versions::parse(version))
        .collect())
}

pub fn offer_at(web: &Web, mirror: &Url, source: &Source, version: &Version, platform: &str) -> Result<Option<Offer>> {
    let Some((mut all, base)) = web.json::<Archives>(&document(mirror, source, &version.to_string())?)? else {
        return Ok(None);
    };
    let Some(Archive { url, mut hashes }) = all.archives.remove(platform) else { return Ok(None) };
    hashes.retain(|hash| hash.starts_with("h1:") || hash.starts_with("zh:"));
    Ok(Some(Offer::unsigned(Place::Download(base.join(&url)?), hashes)))
}

/// Copies an archive into a mirror, and lists it so that the folder can also be served.
pub fn add(
    mirror: &Path,
    source: &Source,
    version: &Version,
    platform: &str,
    archive: &Path,
    hashes: &BTreeSet<String>,
) -> Result<()> {
    fn edit<T: Default + Serialize + serde::de::DeserializeOwned>(
        path: &Path,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let read = found(std::fs::read(path))?.map(|json| serde_json::from_slice(&json)).transpose();
        let mut document =
            read.with_context(|| format!("{} is damaged; delete it", path.display()))?.unwrap_or_default();
        change(&mut document);
        crate::staging::replace(path, |new| Ok(std::fs::write(new, serde_json::to_vec_pretty(&document)?)?))
    }
    let (folder, url) = (mirror.join(source.to_string()), archive_name(source, version, platform));
    crate::staging::replace(&folder.join(&url), |new| Ok(std::fs::copy(archive, new)?))?;
    let hashes = hashes.iter().filter(|hash| hash.starts_with("h1:")).cloned().collect_vec();
    edit(&folder.join(format!("{version}.json")), |all: &mut Archives| {
        drop(all.archives.insert(platform.into(), Archive { url, hashes }))
    })?;
    edit(&folder.join("index.json"), |index: &mut Index| {
        drop(index.versions.insert(version.to_string(), serde_json::json!({})))
    })
}
