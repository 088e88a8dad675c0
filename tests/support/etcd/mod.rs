//! Real etcd members with no Kubernetes above them.

use super::libraries::*;
use super::{ETCD, Lab, Project, Run, cached_binary, eventually, sh};

/// An etcd cluster that no machine runs, for the CA of [`super::self_signed_ca`].
pub const ETCD_WITHOUT_MEMBERS: &str = r#"
resource "etcd_cluster" "this" {
  name        = "test"
  members     = { e1 = "https://127.0.2.1:2380" }
  ca_cert_pem = tls_self_signed_cert.ca.cert_pem
  ca_key_pem  = tls_private_key.ca.private_key_pem
}
"#;

#[derive(derive_more::Deref)]
pub struct Etcd(Lab);

impl Etcd {
    /// A running cluster of the members with these numbers, holding one key.
    pub fn found(members: &[u8]) -> Etcd {
        let etcd = Etcd::configure(members);
        etcd.apply();
        etcd.store_a_key(members[0]);
        etcd
    }

    pub fn configure(members: &[u8]) -> Etcd {
        let etcd = Etcd(Lab::new(Project::copy_of("tests/support/etcd")));
        etcd.set("members", json!(members));
        etcd
    }

    pub fn set(&self, variable: &str, value: Value) {
        self.write(&format!("{variable}.auto.tfvars"), format!("{variable} = {value}"));
    }

    pub fn store_a_key(&self, member: u8) {
        for (path, pem) in self.run(&["output", "-json", "credentials"]).ok().json().as_object().unwrap() {
            self.write(path.trim_start_matches("/etc/etcd/"), pem.as_str().unwrap());
        }
        self.ctl(member, "put key kept").ok();
    }

    pub fn ctl(&self, member: u8, arguments: &str) -> Run {
        let (dir, etcdctl) = (self.dir().display(), cached_binary("etcdctl", ETCD));
        let flags = "--cacert ca.crt --cert etcd.crt --key etcd.key --dial-timeout 20s --command-timeout 20s";
        let endpoint = format!("https://10.77.0.{}:2379", 10 + member);
        sh(&format!("cd '{dir}'; '{}' {flags} --endpoints {endpoint} {arguments}", etcdctl.display()))
    }

    /// The members' IDs by name. A learner's name ends in a question mark.
    #[track_caller]
    pub fn ids(&self, asked: u8) -> BTreeMap<String, String> {
        let list = self.ctl(asked, "member list").ok().stdout;
        let rows = list.lines().map(|line| line.split(", ").collect::<Vec<_>>());
        rows.map(|row| (format!("{}{}", row[2], if row[5] == "true" { "?" } else { "" }), row[0].to_owned())).collect()
    }

    /// Exactly these are voters, each serves the key, and nothing is left to do.
    #[track_caller]
    pub fn assert_members(&self, members: &[u8]) {
        let names: Vec<_> = members.iter().map(|number| format!("e{number}")).collect();
        assert_eq!(self.ids(members[0]).into_keys().collect::<Vec<_>>(), names);
        for member in members {
            assert_eq!(self.ctl(*member, "get key --print-value-only").ok().stdout, "kept\n");
        }
        self.assert_no_changes();
    }

    #[track_caller]
    pub fn assert_never_restarted(&self, members: &[u8]) {
        for member in members {
            assert_eq!(self.on(&format!("e{member}"), "systemctl show -p NRestarts --value etcd").ok().stdout, "0\n");
        }
    }

    pub fn wait_for_quorum(&self, member: u8) {
        eventually("etcd has quorum", || self.ctl(member, "get key").code == Some(0));
    }
}
