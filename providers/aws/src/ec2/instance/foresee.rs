//! Asks EC2, while every instance is still there, whether the planned launches and resizes can work.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use aws_sdk_ec2::types::{Image, ImageState, LocationType};
use kprov_contract::Outlook;
use kprov_contract::{Action, Change};
use kprov_kit::attrs::Attrs;
use kprov_kit::codes::BAD_IMAGE;
use kprov_kit::lost_state;
use kprov_lang::{Diagnostic, Value};

use super::{Instance, KIND};
use crate::api::{Api, Link, unless};
use crate::ec2::{by, filter};
use crate::managed::block;
use crate::tags::CREATION;

/// A change's index, and its planned instance.
type Step<'a> = (usize, &'a Value);

pub async fn launches(link: &Link, outlook: &Outlook<'_>) {
    let matters = |change: &Change| match change.before.as_ref().zip(change.after.as_ref()) {
        Some((old, new)) if change.action == Action::Update => {
            ["instance_type", "ami_architecture"].iter().any(|name| old.attr(name) != new.attr(name))
        }
        _ => change.puts(),
    };
    let changes = outlook.changes_of_untyped(KIND).filter(|(_, change)| matters(change));
    let steps: Vec<Step> = changes.filter_map(|(at, change)| Some((at, change.after.as_ref()?))).collect();
    if steps.is_empty() || !outlook.is_live().await {
        return;
    }
    let ctx = outlook.context(steps[0].0);
    let Ok(api) = link.api(&ctx) else { return };
    for outcome in [find_strays(api, outlook, &steps).await, check_fit(api, outlook, &steps).await] {
        if let Err(error) = outcome {
            let warning = Diagnostic::warning(format!("could not check the planned instances with EC2: {error:#}"));
            outlook.report(steps[0].0, warning.help("a mistake in them will show only during apply"));
        }
    }
}

/// Nodes that kprov launched under the names of the planned ones, and that state doesn't have.
async fn find_strays(api: Api<'_>, outlook: &Outlook<'_>, steps: &[Step<'_>]) -> Result<()> {
    let new_node = |(at, planned): &Step| {
        let change = &outlook.plan.changes[*at];
        let unit = change.unit.as_ref().filter(|_| change.action == Action::Create && !outlook.is_resumed(*at))?;
        Some((planned.attr("tags_all").attr("Name").as_str()?.to_owned(), (*at, unit.cluster.clone())))
    };
    let new_nodes: HashMap<_, _> = steps.iter().filter_map(new_node).collect();
    let stored = api.ctx.objects_untyped(KIND);
    let ids: HashSet<_> = stored.iter().map(|object| object.attributes.text("id")).collect();
    let clusters: HashSet<_> = stored.iter().filter_map(|object| Some(&object.unit.as_ref()?.cluster)).collect();
    let subnets: HashSet<_> = stored.iter().map(|object| object.attributes.text("subnet_id")).collect();

    for names in by("tag:Name", new_nodes.keys().map(String::as_str)) {
        for instance in Instance::describe(api, names).await? {
            let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key)).and_then(|tag| tag.value());
            let named = tag("Name").and_then(|name| new_nodes.get_key_value(name));
            let Some((name, (at, cluster))) = named.filter(|_| tag(CREATION).is_some()) else { continue };
            let (id, subnet) = (instance.instance_id().unwrap_or_default(), instance.subnet_id().unwrap_or_default());
            // Once a cluster exists, a namesake in other subnets is another cluster.
            let planned = outlook.plan.changes[*at].after.iter().any(|planned| planned.text("subnet_id") == subnet);
            if !ids.contains(id) && (!clusters.contains(cluster) || planned || subnets.contains(subnet)) {
                let evidence = format!("kprov has already launched {name} as {id}");
                outlook.report(*at, lost_state::finding(&evidence, "terminate the old instances, or use another name"));
            }
        }
    }
    Ok(())
}

/// What EC2 has of the things that the steps name. `None` is confirmed absence.
#[derive(Default)]
struct Catalog<'a> {
    images: HashMap<&'a str, Option<Image>>,
    /// The architectures of each instance type.
    types: HashMap<&'a str, Option<Vec<String>>>,
    /// The zones that offer each.
    offers: HashMap<&'a str, BTreeSet<String>>,
    /// The zone of each subnet.
    zones: HashMap<String, String>,
}

impl<'a> Catalog<'a> {
    async fn of(api: Api<'_>, instances: &[&'a Value]) -> Result<Catalog<'a>> {
        let named = |name| instances.iter().filter_map(|one| one.attr(name).as_str()).collect::<BTreeSet<_>>();
        let mut catalog = Catalog::default();
        for id in named("ami") {
            let reply = call!(api, api.ec2.describe_images().image_ids(id));
            let reply = unless(reply, |fault| fault.code.starts_with("InvalidAMIID"))?;
            catalog.images.insert(id, reply.and_then(|reply| reply.images?.pop()));
        }
        for name in named("instance_type") {
            let reply = call!(api, api.ec2.describe_instance_types().instance_types(name.into()));
            let found = unless(reply, |fault| fault.code.starts_with("InvalidInstanceType"))?;
            let found = found.and_then(|reply| reply.instance_types?.pop()).map(|found| {
                let supported = found.processor_info.and_then(|processor| processor.supported_architectures);
                supported.into_iter().flatten().map(|arch| arch.as_str().to_owned()).collect()
            });
            catalog.types.insert(name, found);
            let request = api.ec2.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
            let offers = pages!(api, request.filters(filter("instance-type", [name])), instance_type_offerings);
            catalog.offers.insert(name, offers.into_iter().filter_map(|offer| offer.location).collect());
        }
        for ids in by("subnet-id", named("subnet_id").into_iter()) {
            let subnets = pages!(api, api.ec2.describe_subnets().filters(ids), subnets);
            catalog.zones.extend(subnets.into_iter().filter_map(|one| one.subnet_id.zip(one.availability_zone)));
        }
        Ok(catalog)
    }

    fn image_problem(&self, planned: &Value, region: &str) -> Option<Diagnostic> {
        let id = planned.text("ami");
        let Some(image) = self.images.get(id)? else {
            let finding = BAD_IMAGE.finding(format!("{region} has no image {id:?} that this account may use"));
            return Some(finding.help("an image has another ID in each region; check `ami`"));
        };
        let (arch, kind) = (image.architecture().map_or("", |arch| arch.as_str()), planned.text("instance_type"));
        let wanted = planned.attr("ami_architecture").as_str().unwrap_or(arch);
        let root = image.block_device_mappings().iter().find(|one| one.device_name() == image.root_device_name());
        let least = root.and_then(|root| root.ebs()?.volume_size()).map_or(0, i64::from);
        let size = block(planned, "root_block_device").attr("volume_size").as_i64();
        let (problem, help) = if let Some(state) = image.state().filter(|state| **state != ImageState::Available) {
            (format!("is {state}, not available"), "wait for it, or choose another")
        } else if wanted != arch {
            (format!("is for {arch}, not {wanted}"), "choose an image for the node's `arch`, or correct that")
        } else if self.architectures(kind).is_some_and(|all| !all.iter().any(|one| one == arch)) {
            (format!("is for {arch}, which the instance type {kind} cannot run"), "change `instance_type` or the image")
        } else if let Some(size) = size.filter(|size| *size < least) {
            (format!("needs a root volume of {least} GiB, not {size}"), "raise the volume's size")
        } else {
            return None;
        };
        Some(BAD_IMAGE.finding(format!("the image {id} {problem}")).help(help))
    }

    fn architectures(&self, kind: &str) -> Option<&Vec<String>> {
        self.types.get(kind)?.as_ref().filter(|all| !all.is_empty())
    }

    /// `resized` is the instance as it is now, if it stays.
    fn type_problem(&self, planned: &Value, resized: Option<&Value>, region: &str) -> Option<Diagnostic> {
        let kind = planned.text("instance_type");
        let zone = self.zones.get(planned.text("subnet_id")).map(String::as_str);
        let zone = zone.or(planned.attr("availability_zone").as_str());
        let offers = self.offers.get(kind)?;
        let old = resized.and_then(|old| self.architectures(old.text("instance_type")));
        // What runs already needs no offer.
        let is_new = resized.is_none_or(|old| old.text("instance_type") != kind);
        let (message, help) = if is_new && self.types.get(kind)?.is_none() {
            (format!("{region} has no instance type {kind:?}"), "check its spelling".to_owned())
        } else if let Some(zone) = zone.filter(|zone| is_new && !offers.is_empty() && !offers.contains(*zone)) {
            let others = offers.iter().cloned().collect::<Vec<_>>().join(", ");
            (format!("{zone} doesn't offer the instance type {kind}"), format!("choose another, or one of {others}"))
        } else if old.zip(self.architectures(kind)).is_some_and(|(old, new)| !old.iter().any(|one| new.contains(one))) {
            let help = "choose a type of the same architecture, or replace the instance by changing its image too";
            (format!("the instance type {kind} cannot run the architecture of {}", planned.text("id")), help.to_owned())
        } else if let Some(arch) = planned.attr("ami_architecture").as_str()
            && old.is_some_and(|old| !old.iter().any(|one| one == arch))
        {
            let help = "set the node's `arch` back, or replace the instance by changing its image too";
            (format!("{} is not of the architecture {arch}", planned.text("id")), help.to_owned())
        } else {
            return None;
        };
        Some(Diagnostic::error(message).help(help))
    }
}

async fn check_fit(api: Api<'_>, outlook: &Outlook<'_>, steps: &[Step<'_>]) -> Result<()> {
    let resized = |at: usize| {
        let change = &outlook.plan.changes[at];
        change.before.as_ref().filter(|_| change.action == Action::Update)
    };
    // EC2 refuses a bad launch by itself, which costs nothing unless a machine goes for it or a cluster waits for it.
    let mut changes = outlook.changes_of_untyped(KIND).map(|(_, change)| change);
    if !changes.any(|change| change.unit.is_some() || change.removes() || change.action == Action::Update) {
        return Ok(());
    }
    let instances: Vec<_> = steps.iter().flat_map(|(at, planned)| resized(*at).into_iter().chain([*planned])).collect();
    let catalog = Catalog::of(api, &instances).await?;
    for (at, planned) in steps {
        if let Some(problem) = catalog.type_problem(planned, resized(*at), &api.region) {
            outlook.report(*at, outlook.context(*at).at_input("instance_type", problem));
        } else if let Some(problem) = catalog.image_problem(planned, &api.region).filter(|_| resized(*at).is_none()) {
            outlook.report(*at, problem);
        }
    }
    Ok(())
}
