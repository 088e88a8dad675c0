//! The resource types of the `etcd` provider, and how its objects find each other in state.

use kprov_contract::prelude::*;
use kprov_ssh::SshHost;

use super::client::Id;
use crate::daemon::{Credentials, Step};
use crate::version::Pinned;

/// Stands for a name that the plan doesn't know yet. What happens to its object counts all the same.
pub const UNNAMED: &str = "";
/// Long enough for an election, and for a member that was just restarted to catch up.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// An etcd cluster and its data. Replacing it founds a new, empty cluster.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_cluster", role = Container)]
pub struct Cluster {
    /// Its name in facts and messages.
    pub name: String,
    /// The peer URL of each member, by name.
    pub members: BTreeMap<String, String>,
    /// The domain whose SRV records list the founders.
    pub discovery_srv: Option<String>,
    /// The suffix of the SRV service's name.
    pub discovery_srv_name: Option<String>,
    /// The CAs that members' certificates may come from.
    pub ca_cert_pem: Str,
    /// The key of one of them, to sign kprov's own certificate.
    #[schema(sensitive)]
    pub ca_key_pem: Str,
    /// A digest of the key that its data needs. It tells its snapshots from those of a cluster with the same name and CA.
    pub data_key_digest: Option<String>,
    /// `members`, as it was when the first of them was set up.
    #[schema(derived_from(members))]
    pub founders: Computed<BTreeMap<String, String>>,
    /// The digest of the snapshot it was last restored from.
    pub restored_from: Computed<String>,
    /// Names this cluster for its whole life.
    pub id: Computed<String>,
}

impl Cluster {
    pub(super) fn credentials(&self) -> Result<Credentials> {
        Credentials::signed(&self.ca_cert_pem, &self.ca_key_pem, &[])
    }
}

/// A node's entry into an etcd cluster, as a founder or as a learner. Any member that ran there is removed and stopped,
/// and its data moved aside.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_join")]
pub struct Join {
    /// The `id` of the `etcd_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `id` of the node's `ssh_host`.
    #[schema(force_new)]
    pub host: Ref<SshHost>,
    /// The member's name.
    #[schema(force_new)]
    pub name: String,
    /// Where other members reach it.
    #[schema(force_new)]
    pub peer_url: String,
    /// Where kprov reaches it, from its own host.
    pub client_url: String,
    /// Its data directory.
    #[schema(default = "/var/lib/etcd", force_new)]
    pub data_dir: String,
    /// The systemd unit that runs it.
    #[schema(default = "etcd.service")]
    pub service: String,
    /// That program on the host, for restores.
    #[schema(default = "etcdutl")]
    pub etcdutl: String,
    /// The text of the systemd unit's `EnvironmentFile`.
    #[schema(derived_from(name, peer_url))]
    pub environment: Computed<String>,
    /// Whether it founds the cluster, instead of joining it.
    pub founder: Computed<bool>,
    /// The ID that etcd gave it, unless it is a founder.
    pub member_id: Computed<Id>,
    /// Names this join.
    pub id: Computed<String>,
    #[schema(flatten)]
    pub step: Step,
}

/// A healthy etcd voter. It waits for the member and promotes it; a learner that never starts is removed again, and a
/// member that hangs is restarted. Deleting it moves leadership away and removes the member.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_member", role = Gate { rank: 0 })]
pub struct Member {
    /// The `id` of the `etcd_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `id` of the node's `ssh_host`.
    #[schema(force_new)]
    pub host: Ref<SshHost>,
    /// The `id` of the member's `etcd_join`.
    #[schema(force_new)]
    pub join: String,
    /// The member's name.
    #[schema(force_new)]
    pub name: String,
    /// The systemd unit that runs it.
    #[schema(default = "etcd.service")]
    pub service: String,
    /// How long its process must have run.
    pub stay_up: Option<Duration>,
    #[schema(flatten)]
    pub pinned: Pinned,
    /// True while its systemd unit is active and it answers nothing.
    pub hangs: Computed<bool>,
    /// etcd's ID for the member, in hex.
    pub member_id: Computed<Id>,
    /// etcd's ID for the cluster, in hex.
    pub cluster_id: Computed<Id>,
    #[schema(flatten)]
    pub step: Step,
}

/// Records that an etcd cluster was founded, so that empty disks never found it again even after every member is lost.
/// It reports members that the configuration lacks, and removes them if quorum allows. It reports alarms. For
/// `NOSPACE` it compacts and defragments etcd, and clears the alarm once every member has room. `kprov defragment`
/// updates it too.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_membership")]
pub struct Membership {
    /// The `id` of the `etcd_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `quota-backend-bytes` that the members are given, if any. Lowering it is refused unless their data fits.
    pub quota: Option<i64>,
    /// etcd's ID for the cluster, in hex.
    pub cluster_id: Computed<Id>,
    /// The alarm that keeps it from taking writes, if there is one.
    pub alarm: Computed<String>,
    /// While `kprov defragment` plans, the MiB of free space in each member that it will defragment.
    pub fragmented: Computed<BTreeMap<String, u64>>,
    #[schema(flatten)]
    pub step: Step,
}

/// Saves etcd's data before a risky change, such as an upgrade. Creating it saves nothing, and deleting it keeps the
/// files.
#[derive(Schema, Clone)]
#[schema(resource = "etcd_snapshot")]
pub struct Snapshot {
    /// The `id` of the `etcd_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// A snapshot is taken whenever these change.
    pub triggers: BTreeMap<String, String>,
    /// Where snapshots go, on this machine.
    #[schema(default = "snapshots")]
    pub directory: String,
    /// The last snapshot, which `kprov restore` accepts.
    #[schema(derived_from(directory))]
    pub path: Computed<String>,
    #[schema(flatten)]
    pub step: Step,
}

/// The attribute by which an object names its cluster.
pub type Owner<R> = Field<R, Ref<Cluster>>;

/// The live objects of one type whose `owner` is this cluster.
pub fn stored<R: Typed>(ctx: &Context, owner: Owner<R>, cluster: &str) -> impl Iterator<Item = Stored<R>> {
    ctx.objects::<R>().into_iter().filter(move |object| object.view().text(owner) == Some(cluster))
}

pub fn decoded<R: Typed>(ctx: &Context, owner: Owner<R>, cluster: &str) -> Result<Vec<R>, Diagnostic> {
    stored(ctx, owner, cluster).map(|object| object.decode()).collect()
}

/// The cluster's ID, once anything in state has recorded it.
pub fn recorded_id(ctx: &Context, cluster: &str) -> Option<Id> {
    let record = stored(ctx, Membership::CLUSTER, cluster).find_map(|it| it.view().known(Membership::CLUSTER_ID));
    record.or_else(|| stored(ctx, Member::CLUSTER, cluster).find_map(|it| it.view().known(Member::CLUSTER_ID)))
}

/// How long to wait for a cluster where no step's own `timeout` applies.
pub fn patience(ctx: &Context, cluster: &str) -> Duration {
    let timeouts = stored(ctx, Membership::CLUSTER, cluster).filter_map(|record| record.view().known(Step::TIMEOUT));
    timeouts.fold(LEAST_PATIENCE, Duration::max)
}

/// Whether the last look at a cluster found an alarm.
pub fn is_alarmed(ctx: &Context, cluster: &str) -> bool {
    stored(ctx, Membership::CLUSTER, cluster).any(|record| record.view().text(Membership::ALARM).is_some())
}
