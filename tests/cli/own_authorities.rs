//! CAs and other PEM text that users give.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const OWN: &str =
    r#"certificate_authorities = { kubernetes = { cert_pem = file("given"), key_pem = file("given.key") } }"#;

/// With `ca`, which `middle` issued, which `root` issued.
fn with_chain(project: Project) -> Project {
    project.issue("root", None, "");
    project.issue("middle", Some("root"), "");
    project.issue("ca", Some("middle"), "");
    project
}

/// The planned content of each file on cp1, by its name.
fn delivered(project: &Project) -> BTreeMap<String, String> {
    let plan = project.run(&["show", "-json", "-show-sensitive", "p"]).ok().json();
    let files = plan["resource_changes"].as_array().unwrap().iter().filter(|change| change["type"] == "host_file");
    let files = files.map(|change| &change["change"]["after"]);
    let name = |file: &Value| Some(file["path"].as_str()?.replace("/etc/kubernetes/pki/", ""));
    files.filter_map(|file| Some((name(file)?, file["content"].as_str()?.into()))).collect()
}

#[test]
fn a_ca_reads_the_same_however_it_was_saved() {
    let project = with_chain(cluster(NODES, OWN));
    let (ca, key) = (project.read("ca.crt"), project.read("ca.key"));
    for (script, issuers) in [
        ("cat ca.crt", 0),
        ("cat ca.crt ca.key", 0),
        ("cat ca.key ca.crt ca.crt", 0),
        ("openssl x509 -text -trustout -in ca.crt; openssl pkey -aes128 -passout pass:word -in ca.key", 0),
        ("cat ca.crt middle.crt", 1),
        ("cat root.crt ca.key middle.crt ca.crt", 2),
        (r"printf '\357\273\277'; cat ca.crt middle.crt root.crt | sed 's/^/  /; s/$/\r/'", 2),
    ] {
        project.shell(&format!("({script}) >given; cat ca.crt ca.key | sed 's/$/\\r/' >given.key"));
        let line = key.lines().nth(1).unwrap();
        project.run(&["plan", "-out=p", "-full"]).ok().never_says(line).says(ca.lines().nth(1).unwrap());
        project.run(&["show", "-markdown", "p"]).ok().never_says(line);
        let files = delivered(&project);
        assert_eq!([&files["signer.crt"], &files["ca.crt"], &files["signer.key"]], [&ca, &ca, &key], "{script}");
        assert!(files["ca-chain.crt"].starts_with(&ca));
        assert_eq!(files["ca-chain.crt"].matches("BEGIN").count(), 1 + issuers, "{script}");
    }
}

#[test]
fn what_cannot_serve_as_a_ca_is_refused_at_its_line() {
    let project = with_chain(cluster(NODES, OWN));
    project.issue("stray", None, "");
    project.issue("leaf", Some("ca"), "-addext basicConstraints=CA:FALSE");
    project.issue("idle", None, "-addext keyUsage=digitalSignature");
    project.issue("web", None, "-addext extendedKeyUsage=serverAuth");
    for (cert, key, says) in [
        ("cat ca.crt", "cat root.key", "does not match"),
        ("cat ca.key", "cat ca.crt", "no PRIVATE KEY block"),
        ("cat ca.key", "cat ca.key", "no CERTIFICATE block"),
        ("cat ca.crt stray.crt", "cat ca.key", "\"stray\" is not among the issuers"),
        ("cat ca.crt root.crt", "cat ca.key", "\"root\" is not among the issuers"),
        ("cat leaf.crt", "cat leaf.key", "lack CA:TRUE"),
        ("cat idle.crt", "cat idle.key", "lacks keyCertSign"),
        ("cat web.crt", "cat web.key", "serverAuth and clientAuth"),
        ("openssl x509 -in stray.crt -key stray.key -days -1", "cat stray.key", "expired at"),
        ("head -n 4 ca.crt; cat middle.crt", "cat ca.key", "line 1 has no END line"),
        ("cat ca.crt; sed 3d middle.crt", "cat ca.key", "is damaged"),
        ("base64 -w0 ca.crt", "cat ca.key", "base64decode"),
        ("echo ca.crt", "cat ca.key", "file(PATH)"),
        ("cat ca.crt", "openssl pkey -aes128 -passout pass:word -in ca.key", "it is encrypted"),
    ] {
        project.shell(&format!("({cert}) >given; ({key}) >given.key"));
        let run = project.plan_fails().says("error[unusable-ca]").says(says).says("certificate_authorities =");
        run.never_says(project.read("given.key").lines().nth(1).unwrap());
    }
}

#[test]
fn an_oidc_ca_is_checked_and_delivered_without_its_key() {
    let oidc = r#"oidc = { issuer_url = "https://id.example.test", client_id = "k", ca_cert_pem = file("given") }"#;
    let project = with_chain(cluster(NODES, oidc));
    project.shell("cat ca.key ca.crt root.crt >given");
    project.run(&["plan", "-out=p"]).ok();
    assert_eq!(delivered(&project)["oidc-ca.crt"], project.shell("cat ca.crt root.crt"));
    project.shell("sed 3d ca.crt >given");
    project.plan_fails().says("error[bad-bundle]").says("oidc =");
}

#[test]
fn the_pem_of_clients_is_checked_in_the_plan() {
    let project = with_chain(Project::new(""));
    for (kind, own) in [
        ("gate_http", "url = \"https://127.0.0.1:1\""),
        ("kubernetes_cluster", "name = \"c\"\nendpoint = \"https://127.0.0.1:1\""),
    ] {
        let plan = |[ca, cert, key]: [&str; 3]| {
            let pem =
                format!("ca_cert_pem = file({ca:?})\nclient_cert_pem = file({cert:?})\nclient_key_pem = file({key:?})");
            project.write("main.tf", format!("resource {kind:?} \"a\" {{\n{own}\n{pem}\n}}"));
            project.run(&["plan"]).never_says(project.read("ca.key").lines().nth(1).unwrap())
        };
        project.shell("cat middle.crt ca.key ca.crt | sed 's/^/ /' >all");
        plan(["all", "all", "all"]).ok();
        plan(["ca.key", "all", "all"]).fails().says("invalid `ca_cert_pem`").says("main.tf:");
        plan(["root.crt", "ca.crt", "root.key"]).fails().says("does not match");
    }
}

const SIGNER: &str = r#"
    resource "tls_signer" "ca" {
      name            = "own"
      public_pem      = file("given")
      private_key_pem = file("given.key")
    }
    output "trusted" { value = join("", tls_signer.ca.trusted_pems) }
    output "issuers" { value = join("", tls_signer.ca.issuer_pems) }
"#;

#[test]
fn a_chain_may_come_and_go_and_lasts_through_a_rotation() {
    let project = with_chain(Project::new(SIGNER));
    project.issue("next", None, "");
    let seen = || [project.output("trusted"), project.output("issuers")];
    let files = |names: [&str; 2]| names.map(|names| project.shell(&format!("cat /dev/null {names}")));
    project.shell("cp ca.crt given; cp ca.key given.key");
    project.apply();
    project.shell("cat middle.crt ca.crt >given");
    project.apply().says("0 added, 1 changed");
    assert_eq!(seen(), files(["ca.crt", "middle.crt"]));

    project.shell("cp next.crt given; cp next.key given.key");
    project.plan_fails().says("kprov rotate ca own");
    for stage in [["ca.crt next.crt", "middle.crt"], ["next.crt ca.crt", "middle.crt"], ["next.crt", ""]] {
        project.run(&["rotate", "ca", "-auto-approve"]).ok();
        assert_eq!(seen(), files(stage));
        project.assert_no_changes();
    }
}

#[test]
fn a_stored_ca_that_held_its_key_loses_it_and_stays_the_same_ca() {
    let project = with_chain(Project::new(SIGNER));
    project.shell("cp ca.crt given; cp ca.key given.key");
    project.apply();
    project.shell("cat ca.crt ca.key >given");
    let json = |name: &str| serde_json::to_string(&project.read(name)).unwrap();
    project.write("old", project.run(&["state", "pull"]).ok().stdout.replace(&json("ca.crt"), &json("given")));
    project.run(&["state", "push", "-force", "old"]).ok();

    let key = project.read("ca.key");
    let line = key.lines().nth(1).unwrap();
    project.run(&["show"]).ok().never_says(line);
    project.run(&["output"]).ok().never_says(line);
    project.apply().says("0 added, 1 changed, 0 destroyed").says("kprov rotate ca own").never_says(line);
    assert_eq!(project.output("trusted"), project.read("ca.crt"));
    project.assert_no_changes();
}

#[test]
fn a_ca_that_may_not_sign_the_names_or_serves_twice_is_refused() {
    let project = cluster(NODES, OWN);
    let constrain = |names: &str| {
        project.issue("given", None, &format!("-addext 'nameConstraints=critical,{names}'"));
        project.shell("cp given.crt given");
        project.run(&["plan"])
    };
    let refused = constrain("permitted;DNS:example.test").fails().says("error[ca-constraints]");
    let run = refused.says("rule out kubernetes, kubernetes.default, ").says("certificate_authorities =");
    run.never_says("cp1.example.test");
    constrain("excluded;IP:127.0.0.0/255.255.255.0").fails().says("rule out 127.0.0.1");
    constrain("excluded;DNS:corp.test").ok();

    let edited = r#"{ etcd = { cert_pem = file("given"), key_pem = file("given.key") }, kubernetes ="#;
    project.change("{ kubernetes =", edited).plan_fails().says("error[shared-ca]").says("certificate_authorities =");
}
