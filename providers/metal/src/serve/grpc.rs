//! matchbox's gRPC API.

use std::convert::Infallible;

use axum::response::{IntoResponse, Response};
use futures::{FutureExt as _, TryFutureExt as _};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kprov_contract::prelude::*;
use prost::Message;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::connections::{Connection, Room};
use super::{Log, mirror};
use crate::matchbox::messages::{Config, Group, Groups, Name, NamedConfig, OneGroup, OneProfile, Profiles, Select};
use crate::matchbox::{Directory, Kind, Store};

/// However many machines download, an apply can connect to withdraw their installer.
const OWN_SEATS: usize = 8;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a silent client is asked whether it is still there.
const PING_INTERVAL: Duration = Duration::from_secs(300);

type Request = hyper::Request<hyper::body::Incoming>;

#[derive(Clone)]
pub struct Api {
    pub store: Directory,
    pub groups: Arc<mirror::Groups>,
    pub log: Log,
}

pub async fn serve(listener: TcpListener, room: Arc<Room>, tls: ServerConfig, api: Api) -> Result<()> {
    let tls = TlsAcceptor::from(Arc::new(tls));
    room.serve(listener, OWN_SEATS, move |connection, _| talk(connection, tls.clone(), api.clone())).await
}

async fn talk(connection: Connection, tls: TlsAcceptor, api: Api) {
    let visit = connection.visit.clone();
    let Ok(stream) = tls.accept(connection).await else { return };
    visit.mark_known();
    let service = service_fn(move |request| {
        let late = |_| Status::deadline_exceeded("the call took too long").into_http();
        let call = tokio::time::timeout(CALL_TIMEOUT, dispatch(api.clone(), request));
        visit.clone().answer(call.map(move |answer| answer.unwrap_or_else(late))).map(Ok::<_, Infallible>)
    });
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(CALL_TIMEOUT);
    // A connection that fails is its client's to report.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

async fn dispatch(api: Api, request: Request) -> Response {
    let method = request.uri().path().strip_prefix("/rpcpb.").unwrap_or_default().to_owned();
    let kind = match method.split('/').next() {
        Some("Groups") => Kind::Group,
        Some("Profiles") => Kind::Profile,
        Some("Ignition") => Kind::Ignition,
        _ => Kind::Generic,
    };
    let store = &api.store;
    match method.as_str() {
        "Groups/GroupPut" => unary(request, |one| api.put_group(one)).await,
        "Groups/GroupGet" => unary(request, |name| api.group(name)).await,
        "Groups/GroupList" => unary(request, |()| store.groups().map_ok(|groups| Groups { groups })).await,
        "Profiles/ProfilePut" => unary(request, |one| api.put_profile(one)).await,
        "Profiles/ProfileGet" => unary(request, |name| api.profile(name)).await,
        "Profiles/ProfileList" => unary(request, |()| store.profiles().map_ok(|profiles| Profiles { profiles })).await,
        "Ignition/IgnitionPut" | "Generic/GenericPut" => unary(request, |one| api.put_config(kind, one)).await,
        "Ignition/IgnitionGet" | "Generic/GenericGet" => unary(request, |name| api.config(kind, name)).await,
        "Groups/GroupDelete" | "Profiles/ProfileDelete" | "Ignition/IgnitionDelete" | "Generic/GenericDelete" => {
            unary(request, |name| api.delete(kind, name)).await
        }
        "Select/SelectGroup" => {
            unary(request, |labels| api.select(labels).map_ok(|it| OneGroup { group: Some(it) })).await
        }
        "Select/SelectProfile" => unary(request, |labels| api.select_profile(labels)).await,
        _ => Status::unimplemented("no such method").into_http::<axum::body::Body>(),
    }
}

/// Worded as matchbox words it, since clients go by the message.
fn absent(kind: Kind, name: &str) -> anyhow::Error {
    anyhow!("{kind} {name}: no such file or directory")
}

impl Api {
    async fn put_group(&self, request: OneGroup) -> Result<()> {
        let group = request.group.context("the request has no group")?;
        let done = format!("gRPC wrote group {} with profile {}", group.id, group.profile);
        self.store.put_group(group).await.inspect(|()| self.log.say(done))
    }

    async fn put_profile(&self, request: OneProfile) -> Result<()> {
        let profile = request.profile.context("the request has no profile")?;
        let done = format!("gRPC wrote profile {}", profile.id);
        self.store.put_profile(profile).await.inspect(|()| self.log.say(done))
    }

    async fn put_config(&self, kind: Kind, NamedConfig { name, config }: NamedConfig) -> Result<()> {
        self.store.put_config(kind, &name, config).await.inspect(|()| self.log.say(format!("gRPC wrote {kind} {name}")))
    }

    async fn delete(&self, kind: Kind, Name { name }: Name) -> Result<()> {
        self.store.delete(kind, &name).await.inspect(|()| self.log.say(format!("gRPC deleted {kind} {name}")))
    }

    async fn group(&self, Name { name }: Name) -> Result<OneGroup> {
        Ok(OneGroup { group: Some(self.store.group(&name).await?.ok_or_else(|| absent(Kind::Group, &name))?) })
    }

    async fn profile(&self, Name { name }: Name) -> Result<OneProfile> {
        Ok(OneProfile { profile: Some(self.store.profile(&name).await?.ok_or_else(|| absent(Kind::Profile, &name))?) })
    }

    async fn config(&self, kind: Kind, Name { name }: Name) -> Result<Config> {
        Ok(Config { config: self.store.config(kind, &name).await?.ok_or_else(|| absent(kind, &name))? })
    }

    async fn select(&self, request: Select) -> Result<Group> {
        let group = self.groups.select(&request.labels).await?.map(Arc::unwrap_or_clone);
        Ok(group.ok_or_else(|| Status::not_found("no group matches"))?)
    }

    async fn select_profile(&self, request: Select) -> Result<OneProfile> {
        let profile = self.store.profile(&self.select(request).await?.profile).await?;
        Ok(OneProfile { profile: Some(profile.ok_or_else(|| Status::not_found("the group's profile is missing"))?) })
    }
}

/// Decodes the request, calls `handler` with it and encodes the answer.
async fn unary<A, R, F>(request: Request, handler: impl Fn(A) -> F + Send) -> Response
where
    A: Message + Default + 'static,
    R: Message + 'static,
    F: Future<Output = Result<R>> + Send,
{
    let status = |error: anyhow::Error| error.downcast().unwrap_or_else(|other| Status::unknown(format!("{other:#}")));
    let call = move |call: tonic::Request<A>| handler(call.into_inner()).map_ok(tonic::Response::new).map_err(status);
    Grpc::new(ProstCodec::<R, A>::default()).unary(tower::service_fn(call), request).await.into_response()
}
