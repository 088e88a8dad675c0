//! What other tools read of kprov, and kprov of them.

use crate::support::*;

const DESCRIBED: &str = r#"
variable "size" {
  default     = 2
  description = "How many."
}
variable "names" { type = list(string) }
resource "random_pet" "a" {
  count   = var.size
  keepers = { name = var.names[0], other = module.m.out }
}
resource "tls_private_key" "k" { algorithm = "ED25519" }
resource "tls_cert_request" "r" {
  private_key_pem = tls_private_key.k.private_key_pem
  dns_names       = ["a.test"]
  depends_on      = [random_pet.a]
  subject { common_name = random_pet.a[0].id }
}
module "m" {
  source = "./m"
  x      = "constant"
}
output "o" { value = random_pet.a[0].id }
"#;

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn the_configuration_and_variables_in_a_plans_json_are_opentofus() {
    let project = Project::new(DESCRIBED).env("TF_VAR_names", "[\"n\"]");
    let project = Plugged::of(project.with("m/main.tf", "variable \"x\" {}\noutput \"out\" { value = var.x }"));
    project.tofu(&["init"]).ok();
    let theirs = project.tofu_plan_json();
    project.remove("plan");
    project.write("plugins.tf", "terraform { plugins = [\"tls\"] }");
    project.run(&["init"]).ok();
    let ours = project.plan_json();
    assert_eq!(ours["variables"]["size"], theirs["variables"]["size"]);
    assert_eq!(ours["variables"]["names"], json!({ "value": ["n"] }));
    assert_eq!(ours["configuration"], theirs["configuration"]);
    assert_eq!(ours["resource_changes"][0]["provider_name"], theirs["resource_changes"][0]["provider_name"]);
}
