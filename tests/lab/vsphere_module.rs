//! The machines that `kprov/vsphere` makes in vcsim. None boots.

use crate::support::vsphere_cluster::{configuration, guestinfo};
use crate::support::*;

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_standalone_host_gets_the_ova_and_a_static_address() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    let settings = r#"
        image   = { ova = "os.ova" }
        network = { prefix_length = 24, gateway = "10.79.0.1" }
        dns     = { file = "vm.zone" }
        nodes   = { cp1 = { roles = ["etcd", "controller", "worker"], address = "10.79.0.11", mac = "00:50:56:00:00:11" } }
        cni_plugins = "system"
        versions    = { etcd = "3.5.16" }"#;
    let project = vcsim.project(&configuration(settings));
    let mut apply = project.spawn(&APPLY);
    let ignition = guestinfo(&vcsim, &mut apply, "cp1");
    assert!(ignition.contains("ssh-ed25519") && !ignition.contains("PRIVATE"), "{ignition}");
    let config: Value = serde_json::from_str(&ignition).unwrap();
    let files = config["storage"]["files"].as_array().unwrap();
    let network = files.iter().find(|file| file["path"].as_str().unwrap().ends_with(".network"));
    let source = network.unwrap()["contents"]["source"].as_str().unwrap();
    let text =
        String::from_utf8(BASE64_STANDARD.decode(source.strip_prefix("data:;base64,").unwrap()).unwrap()).unwrap();
    assert!(text.contains("Address=10.79.0.11/24\nGateway=10.79.0.1\n"), "{text}");
    let machine = vcsim.machine("dc-cp1");
    assert_eq!(device_fields(&machine, "MacAddress"), ["00:50:56:00:00:11"]);
    assert_eq!(device_fields(&machine, "CapacityInKB"), [40 << 20]);
    eventually("the zone has the node", || {
        fs::read_to_string(project.path("vm.zone"))
            .is_ok_and(|zone| zone.contains("cp1.vm.test.") && zone.contains("A 10.79.0.11"))
    });

    apply.signal("INT");
    apply.wait();
    project.destroy();
    assert!(vcsim.machines("dc-*").is_empty());
}

const MACHINES: &str = "-target=module.cluster.vsphere_virtual_machine.node";

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn machines_outlast_new_keys_a_later_release_and_a_missing_state_and_stay_in_their_datacenter() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let call = configuration(
        r#"
        placement = { datacenter = "DC0", port_group = "VM Network" }
        image     = { ova = "os.ova" }
        nodes     = { cp1 = { roles = ["etcd", "controller", "worker"], address = "10.79.0.11" } }
        cni_plugins = "system"
        versions    = { etcd = "3.5.16" }"#,
    );
    let project = vcsim.project(&call);
    let make = |project: &Project| {
        let mut apply = project.spawn(&["apply", "-auto-approve", MACHINES]);
        let ignition = guestinfo(&vcsim, &mut apply, "cp1");
        vcsim.report_address("dc-cp1", "10.79.0.11");
        apply.wait().ok();
        ignition
    };
    make(&project);

    let lost = vcsim.project(&call).plan_fails().says("error[state-missing]");
    lost.says("already a machine called \"dc-cp1\" in that folder, which kprov made").says("kprov restore");

    let project = project.with_a_later_release();
    project.change("image  ", "ssh_authorized_keys = [\"ssh-ed25519 AAAAnew\"]\nimage  ");
    project.try_apply(&[MACHINES]).ok().says("0 added, 0 changed, 0 destroyed");
    project.destroy();
    let next = make(&project);
    assert!(next.contains("/etc/later") && next.contains("AAAAnew"), "{next}");

    vcsim.govc(&["datacenter.create", "DC1"]).ok();
    vcsim.govc(&["host.add", "-dc", "DC1", "-hostname", "far", "-username", "a", "-password", "b", "-noverify"]).ok();
    let store = vcsim.path("store");
    fs::create_dir(&store).unwrap();
    let store = store.to_str().unwrap();
    vcsim.govc(&["datastore.create", "-dc", "DC1", "-type", "local", "-name", "far", "-path", store, "far"]).ok();
    project.change("DC0", "DC1");
    // As for a state of the released kprov, which has no record of the datacenter.
    project.plan_fails().says("cannot move from the datacenter \"DC0\" to \"DC1\"");
    let run = project.run(&["plan", "-replace=module.cluster.vsphere_virtual_machine.node[\"cp1\"]"]).fails();
    run.says("fixed-setting:dc/placement.datacenter");
    project.change("DC1", "DC0");
    project.try_apply(&["-target=module.cluster.terraform_data.datacenter"]).ok();
    project.change("DC0", "DC1");
    project.run(&["plan", "-refresh=false"]).fails().says("placement.datacenter cannot change from \"DC0\" to \"DC1\"");
}
