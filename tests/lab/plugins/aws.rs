//! The AWS plugin against moto, beside the built-in provider.

use crate::support::*;

pub const TRUST: &str = r#"
locals {
  trust = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
"#;

fn project(main_tf: &str) -> Project {
    Project::new(main_tf).with("trust.tf", TRUST).with_mirror().on_moto()
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn an_iam_role_and_a_built_in_instance_that_uses_it_are_applied_together() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = project(&format!(
        r#"
provider "aws" {{
  region                  = "us-east-1"
  skip_metadata_api_check = true
  default_tags {{ tags = {{ Team = "platform" }} }}
  endpoints {{ iam = "http://127.0.0.1:5001" }}
}}
resource "aws_iam_role" "node" {{
  name               = "node"
  assume_role_policy = local.trust
}}
resource "aws_iam_instance_profile" "node" {{ role = aws_iam_role.node.name }}
resource "aws_instance" "node" {{
  ami                  = "{}"
  instance_type        = "t3.small"
  iam_instance_profile = aws_iam_instance_profile.node.name
}}
output "service" {{ value = provider::aws::arn_parse(aws_iam_role.node.arn).service }}
terraform {{
  required_providers {{ aws = {{ source = "hashicorp/aws" }} }}
}}
"#,
        moto.any_image()
    ));
    project.plan_fails().says("hashicorp/aws is not installed").says("kprov init");
    project.run(&["init"]).ok();
    project.converge().says("3 added");
    project.run(&["drift"]).ok();
    let sources: Vec<_> = project.state().objects.values().map(|object| object.source.is_some()).collect();
    assert_eq!((sources, &*project.output("service")), (vec![true, true, false], "iam"));
    assert!(
        moto.ec2("DescribeInstances")
            .contains(&format!("instance-profile/{}", attribute(&project, "aws_iam_instance_profile.node", "name")))
    );
    project.run(&["state", "show", "aws_iam_role.node"]).ok().says("platform");

    // The built-in types could not keep to this, so it is not left to the plugin alone.
    project.change("skip_metadata_api_check = true", "allowed_account_ids = [\"123456789012\"]");
    project.plan_fails().says("has no argument `allowed_account_ids`").says("alias");
    project.change("allowed_account_ids = [\"123456789012\"]", "");

    // An argument that the built-in type lacks says how to get the plugin, which takes the instance over as it is.
    let instances = moto.live_instances();
    project.change("instance_type ", "disable_api_stop = false\ninstance_type ");
    project.plan_fails().says("kprov's `aws_instance` has no argument `disable_api_stop`").says("plugins = [\"aws\"]");
    let project = project.asking_for(&["aws"]);
    project.converge().says("0 added").says("0 destroyed");
    assert!(
        project.state().objects.values().all(|object| object.source.is_some()) && moto.live_instances() == instances
    );
    project.destroy();
    assert_nothing_left(&moto, &project);
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn the_plugin_imports_an_object_and_is_asked_to_move_one() {
    let (_network, moto) = (isolate(), Moto::start());
    let group = each(&moto.ec2("CreateSecurityGroup&GroupName=old&GroupDescription=old"), "groupId").remove(0);
    let head = format!(
        "import {{\nto = aws_security_group.old\nid = \"{group}\"\n}}\nresource \"aws_security_group\" \"old\" {{\nname = \"old\"\ndescription = \"old\"\n}}\n"
    );
    let shared = "security_group_id = aws_security_group.old.id\nfrom_port = 22\nto_port = 22";
    let project = project(&head).asking_for(&["aws"]).with(
        "rule.tf",
        format!("resource \"aws_security_group_rule\" \"ssh\" {{\n{shared}\ntype = \"ingress\"\nprotocol = \"tcp\"\ncidr_blocks = [\"10.0.0.0/8\"]\n}}"),
    );
    project.run(&["init"]).ok();
    project.converge().says("1 added").says("0 destroyed");
    assert_eq!(attribute(&project, "aws_security_group.old", "id"), group);

    project.write(
        "main.tf",
        head + "moved {\nfrom = aws_security_group_rule.ssh\nto = aws_vpc_security_group_ingress_rule.ssh\n}",
    );
    project.write("rule.tf", format!("resource \"aws_vpc_security_group_ingress_rule\" \"ssh\" {{\n{shared}\nip_protocol = \"tcp\"\ncidr_ipv4 = \"10.0.0.0/8\"\n}}"));
    // It declares this move, and then declines it.
    project.apply_fails().says("cannot move a `aws_security_group_rule`").says("Source Resource Schema Version: 2");
    assert_eq!(attribute(&project, "aws_security_group_rule.ssh", "security_group_id"), group);
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn a_write_only_secret_reaches_aws_and_no_file_or_log() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = project(
        r#"
variable "token" { ephemeral = true }
ephemeral "random_password" "suffix" {
  length  = 20
  special = false
}
resource "aws_ssm_parameter" "a" {
  name             = "a"
  type             = "SecureString"
  value_wo         = "${var.token}/${ephemeral.random_password.suffix.result}"
  value_wo_version = 1
}
resource "aws_iam_user" "u" { name = "u" }
resource "aws_iam_access_key" "u" { user = aws_iam_user.u.name }
"#,
    );
    let project = project.env("TF_LOG", "debug").env("TF_LOG_PATH", "log");
    let given = format!("-var=token={SECRET}");
    project.run(&["init"]).ok();
    project.run(&["plan", "-out=plan", &given]).ok().never_says(SECRET);
    project.run(&["show", "-json", "-show-sensitive", "plan"]).ok().never_says(SECRET);
    project.run(&["apply", "plan"]).fails().says("`token` is ephemeral, so the saved plan doesn't hold its value");
    project.run(&["apply", &given, "plan"]).ok().says("3 added").never_says(SECRET);
    project.run(&["plan", "-detailed-exitcode", &given]).ok();

    let value = moto.parameter("a");
    let (token, suffix) = value.split_once('/').unwrap();
    assert_eq!((token, suffix.len()), (SECRET, 20));
    project.shell("rm -r .kprov/providers");
    let (stored, log) = (stored_text(project.dir()), project.read("log"));
    assert!(log.contains("PutParameter") && log.contains("CreateAccessKey"), "the log lacks the requests");
    assert!(
        !stored.contains(token)
            && !stored.contains(suffix)
            && !log.contains(&attribute(&project, "aws_iam_access_key.u", "secret"))
    );
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn a_refused_creation_is_simply_retried_and_one_that_was_cut_off_can_be_imported() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = project("resource \"aws_iam_role\" \"a\" {\nname = \"a\"\nassume_role_policy = local.trust\n}");
    project.run(&["init"]).ok();
    moto.script().errors.insert("CreateRole", "AccessDenied");
    project.apply_fails().says("aws_iam_role.a: the plugin reports no object").says("AccessDenied");

    moto.script().swallow = Some("CreateRole");
    let mut apply = project.spawn(&APPLY);
    apply.wait_until("the role is made", |_| moto.script().count("CreateRole") == 2);
    apply.kill();
    project.apply_fails().says("cut off while it created aws_iam_role.a").says("kprov import 'aws_iam_role.a' ID");
    project.run(&["import", "aws_iam_role.a", "a"]).ok();
    project.assert_no_changes();
    assert_eq!(moto.script().count("CreateRole"), 2);
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn a_creation_whose_answer_is_lost_is_not_made_again() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = project("resource \"aws_iam_role\" \"a\" { assume_role_policy = local.trust }")
        .with("aws.tf", "provider \"aws\" { max_retries = 1 }");
    project.run(&["init"]).ok();
    moto.script().lose.insert("CreateRole");
    project.apply_fails().says("EOF").never_says("reports no object");
    project.apply_fails().says("cut off while it created aws_iam_role.a");
    assert_eq!(moto.script().count("CreateRole"), 1);
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn a_block_configures_its_source_under_every_name() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = project(
        r#"
terraform {
  required_providers {
    real = { source = "hashicorp/aws" }
  }
}
provider "aws" { region = "eu-west-1" }
resource "aws_sqs_queue" "a" {}
resource "aws_sqs_queue" "b" { provider = real }
"#,
    );
    project.run(&["init"]).ok();
    project.plan().says("eu-west-1").never_says("us-east-1");
    project.change("provider \"aws\"", "provider \"real\"").plan().says("eu-west-1").never_says("us-east-1");
    project.write("vpc.tf", "resource \"aws_vpc\" \"a\" { cidr_block = \"10.0.0.0/16\" }");
    project.plan_fails().says("doesn't use the provider block `real`");
}

#[test]
#[ignore = "needs root, moto and the plugins; run tests/run"]
fn objects_are_deleted_while_what_their_provider_reads_changes() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = project(
        r#"
resource "terraform_data" "token" { input = "one" }
provider "aws" {
  access_key = "test"
  secret_key = "test"
  token      = terraform_data.token.output
}
resource "aws_iam_user" "a" {
  count = 3
  name  = "a${count.index}"
}
"#,
    );
    project.run(&["init"]).ok();
    project.apply();
    project.change("\"one\"", "\"two\"").change("= 3", "= 2").apply().says("1 destroyed");
    project
        .change("input = \"two\"", "\ninput = \"six\"\ntriggers_replace = 1\n")
        .change("count = 2", "count = 1")
        .apply()
        .says("2 destroyed");
    project.change("\"six\"", "\"ten\"").destroy().says("2 destroyed");
}
