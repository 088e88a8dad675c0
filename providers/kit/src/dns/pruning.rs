//! The values that a plan shows it will prune. Apply prunes no others.

use kprov_contract::prelude::*;

use super::data::SetKey;

/// What every provider's record of one value has.
#[derive(Schema)]
struct Record {
    value: String,
    foreign_values: Vec<String>,
}

/// Each is the place of a zone, a name, a type and a canonical value.
#[derive(Default)]
pub struct Pruning(Mutex<BTreeSet<[String; 4]>>);

fn entry(place: &str, key: &SetKey, value: &str) -> [String; 4] {
    [place, &key.name, &key.kind, value].map(String::from)
}

impl Pruning {
    /// Shows a value's removal with the step of change `at`, unless an earlier change shows it.
    pub fn announce(&self, outlook: &Outlook, at: usize, place: &str, key: &SetKey, value: &str) {
        if !self.0.lock().insert(entry(place, key, value)) {
            return;
        }
        let change = &outlook.plan.changes[at];
        let mut sides = change.before.iter().chain(&change.after).map(Partial::<Record>::of);
        let secret = sides.any(|record| record.value(Record::VALUE).marks().sensitive);
        let shown = if secret { "a sensitive value".to_owned() } else { Value::from(value).to_string() };
        let text = format!("removes {shown}, which no record owns, from {key}");
        outlook.disrupts(at, Disruption::new(Harm::DataLoss, text));
    }

    /// Whether the plan showed the value's removal, by itself or in the diff of the `prior` record.
    pub fn allows(&self, place: &str, key: &SetKey, value: &str, prior: Option<&Value>) -> bool {
        let lists = |prior| Partial::<Record>::of(prior).texts(Record::FOREIGN_VALUES).any(|listed| listed == value);
        prior.is_some_and(lists) || self.0.lock().contains(&entry(place, key, value))
    }

    pub fn memory(&self) -> Option<String> {
        let shown = self.0.lock();
        serde_json::to_string(&*shown).ok().filter(|_| !shown.is_empty())
    }

    pub fn recall(&self, memory: &str) {
        *self.0.lock() = serde_json::from_str(memory).unwrap_or_default();
    }
}

/// What the plan says of a record whose set it could not look at.
pub fn unread(why: &anyhow::Error) -> String {
    format!("prunes only what this plan lists, since its set cannot be read yet: {}", why.root_cause())
}
