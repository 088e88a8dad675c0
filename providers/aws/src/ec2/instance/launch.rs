//! The request that launches an instance.

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{
    BlockDeviceMapping, EbsBlockDevice, IamInstanceProfileSpecification, InstanceMarketOptionsRequest,
    InstanceMetadataOptionsRequest, InstanceNetworkInterfaceSpecification, MarketType, Placement, ResourceType,
    SpotMarketOptions,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::schema::user_data;
use crate::api::{Api, Fault, unless};
use crate::ec2::{initial_tags, new_id};
use crate::managed::{block, number, optional, strings};

/// The key is the client token, so that EC2 answers a repeated request with the same instance.
pub async fn launch(api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
    let data = user_data(planned)?;
    let mut request = (api.ec2.run_instances())
        .min_count(1)
        .max_count(1)
        .image_id(planned.text("ami"))
        .instance_type(planned.text("instance_type").into())
        .set_key_name(optional(planned, "key_name"))
        .set_user_data(Some(STANDARD.encode(&data)).filter(|_| !data.is_empty()))
        .set_placement(
            optional(planned, "availability_zone").map(|zone| Placement::builder().availability_zone(zone).build()),
        )
        .set_iam_instance_profile(optional(planned, "iam_instance_profile").map(profile))
        .tag_specifications(initial_tags(ResourceType::Instance, planned, key));

    let (subnet, address, groups) =
        (optional(planned, "subnet_id"), optional(planned, "private_ip"), strings(planned, "vpc_security_group_ids"));
    request = match planned.attr("associate_public_ip_address").as_bool() {
        None => request.set_subnet_id(subnet).set_private_ip_address(address).set_security_group_ids(groups),
        Some(public) => {
            let interface =
                InstanceNetworkInterfaceSpecification::builder().device_index(0).associate_public_ip_address(public);
            request.network_interfaces(
                interface.set_subnet_id(subnet).set_private_ip_address(address).set_groups(groups).build(),
            )
        }
    };
    if let Some(root) = planned.attr("root_block_device").items().first() {
        let images = call!(api, api.ec2.describe_images().image_ids(planned.text("ami")))?;
        let device =
            images.images().first().and_then(|image| image.root_device_name()).context("the AMI has no root device")?;
        let volume = (EbsBlockDevice::builder())
            .set_volume_size(number(root, "volume_size"))
            .set_volume_type(optional(root, "volume_type").map(|kind| kind.as_str().into()))
            .set_iops(number(root, "iops"))
            .set_throughput(number(root, "throughput"))
            .set_encrypted(root.attr("encrypted").as_bool())
            .set_kms_key_id(optional(root, "kms_key_id"))
            .delete_on_termination(root.flag("delete_on_termination"));
        request = request
            .block_device_mappings(BlockDeviceMapping::builder().device_name(device).ebs(volume.build()).build());
    }
    if let Some(options) = planned.attr("metadata_options").items().first() {
        let metadata = (InstanceMetadataOptionsRequest::builder())
            .http_endpoint(options.text("http_endpoint").into())
            .set_http_tokens(optional(options, "http_tokens").map(|tokens| tokens.as_str().into()))
            .set_http_put_response_hop_limit(number(options, "http_put_response_hop_limit"));
        request = request.metadata_options(metadata.build());
    }
    if let Some(market) = planned.attr("instance_market_options").items().first() {
        let bid =
            SpotMarketOptions::builder().set_max_price(optional(block(market, "spot_options"), "max_price")).build();
        request = request.instance_market_options(
            InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).spot_options(bid).build(),
        );
    }

    // A token stays bound to its instance and its arguments even after that has been terminated, so a spent one
    // is succeeded. If its instance is alive after all, it carries the key, and goes as a twin.
    let spent = |fault: &Fault| ["IdempotentInstanceTerminated", "IdempotentParameterMismatch"].contains(&&*fault.code);
    for generation in 0..10 {
        let reply = call_once!(api, request.clone().client_token(format!("{key}-{generation}")));
        let reply = unless(reply, spent)?;
        if let Some(instance) =
            reply.iter().flat_map(|reply| reply.instances()).find(|instance| super::is_alive(instance))
        {
            return new_id(instance.instance_id());
        }
    }
    anyhow::bail!("each instance that was launched for it has been terminated")
}

pub fn profile(name: String) -> IamInstanceProfileSpecification {
    IamInstanceProfileSpecification::builder().name(name).build()
}
