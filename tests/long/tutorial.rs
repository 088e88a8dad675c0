//! The tutorial works as it is printed.

use crate::page::Reader;
use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn it_leads_from_an_empty_directory_to_an_upgraded_cluster_and_back() {
    let lab = &Lab::cluster(Project::new(""));
    lab.remove("main.tf");
    let mut reader = Reader::new(lab);
    reader.install(&cached_binary("kubectl", KUBERNETES));
    reader.follows("tutorial.md");
    assert!(lab.machines().is_empty());
    reader.agrees();
}
