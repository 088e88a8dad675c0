//! Plugins that are killed, freeze or never start, and a kprov that is killed beside them.

use crate::support::*;

const SLOW: &str = r#"
variable "pause" { default = "10m" }
resource "time_sleep" "slow" {
  count           = 25
  create_duration = var.pause
}
resource "random_pet" "other" {}
resource "local_file" "after" {
  filename = "after"
  content  = random_pet.other.id
}
"#;

/// An apply whose other steps have ended, and the plugin that it waits for.
fn waiting_apply(project: &Project) -> (Running, u32) {
    let mut apply = project.apply_until("local_file.after: Creation complete");
    apply.wait_until("ten steps have begun", |printed| printed.matches("]: Creating").count() == 10);
    let plugin = children_named(apply.id(), "terraform-provider-time")[0];
    (apply, plugin)
}

fn signal(pid: u32, name: &str) {
    sh(&format!("kill -s {name} {pid}")).ok();
}

/// Only what was under way is in doubt, and nothing is made again until the user says so.
fn assert_asks_and_then_finishes(project: &Project) {
    assert_eq!((project.state().intents.len(), project.state().objects.len()), (10, 2));
    let refusal =
        project.try_apply(&["-var=pause=1ms"]).fails().says("cut off while it created time_sleep.slow[").text();
    project.run(&["destroy", "-auto-approve"]).fails().says("cut off");
    let waivers: Vec<_> = refusal.split_whitespace().filter(|word| word.starts_with("-waive=cut-off:")).collect();
    project.try_apply(&[&waivers[1..], &["-var=pause=1ms"]].concat()).fails().says(waivers[0]);
    project.try_apply(&[&waivers[..], &["-var=pause=1ms"]].concat()).ok().says("25 added");
    assert!(project.state().intents.is_empty());
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn a_killed_plugin_fails_its_own_steps_with_its_last_output() {
    for (how, output) in [("KILL", "it printed nothing"), ("ABRT", "its last output was:")] {
        let project = Plugged::new(&["time"], SLOW);
        let (apply, plugin) = waiting_apply(&project);
        signal(plugin, how);
        apply.wait().fails().says("hashicorp/time").says("has ended").says(output);
        assert_asks_and_then_finishes(&project);
    }
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn a_frozen_plugin_is_killed_and_a_call_has_a_limit() {
    let project = Plugged::new(&["time"], SLOW);
    let (apply, plugin) = waiting_apply(&project);
    signal(plugin, "STOP");
    apply.wait().fails().says("hung, and was killed");
    assert!(!is_running(plugin));
    assert_asks_and_then_finishes(&project);

    let project =
        Plugged::of(Project::new(&SLOW.replace("25", "1")).asking_for(&["time"]).env("KPROV_PLUGIN_TIMEOUT", "10s"));
    project.apply_fails().says("did not answer ApplyResourceChange within 10 s").says("KPROV_PLUGIN_TIMEOUT");
    assert_eq!(project.state().intents.len(), 1);
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn no_plugin_outlives_kprov_and_an_interrupt_reaches_it() {
    let project = Plugged::new(&["time"], SLOW);
    let (apply, _) = waiting_apply(&project);
    let children = children_named(apply.id(), "[-]p[rl]");
    assert_eq!(children.len(), 4, "two plugins and their guards");
    apply.kill();
    eventually("they have ended", || !children.iter().copied().any(is_running));
    assert_asks_and_then_finishes(&project);

    project.destroy();
    let (apply, plugin) = waiting_apply(&project);
    apply.signal("INT");
    apply.wait().fails().says("context canceled");
    assert!(!is_running(plugin));
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_program_that_is_no_plugin_is_named_with_what_it_printed() {
    let _network = isolate();
    for (script, problem) in [
        (
            "echo \"no licence for ${KPROV_STATE_PASSPHRASE:-anyone}\" >&2; exit 3",
            &["ended before it was ready", "no licence for anyone"][..],
        ),
        ("echo '1|4|unix|/nowhere|netrpc'; sleep 600", &["version 4 of the protocol"]),
        ("echo '1|5|unix|/nowhere|grpc|'; sleep 600", &["doesn't offer TLS"]),
        ("echo waiting; sleep 600", &["not ready after 5 s", "waiting"]),
    ] {
        let project =
            Project::new("provider \"odd\" {}").env("KPROV_PLUGIN_TIMEOUT", "5s").env("KPROV_STATE_PASSPHRASE", SECRET);
        let (host, platform) = (kprov_contract::plugin::DEFAULT_HOST, kprov_contract::plugin::platform());
        let program = format!("mirror/{host}/hashicorp/odd/1.0.0/{platform}/terraform-provider-odd");
        project.write(&program, format!("#!/bin/sh\n{script}\n"));
        project.shell(&format!("chmod +x {program}"));
        project.run(&["init", "-plugin-dir=mirror"]).ok();
        project.run(&["validate"]).fails().says("hashicorp/odd 1.0.0 did not start").says_all(problem);
    }
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn a_plugins_helper_can_prompt_and_the_terminal_comes_back() {
    let project = Plugged::new(
        &[],
        r#"
provider "kubernetes" {
  host     = "https://127.0.0.1:9"
  insecure = true
  exec {
    api_version = "client.authentication.k8s.io/v1beta1"
    command     = "sh"
    args        = ["-c", "read code </dev/tty; echo $code >typed; exit 1"]
  }
}
data "kubernetes_namespace_v1" "a" {
  metadata { name = "a" }
}
"#,
    );
    let mut command = Command::new("sh");
    command
        .args(["-c", "\"$0\" plan; read rest; echo $rest >after", env!("CARGO_BIN_EXE_kprov")])
        .current_dir(project.dir());
    let (_shell, mut window) = in_a_terminal(command, 24, 80);
    window.write_all(b"123456\nyes\n").unwrap();
    std::thread::spawn(move || std::io::copy(&mut window, &mut std::io::sink()));
    eventually("the plan has ended", || fs::read(project.path("after")).is_ok_and(|text| text == b"yes\n"));
    assert_eq!(project.read("typed"), "123456\n");
}
