//! Names and addresses that two machines share, or that others cannot resolve.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use kprov_contract::{Code, Look, Review};
use kprov_kit::attrs::Attrs;
use kprov_kit::mac::normalize_mac;
use kprov_lang::{Diagnostic, Value};

use super::{flags, host_of, public};
use crate::codes::{BARE_NAME, DUPLICATE_ADDRESS, DUPLICATE_MAC, DUPLICATE_NAME};

/// The arguments that no two resources may share, within their `cluster` if they have one.
const UNIQUE: [(&str, &str, Code, &str); 6] = [
    ("metal_machine", "mac", DUPLICATE_MAC, "MAC address"),
    ("vsphere_virtual_machine", "network_interface", DUPLICATE_MAC, "MAC address"),
    ("metal_machine", "address", DUPLICATE_ADDRESS, "address"),
    ("etcd_join", "peer_url", DUPLICATE_ADDRESS, "peer URL"),
    ("etcd_join", "name", DUPLICATE_NAME, "member name"),
    ("kubernetes_node", "name", DUPLICATE_NAME, "node name"),
];

/// The flags whose URLs are handed to other machines, or to pods.
const PUBLISHED: [&str; 3] = ["advertise-client-urls", "initial-advertise-peer-urls", "oidc-issuer-url"];

pub fn duplicates(review: &mut Review) {
    let owners = Arc::new(Mutex::new(HashMap::new()));
    for (kind, argument, code, noun) in UNIQUE {
        for resource in review.planned(kind) {
            let owners = owners.clone();
            review.judge(resource, argument, move |look: &Look| {
                let cluster = look.at(look.subject.related("cluster").attr("name"));
                let (own, mut owners) = (&look.subject.change.object, owners.lock().expect("no holder panics"));
                claims(look, argument).into_iter().filter(|_| !cluster.is_unknown()).find_map(|claim| {
                    let text = claim.as_str()?;
                    let text = normalize_mac(text).unwrap_or_else(|_| text.to_lowercase());
                    let key = (noun, cluster.as_str().map(str::to_owned), text);
                    let first = owners.entry(key).or_insert_with(|| own.clone());
                    let finding = || code.finding(format!("its {noun}, {claim}, is also that of {first}"));
                    (first != own).then(|| finding().help("give each its own"))
                })
            });
        }
    }
}

fn claims(look: &Look, argument: &str) -> Vec<Value> {
    let written = look.subject.object.attr(argument);
    if !written.has_items() {
        return vec![look.at(written)];
    }
    let fixed = written.items().iter().filter(|interface| interface.flag("use_static_mac"));
    fixed.map(|interface| look.at(interface.attr("mac_address"))).collect()
}

pub fn bare_names(review: &mut Review) {
    for (kind, argument) in [("kubernetes_cluster", "endpoint"), ("etcd_join", "peer_url")] {
        for resource in review.planned(kind) {
            review.judge(resource, argument, move |look| bare_name(public(&look.get(argument))?));
        }
    }
    for service in review.planned("host_service") {
        review.judge(service, "unit", |look| {
            let flags = flags(look);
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
