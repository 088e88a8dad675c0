//! The data sources `aws_ami` and `aws_availability_zones`.

use aws_sdk_ec2::types::Filter;

use crate::prelude::*;

#[derive(Schema)]
pub struct Condition {
    /// One of EC2's filters.
    pub name: String,
    /// What it may be.
    pub values: BTreeSet<String>,
}

fn filters(conditions: &[Condition]) -> impl Iterator<Item = Filter> {
    conditions.iter().map(|condition| filter(&condition.name, &condition.values))
}

/// One machine image.
#[derive(Schema)]
#[schema(data = "aws_ami")]
pub struct Ami {
    /// Account IDs, `self` or `amazon`. Anyone can publish an image of any name.
    pub owners: Vec<String>,
    /// Whether to take the newest when several match.
    #[schema(default = false)]
    pub most_recent: bool,
    /// A pattern for its name.
    pub name_regex: Option<String>,
    /// Conditions that must all hold.
    #[schema(block_set)]
    pub filter: Vec<Condition>,
    /// Its ID.
    pub id: Computed<String>,
    /// The same as `id`.
    pub image_id: Computed<String>,
    /// Its name.
    pub name: Computed<String>,
    /// `x86_64` or `arm64`.
    pub architecture: Computed<String>,
    /// When it was made.
    pub creation_date: Computed<String>,
    /// Its root device.
    pub root_device_name: Computed<String>,
}

impl DataSource<Ami> for Aws {
    async fn read(&self, ctx: &Context, config: Ami) -> Result<Ami> {
        let api = self.api(ctx)?;
        let pattern =
            config.name_regex.as_deref().map(regex::Regex::new).transpose().context("invalid `name_regex`")?;
        let request = api.ec2.describe_images().set_owners(strings(&config.owners));
        let mut images = pages!(api, filters(&config.filter).fold(request, |request, it| request.filters(it)), images);
        images.retain(|image| pattern.iter().all(|pattern| pattern.is_match(image.name().unwrap_or_default())));
        if images.len() > 1 && !config.most_recent {
            let error = Diagnostic::error(format!("{} images match", images.len()));
            bail!(error.help("narrow the filters, or set `most_recent = true`"));
        }
        // Of several that are as new, Terraform takes the first, and another choice would replace its machines.
        let newest = images.iter().rev().max_by_key(|image| image.creation_date());
        let image = newest.ok_or_else(|| {
            Diagnostic::error(format!("no image matches in {}", api.region)).help("check the owners and filters")
        })?;
        Ok(Ami {
            id: said(image.image_id()),
            image_id: said(image.image_id()),
            name: said(image.name()),
            architecture: said(image.architecture()),
            creation_date: said(image.creation_date()),
            root_device_name: said(image.root_device_name()),
            ..config
        })
    }
}

/// The region's zones.
#[derive(Schema)]
#[schema(data = "aws_availability_zones")]
pub struct Zones {
    /// Only zones in this state, such as `available`.
    pub state: Option<String>,
    /// Zones to leave out.
    #[schema(optional)]
    pub exclude_names: BTreeSet<String>,
    /// Conditions that must all hold.
    #[schema(block_set)]
    pub filter: Vec<Condition>,
    /// Their names, sorted.
    pub names: Computed<Vec<String>>,
    /// Their IDs, in the same order.
    pub zone_ids: Computed<Vec<String>>,
    /// The region.
    pub id: Computed<String>,
}

impl DataSource<Zones> for Aws {
    async fn read(&self, ctx: &Context, config: Zones) -> Result<Zones> {
        let api = self.api(ctx)?;
        let filters = filters(&config.filter).chain(config.state.as_ref().map(|state| filter("state", [state])));
        let reply = call!(api, filters.fold(api.ec2.describe_availability_zones(), |request, it| request.filters(it)))?;
        let zones = reply.availability_zones.into_iter().flatten().filter_map(|zone| zone.zone_name.zip(zone.zone_id));
        let zones: BTreeSet<_> = zones.filter(|(name, _)| !config.exclude_names.contains(name)).collect();
        let (names, ids): (Vec<_>, Vec<_>) = zones.into_iter().unzip();
        Ok(Zones { names: names.into(), zone_ids: ids.into(), id: api.region.as_str().into(), ..config })
    }
}
