//! What a provider does with objects of one type. Each method is that of [`crate::dynamic`], where it is described.

use super::{Draft, Partial, Typed};
use crate::common::*;
use crate::{Claim, Context, Disruption, Fact, Observed, Poll, Related};

/// A provider implements it once for each of its resource types. What a method leaves alone in an object keeps its
/// spelling and its marks.
pub trait Resource<R: Typed>: Send + Sync + 'static {
    /// Whether it is a machine whose platform answers [`Resource::attest`].
    const ATTESTS: bool = false;

    fn plan(&self, _draft: &mut Draft<R>) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn claims(&self, _planned: Partial<R>) -> Vec<Claim> {
        Vec::new()
    }

    fn deletion_disrupts(&self, _prior: Partial<R>) -> Vec<Disruption> {
        Vec::new()
    }

    fn outlasts_deletion(&self, _prior: Partial<R>) -> bool {
        false
    }

    fn remains(
        &self,
        _prior: Partial<R>,
        _successor: Option<Partial<R>>,
        _contents: &[(&str, &Value)],
    ) -> Option<(&'static str, Value)> {
        None
    }

    fn read(&self, _ctx: &Context, prior: R) -> impl Future<Output = Result<Observed<R>>> + Send {
        async { Ok(Observed::Present(prior)) }
    }

    fn create(&self, ctx: &Context, planned: R) -> impl Future<Output = Result<R>> + Send;

    fn update(&self, _ctx: &Context, _prior: R, planned: R) -> impl Future<Output = Result<R>> + Send {
        async { Ok(planned) }
    }

    fn delete(&self, _ctx: &Context, _prior: R) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn recover(&self, _ctx: &Context, _planned: R) -> impl Future<Output = Result<Option<R>>> + Send {
        async { Ok(None) }
    }

    fn convert(&self, kind: &str, _stored: &Value) -> Result<R> {
        bail!("a `{kind}` cannot become a `{}`", R::TYPE_NAME)
    }

    fn import(&self, _ctx: &Context, _id: &str) -> impl Future<Output = Result<R>> + Send {
        async { bail!("{} cannot be imported", R::TYPE_NAME) }
    }

    fn prepare(&self, _ctx: &Context, _prior: R) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn attest(&self, _ctx: &Context, _machine: R) -> impl Future<Output = Result<Poll<String>>> + Send {
        async { bail!("its platform cannot tell its keys") }
    }

    fn already_true(
        &self,
        _ctx: &Context,
        _planned: Partial<'_, R>,
        _related: &Related,
        _facts: &[Fact],
    ) -> impl Future<Output = Result<Vec<Fact>>> + Send {
        async { Ok(Vec::new()) }
    }
}

/// A provider implements it once for each of its data sources.
pub trait DataSource<R: Typed>: Send + Sync + 'static {
    const READS_ONLY_STATE: bool = false;
    const IS_REMEMBERED: bool = false;
    const FETCHES_FILES: bool = false;

    fn read(&self, ctx: &Context, config: R) -> impl Future<Output = Result<R>> + Send;

    fn is_pure(&self, _config: Partial<R>) -> bool {
        Self::READS_ONLY_STATE
    }

    fn check_early(&self, _ctx: &Context, _config: Partial<R>) -> Result<()> {
        Ok(())
    }

    fn warnings(&self, _ctx: &Context, _result: Partial<R>) -> Vec<Diagnostic> {
        Vec::new()
    }
}
