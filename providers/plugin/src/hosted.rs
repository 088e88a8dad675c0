//! One installed plugin: its schemas, and the processes that have been started of it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context as _, Result};
use kprov_contract::plugin::{Build, Package, platform};
use kprov_kit::digest;
use kprov_lang::Diagnostic;
use parking_lot::Mutex;
use prost::Message;

use crate::findings;
use crate::messages::{Manners, SCHEMAS, Schemas};
use crate::output::Secrets;
use crate::session::{RUNTIME, Session, block_on};
use crate::transport::Protocol;

pub struct Hosted {
    pub package: Package,
    dir: PathBuf,
    pub protocol: Protocol,
    pub schemas: Schemas,
    pub secrets: Arc<Secrets>,
    /// The process that was asked for the schemas, until a configuration takes it.
    spare: Mutex<Option<Arc<Session>>>,
    started: Mutex<Vec<Weak<Session>>>,
    /// The process that functions are called in.
    pub calculator: tokio::sync::OnceCell<Arc<Session>>,
}

async fn ask_for_schemas(session: &Session) -> Result<Schemas> {
    let read = |schemas: Schemas| {
        findings::sort(&schemas.findings, &session.output.secrets, None).1.map_or(Ok(schemas), |it| Err(it.into()))
    };
    session.call(SCHEMAS, (), read).await
}

/// What notes begin with, so that neither another build's nor damaged ones are believed.
fn seal(package: &Package, content: &[u8]) -> String {
    format!("kprov schemas 1 {} {}\n", package.hash, digest::of_bytes(content))
}

/// A large plugin takes longer to tell its schemas than to plan.
fn recall(package: &Package) -> Option<(Protocol, Schemas)> {
    let notes = std::fs::read(&package.notes).ok()?;
    let (first_line, content) = notes.split_at(notes.iter().position(|byte| *byte == b'\n')? + 1);
    let (protocol, schemas) = content.split_first().filter(|_| first_line == seal(package, content).as_bytes())?;
    Protocol::of(*protocol).zip(Schemas::decode(schemas).ok())
}

fn remember(package: &Package, protocol: Protocol, schemas: &Schemas) -> Result<()> {
    let content = [vec![protocol as u8], schemas.encode_to_vec()].concat();
    let draft = tempfile::NamedTempFile::new_in(package.notes.parent().context("the notes have no folder")?)?;
    std::fs::write(&draft, [seal(package, &content).as_bytes(), &content].concat())?;
    Ok(draft.persist(&package.notes).map(drop)?)
}

/// Learns a plugin's schemas. Its processes run in `dir`.
pub fn open(package: Package, dir: &Path) -> Result<Arc<Hosted>, Diagnostic> {
    let (secrets, mut spare) = (Arc::<Secrets>::default(), None);
    let (protocol, schemas) = match recall(&package) {
        Some(known) => known,
        None => {
            let (own, dir, secrets) = (package.clone(), dir.to_owned(), secrets.clone());
            let (schemas, session) = block_on(async move {
                let session = Session::start(&own, &dir, secrets).await?;
                anyhow::Ok((ask_for_schemas(&session).await?, session))
            })
            .map_err(findings::diagnostic)?;
            // Without notes, the next run only has to ask again.
            let _ = remember(&package, session.protocol, &schemas);
            (spare.insert(session).protocol, schemas)
        }
    };
    let started = Mutex::new(spare.iter().map(Arc::downgrade).collect());
    let (dir, spare, calculator) = (dir.into(), Mutex::new(spare), Default::default());
    Ok(Arc::new(Hosted { package, dir, protocol, schemas, secrets, spare, started, calculator }))
}

impl Hosted {
    pub fn manners(&self) -> Manners {
        self.schemas.manners.clone().unwrap_or_default()
    }

    /// A process that has not been configured.
    pub async fn start(self: &Arc<Self>) -> Result<Arc<Session>> {
        if let Some(spare) = self.spare.lock().take() {
            return Ok(spare);
        }
        let plugin = self.clone();
        let starting = RUNTIME.spawn(async move {
            let session = Session::start(&plugin.package, &plugin.dir, plugin.secrets.clone()).await?;
            plugin.started.lock().push(Arc::downgrade(&session));
            // Some set themselves up in this call.
            if !plugin.manners().schemas_optional {
                ask_for_schemas(&session).await?;
            }
            Ok(session)
        });
        starting.await?
    }

    pub fn build(&self) -> Build {
        Build { version: self.package.version.to_string(), platform: platform(), hash: self.package.hash.clone() }
    }

    pub fn close(&self) {
        close(std::mem::take(&mut *self.started.lock()).iter().filter_map(Weak::upgrade).collect());
    }
}

pub fn close(sessions: Vec<Arc<Session>>) {
    if !sessions.is_empty() {
        block_on(async move { drop(futures::future::join_all(sessions.iter().map(|session| session.close())).await) });
    }
}
