//! Keys and certificates.

use openssl::x509::X509;

use crate::support::*;

const CHAIN: &str = r#"
resource "tls_private_key" "k" {
  for_each    = toset(["ca", "leaf"])
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}
resource "tls_self_signed_cert" "ca" {
  private_key_pem       = tls_private_key.k["ca"].private_key_pem
  is_ca_certificate     = true
  max_path_length       = 0
  set_authority_key_id  = true
  validity_period_hours = 1000
  allowed_uses          = ["cert_signing"]
  subject {
    common_name = "ca"
  }
}
resource "tls_cert_request" "leaf" {
  private_key_pem = tls_private_key.k["leaf"].private_key_pem_pkcs8
  dns_names       = ["a.test", "b,IP:10.6.6.6"]
  ip_addresses    = ["10.0.0.1", "fd00::1"]
  uris            = ["spiffe://k/a"]
  subject {
    common_name  = "system:node:a-name-that-is-longer-than-the-sixty-four-characters.of.the.standard"
    organization = "Société"
  }
}
resource "tls_locally_signed_cert" "leaf" {
  cert_request_pem      = tls_cert_request.leaf.cert_request_pem
  ca_cert_pem           = tls_self_signed_cert.ca.cert_pem
  ca_private_key_pem    = tls_private_key.k["ca"].private_key_pem
  validity_period_hours = 100
  allowed_uses          = ["digital_signature", "server_auth", "client_auth"]
}
output "ca" { value = tls_self_signed_cert.ca.cert_pem }
output "leaf" { value = tls_locally_signed_cert.leaf.cert_pem }
output "end" { value = tls_locally_signed_cert.leaf.validity_end_time }
"#;

fn certificate(project: &Project, name: &str) -> X509 {
    X509::from_pem(project.output(name).as_bytes()).unwrap()
}

#[test]
fn every_algorithm_makes_a_chain_with_what_was_asked_for() {
    for algorithm in ["ECDSA", "RSA", "ED25519"] {
        let project = Project::new(&CHAIN.replace("ECDSA", algorithm));
        project.converge().never_says("PRIVATE KEY").never_says("arning");
        let (ca, leaf) = (certificate(&project, "ca"), certificate(&project, "leaf"));
        assert!(leaf.verify(&ca.public_key().unwrap()).unwrap());
        assert_eq!((ca.pathlen(), ca.issued(&leaf).as_raw()), (Some(0), 0));
        assert_eq!(leaf.authority_key_id().unwrap().as_slice(), ca.subject_key_id().unwrap().as_slice());
        let found = leaf.not_before().diff(leaf.not_after()).map(|life| life.days * 24 + life.secs / 3600).unwrap();
        assert_eq!(found, 100);
        assert_eq!(leaf.subject_alt_names().unwrap().len(), 5);
        let text = String::from_utf8(leaf.to_text().unwrap()).unwrap();
        for part in [
            "of.the.standard",
            r"Soci\xC3\xA9t",
            "CA:FALSE",
            "Digital Signature",
            "Server Authentication, TLS Web Client",
            "IP Address:10.0.0.1",
            "URI:spiffe://k/a",
        ] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}

#[test]
fn what_means_the_same_is_no_change() {
    let project = Project::applied(CHAIN);
    let edited = "common_name = \"ca\"\norganization = \"\"\nstreet_address = []\n}\ndns_names = []";
    project.change("common_name = \"ca\"\n  }", edited);
    let replacement = "= \"\\uFEFF${replace(tls_self_signed_cert.ca.cert_pem, \"\\n\", \"\\r\\n\")}\"\n";
    project.change("= tls_self_signed_cert.ca.cert_pem\n", replacement).assert_no_changes();
}

#[test]
fn a_certificate_near_its_end_is_warned_of_and_then_renewed() {
    let project = Project::applied(CHAIN);
    let (ca, leaf) = (project.output("ca"), project.output("leaf"));
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(10);
    project.edit("kprov.state", &project.output("end"), &soon.to_string());
    project.plan().says("the certificate of \"system:node:").says(&format!("expires at {soon}")).says("No changes.");

    project.change("= 100\n", "= 100\nearly_renewal_hours = 24\n").apply().says("1 added, 0 changed, 1 destroyed");
    assert!(project.output("ca") == ca && project.output("leaf") != leaf);
    project.assert_no_changes();
}

#[test]
fn mistakes_fail_the_plan_and_show_no_key() {
    let project = Project::applied(CHAIN);
    let ca_key = "ca_private_key_pem    = tls_private_key.k[\"ca\"]";
    for (from, to, problem) in [
        (ca_key, "ca_private_key_pem = tls_private_key.k[\"leaf\"]", "does not match"),
        ("private_key_pem_pkcs8", "private_key_openssh", "not supported"),
        ("private_key_pem_pkcs8", "public_key_pem", "no PRIVATE KEY block"),
        ("server_auth", "server-auth", "did you mean `server_auth`"),
        ("\"10.0.0.1\"", "\"10.0.0\"", "not an IP address"),
        ("common_name = \"ca\"", "", "needs a subject"),
    ] {
        project.write("main.tf", CHAIN.replace(from, to));
        project.plan_fails().says(problem).never_says("BEGIN");
    }
}

#[test]
#[ignore = "needs ssh-keygen; run tests/run"]
fn openssh_reads_every_form_of_a_key() {
    let kinds = [("RSA", "P224"), ("ED25519", "P224"), ("ECDSA", "P256"), ("ECDSA", "P384"), ("ECDSA", "P521")];
    for (algorithm, curve) in kinds {
        let project = Project::new(&format!(
            r#"resource "tls_private_key" "k" {{
              algorithm   = "{algorithm}"
              ecdsa_curve = "{curve}"
            }}
            resource "local_sensitive_file" "k" {{
              for_each = toset(["private_key_openssh", "public_key_openssh", "public_key_fingerprint_md5", "public_key_fingerprint_sha256"])
              filename = each.key
              content  = tls_private_key.k[each.key]
            }}"#
        ));
        project.apply();
        let script = "ssh-keygen -yf private_key_openssh; ssh-keygen -lf public_key_openssh; ssh-keygen -E md5 -lf public_key_openssh
            echo text | ssh-keygen -Y sign -n test -f private_key_openssh >signature
            echo text | ssh-keygen -Y check-novalidate -n test -s signature";
        let run = sh(&format!("cd {}; {script}", project.dir().display())).ok();
        let forms = ["public_key_openssh", "public_key_fingerprint_md5", "public_key_fingerprint_sha256"];
        run.says_all(forms.map(|name| project.read(name).trim().to_owned()));
    }
}
