//! A plan's changes and turns, which providers judge.

use kprov_lang::Path;
use kprov_state::Record;

use crate::common::*;
use crate::standing::Standing;
use crate::{Effects, Field, Harm, PartOf, Partial, Ref, Related, Trigger, Typed};

/// The attributes that say which object a change is to, so that a plan shows them even if they stay the same.
pub const IDENTIFYING: [&str; 4] = ["id", "name", "path", "filename"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    NoOp,
    Create,
    Update,
    Replace {
        create_first: bool,
    },
    Delete,
    /// Leaves state without being contacted. The notes say why.
    Forget,
    /// A data source that can be read only during apply.
    Read,
    /// It could not be read. Apply reads it again, and fails unless it is as configured.
    Verify,
}

/// What refresh learnt about an object's condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Fine,
    Failing(String),
    Unreachable(String),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub object: ObjectKey,
    /// The provider configuration: `aws`, or `aws.west`.
    pub provider: Str,
    /// Where its type's plugin comes from, unless the type is built in.
    pub source: Option<Str>,
    pub action: Action,
    /// Its address in state, if the plan renames it.
    pub moved_from: Option<Address>,
    /// The ID that the plan imports it by.
    pub imported: Option<String>,
    /// The refreshed object.
    pub before: Option<Value>,
    /// The planned object.
    pub after: Option<Value>,
    /// The attributes that force a replacement.
    pub replace_paths: Vec<Path>,
    /// Why it is replaced or updated, where the diff doesn't show it.
    pub reasons: Vec<String>,
    /// What [`crate::Context::triggers`] will hold, as far as the plan can tell.
    pub triggers: Vec<Trigger>,
    /// Only unknown values call for its replacement. Apply learns them first, and may then keep it.
    pub tentative: bool,
    /// The old object is destroyed by the deletion of its container, without being contacted.
    pub goes_with_container: bool,
    pub health: Health,
    /// For a replacement or deletion, `disruptions` includes what the deletion disrupts.
    pub effects: Effects,
    pub related: Related,
    pub unit: Option<Arc<Unit>>,
    /// Its block, if it still has one.
    pub span: Option<Span>,
    /// Its block, or the user's own module call where the block is in a built-in module.
    pub user_span: Option<Span>,
    pub standing: Arc<Standing>,
}

impl Change {
    pub fn unchanged(object: ObjectKey, provider: Str) -> Change {
        Change {
            object,
            provider,
            source: None,
            action: Action::NoOp,
            moved_from: None,
            imported: None,
            before: None,
            after: None,
            replace_paths: Vec::new(),
            reasons: Vec::new(),
            triggers: Vec::new(),
            tentative: false,
            goes_with_container: false,
            health: Health::Fine,
            effects: Effects::default(),
            related: Related::default(),
            unit: None,
            span: None,
            user_span: None,
            standing: Arc::default(),
        }
    }

    /// The record that stores a data source's answer.
    pub fn remembering(&self, answer: &Value) -> Record {
        Record::Put(self.object.clone(), Arc::new(Object::new(self.provider.clone(), answer.without_sources())))
    }

    /// Whether a plan should show it.
    pub fn matters(&self) -> bool {
        self.action != Action::NoOp || self.moved_from.is_some() || self.imported.is_some()
    }

    /// Whether apply does more with it than look. Only then do its disruptions happen.
    pub fn acts(&self) -> bool {
        !matches!(self.action, Action::NoOp | Action::Verify)
    }

    /// Whether it creates or changes an object.
    pub fn puts(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update | Action::Replace { .. })
    }

    /// Whether the object that exists now leaves state.
    pub fn removes(&self) -> bool {
        matches!(self.action, Action::Delete | Action::Forget | Action::Replace { .. })
    }

    /// This change, if it is to an object of the built-in type `R`.
    pub fn of<R: Typed>(&self) -> Option<ChangeOf<'_, R>> {
        let address = &self.object.address;
        (*address.kind == *R::TYPE_NAME && address.data == R::IS_DATA && self.source.is_none())
            .then_some(ChangeOf(self, PhantomData))
    }

    pub fn causes(&self, harm: Harm) -> bool {
        self.effects.disruptions.iter().any(|disruption| disruption.harm == harm)
    }

    /// Says which object an error is about, and points at the user's own line if it has no place.
    pub fn blame(&self, mut error: Diagnostic) -> Diagnostic {
        error.message = format!("{}: {}", self.object, error.message);
        self.place(error)
    }

    pub fn place(&self, error: Diagnostic) -> Diagnostic {
        self.user_span.iter().fold(self.standing.place(error), Diagnostic::at)
    }
}

/// A difference between state and the world.
#[derive(Clone, Debug)]
pub struct Drift {
    pub object: ObjectKey,
    pub stored: Value,
    /// `None` when it is gone. The same as `stored` when it is only failing or unreachable.
    pub found: Option<Value>,
    pub health: Health,
    /// The vanished container that took it along.
    pub gone_with: Option<ObjectKey>,
}

impl Drift {
    /// Whether something was seen to be wrong, as opposed to not seen at all.
    pub fn is_confirmed(&self) -> bool {
        !matches!(self.health, Health::Unreachable(_))
    }
}

/// An object of the role [`crate::Role::Remains`] that outlasts the plan, or that it leaves.
#[derive(Clone, Debug)]
pub struct Remains {
    pub key: ObjectKey,
    pub object: Arc<Object>,
    pub health: Health,
}

/// Units that are disrupted together. A cluster's waves run one after another.
#[derive(Clone, Debug)]
pub struct Wave {
    pub cluster: Str,
    pub turns: Vec<Turn>,
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub unit: Arc<Unit>,
    pub kind: TurnKind,
    /// Its disruptive changes, as indexes into [`Plan::changes`].
    pub changes: Vec<usize>,
    /// What providers say of it, such as the quorum that remains.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TurnKind {
    /// None of its gates holds, so there is nothing to lose. All such units go first, together.
    Down,
    /// Some of its gates fail.
    Degraded,
    Added,
    Changed,
    Removed,
}

/// A change to an object of type `R`.
#[derive(derive_more::Deref)]
pub struct ChangeOf<'a, R>(#[deref(forward)] pub &'a Change, PhantomData<fn() -> R>);

impl<R> Copy for ChangeOf<'_, R> {}

impl<R> Clone for ChangeOf<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, R> ChangeOf<'a, R> {
    pub fn before(self) -> Option<Partial<'a, R>> {
        self.0.before.as_ref().map(Partial::of)
    }

    pub fn after(self) -> Option<Partial<'a, R>> {
        self.0.after.as_ref().map(Partial::of)
    }

    /// The planned object that a reference names.
    pub fn related<T>(self, field: Field<impl PartOf<R>, Ref<T>>) -> Option<Partial<'a, T>> {
        self.0.related.get(field)
    }
}

/// What providers see of a finished plan.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// Every instance, unchanged ones included, in no particular order.
    pub changes: &'a [Change],
    pub drift: &'a [Drift],
    pub remains: &'a [Remains],
    pub waves: &'a [Wave],
}

impl<'a> Plan<'a> {
    pub fn changes_of<R: Typed>(&self) -> impl Iterator<Item = ChangeOf<'a, R>> + use<'a, R> {
        self.changes.iter().filter_map(Change::of)
    }
}
