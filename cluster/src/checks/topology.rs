//! How many members a cluster has, and which versions run together.

use kprov_kubernetes::version::{KUBELET_LAG, Pinned, Version};

use crate::prelude::*;

pub fn member_counts(review: &mut Review) {
    for cluster in review.planned::<EtcdCluster>() {
        review.judge(cluster, EtcdCluster::MEMBERS.name, |look, cluster| {
            let count = look.at(cluster.value(EtcdCluster::MEMBERS)).entries().len();
            let message = || format!("etcd has {count} members, and survives no more failures than with {}", count - 1);
            let help = "add or remove one, unless this is a step on the way to an odd number";
            (count > 0 && count.is_multiple_of(2)).then(|| EVEN_MEMBERS.finding(message()).help(help))
        });
    }
}

pub fn version_skew(review: &mut Review) {
    let servers = Arc::default();
    skew(review, &servers, ApiGate::CLUSTER, "an API server", |minors, own| {
        minors.insert(own);
        let other = minors.iter().find(|other| other.abs_diff(own) > 1)?;
        Some((*other, "keep API servers within one minor version of one another"))
    });
    skew(review, &servers, NodeGate::CLUSTER, "a kubelet", |minors, own| {
        let other = minors.iter().find(|other| **other < own || **other - own > KUBELET_LAG)?;
        Some((*other, "keep kubelets no newer than API servers, and at most three minor versions older"))
    });
}

/// Given the minor versions of its cluster's API servers and its own, one that it cannot run with, and the remedy.
type Rival = fn(&mut BTreeSet<u32>, u32) -> Option<(u32, &'static str)>;

fn skew<R: Typed + Includes<Pinned>>(
    review: &mut Review,
    servers: &Arc<Mutex<HashMap<Str, BTreeSet<u32>>>>,
    cluster: Field<R, Ref<Cluster>>,
    what: &'static str,
    rival: Rival,
) {
    for gate in review.planned::<R>() {
        let servers = servers.clone();
        review.judge(gate, Pinned::VERSION.name, move |look, gate| {
            let own = Version::parse(&look.text(gate.value(Pinned::VERSION))?)?.minor();
            let cluster = look.text(gate.related(cluster).value(Cluster::NAME))?;
            let (other, help) = rival(servers.lock().entry(cluster).or_default(), own)?;
            let message = format!("{what} of 1.{own} cannot run with an API server of 1.{other}");
            Some(VERSION_SKEW.finding(message).help(help))
        });
    }
}
