//! Flatcar's releases: their names, the files that a network install takes from one, and which ones profiles boot.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use crate::matchbox::messages::{NetBoot, Profile};
use crate::matchbox::{Directory, Kind};
use crate::serve::mirror::Index;

pub const KERNEL: &str = "flatcar_production_pxe.vmlinuz";
const INITRD: &str = "flatcar_production_pxe_image.cpio.gz";
const DISK: &str = "flatcar_production_image.bin.bz2";
/// Each has a detached signature, whose name adds `.sig`.
pub const IMAGES: [&str; 3] = [KERNEL, INITRD, DISK];
/// Tells which version `current` is.
pub const VERSION_FILE: &str = "version.txt";

const CHANNEL: &str = "stable|beta|alpha|lts";
const NUMBER: &str = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}";

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("Flatcar {channel} {version} for {}", board.trim_end_matches("-usr"))]
pub struct Release {
    pub channel: String,
    /// Such as `amd64-usr`.
    pub board: String,
    /// A number, or an alias: `current` or `current-YEAR`.
    pub version: String,
}

impl Release {
    /// Reads `CHANNEL/BOARD/VERSION/FILE`.
    pub fn of_path(path: &str) -> Option<(Release, &str)> {
        static PATH: LazyLock<Regex> = LazyLock::new(|| pattern("", "/"));
        Release::matching(&PATH, path)
    }

    /// Reads the URL of an image on Flatcar's release server.
    pub fn of_url(url: &str) -> Option<(Release, &str)> {
        static URL: LazyLock<Regex> = LazyLock::new(|| pattern("https?://", r"\.release\.flatcar-linux\.net/"));
        Release::matching(&URL, url).filter(|(_, file)| IMAGES.contains(file))
    }

    /// The releases that a profile boots from.
    pub fn named_by(boot: &NetBoot) -> impl Iterator<Item = Release> {
        boot.initrd.iter().chain([&boot.kernel]).filter_map(|url| Some(Release::of_url(url)?.0))
    }

    fn matching<'a>(pattern: &Regex, text: &'a str) -> Option<(Release, &'a str)> {
        let (_, [channel, board, version, file]) = pattern.captures(text)?.extract();
        Some((Release { channel: channel.into(), board: board.into(), version: version.into() }, file))
    }

    pub fn is_alias(&self) -> bool {
        self.version.starts_with("current")
    }

    pub fn at(&self, version: &str) -> Release {
        Release { version: version.into(), ..self.clone() }
    }

    pub fn path(&self) -> String {
        format!("{}/{}/{}", self.channel, self.board, self.version)
    }
}

fn pattern(before_channel: &str, after_channel: &str) -> Regex {
    let rest = format!(r"(amd64-usr|arm64-usr)/(current(?:-[0-9]{{1,9}})?|{NUMBER})/([A-Za-z0-9_.]+)");
    Regex::new(&format!("^{before_channel}({CHANNEL}){after_channel}{rest}$")).expect("the pattern is valid")
}

pub fn is_number(version: &str) -> bool {
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^{NUMBER}$")).expect("the pattern is valid"));
    WHOLE.is_match(version)
}

/// The version that a [`VERSION_FILE`] gives.
pub fn number_in(file: &[u8]) -> Option<String> {
    let text = kprov_lang::decode(file).text;
    let version = text.lines().find_map(|line| line.trim().strip_prefix("FLATCAR_VERSION="))?;
    is_number(version).then(|| version.into())
}

/// The releases that profiles boot from.
#[derive(Default)]
pub struct Named {
    /// How often each is named, which is at least once.
    pub releases: HashMap<Release, usize>,
    /// Grows with each new or changed profile.
    pub edition: u64,
}

impl Index for Named {
    type Item = Profile;
    const KIND: Kind = Kind::Profile;

    fn read(store: &Directory, file: &str) -> Result<Option<Profile>> {
        store.read_profile(file)
    }

    fn add(&mut self, _file: &str, profile: &Profile) {
        self.edition += 1;
        for release in profile.boot.iter().flat_map(Release::named_by) {
            *self.releases.entry(release).or_default() += 1;
        }
    }

    fn remove(&mut self, _file: &str, profile: &Profile) {
        for release in profile.boot.iter().flat_map(Release::named_by) {
            if let Some(count @ 2..) = self.releases.remove(&release) {
                self.releases.insert(release, count - 1);
            }
        }
    }
}
