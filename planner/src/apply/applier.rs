//! What an apply keeps track of.

use kprov_lang::SourceFile;
use std::collections::VecDeque;
use std::sync::mpsc;
use tokio::sync::Semaphore;

use super::call::{Answer, Call};
use super::lanes::Lanes;
use super::ledger::Ledger;
use crate::common::*;
use crate::instance::Instance;
use crate::plan::Script;
use crate::{Plan, secrecy};

#[derive(Debug, Default)]
pub struct Outcome {
    pub added: usize,
    pub changed: usize,
    pub destroyed: usize,
    pub skipped: usize,
    pub interrupted: bool,
    /// Empty if, and only if, every step that was started succeeded.
    pub errors: Vec<Diagnostic>,
    /// From `check` blocks that could not be judged until now.
    pub warnings: Vec<Diagnostic>,
    pub outputs: BTreeMap<Str, Value>,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.errors.is_empty() && !self.interrupted && self.skipped == 0
    }
}

/// What follows the next commit.
pub(super) enum Then {
    Start(NodeIndex, Box<Call>),
    Release(NodeIndex),
    Announce(Event),
}

pub(super) struct Applier<'a> {
    pub plan: &'a Plan,
    pub script: &'a Script,
    pub runtime: &'a tokio::runtime::Handle,
    pub lease: Option<Lease>,
    pub ledger: Ledger<'a>,
    /// How many steps each node still waits for.
    pub waiting: Vec<u32>,
    pub ready: VecDeque<NodeIndex>,
    /// The nodes whose end has been announced.
    pub reported: Vec<bool>,
    pub after_commit: Vec<Then>,
    pub running: HashMap<NodeIndex, Running>,
    pub answers: mpsc::Sender<(NodeIndex, (Answer, Private))>,
    /// The delete steps of the contents that each change's deletion takes along.
    pub contents: HashMap<usize, Vec<(NodeIndex, usize)>>,
    /// Where each replaced object has moved to, or `None` once it has left state.
    pub displaced: HashMap<usize, Option<ObjectKey>>,
    /// The tentative replacements that turned out not to be needed, each with the promise of its update.
    pub spared: HashMap<usize, Promise>,
    pub host_slots: HashMap<usize, Arc<Semaphore>>,
    pub lanes: Lanes,
    pub all_slots: Option<Arc<Semaphore>>,
    /// The changes whose rules have seen all that they read.
    pub judged: HashSet<usize>,
    /// The places that have had a warning, with its code.
    pub warned: HashSet<Place>,
    pub written: usize,
    pub outcome: Outcome,
}

pub(super) type Place = (Option<&'static str>, Option<(*const SourceFile, usize)>);

/// A step whose call is under way.
#[derive(Default)]
pub(super) struct Running {
    pub at: usize,
    /// The values that the provider was given, the planned one first.
    pub given: Vec<Value>,
    pub effects: Effects,
    pub private: Private,
    /// A creation's idempotency key, and whether this run made it up.
    pub key: Option<(Str, bool)>,
    pub triggers: Vec<Trigger>,
    /// The object is created and stored as tainted, and its provisioners are running.
    pub provisioning: bool,
    /// Its provider is only asked to plan it, and the step then begins again.
    pub asking: bool,
    pub is_loose: bool,
    /// The arguments of a creation or an update.
    pub arguments: Value,
}

impl Running {
    /// For a call that is given the stored object alone.
    pub fn on(at: usize, object: &Object) -> Running {
        Running { at, given: vec![object.attributes.clone()], private: object.private.clone(), ..Running::default() }
    }

    pub fn secrets(&self, instance: &Instance) -> Vec<Value> {
        let arguments = [&self.arguments].into_iter().filter(|_| instance.kind.client.source.is_some());
        self.given.iter().chain(arguments).map(|value| secrecy::unquotable(&instance.kind.schema, value)).collect()
    }
}
