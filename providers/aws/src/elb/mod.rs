//! Load balancers, and the ways of finding and tagging that their parts share. Each part's ID is its ARN.

mod attachment;
mod listener;
mod load_balancer;
mod target_group;

use std::collections::HashMap;

use anyhow::Result;
use aws_sdk_elasticloadbalancingv2::types::Tag;
use kprov_contract::dynamic::Draft;
use kprov_lang::{Diagnostic, Value};

use super::api::Api;
use super::managed::{Kind, exists_already, optional};
use super::names;
use super::tags::{self, Tags};

pub fn kinds() -> Vec<Box<dyn Kind>> {
    vec![
        Box::new(load_balancer::LoadBalancer),
        Box::new(target_group::TargetGroup),
        Box::new(listener::Listener),
        Box::new(attachment::Attachment),
    ]
}

fn list(tags: Tags) -> Option<Vec<Tag>> {
    Some(tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

async fn tags_of(api: Api<'_>, arns: Vec<String>) -> Result<HashMap<String, Vec<Tag>>> {
    let mut all = HashMap::new();
    for some in arns.chunks(20) {
        let reply = call!(api, api.elb.describe_tags().set_resource_arns(Some(some.to_vec())))?;
        all.extend(reply.tag_descriptions.into_iter().flatten().filter_map(|one| Some((one.resource_arn?, one.tags?))));
    }
    Ok(all)
}

/// Adds `arn` and `tags_all` to the objects that were found.
async fn with_tags(api: Api<'_>, objects: Vec<Option<Value>>) -> Result<Vec<Option<Value>>> {
    let all = tags_of(api, objects.iter().flatten().filter_map(|object| optional(object, "id")).collect()).await?;
    let tagged = |object: Value| {
        let own = optional(&object, "id").and_then(|arn| all.get(&arn)).into_iter().flatten();
        object
            .with("tags_all", tags::visible(own.map(|tag| (tag.key(), tag.value()))))
            .with("arn", object.attr("id").clone())
    };
    Ok(objects.into_iter().map(|object| object.map(tagged)).collect())
}

/// Those of `arns` that the creation with this key made.
async fn made_by(api: Api<'_>, arns: Vec<String>, key: &str) -> Result<Vec<String>> {
    let all = tags_of(api, arns).await?.into_iter();
    Ok(all.filter(|(_, tags)| tags.iter().any(|tag| tag.value() == Some(key))).map(|(arn, _)| arn).collect())
}

/// AWS answers a creation that matches an existing object with that object, whoever owns it.
async fn ours_or_none(api: Api<'_>, rivals: Vec<String>, key: &str) -> Result<Option<String>> {
    match (made_by(api, rivals.clone(), key).await?.pop(), rivals.first()) {
        (None, Some(rival)) => Err(exists_already(rival).into()),
        (ours, _) => Ok(ours),
    }
}

async fn retag(api: Api<'_>, arn: &str, set: Tags, unset: Vec<String>) -> Result<()> {
    if !set.is_empty() {
        call!(api, api.elb.add_tags().resource_arns(arn).set_tags(list(set)))?;
    }
    if !unset.is_empty() {
        call!(api, api.elb.remove_tags().resource_arns(arn).set_tag_keys(Some(unset)))?;
    }
    Ok(())
}

fn name(planned: &Value, key: &str) -> String {
    optional(planned, "name").unwrap_or_else(|| format!("kprov-{}", &key[..24]))
}

fn check_name(draft: &Draft) -> Result<(), Diagnostic> {
    let plain =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && name.trim_matches('-') == name;
    let holds = |name: &str| plain(name) && (1..=32).contains(&name.len());
    names::require(draft, "name", holds, "up to 32 letters, digits and inner hyphens")
}
