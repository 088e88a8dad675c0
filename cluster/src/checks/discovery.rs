//! The SRV records that etcd's founders find one another by, where the configuration writes them.

use kprov_host::dns::Zone;
use kprov_kit::dns::data::fold;
use kprov_kubernetes::etcd::Cluster;

use super::units::host_of;
use crate::prelude::*;

/// The records that the configuration writes, by name.
#[derive(Default)]
struct Records {
    /// Each is one value, or a set of them.
    services: HashMap<String, Vec<Value>>,
    addresses: HashSet<String>,
    /// The domains in which it writes addresses, or could.
    domains: HashSet<String>,
    /// Some record's name is unknown, so what seems to be missing may not be.
    incomplete: bool,
}

pub fn check(review: &mut Review) {
    let mut clusters = review.planned::<Cluster>();
    clusters.retain(|etcd| !etcd.value(Cluster::DISCOVERY_SRV).is_null());
    if clusters.is_empty() {
        return;
    }
    let records = Arc::new(Records::planned(review));
    for cluster in clusters {
        let records = records.clone();
        let argument = Cluster::DISCOVERY_SRV.name;
        review.judge(cluster, argument, move |look, etcd| records.judge(look, etcd).unwrap_or_default());
    }
}

fn parent(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, rest)| rest)
}

impl Records {
    fn planned(review: &Review) -> Records {
        let mut records = Records::default();
        let zones = review.planned::<Zone>().into_iter();
        records.domains.extend(zones.filter_map(|zone| zone.object().text(Zone::NAME).map(fold)));
        for (_, claim) in review.claims.iter() {
            let Claim::Records { name, kind, values } = claim else { continue };
            match (name.as_deref().map(fold), kind.as_deref()) {
                (None, _) => records.incomplete = true,
                (Some(name), Some("SRV")) => records.services.entry(name).or_default().push(values.clone()),
                (Some(name), Some("A" | "AAAA" | "CNAME")) => {
                    records.domains.insert(parent(&name).to_owned());
                    records.addresses.insert(name);
                }
                _ => {}
            }
        }
        records
    }

    fn judge(&self, look: &Look, etcd: Planned<Cluster>) -> Option<Vec<Diagnostic>> {
        let suffix = look.at(etcd.value(Cluster::DISCOVERY_SRV_NAME));
        let members = look.at(etcd.value(Cluster::MEMBERS));
        let suffix = if suffix.is_null() { String::new() } else { format!("-{}", look.public(&suffix)?) };
        let name = fold(&format!("_etcd-server-ssl{suffix}._tcp.{}", look.public(etcd.value(Cluster::DISCOVERY_SRV))?));
        let values = look.at(&Value::tuple(self.services.get(&name)?.iter().cloned()));
        let is_hidden = |all: &Value| !all.is_wholly_known() || all.deep_marks().sensitive;
        if self.incomplete || is_hidden(&values) || is_hidden(&members) {
            return None;
        }

        let texts =
            values.items().iter().flat_map(|value| value.items().iter().chain([value])).filter_map(Value::as_str);
        let target = |text: &str| {
            let (_, _, port, target) = text.split_whitespace().collect_tuple()?;
            Some((fold(target), port.parse().ok()?))
        };
        let listed: BTreeSet<(String, u16)> = texts.filter_map(target).collect();
        let peer = |url: &str| Some((host_of(url)?, reqwest::Url::parse(url).ok()?.port_or_known_default()?));
        let peers: BTreeSet<_> = members.entries().iter().filter_map(|(_, url)| peer(url.as_str()?)).collect();

        let lacking = peers.difference(&listed).map(|(host, port)| format!("{name} lacks the member at {host}:{port}"));
        let extra =
            listed.difference(&peers).map(|(host, port)| format!("{name} lists {host}:{port}, which is no member"));
        let help = "write one SRV value for each of `members`, with its peer URL's port and host";
        let differences = lacking.chain(extra).map(|message| SRV_MEMBERS.finding(message).help(help));
        let dangling = listed.iter().filter(|(host, _)| self.lacks_address(host)).map(|(host, _)| {
            let message = format!("{name} lists {host}, which has no address record in this configuration");
            SRV_TARGET.finding(message).help("add its A record, or correct the target")
        });
        Some(differences.chain(dangling).collect())
    }

    fn lacks_address(&self, host: &str) -> bool {
        let mut domains =
            std::iter::successors(Some(parent(host)), |name| Some(parent(name))).take_while(|name| !name.is_empty());
        !self.addresses.contains(host)
            && domains.clone().any(|domain| self.domains.contains(domain))
            && !domains.any(|domain| self.addresses.contains(&format!("*.{domain}")))
    }
}
