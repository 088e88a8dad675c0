//! The file that carries a reviewed plan to the job that applies it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::backend::{draft_of, write_private_with};
use crate::format::sealed::{self, Keyring, seal};
use crate::format::{Format, parse, snapshot};
use crate::{Blob, Keys, Location, Owner, State, Store, keep_from_git};

/// Version 2 adds requests, and a plan that has none is written as version 1. A kprov that knows of no requests would
/// take such a plan for an ordinary one, so it must not read it.
const FORMAT: Format = Format { name: "kprov-plan", version: 2, noun: "a saved plan" };
/// The line between a plan and its attachment. No line of JSON can be the same.
const ATTACHED: &[u8] = b"--kprov-attachment--\n";
const KPROV_VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
struct Stored {
    format: String,
    version: u64,
    kprov_version: String,
    /// Of `content`. A damaged plan might otherwise still be a plan.
    sha256: String,
    content: Box<RawValue>,
}

/// Within a plan, a state is its snapshot.
impl Serialize for State {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let raw = || anyhow::Ok(RawValue::from_string(String::from_utf8(self.export()?)?)?);
        raw().map_err(serde::ser::Error::custom)?.serialize(out)
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<State, D::Error> {
        let raw = <&RawValue>::deserialize(from)?;
        snapshot::decode(raw.get().as_bytes()).map(|(state, _)| state).map_err(serde::de::Error::custom)
    }
}

/// A file's JSON, and what is attached to it.
fn split(path: &Path) -> Result<(Vec<u8>, Option<Blob>)> {
    let (mut file, mut json) = (BufReader::new(File::open(path)?), Vec::new());
    loop {
        let line = json.len();
        if file.read_until(b'\n', &mut json)? == 0 {
            return Ok((json, None));
        }
        if json[line..] == *ATTACHED {
            let offset = json.len() as u64;
            json.truncate(line);
            ensure!(path.is_file(), "it holds a backup, so it must be read from a file and not from a pipe");
            return Ok((json, Some(Blob::of_file_from(file.into_inner(), offset))));
        }
    }
}

fn is_snapshot(path: &Path) -> Result<bool> {
    let is_json = path.is_file() && start_of(path)?.trim_start_matches('\u{feff}').trim_start().starts_with('{');
    Ok(is_json && Keyring::new(Keys::default()).lineage(&split(path)?.0).is_some())
}

fn start_of(path: &Path) -> Result<String> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(64).read_to_end(&mut start)?;
    }
    Ok(String::from_utf8_lossy(&start).into_owned())
}

/// Whether a file there holds something other than a plan. Its start tells, even if it is encrypted or cut short.
fn is_taken(path: &Path) -> Result<bool> {
    let start = start_of(path)?;
    Ok(!start.is_empty() && ![FORMAT.name, sealed::FORMAT.name].iter().any(|it| start.contains(&format!("{it:?}"))))
}

/// `P` is the planner's own record of the plan.
#[derive(Serialize, Deserialize)]
pub struct PlanFile<P> {
    /// Where the state that it changes is kept.
    #[serde(rename = "backend")]
    pub location: Location,
    /// The state that it was made from.
    pub state: State,
    pub plan: P,
    /// What follows the JSON in the file, such as the backup of a restore. The plan must say how to verify it.
    #[serde(skip)]
    pub attachment: Option<Blob>,
}

impl<P: Serialize + DeserializeOwned> PlanFile<P> {
    /// Saves a plan made from the store's state, encrypted as that state is or will be.
    pub fn write(path: &Path, store: &mut Store, plan: &P, has_request: bool, attached: Option<&Blob>) -> Result<()> {
        let state = store.state().clone();
        let file = PlanFile { location: store.location().clone(), state, plan, attachment: None };
        let content = serde_json::value::to_raw_value(&file)?;
        let stored = Stored {
            format: FORMAT.name.into(),
            version: if has_request { FORMAT.version } else { 1 },
            kprov_version: KPROV_VERSION.into(),
            sha256: hex::encode(Sha256::digest(content.get())),
            content,
        };
        let key = store.writing_key()?;
        let bytes = seal(serde_json::to_vec(&stored)?, None, store.state().serial, key.as_ref())?;
        let attached = attached.map(Blob::open).transpose()?;
        let fill = |file: &mut File| {
            file.write_all(&bytes)?;
            let Some(mut attached) = attached else { return Ok(()) };
            file.write_all(&[b"\n", ATTACHED].concat())?;
            match &key {
                Some(key) => key.encrypt_stream(&mut attached, file),
                None => io::copy(&mut attached, file).map(drop),
            }
        };
        let write = || {
            ensure!(
                !store.is_stored_in(path) && !is_snapshot(path)?,
                "that would overwrite a state; give another name"
            );
            ensure!(!is_taken(path)?, "that would overwrite a file that is not a saved plan; give another name");
            [path, &draft_of(path)].iter().try_for_each(|file| keep_from_git(Path::new("."), file, Owner::Kprov))?;
            Ok(write_private_with(path, fill)?)
        };
        write().with_context(|| format!("cannot write the plan to {}", path.display()))
    }

    pub fn read(path: &Path, keys: &Keys) -> Result<PlanFile<P>> {
        let read = || {
            let (bytes, attached) = split(path)?;
            let (plain, key) = Keyring::new(keys.clone()).open(&bytes)?;
            let stored: Stored = FORMAT.parse(&plain)?;
            // Another version may have other built-in modules, and so would take other steps.
            let version = stored.kprov_version;
            ensure!(version == KPROV_VERSION, "kprov {version} made it, and this is {KPROV_VERSION}; plan again");
            let intact = stored.sha256 == hex::encode(Sha256::digest(stored.content.get()));
            ensure!(intact, "it is damaged: its checksum does not match");
            let attachment = attached.map(|blob| key.iter().fold(blob, |blob, key| key.decrypt_stream(blob)));
            Ok(PlanFile { attachment, ..parse(stored.content.get().as_bytes())? })
        };
        read().with_context(|| format!("cannot read the plan {}", path.display()))
    }

    /// Fails if the state has moved on since the plan was made.
    pub fn check_current(&self, now: &State) -> Result<()> {
        let then = &self.state;
        ensure!(
            then.lineage == now.lineage || then.lineage.is_empty(),
            "the saved plan was made from a different state than the one here; check the backend, or plan again"
        );
        let (from, to) = (then.serial, now.serial);
        ensure!(
            from == to,
            "the saved plan is stale: the state has moved from serial {from} to {to} since it was made; plan again"
        );
        Ok(())
    }
}
