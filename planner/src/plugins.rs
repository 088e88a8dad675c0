//! The plugins of one engine. Each is opened when it is first needed, and closed with the engine.

use std::path::PathBuf;

use kprov_contract::plugin::{Build, Opener, Plugin, Requirement, Source};
use kprov_lang::ProvidedFunction;
use parking_lot::Mutex;

use crate::common::*;
use crate::config::{Module, ProviderName};

/// By source.
pub(crate) type Builds = BTreeMap<String, Build>;

type Opened = Result<Arc<dyn Plugin>, Diagnostic>;

pub(crate) struct Plugins {
    opener: Option<Opener>,
    dir: PathBuf,
    pub root: Arc<Module>,
    /// Those that a saved plan was made with.
    pinned: Builds,
    opened: Mutex<BTreeMap<Source, Opened>>,
}

impl Plugins {
    pub fn new(registry: &Registry, dir: PathBuf, root: Arc<Module>, pinned: Builds) -> Arc<Plugins> {
        Arc::new(Plugins { opener: registry.plugins.clone(), dir, root, pinned, opened: Mutex::default() })
    }

    pub fn open(&self, source: &Source) -> Opened {
        self.opened.lock().entry(source.clone()).or_insert_with(|| self.load(source)).clone()
    }

    fn load(&self, source: &Source) -> Opened {
        let opener = self.opener.as_ref().ok_or_else(|| Diagnostic::error("no plugin can be run here"))?;
        let requirement = Requirement { source: source.clone(), constraints: self.root.constraints_on(source)? };
        let plugin = opener(&self.dir, &requirement)?;
        let (now, Some(then)) = (plugin.build(), self.pinned.get(&source.to_string())) else { return Ok(plugin) };
        let difference = match then {
            then if then.version != now.version => format!("{}, and {} is installed", then.version, now.version),
            then if then.platform == now.platform && then.hash != now.hash => {
                format!("{}, but another build of it", now.version)
            }
            _ => return Ok(plugin),
        };
        let error = Diagnostic::error(format!("the saved plan was made with the plugin {source} {difference}"));
        Err(error.help("run `kprov init` with the lock file that the plan was made with, or plan again"))
    }

    pub fn builds(&self) -> Builds {
        let opened = self.opened.lock();
        opened.iter().filter_map(|(source, plugin)| Some((source.to_string(), plugin.as_ref().ok()?.build()))).collect()
    }

    /// The provider is named as in the module that has the call or, for a template, as in any that declares it.
    pub fn function(&self, provider: &str, name: &str, call: &Span) -> Result<Arc<dyn ProvidedFunction>, Diagnostic> {
        let (provider, modules) = (Str::from(provider), self.root.descendants());
        let folder = crate::config::normalize(std::path::Path::new(&call.file.name).parent().unwrap_or("".as_ref()));
        let declaring = modules.iter().filter(|(_, module)| module.required.contains_key(&provider));
        let Some((path, _)) = declaring.min_by_key(|(_, module)| module.dir != folder) else {
            let error = Diagnostic::error(format!("no provider `{provider}` is declared, so it has no functions"));
            return Err(error.help("add it to `required_providers`, and run `kprov init`"));
        };
        self.open(&self.root.route(path, ProviderName::plain(&provider)).source()?)?.function(name)
    }

    pub fn close(&self) {
        self.opened.lock().values().flatten().for_each(|plugin| plugin.close());
    }
}
