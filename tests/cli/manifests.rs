//! Manifests, as a plan reads them. No API is contacted.

use crate::support::*;

fn manifests(yaml: &str) -> Project {
    let ca = self_signed_ca("ED25519", "9000", "ca");
    Project::new(&format!(
        r#"{ca}
        resource "kubernetes_cluster" "c" {{
          name        = "c"
          endpoint    = "https://127.0.0.1:6443"
          ca_cert_pem = tls_self_signed_cert.ca.cert_pem
          ca_key_pem  = tls_private_key.ca.private_key_pem
        }}
        resource "kubernetes_manifests" "m" {{
          cluster = kubernetes_cluster.c.id
          yaml    = {yaml}
        }}
        output "objects" {{ value = kubernetes_manifests.m.objects }}"#
    ))
}

fn objects(project: &Project) -> Value {
    project.run(&["plan", "-out=saved"]).ok();
    project.run(&["show", "-json", "saved"]).ok().json()["output_changes"]["objects"]["after"].take()
}

fn object(version: &str, kind: &str, metadata: &str) -> String {
    format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{{metadata}}}\n")
}

#[test]
fn whatever_kubectl_applies_is_planned() {
    let [a, b] =
        ["name: a, labels: {app: web, app: web, none: null}", "name: b"].map(|it| object("v1", "ConfigMap", it));
    let [json_a, json_b] =
        ["a", "b"].map(|name| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } }));
    let project = manifests("file(\"m\")");
    for text in [
        format!("# only a comment\n--- # first\n{a}---   \n\n---\nnull\n---\n{b}...\n---"),
        format!("\u{feff}---\n{a}---\n\u{feff}{b}").replace('\n', "\r\n"),
        format!("%YAML 1.1\n---\n{a}---\n{b}---\n{a}"),
        format!("{json_a:#}\n{json_b}").replace("  ", "\t"),
        format!("---\n# Source: \"a.json\"\n{json_a}{json_b}\n---\napiVersion: v1\nkind: List\nitems:\n"),
        "{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}".into(),
    ] {
        project.write("m", &text);
        assert_eq!(objects(&project), json!(["ConfigMap a", "ConfigMap b"]), "{text}");
    }
    project.write("m", object("rbac.authorization.k8s.io/v1", "ClusterRole", "name: 'system:Mine'"));
    assert_eq!(objects(&project), json!(["ClusterRole system:Mine"]));
}

#[test]
fn names_that_kubernetes_would_refuse_fail_the_plan() {
    let project = manifests("file(\"m\")");
    let labelled = |labels: &str| object("v1", "Pod", &format!("name: a, labels: {{{labels}}}"));
    for (text, remedy) in [
        (object("v1", "ConfigMap", "name: My_Map"), "lower-case letters"),
        (object("v1", "Service", "name: a.b"), "up to 63"),
        (object("batch/v1", "CronJob", &format!("name: {}", "a".repeat(53))), "up to 52"),
        (object("v1", "Pod", "name: a, namespace: Shop"), "cannot be a namespace"),
        (object("v1", "Pod", "name: a, namespace: 7"), "put it in quotes"),
        (object("v1", "Pod", "name: 7"), "put it in quotes"),
        (labelled("version: 1.0"), "put it in quotes"),
        (labelled("Example.com/a: b"), "lower-case `domain/` prefix"),
        (labelled("chart: a-1.0+b"), "\"chart\" is not valid"),
    ] {
        project.write("m", text);
        project.plan_fails().says(remedy).says("main.tf");
    }
}

/// Helm 4.2.1 says what it has pulled from a registry on its standard output.
#[test]
fn what_helm_prints_ahead_of_a_chart_is_no_object() {
    let project = manifests("data.helm_template.web.manifest");
    let chart = "name = \"web\"\nchart = \"web\"\nrepository = \"oci://127.0.0.1:5000/charts\"";
    project.write("chart.tf", format!("data \"helm_template\" \"web\" {{\n{chart}\n}}"));
    let printed =
        format!("Pulled: 127.0.0.1:5000/charts/web:1.0.0\nDigest: sha256:00\n---\n{}", object("v1", "Pod", "name: a"));
    project.write("path/helm", format!("#!/bin/sh\necho '{printed}'\n"));
    fs::set_permissions(project.path("path/helm"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = project.path("path");
    assert_eq!(objects(&project.env("PATH", path.to_str().unwrap())), json!(["Pod a"]));
}

#[test]
fn no_object_is_lost_to_another() {
    let project = manifests("file(\"m\")");
    let map = |metadata: &str| object("v1", "ConfigMap", metadata);
    project.write("m", map("name: a") + &map("name: b"));
    project.plan_fails().says("line 6").says("put a line of `---`");
    let twins = |second: &str| format!("{}---\n{}", map("name: a"), map(&format!("name: a, {second}")));
    project.write("m", twins("namespace: default, labels: {a: b}"));
    project.plan_fails().says("ConfigMap default/a is there twice");
    for second in ["namespace: default", "namespace: other, labels: {a: b}"] {
        project.write("m", twins(second));
        project.plan();
    }
}
