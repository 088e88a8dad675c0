//! `host_settings` on one machine. It shares this machine's kernel, so only `net.*` sysctls are its own.

use crate::support::*;

const SOMAXCONN: &str = "cat /proc/sys/net/core/somaxconn";

fn set(lab: &Lab, settings: &str) {
    lab.write("main.tf", format!("resource \"host_settings\" \"it\" {{\nhost = local.one\n{settings}\n}}"));
}

#[track_caller]
fn read(lab: &Lab, script: &str) -> String {
    lab.on("one", script).ok().stdout.trim().to_owned()
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn settings_are_applied_kept_mended_and_undone() {
    let lab = &one_host("");
    lab.issue("ca", None, "");
    lab.write("ca.crt", format!("\u{feff}{}", lab.read("ca.crt").replace('\n', "\r\n")));
    let trusts = "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt";
    let whole = format!("{SOMAXCONN} /etc/motd; {trusts}; find /etc /var/lib -name '*kprov*' -o -name new | sort");
    let (before, trusted) = (read(lab, &whole), read(lab, trusts));
    let settings = r#"
        sysctls = { "net.core.somaxconn" = 1234, "net.ipv4.ip_local_port_range" = "20000  29000" }
        files = {
          "/etc/motd"       = { content = "it's $HOME\n" }
          "/etc/new/secret" = { content = sensitive("sesame"), owner = "core" }
        }
        trusted_cas = [file("ca.crt")]"#;
    set(lab, settings);
    lab.converge().never_says("sesame").never_says("restarts");
    let state = format!("{SOMAXCONN} /etc/motd; stat -c '%a %U' /etc/new/secret; {trusts}");
    let wanted = format!("1234\nit's $HOME\n600 core\n{}", trusted.parse::<u32>().unwrap() + 1);
    assert_eq!(read(lab, &state), wanted);

    // This is what a boot runs.
    read(lab, "echo 99 >/proc/sys/net/core/somaxconn; /usr/lib/systemd/systemd-sysctl --prefix=/net");
    lab.assert_no_changes();

    let damage = "echo 99 >/proc/sys/net/core/somaxconn; echo x >/etc/motd; chmod 644 /etc/new/secret
        : >/etc/ssl/certs/ca-certificates.crt";
    read(lab, damage);
    lab.drifts().says_all(["somaxconn is 99", "/etc/motd differs", "secret has another mode", "the trusted CAs"]);
    lab.converge();
    assert_eq!(read(lab, &state), wanted);

    // What kprov wrote earlier is not the file to put back.
    set(lab, &settings.replace("1234", "2345").replace("sesame", "barley"));
    lab.converge();
    set(lab, "");
    lab.converge();
    assert_eq!(read(lab, &whole), before);
    set(lab, settings);
    lab.apply();
    lab.destroy();
    assert_eq!(read(lab, &whole), before);
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn what_the_host_refuses_fails_and_is_not_kept_for_the_next_boot() {
    let lab = &one_host("");
    let before = read(lab, SOMAXCONN);
    read(lab, "mkdir -p /etc/kubernetes; ln -s /etc/kubernetes /etc/k8s");
    for (settings, problem) in [
        (r#"sysctls = { "net.core.somaxconn" = 5, "net.core.zzz" = 1 }"#, "the kernel has no sysctl net.core.zzz"),
        (r#"sysctls = { "net.core.somaxconn" = "many" }"#, "the kernel refuses many"),
        (r#"files = { "/etc/k8s/x" = { content = "" } }"#, "leads into /etc/kubernetes"),
        (r#"files = { "/etc/x" = { content = "", owner = "nobdy" } }"#, "lacks the owner or group of /etc/x"),
        (r#"files = { "/etc/x" = { content = "", restarts = ["chrny"] } }"#, "has no chrny.service"),
    ] {
        set(lab, settings);
        lab.apply_fails().says(problem);
        read(lab, "test ! -e /etc/sysctl.d/99-zz-kprov.conf");
    }
    set(lab, "");
    lab.converge();
    assert_eq!(read(lab, &format!("test ! -e /etc/x; {SOMAXCONN}")), before);
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_service_restarts_for_what_it_reads_and_for_nothing_else() {
    const RESTART: &str = "restarts reader.service on one.lab.test";
    let lab = &one_host("");
    let unit = r"[Service]\nExecStart=/bin/sh -c '! grep -s bad /etc/reader && exec sleep infinity'\n";
    read(lab, &format!("printf \"{unit}\" >/etc/systemd/system/reader.service; systemctl start reader"));
    let run = || read(lab, "systemctl is-active reader; systemctl show --value -p InvocationID reader");
    let apply = |settings: &str, restarts: bool| {
        let before = run();
        set(lab, settings);
        assert_eq!(lab.converge().never_says("sesame").text().contains(RESTART), restarts, "{settings}");
        assert_eq!(run() != before, restarts, "{settings}");
    };
    let files = |own: &str, motd: &str| {
        format!(
            r#"files = {{
              "/etc/reader" = {{ content = "{own}", restarts = ["reader"] }}
              "/etc/motd"   = {{ content = "{motd}" }}
            }}"#
        )
    };
    apply(&files("1", "1"), true);
    apply(&files("1", "2"), false);
    read(lab, "echo edited >/etc/reader");
    apply(&files("1", "2"), true);

    set(lab, &files("bad", "2"));
    lab.apply_fails().says("reader.service does not run with its new settings");
    set(lab, &files("bad-sesame", "2").replace(r#""bad-sesame""#, r#"sensitive("bad-sesame")"#));
    lab.apply_fails().says("does not run with its new settings").never_says("sesame");
    set(lab, &files("1", "2"));
    lab.converge().says(RESTART);
    apply("", true);

    let proxy = r#"proxy = { https = "http://me:sesame@proxy.lab.test:3128", services = ["reader"] }"#;
    let environment = r"tr '\0' '\n' </proc/$(systemctl show --value -p MainPID reader)/environ";
    apply(proxy, true);
    lab.on("one", environment).ok().says("HTTPS_PROXY=http://me:sesame@proxy.lab.test:3128");
    let public = "systemctl show reader; su core -c 'grep -rs sesame /etc /var/lib /run/systemd; true'";
    lab.on("one", public).ok().never_says("sesame");
    apply(&format!("{proxy}\nproxy_exceptions = [\"10.0.0.0/24\"]"), false);
    apply("", true);
    lab.on("one", environment).ok().never_says("PROXY");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn only_the_packages_that_it_installed_are_removed() {
    let lab = &one_host("");
    lab.make_repository();
    let settings = |packages: &str| {
        format!(
            r#"packages = [{packages}]
            files = {{
              "/etc/apt/sources.list" = {{ content = "deb [trusted=yes] file:/srv ./\n" }}
              "/srv/Packages"         = {{ content = file("repository/Packages") }}
              "/srv/widget.deb"       = {{ content_base64 = filebase64("repository/widget.deb") }}
              "/etc/widget"           = {{ content = "", owner = "widget" }}
              "/usr/share/widget"     = {{ content = "ours" }}
            }}"#
        )
    };
    set(lab, &settings(&format!(r#""curl", "{WIDGET}=1.0""#)));
    lab.converge();
    assert_eq!(read(lab, "widget; stat -c %U /etc/widget; cat /usr/share/widget"), "a widget\nwidget\nours");
    assert!(read(lab, &format!("apt-cache policy {WIDGET}")).contains("1.0 999"), "updates would replace it");

    // As an installation that was cut short leaves it.
    read(lab, &format!("dpkg --remove {WIDGET}; touch /var/lib/dpkg/updates/0000"));
    lab.drifts().says("is not installed");
    lab.converge();

    set(lab, &settings(r#""no-such-package""#));
    lab.apply_fails().says("apt could not install no-such-package");
    set(lab, "");
    lab.converge();
    read(lab, "test ! -e /usr/bin/widget; curl --version; grep -q debian /etc/apt/sources.list");

    // As on Flatcar.
    read(lab, "rm /usr/bin/apt-get");
    set(lab, &settings(r#""curl""#));
    lab.plan_fails().says("one.lab.test is to get packages").says("main.tf");
    lab.try_apply(&["-refresh=false"]).fails().says("no apt or dnf");
    read(lab, "test ! -e /srv/Packages");
}
