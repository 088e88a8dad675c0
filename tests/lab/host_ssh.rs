//! Logging in to a real sshd: keys, the agent, sudo, host keys, bastions and lost connections.

use crate::support::*;

const A_FILE: &str = r#"
    resource "host_file" "a" {
      host    = local.one
      path    = "/srv/a"
      content = "a"
    }
"#;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn every_kind_of_key_logs_in() {
    let lab = one_machine();
    for (name, options) in [("rsa", "-t rsa -b 2048"), ("ecdsa", "-t ecdsa")] {
        make_key(&lab, &format!("{name}_openssh"), options);
        make_key(&lab, &format!("{name}_pem"), &format!("{options} -m PEM"));
        make_key(&lab, &format!("{name}_pkcs8"), &format!("{options} -m PKCS8"));
    }
    lab.write("crlf", format!("\u{feff}{}", lab.read("key").replace('\n', "\r\n")));
    let public = sh(&format!("cat '{}'/*.pub", lab.dir().display())).ok().stdout;
    lab.on("one", &format!("echo '{public}' >>~core/.ssh/authorized_keys")).ok();
    let text = r#"
        resource "ssh_host" "by_file" {
          for_each    = toset(["crlf", "rsa_openssh", "rsa_pem", "rsa_pkcs8", "ecdsa_openssh", "ecdsa_pem", "ecdsa_pkcs8"])
          name        = each.key
          address     = "10.77.0.2"
          user        = "core"
          private_key = file(each.key)
        }
        resource "tls_private_key" "made" { algorithm = "ED25519" }
        resource "host_file" "root" {
          host    = ssh_host.by_file["crlf"].id
          path    = "/root/.ssh/authorized_keys"
          content = tls_private_key.made.public_key_openssh
        }
        resource "ssh_host" "root" {
          name        = "root"
          address     = "10.77.0.2"
          private_key = tls_private_key.made.private_key_pem
          depends_on  = [host_file.root]
        }
        resource "ssh_host" "by_agent" {
          name    = "agent"
          address = "10.77.0.2"
          user    = "core"
          sudo    = false
        }
        resource "host_file" "own" {
          host    = ssh_host.by_agent.id
          path    = "/home/core/own"
          content = ""
        }
        "#;
    lab.write("main.tf", text);
    // The agent's first key is not the one that works.
    make_key(&lab, "stranger", "-t ed25519");
    let socket = lab.path("agent").display().to_string();
    let _agent = Process(Command::new("ssh-agent").args(["-D", "-a", &socket]).stdout(Stdio::null()).spawn().unwrap());
    let add = |key: &str| sh(&format!("SSH_AUTH_SOCK='{socket}' ssh-add '{}'", lab.path(key).display()));
    let run = |arguments: &[&str]| Run::from(lab.command(arguments).env("SSH_AUTH_SOCK", &socket).output().unwrap());
    eventually("the agent answers", || add("stranger").code == Some(0));
    run(&APPLY).fails().says("cannot log in to 10.77.0.2:22 as core").says("SSH agent");
    add("key").ok();
    run(&APPLY).ok().says("2 added");
    lab.on("one", "stat -c %U /home/core/own").ok().says("core");
    run(&["plan", "-detailed-exitcode"]).ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn host_keys_are_pinned_and_credentials_change_in_place() {
    let lab = one_host(&format!("{A_FILE}\noutput \"pin\" {{ value = ssh_host.one.host_key }}"));
    lab.on("one", "printf 'core ALL=(ALL) !ALL\n' >/etc/sudoers.d/zz").ok();
    lab.apply_fails().says("its host key must be SHA256:").says("sudo with no password");
    lab.on("one", "rm /etc/sudoers.d/zz; echo 'echo a login greeting' >~core/.bashrc").ok();
    lab.apply();
    assert_eq!(lab.output("pin"), lab.machine("one").host_key().unwrap());
    lab.plan().never_says("host key must be");

    let rekey = "cd /etc/ssh; rm ssh_host_*; ssh-keygen -q -N '' -t ed25519 -f ssh_host_ed25519_key
        ssh-keygen -q -N '' -t rsa -b 2048 -f rsa; cat rsa.pub";
    let rsa = lab.on("one", rekey).ok().stdout;
    reconfigure_sshd(&lab, "one", r"HostKey /etc/ssh/ssh_host_ed25519_key\nHostKey /etc/ssh/rsa");
    let logins = logged(&lab, "one", "Accepted publickey");
    lab.change(r#"content = "a""#, r#"content = "b""#);
    lab.apply_fails().says("not the pinned SHA256:").says("set its `host_key`");
    lab.run(&["ssh", "one", "--", "true"]).fails().says("not the pinned");
    assert_eq!(logged(&lab, "one", "Accepted publickey"), logins);

    // The server would rather show its Ed25519 key.
    lab.edit("host.tf", "user ", &format!("host_key = \"{}\"\nuser ", rsa.trim()));
    lab.apply().says("0 added, 2 changed, 0 destroyed");
    let script = "ip address add 10.77.0.3/24 dev $(ip -o route get 10.77.0.1 | cut -d' ' -f3); cat /srv/a";
    lab.on("one", script).ok().says("b");
    lab.edit("host.tf", "10.77.0.2", "10.77.0.3");
    lab.converge().says("0 added, 1 changed, 0 destroyed");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_bastion_carries_every_host_on_one_connection() {
    let lab = network();
    for (name, number) in [("jump", 2), ("one", 3), ("two", 4)] {
        boot(&lab, name, number);
        lab.network().update_dns(&format!("add {name}.lab.test 5 A 10.77.0.{number}")).unwrap();
    }
    reconfigure_sshd(&lab, "jump", "MaxStartups 1");
    reconfigure_sshd(&lab, "one", "MaxSessions 1");
    sh("ip route add unreachable 10.77.0.3; ip route add unreachable 10.77.0.4").ok();
    // Answers to the hosts' DNS queries must still get out.
    sh(&format!("ip route add 10.77.0.0/24 dev {} table 7; ip rule add sport 53 table 7", lab.network().bridge())).ok();
    lab.write("blob", std::iter::repeat_with(|| fastrand::u8(..)).take(6 << 20).collect::<Vec<_>>());
    let text = r#"
        resource "ssh_host" "node" {
          for_each    = toset(["one", "two"])
          name        = "${each.key}.lab.test"
          user        = "core"
          private_key = file("key")
          bastion     = { address = "10.77.0.2", port = 22, private_key = file("key") }
        }
        resource "host_file" "blob" {
          count  = 8
          host   = ssh_host.node[count.index % 2 == 0 ? "one" : "two"].id
          path   = "/srv/${count.index}"
          source = "blob"
        }
        "#;
    lab.write("main.tf", text);
    let secret = lab.read("key").lines().nth(4).unwrap().to_owned();
    lab.apply().says("the bastion's host key must be SHA256:").never_says(&secret);
    lab.run(&["show"]).ok().says("10.77.0.2").never_says(&secret);
    for machine in ["jump", "one", "two"] {
        assert_eq!(logged(&lab, machine, "Accepted publickey"), 1, "on {machine}");
    }
    lab.assert_no_changes();

    let mut cat = lab.command(&["ssh", "two", "--", "cat; whoami >&2; exit 3"]).stdin(Stdio::piped()).spawn().unwrap();
    cat.stdin.take().unwrap().write_all(b"through").unwrap();
    let run = Run::from(cat.wait_with_output().unwrap()).exits(3);
    assert_eq!((&*run.stdout, &*run.stderr), ("through", "core\n"));
    let fetched = lab.command(&["ssh", "one.lab.test", "--", "cat", "/srv/0"]).output().unwrap().stdout;
    assert!(fetched == fs::read(lab.path("blob")).unwrap());
    lab.run(&["ssh", "one", "--", "kill -TERM $$"]).exits(143);
    lab.run(&["ssh", "tow"]).fails().says("did you mean `two`?");
    let (dir, kprov) = (lab.dir().display(), env!("CARGO_BIN_EXE_kprov"));
    let outcome = sh(&format!("cd '{dir}'; echo 'tty; exit 5' | script -qec \"'{kprov}' ssh one\" /dev/null")).exits(5);
    outcome.says("/dev/pts/");

    // A host that drops every packet is unknown, not gone, and doesn't hold up its neighbour.
    lab.on("one", "iptables -A INPUT -j DROP").ok();
    lab.on("two", "rm /srv/1").ok();
    lab.plan().says("cannot reach one.lab.test").never_says("cannot reach two").says("1 to add");

    lab.on("one", "iptables -F INPUT").ok();
    let wrong = lab.machine("two").host_key().unwrap();
    lab.change("port = 22", &format!("host_key = \"{wrong}\""));
    lab.apply_fails().says("at the bastion: the host key of 10.77.0.2:22");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_lost_connection_fails_its_command_and_is_reopened() {
    let main_tf = r#"
        resource "gate_tcp" "late" {
          host    = local.one
          address = "127.0.0.1:2222"
        }
        resource "host_command" "cut" {
          host    = local.one
          command = "touch /srv/started; until test -e /srv/go; do sleep 0.1; done"
        }
        "#;
    let lab = one_host(main_tf);
    let mut apply = lab.apply_until("waiting for a connection");
    eventually("the command runs", || lab.on("one", "test -e /srv/started").code == Some(0));
    lab.on("one", "kill -KILL $(pgrep -u core -x sshd)").ok();
    apply.wait_until_it_says("the SSH connection was lost");
    reconfigure_sshd(&lab, "one", r"Port 22\nPort 2222");
    apply.wait().fails();
    lab.on("one", "touch /srv/go").ok();
    lab.apply().says("1 added").says("host_command.cut");
}
