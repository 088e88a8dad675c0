//! `kprov eject` on the platforms that need a service to plan. Nothing is applied.

use crate::support::*;

fn call(platform: &str, settings: &str) -> String {
    let nodes = r#"nodes = { cp1 = { roles = ["etcd", "controller"] } }"#;
    cluster_call(platform, "c", "c.test", &format!("{nodes}\n{settings}\n{CONTAINER_SETTINGS}"))
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn local_plans_the_same_from_its_copy() {
    Lab::new(Project::local_cluster("c", &[("cp1", STACKED)], "")).assert_ejection_keeps_the_plan();
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn vsphere_plans_the_same_from_its_copy() {
    let (_network, vcsim) = (isolate(), Vcsim::esxi());
    let settings = "image = { ova = \"os.ova\" }\ndns = { file = \"zone\" }";
    vcsim.project(&call("vsphere", settings)).assert_ejection_keeps_the_plan();
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn aws_plans_the_same_from_its_copy() {
    let (_network, moto) = (isolate(), Moto::start());
    let ami = moto.any_image();
    let settings = format!("ami = {ami:?}\nadmin_cidrs = [\"203.0.113.7/32\"]");
    Project::new(&call("aws", &settings)).on_moto().assert_ejection_keeps_the_plan();
}
