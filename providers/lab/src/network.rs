//! A lab's network: a bridge, its firewall, BIND and HAProxy, and the directory that holds its machines.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::container::Container;
use super::system::{self, Link, ip};
use super::{Health, Image, Machine, cgroup, daemons, firewall, name, subnet};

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
#[derive(Clone, Serialize, Deserialize)]
pub struct Tsig {
    pub name: String,
    pub algorithm: String,
    pub secret: String,
}

impl Tsig {
    fn generate() -> Result<Tsig> {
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
    /// Makes and starts a network, in a directory of its own under `parent`.
    pub fn create(parent: &Path, spec: &NetworkSpec) -> Result<Network> {
        Network::create_as(parent, &uuid::Uuid::new_v4().simple().to_string(), spec)
    }

    pub(super) fn create_as(parent: &Path, id: &str, spec: &NetworkSpec) -> Result<Network> {
        Image::find()?;
        if spec.nat {
            firewall::check_nat()?;
        }
        system::make_dir(parent)?;
        let parent = parent.canonicalize()?;
        // Labs choose their ranges one at a time, and one that is stopped keeps its own.
        let choosing = system::lock(&parent)?;
        let others = Network::all(&parent)?.into_iter().filter(|other| other.id != id);
        let mut taken: Vec<_> =
            others.map(|other| (other.cidr, format!("the lab {:?} in {}", other.name, other.dir.display()))).collect();
        taken.extend(subnet::routes(&bridge_of(id))?);
        let network = Network::new(id, parent.join(id), subnet::choose(spec.cidr, &taken)?, Tsig::generate()?, spec)?;
        network.save()?;
        drop(choosing);
        network.start()?;
        Ok(network)
    }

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
        let Some(Record { id, name, domain, cidr, nat, api_name, api_port, tsig }) =
            system::read_json(&dir.join("network.json"))?
        else {
            return Ok(None);
        };
        let spec = NetworkSpec { name, domain, cidr: None, nat, api_name: Some(api_name), api_port };
        Network::new(&id, dir.canonicalize()?, subnet::parse(&cidr)?, tsig, &spec).map(Some)
    }

    /// Every network under `parent`, running or not.
    pub fn all(parent: &Path) -> Result<Vec<Network>> {
        system::children(parent)?.iter().filter_map(|dir| Network::open(dir).transpose()).collect()
    }

    pub fn machines(&self) -> Result<Vec<Machine>> {
        Machine::all(self)
    }

    /// The host's address on the bridge, where BIND and HAProxy listen.
    pub fn gateway(&self) -> Ipv4Addr {
        subnet::gateway(self.cidr)
    }

    pub fn bridge(&self) -> String {
        bridge_of(&self.id)
    }

    pub fn health(&self) -> Result<Health> {
        let bridge = self.bridge();
        let broken = |why: &str| Ok(Health::Broken(why.into()));
        if !self.is_saved()? {
            let runs = Link::find(&bridge)?.is_some() || !cgroup::find(&self.container_prefix()).is_empty();
            return if runs { broken("its directory is missing") } else { Ok(Health::Gone) };
        }
        if !self.bridge_is_up()? {
            return broken("its bridge is missing or down");
        }
        if !firewall::is_installed(&bridge)? {
            return broken("its firewall rules are missing");
        }
        if self.dns().pid()?.is_none() {
            return broken("its DNS server is not running");
        }
        if self.proxy().pid()?.is_none() {
            return broken("its load balancer is not running");
        }
        Ok(Health::Running)
    }

    /// Starts whatever isn't running with these settings, and leaves the rest alone.
    pub fn start(&self) -> Result<()> {
        if self.nat {
            firewall::check_nat()?;
        }
        if !self.is_saved()? {
            // Whatever still runs has lost its disk.
            self.destroy()?;
        }
        self.save()?;
        firewall::install(&self.bridge(), self.cidr, self.nat)?;
        self.connect()?;
        daemons::ensure_dns(self)?;
        daemons::ensure_proxy(self)
    }

    /// Removes the network and its machines, in whatever state they are.
    pub fn destroy(&self) -> Result<()> {
        for machine in self.machines()? {
            machine.destroy()?;
        }
        self.proxy().remove()?;
        self.dns().remove()?;
        cgroup::remove(&self.container_prefix())?;
        for link in Link::all()? {
            if link.name == self.bridge() || link.name.starts_with(&self.link_prefix()) {
                Link::delete(&link.name)?;
            }
        }
        firewall::remove(&self.bridge())?;
        system::remove_dir(&self.dir)
    }

    /// Changes the zone with `nsupdate`'s commands, such as `add www.lab.test 5 A 10.77.0.9`, one to a line.
    pub fn update_dns(&self, commands: &str) -> Result<()> {
        let script = format!("server {}\nzone {}\n{}\nsend\n", self.gateway(), self.domain, commands.trim());
        system::feed(self.dns().exec("nsupdate").args(["-k", "/mnt/key"]), &script).map(drop)
    }

    /// Kills BIND and HAProxy and removes the bridge, as a reboot would. The zone stays.
    pub fn stop(&self) -> Result<()> {
        self.proxy().remove()?;
        self.dns().remove()?;
        Link::delete(&self.bridge())?;
        firewall::remove(&self.bridge())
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

    fn bridge_is_up(&self) -> Result<bool> {
        let bridge = self.bridge();
        Ok(Link::find(&bridge)?.is_some_and(|link| link.is_up())
            && ip(&format!("-4 -oneline address show dev {bridge}"))?.contains(&format!(" {}/", self.gateway())))
    }

    fn connect(&self) -> Result<()> {
        let (bridge, gateway) = (self.bridge(), self.gateway());
        let links = Link::all()?;
        if !links.iter().any(|link| link.name == bridge) {
            subnet::choose(Some(self.cidr), &subnet::routes(&bridge)?)?;
            ip(&format!("link add {bridge} address {} type bridge", subnet::mac(gateway)))?;
        }
        ip(&format!("address replace {gateway}/{} dev {bridge}", self.cidr.prefix_len()))?;
        ip(&format!("link set {bridge} up"))?;
        for link in links.iter().filter(|link| link.name.starts_with(&self.link_prefix())) {
            if link.master.as_ref() != Some(&bridge) {
                ip(&format!("link set {} master {bridge}", link.name))?;
            }
        }
        Ok(())
    }

    fn is_saved(&self) -> Result<bool> {
        Ok(self.dir.join("network.json").try_exists()?)
    }

    fn save(&self) -> Result<()> {
        let Network { id, dir, name, domain, cidr, nat, api_name, api_port, tsig } = self.clone();
        system::make_dir(&dir)?;
        let record = Record { id, name, domain, cidr: cidr.to_string(), nat, api_name, api_port, tsig };
        system::write_json(&dir.join("network.json"), &record)
    }
}

fn bridge_of(id: &str) -> String {
    format!("kprov{id:.10}")
}

/// The directory is removed one day, so it must be one that a lab made.
pub(super) fn check_id(id: &str, dir: &Path) -> Result<()> {
    let well_formed = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(well_formed && dir.ends_with(id), "{} is not a lab's directory for the ID {id:?}", dir.display());
    Ok(())
}
