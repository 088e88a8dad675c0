//! What a cluster lets in, and from where.

use kprov_state::InstanceKey;

use super::nodes::{Nodes, cell, firewall};
use crate::prelude::*;

pub struct Opening {
    pub ports: String,
    pub to: String,
    pub from: String,
    /// Whether it is there before the plan, and after it.
    pub open: [bool; 2],
}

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
                let listed = settings.attr("PORTS").clone().marked(settings.marks());
                let listed = if listed.marks().sensitive {
                    vec![cell(&listed)]
                } else {
                    cell(&listed).split(' ').map(String::from).collect()
                };
                for port in listed.into_iter().chain(["22/tcp".into()]) {
                    let number = port.split(['-', '/']).next().and_then(|it| it.parse::<u16>().ok());
                    ports.entry((number, port)).or_default()[time].insert(node);
                }
            } else if let InstanceKey::Name(key) = &address.key
                && change.unit.is_none()
                && let Some(Claim::Ingress { protocol, ports, range }) = plan.claims(at, side).pop()
                && !range.is_null()
            {
                let number = ports[0].as_i64().filter(|port| *port > 0);
                let ports = match (number, ports.map(|port| cell(&port))) {
                    (None, _) => "all traffic".into(),
                    (_, [first, last]) if first == last => with_use(format!("{first}/{}", cell(&protocol))),
                    (_, [first, last]) => with_use(format!("{first}-{last}/{}", cell(&protocol))),
                };
                let to = members(key.split('/').next().unwrap_or_default());
                rules.entry((number.is_none(), number, ports, to, cell(&range))).or_default()[time] = true;
            }
        }
    }
    if !rules.is_empty() {
        return rules.into_iter().map(|((.., ports, to, from), open)| Opening { ports, to, from, open }).collect();
    }

    let mut alike: Vec<((BTreeSet<usize>, [bool; 2]), Vec<String>)> = Vec::new();
    for ((_, port), [before, after]) in ports {
        let parts = [(&after - &before, [false, true]), (&before - &after, [true, false])];
        for part in parts.into_iter().filter(|(members, _)| !members.is_empty()) {
            match alike.iter_mut().find(|(other, _)| *other == part) {
                Some((_, ports)) => ports.push(port.clone()),
                None => alike.push((part, vec![port.clone()])),
            }
        }
    }
    let opening = |((members, open), ports): ((BTreeSet<usize>, _), Vec<String>)| {
        let by_use = ports.chunk_by(|one, next| use_of(one).is_some() && use_of(one) == use_of(next));
        let named =
            |ports: &[String]| ports.join(", ") + &use_of(&ports[0]).map(|it| format!(" ({it})")).unwrap_or_default();
        let ports = by_use.map(named).collect::<Vec<_>>().join(", ");
        Opening { ports, to: nodes.list(members), from: "any network that reaches the node".into(), open }
    };
    alike.into_iter().map(opening).collect()
}

fn use_of(port: &str) -> Option<&'static str> {
    USES.iter().find(|(known, _)| *known == port).map(|(_, name)| *name)
}

fn with_use(port: String) -> String {
    use_of(&port).map_or(port.clone(), |name| format!("{port} ({name})"))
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
