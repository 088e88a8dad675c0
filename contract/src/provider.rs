//! A family of resources, and its say in a whole plan and apply.

use futures::{StreamExt, stream};

use crate::common::*;
use crate::dynamic::{DataSource, Resource};
use crate::{Change, Context, Observed, Outlook, Partial, Plan, Precedence, Schema, Turn, Typed};

/// One object to refresh.
pub struct ReadRequest {
    pub resource: Arc<dyn Resource>,
    pub ctx: Context,
    pub prior: Value,
}

impl ReadRequest {
    /// The stored object, if it is of type `R`.
    pub fn of<R: Typed>(&self) -> Option<Partial<'_, R>> {
        (*self.ctx.address().kind == *R::TYPE_NAME).then(|| Partial::of(&self.prior))
    }

    /// What was found, as [`Provider::read_all`] answers it.
    pub fn answer<R: Typed>(&self, found: Observed<R>) -> Observed {
        found.map(|object| object.write(&self.prior))
    }
}

/// A provider's types, by name. It is a provider itself, for types that need nothing more.
#[derive(Clone, Default)]
pub struct Offers {
    pub resources: Vec<(Str, Arc<dyn Resource>)>,
    pub data_sources: Vec<(Str, Arc<dyn DataSource>)>,
    /// A read opens one, and it stays open until its plugin is closed.
    pub ephemerals: Vec<(Str, Arc<dyn DataSource>)>,
}

/// The kinds of type that a provider offers, each with names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Class {
    #[display("resource type")]
    Resource,
    #[display("data source")]
    Data,
    #[display("ephemeral resource type")]
    Ephemeral,
}

impl Provider for Offers {
    fn offers(self: Arc<Self>) -> Offers {
        (*self).clone()
    }

    /// Such steps are brief, and those that run together share one write to the journal.
    fn concurrency(&self) -> usize {
        256
    }
}

/// A family of resources that share a client. There is one instance per provider configuration.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Its types. See [`crate::offers`].
    fn offers(self: Arc<Self>) -> Offers;

    /// The arguments of its `provider` block.
    fn config_schema(&self) -> Option<Schema> {
        None
    }

    /// Whether an argument that it lacks, such as `endpoints.iam`, could not matter to its own types. A `provider` block
    /// may then have it for the sake of the plugin that shares the block.
    fn can_ignore(&self, _argument: &str) -> bool {
        false
    }

    /// Judges its settings without acting on them. They may be unknown.
    async fn validate(&self, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// Called before any call that touches the world, and only if the provider is used. Only a plugin is given unknown
    /// settings, to plan with, and is configured again once the resources that they come from have been applied.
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
