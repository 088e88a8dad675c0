//! What a cluster lets in, and from where.

use kprov_state::InstanceKey;

use super::node::{cell, firewall};
use super::nodes::Nodes;
use crate::prelude::*;

#[derive(PartialEq)]
pub struct Opening {
    pub ports: String,
    pub to: String,
    pub from: String,
    /// Whether it is there before the plan, and after it.
    pub open: [bool; 2],
}

const ANYWHERE: &str = "any network that reaches the node";
const ALL: &str = "all traffic";
const USES: [(&str, &str); 9] = [
    ("22/tcp", "SSH"),
    ("2379/tcp", "etcd"),
    ("2380/tcp", "etcd"),
    ("6443/tcp", "API"),
    ("8472/udp", "flannel"),
    ("10250/tcp", "kubelet"),
    ("10256/tcp", "kube-proxy"),
    ("30000-32767/tcp", "NodePorts"),
    ("30000-32767/udp", "NodePorts"),
];

/// The rules of a platform that filters traffic, or else the changes to what the nodes themselves accept.
pub fn of(plan: &Plan, own: &[usize], nodes: &Nodes) -> Vec<Opening> {
    let mut rules = BTreeMap::<_, [bool; 2]>::new();
    let mut ports = BTreeMap::<_, [BTreeSet<usize>; 2]>::new();
    for &at in own {
        let (change, address) = (&plan.changes[at], &plan.changes[at].object.address);
        for (time, side) in [&change.before, &change.after].into_iter().enumerate() {
            let Some(side) = side else { continue };
            if let Some((settings, node)) = firewall(change, side).zip(nodes.owner(address)) {
                let words = |name: &str| match settings.attr(name).clone().marked(settings.marks()) {
                    hidden if hidden.marks().sensitive || hidden.is_unknown() => vec![cell(&hidden)],
                    listed => cell(&listed).split_whitespace().map(String::from).collect(),
                };
                // A host that was there already has its own say about SSH.
                let ssh = (!nodes[node].traits[time].size.is_empty()).then(|| "22/tcp".into());
                let open = words("PORTS").into_iter().chain(ssh).map(|port| (ANYWHERE.into(), port));
                let trusted = Some(words("TRUSTED").join(" and ")).filter(|ranges| !ranges.is_empty());
                for (from, port) in
                    open.chain(trusted.map(|ranges| (format!("its pods and Services, {ranges}"), ALL.into())))
                {
                    let number = port.split(['-', '/']).next().and_then(|it| it.parse::<u16>().ok());
                    ports.entry((from, number, port)).or_default()[time].insert(node);
                }
            } else if let InstanceKey::Name(key) = &address.key
                && change.unit.is_none()
                && let Some(Claim::Ingress { protocol, ports, range }) = plan.claims(at, side).pop()
                && !range.is_null()
            {
                let number = ports[0].as_i64().filter(|port| *port > 0);
                let ports = match (number, ports.map(|port| cell(&port))) {
                    (None, _) => ALL.into(),
                    (_, [first, last]) if first == last => with_use(&format!("{first}/{}", cell(&protocol))),
                    (_, [first, last]) => with_use(&format!("{first}-{last}/{}", cell(&protocol))),
                };
                let to = members(key.split('/').next().unwrap_or_default());
                rules.entry((number.is_none(), number, ports, to, cell(&range))).or_default()[time] = true;
            }
        }
    }
    if !rules.is_empty() {
        return rules.into_iter().map(|((.., ports, to, from), open)| Opening { ports, to, from, open }).collect();
    }

    let mut alike: Vec<(Opening, Vec<String>)> = Vec::new();
    for ((from, _, port), [before, after]) in ports {
        let parts = [(&after - &before, [false, true]), (&before - &after, [true, false])];
        for (members, open) in parts.into_iter().filter(|(members, _)| !members.is_empty()) {
            let opening = Opening { ports: String::new(), to: nodes.list(members), from: from.clone(), open };
            match alike.iter_mut().find(|(other, _)| *other == opening) {
                Some((_, ports)) => ports.push(port.clone()),
                None => alike.push((opening, vec![port.clone()])),
            }
        }
    }
    let with_ports = |(opening, ports): (Opening, Vec<String>)| {
        let by_use = ports.chunk_by(|one, next| use_of(one).is_some() && use_of(one) == use_of(next));
        Opening { ports: by_use.map(|ports| with_use(&ports.join(", "))).join(", "), ..opening }
    };
    alike.into_iter().map(with_ports).collect()
}

fn use_of(port: &str) -> Option<&'static str> {
    USES.iter().find(|(known, _)| *known == port).map(|(_, name)| *name)
}

/// Ports that have the same use, and that use.
fn with_use(ports: &str) -> String {
    ports.split(',').next().and_then(use_of).map_or(ports.into(), |name| format!("{ports} ({name})"))
}

/// The members of one of a built-in module's security groups.
fn members(group: &str) -> String {
    match group {
        "node" => "every node".into(),
        "kubelet" => "controllers and workers".into(),
        "controller" => "the controllers".into(),
        _ => group.strip_suffix("-api").map_or(format!("the {group}"), |side| format!("the {side} load balancer")),
    }
}
