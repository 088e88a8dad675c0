//! DNS records in a zone file, and what a plan refuses for any zone.

use crate::support::*;

const THEIRS: &str = "; kept by hand\n$TTL 1h\n@ SOA ns root ( 100 1 1 1 1 )\n  NS ns\nns A 10.9.0.1\n";

fn project(arguments: &str) -> Project {
    let zone = "resource \"dns_zone\" \"z\" {\nname = \"k.test\"\nfile = \"k.zone\"\n}";
    let body = arguments.replace("; ", "\n");
    let project = Project::new(&format!("{zone}\nresource \"dns_record\" \"r\" {{\nzone = dns_zone.z.id\n{body}\n}}"));
    project.write("k.zone", THEIRS);
    project
}

#[test]
fn records_share_a_file_with_other_peoples_lines() {
    let project = project(
        r#"count = 200; name = "n${count.index % 50}"; type = "A"; value = "10.0.0.${count.index}"; prune = true"#,
    );
    project.apply();
    assert_eq!(project.read("k.zone").matches(" 300 IN A 10.0.0.").count(), 200);
    project.assert_no_changes();

    project.edit("k.zone", "A 10.0.0.7\n", "A 10.6.6.6\n");
    project.drifts().says("dns_record.r[7]").says("10.6.6.6");
    project.apply().says("1 changed");
    assert!(!project.read("k.zone").contains("10.6.6.6"));

    project.destroy();
    let left = project.read("k.zone");
    let serial = left.split(['(', ')']).nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(serial.parse::<u32>().unwrap() >= 103);
    assert_eq!(left.replace(serial, "100"), THEIRS);
}

#[test]
fn thousands_of_records_share_a_few_rewrites_of_the_file() {
    for name in [r#""n${count.index}""#, r#""all"; prune = true"#] {
        let project = project(&format!(r#"count = 2000; name = {name}; type = "TXT"; value = count.index"#));
        // Each rewrite raises the serial by one.
        let rewrites = || project.read("k.zone").split(' ').find_map(|word| word.parse::<u32>().ok()).unwrap() - 100;
        project.apply();
        assert_eq!(project.read("k.zone").matches(" IN TXT ").count(), 2000);
        project.destroy();
        assert!(rewrites() < 100, "{} rewrites", rewrites());
    }
}

#[test]
fn a_record_that_conflicts_fails_alone() {
    let project = project(r#"count = 100; name = "n${count.index}"; type = "TXT"; value = "x""#);
    project.write("k.zone", format!("{THEIRS}n17 CNAME ns\nn80 CNAME ns\n"));
    project.apply_fails().says("cannot add n17.k.test").says("cannot add n80.k.test");
    assert_eq!(project.read("k.zone").matches(" IN TXT ").count(), 98);
}

#[test]
fn a_file_that_cannot_be_read_has_not_lost_its_records() {
    let project = project(r#"name = "a"; type = "A"; value = "10.0.0.1""#);
    project.apply();
    project.edit("k.zone", "1 )", "1");
    project.run(&["plan"]).says("line 3: a `(` is not closed").never_says("1 to add");
}

#[test]
fn a_record_that_is_damaged_in_state_does_not_hide_its_neighbours_drift() {
    let project = project(r#"count = 2; name = "n${count.index}"; type = "A"; value = "10.0.0.${count.index}""#);
    project.apply();
    project.edit("kprov.state", r#""value":"10.0.0.0""#, r#""value":null"#);
    project.edit("k.zone", "n1.k.test. 300 IN A 10.0.0.1\n", "");
    project.run(&["plan"]).says("could not read dns_record.r[0]").says("1 to add");
}

#[test]
fn records_that_contradict_each_other_fail_the_plan() {
    for (arguments, problem) in [
        (r#"name = ["a", "A.k.test."][count.index]; type = "A"; value = "10.0.0.1""#, "DNS record a.k.test A 10.0.0.1"),
        (r#"name = "a"; type = "TXT"; value = count.index; ttl = count.index"#, "is given the TTLs 0 and 1"),
        (r#"name = "a"; type = "TXT"; value = count.index; exclusive = true"#, "has an exclusive record"),
        (r#"name = "a"; type = ["CNAME", "TXT"][count.index]; value = "b""#, "has a CNAME"),
        (r#"name = "a.other."; type = "TXT"; value = count.index"#, "outside the zone"),
        (r#"name = "a"; type = "SRV"; value = "b.k.test""#, "PRIORITY WEIGHT PORT TARGET"),
    ] {
        project(&format!("count = 2; {arguments}")).plan_fails().says(problem);
    }
}

#[test]
fn a_new_record_prunes_only_the_values_that_the_plan_showed() {
    let project = project(r#"count = 2; name = "api"; type = "A"; value = "10.0.0.${count.index}"; prune = true"#);
    project.write("k.zone", format!("{THEIRS}api A 10.0.0.1\napi A 10.6.6.6\n"));
    let plan = project.run(&["plan", "-out=first.plan"]).ok();
    plan.says("removes \"10.6.6.6\", which no record owns, from api.k.test A").never_says("removes \"10.0.0.1\"");

    project.write("k.zone", project.read("k.zone") + "api A 10.7.7.7\n");
    project.run(&["apply", "first.plan"]).ok();
    let zone = project.read("k.zone");
    assert!(!zone.contains("10.6.6.6") && zone.contains("10.7.7.7") && zone.contains("10.0.0.1"), "{zone}");

    project.run(&["plan", "-out=second.plan"]).ok().says("removes \"10.7.7.7\"");
    project.write("k.zone", zone + "api 300 A 10.8.8.8\n");
    project.run(&["apply", "second.plan"]).ok();
    assert!(!project.read("k.zone").contains("10.7.7.7") && project.read("k.zone").contains("10.8.8.8"));
}

#[test]
fn a_plan_that_cannot_look_prunes_nothing_and_a_secret_set_stays_secret() {
    let project = project(r#"name = "t"; type = "TXT"; value = sensitive("new"); exclusive = true"#);
    project.write("k.zone", format!("{THEIRS}t TXT \"hunter2\"\n"));
    project.plan().says("removes a sensitive value").never_says("hunter2");
    project.try_apply(&["-refresh=false"]).ok();
    assert!(project.read("k.zone").contains("hunter2"));
    project.apply().says("removes a sensitive value").never_says("hunter2");
    assert!(!project.read("k.zone").contains("hunter2"));
}
