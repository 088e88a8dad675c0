//! Files, commands and preflight checks, on a machine that kprov only logs in to.

use crate::support::*;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn files_are_delivered_and_their_drift_is_repaired() {
    let lab = one_host(&format!(
        r#"
        resource "host_file" "odd" {{
          host    = local.one
          path    = "/srv/new dir/-it's $(touch x) `a` \\ \"é\"*"
          content = "no final newline"
          mode    = "4750"
          owner   = "core"
          group   = "4321"
        }}
        resource "host_file" "secret" {{
          host    = local.one
          path    = "/srv/secret"
          content = sensitive("swordfish")
        }}
        resource "host_file" "bytes" {{
          host            = local.one
          path            = "/srv/bytes"
          content_base64  = "AP8KDQ=="
          keep_on_destroy = true
        }}
        resource "host_file" "large" {{
          host   = local.one
          path   = "/srv/large"
          source = "{}"
          mode   = "755"
        }}
        resource "host_file" "many" {{
          count   = 20
          host    = local.one
          path    = "/srv/many/${{count.index}}"
          content = ""
        }}
        "#,
        cached_binary("kubectl", KUBERNETES).display()
    ));
    let hash_of_secret = sh("printf swordfish | sha256sum | cut -c 1-64 | tr -d '\\n'").ok().stdout;
    lab.apply().never_says("swordfish").never_says(&hash_of_secret);
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 1);
    assert_eq!(logged(&lab, "one", "swordfish"), 0);
    let survey = "cd /srv; stat -c '%a %U %g' new*/* secret bytes large; ls -A new* .; cat new*/*; od -An -tx1 bytes
        ./large version --client | head -n 1";
    let expected = format!(
        "4750 core 4321\n600 root 0\n644 root 0\n755 root 0\n.:\nbytes\nlarge\nmany\nnew dir\nsecret\n\n\
         new dir:\n-it's $(touch x) `a` \\ \"é\"*\nno final newline 00 ff 0a 0d\nClient Version: v{KUBERNETES}\n"
    );
    assert_eq!(lab.on("one", survey).ok().stdout, expected);

    let commands = logged(&lab, "one", "COMMAND=");
    lab.assert_no_changes();
    assert_eq!(logged(&lab, "one", "COMMAND="), commands + 1, "a refresh is one script");

    // The large file keeps its inode, size and mtime, so only its ctime tells that the cached hash is stale.
    let damage = "cd /srv; chmod 777 secret; chown root new*/*; rm many/3; ln -sf /etc/passwd many/4; echo x >bytes
        touch -r large /run/then; printf x | dd of=large bs=1 seek=1 conv=notrunc; touch -r /run/then large";
    lab.on("one", damage).ok();
    let files = ["secret", "odd", "many[3]", "many[4]", "bytes", "large"].map(|name| format!("host_file.{name}"));
    lab.drifts().never_says("many[5]").never_says(&hash_of_secret).says_all(files);
    let inode = || lab.on("one", "stat -c %i /srv/secret").ok().stdout;
    let before = inode();
    lab.apply().says("1 added, 5 changed");
    assert_eq!(inode(), before, "content that is right is not written again");
    assert_eq!(lab.on("one", survey).ok().stdout, expected);
    lab.on("one", "test ! -L /srv/many/4; grep -q root /etc/passwd").ok();
    lab.assert_no_changes();

    // What arrives with another hash than was stated replaces nothing, and leaves nothing behind.
    lab.write("other", "other");
    lab.change(r#"content_base64  = "AP8KDQ==""#, &format!("source = \"other\"\nsource_sha256 = \"{:064}\"", 0));
    lab.apply_fails().says("another SHA-256");
    assert_eq!(lab.on("one", survey).ok().stdout, expected);

    lab.destroy();
    assert_eq!(lab.on("one", "find /srv -type f").ok().stdout, "/srv/bytes\n");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn commands_run_when_they_are_not_yet_done() {
    let main_tf = r#"
        resource "host_command" "checked" {
          host            = local.one
          environment     = { WORD = sensitive("sword'fish $HOME") }
          command         = "echo run >>/srv/runs; cat /proc/[0-9]*/cmdline >/srv/arguments || :; echo \"$WORD\" >/srv/done"
          check           = "test -f /srv/done"
          destroy_command = "rm /srv/done"
          triggers        = { round = 1 }
        }
        "#;
    let lab = one_host(main_tf);
    let runs = || lab.on("one", "cat /srv/runs").ok().stdout.lines().count();
    lab.apply().never_says("fish");
    lab.on("one", "cat /srv/done").ok().says("sword'fish $HOME");
    lab.on("one", "cat /srv/arguments").ok().says("sshd").never_says("fish").never_says("/srv/done");
    lab.assert_no_changes();

    lab.change("echo run", "echo ran").apply();
    assert_eq!(runs(), 1, "its check holds");
    lab.on("one", "rm /srv/done").ok();
    lab.drifts().says("`check` exits with status 1");
    lab.apply();
    lab.change("round = 1", "round = 2").apply();
    assert_eq!(runs(), 3);

    let text = r#"
        resource "host_command" "bad" {
          for_each = {
            early  = "false\ntrue"
            killed = "kill -KILL $$"
            noisy  = "seq 500000 >&2; seq 500000; echo last words >&2; exit 7"
            slow   = "sleep 600"
            idle   = "true"
          }
          host    = local.one
          command = each.value
          check   = each.key == "idle" ? "false" : null
          timeout = each.key == "slow" ? "1s" : "5m"
        }
        "#;
    lab.write("bad.tf", text);
    let failed = lab.apply_fails().says("(exit status 1)").says("(exit status 137)");
    failed.says("(exit status 7)").says("last words").says("timed out after 1s").says("`check` still fails");
    lab.on("one", "! pgrep -x sleep").ok();

    lab.destroy();
    lab.on("one", "test ! -e /srv/done").ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn preflight_names_each_problem_before_anything_changes() {
    let main_tf = r#"
        resource "host_preflight" "one" {
          host         = local.one
          memory_mib   = 100000000
          cpus         = 100000
          disk_mib     = 100000000000
          disk_path    = "/not/yet/there"
          free_ports   = [22, 6443]
          arch         = "s390x"
          resolves     = ["localhost", "missing.lab.test"]
          absent_paths = ["/var/lib/etcd", "/var/lib/empty", "/var/lib/absent"]
          waive        = []
        }
        resource "host_file" "later" {
          host    = local.one
          path    = "/srv/later"
          content = ""
        }
        "#;
    let lab = one_host(main_tf);
    lab.on("one", "mkdir -p /var/lib/etcd/member /var/lib/empty/lost+found").ok();
    let run = lab.apply_fails();
    let findings: Vec<_> = run.stderr.split(" [host-").skip(1).collect();
    let expected = [
        "memory] it has",
        "cpus] it has",
        "disk] /not/yet/there has",
        "port] TCP port 22 ",
        "arch] it is a",
        "dns] it cannot resolve missing.lab.test",
        "remains] /var/lib/etcd exists",
    ];
    assert_eq!(findings.len(), expected.len(), "{}", run.text());
    assert!(findings.iter().zip(expected).all(|(found, start)| found.starts_with(start)), "{findings:#?}");
    lab.on("one", "test ! -e /srv/later").ok();

    lab.on("one", "rm -r /var/lib/etcd").ok();
    lab.network().update_dns("add missing.lab.test 5 A 10.77.0.9").unwrap();
    lab.change("[]", r#"["host-memory", "host-cpus", "host-disk", "host-port", "host-arch"]"#).apply();
    lab.on("one", "test -e /srv/later; mkdir -p /var/lib/etcd/member").ok();
    lab.assert_no_changes();

    // A host in use is checked only for what is new.
    lab.change(r#""host-port", "#, "");
    lab.change("[22, 6443]", "[6443]").apply();
    lab.change("[6443]", "[6443, 22]").apply_fails().says("TCP port 22").never_says("host-remains");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_copied_key_is_private_and_a_failure_quotes_no_secret_file() {
    let main_tf = r#"
        resource "host_file" "key" {
          host   = local.one
          path   = "/srv/key"
          source = "key"
        }
        resource "host_file" "token" {
          host    = local.one
          path    = "/srv/token"
          content = sensitive("swordfish")
        }
        resource "host_command" "c" {
          host    = local.one
          files   = ["/srv/key", "/srv/token"]
          command = "stat -c 'mode %a' /srv/key; cat /srv/token /srv/key; exit 1"
        }
        "#;
    let lab = one_host(main_tf);
    let failed = lab.apply_fails().says("mode 600");
    failed.never_says("swordfish").never_says(lab.read("key").lines().nth(4).unwrap());
    lab.run(&["drift"]).ok();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_deferred_download_is_delivered_from_any_cache_and_fetched_only_when_needed() {
    let lab = one_host(
        r#"
        variable "mirror" {}
        data "release_binary" "all" {
          for_each       = toset(["kubelet", "etcd"])
          name           = each.key
          version        = "0.0.7"
          mirror         = var.mirror
          defer_download = true
        }
        resource "host_file" "all" {
          for_each      = toset(["kubelet", "etcd"])
          host          = local.one
          path          = "/srv/${each.key}"
          source        = data.release_binary.all[each.key].path
          source_sha256 = data.release_binary.all[each.key].sha256
          mode          = "0755"
        }"#,
    );
    let publish = r#"
        mkdir -p mirror/dl.k8s.io/release/v0.0.7/bin/linux/amd64 mirror/github.com/etcd-io/etcd/releases/download/v0.0.7
        (cd mirror/dl.k8s.io/*/*/*/*/*; printf one >kubelet; sha256sum kubelet >kubelet.sha256)
        cd mirror/github.com/*/*/*/*/*; printf two >etcd; tar czf etcd-v0.0.7-linux-amd64.tar.gz etcd; sha256sum *.gz >SHA256SUMS"#;
    sh(&format!("set -e; cd '{}'; {publish}", lab.dir().display())).ok();
    let (url, asked) = serve_mirror(&lab);
    lab.write("mirror.auto.tfvars", format!("mirror = {url:?}"));
    let with_cache = |cache: &str, arguments: &[&str]| {
        let mut command = lab.command(arguments);
        let output = command.env("KPROV_CACHE_DIR", lab.path(cache)).env("NO_PROXY", "*").output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{printed}");
        printed
    };

    with_cache("reviewer", &["plan", "-out=saved"]);
    assert_eq!(asked(), ["SHA256SUMS", "kubelet.sha256"]);
    with_cache("deployer", &["apply", "saved"]);
    assert_eq!(asked(), ["etcd-v0.0.7-linux-amd64.tar.gz", "kubelet"]);
    assert_eq!(lab.on("one", "cat /srv/kubelet /srv/etcd").ok().stdout, "onetwo");

    for cache in ["deployer", "empty"] {
        assert!(with_cache(cache, &["plan", "-detailed-exitcode"]).contains("No changes"));
        with_cache(cache, &["drift"]);
    }
    lab.write("more.tf", r#"resource "terraform_data" "other" {}"#);
    with_cache("empty", &["plan", "-out=saved"]);
    with_cache("emptier", &["apply", "saved"]);
    assert!(asked().is_empty());

    lab.on("one", "rm /srv/etcd").ok();
    with_cache("empty", &APPLY);
    assert_eq!(asked(), ["SHA256SUMS", "etcd-v0.0.7-linux-amd64.tar.gz"]);
    assert_eq!(lab.on("one", "cat /srv/etcd").ok().stdout, "two");

    // A link to a file that has changed since gives way to the right `source`.
    let link = "deployer/sha256/$(printf one | sha256sum | cut -c 1-64)";
    lab.shell(&format!("test -L {link}; printf junk >junk; ln -sf \"$PWD/junk\" {link}"));
    lab.on("one", "rm /srv/kubelet").ok();
    with_cache("deployer", &APPLY);
    assert_eq!(lab.on("one", "cat /srv/kubelet").ok().stdout, "one");

    // Another module's build of the same version says nothing of this one's.
    lab.write("other/bin/etcd/0.0.7/amd64/etcd", "theirs");
    let theirs = r#"
        variable "host" {}
        resource "host_file" "etcd" {
          host          = var.host
          path          = "/srv/theirs"
          source        = "${path.module}/bin/etcd/0.0.7/amd64/etcd"
          source_sha256 = sha256("theirs")
        }"#;
    lab.write("other/main.tf", theirs);
    lab.write("more.tf", "module \"other\" {\nsource = \"./other\"\nhost = local.one\n}");
    with_cache("deployer", &APPLY);
    assert!(with_cache("emptiest", &["plan", "-detailed-exitcode"]).contains("No changes"));

    // Nor does a file from a directory, once that is given up.
    lab.write("bin/kubelet/0.0.7/amd64/kubelet", "patched");
    for (from, to, content) in
        [("mirror  ", "directory = \"bin\"\nmirror  ", "patched"), ("directory = \"bin\"", "", "one")]
    {
        lab.change(from, to);
        with_cache("emptiest", &APPLY);
        assert_eq!(lab.on("one", "cat /srv/kubelet").ok().stdout, content);
    }
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_tool_that_cannot_be_had_neither_fails_an_apply_nor_blanks_a_working_one() {
    let lab = one_host(
        r#"
        variable "mirror" {}
        data "release_tool" "all" {
          for_each       = toset(["kubectl", "crictl"])
          name           = each.key
          version        = "0.0.7"
          mirror         = var.mirror
          defer_download = true
        }
        resource "host_file" "all" {
          for_each       = toset(["kubectl", "crictl"])
          host           = local.one
          path           = "/srv/${each.key}"
          source         = data.release_tool.all[each.key].path
          source_sha256  = data.release_tool.all[each.key].sha256
          if_unavailable = "mend the mirror"
        }"#,
    );
    lab.write("mirror.auto.tfvars", format!("mirror = {:?}", serve_mirror(&lab).0));
    let run = |arguments: &[&str]| {
        let mut command = lab.command(arguments);
        let output = command.env("KPROV_CACHE_DIR", lab.path("cache")).env("NO_PROXY", "*").output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{printed}");
        printed
    };
    let applies = |saying: &str, leaving: &str| {
        let printed = run(&APPLY);
        assert!(printed.contains(saying), "{printed}");
        assert_eq!(lab.on("one", "cat /srv/kubectl /srv/crictl").ok().stdout, leaving);
    };
    let publish = |v: &str| {
        lab.shell(&format!(
            "k=mirror/dl.k8s.io/release/v{v}/bin/linux/amd64 file=crictl-v{v}-linux-amd64.tar.gz
             c=mirror/github.com/kubernetes-sigs/cri-tools/releases/download/v{v}; mkdir -p $k $c
             (cd $k; printf k{v} >kubectl; sha256sum kubectl >kubectl.sha256)
             cd $c; printf c{v} >crictl; tar czf $file crictl; sha256sum $file >$file.sha256"
        ));
    };

    applies("kubectl can't be had, and is left out; mend the mirror", "");
    publish("0.0.7");
    applies("Apply complete", "k0.0.7c0.0.7");

    lab.change("0.0.7", "0.0.8");
    applies("so the present one stays; mend the mirror", "k0.0.7c0.0.7");
    assert!(!run(&["plan", "-detailed-exitcode"]).contains("mend the mirror"));

    publish("0.0.8");
    lab.shell("find mirror -name kubectl -delete -o -name '*.gz' -delete");
    applies("crictl is left out", "k0.0.7c0.0.7");
    publish("0.0.8");
    applies("Apply complete", "k0.0.8c0.0.8");
}
