//! `gate_http`: a URL gives the expected answer.

use kprov_contract::prelude::*;
use kprov_kit::tls::client;
use reqwest::Url;

use super::gate::{CLOSES_A_TURN, Condition, Gate, Viewpoint, plan_via};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const BODY_LIMIT: usize = 1 << 20;
const EXCERPT: usize = 200;

/// Waits until a URL gives the expected answer.
#[derive(Schema, Clone)]
#[schema(resource = "gate_http", role = Gate { rank: CLOSES_A_TURN })]
pub struct GateHttp {
    /// What to GET. Redirects are not followed.
    pub url: String,
    /// The only authorities to trust. By default, this machine's.
    pub ca_cert_pem: Option<Str>,
    /// A certificate to present.
    pub client_cert_pem: Option<Str>,
    /// That certificate's key.
    #[schema(sensitive)]
    pub client_key_pem: Option<Str>,
    /// The status to expect. By default, any from 200 to 299.
    #[schema(range = 100..=599)]
    pub status: Option<u16>,
    /// Text to expect in the first MiB of the body.
    pub contains: Option<String>,
    /// Names of hosts. It connects from the first that gets through.
    #[schema(optional)]
    pub via: Vec<String>,
    #[schema(flatten)]
    pub gate: Gate,
}

impl Condition for GateHttp {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        plan_via(draft, Self::VIA)?;
        if let Some(text) = draft.text(Self::URL) {
            let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            let url = url.ok_or_else(|| draft.invalid(Self::URL, "`url` must be a valid http:// or https:// URL"))?;
            if url.password().is_some() && !draft.value(Self::URL).marks().sensitive {
                return Err(draft.invalid(Self::URL, "`url` holds a password").help("wrap it in `sensitive()`"));
            }
        }
        if draft.value(Self::CLIENT_CERT_PEM).is_null() != draft.value(Self::CLIENT_KEY_PEM).is_null() {
            let problem = "set both `client_cert_pem` and `client_key_pem`, or neither";
            return Err(draft.invalid(Self::CLIENT_CERT_PEM, problem));
        }
        client::check_roots(draft, Self::CA_CERT_PEM)?;
        client::check_identity(draft, Self::CLIENT_CERT_PEM, Self::CLIENT_KEY_PEM)
    }

    fn gate(&self) -> (&Gate, &[String]) {
        (&self.gate, &self.via)
    }

    fn describe(&self) -> String {
        self.url.clone()
    }

    async fn look(&self, from: &Viewpoint) -> Result<Poll<()>> {
        let url = &self.url;
        let mut builder = from.dialer.http(url)?.timeout(REQUEST_TIMEOUT);
        // Loading this machine's authorities is slow, and fails where there are none.
        let plain = Url::parse(url)?.scheme() == "http";
        if let Some(authorities) = self.ca_cert_pem.as_deref().map(client::roots).transpose()?.or(plain.then(Vec::new))
        {
            builder = builder.tls_certs_only(authorities);
        }
        if let (Some(cert), Some(key)) = (&self.client_cert_pem, &self.client_key_pem) {
            builder = builder.identity(client::identity(cert, key)?);
        }
        let (status, body) = match get(builder.build()?, url).await {
            Ok(answer) => answer,
            Err(error) => return Ok(Poll::Pending(anyhow::Error::from(error).root_cause().to_string())),
        };
        let expected = self.status.map_or(status.is_success(), |code| code == status.as_u16());
        if expected && self.contains.as_ref().is_none_or(|text| body.contains(text)) {
            return Ok(Poll::Ready(()));
        }
        let excerpt: String = body.trim().chars().take(EXCERPT).collect();
        let lack = if expected { " without the expected text" } else { "" };
        Ok(Poll::Pending(format!("{status}{lack}: {excerpt:?}")))
    }
}

async fn get(client: reqwest::Client, url: &str) -> reqwest::Result<(reqwest::StatusCode, String)> {
    let mut response = client.get(url).send().await?;
    let mut body = Vec::new();
    while body.len() < BODY_LIMIT
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), String::from_utf8_lossy(&body).into_owned()))
}
