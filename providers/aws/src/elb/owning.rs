//! The names and tags by which load balancers and their parts are told from someone else's.

use std::collections::HashMap;

use aws_sdk_elasticloadbalancingv2::types::Tag;

use crate::prelude::*;

pub const PROTOCOLS: &[&str] = &["TCP", "TLS", "UDP", "TCP_UDP", "HTTP", "HTTPS"];

pub fn list(tags: Tags) -> Option<Vec<Tag>> {
    Some(tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

async fn tags_of(api: Api<'_>, arns: &[String]) -> Result<HashMap<String, Vec<Tag>>> {
    let mut all = HashMap::new();
    for some in arns.chunks(20) {
        let reply = call!(api, api.elb.describe_tags().set_resource_arns(strings(some)))?;
        all.extend(reply.tag_descriptions.into_iter().flatten().filter_map(|one| Some((one.resource_arn?, one.tags?))));
    }
    Ok(all)
}

/// What `show` makes of each object that `all` has under its ARN.
pub async fn with_tags<'a, K: Includes<Tagged>, L: Clone>(
    api: Api<'_>,
    objects: Objects<'a, K>,
    all: Vec<L>,
    arn: fn(&L) -> Option<&str>,
    show: impl Fn(Partial<'a, K>, L, Tagged) -> Result<K>,
) -> Result<Found<K>> {
    let all: HashMap<_, _> = all.iter().filter_map(|item| Some((arn(item)?, item))).collect();
    let found = texts(objects, Tagged::ID).into_iter().filter(|arn| all.contains_key(arn));
    let tags = tags_of(api, &found.map(String::from).collect::<Vec<_>>()).await?;
    let find = |known: &Partial<'a, K>| {
        let (arn, item) = all.get_key_value(known.text(Tagged::ID)?)?;
        let own = tags.get(*arn).into_iter().flatten().map(|tag| (tag.key(), tag.value()));
        Some(show(*known, L::clone(item), Tagged::found(*known, own)))
    };
    Ok(objects.iter().map(find).collect())
}

/// Those of `arns` that this creation made.
pub async fn made_here(api: Api<'_>, arns: &[String]) -> Result<Vec<String>> {
    let all = tags_of(api, arns).await?.into_iter();
    Ok(all.filter(|(_, tags)| tags.iter().any(|tag| tag.value() == Some(api.ctx.key()))).map(|(arn, _)| arn).collect())
}

/// AWS answers a creation that matches an existing object with that object, whoever owns it.
pub async fn ours_or_none(api: Api<'_>, rivals: &[String]) -> Result<Option<String>> {
    match (made_here(api, rivals).await?.pop(), rivals.first()) {
        (None, Some(rival)) => Err(exists_already(rival).into()),
        (ours, _) => Ok(ours),
    }
}

pub async fn retag(api: Api<'_>, arn: &str, set: Tags, unset: Vec<String>) -> Result<()> {
    if !set.is_empty() {
        call!(api, api.elb.add_tags().resource_arns(arn).set_tags(list(set)))?;
    }
    if !unset.is_empty() {
        call!(api, api.elb.remove_tags().resource_arns(arn).set_tag_keys(Some(unset)))?;
    }
    Ok(())
}

pub fn name(api: Api, planned: &Computed<String>) -> String {
    planned.given().unwrap_or_else(|| format!("kprov-{}", &api.ctx.key()[..24]))
}

pub fn check_name<R>(draft: &Draft<R>, name: Field<R, String>) -> Result<(), Diagnostic> {
    let plain =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && name.trim_matches('-') == name;
    let holds = |name: &str| plain(name) && (1..=32).contains(&name.len());
    names::require(draft, name, holds, "up to 32 letters, digits and inner hyphens")
}
