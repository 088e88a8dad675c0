//! What `kprov reboot` and `kprov patch` refuse before they reach any host.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

#[test]
fn bad_steps_are_refused_with_a_remedy() {
    for (setting, remedy) in [
        (r#"before = [{ name = " ", command = "true" }]"#, "a name of one line, and a command"),
        (r#"after = [{ name = "a", command = "" }]"#, "a name of one line, and a command"),
        (r#"after = [{ name = "a", command = "true", roles = ["wroker"] }]"#, "did you mean `worker`"),
        (r#"after = [{ name = "a", command = "true", roles = [] }]"#, "Leave them out"),
        (r#"before = [{ name = "a", command = "true", timeout = "soon" }]"#, "as a duration"),
        (r#"boot_timeout = "20""#, "as a duration"),
        (r#"befor = []"#, "befor"),
    ] {
        cluster(NODES, &format!("maintenance = {{ {setting} }}")).plan_fails().says(remedy).says("main.tf");
    }
}

#[test]
fn a_step_is_given_only_to_nodes_with_its_roles_and_keeps_its_secret() {
    let step = r#"{ name = "a", command = "login ${sensitive("swordfish")}", roles = ["worker"] }"#;
    let project = cluster(NODES, &format!("maintenance = {{ before = [{step}] }}"));
    project.run(&["plan", "-full", "-out=saved"]).ok().never_says("swordfish");
    let plan = project.run(&["show", "-json", "saved"]).ok().never_says("swordfish").json();
    let updates = plan["resource_changes"].as_array().unwrap().iter().filter(|change| change["type"] == "host_update");
    let steps: Vec<_> = updates.map(|it| (&it["index"], it["change"]["after"]["steps"] != json!([]))).collect();
    assert_eq!(steps, [(&json!("cp1"), false), (&json!("w1"), true)]);
}

#[test]
fn there_is_nothing_to_reboot_before_the_first_apply() {
    for verb in ["reboot", "patch"] {
        cluster(NODES, "").run(&[verb, "-auto-approve"]).fails().says("the state has no nodes").says("kprov apply");
    }
}
