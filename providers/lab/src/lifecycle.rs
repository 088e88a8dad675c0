//! Starting, checking and removing what a network consists of.

use std::path::Path;

use anyhow::Result;

use crate::network::{Network, NetworkSpec, Tsig, bridge_of};
use crate::system::{self, Link, ip};
use crate::{Health, Image, cgroup, daemons, firewall, subnet};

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

    pub fn health(&self) -> Result<Health> {
        let bridge = self.bridge();
        let broken = |why: &str| Ok(Health::Broken(why.into()));
        if !self.is_saved()? {
            let runs = Link::find(&bridge)?.is_some() || !cgroup::find(&self.container_prefix()).is_empty();
            return if runs { broken("its directory is missing") } else { Ok(Health::Gone) };
        }
        match () {
            _ if !self.bridge_is_up()? => broken("its bridge is missing or down"),
            _ if !firewall::is_installed(&bridge)? => broken("its firewall rules are missing"),
            _ if self.dns().pid()?.is_none() => broken("its DNS server is not running"),
            _ if self.proxy().pid()?.is_none() => broken("its load balancer is not running"),
            _ => Ok(Health::Running),
        }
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
}
