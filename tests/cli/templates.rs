//! How the built-in modules are put together.

use kprov_templates::PLATFORMS;

use crate::support::*;

fn with_own_modules() -> Project {
    let project = Project::new("");
    let own = project.path("own");
    Run::from(Command::new("cp").arg("-r").arg(checkout().join("templates")).arg(&own).output().unwrap()).ok();
    project.env("KPROV_MODULES_DIR", own.to_str().unwrap())
}

#[test]
fn an_input_of_a_node_is_declared_once_and_reaches_the_cluster_from_every_platform() {
    let project = with_own_modules();
    project.write("own/shared/node.hcl", project.read("own/shared/node.hcl") + "greeting = optional(string)\n");
    let rule =
        "validation {\ncondition = var.nodes.n.greeting == null\nerror_message = \"n says ${var.nodes.n.greeting}\"\n}";
    project.edit("own/parts/kubernetes/variables.tf", "\n  }))\n", &format!("\n  }}))\n{rule}\n"));
    let folders = fs::read_dir(project.path("own/platforms")).unwrap();
    assert_eq!(folders.count(), PLATFORMS.len());
    for name in PLATFORMS.iter().map(|it| it.name).filter(|name| *name != "aws" || cfg!(feature = "aws")) {
        project.run(&["new", name, name]).ok();
        let own = if name == "metal" { r#"mac = "52:54:00:00:00:01", address = "192.0.2.11""# } else { "" };
        let own = if ["hosts", "vsphere"].contains(&name) { r#"address = "192.0.2.11""# } else { own };
        for (attribute, said) in [("greeting", "n says hello"), ("greetng", "did you mean `greeting`")] {
            let node = format!(r#"{{ roles = ["etcd", "controller"], {attribute} = "hello", {own} }}"#);
            project
                .write(&format!("{name}/override.tf"), format!("module \"cluster\" {{\nnodes = {{ n = {node} }}\n}}"));
            project.run(&[&format!("-chdir={name}"), "validate"]).fails().says(said);
        }
    }
}

#[test]
fn a_fault_in_a_folder_of_modules_is_named() {
    let project = with_own_modules();
    project.write("own/parts/dns/more.tf", "\n#include nope.tf\n");
    project.run(&["validate"]).fails().says("parts/dns/more.tf:2").says("there is no shared/nope.tf");
    project.write("own/shared/nope.tf", "#include nope.tf\n");
    project.run(&["validate"]).fails().says("parts/dns/more.tf:2").says("shared/nope.tf includes itself");
    let project = project.env("KPROV_MODULES_DIR", "own/parts");
    project.run(&["validate"]).fails().says("KPROV_MODULES_DIR").says("no folder \"platforms\"");
}
