//! A backup that the released kprov made, of a cluster whose machines and state are both gone.

use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn its_backup_restores_onto_new_machines() {
    let lab = Lab::cluster(Project::released("local").env("KPROV_STATE_IDENTITY", IDENTITY));
    symlink(cache_dir().join("bin"), lab.path("programs")).unwrap();
    lab.remove("kprov.state");

    lab.run(&["restore", "-auto-approve", "backup.tar.age"]).ok();
    lab.assert_ready(&["cp1", "w1"]);
    assert_eq!(lab.kubectl(&["get", "secret", "kept", "-o", "jsonpath={.data.a}"]).ok().stdout, "Yg==");
    lab.assert_no_changes();
}
