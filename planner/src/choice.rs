//! Whether a block's type is built in or a plugin's, and so which plugins a configuration needs.

use kprov_contract::Class;
use kprov_contract::plugin::{Requirement, Source};

use crate::catalog::{Catalog, Kind};
use crate::client::Client;
use crate::common::*;
use crate::config::{Module, ProviderName, ResourceBlock, Route};

/// Who offers a block's type, each under the key of a provider configuration. The plugin comes first if it has the type.
struct Candidates {
    plugin: Option<(Str, Source)>,
    built_in: Option<Str>,
}

/// A plugin that is needed, and the first thing that needs it.
pub struct Need {
    pub requirement: Requirement,
    /// Such as "the resource type `aws_iam_role`".
    pub reason: String,
    pub span: Option<Span>,
    /// What may have been meant, if the name is near that of a built-in type.
    pub hint: Option<String>,
}

/// The provider that a type is named after.
pub(crate) fn prefix(kind: &str) -> &str {
    kind.split('_').next().unwrap_or_default()
}

pub(crate) fn how_to_ask(name: &str) -> String {
    format!(
        "to use Terraform's provider in place of the built-in one, add `terraform {{ plugins = [\"{name}\"] }}` to the root module and run `kprov init`"
    )
}

/// Refuses a misspelt name in `plugins`, which would quietly leave the types built in.
pub(crate) fn check_asked(root: &Module, registry: &Registry) -> Result<(), Diagnostic> {
    for (name, span) in root.plugins.iter().filter(|(name, _)| !root.required.contains_key(*name)) {
        if let Some(near) = kprov_lang::suggest(name, registry.twins.iter().copied()).filter(|near| *near != &**name) {
            let error = Diagnostic::error(format!("`plugins` names `{name}`, which is no built-in provider")).at(span);
            return Err(error.help(format!("did you mean `{near}`?")));
        }
    }
    Ok(())
}

impl Catalog<'_> {
    /// Whether a name that a module passes on is that of a built-in provider, even one that this build lacks.
    fn is_built_in(&self, route: &Route) -> bool {
        self.registry.providers.contains_key(route.name()) || self.registry.missing.contains_key(&**route.name())
    }

    fn candidates(
        &mut self,
        root: &Module,
        path: &ModulePath,
        block: &ResourceBlock,
    ) -> Result<Candidates, Diagnostic> {
        let (class, kind) = (block.name.class(), &block.name.kind);
        let route =
            |name: &Str| root.route(path, block.provider.clone().map_or(ProviderName::plain(name), |(name, _)| name));
        let (named, owner) = (Str::from(prefix(kind)), self.owner(class, kind));
        let is_inside = root.modules_along(path).last().is_some_and(|module| module.built_in);
        let has_no_plugin = is_inside || self.registry.plugins.is_none() || &*named == "terraform";
        let (for_plugin, built_in) = (route(&named), owner.map(route));
        let built_in = built_in.filter(|route| has_no_plugin || self.is_built_in(route));
        let is_asked_for = root.plugins.contains_key(&named);
        // OpenTofu would use that block, and to do either in silence could put the object in another account.
        if let Some((own, other)) = built_in.as_ref().and_then(|route| Some((route.name(), route.stand_in()?)))
            && (has_no_plugin || !is_asked_for)
            && self.client(own, own).is_ok_and(|client| !client.settings_schema().is_empty())
        {
            let error =
                Diagnostic::error(format!("`{kind}` is built in, and so doesn't use the provider block `{other}`"));
            return Err(
                error.help(format!("add a `provider \"{own}\"` block for the built-in types\n{}", how_to_ask(own)))
            );
        }
        let built_in = built_in.map(|route| route.key);
        // A build without a provider must not give its types another meaning.
        let is_lacking = self.registry.missing.contains_key(&**for_plugin.name()) && !is_asked_for;
        let plugin = match has_no_plugin || is_lacking || (built_in.is_some() && !is_asked_for) {
            true if built_in.is_none() => return Err(self.no_such_type(class, kind)),
            true => None,
            false => Some((for_plugin.stand_in().unwrap_or(for_plugin.key.clone()), for_plugin.source()?)),
        };
        Ok(Candidates { plugin, built_in })
    }

    /// The type of a block in the module at `path`, under the provider configuration that the block uses.
    pub fn of_block(
        &mut self,
        root: &Module,
        path: &ModulePath,
        block: &ResourceBlock,
    ) -> Result<Arc<Kind>, Diagnostic> {
        let (class, kind) = (block.name.class(), &block.name.kind);
        let Candidates { plugin, built_in } =
            self.candidates(root, path, block).map_err(|error| error.at(&block.span))?;
        if let Some((key, source)) = plugin {
            let client = self.plugin(&key, &source).map_err(|error| match built_in {
                Some(_) => error,
                None => self.not_built_in(class, kind, error),
            });
            let client = client.map_err(|error| error.at(&block.span))?;
            match self.offered(&client, class, kind) {
                Some(kind) => return Ok(kind),
                None if built_in.is_none() => return Err(self.not_offered(&client, class, kind).at(&block.span)),
                None => {}
            }
        }
        let span = block.provider.as_ref().map_or(&block.span, |(_, span)| span);
        self.built_in(&built_in.unwrap_or_default(), class, kind).map_err(|error| error.at(span))
    }

    /// The type that a stored object is to have: its block's or, once that is gone, its own.
    pub fn of_stored(
        &mut self,
        root: &Module,
        address: &Address,
        object: &Object,
        is_retyped: bool,
    ) -> Result<Arc<Kind>, Diagnostic> {
        if let Some(block) = root.block_of(address) {
            let kind = self.of_block(root, &address.module, block)?;
            if is_retyped || kind.client.source.is_some() || object.source.is_some() {
                return Ok(kind);
            }
        }
        let key = root.provider_of(address, &object.provider);
        let Some(source) = &object.source else { return self.built_in(&key, Class::Resource, &address.kind) };
        let client = self.plugin(&key, &source.parse()?)?;
        self.offered(&client, Class::Resource, &address.kind)
            .ok_or_else(|| self.not_offered(&client, Class::Resource, &address.kind))
    }

    /// The plugin that a `provider` block is written for, unless it is for the built-in provider alone.
    fn block_source(
        &mut self,
        root: &Module,
        path: &ModulePath,
        name: &ProviderName,
        is_used: bool,
    ) -> Result<Option<Source>, Diagnostic> {
        let (route, module) = (root.route(path, name.clone()), root.modules_along(path).last().unwrap_or(root));
        let is_theirs = match self.registry.providers.contains_key(&name.name) {
            _ if self.registry.plugins.is_none() || &*name.name == "terraform" => false,
            _ if is_used || root.plugins.contains_key(&name.name) => true,
            // One that takes no settings would refuse whatever the block holds.
            true => {
                let Body { attributes, blocks } = &module.providers[name].body;
                module.required.contains_key(&name.name)
                    && attributes.len() + blocks.len() > 0
                    && self.client(&name.name, &name.name)?.settings_schema().is_empty()
            }
            false => !self.is_built_in(&route),
        };
        is_theirs.then(|| route.source()).transpose()
    }

    /// The client whose schema judges a `provider` block even if nothing uses it.
    pub fn reader_of(
        &mut self,
        root: &Module,
        path: &ModulePath,
        name: &ProviderName,
    ) -> Result<Arc<Client>, Diagnostic> {
        let key = root.route(path, name.clone()).key;
        let is_used = self.is_plugins(root, &key);
        match self.block_source(root, path, name, is_used)? {
            Some(source) => self.plugin(&key, &source),
            None => self.client(&name.name, &name.name),
        }
    }

    /// Whether a plugin reads the `provider` block with this key, for a type in the configuration or in state.
    pub fn is_plugins(&mut self, root: &Module, key: &Str) -> bool {
        if self.plugins_keys.is_none() {
            let mut keys = HashSet::new();
            for (path, module) in root.descendants() {
                let candidates = module.resources.values().filter_map(|block| self.candidates(root, &path, block).ok());
                keys.extend(candidates.filter_map(|candidates| Some(candidates.plugin?.0)));
            }
            self.plugins_keys = Some(keys);
        }
        self.plugins_keys.iter().any(|keys| keys.contains(key))
            || self.clients().any(|it| it.source.is_some() && it.key == *key)
    }

    /// Every plugin that a plan would open. It opens none.
    pub fn needs(&mut self, root: &Module, state: &State) -> Result<Vec<Need>, Diagnostic> {
        let mut found = BTreeMap::<Source, (String, Option<Span>, Option<String>)>::new();
        for (path, module) in root.descendants() {
            for block in module.resources.values() {
                let (class, kind, span) = (block.name.class(), &block.name.kind, &block.span);
                if let Some((_, source)) = self.candidates(root, &path, block).map_err(|error| error.at(span))?.plugin {
                    found.entry(source).or_insert_with(|| {
                        (format!("the {class} `{kind}`"), Some(span.clone()), self.typo(class, kind))
                    });
                }
            }
            let mut add = |source, reason, span: &Span| {
                found.entry(source).or_insert((reason, Some(span.clone()), None));
            };
            for (name, block) in &module.providers {
                if let Some(source) = self.block_source(root, &path, name, false)? {
                    add(source, format!("the provider `{name}`"), &block.span);
                }
            }
            let called = module.functions.iter().filter(|(name, _)| module.required.contains_key(*name));
            for (name, span) in
                called.chain(module.plugins.iter().filter(|(name, _)| module.required.contains_key(*name)))
            {
                add(root.route(&path, ProviderName::plain(name)).source()?, format!("the provider `{name}`"), span);
            }
        }
        let intended = state.intents.iter().map(|(address, intent)| (address, &intent.object));
        for (address, object) in state.objects.iter().map(|(key, object)| (&key.address, &**object)).chain(intended) {
            if let Some(source) = object.source.as_ref().filter(|_| root.block_of(address).is_none()) {
                found
                    .entry(source.parse()?)
                    .or_insert_with(|| (format!("{address}, which is in the state"), None, None));
            }
        }
        let need = |(source, (reason, span, hint))| {
            Ok(Need {
                requirement: Requirement { constraints: root.constraints_on(&source)?, source },
                reason,
                span,
                hint,
            })
        };
        found.into_iter().map(need).collect()
    }
}
