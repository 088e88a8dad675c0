//! Names and addresses that two machines share, or that others cannot resolve.

use kprov_contract::{Argument, Code};
use kprov_kit::mac::normalize_mac;

use super::units::{flags, host_of};
use crate::prelude::*;

/// The flags whose URLs are handed to other machines, or to pods.
const PUBLISHED: [&str; 3] = ["advertise-client-urls", "initial-advertise-peer-urls", "oidc-issuer-url"];

/// The arguments that no two resources may share, within their cluster if they have one.
pub fn duplicates(review: &mut Review) {
    let (owners, claims) = (Arc::new(Mutex::new(HashMap::new())), review.claims.clone());
    let (joins, nodes) = (review.planned::<Join>(), review.planned::<NodeGate>());
    let mut unique = |resource: Planned, argument: Argument, cluster: &Value, code: Code, noun: &'static str| {
        let (owners, cluster) = (owners.clone(), cluster.clone());
        review.judge(resource, argument.name, move |look, resource| {
            let (cluster, claim) = (look.at(&cluster), look.at(&argument.value));
            let text = claim.as_str().filter(|_| !cluster.is_unknown())?;
            let text = normalize_mac(text).unwrap_or_else(|_| text.to_lowercase());
            let (own, mut owners) = (&resource.change.object, owners.lock());
            let first = owners.entry((noun, cluster.as_str().map(str::to_owned), text)).or_insert_with(|| own.clone());
            let finding = || code.finding(format!("its {noun}, {claim}, is also that of {first}"));
            (first != own).then(|| finding().help("give each its own"))
        });
    };
    for (machine, claim) in claims.iter().cloned() {
        match claim {
            Claim::Mac(mac) => unique(machine, mac, &Value::null(), DUPLICATE_MAC, "MAC address"),
            Claim::Address(address) => unique(machine, address, &Value::null(), DUPLICATE_ADDRESS, "address"),
            _ => {}
        }
    }
    for join in joins {
        let cluster = join.related(Join::CLUSTER).value(EtcdCluster::NAME);
        unique(join.any(), join.object().argument(Join::PEER_URL), cluster, DUPLICATE_ADDRESS, "peer URL");
        unique(join.any(), join.object().argument(Join::NAME), cluster, DUPLICATE_NAME, "member name");
    }
    for node in nodes {
        let cluster = node.related(NodeGate::CLUSTER).value(Cluster::NAME);
        unique(node.any(), node.object().argument(NodeGate::NAME), cluster, DUPLICATE_NAME, "node name");
    }
}

pub fn bare_names(review: &mut Review) {
    fn check<R: Typed>(review: &mut Review, url: Field<R, String>) {
        for resource in review.planned::<R>() {
            review.judge(resource, url.name, move |look, resource| bare_name(&look.public(resource.value(url))?));
        }
    }
    check(review, Cluster::ENDPOINT);
    check(review, Join::PEER_URL);
    for service in review.planned::<HostService>() {
        review.judge(service, Inputs::UNIT.name, |look, service| {
            let flags = flags(look, service);
            PUBLISHED.iter().flat_map(|flag| flags.list(flag)).filter_map(bare_name).collect::<Vec<_>>()
        });
    }
}

fn bare_name(url: &str) -> Option<Diagnostic> {
    let host =
        host_of(url).filter(|host| !host.contains('.') && host != "localhost" && host.parse::<IpAddr>().is_err())?;
    let message = format!("the endpoint {host} is not fully qualified, so pods and other machines may not resolve it");
    Some(BARE_NAME.finding(message).help(format!("write its whole name, such as {host}.example.com, or its address")))
}
