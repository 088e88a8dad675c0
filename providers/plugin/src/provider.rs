//! A plugin as the engine sees it, and each of its configurations as a provider.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use kprov_contract::plugin::{Build, Plugin};
use kprov_contract::secrecy::is_secret_name;
use kprov_contract::{Attr, Observed, Offers, Plan, Provider, ReadRequest, Schema};
use kprov_lang::{Diagnostic, ProvidedFunction, Type, Value};
use parking_lot::Mutex;
use prost::Message;

use crate::configured::{Configured, Offered};
use crate::data::{DataType, EphemeralType};
use crate::hosted::Hosted;
use crate::messages::{ABILITIES, Answer, CONFIGURE, Configure, Finding, Settings, VALIDATE_SETTINGS, Verdict};
use crate::resource::ResourceType;
use crate::session::Session;
use crate::{findings, functions};

/// The release of OpenTofu whose behaviour kprov follows. Providers put it in their requests, and some check it.
const TERRAFORM_VERSION: &str = "1.11.5";
const READS_AT_ONCE: usize = 10;

impl Plugin for Hosted {
    fn build(&self) -> Build {
        Hosted::build(self)
    }

    fn provider(self: Arc<Self>) -> Arc<dyn Provider> {
        let (name, configured) = (self.package.source.name.clone(), Configured::new(self));
        let settings =
            Offered::new(&configured, &name, |all, _| Some(all.provider.clone().unwrap_or_default().encode_to_vec()));
        Arc::new(PluginProvider { settings, is_configured: AtomicBool::new(false), warnings: Mutex::default() })
    }

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn ProvidedFunction>, Diagnostic> {
        functions::find(self, name)
    }

    fn close(&self) {
        Hosted::close(self);
    }
}

struct PluginProvider {
    settings: Offered,
    is_configured: AtomicBool,
    /// About its settings, for the plan to show.
    warnings: Mutex<Vec<Diagnostic>>,
}

fn hide_credentials(attributes: &mut [Attr]) {
    for attr in attributes {
        attr.sensitive |= attr.ty == Type::String && is_secret_name(&attr.name);
        attr.nested.iter_mut().for_each(|nested| hide_credentials(&mut nested.attributes));
    }
}

impl PluginProvider {
    fn judge(&self, found: &[Finding]) -> Result<()> {
        let (warnings, error) = findings::sort(found, &self.settings.provider.plugin.secrets, None);
        for mut warning in warnings {
            warning.message.insert_str(0, &format!("provider `{}`: ", self.settings.name));
            self.warnings.lock().push(warning);
        }
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    async fn check_settings(&self, session: &Session, config: &Value) -> Result<()> {
        let request = Settings { config: self.settings.pack(config)? };
        session.call(VALIDATE_SETTINGS, request, |answer: Answer| self.judge(&answer.findings)).await
    }
}

#[async_trait]
impl Provider for PluginProvider {
    fn offers(self: Arc<Self>) -> Offers {
        let provider = &self.settings.provider;
        let (mut offers, all) = (Offers::default(), &provider.plugin.schemas);
        for name in all.resources.keys() {
            let offered = Offered::new(provider, name, |all, name| all.resources.get(name).cloned());
            offers.resources.push((offered.name.clone(), Arc::new(ResourceType::new(offered))));
        }
        for name in all.data_sources.keys() {
            let offered = Offered::new(provider, name, |all, name| all.data_sources.get(name).cloned());
            offers.data_sources.push((offered.name.clone(), Arc::new(DataType(offered))));
        }
        for name in all.ephemerals.keys() {
            let offered = Offered::new(provider, name, |all, name| all.ephemerals.get(name).cloned());
            offers.ephemerals.push((offered.name.clone(), Arc::new(EphemeralType(offered))));
        }
        offers
    }

    fn config_schema(&self) -> Option<Schema> {
        let mut schema = self.settings.schema();
        hide_credentials(&mut schema.attributes);
        Some(schema)
    }

    async fn validate(&self, config: &Value) -> Result<()> {
        self.check_settings(&*self.settings.provider.session().await?, config).await
    }

    async fn configure(&self, config: &Value, _: &Path) -> Result<()> {
        let provider = &self.settings.provider;
        // A process is configured only once.
        let is_again = self.is_configured.load(Ordering::SeqCst);
        let session = if is_again { provider.plugin.start().await? } else { provider.session().await? };
        self.check_settings(&session, config).await?;
        let request = Configure {
            terraform_version: TERRAFORM_VERSION.into(),
            config: self.settings.pack(config)?,
            abilities: ABILITIES,
        };
        session.call(CONFIGURE, request, |verdict: Verdict| self.judge(&verdict.findings)).await?;
        if self.is_configured.swap(true, Ordering::SeqCst) {
            provider.switch_to(session);
        }
        Ok(())
    }

    /// The engine limits a plugin's steps itself.
    fn concurrency(&self) -> usize {
        usize::from(u16::MAX)
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let reads: Vec<_> = requests.iter().map(|it| it.resource.read(&it.ctx, &it.prior)).collect();
        stream::iter(reads).buffered(READS_AT_ONCE).collect().await
    }

    fn check(&self, _: &Plan) -> Vec<Diagnostic> {
        std::mem::take(&mut self.warnings.lock())
    }
}
