//! The addresses of pods and Services.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::machine::refusal;
use super::node::Node;
use crate::prelude::*;

/// The module's default `pod_cidr`.
const USUAL_PODS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 14);

pub struct Ranges {
    /// `None` if the pod network hands out addresses by itself.
    pub pods: Option<Ipv4Net>,
    pub node_prefix_length: u8,
    pub services: Ipv4Net,
}

impl Ranges {
    pub fn of(controller: &Node) -> Result<Ranges> {
        let [server, manager] = [0, 1].map(|at| &controller.control_plane[at].flags);
        let range = |flag: &str, text: &str| {
            let parsed = text.parse::<Ipv4Net>().map(|range| range.trunc());
            parsed.map_err(|_| {
                refusal(format!("--{flag} is {text}, which is not one IPv4 range"), "kprov's clusters are IPv4 only")
            })
        };
        let mask = manager.last("node-cidr-mask-size").or(manager.last("node-cidr-mask-size-ipv4"));
        Ok(Ranges {
            pods: manager.last("cluster-cidr").map(|text| range("cluster-cidr", text)).transpose()?,
            node_prefix_length: mask.unwrap_or("24").parse().context("--node-cidr-mask-size is not a prefix length")?,
            services: range(
                "service-cluster-ip-range",
                server.last("service-cluster-ip-range").unwrap_or("10.0.0.0/24"),
            )?,
        })
    }

    fn service_address(&self, number: usize) -> String {
        self.services.hosts().nth(number - 1).map(|address| address.to_string()).unwrap_or_default()
    }

    /// That of the API's own Service.
    pub fn api_address(&self) -> String {
        self.service_address(1)
    }

    /// Where kprov's kubelets send pods for DNS, unless they are told otherwise.
    pub fn usual_dns(&self) -> String {
        self.service_address(10)
    }

    /// The codes of the checks that would refuse these ranges in a new cluster. This one works with them.
    pub fn waivers(&self, nodes: &[Node]) -> Vec<&'static str> {
        let (pods, services) = (self.pods.unwrap_or(USUAL_PODS), self.services);
        let mut addresses = nodes.iter().filter_map(|node| node.address.parse::<Ipv4Addr>().ok());
        let overlaps = pods.contains(&services)
            || services.contains(&pods)
            || addresses.any(|it| pods.contains(&it) || services.contains(&it));
        let room = self.node_prefix_length.checked_sub(pods.prefix_len()).map_or(0, |bits| 1_u64 << bits.min(32));
        let is_small = room < nodes.iter().filter(|node| node.object.is_some()).count() as u64;
        [(overlaps, "range-overlap"), (is_small, "pod-range-size")]
            .into_iter()
            .filter_map(|(holds, code)| holds.then_some(code))
            .collect()
    }
}
