//! The benchmark workloads, at a small size.

use crate::support::*;

#[test]
fn chain_converges_grows_and_is_destroyed() {
    let project = Project::copy_of("tests/workloads/chain").env("TF_VAR_nodes", "3");
    project.plan().says("Plan: 12 to add, 0 to change, 0 to destroy.");
    project.apply().says("Apply complete! Resources: 12 added, 0 changed, 0 destroyed.");
    assert_eq!(project.output("digest"), "e774af0d425f5b42cbf73742fe19b6003f91bced8a2d22f043425f5946269e9d");
    project.assert_no_changes();
    project.try_apply(&["-var=nodes=5"]).ok().says("8 added, 0 changed, 0 destroyed");
    project.destroy().says("Destroy complete! Resources: 20 destroyed.");
    assert!(project.state().objects.is_empty());
}

#[test]
fn pki_reissues_only_what_a_new_key_needs() {
    let project = Project::copy_of("tests/workloads/pki").env("TF_VAR_nodes", "2");
    project.converge().says("13 added").never_says("PRIVATE KEY");
    let certificates = || ["0000", "0001"].map(|node| project.read(&format!("out/node-{node}/peer.crt")));
    let before = certificates();
    let replace = "-replace=tls_private_key.peer[\"node-0001\"]";
    project.try_apply(&[replace]).ok().says("5 added, 0 changed, 5 destroyed").never_says("PRIVATE KEY");
    let after = certificates();
    assert!(before[0] == after[0] && before[1] != after[1]);
    project.destroy();
    assert!(!project.path("out/node-0000/peer.key").exists());
}
