//! What every backend must guarantee. Each check takes the text of a `backend` block.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::libraries::*;
use super::servers::relay;
use super::state_server::StateServer;
use super::{Project, Run, Running, eventually};

pub const SECRET: &str = "marked-secret-5f3a";
/// A key that protects nothing.
pub const IDENTITY: &str = "AGE-SECRET-KEY-1JKZH5H2NH642QJ6AR6SJTW9C8UG3DMM5PZC57ZZLC2R389U2FH6SM5SMTK";
pub const OTHER_IDENTITY: &str = "AGE-SECRET-KEY-1T3A02Z0AN5PMP7JCCQ9KGZMF9R9D2T347CL6HA8XL4H89F6S5DNQLAS9K9";
pub const RECIPIENT: &str = "age1m4vduha0hzaf8swpusm7gkfy9mn5hwc73ed6l9vgvzh62pem0udqrkv0a2";

/// A file's name is random, so one that state loses track of stays behind.
const FILES: &str = r#"
variable "each" { default = 2 }
variable "gate" { default = null }
variable "secret" {
  default   = "none"
  sensitive = true
}
resource "random_id" "name" {
  count       = var.each
  byte_length = 8
}
resource "local_file" "file" {
  count    = var.each
  filename = "out/${random_id.name[count.index].hex}"
  content  = "the secret is ${var.secret}"
}
resource "gate_http" "hold" {
  count      = var.gate == null ? 0 : 1
  url        = var.gate
  depends_on = [local_file.file]
}
output "secret" {
  value     = var.secret
  sensitive = true
}
"#;

/// A configuration of `var.each` files with random names, with encrypted state.
pub fn project(backend: &str) -> Project {
    Project::new(&format!("terraform {{\n{backend}\n}}\n{FILES}")).env("KPROV_STATE_IDENTITY", IDENTITY)
}

pub fn files_made(project: &Project) -> usize {
    fs::read_dir(project.path("out")).map_or(0, Iterator::count)
}

/// The text of every file below `dir` but those that the configuration asked for.
pub fn stored_text(dir: &Path) -> String {
    let text = |path: &Path| match path.is_dir() {
        true if path.ends_with("out") => String::new(),
        true => stored_text(path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    };
    fs::read_dir(dir).unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

/// An apply that has made its files and waits at the server's gate.
pub fn held_apply(project: &Project, gate: &StateServer) -> Running {
    let mut apply = project.spawn(&["apply", "-auto-approve", "-var", &format!("gate={}", gate.gate_url())]);
    apply.wait_until_it_says("waiting for");
    apply
}

/// Frees the lock with the ID that a refused run prints, if there is a lock.
pub fn force_unlock(project: &Project) {
    let refused = project.run(&["plan", "-refresh=false"]).text();
    if let Some((_, rest)) = refused.split_once("lock ID ") {
        project.run(&["force-unlock", "-force", "another"]).fails().says("not the lock's ID");
        project.run(&["force-unlock", "-force", &rest[..36]]).ok();
    }
}

/// `release` deals with the lock that a killed run leaves. Each run loses all but the files it made.
pub fn survives_being_killed(backend: &str, release: fn(&Project)) {
    let project = project(backend).env("TF_VAR_each", "150");
    // Its gate stays shut, so however fast a run is, it is still alive to be killed.
    let gate = format!("-var=gate={}", StateServer::start().gate_url());
    let kill_at = |files: usize| {
        let mut apply = project.spawn(&["apply", "-auto-approve", "-parallelism=6", "-lock-timeout=2m", &gate]);
        eventually("more files are made", || files_made(&project) >= files || apply.has_ended());
        apply.signal("KILL");
        assert_eq!(apply.wait().never_says("error").code, None, "it ended before it was killed");
        let _ = fs::remove_dir_all(project.path(".kprov"));
        release(&project);
    };
    let finish = |verb| project.run(&[verb, "-auto-approve", "-lock-timeout=2m"]).ok();

    [1, 40].into_iter().for_each(kill_at);
    finish("apply");
    assert_eq!(files_made(&project), 150);
    project.assert_no_changes();
    finish("destroy");

    kill_at(20);
    finish("destroy");
    assert_eq!(files_made(&project), 0);
    assert_eq!(project.run(&["state", "list"]).ok().stdout, "");
}

pub fn one_of_eight_writes_at_a_time(backend: &str) {
    let project = project(backend);
    let start =
        |i| project.spawn(&["apply", "-auto-approve", "-json", "-lock-timeout=5m", &format!("-var=secret=of {i}")]);
    let applies: Vec<_> = (0..8).map(start).collect();
    let mut periods: Vec<_> = applies.into_iter().map(|apply| period_of_steps(&apply.wait().ok())).collect();
    periods.sort();
    assert!(periods.windows(2).all(|pair| pair[0].1 < pair[1].0), "{periods:?}");
    assert_eq!(files_made(&project), 2);
}

fn period_of_steps(run: &Run) -> (String, String) {
    let events = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let steps = events.filter(|event| event["type"] == "apply_start" || event["type"] == "apply_complete");
    let times: Vec<_> = steps.map(|event| event["@timestamp"].to_string()).collect();
    (times[0].clone(), times[times.len() - 1].clone())
}

/// A run that is frozen loses its lock, and can write nothing once it wakes.
pub fn fences_off_a_lost_lock(backend: &str, release: fn(&Project)) {
    let (project, gate) = (project(backend), StateServer::start());
    let frozen = held_apply(&project, &gate);
    project.plan_fails().says("the state is locked by").says("`apply`");
    frozen.signal("STOP");
    release(&project);
    project.try_apply(&["-lock-timeout=2m", "-var=each=3"]).ok();
    let state = project.run(&["state", "pull"]).ok().stdout;

    gate.open_gate();
    frozen.signal("CONT");
    frozen.wait().fails().says("no longer holds the lock");
    assert_eq!(project.run(&["state", "pull"]).ok().stdout, state);
}

/// The backend's lease must be shorter than the wait of 8 seconds.
pub fn renews_its_lease(backend: &str) {
    let (project, gate) = (project(backend), StateServer::start());
    let _holder = held_apply(&project, &gate);
    project.run(&["plan", "-lock-timeout=8s"]).fails().says("the state is locked by");
}

/// `contents` gives everything that the backend stores.
pub fn keeps_secrets(backend: &str, contents: impl Fn() -> String) {
    let (project, gate) = (project(backend).env("TF_VAR_secret", SECRET), StateServer::start());
    let check_storage = || {
        let stored = contents() + &stored_text(project.dir());
        assert!(stored.contains("kprov-encrypted") && !stored.contains(SECRET));
    };
    let apply = held_apply(&project, &gate);
    check_storage();
    gate.open_gate();
    apply.wait().ok().never_says(SECRET);
    check_storage();
    assert_eq!(project.output("secret"), SECRET);
}

/// `backend` makes a block for the server at a port. It is given a proxy that drops the
/// replies whose numbers `drops` picks.
pub fn survives_lost_replies(port: u16, drops: fn(usize) -> bool, backend: impl Fn(u16) -> String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = project(&backend(listener.local_addr().unwrap().port()));
    let replies = Arc::new(AtomicUsize::new(0));
    let counter = replies.clone();
    relay(listener, format!("127.0.0.1:{port}"), move |_, _| !drops(counter.fetch_add(1, Ordering::SeqCst)));
    project.try_apply(&["-parallelism=1", "-var=each=15"]).ok();
    assert!((0..replies.swap(0, Ordering::SeqCst)).any(drops), "no reply was dropped");
    assert_eq!(files_made(&project), 15);
    project.run(&["plan", "-detailed-exitcode", "-var=each=15"]).ok();
}

/// Moves a local state to the backend, and back after a change.
pub fn takes_a_moved_state(backend: &str) {
    let project = project("# no backend");
    project.apply();
    project.change("# no backend", backend).plan_fails().says("the backend has changed").says("-migrate-state");
    project.run(&["init", "-migrate-state"]).ok().says("with 4 objects");
    project.assert_no_changes();
    project.try_apply(&["-var=each=3"]).ok();

    project.change(backend, "");
    project.run(&["destroy", "-auto-approve"]).fails().says("the backend has changed");
    project.run(&["init", "-migrate-state"]).ok().says("with 6 objects");
    project.destroy();
    assert_eq!(files_made(&project), 0);
}

/// Each workspace has its own objects and its own lock, and another configuration reads the outputs of each.
pub fn keeps_workspaces_apart(backend: &str) {
    let project = project(backend).with("name.tf", "output \"name\" { value = \"in ${terraform.workspace}\" }");
    let listed = || project.run(&["workspace", "list"]).ok().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    project.apply();
    project.run(&["workspace", "select", "prod"]).fails().says("workspace new");
    project.run(&["workspace", "new", "../prod"]).fails();
    project.run(&["workspace", "new", "prod"]).ok();
    project.run(&["workspace", "new", "prod"]).fails().says("already");
    project.try_apply(&["-var=each=3"]).ok().says("6 added").says("in prod");
    assert_eq!((listed().as_str(), files_made(&project)), ("default * prod", 5));

    let gate = StateServer::start();
    project.run(&["workspace", "select", "default"]).ok();
    let held = held_apply(&project, &gate);
    let in_prod =
        |arguments: &[&str]| Run::from(project.command(arguments).env("TF_WORKSPACE", "prod").output().unwrap());
    in_prod(&["plan", "-var=each=3", "-detailed-exitcode"]).ok();
    gate.open_gate();
    held.wait().ok();

    if let Some((_, rest)) = backend.split_once('"') {
        let (kind, settings) = rest.split_once('"').unwrap();
        let reader = format!(
            "data \"terraform_remote_state\" \"a\" {{\nbackend = \"{kind}\"\nworkspace = \"prod\"\nconfig = {settings}\n}}\n\
             output \"seen\" {{ value = data.terraform_remote_state.a.outputs.name }}"
        );
        Project::new(&reader).env("KPROV_STATE_IDENTITY", IDENTITY).plan().says("in prod");
    }

    project.run(&["workspace", "delete", "prod"]).fails().says("6 objects");
    in_prod(&["destroy", "-auto-approve"]).ok();
    project.run(&["workspace", "delete", "prod"]).ok();
    assert_eq!((listed().as_str(), files_made(&project)), ("* default", 2));
    in_prod(&["plan"]).fails().says("workspace new");
    project.run(&["workspace", "new", "prod"]).ok();
    project.apply().says("4 added");
}
