//! Large, fragmented and full databases, and their backups, on real members with no Kubernetes above them.

use crate::support::*;

const MIB: u64 = 1 << 20;

fn status(etcd: &Etcd, member: u8) -> Value {
    etcd.ctl(member, "endpoint status -w json").ok().json()[0]["Status"].clone()
}

fn size(etcd: &Etcd, member: u8) -> u64 {
    status(etcd, member)["dbSize"].as_u64().unwrap()
}

fn leader(etcd: &Etcd) -> u8 {
    let leads = |status: Value| status["leader"] == status["header"]["member_id"];
    (1..=3).find(|member| leads(status(etcd, *member))).unwrap()
}

/// Writes a mebibyte to each key, and says whether etcd took them all.
fn fill(etcd: &Etcd, keys: impl IntoIterator<Item = String>) -> bool {
    etcd.write("filler", "x".repeat(MIB as usize));
    keys.into_iter().all(|key| etcd.ctl(1, &format!("put {key} <filler")).code == Some(0))
}

fn numbered(count: u32) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("filler/{number}"))
}

/// Writes to each member in turn for as long as kprov runs, and also gives the keys that were acknowledged.
fn writing(etcd: &Etcd, arguments: &[&str]) -> (Run, Vec<String>) {
    let mut running = etcd.spawn(arguments);
    let keys = (1..=3).cycle().zip((0..).map(|number| format!("writes/{number}"))).take_while(|_| !running.has_ended());
    let keys = keys.filter(|(member, key)| etcd.ctl(*member, &format!("put {key} x")).code == Some(0));
    let acknowledged = keys.map(|(_, key)| key).collect();
    (running.wait(), acknowledged)
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn members_are_defragmented_in_turn_while_a_client_writes() {
    let etcd = Etcd::found(&[1, 2, 3]);
    etcd.run(&["defragment"]).ok().says("No etcd member has enough free space");
    assert!(fill(&etcd, numbered(80)));
    etcd.ctl(1, "del --prefix filler/").ok();
    etcd.ctl(1, "put key kept").ok();
    etcd.ctl(1, &format!("compact --physical {}", status(&etcd, 1)["header"]["revision"])).ok();
    // Pages count as free only after a later commit.
    eventually("the pages are free", || {
        etcd.ctl(1, "put key kept").ok();
        (1..=3).all(|member| status(&etcd, member)["dbSizeInUse"].as_u64().unwrap() < MIB)
    });
    etcd.assert_no_changes();
    etcd.assert_healthy();
    for command in ["status", "doctor"] {
        etcd.run(&[command]).ok().says("`kprov defragment` gives that back");
    }

    etcd.change("  cluster = etcd_cluster.this.id\n}", "  cluster = etcd_cluster.this.id\n  timeout = \"15s\"\n}")
        .apply();
    let plan = etcd.run(&["defragment", "-out=saved"]).ok();
    plan.says_all((1..=3).map(|member| format!("defragments e{member} to give back")));
    etcd.on("e3", "systemctl stop etcd").ok();
    etcd.wait_for_quorum(1);
    etcd.run(&["defragment", "-auto-approve"]).fails().says("cannot spare a member").says("e3 is not healthy");
    etcd.run(&["apply", "saved"]).fails().says("e3 is not healthy");
    assert!([1, 2].iter().all(|member| size(&etcd, *member) > 80 * MIB));
    etcd.on("e3", "systemctl start etcd").ok();
    etcd.wait_for_quorum(3);

    // By name, the leader would be first.
    if leader(&etcd) != 1 {
        etcd.ctl(leader(&etcd), &format!("move-leader {}", etcd.ids(1)["e1"])).ok();
    }
    etcd.run(&["defragment", "-out=saved"]).ok();
    let (run, acknowledged) = writing(&etcd, &["apply", "saved"]);
    let said = run.ok().text();
    let steps = ["defragmented e2", "defragmenting e3", "defragmented e3", "away from e1", "defragmenting e1"];
    let places = steps.map(|step| said.find(step).unwrap_or_else(|| panic!("{step:?} is not in {said}")));
    assert!(places.is_sorted(), "{said}");
    assert!(acknowledged.len() >= 3, "{acknowledged:?}");
    for member in 1..=3 {
        let stored = etcd.ctl(member, "get --prefix --keys-only writes/").ok().stdout;
        assert!(acknowledged.iter().all(|key| stored.lines().any(|line| line == key)), "e{member} lost a write");
        assert!(size(&etcd, member) < 8 * MIB);
    }
    assert_ne!(leader(&etcd), 1);
    etcd.assert_never_restarted(&[1, 2, 3]);
    etcd.assert_members(&[1, 2, 3]);
    etcd.run(&["defragment"]).ok().says("No etcd member has enough free space");
    etcd.run(&["defragment", "-force", "-auto-approve"]).ok().says("defragmented e3");
    etcd.assert_no_changes();
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_full_etcd_takes_writes_again_after_an_apply_or_a_restore() {
    let etcd = Etcd::configure(&[1, 2, 3]);
    let set_quota = |bytes: u64| {
        let flag = format!("--quota-backend-bytes={bytes}");
        etcd.set("extra_flags", json!({ "e1": flag, "e2": flag, "e3": flag }));
    };
    set_quota(12 * MIB);
    etcd.apply();
    etcd.store_a_key(1);

    assert!(!fill(&etcd, std::iter::repeat_n("history".to_owned(), 64)));
    etcd.assert_unhealthy("etcd", "etcd has the NOSPACE alarm");
    etcd.run(&["status"]).ok().says("run `kprov apply`, which compacts");
    etcd.ctl(1, "snapshot save full.db").ok();
    etcd.summary().says("compacts etcd's history and defragments each member");
    etcd.apply().says_all((1..=3).map(|member| format!("defragmented e{member}")));
    etcd.ctl(2, "put another write").ok();
    etcd.assert_never_restarted(&[1, 2, 3]);
    etcd.assert_members(&[1, 2, 3]);

    etcd.run(&["restore", "-force", "-auto-approve", "full.db"]).ok();
    etcd.ctl(2, "put another write").ok();
    etcd.assert_members(&[1, 2, 3]);

    // Large values leave much slack, which defragmenting would give back, so smaller ones take it up.
    let take = |size: usize, keys: &mut dyn Iterator<Item = String>| {
        etcd.write("filler", "x".repeat(size));
        keys.take_while(|key| etcd.ctl(1, &format!("put {key} <filler")).code == Some(0)).count()
    };
    take(100_000, &mut numbered(70));
    assert!(take(20_000, &mut numbered(600).skip(70)) < 530);
    let refusal = etcd.apply_fails().says("its live data is too large").says("of its 12.0 MiB").text();
    assert_eq!((1..=3).filter(|member| refusal.contains(&format!("defragmented e{member}"))).count(), 1, "{refusal}");
    let (_, advised) = refusal.split_once("quota-backend-bytes = ").unwrap();
    set_quota(advised.split(' ').next().unwrap().parse().unwrap());
    etcd.apply().never_says("defragmenting");
    etcd.ctl(3, "put another write").ok();
    etcd.assert_members(&[1, 2, 3]);
    etcd.assert_healthy();
}

#[test]
#[ignore = "needs root, age and the lab image; run tests/run --long"]
fn an_encrypted_snapshot_restores_after_every_member_is_lost() {
    let etcd = Etcd::found(&[1, 2, 3]);
    etcd.ctl(1, "snapshot save plain.db").ok();
    etcd.write("my.key", IDENTITY);
    let encrypt = "age -r $(age-keygen -y my.key) -o hourly.db.age plain.db; rm plain.db";
    sh(&format!("cd '{}'; {encrypt}", etcd.dir().display())).ok();
    etcd.ctl(1, "put key after-the-backup").ok();

    // The same configuration, with its own keys.
    let other = Project::new(&(self_signed_ca("ECDSA", "1000", "etcd") + ETCD_WITHOUT_MEMBERS));
    other.apply();
    let [key, backup] = ["my.key", "hourly.db.age"].map(|name| etcd.path(name).display().to_string());
    other.run(&["restore", "-auto-approve", "-identity", &key, &backup]).fails().says("a backup of another cluster");

    etcd.machines().iter().for_each(|machine| machine.destroy().unwrap());
    etcd.run(&["restore", "-out=saved", "-identity=my.key", "hourly.db.age"]).ok();
    etcd.remove("hourly.db.age");
    etcd.run(&["apply", "saved"]).ok();
    etcd.assert_members(&[1, 2, 3]);
    assert!(!etcd.read("kprov.state").contains("kprov-encrypted"), "the backup's identity encrypted the state");
    for member in ["e1", "e2", "e3"] {
        assert_eq!(etcd.on(member, "ls /var/lib/etcd").ok().stdout, "member\n");
    }
}

#[test]
#[ignore = "needs root, GNU time and the lab image; run tests/run --long"]
fn memory_does_not_grow_with_the_database() {
    const GROWTH: u32 = 96;
    let etcd = Etcd::found(&[1]);
    // A process that this one started itself would inherit its peak.
    let peak = |arguments: &[&str]| -> u64 {
        let kprov = etcd.command(arguments);
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["--output=peak", "--format=%M"]).arg(kprov.get_program()).args(arguments).current_dir(etcd.dir());
        timed.envs(kprov.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Run::from(timed.env("KPROV_STATE_IDENTITY", IDENTITY).output().unwrap()).ok();
        etcd.read("peak").trim().parse::<u64>().unwrap() / 1024
    };
    let peaks = |backup: &str| {
        let commands: [&[&str]; 4] = [
            &["backup", backup],
            &["state", "push", "-force", backup],
            &["restore", "-force", "-out=saved", backup],
            &["apply", "saved"],
        ];
        commands.map(|arguments| (arguments[0].to_owned(), peak(arguments)))
    };
    let small = peaks("small.tar.age");
    assert!(fill(&etcd, numbered(GROWTH)));
    let large = peaks("large.tar.age");
    eprintln!("MiB with an empty etcd: {small:?}; with {GROWTH} MiB in it: {large:?}");
    for ((command, small), (_, large)) in small.into_iter().zip(large) {
        assert!(large < small + u64::from(GROWTH) / 3, "{command} grew from {small} to {large} MiB");
    }
    assert_eq!(etcd.ctl(1, "get --prefix --keys-only filler/").ok().stdout.matches("filler/").count(), GROWTH as usize);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_backup_that_does_not_finish_leaves_no_file() {
    let etcd = Etcd::found(&[1]);
    assert!(fill(&etcd, numbered(96)));
    let start = || {
        let running = etcd.command(&["backup", "out/b.age"]).env("KPROV_STATE_IDENTITY", IDENTITY).spawn().unwrap();
        let written = || {
            let io = fs::read_to_string(format!("/proc/{}/io", running.id())).unwrap();
            io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok()).unwrap()
        };
        let begun = Instant::now();
        while written() < 4 * MIB {
            assert!(begun.elapsed() < Duration::from_secs(60), "the backup never began");
            std::thread::sleep(Duration::from_millis(2));
        }
        sh(&format!("kill -STOP {}", running.id())).ok();
        running
    };
    let left = || fs::read_dir(etcd.path("out")).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>();

    let mut killed = start();
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(left().is_empty(), "{:?}", left());

    let cut_off = start();
    etcd.on("e1", "systemctl kill --signal=KILL etcd").ok();
    sh(&format!("kill -CONT {}", cut_off.id())).ok();
    Run::from(cut_off.wait_with_output().unwrap()).fails().says("nothing was written");
    assert!(left().is_empty(), "{:?}", left());
}
