//! The resource `lab_network`.

use kprov_contract::prelude::*;
use kprov_kit::codes::{STATE_MISSING, STATE_MISSING_REMEDY};

use crate::lab::{Lab, blocking};
use crate::network::{Network, NetworkSpec, Tsig, data_dir};
use crate::{name, subnet};

/// The file in a lab's directory that names the root module that made it.
const MAKER: &str = "maker";
const DNS_PORT: u16 = 53;

/// A bridge on this machine for lab machines, with BIND for their zone and HAProxy for the Kubernetes API. It needs root.
#[derive(Schema)]
#[schema(resource = "lab_network", role = Container)]
pub struct LabNetwork {
    /// What messages call the lab. It need not be unique.
    pub name: String,
    /// The zone that its DNS server holds.
    #[schema(force_new)]
    pub domain: String,
    /// Its IPv4 range, whose first host is the gateway. By default, a free /24 of 10.77.0.0/16.
    #[schema(optional, force_new)]
    pub cidr: Computed<String>,
    /// Give machines a route out and the host's resolvers. The host must have `net.ipv4.ip_forward` on.
    #[schema(default = false)]
    pub nat: bool,
    /// The name in the zone whose A records the load balancer follows. By default, `api.DOMAIN`.
    pub api_name: Option<String>,
    /// The port of the load balancer and of the servers behind it.
    #[schema(default = 6443, unchecked)]
    pub api_port: u16,
    /// Names this network and no other.
    pub id: Computed<String>,
    /// This machine's address on the network.
    #[schema(derived_from(cidr))]
    pub gateway: Computed<String>,
    /// The DNS server's address.
    #[schema(derived_from(cidr))]
    pub dns_server: Computed<String>,
    /// The DNS server's port.
    pub dns_port: Computed<u16>,
    /// The key that may update and transfer the zone.
    #[schema(sensitive)]
    pub tsig: Computed<Tsig>,
    /// The load balancer's address, for servers' certificates.
    #[schema(derived_from(cidr))]
    pub api_address: Computed<String>,
    /// The load balancer's URL, from this machine or from the lab.
    #[schema(derived_from(cidr))]
    pub api_endpoint: Computed<String>,
    /// The bridge's name.
    pub bridge: Computed<String>,
    /// Where its zone, logs and machines' disks are.
    #[schema(derived_from(name))]
    pub directory: Computed<String>,
}

impl Resource<LabNetwork> for Lab {
    fn plan(&self, draft: &mut Draft<LabNetwork>) -> Result<(), Diagnostic> {
        let names = name::plan(draft, LabNetwork::DOMAIN)?.zip(name::plan(draft, LabNetwork::API_NAME)?);
        if let Some((domain, api)) = names.filter(|(domain, api)| !format!(".{api}").ends_with(&format!(".{domain}"))) {
            let error = draft.invalid(LabNetwork::API_NAME, format!("{api} is outside the lab's zone"));
            return Err(error.help(format!("use a name that ends in .{domain}")));
        }
        let port = draft.known(LabNetwork::API_PORT);
        if !draft.value(LabNetwork::API_PORT).is_unknown() && matches!(port, None | Some(0 | DNS_PORT)) {
            let message = "`api_port` must be from 1 to 65535, and not the DNS server's 53";
            return Err(draft.invalid(LabNetwork::API_PORT, message));
        }
        let cidr = draft.text(LabNetwork::CIDR).map(subnet::parse).transpose();
        let cidr = cidr.map_err(|error| draft.invalid(LabNetwork::CIDR, error.to_string()))?;
        if let Some(cidr) = cidr {
            draft.provides(Provision::exclusive(facts::lab_range(&cidr.to_string())));
        }
        draft.set_unknown(LabNetwork::API_ENDPOINT);
        if let Some((cidr, port)) = cidr.zip(port) {
            let gateway = subnet::gateway(cidr).to_string();
            draft.set(LabNetwork::CIDR, cidr.to_string());
            draft.set(LabNetwork::API_ENDPOINT, format!("https://{gateway}:{port}"));
            draft.set(LabNetwork::DNS_PORT, DNS_PORT);
            for field in [LabNetwork::GATEWAY, LabNetwork::DNS_SERVER, LabNetwork::API_ADDRESS] {
                draft.set(field, &gateway);
            }
        }
        self.check_ready(draft)
    }

    async fn read(&self, _: &Context, prior: LabNetwork) -> Result<Observed<LabNetwork>> {
        let network = prior.network()?;
        Ok(blocking(move || network.health()).await?.observed(prior))
    }

    async fn create(&self, ctx: &Context, planned: LabNetwork) -> Result<LabNetwork> {
        let (spec, id) = (planned.spec()?, ctx.key().to_owned());
        let network = blocking(move || Network::create_as(&data_dir(), &id, &spec)).await?;
        std::fs::write(network.dir.join(MAKER), ctx.dir().as_os_str().as_encoded_bytes())?;
        planned.made(network)
    }

    async fn update(&self, _: &Context, _: LabNetwork, planned: LabNetwork) -> Result<LabNetwork> {
        let network = planned.network()?;
        planned.made(blocking(move || network.start().map(|()| network)).await?)
    }

    async fn delete(&self, _: &Context, prior: LabNetwork) -> Result<()> {
        let network = prior.network()?;
        blocking(move || network.destroy()).await
    }

    async fn recover(&self, ctx: &Context, planned: LabNetwork) -> Result<Option<LabNetwork>> {
        Network::open(&data_dir().join(ctx.key()))?.map(|network| planned.made(network)).transpose()
    }
}

impl LabNetwork {
    fn spec(&self) -> Result<NetworkSpec> {
        let cidr = self.cidr.known().map(|text| subnet::parse(text)).transpose()?;
        let (name, domain, api_name) = (self.name.clone(), self.domain.clone(), self.api_name.clone());
        Ok(NetworkSpec { name, domain, cidr, nat: self.nat, api_name, api_port: self.api_port })
    }

    /// The network that an object in state describes.
    pub(crate) fn network(&self) -> Result<Network> {
        let (cidr, tsig) = (subnet::parse(self.cidr.get()?)?, self.tsig.get()?.clone());
        Network::new(self.id.get()?, self.directory.get()?.into(), cidr, tsig, &self.spec()?)
    }

    fn made(mut self, network: Network) -> Result<LabNetwork> {
        let gateway = network.gateway().to_string();
        self.cidr.set(network.cidr.to_string());
        self.api_endpoint.set(format!("https://{gateway}:{}", network.api_port));
        self.dns_port.set(DNS_PORT);
        for address in [&mut self.gateway, &mut self.dns_server, &mut self.api_address] {
            address.set(&gateway);
        }
        self.bridge.set(network.bridge());
        self.directory.set(network.dir.to_str().context("the lab's directory is not UTF-8")?);
        Ok(LabNetwork { id: network.id.into(), tsig: network.tsig.into(), ..self })
    }
}

/// Labs may share a name. One that was made from this very folder, and that state lacks, has lost its state.
pub fn find_orphans(outlook: &Outlook) {
    let networks = || outlook.changes_of::<LabNetwork>();
    let known: Vec<_> = networks().filter_map(|(_, change)| change.before()?.text(LabNetwork::ID)).collect();
    for (at, change) in networks().filter(|(at, change)| change.action == Action::Create && !outlook.is_resumed(*at)) {
        let (name, ctx) = (change.after().and_then(|planned| planned.text(LabNetwork::NAME)), outlook.context(at));
        let here = ctx.dir().as_os_str().as_encoded_bytes();
        let is_ours = |lab: &Network| std::fs::read(lab.dir.join(MAKER)).is_ok_and(|maker| maker == here);
        let mut labs = Network::all(&data_dir()).unwrap_or_default().into_iter();
        if let Some(lab) = labs.find(|lab| name == Some(&lab.name) && is_ours(lab) && !known.contains(&&*lab.id)) {
            let (name, dir) = (lab.name, lab.dir.display());
            let message =
                format!("the lab {name:?} in {dir} was made from this folder, and this state does not know it");
            outlook.report(at, STATE_MISSING.finding(message).help(STATE_MISSING_REMEDY));
        }
    }
}
