//! Taking over what OpenTofu itself has made in moto.

use crate::support::*;

#[test]
#[ignore = "needs root, moto and OpenTofu; run tests/run"]
fn opentofus_aws_state_imports_to_an_empty_plan() {
    let (_network, moto) = (isolate(), Moto::start());
    let project = Project::copy_of("tests/workloads/aws").on_moto().env("TF_VAR_nodes", "2");
    project.tofu(&["init"]).ok();
    project.tofu(&APPLY).ok().says("8 added");

    project.apply_fails().says("import-terraform");
    let import = project.run(&["state", "import-terraform", "terraform.tfstate"]);
    import.ok().says("Adopted 8 objects.").never_says("Left out");
    project.run(&["plan", "-refresh=false", "-detailed-exitcode"]).ok();
    project.assert_no_changes();
    project.run(&["drift"]).ok();

    project.try_apply(&["-var=nodes=1"]).ok().says("0 added, 1 changed, 2 destroyed");
    assert_eq!((moto.live_instances().len(), moto.records().len()), (1, 2));
    project.destroy();
    assert_eq!((moto.live_instances().len(), moto.zones().len()), (0, 0));
}
