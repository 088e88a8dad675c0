//! How many members a cluster has, and which versions run together.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use kprov_contract::{Look, Review};
use kprov_kit::version::Version;

use crate::codes::{EVEN_MEMBERS, VERSION_SKEW};

/// How many minor versions a kubelet may be behind an API server.
const KUBELET_LAG: u32 = 3;

pub fn member_counts(review: &mut Review) {
    for cluster in review.planned("etcd_cluster") {
        review.judge(cluster, "members", |look| {
            let count = look.get("members").entries().len();
            (count > 0 && count.is_multiple_of(2)).then(|| {
                let message =
                    format!("etcd has {count} members, and survives no more failures than with {}", count - 1);
                EVEN_MEMBERS
                    .finding(message)
                    .help("add or remove one, unless this is a step on the way to an odd number")
            })
        });
    }
}

pub fn version_skew(review: &mut Review) {
    let servers = Arc::new(Mutex::new(HashMap::<_, BTreeSet<u32>>::new()));
    for kind in ["kubernetes_api", "kubernetes_node"] {
        for gate in review.planned(kind) {
            let servers = servers.clone();
            review.judge(gate, "version", move |look: &Look| {
                let own = Version::parse(&look.text(look.subject.object.attr("version"))?)?.minor();
                let cluster = look.text(look.subject.related("cluster").attr("name"))?;
                let mut servers = servers.lock().expect("no holder panics");
                let minors = servers.entry(cluster).or_default();
                let (what, other, help) = if kind == "kubernetes_api" {
                    minors.insert(own);
                    let other = minors.iter().find(|other| other.abs_diff(own) > 1)?;
                    ("an API server", other, "keep API servers within one minor version of one another")
                } else {
                    let other = minors.iter().find(|other| **other < own || **other - own > KUBELET_LAG)?;
                    (
                        "a kubelet",
                        other,
                        "keep kubelets no newer than API servers, and at most three minor versions older",
                    )
                };
                Some(
                    VERSION_SKEW
                        .finding(format!("{what} of 1.{own} cannot run with an API server of 1.{other}"))
                        .help(help),
                )
            });
        }
    }
}
