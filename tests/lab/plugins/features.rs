//! What a plugin's types can do, and how they stand beside the built-in ones.

use crate::support::*;

fn sources(project: &Project) -> Vec<bool> {
    project.state().objects.values().map(|object| object.source.is_some()).collect()
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn data_sources_functions_and_findings_come_from_the_plugin() {
    let project = Plugged::new(
        &[],
        r#"
terraform {
  required_providers {
    time = { source = "hashicorp/time" }
  }
}
resource "random_pet" "name" { length = 1 }
resource "time_static" "start" {}
data "archive_file" "zip" {
  type        = "zip"
  output_path = "out.zip"
  source {
    filename = "name"
    content  = random_pet.name.id
  }
}
output "size" { value = data.archive_file.zip.output_size > 0 }
output "year" { value = provider::time::rfc3339_parse("2031-02-03T00:00:00Z").year }
output "later" { value = provider::time::rfc3339_parse(time_static.start.rfc3339).unix == time_static.start.unix }
"#,
    );
    project.run(&["validate"]).ok();
    project.plan().says("data.archive_file.zip will be read during apply").says("2031");
    project.converge();
    assert_eq!(["size", "year", "later"].map(|name| project.output(name)), ["true", "2031", "true"]);
    project.run(&["providers"]).ok().says("hashicorp/archive").says("for the data source `archive_file`");

    for (from, to, expected) in [
        ("type        = \"zip\"", "type = \"zip\"\nsource_dir = \".\"", &["source_dir", "main.tf:"][..]),
        ("length = 1", "lenght = 1", &["`random_pet` has no argument `lenght`", "did you mean `length`?"]),
        (
            "\"random_pet\" \"name\"",
            "\"random_pit\" \"name\"",
            &["has no resource type `random_pit`", "did you mean `random_pet`?"],
        ),
        ("\"2031-02-03T00:00:00Z\"", "\"soon\"", &["`rfc3339_parse` failed", "soon"]),
        ("\"2031-02-03T00:00:00Z\"", "sensitive(\"soo${\"n\"}er\")", &["the reason is withheld"]),
        ("rfc3339_parse(\"", "rfc3339_prase(\"", &["did you mean `rfc3339_parse`?"]),
    ] {
        project.change(from, to).run(&["validate"]).fails().says_all(expected).never_says("sooner");
        project.change(to, from);
    }
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn asking_for_a_plugin_costs_no_object_and_changes_no_built_in_module() {
    let _network = isolate();
    let secrets = r#"
resource "tls_private_key" "a" { algorithm = "ED25519" }
resource "random_string" "b" { length = 9 }
resource "random_integer" "c" {
  min = -5
  max = 5
}
data "tls_public_key" "a" { private_key_openssh = tls_private_key.a.private_key_openssh }
output "all" { value = sha256(jsonencode([data.tls_public_key.a.public_key_openssh, data.tls_public_key.a.public_key_pem, random_string.b.result, random_integer.c.result])) }
"#;
    let project = Project::applied(secrets).with_mirror();
    let before = project.output("all");
    let project = project.asking_for(&["tls", "random"]);
    project.plan_fails().says("is not installed");
    project.run(&["init"]).ok();
    project
        .change("length = 9", "length = 10")
        .plan_fails()
        .says("the plugin that is to take it over would replace it, for `length`");
    project.change("length = 10", "length = 9").converge().says("0 added, 0 changed, 0 destroyed");
    assert_eq!((sources(&project), project.output("all")), (vec![true; 3], before));
    project.remove("plugins.tf");
    project.plan_fails().says("now comes from kprov itself").says("plugins = [\"random\"]");

    let cluster = Project::copy_of("examples/metal").with_mirror();
    let before = cluster.run(&["validate"]).ok().text();
    let cluster = cluster.asking_for(&["tls", "random", "local"]);
    assert_eq!(cluster.run(&["validate"]).ok().text(), before);
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn another_name_gives_one_resource_or_module_the_plugin() {
    let project = Project::new(
        r#"
terraform {
  required_providers {
    theirs = { source = "hashicorp/random" }
  }
}
resource "random_id" "ours" { byte_length = 2 }
resource "random_id" "theirs" {
  provider    = theirs
  byte_length = 2
}
module "inner" {
  source    = "./inner"
  providers = { random = theirs }
}
"#,
    );
    let project = Plugged::of(project.with("inner/main.tf", "resource \"random_id\" \"a\" { byte_length = 2 }"));
    project.converge();
    assert_eq!(sources(&project), [false, true, true]);

    // A fresh checkout learns from the state which plugins delete what the configuration no longer has.
    project.write("main.tf", "locals {}");
    project.shell("rm -r .kprov .terraform.lock.hcl");
    project.plan_fails().says("state holds random_id.theirs, but the plugin").says("kprov init");
    project.run(&["init"]).ok();
    project.apply().says("3 destroyed");
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn an_object_of_an_older_schema_is_upgraded_by_its_plugin() {
    let project = Plugged::new(&["random"], "resource \"random_password\" \"a\" { length = 12 }");
    let attributes = json!({
        "id": "none", "keepers": null, "length": 12, "lower": true, "upper": true, "number": true, "special": true,
        "min_lower": 0, "min_numeric": 0, "min_special": 0, "min_upper": 0, "override_special": null, "result": "old-password",
    });
    let resource = json!({
        "mode": "managed", "type": "random_password", "name": "a", "provider": "provider[\"example.test/hashicorp/random\"]",
        "instances": [{ "schema_version": 0, "attributes": attributes }],
    });
    project.write("old.tfstate", json!({ "version": 4, "resources": [resource] }).to_string());
    project.run(&["state", "import-terraform", "old.tfstate"]).ok().says("Adopted 1 object");
    project.run(&["show"]).ok().never_says("old-password");
    project.converge().says("0 added, 0 changed, 0 destroyed");
    assert_eq!(attribute(&project, "random_password.a", "result"), "old-password");
    assert!(attribute(&project, "random_password.a", "bcrypt_hash").starts_with("$2a$"));
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn a_refresh_alone_passes_nothing_to_a_plugin() {
    let project = Project::applied("resource \"random_password\" \"a\" { length = 8 }");
    let project = Plugged::of(project.asking_for(&["random"]));
    project.change("8", "9").plan_fails().says("would replace it");
    project.try_apply(&["-refresh-only"]).fails().says("has yet to pass to its plugin");
    assert!(project.state().objects.values().all(|object| object.source.is_none()));
}
