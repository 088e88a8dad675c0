//! The data sources `aws_ami` and `aws_availability_zones`.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use aws_sdk_ec2::types::Filter;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::filter;
use crate::api::Link;
use crate::managed::{output, strings, switch, text};

fn filter_blocks() -> Attr {
    let parts = [
        Attr::required("name", Type::String, "One of EC2's filters."),
        Attr::required("values", Type::set(Type::String), "What it may be."),
    ];
    Attr::block_set("filter", "Conditions that must all hold.", parts)
}

fn filters(config: &Value) -> Vec<Filter> {
    config.attr("filter").items().iter().map(|block| filter(block.text("name"), block.texts("values"))).collect()
}

pub struct Ami(pub Link);

#[async_trait]
impl DataSource for Ami {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required(
                "owners",
                Type::list(Type::String),
                "Account IDs, `self` or `amazon`. Anyone can publish an image of any name.",
            ),
            switch("most_recent", false, "Whether to take the newest when several match."),
            text("name_regex", "A pattern for its name."),
            filter_blocks(),
            output("id", "Its ID."),
            output("image_id", "The same as `id`."),
            output("name", "Its name."),
            output("architecture", "`x86_64` or `arm64`."),
            output("creation_date", "When it was made."),
            output("root_device_name", "Its root device."),
        ];
        Schema::new("aws_ami", "One machine image.", attributes)
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let api = self.0.api(ctx)?;
        let pattern = regex::Regex::new(config.text("name_regex")).context("invalid `name_regex`")?;
        let request = api.ec2.describe_images().set_owners(strings(config, "owners"));
        let mut images =
            pages!(api, filters(config).into_iter().fold(request, |request, filter| request.filters(filter)), images);
        images.retain(|image| pattern.is_match(image.name().unwrap_or_default()));
        if images.len() > 1 && !config.flag("most_recent") {
            return Err(Diagnostic::error(format!("{} images match", images.len()))
                .help("narrow the filters, or set `most_recent = true`")
                .into());
        }
        // Of several that are as new, Terraform takes the first, and another choice would replace its machines.
        let newest = images.iter().rev().max_by_key(|image| image.creation_date());
        let image = newest.ok_or_else(|| {
            Diagnostic::error(format!("no image matches in {}", api.region)).help("check the owners and filters")
        })?;
        Ok(config.with_all([
            ("id", image.image_id().into()),
            ("image_id", image.image_id().into()),
            ("name", image.name().into()),
            ("architecture", image.architecture().map(|arch| arch.as_str()).into()),
            ("creation_date", image.creation_date().into()),
            ("root_device_name", image.root_device_name().into()),
        ]))
    }
}

pub struct Zones(pub Link);

#[async_trait]
impl DataSource for Zones {
    fn schema(&self) -> Schema {
        let list = |name, doc| Attr::computed(name, Type::list(Type::String), doc);
        let attributes = [
            text("state", "Only zones in this state, such as `available`."),
            Attr::optional("exclude_names", Type::set(Type::String), "Zones to leave out."),
            filter_blocks(),
            list("names", "Their names, sorted."),
            list("zone_ids", "Their IDs, in the same order."),
            output("id", "The region."),
        ];
        Schema::new("aws_availability_zones", "The region's zones.", attributes)
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let api = self.0.api(ctx)?;
        let state = config.attr("state").as_str().map(|state| filter("state", [state]));
        let request = filters(config)
            .into_iter()
            .chain(state)
            .fold(api.ec2.describe_availability_zones(), |request, filter| request.filters(filter));
        let reply = call!(api, request)?;
        let mut zones: Vec<_> =
            reply.availability_zones().iter().filter_map(|zone| zone.zone_name().zip(zone.zone_id())).collect();
        zones.retain(|(name, _)| !config.texts("exclude_names").any(|excluded| excluded == *name));
        zones.sort_unstable();
        let (names, ids): (Vec<_>, Vec<_>) = zones.into_iter().unzip();
        Ok(config.with_all([
            ("names", Value::strings(names)),
            ("zone_ids", Value::strings(ids)),
            ("id", api.region.as_str().into()),
        ]))
    }
}
