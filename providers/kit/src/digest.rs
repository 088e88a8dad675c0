//! SHA-256 in hex, by OpenSSL, which is quick even in a debug build.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt as _;

use kprov_contract::prelude::*;
use openssl::hash::{Hasher, MessageDigest};

/// Device, inode, size, and the times of the last changes to content and to the inode.
type Identity = (u64, u64, u64, [i64; 4]);

/// One binary goes to many hosts, and each of those is planned more than once.
static KNOWN: Mutex<BTreeMap<Identity, Arc<Mutex<Option<String>>>>> = Mutex::new(BTreeMap::new());

pub fn of_bytes(bytes: &[u8]) -> String {
    hex::encode(openssl::sha::sha256(bytes))
}

pub fn of_file(path: &Path) -> io::Result<String> {
    let about = std::fs::metadata(path)?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let times = [about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
    let identity = (about.dev(), about.ino(), about.len(), times);
    let slot = KNOWN.lock().entry(identity).or_default().clone();
    let mut slot = slot.lock();
    if let Some(known) = &*slot {
        return Ok(known.clone());
    }
    let mut hasher = Hasher::new(MessageDigest::sha256())?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut hasher)?;
    Ok(slot.insert(hex::encode(hasher.finish()?)).clone())
}

/// A hash that someone wrote, in lower case.
pub fn parse(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()), "a SHA-256 is 64 hex digits");
    Ok(text.to_ascii_lowercase())
}
