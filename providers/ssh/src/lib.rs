//! SSH: one connection per host, carrying all of its scripts and tunnels.

mod attempt;
mod connect;
mod detached;
mod dialer;
mod driver;
mod endpoint;
mod host;
mod key;
mod known_hosts;
mod link;
mod login;
mod native;
mod pin;
mod relay;
mod shell;
mod ssh_host;
mod systemd;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail};
use kprov_contract::{Context, Ref, Shape};
use kprov_kit::{duration, facts};
use kprov_lang::Value;
use rustix::process::{Resource, getrlimit, setrlimit};

pub use detached::detached;
pub use dialer::{Dialer, Stream};
pub use host::{Host, Output, quote};
pub use key::{HostKey, check_private_key};
pub use known_hosts::KnownHosts;
pub use link::Failure;
pub use pin::Pin;
pub use shell::shell;
pub use ssh_host::{Bastion, SshHost};
pub use systemd::{RECORDS, UnitState, unit_name, with_log};

use endpoint::Endpoint;
use link::{Link, Route};
use login::Favourites;

/// The connections of one run. They open on first use.
#[derive(Default)]
pub struct Pool {
    links: Arc<Mutex<Links>>,
    favourites: Arc<Favourites>,
    patient: bool,
}

/// By the ID of the host, which is empty for a bastion, and the way to it.
type Links = HashMap<(String, Endpoint), Arc<Link>>;

impl Pool {
    pub fn new() -> Arc<Pool> {
        Arc::default()
    }

    /// The same connections, for steps that cannot do without their host: [`Pool::host`] then gives
    /// hosts that are [`Host::patient`].
    pub fn patient(&self) -> Arc<Pool> {
        Arc::new(Pool { links: self.links.clone(), favourites: self.favourites.clone(), patient: true })
    }

    /// The live `ssh_host` with this ID.
    pub fn host(&self, ctx: &Context, id: &Ref<SshHost>) -> Result<Host> {
        self.host_untyped(ctx, id)
    }

    /// The host that an `ssh_host` describes.
    pub fn host_of(&self, host: &SshHost) -> Result<Host> {
        self.host_of_untyped(&host.to_value())
    }

    /// Dials from the first of the live hosts named in `via` that answers, or directly if it is empty.
    pub fn dialer(&self, ctx: &Context, via: &[String]) -> Result<Dialer> {
        self.dialer_untyped(ctx, None, via)
    }

    #[deprecated]
    pub fn host_untyped(&self, ctx: &Context, id: &str) -> Result<Host> {
        let host = self.host_of_untyped(&ctx.object_untyped(id)?)?;
        Ok(if self.patient { host.patient(ctx) } else { host })
    }

    /// The host that an `ssh_host` object describes.
    #[deprecated]
    pub fn host_of_untyped(&self, object: &Value) -> Result<Host> {
        let text = |attribute| object.attr(attribute).as_str();
        let timeout = duration::of(object, "timeout").unwrap_or_default();
        let route = |id: &str, name: Option<&str>, endpoint: Endpoint, pin: Option<&str>, bastion| -> Result<Route> {
            let mut names: Vec<_> = name.into_iter().chain([&*endpoint.address]).collect();
            names.dedup();
            let pin = pin.map(|pin| Pin::parse(pin)?.of_host(&names, endpoint.port)).transpose();
            let pin = pin.with_context(|| format!("invalid `host_key` for {}", names[0]))?;
            Ok(Route { link: self.link(id, endpoint), pin, timeout, bastion })
        };
        let endpoint = Endpoint::of_host(object)?;
        let bastion = match &endpoint.bastion {
            Some(bastion) => {
                let pin = object.attr("bastion").attr("host_key").as_str().or(text("bastion_host_key"));
                Some(Arc::new(route("", None, (**bastion).clone(), pin, None)?))
            }
            None => None,
        };
        let sudo = object.attr("sudo").as_bool().unwrap_or(endpoint.user != "root");
        let route = route(text("id").unwrap_or_default(), text("name"), endpoint, text("host_key"), bastion)?;
        Ok(Host::new(text("name").unwrap_or_default(), sudo, route))
    }

    /// Dials from the host with the ID `host`, else from the first of the hosts named in `via` that
    /// answers, else directly. Only hosts that are live now are considered.
    #[deprecated]
    pub fn dialer_untyped(&self, ctx: &Context, host: Option<&str>, via: &[String]) -> Result<Dialer> {
        if let Some(id) = host {
            return Ok(self.host_untyped(ctx, id)?.dialer());
        }
        let live = via.iter().flat_map(|name| ctx.providing_untyped(&facts::host(name)));
        let hosts = live.map(|object| self.host_of_untyped(&object)).collect::<Result<Vec<_>>>()?;
        if hosts.is_empty() && !via.is_empty() {
            bail!("no ssh_host named in `via` exists: {}", via.join(", "));
        }
        Ok(Dialer::through(hosts))
    }

    fn link(&self, id: &str, endpoint: Endpoint) -> Arc<Link> {
        let mut links = self.links.lock().expect("no holder panics");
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
