//! Finds every node, starting from one controller, and refuses a cluster whose shape kprov cannot keep.

use futures::{StreamExt, TryStreamExt, stream};
use kprov_ssh::KnownHosts;
use serde_json::Value as Json;

use super::access::{Access, Login};
use super::api::{API_PORT, Api};
use super::machine::{CONTROL_PLANE, MEND_FIRST, Machine, refusal};
use super::node::Node;
use super::program::{Program, items, text};
use crate::prelude::*;

const AT_ONCE: usize = 32;

pub struct Census<'a> {
    access: &'a Access,
    pool: Arc<Pool>,
    known: KnownHosts,
}

impl<'a> Census<'a> {
    pub fn new(access: &'a Access) -> Result<Census<'a>> {
        Ok(Census { access, pool: Pool::new(), known: KnownHosts::load()? })
    }

    async fn visit(&self, login: &Login) -> Result<Machine> {
        Machine::survey(self.access.connect(&self.pool, &self.known, login).await?).await
    }

    /// The controller that was named, and its API server.
    pub async fn first(&self) -> Result<(Machine, Program)> {
        let remedy = "check the controller's [USER@]HOST[:PORT], and give its key with -key unless your agent has it";
        let machine = self
            .visit(&self.access.controller)
            .await
            .map_err(|error| unless_explained(error, "the controller", remedy))?;
        let Some(server) = machine.static_pod("kube-apiserver") else {
            let why = if machine.kubelet.is_some() {
                "its kubelet has no static pod kube-apiserver"
            } else {
                "kubelet.service does not run there"
            };
            bail!(refusal(
                format!("{machine} is not a controller of a kubeadm cluster: {why}"),
                "name a node with the role control-plane"
            ));
        };
        if let Some(port) = server.flags.last("secure-port").filter(|port| *port != API_PORT.to_string()) {
            bail!(refusal(
                format!("the API server on {machine} listens on port {port}"),
                format!("kprov's listen on {API_PORT}; move it there first")
            ));
        }
        Ok((machine, server))
    }

    pub async fn visit_node(&self, first: &Machine, name: &str, address: &str) -> Result<Machine> {
        let is_given = [name, address].iter().any(|it| self.access.others.contains_key(*it));
        let login = if first.has_address(address) && !is_given {
            self.access.controller.clone()
        } else {
            self.access.login_of(name, address)
        };
        let remedy = format!(
            "the takeover needs SSH to every node; if it is behind another host pass -bastion, and if it has another login pass -node {name}=USER@HOST:PORT"
        );
        let machine = self.visit(&login).await.map_err(|error| unless_explained(error, name, &remedy))?;
        ensure!(
            machine.has_address(address),
            refusal(format!("{machine} is not {name}: it lacks the address {address}"), remedy)
        );
        Ok(machine)
    }

    /// The nodes that Kubernetes has.
    pub async fn nodes(&self, first: &Machine, api: &Api) -> Result<Vec<Node>> {
        let list = api.get("/api/v1/nodes").await?;
        let addresses: Vec<_> = items(&list["items"]).iter().map(address_of).try_collect()?;
        if let Some(shared) = addresses.iter().duplicates().next() {
            bail!(refusal(
                format!("several nodes have the address {shared}"),
                "give each kubelet its own with --node-ip"
            ));
        }
        let visits = items(&list["items"]).iter().zip(addresses).map(async |(object, address)| {
            let name = text(&object["metadata"]["name"]);
            let machine = self.visit_node(first, name, &address).await?;
            ensure!(machine.kubelet.is_some(), refusal(format!("kubelet.service does not run on {name}"), MEND_FIRST));
            let runtime = text(&object["status"]["nodeInfo"]["containerRuntimeVersion"]);
            if !runtime.starts_with("containerd:") || machine.fact("containerd").is_empty() {
                bail!(refusal(
                    format!("{name} runs its pods with {runtime}, and not with containerd.service"),
                    "move it to containerd first"
                ));
            }
            let control_plane = control_plane(&machine, name, &address)?;
            Ok(Node { key: String::new(), address, machine, object: Some(object.clone()), member: None, control_plane })
        });
        stream::iter(visits.collect_vec()).buffered(AT_ONCE).try_collect().await
    }

    /// Fails if a login was given for a node that is not there.
    pub fn check_logins(&self, nodes: &[Node]) -> Result<()> {
        let is_used = |name: &&String| {
            nodes.iter().any(|node| {
                node.name() == Some(name) || node.address == **name || node.machine.fact("hostname") == *name
            })
        };
        match self.access.others.keys().find(|name| !is_used(name)) {
            Some(name) => bail!(refusal(
                format!("-node names {name}, which the cluster does not have"),
                "use a node's name or address, as `kubectl get nodes -o wide` shows them"
            )),
            None => Ok(()),
        }
    }
}

fn unless_explained(error: anyhow::Error, what: &str, remedy: &str) -> anyhow::Error {
    if error.is::<Diagnostic>() { error } else { refusal(format!("cannot read {what}: {error:#}"), remedy) }
}

fn address_of(node: &Json) -> Result<String> {
    let (name, status) = (text(&node["metadata"]["name"]), &node["status"]);
    let ready = items(&status["conditions"]).iter().find(|condition| condition["type"] == "Ready");
    if let Some(why) = ready.map_or(Some(""), |ready| (ready["status"] != "True").then(|| text(&ready["message"]))) {
        bail!(refusal(format!("node {name} is not Ready: {why}"), MEND_FIRST));
    }
    let system = text(&status["nodeInfo"]["operatingSystem"]);
    ensure!(system == "linux", refusal(format!("node {name} runs {system}"), "kprov manages only Linux nodes"));
    let internal =
        items(&status["addresses"]).iter().filter(|it| it["type"] == "InternalIP").map(|it| text(&it["address"]));
    match internal.collect_vec()[..] {
        [address, ..] if !address.contains(':') => Ok(address.to_owned()),
        _ => bail!(refusal(
            format!("node {name} has no IPv4 address as its first InternalIP"),
            "kprov's clusters are IPv4 only"
        )),
    }
}

fn control_plane(machine: &Machine, name: &str, address: &str) -> Result<Vec<Program>> {
    let programs = CONTROL_PLANE.iter().filter_map(|program| machine.static_pod(program)).collect_vec();
    if let Some(lacking) = CONTROL_PLANE.iter().find(|it| !programs.is_empty() && machine.static_pod(it).is_none()) {
        bail!(refusal(format!("the controller {name} has no static pod {lacking}"), MEND_FIRST));
    }
    let advertised = programs.first().and_then(|server| server.flags.last("advertise-address"));
    if let Some(other) = advertised.filter(|advertised| *advertised != address) {
        let problem = format!("the API server on {name} has the address {other}, and its kubelet has {address}");
        bail!(refusal(problem, format!("a node of kprov's has one address; give the kubelet --node-ip={other}")));
    }
    Ok(programs)
}
