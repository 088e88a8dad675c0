//! Changes to an instance that exists.

use anyhow::{Result, bail};
use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::{AttributeBooleanValue, AttributeValue, InstanceStateName as State, SecureBlobAttributeValue};
use kprov_contract::Poll;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::launch::profile;
use super::schema::{needs_stop, user_data};
use super::{Instance, state_of};
use crate::api::Api;
use crate::ec2::filter;
use crate::managed::{SETTLE, block, differs, number, optional, strings};

/// Waits until the instance is in one of the states, and says which.
pub async fn wait(api: Api<'_>, id: &str, wanted: &[State]) -> Result<State> {
    let look = || async {
        let instance = Instance::describe_all(api, filter("instance-id", [id])).await?.pop();
        match instance.as_ref().map(state_of) {
            Some(state) if wanted.contains(&state) => Ok(Poll::Ready(state)),
            None if wanted.contains(&State::Terminated) => Ok(Poll::Ready(State::Terminated)),
            Some(State::Terminated) => {
                bail!(
                    "it was terminated: {}",
                    instance.and_then(|instance| instance.state_reason?.message).unwrap_or_default()
                )
            }
            other => Ok(Poll::Pending(other.map_or("not listed yet".into(), |state| state.to_string()))),
        }
    };
    api.ctx.wait_for(&format!("{id} to be {}", wanted[0]), SETTLE, look).await
}

pub async fn converge(api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
    let id = current.text("id");
    let modify = || api.ec2.modify_instance_attribute().instance_id(id);
    let mut state = wait(api, id, &[State::Running, State::Stopped]).await?;
    if needs_stop(current, planned) {
        call!(api, api.ec2.stop_instances().instance_ids(id))?;
        state = wait(api, id, &[State::Stopped]).await?;
        call!(api, modify().instance_type(AttributeValue::builder().value(planned.text("instance_type")).build()))?;
        if user_data(current) != user_data(planned) {
            call!(
                api,
                modify().user_data(SecureBlobAttributeValue::builder().value(Blob::new(user_data(planned)?)).build())
            )?;
        }
    }
    if state == State::Stopped {
        call!(api, api.ec2.start_instances().instance_ids(id))?;
        wait(api, id, &[State::Running]).await?;
    }
    if differs(current, planned, "source_dest_check") {
        call!(
            api,
            modify()
                .source_dest_check(AttributeBooleanValue::builder().value(planned.flag("source_dest_check")).build())
        )?;
    }
    if differs(current, planned, "vpc_security_group_ids") {
        call!(api, modify().set_groups(strings(planned, "vpc_security_group_ids")))?;
    }
    if optional(current, "iam_instance_profile") != optional(planned, "iam_instance_profile") {
        change_profile(api, id, optional(planned, "iam_instance_profile")).await?;
    }

    let changed = |name, parts: &[&str]| {
        let (old, new) = (block(current, name), block(planned, name));
        (!old.is_null() && parts.iter().any(|part| !new.attr(part).is_null() && differs(old, new, part)))
            .then_some((old, new))
    };
    if let Some((_, options)) =
        changed("metadata_options", &["http_endpoint", "http_tokens", "http_put_response_hop_limit"])
    {
        let request = (api.ec2.modify_instance_metadata_options().instance_id(id))
            .http_endpoint(options.text("http_endpoint").into())
            .set_http_tokens(optional(options, "http_tokens").map(|tokens| tokens.as_str().into()))
            .set_http_put_response_hop_limit(number(options, "http_put_response_hop_limit"));
        call!(api, request)?;
    }
    if let Some((old, new)) = changed("root_block_device", &["volume_size", "volume_type", "iops", "throughput"]) {
        let request = (api.ec2.modify_volume().volume_id(old.text("volume_id")))
            .set_size(number(new, "volume_size"))
            .set_volume_type(optional(new, "volume_type").map(|kind| kind.as_str().into()))
            .set_iops(number(new, "iops").filter(|_| differs(old, new, "iops")))
            .set_throughput(number(new, "throughput").filter(|_| differs(old, new, "throughput")));
        call!(api, request)?;
    }
    Ok(())
}

async fn change_profile(api: Api<'_>, id: &str, name: Option<String>) -> Result<()> {
    let request = api.ec2.describe_iam_instance_profile_associations().filters(filter("instance-id", [id]));
    let links = pages!(api, request, iam_instance_profile_associations);
    let live = links.into_iter().find(|link| link.state().is_some_and(|state| state.as_str().starts_with("associat")));
    match (live.and_then(|link| link.association_id), name.map(profile)) {
        (Some(link), Some(new)) => call!(
            api,
            api.ec2.replace_iam_instance_profile_association().association_id(link).iam_instance_profile(new)
        )
        .map(drop),
        (Some(link), None) => call!(api, api.ec2.disassociate_iam_instance_profile().association_id(link)).map(drop),
        (None, Some(new)) => {
            call_once!(api, api.ec2.associate_iam_instance_profile().instance_id(id).iam_instance_profile(new))
                .map(drop)
        }
        (None, None) => Ok(()),
    }
}
