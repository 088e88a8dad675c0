//! The pod and Service ranges in units' flags.

use ipnet::IpNet;
use kprov_kit::unit_file::Flags;

use super::units::{flags, host_name};
use crate::prelude::*;

const PODS: &str = "cluster-cidr";
const SERVICES: &str = "service-cluster-ip-range";

pub fn check(review: &mut Review) {
    let mut sizes: HashMap<_, usize> = HashMap::new();
    for node in review.planned::<NodeGate>() {
        *sizes.entry(node.related(NodeGate::CLUSTER).text(Cluster::NAME)).or_default() += 1;
    }
    let size = |api: Planned<ApiGate>| sizes.get(&api.related(ApiGate::CLUSTER).text(Cluster::NAME)).copied();
    let controllers = review.planned().into_iter().filter_map(|api| Some((host_name(api, ApiGate::HOST), size(api)?)));
    let controllers: HashMap<_, _> = controllers.collect();
    for service in review.planned::<HostService>() {
        let nodes = controllers.get(&host_name(service, OnHost::HOST)).copied().unwrap_or(0);
        review.judge(service, Inputs::UNIT.name, move |look, service| {
            let flags = flags(look, service);
            overlap(look, service, &flags).into_iter().chain(shortage(&flags, nodes))
        });
    }
}

fn ranges(flags: &Flags, flag: &str) -> Vec<IpNet> {
    flags.list(flag).filter_map(|range| range.parse().ok()).collect()
}

fn overlap(look: &Look, service: Planned<HostService>, flags: &Flags) -> Option<Diagnostic> {
    let (pods, services) = (ranges(flags, PODS), ranges(flags, SERVICES));
    let found = |message| RANGE_OVERLAP.finding(message).help("give pods, Services and nodes ranges that are apart");
    for pods in &pods {
        if let Some(services) = services.iter().find(|services| pods.contains(*services) || services.contains(pods)) {
            return Some(found(format!("the pod range {pods} overlaps the Service range {services}")));
        }
    }
    let mut all = pods.iter().map(|range| ("pod", range)).chain(services.iter().map(|range| ("Service", range)));
    all.find_map(|(what, range)| {
        let host = look.public(service.related(OnHost::HOST).value(SshHost::ADDRESS));
        let addresses = flags.list("node-ip").chain(flags.list("advertise-address")).chain(host.as_deref());
        let inside =
            addresses.filter_map(|text| text.parse::<IpAddr>().ok()).find(|address| range.contains(address))?;
        Some(found(format!("the {what} range {range} holds the node's own address, {inside}")))
    })
}

/// Whether a controller manager has too few ranges to hand out.
fn shortage(flags: &Flags, nodes: usize) -> Option<Diagnostic> {
    flags.get("allocate-node-cidrs").filter(|allocates| *allocates != "false")?;
    let pods = ranges(flags, PODS).into_iter().find(|range| range.addr().is_ipv4())?;
    let length = flags.get("node-cidr-mask-size-ipv4").or(flags.get("node-cidr-mask-size")).unwrap_or("24");
    let length = length.parse::<u8>().ok().filter(|length| *length <= 32)?;
    let room = length.checked_sub(pods.prefix_len()).map_or(0, |bits| 1u64 << bits);
    (room < nodes as u64).then(|| {
        let message =
            format!("the pod range {pods} has room for {room} nodes with a /{length} each, but there are {nodes}");
        POD_RANGE_SIZE.finding(message).help("widen --cluster-cidr, or raise --node-cidr-mask-size")
    })
}
