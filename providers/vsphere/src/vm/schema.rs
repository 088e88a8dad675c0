//! The arguments of `vsphere_virtual_machine`.

use kprov_contract::{Attr, Role, Schema};
use kprov_lang::Type;

pub fn schema() -> Schema {
    let text = |name, doc| Attr::optional(name, Type::String, doc);
    let number = |name, default: i64, doc| Attr::optional(name, Type::Number, doc).default(default);
    let switch = |name, default: bool, doc| Attr::optional(name, Type::Bool, doc).default(default);
    let texts = |name, doc| Attr::optional(name, Type::list(Type::String), doc);
    let result = |name, doc| Attr::computed(name, Type::String, doc);

    let disk = [
        Attr::required("label", Type::String, "A name for it in plans."),
        Attr::required("size", Type::Number, "Its size in GiB. It can grow, but not shrink."),
        number("unit_number", 0, "Its place on the first SCSI bus, from 0 to 14. This is what identifies it."),
        switch(
            "thin_provisioned",
            true,
            "Whether it takes up space only as it fills. An OVA's disks follow `disk_provisioning`.",
        ),
        switch("eagerly_scrub", false, "Whether a thick disk is zeroed when it is made."),
    ];
    let interface = [
        Attr::required("network_id", Type::String, "The `id` of a `vsphere_network`."),
        text("adapter_type", "The device that the guest sees.")
            .one_of(&["vmxnet3", "e1000", "e1000e"])
            .default("vmxnet3"),
        switch("use_static_mac", false, "Whether `mac_address` is fixed."),
        text("mac_address", "Its MAC address. Set it together with `use_static_mac`.").or_computed(),
    ];
    let clone = [
        Attr::required("template_uuid", Type::String, "The `id` of a template or machine."),
        switch("linked_clone", false, "Whether to share the disks of the template's current snapshot."),
        number("timeout", 30, "Minutes to wait for the copy."),
    ];
    let ovf = [
        Attr::required("local_ovf_path", Type::String, "An `.ova` file, or an `.ovf` with its disks beside it."),
        text("disk_provisioning", "How its disks are stored.")
            .one_of(&["thin", "thick", "eagerZeroedThick"])
            .default("thin"),
        text("deployment_option", "One of the configurations that it offers."),
        Attr::optional(
            "ovf_network_map",
            Type::map(Type::String),
            "A network's ID for each of its network names. By default, the first interface's.",
        ),
    ];

    let attributes = [
        Attr::required("name", Type::String, "Its name, of up to 80 characters, which must be unique in its folder."),
        Attr::required("resource_pool_id", Type::String, "The resource pool that it runs in."),
        text("datastore_id", "The datastore that it is kept on. A clone's default is its template's.").or_computed(),
        text("host_system_id", "The host that it must run on. Without one, vSphere chooses and may move it."),
        text("datacenter_id", "Its datacenter, which must be that of its resource pool."),
        text("folder", "The path of its folder below the datacenter."),
        number("num_cpus", 1, "How many virtual processors it has."),
        number("num_cores_per_socket", 1, "How many of them share a socket."),
        number("memory", 1024, "Its memory in MiB."),
        switch("cpu_hot_add_enabled", false, "Whether processors can be added without a reboot."),
        switch("memory_hot_add_enabled", false, "Whether memory can be added without a reboot."),
        switch("nested_hv_enabled", false, "Whether the guest can run virtual machines."),
        switch("enable_disk_uuid", false, "Whether the guest sees its disks' UUIDs, as vSphere's CSI driver needs."),
        text("guest_id", "The kind of guest. By default the source's, or `otherGuest64`.").or_computed(),
        text("firmware", "Its firmware. By default the source's, or `bios`.").one_of(&["bios", "efi"]).or_computed(),
        text("scsi_type", "Its SCSI controller: the source's if it has one, and by default `pvscsi`.")
            .one_of(&["pvscsi", "lsilogic", "lsilogic-sas"])
            .or_computed()
            .force_new(),
        text("annotation", "Its notes.").or_computed(),
        Attr::blocks("disk", 0, 15, "Its disks. Others, such as persistent volumes, are left alone.", disk)
            .or_computed(),
        Attr::blocks(
            "network_interface",
            0,
            10,
            "Its network interfaces, in order. By default the source's.",
            interface,
        )
        .or_computed(),
        Attr::blocks(
            "clone",
            0,
            1,
            "Makes it from a template, which needs vCenter. Another source replaces it.",
            clone,
        ),
        Attr::blocks("ovf_deploy", 0, 1, "Makes it from a local OVA. A path to other content replaces it.", ovf),
        Attr::optional(
            "extra_config",
            Type::map(Type::String),
            "Advanced settings. `guestinfo.ignition.config.*` is read only at first boot, so a change to it replaces the machine.",
        ),
        text(
            "ignition_digest",
            "While this stays the same, or is the `fingerprint` of the config that it has, a new Ignition config waits for the next machine.",
        ),
        switch("extra_config_reboot_required", true, "Whether a change to `extra_config` reboots it."),
        text("replace_trigger", "A value whose change replaces it.").force_new(),
        text("power_state", "Whether it should be running.").one_of(&["on", "off"]).default("on"),
        number("shutdown_wait_timeout", 3, "Minutes that the guest gets to shut down."),
        switch("force_power_off", true, "Whether to cut the power when the guest doesn't shut down."),
        number(
            "wait_for_guest_net_timeout",
            5,
            "Minutes to wait for the guest's network after power-on; 0 not to wait.",
        ),
        switch("wait_for_guest_net_routable", true, "Whether that wait also needs a default gateway."),
        number("wait_for_guest_ip_timeout", 0, "Minutes to wait for any address; 0 not to wait."),
        texts("ignored_guest_ips", "Addresses and ranges that don't count as the guest's."),
        texts("provides", "Facts that it makes true anew each time that kprov boots it, such as `boot of HOST`."),
        result("id", "Its BIOS UUID."),
        result("uuid", "The same as `id`."),
        result(
            "ova_digest",
            "A SHA-256 of what was last seen at `local_ovf_path`, which tells a move from another image.",
        ),
        result("moid", "Its managed object ID."),
        result(
            "default_ip_address",
            "The guest's first address, IPv4 if it has one. The last one known while it is off.",
        ),
        Attr::computed(
            "guest_ip_addresses",
            Type::list(Type::String),
            "The addresses of its interfaces when that one was learnt.",
        ),
        Attr::computed("imported", Type::Bool, "Whether it came into state by `kprov import`."),
        Attr::computed(
            "upload_unfinished",
            Type::Bool,
            "Whether the upload of its OVA was cut short, so that it must be replaced.",
        ),
    ];
    let doc = "A virtual machine: cloned, deployed from an OVA, or empty, to boot from the network. Import one by its path or UUID.";
    Schema::new(super::KIND, doc, attributes).role(Role::Container)
}
