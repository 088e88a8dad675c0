//! The Kubernetes API, through whichever controller answers.

use futures::future::select_ok;
use kprov_contract::prelude::*;
use kprov_ssh::Pool;
use reqwest::{Method, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value as Json;

use super::replies::{Cause, Event, Lease, LeaseSpec, List, Metadata, Node, Pod, ServerVersion, Status};
use super::resources::{ApiGate, Cluster};
use crate::daemon::{Credentials, no_answer};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a failed search for a server answers for all who ask, so that they don't queue to fail.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);
const GROUPS: [&str; 1] = ["system:masters"];
pub(super) const KEYS_RULE: &str = "set either `ca_key_pem`, or `client_cert_pem` and `client_key_pem`";

/// The API's answer to a request that it did not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    pub status: StatusCode,
    pub message: String,
    pub causes: Vec<Cause>,
}

impl Rejection {
    pub fn of(error: &anyhow::Error, status: StatusCode) -> Option<&Rejection> {
        error.downcast_ref::<Rejection>().filter(|rejection| rejection.status == status)
    }

    /// A field that is misspelt or has the wrong type comes back as an internal error.
    pub fn is_malformed(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST || self.message.contains("typed patch object")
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
    fn new(cluster: &Cluster, route: reqwest::ClientBuilder, place: String) -> Result<Server> {
        let credentials = match (&cluster.ca_key_pem, &cluster.client_cert_pem, &cluster.client_key_pem) {
            (Some(key), ..) => Credentials::signed(&cluster.ca_cert_pem, key, &GROUPS)?,
            (None, Some(cert), Some(key)) => Credentials::given(&cluster.ca_cert_pem, cert, key)?,
            _ => bail!(KEYS_RULE),
        };
        Ok(Server { http: credentials.client(route)?, url: cluster.endpoint.trim_end_matches('/').to_owned(), place })
    }

    /// Fails unless the server is ready, naming the checks that it fails.
    pub async fn confirm_ready(&self) -> Result<()> {
        let (status, body) = self.send(self.request(Method::GET, "/readyz").timeout(PROBE_TIMEOUT)).await?;
        let failed = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).join(", ");
        let why =
            if failed.is_empty() { format!("answers {status}") } else { format!("is not ready: it fails {failed}") };
        ensure!(status.is_success(), "{} {why}", self.place);
        Ok(())
    }

    pub async fn version(&self) -> Result<String> {
        let (_, body) = self.send(self.request(Method::GET, "/version").timeout(PROBE_TIMEOUT)).await?;
        Ok(serde_json::from_str::<ServerVersion>(&body)?.git_version)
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
struct Chosen {
    cluster: Value,
    server: Result<Server, (Instant, String)>,
}

/// The connections of one run.
pub struct Clients {
    pub pool: Arc<Pool>,
    choices: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Chosen>>>>>,
}

impl Clients {
    pub fn new(pool: Arc<Pool>) -> Clients {
        Clients { pool, choices: Mutex::default() }
    }

    pub fn api<'a>(&'a self, ctx: &'a Context, cluster: &Ref<Cluster>) -> Api<'a> {
        let choice = self.choices.lock().entry(cluster.to_string()).or_default().clone();
        Api { clients: self, ctx, cluster: cluster.clone(), choice }
    }

    /// The server that a `kubernetes_api` stands for, verified under the name of the cluster's endpoint.
    pub fn server(&self, ctx: &Context, cluster: &Cluster, gate: &ApiGate) -> Result<Server> {
        let host = self.pool.host(ctx, &gate.host)?;
        // The tunnel leads to the server's own port, whatever origin the requests name.
        let tunnel = host.dialer().http(&format!("https://{}:{}", gate.address, gate.port))?;
        Server::new(cluster, tunnel, format!("the API server on {}", host.name()))
    }

    pub fn endpoint_server(&self, ctx: &Context, cluster: &Cluster) -> Result<Server> {
        let url = cluster.endpoint.trim_end_matches('/');
        Server::new(cluster, self.pool.dialer(ctx, &cluster.via)?.http(url)?, url.to_owned())
    }

    /// The first controller to say that it is ready; the endpoint if kprov knows of no controller.
    async fn find(&self, ctx: &Context, id: &Ref<Cluster>) -> Result<Server> {
        let cluster = &ctx.object(id)?;
        let mut gates = ctx.providing::<ApiGate>(&facts::kubernetes_api(&cluster.name))?;
        gates.retain(|gate| gate.cluster == *id && ctx.named(&gate.host).is_ok());
        let mut servers = gates.iter().map(|gate| self.server(ctx, cluster, gate)).collect::<Result<Vec<_>>>()?;
        if servers.is_empty() {
            servers.push(self.endpoint_server(ctx, cluster)?);
        }
        let probe = |server: Server| Box::pin(async { server.confirm_ready().await.map(|()| server) });
        Ok(select_ok(servers.into_iter().map(probe)).await?.0)
    }
}

pub struct Api<'a> {
    clients: &'a Clients,
    ctx: &'a Context,
    cluster: Ref<Cluster>,
    choice: Arc<tokio::sync::Mutex<Option<Chosen>>>,
}

impl Api<'_> {
    /// `None` only if the API says that there is no such thing.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        absent_if_not_found(self.call(Method::GET, path, None).await)
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.call::<List<T>>(Method::GET, path, None).await?.items.unwrap_or_default())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.get(&node_path(name)).await
    }

    pub async fn nodes_by_name(&self) -> Result<BTreeMap<String, Node>> {
        Ok(self.list("/api/v1/nodes").await?.into_iter().map(|node: Node| (node.metadata.name.clone(), node)).collect())
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", escape(node))).await
    }

    pub async fn events(&self, about: &Metadata) -> Result<Vec<Event>> {
        self.list(&format!("/api/v1/events?fieldSelector=involvedObject.uid%3D{}", about.uid)).await
    }

    /// One that is missing is as one that nobody has held.
    pub async fn lease(&self, namespace: &str, name: &str) -> Result<LeaseSpec> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", escape(namespace), escape(name));
        Ok(self.get::<Lease>(&path).await?.unwrap_or_default().spec)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Json) -> Result<Option<T>> {
        absent_if_not_found(self.call(Method::POST, path, Some(("application/json", body))).await)
    }

    pub async fn merge(&self, path: &str, patch: &Json) -> Result<Option<IgnoredAny>> {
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
        absent_if_not_found::<IgnoredAny>(self.call(Method::DELETE, &path, None).await).map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<(&str, &Json)>) -> Result<T> {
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
                    let body = serde_json::from_str::<Status>(&text).ok().filter(|body| body.kind == "Status");
                    // A server that is shutting down turns requests away in plain text.
                    let leaving = body.is_none() && status == StatusCode::TOO_MANY_REQUESTS;
                    let body = body.unwrap_or_else(|| Status { message: status.to_string(), ..Status::default() });
                    let rejection = anyhow!(Rejection { status, message: body.message, causes: body.details.causes });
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
        let cluster = self.ctx.named(&self.cluster)?;
        let mut choice = self.choice.lock().await;
        let holds = |choice: &Chosen| {
            choice.cluster == cluster && !matches!(&choice.server, Err((at, _)) if at.elapsed() > FAILURE_MEMORY)
        };
        let kept = match choice.take().filter(holds) {
            Some(kept) => kept,
            None => {
                let server = self.clients.find(self.ctx, &self.cluster).await;
                Chosen { server: server.map_err(|error| (Instant::now(), format!("{error:#}"))), cluster }
            }
        };
        choice.insert(kept).server.clone().map_err(|(_, why)| anyhow!(Unavailable(why)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API is not available: {0}")]
pub struct Unavailable(String);

fn absent_if_not_found<T>(answer: Result<T>) -> Result<Option<T>> {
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
