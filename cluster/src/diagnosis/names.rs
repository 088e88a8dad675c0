//! The DNS link: what the zones hold, and what the machines that use the names are told.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kprov_contract::Observed;
use kprov_host::dns::Dns;
use kprov_host::gates::{self, Gates};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::{self, SetKey};
use kprov_lang::Value;

use super::finding::{Checked, Finding};
use super::hosts::Hosts;
use super::subject::{Entry, Subject};
use super::{etcd, listed, promptly, together};

/// The values that the records in state give each set.
type Declared = BTreeMap<SetKey, BTreeSet<String>>;

pub async fn check(subject: &Subject, hosts: &Hosts<'_>) -> Checked {
    let (mut checked, unreachable) = tokio::join!(zones(subject), hosts.unreachable());
    if !checked.faults.is_empty() {
        return checked;
    }
    let lost = subject.all_untyped("ssh_host").iter().filter(|host| unreachable.contains_key(host.text("name")));
    checked.faults.extend(together(lost.map(ssh_name)).await.into_iter().flatten());

    let can_ask =
        |item: &&Entry| item.attr("host").is_null() || !unreachable.contains_key(&*subject.host_name_untyped(item));
    let declared = &declared(subject);
    let mut looks = Vec::new();
    for cluster in subject.all_untyped("etcd_cluster") {
        let joins = subject.within_untyped("etcd_join", "cluster", cluster).into_iter().filter(can_ask);
        looks.extend(joins.map(|join| etcd_names(subject, declared, cluster, join)));
    }
    checked.absorb(together(looks).await.into_iter().collect());

    let gates = subject.all_untyped("gate_dns").iter().filter(can_ask).filter(|gate| !gate.flag("once"));
    for (gate, seen) in subject.read_untyped(Gates(subject.pool.clone()), gates).await {
        let key = set_key(gate.text("name"), gate.text("type"));
        let why = match seen {
            Ok(Observed::Failing(_, why)) => Some(why),
            Ok(_) => None,
            Err(error) => Some(format!("{error:#}")),
        };
        checked.absorb(Checked::of(1, why.map(|why| unresolved(subject, declared, gate, &key).seen(why))));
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
    for record in subject.all_untyped("dns_record").iter().chain(subject.all_untyped("aws_route53_value")) {
        let value = data::value(record.text("type"), record.text("value"));
        sets.entry(set_key(record.text("fqdn"), record.text("type"))).or_default().extend(value);
    }
    sets
}

async fn zones(subject: &Subject) -> Checked {
    let records = subject.all_untyped("dns_record").iter().filter(|record| record.created);
    let (mut checked, mut unread) = (Checked::default(), BTreeSet::new());
    for (record, seen) in subject.read_untyped(Dns::new(subject.pool.clone()), records).await {
        let (kind, name, value) = (record.text("type"), record.text("fqdn"), record.attr("value"));
        let fault = |state| {
            let cause = format!("the {kind} record of {name} {state}");
            Finding::new(record, cause, "run `kprov apply` to write the record again")
        };
        let finding = match seen {
            Ok(Observed::Gone) => Some(fault("is missing").seen(format!("the zone lacks {value}"))),
            Ok(Observed::Present(found) | Observed::Failing(found, _)) => {
                let (held, foreign) = (found.attr("value"), found.attr("foreign_values"));
                if held != value {
                    Some(fault("is wrong").seen(format!("the zone has {held} in place of {value}")))
                } else if !foreign.items().is_empty() && (record.flag("prune") || record.flag("exclusive")) {
                    Some(fault("has a value too many").seen(format!("the zone also has {foreign}")))
                } else {
                    None
                }
            }
            // The cluster needs its resolvers, which may be well though the primary can't be asked from here.
            Err(error) => {
                if unread.insert(record.text("zone")) {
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
async fn ssh_name(host: &Entry) -> Option<Finding> {
    let name = [host.attr("bastion").attr("address"), host.attr("address"), host.attr("name")];
    let name = name.into_iter().find_map(Value::as_str)?.trim_matches(['[', ']']);
    let why = promptly(async { Ok(tokio::net::lookup_host((name, 0)).await?) }).await.err()?;
    let fix = "add the record or mend this machine's resolver, or give the host an IP address to connect to";
    Some(Finding::new(host, format!("{name} does not resolve on this machine"), fix).seen(why))
}

fn unresolved(subject: &Subject, declared: &Declared, item: &Entry, key: &SetKey) -> Finding {
    let place = if item.attr("host").is_null() { "this machine".into() } else { subject.host_name_untyped(item) };
    let fix = if declared.contains_key(key) {
        format!("check /etc/resolv.conf and /etc/hosts on {place}, and its DNS server; `kprov drift` checks the zone")
    } else {
        format!("put the record right in your DNS, which kprov does not manage, or mend the resolver of {place}")
    };
    let (name, kind) = (key.name.trim_end_matches('.'), &key.kind);
    Finding::new(item, format!("the {kind} record of {name} does not resolve as it should on {place}"), fix)
}

/// The names that one etcd member finds the others by.
async fn etcd_names(subject: &Subject, declared: &Declared, cluster: &Value, join: &Entry) -> Checked {
    let Ok(host) = &subject.host_untyped(join) else { return Checked::default() };
    let peers = cluster.attr("members").entries().iter().filter_map(|(_, url)| etcd::place(url.as_str()?));
    let peers: Vec<_> = peers.filter(|(name, _)| name.parse::<IpAddr>().is_err()).collect();
    let own = etcd::place(join.text("peer_url")).map(|(name, _)| name);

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
                    format!("the resolver gives {}, not {}", listed(found), listed(wanted))
                }
                _ => return None,
            };
            Some(unresolved(subject, declared, join, &key).seen(why))
        }
    });
    let mut checked = Checked::of(peers.len(), together(addresses).await.into_iter().flatten());

    if let Some(domain) = cluster.attr("discovery_srv").as_str() {
        let suffix = cluster.attr("discovery_srv_name").as_str().map(|name| format!("-{name}")).unwrap_or_default();
        let key = set_key(&format!("_etcd-server-ssl{suffix}._tcp.{domain}"), "SRV");
        let why = promptly(gates::resolve(host, None, &key)).await.map_or_else(Some, |found| srv_fault(&peers, &found));
        checked.absorb(Checked::of(1, why.map(|why| unresolved(subject, declared, join, &key).seen(why))));
    }
    checked
}

/// How a set of SRV values differs from the members. Priorities and weights don't matter to etcd.
fn srv_fault(peers: &[(String, u16)], found: &BTreeSet<String>) -> Option<String> {
    let target = |value: &String| {
        let mut words = value.rsplit(' ');
        Some(format!("{}:{}", kprov_kit::dns::data::fold(words.next()?), words.next()?))
    };
    let found: BTreeSet<_> = found.iter().filter_map(target).collect();
    let wanted: BTreeSet<_> =
        peers.iter().map(|(name, port)| format!("{}:{port}", name.trim_end_matches('.'))).collect();
    let lacking = wanted.difference(&found).map(|member| format!("it lacks the member {member}"));
    let extra = found.difference(&wanted).map(|other| format!("it lists {other}, which is no member"));
    Some(lacking.chain(extra).collect::<Vec<_>>().join("\n")).filter(|faults| !faults.is_empty())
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
