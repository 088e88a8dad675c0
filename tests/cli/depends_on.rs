//! `depends_on` between modules.

use crate::support::*;

#[test]
fn a_read_that_only_waits_for_another_module_replaces_nothing() {
    let main_tf = r#"
        variable "port" { default = 1 }
        module "rules" {
          source = "./rules"
          port   = var.port
        }
        module "machines" {
          source     = "./machines"
          depends_on = [module.rules]
        }
        output "id" { value = module.machines.id }"#;
    let project = Project::new(main_tf).with("network", "one");
    project.write("rules/main.tf", "variable \"port\" {}\nresource \"terraform_data\" \"rule\" { input = var.port }");
    let text = r#"
        data "local_file" "network" { filename = "network" }
        resource "terraform_data" "machine" { triggers_replace = data.local_file.network.content }
        output "id" { value = terraform_data.machine.id }"#;
    project.write("machines/main.tf", text);
    project.apply();
    let id = project.output("id");
    project.try_apply(&["-var", "port=2"]).ok().never_says("must be replaced");
    assert_eq!(project.output("id"), id);

    project.write("network", "two");
    project.try_apply(&["-var", "port=3"]).ok();
    assert_ne!(project.output("id"), id);
}
