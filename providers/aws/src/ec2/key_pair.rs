//! `aws_key_pair`.

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::{Filter, KeyPairInfo, ResourceType};
use kprov_contract::Schema;
use kprov_contract::dynamic::Draft;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::{filter, initial_tags, new_id, tags_all};
use crate::api::Api;
use crate::managed::{Kind, fixed, optional, output, tagged, text};
use crate::names;
use crate::tags::Tags;

pub struct KeyPair;

impl KeyPair {
    async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<KeyPairInfo>> {
        Ok(call!(api, api.ec2.describe_key_pairs().include_public_key(true).filters(filter))?
            .key_pairs
            .unwrap_or_default())
    }
}

fn name(planned: &Value, key: &str) -> String {
    optional(planned, "key_name").unwrap_or_else(|| format!("kprov-{key}"))
}

/// AWS puts its own comment on a key.
fn same_key(a: &str, b: &str) -> bool {
    a.split_whitespace().take(2).eq(b.split_whitespace().take(2))
}

#[async_trait]
impl Kind for KeyPair {
    fn schema(&self) -> Schema {
        let attributes = [
            text("key_name", "Its name.").or_computed().force_new(),
            fixed("public_key", "The public key, in OpenSSH's form."),
            output("key_pair_id", "Its `key-…` ID."),
            output("fingerprint", "Its fingerprint."),
        ];
        tagged("aws_key_pair", "An SSH public key for instances. Its ID is its name.", attributes)
            .deriving(&["id"], &["key_name"])
            .deriving(&["fingerprint"], &["public_key"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let plain =
            |name: &str| name.len() <= 255 && name.trim() == name && name.chars().all(|c| matches!(c, ' '..='~'));
        names::require(draft, "key_name", plain, "up to 255 ASCII characters, with no space at either end")?;
        let key = draft.planned().text("public_key");
        if key.contains("PRIVATE KEY") {
            return Err(draft.invalid("public_key", "this is a private key").help("give the .pub file"));
        }
        if draft.prior.is_some_and(|prior| !key.is_empty() && same_key(prior.text("public_key"), key)) {
            draft.keep_prior("public_key");
        }
        Ok(())
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, pair): (&&Value, Option<KeyPairInfo>)| {
            let pair = pair?;
            let other_key = pair.public_key().filter(|key| !same_key(key, object.text("public_key")));
            Some(object.with_all(other_key.map(|key| ("public_key", key.into()))).with_all([
                ("key_name", pair.key_name().into()),
                ("key_pair_id", pair.key_pair_id().into()),
                ("fingerprint", pair.key_fingerprint().into()),
                tags_all(pair.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "key-name", key_name)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>> {
        let named = KeyPair::describe(api, filter("key-name", [&*name(planned, key)])).await?.into_iter();
        Ok(named
            .filter(|pair| pair.tags().iter().any(|tag| tag.value() == Some(key)))
            .filter_map(|pair| pair.key_name)
            .collect())
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let request = (api.ec2.import_key_pair())
            .key_name(name(planned, key))
            .public_key_material(Blob::new(planned.text("public_key").trim()))
            .tag_specifications(initial_tags(ResourceType::KeyPair, planned, key));
        new_id(call_once!(api, request)?.key_name())
    }

    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        super::retag(api, object.text("key_pair_id"), set, unset).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_key_pair().key_name(prior.text("id"))).map(drop)
    }
}
