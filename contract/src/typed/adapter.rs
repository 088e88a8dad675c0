//! Turns a typed resource or data source into the dynamic one that the engine calls.

use super::{DataSource, Draft, Partial, Resource, Typed};
use crate::common::*;
use crate::{Claim, Context, Disruption, Fact, Observed, Poll, Related, Schema, dynamic};

/// The [`crate::Offers`] of a provider in an `Arc`: its resource types, and after a second semicolon its data sources.
#[macro_export]
macro_rules! offers {
    ($provider:expr; $($resource:ty),* $(,)? $(; $($data:ty),* $(,)?)?) => {{
        let provider = $provider;
        $crate::Offers {
            resources: vec![$($crate::Adapter::<_, $resource>::resource(&provider)),*],
            data_sources: vec![$($($crate::Adapter::<_, $data>::data_source(&provider)),*)?],
            ephemerals: Vec::new(),
        }
    }};
}

pub struct Adapter<P, R>(Arc<P>, PhantomData<fn() -> R>);

impl<P: Resource<R>, R: Typed> Adapter<P, R> {
    pub fn resource(provider: &Arc<P>) -> (kprov_lang::Str, Arc<dyn dynamic::Resource>) {
        const { assert!(!R::IS_DATA, "it is declared as a data source") };
        (R::TYPE_NAME.into(), Arc::new(Adapter(provider.clone(), PhantomData::<fn() -> R>)))
    }
}

impl<P: DataSource<R>, R: Typed> Adapter<P, R> {
    pub fn data_source(provider: &Arc<P>) -> (kprov_lang::Str, Arc<dyn dynamic::DataSource>) {
        const { assert!(R::IS_DATA, "it is declared as a resource") };
        (R::TYPE_NAME.into(), Arc::new(Adapter(provider.clone(), PhantomData::<fn() -> R>)))
    }
}

/// Written over nulls, an empty collection stays as if it were left out.
fn blank<R: Typed>() -> Value {
    Value::object(R::attributes().into_iter().map(|attr| (attr.name, attr.default.unwrap_or_else(Value::null))))
}

#[async_trait]
impl<P: Resource<R>, R: Typed> dynamic::Resource for Adapter<P, R> {
    fn schema(&self) -> Schema {
        R::schema()
    }

    fn plan(&self, draft: &mut dynamic::Draft) -> Result<(), Diagnostic> {
        R::validate(draft.config).map_err(|(name, error)| error.at(&(draft.locate)(name)))?;
        self.0.plan(&mut Draft::of(draft))
    }

    fn claims(&self, planned: &Value) -> Vec<Claim> {
        self.0.claims(Partial::of(planned))
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        self.0.deletion_disrupts(Partial::of(prior))
    }

    async fn prepare(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.0.prepare(ctx, R::read(prior)?).await
    }

    fn outlasts_deletion(&self, prior: &Value) -> bool {
        self.0.outlasts_deletion(Partial::of(prior))
    }

    fn attests(&self) -> bool {
        P::ATTESTS
    }

    async fn attest(&self, ctx: &Context, machine: &Value) -> Result<Poll<String>> {
        self.0.attest(ctx, R::read(machine)?).await
    }

    fn remains(&self, prior: &Value, next: Option<&Value>, held: &[(&str, &Value)]) -> Option<(&'static str, Value)> {
        self.0.remains(Partial::of(prior), next.map(Partial::of), held)
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        Ok(self.0.read(ctx, R::read(prior)?).await?.map(|found| found.write(prior)))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(self.0.create(ctx, R::read(planned)?).await?.write(planned))
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        Ok(self.0.update(ctx, R::read(prior)?, R::read(planned)?).await?.write(planned))
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.0.delete(ctx, R::read(prior)?).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(self.0.recover(ctx, R::read(planned)?).await?.map(|found| found.write(planned)))
    }

    async fn convert(&self, _: &Context, former: dynamic::Former<'_>) -> Result<Value> {
        Ok(self.0.convert(former.kind, former.stored)?.write(&blank::<R>()))
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        Ok(self.0.import(ctx, id).await?.write(&blank::<R>()))
    }

    async fn already_true(
        &self,
        ctx: &Context,
        planned: &Value,
        related: &Related,
        facts: &[Fact],
    ) -> Result<Vec<Fact>> {
        self.0.already_true(ctx, Partial::of(planned), related, facts).await
    }
}

#[async_trait]
impl<P: DataSource<R>, R: Typed> dynamic::DataSource for Adapter<P, R> {
    fn schema(&self) -> Schema {
        R::schema()
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        R::validate(config).map_err(|(_, error)| error)?;
        Ok(self.0.read(ctx, R::read(config)?).await?.write(config))
    }

    fn is_pure(&self, config: &Value) -> bool {
        self.0.is_pure(Partial::of(config))
    }

    fn reads_only_state(&self) -> bool {
        P::READS_ONLY_STATE
    }

    fn check_early(&self, ctx: &Context, config: &Value) -> Result<()> {
        R::validate(config).map_err(|(_, error)| error)?;
        self.0.check_early(ctx, Partial::of(config))
    }

    fn warnings(&self, ctx: &Context, result: &Value) -> Vec<Diagnostic> {
        self.0.warnings(ctx, Partial::of(result))
    }

    fn is_remembered(&self) -> bool {
        P::IS_REMEMBERED
    }

    fn fetches_files(&self) -> bool {
        P::FETCHES_FILES
    }
}
