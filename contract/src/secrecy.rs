//! Keeping secrets out of messages.

use aho_corasick::{AhoCorasick, MatchKind};
use kprov_lang::{SENSITIVE, without_private_keys};

use crate::Schema;
use crate::common::*;

/// The part of an object that messages about it must not quote.
pub fn unquotable(schema: &Schema, object: &Value) -> Value {
    let quotable =
        schema.attributes.iter().filter(|attr| attr.quotable && object.attr(&attr.name).deep_marks().sensitive);
    quotable.fold(object.clone(), |object, attr| object.with(&attr.name, Value::null()))
}

/// Whether an argument's name says that its text is a secret. Plugins leave many of their credentials unmarked.
pub fn is_secret_name(name: &str) -> bool {
    let endings = ["secret", "password", "passphrase", "token", "credentials", "secret_key", "api_key", "private_key"];
    endings.iter().any(|ending| name.ends_with(ending))
}

/// Secrets this short would match innocent text, and blanking the matches would give them away.
pub const SHORTEST_SECRET: usize = 4;
/// One line of a longer secret is hidden by itself from this length.
const SHORTEST_LINE: usize = 16;

/// The forms in which the sensitive strings within `value` may turn up in text, each whole before its lines.
pub fn secret_forms(value: &Value) -> Vec<String> {
    let mut forms = Vec::new();
    each_secret(value, false, &mut |whole| {
        let quoted = format!("{whole:?}");
        let lines = whole.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        forms.extend([whole, &quoted[1..quoted.len() - 1]].into_iter().chain(lines).map(str::to_owned));
    });
    forms
}

fn each_secret(value: &Value, within_secret: bool, visit: &mut dyn FnMut(&str)) {
    let secret = within_secret || value.marks().sensitive;
    if let Some(text) = value.as_str().map(str::trim).filter(|text| secret && text.len() >= SHORTEST_SECRET) {
        visit(text);
    }
    if secret || value.deep_marks().sensitive {
        value.children().for_each(|child| each_secret(child, secret, visit));
    }
}

pub fn redact(mut text: String, given: &[&Value]) -> String {
    for form in given.iter().flat_map(|value| secret_forms(value)) {
        if text.contains(&form) {
            text = text.replace(&form, kprov_lang::SENSITIVE);
        }
    }
    without_private_keys(text)
}

/// A variable's value that is shorter than this is too likely to be an ordinary word as well.
const SHORTEST_ANYWHERE: usize = 8;
const LONGEST_NAME: usize = 4096;

/// The secrets that may turn up in text about any object: in the names that facts are made of, and in variables.
#[derive(Default)]
pub struct SecretNames(Mutex<Names>);

#[derive(Default)]
struct Names {
    known: BTreeSet<String>,
    finder: Option<Arc<AhoCorasick>>,
}

impl SecretNames {
    /// Those of a stored state.
    pub fn of(state: &State) -> SecretNames {
        let names = SecretNames::default();
        for object in state.objects.values() {
            names.learn_from(&object.attributes, object.provides.iter().map(|fact| &**fact));
        }
        names
    }

    /// Learns those of an object's secrets that `phrases` hold.
    pub fn learn_from<'a>(&self, object: &Value, phrases: impl IntoIterator<Item = &'a str>) {
        let mut phrases = phrases.into_iter().peekable();
        if phrases.peek().is_some() && object.deep_marks().sensitive {
            let phrases = phrases.collect::<Vec<_>>().join("\n").to_ascii_lowercase();
            self.learn(object, |name| phrases.contains(name));
        }
    }

    pub fn learn_variable(&self, value: &Value) {
        self.learn(value, |name| name.len() >= SHORTEST_ANYWHERE);
    }

    fn learn(&self, value: &Value, counts: impl Fn(&str) -> bool) {
        let mut names = self.0.lock();
        each_secret(value, false, &mut |secret| {
            if secret.len() <= LONGEST_NAME && !secret.contains('\n') {
                let name = secret.trim_end_matches('.').to_ascii_lowercase();
                if name.len() >= SHORTEST_SECRET && counts(&name) && names.known.insert(name) {
                    names.finder = None;
                }
            }
        });
    }

    /// The text without them, if it has any.
    pub fn hidden(&self, text: &str) -> Option<String> {
        let finder = {
            let Names { known, finder } = &mut *self.0.lock();
            known.first()?;
            let build = || {
                let mut builder = AhoCorasick::builder();
                let builder = builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
                Arc::new(builder.build(&*known).expect("the names are bounded by the limit on values"))
            };
            finder.get_or_insert_with(build).clone()
        };
        let mut hidden = String::new();
        finder.is_match(text).then(|| {
            finder.replace_all_with(text, &mut hidden, |_, _, hidden| {
                hidden.push_str(SENSITIVE);
                true
            });
            hidden
        })
    }

    pub fn hide<T: AsRef<str> + From<String>>(&self, text: &mut T) {
        if let Some(hidden) = self.hidden(text.as_ref()) {
            *text = hidden.into();
        }
    }

    pub fn hide_in(&self, diagnostic: &mut Diagnostic) {
        let details = &mut **diagnostic;
        [&mut details.message].into_iter().chain(&mut details.help).for_each(|text| self.hide(text));
    }

    /// A unit as it may be shown.
    pub fn shown(&self, unit: &Unit) -> Arc<Unit> {
        let mut unit = unit.clone();
        [&mut unit.cluster, &mut unit.name, &mut unit.group].into_iter().for_each(|text| self.hide(text));
        Arc::new(unit)
    }
}
