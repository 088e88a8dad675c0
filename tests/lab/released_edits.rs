//! Edits in the first plan that today's kprov makes of the released one's clusters. The plans trust the state.

use crate::released::cluster;
use crate::support::*;

const MACHINES: [&str; 4] = ["metal_machine", "matchbox_install", "vsphere_virtual_machine", "aws_instance"];
const NEW_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAnother";
const PLAN: [&str; 4] = ["plan", "-full", "-refresh=false", "-out=edit.plan"];

/// Plans with one edit to a file, and undoes it.
#[track_caller]
fn plan_with(project: &Project, file: &str, from: &str, to: &str) -> Run {
    let before = project.read(file);
    project.edit(file, from, to);
    let run = project.run(&PLAN);
    project.write(file, before);
    run
}

#[track_caller]
fn plan_adding(project: &Project, argument: &str) -> Run {
    plan_with(project, "main.tf", "  kubernetes_version", &format!("{argument}\n  kubernetes_version"))
}

/// The machines that the last saved plan deletes, replaced ones included, as `TYPE.NAME[KEY]`.
#[track_caller]
fn lost(project: &Project) -> Vec<String> {
    let plan = project.run(&["show", "-json", "edit.plan"]).ok().json();
    let is_lost = |change: &&Value| {
        MACHINES.contains(&change["type"].as_str().unwrap())
            && change["change"]["actions"].to_string().contains("delete")
    };
    let changes = plan["resource_changes"].as_array().unwrap().iter().filter(is_lost);
    let mut lost: Vec<_> =
        changes.map(|change| change["address"].as_str().unwrap().replace("module.cluster.", "")).collect();
    lost.sort();
    lost
}

#[track_caller]
fn assert_untouched(project: &Project, plan: Run) -> Run {
    let plan = plan.ok().never_says("reboots ").never_says("stops and starts").never_says("since it was installed");
    assert_eq!(lost(project), [""; 0]);
    plan
}

/// The same project under a kprov that writes every machine another Ignition config.
fn with_other_ignition(project: Project) -> Project {
    let project = project.with_a_later_release();
    project.edit("later-release/parts/flatcar/main.tf", "REBOOT_STRATEGY=off", "REBOOT_STRATEGY=off\\nGROUP=stable");
    project
}

/// Another key, more keys and none, with today's Ignition and with a later one.
fn assert_keys_replace_nothing(project: Project) -> Project {
    let check = |project: &Project| {
        if !project.read("main.tf").contains("ssh_authorized_keys") {
            let run = assert_untouched(project, plan_adding(project, &format!("ssh_authorized_keys = [{NEW_KEY:?}]")));
            run.says(NEW_KEY);
            return;
        }
        for keys in [format!("[{NEW_KEY:?}] #"), format!("[{NEW_KEY:?}, "), "[] #".into()] {
            let plan =
                plan_with(project, "main.tf", "ssh_authorized_keys = [", &format!("ssh_authorized_keys = {keys}"));
            assert_untouched(project, plan).says("host_command.keys[\"cp1\"]");
        }
    };
    check(&project);
    let project = with_other_ignition(project);
    check(&project);
    project
}

#[test]
#[ignore = "needs root; run tests/run"]
fn metal_is_reinstalled_only_for_another_disk_or_machine() {
    let (_network, project) = (isolate(), assert_keys_replace_nothing(cluster("metal")));
    let nodes = |from, to| plan_with(&project, "nodes.auto.tfvars", from, to);
    assert_untouched(&project, nodes("\"/dev/sda\"", "null")).says("only-if-empty");

    for plan in [
        plan_with(&project, "main.tf", "hello", "bye"),
        nodes("[\"worker\"]", "[\"worker\"],\"fqdn\":\"x.metal.test\""),
    ] {
        plan.ok().says("10.78.0.21 has changed since it was installed");
    }
    assert_eq!(lost(&project), [""; 0]);

    nodes("\"/dev/sda\",\"mac\":\"52-", "\"/dev/sdb\",\"mac\":\"52-").ok().says("w1 will have /dev/sdb erased");
    assert_eq!(lost(&project), ["matchbox_install.node[\"w1\"]", "metal_machine.node[\"w1\"]"]);
    nodes("\"w1\"", "\"w2\"").fails().says("The mac of w2 still belongs to w1");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_names_that_a_cluster_runs_on_are_not_deleted() {
    let (_network, project) = (isolate(), cluster("metal"));
    let dns = |value: &str| plan_with(&project, "main.tf", "var.dns", value);
    for (name, plan) in [
        ("dns", dns("null")),
        ("dns", dns(r#"{ file = "metal.zone" }"#)),
        ("dns.zone", dns(r#"merge(var.dns, { zone = "test" })"#)),
        ("api_load_balancer", plan_adding(&project, "api_load_balancer = true")),
    ] {
        plan.fails().says(&format!("-waive=fixed-setting:rack/{name},"));
    }
    dns(r#"merge(var.dns, { server = "10.78.0.2", ttl = 60, zone = "Metal.test." })"#).ok().says("0 to destroy");
    let waived = "\"fixed-setting:rack/api_load_balancer\"]\napi_load_balancer = true";
    plan_with(&project, "main.tf", "\"host-cpus\"]", waived).ok().says("1 to destroy");

    project.run(&["state", "rm", "module.cluster.module.dns"]).ok();
    dns("null").ok().never_says("dns_record.node");
    dns(r#"{ file = "metal.zone" }"#).ok().says("0 to destroy");
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn nor_are_names_in_route53() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = cluster("hosts").on_moto();
    let dns = "dns = { route53_zone_id = aws_route53_zone.it.id }";
    project.write("zone.tf", r#"resource "aws_route53_zone" "it" { name = "site.test" }"#);
    project.change("  kubernetes_version", &format!("{dns}\n  kubernetes_version"));
    project.try_apply(&["-refresh=false", "-target=module.cluster.module.route53"]).ok();
    project.run(&PLAN).ok();
    for (name, plan) in [
        ("dns", plan_with(&project, "main.tf", dns, "")),
        ("dns", plan_with(&project, "main.tf", "aws_route53_zone.it.id", "\"Z1\"")),
        ("api_load_balancer", plan_adding(&project, "api_load_balancer = true")),
    ] {
        plan.fails().says(&format!("-waive=fixed-setting:old/{name},"));
    }
    project.run(&["state", "rm", "module.cluster.module.route53"]).ok();
    plan_with(&project, "main.tf", dns, "").ok().never_says("aws_route53_value");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn metal_is_not_reinstalled_from_a_release_that_the_boot_server_lacks() {
    let _network = isolate();
    sh("ip address add 10.78.0.1/32 dev lo").ok();
    let (project, mirror) = (cluster("metal").env("NO_PROXY", "*"), FlatcarMirror::start());
    let server = mirror.boot_server(&project, &["-address", "10.78.0.1:8080"]);
    let reinstall = || project.run(&["plan", r#"-replace=module.cluster.metal_machine.node["w1"]"#]);
    eventually("the server has tried", || server.process.printed().contains("cannot fetch"));
    eventually("the plan is made between two tries", || {
        reinstall().text().contains("error[bad-image]: the boot server cannot fetch Flatcar stable")
    });
    project.change("  http_endpoint", "os = { version = \"4230.9.9\" }\nhttp_endpoint");
    let run = reinstall().fails();
    run.says("error[bad-image]: this plan reinstalls a node from a release that the boot server has not");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn clones_are_drained_for_a_resize_and_kept_for_keys() {
    let (_network, vcsim) = (isolate(), Vcsim::vcenter());
    let project = assert_keys_replace_nothing(vcsim.connect(cluster("vsphere")));
    plan_adding(&project, "memory = 8192").ok().says("reboots \"dc-w1\" to change memory").says("drains node w1");
    let taken = plan_with(&project, "main.tf", "[\"worker\"]", "[\"worker\"], address = \"10.79.0.11\"");
    taken.fails().says("The address of w1 still belongs to cp1");
}

#[test]
#[ignore = "needs root and vcsim; run tests/run"]
fn an_ova_that_moved_before_the_upgrade_replaces_nothing() {
    let (_network, vcsim) = (isolate(), Vcsim::esxi());
    let project = assert_keys_replace_nothing(vcsim.connect(cluster("esxi-machines")));
    let machine = ["vsphere_virtual_machine.node[\"cp1\"]"];
    for (from, to) in [("hello", "bye"), ("prefix_length = 24", "prefix_length = 23")] {
        plan_with(&project, "main.tf", from, to).ok();
        assert_eq!(lost(&project), machine);
    }

    sh(&format!("cd {:?}; cp os.ova copy.ova; cp os.ova other.ova; tar -rf other.ova main.tf", project.dir())).ok();
    let at = |path| plan_with(&project, "main.tf", "os.ova", path);
    assert_untouched(&project, at("copy.ova")).never_says("is taken to be it");
    at("other.ova").ok();
    assert_eq!(lost(&project), machine);
    project.remove("os.ova");
    assert_untouched(&project, project.run(&PLAN));
    assert_untouched(&project, at("copy.ova")).says("\"copy.ova\" is taken to be it");
    at("none.ova").fails().says("error[bad-image]");
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn instances_and_their_bastion_are_kept_for_keys() {
    let (_network, _moto) = (isolate(), Moto::start());
    assert_keys_replace_nothing(cluster("aws").on_moto());
    let project = assert_keys_replace_nothing(cluster("aws-machines").on_moto());
    plan_with(&project, "main.tf", "hello", "bye").ok();
    assert_eq!(lost(&project), ["aws_instance.node[\"cp1\"]", "aws_instance.node[\"w1\"]"]);
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root and moto; run tests/run"]
fn what_is_fixed_on_aws_is_refused_and_the_rest_takes_turns() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = cluster("aws").on_moto();
    let (edit, add) = (|from, to| plan_with(&project, "main.tf", from, to), |argument| plan_adding(&project, argument));
    for (name, plan) in [
        ("vpc_cidr", edit("10.79.0.0/20", "10.78.0.0/20")),
        ("access", edit("\"private\"", "\"public\"")),
        ("zones", add(r#"zones = ["us-east-1b", "us-east-1a", "us-east-1c"]"#)),
        ("zones", add(r#"zones = ["us-east-1a", "us-east-1b"]"#)),
        ("vpc", add(r#"vpc = { id = "vpc-1", subnet_ids = ["a", "b"], route_table_ids = ["r"] }"#)),
        ("route53", add(r#"route53 = { zone_id = "Z1" }"#)),
    ] {
        plan.fails().says("error[fixed-setting]").says(&format!(" {name} cannot change"));
    }
    edit("zone = 1", "zone = 7").fails().says("the subnets are numbered from 0 to 2");

    assert_untouched(&project, add(r#"zones = ["us-east-1a", "us-east-1b", "us-east-1c", "us-east-1d"]"#));
    assert_untouched(&project, edit("\"private\"", "\"bastion\""));
    assert_untouched(&project, add("disk_size = 50\ntags = { a = \"b\" }"));
    add("instance_type = \"t3.large\"").ok().says("stops and starts the instance").says("drains node w1");
    edit("zone = 1", "zone = 2").ok().says("drains and removes node w1");
    assert_eq!(lost(&project), ["aws_instance.node[\"w1\"]"]);
}
