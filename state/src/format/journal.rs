//! The journal: one checksummed frame for each commit since the snapshot.
//!
//! A frame is a record separator (0x1e), eight hex digits of CRC-32, a space, the entry and a
//! newline. With both ends marked, one damaged byte cannot hide the frames after it.
//!
//! A journal that is one file starts with a head, which says how much of it is known to be durable. That tells
//! a file that was cut short from a last frame that a crash tore.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kprov_lang::Str;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::object::{Reader, StoredObject, StoredOutput, Writer};
use super::parse;
use super::sealed::{DataKey, Keyring, WrappedKey};
use super::snapshot::Snapshot;
use crate::{ObjectKey, Record, State};

const START: u8 = 0x1e;
const HEAD: u8 = b'#';

/// The run that a journal is of. kprov 0.1.0 named none.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    /// The checksum of the snapshot that it started from.
    after: u32,
}

impl Run {
    pub fn after(checksum: u32) -> Run {
        Run { id: uuid::Uuid::new_v4().to_string(), after: checksum }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry<V> {
    lineage: String,
    serial: u64,
    run: Option<Run>,
    records: Vec<StoredRecord<V>>,
    types: Vec<Box<RawValue>>,
}

/// An entry's place in history, and if it is encrypted, the whole entry. The place stays in the
/// clear, so that one from before a change of key can be skipped without opening it.
#[derive(Serialize, Deserialize)]
struct Cover {
    lineage: String,
    serial: u64,
    run: Option<Run>,
    /// In a state's first run, when no history holds it yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<WrappedKey>,
    sealed: Option<String>,
}

impl Cover {
    /// Whether the run that wrote it started from this snapshot.
    fn continues(&self, snapshot: &Snapshot) -> bool {
        match &snapshot.journal {
            Some(id) => self.run.as_ref().is_some_and(|run| run.id == *id),
            None => self.run.as_ref().is_none_or(|run| run.after == snapshot.checksum),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredRecord<V> {
    Intend(StoredObject<V>),
    Abandon(String),
    Put(StoredObject<V>),
    Remove { address: String, deposed: Option<Str> },
    Barrier { name: Str, members: Vec<String> },
    Outputs(BTreeMap<Str, StoredOutput<V>>),
    Inputs(BTreeMap<Str, StoredOutput<V>>),
    Edition(u64),
}

/// The entry that takes `state` to its next serial.
pub fn encode(state: &State, records: &[Record], run: &Run, key: Option<&DataKey>) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    let records = records.iter().map(|record| match record {
        Record::Intend(address, intent) => StoredRecord::Intend(writer.intent(address, intent)),
        Record::Abandon(address) => StoredRecord::Abandon(address.to_string()),
        Record::Put(key, object) => StoredRecord::Put(writer.object(key, object)),
        Record::Remove(key) => StoredRecord::Remove { address: key.address.to_string(), deposed: key.deposed.clone() },
        Record::Barrier(name, members) => {
            StoredRecord::Barrier { name: name.clone(), members: Writer::dependencies(members) }
        }
        Record::Outputs(outputs) => StoredRecord::Outputs(writer.outputs(outputs)),
        Record::Inputs(inputs) => StoredRecord::Inputs(writer.outputs(inputs)),
        Record::Edition(edition) => StoredRecord::Edition(*edition),
    });
    let records = records.collect();
    let (lineage, serial) = (state.lineage.clone(), state.serial + 1);
    let entry = Entry { lineage, serial, run: Some(run.clone()), records, types: writer.types() };
    let plain = serde_json::to_vec(&entry)?;
    let Some(key) = key else { return Ok(plain) };
    let (sealed, key) = (Some(key.encrypt(&plain)?), (serial == 1).then(|| key.wrapped.clone()));
    Ok(serde_json::to_vec(&Cover { lineage: entry.lineage, serial, run: entry.run, key, sealed })?)
}

/// Brings a snapshot up to date. It fails unless the journal is sound, and is the one that the snapshot needs.
pub fn replay(snapshot: &mut Snapshot, journal: &[u8], may_tear: bool) -> Result<()> {
    let start = snapshot.state.serial;
    for bytes in entries(journal, may_tear)? {
        let cover: Cover = parse(bytes).context("its journal cannot be read")?;
        ensure!(cover.lineage == snapshot.state.lineage, "its journal belongs to another state");
        let serial = snapshot.state.serial;
        if cover.serial > serial {
            ensure!(cover.continues(snapshot), "its journal is from another run than its snapshot");
            ensure!(cover.serial == serial + 1, "its journal skips from serial {serial} to {}", cover.serial);
            apply(snapshot, &cover, bytes).context("its journal cannot be read")?;
        }
    }
    ensure!(
        snapshot.journal.is_none() || snapshot.state.serial > start,
        "the snapshot is from a run that had not ended, and the journal with all that the run did is {}",
        if journal.is_empty() { "missing" } else { "not the one here" }
    );
    Ok(())
}

/// The entries that are left of a journal that may be damaged anywhere.
pub struct Remains<'a> {
    entries: Vec<(Cover, &'a [u8])>,
    /// Something that is no entry follows the last, or the end is missing.
    ends_badly: bool,
}

impl Remains<'_> {
    pub fn of(journal: &[u8]) -> Remains<'_> {
        let (frames, durable) = behead(journal);
        let mut remains = Remains { entries: Vec::new(), ends_badly: false };
        for piece in frames.split(|b| [START, b'\n', b'\r'].contains(b)).filter(|piece| !piece.is_empty()) {
            // A frame's marks are outside its checksum, so it is sound even if one of them is not.
            let sound = [piece, &piece[1..], &piece[..piece.len() - 1]].into_iter().find_map(checked);
            let entry = sound.and_then(|bytes| Some((parse(bytes).ok()?, bytes)));
            remains.ends_badly = entry.is_none();
            remains.entries.extend(entry);
        }
        remains.ends_badly |= journal.len() < durable;
        remains
    }

    pub fn lineage(&self) -> Option<&str> {
        self.entries.first().map(|(cover, _)| &*cover.lineage)
    }

    /// The empty state that it would have started from, if its entries can be read without a snapshot.
    pub fn origin(&self, keyring: &mut Keyring) -> Result<Option<Snapshot>> {
        let first = self.entries.first().map(|(cover, _)| cover);
        let Some(first) = first.filter(|first| first.sealed.is_none() || first.key.is_some()) else { return Ok(None) };
        Ok(Some(Snapshot {
            state: State { lineage: first.lineage.clone(), ..State::default() },
            journal: first.run.as_ref().map(|run| run.id.clone()),
            key: first.key.clone().map(|key| keyring.unwrap(key)).transpose()?,
            checksum: 0,
        }))
    }

    /// Applies all that follow the snapshot, past any gap, since each record stands alone. Returns how many.
    pub fn replay(&self, snapshot: &mut Snapshot, losses: &mut Vec<String>) -> usize {
        let (start, mut applied, mut foreign) = (snapshot.state.serial, 0, 0);
        // The snapshot that its run started from is lost, and this is an earlier one.
        let is_later = snapshot.journal.is_none() && self.entries.first().is_some_and(|(c, _)| c.serial > start + 1);
        for (cover, bytes) in &self.entries {
            let serial = snapshot.state.serial;
            let is_ours = cover.lineage == snapshot.state.lineage;
            if is_ours && cover.serial <= serial {
                continue;
            }
            if !is_ours || !(is_later || cover.continues(snapshot)) {
                foreign += 1;
            } else if apply(snapshot, cover, bytes).is_ok() {
                applied += 1;
                let gap = (cover.serial > serial + 1).then(|| format!("between serials {serial} and {}", cover.serial));
                losses.extend(gap.map(|gap| format!("what was recorded {gap} is lost")));
            } else {
                losses.push(format!("the journal's entry for serial {} cannot be read", cover.serial));
            }
        }
        if foreign > 0 {
            losses.push("the journal's entries from another state or run were left out".into());
        }
        if self.ends_badly || (snapshot.journal.is_some() && applied == 0) {
            losses.push(format!("what was recorded after serial {} is lost", snapshot.state.serial));
        }
        applied
    }
}

/// Applies the whole of an entry, or none of it.
fn apply(snapshot: &mut Snapshot, cover: &Cover, bytes: &[u8]) -> Result<()> {
    let Snapshot { state, key, .. } = snapshot;
    ensure!(cover.sealed.is_some() == key.is_some(), "it is not encrypted as the snapshot is");
    let opened = key.as_ref().zip(cover.sealed.as_ref()).map(|(key, sealed)| key.decrypt(sealed)).transpose()?;
    let entry: Entry<&RawValue> = parse(opened.as_deref().unwrap_or(bytes))?;
    ensure!(entry.serial == cover.serial, "an entry has two serials");
    let mut records = Vec::new();
    let mut reader = Reader::new(&entry.types)?;
    for record in entry.records {
        records.push(match record {
            StoredRecord::Intend(stored) => reader.intent(stored).map(|(at, intent)| Record::Intend(at, intent))?,
            StoredRecord::Abandon(address) => Record::Abandon(reader.address(address)?),
            StoredRecord::Put(stored) => reader.object(stored).map(|(key, o)| Record::Put(key, Arc::new(o)))?,
            StoredRecord::Remove { address, deposed } => {
                Record::Remove(ObjectKey { address: reader.address(address)?, deposed })
            }
            StoredRecord::Barrier { name, members } => Record::Barrier(name, reader.dependencies(members)?.into()),
            StoredRecord::Inputs(inputs) => Record::Inputs(reader.outputs(inputs)?),
            StoredRecord::Outputs(outputs) => Record::Outputs(reader.outputs(outputs)?),
            StoredRecord::Edition(edition) => Record::Edition(edition),
        });
    }
    records.iter().for_each(|record| state.apply(record));
    state.serial = entry.serial;
    Ok(())
}

pub fn frame(entry: &[u8]) -> Vec<u8> {
    [&[START], checksum(entry).as_bytes(), entry, b"\n"].concat()
}

/// It is always as long, so it can be rewritten in place.
pub fn head(durable: u64) -> Vec<u8> {
    let length = format!("{durable:020}");
    [&[HEAD], checksum(length.as_bytes()).as_bytes(), length.as_bytes(), b"\n"].concat()
}

/// The frames, and the length that the whole must have. A head that was read while it changed promises nothing.
fn behead(journal: &[u8]) -> (&[u8], usize) {
    let Some(([HEAD, line @ .., b'\n'], frames)) = journal.split_at_checked(head(0).len()) else { return (journal, 0) };
    (frames, checked(line).and_then(|length| str::from_utf8(length).ok()?.parse().ok()).unwrap_or(0))
}

fn checksum(entry: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(entry))
}

/// The entry in a frame without its marks, if its checksum holds.
fn checked(line: &[u8]) -> Option<&[u8]> {
    line.split_at_checked(9).filter(|(sum, entry)| *sum == checksum(entry).as_bytes()).map(|(_, entry)| entry)
}

/// The entries of a journal. With `may_tear`, a last frame that was not wholly written is dropped:
/// its commit never returned, so nothing was done on the strength of it.
fn entries(journal: &[u8], may_tear: bool) -> Result<Vec<&[u8]>> {
    let mut entries = Vec::new();
    let (mut rest, durable) = behead(journal);
    while !rest.is_empty() {
        let end = rest.iter().position(|b| *b == b'\n');
        match end.and_then(|end| Some((checked(rest[..end].strip_prefix(&[START])?)?, end))) {
            Some((entry, end)) => {
                entries.push(entry);
                rest = &rest[end + 1..];
            }
            // A crash cuts a frame short, or leaves holes in it.
            None if may_tear && !rest[1..].contains(&START) && (end.is_none() || rest.contains(&0)) => break,
            None => bail!("entry {} of its journal is damaged", entries.len() + 1),
        }
    }
    ensure!(journal.len() - rest.len() >= durable, "its journal is cut short or damaged after entry {}", entries.len());
    Ok(entries)
}
