//! Resources and data sources over plain values.

use kprov_lang::Path;

use super::Draft;
use crate::common::*;
use crate::{Claim, Context, Disruption, Fact, Poll, Related, Schema};

/// What a read found.
#[derive(Clone, Debug)]
pub enum Observed<T = Value> {
    /// The object as it is now. Equivalent values keep the spelling that state has.
    Present(T),
    /// It exists but isn't doing its job, for the reason given. The engine plans an update.
    Failing(T, String),
    /// Confirmed absent. A failure to look is an error, never `Gone`.
    Gone,
}

impl<T> Observed<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Observed<U> {
        match self {
            Observed::Present(object) => Observed::Present(change(object)),
            Observed::Failing(object, why) => Observed::Failing(change(object), why),
            Observed::Gone => Observed::Gone,
        }
    }
}

/// What [`Resource::ask`] is asked.
pub struct Inquiry<'a> {
    /// The refreshed object; `None` when it is to be created.
    pub prior: Option<&'a Value>,
    /// The arguments as written, with defaults.
    pub config: &'a Value,
    /// The arguments, and computed attributes from the prior object or null.
    pub proposed: &'a Value,
}

pub struct Reply {
    pub planned: Value,
    /// The places where a change forces a replacement.
    pub replace: Vec<Path>,
    /// Its provider's SDK cannot keep to the rules for a plan and its result, so neither is held to them.
    pub is_loose: bool,
}

/// An object that was stored as another type, for [`Resource::convert`].
pub struct Former<'a> {
    pub kind: &'a str,
    /// Its plugin's, if it was not of a built-in type.
    pub source: Option<&'a str>,
    pub version: u64,
    pub stored: &'a Value,
}

/// What exists after a `create` or `update` that failed, as the context of its error: `error.context(Incomplete(object))`.
/// It is stored, and the next plan replaces what was being created or finishes the update.
#[derive(Debug, derive_more::Display)]
#[display("it was left incomplete")]
pub struct Incomplete(pub Value);

/// One kind of managed object.
///
/// Values that a provider returns are converted to the schema's types and get back their
/// sensitivity, so they may be built from plain objects and tuples, and may omit null attributes.
///
/// Each call about an object finds its private data at [`Context::private`]. What `ask`, `read`, `create`, `update`,
/// `recover`, `import` and `upgrade` leave there goes on with the object.
#[async_trait]
pub trait Resource: Send + Sync {
    fn schema(&self) -> Schema;

    /// Refines the proposed object and states its effects. It must be pure and quick. Arguments may
    /// be unknown; it runs again just before the step, when they are all known. For a replacement
    /// it runs once more with no prior object.
    fn plan(&self, _draft: &mut Draft) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Whether each [`Resource::plan`] follows an [`Resource::ask`].
    fn asks(&self) -> bool {
        false
    }

    /// Plans with the help of something outside kprov, changing nothing. A run asks no question twice, and a saved plan
    /// keeps the replies. Nothing is asked in `validate`.
    async fn ask(&self, _ctx: &Context, inquiry: Inquiry<'_>) -> Result<Reply> {
        Ok(Reply { planned: inquiry.proposed.clone(), replace: Vec::new(), is_loose: false })
    }

    /// Judges the arguments, which may be unknown, before each [`Resource::ask`] and in `validate`. Its provider may
    /// not be configured.
    async fn validate(&self, _ctx: &Context, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// Makes one of its own objects of one that a `moved` block has given its type.
    async fn convert(&self, ctx: &Context, former: Former<'_>) -> Result<Value> {
        anyhow::bail!("a `{}` cannot become a `{}`", former.kind, ctx.address().kind)
    }

    /// Rewrites an object that was stored under an older [`Schema::version`], before any other call sees it.
    async fn upgrade(&self, _ctx: &Context, _version: u64, _stored: &Value) -> Result<Value> {
        anyhow::bail!("its provider no longer reads that version")
    }

    /// What the checks across providers should know of a planned object.
    fn claims(&self, _planned: &Value) -> Vec<Claim> {
        Vec::new()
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

    /// Whether [`Resource::recover`] can tell what became of a creation. If not, the user is asked.
    fn can_recover(&self) -> bool {
        true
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

    /// Judges the arguments, which may be unknown, in `validate`.
    async fn validate(&self, _ctx: &Context, _config: &Value) -> Result<()> {
        Ok(())
    }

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
