//! The metal examples, as far as they go with no machine.

use crate::support::*;

fn example() -> Project {
    Project::copy_of("examples/metal").env("TF_VAR_tsig_secret", "c2VjcmV0")
}

#[test]
fn pxe_assets_renders_a_directory_that_serves_each_machine() {
    let project = Project::copy_of("examples/pxe-assets");
    project.converge();
    let zone = project.read("out/lab.example.test.zone");
    assert!(zone.lines().any(|line| line.starts_with("w2") && line.ends_with("192.0.2.22")), "{zone}");
    assert!(project.read("out/kubeconfig").contains("https://lab-api.lab.example.test:6443"));
    assert!(project.read("out/pki/cp1/apiserver.crt").starts_with("-----BEGIN CERTIFICATE"));

    let mirror = FlatcarMirror::start();
    mirror.publish("stable/amd64-usr/4230.2.3");
    let project = project.env("NO_PROXY", "*");
    let server = mirror.boot_server(&project, &["-data-dir", "out/matchbox"]);
    eventually("the images are cached", || server.fetch("/ipxe?mac=52-54-00-a1-00-21").contains("\nkernel "));
    let script = server.fetch("/ipxe?mac=52-54-00-a1-00-21");
    let arguments = "flatcar.first_boot=1 ignition.config.url=http://192.0.2.2:8080/ignition?mac=52:54:00:a1:00:21";
    assert!(script.contains(arguments));
    assert!(server.fetch("/ignition?mac=52:54:00:a1:00:21").contains("kprov-install.service"));
    let installed = server.fetch("/ignition?mac=52:54:00:a1:00:21&os=installed");
    let hostname = "data:,w1.lab.example.test";
    assert!(installed.contains(hostname) && !installed.contains("kprov-install.service"), "{installed}");
    for entry in fs::read_dir(project.path("out/matchbox/ignition")).unwrap() {
        assert!(!fs::read_to_string(entry.unwrap().path()).unwrap().contains("PRIVATE"));
    }
}

#[test]
fn clusters_with_the_same_node_names_share_a_boot_server() {
    let [first, second] = [(); 2].map(|()| Project::copy_of("examples/pxe-assets"));
    second.change("\"out/matchbox\"", &format!("{:?}", first.path("out/matchbox")));
    second.change("52:54:00:a1", "52:54:00:b2");
    first.apply();
    second.try_apply(&["-var=name=other"]).ok();
    second.run(&["destroy", "-auto-approve", "-var=name=other"]).ok();
    first.assert_no_changes();
}

#[test]
fn mistakes_in_the_inventory_are_refused() {
    example().run(&["validate"]).ok();
    for (from, to, message) in [
        ("52:54:00:a1:00:22", "52-54-00-A1-00-21", "its own mac. These share one: w1, w2"),
        ("52:54:00:a1:00:22", "52:54:00:a1:00", "is not a MAC address"),
        ("192.0.2.22", "192.0.2.21", "These share one: w1, w2"),
        ("/dev/nvme0n1", "nvme0n1", "must be a device"),
        ("address,disk", "address,disc", "column disc"),
        ("w2,", "W1,", "several rows for w1"),
        ("w2,worker", "w2,wroker", "Unknown role"),
    ] {
        let project = example();
        project.edit("nodes.csv", from, to);
        project.run(&["validate"]).fails().says(message);
    }
}

#[test]
fn an_inventory_reads_the_same_from_a_spreadsheet() {
    let project = Project::new(
        "module \"inventory\" {\n source = \"kprov/inventory\"\n rows = csvinventory(file(\"nodes.csv\"))\n}\n\
         output \"nodes\" { value = module.inventory.nodes }",
    );
    let headings = "\u{feff}Hostname;Role;MAC Address;IP address;Labels;Kernel args;Notes\r\n";
    let row =
        "CP1 ;Etcd, Controller;52-54-00-A1-00-11;192.0.2.11;a=b c;console=ttyS0,115200 quiet;top shelf\r\n;;;;;;\r\n";
    project.write("nodes.csv", [headings, row].concat());
    project.apply();
    let expected = json!({ "cp1": {
        "roles": ["etcd", "controller"], "mac": "52-54-00-A1-00-11", "address": "192.0.2.11",
        "labels": { "a": "b", "c": "" }, "kernel_args": ["console=ttyS0,115200", "quiet"],
        "taints": [], "disk": null, "fqdn": null, "arch": null,
    } });
    assert_eq!(project.run(&["output", "-json", "nodes"]).ok().json(), expected);
}

#[test]
fn static_addresses_cached_images_and_odd_disk_names_reach_the_configs() {
    let project = Project::copy_of("examples/pxe-assets");
    let network = r#"network = { address = "${each.value.address}/24", gateway = "192.0.2.1" }"#;
    project.change("ssh_authorized_keys =", &format!("{network}\nssh_authorized_keys ="));
    project.change("installer_ignition =", "os = { cached = true, version = \"4230.2.3\" }\ninstaller_ignition =");
    project.change("/dev/sda", "/dev/disk/by-id/a b%$c").apply();
    let read = |name: &str| project.read(&format!("out/matchbox/{name}"));
    let profile = read("profiles/lab.w1.installer.json");
    assert!(profile.contains(":8080/assets/flatcar/4230.2.3/flatcar_production_pxe.vmlinuz"));
    assert!(read("ignition/lab.w1.installer.ign").contains(r#"\"/dev/disk/by-id/a b%%$$c\""#));

    let unit = "[Match]\nName=en* eth*\nType=ether\n\n[Network]\nAddress=192.0.2.21/24\nGateway=192.0.2.1\n";
    let butane = json!({
        "variant": "flatcar", "version": "1.0.0", "storage": { "files": [{ "path": "/unit", "contents": { "inline": unit } }] },
    });
    let expected = kprov_ignition::translate(&butane.to_string(), &[], None).unwrap().json;
    assert!(read("ignition/lab.w1.installed.ign").contains(&expected["storage"]["files"][0]["contents"].to_string()));
}

#[test]
fn a_nodes_network_kernel_arguments_and_snippets_reach_its_profiles() {
    let project = Project::copy_of("tests/workloads/metal").env("TF_VAR_nodes", "3");
    let snippet = "{ variant: flatcar, version: 1.0.0, storage: { files: [{ path: /etc/from-a-snippet }] } }";
    let network = r#"network = { prefix_length = 16, gateway = "10.0.0.1", dns = ["10.0.0.2"] }"#;
    project.change("  nodes = {", &format!("snippets = [{snippet:?}]\n{network}\nnodes = {{"));
    project.change("      roles ", "kernel_args = [\"console=ttyS1\"]\nroles ");
    project.try_apply(&["-target=module.cluster.module.pxe"]).ok();
    let written = stored_text(&project.path("matchbox"));
    // A whole number of base64's groups.
    let unit = "[Match]\nMACAddress=52:54:00:00:00:02\nType=ether\n\n[Network]\nAddress=10.0.0.12/16\n";
    let unit = BASE64_STANDARD.encode(&unit[..unit.len() / 3 * 3]);
    for expected in ["/etc/from-a-snippet", "console=ttyS1", &unit] {
        assert!(written.contains(expected), "{expected} is not in {written}");
    }
}

#[test]
fn the_starter_boots_over_http_from_the_boot_server_and_other_image_sources_are_left_alone() {
    let mirror = FlatcarMirror::start();
    mirror.publish("stable/amd64-usr/4230.2.3");
    mirror.publish("lts/amd64-usr/4081.3.5");
    let project = Project::new("").env("TF_VAR_tsig_secret", "c2VjcmV0").env("NO_PROXY", "*");
    project.remove("main.tf");
    project.run(&["new", "metal", "."]).ok();
    let programs = checkout().join("tests/workloads/metal");
    let offline = format!("binaries = {{ directory = {programs:?} }}\ncni_plugins = \"system\"\n  http_endpoint ");
    let starter = project.read("main.tf").replace("  http_endpoint ", &offline);
    let server = mirror.boot_server(&project, &["-data-dir", "matchbox"]);
    for (os, images) in [
        ("{}", "flatcar/stable/amd64-usr/4230.2.3"),
        (r#"{ channel = "lts", version = "4081.3.5" }"#, "flatcar/lts/amd64-usr/4081.3.5"),
        (r#"{ cached = true, version = "1.2.3" }"#, "http://192.0.2.2:8080/assets/flatcar/1.2.3"),
        (r#"{ mirror = "http://192.0.2.9/os" }"#, "http://192.0.2.9/os/amd64-usr/current"),
    ] {
        project.write("main.tf", starter.replace("  http_endpoint ", &format!("os = {os}\nhttp_endpoint ")));
        project.try_apply(&[r#"-target=module.cluster.module.pxe["w1"]"#]).ok();
        let mut profiles = fs::read_dir(project.path("matchbox/profiles")).unwrap().map(|entry| entry.unwrap().path());
        let installer = profiles.find(|path| path.to_str().unwrap().ends_with(".installer.json")).unwrap();
        let group = json!({ "id": "any", "profile": installer.file_stem().unwrap().to_str() });
        project.write("matchbox/groups/any.json", group.to_string());
        eventually("the images are cached", || server.fetch("/ipxe").contains("\nkernel "));
        let script = server.fetch("/ipxe");
        assert!(script.contains(&format!("\nkernel {images}/{KERNEL} ")) && !script.contains("https:"), "{script}");
    }
    let installed = server.fetch("/ignition?mac=52:54:00:a1:00:21&os=installed");
    for drop_in in ["zz-default.network.d/00-kprov-dhcp-by-mac.conf", "10-kprov.network.d/00-kprov-local-dns.conf"] {
        assert!(installed.contains(drop_in), "{installed}");
    }
}

#[test]
fn a_plan_asks_the_boot_server_for_the_images_and_for_machines_that_are_installed_already() {
    let project = Project::copy_of("tests/workloads/metal").env("TF_VAR_nodes", "3");
    let server = BootServer::start(&project, &["-data-dir", "matchbox"]);
    let cached = format!("\"http://{}\"\nos = {{ cached = true, version = \"1.2.3\" }}", server.http);
    project.change("\"http://10.0.0.2:8080\"", &cached);
    for file in ["pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2", "image.bin.bz2.sig"] {
        let path = format!("assets/flatcar/1.2.3/flatcar_production_{file}");
        project.plan_fails().says("error[bad-image]").says(&format!("no OS image at http://{}/{path}\n", server.http));
        project.write(&format!("matchbox/{path}"), "image");
    }
    project.plan();

    // The cluster may have had another name, so the MAC counts too.
    let group = r#"{ "id": "old.boot", "profile": "boot-from-disk.1", "selector": { "mac": "52:54:00:00:00:01" } }"#;
    project.write("matchbox/groups/old.boot.json", group);
    let refusal = project.plan_fails().says("error[state-missing]");
    refusal.says("has 10.0.0.11 as installed from another state").says("delete the boot server's group \"old.boot\"");
}

/// Machines in service are compared with these. If one changes, an upgrade of kprov replaces them.
#[test]
fn flatcar_configs_are_the_same_in_every_release() {
    let main_tf = r#"
module "os" {
  source   = "kprov/flatcar"
  for_each = { none = [], mac = ["dhcp-by-mac"], dns = ["local-dns"] }

  fqdn                = "w1.example.com"
  ssh_authorized_keys = ["ssh-ed25519 AAAA"]
  kernel_args         = ["quiet"]
  network             = { address = "192.0.2.21/24", gateway = "192.0.2.1", dns = ["192.0.2.53"], search = ["example.com"] }
  snippets            = ["{ variant: flatcar, version: 1.0.0, systemd: { units: [{ name: a.service, mask: true }] } }"]
  features            = each.value
}

output "digests" { value = distinct([for os in module.os : os.digest]) }
output "configs" { value = { for name, os in module.os : name => sha256(os.ignition) } }
"#;
    let project = Project::applied(main_tf);
    let output = |name| project.run(&["output", "-json", name]).ok().json();
    let plain = "6e7e8f37424413a8394b14f3307f342f13cfae890fbfecf24a0089822556d6e3";
    assert_eq!(output("digests"), json!(["976a5039c244a261c4d68ddb32ff848d3916cff4695afa5fa9403aa1df2a2c02"]));
    let configs = json!({
        "none": plain,
        "mac": "cc24b06759d9569250605f2d016fb81456c91f0369aa7dc53f0664509d73757d",
        "dns": "5285b8e32c2d8f1b9518248543877d81eeab19fc31fe882314331e25f8c52e4c",
    });
    assert_eq!(output("configs"), configs);
}
