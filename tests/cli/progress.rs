//! Progress by node, in applies of clusters whose machines never come.

use crate::cluster_inputs::cluster;
use crate::support::*;

const MINE: &str = "resource \"terraform_data\" \"mine\" {}\n";

/// A `kprov/metal` cluster on loopback, with one controller and these workers, none of which is ever switched on.
fn rack(workers: usize, settings: &str) -> Project {
    let node = |name: &str, roles: &str, at: usize| {
        format!("\n{name} = {{ roles = {roles}, mac = \"52:54:00:00:00:{at:02x}\", address = \"127.0.2.{at}\" }}")
    };
    let workers = (1..=workers).map(|at| node(&format!("w{at}"), r#"["worker"]"#, at + 1));
    let nodes = node("cp1", r#"["etcd", "controller"]"#, 1) + &workers.collect::<String>();
    let project = cluster(&nodes, &format!("http_endpoint = \"http://127.0.2.254:8080\"\n{settings}"));
    project.change("kprov/hosts", "kprov/metal");
    project.write("more.tf", format!("provider \"matchbox\" {{ data_dir = \"data\" }}\n{MINE}"));
    project
}

fn lines_of<'a>(log: &'a str, name: &str) -> Vec<&'a str> {
    log.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
}

#[test]
fn a_log_has_a_line_for_each_stage_and_each_failure_whole() {
    let run = rack(1, r#"install_timeout = "1s""#).apply_fails();
    for (node, address) in [("cp1", "127.0.2.1"), ("w1", "127.0.2.2")] {
        let lines = lines_of(&run.stdout, node);
        assert_eq!((lines[0], lines[lines.len() - 1]), ("installing the OS", "failed"), "{lines:?}");
        let failure = lines_of(&run.stdout, &format!("module.cluster.matchbox_install.node[{node:?}]"));
        let cause = format!("Creation failed: gave up waiting for the installation of {address}");
        assert!(failure.len() == 1 && failure[0].starts_with(&cause), "{}", run.stdout);
    }
    let own = lines_of(&run.stdout, "cluster c");
    assert_eq!((own[0], own[own.len() - 1]), ("issuing certificates", "stopped, not finished"), "{own:?}");
    assert_eq!(lines_of(&run.stdout, "terraform_data.mine")[0], "Creating...");
    assert_eq!(run.stdout.matches("Creation complete").count(), 1, "{}", run.stdout);
    run.never_says(": done").never_says("Not started");
}

#[test]
fn full_and_json_have_each_step_and_no_stage() {
    let apply = |flag| rack(0, r#"install_timeout = "1s""#).try_apply(&[flag]).fails().never_says("cp1: installing");
    let full = apply("-full").says("module.cluster.tls_private_key.ssh: Creation complete");
    full.says(r#"module.cluster.ssh_host.node["cp1"]: Not started"#);
    apply("-json").says(r#""module.cluster.tls_private_key.ssh: Creating...""#).says("apply_skipped");
}

#[test]
fn an_interrupted_node_is_stopped_and_a_destroyed_one_done() {
    let project = rack(0, "");
    let mut apply = project.spawn(&APPLY);
    apply.wait_until_node_says("cp1", "127.0.2.1: not seen");
    apply.signal("INT");
    apply.wait().fails().says("\ncp1: stopped, not finished\n").says("Apply interrupted").never_says(": done");

    let log = project.destroy().stdout;
    assert!(lines_of(&log, "cp1").last().unwrap().starts_with("done"), "{log}");
    assert!(lines_of(&log, "cluster c").last().unwrap().starts_with("done"), "{log}");
}

#[test]
fn two_clusters_keep_their_nodes_apart_and_a_secret_name_to_themselves() {
    let project = rack(0, r#"install_timeout = "1s""#);
    let other = project.read("main.tf").replace("module \"cluster\"", "module \"other\"");
    let other = other.replace("127.0.2.1\"", "127.0.2.9\"").replace(":00:01", ":00:09").replace("Example.", "other.");
    project.write("other.tf", other.replace("= \"c\"", "= \"hush-hush\""));
    let marked = r#"resource "terraform_data" "own" { rollout = { cluster = sensitive("hush-hush"), unit = "cp1" } }"#;
    project.write("own.tf", marked);
    let run = project.apply_fails().says("\nc/cp1: failed\n").says("\nmodule.other/cp1: failed\n");
    run.says("\ncluster module.other: issuing certificates\n").never_says("hush-hush/").never_says("hush-hush: ");
}

#[test]
fn a_small_terminal_shows_the_nodes_that_fit_and_counts_the_rest() {
    let project =
        rack(11, r#"install_timeout = "2m""#).through(&["env", "--default-signal=INT", "TERM=xterm", "NO_COLOR=1"]);
    let (_apply, mut window) = in_a_terminal(project.command(&APPLY), 10, 60);
    let (mut bytes, mut chunk) = (Vec::new(), [0; 4096]);
    // A frame starts with the bar, and ends by erasing what is below it.
    let frames = |bytes: &[u8]| -> Vec<Vec<String>> {
        let text = String::from_utf8_lossy(bytes);
        let whole = text.split(" steps, ").skip(1).filter_map(|frame| frame.split_once("\x1b[K\x1b[C"));
        whole.map(|(frame, _)| frame.split("\x1b[K\r\n").skip(1).map(str::to_owned).collect()).collect()
    };
    let is_full = |frame: &Vec<String>| {
        let has = |start: &str, text: &str| frame.iter().any(|line| line.starts_with(start) && line.contains(text));
        has("  w1 ", "installing the OS: not seen") && has("  8 more nodes: 8 working", "")
    };
    while !frames(&bytes).iter().any(is_full) {
        let read = window.read(&mut chunk).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&bytes)));
        bytes.extend(&chunk[..read]);
    }
    for frame in frames(&bytes) {
        assert!(frame.len() < 9 && frame.iter().all(|line| line.chars().count() < 60), "{frame:#?}");
    }

    window.write_all(b"\x03").unwrap();
    // Reading fails once kprov has closed its end.
    window.read_to_end(&mut bytes).unwrap_err();
    let text = String::from_utf8_lossy(&bytes);
    let (_, end) = text.split_once("Stopping once the steps under way are recorded").unwrap();
    assert!(end.contains("  6 more nodes: 6 stopped\r\n") && end.contains("Apply interrupted"), "{end}");
}
