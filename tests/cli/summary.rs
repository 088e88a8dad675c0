//! What a plan says of a cluster by default.

use crate::support::summary::words;
use crate::support::*;

fn rack(nodes: usize) -> Project {
    Project::copy_of("tests/workloads/metal").env("TF_VAR_nodes", &nodes.to_string())
}

/// The same with these nodes, each with its disk.
fn set_nodes(project: &Project, nodes: &[(String, String)]) {
    let node = |(at, (name, disk)): (usize, &(String, String))| {
        let roles = if at == 0 { STACKED } else { WORKER };
        let (mac, address) = (format!("52:54:00:00:00:{at:02x}"), format!("127.0.2.{}", at + 10));
        (name.clone(), json!({ "roles": roles, "mac": mac, "address": address, "disk": disk }))
    };
    let nodes: serde_json::Map<_, _> = nodes.iter().enumerate().map(node).collect();
    project.write("nodes_override.tf.json", json!({ "module": { "cluster": { "nodes": nodes } } }).to_string());
}

#[test]
fn a_first_plan_of_13_nodes_fits_100_lines_and_says_which_disks_are_erased() {
    let project = rack(13);
    let run = project.run(&["plan", "-out=saved"]).ok().never_says("host_file");
    assert!(run.text().lines().count() <= 100, "{}", run.text());
    let erasure = "each of n0000 to n0012 will have /dev/sda erased";
    let shown = [
        "+ kubernetes_version = \"1.34.3\"",
        "+  n0002  etcd,controller  10.0.0.12  /dev/sda  1.34.3   add, erase its disk",
        "+  n0012  worker           10.0.0.22  /dev/sda  1.34.3   add",
        "Kubernetes 1.34.3, etcd 3.6.17",
        "+ coredns",
        "on n0000, n0001, n0002, from any network that reaches the node: 2379/tcp, 2380/tcp (etcd), 6443/tcp (API)",
    ];
    run.says_all(shown).says(&format!("Loss of data:\n  ! {erasure}"));
    let comment = project.run(&["show", "-markdown", "saved"]).ok().says_all(shown.map(|line| &line[2..]));
    comment.says(&format!("#### Loss of data\n\n- ` {erasure}")).never_says("<details>").never_says("did not fit");
    let full = project.run(&["show", "-full", "saved"]).ok().never_says("Nodes:");
    full.says(r#"host_file.certificate["n0012/kubelet"] will be created"#).says("n0012 will have /dev/sda erased");
}

#[test]
fn nodes_that_are_alike_share_a_row_whatever_their_names_and_disks() {
    let project = rack(0);
    let name = |at: u64| format!("{:x}z", at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40);
    let nodes: Vec<_> = (1..=32).map(|at| (name(at), format!("/dev/disk/by-id/wwn-{at}"))).collect();
    set_nodes(&project, &nodes);
    let run = project.summary().says("each of all 32 nodes will have <its disk> erased").says("all 31 workers");
    assert!(run.text().lines().count() <= 60, "{}", run.text());
}

/// Machines are made without being contacted, so their replacements and removals can be planned here.
#[test]
fn the_summary_omits_no_disruption_and_no_erased_disk() {
    let project = rack(0);
    let mut nodes: Vec<_> = (1..=14).map(|at| (format!("w{at}"), "/dev/sda".to_owned())).collect();
    set_nodes(&project, &nodes);
    let machines = "-target=module.cluster.metal_machine.node";
    project.try_apply(&[machines]).ok();
    let mut seed = 7_u64;
    for share in [2, 8] {
        for (_, disk) in &mut nodes[1..] {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *disk = ["/dev/sda", "/dev/sdb", "/dev/sdc"][((seed >> 33) % share).min(2) as usize].into();
        }
        set_nodes(&project, &nodes);
        project.run(&["plan", machines, "-out=saved"]).ok();
        let summary = project.assert_summary_omits_nothing("saved");
        assert!(summary.contains("out of service"), "{summary}");
        for (name, disk) in &nodes {
            let erased = summary.lines().filter(|line| line.contains(" erased and ") && words(line).contains(name));
            let erased: Vec<_> = erased.map(|line| line.contains(disk)).collect();
            assert_eq!(erased, if disk == "/dev/sda" { vec![] } else { vec![true] }, "{name} in:\n{summary}");
        }
    }
}

#[test]
fn an_installation_that_was_cut_short_still_says_that_it_erases() {
    let project = rack(2);
    project.try_apply(&["-target=module.cluster.metal_machine.node"]).ok();
    // With a refresh, the plan would try to log in to them.
    project.run(&["plan", "-refresh=false", "-out=saved"]).ok();
    let run = project
        .run(&["show", "saved"])
        .ok()
        .says("each of n0000, n0001 has not finished installing, and will have /dev/sda erased");
    run.says("add, erase its disk").never_says("No loss").never_says("with no restart");
    let loss =
        |name| format!("! {name} has not finished installing, and will have /dev/sda erased if it network-boots");
    project.run(&["show", "-full", "saved"]).ok().says_all(["n0000", "n0001"].map(loss));
}

#[test]
fn a_node_that_is_called_like_a_word_is_still_named() {
    let project = rack(0);
    set_nodes(&project, &["its", "machine"].map(|name| (name.into(), "/dev/sda".into())));
    project.summary().says("on its, machine: waits for the machine to be network-booted");
}

#[test]
fn two_clusters_say_whose_disks_are_erased() {
    let project = rack(1);
    project.change("  name               = \"big\"", "for_each = { a = 1, b = 2 }\nname = each.key");
    project.change("big.example.test", "${each.key}.example.test").change("big.zone", "${each.key}.zone");
    project.change("floor(i / 256)", "each.value").change("i + 10", "i + 10 * each.value");
    let run = project.summary().says("Cluster a (module.cluster[\"a\"], kprov/metal) will be created");
    run.says_all(["a", "b"].map(|name| format!("! module.cluster[{name:?}]: n0000 will have /dev/sda erased")));
}

#[test]
fn inputs_show_no_secret_though_none_is_marked() {
    let project = rack(1);
    let secret = "c2VjcmV0LW9mLXRoZS16b25l";
    let inputs = format!(
        r#"dns = {{ server = "127.0.2.1", tsig = {{ name = "k", algorithm = "hmac-sha256", secret = "{secret}" }} }}
        os = {{ mirror = "http://me:hunter2@127.0.2.1/flatcar" }}
        addons = {{ a = {{ yaml = "{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {{a: hunter3}}}}" }} }}"#
    );
    project.change("dns                = { file = \"big.zone\" }", &inputs);
    let run = project.run(&["plan", "-refresh=false"]).ok().says("secret = (sensitive value)").says("+ Secret a");
    run.never_says(secret).never_says("hunter");
}

#[test]
fn a_large_add_on_shows_as_its_objects_and_own_resources_keep_their_diff() {
    let project = rack(1);
    let fields: String = (0..5000).map(|at| format!("  key{at}: value\n")).collect();
    let map = |name| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n{fields}");
    project.write("big.yaml", [map("one"), map("two")].join("---\n"));
    project.change("  nodes = {", "addons = { big = { path = \"big.yaml\" } }\n  nodes = {");
    let own = r#"resource "kubernetes_manifests" "own" {
      cluster = module.cluster.kubernetes_cluster_id
      yaml    = replace(file("big.yaml"), "name: ", "name: own-")
    }"#;
    project.write("own.tf", own);
    let run = project.summary().says("+ ConfigMap one, two").says("+ ConfigMap own-one, own-two").never_says("key4999");
    let run = run.says("# kubernetes_manifests.own will be created").says("+ namespace ");
    assert!(run.text().lines().count() <= 100, "{}", run.text());
    project.run(&["plan", "-full"]).ok().says("key4999");
}

#[test]
fn applying_a_saved_plan_does_not_print_it_again() {
    let project = Project::new("resource \"terraform_data\" \"a\" { input = \"reviewed\" }");
    project.run(&["plan", "-out=saved"]).ok().says("reviewed");
    project.run(&["apply", "saved"]).ok().says("Applying the saved plan. 1 to add").never_says("reviewed");
}
