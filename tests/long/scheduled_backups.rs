//! A whole cluster comes back from a backup that it took by itself.

use crate::day_two_writer::Writer;
use crate::support::minio::Minio;
use crate::support::*;

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run --long"]
fn a_cluster_is_restored_from_its_schedule_after_every_etcd_node_is_lost() {
    let backups =
        format!(r#"every = "15s", keep = 3, recipients = ["{RECIPIENT}"], {}"#, Minio::setting(&Minio::keys()));
    let settings = format!("network_cidr = \"10.77.0.0/24\"\netcd_backups = {{ {backups} }}");
    let nodes = [("cp1", STACKED), ("e2", ETCD_ONLY), ("e3", ETCD_ONLY), ("w1", WORKER)];
    let lab = Lab::cluster(Project::local_cluster("sched", &nodes, &settings).with("backups.key", IDENTITY));
    let _minio = Minio::start(&lab);
    lab.apply();
    lab.kubectl(&["create", "secret", "generic", "kept", "--from-literal=word=unspoken"]).ok();

    let writer = Writer::start(&lab);
    eventually("the client has written", || writer.count() > 100);
    let (written, then) = (writer.count(), jiff::Timestamp::now());
    eventually("the schedule takes another backup", || {
        let newest = &lab.run(&["backups", "-json"]).ok().json()["backups"][0];
        newest["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > then
    });
    lab.assert_healthy();

    ["cp1", "e2", "e3"].iter().for_each(|node| lab.machine(node).destroy().unwrap());
    writer.give_up_after(written);
    lab.apply_fails().says("kprov restore");
    lab.run(&["restore", "-auto-approve", "-identity", "backups.key", "latest"]).ok().says("from s3://backups/");

    writer.assert_nothing_lost(&lab);
    let word = lab.kubectl(&["get", "secret", "kept", "-o", "jsonpath={.data.word}"]).ok().stdout;
    assert_eq!(BASE64_STANDARD.decode(word).unwrap(), b"unspoken");
    lab.assert_ready(&["cp1", "w1"]);
    lab.assert_healthy();
}
