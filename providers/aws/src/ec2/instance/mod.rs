//! `aws_instance`.

mod change;
mod console;
pub mod foresee;
mod launch;
mod plan;
pub mod schema;

use std::collections::HashMap;

use aws_sdk_ec2::types::{self, DeviceType, InstanceAttributeName, InstanceStateName as State, Volume};
use base64::prelude::*;

use crate::prelude::*;
use schema::{Instance, Market, Metadata, RootVolume};

type Volumes<'a> = HashMap<&'a str, &'a Volume>;

fn boots_from_volume(instance: &types::Instance) -> bool {
    instance.root_device_type() != Some(&DeviceType::InstanceStore)
}

fn root_device(instance: &types::Instance) -> Option<&types::EbsInstanceBlockDevice> {
    let devices = boots_from_volume(instance).then(|| instance.block_device_mappings())?;
    devices.iter().find(|device| device.device_name() == instance.root_device_name()).or(devices.first())?.ebs()
}

/// `None` while its volume is not listed.
fn root_volume(instance: &types::Instance, volumes: &Volumes) -> Option<Block<RootVolume>> {
    if !boots_from_volume(instance) {
        return Some(Block(None));
    }
    let device = root_device(instance)?;
    let volume = volumes.get(device.volume_id()?)?;
    Some(Block(Some(RootVolume {
        volume_size: seen(volume.size),
        volume_type: said(volume.volume_type()),
        iops: seen(volume.iops),
        throughput: seen(volume.throughput),
        encrypted: seen(volume.encrypted),
        kms_key_id: said(volume.kms_key_id()),
        delete_on_termination: device.delete_on_termination,
        volume_id: said(device.volume_id()),
    })))
}

fn show(known: Partial<Instance>, instance: &types::Instance, tagged: Tagged, volumes: &Volumes) -> Result<Instance> {
    let metadata = instance.metadata_options().map(|options| {
        Block(Some(Metadata {
            http_endpoint: options.http_endpoint.given(),
            http_tokens: said(options.http_tokens()),
            http_put_response_hop_limit: seen(options.http_put_response_hop_limit),
        }))
    });
    // These two say how it was launched. An address comes and goes later, and a bid isn't reported.
    let public = known.known(Instance::ASSOCIATE_PUBLIC_IP_ADDRESS).unwrap_or(instance.public_ip_address.is_some());
    let is_spot = instance.instance_lifecycle().is_some_and(|lifecycle| lifecycle.as_str() == "spot");
    let spot = is_spot.then(|| Market { market_type: "spot".into(), spot_options: Block(None) });

    let interface =
        instance.network_interfaces().iter().min_by_key(|one| one.attachment().and_then(|at| at.device_index()));
    let groups = instance.security_groups().iter().filter_map(|group| group.group_id.clone());
    Ok(Instance {
        ami: reported(instance.image_id(), "image")?,
        ami_architecture: known.known(Instance::AMI_ARCHITECTURE),
        instance_type: reported(instance.instance_type(), "instance type")?,
        subnet_id: said(instance.subnet_id()),
        availability_zone: said(instance.placement().and_then(|placement| placement.availability_zone())),
        private_ip: said(instance.private_ip_address()),
        associate_public_ip_address: public.into(),
        vpc_security_group_ids: Computed::Known(groups.collect()),
        key_name: instance.key_name.given(),
        iam_instance_profile: instance.iam_instance_profile().and_then(|it| it.arn()?.rsplit('/').next()).given(),
        source_dest_check: instance.source_dest_check.unwrap_or(true),
        user_data: known.known(Instance::USER_DATA),
        user_data_base64: known.known(Instance::USER_DATA_BASE64),
        user_data_replace_on_change: known.is(Instance::USER_DATA_REPLACE_ON_CHANGE),
        ignition_digest: known.known(Instance::IGNITION_DIGEST),
        root_block_device: seen(root_volume(instance, volumes).or(known.known(Instance::ROOT_BLOCK_DEVICE))),
        metadata_options: seen(metadata.or(known.known(Instance::METADATA_OPTIONS))),
        instance_market_options: Block(known.known(Instance::INSTANCE_MARKET_OPTIONS).and_then(|it| it.0).or(spot)),
        provides: known.known(Instance::PROVIDES),
        instance_state: state_of(instance).as_str().into(),
        public_ip: instance.public_ip_address().unwrap_or_default().into(),
        public_dns: instance.public_dns_name().unwrap_or_default().into(),
        private_dns: said(instance.private_dns_name()),
        primary_network_interface_id: said(interface.and_then(|one| one.network_interface_id())),
        tagged,
    })
}

#[async_trait]
impl Kind for Instance {
    const ATTESTS: bool = true;

    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        plan::plan(draft)
    }

    fn claims(planned: Partial<Self>) -> Vec<Claim> {
        let disks = planned.items(Self::ROOT_BLOCK_DEVICE).into_iter();
        let markets = planned.items(Self::INSTANCE_MARKET_OPTIONS).into_iter();
        let size = [(planned.value(Self::INSTANCE_TYPE), "")]
            .into_iter()
            .chain(markets.map(|market| (market.value(Market::MARKET_TYPE), "")))
            .chain(disks.map(|disk| (disk.value(RootVolume::VOLUME_SIZE), " GiB disk")));
        let size = size.map(|(value, words)| (value.clone(), words)).collect();
        let data = [Self::USER_DATA, Self::USER_DATA_BASE64].map(|data| Claim::BootData(planned.argument(data)));
        data.into_iter().chain([Claim::Machine { size, erased: Erased::OnDeletion }]).collect()
    }

    /// User data is not read back, since that takes a call for each instance.
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let listed = described(api, objects, |known, it: types::Instance, tagged| Ok((known, it, tagged))).await?;
        let ids = listed.iter().flatten().flatten().filter_map(|(_, it, _)| root_device(it)?.volume_id());
        let volumes = Volume::with(api, Volume::BY_ID, &Vec::from_iter(ids)).await?;
        let volumes = volumes.iter().filter_map(|volume| Some((volume.id()?, volume))).collect();
        let show = |(known, instance, tagged)| show(known, &instance, tagged, &volumes);
        Ok(listed.into_iter().map(|one| Some(one?.and_then(show))).collect())
    }

    fn unlisted_part(&self) -> Option<&'static str> {
        let lacks_id = |root: &Block<RootVolume>| root.iter().any(|volume| volume.volume_id.given().is_none());
        self.root_block_device.known().is_none_or(lacks_id).then_some("root volume")
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::Instance::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        launch::launch(api, self).await
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        change::converge(api, id, current, self).await
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.terminate_instances().instance_ids(id))?;
        change::wait(api, id, &[State::Terminated]).await.map(drop)
    }

    async fn attest(api: Api<'_>, id: &str) -> Result<Poll<String>> {
        console::host_keys(api, id).await
    }

    async fn sketch(api: Api<'_>, id: &str) -> Result<Value> {
        let request = api.ec2.describe_instance_attribute().instance_id(id).attribute(InstanceAttributeName::UserData);
        let encoded = call!(api, request)?.user_data.and_then(|data| data.value).given();
        let text = encoded.as_ref().and_then(|data| String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok());
        let (name, data) = if text.is_some() { (Self::USER_DATA, text) } else { (Self::USER_DATA_BASE64, encoded) };
        Ok(Value::object([(Tagged::ID.name, id.into()), (name.name, data.into())]))
    }
}
