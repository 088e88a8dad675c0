//! A cluster from `kprov/metal`, on a rack of lab machines.

use crate::support::rack::{CP1, Rack, W1, project};
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn machines_install_join_and_are_reinstalled_only_when_replaced() {
    let rack = Rack::new(Lab::cluster(project()));
    rack.set_nodes(&[(CP1, &["etcd", "controller"], "/dev/sda"), (W1, &["worker"], "/dev/sda")]);
    let mut apply = rack.apply(&[]);
    let [_, old_disk] = [CP1, W1].map(|node| {
        apply.wait_until_it_says(&format!("{}: not seen", node.address));
        let disk = rack.install(&mut apply, node, None);
        let expected = "-d /dev/sda -b http://10.78.0.1:8080/flatcar/stable/amd64-usr -V 4230.2.3 -i ";
        rack.lab.on(node.name, "cat /installed-with").ok().says(expected);
        rack.power_on(node, &disk);
        disk
    });
    apply.wait().ok().says("SSH up").says("\nw1: joining\n").says("\nw1: done").never_says("PRIVATE KEY");
    rack.assert_ready();
    rack.lab.assert_no_changes();

    // A lost group is put back without offering the installer.
    rack.lab.remove("data/groups/rack.w1.metal.test.boot.json");
    rack.lab.apply().says("0 added, 1 changed, 0 destroyed");
    assert!(!rack.is_offered_the_installer(CP1) && !rack.is_offered_the_installer(W1));

    // The same configuration with no state offers no machine in service the installer.
    let stranger = project();
    stranger.change("\"data\"", &format!("{:?}", rack.lab.path("data")));
    stranger.write("all.auto.tfvars", rack.lab.read("nodes.auto.tfvars") + "\ndns = null");
    stranger.apply_fails().says("error[state-missing]").says("installed from another state");
    assert!(!rack.is_offered_the_installer(CP1) && !rack.is_offered_the_installer(W1));

    let run = rack.lab.run(&["plan", r#"-replace=module.cluster.matchbox_install.node["w1"]"#]).ok();
    run.says("! w1 will have /dev/sda erased if it network-boots, unless kprov can log in")
        .never_says("has not finished");

    let mut apply = rack.apply(&[r#"-replace=module.cluster.metal_machine.node["w1"]"#]);
    apply.wait_until_it_says("10.78.0.21: running an earlier installation");
    assert!(!rack.is_offered_the_installer(CP1));
    rack.lab.on("w1", "! systemctl is-active kubelet && test -z \"$(find /etc/kubernetes -name '*.key')\"").ok();
    let disk = rack.install(&mut apply, W1, Some(&old_disk));
    assert_ne!(disk, old_disk);
    rack.power_on(W1, &disk);
    apply.wait().ok();
    rack.assert_ready();
    rack.lab.assert_no_changes();
}
