//! The resource `lab_network`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use kprov_contract::Action;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Fact, Observed, Outlook, Provision, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::codes::{STATE_MISSING, STATE_MISSING_REMEDY};
use kprov_lang::{Diagnostic, Type, Value};
use serde::Deserialize;

use super::{Network, NetworkSpec, Readiness, Tsig, blocking, data_dir, name, subnet};

/// The file in a lab's directory that names the root module that made it.
const MAKER: &str = "maker";

pub struct LabNetwork(pub(super) Readiness);

#[async_trait]
impl Resource for LabNetwork {
    fn schema(&self) -> Schema {
        let tsig = Type::object(["name", "algorithm", "secret"].map(|field| (field, Type::String)));
        let attributes = [
            Attr::required("name", Type::String, "What messages call the lab. It need not be unique."),
            Attr::required("domain", Type::String, "The zone that its DNS server holds.").force_new(),
            Attr::optional(
                "cidr",
                Type::String,
                "Its IPv4 range, whose first host is the gateway. By default, a free /24 of 10.77.0.0/16.",
            )
            .or_computed()
            .force_new(),
            Attr::optional(
                "nat",
                Type::Bool,
                "Give machines a route out and the host's resolvers. The host must have `net.ipv4.ip_forward` on.",
            )
            .default(false),
            Attr::optional(
                "api_name",
                Type::String,
                "The name in the zone whose A records the load balancer follows. By default, `api.DOMAIN`.",
            ),
            Attr::optional("api_port", Type::Number, "The port of the load balancer and of the servers behind it.")
                .default(6443),
            Attr::computed("id", Type::String, "Names this network and no other."),
            Attr::computed("gateway", Type::String, "This machine's address on the network."),
            Attr::computed("dns_server", Type::String, "The DNS server's address."),
            Attr::computed("dns_port", Type::Number, "The DNS server's port."),
            Attr::computed("tsig", tsig, "The key that may update and transfer the zone.").sensitive(),
            Attr::computed("api_address", Type::String, "The load balancer's address, for servers' certificates."),
            Attr::computed("api_endpoint", Type::String, "The load balancer's URL, from this machine or from the lab."),
            Attr::computed("bridge", Type::String, "The bridge's name."),
            Attr::computed("directory", Type::String, "Where its zone, logs and machines' disks are."),
        ];
        Schema::new(
            "lab_network",
            "A bridge on this machine for lab machines, with BIND for their zone and HAProxy for the Kubernetes API. \
             It needs root.",
            attributes,
        )
        .role(Role::Container)
        .deriving(&["gateway", "dns_server", "api_address", "api_endpoint"], &["cidr"])
        .deriving(&["directory"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if let (Some(domain), Some(api)) = (name::plan(draft, "domain")?, name::plan(draft, "api_name")?)
            && !format!(".{api}").ends_with(&format!(".{domain}"))
        {
            return Err(draft
                .invalid("api_name", format!("{api} is outside the lab's zone"))
                .help(format!("use a name that ends in .{domain}")));
        }
        let port = draft.get("api_port").as_i64().and_then(|port| u16::try_from(port).ok());
        if !draft.get("api_port").is_unknown() && matches!(port, None | Some(0 | 53)) {
            return Err(draft.invalid("api_port", "`api_port` must be from 1 to 65535, and not the DNS server's 53"));
        }
        let cidr = draft.get("cidr").as_str().map(subnet::parse).transpose();
        let cidr = cidr.map_err(|error| draft.invalid("cidr", error.to_string()))?;
        if let Some(cidr) = cidr {
            draft.provides(Provision::exclusive(Fact::parse(format!("lab range {cidr}"))));
        }
        match (cidr, port) {
            (Some(cidr), Some(port)) => addresses(cidr, port).into_iter().for_each(|(name, to)| draft.set(name, to)),
            _ => draft.set_unknown("api_endpoint"),
        }
        self.0.check(draft)
    }

    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        let network = network(prior)?;
        Ok(blocking(move || network.health()).await?.observed(prior))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let (spec, id) = (spec(planned)?, ctx.key().to_owned());
        let network = blocking(move || Network::create_as(&data_dir(), &id, &spec)).await?;
        std::fs::write(network.dir.join(MAKER), ctx.dir().as_os_str().as_encoded_bytes())?;
        attributes(planned, &network)
    }

    async fn update(&self, _ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        let network = network(planned)?;
        attributes(planned, &blocking(move || network.start().map(|()| network)).await?)
    }

    async fn delete(&self, _ctx: &Context, prior: &Value) -> Result<()> {
        let network = network(prior)?;
        blocking(move || network.destroy()).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Network::open(&data_dir().join(ctx.key()))?.map(|network| attributes(planned, &network)).transpose()
    }
}

/// Labs may share a name. One that was made from this very folder, and that state lacks, has lost its state.
pub fn find_orphans(outlook: &Outlook) {
    let networks = || outlook.changes_of_untyped("lab_network");
    let is_known = |lab: &Network| networks().any(|(_, change)| change.before.iter().any(|it| it.text("id") == lab.id));
    for (at, change) in networks().filter(|(at, change)| change.action == Action::Create && !outlook.is_resumed(*at)) {
        let (Some(planned), ctx) = (&change.after, outlook.context(at)) else { continue };
        let is_ours = |lab: &Network| {
            let maker = std::fs::read(lab.dir.join(MAKER));
            lab.name == planned.text("name")
                && maker.is_ok_and(|maker| maker == ctx.dir().as_os_str().as_encoded_bytes())
        };
        let mut labs = Network::all(&data_dir()).unwrap_or_default().into_iter();
        if let Some(lab) = labs.find(|lab| is_ours(lab) && !is_known(lab)) {
            let message = format!(
                "the lab {:?} in {} was made from this folder, and this state does not know it",
                lab.name,
                lab.dir.display()
            );
            outlook.report(at, STATE_MISSING.finding(message).help(STATE_MISSING_REMEDY));
        }
    }
}

fn spec(object: &Value) -> Result<NetworkSpec> {
    #[derive(Deserialize)]
    struct Arguments {
        name: String,
        domain: String,
        cidr: Option<String>,
        nat: bool,
        api_name: Option<String>,
        api_port: u16,
    }
    let Arguments { name, domain, cidr, nat, api_name, api_port } = object.decode()?;
    Ok(NetworkSpec { name, domain, cidr: cidr.as_deref().map(subnet::parse).transpose()?, nat, api_name, api_port })
}

/// The network that an object in state describes.
pub fn network(object: &Value) -> Result<Network> {
    #[derive(Deserialize)]
    struct Identity {
        id: String,
        directory: PathBuf,
        tsig: Tsig,
    }
    let (Identity { id, directory, tsig }, spec) = (object.decode()?, spec(object)?);
    Network::new(&id, directory, spec.cidr.context("the lab network has no range")?, tsig, &spec)
}

fn addresses(cidr: Ipv4Net, api_port: u16) -> [(&'static str, Value); 6] {
    let gateway = subnet::gateway(cidr).to_string();
    [
        ("cidr", cidr.to_string().into()),
        ("api_endpoint", format!("https://{gateway}:{api_port}").into()),
        ("api_address", gateway.as_str().into()),
        ("dns_server", gateway.as_str().into()),
        ("dns_port", 53.into()),
        ("gateway", gateway.into()),
    ]
}

fn attributes(planned: &Value, network: &Network) -> Result<Value> {
    let addresses = addresses(network.cidr, network.api_port).into_iter();
    Ok(addresses
        .fold(planned.clone(), |object, (name, value)| object.with(name, value))
        .with("id", network.id.as_str())
        .with("tsig", Value::encode(&network.tsig)?)
        .with("bridge", network.bridge())
        .with("directory", network.dir.to_str().context("the lab's directory is not UTF-8")?))
}
