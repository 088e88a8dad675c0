//! The arguments of `aws_instance`, and what changing them takes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Disruption, Harm, Provision, Role, Schema};
use kprov_ignition as ignition;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use crate::managed::{block, fixed, optional, output, switch, tagged, text};

/// The most user data that EC2 takes, before base64.
const USER_DATA_BYTES: usize = 16 * 1024;

pub fn schema() -> Schema {
    let number = |name, doc| Attr::optional(name, Type::Number, doc).or_computed();
    let root = [
        number("volume_size", "Its size in GiB. It can only grow."),
        text("volume_type", "Its type, such as `gp3`.").or_computed(),
        number("iops", "Its operations per second."),
        number("throughput", "Its MiB per second."),
        Attr::optional("encrypted", Type::Bool, "Whether it is encrypted.").or_computed().force_new(),
        text("kms_key_id", "The ARN of the key that encrypts it.").or_computed().force_new(),
        switch("delete_on_termination", true, "Whether it goes with the instance.").force_new(),
        output("volume_id", "Its ID."),
    ];
    let metadata = [
        text("http_endpoint", "Whether the service answers.").default("enabled").one_of(&["enabled", "disabled"]),
        text("http_tokens", "`required` allows only IMDSv2.").or_computed().one_of(&["required", "optional"]),
        number("http_put_response_hop_limit", "How many hops its answers travel. With 1, pods can't use it."),
    ];
    let spot = [
        text("max_price", "The most to pay for an hour."),
        text("spot_instance_type", "Whether it comes back.").one_of(&["one-time"]),
        text("instance_interruption_behavior", "What an interruption does.").one_of(&["terminate"]),
    ];
    let market = [
        text("market_type", "The market.").default("spot").one_of(&["spot"]),
        Attr::blocks("spot_options", 0, 1, "The bid.", spot),
    ];
    let attributes = [
        fixed("ami", "Its image."),
        text("ami_architecture", "What its image must be for. The plan checks it.").one_of(&["x86_64", "arm64"]),
        Attr::required("instance_type", Type::String, "Its type. A change stops and starts it."),
        text("subnet_id", "Its subnet.").or_computed().force_new(),
        text("availability_zone", "Its zone.").or_computed().force_new(),
        text("private_ip", "Its address in the subnet.").or_computed().force_new(),
        Attr::optional("associate_public_ip_address", Type::Bool, "Whether it gets a public address.")
            .or_computed()
            .force_new(),
        Attr::optional("vpc_security_group_ids", Type::set(Type::String), "Its security groups.").or_computed(),
        text("key_name", "The name of an `aws_key_pair`.").force_new(),
        text("iam_instance_profile", "The name of an existing instance profile."),
        switch("source_dest_check", true, "With false, it may forward packets."),
        text("user_data", "At most 16 KiB for it to boot with. It holds no secret: any process on it can read this."),
        text("user_data_base64", "The same, in base64."),
        switch(
            "user_data_replace_on_change",
            false,
            "Whether new user data replaces it, rather than stopping and starting it.",
        ),
        text(
            "ignition_digest",
            "While this stays the same, or is the `fingerprint` of the config that it has, new user data waits for the next instance.",
        ),
        Attr::blocks("root_block_device", 0, 1, "Its root volume.", root).or_computed(),
        Attr::blocks("metadata_options", 0, 1, "Its metadata service.", metadata).or_computed(),
        Attr::blocks("instance_market_options", 0, 1, "Makes it a spot instance.", market).force_new(),
        Attr::optional(
            "provides",
            Type::list(Type::String),
            "Facts whose watchers are checked again when it is stopped and started.",
        ),
        output("instance_state", "`running`, unless someone has stopped it. Apply starts it again."),
        output("public_ip", "Its public address, if it has one."),
        output("public_dns", "Its public name."),
        output("private_dns", "Its name in the VPC."),
        output("primary_network_interface_id", "Its network interface, for routes."),
    ];
    tagged(super::KIND, "A virtual machine.", attributes)
        .deriving(&["private_dns"], &["private_ip"])
        .role(Role::Container)
}

pub fn user_data(instance: &Value) -> Result<Vec<u8>, base64::DecodeError> {
    optional(instance, "user_data_base64")
        .map_or_else(|| Ok(instance.text("user_data").into()), |text| STANDARD.decode(text))
}

/// Whether going from one to the other means stopping the instance.
pub fn needs_stop(current: &Value, planned: &Value) -> bool {
    let unknown = ["user_data", "user_data_base64"].iter().any(|name| planned.attr(name).is_unknown());
    unknown
        || current.attr("instance_type") != planned.attr("instance_type")
        || user_data(current) != user_data(planned)
}

/// Whether `ignition_digest` lets the instance keep the user data that it booted with.
fn keeps_user_data(draft: &Draft) -> bool {
    draft.prior.zip(draft.get("ignition_digest").as_str()).is_some_and(|(prior, wanted)| {
        ignition::answers_to(wanted, prior.attr("ignition_digest").as_str(), &user_data(prior).unwrap_or_default())
    })
}

pub fn plan(draft: &mut Draft) -> Result<(), Diagnostic> {
    let name = if draft.get("user_data_base64").is_null() { "user_data" } else { "user_data_base64" };
    if name != "user_data" && !draft.get("user_data").is_null() {
        return Err(draft.invalid(name, "`user_data` and `user_data_base64` are both set").help("remove one"));
    }
    if keeps_user_data(draft) {
        ["user_data", "user_data_base64", "ignition_digest"].into_iter().for_each(|name| draft.keep_prior(name));
    }
    let data =
        user_data(draft.planned()).map_err(|_| draft.invalid(name, "this is not base64").help("use `base64encode`"))?;
    if data.len() > USER_DATA_BYTES {
        let error = draft
            .invalid(name, format!("the user data is {} bytes, and EC2 takes at most {USER_DATA_BYTES}", data.len()));
        return Err(error
            .code("user-data-size")
            .help("compress it with `base64gzip`, or deliver large files with `host_file`"));
    }

    draft.set("instance_state", "running");
    let mut reboots = false;
    if let Some(prior) = draft.prior {
        let new_data = draft.get(name).is_unknown() || user_data(prior).ok() != Some(data);
        let size = |instance| block(instance, "root_block_device").attr("volume_size").as_i64();
        let shrinks = size(draft.planned()).zip(size(prior)).is_some_and(|(new, old)| new < old);
        let stops = needs_stop(prior, draft.planned());
        let is_spot = !draft.get("instance_market_options").items().is_empty();
        if new_data && (is_spot || draft.planned().flag("user_data_replace_on_change")) {
            draft.replace(name);
        } else if shrinks {
            draft.replace("its root volume cannot shrink");
        } else if stops && is_spot {
            draft.replace("instance_type");
        } else if stops && prior.text("instance_state") == "running" {
            draft.disrupts(Disruption::new(
                Harm::MachineDown,
                format!("stops and starts the instance {}", prior.text("id")),
            ));
        }
        reboots = stops || prior.text("instance_state") != "running";
        if reboots {
            ["public_ip", "public_dns"].into_iter().for_each(|name| draft.set_unknown(name));
        }
    }
    draft.facts("provides")?.into_iter().for_each(|fact| draft.provides(Provision::shared(fact).triggering(reboots)));
    Ok(())
}
