//! Gates, looking from a machine at real servers.

use crate::support::*;

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn a_dns_gate_waits_for_the_whole_srv_set_and_its_targets() {
    let main_tf = r#"
        resource "gate_dns" "srv" {
          for_each        = toset(["once", "always"])
          host            = local.one
          name            = "_etcd-server-ssl._tcp.Lab.test"
          type            = "SRV"
          values          = ["0 0 2380 a.lab.test", "0 0 2380 B.lab.test."]
          resolve_targets = true
          once            = each.key == "once"
        }
        "#;
    let lab = one_host(main_tf);
    let update = |command: &str| lab.network().update_dns(command).unwrap();
    let srv =
        |verb: &str, target: &str| update(&format!("{verb} _etcd-server-ssl._tcp.lab.test 5 SRV 0 0 2380 {target}"));
    let mut apply = lab.apply_until("has no SRV record");
    srv("add", "a.lab.test");
    srv("add", "stale.lab.test");
    apply.wait_until_it_says(r#"lacks ["0 0 2380 b.lab.test."] and has the unexpected ["0 0 2380 stale.lab.test."]"#);
    srv("add", "b.lab.test");
    srv("delete", "stale.lab.test");
    update("add a.lab.test 5 A 10.77.0.8");
    apply.wait_until_it_says("the target b.lab.test. has no address");
    lab.on("one", "echo 10.77.0.9 b.lab.test >>/etc/hosts").ok();
    apply.wait().ok();
    assert_eq!(logged(&lab, "one", "Accepted publickey"), 1);
    lab.assert_no_changes();

    srv("delete", "b.lab.test");
    lab.drifts().says(r#"srv["always"]"#).never_says(r#"srv["once"]"#);
    lab.change(r#", "0 0 2380 B.lab.test.""#, "").apply().says("0 added, 1 changed");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn http_is_tunnelled_and_still_verifies_the_name() {
    let main_tf = r#"
        resource "tls_private_key" "web" {
          algorithm   = "ECDSA"
          ecdsa_curve = "P256"
        }
        resource "tls_self_signed_cert" "web" {
          private_key_pem       = tls_private_key.web.private_key_pem
          dns_names             = ["web.lab.test"]
          validity_period_hours = 1
          allowed_uses          = ["digital_signature", "server_auth", "client_auth"]
          subject { common_name = "web" }
        }
        resource "host_file" "pem" {
          host    = local.one
          path    = "/srv/web.pem"
          content = "${tls_self_signed_cert.web.cert_pem}${tls_private_key.web.private_key_pem}"
        }
        resource "host_service" "web" {
          host  = local.one
          name  = "web"
          files = ["/srv/web.pem"]
          unit  = "[Service]\nExecStart=openssl s_server -www -accept 127.0.0.1:8443 -cert /srv/web.pem -CAfile /srv/web.pem -Verify 1"
        }
        resource "gate_http" "web" {
          via             = ["one.lab.test"]
          url             = "https://web.lab.test:8443/"
          ca_cert_pem     = tls_self_signed_cert.web.cert_pem
          client_cert_pem = tls_self_signed_cert.web.cert_pem
          client_key_pem  = tls_private_key.web.private_key_pem
          contains        = "Subject: CN=web"
          watches         = ["service web.service on one.lab.test"]
        }
        resource "gate_tcp" "direct" { address = "10.77.0.2:22" }
        "#;
    let lab = one_host(main_tf);
    lab.on("one", "echo 127.0.0.1 web.lab.test other.lab.test >>/etc/hosts").ok();
    lab.converge();

    lab.on("one", "systemctl stop web").ok();
    lab.drifts().says("gate_http.web").says("cannot connect to web.lab.test:8443");
    lab.apply().says("0 added, 2 changed");

    lab.change("https://web", "https://other");
    lab.change(r#"via             = ["one.lab.test"]"#, "host = local.one\nlog_unit = \"web\"\ntimeout = \"1s\"");
    let failed = lab.apply_fails();
    failed.says("not valid for name \"other.lab.test\"").says("last log lines of web on one.lab.test");
}
