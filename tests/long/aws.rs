//! The AWS provider against moto, at scale and with every type.

use crate::support::*;

#[test]
#[ignore = "needs root and moto; run tests/run --long"]
fn two_hundred_nodes_are_planned_in_a_few_calls_and_repaired() {
    let (_network, moto, project) = (isolate(), Moto::start(), workload(200));
    project.apply().says("404 added");
    moto.script().calls.clear();
    project.assert_no_changes();
    let calls = std::mem::take(&mut moto.script().calls);
    assert!(calls.len() <= 30, "{calls:?}");

    let (victim, address) =
        (attribute(&project, "aws_instance.node[7]", "id"), attribute(&project, "aws_instance.node[9]", "private_ip"));
    moto.ec2(&format!("TerminateInstances&InstanceId.1={victim}"));
    moto.set_record("node-9.example.test", "192.0.2.1");
    project.drifts().says("aws_instance.node[7]").says("aws_route53_record.node[9]");
    project.apply().says("1 added, 2 changed, 0 destroyed");
    assert_eq!(moto.live_instances().len(), 200);
    assert!(moto.records().contains(&format!("node-9.example.test. A {address}")));
    project.destroy();
    assert_nothing_left(&moto, &project);
}

#[test]
#[ignore = "needs root and moto; run tests/run --long"]
fn every_type_is_created_changed_imported_and_destroyed() {
    let (_network, moto, project) = (isolate(), Moto::start(), Project::new(include_str!("aws.tf")).on_moto());
    project.apply();
    assert!(moto.script().count("AssumeRole") > 0);
    project.run(&["drift"]).ok();
    project.assert_no_changes();

    project.write("changed.auto.tfvars", "size = \"t3.small\"\nport = 23\nowner = \"c\"\n");
    project.converge().says("stops and starts the instance");
    assert!(moto.ec2("DescribeVpcs").contains("<value>c</value>"));
    let shared = || moto.records().into_iter().filter(|record| record.starts_with("shared")).collect::<Vec<_>>();
    let expected = ["shared.example.test. A 10.0.0.23", "shared.example.test. A 10.0.1.23"];
    assert_eq!(shared(), expected);
    moto.set_record("shared.example.test", "192.0.2.1");
    project.apply();
    assert_eq!(shared(), expected);

    let of = |kind: &str, name| attribute(&project, &format!("{kind}.it"), name);
    let state = project.state();
    let kinds = state.objects.keys().filter(|key| &*key.address.name == "it" && key.address.kind.starts_with("aws_"));
    let imports = kinds.map(|key| {
        let id = match &*key.address.kind {
            "aws_route_table_association" => format!("{}/{}", of("aws_subnet", "id"), of("aws_route_table", "id")),
            "aws_security_group_rule" => {
                format!("{}_ingress_udp_53_53_10.1.0.0/16_10.2.0.0/16", of("aws_security_group", "id"))
            }
            "aws_route53_value" => {
                let value = attribute(&project, &key.to_string(), "value");
                format!("{}/shared.example.test/A/{value}", of("aws_route53_zone", "id"))
            }
            kind => of(kind, "id"),
        };
        (key.to_string(), id)
    });
    for (address, id) in imports.collect::<Vec<_>>() {
        project.run(&["state", "rm", &address]).ok();
        project.run(&["import", &address, &id]).ok();
    }
    project.converge().says("0 added").says("0 destroyed");
    project.destroy();
    assert_nothing_left(&moto, &project);
}
