//! `kprov reboot` and `kprov patch` on bare machines, with each system's package manager.

use crate::support::updates::postinst;
use crate::support::*;

const REBOOT: [&str; 2] = ["reboot", "-auto-approve"];
const PATCH: [&str; 2] = ["patch", "-auto-approve"];

/// These machines take turns in this order, with a step on each side that leaves a line in the file `steps`.
fn fleet(names: &[&str]) -> Lab {
    let lab = network();
    names.iter().zip(2..).for_each(|(name, number)| boot(&lab, name, number));
    let configuration = r#"
        variable "names" {}
        variable "timeout" { default = "2m" }
        variable "before" { default = "true" }
        locals { numbers = { for at, name in var.names : name => at + 2 } }

        resource "ssh_host" "node" {
          for_each    = local.numbers
          name        = "${each.key}.lab.test"
          address     = "10.77.0.${each.value}"
          user        = "core"
          private_key = file("key")
          timeout     = var.timeout
          rollout     = { unit = each.key, order = each.value }
        }
        resource "host_round" "start" {}
        resource "host_update" "node" {
          for_each    = local.numbers
          host        = ssh_host.node[each.key].id
          environment = { NODE = each.key }
          depends_on  = [host_round.start]
          steps = [
            { name = "note the start", command = "echo before $NODE >>steps", local = true, timeout = "1m" },
            { name = "on the node", command = var.before, local = false, timeout = "1m" },
          ]
        }
        resource "host_reboot" "node" {
          for_each    = local.numbers
          host        = ssh_host.node[each.key].id
          environment = { NODE = each.key }
          timeout     = var.timeout
          steps       = [{ name = "note the end", command = "echo after $NODE >>steps", local = true, timeout = "1m" }]
        }
        resource "host_round" "end" {
          end        = true
          depends_on = [host_reboot.node]
        }"#;
    lab.write("main.tf", configuration);
    lab.write("names.auto.tfvars.json", json!({ "names": names }).to_string());
    lab.apply();
    lab
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_halted_reboot_carries_on_and_reboots_no_host_twice() {
    let lab = fleet(&["one", "two", "three"]);
    let boots = || ["one", "two", "three"].map(|name| lab.boot_id(name));
    let first = boots();
    lab.run(&["reboot", "tow"]).fails().says("there is no node named `tow`").says("two");
    lab.run(&["reboot"]).fails().says("needs approval").says("reboots one.lab.test").says("runs \"note the end\"");
    lab.run(&["reboot", "-abandon"]).fails().says("nothing to abandon");

    // It powers off where it should reboot.
    lab.on("two", "rm /lib/systemd/system-shutdown/kprov-reboot").ok();
    let halted = lab.run(&["reboot", "-auto-approve", "-var=timeout=20s"]).fails();
    halted.says("gave up waiting for two.lab.test to come back from its reboot").says("`kprov reboot` carries on");
    assert_eq!(lab.read("steps"), "before one\nafter one\nbefore two\n");
    lab.machine("two").boot().unwrap();
    let second = boots();
    assert!(first[0] != second[0] && first[1] != second[1] && first[2] == second[2]);
    lab.run(&["status"]).ok().says("`kprov reboot` is not finished");

    // A plain apply ends the open turn, and begins none.
    lab.apply().says("ends the turn of two.lab.test").says("unfinished-maintenance");
    assert_eq!(boots(), second);
    lab.run(&["reboot", "-out=saved"]).ok().says("Done already: 2 nodes. Left: 1 node.");
    assert_eq!(lab.run(&["show", "-json", "saved"]).ok().json()["operation"]["kind"], "reboot");
    lab.run(&["apply", "saved"]).ok();
    let third = boots();
    assert!(third[..2] == second[..2] && third[2] != second[2]);
    assert_eq!(lab.read("steps"), "before one\nafter one\nbefore two\nafter two\nbefore three\nafter three\n");
    lab.run(&["plan", "-detailed-exitcode"]).ok().never_says("unfinished-maintenance");
    lab.run(&["drift"]).ok();

    let refused = lab.run(&["reboot", "TWO.lab.test", "-auto-approve", "-var=before=echo not now; false"]).fails();
    refused.says("the step \"on the node\" failed").says("not now").says("`kprov reboot two` carries on");
    lab.run(&["reboot", "-abandon", "-auto-approve"]).ok().says("abandons `kprov reboot two`");
    assert_eq!(boots(), third);
    lab.run(&["drift"]).ok();

    let secret = "-var=before=echo sesame | rev; false";
    lab.change(
        r#"variable "before" { default = "true" }"#,
        "variable \"before\" {\ndefault = \"true\"\nsensitive = true\n}",
    );
    lab.run(&["reboot", "one", "-auto-approve", secret]).fails().says("output is not shown").never_says("emases");

    // A step that outlives kprov ends before its turn does.
    let step = "-var=before=touch /run/begun; until [ -e /run/go-on ]; do sleep 0.2; done";
    let mut reboot = lab.spawn(&["reboot", "one", "-auto-approve", step]);
    reboot.wait_until("the step has begun", |_| lab.on("one", "ls /run").stdout.contains("begun"));
    reboot.kill();
    let apply = lab.apply_until("still running a step");
    lab.on("one", "touch /run/go-on").ok();
    apply.wait().ok();

    lab.on("one", "systemctl mask reboot.target").ok();
    lab.run(&REBOOT).fails().says("one.lab.test refuses to reboot");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn apt_installs_what_the_plan_showed_through_a_lock_a_lost_connection_and_a_kill() {
    let lab = fleet(&["one"]);
    let settings = |text| format!("mkdir etc; echo {text} >etc/tool.conf; echo /etc/tool.conf >DEBIAN/conffiles");
    lab.install_first_version("one", "tool", &settings("old"));
    lab.install_first_version("one", "pinned", "");
    lab.on("one", "echo edited >/etc/tool.conf; apt-mark hold pinned; apt-mark auto tool").ok();
    lab.run(&["patch"]).ok().says("No node has updates");

    let upheaval = "systemctl stop ssh; kill $(pidof sshd) || :; sleep 2; systemctl start ssh
        touch /run/configuring; until [ -e /run/go-on ]; do sleep 0.2; done";
    let contents = format!("{}\necho 'Depends: helper' >>DEBIAN/control\n{}", settings("new"), postinst(upheaval));
    lab.publish("one", "tool", "2", &contents);
    lab.publish("one", "helper", "1", "");
    lab.publish("one", "pinned", "2", "");
    let plan = lab.run(&["patch", "-out=saved"]).ok().says("tool 1 -> 2").says("helper 1 (new)");
    plan.says("only if its updates ask for that").says("apt keeps back updates on one.lab.test: pinned");

    // Another apt has the lock, and a newer version appears that the plan did not show.
    lab.publish("one", "tool", "3", &postinst("touch /run/reboot-required"));
    let busy =
        "systemd-run --unit=other-apt apt-get -o 'DPkg::Pre-Invoke::=touch /run/locked; sleep 600' -y remove socat
        until [ -e /run/locked ]; do sleep 0.1; done";
    lab.on("one", busy).ok();
    let (boot, mut apply) = (lab.boot_id("one"), lab.spawn(&["apply", "saved"]));
    apply.wait_until_it_says("Waiting for cache lock");
    lab.on("one", "systemctl stop other-apt").ok();
    apply.wait_until("the package is being configured", |_| lab.on("one", "ls /run").stdout.contains("configuring"));
    apply.kill();
    let mut apply = lab.apply_until("still installing updates");
    assert!(!apply.has_ended());
    lab.on("one", "touch /run/go-on").ok();
    apply.wait().ok();
    assert_eq!(["tool", "pinned"].map(|name| lab.installed_version("one", name)), ["2 installed", "1 installed"]);
    assert_eq!(
        lab.on("one", "cat /etc/tool.conf; apt-mark showauto tool helper").ok().stdout,
        "edited\nhelper\ntool\n"
    );
    assert_eq!(lab.boot_id("one"), boot);

    lab.run(&PATCH).ok().says("carries on `kprov patch`").says("tool 2 -> 3").says("has rebooted");
    assert_ne!(lab.boot_id("one"), boot);

    // A package that fails is tried again, and not taken for installed.
    let boot = lab.boot_id("one");
    lab.publish("one", "tool", "4", &postinst("test -e /run/mended || { echo out of luck; exit 1; }"));
    lab.run(&PATCH).fails().says("the installation on one.lab.test failed").says("out of luck");
    lab.on("one", "touch /run/mended").ok();
    lab.run(&PATCH).ok().says("tool 4 (left half installed)").says("needs no reboot");
    assert_eq!((lab.installed_version("one", "tool"), lab.boot_id("one")), ("4 installed".into(), boot));

    // What did get installed still needs its reboot.
    lab.install_first_version("one", "intel-microcode", "");
    lab.publish("one", "intel-microcode", "2", "");
    lab.publish("one", "tool", "4.1", &postinst("test -e /run/mended-again || { echo no luck; exit 1; }"));
    lab.run(&PATCH).fails().says("the installation on one.lab.test failed");
    lab.apply().says("the updates of one.lab.test had failed");
    lab.on("one", "touch /run/mended-again").ok();
    lab.run(&PATCH).ok().says("intel-microcode was updated").says("has rebooted");

    // What the update depends on has gone since the plan.
    lab.publish("one", "tool", "5", "echo 'Depends: helper' >>DEBIAN/control");
    lab.run(&["patch", "-out=saved"]).ok().never_says("helper");
    lab.on("one", "dpkg --remove helper").ok();
    lab.run(&["apply", "saved"]).fails().says("would now also install helper 1, which the plan did not show");
    assert_eq!(lab.installed_version("one", "tool"), "4.1 installed");

    lab.on("one", "echo 'deb [trusted=yes] http://127.0.0.1:9/ ./' >>/etc/apt/sources.list").ok();
    lab.run(&PATCH).fails().says("cannot examine one").says("127.0.0.1:9");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn dnf_installs_a_kernel_beside_the_old_and_reboots() {
    let archive = Run::from(Command::new(checkout().join("tests/hosts/prepare-dnf")).output().unwrap()).ok().stdout;
    let lab = fleet(&["one"]);
    let mut tar = lab.machine("one").exec("tar");
    tar.args(["-x", "--keep-directory-symlink", "-C", "/"]).stdin(File::open(archive.trim()).unwrap());
    Run::from(tar.output().unwrap()).ok();
    let publish = |name: &str, version: &str, tags: &str| {
        let spec = format!(
            "Name: {name}\nVersion: {version}\nRelease: 1\nSummary: test\nLicense: MIT\nBuildArch: noarch\n{tags}\n\
             %description\ntest\n%files"
        );
        let build = "rpmbuild --quiet -bb -D '_rpmdir /srv/rpms' /tmp/spec; createrepo_c --quiet /srv/rpms";
        lab.on("one", &format!("echo '{spec}' >/tmp/spec; {build}")).ok();
    };
    let system = r"rm /usr/bin/apt-get; ldconfig; mkdir -p /etc/yum.repos.d /etc/dnf/vars /etc/rpm /srv/rpms
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; echo 9 >/etc/dnf/vars/releasever
        printf '[main]\ninstallonly_limit=2\n' >/etc/dnf/dnf.conf
        printf '[local]\nname=local\nbaseurl=file:///srv/rpms\ngpgcheck=0\n' >/etc/yum.repos.d/local.repo";
    lab.on("one", system).ok();
    let long = "a-tool-with-a-name-that-is-far-too-long-for-a-column-of-any-terminal-at-all";
    [("kernel", "1"), ("kernel", "2"), (long, "1")].iter().for_each(|(name, version)| publish(name, version, ""));
    lab.on("one", &format!("sleep 1; dnf -y install kernel-1 kernel-2 {long}; sleep 1")).ok();
    lab.drifts().says("one.lab.test is waiting for a reboot: kernel was updated");
    lab.run(&PATCH).ok().says("has rebooted");
    lab.run(&["drift"]).ok();

    publish("helper", "1", "");
    publish(long, "2", "Epoch: 1\nRequires: helper");
    let boot = lab.boot_id("one");
    lab.on("one", &format!("mkdir -p /var/lib/kprov; echo {long} >/var/lib/kprov/pinned-packages")).ok();
    lab.run(&["patch"]).ok().says("No node has updates");
    lab.on("one", "rm /var/lib/kprov/pinned-packages").ok();
    let patched = lab.run(&PATCH).ok().says(&format!("{long}.noarch 1-1 -> 1:2-1"));
    patched.says("helper.noarch 1-1 (new)").says("needs no reboot");
    assert_eq!(lab.boot_id("one"), boot);

    publish("kernel", "3", "");
    let plan = lab.run(&["patch", "-out=saved"]).ok().says("kernel.noarch 2-1 -> 3-1");
    plan.says("kernel.noarch 1-1 (removed)").says("A reboot is due on one.lab.test: kernel is updated");
    publish("kernel", "4", "");
    lab.run(&["apply", "saved"]).ok();
    assert_ne!(lab.boot_id("one"), boot);
    let installed = lab.on("one", &format!("rpm -q --qf '%{{VERSION}} ' kernel {long} helper")).ok().stdout;
    assert_eq!(installed, "2 3 2 1 ");

    publish("heir", "1", "Obsoletes: helper\nProvides: helper");
    lab.run(&PATCH).ok().says("heir.noarch 1-1 (new)").says("helper.noarch 1-1 (removed)");

    publish("heir", "2", "Provides: helper");
    publish(long, "3", "Epoch: 1");
    lab.run(&["patch", "-out=saved"]).ok();
    lab.on("one", "rm /srv/rpms/noarch/heir-2*; createrepo_c --quiet /srv/rpms; dnf --refresh makecache").ok();
    lab.run(&["apply", "saved"]).fails().says("heir");
}

/// A container cannot run Flatcar, so a script gives update_engine's answers.
#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_staged_flatcar_or_a_newer_kernel_is_waiting_for_a_reboot() {
    let lab = fleet(&["one"]);
    lab.on("one", "sleep 1; touch /boot/vmlinuz-99.0.0-1-amd64").ok();
    lab.drifts().says("one.lab.test is waiting for a reboot: kernel 99.0.0-1-amd64 is installed");
    lab.run(&REBOOT).ok();
    lab.run(&["drift"]).ok();

    let engine = r#"cat >/usr/bin/update_engine_client <<'END'
#!/bin/sh
if [ -e /run/staged ]; then state=UPDATED_NEED_REBOOT version=$(cat /run/staged); else state=IDLE version=0.0.0; fi
printf 'LAST_CHECKED_TIME=0\nPROGRESS=0.000000\nCURRENT_OP=UPDATE_STATUS_%s\nNEW_VERSION=%s\nNEW_SIZE=0\n' $state $version
END
        chmod 755 /usr/bin/update_engine_client; echo VERSION_ID=4230.2.1 >/etc/os-release"#;
    lab.on("one", engine).ok();
    lab.run(&["patch"]).ok().says("No node has updates");
    lab.on("one", "echo 4230.2.2 >/run/staged").ok();
    let status = lab.run(&["status", "-json"]).ok().json();
    let waiting = json!([{ "node": "one.lab.test", "reasons": ["Flatcar 4230.2.2 is staged"] }]);
    assert_eq!(status["reboots"]["waiting"], waiting);
    lab.run(&PATCH).fails().says("Flatcar 4230.2.1 -> 4230.2.2").says("so 4230.2.2 did not boot");
    lab.run(&PATCH).fails().says("so 4230.2.2 did not boot");

    let boots_it = "echo 4230.2.2 >/run/staged; echo 'echo VERSION_ID=4230.2.2 >/etc/os-release' >>/lib/systemd/system-shutdown/kprov-reboot";
    lab.on("one", boots_it).ok();
    lab.run(&PATCH).ok().says("has rebooted");

    // update_engine has restarted, and no longer knows what it staged.
    lab.on("one", &boots_it.replacen("4230.2.2", "0.0.0", 1).replace("4230.2.2", "4230.2.3")).ok();
    lab.run(&PATCH).ok().says("Flatcar 4230.2.2 -> next").says("has rebooted");
    lab.run(&["drift"]).ok();
}
