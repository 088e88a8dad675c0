//! `aws_security_group`.

use aws_sdk_ec2::types::{self, ResourceType};
use kprov_lang::Severity;

use super::permission::{self, Peer, Permission, Permissions, Traffic};
use super::rule::{EgressRule, InGroup, Rule};
use crate::prelude::*;

/// How many characters follow `name_prefix`.
const GENERATED: usize = 16;

/// A firewall. It starts with no rules, not even AWS's outbound one.
#[derive(Schema)]
#[schema(resource = "aws_security_group")]
pub struct SecurityGroup {
    /// Its name.
    #[schema(optional, force_new)]
    pub name: Computed<String>,
    /// The start of a generated name.
    #[schema(force_new)]
    pub name_prefix: Option<String>,
    /// What it is for.
    #[schema(default = "Managed by Terraform", force_new)]
    pub description: Option<String>,
    /// Its VPC.
    #[schema(optional, force_new)]
    pub vpc_id: Computed<String>,
    /// All of its rules in this direction. With none, rule resources may add some.
    #[schema(block_set)]
    pub ingress: Vec<RuleBlock>,
    /// All of its rules in this direction. With none, rule resources may add some.
    #[schema(block_set)]
    pub egress: Vec<RuleBlock>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema)]
pub struct RuleBlock {
    #[schema(flatten)]
    pub traffic: Traffic,
    /// Other groups.
    pub security_groups: Option<BTreeSet<String>>,
    /// What it is for.
    pub description: Option<String>,
}

impl RuleBlock {
    fn of((permission, description): (Permission, Option<String>)) -> RuleBlock {
        let traffic = Traffic::new(&permission.protocol, permission.ports.unwrap_or_default(), &[&permission.peer]);
        RuleBlock { traffic, security_groups: Peer::Group.among(&[&permission.peer]), description }
    }

    fn written(&self, egress: bool, group: &str) -> Permissions {
        self.traffic.written(egress, group, self.security_groups.iter().flatten().collect(), &self.description)
    }
}

/// The known blocks that are intact, and one for each other permission, unless rule resources own the direction.
fn blocks(mut known: Vec<RuleBlock>, group: &types::SecurityGroup, id: &str, egress: bool) -> Vec<RuleBlock> {
    let mut present = if known.is_empty() { Permissions::new() } else { permission::present(group, egress) };
    known.retain(|block| block.written(egress, id).iter().all(|(one, note)| present.get(one) == Some(note)));
    known.iter().flat_map(|block| block.written(egress, id)).for_each(|(one, _)| drop(present.remove(&one)));
    known.into_iter().chain(present.into_iter().map(RuleBlock::of)).collect()
}

fn has_rule<R: Typed + Includes<InGroup>>(api: Api, group: &str) -> bool {
    api.ctx.objects::<R>().iter().any(|rule| rule.view().text(InGroup::SECURITY_GROUP_ID) == Some(group))
}

#[async_trait]
impl Kind for SecurityGroup {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        if [Self::NAME, Self::NAME_PREFIX].iter().all(|name| draft.config().text(*name).given().is_some()) {
            let error = draft.invalid(Self::NAME_PREFIX, "`name_prefix` has no effect beside `name`");
            return Err(error.help("remove one"));
        }
        for (attribute, longest) in [(Self::NAME, 255), (Self::NAME_PREFIX, 255 - GENERATED)] {
            let plain = |name: &str| names::is_group_text(name, longest) && name.trim_start() == name;
            names::require(draft, attribute, plain, &names::group_text_rule(longest))?;
            let is_free = |name: &str| !name.to_ascii_lowercase().starts_with("sg-");
            names::require(draft, attribute, is_free, "one that doesn't start with `sg-`, as a group's ID does")?;
        }
        let is_own = |name: &str| !name.eq_ignore_ascii_case("default") && name.trim_end() == name;
        names::require(draft, Self::NAME, is_own, "one that is not `default`, and has no space at its end")?;
        names::check_description(draft, Self::DESCRIPTION)?;
        for (way, egress) in [(Self::INGRESS, false), (Self::EGRESS, true)] {
            for rule in draft.value(way).clone().items().iter().map(Partial::<RuleBlock>::of) {
                check_ranges(draft, way, rule.value(Traffic::CIDR_BLOCKS))?;
                Traffic::check(rule.part()).map_err(|error| draft.invalid(way, format!("in `{way}`, {error}")))?;
                let note = rule.value(RuleBlock::DESCRIPTION);
                if note.as_str().is_some_and(|note| !names::is_group_text(note, 255)) && draft.changes(way) {
                    let error = draft.invalid(way, format!("AWS refuses the description {note}"));
                    return Err(error.help(format!("use {}", names::group_text_rule(255))));
                }
                if rule.decode().is_ok_and(|rule| rule.written(egress, "self").is_empty()) {
                    let mut warning = draft.invalid(way, format!("an `{way}` block has no peer, so it allows nothing"));
                    warning.severity = Severity::Warning;
                    draft.warn(warning.help("set `cidr_blocks`, `security_groups` or `self`, or remove it"));
                }
            }
        }
        Ok(())
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |known: Partial<Self>, group: types::SecurityGroup, tagged: Tagged| {
            let (known, id) = (known.decode()?, tagged.id.get()?);
            Ok(SecurityGroup {
                ingress: blocks(known.ingress, &group, id, false),
                egress: blocks(known.egress, &group, id, true),
                name: seen(group.group_name),
                name_prefix: known.name_prefix,
                description: group.description,
                vpc_id: seen(group.vpc_id),
                tagged,
            })
        };
        described(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::SecurityGroup::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let generated = || self.name_prefix.given().unwrap_or("kprov-".into()) + &api.ctx.key()[..GENERATED];
        let request = (api.ec2.create_security_group().group_name(self.name.given().unwrap_or_else(generated)))
            .set_description(self.description.clone())
            .set_vpc_id(self.vpc_id.given())
            .tag_specifications(initial_tags(api, ResourceType::SecurityGroup, &self.tagged));
        reported(call_once!(api, request)?.group_id, "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        let is_new = self.tagged.id.is_unknown() || api.ctx.triggers().contains(&Trigger::Unfinished);
        let Some(group) = types::SecurityGroup::with(api, "group-id", &[id]).await?.pop() else {
            let message = format!("{id} is not listed");
            bail!(Fault { code: "InvalidGroup.NotFound".into(), message, unsure: false });
        };
        for (old, new, egress) in [(&current.ingress, &self.ingress, false), (&current.egress, &self.egress, true)] {
            let mut present = permission::present(&group, egress);
            if old.is_empty() && new.is_empty() {
                // Rule resources own this direction, once the rule that AWS adds by itself is gone.
                let unclaimed = is_new && egress && !has_rule::<Rule>(api, id) && !has_rule::<EgressRule>(api, id);
                present.retain(|one, _| unclaimed && one.protocol == "-1" && one.peer.ends_with("/0"));
            }
            let wanted = new.iter().flat_map(|block| block.written(egress, id)).collect();
            permission::change(api, id, &present, &wanted).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_security_group().group_id(id)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, id: &str) -> Result<Vec<String>> {
        let mut blockers = interfaces(api, "group-id", id).await?;
        for name in ["ip-permission.group-id", "egress.ip-permission.group-id"] {
            let groups = ids(&types::SecurityGroup::with(api, name, &[id]).await?).into_iter();
            blockers.extend(groups.filter(|other| other != id).map(|other| format!("a rule of {other}")));
        }
        Ok(blockers)
    }
}
