//! The providers and modules that are built in.

use std::sync::LazyLock;

use crate::common::*;
use crate::dynamic::Provisioner;
use crate::plugin::Opener;
use crate::{Code, Provider, Review, Typed, code};

/// The files of the built-in modules, by path: the module `kprov/local` is `local/*.tf`.
type ModuleFiles = BTreeMap<String, &'static [u8]>;

/// The built-in modules, which are put together only if a command looks at them.
#[derive(Clone, Copy, derive_more::Deref)]
pub struct ModuleLibrary(#[deref(forward)] pub &'static LazyLock<ModuleFiles>);

impl Default for ModuleLibrary {
    fn default() -> Self {
        static NONE: LazyLock<ModuleFiles> = LazyLock::new(ModuleFiles::new);
        ModuleLibrary(&NONE)
    }
}

type Factory = Box<dyn Fn() -> Arc<dyn Provider> + Send + Sync>;

#[derive(Default)]
pub struct Registry {
    pub providers: BTreeMap<Str, Factory>,
    /// The provider of each type whose name doesn't start with its provider's.
    strays: BTreeMap<&'static str, Str>,
    /// Providers that this build lacks, each with how to get it.
    pub missing: BTreeMap<&'static str, &'static str>,
    /// The providers whose types are named and written as those of one of Terraform's.
    pub twins: Vec<&'static str>,
    /// Opens the plugin that is installed for a root module, given that module's directory.
    pub plugins: Option<Opener>,
    pub modules: ModuleLibrary,
    /// The modules that make a whole cluster, whose calls a plan lists.
    pub clusters: Vec<&'static str>,
    pub provisioners: Vec<Arc<dyn Provisioner>>,
    /// The codes that providers, checks and modules raise.
    pub codes: Vec<Code>,
    pub checks: Vec<fn(&mut Review)>,
}

impl Registry {
    /// Adds a provider. `make` runs once for each of its configurations that a run uses.
    pub fn add<P: Provider + 'static>(&mut self, name: impl Into<Str>, make: impl Fn() -> P + Send + Sync + 'static) {
        self.providers.insert(name.into(), Box::new(move || Arc::new(make())));
    }

    /// Says that a provider has a type that isn't named after it, so that no other is made in the search for that.
    pub fn stray<R: Typed>(&mut self, provider: &str) {
        self.strays.insert(R::TYPE_NAME, provider.into());
    }

    /// The providers that may offer a type, likeliest first.
    pub fn candidates(&self, kind: &str) -> impl Iterator<Item = &Str> + use<'_> {
        let named = self.providers.get_key_value(kind.split('_').next().unwrap_or_default()).map(|(name, _)| name);
        self.strays.get(kind).into_iter().chain(named).chain(self.providers.keys())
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
    pub fn instances(&self) -> impl Iterator<Item = (Str, Arc<dyn Provider>)> {
        self.providers.iter().map(|(name, make)| (name.clone(), make()))
    }
}
