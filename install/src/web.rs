//! Requests to registries, mirrors and the servers of archives.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use kprov_kit::urls::without_credentials;
use reqwest::header::{HeaderMap, LOCATION};
use reqwest::{Client, Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::Settings;

const LARGEST_DOCUMENT: usize = 32 << 20;
const LARGEST_ARCHIVE: usize = 2 << 30;
const ATTEMPTS: u32 = 3;
const MOST_REDIRECTS: usize = 10;

/// Where a request goes, and the host whose token it may carry.
#[derive(Clone)]
pub struct Address {
    pub url: Url,
    host: Option<String>,
}

impl Address {
    pub fn public(url: Url) -> Address {
        Address { url, host: None }
    }

    /// One that gets the token of its own host.
    pub fn private(url: Url) -> Address {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Address { host: url.host_str().map(|host| format!("{host}{port}")), url }
    }

    /// A token never follows a link to another server.
    pub fn join(&self, link: &str) -> Result<Address> {
        let url = self.url.join(link).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.with_context(|| format!("{self} gives a link that is no http or https URL"))?;
        Ok(Address { host: self.host.clone().filter(|_| url.origin() == self.url.origin()), url })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&without_credentials(self.url.as_str()))
    }
}

pub struct Page {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Where it was found, after any redirection.
    pub address: Address,
}

pub struct Web<'a> {
    settings: &'a Settings,
    client: Client,
    runtime: Runtime,
}

impl Web<'_> {
    pub fn new(settings: &Settings) -> Result<Web<'_>> {
        let client = Client::builder()
            .user_agent(concat!("kprov/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none());
        let client = client.connect_timeout(Duration::from_secs(15)).read_timeout(Duration::from_secs(60)).build()?;
        Ok(Web { settings, client, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()? })
    }

    async fn send(&self, address: &Address) -> Result<Option<Response>> {
        let token = address.host.as_ref().and_then(|host| self.settings.token(host));
        for attempt in 1.. {
            let request =
                token.iter().fold(self.client.get(address.url.clone()), |request, token| request.bearer_auth(token));
            let response = request.send().await.map_err(reqwest::Error::without_url);
            match response.as_ref().map(Response::status) {
                Ok(status) if status.is_success() || status.is_redirection() => return Ok(response.ok()),
                Ok(StatusCode::NOT_FOUND) => return Ok(None),
                Ok(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) if let Some(host) = &address.host => {
                    bail!(
                        "it answers {status}; check the token in `credentials \"{host}\"` of the CLI configuration, or in TF_TOKEN_*"
                    )
                }
                Ok(status)
                    if attempt == ATTEMPTS || (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS) =>
                {
                    bail!("it answers {status}")
                }
                Err(error) if attempt == ATTEMPTS || error.is_builder() => {
                    return Ok(Some(response?));
                }
                _ => tokio::time::sleep(Duration::from_millis(300) * attempt).await,
            }
        }
        unreachable!("the last attempt ends it")
    }

    /// Follows redirections by itself, since the client would give a token to the second address on another server.
    async fn follow(&self, mut address: Address) -> Result<Option<(Response, Address)>> {
        for _ in 0..=MOST_REDIRECTS {
            let Some(response) = self.send(&address).await? else { return Ok(None) };
            if response.status().is_success() {
                return Ok(Some((response, address)));
            }
            let link = response.headers().get(LOCATION).and_then(|link| link.to_str().ok());
            let next = address.join(link.with_context(|| format!("it answers {}", response.status()))?)?;
            ensure!(address.url.scheme() != "https" || next.url.scheme() == "https", "it redirects from https to http");
            address = next;
        }
        bail!("it redirects too often")
    }

    /// `None` if there is nothing there.
    fn copy(&self, address: &Address, limit: usize, to: &mut impl Write) -> Result<Option<(HeaderMap, Address)>> {
        let copying = async {
            let (Some((mut response, found_at)), mut size) = (self.follow(address.clone()).await?, 0) else {
                return Ok(None);
            };
            while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                size += piece.len();
                ensure!(size <= limit, "it is larger than {} MiB", limit >> 20);
                to.write_all(&piece)?;
            }
            Ok(Some((response.headers().clone(), found_at)))
        };
        self.runtime.block_on(copying).with_context(|| format!("cannot get {address}"))
    }

    pub fn page(&self, address: &Address) -> Result<Option<Page>> {
        let mut body = Vec::new();
        Ok(self.copy(address, LARGEST_DOCUMENT, &mut body)?.map(|(headers, address)| Page { headers, body, address }))
    }

    /// The document, and where its links start from.
    pub fn json<T: DeserializeOwned>(&self, address: &Address) -> Result<Option<(T, Address)>> {
        let Some(page) = self.page(address)? else { return Ok(None) };
        let document = serde_json::from_slice(&page.body)
            .with_context(|| format!("{address} doesn't answer as its protocol says"))?;
        Ok(Some((document, page.address)))
    }

    pub fn download(&self, address: &Address, to: &Path) -> Result<()> {
        self.copy(address, LARGEST_ARCHIVE, &mut std::fs::File::create(to)?)?.map(drop).ok_or_else(|| absent(address))
    }

    /// Where a host offers `providers.v1` or `modules.v1`.
    pub fn discover(&self, host: &str, service: &str) -> Result<Address> {
        let well_known = Address::private(Url::parse(&format!("https://{host}/.well-known/terraform.json"))?);
        let (link, base) = match self.settings.services.get(host) {
            Some(services) => (services.get(service).cloned(), well_known),
            None => match self.json::<BTreeMap<String, serde_json::Value>>(&well_known)? {
                Some((services, base)) => {
                    (services.get(service).and_then(|link| link.as_str()).map(str::to_owned), base)
                }
                None => (None, well_known),
            },
        };
        let link = link.with_context(|| {
            format!("{host} is no registry of {}; check the source", service.trim_end_matches(".v1"))
        })?;
        // The host vouches for the server that it names.
        Ok(Address { host: Some(host.into()), ..base.join(&format!("{}/", link.trim_end_matches('/')))? })
    }
}

pub fn absent(address: &Address) -> anyhow::Error {
    anyhow!("there is nothing at {address}")
}
