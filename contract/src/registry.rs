//! The providers and modules that are built in.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::dynamic::Provisioner;
use crate::{Code, Provider, Review, code};

/// The files of the built-in modules, by path: the module `kprov/local` is `local/*.tf`.
pub type ModuleLibrary = BTreeMap<String, &'static [u8]>;

type Factory = Box<dyn Fn() -> Arc<dyn Provider> + Send + Sync>;

#[derive(Default)]
pub struct Registry {
    pub providers: BTreeMap<&'static str, Factory>,
    /// Providers that this build lacks, each with how to get it.
    pub missing: BTreeMap<&'static str, &'static str>,
    pub modules: ModuleLibrary,
    pub provisioners: Vec<Arc<dyn Provisioner>>,
    /// The codes that providers, checks and modules raise.
    pub codes: Vec<Code>,
    pub checks: Vec<fn(&mut Review)>,
}

impl Registry {
    /// Adds a provider. `make` must be cheap and touch nothing; it runs once per configuration.
    pub fn add<P: Provider + 'static>(&mut self, name: &'static str, make: impl Fn() -> P + Send + Sync + 'static) {
        self.providers.insert(name, Box::new(move || Arc::new(make())));
    }

    /// Says how to get a provider that this build lacks.
    pub fn lacks(&mut self, name: &'static str, remedy: &'static str) {
        self.missing.insert(name, remedy);
    }

    /// Every code, the engine's own included.
    pub fn all_codes(&self) -> impl Iterator<Item = Code> {
        code::OWN.into_iter().chain(self.codes.iter().copied())
    }

    /// A fresh, unconfigured instance of each provider.
    pub fn instances(&self) -> impl Iterator<Item = (&'static str, Arc<dyn Provider>)> {
        self.providers.iter().map(|(name, make)| (*name, make()))
    }
}
