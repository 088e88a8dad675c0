//! Finds, evaluates and connects provider configurations, and refreshes their objects.

use super::body;
use super::evaluator::{Evaluator, Failed, Item, Outcome, Place, ROOT};
use crate::catalog::{Client, Kind};
use crate::common::*;
use crate::config::{ProviderBlock, ProviderName, Repeat, ResourceBlock};
use crate::contract;

impl<'a> Evaluator<'a> {
    /// Refreshes all that state holds. Providers whose settings need no resource go together.
    pub fn refresh_all(&mut self) {
        let clients = self.priors.clients();
        let ready: Vec<_> =
            clients.into_iter().filter(|(_, client)| self.prepare(client, None).is_ok()).map(|(key, _)| key).collect();
        // A failure is recorded in `diagnostics`.
        let _ = self.refresh(ready);
    }

    pub(super) fn refresh(&mut self, mut clients: Vec<Str>) -> Outcome<()> {
        clients.retain(|key| self.refreshed.insert(key.clone()));
        if clients.is_empty() || self.run.validating {
            return Ok(());
        }
        let (priors, skip) = (&mut self.priors, self.run.options.skip_refresh);
        let refresh = async {
            priors.upgrade(&clients).await?;
            priors.recover(&clients).await?;
            if skip { Ok(()) } else { priors.refresh(&clients).await }
        };
        self.run.wait(refresh).ok_or(Failed)?.map_err(|error| self.fail(ROOT, error))
    }

    /// The type of a resource block, under the provider configuration that the block uses.
    pub(super) fn kind(&mut self, scope: usize, block: &ResourceBlock) -> Outcome<Arc<Kind>> {
        let name = &block.name;
        let owner =
            self.catalog.owner(name.data, &name.kind).map_err(|error| self.fail(scope, error.at(&block.span)))?;
        let (wanted, span) =
            block.provider.clone().unwrap_or((ProviderName { name: owner.clone(), alias: None }, block.span.clone()));
        let key = self.run.root.provider_key(&self.scopes[scope].path, wanted);
        self.catalog.kind(&key, name.data, &name.kind).map_err(|error| self.fail(scope, error.at(&span)))
    }

    pub(super) fn provider_block(&self, scope: usize, name: &str) -> (&'a ProviderName, &'a ProviderBlock) {
        let blocks = &self.scopes[scope].module.providers;
        blocks.get_key_value(&ProviderName::parse(name)).expect("the item was made from this block")
    }

    /// The scope and the name of the block behind a key such as `module.net.aws.west`.
    fn find_provider(&mut self, key: &str) -> Outcome<Option<(usize, Str)>> {
        let (mut scope, mut rest) = (ROOT, key);
        while let Some((call, inner)) = rest.strip_prefix("module.").and_then(|rest| rest.split_once('.')) {
            if !self.scopes[scope].module.calls.get(call).is_some_and(|call| matches!(call.repeat, Repeat::Once)) {
                return Ok(None);
            }
            (scope, rest) = (self.call_instances(scope, &call.into())?[0].1, inner);
        }
        let declared = self.scopes[scope].module.providers.contains_key(&ProviderName::parse(rest));
        Ok(declared.then(|| (scope, rest.into())))
    }

    /// Evaluates a provider's settings and, if they are known, connects it. `user` is who needs it.
    pub(super) fn prepare(&mut self, client: &Arc<Client>, user: Option<&Span>) -> Outcome<()> {
        if self.unusable.contains(&client.key) {
            return Err(Failed);
        }
        let prepared = self.try_prepare(client, user);
        self.unusable.extend(prepared.is_err().then(|| client.key.clone()));
        prepared
    }

    fn try_prepare(&mut self, client: &Arc<Client>, user: Option<&Span>) -> Outcome<()> {
        let at_user = |error: Diagnostic| user.into_iter().fold(error, Diagnostic::at);
        if client.config.get().is_none() {
            let settings = match self.find_provider(&client.key)? {
                Some((scope, name)) => (
                    self.item(scope, Item::Provider(name.clone()))?,
                    Some(self.provider_block(scope, &name).1.span.clone()),
                ),
                None => (self.default_settings(client).map_err(|error| self.fail(ROOT, at_user(error)))?, None),
            };
            client.config.get_or_init(|| settings);
        }
        let Some((config, span)) = client.config.get() else { return Ok(()) };
        if self.run.validating || self.run.tape.replaying || client.is_connected() || !config.is_wholly_known() {
            return Ok(());
        }
        self.run.wait(client.connect(self.run.world.dir())).ok_or(Failed)?.map_err(|error| {
            let error = prefixed(&format!("provider `{}`: ", client.key), contract::explain(&error, &[config]));
            self.fail(ROOT, at_user(span.iter().fold(error, Diagnostic::at)))
        })
    }

    fn default_settings(&self, client: &Client) -> Result<Value, Diagnostic> {
        let key = &client.key;
        if key.contains('.') {
            return Err(Diagnostic::error(format!("there is no provider configuration `{key}`"))
                .help("add its `provider` block, outside any module with `count` or `for_each`, and keep it until its resources are destroyed"));
        }
        let attributes = client.provider.config_schema().map(|schema| schema.attributes).unwrap_or_default();
        match attributes.iter().find(|attr| attr.required) {
            Some(attr) if !self.run.validating => {
                Err(body::needs_argument(key, attr).help(format!("add `provider \"{key}\" {{ {} = … }}`", attr.name)))
            }
            _ => Ok(Value::object(attributes.iter().map(|attr| (attr.name.clone(), body::unset(attr))))),
        }
    }

    pub(super) fn provider_config(&mut self, scope: usize, name: &Str) -> Outcome<Value> {
        let (name, block) = self.provider_block(scope, name);
        let client =
            self.catalog.client(&name.name, &name.name).map_err(|error| self.fail(scope, error.at(&block.span)))?;
        let attributes = client.provider.config_schema().map(|schema| schema.attributes).unwrap_or_default();
        self.check_shape(scope, &format!("provider \"{}\"", name.name), &attributes, &block.body, &block.span)?;
        self.decode(Place::module(scope), &attributes, &block.body, &block.span)
    }

    /// Evaluates a module's provider blocks even if nothing uses them, to report their errors.
    pub(super) fn check_provider_blocks(&mut self, scope: usize) {
        for name in self.scopes[scope].module.providers.keys() {
            let _ = self.item(scope, Item::Provider(name.to_string().into()));
        }
    }
}
