//! `aws_security_group`.

use anyhow::{Result, bail};
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, ResourceType};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Severity, Type, Value};

use super::permission::{self, Permission, Permissions};
use super::{check_ranges, filter, initial_tags, interfaces, new_id, tags_all};
use crate::api::{Api, Fault};
use crate::managed::{Kind, optional, switch, tagged, text};
use crate::names;

const DIRECTIONS: [(&str, bool); 2] = [("ingress", false), ("egress", true)];

/// How many characters follow `name_prefix`.
const GENERATED: usize = 16;

pub struct SecurityGroup;

impl SecurityGroup {
    pub async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::SecurityGroup>> {
        Ok(pages!(api, api.ec2.describe_security_groups().filters(filter), security_groups))
    }
}

/// The arguments that a block shares with `aws_security_group_rule`.
pub fn rule_attributes() -> [Attr; 7] {
    let list = |name, doc| Attr::optional(name, Type::list(Type::String), doc);
    [
        Attr::required("protocol", Type::String, "`tcp`, `udp`, `icmp`, a number, or `-1` for all."),
        Attr::required("from_port", Type::Number, "The first port."),
        Attr::required("to_port", Type::Number, "The last port."),
        list("cidr_blocks", "IPv4 ranges."),
        list("ipv6_cidr_blocks", "IPv6 ranges."),
        list("prefix_list_ids", "Prefix lists."),
        switch("self", false, "Whether the group's own members are allowed."),
    ]
}

fn blocks(group: &Value, name: &str, egress: bool, id: &str) -> Permissions {
    group.attr(name).items().iter().flat_map(|block| permission::written(block, egress, id)).collect()
}

/// One permission as a block would write it.
fn as_rule(permission: &Permission, description: &str) -> Value {
    let (from, to) = permission.ports.unwrap_or_default();
    Value::object([
        ("protocol", permission.protocol.as_str().into()),
        ("from_port", i64::from(from).into()),
        ("to_port", i64::from(to).into()),
        (permission.peer_list(), Value::strings([permission.peer.as_str()])),
        ("description", Some(description).filter(|text| !text.is_empty()).into()),
    ])
}

#[async_trait]
impl Kind for SecurityGroup {
    fn schema(&self) -> Schema {
        let rules = |name| {
            let more = [
                Attr::optional("security_groups", Type::set(Type::String), "Other groups."),
                text("description", "What it is for."),
            ];
            Attr::block_set(
                name,
                "All of its rules in this direction. With none, rule resources may add some.",
                rule_attributes().into_iter().chain(more),
            )
        };
        let attributes = [
            text("name", "Its name.").or_computed().force_new(),
            text("name_prefix", "The start of a generated name.").force_new(),
            text("description", "What it is for.").default("Managed by Terraform").force_new(),
            text("vpc_id", "Its VPC.").or_computed().force_new(),
            rules("ingress"),
            rules("egress"),
        ];
        tagged("aws_security_group", "A firewall. It starts with no rules, not even AWS's outbound one.", attributes)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if ["name", "name_prefix"].iter().all(|name| optional(draft.config, name).is_some()) {
            return Err(draft.invalid("name_prefix", "`name_prefix` has no effect beside `name`").help("remove one"));
        }
        for (attribute, longest) in [("name", 255), ("name_prefix", 255 - GENERATED)] {
            let plain = |name: &str| names::is_group_text(name, longest) && name.trim_start() == name;
            names::require(draft, attribute, plain, &names::group_text_rule(longest))?;
            let is_free = |name: &str| !name.to_ascii_lowercase().starts_with("sg-");
            names::require(draft, attribute, is_free, "one that doesn't start with `sg-`, as a group's ID does")?;
        }
        let is_own = |name: &str| !name.eq_ignore_ascii_case("default") && name.trim_end() == name;
        names::require(draft, "name", is_own, "one that is not `default`, and has no space at its end")?;
        names::check_description(draft)?;
        for (name, egress) in DIRECTIONS {
            for rule in draft.get(name).clone().items() {
                check_ranges(draft, name, rule.attr("cidr_blocks"))?;
                permission::check(rule).map_err(|error| draft.invalid(name, format!("in `{name}`, {error}")))?;
                if !names::is_group_text(rule.text("description"), 255) && draft.changes(name) {
                    let error =
                        draft.invalid(name, format!("AWS refuses the description {}", rule.attr("description")));
                    return Err(error.help(format!("use {}", names::group_text_rule(255))));
                }
                if rule.is_wholly_known() && permission::written(rule, egress, "self").is_empty() {
                    let mut warning =
                        draft.invalid(name, format!("an `{name}` block has no peer, so it allows nothing"));
                    warning.severity = Severity::Warning;
                    draft.warn(warning.help("set `cidr_blocks`, `security_groups` or `self`, or remove it"));
                }
            }
        }
        Ok(())
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, group): (&&Value, Option<types::SecurityGroup>)| {
            let (group, id) = (group?, object.text("id"));
            let rules = DIRECTIONS.map(|(name, egress)| {
                let (known, mut present) = (object.attr(name).items(), permission::present(&group, egress));
                let holds = |block: &&Value| {
                    permission::written(block, egress, id).iter().all(|(one, note)| present.get(one) == Some(note))
                };
                let intact: Vec<_> = known.iter().filter(holds).cloned().collect();
                intact
                    .iter()
                    .flat_map(|block| permission::written(block, egress, id))
                    .for_each(|(one, _)| drop(present.remove(&one)));
                let others = present.iter().filter(|_| !known.is_empty()).map(|(one, note)| as_rule(one, note));
                (name, Value::tuple(intact.into_iter().chain(others)))
            });
            Some(object.with_all(rules).with_all([
                ("name", group.group_name().into()),
                ("description", group.description().into()),
                ("vpc_id", group.vpc_id().into()),
                tags_all(group.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "group-id", group_id)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, group_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let generated =
            || format!("{}{}", optional(planned, "name_prefix").unwrap_or("kprov-".into()), &key[..GENERATED]);
        let request = (api.ec2.create_security_group())
            .group_name(optional(planned, "name").unwrap_or_else(generated))
            .description(planned.text("description"))
            .set_vpc_id(optional(planned, "vpc_id"))
            .tag_specifications(initial_tags(ResourceType::SecurityGroup, planned, key));
        new_id(call_once!(api, request)?.group_id())
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let id = current.text("id");
        let is_new = planned.attr("id").is_unknown()
            || api.ctx.triggers().iter().any(|why| *why == kprov_contract::Trigger::Unfinished);
        let groups = SecurityGroup::describe(api, filter("group-id", [id])).await?;
        if groups.is_empty() {
            bail!(Fault {
                code: "InvalidGroup.NotFound".into(),
                message: format!("{id} is not listed"),
                unsure: false
            });
        }
        for group in groups {
            for (name, egress) in DIRECTIONS {
                let mut present = permission::present(&group, egress);
                if [current, planned].iter().all(|object| object.attr(name).items().is_empty()) {
                    // Rule resources own this direction, once the rule that AWS adds by itself is gone.
                    let others = || {
                        api.ctx
                            .objects_untyped("aws_security_group_rule")
                            .into_iter()
                            .chain(api.ctx.objects_untyped("aws_vpc_security_group_egress_rule"))
                    };
                    let unclaimed =
                        is_new && egress && !others().any(|rule| rule.attributes.text("security_group_id") == id);
                    present.retain(|one, _| unclaimed && one.protocol == "-1" && one.peer.ends_with("/0"));
                }
                permission::change(api, id, &present, &blocks(planned, name, egress, id)).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_security_group().group_id(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        let id = prior.text("id");
        let mut blockers = interfaces(api, "group-id", id).await?;
        for name in ["ip-permission.group-id", "egress.ip-permission.group-id"] {
            let groups =
                SecurityGroup::describe(api, filter(name, [id])).await?.into_iter().filter_map(|group| group.group_id);
            blockers.extend(groups.filter(|other| other != id).map(|other| format!("a rule of {other}")));
        }
        Ok(blockers)
    }
}
