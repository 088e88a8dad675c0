//! `fixed_settings`: refuses a change to what cannot change once a cluster exists.

use kprov_contract::prelude::*;
use kprov_kit::codes::FIXED_SETTING;

use super::provider::Basic;

const UNKNOWN_REMEDY: &str = "Write the value out, or apply its source first with -target.";

/// Fails the plan at the first setting that has earlier values and matches none of them. An empty one matches anything.
#[derive(Schema)]
#[schema(data = "fixed_settings")]
pub struct FixedSettings {
    /// The name that waivers give: `fixed-setting:CLUSTER/NAME`.
    cluster: String,
    /// Each one's `name`, which starts with that of the input; its `value`; the values that it `was` applied with; and
    /// what to do `instead`.
    settings: Vec<Setting>,
}

#[derive(Schema)]
struct Setting {
    name: Str,
    #[schema(required)]
    value: Option<Str>,
    /// A null among them means that it was unset.
    #[schema(ty = "list(string)")]
    was: Value,
    #[schema(required)]
    instead: Option<Str>,
}

impl DataSource<FixedSettings> for Basic {
    const READS_ONLY_STATE: bool = true;

    async fn read(&self, ctx: &Context, config: FixedSettings) -> Result<FixedSettings> {
        self.check_early(ctx, Partial::<FixedSettings>::of(&config.to_value())).map(|()| config)
    }

    /// By the time that apply knows a value, nodes may have been given it.
    fn check_early(&self, ctx: &Context, config: Partial<FixedSettings>) -> Result<()> {
        for setting in config.items(FixedSettings::SETTINGS) {
            let (value, was) = (setting.value(Setting::VALUE), setting.value(Setting::WAS).items());
            let Some(first) = was.first() else { continue };
            let is_same = |old: &Value| !value.is_unknown() && old.as_str() == value.as_str();
            if was.iter().any(|old| is_same(old) || old.as_str() == Some("")) {
                continue;
            }
            // These only word the refusal, which stands even while they are unknown.
            let words =
                [config.text(FixedSettings::CLUSTER), setting.text(Setting::NAME), setting.text(Setting::INSTEAD)];
            let [cluster, name, instead] = words.map(Option::unwrap_or_default);
            let show = |value: &Value| value.as_str().map_or("unset".to_owned(), kprov_lang::quote);
            let (to, instead) = match value.is_unknown() {
                true => ("a value that is known only during apply".into(), UNKNOWN_REMEDY),
                false => (show(value), instead),
            };
            let message = format!("{name} cannot change from {} to {to}", show(first));
            let consent = ctx.require_consent(FIXED_SETTING, &format!("{cluster}/{name}"), message, instead);
            consent.map_err(|error| ctx.at_input(name.split('.').next().unwrap_or(name), error))?;
        }
        Ok(())
    }
}
