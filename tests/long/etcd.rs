//! etcd's membership rules, on real members with no Kubernetes above them.

use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_newcomer_that_cannot_start_leaves_one_member_serving() {
    let etcd = Etcd::found(&[1]);
    etcd.run(&["plan", r#"-replace=lab_machine.this["e1"]"#]).fails().says("e1 is the only member").says("add a node");

    etcd.set("members", json!([1, 2]));
    etcd.set("extra_flags", json!({ "e2": "--peer-key-file=/etc/etcd/ca.crt" }));
    etcd.plan_fails().says("error[key-mismatch]");
    etcd.set("waive_for_etcd", json!(["key-mismatch"]));
    etcd.apply_fails().says("the learner e2 never became a voter and was removed again").says("private key");
    assert_eq!(etcd.ids(1).into_keys().collect::<Vec<_>>(), ["e1"]);
    etcd.ctl(1, "put another write").ok();

    // The data moves to the other node in one apply.
    etcd.set("members", json!([2]));
    etcd.set("extra_flags", json!({}));
    etcd.apply().says("moving etcd's leadership away from e1");
    etcd.assert_members(&[2]);

    etcd.set("extra_flags", json!({ "e2": "--snapshot-count=500" }));
    etcd.apply().says("downtime: etcd test has one member");
    etcd.assert_members(&[2]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn members_join_and_leave_one_at_a_time_even_across_a_kill() {
    let etcd = Etcd::found(&[1]);
    etcd.set("members", json!([1, 2, 3]));
    etcd.apply().says("add e2: 2 of 2 up, quorum 2").says("add e3: 3 of 3 up, quorum 2");
    etcd.assert_members(&[1, 2, 3]);
    etcd.assert_never_restarted(&[1, 2, 3]);

    etcd.set("members", json!([1, 2, 3, 4, 5]));
    for moment in ["added e4 to etcd as learner", "waiting for etcd member e5"] {
        etcd.apply_until(moment).kill();
    }
    etcd.apply();
    etcd.assert_members(&[1, 2, 3, 4, 5]);

    etcd.set("members", json!([3, 4, 5]));
    etcd.apply().says("remove e1: 4 of 4 up, quorum 3").says("remove e2: 3 of 3 up, quorum 2");
    etcd.assert_members(&[3, 4, 5]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_dead_member_protects_the_others_until_it_is_replaced() {
    let etcd = Etcd::found(&[1, 2, 3]);
    etcd.assert_never_restarted(&[1, 2, 3]);
    let before = etcd.ids(1);

    etcd.set("extra_flags", json!({ "e1": "--snapshot-count=500" }));
    let invocation = || etcd.on("e1", "systemctl show -p InvocationID etcd").ok().stdout;
    let running = invocation();
    etcd.machine("e3").stop().unwrap();
    etcd.wait_for_quorum(1);
    etcd.wait_for_quorum(2);
    let run = etcd.apply_fails().says("restarting e1 would lose quorum");
    run.says("1 of 3 voters up (down: e1, e3), quorum is 3/2+1 = 2");
    assert_eq!(invocation(), running);
    etcd.set("extra_flags", json!({}));
    etcd.set("members", json!([2, 3]));
    etcd.plan_fails().says("removing e1 would lose quorum");

    etcd.set("members", json!([1, 2, 3]));
    etcd.try_apply(&[r#"-replace=lab_machine.this["e3"]"#]).ok().says("remove e3: 2 of 2 up, quorum 2; add e3");
    etcd.assert_members(&[1, 2, 3]);
    let after = etcd.ids(1);
    assert!(after["e1"] == before["e1"] && after["e3"] != before["e3"]);

    // A machine that vanishes is simply taken out of the configuration.
    etcd.machine("e1").destroy().unwrap();
    etcd.wait_for_quorum(2);
    etcd.wait_for_quorum(3);
    etcd.set("members", json!([2, 3]));
    etcd.apply();
    etcd.assert_members(&[2, 3]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn members_changed_by_hand_are_found_and_repaired() {
    let etcd = Etcd::found(&[1, 2, 3]);
    let by_hand = |arguments: &str| eventually(arguments, || etcd.ctl(1, arguments).code == Some(0));

    by_hand(&format!("member remove {}", etcd.ids(1)["e2"]));
    etcd.wait_for_quorum(1);
    etcd.drifts().says(r#"etcd_member.this["e2"]"#);
    etcd.apply();
    etcd.assert_members(&[1, 2, 3]);
    etcd.on("e2", "test -d /var/lib/etcd/retired-*/member/wal").ok();

    // A founder's settings still say `new`, yet without its data it does not start.
    let stale = etcd.ids(1)["e3"].clone();
    etcd.on("e3", "systemctl stop etcd; rm -rf /var/lib/etcd; ! systemctl start etcd; test ! -e /var/lib/etcd").ok();
    etcd.wait_for_quorum(1);
    etcd.apply();
    etcd.assert_members(&[1, 2, 3]);
    assert_ne!(etcd.ids(1)["e3"], stale);

    by_hand("member add stranger --peer-urls https://10.77.0.19:2380");
    etcd.drifts().says("members that are not configured").says("https://10.77.0.19:2380");
    etcd.apply().says("from etcd, a member that state does not know");
    etcd.assert_members(&[1, 2, 3]);

    // With quorum lost, the restarts that may mend it are not held back, unless it has returned since the plan.
    let two = |verb: &str| ["e1", "e2"].map(|member| etcd.on(member, &format!("systemctl {verb} etcd")).ok());
    two("stop");
    let flags = json!({ "e1": "--snapshot-count=500", "e2": "--snapshot-count=500", "e3": "--snapshot-count=500" });
    etcd.set("extra_flags", flags);
    etcd.run(&["plan", "-out=saved"]).ok();
    two("start");
    [1, 2, 3].into_iter().for_each(|member| etcd.wait_for_quorum(member));
    etcd.run(&["apply", "saved"]).fails().says("are serving; plan again");
    two("stop");
    etcd.run(&["plan", "-out=saved"]).ok();
    etcd.run(&["apply", "saved"]).ok();
    etcd.assert_members(&[1, 2, 3]);

    etcd.set("rollout", json!(false));
    etcd.set("extra_flags", json!({}));
    etcd.plan_fails().says("restarting e1, e2, e3 would lose quorum").says("rollout");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_founding_carries_on_and_then_only_a_restore_founds_again() {
    let etcd = Etcd::configure(&[1, 2, 3]);
    etcd.set("extra_flags", json!({ "e2": "--no-such-flag", "e3": "--no-such-flag" }));
    etcd.apply_until("waiting for etcd member e1").kill();
    etcd.set("extra_flags", json!({}));
    etcd.apply();
    etcd.store_a_key(1);
    etcd.assert_members(&[1, 2, 3]);

    let with_key = |arguments: &[&str]| -> Run {
        etcd.command(arguments).env("KPROV_STATE_PASSPHRASE", "correct horse").output().unwrap().into()
    };
    let revision = || etcd.ctl(1, "get key -w json").ok().json()["header"]["revision"].as_u64().unwrap();
    etcd.run(&["backup", "cluster.age"]).fails().says("KPROV_STATE_PASSPHRASE");
    with_key(&["backup", "cluster.age"]).ok();
    assert!(fs::read(etcd.path("cluster.age")).unwrap().starts_with(b"age-encryption.org/"));
    etcd.ctl(1, "put key after-the-backup").ok();
    let last = revision();
    with_key(&["restore", "-auto-approve", "cluster.age"]).fails().says("has quorum").says("-force");

    // A restore that was saved during an outage is refused once that is over.
    let two = |verb: &str| ["e1", "e2"].map(|member| etcd.on(member, &format!("systemctl {verb} etcd")).ok());
    two("stop");
    with_key(&["restore", "-out=outage", "cluster.age"]).ok().says("puts the backup in place of etcd's data on e1");
    two("start");
    [1, 2, 3].into_iter().for_each(|member| etcd.wait_for_quorum(member));
    with_key(&["apply", "outage"]).fails().says("has quorum");
    assert_eq!(etcd.ctl(3, "get key --print-value-only").ok().stdout, "after-the-backup\n");

    etcd.machines().iter().for_each(|machine| machine.destroy().unwrap());
    etcd.apply_fails().says("kprov restore");
    etcd.try_apply(&["-refresh-only"]).ok();
    etcd.apply_fails().says("kprov restore");

    // The state is lost too.
    sh(&format!("cd '{}'; rm -r kprov.state*", etcd.dir().display())).ok();
    with_key(&["restore", "-auto-approve", "cluster.age"]).ok();
    with_key(&["plan", "-detailed-exitcode"]).ok();
    assert_eq!(etcd.ids(1).len(), 3);
    assert_eq!(etcd.ctl(3, "get key --print-value-only").ok().stdout, "kept\n");
    assert!(revision() > last);
    etcd.ctl(1, &format!("get key --rev {last}")).fails().says("compacted");
}
