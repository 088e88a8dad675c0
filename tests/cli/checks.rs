//! Each check fires on a small bad configuration, at the user's own line, and a waiver silences it.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

/// A sound cluster without the built-in modules. Its machine doesn't exist yet, so no plan contacts it.
const BY_HAND: &str = include_str!("checks/by_hand.tf");
const PKI: &str = include_str!("checks/pki.tf");

fn by_hand() -> Project {
    Project::new(BY_HAND).with("pki.tf", PKI)
}

fn findings(project: &Project, verb: &str) -> Vec<Value> {
    let run = project.run(&[verb, "-json"]);
    if verb == "validate" {
        return run.json()["diagnostics"].as_array().unwrap().clone();
    }
    let events = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["type"] == "diagnostic").map(|event| event["diagnostic"].clone()).collect()
}

fn is_waivable(code: &str) -> bool {
    kprov_cluster::registry().all_codes().find(|known| known.name == code).unwrap().waivable
}

/// Asserts a finding at a line that holds `line`, and that a waiver in the block around that line silences it.
#[track_caller]
fn assert_fires(project: &Project, verb: &str, code: &str, line: &str) {
    let all = findings(project, verb);
    let finding = all.iter().find(|one| one["code"] == code).unwrap_or_else(|| panic!("no {code} in {all:#?}"));
    let file = finding["range"]["filename"].as_str().unwrap();
    assert!(project.path(file).is_file(), "{finding:#}");
    let (text, at) = (project.read(file), finding["range"]["start"]["line"].as_u64().unwrap() as usize - 1);
    let mut lines: Vec<_> = text.lines().collect();
    assert!(lines[at].contains(line), "{finding:#} is at {:?}", lines[at]);

    let header = lines[..=at].iter().rposition(|line| line.starts_with("resource ") || line.starts_with("module "));
    let waiver = format!("waive = [{code:?}]");
    lines.insert(header.unwrap() + 1, &waiver);
    project.write(file, lines.join("\n"));
    let left = findings(project, verb);
    if is_waivable(code) {
        assert!(finding["detail"].as_str().unwrap().contains(&waiver), "{finding:#}");
        assert!(left.iter().all(|one| one["code"] != code && one["code"].is_string()), "{code}: {left:#?}");
    } else {
        assert_eq!(left[0]["summary"], format!("`{code}` cannot be waived"));
    }
}

#[test]
fn mistakes_in_a_clusters_inputs_are_found_at_the_users_line() {
    let worker = |more: &str| NODES.replace(r#"["worker"]"#, &format!(r#"["worker"], {more}"#));
    let own_flags = |flag: &str| format!("extra_flags = {{ etcd = {{ {flag} }} }}");
    let sound = || NODES.to_owned();
    for (code, nodes, settings, line) in [
        ("no-controller", NODES.replace(r#", "controller""#, ""), "", "nodes ="),
        ("no-etcd", NODES.replace(r#""etcd", "#, ""), "", "nodes ="),
        ("unknown-role", NODES.replace(r#""worker""#, r#""worker", "storage""#), "", "nodes ="),
        ("even-members", NODES.replace("worker", "etcd"), "", "nodes ="),
        ("invalid-name", NODES.replace("w1 ", &"w".repeat(53)), "", "nodes ="),
        ("duplicate-name", worker(r#"fqdn = "CP1.example.test.""#), "", "nodes ="),
        ("duplicate-address", NODES.replace("127.0.2.2", "127.0.2.1"), "", "nodes ="),
        ("duplicate-address", worker(r#"ssh_address = "127.0.2.1""#), "", "nodes ="),
        ("range-overlap", sound(), r#"service_cidr = "10.245.0.0/16""#, "service_cidr"),
        ("range-overlap", sound(), r#"pod_cidr = "127.0.0.0/16""#, "pod_cidr"),
        ("pod-range-size", sound(), "pod_network = \"none\"\npod_cidr = \"10.244.0.0/24\"", "pod_cidr"),
        ("outlives-ca", sound(), "certificates = { ca_validity_hours = 100 }", "certificates"),
        ("cert-names", sound(), &own_flags(r#"advertise-client-urls = "https://db.example.test:2379""#), "extra_flags"),
        ("key-mismatch", sound(), &own_flags(r#"key-file = "/etc/kubernetes/pki/etcd/peer.key""#), "extra_flags"),
    ] {
        assert_fires(&cluster(&nodes, settings), "validate", code, line);
    }
}

#[test]
fn a_bare_name_endpoint_fails_the_plan() {
    let kubeadm =
        "control_plane = \"kubeadm\"\nextra_flags = { kube-apiserver = { oidc-issuer-url = \"https://vm-01\" } }";
    for (nodes, settings, line) in [
        (NODES.replace(r#"["worker"]"#, r#"["worker"], fqdn = "vm-01""#), "", "nodes ="),
        (NODES.into(), r#"api_name = "vm-01""#, "api_name"),
        (NODES.into(), r#"oidc = { issuer_url = "https://vm-01/identity", client_id = "console" }"#, "oidc"),
        (NODES.into(), r#"extra_flags = { kube-apiserver = { oidc-issuer-url = "https://vm-01" } }"#, "extra_flags"),
        (NODES.into(), kubeadm, "extra_flags"),
    ] {
        let project = cluster(&nodes, settings);
        project.plan_fails().says("error[bare-name]").says("fully qualified");
        assert_fires(&project, "plan", "bare-name", line);
    }
}

#[test]
fn a_mistake_in_an_add_ons_folder_names_its_file_and_line() {
    let project = cluster(NODES, r#"addons = { shop = { path = "shop" } }"#);
    project.write("shop/a.yaml", "\u{feff}---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata: { name: a }\r\n");
    project.plan().says("ConfigMap");
    project.write("shop/b.yaml", "kind: ConfigMap\nmetadata: a: b\n");
    project.plan_fails().says(r#"in "shop/b.yaml", the YAML cannot be read at line 2"#);
}

#[test]
fn mistakes_on_metal_are_found_at_the_users_line() {
    let overlapping = "service_cidr = \"192.0.3.0/24\"\nnetwork = { prefix_length = 16";
    for (code, file, from, to, line) in [
        ("duplicate-mac", "nodes.csv", "52:54:00:a1:00:22", "52-54-00-A1-00-21", "nodes"),
        ("duplicate-name", "nodes.csv", "w2,", "W1,", "rows"),
        ("range-overlap", "main.tf", "network = { prefix_length = 24", overlapping, "service_cidr"),
    ] {
        let project = Project::copy_of("examples/metal");
        project.edit(file, from, to);
        assert_fires(&project, "validate", code, line);
    }
}

#[test]
fn mistakes_in_hand_written_resources_are_found() {
    assert_eq!(findings(&by_hand(), "plan"), [] as [Value; 0]);
    for (code, from, to, line) in [
        ("no-etcd", r#"{ one = "https://one.example.test:2380" }"#, "{}", "members"),
        ("even-members", "{ one = ", r#"{ two = "https://two.example.test:2380", one = "#, "members"),
        ("version-skew", "1.33.4", "1.35.0", "version"),
        ("version-skew", "1.33.4", "1.30.0", "version"),
        ("duplicate-name", "node-${count.index}", "node", "name"),
        ("duplicate-mac", "00:0${count.index}", "00:0A", "mac"),
        ("duplicate-address", "192.0.2.${count.index}", "192.0.2.9", "address"),
        ("range-overlap", "10.96.0.0/16", "10.0.0.0/8", "unit"),
        ("range-overlap", "10.96.0.0/16", "127.0.0.0/24", "unit"),
        ("pod-range-size", "10.244.0.0/16", "10.244.0.0/24", "unit"),
        ("bare-name", "https://one.example.test:6443", "https://one:6443", "endpoint"),
        ("srv-members", "0 0 2380 one", "0 0 2379 one", "discovery_srv"),
        ("srv-target", r#"name  = "one""#, r#"name = "uno""#, "discovery_srv"),
        ("duplicate-owner", r#"path    = "/etc/motd""#, r#"path = "/pki/ca.crt""#, r#"resource "host_file""#),
        ("secret-in-user-data", r#"ignition = { version = "3.3.0" }"#, KEY_IN_IGNITION, r#"resource "metal_machine""#),
    ] {
        let project = by_hand();
        project.change(from, to);
        assert_fires(&project, "validate", code, line);
    }
}

const KEY_IN_IGNITION: &str = r#"ignition = { version = "3.3.0" }, storage = { files = [{
    path = "/k", contents = { compression = "gzip", source = "data:;base64,${base64gzip("-----BEGIN EC PRIVATE KEY-----")}" }
}] }"#;

#[test]
fn a_file_that_a_flag_names_and_nothing_delivers_fails_the_plan() {
    let project = by_hand();
    project.change("--peer-cert-file=/pki/peer.crt", "--peer-cert-file=/pki/pear.crt");
    project.plan_fails().says("did you mean `file /pki/peer.crt on one.example.test`");
    assert_fires(&project, "plan", "unmet-need", r#"resource "host_service" "etcd""#);
}

#[test]
fn certificates_are_judged_before_they_are_issued_and_after() {
    for issued in [false, true] {
        let project = Project::new("").with("pki.tf", PKI);
        if issued {
            project.apply();
        }
        project.write("main.tf", BY_HAND);
        assert_eq!(findings(&project, "plan"), [] as [Value; 0]);
        for (code, from, to) in [
            ("cert-names", "https://one.example.test:6443", "https://api.example.test:6443"),
            ("cert-names", "urls=https://one.example.test:2380", "urls=https://192.0.2.1:2380"),
            ("cert-usage", "--peer-cert-file=/pki/peer.crt", "--peer-cert-file=/pki/server.crt"),
            ("cert-issuer", "--peer-trusted-ca-file=/pki/ca.crt", "--peer-trusted-ca-file=/pki/other.crt"),
            ("key-mismatch", "--peer-key-file=/pki/peer.key", "--peer-key-file=/pki/server.key"),
            ("key-mismatch", "--peer-key-file=/pki/peer.key", "--peer-key-file=/pki/ca.crt"),
        ] {
            project.write("main.tf", BY_HAND.replace(from, to));
            assert_fires(&project, "plan", code, "unit");
        }
        project.write("main.tf", "");
        project.edit("pki.tf", "8760\n", "99999\n");
        assert_fires(&project, "plan", "outlives-ca", "validity_period_hours");
        if issued {
            project.write("pki.tf", PKI.replace(r#"this["ca"]"#, r#"this["other"]"#));
            assert_fires(&project, "plan", "unusable-ca", "ca_private_key_pem");
        }
    }
}

const LATE_KEY: &str = r#"
provider "matchbox" { data_dir = "boot" }
resource "tls_private_key" "k" { algorithm = "ED25519" }
resource "matchbox_profile" "p" {
  name           = "p"
  generic_config = base64encode(tls_private_key.k.private_key_pem)
}
"#;

#[test]
fn a_check_that_meets_an_unknown_runs_before_the_step_and_a_saved_plan_keeps_its_waivers() {
    let project = Project::new(LATE_KEY);
    project.plan().never_says("secret-in-user-data");
    project.apply_fails().says("error[secret-in-user-data]").says("main.tf:4");
    assert!(!project.path("boot/profiles/p.json").exists());

    let project = Project::new(&LATE_KEY.replace("  name ", "waive = [\"secret-in-user-data\"]\nname "));
    project.run(&["plan", "-out=plan.kprov"]).ok();
    project.write("main.tf", LATE_KEY);
    project.run(&["apply", "plan.kprov"]).ok();
    assert!(project.path("boot/profiles/p.json").exists());
}

#[test]
fn a_waiver_takes_known_codes_and_covers_only_its_block() {
    for (waiver, message) in [
        (r#"["even-member"]"#, "did you mean `even-members`?"),
        (r#""even-members""#, "must be a list of codes"),
        ("[null]", "must be a list of codes"),
    ] {
        cluster(NODES, &format!("waive = {waiver}")).run(&["validate"]).fails().says(message).says("main.tf:");
    }
    let project = by_hand();
    project.change("1.33.4", "1.35.0");
    project.change("version = \"1.34.3\"", "version = \"1.34.3\"\nwaive = [\"version-skew\"]");
    project.run(&["validate"]).fails().says("error[version-skew]");
}

#[test]
fn validate_reports_what_is_wrong_beside_an_unknown_value() {
    let project = by_hand();
    project.change(r#""/etc/motd""#, "var.path");
    project.write("variables.tf", "variable \"path\" {}");
    project.run(&["validate"]).ok();
    project.run(&["validate", "-var=path=etc/motd"]).fails().says("not a plain absolute path");
}

#[test]
fn the_examples_are_free_of_findings() {
    let is_built_in = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join("main.tf")).is_ok_and(|text| !text.contains("required_providers"))
    };
    let entries = fs::read_dir(checkout().join("examples")).unwrap().map(Result::unwrap);
    let names: Vec<_> = entries.filter(is_built_in).map(|entry| entry.file_name()).collect();
    assert!(names.len() >= 7, "{names:?}");
    for name in names.iter().filter(|name| cfg!(feature = "aws") || *name != "aws") {
        let project = Project::copy_of(&format!("examples/{}", name.display()));
        assert_eq!(findings(&project, "validate"), [] as [Value; 0], "{name:?}");
    }
}

#[test]
fn every_code_has_an_entry_that_says_whether_it_can_be_waived() {
    let page = fs::read_to_string(checkout().join("docs/reference/checks.md")).unwrap();
    let entries = page.split("\n### ").skip(1).map(|entry| {
        let words: Vec<_> = entry.split_whitespace().collect();
        let text = words.join(" ");
        (words[0], !text.contains("It cannot be waived:"), text.contains("It is waived by name."))
    });
    let registry = kprov_cluster::registry();
    let codes: BTreeSet<_> =
        registry.all_codes().map(|code| (code.name, code.waivable || code.named, code.named)).collect();
    assert_eq!(entries.collect::<BTreeSet<_>>(), codes);

    let mut open: Vec<_> =
        ["lang/src", "planner/src", "providers", "cluster/src"].iter().map(|dir| checkout().join(dir)).collect();
    while let Some(path) = open.pop() {
        if path.is_dir() {
            open.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        for rest in fs::read_to_string(&path).unwrap().split(".code(\"").skip(1) {
            let code = rest.split('"').next().unwrap();
            assert!(codes.iter().any(|(known, ..)| *known == code), "{} raises the unlisted {code}", path.display());
        }
    }
}
