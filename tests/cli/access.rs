//! `kprov kubeconfig`, and the rotations of administrators and of the key that encrypts Secrets, with no servers.
//! `tests/long/access.rs` has real ones.

use openssl::nid::Nid;
use openssl::x509::X509;

use crate::support::*;

const CLUSTER: &str = r#"
variable "name" { default = "prod" }
variable "refusal" { default = null }

resource "tls_signer" "ca" {
  name            = "kubernetes"
  public_pem      = tls_self_signed_cert.ca.cert_pem
  private_key_pem = tls_private_key.ca.private_key_pem
}

resource "etcd_cluster" "this" {
  name        = var.name
  members     = { e1 = "https://127.0.2.1:2380" }
  ca_cert_pem = join("", tls_signer.ca.trusted_pems)
  ca_key_pem  = tls_signer.ca.signing_private_key_pem
}

resource "kubernetes_cluster" "this" {
  name        = var.name
  endpoint    = "https://127.0.2.1:6443"
  ca_cert_pem = join("", tls_signer.ca.trusted_pems)
  ca_key_pem  = tls_signer.ca.signing_private_key_pem
  etcd_id     = etcd_cluster.this.id
}

output "signing" { value = tls_signer.ca.signing_public_pem }
"#;

const ROTATED: &str = r#"
resource "kubernetes_admins" "this" { cluster = var.name }

resource "kubernetes_encryption_keys" "this" {
  cluster = var.name
  file    = "/etc/kubernetes/encryption.yaml"
  refusal = var.refusal
}

output "group" { value = kubernetes_admins.this.group }
output "loaded" { value = join(" ", kubernetes_encryption_keys.this.loaded) }
output "keys" {
  value     = join(" ", values(kubernetes_encryption_keys.this.keys))
  sensitive = true
}
"#;

fn without_rotations() -> String {
    self_signed_ca("ECDSA", "1000", "root") + CLUSTER
}

fn cluster() -> Project {
    Project::applied(&(without_rotations() + ROTATED))
}

fn rotate(project: &Project, subject: &str) -> Run {
    project.run(&["rotate", subject, "-auto-approve"])
}

struct Minted {
    config: Value,
    certificate: X509,
}

impl Minted {
    #[track_caller]
    fn by(project: &Project, flags: &[&str]) -> Minted {
        let run = project.run(&[&["kubeconfig"], flags].concat()).ok();
        let reader = Project::new("output \"it\" {\nvalue = yamldecode(file(\"it\"))\nsensitive = true\n}")
            .with("it", run.stdout);
        reader.apply();
        let config = reader.run(&["output", "-json", "it"]).ok().json();
        let certificate = X509::from_pem(&decoded(&config["users"][0]["user"]["client-certificate-data"])).unwrap();
        Minted { config, certificate }
    }

    fn names(&self, field: Nid) -> Vec<String> {
        let entries = self.certificate.subject_name().entries_by_nid(field);
        entries.map(|entry| String::from_utf8(entry.data().as_slice().to_vec()).unwrap()).collect()
    }

    fn groups(&self) -> Vec<String> {
        self.names(Nid::ORGANIZATIONNAME)
    }

    fn hours(&self) -> i32 {
        let life = self.certificate.not_before().diff(self.certificate.not_after()).unwrap();
        life.days * 24 + life.secs / 3600
    }

    fn trusted(&self) -> Vec<X509> {
        X509::stack_from_pem(&decoded(&self.config["clusters"][0]["cluster"]["certificate-authority-data"])).unwrap()
    }
}

fn decoded(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap()
}

#[test]
fn a_kubeconfig_is_for_whom_and_as_long_as_asked() {
    let project = cluster().env("USER", "me");
    let before = project.read("kprov.state");
    let odd = "Zoë \"O'Neil\": {a} #\\ \u{2028}\u{1f511}/O=system:masters,CN=x";
    let minted = Minted::by(&project, &["-user", odd, "-group", "dev,ops", "-group=null", "-ttl", "2d"]);
    assert_eq!(minted.names(Nid::COMMONNAME), [odd]);
    assert_eq!((minted.groups(), minted.hours()), (vec!["dev,ops".into(), "null".into()], 48));
    assert_eq!(minted.config["current-context"], format!("{odd}@prod"));
    assert_eq!(minted.config["clusters"][0]["cluster"]["server"], "https://127.0.2.1:6443");

    assert!(Minted::by(&project, &["-user=ana"]).groups().is_empty());
    let own = Minted::by(&project, &[]);
    assert_eq!((own.names(Nid::COMMONNAME), own.groups()), (vec!["me".into()], vec!["kprov:admins".into()]));
    assert_eq!(own.hours(), 8);
    assert!(project.read("kprov.state") == before);
}

#[test]
fn no_kubeconfig_is_made_that_would_not_work_or_could_not_be_shut_out() {
    let project = cluster();
    for (flag, error) in [
        ("-group=system:masters", "could never be shut out"),
        ("-group=system:nodes", "could never be shut out"),
        ("-group=kubeadm:cluster-admins", "could never be shut out"),
        ("-user=system:kube-controller-manager", "could never be shut out"),
        ("-user=kube-apiserver-kubelet-client", "could never be shut out"),
        ("-group=kprov:admins:0123", "not the administrators' present group"),
        ("-user=", "cannot be the name of a user"),
        ("-group=a\nb", "cannot be the name of a group"),
        ("-ttl=1001h", "would outlast the cluster's CA"),
        ("-ttl=7000000d", "would outlast the cluster's CA"),
        ("-ttl=0s", "such as 30m"),
        ("-ttl=-1h", "such as 30m"),
        ("-ttl=8", "such as 30m"),
        ("-module=module.typo", "no cluster in module.typo"),
    ] {
        assert_eq!(project.run(&["kubeconfig", flag]).fails().says(error).stdout, "");
    }
    Project::new("").run(&["kubeconfig"]).fails().says("the state has no cluster");
}

#[test]
fn a_kubeconfig_fits_each_stage_of_a_ca_s_rotation() {
    let project = cluster();
    for (trusted, is_cut_short) in [(2, true), (2, false), (1, false)] {
        rotate(&project, "ca").ok();
        let (minted, signing) = (Minted::by(&project, &[]), X509::from_pem(project.output("signing").as_bytes()));
        assert!(minted.certificate.verify(&signing.unwrap().public_key().unwrap()).unwrap());
        assert_eq!(minted.trusted().len(), trusted);
        assert_eq!(project.run(&["kubeconfig"]).ok().text().contains("ends with the last stage"), is_cut_short);
    }
}

#[test]
fn a_kubeconfig_from_the_released_state_leads_where_its_output_does() {
    for name in ["local", "kubeadm", "hosts", "metal", "vsphere", "aws"] {
        let project = Project::released(name);
        let minted = Minted::by(&project, &["-user=ana", "-group=kprov:admins"]);
        let cluster = &minted.config["clusters"][0]["cluster"];
        let output = project.run(&["show", "-json", "-show-sensitive"]).ok();
        output.says(cluster["server"].as_str().unwrap());
        assert!(minted.certificate.verify(&minted.trusted()[0].public_key().unwrap()).unwrap(), "{name}");
        assert_eq!(minted.groups(), ["kprov:admins"]);
    }
}

#[test]
fn among_several_clusters_only_the_one_in_the_module_is_meant() {
    let call = |name| format!("module \"{name}\" {{\nsource = \"./one\"\nname = \"{name}\"\n}}\n");
    let project = Project::new(&(call("a") + &call("ab"))).with("one/main.tf", without_rotations() + ROTATED);
    project.apply();
    project.run(&["kubeconfig"]).fails().says("-module module.a for a, or -module module.ab for ab");
    project.run(&["rotate", "admin", "-module=module.a", "-auto-approve"]).ok();
    let [a, ab] = ["-module=module.a", "-module=module.ab"].map(|module| Minted::by(&project, &[module]));
    assert_eq!([&a.config["clusters"][0]["name"], &ab.config["clusters"][0]["name"]], ["a", "ab"]);
    assert!(a.groups() != ["kprov:admins"] && ab.groups() == ["kprov:admins"]);
}

#[test]
fn administrators_get_a_new_group_each_time_and_never_an_old_one_back() {
    let project = cluster();
    rotate(&project, "admin").ok().says("stage 1 of 2").says("stage 2 of 2").says("The rotation is complete.");
    let first = project.output("group");
    assert_eq!(Minted::by(&project, &["-user=ana", "-group=kprov:admins"]).groups(), [&*first]);
    project.assert_no_changes();

    project.run(&["rotate", "admin", "-out=stage"]).ok().says(&format!("from {first} to")).says("More stages remain");
    project.run(&["apply", "stage"]).ok().says("`kprov rotate admin` with -out=FILE").never_says("is complete");
    project.plan().says("an old kubeconfig keeps what it has open");
    let second = project.output("group");
    project.run(&["rotate", "admin", "-out=stage"]).ok().says(&format!("those of {second} go on working"));

    // Those may have leaked too.
    rotate(&project, "admin").ok().says(&format!("from {second} to")).says("The rotation is complete.");
    assert!(![&*first, &*second, "kprov:admins"].contains(&&*project.output("group")));
    project.run(&["kubeconfig", "-group", &first]).fails().says("has no rights");
    project.run(&["plan", "-replace=kubernetes_admins.this"]).fails().says("kprov rotate admin");
}

#[test]
fn a_state_from_before_these_rotations_needs_no_apply_first() {
    for (subject, output) in [("admin", "group"), ("encryption-key", "loaded")] {
        let project = Project::applied(&without_rotations());
        rotate(&project, subject).fails().says("has nothing for");
        project.write("rotated.tf", ROTATED);
        rotate(&project, subject).ok().says("stage 1");
        assert!(!["kprov:admins", "kprov"].contains(&&*project.output(output)));
    }
}

#[test]
fn a_key_is_read_before_it_is_written_with_and_stays_until_etcd_is_seen() {
    let project = cluster();
    assert_eq!(project.output("loaded"), "kprov");
    project.run(&["rotate", "encryption-key", "-out=stage"]).ok().says("stage 1 of 3");
    let applied = project.run(&["apply", "-full", "stage"]).ok().says("`kprov rotate encryption-key` for the next");
    let (loaded, key) = (project.output("loaded"), project.output("keys"));
    let new = loaded.strip_prefix("kprov ").unwrap();
    assert_eq!(BASE64_STANDARD.decode(&key).unwrap().len(), 32);
    applied.never_says(&key);
    project.plan().says("is not finished").says("No changes");

    rotate(&project, "encryption-key").ok().says("stage 2 of 3").never_says(&key);
    rotate(&project, "encryption-key").fails().says("cannot look at etcd, so the old key stays");
    assert_eq!([project.output("loaded"), project.output("keys")], [format!("{new} kprov"), key.clone()]);
    project.run(&["show"]).ok().never_says(&key);

    project.run(&["plan", "-replace=kubernetes_encryption_keys.this"]).fails().says("none could be read again");
    project.run(&["plan", "-destroy", "-target=kubernetes_encryption_keys.this"]).fails().says("would lose the key");
}

#[test]
fn keys_that_are_the_user_s_own_are_not_rotated() {
    let project = cluster();
    let refused = project.run(&["rotate", "encryption-key", "-auto-approve", "-var=refusal=they are yours"]).fails();
    refused.says("cannot rotate this cluster's key: they are yours");
    assert_eq!(project.output("loaded"), "kprov");
}

/// A snapshot with a Secret under each of these keys.
fn write_snapshot(project: &Project, keys: &[&str]) {
    let data: String = keys.iter().map(|key| format!("/registry/secrets/a/b k8s:enc:secretbox:v1:{key}:...")).collect();
    project.write("etcd.db", [data.as_bytes(), &openssl::sha::sha256(data.as_bytes())].concat());
}

#[test]
fn a_restore_into_an_older_state_keeps_the_backup_s_rotations() {
    let project = cluster();
    project.write("older", project.run(&["state", "pull"]).ok().stdout);
    for subject in ["admin", "encryption-key", "encryption-key"] {
        rotate(&project, subject).ok();
    }
    let later = ["group", "loaded", "keys"].map(|name| project.output(name));
    write_snapshot(&project, &[&later[1].replace(" kprov", "")]);
    project.write("state.json", project.run(&["state", "pull"]).ok().stdout);
    project.shell("mkdir etcd; mv etcd.db etcd/prod.db; tar -cf backup.tar state.json etcd/prod.db");

    project.run(&["state", "push", "-force", "older"]).ok();
    project.run(&["restore", "-out=saved", "backup.tar"]).ok();
    project.run(&["apply", "saved"]).ok();
    assert_eq!(["group", "loaded", "keys"].map(|name| project.output(name)), later);
}

#[test]
fn a_restore_brings_back_the_retired_keys_that_its_snapshot_needs() {
    let project = cluster();
    rotate(&project, "encryption-key").ok();
    rotate(&project, "encryption-key").ok();
    let new = project.output("loaded").replace(" kprov", "");
    // The last stage needs a real etcd.
    let mut state = project.state();
    let keys = state.objects.iter_mut().find(|(key, _)| &*key.address.kind == "kubernetes_encryption_keys").unwrap();
    let attributes = &mut Arc::make_mut(keys.1).attributes;
    *attributes = attributes.with("outgoing", kprov_lang::Value::strings(Vec::<String>::new()));
    *attributes = attributes.with("loaded", kprov_lang::Value::strings([new.clone()]));
    project.write("rotated", state.export().unwrap());
    project.run(&["state", "push", "-force", "rotated"]).ok();
    project.apply();

    write_snapshot(&project, &[&new, "of-another-tool"]);
    project.run(&["restore", "-out=saved", "etcd.db"]).ok().never_says("retired key").never_says("kprov rotate");
    write_snapshot(&project, &["kprov-20200101T000000Z"]);
    project.run(&["restore", "-out=saved", "etcd.db"]).fails().says("this state lacks").says("-waive=missing-key:prod");
    project.run(&["restore", "-out=saved", "-waive=missing-key:prod", "etcd.db"]).ok();

    write_snapshot(&project, &["kprov"]);
    project.run(&["restore", "-out=saved", "etcd.db"]).ok().says("the retired key kprov again");
    assert_eq!(project.output("loaded"), new);
    project.run(&["apply", "saved"]).ok().says("`kprov rotate encryption-key`");
    assert_eq!(project.output("loaded"), format!("{new} kprov"));
}
