//! `etcd_backups`, on real members with real timers, age and MinIO.

use crate::support::minio::{ACCESS_KEY, Minio, SECRET_KEY};
use crate::support::*;

const FOLDER: &str = "/srv/it's $a folder";
const IN_FOLDER: &str = r#"directory = "/srv/it's $a folder""#;
const CD: &str = r#"cd "/srv/it's \$a folder""#;

fn configure(members: &[u8]) -> Etcd {
    let etcd = Etcd::configure(members);
    etcd.write("backups.tf", fs::read(checkout().join("tests/support/etcd/backups.hcl")).unwrap());
    etcd.write("backups.key", IDENTITY);
    etcd.write("setting.tf", "locals { backups = null }");
    etcd
}

fn schedule(etcd: &Etcd, arguments: &str) {
    etcd.write("setting.tf", format!("locals {{\nbackups = {{ recipients = [\"{RECIPIENT}\"], {arguments} }}\n}}"));
}

#[track_caller]
fn newest(etcd: &Etcd) -> Value {
    etcd.run(&["status", "-json"]).ok().json()["backups"][0]["newest"].clone()
}

#[track_caller]
fn files(etcd: &Etcd, node: &str) -> Vec<String> {
    etcd.on(node, &format!("{CD}; ls -A")).ok().stdout.lines().map(String::from).collect()
}

/// The backups that follow the present one, as `status` shows them.
#[track_caller]
fn next_ones(etcd: &Etcd, count: usize) -> Vec<Value> {
    let mut seen = vec![newest(etcd)];
    eventually("more backups are taken", || {
        seen.push(newest(etcd));
        seen.dedup();
        seen.len() > count
    });
    seen.split_off(1)
}

fn period(backup: &Value) -> i64 {
    backup["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() / 10
}

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run"]
fn nodes_share_the_work_go_on_without_one_and_prune_only_their_own() {
    let etcd = configure(&[1, 2, 3]);
    let minio = Minio::start(&etcd);
    let foreign = ["a/notes.txt", "a/test-00000000-20200101T000000Z.db.age"];
    foreign.iter().for_each(|key| drop(minio.call("s3", &format!("backups/{key}"), "-X PUT -d other").ok()));
    let s3 = Minio::setting(&format!(r#"prefix = "/a", region = "eu-north-1", {}"#, Minio::keys()));
    schedule(&etcd, &format!("keep = 2, {IN_FOLDER}, {s3}"));
    etcd.apply().never_says(SECRET_KEY).never_says(ACCESS_KEY);
    etcd.store_a_key(1);
    let own = || minio.objects().into_iter().filter(|key| !foreign.contains(&&**key)).collect::<Vec<_>>();

    // The apply took one, which the makers' own tools can open.
    let first = newest(&etcd)["name"].as_str().unwrap().to_owned();
    assert_eq!(own(), [format!("a/{first}")]);
    minio.call("s3", &format!("backups/a/{first}"), "-o first.age").ok();
    let etcdutl = cached_binary("etcdutl", ETCD);
    etcd.shell(&format!(
        "age -d -i backups.key first.age >db; '{}' snapshot restore db --data-dir data",
        etcdutl.display()
    ));
    etcd.assert_no_changes();

    let runs = || ["e1", "e2", "e3"].map(|node| etcd.on(node, "systemctl show -p InvocationID etcd").ok().stdout);
    let before = runs();
    schedule(&etcd, &format!(r#"every = "10s", keep = 2, {IN_FOLDER}, {s3}"#));
    etcd.apply();
    let taken = next_ones(&etcd, 2);
    assert!(period(&taken[0]) < period(&taken[1]) && taken[0]["node"] != taken[1]["node"], "{taken:#?}");
    eventually("the first is pruned", || own().len() == 2 && !own().contains(&format!("a/{first}")));
    for node in ["e1", "e2", "e3"] {
        let places = "/etc/systemd/system /opt/kprov/bin/etcd-backup* /etc/kubernetes/etcd-backup/settings";
        let seen = etcd.on(node, &format!("journalctl; grep -rh '' {places} 2>/dev/null || true")).ok();
        seen.says("Backup of etcd").never_says(SECRET_KEY).never_says(ACCESS_KEY);
    }
    assert_eq!(runs(), before);

    let down = taken[1]["node"].as_str().unwrap();
    etcd.machine(down).destroy().unwrap();
    assert_ne!(next_ones(&etcd, 1)[0]["node"], down);
    assert_eq!(etcd.run(&["status", "-json"]).ok().json()["backups"][0]["problem"], json!(null));

    let left: Vec<u8> = (1..=3).filter(|number| format!("e{number}") != down).collect();
    etcd.set("members", json!(left));
    etcd.write("setting.tf", "locals { backups = null }");
    etcd.apply();
    etcd.assert_never_restarted(&left);
    let kept: Vec<_> = left.iter().map(|number| files(&etcd, &format!("e{number}")).len()).collect();
    assert!(kept.iter().sum::<usize>() > 0 && kept.iter().all(|count| *count <= 3), "{kept:?}");
    let remains = "systemctl list-units --all --no-legend 'etcd-backup*'; find /etc/kubernetes /opt/kprov -type f";
    assert_eq!(etcd.on(&format!("e{}", left[0]), remains).ok().stdout, "");
    let objects = minio.objects();
    etcd.destroy();
    assert!(objects.len() >= 4 && foreign.iter().all(|key| objects.iter().any(|it| it == key)), "{objects:?}");
    assert_eq!(minio.objects(), objects);
}

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run"]
fn a_store_that_refuses_fails_the_apply_and_is_reported_later() {
    let etcd = configure(&[1]);
    let minio = Minio::start(&etcd);
    let with = |keys: &str| schedule(&etcd, &format!("keep = 1, {}", Minio::setting(keys)));
    let region = r#"region = "eu-north-1""#;
    with(&format!(r#"{region}, access_key = "{ACCESS_KEY}", secret_key = "not-the-secret""#));
    etcd.apply_fails().says("from e1: S3 answered 403 SignatureDoesNotMatch").never_says("not-the-secret");
    with(region);
    etcd.apply_fails().says("backup-keys").says("there are no keys for S3 in /root/.aws/credentials");

    // With no region, the store is asked for its own.
    with(&Minio::keys());
    etcd.apply();
    etcd.assert_healthy();
    let first = minio.objects();
    etcd.run(&["backups"]).ok().says(&first[0]).says("s3://backups/");

    etcd.on("e1", "ip route add unreachable 10.77.0.1 table 7; ip rule add dport 9000 table 7").ok();
    etcd.on("e1", "/opt/kprov/bin/etcd-backup run now").fails();
    etcd.assert_unhealthy("backups", "backups fail on e1: cannot reach https://10.77.0.1:9000");
    etcd.run(&["defragment", "-force", "-auto-approve"]).ok();
    minio.call("s3", &format!("backups/{}", first[0]), "-o first.age").ok();
    etcd.run(&["restore", "-force", "-auto-approve", "-identity=backups.key", "first.age"]).ok();
    etcd.assert_unhealthy("backups", "backups fail on e1");
    assert_eq!(minio.objects(), first);
    etcd.on("e1", "ip rule del dport 9000 table 7").ok();
    etcd.apply();
    etcd.assert_healthy();
    assert!(minio.objects().len() == 1 && minio.objects() != first);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_kill_or_a_full_disk_leaves_nothing_behind_and_prunes_nothing() {
    let etcd = configure(&[1]);
    schedule(&etcd, &format!("keep = 1, {IN_FOLDER}"));
    etcd.apply();
    etcd.store_a_key(1);
    let good = files(&etcd, "e1");
    assert_eq!(etcd.on("e1", &format!("{CD}; stat -c %a . *")).ok().stdout, "700\n600\n");
    let take = "/opt/kprov/bin/etcd-backup run now";
    let with_etcdctl = |instead: &str| {
        let wrapper =
            format!("#!/bin/bash\n[[ $* != *snapshot* ]] || {{ {instead}; exit; }}\nexec /opt/bin/real \"$@\"");
        let swap = "cd /opt/bin; [ -e real ] || mv etcdctl real";
        etcd.on("e1", &format!("{swap}; cat >etcdctl <<'END'\n{wrapper}\nEND\nchmod +x etcdctl")).ok();
    };

    with_etcdctl(r#"/opt/bin/real "$@" 3>&1 | head -c 10000 >&3"#);
    etcd.on("e1", take).fails().says("the snapshot is cut short or damaged");
    etcd.on("e1", "/opt/kprov/bin/etcd-backup run check").fails().says("the snapshot is cut short or damaged");
    assert_eq!(files(&etcd, "e1"), good);

    with_etcdctl(r#"/opt/bin/real "$@"; systemctl kill --signal=KILL etcd-backup@now.service"#);
    etcd.on("e1", take).fails().says("ended with signal KILL");
    assert_eq!(files(&etcd, "e1"), good);
    assert_eq!(etcd.on("e1", "find /run/etcd-backup* /var/lib/kprov/etcd-backup -size +1 -type f").stdout, "");
    etcd.on("e1", "mv /opt/bin/real /opt/bin/etcdctl").ok();

    etcd.on("e1", &format!("{CD}; mount -t tmpfs -o size=64k none \"$PWD\"")).ok();
    etcd.apply_fails().says(&format!("{FOLDER} has 0 MiB free"));
    etcd.on("e1", &format!("{CD}; folder=$PWD; cd /; umount \"$folder\"")).ok();
    let fstab = |line: &str| drop(etcd.on("e1", &format!("echo '{line}' >/etc/fstab; systemctl daemon-reload")).ok());
    fstab("none /srv tmpfs noauto 0 0");
    etcd.on("e1", take).fails().says("/srv is not mounted");
    fstab("");
    assert_eq!(files(&etcd, "e1"), good);
    etcd.apply();
    etcd.assert_healthy();
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_backup_that_a_wrong_clock_dated_is_never_the_newest() {
    let etcd = configure(&[1]);
    schedule(&etcd, &format!("keep = 2, {IN_FOLDER}"));
    etcd.apply();
    etcd.store_a_key(1);
    let first = files(&etcd, "e1").remove(0);
    let future = format!("{}-21000101T000000Z.db.age", first.rsplit_once('-').unwrap().0);
    etcd.on("e1", &format!("{CD}; cp {first} {future}")).ok();
    etcd.ctl(1, &format!("put /kprov/backups/last '4102444800 1 {future} e1'")).ok();
    assert_eq!(newest(&etcd)["name"], first);
    etcd.run(&["restore", "-force", "-identity=backups.key", "latest"]).fails().says("is dated in the future");
    etcd.on("e1", "/opt/kprov/bin/etcd-backup run now").ok();
    assert_eq!(files(&etcd, "e1"), [&first, newest(&etcd)["name"].as_str().unwrap(), &future]);
}

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run"]
fn retries_for_a_failing_bucket_crowd_nothing_out_of_the_folder() {
    let etcd = configure(&[1]);
    let _minio = Minio::start(&etcd);
    schedule(&etcd, &format!(r#"every = "24h", keep = 3, {IN_FOLDER}, {}"#, Minio::setting(&Minio::keys())));
    etcd.apply();
    etcd.store_a_key(1);
    etcd.on("e1", "ip route add unreachable 10.77.0.1 table 7; ip rule add dport 9000 table 7").ok();
    let first = files(&etcd, "e1").remove(0);
    let dated = |year: u16| format!("{}-{year}0101T000000Z.db.age", first.rsplit_once('-').unwrap().0);
    let [older, old, future] = [2020, 2021, 2100].map(dated);
    etcd.on("e1", &format!("{CD}; cp {first} {older}; cp {first} {old}; mv {first} {future}")).ok();
    etcd.ctl(1, &format!("put /kprov/backups/last '1609459200 1 {old} e2'")).ok();
    // Without its records, the node finds a backup due at once.
    let retry =
        "systemctl stop etcd-backup.timer; sleep 1; rm -f /run/kprov/etcd-backup/* /var/lib/kprov/etcd-backup/[lf]*";
    for _ in 0..3 {
        etcd.on("e1", &format!("{retry}; systemctl start etcd-backup@due")).fails();
    }
    let kept = files(&etcd, "e1");
    assert_eq!((kept.len(), &kept[0], &kept[1], &kept[3]), (4, &older, &old, &future));
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_full_etcd_is_still_backed_up_and_a_late_backup_is_reported() {
    let etcd = configure(&[1]);
    etcd.set("extra_flags", json!({ "e1": format!("--quota-backend-bytes={}", 2 << 20) }));
    schedule(&etcd, &format!(r#"every = "10s", {IN_FOLDER}"#));
    etcd.apply();
    etcd.store_a_key(1);
    etcd.write("filler", "x".repeat(100_000));
    eventually("etcd is full", || etcd.ctl(1, "put filler <filler").code != Some(0));
    eventually("a backup has the filler", || newest(&etcd)["bytes"].as_u64().unwrap() > 1 << 20);
    next_ones(&etcd, 1);

    // The records are made older, in place of waiting.
    etcd.on("e1", "systemctl stop etcd-backup.timer; sed -i 's/^[0-9]*/1700000000/' /var/lib/kprov/etcd-backup/last")
        .ok();
    etcd.ctl(1, "del /kprov/backups/last").ok();
    let late = ["the backup is late", "one is due every 10s", "e1: etcd-backup.timer is stopped"];
    etcd.drifts().says_all(late);
    etcd.run(&["status"]).ok().says_all(late).says("newest: test-").says("Something is wrong");
}

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run"]
fn a_backup_is_restored_from_a_folder_by_name_and_from_the_bucket_as_the_latest() {
    let etcd = configure(&[1]);
    let _minio = Minio::start(&etcd);
    schedule(&etcd, IN_FOLDER);
    etcd.apply();
    etcd.store_a_key(1);
    // More than one part of an upload, and than one piece of a download.
    etcd.write("filler", "x".repeat(1_400_000));
    (0..50).for_each(|number| drop(etcd.ctl(1, &format!("put filler{number} <filler")).ok()));
    etcd.on("e1", "/opt/kprov/bin/etcd-backup run now").ok();
    let name = newest(&etcd)["name"].as_str().unwrap().to_owned();
    etcd.ctl(1, "put key later").ok();
    etcd.on("e1", "/opt/kprov/bin/etcd-backup run now").ok();

    let restore = |what: &str| etcd.run(&["restore", "-auto-approve", "-force", "-identity", "backups.key", what]);
    restore("test-00000000-20200101T000000Z.db.age").fails().says("no file and no backup").says("kprov backups");
    restore(&name).ok().says(&format!("Fetched {name} from e1:{FOLDER}"));
    assert_eq!(etcd.ctl(1, "get key --print-value-only").ok().stdout, "kept\n");

    etcd.ctl(1, "put key in-the-bucket").ok();
    schedule(&etcd, &format!("{IN_FOLDER}, {}", Minio::setting(&format!(r#"prefix = "a b&c+é", {}"#, Minio::keys()))));
    etcd.apply();
    let latest = etcd.run(&["backups", "-json"]).ok().json()["backups"][0].clone();
    assert_eq!(latest["places"], json!(["s3://backups/a b&c+é/", format!("e1:{FOLDER}")]));
    assert!(latest["bytes"].as_u64().unwrap() > 64 << 20, "{latest}");
    etcd.machine("e1").destroy().unwrap();
    restore("latest").ok().says("from s3://backups/");
    assert_eq!(etcd.ctl(1, "get key --print-value-only").ok().stdout, "in-the-bucket\n");
    etcd.assert_healthy();
}

#[test]
#[ignore = "needs root, the lab image and MinIO; run tests/run"]
fn a_node_signs_with_its_instance_role() {
    let etcd = configure(&[1]);
    let minio = Minio::start(&etcd);
    etcd.apply();
    let session = minio.call("sts", "", "-d 'Action=AssumeRole&Version=2011-06-15'").ok().stdout;
    let field = |name: &str| session.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap();
    let [id, secret, token] = ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(field);
    let credentials = json!({ "AccessKeyId": id, "SecretAccessKey": secret, "Token": token });
    // A metadata service on the node's loopback, which like EC2's wants a session.
    let mock = format!(
        r#"cat >/root/metadata <<'END'
#!/bin/sh
request=$(sed -u '/^.$/q' | tr -d '\r\n')
case $request in
  'PUT /latest/api/token '*ttl-seconds*) printf 'HTTP/1.0 200 OK\r\n\r\nsession' ;;
  'GET /latest/meta-data/iam/security-credentials/ '*'token: session'*) printf 'HTTP/1.0 200 OK\r\n\r\nnode' ;;
  'GET /latest/meta-data/iam/security-credentials/node '*'token: session'*) printf 'HTTP/1.0 200 OK\r\n\r\n'; cat /root/role ;;
  *) printf 'HTTP/1.0 401 No\r\n\r\n' ;;
esac
END
chmod +x /root/metadata; echo '{credentials:#}' >/root/role
mkdir /etc/systemd/system/etcd-backup@.service.d
printf '[Service]\nEnvironment=AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1338\n' >/etc/systemd/system/etcd-backup@.service.d/mock.conf"#
    );
    etcd.on("e1", &mock).ok();
    schedule(&etcd, &Minio::setting("instance_role = true"));
    etcd.apply_fails().says("instance role gave no credentials").says("127.0.0.1");
    etcd.on("e1", "systemd-run socat TCP-LISTEN:1338,bind=127.0.0.1,fork,reuseaddr EXEC:/root/metadata").ok();
    etcd.apply().never_says(secret);
    assert_eq!(minio.objects(), [newest(&etcd)["name"].as_str().unwrap()]);
}
