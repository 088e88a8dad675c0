//! The account that etcd runs under, on a host as it comes.

use crate::host_stock::{cluster, only, set};

const STEP: &[&str] = &["host_command.etcd_account"];

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn what_only_root_could_use_is_refused_before_etcd_restarts_and_the_account_goes_with_the_cluster() {
    let lab = cluster();
    only(&lab, "apply", STEP).ok();
    lab.on("one", "id -Gn etcd").ok().says("etcd");

    let unit =
        r"printf '[Service]\nExecStart=/bin/true\nEnvironment=ETCD_WAL_DIR=/mnt\n' >/etc/systemd/system/etcd.service";
    for (make, cause, undo) in [
        ("mkdir -p /var/lib/etcd/member; ln -s /mnt /var/lib/etcd/member/wal", "wal is a link", "rm -r /var/lib/etcd"),
        ("mkdir /root/data; ln -s /root/data /var/lib/etcd", "it may not enter /root", "rm /var/lib/etcd"),
        (&format!("{unit}; systemctl daemon-reload"), "a path in ETCD_WAL_DIR", "true"),
    ] {
        lab.on("one", make).ok();
        only(&lab, "apply", STEP).fails().says(cause).says("keep it as root with extra_flags");
        lab.on("one", undo).ok();
    }
    set(&lab, r#"extra_flags = { etcd = { data-dir = "/var/lib/etcd" } }"#);
    only(&lab, "apply", STEP).ok();

    only(&lab, "destroy", STEP).ok();
    lab.on("one", "! getent passwd etcd && ! getent group etcd").ok();
}
