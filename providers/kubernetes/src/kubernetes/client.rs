//! The Kubernetes API, through whichever controller answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use futures::future::select_ok;
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_kit::facts;
use kprov_lang::Value;
use kprov_ssh::Pool;
use reqwest::{Method, StatusCode};
use serde_json::Value as Json;

use super::{Memory, array, string};
use crate::daemon::{Credentials, no_answer};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a failed search for a server answers for all who ask, so that they don't queue to fail.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);
const GROUPS: [&str; 1] = ["system:masters"];

/// The API's answer to a request that it did not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{}", string(.body, "/message"))]
pub struct Rejection {
    pub status: StatusCode,
    /// A `Status` object.
    pub body: Json,
}

impl Rejection {
    pub fn of(error: &anyhow::Error, status: StatusCode) -> Option<&Rejection> {
        error.downcast_ref::<Rejection>().filter(|rejection| rejection.status == status)
    }

    /// A field that is misspelt or has the wrong type comes back as an internal error.
    pub fn is_malformed(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST || self.to_string().contains("typed patch object")
    }

    pub fn causes(&self) -> &[Json] {
        array(&self.body, "/details/causes")
    }
}

/// One way to an API server.
#[derive(Clone)]
pub struct Server {
    http: reqwest::Client,
    url: String,
    /// For messages.
    place: String,
}

impl Server {
    /// Fails unless the server is ready, naming the checks that it fails.
    pub async fn confirm_ready(&self) -> Result<()> {
        let (status, body) = self.send(self.request(Method::GET, "/readyz").timeout(PROBE_TIMEOUT)).await?;
        let failed: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
        match (status.is_success(), failed.is_empty()) {
            (true, _) => Ok(()),
            (false, true) => bail!("{} answers {status}", self.place),
            (false, false) => bail!("{} is not ready: it fails {}", self.place, failed.join(", ")),
        }
    }

    pub async fn version(&self) -> Result<String> {
        let (_, body) = self.send(self.request(Method::GET, "/version").timeout(PROBE_TIMEOUT)).await?;
        Ok(string(&serde_json::from_str(&body)?, "/gitVersion").to_owned())
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).timeout(REQUEST_TIMEOUT)
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<(StatusCode, String)> {
        let exchange = async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        };
        exchange.await.map_err(|error| anyhow!("{}: {}", self.place, no_answer(&error)))
    }
}

/// The server that a cluster's requests go to, for as long as it answers.
struct Choice {
    cluster: Value,
    server: Result<Server, (Instant, String)>,
}

/// The connections of one run.
pub struct Clients {
    pub pool: Arc<Pool>,
    choices: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Choice>>>>>,
    memory: Mutex<Memory>,
}

impl Clients {
    pub fn new(pool: Arc<Pool>) -> Clients {
        Clients { pool, choices: Mutex::default(), memory: Mutex::default() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }

    /// The API of the cluster that `object` lives in.
    pub fn api<'a>(&'a self, ctx: &'a Context, object: &Value) -> Api<'a> {
        let cluster = object.text("cluster").to_owned();
        let choice = self.choices.lock().expect("no holder panics").entry(cluster.clone()).or_default().clone();
        Api { clients: self, ctx, cluster, choice }
    }

    /// The server that a `kubernetes_api` stands for, verified under the name of the cluster's endpoint.
    pub fn server(&self, ctx: &Context, cluster: &Value, gate: &Value) -> Result<Server> {
        let host = self.pool.host_untyped(ctx, gate.text("host"))?;
        // The tunnel leads to the server's own port, whatever origin the requests name.
        let tunnel = host.dialer().http(&format!("https://{}:{}", gate.text("address"), gate.int("port")))?;
        let http = Credentials::of(cluster, &GROUPS)?.client(tunnel)?;
        Ok(Server { http, url: endpoint(cluster), place: format!("the API server on {}", host.name()) })
    }

    pub fn endpoint_server(&self, ctx: &Context, cluster: &Value) -> Result<Server> {
        let via: Vec<_> = cluster.texts("via").map(str::to_owned).collect();
        let url = endpoint(cluster);
        let http = Credentials::of(cluster, &GROUPS)?.client(self.pool.dialer_untyped(ctx, None, &via)?.http(&url)?)?;
        Ok(Server { http, place: url.clone(), url })
    }

    /// The first controller to say that it is ready; the endpoint if kprov knows of no controller.
    async fn find(&self, ctx: &Context, cluster: &Value) -> Result<Server> {
        let mut gates = ctx.providing_untyped(&facts::kubernetes_api(cluster.text("name")));
        gates
            .retain(|gate| gate.attr("cluster") == cluster.attr("id") && ctx.object_untyped(gate.text("host")).is_ok());
        let mut servers = gates.iter().map(|gate| self.server(ctx, cluster, gate)).collect::<Result<Vec<_>>>()?;
        if servers.is_empty() {
            servers.push(self.endpoint_server(ctx, cluster)?);
        }
        let probes =
            servers.into_iter().map(|server| Box::pin(async { server.confirm_ready().await.map(|()| server) }));
        Ok(select_ok(probes).await?.0)
    }
}

fn endpoint(cluster: &Value) -> String {
    cluster.text("endpoint").trim_end_matches('/').to_owned()
}

pub struct Api<'a> {
    clients: &'a Clients,
    ctx: &'a Context,
    cluster: String,
    choice: Arc<tokio::sync::Mutex<Option<Choice>>>,
}

impl Api<'_> {
    /// `None` only if the API says that there is no such thing.
    pub async fn get(&self, path: &str) -> Result<Option<Json>> {
        absent_if_not_found(self.call(Method::GET, path, None).await)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Json>> {
        match self.call(Method::GET, path, None).await?["items"].take() {
            Json::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    pub async fn post(&self, path: &str, body: &Json) -> Result<Option<Json>> {
        absent_if_not_found(self.call(Method::POST, path, Some(("application/json", body))).await)
    }

    pub async fn merge(&self, path: &str, patch: &Json) -> Result<Option<Json>> {
        absent_if_not_found(self.call(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await)
    }

    /// Server-side apply, taking fields from other managers and refusing unknown ones.
    pub async fn apply(&self, path: &str, manager: &str, object: &Json, dry_run: bool) -> Result<Json> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{path}?fieldManager={manager}&force=true&fieldValidation=Strict{dry_run}");
        self.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        let path = format!("{path}?propagationPolicy=Background");
        absent_if_not_found(self.call(Method::DELETE, &path, None).await).map(drop)
    }

    async fn call(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<Json> {
        serde_json::from_str(&self.text(method, path, body).await?).context("the Kubernetes API did not answer in JSON")
    }

    /// Every request that kprov makes is safe to repeat, so one that a server drops goes to another.
    pub async fn text(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<String> {
        let mut attempts_left = 3;
        loop {
            let server = self.server().await?;
            let mut request = server.request(method.clone(), path);
            if let Some((content_type, body)) = body {
                request = request.header(reqwest::header::CONTENT_TYPE, content_type).body(body.to_string());
            }
            let failure = match server.send(request).await {
                Ok((status, text)) if status.is_success() => return Ok(text),
                Ok((status, text)) => {
                    let body = serde_json::from_str::<Json>(&text).ok().filter(|body| body["kind"] == "Status");
                    // A server that is shutting down turns requests away in plain text.
                    let leaving = body.is_none() && status == StatusCode::TOO_MANY_REQUESTS;
                    let body = body.unwrap_or_else(|| serde_json::json!({ "message": status.to_string() }));
                    let rejection = anyhow!(Rejection { status, body });
                    if !status.is_server_error() && !leaving {
                        return Err(rejection);
                    }
                    rejection
                }
                Err(error) => error,
            };
            self.choice.lock().await.take();
            attempts_left -= 1;
            if attempts_left == 0 {
                return Err(failure);
            }
        }
    }

    async fn server(&self) -> Result<Server> {
        let cluster = self.ctx.object_untyped(&self.cluster)?;
        let mut choice = self.choice.lock().await;
        let holds = |choice: &Choice| {
            choice.cluster == cluster && !matches!(&choice.server, Err((at, _)) if at.elapsed() > FAILURE_MEMORY)
        };
        let kept = match choice.take().filter(holds) {
            Some(kept) => kept,
            None => {
                let server = self.clients.find(self.ctx, &cluster).await;
                Choice { server: server.map_err(|error| (Instant::now(), format!("{error:#}"))), cluster }
            }
        };
        choice.insert(kept).server.clone().map_err(|(_, why)| anyhow!(Unavailable(why)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API is not available: {0}")]
pub struct Unavailable(String);

fn absent_if_not_found(answer: Result<Json>) -> Result<Option<Json>> {
    match answer {
        Err(error) if Rejection::of(&error, StatusCode::NOT_FOUND).is_some() => Ok(None),
        answer => answer.map(Some),
    }
}

/// The text as one segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escape(name))
}

/// The path of a pod that the API returned.
pub fn pod_path(pod: &Json) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", string(pod, "/metadata/namespace"), string(pod, "/metadata/name"))
}

pub fn pod_name(pod: &Json) -> String {
    format!("{}/{}", string(pod, "/metadata/namespace"), string(pod, "/metadata/name"))
}
