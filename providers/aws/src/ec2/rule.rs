//! Security group rules that are resources of their own.

use aws_sdk_ec2::types::SecurityGroupRule;

use super::permission::{self, Peer, Permission, Permissions, Traffic};
use crate::prelude::*;

#[derive(Schema)]
pub struct InGroup {
    /// Its group.
    #[schema(force_new)]
    pub security_group_id: String,
    /// What it is for.
    pub description: Option<String>,
}

/// A rule with any number of peers. Import it as `GROUP_TYPE_PROTOCOL_FROM_TO_PEER…`.
#[derive(Schema)]
#[schema(resource = "aws_security_group_rule", refine = fixing_traffic)]
pub struct Rule {
    #[schema(flatten)]
    pub group: InGroup,
    /// Its direction.
    #[schema(rename = "type", one_of = &["ingress", "egress"], force_new)]
    pub direction: String,
    /// Another group.
    #[schema(force_new)]
    pub source_security_group_id: Option<String>,
    #[schema(flatten)]
    pub traffic: Traffic,
    /// Its ID, as `import` takes it.
    pub id: Computed<String>,
}

fn fixing_traffic(mut schema: Schema) -> Schema {
    let traffic = Traffic::attributes();
    schema.attributes.iter_mut().for_each(|attr| attr.force_new |= traffic.iter().any(|it| it.name == attr.name));
    schema
}

#[derive(Schema)]
pub struct OnePeer {
    /// `tcp`, `udp`, `icmp`, a number, or `-1` for all.
    #[schema(force_new)]
    pub ip_protocol: String,
    /// The first port.
    #[schema(force_new, unchecked)]
    pub from_port: Option<i32>,
    /// The last port.
    #[schema(force_new, unchecked)]
    pub to_port: Option<i32>,
    /// The peer. Set one such argument.
    #[schema(force_new)]
    pub cidr_ipv4: Option<String>,
    /// The peer. Set one such argument.
    #[schema(force_new)]
    pub cidr_ipv6: Option<String>,
    /// The peer. Set one such argument.
    #[schema(force_new)]
    pub prefix_list_id: Option<String>,
    /// The peer. Set one such argument.
    #[schema(force_new)]
    pub referenced_security_group_id: Option<String>,
    /// Its ID, as `import` takes it.
    pub id: Computed<String>,
}

const PEERS: [Field<OnePeer, String>; 4] =
    [OnePeer::CIDR_IPV4, OnePeer::CIDR_IPV6, OnePeer::PREFIX_LIST_ID, OnePeer::REFERENCED_SECURITY_GROUP_ID];

/// Lets one peer in.
#[derive(Schema)]
#[schema(resource = "aws_vpc_security_group_ingress_rule")]
pub struct IngressRule {
    #[schema(flatten)]
    pub group: InGroup,
    #[schema(flatten)]
    pub traffic: OnePeer,
}

/// Lets traffic out to one peer.
#[derive(Schema)]
#[schema(resource = "aws_vpc_security_group_egress_rule")]
pub struct EgressRule {
    #[schema(flatten)]
    pub group: InGroup,
    #[schema(flatten)]
    pub traffic: OnePeer,
}

/// One way to write a rule.
pub trait Form: Typed + Includes<InGroup> {
    fn group(&self) -> &str;

    fn written(&self) -> Permissions;

    /// Refuses its ranges, ports and peers, as far as they are known.
    fn check(draft: &mut Draft<Self>) -> Result<(), Diagnostic>;

    /// Takes its ID, and drops the peers that are not among those that AWS has for it.
    fn settle(&mut self, id: Computed<String>, peers: &[String]) -> &mut InGroup;

    fn claims(_rule: Partial<Self>) -> Vec<Claim> {
        Vec::new()
    }

    fn named(api: Api<'_>, id: &str) -> impl Future<Output = Result<Value>> + Send {
        with_id(api, id)
    }
}

impl Form for Rule {
    fn group(&self) -> &str {
        &self.group.security_group_id
    }

    fn written(&self) -> Permissions {
        let (egress, source) = (self.direction == "egress", self.source_security_group_id.iter().collect());
        self.traffic.written(egress, self.group(), source, &self.group.description)
    }

    fn check(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        check_ranges(draft, Traffic::CIDR_BLOCKS, draft.value(Traffic::CIDR_BLOCKS))?;
        Traffic::check(draft.config().part()).map_err(|error| draft.invalid(Traffic::FROM_PORT, error.to_string()))
    }

    fn settle(&mut self, id: Computed<String>, peers: &[String]) -> &mut InGroup {
        let Traffic { cidr_blocks, ipv6_cidr_blocks, prefix_list_ids, .. } = &mut self.traffic;
        for list in [cidr_blocks, ipv6_cidr_blocks, prefix_list_ids].into_iter().flatten() {
            list.retain(|peer| peers.contains(peer));
        }
        self.id = id;
        &mut self.group
    }

    async fn named(_: Api<'_>, id: &str) -> Result<Value> {
        let [group, direction, protocol, from, to, ref peers @ ..] = id.split('_').collect::<Vec<_>>()[..] else {
            bail!("write the ID as GROUP_TYPE_PROTOCOL_FROM_TO_PEER, such as sg-123_ingress_tcp_22_22_10.0.0.0/8");
        };
        let ports = (from.parse().context("FROM is not a port")?, to.parse().context("TO is not a port")?);
        let others: Vec<_> = peers.iter().copied().filter(|peer| *peer != "self").collect();
        let traffic = Traffic::new(if protocol == "all" { "-1" } else { protocol }, ports, &others);
        let rule = Rule {
            group: InGroup { security_group_id: group.into(), description: None },
            direction: direction.into(),
            source_security_group_id: others.iter().rfind(|peer| Peer::of(peer) == Peer::Group).given(),
            traffic: Traffic { own_members: peers.contains(&"self"), ..traffic },
            id: Computed::Null,
        };
        Ok(rule.to_value())
    }
}

macro_rules! with_one_peer {
    ($rule:ty, egress = $egress:literal) => {
        impl Form for $rule {
            fn group(&self) -> &str {
                &self.group.security_group_id
            }

            fn written(&self) -> Permissions {
                let it = &self.traffic;
                let peers = [&it.cidr_ipv4, &it.cidr_ipv6, &it.prefix_list_id, &it.referenced_security_group_id];
                let one = |peer: String| Permission::new($egress, &it.ip_protocol, [it.from_port, it.to_port], &peer);
                peers.iter().filter_map(|peer| Some((one(peer.given()?), self.group.description.given()))).collect()
            }

            fn check(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
                check_ranges(draft, OnePeer::CIDR_IPV4, draft.value(OnePeer::CIDR_IPV4))?;
                let ports = [OnePeer::FROM_PORT, OnePeer::TO_PORT].map(|port| draft.config().value(port));
                permission::check(draft.config().text(OnePeer::IP_PROTOCOL), ports)
                    .map_err(|error| draft.invalid(OnePeer::FROM_PORT, error.to_string()))?;
                draft.exactly_one(&PEERS.map(|peer| peer.name))
            }

            fn claims(rule: Partial<Self>) -> Vec<Claim> {
                let [protocol, range] = [OnePeer::IP_PROTOCOL, OnePeer::CIDR_IPV4].map(|it| rule.value(it).clone());
                let ports = [OnePeer::FROM_PORT, OnePeer::TO_PORT].map(|port| rule.value(port).clone());
                Vec::from_iter((!$egress).then_some(Claim::Ingress { protocol, ports, range }))
            }

            fn settle(&mut self, id: Computed<String>, _: &[String]) -> &mut InGroup {
                self.traffic.id = id;
                &mut self.group
            }
        }
    };
}

with_one_peer!(IngressRule, egress = false);
with_one_peer!(EgressRule, egress = true);

async fn with_id(api: Api<'_>, id: &str) -> Result<Value> {
    let rules = SecurityGroupRule::with(api, SecurityGroupRule::BY_ID, &[id]).await?;
    let rule = rules.iter().find(|rule| rule.id() == Some(id)).context("AWS has no such rule")?;
    let (from, to) = permission_of(rule).ports.unzip();
    let arguments = [
        (InGroup::SECURITY_GROUP_ID.name, rule.group_id().into()),
        (OnePeer::IP_PROTOCOL.name, rule.ip_protocol().into()),
        (OnePeer::FROM_PORT.name, from.map(i64::from).into()),
        (OnePeer::TO_PORT.name, to.map(i64::from).into()),
    ];
    Ok(Value::object(PEERS.map(|peer| peer.name).into_iter().zip(peers(rule).map(Value::from)).chain(arguments)))
}

fn peers(rule: &SecurityGroupRule) -> [Option<&str>; 4] {
    let group = rule.referenced_group_info().and_then(|group| group.group_id());
    [rule.cidr_ipv4(), rule.cidr_ipv6(), rule.prefix_list_id(), group]
}

fn permission_of(rule: &SecurityGroupRule) -> Permission {
    let (protocol, peer) = (rule.ip_protocol().unwrap_or_default(), peers(rule).into_iter().flatten().next());
    Permission::new(rule.is_egress == Some(true), protocol, [rule.from_port, rule.to_port], peer.unwrap_or_default())
}

/// Those of `all` that the object stands for.
fn own(object: &impl Form, all: &[SecurityGroupRule]) -> Vec<SecurityGroupRule> {
    let (in_group, wanted) = (all.iter().filter(|rule| rule.group_id() == Some(object.group())), object.written());
    in_group.filter(|rule| wanted.contains_key(&permission_of(rule))).cloned().collect()
}

async fn find(api: Api<'_>, object: &impl Form) -> Result<Vec<SecurityGroupRule>> {
    Ok(own(object, &SecurityGroupRule::with(api, "group-id", &[object.group()]).await?))
}

async fn change(api: Api<'_>, object: &impl Form, wanted: &Permissions) -> Result<()> {
    let present = find(api, object).await?.iter().map(|it| (permission_of(it), it.description.given())).collect();
    permission::change(api, object.group(), &present, wanted).await
}

#[async_trait]
impl<R: Form> Kind for R {
    const KEYLESS: bool = true;

    fn claims(rule: Partial<R>) -> Vec<Claim> {
        <R as Form>::claims(rule)
    }

    fn plan(draft: &mut Draft<R>) -> Result<(), Diagnostic> {
        R::check(draft)?;
        names::check_description(&draft.part(), InGroup::DESCRIPTION)?;
        if !draft.config.is_wholly_known() {
            return Ok(());
        }
        let (rule, prior) = (draft.planned().decode()?, draft.prior().map(Partial::decode).transpose()?);
        // Every form has the same names for its ports.
        let (permissions, mut draft) = (rule.written(), Draft::<Traffic>::of(draft));
        if prior.is_some_and(|prior| prior.written().keys().eq(permissions.keys())) {
            [Traffic::FROM_PORT, Traffic::TO_PORT].into_iter().for_each(|port| draft.keep_prior(port));
        }
        if permissions.is_empty() {
            let error = draft.invalid(Traffic::CIDR_BLOCKS, "the rule has no peer");
            return Err(error.help("set `cidr_blocks`, `source_security_group_id` or `self`"));
        }
        for Permission { egress, protocol, ports, peer } in permissions.into_keys() {
            let (way, (from, to)) = (if egress { "to" } else { "from" }, ports.unwrap_or_default());
            let rule = format!("{protocol} {from}-{to} {way} {peer} in {}", rule.group());
            draft.provides(Provision::exclusive(facts::aws_object("rule", &rule)));
        }
        Ok(())
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, R>) -> Result<Found<R>> {
        let all = SecurityGroupRule::with(api, "group-id", &texts(objects, InGroup::SECURITY_GROUP_ID)).await?;
        let show = |mut known: R| {
            let rules = own(&known, &all);
            let first = rules.iter().min_by_key(|rule| rule.id())?;
            let peers: Vec<_> = rules.iter().map(|rule| permission_of(rule).peer).collect();
            let group = known.settle(said(first.id()), &peers);
            if group.description.given() != first.description.given() {
                group.description = first.description.clone();
            }
            Some(known)
        };
        Ok(each_decoded(objects, show))
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        Ok(ids(&find(api, self).await?))
    }

    /// The ID is learnt once the rule is listed.
    async fn create(&self, api: Api<'_>) -> Result<String> {
        permission::change(api, self.group(), &Permissions::new(), &self.written()).await?;
        Ok("the rule".into())
    }

    async fn converge(&self, api: Api<'_>, _: &str, _: &R) -> Result<()> {
        change(api, self, &self.written()).await
    }

    async fn delete(&self, api: Api<'_>, _: &str) -> Result<()> {
        change(api, self, &Permissions::new()).await
    }

    async fn sketch(api: Api<'_>, id: &str) -> Result<Value> {
        R::named(api, id).await
    }
}
