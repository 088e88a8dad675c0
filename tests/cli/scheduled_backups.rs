//! What plans say of `etcd_backups`.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const SECRET_KEY: &str = "wJalrXUtnFEMI/K7MDENG";

fn with(arguments: &str) -> Project {
    let settings = format!("etcd_backups = {{ {arguments} }}");
    cluster(NODES, &settings).with("bin/age", "age").with("bin/age-keygen", "age-keygen")
}

fn to_us(arguments: &str) -> Project {
    with(&format!(r#"recipients = ["{RECIPIENT}"], {arguments}"#))
}

#[test]
fn only_the_nodes_of_etcd_get_a_timer_and_no_plan_shows_the_keys() {
    let s3 = format!(r#"s3 = {{ bucket = "backups", access_key = "AKIAIOSFODNN7", secret_key = "{SECRET_KEY}" }}"#);
    let project = to_us(&format!(r#"every = "1h30m", {s3}"#));
    for plan in [project.summary(), project.run(&["plan", "-json"]).ok()] {
        plan.never_says(SECRET_KEY).never_says("AKIAIOSFODNN7").never_says("backup-keys");
    }
    let plan = project.plan().never_says(SECRET_KEY).says_all([r#"backup_timer["cp1"]"#, "5400s", "cp1/age-keygen"]);
    plan.never_says(r#"backup_timer["w1"]"#).never_says("w1/age");
    cluster(NODES, "").plan().never_says("etcd-backup");
}

#[test]
fn a_bucket_with_no_keys_is_planned_with_a_warning() {
    to_us(r#"every = "1h", keep = 48, s3 = { bucket = "backups" }"#).plan().says("backup-keys").says("main.tf");
    to_us(r#"s3 = { bucket = "backups", instance_role = true }"#).plan().never_says("backup-keys");
}

#[test]
fn secret_and_unknown_settings_can_be_planned() {
    let project = to_us(
        r#"s3 = { bucket = sensitive("unlisted-bucket"), access_key = "id-1", secret_key = random_password.key.result }"#,
    );
    project.write("key.tf", r#"resource "random_password" "key" { length = 20 }"#);
    project.plan().never_says("unlisted-bucket");
    project.edit("main.tf", r#""id-1""#, "random_password.key.result");
    project.plan();
}

#[test]
fn bad_settings_fail_the_plan_at_their_line() {
    let folder = r#"directory = "/var/lib/etcd-backups""#;
    to_us(folder).plan();
    let s3 = |more: &str| format!(r#"s3 = {{ bucket = "backups", {more} }}"#);
    for (arguments, remedy) in [
        (String::new(), "needs a place"),
        (format!(r#"{folder}, every = "hourly""#), "must be a duration"),
        (format!(r#"{folder}, every = "0s""#), "must be a duration"),
        (format!(r#"{folder}, every = "31d""#), "must be a duration"),
        (format!("{folder}, keep = 0"), "whole number from 1"),
        (format!("{folder}, keep = 1.5"), "whole number from 1"),
        (format!("{folder}, kep = 2"), "kep"),
        (r#"directory = "backups""#.into(), "absolute path"),
        (r#"directory = "/var/lib/x/../etcd""#.into(), "absolute path"),
        (r#"directory = "/var/lib/etcd/backups""#.into(), "inside etcd's data"),
        (r#"s3 = { bucket = "s3://backups/prod" }"#.into(), "goes in `prefix`"),
        (s3(r#"prefix = "../a""#), "plain path"),
        (s3(r#"endpoint = "minio:9000""#), "http or https URL"),
        (s3(r#"access_key = "id""#), "go together"),
        (s3(r#"access_key = "id", secret_key = "key", instance_role = true"#), "Leave one out"),
        (s3(r#"ca_cert_pem = "ca.pem""#), "cannot read s3.ca_cert_pem"),
    ] {
        to_us(&arguments).plan_fails().says(remedy).says("main.tf:14");
    }
}

#[test]
fn a_bad_recipient_is_refused_and_a_secret_key_is_not_echoed() {
    let plan = |recipients: &str| with(&format!(r#"directory = "/srv/b", recipients = [{recipients}]"#)).plan_fails();
    plan("").says("at least one age public key");
    plan(&format!("{IDENTITY:?}")).says("holds a secret key").says("main.tf:14").never_says(&IDENTITY[16..30]);
    let mistyped = RECIPIENT.replace("m4vd", "m4dv");
    plan(&format!("{RECIPIENT:?}, {mistyped:?}")).says("recipient 2 of the backups is not").says("main.tf:14");

    let saved = with(r#"directory = "/srv/b", recipients = [file("public.txt")]"#);
    saved.with("public.txt", format!("\u{feff}{RECIPIENT}\r\n")).plan();
}

#[test]
fn with_no_schedule_there_is_nothing_to_list_or_restore() {
    let project = Project::applied(r#"resource "terraform_data" "one" {}"#);
    project.run(&["backups"]).fails().says("the state has no scheduled backups");
    project.run(&["restore", "latest"]).fails().says("the state has no scheduled backups");
}

#[test]
fn age_comes_out_of_its_archive_and_the_default_must_have_the_built_in_checksum() {
    let project = Project::new("").env("KPROV_CACHE_DIR", "cache").env("NO_PROXY", "*");
    project.shell(
        "mkdir age; printf one >age/age; printf two >age/age-keygen
         for version in 1.2.1 9.0.0; do
           dir=mirror/github.com/FiloSottile/age/releases/download/v$version file=age-v$version-linux-arm64.tar.gz
           mkdir -p $dir; tar czf $dir/$file age; sha256sum $dir/$file >$dir/$file.sha256
         done",
    );
    let main_tf = r#"
        data "release_binary" "all" {
          for_each = toset(["age", "age-keygen"])
          name     = each.key
          version  = "9.0.0"
          arch     = "arm64"
          mirror   = "URL"
        }
        output "contents" { value = join(" ", [for found in data.release_binary.all : file(found.path)]) }
    "#;
    project.write("main.tf", main_tf.replace("URL", &serve_mirror(&project).0));
    project.apply();
    assert_eq!(project.output("contents"), "one two");
    project.change("9.0.0", "1.2.1").plan_fails().says("its published one is 57fd79a7ece5");
}
