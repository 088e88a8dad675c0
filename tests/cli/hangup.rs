//! A terminal that goes away in the middle of a run.

use crate::support::*;

/// The first step lasts until there is a file `go`.
const TWO_STEPS: &str = r#"
resource "terraform_data" "first" {
  provisioner "local-exec" { command = "touch started; until [ -e go ]; do echo waiting; sleep 0.1; done" }
}
resource "terraform_data" "second" { input = terraform_data.first.id }
"#;

fn has_started(project: &Project) {
    eventually("the first step starts", || project.path("started").exists());
}

#[track_caller]
fn assert_stopped_after_the_first_step(project: &Project) {
    assert!(!project.path("kprov.state.journal").exists() && !project.path("kprov.state.lock").exists());
    project.plan().says("1 to add, 0 to change, 0 to destroy");
}

#[test]
fn hangups_stop_an_apply_once_its_step_is_recorded() {
    let project = Project::new(TWO_STEPS).through(&["env", "--default-signal=HUP"]);
    let mut apply = project.spawn(&APPLY);
    has_started(&project);
    apply.signal("HUP");
    apply.wait_until_it_says("Stopping");
    apply.signal("HUP");
    project.write("go", "");
    apply.wait().fails().says("Apply interrupted");
    assert_stopped_after_the_first_step(&project);
}

#[test]
fn nohup_carries_on() {
    let project = Project::new(TWO_STEPS).through(&["nohup"]);
    let apply = project.spawn(&APPLY);
    has_started(&project);
    apply.signal("HUP");
    project.write("go", "");
    apply.wait().ok().says("2 added");
}

/// Applies until there is a file `started`. Also gives the terminal's other end.
fn apply_in_a_terminal(main: &str) -> (Project, Process, File) {
    let project = Project::new(main).through(&["env", "--default-signal=HUP,INT,TTIN", "TERM=xterm"]);
    let (apply, mut window) = in_a_terminal(project.command(&APPLY), 24, 80);
    while !project.path("started").exists() {
        assert!(window.read(&mut [0; 4096]).unwrap() > 0);
    }
    (project, apply, window)
}

/// Whether the apply succeeds after these keys.
fn after_typing(keys: &str, main: &str) -> bool {
    let (_project, mut apply, mut window) = apply_in_a_terminal(main);
    window.write_all(keys.as_bytes()).unwrap();
    std::thread::spawn(move || std::io::copy(&mut window, &mut std::io::sink()));
    let mut status = None;
    eventually("the apply ends", || {
        status = apply.0.try_wait().unwrap();
        status.is_some()
    });
    status.unwrap().success()
}

#[test]
fn a_command_hears_ctrl_c_prompts_and_traps_a_hangup() {
    assert!(!after_typing("\x03", TWO_STEPS));
    let running = |command| TWO_STEPS.replace("until [ -e go ]; do echo waiting; sleep 0.1; done", command);
    let prompt = "read word </dev/tty; test $word = yes";
    let twice = running(prompt)
        .replace("{ input =", &format!("{{\nprovisioner \"local-exec\" {{ command = \"{prompt}\" }}\ninput ="));
    assert!(after_typing("yes\nyes\n", &twice.replace(".id }", ".id\n}")));
    assert!(after_typing("", &running("trap 'exit 0' HUP; kill -HUP $$; exit 1")));
}

#[test]
fn a_terminal_that_closes_takes_no_step_with_it() {
    let (project, mut apply, window) = apply_in_a_terminal(TWO_STEPS);
    drop(window);
    // As a shell does on its way out.
    // SAFETY: the group is the child's own, and the child has not been waited for.
    assert_eq!(unsafe { libc::killpg(apply.0.id().cast_signed(), libc::SIGHUP) }, 0);
    std::thread::sleep(Duration::from_secs(1));
    project.write("go", "");
    assert_eq!(apply.0.wait().unwrap().code(), Some(1));
    assert_stopped_after_the_first_step(&project);
}

#[test]
fn a_reader_that_leaves_stops_nothing() {
    let project = Project::new(TWO_STEPS);
    let mut apply = Process(project.command(&APPLY).spawn().unwrap());
    has_started(&project);
    drop((apply.0.stdout.take(), apply.0.stderr.take()));
    project.write("go", "");
    assert!(apply.0.wait().unwrap().success());
    project.assert_no_changes();
}

#[test]
fn a_hangup_ends_a_wait_for_the_lock_and_releases_one_that_is_held() {
    let server = StateServer::start();
    let project = backends::project(&StateServer::backend(server.port)).through(&["env", "--default-signal=HUP"]);
    let holder = held_apply(&project, &server);
    project.write("none", "");
    for command in [&["backup"][..], &["plan"], &["state", "recover"], &["state", "push", "-replace-damaged", "none"]] {
        let mut waiter = project.spawn(&[command, &["-lock-timeout=5m"]].concat());
        waiter.wait_until_it_says("waiting for the state");
        waiter.signal("HUP");
        waiter.wait().fails().says("the state is locked");
    }
    holder.signal("HUP");
    holder.wait().fails().says("Apply interrupted");
    project.plan();
}
