//! A local OVA, or an OVF with its files beside it: its contents, whether they are sound, and what identifies them.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, SeekFrom};

use kprov_contract::prelude::*;
use kprov_kit::digest;
use openssl::hash::{Hasher, MessageDigest};

use crate::xml::Node;

const LARGEST_TEXT: u64 = 8 << 20;

/// Some bytes of a local file.
pub struct Part {
    path: PathBuf,
    offset: u64,
    pub size: u64,
}

impl Part {
    pub fn open(&self) -> Result<File> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file)
    }

    fn text(&self, what: &str) -> Result<String> {
        ensure!(self.size <= LARGEST_TEXT, "its {what} is over {} MiB", LARGEST_TEXT >> 20);
        let mut text = String::new();
        self.open()?.take(self.size).read_to_string(&mut text).with_context(|| format!("cannot read its {what}"))?;
        Ok(kprov_lang::decode(&text).text.into())
    }

    fn digest(&self, algorithm: MessageDigest) -> Result<String> {
        let mut hasher = Hasher::new(algorithm)?;
        io::copy(&mut io::BufReader::with_capacity(1 << 20, self.open()?.take(self.size)), &mut hasher)?;
        Ok(hex::encode(hasher.finish()?))
    }
}

pub struct Package {
    pub descriptor: String,
    pub envelope: Node,
    /// The descriptor's name without its extension, which the manifest shares.
    stem: String,
    /// By the names that the descriptor uses.
    parts: BTreeMap<String, Part>,
}

fn is_descriptor(name: &str) -> bool {
    name.to_lowercase().ends_with(".ovf")
}

fn files_beside(descriptor: &Path) -> Result<BTreeMap<String, Part>> {
    let mut parts = BTreeMap::new();
    for entry in std::fs::read_dir(std::path::absolute(descriptor)?.parent().unwrap_or(descriptor))? {
        let entry = entry?;
        let size = entry.path().metadata().map_or(0, |metadata| metadata.len());
        parts.insert(entry.file_name().to_string_lossy().into_owned(), Part { path: entry.path(), offset: 0, size });
    }
    Ok(parts)
}

fn files_inside(archive: &Path, length: u64) -> Result<BTreeMap<String, Part>> {
    let mut parts = BTreeMap::new();
    for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
        let entry = entry.ok().context("it is not an OVA, or it is damaged")?;
        let part = Part { path: archive.into(), offset: entry.raw_file_position(), size: entry.size() };
        ensure!(part.offset.saturating_add(part.size) <= length, "it is cut short");
        parts.insert(entry.path()?.to_string_lossy().trim_start_matches("./").to_owned(), part);
    }
    Ok(parts)
}

impl Package {
    pub fn read(path: &Path) -> Result<Package> {
        let length = path.metadata()?.len();
        let loose = path.file_name().map(|name| name.to_string_lossy().into_owned()).filter(|name| is_descriptor(name));
        let parts = if loose.is_some() { files_beside(path)? } else { files_inside(path, length)? };
        let packed = || parts.keys().find(|name| is_descriptor(name) && !name.starts_with("._")).cloned();
        let name = loose.or_else(packed).context("it holds no `.ovf` descriptor")?;
        let descriptor = parts.get(&name).context("its directory doesn't list it")?.text("descriptor")?;
        let envelope = Node::parse(&descriptor).context("its descriptor is not XML")?;
        let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem).to_owned();
        Ok(Package { descriptor, envelope, stem, parts })
    }

    pub fn part(&self, name: &str) -> Result<&Part> {
        self.parts.get(name).with_context(|| format!("it lacks its file {name:?}"))
    }

    fn references(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.envelope.get("References").each("File").filter_map(|file| Some((file.attribute("href")?, file)))
    }

    /// Checks that the files which the descriptor names are there, and are what the manifest says. It reads them all.
    pub fn verify(&self) -> Result<()> {
        ensure!(self.envelope.has("VirtualSystem"), "it is not one virtual machine");
        for (name, file) in self.references() {
            let plain = matches!(file.attribute("compression"), None | Some("" | "identity"));
            ensure!(plain && file.attribute("chunkSize").is_none(), "its {name:?} is compressed or split");
            self.part(name)?;
        }
        let Some(manifest) = self.parts.get(&format!("{}.mf", self.stem)) else { return Ok(()) };
        for line in manifest.text("manifest")?.lines().filter(|line| !line.trim().is_empty()) {
            let fields = line.split_once('(').and_then(|(algorithm, rest)| {
                let (name, sum) = rest.rsplit_once(')')?;
                Some((algorithm.trim(), name.trim(), sum.trim_start().strip_prefix('=')?.trim()))
            });
            let (algorithm, name, sum) =
                fields.context("its manifest has a line that is not `ALGORITHM(FILE)= DIGEST`")?;
            let algorithm = match algorithm {
                "SHA1" => MessageDigest::sha1(),
                "SHA256" | "SHA2-256" => MessageDigest::sha256(),
                "SHA512" | "SHA2-512" => MessageDigest::sha512(),
                other => bail!("its manifest uses the unknown algorithm {other:?}"),
            };
            let actual = self.part(name)?.digest(algorithm)?;
            ensure!(actual.eq_ignore_ascii_case(sum), "its {name:?} doesn't have the digest that its manifest gives");
        }
        Ok(())
    }

    /// The capacity in bytes of the disk that comes first, where the descriptor gives it as a number.
    pub fn first_capacity(&self) -> Option<i64> {
        let disk = self.envelope.get("DiskSection").each("Disk").next()?;
        let units: String = disk.attribute("capacityAllocationUnits").unwrap_or("byte").split_whitespace().collect();
        let power = if units == "byte" { 0 } else { units.strip_prefix("byte*2^")?.parse().ok()? };
        disk.attribute("capacity")?.parse::<i64>().ok()?.checked_mul(2_i64.checked_pow(power)?)
    }
}

/// A SHA-256 of the content, wherever it lies. A file is hashed once in a run.
pub fn content_digest(path: &Path) -> Option<String> {
    let mut digests = digest::of_file(path).ok()?;
    if !is_descriptor(&path.to_string_lossy()) {
        return Some(digests);
    }
    let package = Package::read(path).ok()?;
    for (name, _) in package.references() {
        digests += &digest::of_file(&package.part(name).ok()?.path).ok()?;
    }
    Some(digest::of_bytes(digests.as_bytes()))
}
