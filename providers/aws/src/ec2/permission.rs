//! Security group rules, however they are written, as single permissions: one port range and one peer.

use aws_sdk_ec2::types::{IpPermission, IpRange, Ipv6Range, PrefixListId, SecurityGroup, UserIdGroupPair};

use crate::prelude::*;

const WITH_PORTS: [&str; 4] = ["tcp", "udp", "icmp", "icmpv6"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub egress: bool,
    pub protocol: String,
    /// `None` where the protocol has no ports.
    pub ports: Option<(i32, i32)>,
    /// An address range, a security group or a prefix list.
    pub peer: String,
}

/// Each with its description.
pub type Permissions = BTreeMap<Permission, Option<String>>;

#[derive(PartialEq)]
pub enum Peer {
    Group,
    PrefixList,
    Ipv6,
    Ipv4,
}

impl Peer {
    pub fn of(peer: &str) -> Peer {
        match peer {
            _ if peer.starts_with("sg-") => Peer::Group,
            _ if peer.starts_with("pl-") => Peer::PrefixList,
            _ if peer.contains(':') => Peer::Ipv6,
            _ => Peer::Ipv4,
        }
    }

    /// Those of this kind, if there are any.
    pub fn among<C: FromIterator<String>>(self, peers: &[&str]) -> Option<C> {
        let mut own = peers.iter().filter(|peer| Peer::of(peer) == self).map(|peer| peer.to_string()).peekable();
        own.peek().is_some().then(|| own.collect())
    }
}

fn canonical(protocol: &str) -> String {
    const ALIASES: [(&str, &str); 5] = [("all", "-1"), ("1", "icmp"), ("6", "tcp"), ("17", "udp"), ("58", "icmpv6")];
    let protocol = protocol.to_ascii_lowercase();
    ALIASES.iter().find(|(alias, _)| *alias == protocol).map_or(protocol, |(_, name)| name.to_string())
}

impl Permission {
    pub fn new(egress: bool, protocol: &str, [from, to]: [Option<i32>; 2], peer: &str) -> Permission {
        let protocol = canonical(protocol);
        let ports = WITH_PORTS.contains(&&*protocol).then(|| (from.unwrap_or(-1), to.unwrap_or(-1)));
        Permission { egress, protocol, ports, peer: peer.into() }
    }

    fn request(&self, note: Option<String>) -> IpPermission {
        let (peer, (from, to)) = (&self.peer, self.ports.unzip());
        let rule = IpPermission::builder().ip_protocol(&self.protocol).set_from_port(from).set_to_port(to);
        let (group, list) = (UserIdGroupPair::builder().group_id(peer), PrefixListId::builder().prefix_list_id(peer));
        let rule = match Peer::of(peer) {
            Peer::Group => rule.user_id_group_pairs(group.set_description(note).build()),
            Peer::PrefixList => rule.prefix_list_ids(list.set_description(note).build()),
            Peer::Ipv6 => rule.ipv6_ranges(Ipv6Range::builder().cidr_ipv6(peer).set_description(note).build()),
            Peer::Ipv4 => rule.ip_ranges(IpRange::builder().cidr_ip(peer).set_description(note).build()),
        };
        rule.build()
    }
}

/// The arguments that a group's block shares with `aws_security_group_rule`.
#[derive(Schema)]
pub struct Traffic {
    /// `tcp`, `udp`, `icmp`, a number, or `-1` for all.
    pub protocol: String,
    /// The first port.
    #[schema(unchecked)]
    pub from_port: i32,
    /// The last port.
    #[schema(unchecked)]
    pub to_port: i32,
    /// IPv4 ranges.
    pub cidr_blocks: Option<Vec<String>>,
    /// IPv6 ranges.
    pub ipv6_cidr_blocks: Option<Vec<String>>,
    /// Prefix lists.
    pub prefix_list_ids: Option<Vec<String>>,
    /// Whether the group's own members are allowed.
    #[schema(rename = "self", default = false)]
    pub own_members: bool,
}

impl Traffic {
    /// It leaves out the peers that are groups.
    pub(super) fn new(protocol: &str, (from_port, to_port): (i32, i32), peers: &[&str]) -> Traffic {
        let kinds = [Peer::Ipv4, Peer::Ipv6, Peer::PrefixList];
        let (protocol, [cidr_blocks, ipv6_cidr_blocks, prefix_list_ids]) =
            (protocol.into(), kinds.map(|it| it.among(peers)));
        Traffic { protocol, from_port, to_port, cidr_blocks, ipv6_cidr_blocks, prefix_list_ids, own_members: false }
    }

    /// What it permits in `group`, to its own peers and to `more`.
    pub(super) fn written(&self, egress: bool, group: &str, more: Vec<&String>, note: &Option<String>) -> Permissions {
        let lists = [&self.cidr_blocks, &self.ipv6_cidr_blocks, &self.prefix_list_ids].into_iter().flatten().flatten();
        let peers = lists.chain(more).map(String::as_str).chain(self.own_members.then_some(group));
        let (peers, ports) = (peers.filter(|peer| !peer.is_empty()), [self.from_port, self.to_port].map(Some));
        peers.map(|peer| (Permission::new(egress, &self.protocol, ports, peer), note.given())).collect()
    }

    pub(super) fn check(rule: Partial<Traffic>) -> Result<()> {
        check(rule.text(Self::PROTOCOL), [Self::FROM_PORT, Self::TO_PORT].map(|port| rule.value(port)))
    }
}

/// Refuses ports that AWS would refuse or ignore, as far as they are known.
pub fn check(written: Option<&str>, ports: [&Value; 2]) -> Result<()> {
    let Some(written) = written.given() else { return Ok(()) };
    let protocol = canonical(&written);
    ensure!(
        WITH_PORTS.contains(&&*protocol) || protocol == "-1" || protocol.parse::<u8>().is_ok(),
        "{written:?} is not a protocol; use tcp, udp, icmp, icmpv6, a number, or -1 for all"
    );
    if ports.iter().any(|port| port.is_unknown()) {
        return Ok(());
    }
    ensure!(ports.iter().all(|port| port.is_null() || port.as_i64().is_some()), "a port must be a whole number");
    match (&*protocol, ports.map(Value::as_i64)) {
        ("tcp" | "udp", [Some(from @ 0..), Some(to @ ..=65535)]) if from <= to => Ok(()),
        ("tcp" | "udp", _) => {
            bail!("{protocol} needs a `from_port` and a `to_port` from 0 to 65535, the lower one first")
        }
        ("icmp" | "icmpv6", [None | Some(-1..=255), None | Some(-1..=255)]) => Ok(()),
        ("icmp" | "icmpv6", _) => {
            bail!("for {protocol}, `from_port` is a type and `to_port` a code: 0 to 255, or -1 for all")
        }
        (_, [None | Some(-1 | 0), None | Some(-1 | 0 | 65535)]) => Ok(()),
        _ => bail!(
            "protocol {written:?} takes no ports, so AWS would allow all of its traffic; use tcp or udp, or set both ports to 0"
        ),
    }
}

pub fn present(group: &SecurityGroup, egress: bool) -> Permissions {
    let mut all = Permissions::new();
    for rule in if egress { group.ip_permissions_egress() } else { group.ip_permissions() } {
        let (protocol, ports) = (rule.ip_protocol().unwrap_or_default(), [rule.from_port, rule.to_port]);
        let peers = (rule.ip_ranges().iter().map(|peer| (peer.cidr_ip(), peer.description())))
            .chain(rule.ipv6_ranges().iter().map(|peer| (peer.cidr_ipv6(), peer.description())))
            .chain(rule.prefix_list_ids().iter().map(|peer| (peer.prefix_list_id(), peer.description())))
            .chain(rule.user_id_group_pairs().iter().map(|peer| (peer.group_id(), peer.description())));
        for (peer, description) in peers {
            all.insert(Permission::new(egress, protocol, ports, peer.unwrap_or_default()), description.given());
        }
    }
    all
}

/// Adds before it removes, so that traffic which stays allowed is never cut off.
pub async fn change(api: Api<'_>, group: &str, old: &Permissions, new: &Permissions) -> Result<()> {
    macro_rules! ask {
        ($request:ident, $rule:expr) => {
            call!(api, api.ec2.$request().group_id(group).ip_permissions($rule)).map(drop)
        };
    }
    for (permission, note) in new.iter().filter(|(permission, note)| old.get(permission) != Some(note)) {
        let rule = permission.request(note.clone());
        let result = match (old.contains_key(permission), permission.egress) {
            (false, false) => ask!(authorize_security_group_ingress, rule),
            (false, true) => ask!(authorize_security_group_egress, rule),
            (true, false) => ask!(update_security_group_rule_descriptions_ingress, rule),
            (true, true) => ask!(update_security_group_rule_descriptions_egress, rule),
        };
        unless(result, |fault| fault.code == "InvalidPermission.Duplicate")?;
    }
    for (permission, note) in old.iter().filter(|(permission, _)| !new.contains_key(permission)) {
        let result = match permission.egress {
            false => ask!(revoke_security_group_ingress, permission.request(note.clone())),
            true => ask!(revoke_security_group_egress, permission.request(note.clone())),
        };
        unless(result, |fault| fault.code == "InvalidPermission.NotFound")?;
    }
    Ok(())
}
