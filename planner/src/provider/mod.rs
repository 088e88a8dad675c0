//! The contract between the engine and providers.
//!
//! The engine validates configuration against a [`Schema`], proposes a [`Draft`], diffs it, orders
//! the steps and journals them. A provider refines the draft, and reads and changes the world. The
//! engine checks each answer: planned values that were known must hold, and no unknown may remain.

pub mod code;
mod context;
mod disruption;
mod draft;
mod fact;
mod outlook;
mod provisioner;
mod registry;
mod review;
mod schema;
mod waivers;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use kprov_lang::{Diagnostic, Value};
use kprov_state::Unit;

pub use code::Code;
pub(crate) use context::Premises;
pub use context::{Context, Interrupted, Poll, Refused, World};
pub use disruption::{Consent, Disruption, Harm};
pub use draft::{Draft, Effects, Related};
pub use fact::{Fact, Need, Provision};
pub(crate) use outlook::Remark;
pub use outlook::{Outlook, Precedence};
pub use provisioner::Provisioner;
pub use registry::{ModuleLibrary, Registry};
pub(crate) use review::Rules;
pub use review::{Look, Planned, Review};
pub use schema::{Attr, Nesting, Role, Schema};

pub(crate) use waivers::how_to_consent;

use crate::{Change, Plan, Turn};

/// What a read found.
#[derive(Clone, Debug)]
pub enum Observed {
    /// The object as it is now. Equivalent values keep the spelling that state has.
    Present(Value),
    /// It exists but isn't doing its job, for the reason given. The engine plans an update.
    Failing(Value, String),
    /// Confirmed absent. A failure to look is an error, never `Gone`.
    Gone,
}

/// One kind of managed object.
///
/// Values that a provider returns are converted to the schema's types and get back their
/// sensitivity, so they may be built from plain objects and tuples, and may omit null attributes.
#[async_trait]
pub trait Resource: Send + Sync {
    fn schema(&self) -> Schema;

    /// Refines the proposed object and states its effects. It must be pure and quick. Arguments may
    /// be unknown; it runs again just before the step, when they are all known. For a replacement
    /// it runs once more with no prior object.
    fn plan(&self, _draft: &mut Draft) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// How deleting this object disrupts a cluster, such as "removes cp1 from etcd".
    fn deletion_disrupts(&self, _prior: &Value) -> Vec<Disruption> {
        Vec::new()
    }

    /// Does what [`Draft::before_downtime`] announced, as its unit's turn opens. An update follows, later in the turn.
    async fn prepare(&self, _ctx: &Context, _prior: &Value) -> Result<()> {
        Ok(())
    }

    /// Whether deleting this object leaves what it provides in the world.
    fn outlasts_deletion(&self, _prior: &Value) -> bool {
        false
    }

    /// Whether it is a machine whose platform answers [`Resource::attest`].
    fn attests(&self) -> bool {
        false
    }

    /// The keys by which the machine proves itself, one on each line, once it has told its platform.
    async fn attest(&self, _ctx: &Context, _machine: &Value) -> Result<Poll<String>> {
        anyhow::bail!("its platform cannot tell its keys")
    }

    /// For a connection that leaves state out of reach: the type and value of a [`Role::Remains`] object, which keeps what
    /// is needed to delete `contents` later. Those come by type, in the order of their deletion. `successor` replaces it.
    fn remains(
        &self,
        _prior: &Value,
        _successor: Option<&Value>,
        _contents: &[(&str, &Value)],
    ) -> Option<(&'static str, Value)> {
        None
    }

    /// Looks at the world and changes nothing. An error means "unknown": the plan goes on with a
    /// warning, and the object is checked again during apply unless it is being removed.
    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        Ok(Observed::Present(prior.clone()))
    }

    /// Creates the object. [`Context::key`] is already durable, and stays the same for every retry
    /// of this creation.
    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value>;

    /// Brings the object to `planned`. It must be safe to repeat, and it may be called with nothing
    /// different, for the reasons in [`Context::triggers`]: to finish an interrupted creation, to
    /// repair a failing object, or because something it watches has changed.
    async fn update(&self, _ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        Ok(planned.clone())
    }

    /// Deletes the object. One that is already gone is a success.
    async fn delete(&self, _ctx: &Context, _prior: &Value) -> Result<()> {
        Ok(())
    }

    /// Looks for what an interrupted or failed `create` left, changing nothing. Attributes that
    /// were unknown are null in `planned`. What it finds is adopted and then updated; with `None`
    /// the creation is retried under the same key. The default suits a `create` that is safe to
    /// repeat and leaves nothing that needs deleting.
    async fn recover(&self, _ctx: &Context, _planned: &Value) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Builds an existing object's attributes from the ID that a user gives.
    async fn import(&self, ctx: &Context, _id: &str) -> Result<Value> {
        anyhow::bail!("{} cannot be imported", ctx.address().kind)
    }

    /// Which of `facts`, needed by `planned` and provided by nothing, are already true in the world.
    /// `related` holds the planned objects that it refers to, which may not exist yet.
    async fn already_true(
        &self,
        _ctx: &Context,
        _planned: &Value,
        _related: &Related,
        _facts: &[Fact],
    ) -> Result<Vec<Fact>> {
        Ok(Vec::new())
    }
}

#[async_trait]
pub trait DataSource: Send + Sync {
    fn schema(&self) -> Schema;

    /// `config` is wholly known, with null for computed attributes. Returns it with those filled in.
    /// An error that is a [`Diagnostic`] keeps its help.
    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value>;

    /// Whether the answer follows from `config` alone, so that no pending change can alter it.
    fn is_pure(&self, _config: &Value) -> bool {
        self.reads_only_state()
    }

    /// Whether it asks nothing but the stored state, so that even `validate` reads it.
    fn reads_only_state(&self) -> bool {
        false
    }

    /// Refuses the plan for what is known of `config`, when the read has to wait for the rest.
    fn check_early(&self, _ctx: &Context, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// What the plan should say of an answer. If the read waits for apply, its computed attributes are unknown.
    fn warnings(&self, _ctx: &Context, _result: &Value) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Whether apply stores its answer, for the next read to find at [`Context::last_answer`].
    fn is_remembered(&self) -> bool {
        false
    }

    /// Whether a read leaves files on this machine for others to use. Applying a saved plan, which
    /// may come from another machine, then reads it again first.
    fn fetches_files(&self) -> bool {
        false
    }
}

/// One object to refresh.
pub struct ReadRequest {
    pub resource: Arc<dyn Resource>,
    pub ctx: Context,
    pub prior: Value,
}

/// A family of resources that share a client. There is one instance per provider configuration.
#[async_trait]
pub trait Provider: Send + Sync {
    fn resources(&self) -> Vec<Arc<dyn Resource>>;

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        Vec::new()
    }

    /// The arguments of its `provider` block.
    fn config_schema(&self) -> Option<Schema> {
        None
    }

    /// Called once, before any call that touches the world, and only if the provider is used.
    /// With no `provider` block, `config` holds the defaults. `dir` is the root module's directory.
    async fn configure(&self, _config: &Value, _dir: &std::path::Path) -> Result<()> {
        Ok(())
    }

    /// How many of its steps may run at once. A step that is waiting doesn't count.
    fn concurrency(&self) -> usize {
        32
    }

    /// How long apply repeats a read of this object until it gives the answer that a step needs, if the
    /// engine's few seconds are too short. A read that waits by itself needs none.
    fn patience(&self, _object: &Value) -> Option<std::time::Duration> {
        None
    }

    /// Refreshes many objects, answering in the same order. Override it to batch.
    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let reads: Vec<_> = requests.iter().map(|r| r.resource.read(&r.ctx, &r.prior)).collect();
        stream::iter(reads).buffered(256).collect().await
    }

    /// Orders between units that this plan calls for. It must be pure.
    fn arrange(&self, _changes: &[Change]) -> Vec<Precedence> {
        Vec::new()
    }

    /// Looks at what a finished plan will do to the live system, changing nothing. A saved plan keeps what it adds.
    async fn foresee(&self, _outlook: &Outlook) {}

    /// Marks what it manages with the state's edition, before an apply's first step. It fails if that
    /// bears a later one.
    async fn mark_edition(&self, _ctx: &Context, _edition: u64) -> Result<()> {
        Ok(())
    }

    /// Judges a finished plan, changing nothing. An error refuses the plan. It runs in `validate`
    /// too, with no state and no `configure`.
    fn check(&self, _plan: &Plan) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// A line for the plan to show under one unit's turn in `plan.waves[wave]`, such as the quorum
    /// that remains.
    fn describe_turn(&self, _plan: &Plan, _wave: usize, _turn: &Turn) -> Option<String> {
        None
    }

    /// The last word before a rollout's first disruptive step in `unit`. An error halts the rollout.
    /// Both guards may be called before the provider is configured, as they are for a saved plan.
    async fn guard(&self, _ctx: &Context, _unit: &Unit) -> Result<()> {
        Ok(())
    }

    /// The last word before any provider's update or disruptive creation, which is that of [`Context::address`].
    async fn guard_step(&self, _ctx: &Context) -> Result<()> {
        Ok(())
    }

    /// What it learnt from reads and [`Provider::check`] that apply relies on, for a saved plan to keep.
    fn memory(&self) -> Option<String> {
        None
    }

    /// Takes up a [`Provider::memory`] again, since a saved plan makes no reads.
    fn recall(&self, _memory: &str) {}
}
