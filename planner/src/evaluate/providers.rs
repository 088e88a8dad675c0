//! Finds, evaluates and connects provider configurations, and refreshes their objects.

use super::body::{self, Owner};
use super::evaluator::{Evaluator, Failed, Item, Outcome, Place, ROOT};
use crate::catalog::Kind;
use crate::choice::how_to_ask;
use crate::client::Client;
use crate::common::*;
use crate::config::{ProviderBlock, ProviderName, Repeat, ResourceBlock, written_name};
use crate::contract;
use std::sync::atomic::Ordering;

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
        let mode = self.run.options.mode;
        let refresh = async {
            priors.upgrade(&clients).await?;
            priors.recover(&clients).await?;
            if !skip {
                priors.refresh(&clients).await?;
            }
            // Only a plan of their blocks shows that the plugin reads them as they were made.
            let unjudged = priors.handed_over.iter().filter(|key| match mode {
                crate::Mode::Normal => false,
                crate::Mode::Destroy => priors.objects.get(*key).is_none_or(|prior| prior.found.is_none()),
                crate::Mode::RefreshOnly => true,
            });
            unjudged.min().map_or(Ok(()), |key| {
                let error = Diagnostic::error(format!(
                    "{key} was made by a built-in provider, and has yet to pass to its plugin"
                ));
                Err(error.help("run a plain `kprov apply` first, or stop asking for the plugin"))
            })
        };
        self.run.wait(refresh).ok_or(Failed)?.map_err(|error| self.fail(ROOT, error))
    }

    /// The type of a resource block, under the provider configuration that the block uses.
    pub(super) fn kind(&mut self, scope: usize, block: &ResourceBlock) -> Outcome<Arc<Kind>> {
        let kind = self.catalog.of_block(self.run.root, &self.scopes[scope].path, block);
        kind.map_err(|error| {
            if self.catalog.reported.insert(error.message.clone()) {
                return self.fail(scope, error);
            }
            self.failures += 1;
            Failed
        })
    }

    /// How to get the plugin in place of a built-in provider, where it has one and the user's own block names it.
    pub(super) fn twin_advice(&self, scope: usize, client: &Client, provider: &str) -> Option<String> {
        let has_twin = self.catalog.registry.twins.contains(&provider) && !self.run.root.plugins.contains_key(provider);
        (has_twin && client.source.is_none() && !self.scopes[scope].module.built_in).then(|| how_to_ask(provider))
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
        if self.unusable.contains(&client.id) {
            return Err(Failed);
        }
        let prepared = self.try_prepare(client, user);
        self.unusable.extend(prepared.is_err().then(|| client.id.clone()));
        prepared
    }

    fn try_prepare(&mut self, client: &Arc<Client>, user: Option<&Span>) -> Outcome<()> {
        let at_user = |error: Diagnostic| user.into_iter().fold(error, Diagnostic::at);
        if client.config.get().is_none() {
            // One that takes no settings must not wait for those that its plugin reads, which may come from its own objects.
            let is_shared = client.source.is_none() && client.settings_schema().is_empty();
            let settings = match self.find_provider(&client.key)? {
                Some(_) if is_shared => (Value::object::<Str>([]), None),
                Some((scope, name)) => (
                    self.item(scope, Item::Provider(name.clone(), client.id.clone()))?,
                    Some(self.provider_block(scope, &name).1.span.clone()),
                ),
                None => (self.default_settings(client).map_err(|error| self.fail(ROOT, at_user(error)))?, None),
            };
            if settings.0.deep_marks().ephemeral {
                let (tape, question) = (self.run.tape, format!("settings of {}", client.id));
                client.was_settled.store(tape.has(&question), Ordering::SeqCst);
                if !tape.replaying && settings.0.is_wholly_known() {
                    tape.record_text(question, String::new());
                }
            }
            client.config.get_or_init(|| settings);
        }
        let Some((config, span)) = client.config.get() else { return Ok(()) };
        let can_connect = config.is_wholly_known() || client.source.is_some();
        if self.run.validating || self.run.tape.replaying || client.is_connected() || !can_connect {
            return Ok(());
        }
        self.run.wait(client.connect_to_plan(self.run.world.dir())).ok_or(Failed)?.map_err(|error| {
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
        let attributes = client.settings_schema();
        match attributes.iter().find(|attr| attr.required) {
            Some(attr) if !self.run.validating => {
                Err(body::needs_argument(key, attr).help(format!("add `provider \"{key}\" {{ {} = … }}`", attr.name)))
            }
            _ => Ok(Value::object(attributes.iter().map(|attr| (attr.name.clone(), body::unset(attr))))),
        }
    }

    pub(super) fn provider_config(&mut self, scope: usize, name: &Str, client: &Str) -> Outcome<Value> {
        let ((name, block), client) = (self.provider_block(scope, name), self.catalog.by_id(client));
        let (attributes, key) =
            (client.settings_schema(), self.run.root.route(&self.scopes[scope].path, name.clone()).key);
        let is_shared = client.source.is_none() && self.catalog.is_plugins(self.run.root, &key);
        let mut body = block.body.clone();
        if is_shared {
            drop_ignored(&client, "", &attributes, &mut body);
        }
        let advice = match is_shared {
            true => Some("the built-in types could not honour it: move it to a block with an `alias`, for the plugin's resources alone".into()),
            false => self.twin_advice(scope, &client, &name.name),
        };
        let owner = Owner {
            name: &format!("provider \"{}\"", name.name),
            is_built_in: client.source.is_none(),
            advice: advice.as_deref(),
        };
        self.check_shape(scope, owner, &attributes, &body, &block.span)?;
        let settings = self.decode(Place::module(scope), &attributes, &body, &block.span)?;
        if self.run.validating
            && let Err(error) = self.run.wait(client.provider.validate(&settings.without_sources())).ok_or(Failed)?
        {
            let error = prefixed(&format!("provider `{key}`: "), contract::explain(&error, &[&settings]));
            return Err(self.fail(scope, error.at(&block.span)));
        }
        Ok(settings)
    }

    /// Evaluates a module's provider blocks even if nothing uses them, to report their errors.
    pub(super) fn check_provider_blocks(&mut self, scope: usize) {
        for (name, block) in &self.scopes[scope].module.providers {
            match self.catalog.reader_of(self.run.root, &self.scopes[scope].path, name) {
                Ok(client) => drop(self.item(scope, Item::Provider(name.to_string().into(), client.id.clone()))),
                Err(error) => drop(self.fail(scope, error.at(&block.span))),
            }
        }
    }
}

/// Leaves out of a `provider` block what is there only for the plugin that shares it.
fn drop_ignored(client: &Client, within: &str, attributes: &[Attr], body: &mut Body) {
    let find = |name: &str| attributes.iter().find(|attr| *attr.name == *name);
    let stays = |name: &str| find(name).is_some() || !client.provider.can_ignore(&format!("{within}{name}"));
    body.attributes.retain(|argument| stays(&argument.name));
    body.blocks.retain(|block| stays(written_name(block)));
    for block in &mut body.blocks {
        if let Some(nested) = find(&block.kind).and_then(Attr::as_block) {
            drop_ignored(client, &format!("{within}{}.", block.kind), &nested.attributes, &mut block.body);
        }
    }
}
