//! `aws_key_pair`.

use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::{KeyPairInfo, ResourceType};

use crate::prelude::*;

/// An SSH public key for instances. Its ID is its name.
#[derive(Schema)]
#[schema(resource = "aws_key_pair", refine = deriving_id)]
pub struct KeyPair {
    /// Its name.
    #[schema(optional, force_new)]
    pub key_name: Computed<String>,
    /// The public key, in OpenSSH's form.
    #[schema(required, force_new)]
    pub public_key: Option<String>,
    /// Its `key-…` ID.
    pub key_pair_id: Computed<String>,
    /// Its fingerprint.
    #[schema(derived_from(public_key))]
    pub fingerprint: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

fn deriving_id(schema: Schema) -> Schema {
    schema.deriving(&[Tagged::ID.name], &[KeyPair::KEY_NAME.name])
}

fn name(api: Api, planned: &KeyPair) -> String {
    planned.key_name.given().unwrap_or_else(|| format!("kprov-{}", api.ctx.key()))
}

/// AWS puts its own comment on a key.
fn has_key(pair: Partial<KeyPair>, key: &str) -> bool {
    pair.text(KeyPair::PUBLIC_KEY).is_some_and(|own| own.split_whitespace().take(2).eq(key.split_whitespace().take(2)))
}

#[async_trait]
impl Kind for KeyPair {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        let plain =
            |name: &str| name.len() <= 255 && name.trim() == name && name.chars().all(|c| matches!(c, ' '..='~'));
        names::require(draft, Self::KEY_NAME, plain, "up to 255 ASCII characters, with no space at either end")?;
        let Some(key) = draft.text(Self::PUBLIC_KEY).given() else { return Ok(()) };
        if key.contains("PRIVATE KEY") {
            return Err(draft.invalid(Self::PUBLIC_KEY, "this is a private key").help("give the .pub file"));
        }
        if draft.prior().is_some_and(|prior| has_key(prior, &key)) {
            draft.keep_prior(Self::PUBLIC_KEY);
        }
        Ok(())
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |known: Partial<Self>, pair: KeyPairInfo, tagged| {
            Ok(KeyPair {
                key_name: seen(pair.key_name),
                public_key: pair.public_key.filter(|key| !has_key(known, key)).or(known.known(Self::PUBLIC_KEY)),
                key_pair_id: seen(pair.key_pair_id),
                fingerprint: seen(pair.key_fingerprint),
                tagged,
            })
        };
        described(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        KeyPairInfo::created_among(api, "key-name", &name(api, self)).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let request = (api.ec2.import_key_pair().key_name(name(api, self)))
            .set_public_key_material(self.public_key.as_ref().map(|key| Blob::new(key.trim())))
            .tag_specifications(initial_tags(api, ResourceType::KeyPair, &self.tagged));
        reported(call_once!(api, request)?.key_name, "ID")
    }

    async fn retag(&self, api: Api<'_>, _: &str, set: Tags, unset: Vec<String>) -> Result<()> {
        super::listing::retag(api, self.key_pair_id.get()?, set, unset).await
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_key_pair().key_name(id)).map(drop)
    }
}
