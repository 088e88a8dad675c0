//! What a snapshot's bytes say, read in one pass and never held whole.

use std::io::{self, Read};
use std::sync::LazyLock;

use kprov_contract::prelude::*;
use openssl::sha::Sha256;
use regex::bytes::Regex;

use super::origin::Origin;

/// A snapshot is a database followed by its SHA-256.
pub const TRAILER: usize = 32;
const BLOCK: usize = 1 << 20;
/// More than the longest text that is looked for, which may lie across two blocks.
const OVERLAP: usize = 512;
/// Users' own data can look like a key's name, in any amount.
const MOST_FINDS: usize = 4096;

/// How the API server starts a value that it has encrypted.
static KEY_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?-u)k8s:enc:[a-z]{1,16}:v[0-9]:[!-9;-~]{1,253}:").expect("it is valid"));

#[derive(Default)]
pub struct Checksum {
    hasher: Sha256,
    /// The last bytes, which are the trailer if no more follow.
    held: Vec<u8>,
}

impl Checksum {
    pub fn update(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        let data = self.held.len().saturating_sub(TRAILER);
        self.hasher.update(&self.held[..data]);
        self.held.drain(..data);
    }

    /// The digest of all the bytes, if the trailer fits the rest.
    pub fn verify(mut self) -> Result<String> {
        let intact = self.hasher.clone().finish() == *self.held;
        ensure!(intact, "the etcd snapshot is incomplete or damaged: its checksum does not match");
        self.hasher.update(&self.held);
        Ok(hex::encode(self.hasher.finish()))
    }
}

/// Of a snapshot that is whole. The database keeps each value in one piece, so a search of its bytes misses none, but
/// may also find some that were deleted.
#[derive(Default)]
pub struct Contents {
    pub digest: String,
    pub size: u64,
    pub key_names: BTreeSet<String>,
    pub origins: BTreeSet<Origin>,
}

impl Contents {
    /// The outer error is the reader's own, and the inner one says that what it gave is no whole snapshot.
    pub fn read(mut snapshot: impl Read) -> io::Result<Result<Contents>> {
        let (mut contents, mut checksum) = (Contents::default(), Checksum::default());
        let mut window = Vec::with_capacity(BLOCK + OVERLAP);
        loop {
            window.drain(..window.len().saturating_sub(OVERLAP));
            let kept = window.len();
            if snapshot.by_ref().take(BLOCK as u64).read_to_end(&mut window)? == 0 {
                return Ok(checksum.verify().map(|digest| Contents { digest, ..contents }));
            }
            checksum.update(&window[kept..]);
            contents.size += (window.len() - kept) as u64;
            contents.search(&window);
        }
    }

    fn search(&mut self, bytes: &[u8]) {
        let names = KEY_NAME.find_iter(bytes).filter_map(|found| found.as_bytes().rsplit(|byte| *byte == b':').nth(1));
        if self.key_names.len() < MOST_FINDS {
            self.key_names.extend(names.dedup().map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        if self.origins.len() < MOST_FINDS {
            self.origins.extend(Origin::all_in(bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_wherever_the_blocks_divide_it() {
        let text = b"k8s:enc:secretbox:v1:key-2:";
        for before in BLOCK - text.len()..=BLOCK {
            let data = [&vec![0; before][..], text, b"sealed"].concat();
            let snapshot = [&data[..], &openssl::sha::sha256(&data)].concat();
            let contents = Contents::read(&snapshot[..]).unwrap().unwrap();
            assert_eq!(Vec::from_iter(contents.key_names), ["key-2"]);
            assert_eq!(contents.digest, kprov_kit::digest::of_bytes(&snapshot));
            assert_eq!(contents.size, snapshot.len() as u64);
        }
    }
}
