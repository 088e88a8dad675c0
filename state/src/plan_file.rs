//! The file that carries a reviewed plan to the job that applies it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::backend::{draft_of, write_private};
use crate::format::sealed::{Keyring, seal};
use crate::format::{Format, parse, snapshot};
use crate::{Keys, Location, Owner, State, Store, keep_from_git};

const FORMAT: Format = Format { name: "kprov-plan", version: 1, noun: "a saved plan" };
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

#[derive(Serialize, Deserialize)]
struct Content<P> {
    backend: Location,
    state: Box<RawValue>,
    plan: P,
}

fn is_snapshot(path: &Path) -> bool {
    path.is_file() && std::fs::read(path).is_ok_and(|bytes| Keyring::new(Keys::default()).lineage(&bytes).is_some())
}

/// `P` is the planner's own record of the plan.
pub struct PlanFile<P> {
    /// Where the state that it changes is kept.
    pub location: Location,
    /// The state that it was made from.
    pub state: State,
    pub plan: P,
}

impl<P: Serialize + DeserializeOwned> PlanFile<P> {
    /// Saves a plan made from the store's state, encrypted as that state is or will be.
    pub fn write(path: &Path, store: &mut Store, plan: &P) -> Result<()> {
        let state = RawValue::from_string(String::from_utf8(store.state().export()?)?)?;
        let content = serde_json::value::to_raw_value(&Content { backend: store.location().clone(), state, plan })?;
        let stored = Stored {
            format: FORMAT.name.into(),
            version: FORMAT.version,
            kprov_version: KPROV_VERSION.into(),
            sha256: hex::encode(Sha256::digest(content.get())),
            content,
        };
        let bytes = seal(serde_json::to_vec(&stored)?, None, store.state().serial, store.writing_key()?.as_ref())?;
        let write = || {
            ensure!(!store.is_stored_in(path) && !is_snapshot(path), "that would overwrite a state; give another name");
            [path, &draft_of(path)].iter().try_for_each(|file| keep_from_git(Path::new("."), file, Owner::Kprov))?;
            Ok(write_private(path, &bytes)?)
        };
        write().with_context(|| format!("cannot write the plan to {}", path.display()))
    }

    pub fn read(path: &Path, keys: &Keys) -> Result<PlanFile<P>> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let stored: Stored = FORMAT.parse(&Keyring::new(keys.clone()).open(&bytes)?.0)?;
            // Another version may have other built-in modules, and so would take other steps.
            let version = stored.kprov_version;
            ensure!(version == KPROV_VERSION, "kprov {version} made it, and this is {KPROV_VERSION}; plan again");
            let intact = stored.sha256 == hex::encode(Sha256::digest(stored.content.get()));
            ensure!(intact, "it is damaged: its checksum does not match");
            let content: Content<P> = parse(stored.content.get().as_bytes())?;
            let (state, _) = snapshot::decode(content.state.get().as_bytes())?;
            Ok(PlanFile { location: content.backend, state, plan: content.plan })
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
        ensure!(
            then.serial == now.serial,
            "the saved plan is stale: the state has moved from serial {} to {} since it was made; plan again",
            then.serial,
            now.serial
        );
        Ok(())
    }
}
