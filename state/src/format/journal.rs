//! The journal: one checksummed frame for each commit since the snapshot.
//!
//! A frame is a record separator (0x1e), eight hex digits of CRC-32, a space, the entry and a
//! newline. With both ends marked, one damaged byte cannot hide the frames after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use kprov_lang::Str;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::object::{Reader, StoredObject, StoredOutput, Writer};
use super::parse;
use super::sealed::DataKey;
use crate::{ObjectKey, Record, State};

const START: u8 = 0x1e;

#[derive(Serialize, Deserialize)]
struct Entry<V> {
    lineage: String,
    serial: u64,
    records: Vec<StoredRecord<V>>,
    types: Vec<Box<RawValue>>,
}

/// An entry's place in history, and if it is encrypted, the whole entry. The place stays in the
/// clear, so that one from before a change of key can be skipped without opening it.
#[derive(Serialize, Deserialize)]
struct Cover {
    lineage: String,
    serial: u64,
    sealed: Option<String>,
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
    Edition(u64),
}

/// The entry that takes `state` to its next serial.
pub fn encode(state: &State, records: &[Record], key: Option<&DataKey>) -> Result<Vec<u8>> {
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
        Record::Edition(edition) => StoredRecord::Edition(*edition),
    });
    let records = records.collect();
    let entry = Entry { lineage: state.lineage.clone(), serial: state.serial + 1, records, types: writer.types() };
    let plain = serde_json::to_vec(&entry)?;
    let Some(key) = key else { return Ok(plain) };
    Ok(serde_json::to_vec(&Cover { lineage: entry.lineage, serial: entry.serial, sealed: Some(key.encrypt(&plain)?) })?)
}

/// Applies an entry, unless the snapshot already includes it.
pub fn replay(state: &mut State, bytes: &[u8], key: Option<&DataKey>) -> Result<()> {
    let cover: Cover = parse(bytes)?;
    ensure!(cover.lineage == state.lineage, "it belongs to another state than the snapshot");
    if cover.serial <= state.serial {
        return Ok(());
    }
    ensure!(cover.sealed.is_some() == key.is_some(), "it is not encrypted as the snapshot is");
    let opened = key.zip(cover.sealed).map(|(key, sealed)| key.decrypt(&sealed)).transpose()?;
    let entry: Entry<&RawValue> = parse(opened.as_deref().unwrap_or(bytes))?;
    ensure!(entry.serial == state.serial + 1, "it skips from serial {} to {}", state.serial, entry.serial);
    let mut reader = Reader::new(&entry.types)?;
    for record in entry.records {
        state.apply(&match record {
            StoredRecord::Intend(stored) => reader.intent(stored).map(|(at, intent)| Record::Intend(at, intent))?,
            StoredRecord::Abandon(address) => Record::Abandon(reader.address(address)?),
            StoredRecord::Put(stored) => reader.object(stored).map(|(key, o)| Record::Put(key, Arc::new(o)))?,
            StoredRecord::Remove { address, deposed } => {
                Record::Remove(ObjectKey { address: reader.address(address)?, deposed })
            }
            StoredRecord::Barrier { name, members } => Record::Barrier(name, reader.dependencies(members)?.into()),
            StoredRecord::Outputs(outputs) => Record::Outputs(reader.outputs(outputs)?),
            StoredRecord::Edition(edition) => Record::Edition(edition),
        });
    }
    state.serial = entry.serial;
    Ok(())
}

pub fn frame(entry: &[u8]) -> Vec<u8> {
    [&[START], checksum(entry).as_bytes(), entry, b"\n"].concat()
}

fn checksum(entry: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(entry))
}

/// The entries of a journal. With `may_tear`, a last frame that was not wholly written is dropped:
/// its commit never returned, so nothing was done on the strength of it.
pub fn entries(journal: &[u8], may_tear: bool) -> Result<Vec<&[u8]>> {
    let mut entries = Vec::new();
    let mut rest = journal;
    while !rest.is_empty() {
        let end = rest.iter().position(|b| *b == b'\n');
        let line = end.and_then(|end| rest[..end].strip_prefix(&[START])?.split_at_checked(9));
        match line.filter(|(sum, entry)| *sum == checksum(entry).as_bytes()) {
            Some((sum, entry)) => {
                entries.push(entry);
                rest = &rest[sum.len() + entry.len() + 2..];
            }
            // A crash cuts a frame short, or leaves holes in it.
            None if may_tear && !rest[1..].contains(&START) && (end.is_none() || rest.contains(&0)) => break,
            None => bail!("entry {} is damaged", entries.len() + 1),
        }
    }
    Ok(entries)
}
