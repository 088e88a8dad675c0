//! Virtual machines on vCenter and on standalone ESXi, through vSphere's SOAP API.

mod client;
mod folder;
mod inventory;
mod lookups;
mod properties;
mod trust;
mod vm;
mod xml;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{DataSource, Resource};
use kprov_contract::{Attr, Observed, Outlook, Provider, ReadRequest, Registry, Schema};
use kprov_lang::{Type, Value};

use client::{Client, Settings};
use trust::Trust;

pub fn register(registry: &mut Registry) {
    registry.add("vsphere", Vsphere::default);
}

/// The client of one provider configuration, once it has logged in.
#[derive(Clone, Default)]
struct Session(Arc<OnceLock<Client>>);

impl Session {
    fn client(&self) -> Result<&Client> {
        self.0.get().context("the vsphere provider is not configured")
    }
}

#[derive(Default)]
pub struct Vsphere(Session);

#[async_trait]
impl Provider for Vsphere {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![Arc::new(folder::Folder(self.0.clone())), Arc::new(vm::VirtualMachine(self.0.clone()))]
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        let mut sources = lookups::all(&self.0);
        sources.push(Arc::new(vm::Template(self.0.clone())));
        sources
    }

    fn config_schema(&self) -> Option<Schema> {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        Some(Schema::new(
            "vsphere",
            "A vCenter or a standalone ESXi host. Its certificate is verified against the system's CAs by default.",
            [
                text("vsphere_server", "Its name or address, with a port if that isn't 443. Or set `VSPHERE_SERVER`."),
                text("user", "Who to log in as. Or set `VSPHERE_USER`."),
                text("password", "That user's password. Or set `VSPHERE_PASSWORD`.").sensitive(),
                text("ca_file", "A PEM file of the CAs to trust. Or set `VSPHERE_CA_FILE`."),
                text(
                    "thumbprint",
                    "The SHA-256 or SHA-1 of the one certificate to trust. Or set `VSPHERE_THUMBPRINT`.",
                ),
                Attr::optional(
                    "allow_unverified_ssl",
                    Type::Bool,
                    "Trust any certificate. Or set `VSPHERE_ALLOW_UNVERIFIED_SSL`.",
                ),
                Attr::optional(
                    "api_timeout",
                    Type::Number,
                    "Minutes to wait for each call, 5 by default. Or set `VSPHERE_API_TIMEOUT`.",
                ),
            ],
        ))
    }

    async fn configure(&self, config: &Value, dir: &Path) -> Result<()> {
        let client = Client::connect(settings(config, dir)?).await?;
        ensure!(self.0.0.set(client).is_ok(), "the vsphere provider is already configured");
        Ok(())
    }

    fn concurrency(&self) -> usize {
        8
    }

    async fn foresee(&self, outlook: &Outlook) {
        vm::foresee(&self.0, outlook).await;
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let is_machine = |request: &&ReadRequest| &*request.ctx.address().kind == vm::KIND;
        let priors: Vec<_> = requests.iter().filter(is_machine).map(|request| &request.prior).collect();
        let mut machines = vm::read_all(&self.0, &priors).await.into_iter();
        let mut seen = Vec::new();
        for request in requests {
            seen.push(match is_machine(&request).then(|| machines.next()).flatten() {
                Some(machine) => machine,
                None => request.resource.read(&request.ctx, &request.prior).await,
            });
        }
        seen
    }
}

fn settings(config: &Value, dir: &Path) -> Result<Settings> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let setting = |argument: &str, name: &str| match config.attr(argument) {
        value if value.is_null() => variable(name),
        value => Some(value.as_str().map_or_else(|| value.to_json().to_string(), String::from)),
    };
    let required = |argument, name| {
        setting(argument, name).with_context(|| format!("set `{argument}` in `provider \"vsphere\"`, or set {name}"))
    };

    let unverified = match setting("allow_unverified_ssl", "VSPHERE_ALLOW_UNVERIFIED_SSL")
        .map(|text| text.to_lowercase())
        .as_deref()
    {
        None | Some("false" | "f" | "0") => false,
        Some("true" | "t" | "1") => true,
        Some(other) => bail!("VSPHERE_ALLOW_UNVERIFIED_SSL must be true or false, not {other:?}"),
    };
    let trust = match (setting("ca_file", "VSPHERE_CA_FILE"), setting("thumbprint", "VSPHERE_THUMBPRINT"), unverified) {
        (None, None, false) => Trust::System,
        (Some(file), None, false) => Trust::CaFile(dir.join(file)),
        (None, Some(thumbprint), false) => Trust::thumbprint(&thumbprint)?,
        (None, None, true) => Trust::Anything,
        _ => bail!("set only one of `ca_file`, `thumbprint` and `allow_unverified_ssl`, counting VSPHERE_* variables"),
    };
    let minutes = setting("api_timeout", "VSPHERE_API_TIMEOUT").map_or(Some(5), |text| text.parse::<u16>().ok());
    let minutes = minutes.filter(|minutes| *minutes > 0).context("`api_timeout` must be a whole number of minutes")?;
    Ok(Settings {
        server: required("vsphere_server", "VSPHERE_SERVER")?,
        user: required("user", "VSPHERE_USER")?,
        password: required("password", "VSPHERE_PASSWORD")?,
        trust,
        timeout: Duration::from_mins(minutes.into()),
    })
}
