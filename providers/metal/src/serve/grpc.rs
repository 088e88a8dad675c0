//! matchbox's gRPC API.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use axum::response::{IntoResponse, Response};
use futures::FutureExt as _;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::server::{Grpc, UnaryService};
use tonic::{Status, codegen::BoxFuture};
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
    match method.as_str() {
        "Groups/GroupPut" => unary(request, |one| api.put_group(one)).await,
        "Groups/GroupGet" => unary(request, |name| api.group(name)).await,
        "Groups/GroupList" => {
            unary(request, |()| async move { Ok(Groups { groups: api.store.groups().await? }) }).await
        }
        "Profiles/ProfilePut" => unary(request, |one| api.put_profile(one)).await,
        "Profiles/ProfileGet" => unary(request, |name| api.profile(name)).await,
        "Profiles/ProfileList" => {
            unary(request, |()| async move { Ok(Profiles { profiles: api.store.profiles().await? }) }).await
        }
        "Ignition/IgnitionPut" | "Generic/GenericPut" => unary(request, move |one| api.put_config(kind, one)).await,
        "Ignition/IgnitionGet" | "Generic/GenericGet" => unary(request, move |name| api.config(kind, name)).await,
        "Groups/GroupDelete" | "Profiles/ProfileDelete" | "Ignition/IgnitionDelete" | "Generic/GenericDelete" => {
            unary(request, move |name| api.delete(kind, name)).await
        }
        "Select/SelectGroup" => {
            unary(request, |labels| async move { Ok(OneGroup { group: Some(api.select(labels).await?) }) }).await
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
    async fn put_group(self, request: OneGroup) -> Result<()> {
        let group = request.group.context("the request has no group")?;
        let done = format!("gRPC wrote group {} with profile {}", group.id, group.profile);
        self.store.put_group(group).await.inspect(|()| self.log.say(done))
    }

    async fn put_profile(self, request: OneProfile) -> Result<()> {
        let profile = request.profile.context("the request has no profile")?;
        let done = format!("gRPC wrote profile {}", profile.id);
        self.store.put_profile(profile).await.inspect(|()| self.log.say(done))
    }

    async fn put_config(self, kind: Kind, NamedConfig { name, config }: NamedConfig) -> Result<()> {
        self.store.put_config(kind, &name, config).await.inspect(|()| self.log.say(format!("gRPC wrote {kind} {name}")))
    }

    async fn delete(self, kind: Kind, Name { name }: Name) -> Result<()> {
        self.store.delete(kind, &name).await.inspect(|()| self.log.say(format!("gRPC deleted {kind} {name}")))
    }

    async fn group(self, Name { name }: Name) -> Result<OneGroup> {
        Ok(OneGroup { group: Some(self.store.group(&name).await?.ok_or_else(|| absent(Kind::Group, &name))?) })
    }

    async fn profile(self, Name { name }: Name) -> Result<OneProfile> {
        Ok(OneProfile { profile: Some(self.store.profile(&name).await?.ok_or_else(|| absent(Kind::Profile, &name))?) })
    }

    async fn config(self, kind: Kind, Name { name }: Name) -> Result<Config> {
        Ok(Config { config: self.store.config(kind, &name).await?.ok_or_else(|| absent(kind, &name))? })
    }

    async fn select(&self, request: Select) -> Result<Group> {
        let group = self.groups.select(&request.labels).await?.map(Arc::unwrap_or_clone);
        Ok(group.ok_or_else(|| Status::not_found("no group matches"))?)
    }

    async fn select_profile(self, request: Select) -> Result<OneProfile> {
        let profile = self.store.profile(&self.select(request).await?.profile).await?;
        Ok(OneProfile { profile: Some(profile.ok_or_else(|| Status::not_found("the group's profile is missing"))?) })
    }
}

/// Decodes the request, calls `handler` with it and encodes the answer.
async fn unary<A, R, F>(request: Request, handler: impl FnOnce(A) -> F + Send) -> Response
where
    A: Message + Default + 'static,
    R: Message + 'static,
    F: Future<Output = Result<R>> + Send + 'static,
{
    Grpc::new(ProstCodec::<R, A>::default()).unary(Once(Some(handler)), request).await.into_response()
}

struct Once<H>(Option<H>);

impl<A, R, F, H> UnaryService<A> for Once<H>
where
    H: FnOnce(A) -> F,
    F: Future<Output = Result<R>> + Send + 'static,
{
    type Response = R;
    type Future = BoxFuture<tonic::Response<R>, Status>;

    fn call(&mut self, request: tonic::Request<A>) -> Self::Future {
        let answer = self.0.take().expect("a unary call has one request")(request.into_inner());
        let status =
            |error: anyhow::Error| error.downcast().unwrap_or_else(|other| Status::unknown(format!("{other:#}")));
        Box::pin(async move { answer.await.map(tonic::Response::new).map_err(status) })
    }
}
