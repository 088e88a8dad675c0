//! What sets one kind of AWS object apart: how to describe, make, change and delete it.

use kprov_contract::prelude::*;

use crate::api::Api;
use crate::fields::{Found, Objects};
use crate::tags::{Tagged, Tags};

/// Every kind has an `id`, and those that take tags have [`Tagged`]. The key of a creation is that of `api.ctx`.
#[async_trait]
pub trait Kind: Typed {
    /// Objects that carry no key can't be told from someone else's, so they must not exist beforehand.
    const KEYLESS: bool = false;
    /// See [`Resource::ATTESTS`].
    const ATTESTS: bool = false;

    fn plan(_draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn claims(_planned: Partial<Self>) -> Vec<Claim> {
        Vec::new()
    }

    /// An object that is being imported is only a sketch.
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>>;

    async fn observed(&self, api: Api<'_>) -> Result<Option<Self>> {
        Self::observe_one(api, &self.to_value()).await
    }

    async fn observe_one(api: Api<'_>, object: &Value) -> Result<Option<Self>> {
        Self::observe(api, &[Partial::of(object)]).await?.pop().flatten().transpose()
    }

    /// A part that AWS lists later than the object itself, and that what `observe` gave still lacks.
    fn unlisted_part(&self) -> Option<&'static str> {
        None
    }

    /// The IDs of whatever this creation has made.
    async fn created(&self, api: Api<'_>) -> Result<Vec<String>>;

    /// The IDs of whatever is in the object's place, be it what is planned or not.
    async fn rivals(&self, api: Api<'_>) -> Result<Vec<String>> {
        self.created(api).await
    }

    /// Makes the object, and gives its ID.
    async fn create(&self, _api: Api<'_>) -> Result<String> {
        bail!("{} is made by `put`", Self::TYPE_NAME)
    }

    /// Brings everything but the tags of `current` to this, and waits until it can be used.
    async fn converge(&self, _api: Api<'_>, _id: &str, _current: &Self) -> Result<()> {
        Ok(())
    }

    /// Creates or updates it in one go, in place of `create` and `converge`, for a kind that batches.
    async fn put(&self, _api: Api<'_>, _prior: Option<&Self>) -> Result<Option<Self>> {
        Ok(None)
    }

    async fn retag(&self, api: Api<'_>, id: &str, set: Tags, unset: Vec<String>) -> Result<()> {
        // Load balancers and their parts are the kinds whose ID is an ARN.
        match id.starts_with("arn:") {
            true => crate::elb::owning::retag(api, id, set, unset).await,
            false => crate::ec2::listing::retag(api, id, set, unset).await,
        }
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()>;

    async fn attest(_api: Api<'_>, _id: &str) -> Result<Poll<String>> {
        bail!("{} is no machine", Self::TYPE_NAME)
    }

    /// What keeps it from being deleted.
    async fn blockers(&self, _api: Api<'_>, _id: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What `observe` needs to find the object that a user names.
    async fn sketch(_api: Api<'_>, id: &str) -> Result<Value> {
        Ok(Value::object([(Tagged::ID.name, id.into())]))
    }
}
