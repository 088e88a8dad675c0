//! Real traffic from a node's pod network to Services on other nodes.
//!
//! The Services are two that every cluster has: cluster DNS and the API. So a look writes nothing to the
//! cluster, and costs each node the same whatever their number.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail, ensure};
use itertools::Itertools;
use kprov_ssh::{Host, quote};
use serde_json::Value as Json;

use crate::kubernetes::client::{Api, escape};
use crate::kubernetes::replies::{EndpointSlice, Phase, Pod, Service};
use crate::kubernetes::resources::HealthGate;

const SERVICES: &str = "/api/v1/namespaces/kube-system/services";
const API_SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";
const DNS_ENDPOINTS: &str = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices\
                             ?labelSelector=kubernetes.io%2Fservice-name%3D";
/// With two endpoints, the chance that none of this many queries goes to a given one is 1 in 65,536.
const ROUNDS: usize = 16;
const MOST_PODS: usize = 3;

/// A DNS pod that is ready.
pub struct Endpoint {
    pub address: String,
    pub node: String,
}

/// What the API says of cluster DNS. A Service that is missing has no address.
pub struct ClusterDns {
    /// The Service's: `kube-dns`, or `coredns` as Kubespray has it.
    pub name: &'static str,
    pub address: Option<String>,
    /// That of the API's Service, which every cluster's DNS must know.
    pub api_address: Option<String>,
    pub pods: Vec<Endpoint>,
}

impl ClusterDns {
    pub const NAMES: [&str; 2] = ["kube-dns", "coredns"];

    pub async fn find(api: &Api<'_>) -> Result<ClusterDns> {
        let [usual, other] = ClusterDns::NAMES;
        let found = ClusterDns::named(api, usual).await?;
        if found.address.is_some() {
            return Ok(found);
        }
        Ok(Some(ClusterDns::named(api, other).await?).filter(|it| it.address.is_some()).unwrap_or(found))
    }

    async fn named(api: &Api<'_>, name: &'static str) -> Result<ClusterDns> {
        let (service, endpoints) = (format!("{SERVICES}/{name}"), format!("{DNS_ENDPOINTS}{name}"));
        let (dns, own, slices) = tokio::try_join!(api.get(&service), api.get(API_SERVICE), api.list(&endpoints))?;
        let [address, api_address] = [dns, own].map(|service: Option<Service>| Some(service?.spec.cluster_ip));
        let all = slices.into_iter().flat_map(|slice: EndpointSlice| slice.endpoints);
        let ready = all.filter(|endpoint| endpoint.conditions.ready != Some(false));
        let pods = ready.filter_map(|it| Some(Endpoint { address: it.addresses.first()?.clone(), node: it.node_name }));
        Ok(ClusterDns { name, address, api_address, pods: pods.collect() })
    }
}

/// What every node must reach. It is read from the API once for them all.
pub struct Targets<'a> {
    gate: &'a HealthGate,
    /// The DNS server that pods are given.
    resolver: &'a str,
    /// The name and the address of its Service.
    name: &'static str,
    dns: String,
    api: String,
    pods: Vec<Endpoint>,
    /// The addresses of the pods that `probe_pods` selects, by node.
    probes: HashMap<String, String>,
}

impl<'a> Targets<'a> {
    /// `None` if the gate sends no traffic.
    pub async fn find(api: &Api<'_>, gate: &'a HealthGate) -> Result<Option<Targets<'a>>> {
        let Some(resolver) = &gate.dns_address else { return Ok(None) };
        let ClusterDns { name, address, api_address, pods } = ClusterDns::find(api).await?;
        let dns = address.context("the Service kube-system/kube-dns is missing")?;
        let own = api_address.context("the Service default/kubernetes is missing")?;
        ensure!(!pods.is_empty(), "cluster DNS has no ready pod");
        let mut probes = Vec::<Pod>::new();
        if let Some(label) = &gate.probe_pods {
            probes = api.list(&format!("/api/v1/namespaces/kube-system/pods?labelSelector={}", escape(label))).await?;
        }
        probes.retain(|pod| pod.status.phase == Phase::Running);
        let probes = probes.into_iter().map(|pod| (pod.spec.node_name, pod.status.pod_ip)).collect();
        Ok(Some(Targets { gate, resolver, name, dns, api: own, pods, probes }))
    }

    /// The steps go from the pod network up, so the first that fails names the layer at fault.
    pub async fn reach_from(&self, host: &Host, node: &str) -> Result<()> {
        let (domain, resolver) = (&self.gate.cluster_domain, self.resolver);
        let (dns_name, api_name) =
            (format!("{}.kube-system.svc.{domain}", self.name), format!("kubernetes.default.svc.{domain}"));
        let ask = |server: &str, options, times, name: &str, answer: &str| {
            ("ask", [server, options, &format!("{times}"), &format!("{name}."), answer].map(quote).join(" "))
        };
        let connect = |address: &str, port: u16| ("connect", format!("{} {port}", quote(address)));

        let mut steps = Vec::new();
        for Endpoint { address, node } in self.pods.iter().sorted_by_key(|pod| pod.node == node).take(MOST_PODS) {
            let pod = format!("the DNS pod {address} on {node}");
            let routes = "check routes and firewalls on both nodes";
            let silent = |protocol| format!("get no answer from {pod} over {protocol}; {routes}");
            let config = "check the ConfigMap coredns, a change to which takes up to two minutes to load";
            let wrong = format!("reach {pod}, which does not resolve {dns_name}; {config}");
            steps.push((connect(address, 53), silent("TCP")));
            steps.push((ask(address, "use-vc", 1, &dns_name, &self.dns), wrong));
            steps.push((ask(address, "", 1, &dns_name, &self.dns), silent("UDP")));
        }
        let proxy = "check the firewall, and if rules were flushed there, restart kube-proxy or what replaces it";
        let why = format!("cannot resolve {dns_name} at {resolver}, though the DNS pods answer; {proxy}");
        steps.push((ask(resolver, "", 1, &dns_name, &self.dns), why));
        for (protocol, options) in [("UDP", ""), ("TCP", "use-vc")] {
            let why = format!("do not always reach the Service {dns_name} over {protocol}; {proxy}");
            steps.push((ask(&self.dns, options, ROUNDS, &api_name, &self.api), why));
        }
        // A node that runs all the DNS pods has had no other to talk to.
        if self.pods.iter().all(|pod| pod.node == node) {
            steps.push((connect(&self.api, 443), format!("cannot connect to the Service {api_name}; {proxy}")));
        }

        let calls = steps.iter().enumerate().map(|(at, ((function, words), _))| format!("{function} {at} {words}\n"));
        let entry = self.entry(host, node).await?;
        let script = format!("{}\n{entry}\n{}echo reached", include_str!("probe.sh"), calls.collect::<String>());
        let output = host.run(&script).await?;
        let said = output.stdout.trim();
        if let Some(why) = said.strip_prefix("join") {
            bail!("a pod cannot join its network: {}", why.split_whitespace().join(" "));
        }
        match said.parse().ok().and_then(|at: usize| steps.get(at)) {
            _ if said == "reached" && self.gate.from_hosts != Some(true) => Ok(()),
            _ if said == "reached" => host
                .dialer()
                .connect(&self.api, 443)
                .await
                .map(drop)
                .with_context(|| format!("its host cannot connect to the Service {api_name}; {proxy}")),
            Some((_, why)) if output.stderr.trim().is_empty() => bail!("its pods {why}"),
            _ => bail!("the traffic check cannot run there: {}", output.stderr.trim()),
        }
    }

    /// The lines that put the script on the pod network.
    async fn entry(&self, host: &Host, node: &str) -> Result<String> {
        let Some(path) = &self.gate.cni_config else {
            let label = self.gate.probe_pods.as_ref().context("set `cni_config` or `probe_pods`")?;
            let address = self.probes.get(node).with_context(|| format!("it runs no pod with the label {label}"))?;
            return Ok(format!("borrow {}", quote(address)));
        };
        let list: Json = serde_json::from_str(&host.check(&format!("cat {}", quote(path))).await?).unwrap_or_default();
        // The first plugin makes the interface. Those after it only add to what it made.
        let mut config = list["plugins"][0].as_object().with_context(|| format!("{path} lists no CNI plugin"))?.clone();
        config.extend(["name", "cniVersion"].map(|key| (key.to_owned(), list[key].clone())));
        let plugin = format!("{}/{}", self.gate.cni_directory, list["plugins"][0]["type"].as_str().unwrap_or(""));
        Ok(format!("plugin={} config={}\njoin", quote(&plugin), quote(&Json::from(config).to_string())))
    }
}
