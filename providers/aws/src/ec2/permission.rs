//! Security group rules, however they are written, as single permissions: one port range and one peer.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use aws_sdk_ec2::types::{IpPermission, IpRange, Ipv6Range, PrefixListId, SecurityGroup, UserIdGroupPair};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use crate::api::{Api, Fault, unless};
use crate::managed::{number, optional};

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
pub type Permissions = BTreeMap<Permission, String>;

impl Permission {
    pub fn new(egress: bool, protocol: &str, from: Option<i32>, to: Option<i32>, peer: &str) -> Permission {
        let protocol = match &*protocol.to_ascii_lowercase() {
            "all" => "-1".into(),
            "1" => "icmp".into(),
            "6" => "tcp".into(),
            "17" => "udp".into(),
            "58" => "icmpv6".into(),
            other => other.to_owned(),
        };
        let ports =
            ["tcp", "udp", "icmp", "icmpv6"].contains(&&*protocol).then(|| (from.unwrap_or(-1), to.unwrap_or(-1)));
        Permission { egress, protocol, ports, peer: peer.into() }
    }

    /// The argument that lists its kind of peer.
    pub fn peer_list(&self) -> &'static str {
        match &self.peer {
            peer if peer.starts_with("sg-") => "security_groups",
            peer if peer.starts_with("pl-") => "prefix_list_ids",
            peer if peer.contains(':') => "ipv6_cidr_blocks",
            _ => "cidr_blocks",
        }
    }

    fn request(&self, description: &str) -> IpPermission {
        let (peer, note) = (&self.peer, Some(description.to_owned()).filter(|text| !text.is_empty()));
        let rule = IpPermission::builder()
            .ip_protocol(&self.protocol)
            .set_from_port(self.ports.map(|p| p.0))
            .set_to_port(self.ports.map(|p| p.1));
        match self.peer_list() {
            "security_groups" => {
                rule.user_id_group_pairs(UserIdGroupPair::builder().group_id(peer).set_description(note).build())
            }
            "prefix_list_ids" => {
                rule.prefix_list_ids(PrefixListId::builder().prefix_list_id(peer).set_description(note).build())
            }
            "ipv6_cidr_blocks" => rule.ipv6_ranges(Ipv6Range::builder().cidr_ipv6(peer).set_description(note).build()),
            _ => rule.ip_ranges(IpRange::builder().cidr_ip(peer).set_description(note).build()),
        }
        .build()
    }
}

/// Refuses ports that AWS would refuse or ignore, as far as they are known.
pub fn check(rule: &Value) -> Result<()> {
    let Some(written) = optional(rule, "protocol").or(optional(rule, "ip_protocol")) else { return Ok(()) };
    let protocol = Permission::new(false, &written, None, None, "").protocol;
    let has_ports = ["tcp", "udp", "icmp", "icmpv6"].contains(&&*protocol);
    let is_number = protocol == "-1" || protocol.parse::<u8>().is_ok();
    ensure!(
        has_ports || is_number,
        "{written:?} is not a protocol; use tcp, udp, icmp, icmpv6, a number, or -1 for all"
    );
    let ports = ["from_port", "to_port"].map(|name| rule.attr(name));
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

/// The permissions of a block or rule of `group`, in any of the three ways to write one.
pub fn written(rule: &Value, egress: bool, group: &str) -> Permissions {
    let lists = ["cidr_blocks", "ipv6_cidr_blocks", "prefix_list_ids", "security_groups"]
        .into_iter()
        .flat_map(|name| rule.texts(name));
    let single =
        ["source_security_group_id", "cidr_ipv4", "cidr_ipv6", "prefix_list_id", "referenced_security_group_id"]
            .map(|name| rule.text(name));
    let peers = lists.chain(single).chain(rule.flag("self").then_some(group)).filter(|peer| !peer.is_empty());
    let protocol = optional(rule, "protocol").or(optional(rule, "ip_protocol")).unwrap_or_default();
    let permission =
        |peer| Permission::new(egress, &protocol, number(rule, "from_port"), number(rule, "to_port"), peer);
    peers.map(|peer| (permission(peer), rule.text("description").into())).collect()
}

pub fn present(group: &SecurityGroup, egress: bool) -> Permissions {
    let mut all = Permissions::new();
    for rule in if egress { group.ip_permissions_egress() } else { group.ip_permissions() } {
        let peers = (rule.ip_ranges().iter().map(|peer| (peer.cidr_ip(), peer.description())))
            .chain(rule.ipv6_ranges().iter().map(|peer| (peer.cidr_ipv6(), peer.description())))
            .chain(rule.prefix_list_ids().iter().map(|peer| (peer.prefix_list_id(), peer.description())))
            .chain(rule.user_id_group_pairs().iter().map(|peer| (peer.group_id(), peer.description())));
        for (peer, description) in peers {
            let permission = Permission::new(
                egress,
                rule.ip_protocol().unwrap_or_default(),
                rule.from_port(),
                rule.to_port(),
                peer.unwrap_or_default(),
            );
            all.insert(permission, description.unwrap_or_default().into());
        }
    }
    all
}

/// Adds before it removes, so that traffic which stays allowed is never cut off.
pub async fn change(api: Api<'_>, group: &str, old: &Permissions, new: &Permissions) -> Result<()> {
    for (permission, description) in
        new.iter().filter(|(permission, description)| old.get(permission) != Some(description))
    {
        let rule = permission.request(description);
        let result = match (old.contains_key(permission), permission.egress) {
            (false, false) => {
                call!(api, api.ec2.authorize_security_group_ingress().group_id(group).ip_permissions(rule)).map(drop)
            }
            (false, true) => {
                call!(api, api.ec2.authorize_security_group_egress().group_id(group).ip_permissions(rule)).map(drop)
            }
            (true, false) => call!(
                api,
                api.ec2.update_security_group_rule_descriptions_ingress().group_id(group).ip_permissions(rule)
            )
            .map(drop),
            (true, true) => call!(
                api,
                api.ec2.update_security_group_rule_descriptions_egress().group_id(group).ip_permissions(rule)
            )
            .map(drop),
        };
        unless(result, |fault| fault.code == "InvalidPermission.Duplicate")?;
    }
    for (permission, description) in old.iter().filter(|(permission, _)| !new.contains_key(permission)) {
        let rule = permission.request(description);
        let result = match permission.egress {
            false => call!(api, api.ec2.revoke_security_group_ingress().group_id(group).ip_permissions(rule)).map(drop),
            true => call!(api, api.ec2.revoke_security_group_egress().group_id(group).ip_permissions(rule)).map(drop),
        };
        unless(result, |fault: &Fault| fault.code == "InvalidPermission.NotFound")?;
    }
    Ok(())
}
