//! Security group rules that are resources of their own.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_sdk_ec2::types::{Filter, SecurityGroupRule};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Provision, Schema};
use kprov_kit::attrs::{Attrs, exactly_one};
use kprov_lang::{Diagnostic, Type, Value};

use super::permission::{self, Permission, Permissions};
use super::security_group::rule_attributes;
use super::{by, check_ranges, filter};
use crate::api::Api;
use crate::managed::{Kind, fixed, int, text, untagged};
use crate::names;

const PEERS: [&str; 4] = ["cidr_ipv4", "cidr_ipv6", "prefix_list_id", "referenced_security_group_id"];

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    /// `aws_security_group_rule`, which may have several peers.
    Classic,
    Ingress,
    Egress,
}

async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<SecurityGroupRule>> {
    Ok(pages!(api, api.ec2.describe_security_group_rules().filters(filter), security_group_rules))
}

fn peers(rule: &SecurityGroupRule) -> [Option<&str>; 4] {
    [
        rule.cidr_ipv4(),
        rule.cidr_ipv6(),
        rule.prefix_list_id(),
        rule.referenced_group_info().and_then(|group| group.group_id()),
    ]
}

fn permission_of(rule: &SecurityGroupRule) -> Permission {
    let peer = peers(rule).into_iter().flatten().next().unwrap_or_default();
    Permission::new(
        rule.is_egress() == Some(true),
        rule.ip_protocol().unwrap_or_default(),
        rule.from_port(),
        rule.to_port(),
        peer,
    )
}

impl Rules {
    fn written(self, rule: &Value) -> Permissions {
        permission::written(
            rule,
            self == Rules::Egress || rule.text("type") == "egress",
            rule.text("security_group_id"),
        )
    }

    /// For each object, the rules of its group that it stands for.
    async fn find(self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Vec<SecurityGroupRule>>> {
        let mut all = Vec::new();
        for filter in by("group-id", objects.iter().map(|object| object.text("security_group_id"))) {
            all.extend(describe(api, filter).await?);
        }
        let own = |object: &&Value| {
            let (group, wanted) = (Some(object.text("security_group_id")), self.written(object));
            all.iter()
                .filter(|rule| rule.group_id() == group && wanted.contains_key(&permission_of(rule)))
                .cloned()
                .collect()
        };
        Ok(objects.iter().map(own).collect())
    }

    async fn change(self, api: Api<'_>, rule: &Value, wanted: &Permissions) -> Result<()> {
        let found = self.find(api, &[rule]).await?.concat();
        let present =
            found.iter().map(|rule| (permission_of(rule), rule.description().unwrap_or_default().into())).collect();
        permission::change(api, rule.text("security_group_id"), &present, wanted).await
    }
}

#[async_trait]
impl Kind for Rules {
    fn schema(&self) -> Schema {
        let shared = [fixed("security_group_id", "Its group."), text("description", "What it is for.")].into_iter();
        let port = |name, doc| Attr::optional(name, Type::Number, doc).force_new();
        let single = [
            fixed("ip_protocol", "`tcp`, `udp`, `icmp`, a number, or `-1` for all."),
            port("from_port", "The first port."),
            port("to_port", "The last port."),
        ];
        let single =
            single.into_iter().chain(PEERS.map(|name| text(name, "The peer. Set one such argument.").force_new()));
        match self {
            Rules::Ingress => {
                untagged("aws_vpc_security_group_ingress_rule", "Lets one peer in.", shared.chain(single))
            }
            Rules::Egress => {
                untagged("aws_vpc_security_group_egress_rule", "Lets traffic out to one peer.", shared.chain(single))
            }
            Rules::Classic => {
                let more = [
                    fixed("type", "Its direction.").one_of(&["ingress", "egress"]),
                    text("source_security_group_id", "Another group.").force_new(),
                ];
                let doc = "A rule with any number of peers. Import it as `GROUP_TYPE_PROTOCOL_FROM_TO_PEER…`.";
                untagged(
                    "aws_security_group_rule",
                    doc,
                    shared.chain(more).chain(rule_attributes().map(Attr::force_new)),
                )
            }
        }
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        ["cidr_blocks", "cidr_ipv4"].into_iter().try_for_each(|name| check_ranges(draft, name, draft.get(name)))?;
        permission::check(draft.config).map_err(|error| draft.invalid("from_port", error.to_string()))?;
        names::check_description(draft)?;
        if draft.config.is_wholly_known()
            && draft.prior.is_some_and(|prior| self.written(prior).keys().eq(self.written(draft.planned()).keys()))
        {
            ["from_port", "to_port"].into_iter().for_each(|name| draft.keep_prior(name));
        }
        if *self != Rules::Classic {
            exactly_one(draft, &PEERS)?;
        }
        if draft.config.is_wholly_known() {
            let (permissions, group) =
                (self.written(draft.planned()), draft.planned().text("security_group_id").to_owned());
            if permissions.is_empty() {
                return Err(draft
                    .invalid("cidr_blocks", "the rule has no peer")
                    .help("set `cidr_blocks`, `source_security_group_id` or `self`"));
            }
            for Permission { egress, protocol, ports, peer } in permissions.into_keys() {
                let (way, (from, to)) = (if egress { "to" } else { "from" }, ports.unwrap_or_default());
                let rule = format!("{protocol} {from}-{to} {way} {peer} in {group}");
                draft.provides(Provision::exclusive(kprov_kit::facts::aws_object("rule", &rule)));
            }
        }
        Ok(())
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, rules): (&&Value, Vec<SecurityGroupRule>)| {
            let first = rules.iter().min_by_key(|rule| rule.security_group_rule_id())?;
            let mut shown = object.with("id", first.security_group_rule_id());
            if first.description().unwrap_or_default() != object.text("description") {
                shown = shown.with("description", first.description());
            }
            for list in ["cidr_blocks", "ipv6_cidr_blocks", "prefix_list_ids"]
                .into_iter()
                .filter(|list| !object.attr(list).is_null())
            {
                let left = object.texts(list).filter(|peer| rules.iter().any(|rule| permission_of(rule).peer == *peer));
                shown = shown.with(list, Value::strings(left));
            }
            Some(shown)
        };
        Ok(objects.iter().zip(self.find(api, objects).await?).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<Vec<String>> {
        Ok(self
            .find(api, &[planned])
            .await?
            .concat()
            .into_iter()
            .filter_map(|rule| rule.security_group_rule_id)
            .collect())
    }

    fn is_keyless(&self) -> bool {
        true
    }

    /// The ID is learnt once the rule is listed.
    async fn create(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<String> {
        permission::change(api, planned.text("security_group_id"), &Permissions::new(), &self.written(planned)).await?;
        Ok("the rule".into())
    }

    async fn converge(&self, api: Api<'_>, _: &Value, planned: &Value) -> Result<()> {
        self.change(api, planned, &self.written(planned)).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        self.change(api, prior, &Permissions::new()).await
    }

    async fn sketch(&self, api: Api<'_>, id: &str) -> Result<Value> {
        if *self == Rules::Classic {
            return classic_sketch(id);
        }
        let rules = describe(api, filter("security-group-rule-id", [id])).await?;
        let rule =
            rules.iter().find(|rule| rule.security_group_rule_id() == Some(id)).context("AWS has no such rule")?;
        let ports = permission_of(rule).ports;
        Ok(Value::object(PEERS.into_iter().zip(peers(rule).map(Value::from))).with_all([
            ("security_group_id", rule.group_id().into()),
            ("ip_protocol", rule.ip_protocol().into()),
            ("from_port", int(ports.map(|ports| ports.0))),
            ("to_port", int(ports.map(|ports| ports.1))),
        ]))
    }
}

fn classic_sketch(id: &str) -> Result<Value> {
    let parts: Vec<_> = id.split('_').collect();
    let [group, direction, protocol, from, to, peers @ ..] = &parts[..] else {
        bail!("write the ID as GROUP_TYPE_PROTOCOL_FROM_TO_PEER, such as sg-123_ingress_tcp_22_22_10.0.0.0/8");
    };
    let mut rule = Value::object([
        ("security_group_id", (*group).into()),
        ("type", (*direction).into()),
        ("protocol", if *protocol == "all" { "-1" } else { protocol }.into()),
        ("from_port", from.parse::<i64>().context("FROM is not a port")?.into()),
        ("to_port", to.parse::<i64>().context("TO is not a port")?.into()),
        ("self", peers.contains(&"self").into()),
    ]);
    for peer in peers.iter().copied().filter(|peer| *peer != "self") {
        rule = match Permission::new(false, "", None, None, peer).peer_list() {
            "security_groups" => rule.with("source_security_group_id", peer),
            list => rule.with(list, Value::strings(rule.texts(list).chain([peer]))),
        };
    }
    Ok(rule)
}
