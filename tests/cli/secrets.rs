//! Secrets stay out of what every command prints.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const CANARY: &str = "zq7canary";

/// All that the commands which describe a plan print, in lower case.
fn described(project: &Project) -> String {
    let commands: [&[&str]; 10] = [
        &["plan", "-out=p"],
        &["plan", "-json"],
        &["show", "p"],
        &["show", "-json", "p"],
        &["show", "-markdown", "p"],
        &["validate"],
        &["graph"],
        &["graph", "-format=html"],
        &["graph", "-format=mermaid"],
        &["show"],
    ];
    commands.map(|command| project.run(command).ok().text()).concat().to_lowercase()
}

/// All that is printed of an applied state, in lower case.
fn stored(project: &Project) -> String {
    let commands: [&[&str]; 5] = [&["show"], &["show", "-json"], &["output"], &["drift"], &["plan", "-destroy"]];
    commands.map(|command| project.run(command).text()).concat().to_lowercase()
}

#[track_caller]
fn assert_lacks(printed: &str, secret: &str) {
    let lines: Vec<_> = printed.lines().filter(|line| line.contains(&secret.to_lowercase())).collect();
    assert!(lines.is_empty(), "{secret} shows in {lines:#?}");
}

const HOST: &str = r#"
    resource "ssh_host" "h" {
      name    = "h.test"
      address = "127.0.0.1"
      port    = 1
    }
"#;

#[test]
fn names_in_facts_stay_hidden() {
    for secret in ["var.s", "sensitive(\"zq7canary\")", "sensitive(\"ZQ7Canary\")"] {
        let main_tf = r#"variable "s" { sensitive = true }
            resource "ssh_host" "h" {
              name    = "h{S}.test"
              address = "127.0.0.1"
              port    = 1
              rollout = { cluster = "c{S}", unit = "u{S}" }
            }
            resource "host_file" "f" {
              host    = ssh_host.h.id
              path    = "/srv/{S}"
              content = "x"
            }
            resource "host_service" "s" {
              host     = ssh_host.h.id
              name     = "s{S}"
              files    = [host_file.f.path]
              provides = ["a {S} thing"]
            }
            resource "dns_zone" "z" {
              name = "z{S}.test."
              file = "zone"
            }
            resource "dns_record" "r" {
              zone  = dns_zone.z.id
              name  = "a"
              type  = "A"
              value = "127.0.0.1"
            }
            resource "host_command" "c" {
              host    = ssh_host.h.id
              command = "true"
              files   = [host_file.f.path]
              needs   = [host_service.s.provides[0], "DNS name ${dns_record.r.fqdn}"]
            }"#
        .replace("{S}", &format!("${{{secret}}}"));
        let project = Project::new(&main_tf).env("TF_VAR_s", CANARY);
        assert_lacks(&described(&project), CANARY);
        for other in ["host_file.f", "host_service.s", "dns_record.r"] {
            let why = project.run(&["why", "host_command.c", other]).ok().says("(sensitive value)");
            assert_lacks(&why.text().to_lowercase(), CANARY);
        }
        project.change("needs   = [", &format!("needs   = [\"no ${{{secret}}} thing\", "));
        assert_lacks(&project.plan_fails().says("unmet-need").text().to_lowercase(), CANARY);
    }
}

#[test]
fn what_is_computed_from_a_secret_is_secret() {
    let main_tf = r#"variable "s" { sensitive = true }
        resource "random_id" "a" {
          byte_length = 4
          prefix      = var.s
        }
        resource "local_file" "a" {
          filename = "a"
          content  = var.s
        }
        resource "local_sensitive_file" "b" {
          filename = "b"
          content  = nonsensitive(var.s)
        }
        resource "stable_index" "a" {
          keys = [var.s]
          size = 2
        }
        resource "dns_zone" "z" {
          name = "z.test"
          file = "zone"
        }
        resource "dns_record" "r" {
          zone  = dns_zone.z.id
          name  = upper(var.s)
          type  = "TXT"
          value = var.s
        }
        data "ct_config" "c" { content = "variant: flatcar\nversion: 1.0.0\n${var.s}: 1" }
        resource "tls_private_key" "k" { algorithm = "ED25519" }
        resource "tls_self_signed_cert" "c" {
          private_key_pem       = tls_private_key.k.private_key_pem
          validity_period_hours = 1000
          allowed_uses          = []
          dns_names             = [var.s]
        }
        resource "terraform_data" "a" { input = [data.ct_config.c.warnings, data.ct_config.c.id, random_id.a.hex] }
        output "marked" {
          value = alltrue([for it in [data.ct_config.c.fingerprint, local_file.a.id, tls_self_signed_cert.c.cert_pem] : issensitive(it)])
        }"#;
    let project = Project::new(main_tf).env("TF_VAR_s", CANARY);
    let printed = described(&project) + &project.apply().text().to_lowercase() + &stored(&project);
    assert_lacks(&printed, CANARY);
    for tool in ["md5sum", "sha1sum", "sha256sum"] {
        assert_lacks(&printed, &sh(&format!("printf {CANARY} | {tool}")).ok().stdout[..32]);
    }
    assert_eq!(project.output("marked"), "true");
    project.assert_no_changes();
}

#[test]
fn the_objects_of_secret_yaml_are_secret() {
    let yaml = r#"yamlencode({ apiVersion = "v1", kind = "ConfigMap", metadata = { name = sensitive("zq7canary") } })"#;
    let project = cluster(NODES, "");
    let addon = |yaml: &str| {
        let cluster = "cluster = module.cluster.kubernetes_cluster_id";
        format!("resource \"kubernetes_manifests\" \"m\" {{\n{cluster}\nyaml = {yaml}\n}}")
    };
    project.write("addon.tf", addon(yaml));
    project.plan().says("kubernetes_manifests.m").never_says(CANARY);

    // Beside a Secret, the others can still be reviewed.
    let yaml = r#"join("---\n", [for name in ["plain", var.s] : yamlencode({ apiVersion = "v1", kind = "Secret", metadata = { name = name } })])"#;
    project.write("addon.tf", addon(yaml) + "\nvariable \"s\" { sensitive = true }");
    project.env("TF_VAR_s", CANARY).plan().says("Secret plain").never_says(CANARY);
}

#[test]
fn files_for_their_owner_alone_are_secret() {
    let project = cluster(NODES, r#"api_server_files = { "tokens.csv" = file("tokens.csv") }"#);
    project.write("tokens.csv", format!("{CANARY},admin,1,system:masters\n"));
    let file = |mode: &str, content: &str| {
        format!(
            "resource \"host_file\" \"m{mode}\" {{\nhost = ssh_host.h.id\npath = \"/{mode}\"\nmode = \"{mode}\"\ncontent = \"{content}\"\n}}
            resource \"local_file\" \"m{mode}\" {{\nfilename = \"{mode}\"\nfile_permission = \"{mode}\"\ncontent = \"{content}\"\n}}\n"
        )
    };
    project
        .write("more.tf", [HOST.into(), file("0600", CANARY), file("400", CANARY), file("0644", "for all")].concat());
    let printed = described(&project);
    assert_lacks(&printed, CANARY);
    assert!(printed.contains("for all"));
}

#[test]
fn private_keys_are_secret_wherever_they_are() {
    let main_tf = r#"data "local_file" "key" { filename = "key" }
        resource "terraform_data" "a" {
          input = [file("key"), filebase64("key"), base64gzip(file("key")), jsonencode({ k = file("key") }), "beside them"]
        }
        resource "terraform_data" "lines" { input = [split("\n", file("key")), urlencode(file("key"))] }
        resource "terraform_data" "b" { input = data.local_file.key.content }
        resource "terraform_data" "c" {
          provisioner "local-exec" { command = "cat key" }
        }
        output "key" { value = file("key") }"#;
    let project = Project::new(main_tf);
    let key = openssl::pkey::PKey::generate_ed25519().unwrap().private_key_to_pem_pkcs8().unwrap();
    let key = String::from_utf8(key).unwrap();
    project.write("key", &key);
    let printed = described(&project) + &project.apply().text().to_lowercase() + &stored(&project);
    let (line, encoded) = (key.lines().nth(1).unwrap(), openssl::base64::encode_block(key.as_bytes()));
    for form in [line, &encoded[..100], "H4sI"] {
        assert_lacks(&printed, form);
    }
    assert!(printed.contains("beside them"));
    assert_eq!(project.output("key"), key);

    for mistake in [r#"file(file("key"))"#.into(), r#"tonumber(file("key"))"#.into(), format!("nope(<<E\n{key}E\n)")] {
        project.write("wrong.tf", format!("locals {{\nwrong = {mistake}\n}}"));
        project.plan_fails().says("wrong.tf:2").never_says(line);
        project.run(&["validate", "-json"]).fails().never_says(line);
    }
}

#[test]
fn errors_quote_no_secret_from_the_source() {
    for text in [
        r#"locals { a = tonumber(sensitive("zq7canary")) }"#,
        r#"locals { a = sensitive("zq7canary) }"#,
        r#"locals { a = { secret = "zq7canary", b = nope } }"#,
        "variable \"a\" {\nsensitive = true\ntype = number\ndefault = \"zq7canary\"\n}",
    ] {
        Project::new(text).plan_fails().says("main.tf:").never_says(CANARY);
    }
}
