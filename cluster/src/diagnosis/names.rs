//! The DNS link: what the zones hold, and what the machines that use the names are told.

use kprov_host::dns::{Dns, Record};
use kprov_host::gates::{self, GateDns, Gates};
use kprov_kit::dns::data::{self, SetKey};

use super::etcd;
use super::hosts::{Hosts, failure};
use super::prelude::*;

/// The values that the records in state give each set.
type Declared = BTreeMap<SetKey, BTreeSet<String>>;

pub async fn check(subject: &Subject, hosts: &Hosts<'_>) -> Checked {
    let (mut checked, unreachable) = tokio::join!(zones(subject), hosts.unreachable());
    let lost = subject.all::<SshHost>().iter().filter(|host| unreachable.contains_key(&*host.name));
    checked.faults.extend(together(lost.map(ssh_name)).await.into_iter().flatten());

    let can_ask = |host: &Ref<SshHost>| !unreachable.contains_key(&*subject.host_name(host));
    let declared = &declared(subject);
    let mut looks = Vec::new();
    for cluster in subject.all::<EtcdCluster>() {
        let joins = subject.within(&cluster.id, |join: &Join| &join.cluster).into_iter();
        looks.extend(joins.filter(|join| can_ask(&join.host)).map(|join| etcd_names(subject, declared, cluster, join)));
    }
    checked.absorb(together(looks).await.into_iter().collect());

    let gates = subject.all::<GateDns>().iter().filter(|it| !it.once && it.gate.host.as_ref().is_none_or(can_ask));
    for (item, seen) in subject.read(Arc::new(Gates(subject.pool.clone())), gates).await {
        let (key, place) = (set_key(&item.name, &item.kind), subject.place(item.gate.host.as_ref()));
        checked.absorb(Checked::of(1, failure(&seen).map(|why| unresolved(declared, item, &place, &key).seen(why))));
    }
    let mut causes = BTreeSet::new();
    checked.faults.retain(|fault| causes.insert(fault.cause.clone()));
    checked
}

fn set_key(name: &str, kind: &str) -> SetKey {
    SetKey { name: data::name(name).unwrap_or_else(|_| name.into()), kind: kind.into() }
}

fn declared(subject: &Subject) -> Declared {
    let mut sets = Declared::new();
    for claim in subject.claims() {
        let Claim::Records { name: Some(name), kind: Some(kind), values } = claim else { continue };
        let texts = values.items().iter().chain([&values]).filter_map(Value::as_str);
        sets.entry(set_key(&name, &kind)).or_default().extend(texts.filter_map(|text| data::value(&kind, text).ok()));
    }
    sets
}

async fn zones(subject: &Subject) -> Checked {
    let (mut checked, mut unread) = (Checked::default(), BTreeSet::new());
    for (record, seen) in subject.read(Arc::new(Dns::new(subject.pool.clone())), subject.created::<Record>()).await {
        let (kind, name, value) =
            (&record.kind, record.fqdn.known().unwrap_or(&record.name), record.view().value(Record::VALUE));
        let fault = |state| {
            let cause = format!("the {kind} record of {name} {state}");
            Finding::new(record, cause, "run `kprov apply` to write the record again")
                .breaks([Piece::record(name), Piece::name(name)])
        };
        let finding = match seen {
            Ok(Observed::Gone) => Some(fault("is missing").seen(format!("the zone lacks {value}"))),
            Ok(Observed::Present(found) | Observed::Failing(found, _)) => {
                let found = found.write(record.view().whole());
                let (held, foreign) = (found.attr(Record::VALUE.name), found.attr(Record::FOREIGN_VALUES.name));
                if held != value {
                    Some(fault("is wrong").seen(format!("the zone has {held} in place of {value}")))
                } else if !foreign.items().is_empty() && (record.prune || record.exclusive) {
                    Some(fault("has a value too many").seen(format!("the zone also has {foreign}")))
                } else {
                    None
                }
            }
            // The cluster needs its resolvers, which may be well though the primary can't be asked from here.
            Err(error) => {
                if unread.insert(&*record.zone) {
                    let fix = "check the zone's server or file; until then, an apply cannot change records";
                    let warning = Finding::new(record, format!("the zone of {name} cannot be read"), fix);
                    checked.warnings.push(warning.seen(format!("{error:#}")));
                }
                continue;
            }
        };
        checked.absorb(Checked::of(1, finding));
    }
    checked
}

/// Whether a host is out of reach because this machine cannot resolve it, or its bastion.
async fn ssh_name(host: &Item<SshHost>) -> Option<Finding> {
    let name = host.bastion.as_ref().map(|bastion| &bastion.address).or(host.address.as_ref()).unwrap_or(&host.name);
    let name = name.trim_matches(['[', ']']);
    let why = promptly(async { Ok(tokio::net::lookup_host((name, 0)).await?) }).await.err()?;
    let fix = "add the record or mend this machine's resolver, or give the host an IP address to connect to";
    let finding = Finding::new(host, format!("{name} does not resolve on this machine"), fix).seen(why);
    Some(finding.unless([Piece::record(name)]).breaks([Piece::Host(host.name.clone()), Piece::record(name)]))
}

fn unresolved<R>(declared: &Declared, item: &Item<R>, place: &str, key: &SetKey) -> Finding {
    let fix = if declared.contains_key(key) {
        format!("check /etc/resolv.conf and /etc/hosts on {place}, and its DNS server; `kprov drift` checks the zone")
    } else {
        format!("put the record right in your DNS, which kprov does not manage, or mend the resolver of {place}")
    };
    let (name, kind) = (key.name.trim_end_matches('.'), &key.kind);
    Finding::new(item, format!("the {kind} record of {name} does not resolve as it should on {place}"), fix)
        .unless([Piece::record(name)])
        .breaks([Piece::name(name)])
}

/// The names that one etcd member finds the others by.
async fn etcd_names(subject: &Subject, declared: &Declared, cluster: &EtcdCluster, join: &Item<Join>) -> Checked {
    let Ok(host) = &subject.host(&join.host) else { return Checked::default() };
    let peers = cluster.members.values().filter_map(|url| etcd::place(url));
    let peers: Vec<_> = peers.filter(|(name, _)| name.parse::<IpAddr>().is_err()).collect();
    let own = etcd::place(&join.peer_url).map(|(name, _)| name);

    let addresses = peers.iter().map(|(name, _)| {
        let (key, is_own) = (set_key(name, "A"), Some(name) == own.as_ref());
        async move {
            let ipv6 = SetKey { kind: "AAAA".into(), ..key.clone() };
            let why = match (promptly(gates::resolve(host, None, &key)).await, declared.get(&key)) {
                (Err(why), _) => why,
                (Ok(found), _) if found.is_empty() => match promptly(gates::resolve(host, None, &ipv6)).await {
                    Ok(found) if !found.is_empty() => return None,
                    _ => "the resolver gives no address".to_owned(),
                },
                // A machine's own name often leads to its loopback.
                (Ok(found), Some(wanted)) if !is_own && found.is_disjoint(wanted) => {
                    format!("the resolver gives {}, not {}", found.iter().join(", "), wanted.iter().join(", "))
                }
                _ => return None,
            };
            Some(unresolved(declared, join, host.name(), &key).seen(why))
        }
    });
    let mut checked = Checked::of(peers.len(), together(addresses).await.into_iter().flatten());

    if let Some(name) = etcd::srv_name(cluster) {
        let key = set_key(&name, "SRV");
        let why = promptly(gates::resolve(host, None, &key)).await.map_or_else(Some, |found| srv_fault(&peers, &found));
        checked.absorb(Checked::of(1, why.map(|why| unresolved(declared, join, host.name(), &key).seen(why))));
    }
    checked
}

/// How a set of SRV values differs from the members. Priorities and weights don't matter to etcd.
fn srv_fault(peers: &[(String, u16)], found: &BTreeSet<String>) -> Option<String> {
    let target = |value: &String| {
        let mut words = value.rsplit(' ');
        Some(format!("{}:{}", data::fold(words.next()?), words.next()?))
    };
    let found: BTreeSet<_> = found.iter().filter_map(target).collect();
    let wanted: BTreeSet<_> =
        peers.iter().map(|(name, port)| format!("{}:{port}", name.trim_end_matches('.'))).collect();
    let lacking = wanted.difference(&found).map(|member| format!("it lacks the member {member}"));
    let extra = found.difference(&wanted).map(|other| format!("it lists {other}, which is no member"));
    Some(lacking.chain(extra).join("\n")).filter(|faults| !faults.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn srv_records_must_list_the_members_and_no_others() {
        let peers = [("a.test".to_owned(), 2380), ("b.test".to_owned(), 2380)];
        let fault = |values: [&str; 2]| srv_fault(&peers, &values.map(String::from).into());
        assert_eq!(fault(["10 5 2380 A.test.", "0 0 2380 b.test."]), None);
        assert_eq!(
            fault(["0 0 2380 a.test.", "0 0 2379 b.test."]).unwrap(),
            "it lacks the member b.test:2380\nit lists b.test:2379, which is no member"
        );
    }
}
