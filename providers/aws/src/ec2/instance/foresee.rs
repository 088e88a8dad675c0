//! Asks EC2, while every instance is still there, whether the planned launches and resizes can work.

use std::collections::{HashMap, HashSet};

use aws_sdk_ec2::types::{self, Image, ImageState, LocationType};
use kprov_kit::codes::BAD_IMAGE;
use kprov_kit::lost_state;

use super::plan::volume_size;
use super::schema::Instance;
use crate::prelude::*;
use crate::tags::CREATION;

struct Step<'a> {
    /// The index of its change.
    at: usize,
    planned: Partial<'a, Instance>,
    /// The instance as it is now, if it stays.
    resized: Option<Partial<'a, Instance>>,
}

pub async fn launches(aws: &Aws, outlook: &Outlook<'_>) {
    let steps = outlook.changes_of::<Instance>().filter_map(|(at, change)| {
        let (planned, resized) = (change.after()?, change.before().filter(|_| change.action == Action::Update));
        let fit = [Instance::INSTANCE_TYPE, Instance::AMI_ARCHITECTURE];
        let matters = resized.map_or(change.puts(), |old| fit.iter().any(|it| old.value(*it) != planned.value(*it)));
        matters.then_some(Step { at, planned, resized })
    });
    let steps: Vec<_> = steps.collect();
    if steps.is_empty() || !outlook.is_live().await {
        return;
    }
    let ctx = outlook.context(steps[0].at);
    let Ok(api) = aws.api(&ctx) else { return };
    for outcome in [find_strays(api, outlook, &steps).await, check_fit(api, outlook, &steps).await] {
        if let Err(error) = outcome {
            let warning = Diagnostic::warning(format!("could not check the planned instances with EC2: {error:#}"));
            outlook.report(steps[0].at, warning.help("a mistake in them will show only during apply"));
        }
    }
}

/// Nodes that kprov launched under the names of the planned ones, and that state doesn't have.
async fn find_strays(api: Api<'_>, outlook: &Outlook<'_>, steps: &[Step<'_>]) -> Result<()> {
    let new_node = |step| {
        let &Step { at, planned, .. } = step;
        let change = &outlook.plan.changes[at];
        let unit = change.unit.as_ref().filter(|_| change.action == Action::Create && !outlook.is_resumed(at))?;
        Some((planned.value(Tagged::TAGS_ALL).get("Name")?.as_str()?, (at, planned, &unit.cluster)))
    };
    let new_nodes: HashMap<_, _> = steps.iter().filter_map(new_node).collect();
    let stored = api.ctx.objects::<Instance>();
    let ids: HashSet<_> = stored.iter().filter_map(|one| one.view().text(Tagged::ID)).collect();
    let clusters: HashSet<_> = stored.iter().filter_map(|one| Some(&one.object.unit.as_ref()?.cluster)).collect();
    let subnets: HashSet<_> = stored.iter().map(|one| one.view().text(Instance::SUBNET_ID)).collect();

    for instance in types::Instance::with(api, "tag:Name", &Vec::from_iter(new_nodes.keys().copied())).await? {
        let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key)).and_then(|tag| tag.value());
        let named = tag("Name").and_then(|name| new_nodes.get_key_value(name));
        let Some((name, (at, planned, cluster))) = named.filter(|_| tag(CREATION).is_some()) else { continue };
        let (id, subnet) = (instance.instance_id().unwrap_or_default(), instance.subnet_id());
        // Once a cluster exists, a namesake in other subnets is another cluster.
        let is_near = planned.text(Instance::SUBNET_ID) == subnet || subnets.contains(&subnet);
        if !ids.contains(id) && (!clusters.contains(cluster) || is_near) {
            let evidence = format!("kprov has already launched {name} as {id}");
            outlook.report(*at, lost_state::finding(&evidence, "terminate the old instances, or use another name"));
        }
    }
    Ok(())
}

/// What EC2 has of the things that the steps name. `None` is confirmed absence.
#[derive(Default)]
struct Catalog<'a> {
    images: HashMap<&'a str, Option<Image>>,
    /// The architectures of each instance type.
    types: HashMap<&'a str, Option<BTreeSet<String>>>,
    /// The zones that offer each.
    offers: HashMap<&'a str, BTreeSet<String>>,
    /// The zone of each subnet.
    zones: HashMap<String, String>,
}

impl<'a> Catalog<'a> {
    async fn of(api: Api<'_>, instances: &[Partial<'a, Instance>]) -> Result<Catalog<'a>> {
        let named = |name| BTreeSet::from_iter(texts(instances, name));
        let mut catalog = Catalog::default();
        for id in named(Instance::AMI) {
            let reply = call!(api, api.ec2.describe_images().image_ids(id));
            let reply = unless(reply, |fault| fault.code.starts_with("InvalidAMIID"))?;
            catalog.images.insert(id, reply.and_then(|reply| reply.images?.pop()));
        }
        for name in named(Instance::INSTANCE_TYPE) {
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
        let subnets = types::Subnet::with(api, "subnet-id", &texts(instances, Instance::SUBNET_ID)).await?;
        catalog.zones.extend(subnets.into_iter().filter_map(|one| one.subnet_id.zip(one.availability_zone)));
        Ok(catalog)
    }

    fn image_problem(&self, planned: Partial<Instance>, region: &str) -> Option<Diagnostic> {
        let id = planned.text(Instance::AMI)?;
        let Some(image) = self.images.get(id)? else {
            let finding = BAD_IMAGE.finding(format!("{region} has no image {id:?} that this account may use"));
            return Some(finding.help("an image has another ID in each region; check `ami`"));
        };
        let (arch, kind) = (image.architecture().map_or("", |it| it.as_str()), planned.text(Instance::INSTANCE_TYPE));
        let wanted = planned.text(Instance::AMI_ARCHITECTURE).unwrap_or(arch);
        let root = image.block_device_mappings().iter().find(|one| one.device_name() == image.root_device_name());
        let least = root.and_then(|root| root.ebs()?.volume_size()).unwrap_or(0);
        let (problem, help) = if let Some(state) = image.state().filter(|state| **state != ImageState::Available) {
            (format!("is {state}, not available"), "wait for it, or choose another")
        } else if wanted != arch {
            (format!("is for {arch}, not {wanted}"), "choose an image for the node's `arch`, or correct that")
        } else if let Some(kind) = kind.filter(|kind| self.architectures(kind).is_some_and(|all| !all.contains(arch))) {
            (format!("is for {arch}, which the instance type {kind} cannot run"), "change `instance_type` or the image")
        } else if let Some(size) = volume_size(planned).filter(|size| *size < least) {
            (format!("needs a root volume of {least} GiB, not {size}"), "raise the volume's size")
        } else {
            return None;
        };
        Some(BAD_IMAGE.finding(format!("the image {id} {problem}")).help(help))
    }

    fn architectures(&self, kind: &str) -> Option<&BTreeSet<String>> {
        self.types.get(kind)?.as_ref().filter(|all| !all.is_empty())
    }

    fn type_problem(&self, &Step { planned, resized, .. }: &Step, region: &str) -> Option<Diagnostic> {
        let kind = planned.text(Instance::INSTANCE_TYPE)?;
        let zone = planned.text(Instance::SUBNET_ID).and_then(|subnet| self.zones.get(subnet)).map(String::as_str);
        let zone = zone.or(planned.text(Instance::AVAILABILITY_ZONE));
        let offers = self.offers.get(kind)?;
        let old_kind = resized.and_then(|old| old.text(Instance::INSTANCE_TYPE));
        let (old, id) = (old_kind.and_then(|kind| self.architectures(kind)), planned.text(Tagged::ID));
        // What runs already needs no offer.
        let is_new = old_kind != Some(kind);
        let (message, help) = if is_new && self.types.get(kind)?.is_none() {
            (format!("{region} has no instance type {kind:?}"), "check its spelling".to_owned())
        } else if let Some(zone) = zone.filter(|zone| is_new && !offers.is_empty() && !offers.contains(*zone)) {
            let others = offers.iter().join(", ");
            (format!("{zone} doesn't offer the instance type {kind}"), format!("choose another, or one of {others}"))
        } else if old.zip(self.architectures(kind)).is_some_and(|(old, new)| old.is_disjoint(new)) {
            let help = "choose a type of the same architecture, or replace the instance by changing its image too";
            (format!("the instance type {kind} cannot run the architecture of {}", id?), help.to_owned())
        } else if let Some(arch) = planned.text(Instance::AMI_ARCHITECTURE)
            && old.is_some_and(|old| !old.contains(arch))
        {
            let help = "set the node's `arch` back, or replace the instance by changing its image too";
            (format!("{} is not of the architecture {arch}", id?), help.to_owned())
        } else {
            return None;
        };
        Some(Diagnostic::error(message).help(help))
    }
}

async fn check_fit(api: Api<'_>, outlook: &Outlook<'_>, steps: &[Step<'_>]) -> Result<()> {
    // EC2 refuses a bad launch by itself, which costs nothing unless a machine goes for it or a cluster waits for it.
    let mut changes = outlook.changes_of::<Instance>().map(|(_, change)| change);
    if !changes.any(|change| change.unit.is_some() || change.removes() || change.action == Action::Update) {
        return Ok(());
    }
    let instances: Vec<_> = steps.iter().flat_map(|step| step.resized.into_iter().chain([step.planned])).collect();
    let catalog = Catalog::of(api, &instances).await?;
    for step in steps {
        if let Some(problem) = catalog.type_problem(step, &api.region) {
            outlook.report(step.at, outlook.context(step.at).at_input(Instance::INSTANCE_TYPE.name, problem));
        } else if let Some(problem) = catalog.image_problem(step.planned, &api.region)
            && step.resized.is_none()
        {
            outlook.report(step.at, problem);
        }
    }
    Ok(())
}
