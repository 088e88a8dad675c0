//! `matchbox_profile` and `matchbox_group`, in a directory and over gRPC.

use crate::support::*;

const RESOURCES: &str = r#"
data "ct_config" "node" {
  content = "variant: flatcar\nversion: 1.0.0\npasswd: { users: [{ name: core }] }"
}

resource "matchbox_profile" "node" {
  name           = "node"
  kernel         = "/assets/kernel"
  initrd         = ["/assets/initrd"]
  args           = ["quiet", "mac=$${mac:hexhyp}"]
  raw_ignition   = data.ct_config.node.rendered
  generic_config = "role={{.role}}"
}

resource "matchbox_group" "node" {
  name     = "node"
  profile  = matchbox_profile.node.name
  selector = { mac = "52-54-00-A1-9C-AE" }
  metadata = { role = "worker" }
}
"#;

const MAC: &str = "mac=52:54:00:a1:9c:ae";

fn in_directory() -> Project {
    Project::new(RESOURCES).with("provider.tf", r#"provider "matchbox" { data_dir = "data" }"#)
}

fn over_grpc() -> (Project, BootServer) {
    let project = Project::new(RESOURCES);
    let server = BootServer::start(&project, &["-rpc-address", "127.0.0.1:0"]);
    project.write("provider.tf", server.provider_block());
    (project, server)
}

fn files(project: &Project) -> Vec<(String, String)> {
    let folders = ["groups", "profiles", "ignition", "generic"].map(|folder| project.path("data").join(folder));
    let paths = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

fn lifecycle(project: &Project, server: &BootServer) {
    project.converge();
    let json = |name| serde_json::from_str::<Value>(&project.read(name)).unwrap();
    let (selector, metadata) = (json!({ "mac": "52:54:00:a1:9c:ae" }), json!({ "role": "worker" }));
    let group = json!({ "id": "node", "profile": "node", "selector": selector, "metadata": metadata });
    assert_eq!(json("data/groups/node.json"), group);
    assert_eq!(json("data/profiles/node.json")["ignition_id"], "node.ign");
    let script = "#!ipxe\nkernel /assets/kernel quiet mac=${mac:hexhyp}\ninitrd /assets/initrd\nboot\n";
    assert_eq!(server.fetch(&format!("/ipxe?{MAC}")), script);

    let applied = files(project);
    let edits: [&dyn Fn(); 7] = [
        &|| project.edit("data/profiles/node.json", "quiet", "init=/bin/sh"),
        &|| project.edit("data/profiles/node.json", "node.ign", "other.ign"),
        &|| project.write("data/profiles/node.json", "{ damaged"),
        &|| project.write("data/groups/node.json", "{ damaged"),
        &|| project.edit("data/ignition/node.ign", "core", "guest"),
        &|| project.remove("data/generic/node"),
        &|| project.edit("data/groups/node.json", "\"worker\"", "{ \"nested\": 1 }"),
    ];
    for edit in edits {
        edit();
        project.drifts().says("matchbox_");
        project.apply().says("0 added, 1 changed, 0 destroyed");
        assert_eq!(files(project), applied);
    }

    project.change("52-54-00-A1-9C-AE", "5254.00a1.9cae").assert_no_changes();
    project.change(r#"generic_config = "role={{.role}}""#, "").apply().says("0 added, 1 changed, 0 destroyed");
    assert!(!project.path("data/generic/node").exists());

    // The name moves to another resource, and the old one's deletion must not take it along.
    project.change(r#""matchbox_profile" "node""#, r#""matchbox_profile" "renamed""#);
    project.change("matchbox_profile.node", "matchbox_profile.renamed").apply();
    assert_eq!(server.fetch(&format!("/ipxe?{MAC}")), script);
    project.destroy();
    assert_eq!(files(project), []);
}

#[test]
fn a_profile_edited_in_the_directory_is_found_and_repaired() {
    let project = in_directory();
    lifecycle(&project, &BootServer::start(&project, &[]));
}

#[test]
fn a_profile_edited_on_the_server_is_found_and_repaired() {
    let (project, server) = over_grpc();
    lifecycle(&project, &server);
}

#[test]
fn a_server_that_cannot_be_used_is_named_and_is_no_deletion() {
    let (project, server) = over_grpc();
    let (stranger, _its_server) = over_grpc();
    let endpoint = server.address_of("gRPC");
    project.apply();
    let refused = |cause: &str| {
        project.apply_fails().says(cause).says("cannot reach matchbox at").never_says("PRIVATE KEY");
        project.plan().never_says("will be created");
    };
    let own = project.read("provider.tf");
    let foreign =
        |file: &str| own.replace(&format!("data/tls/{file}"), stranger.path("data/tls").join(file).to_str().unwrap());
    for (provider, cause) in [
        (foreign("client"), "may have refused `client_cert`"),
        (foreign("ca"), "must be signed by `ca`"),
        (own.replace(&endpoint, &server.http), "use the gRPC port"),
    ] {
        project.write("provider.tf", provider);
        refused(cause);
    }
    project.write("provider.tf", &own);
    project.assert_no_changes();
    drop(server);
    refused(&format!("matchbox at {endpoint}: Connection refused"));
}

#[test]
fn groups_that_would_tie_are_refused() {
    let project = in_directory();
    let twin = "resource \"matchbox_group\" \"twin\" {\n name = \"twin\"\n profile = \"p\"\n selector = { mac = \"52:54:00:a1:9c:ae\" }\n}";
    project.write("twin.tf", twin);
    project.plan_fails().says(&format!("matchbox_group.node and matchbox_group.twin both select {MAC}"));

    project.write("twin.tf", "");
    project.write("data/groups/theirs.json", r#"{"id":"theirs","profile":"p","selector":{"mac":"52:54:00:A1:9C:AE"}}"#);
    project.apply_fails().says(&format!("the group \"theirs\" in data already selects {MAC}"));
    assert!(!project.path("data/groups/node.json").exists());
}

#[test]
fn a_damaged_group_stops_new_groups_but_not_changes_to_those_that_are_there() {
    let (remote, _server) = over_grpc();
    for project in [in_directory(), remote] {
        project.write("data/groups/theirs.json", r#"{"id":"theirs","prof"#);
        project.apply_fails().says("groups/theirs.json: its JSON is damaged");
        assert!(!project.path("data/groups/node.json").exists());

        project.remove("data/groups/theirs.json");
        project.apply();
        project.write("data/groups/theirs.json", "");
        project.change("\"worker\"", "\"controller\"").apply().says("1 changed");
    }
}

#[test]
fn a_machine_whose_group_is_damaged_is_not_offered_the_installer() {
    let project = in_directory();
    let install = r#"resource "matchbox_install" "node" {
      name       = "node"
      mac        = "52:54:00:a1:9c:ae"
      profile    = "installer"
      install_id = "new"
      address    = "127.0.0.1"
      port       = 1
      timeout    = "1s"
    }"#;
    project.write("main.tf", install);
    let half = r#"{"id":"node","profile":"boot-from-disk.old","sel"#;
    project.write("data/groups/node.json", half);
    project.plan().says("cannot tell whether the boot server has these machines as installed");
    project.apply_fails().says("the group node may say that this machine is installed");
    assert_eq!(project.read("data/groups/node.json"), half);
}

#[test]
fn bad_arguments_fail_the_plan() {
    let raw = "data.ct_config.node.rendered";
    for (from, to, message) in [
        (raw, r#"jsonencode({ ignition = { version = "2.3.0" } })"#, "matchbox would serve an empty config"),
        (raw, r#"jsonencode({ ignition = { version = "3.5.0" } })"#, "serves Ignition spec 3.5.0 as an empty config"),
        ("name: core", "uid: 5", "passwd.users[0].name is required"),
        ("52-54-00-A1-9C-AE", "52-54-00", "is not a MAC address"),
        ("name     = \"node\"", "name = \"../node\"", "cannot be a matchbox name"),
        ("\"quiet\"", "\"quiet\\nshell\"", "line break"),
    ] {
        let project = in_directory();
        project.change(from, to).plan_fails().says(message).says("main.tf");
    }
    let project = in_directory();
    project.change(raw, &format!("sensitive({raw})"));
    project.plan().says("the boot server shows it to anyone").never_says("passwd");
    Project::new(RESOURCES).apply_fails().says("needs either `data_dir`");
}
