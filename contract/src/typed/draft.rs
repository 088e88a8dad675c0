//! A proposed object of a known type.

use super::{Attribute, Field, Many, PartOf, Partial, Ref};
use crate::code::UNKNOWN_AT_PLAN;
use crate::common::*;
use crate::dynamic;

/// A proposed object, as a provider refines it. Its effects are stated through the [`dynamic::Draft`] inside it.
#[derive(derive_more::Deref)]
pub struct Draft<'a, 'b, R>(#[deref(forward)] &'a mut dynamic::Draft<'b>, PhantomData<fn() -> R>);

impl<R> std::ops::DerefMut for Draft<'_, '_, R> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0
    }
}

impl<'a, 'b, R> Draft<'a, 'b, R> {
    pub fn of(draft: &'a mut dynamic::Draft<'b>) -> Self {
        Draft(draft, PhantomData)
    }

    /// The part of it that is flattened in.
    pub fn part<S: PartOf<R>>(&mut self) -> Draft<'_, 'b, S> {
        Draft::of(self.0)
    }

    /// The object so far: the arguments, and computed attributes from the prior object or unknown.
    pub fn planned(&self) -> Partial<'_, R> {
        Partial::of(&self.0.planned)
    }

    /// The refreshed object; `None` when it is to be created.
    pub fn prior(&self) -> Option<Partial<'b, R>> {
        self.0.prior.map(Partial::of)
    }

    /// The arguments as written, with defaults.
    pub fn config(&self) -> Partial<'b, R> {
        Partial::of(self.0.config)
    }

    /// The planned object that a reference names.
    pub fn related<T>(&self, field: Field<impl PartOf<R>, Ref<T>>) -> Option<Partial<'b, T>> {
        self.0.related.get(field)
    }

    /// See [`Partial::value`].
    pub fn value<V>(&self, field: Field<impl PartOf<R>, V>) -> &Value {
        self.planned().value(field)
    }

    /// See [`Partial::known`].
    pub fn known<V: Attribute>(&self, field: Field<impl PartOf<R>, V>) -> Option<V> {
        self.planned().known(field)
    }

    /// See [`Partial::is`].
    pub fn is(&self, field: Field<impl PartOf<R>, bool>) -> bool {
        self.planned().is(field)
    }

    /// See [`Partial::text`].
    pub fn text<V>(&self, field: Field<impl PartOf<R>, V>) -> Option<&str> {
        self.planned().text(field)
    }

    /// See [`Partial::items`].
    pub fn items<V: Many>(&self, field: Field<impl PartOf<R>, V>) -> Vec<Partial<'_, V::Item>> {
        self.planned().items(field)
    }

    /// An argument that no plan can be made without.
    pub fn require<V: Attribute>(&self, field: Field<impl PartOf<R>, V>) -> Result<V, Diagnostic> {
        if !self.value(field).is_wholly_known() {
            return Err(self.unknown(field, &format!("`{field}`")));
        }
        field.read(&self.0.planned).map_err(|error| self.at(field, error))
    }

    /// Whether the attribute differs from the prior object's, or may. True when there is none.
    pub fn changes<V>(&self, field: Field<impl PartOf<R>, V>) -> bool {
        self.prior().is_none_or(|prior| prior.value(field) != self.value(field))
    }

    /// Plans a computed attribute.
    pub fn set<V: Attribute>(&mut self, field: Field<impl PartOf<R>, V>, value: impl Into<V>) {
        self.set_value(field, value.into().encode(self.value(field)));
    }

    /// Plans a computed attribute, or with `None` leaves it to the step.
    pub fn foresee<V: Attribute>(&mut self, field: Field<impl PartOf<R>, V>, value: Option<impl Into<V>>) {
        match value {
            Some(value) => self.set(field, value),
            None => self.set_unknown(field),
        }
    }

    /// Says that the step will decide a computed attribute.
    pub fn set_unknown<V>(&mut self, field: Field<impl PartOf<R>, V>) {
        self.set_value(field, Value::unknown(Type::Dynamic));
    }

    /// Plans a computed attribute, or a nested block's, with a value that may be null, marked or partly unknown.
    pub fn set_value<V>(&mut self, field: Field<impl PartOf<R>, V>, value: Value) {
        self.0.planned = self.0.planned.with(field.name, value);
    }

    /// Says that the argument means the same as the prior one, so that there is no change.
    pub fn keep_prior<V>(&mut self, field: Field<impl PartOf<R>, V>) {
        if let Some(prior) = self.prior() {
            self.set_value(field, prior.value(field).clone());
        }
    }

    /// Forces a replacement. [`dynamic::Draft::replace_because`] gives a reason in words instead.
    pub fn replace<V>(&mut self, field: Field<impl PartOf<R>, V>) {
        self.replace_because(field.name);
    }

    /// Points a finding at an argument.
    pub fn at<V>(&self, field: Field<impl PartOf<R>, V>, finding: Diagnostic) -> Diagnostic {
        finding.at(&(self.0.locate)(field.name))
    }

    /// An error that points at an argument.
    pub fn invalid<V>(&self, field: Field<impl PartOf<R>, V>, message: impl Into<String>) -> Diagnostic {
        self.at(field, Diagnostic::error(message))
    }

    /// The error for an argument that leaves `what` unknown, when it is needed to plan.
    pub fn unknown<V>(&self, field: Field<impl PartOf<R>, V>, what: &str) -> Diagnostic {
        let error = self.at(field, UNKNOWN_AT_PLAN.finding(format!("{what} must be known at plan time")));
        error.help("build it from names, not from values that are learnt during apply")
    }

    /// Requires that one of the arguments is set, and no more. Name them as `Field::name`.
    pub fn exactly_one(&self, names: &[&str]) -> Result<(), Diagnostic> {
        let values = || names.iter().map(|name| (name, self.0.planned.attr(name)));
        let set: Vec<_> = values().filter(|(_, value)| !value.is_null() && !value.is_unknown()).collect();
        if set.len() == 1 || (set.is_empty() && values().any(|(_, value)| value.is_unknown())) {
            return Ok(());
        }
        let place = (self.0.locate)(set.last().map_or(names[0], |(name, _)| name));
        Err(Diagnostic::error(format!("set exactly one of `{}`", names.join("`, `"))).at(&place))
    }
}
