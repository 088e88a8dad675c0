//! `kprov/vsphere` against vcsim, with a lab machine booted from each virtual machine's guestinfo.

use crate::support::vsphere_cluster::{configuration, guestinfo};
use crate::support::*;

#[test]
#[ignore = "needs root, vcsim and the lab image; run tests/run --long"]
fn clones_with_dhcp_addresses_become_a_ready_cluster() {
    let lab = Lab::cluster(Project::new(""));
    let vcsim = Vcsim::vcenter();
    let key = lab.add_network("vm.test", "10.79.0.0/24").tsig;
    let dns = json!({ "server": "10.79.0.1", "ttl": 5, "tsig": { "name": key.name, "secret": key.secret } });
    let settings = r#"
      placement = { cluster = "DC0_C0", port_group = "DC0_DVPG0" }
      image     = { template = "flatcar" }
      nodes     = { cp1 = { roles = ["etcd", "controller"] }, w1 = { roles = ["worker"], cpus = 2 } }"#;
    lab.write("main.tf", configuration(&format!("{settings}\ndns = {dns}\n{CONTAINER_SETTINGS}")));
    lab.write("provider.tf", vcsim.provider_block());

    let mut apply = lab.spawn(&APPLY);
    for (node, address) in [("cp1", "10.79.0.11"), ("w1", "10.79.0.21")] {
        lab.add_machine(&format!("{node}.vm.test"), address, &guestinfo(&vcsim, &mut apply, node));
        vcsim.govc(&["vm.change", "-vm", &format!("dc-{node}"), "-e", "guestinfo.ignition.config.data=e30K"]).ok();
        vcsim.relay_guestinfo(&lab, node, &format!("dc-{node}"));
        vcsim.report_address(&format!("dc-{node}"), address);
    }
    apply.wait().ok();
    lab.assert_ready_with(&["--server=https://10.79.0.11:6443", "--tls-server-name=dc-api.vm.test"], &["cp1", "w1"]);
    lab.assert_no_changes();

    // A resize reboots one node at a time, and each must pass its gates again first.
    lab.change("placement =", "memory = 8192\nplacement =");
    let log = lab.apply().says("on cp1, w1: reboots \"dc-<node>\" to change memory").stdout;
    let at = |line: &str| log.find(line).unwrap_or_else(|| panic!("expected {line:?} in:\n{log}"));
    assert!(
        at("\ncp1: done") < at("\nw1: draining") && at("\nw1: draining") < at("\nw1: changing the machine"),
        "{log}"
    );
    assert!(log.contains("drains nodes cp1, w1"), "{log}");
    assert_eq!(vcsim.machine("dc-w1")["Config"]["Hardware"]["MemoryMB"], 8192);

    // A key reaches the running machines.
    lab.change("placement =", "ssh_authorized_keys = [\"ssh-ed25519 AAAAnew\"]\nplacement =");
    lab.apply().says("0 added, 2 changed, 0 destroyed").never_says("reboots");
    lab.on("w1", "grep -q AAAAnew ~core/.ssh/authorized_keys").ok();

    lab.destroy();
    assert!(vcsim.machines("dc-*").is_empty());
}
