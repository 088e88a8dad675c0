//! Working with what an AWS account already holds: profiles, images, a VPC and a zone.

use crate::support::*;

const FLATCAR: &str = "075585003325";

/// Another project's VPC and zone.
fn surroundings() -> Project {
    let main_tf = r#"resource "aws_vpc" "it" { cidr_block = "10.9.0.0/16" }
        resource "aws_route_table" "it" { vpc_id = aws_vpc.it.id }
        resource "aws_route53_zone" "it" { name = "example.test" }
        resource "aws_subnet" "it" {
          vpc_id            = aws_vpc.it.id
          cidr_block        = "10.9.1.0/24"
          availability_zone = "us-east-1a"
        }
        output "zone" { value = aws_route53_zone.it.id }
        output "vpc" {
          value = jsonencode({ id = aws_vpc.it.id, subnet_ids = [aws_subnet.it.id], route_table_ids = [aws_route_table.it.id] })
        }"#;
    let project = Project::new(main_tf).on_moto();
    project.apply();
    project
}

pub fn apply_only(project: &Project, targets: &[&str]) {
    let targets: Vec<_> = targets.iter().map(|target| format!("-target=module.cluster.{target}")).collect();
    let apply: Vec<_> = ["apply", "-auto-approve"].into_iter().chain(targets.iter().map(String::as_str)).collect();
    project.run(&apply).ok();
    project.run(&apply).ok().says("0 added, 0 changed, 0 destroyed");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_cluster_takes_the_newest_flatcar_and_leaves_a_borrowed_vpc_as_it_was() {
    let (_network, project) = (isolate(), Project::new("").on_moto());
    let images = [
        ("ami-0000000a", "Flatcar-stable-1-hvm", FLATCAR, "x86_64", 1),
        ("ami-0000000b", "Flatcar-stable-2-hvm", FLATCAR, "x86_64", 2),
        ("ami-0000000c", "Flatcar-stable-3-arm64-hvm", FLATCAR, "arm64", 3),
        ("ami-0000000d", "Flatcar-alpha-4-hvm", FLATCAR, "x86_64", 4),
        ("ami-0000000e", "Flatcar-stable-5-hvm", "111111111111", "x86_64", 5),
    ];
    let images = images.map(|(id, name, owner, architecture, day)| {
        json!({
            "ami_id": id, "name": name, "owner_id": owner, "architecture": architecture, "public": true,
            "creation_date": format!("2026-01-0{day}T00:00:00.000Z"), "root_device_name": "/dev/xvda",
        })
    });
    project.write("images.json", json!(images).to_string());
    let (moto, around) = (Moto::with_images(&project.path("images.json")), surroundings());
    let (vpc, zone) = (around.output("vpc"), around.output("zone"));
    let settings = format!(
        r#"vpc      = {vpc}
        route53     = {{ zone_id = "{zone}" }}
        access      = "private"
        admin_cidrs = ["10.9.0.0/16"]
        api         = "dns"
        nodes       = {{ cp1 = {{ roles = ["etcd", "controller"] }} }}
        {CONTAINER_SETTINGS}"#
    );
    project.write("main.tf", cluster_call("aws", "guest", "example.test", &settings));
    project.plan().never_says("resource \"aws_vpc\"").never_says("resource \"aws_route53_zone\"");
    apply_only(&project, &["aws_route.pods", "module.route53"]);

    let instance = moto.ec2("DescribeInstances");
    assert_eq!(each(&instance, "imageId"), ["ami-0000000b"]);
    let address = each(&instance, "privateIpAddress").remove(0);
    assert!(address.starts_with("10.9.1.") && moto.records().contains(&format!("cp1.example.test. A {address}")));
    assert_eq!(each(&moto.ec2("DescribeRouteTables"), "networkInterfaceId"), each(&instance, "networkInterfaceId"));

    let call = project.read("main.tf");
    for (from, to, name) in [("\"vpc-", "\"vpc-0", "vpc"), ("[\"rtb-", "[\"rtb-0\", \"rtb-", "vpc.route_table_ids.0")] {
        project.change(from, to).plan_fails().says(&format!("fixed-setting:guest/{name}"));
        project.write("main.tf", &call);
    }

    project.destroy();
    assert!(moto.live_instances().is_empty() && moto.records().is_empty());
    around.run(&["drift"]).ok();
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn existing_hosts_keep_their_records_in_route53_through_a_profile() {
    let (_network, moto, around) = (isolate(), Moto::start(), surroundings());
    let settings = format!(
        r#"container_runtime = "system"
        etcd_discovery       = "srv"
        dns                  = {{ route53_zone_id = "{}" }}
        nodes                = {{ cp1 = {{ roles = ["etcd", "controller"], address = "192.0.2.1" }} }}
        {CONTAINER_SETTINGS}"#,
        around.output("zone")
    );
    let project = Project::new(&cluster_call("hosts", "own", "example.test", &settings));
    project.write("provider.tf", r#"provider "aws" { profile = "ops" }"#);
    let config = project.path("aws.config");
    let project = (project.on_moto().env("AWS_CONFIG_FILE", config.to_str().unwrap()))
        .env("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent");
    let text = "[profile base]\naws_access_key_id = a\naws_secret_access_key = b\n\
         [profile ops]\nsource_profile = base\nrole_arn = arn:aws:iam::123456789012:role/ops\n";
    project.write("aws.config", text);
    apply_only(&project, &["module.route53"]);
    assert!(moto.script().count("AssumeRole") > 0, "a profile that the provider names comes before the environment");
    let mut records = moto.records();
    records.sort();
    let expected = [
        "_etcd-server-ssl._tcp.own-etcd.example.test. SRV 0 0 2380 cp1.example.test.",
        "cp1.example.test. A 192.0.2.1",
        "own-api.example.test. A 192.0.2.1",
    ];
    assert_eq!(records, expected);
    project.destroy();
    assert!(moto.records().is_empty());
}

/// moto, like Route53, refuses a batch of more than 1,000 values, and counts an upsert's twice.
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn changes_too_large_for_one_batch_are_split() {
    let (_network, moto) = (isolate(), Moto::start());
    let main_tf = r#"resource "aws_route53_zone" "it" { name = "example.test" }
        resource "aws_route53_record" "wide" {
          count   = 6
          zone_id = aws_route53_zone.it.id
          name    = "n${count.index}"
          type    = "A"
          ttl     = 60
          records = [for i in range(250) : "10.0.${count.index}.${i}"]
        }"#;
    let project = Project::new(main_tf).on_moto();
    project.apply();
    project.change("10.0.", "10.1.").apply().says("6 changed");
    assert_eq!(moto.records().iter().filter(|record| record.contains(" A 10.1.")).count(), 1500);
    project.destroy();
    assert!(moto.zones().is_empty());
}
