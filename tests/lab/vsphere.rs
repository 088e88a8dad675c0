//! The vsphere provider against vcsim, checked with govc.

use crate::support::*;

const GIB: i64 = 1 << 20;
const CLONE: &str = "clone { template_uuid = data.vsphere_virtual_machine.os.id }";
const OVA: &str = r#"ovf_deploy { local_ovf_path = "os.ova" }"#;

fn configuration(source: &str) -> String {
    let template = if source == CLONE { r#"data "vsphere_virtual_machine" "os" { name = "flatcar" }"# } else { "" };
    format!(
        r#"
{template}
data "vsphere_datacenter" "dc" {{}}
data "vsphere_resource_pool" "pool" {{ datacenter_id = data.vsphere_datacenter.dc.id }}
data "vsphere_datastore" "store" {{ name = "LocalDS_0" }}
data "vsphere_network" "net" {{ name = "VM Network" }}

resource "vsphere_virtual_machine" "vm" {{
  name             = "node"
  resource_pool_id = data.vsphere_resource_pool.pool.id
  datastore_id     = data.vsphere_datastore.store.id
  num_cpus         = 2
  memory           = 2048
  extra_config     = {{ "guestinfo.ignition.config.data" = "Zmlyc3Q=", "guestinfo.role" = "web" }}

  wait_for_guest_net_timeout = 0

  disk {{
    label = "root"
    size  = 4
  }}
  network_interface {{
    network_id     = data.vsphere_network.net.id
    use_static_mac = true
    mac_address    = "00-50-56-0A-0B-0C"
  }}
  {source}
}}
"#
    )
}

#[track_caller]
fn assert_as_configured(vcsim: &Vcsim, cpus: i64, disk: i64) {
    let vm = vcsim.machine("node");
    let hardware = &vm["Config"]["Hardware"];
    assert_eq!([&hardware["NumCPU"], &hardware["MemoryMB"]], [&json!(cpus), &json!(2048)]);
    assert_eq!(vm["Runtime"]["PowerState"], "poweredOn");
    assert_eq!(device_fields(&vm, "CapacityInKB"), [disk * GIB]);
    assert_eq!(device_fields(&vm, "MacAddress"), ["00:50:56:0a:0b:0c"]);
    assert_eq!(setting(&vm, "guestinfo.role"), "web");
}

#[track_caller]
fn assert_repaired(project: &Project, report: &str) {
    project.drifts().says(report);
    project.converge();
}

fn life_cycle(vcsim: &Vcsim, source: &str) {
    let project = vcsim.project(&configuration(source));
    project.apply();
    assert_as_configured(vcsim, 2, 4);
    let first = vcsim.machine("node");
    assert_eq!(setting(&first, "guestinfo.ignition.config.data"), "Zmlyc3Q=");

    // Ignition erases its config once it has run.
    vcsim.govc(&["vm.change", "-vm", "node", "-e", "guestinfo.ignition.config.data=e30K"]).ok();
    project.assert_no_changes();

    project.change("size  = 4", "size  = 6").plan().never_says("reboots");
    project.change("num_cpus         = 2", "num_cpus = 4").apply().says("reboots \"node\" to change num_cpus");
    assert_as_configured(vcsim, 4, 6);

    vcsim.govc(&["vm.power", "-off", "node"]).ok();
    assert_repaired(&project, "power_state");
    vcsim.govc(&["vm.change", "-vm", "node", "-m", "512", "-e", "guestinfo.role=db"]).ok();
    assert_repaired(&project, "memory");
    assert_as_configured(vcsim, 4, 6);
    let same = vcsim.machine("node");
    assert_eq!((&same["Self"], setting(&same, "guestinfo.ignition.config.data")), (&first["Self"], "e30K"));

    project.change("size  = 6", "size  = 5").plan_fails().says("cannot shrink");
    project.change("Zmlyc3Q=", "c2Vjb25k").apply().says("Ignition runs only at first boot");
    let second = vcsim.machine("node");
    assert_ne!(second["Config"]["Uuid"], first["Config"]["Uuid"]);
    assert_eq!(setting(&second, "guestinfo.ignition.config.data"), "c2Vjb25k");

    vcsim.govc(&["vm.destroy", "node"]).ok();
    assert_repaired(&project, "vsphere_virtual_machine.vm");
    assert_as_configured(vcsim, 4, 5);
    project.destroy();
    assert!(vcsim.machines("node").is_empty());
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_clone_on_vcenter_is_resized_repaired_and_destroyed() {
    let _net = isolate();
    life_cycle(&Vcsim::vcenter(), CLONE);
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn an_ova_on_esxi_is_resized_repaired_and_destroyed() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    life_cycle(&vcsim, OVA);
    assert!(fs::read_to_string(vcsim.path("log")).unwrap().contains("transferred 3000000 bytes"));
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_sparse_machine_from_terraform_is_read_beside_one_with_no_id() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    vcsim.project(&configuration("")).apply();
    let machine = |name: &str, id: &serde_json::Value| {
        let attributes = json!({ "id": id, "name": "node", "resource_pool_id": "old", "memory": null, "clone": null });
        let (kind, provider) = ("vsphere_virtual_machine", r#"provider["registry.terraform.io/hashicorp/vsphere"]"#);
        json!({ "type": kind, "name": name, "provider": provider, "instances": [{ "attributes": attributes }] })
    };
    let resources = [machine("lost", &json!(null)), machine("vm", &vcsim.machine("node")["Config"]["Uuid"])];
    let project = vcsim.project(&configuration(""));
    project.write("old.json", json!({ "version": 4, "resources": resources }).to_string());
    project.run(&["state", "import-terraform", "old.json"]).ok().says("Adopted 2 objects.");
    project.run(&["drift"]).says("has no `id`").says("memory");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn an_empty_machine_waits_for_its_address_and_gains_and_loses_devices() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    let project = vcsim.project(&configuration("wait_for_guest_ip_timeout = 5"));
    project.write("out.tf", r#"output "ip" { value = vsphere_virtual_machine.vm.default_ip_address }"#);
    let apply = project.apply_until("waiting for the guest's address");
    vcsim.report_address("node", "10.0.0.7");
    apply.wait().ok();
    assert_eq!(project.output("ip"), "10.0.0.7");
    assert_as_configured(&vcsim, 2, 4);

    // A disk that something else attached is neither drift nor deleted with the machine.
    vcsim.govc(&["datastore.mkdir", "volumes"]).ok();
    vcsim.govc(&["vm.disk.create", "-vm", "node", "-name", "volumes/pv", "-size", "1G"]).ok();
    project.assert_no_changes();

    let more = "disk {\nlabel = \"data\"\nsize = 8\nunit_number = 7\n}\nnetwork_interface {\nnetwork_id = data.vsphere_network.net.id\nadapter_type = \"e1000\"\n}\nwait_for_guest_ip";
    project.change("wait_for_guest_ip", more).converge();
    let vm = vcsim.machine("node");
    let found = (device_fields(&vm, "CapacityInKB"), device_fields(&vm, "MacAddress").len());
    assert_eq!(found, (vec![json!(4 * GIB), json!(GIB), json!(8 * GIB)], 2));
    project.change(more, "wait_for_guest_ip").apply_fails().says("-waive=data-loss:node/data");
    assert_eq!(device_fields(&vcsim.machine("node"), "CapacityInKB").len(), 3);
    project.try_apply(&["-waive=data-loss:node/data"]).ok().says("deletes the disk \"data\"");
    assert_eq!(device_fields(&vcsim.machine("node"), "CapacityInKB"), [4 * GIB, GIB]);
    project.destroy();
    vcsim.govc(&["datastore.ls", "volumes"]).ok().says("pv.vmdk");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn odd_names_survive_in_folders_and_on_distributed_networks() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let project = vcsim.project(&configuration(CLONE));
    project.change("VM Network", "DC0_DVPG0");
    project.change("\"node\"", "\"R&D <1/2> 100% é\"\nannotation = \"a & <b>\\nç\"\nfolder = \"Équipe & co/a%2fb\"");
    let text = r#"
        data "vsphere_compute_cluster" "c" { name = "/DC0/host/DC0_C0" }
        data "vsphere_host" "h" { name = "DC0_C0_H1" }
        output "same" { value = data.vsphere_compute_cluster.c.resource_pool_id == data.vsphere_host.h.resource_pool_id && data.vsphere_host.h.resource_pool_id == data.vsphere_resource_pool.pool.id }
        resource "vsphere_folder" "f" {
          for_each      = toset(["Équipe & co", "Équipe & co/a%2fb"])
          path          = each.key
          type          = "vm"
          datacenter_id = data.vsphere_datacenter.dc.id
        }"#;
    project.write("folders.tf", text);
    project.converge();
    assert_eq!(project.output("same"), "true");
    vcsim.govc(&["find", "/DC0/vm", "-type", "m"]).ok().says("/DC0/vm/Équipe & co/a%2fb/R&D <1%2f2> 100%25 é");
    let vm = vcsim.machine("R&D*");
    assert_eq!(vm["Config"]["Annotation"], "a & <b>\nç");
    assert!(device_fields(&vm, "Backing").iter().any(|backing| backing["Port"]["PortgroupKey"].is_string()));

    // A folder that holds someone else's machine is not deleted.
    vcsim.govc(&["object.mv", "/DC0/vm/flatcar", "/DC0/vm/Équipe & co"]).ok();
    project.run(&["destroy", "-auto-approve"]).fails().says("is not empty");
    vcsim.govc(&["object.mv", "/DC0/vm/Équipe & co/flatcar", "/DC0/vm"]).ok();
    project.destroy();
    vcsim.govc(&["find", "/DC0/vm"]).ok().says("flatcar").never_says("quipe");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn errors_name_their_cause() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    let project = || vcsim.project(&configuration(OVA));
    let wrong = project().env("VSPHERE_PASSWORD", "hunter2");
    wrong.plan_fails().says("user name or password is wrong").never_says("hunter2");
    project().env("VSPHERE_SERVER", "127.0.0.1:1").plan_fails().says("cannot reach vSphere at 127.0.0.1:1");

    let untrusting = || project().env("VSPHERE_CA_FILE", "");
    untrusting().plan_fails().says(&format!("the certificate of {} is not trusted", vcsim::ADDRESS));
    untrusting().env("VSPHERE_THUMBPRINT", &"ab".repeat(32)).plan_fails().says("another thumbprint");
    untrusting().env("VSPHERE_ALLOW_UNVERIFIED_SSL", "true").plan();
    for digest in ["sha1", "sha256"] {
        let file = vcsim.path("tls.crt");
        let print = sh(&format!("openssl x509 -in {} -noout -fingerprint -{digest} | cut -d= -f2", file.display()));
        untrusting().env("VSPHERE_THUMBPRINT", &print.ok().stdout).plan();
    }

    let refused = |from: &str, to: &str, cause: &str| {
        let project = project();
        project.change(from, to).apply_fails().says(cause);
        project.destroy();
        assert!(vcsim.machines("node").is_empty());
    };
    refused("LocalDS_0", "LocalDS_9", "no datastore called \"LocalDS_9\"");
    refused("data.vsphere_datastore.store.id", "\"datastore-99\"", "no datastore with the ID \"datastore-99\"");
    refused(OVA, "clone { template_uuid = \"x\" }", "ESXi host cannot clone");
    refused("os.ova", "main.tf", "not an OVA");
    refused("size  = 4", "size = 1", "its disk has 2 GiB, and the machine's would have 1");
    refused("00-50-56-0A-0B-0C", "00-50", "not a MAC address");

    // Someone else's machine is never adopted, and so never destroyed.
    vcsim.govc(&["vm.create", "-on=false", "node"]).ok();
    let clash = project();
    clash.apply_fails().says("already a machine called \"node\"");
    clash.destroy();
    vcsim.machine("node");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn paging_slow_tasks_and_expired_logins_are_survived() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let proxy = Proxy::start(&vcsim);
    let project = vcsim.project(&configuration(CLONE)).env("VSPHERE_SERVER", vsphere_proxy::ADDRESS);
    proxy.script().expire_at = ["ContinueRetrievePropertiesEx", "poll", "ReconfigVM_Task"].into();
    project.apply();
    assert_as_configured(&vcsim, 2, 4);
    {
        let script = proxy.script();
        assert_eq!((script.calls["Login"], script.calls["CloneVM_Task"]), (4, 1));
        assert!(script.calls["ContinueRetrievePropertiesEx"] > 3 && script.calls["poll"] >= 9);
    }
    project.assert_no_changes();
    for source in [OVA, ""] {
        project.write("main.tf", configuration(source));
        project.apply();
        assert_as_configured(&vcsim, 2, 4);
    }
    assert_eq!(proxy.script().misordered, [""; 0]);
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_killed_run_leaves_neither_a_double_nor_an_orphan() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let proxy = Proxy::start(&vcsim);
    let killed_at = |source, method| {
        let project = vcsim.project(&configuration(source)).env("VSPHERE_SERVER", vsphere_proxy::ADDRESS);
        proxy.script().swallow = Some(method);
        let _running = project.spawn(&APPLY);
        eventually(method, || proxy.script().swallow.is_none());
        project
    };

    let project = killed_at(CLONE, "CloneVM_Task");
    project.apply();
    assert_as_configured(&vcsim, 2, 4);
    assert_eq!(proxy.script().calls["CloneVM_Task"], 1);
    project.assert_no_changes();
    project.destroy();

    killed_at(CLONE, "CloneVM_Task").destroy();
    assert!(vcsim.machines("node").is_empty());

    // A machine with half a disk must not be booted.
    let project = killed_at(OVA, "upload");
    project.apply().says("upload of its OVA was cut short");
    assert_as_configured(&vcsim, 2, 4);
    assert_eq!(proxy.script().calls["upload"], 2);
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn an_imported_machine_is_kept() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    vcsim.project(&configuration(CLONE)).apply();
    vcsim.govc(&["vm.disk.create", "-vm", "node", "-name", "node/unlisted", "-size", "1G"]).ok();
    let before = vcsim.machine("node");
    let project = vcsim.project(&configuration(CLONE));
    project.write("import.tf", "import {\nto = vsphere_virtual_machine.vm\nid = \"/DC0/vm/node\"\n}");
    project.converge().says("0 destroyed");
    assert_eq!(vcsim.machine("node")["Self"], before["Self"]);
    assert_eq!(device_fields(&vcsim.machine("node"), "CapacityInKB"), [4 * GIB, GIB]);
    project.change("Zmlyc3Q=", "c2Vjb25k").plan().says("1 to destroy");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_machine_is_placed_without_drs_and_moves_to_another_host() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    Proxy::start(&vcsim).script().without_drs = true;
    vcsim.govc(&["host.maintenance.enter", "DC0_C0_H0"]).ok();
    let project = vcsim.project(&configuration("")).env("VSPHERE_SERVER", vsphere_proxy::ADDRESS);
    let is_on = |host: &str| vcsim.govc(&["vm.info", "node"]).ok().says(host);
    project.apply();
    is_on("DC0_C0_H1");

    vcsim.govc(&["host.maintenance.exit", "DC0_C0_H0"]).ok();
    project.write("host.tf", r#"data "vsphere_host" "h" { name = "DC0_C0_H0" }"#);
    project.write("main.tf", configuration("host_system_id = data.vsphere_host.h.id"));
    project.apply().says("0 added, 1 changed, 0 destroyed");
    is_on("DC0_C0_H0");
    project.assert_no_changes();
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_machine_keeps_its_ignition_config_while_the_digest_stays() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let project = vcsim.project(&configuration(CLONE));
    let booted_with = || setting(&vcsim.machine("node"), "guestinfo.ignition.config.data").to_owned();
    project.change("\"guestinfo.role\"", r#""guestinfo.ignition.config.data.encoding" = "base64", "guestinfo.role""#);
    project.apply();

    // It was made with no digest, so it has that of its config, which is "first".
    project.change("  num_cpus ", "  ignition_digest = sha256(\"first\")\n  num_cpus ");
    project.change("Zmlyc3Q=", "bWVuZGVk").assert_no_changes();
    project.change("\"web\"", "\"db\"").converge().says("0 added, 1 changed, 0 destroyed");
    assert_eq!(booted_with(), "Zmlyc3Q=");

    project.try_apply(&["-replace=vsphere_virtual_machine.vm"]).ok();
    assert_eq!(booted_with(), "bWVuZGVk");
    project.change("bWVuZGVk", "bGF0ZXI=").assert_no_changes();
    project.change("sha256(\"first\")", "sha256(\"second\")").apply().says("1 added, 0 changed, 1 destroyed");
    assert_eq!(booted_with(), "bGF0ZXI=");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn an_ova_is_known_by_its_content_and_checked_before_the_machine_goes() {
    let (_net, vcsim) = (isolate(), Vcsim::esxi());
    let project = vcsim.project(&configuration(OVA));
    project.apply();
    let first = vcsim.machine("node")["Self"].clone();
    let at = |path: &str| {
        project.write("main.tf", configuration(&OVA.replace("os.ova", path)));
        project.run(&APPLY)
    };
    sh(&format!(
        "cd {:?}; mkdir parts; tar -xf os.ova -C parts; mv os.ova moved.ova; head -c 2000000 moved.ova >short.ova; cd parts
        tar -cf ../diskless.ova os.ovf
        for file in os.ovf os.vmdk; do echo \"SHA256($file)= $(sha256sum <$file | cut -c -64)\"; done >os.mf
        tar -cf ../other.ova os.ovf os.mf os.vmdk
        head -c 3000000 /dev/urandom >os.vmdk; tar -cf ../altered.ova os.ovf os.mf os.vmdk",
        project.dir()
    ))
    .ok();

    at("moved.ova").ok().says("0 added, 1 changed, 0 destroyed").never_says("reboots").never_says("taken to be it");
    for (path, why) in [
        ("none.ova", "No such file"),
        ("short.ova", "it is cut short"),
        ("main.tf", "not an OVA"),
        ("diskless.ova", "it lacks its file \"os.vmdk\""),
        ("altered.ova", "doesn't have the digest that its manifest gives"),
        ("parts/os.ovf", "doesn't have the digest that its manifest gives"),
    ] {
        at(path).fails().says("error[bad-image]").says(why);
    }
    let text = configuration("ovf_deploy {\nlocal_ovf_path = \"other.ova\"\novf_network_map = { lan = \"x\" }\n}");
    project.write("main.tf", text);
    project.plan_fails().says("the OVA has no network \"lan\"");

    // A new download in the old one's place is for later machines, and may move in its turn.
    fs::copy(project.path("other.ova"), project.path("moved.ova")).unwrap();
    at("moved.ova").ok().says("0 destroyed");
    at("other.ova").ok().says("0 destroyed");
    project.remove("other.ova");
    project.assert_no_changes();
    assert_eq!(vcsim.machine("node")["Self"], first);

    fs::copy(vcsim.path("os.ova"), project.path("os.ova")).unwrap();
    at("os.ova").ok().says("1 added, 0 changed, 1 destroyed");
    project.assert_no_changes();
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn a_template_or_a_place_that_cannot_work_is_refused_before_the_machine_goes() {
    let (_net, vcsim) = (isolate(), Vcsim::vcenter());
    let project = vcsim.project(&configuration(CLONE));
    project.apply();
    let first = vcsim.machine("node")["Self"].clone();
    for name in ["booted", "large"] {
        let power = format!("-on={}", name == "booted");
        vcsim.govc(&["vm.create", "-disk", "9GB", "-net", "VM Network", &power, name]).ok();
    }
    let absent = "\"00000000-0000-0000-0000-000000000000\"";
    let linked = "clone {\ntemplate_uuid = data.vsphere_virtual_machine.os.id\nlinked_clone = true\n}";
    for (from, to, why) in [
        ("data.vsphere_virtual_machine.os.id", absent, "vSphere has none with the UUID"),
        ("\"flatcar\"", "\"booted\"", "it has been booted"),
        ("\"flatcar\"", "\"large\"", "its disk has 9 GiB"),
        (CLONE, linked, "needs a template with a snapshot"),
        ("  num_cpus ", "scsi_type = \"lsilogic-sas\"\nnum_cpus ", "and `scsi_type` is lsilogic-sas"),
        ("  num_cpus ", "replace_trigger = \"a\"\nfolder = \"none\"\nnum_cpus ", "has no folder \"none\""),
    ] {
        project.write("main.tf", configuration(CLONE));
        project.change(from, to).apply_fails().says(why);
    }
    assert_eq!(vcsim.machine("node")["Self"], first);
}
