//! A proposed object, as a provider refines it.

use kprov_lang::{Diagnostic, Span, Str, Value};

use crate::code::UNKNOWN_AT_PLAN;
use crate::secrecy::SecretNames;
use crate::{Disruption, Effects, Fact, Need, Provision, Related, Request, Trigger};

pub struct Draft<'a> {
    /// The refreshed object; `None` when it is to be created.
    pub prior: Option<&'a Value>,
    /// The arguments as written, with defaults.
    pub config: &'a Value,
    /// The arguments of the `provider` block.
    pub settings: &'a Value,
    pub related: &'a Related,
    /// Watched facts that change, and reasons left pending by an earlier run. When there are any,
    /// the object is updated, and they must not alter a planned attribute.
    pub triggers: &'a [Trigger],
    /// What an operation asks of the plan.
    pub request: &'a Request,
    /// The time of the plan.
    pub now: jiff::Timestamp,
    /// The root module's directory, which relative paths start from.
    pub dir: &'a std::path::Path,
    pub secrets: &'a SecretNames,
    pub locate: &'a dyn Fn(&str) -> Span,
    pub planned: Value,
    pub replace: Vec<String>,
    pub effects: Effects,
}

#[allow(deprecated)]
impl Draft<'_> {
    /// The object so far: the arguments, and computed attributes from the prior object or unknown.
    #[deprecated]
    pub fn planned(&self) -> &Value {
        &self.planned
    }

    #[deprecated]
    pub fn get(&self, attribute: &str) -> &Value {
        self.planned.attr(attribute)
    }

    /// Whether the attribute differs from the prior object's, or may. True when there is none.
    #[deprecated]
    pub fn changes(&self, attribute: &str) -> bool {
        self.prior.is_none_or(|prior| prior.attr(attribute) != self.get(attribute))
    }

    /// Plans a computed attribute, or a nested block's computed attributes.
    #[deprecated]
    pub fn set(&mut self, attribute: &str, value: impl Into<Value>) {
        self.planned = self.planned.with(attribute, value);
    }

    /// Says that the step will decide a computed attribute.
    #[deprecated]
    pub fn set_unknown(&mut self, attribute: &str) {
        self.set(attribute, Value::unknown(kprov_lang::Type::Dynamic));
    }

    /// Says that the argument means the same as the prior one, so that there is no change.
    #[deprecated]
    pub fn keep_prior(&mut self, attribute: &str) {
        if let Some(prior) = self.prior {
            self.set(attribute, prior.attr(attribute).clone());
        }
    }

    /// Text taken from an argument, marked sensitive if it holds the value of a sensitive variable.
    pub fn screened(&self, text: String) -> Value {
        if self.secrets.hidden(&text).is_some() { Value::from(text).sensitive() } else { text.into() }
    }

    /// Forces a replacement. `because` is an attribute's name, or a reason in words.
    pub fn replace_because(&mut self, because: impl Into<String>) {
        self.replace.push(because.into());
    }

    #[deprecated]
    pub fn replace(&mut self, because: impl Into<String>) {
        self.replace.push(because.into());
    }

    pub fn provides(&mut self, provision: Provision) {
        self.effects.provides.push(provision);
    }

    pub fn needs(&mut self, need: Need) {
        self.effects.needs.push(need);
    }

    /// Says that the step, if there is one, disrupts a running system, so that it waits for its
    /// unit's turn in a rollout. A creation disrupts only if it changes a live cluster's membership.
    pub fn disrupts(&mut self, disruption: Disruption) {
        self.effects.disruptions.push(disruption);
    }

    /// Says what [`crate::Resource::prepare`] does. Only a gate may, since its update has to undo that.
    pub fn before_downtime(&mut self, preparation: Disruption) {
        self.effects.before_downtime = Some(preparation);
    }

    /// Says that an update makes the fact untrue, so that it follows every step that needs it.
    pub fn ends(&mut self, fact: Fact) {
        self.effects.ends.push(fact);
    }

    /// Says that an update would change only state, so that its block's `disrupts` doesn't apply.
    pub fn idle(&mut self) {
        self.effects.idle = true;
    }

    /// Puts the step, if there is one, after the last wave of a cluster's rollout, removals included.
    pub fn follows_rollout(&mut self, cluster: impl Into<Str>) {
        self.effects.follows_rollout = Some(cluster.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.effects.notes.push(note.into());
    }

    /// Shown in every plan, whether or not there is a step.
    pub fn warn(&mut self, warning: Diagnostic) {
        self.effects.warnings.push(warning);
    }

    /// An error that points at an argument.
    #[deprecated]
    pub fn invalid(&self, attribute: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&(self.locate)(attribute))
    }

    /// The error for an argument that leaves `what` unknown, when it is needed to plan.
    #[deprecated]
    pub fn unknown(&self, attribute: &str, what: &str) -> Diagnostic {
        let error = UNKNOWN_AT_PLAN.finding(format!("{what} must be known at plan time"));
        error.at(&(self.locate)(attribute)).help("build it from names, not from values that are learnt during apply")
    }

    /// The facts listed in an attribute of type `list(string)`, which must be known at plan time.
    #[deprecated]
    pub fn facts(&self, attribute: &str) -> Result<Vec<Fact>, Diagnostic> {
        let list = self.get(attribute);
        if !list.is_wholly_known() {
            return Err(self.unknown(attribute, &format!("`{attribute}`")));
        }
        Ok(list.items().iter().filter_map(Value::as_str).map(Fact::parse).collect())
    }
}
