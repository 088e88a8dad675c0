//! The AWS provider and `kprov/aws`, against moto.

use crate::support::*;

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn lost_replies_throttling_and_late_consistency_double_nothing() {
    let (_network, moto, project) = (isolate(), Moto::start(), workload(5));
    moto.script().unkind = true;
    moto.script().lose = ["CreateVpc", "RunInstances", "CreateHostedZone", "ChangeResourceRecordSets"].into();
    moto.script().errors =
        [("CreateSubnet", "InvalidVpcID.NotFound"), ("RunInstances", "IdempotentParameterMismatch")].into();
    project.apply().says("14 added").says("PENDING");
    assert!(moto.script().lose.is_empty() && moto.script().errors.is_empty());
    let found = (moto.live_instances().len(), moto.zones().len(), each(&moto.ec2("DescribeVpcs"), "vpcId").len());
    assert_eq!(found, (5, 1, 2));
    project.assert_no_changes();

    // A replacement has a token of its own, and a killed run's instance is adopted.
    let old = attribute(&project, "aws_instance.node[0]", "id");
    (moto.script().unkind, moto.script().swallow) = (false, Some("RunInstances"));
    let mut run = project.spawn(&["apply", "-auto-approve", "-replace=aws_instance.node[0]"]);
    run.wait_until("the replacement is launched", |_| moto.script().client_tokens.len() == 6);
    run.kill();
    project.apply().says("0 added");
    assert!(moto.live_instances().len() == 5 && !moto.live_instances().contains(&old));

    moto.script().errors = [("DeleteVpc", "DependencyViolation")].into();
    let vpc = attribute(&project, "aws_vpc.main", "id");
    let stranger = each(&moto.ec2(&format!("CreateSubnet&VpcId={vpc}&CidrBlock=10.0.200.0/24")), "subnetId").remove(0);
    let mut run = project.spawn(&["destroy", "-auto-approve"]);
    run.wait_until_it_says(&format!("blocked by {stranger}"));
    moto.ec2(&format!("DeleteSubnet&SubnetId={stranger}"));
    moto.script().errors.clear();
    run.wait().ok();
    assert_nothing_left(&moto, &project);
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_reply_that_lacks_a_field_fails_only_that_instance() {
    let (_network, moto, project) = (isolate(), Moto::start(), workload(2));
    project.apply();
    for id in moto.live_instances() {
        moto.ec2(&format!("CreateTags&ResourceId.1={id}&Tag.1.Key=stray&Tag.1.Value=1"));
    }
    moto.script().lacking = [("DescribeInstances", ("imageId", 1))].into();
    project.run(&["drift"]).says("AWS's reply has no image").says("tags_all");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn an_instance_that_is_listed_before_its_volume_is_recorded_with_it() {
    let (_network, moto, project) = (isolate(), Moto::start(), workload(1));
    let assert_recorded = || {
        let key = "aws_instance.node[0]".parse::<kprov_planner::Address>().unwrap().into();
        let root = project.state().objects[&key].attributes.attr("root_block_device").items()[0].clone();
        let filter = format!("Filter.1.Name=attachment.instance-id&Filter.1.Value.1={}", moto.live_instances()[0]);
        let volumes = moto.ec2(&format!("DescribeVolumes&{filter}"));
        assert_eq!(each(&volumes, "volumeId"), [root.attr("volume_id").as_str().unwrap()]);
        assert_eq!(moto.script().lacking["DescribeVolumes"].1, 0);
    };
    moto.script().lacking = [("DescribeVolumes", ("volumeSet", 3))].into();
    project.apply().says("its root volume is not listed yet");
    assert_recorded();

    // The same goes for one that a killed run launched.
    moto.script().swallow = Some("RunInstances");
    let mut run = project.spawn(&["apply", "-auto-approve", "-replace=aws_instance.node[0]"]);
    run.wait_until("the replacement is launched", |_| moto.script().client_tokens.len() == 2);
    run.kill();
    moto.script().lacking = [("DescribeVolumes", ("volumeSet", 4))].into();
    project.apply().says("0 added");
    assert_recorded();
    project.assert_no_changes();
}

const GATEWAY: &str = r#"
resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "main" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.0.1.0/24"
}
resource "aws_eip" "out" {}
resource "aws_nat_gateway" "out" {
  subnet_id     = aws_subnet.main.id
  allocation_id = aws_eip.out.id
}"#;

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_nat_gateway_that_is_listed_before_its_address_is_recorded_with_it() {
    let (_network, moto, project) = (isolate(), Moto::start(), Project::new(GATEWAY).on_moto());
    moto.script().lacking = [("DescribeNatGateways", ("natGatewayAddressSet", 4))].into();
    project.apply().says("its address is not listed yet");
    let found = attribute(&project, "aws_nat_gateway.out", "public_ip");
    assert_eq!(found, attribute(&project, "aws_eip.out", "public_ip"));
    project.assert_no_changes();
}

const RECORDS: &str = r#"
resource "aws_route53_zone" "main" { name = "example.test" }
resource "aws_route53_record" "many" {
  count   = 200
  zone_id = aws_route53_zone.main.id
  name    = "n${count.index}"
  type    = "A"
  ttl     = 60
  records = ["10.0.0.${count.index}"]
}"#;

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn records_are_batched_under_throttling_and_strangers_are_left_alone() {
    let (_network, moto, project) = (isolate(), Moto::start(), Project::new(RECORDS).on_moto());
    moto.script().unkind = true;
    project.apply();
    assert_eq!(moto.records().len(), 200);
    assert!(moto.script().count("ChangeResourceRecordSets") <= 15, "{:?}", moto.script().calls);
    project.assert_no_changes();

    // Not even a second attempt adopts a record that happens to look right.
    moto.set_record("n200.example.test", "10.0.0.200");
    project.change("= 200", "= 201");
    for _ in 0..2 {
        project.apply_fails().says("n200.example.test. A exists already");
    }
    project.run(&["destroy", "-auto-approve"]).fails().says("doesn't own: n200.example.test. A");
    assert_eq!(moto.records(), ["n200.example.test. A 10.0.0.200"]);
}

#[test]
#[ignore = "needs root; run tests/run"]
fn mistakes_are_refused_before_anything_is_asked_of_aws() {
    let _network = isolate();
    let bare =
        Project::copy_of("tests/workloads/aws").env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", "/nonexistent");
    bare.plan_fails().says("no AWS credentials were found").says("AWS_PROFILE");

    let instance = |data| {
        format!("resource \"aws_instance\" \"a\" {{\nami = \"a\"\ninstance_type = \"t\"\nuser_data = {data}\n}}")
    };
    Project::new(&instance("format(\"%16385s\", \"\")")).on_moto().plan_fails().says("16385 bytes").says("main.tf:4");
    Project::new(&instance("\"-----BEGIN PRIVATE KEY-----\"")).on_moto().plan_fails().says("holds a private key");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn the_example_plans_every_kind_of_access() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = Project::copy_of("examples/aws").on_moto().env("TF_VAR_admin_cidr", "203.0.113.7/32");
    project.change("eu-central-1", "us-east-1");
    let ami = moto.any_image();
    project
        .change("  admin_cidrs", &format!("{CONTAINER_SETTINGS}\nami = \"{ami}\"\naccess = \"public\"\nadmin_cidrs"));
    project.plan().says("aws_lb.api[\"public\"]").says("aws_route.pods[\"w2/0\"]").never_says("aws_nat_gateway");

    // Everything but what needs SSH.
    project.change("access = \"public\"", "access = \"bastion\"");
    let targets = [
        "aws_instance.bastion",
        "aws_route.pods",
        "aws_lb_target_group_attachment.api",
        "aws_route53_record.api",
        "module.route53",
        "aws_vpc_security_group_ingress_rule.this",
        "terraform_data.api",
    ];
    crate::aws_account::apply_only(&project, &targets);
    let zones: BTreeSet<_> = (1..=3)
        .map(|n| attribute(&project, &format!("module.cluster.aws_instance.node[\"cp{n}\"]"), "availability_zone"))
        .collect();
    assert_eq!(zones.len(), 3);

    project.change("access = \"bastion\"", "api = \"dns\"").plan_fails().says("was made with api = \"nlb\"");

    // This refusal doesn't mean that the address has gone.
    moto.script().errors = [("ReleaseAddress", "InvalidNetworkInterfaceID.NotFound")].into();
    project.change("api = \"dns\"", "");
    project.destroy();
    assert!(moto.script().errors.is_empty() && !moto.ec2("DescribeAddresses").contains("allocationId"));
    assert_nothing_left(&moto, &project);
}
