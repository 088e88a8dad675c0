//! A lab's network: a bridge, its firewall, BIND and HAProxy, and the directory that holds its machines.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;
use kprov_contract::prelude::*;
use serde::{Deserialize, Serialize};

use crate::container::Container;
use crate::{name, subnet, system};

/// Where labs keep their disks and settings.
pub fn data_dir() -> PathBuf {
    std::env::var_os("KPROV_LAB_DIR").filter(|dir| !dir.is_empty()).map_or("/var/lib/kprov/lab".into(), PathBuf::from)
}

#[derive(Clone, Debug)]
pub struct NetworkSpec {
    pub name: String,
    pub domain: String,
    /// `None` picks a free /24.
    pub cidr: Option<Ipv4Net>,
    pub nat: bool,
    /// `None` is `api.DOMAIN`.
    pub api_name: Option<String>,
    pub api_port: u16,
}

impl NetworkSpec {
    pub fn new(name: &str, domain: &str) -> NetworkSpec {
        NetworkSpec { name: name.into(), domain: domain.into(), cidr: None, nat: false, api_name: None, api_port: 6443 }
    }
}

/// The key that may update and transfer the zone.
#[derive(Clone, Schema, Serialize, Deserialize)]
pub struct Tsig {
    pub name: String,
    pub algorithm: String,
    pub secret: String,
}

impl Tsig {
    pub(super) fn generate() -> Result<Tsig> {
        let mut secret = [0; 32];
        openssl::rand::rand_bytes(&mut secret)?;
        Ok(Tsig { name: "kprov-lab".into(), algorithm: "hmac-sha256".into(), secret: BASE64_STANDARD.encode(secret) })
    }
}

#[derive(Clone)]
pub struct Network {
    /// 32 hex digits. The names of its links, containers and cgroups start with some of them.
    pub id: String,
    pub dir: PathBuf,
    pub name: String,
    pub domain: String,
    pub cidr: Ipv4Net,
    pub nat: bool,
    pub api_name: String,
    pub api_port: u16,
    pub tsig: Tsig,
}

/// The file `network.json`.
#[derive(Serialize, Deserialize)]
struct Record {
    id: String,
    name: String,
    domain: String,
    cidr: String,
    nat: bool,
    api_name: String,
    api_port: u16,
    tsig: Tsig,
}

impl Network {
    /// Describes a network without touching it.
    pub(super) fn new(id: &str, dir: PathBuf, cidr: Ipv4Net, tsig: Tsig, spec: &NetworkSpec) -> Result<Network> {
        check_id(id, &dir)?;
        let canonical = |text: &str| name::canonical(text).with_context(|| format!("{text:?} is not a DNS name"));
        let domain = canonical(&spec.domain)?;
        let api_name = canonical(spec.api_name.as_ref().unwrap_or(&format!("api.{domain}")))?;
        let NetworkSpec { name, nat, api_port, .. } = spec.clone();
        Ok(Network { id: id.into(), dir, name, domain, cidr, nat, api_name, api_port, tsig })
    }

    pub fn open(dir: &Path) -> Result<Option<Network>> {
        let Some(record) = system::read_json(&dir.join("network.json"))? else { return Ok(None) };
        let Record { id, name, domain, cidr, nat, api_name, api_port, tsig } = record;
        let spec = NetworkSpec { name, domain, cidr: None, nat, api_name: Some(api_name), api_port };
        Network::new(&id, dir.canonicalize()?, subnet::parse(&cidr)?, tsig, &spec).map(Some)
    }

    /// Every network under `parent`, running or not.
    pub fn all(parent: &Path) -> Result<Vec<Network>> {
        system::children(parent)?.iter().filter_map(|dir| Network::open(dir).transpose()).collect()
    }

    /// The host's address on the bridge, where BIND and HAProxy listen.
    pub fn gateway(&self) -> Ipv4Addr {
        subnet::gateway(self.cidr)
    }

    pub fn bridge(&self) -> String {
        bridge_of(&self.id)
    }

    pub(super) fn dns(&self) -> Container {
        Container { name: self.container_prefix() + "named", dir: self.dir.join("named") }
    }

    pub(super) fn proxy(&self) -> Container {
        Container { name: self.container_prefix() + "haproxy", dir: self.dir.join("haproxy") }
    }

    pub(super) fn container_prefix(&self) -> String {
        format!("kprov-{}-", &self.id[..10])
    }

    /// A link's name holds 15 bytes, so this leaves seven for the machine.
    pub(super) fn link_prefix(&self) -> String {
        format!("k{}", &self.id[..7])
    }

    pub(super) fn is_saved(&self) -> Result<bool> {
        Ok(self.dir.join("network.json").try_exists()?)
    }

    pub(super) fn save(&self) -> Result<()> {
        let Network { id, dir, name, domain, cidr, nat, api_name, api_port, tsig } = self.clone();
        system::make_dir(&dir)?;
        let record = Record { id, name, domain, cidr: cidr.to_string(), nat, api_name, api_port, tsig };
        system::write_json(&dir.join("network.json"), &record)
    }
}

pub(super) fn bridge_of(id: &str) -> String {
    format!("kprov{id:.10}")
}

/// The directory is removed one day, so it must be one that a lab made.
pub(super) fn check_id(id: &str, dir: &Path) -> Result<()> {
    let well_formed = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(well_formed && dir.ends_with(id), "{} is not a lab's directory for the ID {id:?}", dir.display());
    Ok(())
}
