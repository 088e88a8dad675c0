//! `time_sleep`.

use kprov_contract::prelude::*;

use super::provider::Basic;

/// Waits when it is created or destroyed, and so holds up what depends on it. A gate waits for a condition instead.
#[derive(Schema, Default)]
#[schema(resource = "time_sleep", role = Logical)]
pub struct Sleep {
    /// How long its creation takes, such as `30s`.
    create_duration: Option<Duration>,
    /// How long its deletion takes. It counts once it has been applied.
    destroy_duration: Option<Duration>,
    /// Values whose change replaces it, so that it waits again.
    #[schema(optional, force_new)]
    triggers: BTreeMap<String, Str>,
    /// When its creation ended.
    id: Computed<String>,
}

fn now() -> Computed<String> {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
}

impl Resource<Sleep> for Basic {
    fn plan(&self, draft: &mut Draft<Sleep>) -> Result<(), Diagnostic> {
        if draft.value(Sleep::CREATE_DURATION).is_null() && draft.value(Sleep::DESTROY_DURATION).is_null() {
            return Err(draft
                .invalid(Sleep::CREATE_DURATION, "it would never wait")
                .help("set `create_duration` or `destroy_duration`"));
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: Sleep) -> Result<Sleep> {
        ctx.pause(planned.create_duration.unwrap_or_default()).await?;
        Ok(Sleep { id: now(), ..planned })
    }

    async fn delete(&self, ctx: &Context, prior: Sleep) -> Result<()> {
        ctx.pause(prior.destroy_duration.unwrap_or_default()).await
    }

    async fn import(&self, _: &Context, id: &str) -> Result<Sleep> {
        let (create, destroy) =
            id.split_once(',').context("the ID must be `CREATE_DURATION,DESTROY_DURATION`, and either may be empty")?;
        let [create, destroy] =
            [create, destroy].map(|text| (!text.is_empty()).then(|| Duration::parse(text)).transpose());
        Ok(Sleep { create_duration: create?, destroy_duration: destroy?, id: now(), ..Sleep::default() })
    }
}
