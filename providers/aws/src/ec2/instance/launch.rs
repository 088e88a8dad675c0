//! The request that launches an instance.

use aws_sdk_ec2::types::{self, BlockDeviceMapping, EbsBlockDevice, MarketType, Placement, ResourceType};
use base64::prelude::*;

use super::plan::user_data;
use super::schema::Instance;
use crate::prelude::*;

/// The key is the client token, so that EC2 answers a repeated request with the same instance.
pub async fn launch(api: Api<'_>, planned: &Instance) -> Result<String> {
    let (data, zone) = (user_data(Partial::of(&planned.to_value()))?, planned.availability_zone.given());
    let mut request = (api.ec2.run_instances().min_count(1).max_count(1))
        .image_id(&planned.ami)
        .instance_type(planned.instance_type.as_str().into())
        .set_key_name(planned.key_name.given())
        .set_user_data(Some(BASE64_STANDARD.encode(&data)).filter(|_| !data.is_empty()))
        .set_placement(zone.map(|zone| Placement::builder().availability_zone(zone).build()))
        .set_iam_instance_profile(planned.iam_instance_profile.given().map(profile))
        .tag_specifications(initial_tags(api, ResourceType::Instance, &planned.tagged));

    let (subnet, address) = (planned.subnet_id.given(), planned.private_ip.given());
    let groups = planned.vpc_security_group_ids.known().and_then(strings);
    request = match planned.associate_public_ip_address.known() {
        None => request.set_subnet_id(subnet).set_private_ip_address(address).set_security_group_ids(groups),
        Some(public) => {
            let interface =
                types::InstanceNetworkInterfaceSpecification::builder().device_index(0).set_subnet_id(subnet);
            let interface = interface.associate_public_ip_address(*public).set_private_ip_address(address);
            request.network_interfaces(interface.set_groups(groups).build())
        }
    };
    if let Some(root) = block(&planned.root_block_device) {
        let images = call!(api, api.ec2.describe_images().image_ids(&planned.ami))?;
        let device =
            images.images().first().and_then(|image| image.root_device_name()).context("the AMI has no root device")?;
        let volume = (EbsBlockDevice::builder())
            .set_volume_size(root.volume_size.known().copied())
            .set_volume_type(root.volume_type.chosen())
            .set_iops(root.iops.known().copied())
            .set_throughput(root.throughput.known().copied())
            .set_encrypted(root.encrypted.known().copied())
            .set_kms_key_id(root.kms_key_id.given())
            .set_delete_on_termination(root.delete_on_termination);
        let mapping = BlockDeviceMapping::builder().device_name(device).ebs(volume.build());
        request = request.block_device_mappings(mapping.build());
    }
    if let Some(options) = block(&planned.metadata_options) {
        let metadata = (types::InstanceMetadataOptionsRequest::builder())
            .set_http_endpoint(options.http_endpoint.chosen())
            .set_http_tokens(options.http_tokens.chosen())
            .set_http_put_response_hop_limit(options.http_put_response_hop_limit.known().copied());
        request = request.metadata_options(metadata.build());
    }
    if let Some(market) = &*planned.instance_market_options {
        let price = market.spot_options.as_ref().and_then(|bid| bid.max_price.given());
        let bid = types::SpotMarketOptions::builder().set_max_price(price).build();
        let market = types::InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).spot_options(bid);
        request = request.instance_market_options(market.build());
    }

    // A token stays bound to its instance and its arguments even after that has been terminated, so a spent one
    // is succeeded. If its instance is alive after all, it carries the key, and goes as a twin.
    let spent = |fault: &Fault| ["IdempotentInstanceTerminated", "IdempotentParameterMismatch"].contains(&&*fault.code);
    for generation in 0..10 {
        let reply = call_once!(api, request.clone().client_token(format!("{}-{generation}", api.ctx.key())));
        let instances = unless(reply, spent)?.and_then(|reply| reply.instances);
        if let Some(instance) = instances.into_iter().flatten().find(Listed::is_alive) {
            return reported(instance.instance_id, "ID");
        }
    }
    bail!("each instance that was launched for it has been terminated")
}

pub fn profile(name: String) -> types::IamInstanceProfileSpecification {
    types::IamInstanceProfileSpecification::builder().name(name).build()
}
