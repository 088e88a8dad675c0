//! The snapshot: all of state as one JSON document, with a line for each object.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use kprov_lang::Str;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Format;
use super::object::{Reader, StoredObject, StoredOutput, Writer, is_of_plugin};
use super::sealed::DataKey;
use crate::State;

/// Its version covers the journal too, which is only ever read on top of a snapshot. Version 2 adds the objects of
/// plugins, and a state that has none is written as version 1.
const FORMAT: Format = Format { name: "kprov-state", version: 2, noun: "kprov's state" };

#[derive(Serialize, Deserialize)]
struct Document<V> {
    format: String,
    version: u64,
    lineage: String,
    serial: u64,
    #[serde(default)]
    edition: u64,
    /// The run whose journal holds the rest of the state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    journal: Option<String>,
    outputs: BTreeMap<Str, StoredOutput<V>>,
    #[serde(default = "BTreeMap::new", skip_serializing_if = "BTreeMap::is_empty")]
    inputs: BTreeMap<Str, StoredOutput<V>>,
    objects: Vec<StoredObject<V>>,
    intents: Vec<StoredObject<V>>,
    barriers: BTreeMap<Str, Vec<String>>,
    types: Vec<Box<RawValue>>,
}

/// A snapshot as it was read.
pub struct Snapshot {
    pub state: State,
    /// The ID of the run without whose journal it is incomplete.
    pub journal: Option<String>,
    pub key: Option<DataKey>,
    /// Of the bytes that were stored.
    pub checksum: u32,
}

impl Snapshot {
    /// Whether it is the one that a state begins with, before any commit.
    pub fn is_blank(&self) -> bool {
        self.state.serial == 0 && self.journal.is_none()
    }
}

pub fn encode(state: &State, journal: Option<&str>) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    let intended = state.intents.values().map(|intent| &intent.object);
    let has_plugins = state.objects.values().map(|object| &**object).chain(intended).any(is_of_plugin);
    let snapshot = Document {
        format: FORMAT.name.into(),
        version: if has_plugins { FORMAT.version } else { 1 },
        lineage: state.lineage.clone(),
        serial: state.serial,
        edition: state.edition,
        journal: journal.map(String::from),
        outputs: writer.outputs(&state.outputs),
        inputs: writer.outputs(&state.inputs),
        objects: state.objects.iter().map(|(key, object)| writer.object(key, object)).collect(),
        intents: state.intents.iter().map(|(address, intent)| writer.intent(address, intent)).collect(),
        barriers: state.barriers.iter().map(|(name, members)| (name.clone(), Writer::dependencies(members))).collect(),
        types: writer.types(),
    };
    let mut bytes = Vec::new();
    snapshot.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Lines { depth: 0 }))?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// The state, and the run whose journal it needs.
pub fn decode(bytes: &[u8]) -> Result<(State, Option<String>)> {
    let snapshot: Document<&RawValue> = FORMAT.parse(bytes)?;
    let mut reader = Reader::new(&snapshot.types)?;
    let mut state =
        State { lineage: snapshot.lineage, serial: snapshot.serial, edition: snapshot.edition, ..State::default() };
    let count = snapshot.objects.len();
    let objects = snapshot.objects.into_iter().map(|stored| reader.object(stored).map(|(k, o)| (k, Arc::new(o))));
    state.objects = objects.collect::<Result<_>>()?;
    ensure!(state.objects.len() == count, "it lists an object twice");
    state.intents = snapshot.intents.into_iter().map(|stored| reader.intent(stored)).collect::<Result<_>>()?;
    for (name, members) in snapshot.barriers {
        state.barriers.insert(name, reader.dependencies(members)?.into());
    }
    state.outputs = reader.outputs(snapshot.outputs)?;
    state.inputs = reader.outputs(snapshot.inputs)?;
    Ok((state, snapshot.journal))
}

/// Compact JSON, except that each item of the outer two levels starts a line.
struct Lines {
    depth: usize,
}

impl Lines {
    fn item<W: ?Sized + io::Write>(&self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        out.write_all(match self.depth {
            1 => b"\n",
            2 => b"\n  ",
            _ => b"",
        })
    }
}

impl serde_json::ser::Formatter for Lines {
    fn begin_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"[")
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(b"]")
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"{")
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(b"}")
    }

    fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }
}
