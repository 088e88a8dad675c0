//! A real sshd and systemd that are slower than every fixed limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;

use crate::support::*;

/// Longer than a plan waits for a greeting, and than a connection may be silent.
const LONG: Duration = Duration::from_secs(35);

/// A lab with the machine `one` at 10.77.0.2.
fn lab() -> Lab {
    let lab = one_machine();
    reconfigure_sshd(&lab, "one", "MaxStartups 100");
    lab
}

/// Returns a port on 10.77.0.1 that leads to the machine's sshd. `hold` runs before each chunk from the
/// server is passed on, with the numbers of the connection and the chunk.
fn proxy(hold: impl Fn(usize, usize) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("10.77.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    relay(listener, "10.77.0.2:22".into(), move |connection, chunk| {
        hold(connection, chunk);
        true
    });
    port
}

/// An `ssh_host` with one file.
fn host(name: &str, port: u16, rest: &str) -> String {
    format!(
        r#"
        resource "ssh_host" "{name}" {{
          name        = "{name}"
          address     = "10.77.0.1"
          port        = {port}
          user        = "core"
          private_key = file("key")
          {rest}
        }}
        resource "host_file" "{name}" {{
          host    = ssh_host.{name}.id
          path    = "/srv/{name}"
          content = "here"
        }}"#
    )
}

fn delay(at: usize) -> u16 {
    proxy(move |_, chunk| sleep(if chunk == at { LONG } else { Duration::ZERO }))
}

#[test]
#[ignore = "needs root and the node image; run tests/run --long"]
fn slow_handshakes_are_waited_for_and_verified() {
    let lab = lab();
    let (mute, prompt) = (delay(0), proxy(|_, _| {}));
    let stuck_once = proxy(|connection, _| sleep(if connection == 0 { LONG * 100 } else { Duration::ZERO }));
    let bastion = |port: u16| format!("bastion = {{ address = \"10.77.0.1\", port = {port} }}");
    let hosts = [
        host("mute", mute, ""),
        host("halting", delay(1), ""),
        host("stuck", stuck_once, ""),
        host("beyond", prompt, &bastion(mute)),
        host("behind", mute, &bastion(prompt)),
    ];
    lab.write("main.tf", hosts.concat());
    lab.write("gate.tf", "resource \"gate_tcp\" \"ssh\" {\naddress = \"10.77.0.2:22\"\nvia = [\"mute\"]\n}");
    lab.apply().says("11 added").says("has not begun the SSH handshake");

    // The plan reads a host that has spoken, and leaves the silent ones to be verified.
    lab.on("one", "rm /srv/halting").ok();
    let apply = lab.apply().says("1 added").says("cannot reach mute").says("cannot reach behind");
    apply.never_says("cannot reach halting").never_says("cannot reach stuck");
}

#[test]
#[ignore = "needs root and the node image; run tests/run --long"]
fn a_command_outlasts_a_silence_and_runs_once() {
    let lab = lab();
    let silent = Arc::new(AtomicBool::new(false));
    let flag = silent.clone();
    let port = proxy(move |_, _| {
        while flag.load(Ordering::SeqCst) {
            sleep(Duration::from_millis(50));
        }
    });
    let command = |name: &str| {
        format!(
            r#"
            resource "host_command" "{name}" {{
              host    = ssh_host.{name}.id
              command = "echo {name} >>/srv/log; until test -e /srv/go; do sleep 0.2; done"
            }}"#
        )
    };
    let hosts = [
        host("direct", port, ""),
        host("beyond", proxy(|_, _| {}), &format!("bastion = {{ address = \"10.77.0.1\", port = {port} }}")),
        host("hasty", port, "timeout = \"10s\""),
    ];
    lab.write("main.tf", hosts.concat() + &["direct", "beyond", "hasty"].map(command).concat());
    let mut apply = lab.spawn(&APPLY);
    let log = || lab.on("one", "sort /srv/log 2>&- | xargs").stdout;
    eventually("the commands run", || log() == "beyond direct hasty\n");
    silent.store(true, Ordering::SeqCst);
    apply.wait_until_it_says("the SSH connection was lost");
    sleep(LONG / 3);
    silent.store(false, Ordering::SeqCst);
    lab.on("one", "touch /srv/go").ok();
    apply.wait().fails().says("running a command on hasty").never_says("on direct").never_says("on beyond");
    assert_eq!(log(), "beyond direct hasty\n");
    lab.plan().says("1 to add");
}

#[test]
#[ignore = "needs root and the node image; run tests/run --long"]
fn a_login_that_pam_holds_up_is_waited_for() {
    let lab = lab();
    // Longer than libssh2 waits by itself.
    let slow = "echo 'session optional pam_exec.so type=open_session /bin/sleep 65' >>/etc/pam.d/sshd";
    lab.on("one", &format!("{slow}; sed -i '1i UsePAM yes' /etc/ssh/sshd_config; systemctl restart ssh")).ok();
    lab.write("main.tf", host("late", proxy(|_, _| {}), ""));
    lab.apply().says("2 added");
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 1);
}

#[test]
#[ignore = "needs root and the node image; run tests/run --long"]
fn a_restart_outlasts_a_systemd_that_stands_still() {
    let lab = lab();
    let service = r#"
        resource "host_service" "app" {
          host = ssh_host.one.id
          name = "app"
          unit = "[Service]\nExecStartPre=/bin/sh -c 'echo first >>/srv/log'\nExecStart=/bin/sleep infinity"
        }"#;
    lab.write("main.tf", host("one", proxy(|_, _| {}), "") + service);
    lab.apply();
    lab.change("first", "second");
    lab.run(&["plan", "-out=saved"]).ok();
    let systemd = lab.machine("one").pid().unwrap().unwrap();
    sh(&format!("kill -s STOP {systemd}")).ok();
    let apply = lab.spawn(&["apply", "saved"]);
    // This call gives up, and so do those that kprov made at the same time.
    lab.on("one", "systemctl show -p Version").fails();
    sleep(LONG);
    sh(&format!("kill -s CONT {systemd}")).ok();
    apply.wait().ok();
    assert_eq!(lab.on("one", "xargs </srv/log").ok().stdout, "first second\n");
}
