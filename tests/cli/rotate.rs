//! `kprov rotate` and `tls_signer`, on a PKI with no cluster.

use crate::support::*;

const PKI: &str = r#"
variable "ca_hours" { default = 1000 }
variable "own" { default = null }

resource "tls_signer" "ca" {
  name            = "root"
  public_pem      = var.own == null ? tls_self_signed_cert.ca.cert_pem : var.own.cert
  private_key_pem = var.own == null ? tls_private_key.ca.private_key_pem : var.own.key
}

resource "tls_private_key" "leaf" { algorithm = "ECDSA" }

resource "tls_cert_request" "leaf" {
  private_key_pem = tls_private_key.leaf.private_key_pem
  subject { common_name = "leaf" }
}

resource "tls_locally_signed_cert" "leaf" {
  cert_request_pem      = tls_cert_request.leaf.cert_request_pem
  ca_cert_pem           = tls_signer.ca.signing_public_pem
  ca_private_key_pem    = tls_signer.ca.signing_private_key_pem
  validity_period_hours = 100
  allowed_uses          = ["client_auth"]
}

resource "local_file" "bundle" {
  filename = "out/bundle.pem"
  content  = join("", tls_signer.ca.trusted_pems)
}

output "stage" { value = tls_signer.ca.stage }
output "issuer" { value = tls_locally_signed_cert.leaf.ca_cert_pem }
output "leaf" { value = tls_locally_signed_cert.leaf.cert_pem }
output "leaf_key" { value = tls_private_key.leaf.public_key_pem }
output "pair" {
  value     = { cert = tls_self_signed_cert.ca.cert_pem, key = tls_private_key.ca.private_key_pem }
  sensitive = true
}
"#;

fn pki() -> String {
    self_signed_ca("ECDSA", "var.ca_hours", "root") + PKI
}

#[test]
fn a_ca_is_trusted_before_it_signs_and_until_nothing_needs_it() {
    let project = Project::applied(&pki());
    let (old, leaf) = (project.output("issuer"), project.output("leaf"));
    let rotate = || project.run(&["rotate", "ca", "-auto-approve"]).ok().never_says("PRIVATE KEY");

    rotate().says("stage 1 of 3");
    let new = project.read("out/bundle.pem").strip_prefix(&old).unwrap().to_owned();
    assert!(new.contains("CERTIFICATE") && new != old);
    assert_eq!(project.output("leaf"), leaf);
    project.plan().says("No changes.").says("is not finished");

    rotate().says("stage 2 of 3");
    assert_eq!((project.read("out/bundle.pem"), project.output("issuer")), (format!("{new}{old}"), new.clone()));
    let reissued = project.output("leaf");

    rotate().says("stage 3 of 3").says("complete");
    assert_eq!((project.read("out/bundle.pem"), project.output("leaf")), (new, reissued));
    project.plan().says("No changes.").never_says("is not finished");
}

#[test]
fn a_stage_that_has_not_reached_everything_is_finished_before_the_next() {
    let project = Project::applied(&pki());
    project.run(&["rotate", "ca", "-auto-approve"]).ok();
    project.remove("out/bundle.pem");
    project.run(&["rotate", "ca", "-auto-approve"]).ok().never_says("stage 2");
    assert_eq!(project.output("stage"), "trusting");
    project.run(&["rotate", "ca", "-auto-approve", "-all-stages"]).ok().says("stage 2").says("stage 3");
}

#[test]
fn no_ordinary_plan_replaces_a_ca() {
    let project = Project::applied(&pki());
    project.run(&["plan", "-var=ca_hours=2000"]).fails().says("kprov rotate ca root");
    project.run(&["plan", "-replace=tls_private_key.ca"]).fails().says("kprov rotate ca root");
    project.run(&["rotate", "ca"]).fails().says("needs approval");
    project.run(&["rotate", "ca", "rot"]).fails().says("did you mean `root`?");
    project.assert_no_changes();
}

#[test]
fn a_ca_of_ones_own_is_brought_in_by_the_same_stages() {
    let (project, other) = (Project::applied(&pki()), Project::applied(&pki()));
    let own = other.run(&["output", "-json", "pair"]).ok().json();
    project.write("own.auto.tfvars.json", json!({ "own": own }).to_string());
    project.plan_fails().says("kprov rotate ca root");
    project.run(&["rotate", "ca", "-auto-approve", "-all-stages"]).ok().says("stage 1").says("stage 3");
    assert_eq!(project.read("out/bundle.pem"), own["cert"]);
    project.run(&["rotate", "ca", "-auto-approve"]).fails().says("is your own");
}

#[test]
fn an_expired_ca_is_replaced_in_one_stage() {
    let project = Project::new(&pki());
    project.try_apply(&["-var=ca_hours=0"]).ok();
    let old = project.output("issuer");
    project.run(&["rotate", "ca", "-auto-approve"]).ok().says("takes over at once").says("complete");
    assert_ne!(project.output("issuer"), old);
    assert_eq!(project.read("out/bundle.pem"), project.output("issuer"));
}

#[test]
fn rotating_certificates_renews_their_keys_and_leaves_the_ca() {
    let project = Project::applied(&pki());
    let outputs = || ["issuer", "leaf", "leaf_key"].map(|name| project.output(name));
    let before = outputs();
    project.run(&["rotate", "-auto-approve"]).ok();
    let after = outputs();
    assert!(before[0] == after[0] && before[1] != after[1] && before[2] != after[2]);
    project.assert_no_changes();
}

#[test]
fn each_stage_can_be_saved_and_only_the_last_is_called_complete() {
    let project = Project::applied(&pki());
    let more = "More stages remain: once it is applied, `kprov rotate ca root` plans the next.";
    for (number, stage) in [(1, "trusting"), (2, "reissuing")] {
        let (before, note) = (project.read("kprov.state"), format!("stage {number} of 3"));
        project.run(&["rotate", "ca", "root", "-out=stage"]).ok().says(&note).says(more).never_says("complete");
        assert!(project.read("kprov.state") == before, "saving a stage changed the state");
        project.run(&["show", "stage"]).ok().says(&note).says(more).never_says("PRIVATE KEY");
        project.run(&["show", "-markdown", "stage"]).ok().says("#### Operation").says(more);
        let operation = &project.run(&["show", "-json", "stage"]).ok().json()["operation"];
        assert_eq!([&operation["kind"], &operation["next_command"]], ["rotate", "kprov rotate ca root"]);

        let applied = project.run(&["apply", "stage"]).ok().never_says("rotation is complete");
        applied.says("more stages remain").says("run `kprov rotate ca root` for the next stage");
        assert_eq!(project.output("stage"), stage);
        project.run(&["apply", "stage"]).fails().says("stale");
    }
    project.run(&["rotate", "ca", "-out=stage"]).ok().says("the last stage").never_says("More stages");
    project.run(&["apply", "stage"]).ok().says("The rotation is complete.");
    assert_eq!(project.read("out/bundle.pem"), project.output("issuer"));
    project.assert_no_changes();
}

#[test]
fn a_saved_plan_that_only_finishes_a_stage_says_so() {
    let project = Project::applied(&pki());
    project.run(&["rotate", "ca", "-auto-approve"]).ok();
    project.remove("out/bundle.pem");
    project.run(&["rotate", "ca", "-out=stage"]).ok().says("only finishes the present stage").says("More stages");
    let events = project.run(&["apply", "-json", "stage"]).ok().stdout;
    let last: Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
    let found = json!([last["type"], last["complete"], last["next_command"]]);
    assert_eq!(found, json!(["rotation", false, "kprov rotate ca"]));
    assert_eq!(project.output("stage"), "trusting");
}

#[test]
fn a_saved_rotation_needs_only_its_file() {
    let backend = StateServer::backend(StateServer::start().port);
    let planner =
        Project::new(&format!("terraform {{\n{backend}\n}}\n{}", pki())).env("KPROV_STATE_IDENTITY", IDENTITY);
    planner.apply();
    let (issuer, leaf) = (planner.output("issuer"), planner.output("leaf"));
    planner.run(&["rotate", "-out=renewal"]).ok().says("renews every certificate");

    let applier = Project::new("").env("KPROV_STATE_IDENTITY", IDENTITY).with("renewal", planner.read("renewal"));
    applier.run(&["apply", "renewal"]).ok();
    assert!(planner.output("issuer") == issuer && planner.output("leaf") != leaf);
}

#[test]
fn only_a_plan_with_a_request_has_the_format_that_older_versions_refuse() {
    let project = Project::applied(&pki());
    for (command, version) in [("plan", 1), ("rotate", 2)] {
        project.run(&[command, "-out=saved"]).ok();
        assert_eq!(serde_json::from_str::<Value>(&project.read("saved")).unwrap()["version"], version);
    }
    project.run(&["rotate", "ca", "-out=saved", "-all-stages"]).fails().says("cannot be used with");
    project.run(&["rotate", "ca", "-out=main.tf"]).fails().says("give another name");
    project.write("ca.key", "the only copy");
    for command in ["plan", "rotate"] {
        project.run(&[command, "-out=ca.key"]).fails().says("not a saved plan");
    }
    assert_eq!(project.read("ca.key"), "the only copy");
    project.run(&["rotate", "ca", "-module=module.typo"]).fails().says("in module.typo");
}
