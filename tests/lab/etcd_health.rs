//! An etcd that is up and of no use.

use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_full_frozen_or_hung_etcd_is_not_healthy() {
    let etcd = Etcd::configure(&[1]);
    etcd.set("extra_flags", json!({ "e1": format!("--quota-backend-bytes={}", 2 << 20) }));
    etcd.apply();
    etcd.store_a_key(1);
    etcd.assert_healthy();

    etcd.write("filler", "x".repeat(100_000));
    eventually("etcd is full", || etcd.ctl(1, "put filler <filler").code != Some(0));
    etcd.assert_unhealthy("etcd", "etcd has the NOSPACE alarm");
    etcd.apply().says("clears the NOSPACE alarm");
    etcd.ctl(1, "put filler <filler").ok();
    etcd.assert_healthy();

    etcd.on("e1", "systemctl kill --signal=STOP etcd").ok();
    etcd.assert_unhealthy("etcd", "frozen");
    etcd.apply().says("restarts etcd.service on e1.etcd.test");

    // To systemd it looks well. It answers nothing until it is restarted.
    let rule = "INPUT -p tcp --dport 2379 -j DROP";
    let hang = format!(
        "printf '[Service]\\nExecStopPost=-iptables -D {rule}\\n' >/etc/systemd/system/etcd.service.d/hang.conf
         systemctl daemon-reload; iptables -I {rule}"
    );
    etcd.on("e1", &hang).ok();
    etcd.change("  join     = etcd_join", "timeout = \"20s\"\njoin = etcd_join");
    etcd.apply().says("restarts etcd.service on e1.etcd.test, unless it answers again");
    etcd.assert_members(&[1]);
}
