//! What a plan asks of AWS before anything is launched, terminated or pruned, against moto.

use crate::aws_account::apply_only;
use crate::support::*;

const INTEL: &str = "ami-0000000a";
const ARM: &str = "ami-0000000b";

fn cluster() -> Project {
    let programs = checkout().join("tests/workloads/metal");
    let call = format!(
        r#"module "cluster" {{
          source             = "kprov/aws"
          name               = "cloud"
          domain             = "aws.test"
          kubernetes_version = "1.34.3"
          ami                = "{INTEL}"
          instance_type      = "t3.medium"
          zones              = ["us-east-1a"]
          admin_cidrs        = ["203.0.113.7/32"]
          api                = "dns"
          nodes              = {{ cp1 = {{ roles = ["etcd", "controller"] }} }}
          cni_plugins        = "system"
          binaries           = {{ directory = {programs:?} }}
        }}"#
    );
    Project::new(&call).on_moto()
}

fn moto_for(project: &Project) -> Moto {
    let image = |id: &str, architecture: &str, state: &str| {
        json!({
            "ami_id": id, "name": id, "owner_id": "075585003325", "architecture": architecture, "public": true,
            "state": state, "root_device_name": "/dev/xvda",
        })
    };
    let images = [
        image(INTEL, "x86_64", "available"),
        image(ARM, "arm64", "available"),
        image("ami-0000000c", "x86_64", "available"),
    ];
    project.write("images.json", json!(images).to_string());
    Moto::with_images(&project.path("images.json"))
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn an_image_or_a_type_that_cannot_work_is_refused_while_the_instance_runs() {
    let (_network, project) = (isolate(), cluster());
    let moto = moto_for(&project);
    apply_only(&project, &["aws_instance.node"]);
    let (running, good) = (moto.live_instances(), project.read("main.tf"));
    let apply = ["apply", "-auto-approve", "-target=module.cluster.aws_instance.node"];
    let refused = |edits: &[(&str, &str)], why: &str| {
        edits.iter().for_each(|(from, to)| project.edit("main.tf", from, to));
        let run = project.run(&apply).fails().says(why);
        project.write("main.tf", &good);
        run
    };
    let to_arm = ("roles =", "arch = \"arm64\", roles =");
    refused(&[(INTEL, "ami-0000dead")], "error[bad-image]: us-east-1 has no image").says("main.tf:6");
    refused(&[(INTEL, ARM)], "is for arm64, not x86_64");
    refused(&[(INTEL, ARM), to_arm], "which the instance type t3.medium cannot run");
    refused(&[to_arm], "is not of the architecture arm64");
    refused(&[(INTEL, "ami-0000000c"), ("roles =", "disk_size = 1, roles =")], "needs a root volume of");
    refused(&[("t3.medium", "t3.medum")], "has no instance type \"t3.medum\"").says("main.tf:7");
    refused(&[("t3.medium", "t4g.medium")], "cannot run the architecture of");
    assert_eq!((moto.live_instances(), moto.script().count("StopInstances")), (running, 0));

    // A machine that today's kprov made keeps its user data for a new key too.
    project.change("  zones ", "ssh_authorized_keys = [\"ssh-ed25519 AAAA\"]\nzones ");
    project.run(&apply).ok().says("0 added, 0 changed, 0 destroyed");
    [(INTEL, ARM), to_arm, ("t3.medium", "t4g.medium")].iter().for_each(|(from, to)| project.edit("main.tf", from, to));
    project.plan().says("replaces the machine of cp1");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_type_is_looked_for_in_the_instances_own_zone() {
    let (_network, project) = (isolate(), cluster());
    let _moto = moto_for(&project);
    project.change("us-east-1a", "us-east-1e");
    apply_only(&project, &["aws_route_table_association.public"]);
    project.plan_fails().says("us-east-1e doesn't offer the instance type t3.medium");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_missing_or_older_state_launches_no_second_cluster() {
    let (_network, project) = (isolate(), cluster());
    let moto = moto_for(&project);
    apply_only(&project, &["aws_instance.node"]);
    let (first, older) = (moto.live_instances().remove(0), project.run(&["state", "pull"]).ok().stdout);

    let lost = cluster();
    let refusal = lost.apply_fails().says("error[state-missing]");
    refusal.says(&format!("already launched cloud-cp1 as {first}")).says("kprov state push");
    assert_eq!(each(&moto.ec2("DescribeVpcs"), "vpcId").len(), 2);

    project.change("{ cp1 =", "{ w1 = { roles = [\"worker\"] }, cp1 =");
    apply_only(&project, &["aws_instance.node"]);
    project.write("older", older);
    project.run(&["state", "push", "-force", "older"]).ok();
    project.plan_fails().says("already launched cloud-w1");

    // A namesake is waived once, and may then grow.
    lost.change("  zones ", "waive = [\"state-missing\"]\nzones ");
    apply_only(&lost, &["aws_instance.node"]);
    lost.write("main.tf", project.read("main.tf"));
    lost.plan().says("aws_instance.node[\"w1\"]");
}

const VALUES: &str = r#"
resource "aws_route53_zone" "it" { name = "example.test" }
resource "aws_route53_value" "it" {
  count   = 1
  zone_id = aws_route53_zone.it.id
  name    = "api"
  type    = "A"
  ttl     = 60
  value   = "10.0.0.${count.index}"
  prune   = count.index > 0
}"#;

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn route53_loses_only_the_values_that_the_plan_showed() {
    let (_network, moto, project) = (isolate(), Moto::start(), Project::new(VALUES).on_moto());
    let set = |values: &[&str]| {
        moto.set_record("api.example.test", &values.join("</Value></ResourceRecord><ResourceRecord><Value>"));
    };
    let held = || {
        let mut values: Vec<_> =
            moto.records().iter().map(|record| record.replace("api.example.test. A ", "")).collect();
        values.sort();
        values
    };
    project.apply();
    set(&["10.0.0.0", "10.0.0.1", "10.6.6.6"]);
    project.change("count   = 1", "count   = 2");
    let plan = project.run(&["plan", "-out=join.plan"]).ok();
    plan.says("removes \"10.6.6.6\", which no record owns, from api.example.test A").never_says("removes \"10.0.0.");
    set(&["10.0.0.0", "10.0.0.1", "10.6.6.6", "10.7.7.7"]);
    project.run(&["apply", "join.plan"]).ok();
    assert_eq!(held(), ["10.0.0.0", "10.0.0.1", "10.7.7.7"]);

    project.apply().says("removes \"10.7.7.7\"");
    assert_eq!(held(), ["10.0.0.0", "10.0.0.1"]);

    // The name is handed over, as to a load balancer, and then taken back.
    set(&["10.0.0.0", "10.0.0.1", "10.8.8.8"]);
    project.change("count   = 2", "count   = 0").apply().never_says("which no record owns");
    assert_eq!(held(), ["10.8.8.8"]);
    project.change("count   = 0", "count   = 2");
    set(&["10.0.0.0"]);
    let id = format!("{}/api/A/10.0.0.0", moto.zones()[0].trim_start_matches("/hostedzone/"));
    project.run(&["import", "aws_route53_value.it[0]", &id]).ok();
    project.apply();

    set(&["10.0.0.0", "10.0.0.1", "10.8.8.8"]);
    project.destroy().says("removes \"10.8.8.8\"");
    assert!(moto.zones().is_empty());
}
