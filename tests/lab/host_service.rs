//! Services under a real systemd.

use crate::support::*;

/// It logs each start and reload, and fails while its configuration says so.
const APP: &str = r#"
    resource "host_file" "program" {
      host    = local.one
      path    = "/opt/app/run"
      mode    = "0755"
      content = <<-SH
        #!/bin/sh
        if word=$(grep broken /etc/app/config); then echo "found $word"; sleep 0.1; exit 3; fi
        mkdir -p /var/lib/app; echo start >>/var/lib/app/log
        exec sleep infinity
      SH
    }
    resource "host_file" "config" {
      host    = local.one
      path    = "/etc/app/config"
      content = "first"
      mode    = "0644"
    }
    resource "host_file" "routes" {
      host    = local.one
      path    = "/etc/app/routes"
      content = "north"
    }
    resource "host_service" "app" {
      host            = local.one
      name            = "app"
      files           = ["/etc/app/config"]
      reload_files    = ["/etc/app/routes"]
      wipe_on_destroy = ["/var/lib/app"]
      running         = true
      timeout         = "4m"
      unit            = <<-UNIT
        [Service]
        ExecStart=/opt/app/run
        ExecReload=/bin/sh -c 'echo reload >>/var/lib/app/log'
        Restart=no
        [Install]
        WantedBy=multi-user.target
      UNIT
    }
"#;

/// What the app did since the last call.
fn events(lab: &Lab) -> String {
    lab.on("one", "xargs </var/lib/app/log; : >/var/lib/app/log").ok().stdout.trim().to_owned()
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_service_restarts_when_and_only_when_its_unit_or_files_change() {
    let lab = one_host(APP);
    lab.apply();
    assert_eq!(events(&lab), "start");
    lab.assert_no_changes();

    let check = |what: &str, expected: &str, restarts: bool| {
        let run = lab.apply();
        assert_eq!(run.text().contains("restarts app.service on one.lab.test"), restarts, "{what}: {}", run.text());
        assert_eq!(events(&lab), expected, "{what}");
        lab.assert_no_changes();
    };
    for (from, to, expected) in [
        ("first", "second", "start"),
        ("north", "south", "reload"),
        ("0644", "0600", ""),
        ("4m", "3m", ""),
        ("Restart=no", "Restart=on-watchdog", "start"),
    ] {
        lab.change(from, to);
        check(to, expected, expected == "start");
    }
    for (damage, expected, restarts) in [
        ("systemctl stop app", "start", false),
        ("systemctl kill -s KILL app; while systemctl -q is-active app; do :; done", "start", false),
        ("systemctl disable app", "", false),
        ("echo '# edited' >>/etc/systemd/system/app.service", "start", true),
        ("rm /etc/systemd/system/app.service", "start", true),
        ("echo edited >/etc/app/config", "start", true),
    ] {
        lab.on("one", damage).ok();
        lab.drifts().says("host_service.app");
        check(damage, expected, restarts);
    }

    // As if a run had died after the copy, before it could record anything.
    lab.on("one", "printf third >/etc/app/config").ok();
    lab.change("second", "third");
    check("a copy without its restart", "start", true);

    lab.change("running         = true", "running = false").apply().says("stops app.service on one.lab.test");
    lab.on("one", "systemctl is-active app").exits(3);
    lab.assert_no_changes();

    lab.destroy();
    let left = "find /etc/systemd /var/lib -name 'app*' -maxdepth 3 ! -name 'app[a-z]*'; systemctl list-units --all -q 'app.*'";
    assert_eq!(lab.on("one", left).ok().stdout, "");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_service_that_cannot_start_shows_its_log_and_the_next_apply_carries_on() {
    let lab = one_host(&APP.replace("first", "broken on purpose"));
    let fails = || lab.apply_fails().says("last log lines of app.service");
    fails().says("did not start").says("exit status 3").says("found broken on purpose");
    lab.change("Restart=no", "Restart=always\nRestartSec=0.3\n[Unit]\nStartLimitIntervalSec=0");
    fails().says("keeps crashing");
    lab.change("broken on purpose", "mended").apply().says("0 added");
    lab.on("one", "systemctl show -p NRestarts,SubState app").ok().says("NRestarts=0").says("running");
    lab.assert_no_changes();

    // It never says that it is ready, and is slow to stop.
    lab.change("Restart=always", "Type=notify\nTimeoutStartSec=0\nExecStopPost=/bin/sleep 1");
    lab.change("\"4m\"", "\"3s\"");
    fails().says("gave up waiting for app.service");
    lab.change("\"3s\"", "\"4m\"\nwait = false").apply();
    let invocation = || lab.on("one", "systemctl show -p InvocationID app").ok().stdout;
    let before = invocation();
    lab.change("mended", "changed").apply();
    assert_ne!(invocation(), before, "the old process outlived the step");
    lab.assert_no_changes();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn one_of_a_start_group_goes_first_and_another_if_it_fails() {
    // The very first start fails. The second takes a while, and the last two end only when both have begun.
    let main_tf = r#"
        resource "host_file" "program" {
          host    = local.one
          path    = "/opt/replica"
          mode    = "0755"
          content = <<-SH
            #!/bin/sh
            echo begin >>/srv/log
            begun() { grep -c begin /srv/log; }
            case $(begun) in
              1) sleep 1; echo fail >>/srv/log; exit 1 ;;
              2) sleep 1 ;;
              *) until [ "$(begun)" -ge 4 ]; do sleep 0.1; done ;;
            esac
            echo up >>/srv/log
          SH
        }
        resource "host_service" "replica" {
          count       = 4
          host        = local.one
          name        = "replica${count.index}"
          unit        = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/opt/replica"
          start_group = "the replicas"
          timeout     = "1m"
        }
        "#;
    let lab = one_host(main_tf);
    lab.apply_fails().says("waiting for the first of the replicas").says("did not start");
    assert_eq!(lab.on("one", "xargs </srv/log").ok().stdout, "begin fail begin up begin begin up up\n");
    lab.converge();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_file_that_nothing_delivers_fails_the_plan() {
    let lab = one_host(&APP.replace(r#"["/etc/app/config"]"#, r#"["/etc/app/config", "/etc/app/peer.crt"]"#));
    lab.plan_fails().says("/etc/app/peer.crt").says("app.service");
    lab.on("one", "mkdir /etc/app; touch /etc/app/peer.crt").ok();
    lab.apply();

    // The program is on the host, but this plan would delete it. Only the unit's text names it.
    lab.change(r#"path    = "/opt/app/run""#, r#"path = "/opt/app/elsewhere""#);
    lab.plan_fails().says("/opt/app/run").says("app.service");

    // A file that is kept on destroy stays, so the unit may go on naming it.
    lab.change(r#"path = "/opt/app/elsewhere""#, "keep_on_destroy = true\npath = \"/opt/app/run\"").apply();
    lab.change(r#"path = "/opt/app/run""#, r#"path = "/opt/app/elsewhere""#).converge();

    // The plan cannot read this unit, so its step looks for the file.
    let late = r#"
        resource "random_id" "late" { byte_length = 4 }
        resource "host_service" "late" {
          host = local.one
          name = "late"
          unit = "[Service]\nExecStart=/bin/true --key-file=/etc/app/${random_id.late.hex}.key"
        }"#;
    lab.write("late.tf", late);
    lab.apply_fails().says("error[unmet-need]").says("late.service names /etc/app/");
    lab.on("one", "test ! -e /etc/systemd/system/late.service").ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn units_that_the_os_ships_are_left_as_they_were_found() {
    let main_tf = r#"
        resource "host_service" "shipped" {
          for_each = toset(["ssh.service", "idle.service", "systemd-journald"])
          host     = local.one
          name     = each.key
        }
        resource "host_service" "once" {
          host = local.one
          name = "once"
          unit = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/srv/once'"
        }
        "#;
    let lab = one_host(main_tf);
    let unit = r"[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    lab.on("one", &format!("printf '{unit}' >/lib/systemd/system/idle.service")).ok();
    let show = || lab.on("one", "systemctl show -p MainPID,UnitFileState ssh systemd-journald idle").ok().stdout;
    let before = show();
    lab.apply();
    lab.on("one", "systemctl is-active idle; systemctl is-enabled idle").ok();
    lab.assert_no_changes();
    lab.destroy();
    assert_eq!(show(), before);
    assert_eq!(lab.on("one", "cat /srv/once").ok().stdout, "ran\n");
}
