//! The attributes of `aws_instance`.

use crate::prelude::*;

/// A virtual machine.
#[derive(Schema)]
#[schema(resource = "aws_instance", role = Container)]
pub struct Instance {
    /// Its image.
    #[schema(force_new)]
    pub ami: String,
    /// What its image must be for. The plan checks it.
    #[schema(one_of = &["x86_64", "arm64"])]
    pub ami_architecture: Option<String>,
    /// Its type. A change stops and starts it.
    pub instance_type: String,
    /// Its subnet.
    #[schema(optional, force_new)]
    pub subnet_id: Computed<String>,
    /// Its zone.
    #[schema(optional, force_new)]
    pub availability_zone: Computed<String>,
    /// Its address in the subnet.
    #[schema(optional, force_new)]
    pub private_ip: Computed<String>,
    /// Whether it gets a public address.
    #[schema(optional, force_new)]
    pub associate_public_ip_address: Computed<bool>,
    /// Its security groups.
    #[schema(optional)]
    pub vpc_security_group_ids: Computed<BTreeSet<String>>,
    /// The name of an `aws_key_pair`.
    #[schema(force_new)]
    pub key_name: Option<String>,
    /// The name of an existing instance profile.
    pub iam_instance_profile: Option<String>,
    /// With false, it may forward packets.
    #[schema(default = true)]
    pub source_dest_check: bool,
    /// At most 16 KiB for it to boot with. It holds no secret: any process on it can read this.
    pub user_data: Option<Str>,
    /// The same, in base64.
    pub user_data_base64: Option<Str>,
    /// Whether new user data replaces it, rather than stopping and starting it.
    #[schema(default = false)]
    pub user_data_replace_on_change: bool,
    /// While this stays the same, or is the `fingerprint` of the config that it has, new user data waits for the next
    /// instance.
    pub ignition_digest: Option<String>,
    /// Its root volume.
    #[schema(optional)]
    pub root_block_device: Computed<Block<RootVolume>>,
    /// Its metadata service.
    #[schema(optional)]
    pub metadata_options: Computed<Block<Metadata>>,
    /// Makes it a spot instance.
    #[schema(force_new)]
    pub instance_market_options: Block<Market>,
    /// Facts whose watchers are checked again when it is stopped and started.
    pub provides: Option<Vec<Fact>>,
    /// `running`, unless someone has stopped it. Apply starts it again.
    pub instance_state: Computed<String>,
    /// Its public address, if it has one.
    pub public_ip: Computed<String>,
    /// Its public name.
    pub public_dns: Computed<String>,
    /// Its name in the VPC.
    #[schema(derived_from(private_ip))]
    pub private_dns: Computed<String>,
    /// Its network interface, for routes.
    pub primary_network_interface_id: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema)]
pub struct RootVolume {
    /// Its size in GiB. It can only grow.
    #[schema(optional)]
    pub volume_size: Computed<i32>,
    /// Its type, such as `gp3`.
    #[schema(optional)]
    pub volume_type: Computed<String>,
    /// Its operations per second.
    #[schema(optional)]
    pub iops: Computed<i32>,
    /// Its MiB per second.
    #[schema(optional)]
    pub throughput: Computed<i32>,
    /// Whether it is encrypted.
    #[schema(optional, force_new)]
    pub encrypted: Computed<bool>,
    /// The ARN of the key that encrypts it.
    #[schema(optional, force_new)]
    pub kms_key_id: Computed<String>,
    /// Whether it goes with the instance.
    #[schema(default = true, force_new)]
    pub delete_on_termination: Option<bool>,
    /// Its ID.
    pub volume_id: Computed<String>,
}

#[derive(Schema)]
pub struct Metadata {
    /// Whether the service answers.
    #[schema(default = "enabled", one_of = &["enabled", "disabled"])]
    pub http_endpoint: Option<String>,
    /// `required` allows only IMDSv2.
    #[schema(optional, one_of = &["required", "optional"])]
    pub http_tokens: Computed<String>,
    /// How many hops its answers travel. With 1, pods can't use it.
    #[schema(optional)]
    pub http_put_response_hop_limit: Computed<i32>,
}

#[derive(Schema)]
pub struct Market {
    /// The market.
    #[schema(default = "spot", one_of = &["spot"])]
    pub market_type: String,
    /// The bid.
    pub spot_options: Block<Bid>,
}

#[derive(Schema)]
pub struct Bid {
    /// The most to pay for an hour.
    pub max_price: Option<String>,
    /// Whether it comes back.
    #[schema(one_of = &["one-time"])]
    pub spot_instance_type: Option<String>,
    /// What an interruption does.
    #[schema(one_of = &["terminate"])]
    pub instance_interruption_behavior: Option<String>,
}
