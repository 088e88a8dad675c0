//! The summary of a large cluster.

use crate::support::*;

#[test]
#[ignore = "takes a minute; run tests/run --long"]
fn a_first_plan_of_a_thousand_nodes_fits_200_lines_and_a_comment() {
    let project = Project::copy_of("tests/workloads/metal").env("TF_VAR_nodes", "1000");
    let erasure = "each of n0000 to n0999 will have /dev/sda erased";
    let run = project.run(&["plan", "-out=saved"]).ok().says(erasure);
    assert!(run.text().lines().count() <= 200, "{}", run.text());
    project.run(&["show", "-markdown", "saved"]).ok().says(erasure).never_says("did not fit");
}
