//! The provider configurations of one run, and the resource types that each offers. Each is made when first used.

use anyhow::Result;
use kprov_contract::dynamic::{DataSource, Provisioner, Resource};
use kprov_contract::plugin::Source;
use kprov_contract::{Attester, Class, Provider};

use crate::choice::how_to_ask;
use crate::client::Client;
use crate::common::*;
use crate::plugins::Plugins;

/// A resource or data source type, under one provider configuration.
pub(crate) struct Kind {
    pub schema: Schema,
    pub handler: Handler,
    pub client: Arc<Client>,
}

#[derive(Clone)]
pub(crate) enum Handler {
    Resource(Arc<dyn Resource>),
    Data(Arc<dyn DataSource>),
}

impl Handler {
    fn schema(&self) -> Schema {
        match self {
            Handler::Resource(resource) => resource.schema(),
            Handler::Data(source) => source.schema(),
        }
    }
}

impl Kind {
    pub fn is_remembered(&self) -> bool {
        matches!(&self.handler, Handler::Data(source) if source.is_remembered())
    }

    /// # Panics
    /// For a data source, which is never stored or diffed.
    pub fn resource(&self) -> &Arc<dyn Resource> {
        match &self.handler {
            Handler::Resource(resource) => resource,
            Handler::Data(_) => unreachable!("{} is a data source", self.schema.name),
        }
    }

    pub fn role(&self) -> Role {
        self.schema.role
    }

    /// Whether other objects refer to these by `id`.
    pub fn is_named(&self) -> bool {
        matches!(self.role(), Role::Connection | Role::Container | Role::Remains)
    }

    /// An object of this type, with no edges.
    pub fn object(&self, attributes: Value, private: Private) -> Object {
        let (source, schema_version) = (self.client.source.clone(), self.schema.version);
        Object { source, schema_version, private, ..Object::new(self.client.key.clone(), attributes) }
    }

    /// Shows an object to providers, unless none can be looking for it.
    pub fn track(&self, world: &World, key: &ObjectKey, object: &Arc<Object>) {
        if self.client.source.is_none() && (self.role() != Role::Logical || !object.provides.is_empty()) {
            world.put(key, object, self.is_named());
        }
    }

    pub fn attester(self: Arc<Self>) -> Option<Arc<dyn Attester>> {
        self.resource().attests().then_some(self)
    }

    /// The ID of the object that `value` lives in.
    pub fn container_id<'a>(&self, value: &'a Value) -> Option<&'a str> {
        self.schema.attributes.iter().filter(|attr| attr.container).find_map(|attr| value.attr(&attr.name).as_str())
    }
}

#[async_trait::async_trait]
impl Attester for Kind {
    async fn attest(&self, ctx: &kprov_contract::Context, machine: &Value) -> Result<Poll<String>> {
        self.client.connect(ctx.dir()).await?;
        self.resource().attest(ctx, machine).await
    }
}

/// A provider's types by their [`Class`], each with its schema once that is needed.
type Kinds = [HashMap<Str, (Handler, Option<Arc<Kind>>)>; 3];

pub(crate) struct Catalog<'a> {
    pub registry: &'a Registry,
    plugins: Option<&'a Plugins>,
    /// By [`Client::id`].
    clients: BTreeMap<Str, (Arc<Client>, Kinds)>,
    /// The provider configurations that the blocks of plugins' types use, once they are needed.
    pub plugins_keys: Option<HashSet<Str>>,
    /// The errors that were given for blocks' types. One missing plugin is one error, however many blocks need it.
    pub reported: HashSet<String>,
}

impl<'a> Catalog<'a> {
    /// One of built-in types alone.
    pub fn new(registry: &'a Registry) -> Catalog<'a> {
        Catalog { registry, plugins: None, clients: BTreeMap::new(), plugins_keys: None, reported: HashSet::new() }
    }

    pub fn with_plugins(self, plugins: &'a Plugins) -> Catalog<'a> {
        Catalog { plugins: Some(plugins), ..self }
    }

    fn offers(&mut self, provider: &Str, class: Class, kind: &str) -> bool {
        self.client(provider, provider).is_ok() && self.clients[provider].1[class as usize].contains_key(kind)
    }

    /// The name of the built-in provider that offers a type.
    pub fn owner(&mut self, class: Class, kind: &str) -> Option<&'a Str> {
        let registry = self.registry;
        registry.candidates(kind).find(|provider| self.offers(provider, class, kind))
    }

    /// The types of the configurations that `chosen` picks, as far as those have been made.
    fn names(&self, class: Class, chosen: impl Fn(&Client) -> bool) -> BTreeSet<&str> {
        let kinds = self.clients.values().filter(|(client, _)| chosen(client)).map(|(_, kinds)| kinds);
        kinds.flat_map(|kinds| kinds[class as usize].keys()).map(|name| &**name).collect()
    }

    /// What may have been meant by a type that none of those configurations offers.
    fn near(&self, class: Class, kind: &str, chosen: impl Fn(&Client) -> bool) -> Option<String> {
        let blocks =
            [(Class::Resource, "a `resource`"), (Class::Data, "a `data`"), (Class::Ephemeral, "an `ephemeral`")];
        match blocks.iter().find(|(other, _)| *other != class && self.names(*other, &chosen).contains(kind)) {
            Some((_, block)) => Some(format!("declare it in {block} block")),
            None => kprov_lang::suggest(kind, self.names(class, chosen)).map(|near| format!("did you mean `{near}`?")),
        }
    }

    /// The built-in type that may have been meant. [`Catalog::owner`] has looked for this one.
    pub fn hint(&self, class: Class, kind: &str) -> Option<String> {
        self.near(class, kind, |client| client.source.is_none())
    }

    /// The same for a type that may well be a plugin's, and so only if it looks like a slip of the finger.
    pub fn typo(&self, class: Class, kind: &str) -> Option<String> {
        let names = self.names(class, |client| client.source.is_none());
        let tail = |name| str::split_once(name, '_').map_or("", |(_, tail)| tail);
        let is_far = |near| near == kind || kprov_lang::suggest(tail(kind), [tail(near)]).is_none();
        self.hint(class, kind).filter(|_| !kprov_lang::suggest(kind, names).is_some_and(is_far))
    }

    /// The error for a type that is not built in, and that no plugin is asked for.
    pub fn no_such_type(&self, class: Class, kind: &str) -> Diagnostic {
        let prefix = crate::choice::prefix(kind);
        let siblings = self.names(class, |client| client.source.is_none());
        let siblings = siblings.into_iter().filter(|name| name.split('_').next() == Some(prefix)).join(", ");
        let help = match self.registry.missing.get(prefix) {
            Some(remedy) => format!("{remedy}\n{}", how_to_ask(prefix)),
            None if let Some(hint) = self.hint(class, kind) => hint,
            None if siblings.is_empty() => self.supported(),
            None => format!("it supports {siblings}"),
        };
        Diagnostic::error(format!("kprov has no {class} `{kind}`")).help(help)
    }

    /// Says why the plugin was needed that could not be opened.
    pub fn not_built_in(&self, class: Class, kind: &str, error: Diagnostic) -> Diagnostic {
        let Some(hint) = self.typo(class, kind).filter(|_| error.span.is_none()) else { return error };
        let mut error = prefixed(&format!("kprov has no {class} `{kind}` built in, and "), error);
        error.help = Some([hint].into_iter().chain(error.help.take()).join("\n"));
        error
    }

    pub fn not_offered(&self, plugin: &Client, class: Class, kind: &str) -> Diagnostic {
        let error = Diagnostic::error(format!(
            "the plugin {} has no {class} `{kind}`",
            plugin.source.as_deref().unwrap_or_default()
        ));
        let near = self.near(class, kind, |client| client.id == plugin.id).or_else(|| self.hint(class, kind));
        error.help(
            near.unwrap_or_else(|| "check its documentation for the version that .terraform.lock.hcl names".into()),
        )
    }

    fn supported(&self) -> String {
        format!("the built-in providers are {}", self.registry.providers.keys().join(", "))
    }

    /// The configuration `key` of the built-in provider `name`.
    pub fn client(&mut self, name: &str, key: &Str) -> Result<Arc<Client>, Diagnostic> {
        if !self.clients.contains_key(key) {
            let Some(make) = self.registry.providers.get(name) else {
                let error = Diagnostic::error(format!("kprov has no provider `{name}`"));
                let names = self.registry.providers.keys().map(|name| &**name);
                return Err(match self.registry.missing.get(name) {
                    Some(remedy) => error.help(format!("{remedy}\n{}", how_to_ask(name))),
                    None => error.help(self.supported()).suggesting(name, names),
                });
            };
            self.clients.insert(key.clone(), open(key.clone(), None, make()));
        }
        Ok(self.clients[key].0.clone())
    }

    /// The configuration `key` of a plugin.
    pub fn plugin(&mut self, key: &Str, source: &Source) -> Result<Arc<Client>, Diagnostic> {
        let name = Str::from(source.to_string());
        let id = Client::id_of(key, Some(&name));
        if !self.clients.contains_key(&id) {
            let plugins = self.plugins.ok_or_else(|| Diagnostic::error("no plugin can be run here"))?;
            self.clients.insert(id.clone(), open(key.clone(), Some(name), plugins.open(source)?.provider()));
        }
        Ok(self.clients[&id].0.clone())
    }

    pub fn by_id(&self, id: &str) -> Arc<Client> {
        self.clients[id].0.clone()
    }

    pub fn offered(&mut self, client: &Arc<Client>, class: Class, kind: &str) -> Option<Arc<Kind>> {
        let (handler, built) = self.clients.get_mut(&client.id)?.1[class as usize].get_mut(kind)?;
        let build = || Arc::new(Kind { schema: handler.schema(), handler: handler.clone(), client: client.clone() });
        Some(built.get_or_insert_with(build).clone())
    }

    pub fn built_in(&mut self, key: &Str, class: Class, kind: &str) -> Result<Arc<Kind>, Diagnostic> {
        let owner = self.owner(class, kind).ok_or_else(|| self.no_such_type(class, kind))?;
        let client = self.client(if self.registry.providers.contains_key(key) { key } else { owner }, key)?;
        self.offered(&client, class, kind).ok_or_else(|| {
            Diagnostic::error(format!("`{kind}` belongs to the provider `{owner}`, not `{key}`"))
                .help("correct the `provider` argument")
        })
    }

    /// The type of a stored object, unless it is a plugin's or unknown.
    pub fn built_in_for(&mut self, key: &ObjectKey, object: &Object) -> Option<Arc<Kind>> {
        object.source.is_none().then(|| self.built_in(&object.provider, Class::Resource, &key.address.kind).ok())?
    }

    pub fn provisioner(&self, name: &str) -> Result<Arc<dyn Provisioner>, Diagnostic> {
        let all = &self.registry.provisioners;
        all.iter().find(|provisioner| *provisioner.schema().name == *name).cloned().ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|provisioner| provisioner.schema().name).collect();
            let error = Diagnostic::error(format!("kprov has no provisioner `{name}`"));
            error.help(format!("it has {}", names.join(", "))).suggesting(name, names.iter().map(|name| &**name))
        })
    }

    pub fn clients(&self) -> impl Iterator<Item = &Arc<Client>> {
        self.clients.values().map(|(client, _)| client)
    }

    /// The configurations that this run has used.
    pub fn used(&self) -> Vec<Arc<Client>> {
        self.clients().filter(|client| client.config.get().is_some()).cloned().collect()
    }
}

fn open(key: Str, source: Option<Str>, provider: Arc<dyn Provider>) -> (Arc<Client>, Kinds) {
    let offers = provider.clone().offers();
    let resources = offers.resources.into_iter().map(|(name, it)| (name, (Handler::Resource(it), None)));
    let [data, ephemerals] = [offers.data_sources, offers.ephemerals]
        .map(|all| all.into_iter().map(|(name, it)| (name, (Handler::Data(it), None))).collect());
    (Arc::new(Client::new(key, source, provider)), [resources.collect(), data, ephemerals])
}
