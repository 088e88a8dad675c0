//! The connections of one run, by the hosts that they lead to.

use kprov_contract::prelude::*;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::link::{Link, Route};
use super::login::Favourites;
use super::ssh_host::Endpoint;
use super::{Dialer, Host, Pin, SshHost};

/// Its connections open on first use.
#[derive(Default)]
pub struct Pool {
    /// By the ID of the host, which is empty for a bastion, and the way to it.
    links: Mutex<HashMap<(String, Endpoint), Arc<Link>>>,
    favourites: Favourites,
}

impl Pool {
    pub fn new() -> Arc<Pool> {
        Arc::default()
    }

    /// The live `ssh_host` with this ID.
    pub fn host(&self, ctx: &Context, id: &Ref<SshHost>) -> Result<Host> {
        self.host_of(&ctx.object(id)?)
    }

    /// The host that an `ssh_host` describes.
    pub fn host_of(&self, host: &SshHost) -> Result<Host> {
        self.host_with_passwords(host, None, None)
    }

    /// Like [`Pool::host_of`], with passwords to offer after the keys. The bastion's is the host's by default.
    pub fn host_with_passwords(&self, host: &SshHost, own: Option<String>, bastions: Option<String>) -> Result<Host> {
        let route = |id: &str, name: &str, endpoint: Endpoint, pin: Option<&String>, bastion| -> Result<Route> {
            let mut names = vec![name, &endpoint.address];
            names.dedup();
            let pin = pin.map(|pin| Pin::parse(pin)?.of_host(&names, endpoint.port)).transpose();
            let pin = pin.with_context(|| format!("invalid `host_key` for {name}"))?;
            Ok(Route { link: self.link(id, endpoint), pin, timeout: host.timeout, bastion })
        };
        let (mut endpoint, mut bastion) = (Endpoint::of_host(host, own), None);
        if let Some(given) = &host.bastion {
            let way = endpoint.of_bastion(host, given, bastions)?;
            let pin = given.host_key.as_ref().or(host.bastion_host_key.known());
            bastion = Some(Arc::new(route("", &way.address, way.clone(), pin, None)?));
            endpoint.bastion = Some(Box::new(way));
        }
        let route = route(host.id.known().map_or("", |id| id), &host.name, endpoint, host.host_key.known(), bastion)?;
        Ok(Host::new(&host.name, host.sudo.unwrap_or(host.user != "root"), route))
    }

    /// Dials from the first of the live hosts named in `via` that answers, or directly if it is empty.
    pub fn dialer(&self, ctx: &Context, via: &[String]) -> Result<Dialer> {
        let live = via.iter().map(|name| ctx.providing(&facts::host(name))).collect::<Result<Vec<_>>>()?;
        let hosts = live.iter().flatten().map(|host| self.host_of(host)).collect::<Result<Vec<_>>>()?;
        ensure!(!hosts.is_empty() || via.is_empty(), "no ssh_host named in `via` exists: {}", via.join(", "));
        Ok(Dialer { hosts: hosts.into() })
    }

    fn link(&self, id: &str, endpoint: Endpoint) -> Arc<Link> {
        let mut links = self.links.lock();
        if links.len() == 50 {
            allow_more_files();
        }
        let link = links.entry((id.to_owned(), endpoint.clone()));
        link.or_insert_with(|| Arc::new(Link::new(endpoint, self.favourites.clone()))).clone()
    }
}

/// Each connection takes several descriptors, and the usual soft limit is 256 or 1,024.
fn allow_more_files() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        // If it is refused, the connection that runs out says so.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
