//! A client of matchbox's gRPC API.

use std::error::Error;

use kprov_contract::prelude::*;
use kprov_kit::tls::{client, x509};
use prost::Message;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::messages::{Config, Group, Groups, Name, NamedConfig, OneGroup, OneProfile, Profile};
use super::store::{Damaged, Kind, Store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// matchbox reports both absence and damage as UNKNOWN, so only the message tells them apart.
const ABSENT: &str = "no such file or directory";
const DAMAGED: [&str; 6] = [
    "invalid character",
    "unexpected end of JSON",
    "json: ",
    "invalid MAC address",
    "Id is required",
    "JSON is damaged",
];

pub struct Client {
    endpoint: String,
    channel: Channel,
}

impl Client {
    /// Checks the settings. The connection opens with the first call.
    pub fn new(endpoint: &str, ca: &str, cert: &str, key: &str) -> Result<Client> {
        let malformed =
            || format!("the matchbox endpoint {endpoint:?} is not a HOST:PORT such as \"boot.example.com:8081\"");
        let target = Endpoint::from_shared(format!("https://{endpoint}")).ok();
        let target =
            target.filter(|to| to.uri().port().is_some() && !endpoint.contains(['/', '@'])).with_context(malformed)?;
        let host = target.uri().host().with_context(malformed)?.trim_matches(['[', ']']).to_owned();

        let roots = x509::certificates(ca).context("cannot read the matchbox provider's `ca`")?;
        let (chain, key) =
            client::pair(cert, key).context("cannot use the matchbox provider's `client_cert` and `client_key`")?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(x509::to_pem(&roots)?))
            .identity(Identity::from_pem(chain, key))
            .domain_name(host)
            .timeout(CONNECT_TIMEOUT);
        let target = target.tls_config(tls).with_context(|| format!("cannot set up TLS for matchbox at {endpoint}"))?;
        Ok(Client { endpoint: endpoint.to_owned(), channel: target.connect_timeout(CONNECT_TIMEOUT).connect_lazy() })
    }

    /// Calls `verb` on the service for `kind`. `None` means that a file is absent.
    async fn call<A, R>(&self, kind: Kind, verb: &str, request: A) -> Result<Option<R>>
    where
        A: Message + 'static,
        R: Message + Default + 'static,
    {
        let (service, noun) = match kind {
            Kind::Group => ("Groups", "Group"),
            Kind::Profile => ("Profiles", "Profile"),
            Kind::Ignition => ("Ignition", "Ignition"),
            Kind::Generic => ("Generic", "Generic"),
        };
        let path = format!("/rpcpb.{service}/{noun}{verb}").parse()?;
        let mut grpc = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(64 << 20);
        let call = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.unary(Request::new(request), path, ProstCodec::default()).await
        };
        let endpoint = &self.endpoint;
        let status = match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(Ok(response)) => return Ok(Some(response.into_inner())),
            Ok(Err(status)) => status,
            Err(_) => bail!("matchbox at {endpoint} did not answer within {CALL_TIMEOUT:?}"),
        };
        if let Some(source) = status.source() {
            return Err(self.unreachable(source));
        }
        let message = status.message();
        let is_damage = DAMAGED.iter().any(|sign| message.contains(sign));
        match status.code() {
            Code::Unknown if message.ends_with(ABSENT) && verb != "Put" => Ok(None),
            Code::Unknown if verb == "Get" && is_damage => bail!(Damaged(message.to_owned())),
            _ => bail!("matchbox at {endpoint} refused {noun}{verb}: {message}"),
        }
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> anyhow::Error {
        let chain: Vec<_> = std::iter::successors(Some(error), |e| (*e).source()).map(ToString::to_string).collect();
        let mentions = |sign| chain.iter().any(|cause| cause.contains(sign));
        let remedy = if mentions("dns error") {
            "its name does not resolve; check `endpoint`"
        } else if mentions("tcp connect error") || mentions("timed out") || mentions("deadline") {
            "check `endpoint`, and that the server runs with -rpc-address"
        } else if mentions("invalid peer certificate") {
            "its certificate must be signed by `ca` and name the endpoint's host"
        } else if mentions("corrupt message") {
            "that port does not speak TLS; use the gRPC port, not the HTTP one"
        } else {
            // In TLS 1.3 a server turns a client away after the handshake, often by just hanging up.
            "it may have refused `client_cert`, which its CA must have signed"
        };
        anyhow!("cannot reach matchbox at {}: {} ({remedy})", self.endpoint, chain.last().map_or("", String::as_str))
    }

    async fn change(&self, kind: Kind, verb: &str, request: impl Message + 'static) -> Result<()> {
        self.call::<_, ()>(kind, verb, request).await.map(drop)
    }

    async fn get<R: Message + Default + 'static>(&self, kind: Kind, name: &str) -> Result<Option<R>> {
        self.call(kind, "Get", Name { name: name.to_owned() }).await
    }
}

#[async_trait]
impl Store for Client {
    fn location(&self) -> &str {
        &self.endpoint
    }

    async fn group(&self, id: &str) -> Result<Option<Group>> {
        Ok(self.get::<OneGroup>(Kind::Group, id).await?.map(|one| one.group.unwrap_or_default()))
    }

    async fn groups(&self) -> Result<Vec<Group>> {
        Ok(self.call::<_, Groups>(Kind::Group, "List", ()).await?.unwrap_or_default().groups)
    }

    async fn put_group(&self, group: Group) -> Result<()> {
        self.change(Kind::Group, "Put", OneGroup { group: Some(group) }).await
    }

    async fn profile(&self, id: &str) -> Result<Option<Profile>> {
        Ok(self.get::<OneProfile>(Kind::Profile, id).await?.map(|one| one.profile.unwrap_or_default()))
    }

    async fn put_profile(&self, profile: Profile) -> Result<()> {
        self.change(Kind::Profile, "Put", OneProfile { profile: Some(profile) }).await
    }

    async fn config(&self, kind: Kind, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.get::<Config>(kind, name).await?.map(|found| found.config))
    }

    async fn put_config(&self, kind: Kind, name: &str, config: Vec<u8>) -> Result<()> {
        self.change(kind, "Put", NamedConfig { name: name.to_owned(), config }).await
    }

    async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        self.change(kind, "Delete", Name { name: name.to_owned() }).await
    }
}
