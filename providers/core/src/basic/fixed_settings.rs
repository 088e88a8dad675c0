//! `fixed_settings`: refuses a change to what cannot change once a cluster exists.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::codes::FIXED_SETTING;
use kprov_lang::{Type, Value};

pub struct FixedSettings;

#[async_trait]
impl DataSource for FixedSettings {
    fn schema(&self) -> Schema {
        let setting = Type::of("object({ name = string, value = string, was = list(string), instead = string })");
        let settings = "Each one's `name`, which starts with that of the input; its `value`; the values that it `was` \
                        applied with; and what to do `instead`.";
        let attributes = [
            Attr::required("cluster", Type::String, "The name that waivers give: `fixed-setting:CLUSTER/NAME`."),
            Attr::required("settings", Type::list(setting), settings),
        ];
        let doc = "Fails the plan at the first setting that has earlier values and matches none of them. An empty one \
                   matches anything.";
        Schema::new("fixed_settings", doc, attributes)
    }

    fn reads_only_state(&self) -> bool {
        true
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        self.check_early(ctx, config).map(|()| config.clone())
    }

    /// By the time that apply knows a value, nodes may have been given it.
    fn check_early(&self, ctx: &Context, config: &Value) -> Result<()> {
        for setting in config.attr("settings").items() {
            let (name, value, was) = (setting.text("name"), setting.attr("value"), setting.attr("was").items());
            let Some(first) = was.first() else { continue };
            let is_same = |old: &Value| !value.is_unknown() && old.as_str() == value.as_str();
            if was.iter().any(|old| is_same(old) || old.as_str() == Some("")) {
                continue;
            }
            let show = |value: &Value| value.as_str().map_or("unset".to_owned(), kprov_lang::quote);
            let (to, instead) = match value.is_unknown() {
                true => (
                    "a value that is known only during apply".into(),
                    "Write the value out, or apply its source first with -target.",
                ),
                false => (show(value), setting.text("instead")),
            };
            let message = format!("{name} cannot change from {} to {to}", show(first));
            let waiver = format!("{}/{name}", config.text("cluster"));
            let consent = ctx.require_consent(FIXED_SETTING, &waiver, message, instead);
            consent.map_err(|error| ctx.at_input(name.split('.').next().unwrap_or(name), error))?;
        }
        Ok(())
    }
}
