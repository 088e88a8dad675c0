//! Changes to an instance that exists.

use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::{self, AttributeBooleanValue, AttributeValue, InstanceStateName as State};

use super::launch::profile;
use super::plan::user_data;
use super::schema::Instance;
use crate::prelude::*;

/// Waits until the instance is in one of the states, and says which.
pub async fn wait(api: Api<'_>, id: &str, wanted: &[State]) -> Result<State> {
    let look = || async {
        let instance = types::Instance::list(api, filter("instance-id", [id])).await?.pop();
        match instance.as_ref().map(state_of) {
            Some(state) if wanted.contains(&state) => Ok(Poll::Ready(state)),
            None if wanted.contains(&State::Terminated) => Ok(Poll::Ready(State::Terminated)),
            Some(State::Terminated) => {
                let reason = instance.and_then(|instance| instance.state_reason?.message);
                bail!("it was terminated: {}", reason.unwrap_or_default())
            }
            other => Ok(Poll::Pending(other.map_or("not listed yet".into(), |state| state.to_string()))),
        }
    };
    api.ctx.wait_for(&format!("{id} to be {}", wanted[0]), SETTLE, look).await
}

pub async fn converge(api: Api<'_>, id: &str, current: &Instance, planned: &Instance) -> Result<()> {
    let modify = || api.ec2.modify_instance_attribute().instance_id(id);
    let mut state = wait(api, id, &[State::Running, State::Stopped]).await?;
    let [old_data, new_data] = [current, planned].map(|instance| user_data(Partial::of(&instance.to_value())));
    if old_data != new_data || current.instance_type != planned.instance_type {
        call!(api, api.ec2.stop_instances().instance_ids(id))?;
        state = wait(api, id, &[State::Stopped]).await?;
        call!(api, modify().instance_type(AttributeValue::builder().value(&planned.instance_type).build()))?;
        if old_data != new_data {
            let data = types::SecureBlobAttributeValue::builder().value(Blob::new(new_data?));
            call!(api, modify().user_data(data.build()))?;
        }
    }
    if state == State::Stopped {
        call!(api, api.ec2.start_instances().instance_ids(id))?;
        wait(api, id, &[State::Running]).await?;
    }
    if current.source_dest_check != planned.source_dest_check {
        let flag = AttributeBooleanValue::builder().value(planned.source_dest_check).build();
        call!(api, modify().source_dest_check(flag))?;
    }
    if let Some(groups) = changed(&current.vpc_security_group_ids, &planned.vpc_security_group_ids) {
        call!(api, modify().set_groups(strings(groups)))?;
    }
    if current.iam_instance_profile.given() != planned.iam_instance_profile.given() {
        change_profile(api, id, planned.iam_instance_profile.given()).await?;
    }
    if let Some(options) = changed_block(&current.metadata_options, &planned.metadata_options) {
        let request = (api.ec2.modify_instance_metadata_options().instance_id(id))
            .set_http_endpoint(options.http_endpoint.chosen())
            .set_http_tokens(options.http_tokens.chosen())
            .set_http_put_response_hop_limit(options.http_put_response_hop_limit.known().copied());
        call!(api, request)?;
    }
    if let Some((old, new)) = block(&current.root_block_device).zip(block(&planned.root_block_device)) {
        let (iops, throughput) = (changed(&old.iops, &new.iops), changed(&old.throughput, &new.throughput));
        let (size, kind) = (changed(&old.volume_size, &new.volume_size), changed(&old.volume_type, &new.volume_type));
        if size.or(iops).or(throughput).is_some() || kind.is_some() {
            let request = (api.ec2.modify_volume().volume_id(old.volume_id.get()?))
                .set_size(new.volume_size.known().copied())
                .set_volume_type(new.volume_type.chosen());
            call!(api, request.set_iops(iops.copied()).set_throughput(throughput.copied()))?;
        }
    }
    Ok(())
}

async fn change_profile(api: Api<'_>, id: &str, name: Option<String>) -> Result<()> {
    let request = api.ec2.describe_iam_instance_profile_associations().filters(filter("instance-id", [id]));
    let links = pages!(api, request, iam_instance_profile_associations);
    let live = links.into_iter().find(|link| link.state().is_some_and(|state| state.as_str().starts_with("associat")));
    let (replace, add) = (api.ec2.replace_iam_instance_profile_association(), api.ec2.associate_iam_instance_profile());
    match (live.and_then(|link| link.association_id), name.map(profile)) {
        (Some(link), Some(new)) => call!(api, replace.association_id(link).iam_instance_profile(new)).map(drop),
        (Some(link), None) => call!(api, api.ec2.disassociate_iam_instance_profile().association_id(link)).map(drop),
        (None, Some(new)) => call_once!(api, add.instance_id(id).iam_instance_profile(new)).map(drop),
        (None, None) => Ok(()),
    }
}
