//! The HTTP endpoints that machines boot from.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::Query;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::FutureExt as _;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kprov_contract::prelude::*;
use kprov_kit::mac::normalize_mac;
use tokio::net::TcpListener;

use super::configs::{Configs, NoRoom};
use super::connections::{Connection, Room};
use super::files::{self, Files};
use super::flatcar::{self, Images, NotYet};
use super::mirror::{Groups, Incomplete};
use super::{Log, render};
use crate::matchbox::messages::Labels;
use crate::matchbox::{Directory, Kind, LAST_FETCH_PATH, Store, Unreadable, matching};

/// How many machines' last fetches are remembered.
const REMEMBERED: usize = 10_000;
/// The longest head of a request, and the most of an answer that is prepared ahead of the peer's reading.
const BUFFER: usize = 32 << 10;

/// What is served.
pub struct Site {
    pub store: Directory,
    pub groups: Arc<Groups>,
    pub assets: PathBuf,
    pub files: Files,
    pub images: Option<Arc<Images>>,
}

struct Server {
    site: Site,
    configs: Configs,
    log: Log,
    last_fetch: Mutex<HashMap<String, LastFetch>>,
}

struct LastFetch {
    path: String,
    at: Instant,
    /// Why the machine was told to wait, if it was.
    held: Option<String>,
}

pub async fn serve(listener: TcpListener, room: Arc<Room>, site: Site, log: Log) -> Result<()> {
    let configs = Configs::new(site.store.clone(), site.files.clone());
    let server = Arc::new(Server { site, configs, log, last_fetch: Mutex::default() });
    let talk = |connection: Connection, peer| {
        let (server, visit) = (server.clone(), connection.visit.clone());
        let service = service_fn(move |request: hyper::Request<_>| {
            visit.clone().answer(handle(server.clone(), peer, request.into_parts().0)).map(Ok::<_, Infallible>)
        });
        // A connection that fails is its client's to report.
        http1::Builder::new().max_buf_size(BUFFER).serve_connection(TokioIo::new(connection), service).map(drop)
    };
    room.serve(listener, 0, talk).await
}

async fn handle(server: Arc<Server>, peer: SocketAddr, Parts { method, uri, headers, .. }: Parts) -> Response {
    let site = &server.site;
    let (path, labels) = (uri.path(), labels(&uri));
    let mac = labels.get("mac");
    let mut notes = Vec::new();
    let answer = match path {
        _ if method != Method::GET && method != Method::HEAD => Ok(StatusCode::METHOD_NOT_ALLOWED.into_response()),
        "/" => Ok("matchbox\n".into_response()),
        "/boot.ipxe" | "/boot.ipxe.0" => Ok(render::BOOTSTRAP.into_response()),
        "/ipxe" | "/grub" | "/ignition" | "/generic" | "/metadata" => server.configure(&uri, &labels, &mut notes).await,
        LAST_FETCH_PATH => return server.last_fetch(mac).into_response(),
        _ => match (path.strip_prefix('/').and_then(|path| path.split_once('/')), &site.images) {
            (Some(("assets", asset)), _) => files::serve(&site.files, &site.assets, asset, &headers).await,
            (Some((flatcar::FOLDER, image)), Some(images)) => images.serve(&site.files, image, &headers).await,
            _ => Ok(StatusCode::NOT_FOUND.into_response()),
        },
    };
    // The reason goes to the log alone, since it may name local files.
    let response = answer.unwrap_or_else(|error| {
        notes.push(format!("{error:#}"));
        if is_our_failure(&error) {
            let text = "the server cannot read its files; see its log\n";
            (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "5")], text).into_response()
        } else {
            (StatusCode::NOT_FOUND, "not found\n").into_response()
        }
    });
    let who = mac.map_or_else(|| peer.ip().to_string(), |mac| format!("{} {mac}", peer.ip()));
    server.log.say(format!("{who} {method} {path} {} {}", response.status().as_u16(), notes.join(", ")).trim_end());
    response
}

/// Ignition and the installer try again after a 503, and take a 404 as final.
fn is_our_failure(error: &anyhow::Error) -> bool {
    let is_unreadable = error.is::<Unreadable>() || error.downcast_ref().is_some_and(files::is_unreadable);
    is_unreadable || error.is::<Incomplete>() || error.is::<NoRoom>()
}

/// The first value of each query key, without any MAC that cannot be read.
fn labels(uri: &Uri) -> Labels {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(uri).map(|query| query.0).unwrap_or_default();
    let first: Labels = pairs.into_iter().rev().collect();
    let normalize = |(key, value): (String, String)| {
        let value = if matching::is_mac_key(&key) { normalize_mac(&value).ok()? } else { value };
        Some((key, value))
    };
    first.into_iter().filter_map(normalize).collect()
}

impl Server {
    /// Answers one of the endpoints that depend on the machine's group.
    async fn configure(&self, uri: &Uri, labels: &Labels, notes: &mut Vec<String>) -> Result<Response> {
        let group = self.site.groups.select(labels).await?.context("no group matches")?;
        notes.push(format!("group {}", group.id));
        let variables = render::variables(&group, labels, uri.query().unwrap_or_default())?;
        if uri.path() == "/metadata" {
            return Ok(render::environment(&variables).into_response());
        }
        let (store, name) = (&self.site.store, &group.profile);
        let profile = store.profile(name).await.map_err(|error| store.blame(Kind::Profile, name, error))?;
        let profile = profile.with_context(|| format!("there is no profile {name}"))?;
        notes.push(format!("profile {}", profile.id));
        let (boot, mut held) = (|| profile.boot.context("it boots nothing"), None);
        let response = match uri.path() {
            "/ipxe" if let Some(images) = &self.site.images => match images.relay(boot()?) {
                Ok(boot) => render::ipxe(&boot).into_response(),
                Err(NotYet(why)) => {
                    notes.push(format!("told to wait: {why}"));
                    render::ipxe_wait(held.insert(why), uri.query().unwrap_or_default()).into_response()
                }
            },
            "/ipxe" => render::ipxe(&boot()?).into_response(),
            "/grub" => render::grub(&boot()?).into_response(),
            "/generic" => self.configs.render(Kind::Generic, &profile.generic_id, variables).await?,
            _ => self.configs.render(Kind::Ignition, &profile.ignition_id, variables).await?,
        };
        if let Some(mac) = labels.get("mac") {
            let mut fetches = self.last_fetch.lock();
            if fetches.len() >= REMEMBERED {
                fetches.clear();
            }
            fetches.insert(mac.clone(), LastFetch { path: uri.path().to_owned(), at: Instant::now(), held });
        }
        Ok(response)
    }

    fn last_fetch(&self, mac: Option<&String>) -> String {
        let fetches = self.last_fetch.lock();
        let Some(LastFetch { path, at, held }) = mac.and_then(|mac| fetches.get(mac)) else { return String::new() };
        format!("{path} {}\n{}", at.elapsed().as_secs(), held.as_deref().unwrap_or_default())
    }
}
