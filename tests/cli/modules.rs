//! Which files make up a module, and where modules come from.

use crate::support::*;

#[test]
fn json_means_what_the_native_syntax_does() {
    let main_tf = r#"
        variable "name" {}
        resource "tls_private_key" "a" { algorithm = "ED25519" }
        resource "tls_cert_request" "a" {
          count           = 1
          private_key_pem = tls_private_key.a.private_key_pem
          subject { common_name = var.name }
        }
        output "name" { value = tls_cert_request.a[0].subject[0].common_name }
        "#;
    let project = Project::new(main_tf).with("a.auto.tfvars.json", r#"{ "name": "${literal}" }"#);
    project.apply();
    assert_eq!(project.output("name"), "${literal}");

    let json = r#"{
      "variable": { "name": { "type": "string" } },
      "resource": {
        "tls_private_key": { "a": { "algorithm": "ED25519", "lifecycle": { "ignore_changes": ["rsa_bits"] } } },
        "tls_cert_request": { "a": {
          "count": 1,
          "private_key_pem": "${tls_private_key.a.private_key_pem}",
          "subject": { "common_name": "${var.name}" }
        } }
      },
      "output": { "name": { "value": "${tls_cert_request.a[0].subject[0].common_name}" } }
    }"#;
    project.remove("main.tf");
    project.write("main.tf.json", json);
    project.assert_no_changes();
    project.edit("main.tf.json", r#"{ "common_name""#, r#"{ "comon_name""#);
    project.plan_fails().says("main.tf.json:8").says("common_name");
}

#[test]
fn override_files_amend_blocks() {
    let main_tf = r#"
        locals {
          a = 1
          b = 2
        }
        resource "terraform_data" "a" {
          input = "plain"
          lifecycle { prevent_destroy = true }
        }
        output "all" { value = "${local.a} ${local.b} ${local.c} ${terraform_data.a.output}" }
        "#;
    let project = Project::new(main_tf).with("c.tf", "locals { c = \"tf\" }");
    project.write("c.tofu", "locals { c = \"tofu\" }");
    project.write("a_override.tf.json", "{ \"shadowed\": {} }");
    project.write("a_override.tofu.json", r#"{ "locals": { "a": 3, "b": 4 } }"#);
    let amendment = "resource \"terraform_data\" \"a\" {\ninput = \"amended\"\nlifecycle { ignore_changes = [] }\n}";
    project.write("override.tf", format!("locals {{ b = 5 }}\n{amendment}"));
    project.apply();
    assert_eq!(project.output("all"), "3 5 tofu amended");
    project.run(&["plan", "-destroy"]).fails().says("prevent_destroy");

    project.write("override.tf", r#"resource "terraform_data" "b" {}"#);
    project.plan_fails().says("override.tf:1").says("no resource `terraform_data.b` to override");
}

fn git(repository: &Project, script: &str) -> String {
    let settings = "-c user.name=test -c user.email=test@example.test -c commit.gpgsign=false -c tag.gpgsign=false";
    let script = format!("git() {{ command git {settings} \"$@\"; }}; {script}");
    repository.shell(&script).trim().to_owned()
}

#[test]
fn init_fetches_git_modules_and_those_that_they_call() {
    let repository = Project::new(r#"output "version" { value = file("${path.module}/version") }"#);
    let url = format!("git::file://{}", repository.dir().display());
    let call = |source: &str| {
        format!("module \"m\" {{ source = \"{source}\" }}\noutput \"version\" {{ value = module.m.version }}")
    };
    repository.write("outer/main.tf", call(&format!("{url}?ref=v1&depth=1")));
    let commit = "git add -A; git commit -qm change";
    git(&repository, &format!("git init -q -b main; printf 1 >version; {commit}; git tag v1"));
    let second = git(&repository, &format!("printf 2 >version; {commit}; git branch next; git rev-parse --short HEAD"));

    let project = Project::new("");
    let version = |source: &str, init: &[&str]| {
        project.write("main.tf", call(source));
        project.run(init).ok();
        project.apply();
        project.output("version")
    };
    project.write("main.tf", call(&url));
    project.plan_fails().says("main.tf:1").says("kprov init");
    assert_eq!(version(&format!("{url}//outer?ref={second}"), &["init"]), "1");
    assert_eq!(version(&format!("{url}?ref=next"), &["init"]), "2");
    assert_eq!(version(&url, &["init"]), "2");
    git(&repository, &format!("printf 3 >version; {commit}"));
    assert_eq!(version(&url, &["init"]), "2");
    assert_eq!(version(&url, &["init", "-upgrade"]), "3");

    project.write("main.tf", call(&format!("{url}?ref=v9")));
    project.run(&["init"]).fails().says("no branch, tag or commit \"v9\"");
    project.plan_fails().says("kprov init");
    project.write("main.tf", call(&format!("{url}?ref=--orphan")));
    project.run(&["init"]).fails().says("main.tf:1").says("`ref` must be");
}
