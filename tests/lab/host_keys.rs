//! Keys and host keys in the forms that OpenSSH's tools write, and agents that hold many.

use crate::support::*;

/// Runs a script in the project's directory.
fn here(lab: &Lab, script: &str) -> String {
    sh(&format!("cd '{}'; export SSH_AUTH_SOCK=$PWD/agent\n{script}", lab.dir().display())).ok().stdout
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn private_keys_log_in_however_they_were_saved() {
    let lab = one_machine();
    reconfigure_sshd(&lab, "one", "MaxStartups 100");
    let script = r#"mkdir keys
        for kind in rsa:2048 ecdsa:256 ecdsa:384 ecdsa:521 ed25519:256; do for format in RFC4716 PEM PKCS8; do
            ssh-keygen -q -N '' -t "${kind%:*}" -b "${kind#*:}" -m $format -f "keys/${kind%:*}${kind#*:}-$format"
        done; done
        cat keys/*.pub; rm keys/*.pub
        for key in rsa2048-PEM ecdsa384-PKCS8 ed25519256-RFC4716; do
            { printf '\357\273\277'; sed 's/$/\r/' keys/$key; } >keys/$key-windows
            printf %s "$(cat keys/$key)" >keys/$key-unended
            { echo; sed 's/^/    /' keys/$key; echo '  '; } >keys/$key-indented
        done"#;
    let public = here(&lab, script);
    lab.on("one", &format!("echo '{public}' >>~core/.ssh/authorized_keys")).ok();
    let hosts = r#"
        resource "ssh_host" "h" {
          for_each    = fileset("keys", "*")
          name        = each.key
          address     = "10.77.0.2"
          user        = "core"
          sudo        = false
          private_key = file("keys/${each.key}")
        }"#;
    lab.write("main.tf", hosts);
    lab.apply().says("24 added");

    for (make, says) in [
        ("ssh-keygen -q -N secret -t ed25519 -f bad", "add it to ssh-agent"),
        ("ssh-keygen -q -N secret -t ecdsa -m PEM -f bad", "add it to ssh-agent"),
        ("ssh-keygen -q -N secret -t ecdsa -m PKCS8 -f bad", "add it to ssh-agent"),
        ("cp key.pub bad", "without `.pub`"),
        ("ssh-keygen -e -f key.pub >bad", "without `.pub`"),
        ("head -n 4 key >bad", "cut short"),
    ] {
        here(&lab, &format!("{make}; mv bad keys/bad"));
        lab.plan_fails().says("main.tf:8").says(says);
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn generated_keys_log_in() {
    let lab = one_machine();
    reconfigure_sshd(&lab, "one", "MaxStartups 100");
    // Half of all P521 keys are written with a leading zero.
    let keys = r#"
        resource "tls_private_key" "k" {
          count       = 12
          algorithm   = try(["RSA", "ED25519"][count.index], "ECDSA")
          ecdsa_curve = try(["P224", "P224", "P256", "P384"][count.index], "P521")
        }
        resource "local_file" "public" {
          filename = "public"
          content  = join("", tls_private_key.k[*].public_key_openssh)
        }"#;
    lab.write("main.tf", keys);
    lab.apply();
    lab.on("one", &format!("echo '{}' >>~core/.ssh/authorized_keys", lab.read("public"))).ok();
    let hosts = r#"
        resource "ssh_host" "h" {
          count       = 12
          name        = "h${count.index}"
          address     = "10.77.0.2"
          user        = "core"
          sudo        = false
          private_key = tls_private_key.k[count.index].private_key_openssh
        }"#;
    lab.write("hosts.tf", hosts);
    lab.apply().says("12 added");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn host_keys_pin_however_they_were_printed() {
    let lab = one_machine();
    let rekey =
        "cd /etc/ssh; for kind in rsa ecdsa; do ssh-keygen -q -N '' -t $kind -f $kind; done; cat rsa.pub ecdsa.pub";
    lab.write("both", lab.on("one", rekey).ok().stdout);
    let keys = r"HostKey /etc/ssh/ssh_host_ed25519_key\nHostKey /etc/ssh/rsa\nHostKey /etc/ssh/ecdsa";
    reconfigure_sshd(&lab, "one", &format!(r"MaxStartups 100\nPort 22\nPort 2222\n{keys}"));
    let script = r#"mkdir pins; cd pins
        head -n 1 ../both >rsa; tail -n 1 ../both >ecdsa
        for kind in rsa ecdsa; do
            for format in RFC4716 PKCS8; do ssh-keygen -e -m $format -f $kind >$kind-$format; done
            ssh-keygen -l -f $kind >$kind-listed
            ssh-keygen -l -f $kind | cut -d' ' -f2 >$kind-fingerprint
        done
        ssh-keygen -e -m PEM -f rsa >rsa-PEM
        ssh-keygen -r 10.77.0.2 -f rsa >rsa-sshfp
        ssh-keyscan 10.77.0.2 >scan 2>&1
        ssh-keyscan -p 2222 10.77.0.2 >scan-port 2>&1
        ssh-keyscan -H -p 2222 10.77.0.2 >scan-hashed 2>&1
        { printf '\357\273\277'; sed 's/$/\r/' scan; } >scan-windows
        { echo "other $(cat ../key.pub)"; echo "[10.77.0.2]:2222 $(cat rsa)"; } >known
        cp known known-hashed; ssh-keygen -q -H -f known-hashed; rm known-hashed.old
        ssh-keygen -F '[10.77.0.2]:2222' -f known-hashed >found"#;
    here(&lab, script);
    let hosts = r#"
        resource "ssh_host" "h" {
          for_each    = fileset("pins", "*")
          name        = each.key
          address     = "10.77.0.2"
          port        = 2222
          user        = "core"
          sudo        = false
          private_key = file("key")
          host_key    = file("pins/${each.key}")
        }
        resource "ssh_host" "behind" {
          name        = "behind"
          address     = "127.0.0.1"
          user        = "core"
          private_key = file("key")
          host_key    = file("pins/rsa-fingerprint")
          bastion     = { address = "10.77.0.2", host_key = file("pins/ecdsa-fingerprint") }
        }"#;
    lab.write("main.tf", hosts);
    lab.converge().says("20 added");

    here(&lab, "rm pins/scan* pins/known* pins/*-[A-Zls]*");
    lab.apply();
    // The last has the server's key too, but as another host's.
    for wrong in [
        "cat key.pub",
        "ssh-keygen -l -f key.pub",
        r#"echo "[10.77.0.2]:2222 $(cat key.pub)"; echo "other $(cat pins/rsa)""#,
    ] {
        here(&lab, &format!("({wrong}) >pins/wrong"));
        lab.apply_fails().says("not the pinned SHA256:").never_says("gave up");
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn every_key_of_an_agent_is_tried_whatever_max_auth_tries_is() {
    let lab = network();
    boot(&lab, "jump", 2);
    boot(&lab, "one", 3);
    make_key(&lab, "rsa", "-t rsa -b 2048");
    make_key(&lab, "inner", "-t ecdsa");
    make_key(&lab, "authority", "-t ed25519");
    // Only a certificate opens this one.
    let authority = format!("cert-authority {}", lab.read("authority.pub"));
    lab.on("one", &format!("echo '{authority}' >~core/.ssh/authorized_keys")).ok();
    reconfigure_sshd(&lab, "one", "MaxAuthTries 1");

    let socket = lab.path("agent").display().to_string();
    let _agent = Process(Command::new("ssh-agent").args(["-D", "-a", &socket]).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent listens", || lab.path("agent").exists());
    here(&lab, "for n in 1 2 3 4 5 6 7; do ssh-keygen -q -N '' -t ed25519 -f other$n; ssh-add -q other$n; done");
    // A security key that is not plugged in. The bastion knows it, so the agent is asked to sign, and cannot.
    let absent = add_absent_security_key(&socket);
    lab.on("jump", &format!("echo '{absent}' >>~core/.ssh/authorized_keys")).ok();
    here(&lab, "ssh-add -L | grep -q ^sk-");

    let host = |name: &str, rest: &str| {
        format!("resource \"ssh_host\" \"{name}\" {{\nname = \"{name}\"\nuser = \"core\"\n{rest}\n}}\n")
    };
    lab.write("main.tf", host("one", "address = \"10.77.0.3\"\nbastion = { address = \"10.77.0.2\" }"));
    let run = |arguments: &[&str]| Run::from(lab.command(arguments).env("SSH_AUTH_SOCK", &socket).output().unwrap());
    let apply = || run(&APPLY);
    apply().fails().says("at the bastion").says("none of the SSH agent's 8 keys").never_says("gave up");
    here(&lab, "ssh-add -q key");
    apply().fails().says("10.77.0.3:22 as core: none of the SSH agent's 9 keys").never_says("gave up");
    here(&lab, "ssh-keygen -q -s authority -I test -n core rsa.pub inner.pub; ssh-add -q rsa inner");
    apply().ok().says("1 added");
    run(&["ssh", "one", "--", "hostname"]).ok().says("one");

    // The key that worked is offered first to the hosts that follow.
    let before = logged(&lab, "jump", "maximum authentication attempts");
    lab.write("more.tf", host("again", "address = \"10.77.0.2\"\ndepends_on = [ssh_host.one]"));
    apply().ok().says("1 added");
    assert_eq!(logged(&lab, "jump", "maximum authentication attempts"), before + 1);
}

/// `ssh-keygen` makes such a key only with the device at hand. Returns its line of `authorized_keys`.
fn add_absent_security_key(socket: &str) -> String {
    let field = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let kind = "sk-ssh-ed25519@openssh.com";
    let public = [field(kind.as_bytes()), field(&[7; 32]), field(b"ssh:")].concat();
    // SSH2_AGENTC_ADD_ID_CONSTRAINED: the key, its flags, handle, reserved field and comment, and its provider.
    let provider = [vec![255], field(b"sk-provider@openssh.com"), field(b"internal")].concat();
    let request = [vec![25], public.clone(), vec![1], field(b"handle"), field(b""), field(b"token"), provider].concat();
    let mut agent = std::os::unix::net::UnixStream::connect(socket).unwrap();
    agent.write_all(&field(&request)).unwrap();
    let mut reply = [0; 5];
    agent.read_exact(&mut reply).unwrap();
    assert_eq!(reply, [0, 0, 0, 1, 6], "the agent refused the key");
    format!("{kind} {}", openssl::base64::encode_block(&public))
}
