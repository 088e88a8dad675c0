//! matchbox's profiles and groups, kept on a server or in a data directory.

mod boot_disk;
mod client;
mod directory;
mod foresee;
pub(crate) mod group;
mod install;
pub(crate) mod matching;
pub(crate) mod messages;
mod profile;
mod stage;
mod store;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_contract::Plan;
use kprov_contract::dynamic::{DataSource, Draft, Resource};
use kprov_contract::{Attr, Context, Fact, Observed, Outlook, Provider, Provision, Schema};
use kprov_lang::{Diagnostic, Type, Value};
use tokio::sync::OnceCell;

use install::Install;

pub use client::Client;
pub use directory::{Directory, confine};
pub use kprov_kit::mac::normalize_mac;
pub(crate) use stage::{INSTALL_ID_FILE, LAST_FETCH_PATH};
pub use store::{Damaged, Kind, Store, Unreadable};

#[derive(Default)]
pub struct Matchbox(Arc<Session>);

/// What the resources of one provider configuration share during a run.
#[derive(Default)]
pub(crate) struct Session {
    store: OnceLock<Box<dyn Store>>,
    /// By selector, the groups that were there, and not in this state, before this run first wrote one.
    foreign_groups: OnceCell<HashMap<messages::Labels, Vec<String>>>,
}

impl Session {
    pub fn store(&self) -> Result<&dyn Store> {
        self.store.get().map(Box::as_ref).context("the matchbox provider is not configured")
    }

    fn fact(&self, kind: Kind, name: &Value) -> Option<Fact> {
        Some(Fact::parse(format!("matchbox {kind} {} in {}", name.as_str()?, self.store.get()?.location())))
    }

    /// Checks the object's `name` and claims it. When a name moves to another resource, the old
    /// one is then deleted first, and cannot take the new one's file with it.
    pub fn claim_name(&self, draft: &mut Draft, kind: Kind) -> Result<(), Diagnostic> {
        check_name(draft, "name")?;
        if let Some(fact) = self.fact(kind, draft.get("name")) {
            draft.provides(Provision::exclusive(fact));
        }
        Ok(())
    }
}

fn check_name(draft: &Draft, attribute: &str) -> Result<(), Diagnostic> {
    match draft.get(attribute).as_str().map(store::check_name) {
        Some(Err(error)) => Err(draft.invalid(attribute, error.to_string())),
        _ => Ok(()),
    }
}

fn existing(observed: Observed) -> Option<Value> {
    match observed {
        Observed::Present(object) | Observed::Failing(object, _) => Some(object),
        Observed::Gone => None,
    }
}

async fn import(resource: &dyn Resource, ctx: &Context, name: &str) -> Result<Value> {
    store::check_name(name)?;
    let found = resource.read(ctx, &Value::object([("name", name.into()), ("id", name.into())])).await?;
    existing(found).with_context(|| format!("there is no {} named {name:?}", ctx.address().kind))
}

#[async_trait]
impl Provider for Matchbox {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(profile::ProfileResource(self.0.clone())),
            Arc::new(group::GroupResource(self.0.clone())),
            Arc::new(Install(self.0.clone())),
        ]
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![Arc::new(boot_disk::BootDisk)]
    }

    fn config_schema(&self) -> Option<Schema> {
        let string = |name, doc| Attr::optional(name, Type::String, doc);
        Some(Schema::new(
            "matchbox",
            "A matchbox or `kprov serve`, reached over gRPC with mutual TLS, or its data directory.",
            [
                string("endpoint", "The gRPC API's `HOST:PORT`."),
                string("ca", "The PEM certificate of the CA that signed the server's."),
                string("client_cert", "The client's PEM certificate."),
                string("client_key", "The client's PEM private key.").sensitive(),
                string("data_dir", "A data directory to write to, in place of an endpoint."),
            ],
        ))
    }

    async fn configure(&self, config: &Value, dir: &Path) -> Result<()> {
        let remote = ["endpoint", "ca", "client_cert", "client_key"].map(|name| config.attr(name).as_str());
        let store: Box<dyn Store> = match (config.attr("data_dir").as_str(), remote) {
            (Some(path), [None, None, None, None]) if !path.is_empty() => Box::new(Directory::new(dir, path)),
            (None, [Some(endpoint), Some(ca), Some(cert), Some(key)]) => Box::new(Client::new(endpoint, ca, cert, key)?),
            _ => bail!(
                Diagnostic::error("the matchbox provider needs either `data_dir`, or all of `endpoint`, `ca`, `client_cert` and `client_key`")
                    .help("set them in a `provider \"matchbox\"` block of the root module")
            ),
        };
        self.0.store.get_or_init(|| store);
        Ok(())
    }

    async fn foresee(&self, outlook: &Outlook) {
        foresee::installations(&self.0, outlook).await;
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        group::check_ties(plan)
    }
}
