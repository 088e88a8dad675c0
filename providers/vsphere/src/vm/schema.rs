//! The attributes of `vsphere_virtual_machine`.

use kprov_contract::prelude::*;

/// A virtual machine: cloned, deployed from an OVA, or empty, to boot from the network. Import one by its path or UUID.
#[derive(Schema, Clone)]
#[schema(resource = "vsphere_virtual_machine", role = Container)]
pub struct Vm {
    /// Its name, of up to 80 characters, which must be unique in its folder.
    pub name: Marked<String>,
    /// The resource pool that it runs in.
    pub resource_pool_id: String,
    /// The datastore that it is kept on. A clone's default is its template's.
    #[schema(optional)]
    pub datastore_id: Computed<String>,
    /// The host that it must run on. Without one, vSphere chooses and may move it.
    pub host_system_id: Option<String>,
    /// Its datacenter, which must be that of its resource pool.
    pub datacenter_id: Option<String>,
    /// The path of its folder below the datacenter.
    pub folder: Option<String>,
    /// How many virtual processors it has.
    #[schema(default = 1, range = 1..=4096)]
    pub num_cpus: i64,
    /// How many of them share a socket.
    #[schema(default = 1, range = 1..=4096)]
    pub num_cores_per_socket: i64,
    /// Its memory in MiB.
    #[schema(default = 1024, range = 4..=1 << 26)]
    pub memory: i64,
    /// Whether processors can be added without a reboot.
    #[schema(default = false)]
    pub cpu_hot_add_enabled: bool,
    /// Whether memory can be added without a reboot.
    #[schema(default = false)]
    pub memory_hot_add_enabled: bool,
    /// Whether the guest can run virtual machines.
    #[schema(default = false)]
    pub nested_hv_enabled: bool,
    /// Whether the guest sees its disks' UUIDs, as vSphere's CSI driver needs.
    #[schema(default = false)]
    pub enable_disk_uuid: bool,
    /// The kind of guest. By default the source's, or `otherGuest64`.
    #[schema(optional)]
    pub guest_id: Computed<String>,
    /// Its firmware. By default the source's, or `bios`.
    #[schema(optional, one_of = &["bios", "efi"])]
    pub firmware: Computed<String>,
    /// Its SCSI controller: the source's if it has one, and by default `pvscsi`.
    #[schema(optional, one_of = &["pvscsi", "lsilogic", "lsilogic-sas"], force_new)]
    pub scsi_type: Computed<String>,
    /// Its notes.
    #[schema(optional)]
    pub annotation: Computed<String>,
    /// Its disks. Others, such as persistent volumes, are left alone.
    #[schema(optional, blocks = 0..=15)]
    pub disk: Computed<Vec<Disk>>,
    /// Its network interfaces, in order. By default the source's.
    #[schema(optional, blocks = 0..=10)]
    pub network_interface: Computed<Vec<Interface>>,
    /// Makes it from a template, which needs vCenter. Another source replaces it.
    pub clone: Block<Cloning>,
    /// Makes it from a local OVA. A path to other content replaces it.
    pub ovf_deploy: Block<Ovf>,
    /// Advanced settings. `guestinfo.ignition.config.*` is read only at first boot, so a change to it replaces the
    /// machine.
    #[schema(optional)]
    pub extra_config: BTreeMap<String, Str>,
    /// While this stays the same, or is the `fingerprint` of the config that it has, a new Ignition config waits for
    /// the next machine.
    pub ignition_digest: Option<String>,
    /// Whether a change to `extra_config` reboots it.
    #[schema(default = true)]
    pub extra_config_reboot_required: bool,
    /// A value whose change replaces it.
    #[schema(force_new)]
    pub replace_trigger: Option<String>,
    /// Whether it should be running.
    #[schema(default = "on", one_of = &["on", "off"])]
    pub power_state: String,
    /// Minutes that the guest gets to shut down.
    #[schema(default = 3, range = -1..=10_000)]
    pub shutdown_wait_timeout: i64,
    /// Whether to cut the power when the guest doesn't shut down.
    #[schema(default = true)]
    pub force_power_off: bool,
    /// Minutes to wait for the guest's network after power-on; 0 not to wait.
    #[schema(default = 5, range = -1..=10_000)]
    pub wait_for_guest_net_timeout: i64,
    /// Whether that wait also needs a default gateway.
    #[schema(default = true)]
    pub wait_for_guest_net_routable: bool,
    /// Minutes to wait for any address; 0 not to wait.
    #[schema(default = 0, range = -1..=10_000)]
    pub wait_for_guest_ip_timeout: i64,
    /// Addresses and ranges that don't count as the guest's.
    #[schema(optional)]
    pub ignored_guest_ips: Vec<String>,
    /// Facts that it makes true anew each time that kprov boots it, such as `boot of HOST`.
    #[schema(optional)]
    pub provides: Vec<Fact>,
    /// Its BIOS UUID.
    pub id: Computed<String>,
    /// The same as `id`.
    pub uuid: Computed<String>,
    /// A SHA-256 of what was last seen at `local_ovf_path`, which tells a move from another image.
    pub ova_digest: Computed<String>,
    /// Its managed object ID.
    pub moid: Computed<String>,
    /// The guest's first address, IPv4 if it has one. The last one known while it is off.
    pub default_ip_address: Computed<String>,
    /// The addresses of its interfaces when that one was learnt.
    pub guest_ip_addresses: Computed<Vec<String>>,
    /// Whether it came into state by `kprov import`.
    pub imported: Computed<bool>,
    /// Whether the upload of its OVA was cut short, so that it must be replaced.
    pub upload_unfinished: Computed<bool>,
}

#[derive(Schema, Clone)]
pub struct Disk {
    /// A name for it in plans.
    pub label: Marked<String>,
    /// Its size in GiB. It can grow, but not shrink.
    #[schema(unchecked)]
    pub size: i64,
    /// Its place on the first SCSI bus, from 0 to 14. This is what identifies it.
    #[schema(default = 0, unchecked)]
    pub unit_number: i64,
    /// Whether it takes up space only as it fills. An OVA's disks follow `disk_provisioning`.
    #[schema(default = true)]
    pub thin_provisioned: bool,
    /// Whether a thick disk is zeroed when it is made.
    #[schema(default = false)]
    pub eagerly_scrub: bool,
}

#[derive(Schema, Clone)]
pub struct Interface {
    /// The `id` of a `vsphere_network`.
    pub network_id: String,
    /// The device that the guest sees.
    #[schema(default = "vmxnet3", one_of = &["vmxnet3", "e1000", "e1000e"])]
    pub adapter_type: String,
    /// Whether `mac_address` is fixed.
    #[schema(default = false)]
    pub use_static_mac: bool,
    /// Its MAC address. Set it together with `use_static_mac`.
    #[schema(optional)]
    pub mac_address: Computed<String>,
}

#[derive(Schema, Clone)]
pub struct Cloning {
    /// The `id` of a template or machine.
    pub template_uuid: Marked<String>,
    /// Whether to share the disks of the template's current snapshot.
    #[schema(default = false)]
    pub linked_clone: bool,
    /// Minutes to wait for the copy.
    #[schema(default = 30, unchecked)]
    pub timeout: i64,
}

#[derive(Schema, Clone)]
pub struct Ovf {
    /// An `.ova` file, or an `.ovf` with its disks beside it.
    pub local_ovf_path: Marked<String>,
    /// How its disks are stored.
    #[schema(default = "thin", one_of = &["thin", "thick", "eagerZeroedThick"])]
    pub disk_provisioning: String,
    /// One of the configurations that it offers.
    pub deployment_option: Option<String>,
    /// A network's ID for each of its network names. By default, the first interface's.
    #[schema(optional)]
    pub ovf_network_map: BTreeMap<String, String>,
}

impl Vm {
    /// One with nothing but defaults, for what vSphere reports to fill in.
    pub(crate) fn blank() -> Result<Vm, Diagnostic> {
        Vm::read(&Value::object([(Vm::NAME.name, "".into()), (Vm::RESOURCE_POOL_ID.name, "".into())]))
    }

    pub(crate) fn disks(&self) -> &[Disk] {
        self.disk.known().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn disk_at(&self, unit: i64) -> Option<&Disk> {
        self.disks().iter().find(|disk| disk.unit_number == unit)
    }

    pub(crate) fn cards(&self) -> &[Interface] {
        self.network_interface.known().map_or(&[], Vec::as_slice)
    }

    /// The first-boot settings of `extra_config`, or the others. An empty one is as if left out.
    pub(crate) fn settings(&self, first_boot: bool) -> impl Iterator<Item = (&str, &str)> {
        let all = self.extra_config.iter().map(|(key, value)| (&**key, &**value));
        all.filter(move |(key, value)| is_first_boot(key) == first_boot && !value.is_empty())
    }
}

impl Interface {
    pub(crate) fn fixed_mac(&self) -> Option<String> {
        mac(self.mac_address.known().filter(|_| self.use_static_mac)?)
    }

    pub(crate) fn is_same(&self, other: &Interface) -> bool {
        (&self.network_id, &self.adapter_type, self.use_static_mac, self.fixed_mac())
            == (&other.network_id, &other.adapter_type, other.use_static_mac, other.fixed_mac())
    }
}

/// Whether the guest reads this key of `extra_config` only at first boot, and may then erase it.
pub fn is_first_boot(key: &str) -> bool {
    let key = key.to_lowercase();
    key.starts_with("guestinfo.ignition.config.") || key.starts_with("guestinfo.coreos.config.")
}

/// A MAC address in lower case with colons.
pub fn mac(text: &str) -> Option<String> {
    kprov_kit::mac::normalize_mac(text).ok().filter(|mac| mac.split(':').count() == 6)
}
