//! Where AWS credentials come from, for the s3 backend and the AWS provider alike.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector, tls};
use aws_types::origin::Origin;
use kprov_lang::Diagnostic;

const PATIENCE: Duration = Duration::from_secs(30);

/// What a `provider` or `backend` block says. The standard chain supplies the rest.
#[derive(Clone, Default)]
pub struct Account {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
    pub token: Option<String>,
    pub role: Option<Role>,
    /// Where the role is assumed.
    pub sts_endpoint: Option<String>,
}

#[derive(Clone)]
pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub duration: Option<Duration>,
}

/// A source of credentials that has just been seen to work.
pub struct Login {
    pub config: SdkConfig,
    pub region: String,
    pub credentials: Credentials,
}

impl Account {
    /// Reads the environment and the shared files afresh.
    pub async fn log_in(&self) -> Result<Login> {
        let mut config = self.base().await?;
        let help = "set `region` in the block, AWS_REGION, or a profile's region";
        let region = config.region().ok_or_else(|| Diagnostic::error("no AWS region is set").help(help))?.to_string();
        let mut credentials = fetch(&config, "no AWS credentials were found").await?;
        if let Some(role) = self.role.clone() {
            let sts = redirected(&config, self.sts_endpoint.clone());
            let session = role.session_name.unwrap_or("kprov".into());
            let mut builder = AssumeRoleProvider::builder(&role.arn).session_name(session).configure(&sts);
            if let Some(id) = role.external_id {
                builder = builder.external_id(id);
            }
            if let Some(duration) = role.duration {
                builder = builder.session_length(duration);
            }
            config = with_source(config, builder.build().await);
            credentials = fetch(&config, &format!("cannot assume the role {}", role.arn)).await?;
        }
        Ok(Login { config, region, credentials })
    }

    async fn base(&self) -> Result<SdkConfig> {
        let proxy = proxy()?;
        let http = Builder::new().build_with_connector_fn(move |settings, components| {
            let mut connector = Connector::builder().proxy_config(proxy.clone());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build()
        });
        let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(5));
        let timeouts = timeouts.operation_attempt_timeout(Duration::from_secs(90)).build();
        let mut loader =
            aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone()).timeout_config(timeouts.clone());
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        match (&self.access_key, &self.secret_key, &self.profile) {
            (Some(key), Some(secret), _) => {
                let keys = Credentials::new(key, secret, self.token.clone(), None, "the configuration");
                Ok(loader.credentials_provider(keys).load().await)
            }
            (None, None, None) => Ok(loader.load().await),
            // The SDK would prefer keys in the environment, which may be another account's. Terraform doesn't.
            (None, None, Some(profile)) => {
                let config = loader.load().await;
                let settings = ProviderConfig::without_region().with_region(config.region().cloned());
                let settings = settings.with_http_client(http).with_timeout_config(timeouts);
                let source = ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(profile);
                Ok(with_source(config, source.build()))
            }
            _ => bail!(Diagnostic::error("`access_key` and `secret_key` go together").help("set both, or neither")),
        }
    }
}

/// The same, with a block's endpoint if it has one, which comes before any in the environment or a profile.
pub fn redirected(config: &SdkConfig, endpoint: Option<String>) -> SdkConfig {
    let mut builder = config.to_builder();
    if endpoint.is_some() {
        builder.set_endpoint_url(endpoint).insert_origin("endpoint_url", Origin::shared_config());
    }
    builder.build()
}

/// Only HTTPS is proxied: an instance's or a container's credentials come over HTTP, from where no proxy reaches.
fn proxy() -> Result<ProxyConfig> {
    let set = |names: [&str; 2]| names.iter().find_map(|name| std::env::var(name).ok().filter(|text| !text.is_empty()));
    let Some(url) = set(["HTTPS_PROXY", "https_proxy"]) else { return Ok(ProxyConfig::disabled()) };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let proxy = ProxyConfig::https(url).ok().context("HTTPS_PROXY must be an http or https URL")?;
    Ok(proxy.no_proxy(set(["NO_PROXY", "no_proxy"]).unwrap_or_default()))
}

fn with_source(config: SdkConfig, source: impl ProvideCredentials + 'static) -> SdkConfig {
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(source)).build()
}

async fn fetch(config: &SdkConfig, problem: &str) -> Result<Credentials, Diagnostic> {
    let cause = match config.credentials_provider() {
        None => "there is no source for them".into(),
        Some(source) => match tokio::time::timeout(PATIENCE, source.provide_credentials()).await {
            Ok(Ok(credentials)) => return Ok(credentials),
            Ok(Err(error)) => format!("{:#}", anyhow::Error::new(error)),
            Err(_) => "their source did not answer".into(),
        },
    };
    Err(Diagnostic::error(format!("{problem}: {cause}"))
        .help("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or log in with `aws sso login`"))
}
