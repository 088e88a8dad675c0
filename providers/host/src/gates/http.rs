//! `gate_http`: a URL gives the expected answer.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Poll, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::tls::client;
use kprov_lang::{Diagnostic, Type, Value};
use reqwest::Url;

use super::{CLOSES_A_TURN, Condition, Viewpoint, via_attribute};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const BODY_LIMIT: usize = 1 << 20;
const EXCERPT: usize = 200;

pub struct Http;

#[async_trait]
impl Condition for Http {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            Attr::required("url", Type::String, "What to GET. Redirects are not followed."),
            text("ca_cert_pem", "The only authorities to trust. By default, this machine's."),
            text("client_cert_pem", "A certificate to present."),
            text("client_key_pem", "That certificate's key.").sensitive(),
            Attr::optional("status", Type::Number, "The status to expect. By default, any from 200 to 299."),
            text("contains", "Text to expect in the first MiB of the body."),
            via_attribute(),
        ];
        Schema::new("gate_http", "Waits until a URL gives the expected answer.", attributes).role(CLOSES_A_TURN)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        whole_number(draft, "status", 100..=599)?;
        if let Some(text) = draft.get("url").as_str() {
            match Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
                None => return Err(draft.invalid("url", "`url` must be a valid http:// or https:// URL")),
                Some(url) if url.password().is_some() && !draft.get("url").marks().sensitive => {
                    return Err(draft.invalid("url", "`url` holds a password").help("wrap it in `sensitive()`"));
                }
                Some(_) => {}
            }
        }
        if draft.get("client_cert_pem").is_null() != draft.get("client_key_pem").is_null() {
            return Err(draft.invalid("client_cert_pem", "set both `client_cert_pem` and `client_key_pem`, or neither"));
        }
        client::check(draft)
    }

    fn describe(&self, gate: &Value) -> String {
        gate.text("url").to_owned()
    }

    async fn look(&self, gate: &Value, from: &Viewpoint) -> Result<Poll<()>> {
        let url = gate.text("url");
        let mut builder = from.dialer.http(url)?.timeout(REQUEST_TIMEOUT);
        // Loading this machine's authorities is slow, and fails where there are none.
        let plain = Url::parse(url)?.scheme() == "http";
        if let Some(authorities) =
            gate.attr("ca_cert_pem").as_str().map(client::roots).transpose()?.or(plain.then(Vec::new))
        {
            builder = builder.tls_certs_only(authorities);
        }
        if let Some(key) = gate.attr("client_key_pem").as_str() {
            builder = builder.identity(client::identity(gate.text("client_cert_pem"), key)?);
        }
        let (status, body) = match get(builder.build()?, url).await {
            Ok(answer) => answer,
            Err(error) => return Ok(Poll::Pending(anyhow::Error::from(error).root_cause().to_string())),
        };
        let expected =
            gate.attr("status").as_i64().map_or(status.is_success(), |code| code == i64::from(status.as_u16()));
        if expected && body.contains(gate.text("contains")) {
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
