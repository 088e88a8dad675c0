//! Waivers that name a thing, such as `data-loss:prod/Namespace/shop`. Wherever one is written, it counts for the whole run.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::*;

#[derive(Default)]
pub struct Waivers {
    /// A destroy of everything needs none.
    all: AtomicBool,
    /// Each with its place in the configuration, for as long as nothing has needed it.
    given: Mutex<BTreeMap<String, Option<Span>>>,
}

impl Waivers {
    pub fn grant_all(&self) {
        self.all.store(true, Ordering::Relaxed);
    }

    pub fn grant(&self, waiver: &str, place: Option<&Span>) {
        self.given.lock().entry(waiver.to_owned()).or_insert(place.cloned());
    }

    pub fn claim(&self, waiver: &str) -> bool {
        self.claim_by_name(waiver) || self.all.load(Ordering::Relaxed)
    }

    /// For what even a destroy of everything must not pass over.
    pub fn claim_by_name(&self, waiver: &str) -> bool {
        self.given.lock().get_mut(waiver).map(Option::take).is_some()
    }

    /// One that stays in the configuration would consent to a later loss.
    pub fn unclaimed(&self) -> Vec<Diagnostic> {
        let warning = |(waiver, place): (&String, &Option<Span>)| {
            let warning = Diagnostic::warning(format!("this plan has no need of the waiver {waiver:?}"));
            Some(warning.at(place.as_ref()?).help("remove it, so that it cannot consent to a later mistake"))
        };
        self.given.lock().iter().filter_map(warning).collect()
    }
}

pub fn how_to_consent(waiver: &str) -> String {
    format!("to accept this, pass -waive={waiver}, or add `waive = [{waiver:?}]` to a resource or module block")
}
