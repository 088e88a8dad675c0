//! `status` and `doctor` where there is no cluster to ask.

use crate::support::*;

const CERTIFICATE: &str = r#"
resource "tls_private_key" "ca" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "ca" {
  private_key_pem       = tls_private_key.ca.private_key_pem
  is_ca_certificate     = true
  validity_period_hours = 241
  allowed_uses          = ["cert_signing"]
  subject { common_name = "test CA" }
}
"#;

#[test]
fn a_state_with_nothing_to_look_at_is_an_error() {
    let project = Project::new(r#"resource "terraform_data" "a" {}"#);
    for verb in ["status", "doctor"] {
        project.run(&[verb]).fails().says("the state is empty").says("kprov apply");
    }
    project.apply();
    for verb in ["status", "doctor"] {
        assert_eq!(project.run(&[verb, "-json"]).fails().says("the state has no host").stdout, "");
    }
}

#[test]
fn certificates_are_read_from_an_encrypted_state_without_its_lock() {
    let project = Project::new(CERTIFICATE).env("KPROV_STATE_PASSPHRASE", "open sesame");
    project.apply();
    let stored = project.read("kprov.state");
    project.run(&["status"]).ok().says("test CA").says("10 days");
    assert_eq!(project.read("kprov.state"), stored);

    let plain = Project::applied(CERTIFICATE);
    let _held = kprov_state::Store::open(plain.dir(), "test").unwrap();
    plain.plan_fails().says("lock");
    plain.run(&["doctor"]).ok().says("No link is broken.");
    assert_eq!(plain.run(&["status", "-json"]).ok().json()["healthy"], true);
}

#[test]
fn a_wrong_record_does_not_hide_an_expired_certificate() {
    let records = r#"
resource "dns_zone" "z" {
  name = "k.test"
  file = "k.zone"
}

resource "dns_record" "a" {
  zone  = dns_zone.z.id
  name  = "a"
  type  = "A"
  value = "192.0.2.1"
  prune = true
}
"#;
    let project = Project::new(&(CERTIFICATE.replace("241", "0") + records));
    project.write("k.zone", "$TTL 1h\n@ SOA ns root ( 1 1 1 1 1 )\n  NS ns\n");
    project.apply();
    project.edit("k.zone", "192.0.2.1", "192.0.2.6");
    let run = project.run(&["doctor"]).exits(2).says("the A record of a.k.test is wrong").says("192.0.2.6");
    run.says("Cause 1 of 2: the A record").says(r#"Cause 2 of 2: the certificate of "test CA" has expired"#);
    let report = project.run(&["doctor", "-json"]).exits(2).json();
    assert_eq!([&report["broken_link"], &report["findings"][0]["link"]], ["dns", "dns"]);
    assert_eq!(
        (report["findings"].as_array().unwrap().len(), &report["other_findings"][0]["link"]),
        (1, &json!("tls"))
    );

    project.edit("k.zone", "192.0.2.6", "192.0.2.1");
    let report = project.run(&["doctor", "-json"]).exits(2).json();
    assert_eq!(report["broken_link"], "tls");
    assert_eq!(report["findings"][0]["cause"], r#"the certificate of "test CA" has expired"#);
    project.run(&["status"]).ok().says("1 expired").says("kprov doctor");
}

#[test]
fn a_host_that_a_failed_apply_never_reached_is_named_and_bundled() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().for_each(drop));
    let project = Project::new(&format!(
        r#"resource "ssh_host" "a" {{
             name    = "*a.test"
             address = "127.0.0.1"
             port    = {port}
             agent   = true
             timeout = "1s"
           }}"#
    ));
    project.apply_fails().says("SSH on");
    assert_eq!(project.run(&["status", "-json"]).ok().json()["nodes"][0]["reachable"], false);
    project.run(&["doctor", "-bundle", "b.tgz"]).exits(2).says("a.test cannot be reached over SSH").says("handshake");
    project.run(&["doctor"]).exits(2).says("no apply has reached it yet, so check `address` of ssh_host.a");

    let bundle = project.path("b.tgz");
    assert_eq!(bundle.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sh(&format!("tar -tzf '{}'", bundle.display())).ok().says("doctor.json").says("hosts/_a.test/unreachable.txt");
    project.run(&["doctor", "-bundle", "b.tgz"]).fails().says("overwrites nothing");
}
