//! One member's v3 API, through its JSON gateway.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use kprov_contract::prelude::*;
use kprov_ssh::Dialer;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value as Json, json};

use crate::daemon::lenient::{replies, unless_null};
use crate::daemon::{Credentials, metrics, no_answer};

/// A member that waits for quorum accepts connections and says nothing.
const PROBE_TIMEOUT: Duration = Duration::from_secs(6);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);
/// For compacting or defragmenting the largest database on a slow disk.
const REWRITE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub const NO_SPACE: &str = "NOSPACE";

/// A member's or a cluster's ID. The gateway writes it in decimal, and etcd's tools in hex.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{_0:x}")]
pub struct Id(u64);

impl Text for Id {
    fn parse(text: &str) -> Result<Id, Diagnostic> {
        u64::from_str_radix(text, 16).map(Id).map_err(|_| Diagnostic::error(format!("{text:?} is not an etcd ID")))
    }

    fn text(&self) -> Str {
        self.to_string().into()
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
        decimal(deserializer).map(Id)
    }
}

/// The gateway writes a 64-bit number as a string.
fn decimal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: Id,
    /// It may be empty, or a number, until the member first starts.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    /// Empty until the member first starts.
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
}

impl Member {
    pub fn listens_at(&self, peer_url: &str) -> bool {
        self.peer_urls.iter().any(|url| url.eq_ignore_ascii_case(peer_url))
    }

    /// A founder that the others have gone ahead without.
    pub fn is_awaited(&self) -> bool {
        !self.learner && self.client_urls.is_empty()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Header {
    pub cluster_id: Id,
    pub member_id: Id,
    #[serde(default, deserialize_with = "decimal")]
    pub revision: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub header: Header,
    pub version: String,
    pub leader: Option<Id>,
    #[serde(default, rename = "isLearner")]
    pub learner: bool,
    /// Of its database's file, in bytes.
    #[serde(default, rename = "dbSize", deserialize_with = "decimal")]
    pub size: u64,
    #[serde(default, rename = "dbSizeInUse", deserialize_with = "decimal")]
    pub size_in_use: u64,
    /// Its alarms, such as `NOSPACE`.
    #[serde(default)]
    pub errors: Vec<String>,
}

impl Status {
    /// The alarm that keeps the whole cluster from taking writes.
    pub fn alarm(&self) -> Option<&'static str> {
        ["CORRUPT", NO_SPACE].into_iter().find(|alarm| self.errors.iter().any(|error| error.contains(alarm)))
    }
}

#[derive(Deserialize)]
pub struct Added {
    pub member: Member,
    pub members: Vec<Member>,
}

replies! { "unless_null";
    struct Alarms { alarms: Vec<Alarm> }
    struct Alarm { #[serde(rename = "memberID")] member: Option<String>, alarm: String }
    struct Failure { message: Option<String>, error: Option<String> }
}

/// The error of a member that neither answers nor refuses.
#[derive(Debug, thiserror::Error)]
#[error("{0}: no answer in time")]
pub struct Silent(String);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
}

impl Client {
    pub fn new(dialer: &Dialer, url: &str, credentials: &Credentials) -> Result<Client> {
        Ok(Client { http: credentials.client(dialer.http(url)?)?, url: url.trim_end_matches('/').to_owned() })
    }

    pub async fn status(&self) -> Result<Status> {
        self.call("maintenance/status", json!({}), PROBE_TIMEOUT).await
    }

    /// Succeeds if it is a voter that has caught up with a leader whom a quorum follows.
    pub async fn confirm_health(&self, status: &Status) -> Result<()> {
        ensure!(!status.learner, "it is still a learner");
        ensure!(status.leader.is_some_and(|leader| leader != Id(0)), "it has no leader");
        let read = json!({ "key": BASE64.encode("health"), "count_only": true });
        self.call::<IgnoredAny>("kv/range", read, PROBE_TIMEOUT).await.map(drop)
    }

    /// With `agreed`, the list that a quorum confirms; else the one that this member last heard.
    pub async fn members(&self, agreed: bool) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        Ok(self.call::<List>("cluster/member/list", json!({ "linearizable": agreed }), PROBE_TIMEOUT).await?.members)
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<Added> {
        self.call("cluster/member/add", json!({ "peerURLs": [peer_url], "isLearner": true }), CHANGE_TIMEOUT).await
    }

    /// etcd refuses until the learner has caught up.
    pub async fn promote(&self, id: Id) -> Result<()> {
        self.change("cluster/member/promote", json!({ "ID": id.0.to_string() })).await
    }

    pub async fn remove(&self, id: Id) -> Result<()> {
        self.change("cluster/member/remove", json!({ "ID": id.0.to_string() })).await
    }

    /// In bytes. Before etcd 3.6, only its metrics have it.
    pub async fn quota(&self) -> Result<u64> {
        const GAUGE: &str = "etcd_server_quota_backend_bytes";
        let request = self.http.get(format!("{}/metrics", self.url)).timeout(PROBE_TIMEOUT);
        let page = self.send(request).await?.text().await?;
        let (_, quota) =
            metrics::samples(&page, GAUGE).next().with_context(|| format!("{} has no {GAUGE}", self.url))?;
        // A negative one turns the quota off.
        Ok(if quota > 0.0 { quota as u64 } else { u64::MAX })
    }

    /// Drops the history before this revision on all members, and waits until this one has freed its pages. It waits
    /// for that even if the history is gone already, and only then says so.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        let body = json!({ "revision": revision.to_string(), "physical": true });
        match self.call::<IgnoredAny>("kv/compaction", body, REWRITE_TIMEOUT).await {
            Err(error) if !error.to_string().contains("has been compacted") => Err(error),
            _ => Ok(()),
        }
    }

    /// Rewrites this member's database without its free pages.
    pub async fn defragment(&self) -> Result<()> {
        self.call::<IgnoredAny>("maintenance/defragment", json!({}), REWRITE_TIMEOUT).await.map(drop)
    }

    /// Clears every member's `NOSPACE` alarm.
    pub async fn clear_space_alarms(&self) -> Result<()> {
        let raised: Alarms = self.call("maintenance/alarm", json!({ "action": "GET" }), CHANGE_TIMEOUT).await?;
        for alarm in raised.alarms.iter().filter(|alarm| alarm.alarm == NO_SPACE) {
            let clear = json!({ "action": "DEACTIVATE", "memberID": alarm.member, "alarm": NO_SPACE });
            self.change("maintenance/alarm", clear).await?;
        }
        Ok(())
    }

    /// Only the leader accepts this.
    pub async fn hand_leadership_to(&self, id: Id) -> Result<()> {
        self.change("maintenance/transfer-leadership", json!({ "targetID": id.0.to_string() })).await
    }

    /// Its body is the whole database, in pieces.
    pub async fn snapshot(&self) -> Result<reqwest::Response> {
        self.send(self.http.post(format!("{}/v3/maintenance/snapshot", self.url)).json(&json!({}))).await
    }

    /// Gives the key this value, unless it has it.
    pub async fn ensure(&self, key: &str, value: &str) -> Result<()> {
        let entry = json!({ "key": BASE64.encode(key), "value": BASE64.encode(value) });
        let found: Json = self.call("kv/range", json!({ "key": entry["key"] }), PROBE_TIMEOUT).await?;
        if found["kvs"][0]["value"] == entry["value"] { Ok(()) } else { self.change("kv/put", entry).await }
    }

    async fn change(&self, method: &str, body: Json) -> Result<()> {
        self.call::<IgnoredAny>(method, body, CHANGE_TIMEOUT).await.map(drop)
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, method: &str, body: Json, timeout: Duration) -> Result<T> {
        let request = self.http.post(format!("{}/v3/{method}", self.url)).json(&body).timeout(timeout);
        self.send(request).await?.json().await.with_context(|| format!("cannot read the answer of {}", self.url))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<reqwest::Response> {
        let response = request.send().await.map_err(|error| match error.is_timeout() {
            true => anyhow!(Silent(self.url.clone())),
            false => anyhow!("{}: {}", self.url, no_answer(&error)),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let why = response.json::<Failure>().await.ok().and_then(|body| body.message.or(body.error));
        let why = why.unwrap_or_else(|| status.to_string());
        // The gateway calls the member's own gRPC port, showing the server's certificate.
        let hint = " (etcd's server certificate must also allow `client_auth`)";
        bail!("{}: {why}{}", self.url, if why.contains("certificate") { hint } else { "" })
    }
}
