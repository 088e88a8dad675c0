//! `file`, `remote-exec` and `connection`, against a real sshd.

use crate::support::*;

const CONFIGURATION: &str = r#"
resource "terraform_data" "a" {
  input = "10.77.0.2"

  connection {
    host        = self.input
    user        = "core"
    private_key = file("key")
  }
  provisioner "file" {
    content     = sensitive("swordfish")
    destination = "~/it's $(a) file"
  }
  provisioner "file" {
    source      = "tree"
    destination = "/tmp"
  }
  provisioner "file" {
    source      = "tree/"
    destination = "flat"
  }
  provisioner "file" {
    source      = "tree/inner/leaf"
    destination = "-leaf"
  }
  provisioner "remote-exec" {
    inline = ["cd /tmp/tree", "cat >made <<END", "$(id -un) in $PWD", "END", "cat made"]
  }
  provisioner "remote-exec" {
    scripts = ["script"]
    connection { bastion_host = "10.77.0.2" }
  }
  provisioner "remote-exec" {
    inline = ["echo ${sensitive("marlin")} | tr a-z A-Z", "ps -eo args >arguments"]
  }
}
"#;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn files_and_scripts_reach_a_machine_that_boots_late() {
    let lab = network();
    lab.write("main.tf", CONFIGURATION);
    lab.write("tree/inner/leaf", "green\n");
    lab.write("script", "#!/bin/sh\necho \"from $SSH_CLIENT\"\n");
    let apply = lab.apply_until("waiting for SSH");
    boot(&lab, "one", 2);
    let applied = apply.wait().ok().says("core in /tmp/tree").says("from 10.77.0.2").says("trusting the host key");
    applied.never_says("swordfish").never_says("MARLIN");

    let files =
        "cd ~core; cat it* /tmp/tree/inner/leaf flat/inner/leaf ./-leaf; stat -c %a /tmp; ls /tmp | grep -c kprov_";
    assert_eq!(lab.on("one", files).stdout, "swordfishgreen\ngreen\ngreen\n1777\n0\n");
    lab.on("one", "cat ~core/arguments").ok().says("sshd").never_says("marlin");

    let apply = |connection: &str| {
        let block = format!("connection {{\nhost = \"10.77.0.2\"\nuser = \"core\"\n{connection}\n}}");
        let provisioner = r#"provisioner "remote-exec" { inline = ["false", "touch after", "true"] }"#;
        lab.write("main.tf", format!("resource \"terraform_data\" \"b\" {{\n{block}\n{provisioner}\n}}"));
        lab.apply_fails()
    };
    apply("private_key = file(\"key\")").says("exited with status 1");
    lab.on("one", "test -e ~core/after").fails();
    apply("private_key = file(\"key\")\nhost_key = file(\"key.pub\")\ntimeout = \"0s\"").says("not the pinned");

    let allow = "sed -i '1i PasswordAuthentication yes' /etc/ssh/sshd_config; systemctl restart ssh";
    lab.on("one", &format!("echo core:halibut | chpasswd; {allow}")).ok();
    apply("password = \"halibut\"\ntimeout = \"1m\"").says("exited with status 1");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_process_in_the_background_outlives_the_apply_and_may_go_on_printing() {
    let main_tf = r#"
        locals {
          starts = "nohup sh -c 'until [ -e /tmp/go ]; do sleep 0.1; done; seq 100000 && seq 9 >&2 && mktemp /tmp/alive.XXX' &"
        }
        resource "host_command" "many" {
          count   = 12
          host    = local.one
          command = local.starts
        }
        resource "host_command" "failing" {
          host    = local.one
          command = "${local.starts}\nprintf 'last words' >&2; exit 4"
        }
        resource "terraform_data" "a" {
          connection {
            host        = "10.77.0.2"
            user        = "core"
            private_key = file("key")
          }
          provisioner "remote-exec" { inline = [local.starts, "echo started"] }
          provisioner "remote-exec" { script = "script" }
        }
        "#;
    let lab = one_host(main_tf);
    let text = "#!/bin/sh\n(until [ -e /tmp/go ]; do echo; sleep 0.1; done; mktemp /tmp/alive.XXX) &\nexit 3\n";
    lab.write("script", text);
    let applied = lab.apply_fails().says("started").says("exited with status 3");
    applied.says("(exit status 4)").says("last words");
    lab.on("one", "touch /tmp/go").ok();
    eventually("all have printed", || lab.on("one", "ls /tmp").ok().stdout.matches("alive.").count() == 15);
}
