//! The process of one provider configuration, which its types share.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use kprov_contract::{Attr, Context, Schema};
use kprov_lang::{Diagnostic, Str, Type, Value};
use parking_lot::Mutex;
use prost::Message;

use crate::hosted::{self, Hosted};
use crate::messages::{self, ABILITIES, Arguments, Finding, Method, Packed, Verdict};
use crate::session::Session;
use crate::{findings, schemas, wire};

pub struct Configured {
    pub plugin: Arc<Hosted>,
    /// The last is in use. Earlier ones stay for the ephemeral resources that they have open.
    sessions: Mutex<Vec<Arc<Session>>>,
    /// Why a process could not be started. It is held while one is.
    starting: tokio::sync::Mutex<Option<Diagnostic>>,
}

impl Drop for Configured {
    fn drop(&mut self) {
        hosted::close(std::mem::take(self.sessions.get_mut()));
    }
}

impl Configured {
    pub fn new(plugin: Arc<Hosted>) -> Arc<Configured> {
        Arc::new(Configured { plugin, sessions: Mutex::default(), starting: Default::default() })
    }

    pub async fn session(&self) -> Result<Arc<Session>> {
        let mut failure = self.starting.lock().await;
        if let Some(session) = self.sessions.lock().last() {
            return Ok(session.clone());
        }
        failure.clone().map_or(Ok(()), Err)?;
        let session = self.plugin.start().await.map_err(|error| failure.insert(findings::diagnostic(error)).clone())?;
        self.sessions.lock().push(session.clone());
        Ok(session)
    }

    /// Sends later calls to another process.
    pub fn switch_to(&self, session: Arc<Session>) {
        self.sessions.lock().push(session);
    }
}

fn has_write_only(attributes: &[Attr]) -> bool {
    attributes.iter().any(|attr| attr.write_only || attr.nested.iter().any(|nested| has_write_only(&nested.attributes)))
}

/// One of a plugin's types, of any class.
pub struct Offered {
    pub provider: Arc<Configured>,
    pub name: Str,
    encoded: fn(&messages::Schemas, &str) -> Option<Vec<u8>>,
    schema: OnceLock<Result<(Schema, Type), String>>,
}

impl Offered {
    pub fn new(
        provider: &Arc<Configured>,
        name: &str,
        encoded: fn(&messages::Schemas, &str) -> Option<Vec<u8>>,
    ) -> Offered {
        Offered { provider: provider.clone(), name: name.into(), encoded, schema: OnceLock::new() }
    }

    fn translated(&self) -> Result<&(Schema, Type)> {
        let plugin = &self.provider.plugin;
        let translate = || {
            let encoded = (self.encoded)(&plugin.schemas, &self.name).context("it has none")?;
            let schema = schemas::translate(plugin.protocol, &self.name, &messages::Schema::decode(&encoded[..])?)?;
            if has_write_only(&schema.attributes) {
                plugin.secrets.withhold(&self.name);
            }
            anyhow::Ok((schema.clone(), schema.ty()))
        };
        let translated = self.schema.get_or_init(|| translate().map_err(|error| format!("{error:#}")));
        translated
            .as_ref()
            .map_err(|why| anyhow::anyhow!("the plugin's schema for `{}` cannot be read: {why}", self.name))
    }

    /// One that cannot be read has no attributes, and every call fails with the reason.
    pub fn schema(&self) -> Schema {
        self.translated().map_or_else(|_| Schema::new(self.name.clone(), "", []), |(schema, _)| schema.clone())
    }

    pub fn ty(&self) -> Result<&Type> {
        Ok(&self.translated()?.1)
    }

    pub fn pack(&self, object: &Value) -> Result<Option<Packed>> {
        self.provider.plugin.secrets.learn(object);
        Ok(wire::pack(object, self.ty()?))
    }

    pub fn unpack(&self, packed: &Option<Packed>) -> Result<Value> {
        let ((schema, ty), mut secrets) = (self.translated()?, Vec::new());
        let object = wire::unpack(packed, ty)?;
        schemas::secrets(&schema.attributes, &object, &mut secrets);
        secrets.iter().for_each(|secret| self.provider.plugin.secrets.learn(secret));
        Ok(object)
    }

    pub fn judge(&self, ctx: &Context, findings: &[Finding]) -> Result<()> {
        Ok(findings::judge(findings, &self.provider.plugin.secrets, ctx)?)
    }

    /// The object in an answer, unless that has an error.
    pub fn accept(&self, ctx: &Context, packed: &Option<Packed>, findings: &[Finding]) -> Result<Value> {
        // First, so that no finding shows a secret of the object.
        let object = self.unpack(packed);
        self.judge(ctx, findings).and(object)
    }

    pub fn arguments(&self, config: &Value) -> Result<Arguments> {
        Ok(Arguments { kind: self.name.to_string(), config: self.pack(config)?, abilities: ABILITIES })
    }

    pub async fn validate(&self, method: Method, ctx: &Context, config: &Value) -> Result<()> {
        let session = self.provider.session().await?;
        session.call(method, self.arguments(config)?, |verdict: Verdict| self.judge(ctx, &verdict.findings)).await
    }
}
