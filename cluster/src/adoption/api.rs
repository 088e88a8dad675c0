//! Questions to one API server, through its host's SSH.

use kprov_kubernetes::daemon::{Credentials, no_answer};
use serde_json::Value as Json;

use super::keys::{Authority, key_pem};
use super::machine::{MEND_FIRST, Machine, refusal};
use crate::prelude::*;

pub const API_PORT: u16 = 6443;

pub struct Api {
    client: reqwest::Client,
    place: String,
}

impl Api {
    pub fn on(machine: &Machine, authority: &Authority) -> Result<Api> {
        let credentials = Credentials::signed(&authority.own_pem()?, &key_pem(&authority.key)?, &["system:masters"])?;
        let route = machine.contact.host.dialer().http(&format!("https://127.0.0.1:{API_PORT}"))?;
        Ok(Api { client: credentials.client(route.timeout(Duration::from_secs(60)))?, place: machine.to_string() })
    }

    /// Null if there is no such thing.
    pub async fn get(&self, path: &str) -> Result<Json> {
        let failed = |why: String| {
            refusal(format!("the API server on {} does not answer {path}: {why}", self.place), MEND_FIRST)
        };
        let answer =
            self.client.get(format!("https://kubernetes{path}")).send().await.map_err(|it| failed(no_answer(&it)))?;
        match answer.status() {
            reqwest::StatusCode::NOT_FOUND => Ok(Json::Null),
            status if status.is_success() => Ok(serde_json::from_slice(&answer.bytes().await?)?),
            status => Err(failed(status.to_string())),
        }
    }
}
