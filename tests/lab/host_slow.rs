//! Steps wait for an sshd or a systemd that is late, and do nothing twice.

use crate::support::*;

const APP: &str = r#"
    resource "host_file" "config" {
      for_each = { restart = "first", reload = "one" }
      host     = local.one
      path     = "/srv/${each.key}.conf"
      content  = each.value
    }
    resource "host_service" "app" {
      host         = local.one
      name         = "app"
      files        = ["/srv/restart.conf"]
      reload_files = ["/srv/reload.conf"]
      unit         = <<-UNIT
        [Service]
        ExecStartPre=/bin/sh -c 'echo start >>/srv/log'
        ExecStart=/bin/sleep infinity
        ExecReload=/bin/sh -c 'echo reload >>/srv/log; ! grep -q broken /srv/reload.conf'
        [Install]
        WantedBy=multi-user.target
      UNIT
    }
    resource "host_service" "shipped" {
      host = local.one
      name = "ssh"
    }
"#;

/// Fails once for each file `/srv/faults/VERB.WHEN`: before it has passed the call on, or after.
const FLAKY_SYSTEMCTL: &str = r#"#!/bin/sh
fault() { for word; do rm "/srv/faults/$word.$when" 2>/dev/null && echo "Zeitlimit" >&2 && exit 1; done; :; }
when=before; fault "$@"
/usr/bin/systemctl.real "$@" || exit
when=after; fault "$@"
"#;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn calls_that_systemd_does_not_answer_are_repeated_but_no_job_is() {
    let lab = one_host(APP);
    let wrap = "mkdir /srv/faults; cd /usr/bin; cp systemctl systemctl.real; rm systemctl";
    lab.on("one", &format!("{wrap}; cat >systemctl <<'END'\n{FLAKY_SYSTEMCTL}END\nchmod 755 systemctl")).ok();
    let with_faults = |faults: &str, command: &str| {
        lab.on("one", &format!("cd /srv/faults; touch {faults}")).ok();
        lab.run(&[command, "-auto-approve"]).ok();
        assert_eq!(lab.on("one", "ls /srv/faults").ok().stdout, "", "these faults were not met");
    };
    let log = || lab.on("one", "xargs </srv/log").ok().stdout;

    with_faults("show.before enable.before enable.after is-enabled.before daemon-reload.before", "apply");
    assert_eq!(log(), "start\n");
    lab.change("first", "second");
    with_faults("restart.before restart.after daemon-reload.after", "apply");
    assert_eq!(log(), "start start\n");
    lab.change("\"one\"", "\"two\"");
    with_faults("reload.before reload.after", "apply");
    assert_eq!(log(), "start start reload\n");
    lab.assert_no_changes();

    // What systemd refuses is no reason to wait.
    lab.change("two", "broken");
    lab.write("absent.tf", "resource \"host_service\" \"absent\" {\nhost = local.one\nname = \"absent\"\n}");
    lab.apply_fails().says("cannot reload app.service").says("cannot install absent.service");
    assert_eq!(log(), "start start reload reload\n");

    with_faults("stop.before daemon-reload.before", "destroy");
    lab.on("one", "! systemctl is-active app; systemctl is-active ssh; systemctl is-enabled ssh").ok().says("inactive");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_step_waits_for_its_host_until_the_timeout_or_an_interrupt() {
    let file = "resource \"host_file\" \"a\" {\nhost = local.one\npath = \"/srv/a\"\ncontent = \"old\"\n}";
    let lab = one_host(file);
    lab.apply();
    lab.change("old", "new");
    // The plan saw the host, so nothing verifies it before the copy.
    lab.run(&["plan", "-out=saved"]).ok();
    lab.on("one", "systemctl stop ssh").ok();
    lab.plan().says("cannot reach one.lab.test").never_says("waiting for");
    let mut apply = lab.spawn(&["apply", "saved"]);
    apply.wait_until_it_says("waiting for SSH on one.lab.test");
    lab.on("one", "systemctl start ssh").ok();
    apply.wait().ok();
    lab.on("one", "cat /srv/a; systemctl stop ssh").ok().says("new");

    let apply = lab.apply_until("waiting for SSH on one.lab.test");
    apply.signal("INT");
    assert_ne!(apply.wait().never_says("gave up").code, Some(0));

    lab.edit("host.tf", "user ", "timeout = \"1s\"\nuser ");
    lab.apply_fails().says("gave up waiting for SSH on one.lab.test after 1s");
}
