//! `aws_instance`.

mod change;
mod console;
mod foresee;
mod launch;
mod schema;

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, DeviceType, Filter, InstanceAttributeName, InstanceStateName as State, Volume};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::{by, tags_all};
use crate::api::Api;
use crate::managed::{Kind, int, optional, set_of};
pub use foresee::launches;

const KIND: &str = "aws_instance";

pub struct Instance;

fn state_of(instance: &types::Instance) -> State {
    instance.state().and_then(|state| state.name().cloned()).unwrap_or(State::Pending)
}

fn is_alive(instance: &types::Instance) -> bool {
    !matches!(state_of(instance), State::ShuttingDown | State::Terminated)
}

fn boots_from_volume(instance: &types::Instance) -> bool {
    instance.root_device_type() != Some(&DeviceType::InstanceStore)
}

fn root_device(instance: &types::Instance) -> Option<&types::EbsInstanceBlockDevice> {
    let devices = boots_from_volume(instance).then(|| instance.block_device_mappings())?;
    devices.iter().find(|device| device.device_name() == instance.root_device_name()).or(devices.first())?.ebs()
}

impl Instance {
    async fn describe_all(api: Api<'_>, filter: Filter) -> Result<Vec<types::Instance>> {
        let reservations = pages!(api, api.ec2.describe_instances().filters(filter), reservations);
        Ok(reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()).collect())
    }

    async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::Instance>> {
        Ok(Instance::describe_all(api, filter).await?.into_iter().filter(is_alive).collect())
    }
}

fn show(object: &Value, instance: &types::Instance, volumes: &HashMap<String, Volume>) -> Value {
    let root = root_device(instance).and_then(|device| {
        let volume = volumes.get(device.volume_id()?)?;
        let root = Value::object([
            ("volume_size", int(volume.size())),
            ("volume_type", volume.volume_type().map(|kind| kind.as_str()).into()),
            ("iops", int(volume.iops())),
            ("throughput", int(volume.throughput())),
            ("encrypted", volume.encrypted().into()),
            ("kms_key_id", volume.kms_key_id().into()),
            ("delete_on_termination", device.delete_on_termination().into()),
            ("volume_id", device.volume_id().into()),
        ]);
        Some(("root_block_device", Value::tuple([root])))
    });
    let no_volume = (!boots_from_volume(instance)).then(|| ("root_block_device", Value::tuple([])));
    let metadata = instance.metadata_options().map(|options| {
        let options = Value::object([
            ("http_endpoint", options.http_endpoint().map(|state| state.as_str()).into()),
            ("http_tokens", options.http_tokens().map(|state| state.as_str()).into()),
            ("http_put_response_hop_limit", int(options.http_put_response_hop_limit())),
        ]);
        ("metadata_options", Value::tuple([options]))
    });
    // These two say how it was launched. An address comes and goes later, and a bid isn't reported.
    let public = object.attr("associate_public_ip_address").as_bool().unwrap_or(instance.public_ip_address().is_some());
    let is_spot = instance.instance_lifecycle().is_some_and(|lifecycle| lifecycle.as_str() == "spot");
    let market = (is_spot && object.attr("instance_market_options").items().is_empty())
        .then(|| ("instance_market_options", Value::tuple([Value::object([("market_type", "spot".into())])])));

    let interface =
        instance.network_interfaces().iter().min_by_key(|one| one.attachment().and_then(|at| at.device_index()));
    let profile = instance.iam_instance_profile().and_then(|profile| profile.arn()?.rsplit('/').next());
    object.with_all(root.or(no_volume).into_iter().chain(metadata).chain(market)).with_all([
        ("ami", instance.image_id().into()),
        ("instance_type", instance.instance_type().map(|kind| kind.as_str()).into()),
        ("subnet_id", instance.subnet_id().into()),
        ("availability_zone", instance.placement().and_then(|placement| placement.availability_zone()).into()),
        ("private_ip", instance.private_ip_address().into()),
        ("associate_public_ip_address", public.into()),
        ("vpc_security_group_ids", set_of(instance.security_groups().iter().filter_map(|group| group.group_id()))),
        ("key_name", instance.key_name().filter(|name| !name.is_empty()).into()),
        ("iam_instance_profile", profile.into()),
        ("source_dest_check", instance.source_dest_check().unwrap_or(true).into()),
        ("instance_state", state_of(instance).as_str().into()),
        ("public_ip", instance.public_ip_address().unwrap_or_default().into()),
        ("public_dns", instance.public_dns_name().unwrap_or_default().into()),
        ("private_dns", instance.private_dns_name().into()),
        ("primary_network_interface_id", interface.and_then(|one| one.network_interface_id()).into()),
        tags_all(instance.tags()),
    ])
}

#[async_trait]
impl Kind for Instance {
    fn schema(&self) -> Schema {
        schema::schema()
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        schema::plan(draft)
    }

    /// User data is not read back, since that takes a call for each instance.
    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let instances = described!(api, objects, "instance-id", instance_id);
        let mut volumes = HashMap::new();
        for filter in
            by("volume-id", instances.iter().flatten().filter_map(|instance| root_device(instance)?.volume_id()))
        {
            let found = pages!(api, api.ec2.describe_volumes().filters(filter), volumes);
            volumes.extend(found.into_iter().filter_map(|volume| Some((volume.volume_id.clone()?, volume))));
        }
        Ok(objects.iter().zip(instances).map(|(object, instance)| Some(show(object, &instance?, &volumes))).collect())
    }

    fn unlisted_part(&self, observed: &Value) -> Option<&'static str> {
        let root = observed.attr("root_block_device");
        let lacks_id = root.items().iter().any(|volume| optional(volume, "volume_id").is_none());
        (root.is_null() || root.is_unknown() || lacks_id).then_some("root volume")
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, instance_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        launch::launch(api, planned, key).await
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        change::converge(api, current, planned).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.terminate_instances().instance_ids(prior.text("id")))?;
        change::wait(api, prior.text("id"), &[State::Terminated]).await.map(drop)
    }

    fn attests(&self) -> bool {
        true
    }

    async fn attest(&self, api: Api<'_>, machine: &Value) -> Result<Poll<String>> {
        console::host_keys(api, machine.text("id")).await
    }

    async fn sketch(&self, api: Api<'_>, id: &str) -> Result<Value> {
        let reply = call!(
            api,
            api.ec2.describe_instance_attribute().instance_id(id).attribute(InstanceAttributeName::UserData)
        )?;
        let encoded = reply.user_data().and_then(|data| data.value()).filter(|data| !data.is_empty());
        let text = encoded.and_then(|data| String::from_utf8(STANDARD.decode(data).ok()?).ok());
        let binary = encoded.filter(|_| text.is_none());
        Ok(Value::object([("id", id.into()), ("user_data", text.into()), ("user_data_base64", binary.into())]))
    }
}
