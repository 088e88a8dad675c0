//! Mistakes that are reported though nothing would stop for them: in blocks with no instances, and in Butane.

use crate::support::*;

const CALL: &str = r#"
variable "items" { default = {} }
module "m" {
  source   = "./m"
  for_each = var.items
  size     = each.value.size
}"#;

fn with_module(main: &str, module: &str) -> Project {
    let project = Project::new(main).with("m/main.tf", format!("variable \"size\" {{ type = number }}\n{module}"));
    project.write("m/inner/main.tf", "output \"o\" { value = local.deep }");
    project
}

#[test]
fn a_module_with_no_instances_is_checked() {
    let resource = |body: &str| format!("resource \"terraform_data\" \"r\" {{\n{body}\n}}\n");
    for (module, complaint) in [
        (resource("inptu = 1"), "no argument `inptu`"),
        (resource("input = var.nosuch"), "no variable `nosuch`"),
        (resource("") + "output \"o\" { value = terraform_data.r.outptu }", "outptu"),
        ("resource \"terraform_dat\" \"r\" {}".into(), "terraform_dat"),
        ("module \"inner\" {\nsource = \"./inner\"\ncount = 0\n}".into(), "no local value `deep`"),
    ] {
        with_module(CALL, &module).run(&["validate"]).fails().says(complaint).says("m/");
    }
    with_module(&CALL.replace("each.value.size", "local.nosuch"), "").run(&["validate"]).fails().says("nosuch");
    with_module(&CALL.replace("each.value.size", "[]"), "").run(&["validate"]).fails().says("variable `size`");
}

#[test]
fn so_are_resources_and_dynamic_blocks() {
    let subject = "dynamic \"subject\" {\nfor_each = []\ncontent { common_name = local.nosuch }\n}";
    let provisioner = "provisioner \"local-exec\" { command = var.nosuch }";
    let precondition = "count = 0\nlifecycle {\nprecondition {\ncondition = var.nosuch\nerror_message = \"\"\n}\n}";
    for (kind, body) in [
        ("tls_cert_request", format!("private_key_pem = var.key\n{subject}")),
        ("terraform_data", format!("count = 0\n{provisioner}")),
        ("terraform_data", "count = 0\ninput = nosuch(1)".into()),
        ("terraform_data", precondition.into()),
    ] {
        let project = Project::new(&format!("variable \"key\" {{}}\nresource \"{kind}\" \"r\" {{\n{body}\n}}"));
        project.run(&["validate"]).fails().says("nosuch");
    }
}

#[test]
fn what_is_switched_off_is_not_blamed_for_the_values_that_switch_it_off() {
    let main = r#"
        variable "disk" { default = null }
        module "m" {
          source = "./m"
          count  = var.disk == null ? 0 : 1
          size   = var.disk.size
        }
        output "name" { value = one(module.m[*].name) }"#;
    let module = r#"
        resource "local_file" "f" {
          filename = "same"
          content  = file("disk-${var.size}")
          lifecycle {
            precondition {
              condition     = var.size > 1
              error_message = "Too small."
            }
          }
        }
        output "name" { value = local_file.f.filename }"#;
    with_module(main, module).run(&["validate"]).ok();
}

#[test]
fn a_field_that_butane_lacks_is_a_warning_in_the_plan() {
    let project =
        Project::new(r#"data "ct_config" "c" { content = "{variant: fcos, version: 1.5.0, storage: {file: []}}" }"#);
    project.plan().says("warning").says("storage.file is not a Butane field; did you mean `files`?").says("main.tf:1");
}

#[test]
fn nor_is_it_blamed_for_a_local_value_that_does() {
    let main = r#"
        locals { none = null }
        resource "tls_private_key" "k" { algorithm = "ED25519" }
        resource "tls_cert_request" "r" {
          private_key_pem = tls_private_key.k.private_key_pem
          dynamic "subject" {
            for_each = local.none == null ? [] : [1]
            content {
              common_name  = local.none.name
              organization = file("absent")
            }
          }
        }
        resource "terraform_data" "a" {
          count = local.none == null ? 0 : 1
          input = local.none.name
        }
        module "m" {
          source = "./m"
          count  = local.none == null ? 0 : 1
          size   = local.none.size
        }"#;
    with_module(main, "").run(&["validate"]).ok();
}
