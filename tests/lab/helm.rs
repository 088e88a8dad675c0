//! Charts, rendered by the real helm.

use crate::support::*;

#[test]
#[ignore = "needs helm; run tests/run"]
fn a_chart_is_rendered_with_its_values_and_without_its_tests() {
    let main_tf = r#"
        variable "colour" { default = "blue" }
        data "helm_template" "shop" {
          name         = "shop"
          chart        = "./my chart"
          namespace    = "retail"
          kube_version = "1.34.3"
          values       = ["colour: red", yamlencode({ colour = var.colour })]
        }
        output "manifest" { value = data.helm_template.shop.manifest }
        "#;
    let project = Project::new(main_tf).env("PATH", cached_binary("helm", "4.2.0").parent().unwrap().to_str().unwrap());
    project.write("my chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name:";
    let data = "{{ .Release.Namespace }}-{{ required \"give a colour\" .Values.colour }}-{{ .Capabilities.KubeVersion.Minor }}";
    project.write("my chart/templates/settings.yaml", format!("{head} settings\ndata:\n  seen: {data}\n"));
    project.write("my chart/templates/test.yaml", format!("{head} probe\n  annotations:\n    helm.sh/hook: test\n"));
    let hook = "annotations:\n    helm.sh/hook: pre-delete,post-rollback";
    project.write("my chart/templates/cleanup.yaml", format!("{head} cleanup\n  {hook}\n"));

    project.apply();
    let manifest = project.output("manifest");
    assert!(manifest.contains("seen: retail-blue-34") && !manifest.contains("probe"), "{manifest}");
    assert!(!manifest.contains("cleanup"), "{manifest}");

    project.run(&["plan", "-var", "colour="]).fails().says("give a colour");
    project.change("colour: red", "values.yaml").plan_fails().says("`values[0]` is a file's name");
    project.change("values.yaml", "colour: red");
    project.write("my chart/templates/a.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}}");
    project.plan_fails().says("holds a sensitive value");
    project.write("my chart/templates/a.yaml", "");
    project.change("colour = var.colour", "colour = sensitive(var.colour)").plan_fails().says("sensitive");
    project.env("PATH", "/nowhere").plan_fails().says("cannot run `helm`");
}

#[test]
#[ignore = "needs helm; run tests/run"]
fn what_a_chart_makes_up_stays_secret_and_stays_until_the_chart_or_its_values_change() {
    let main_tf = r#"
        variable "colour" { default = "blue" }
        resource "terraform_data" "colour" { input = var.colour }
        data "helm_template" "shop" {
          for_each = { planned = var.colour, late = terraform_data.colour.output }
          name     = "shop"
          chart    = "chart"
          values   = ["colour: ${each.value}"]
        }
        resource "local_file" "shop" {
          for_each = data.helm_template.shop
          filename = "${each.key}.yaml"
          content  = each.value.manifest
        }
        "#;
    let project = Project::new(main_tf).env("PATH", cached_binary("helm", "4.2.0").parent().unwrap().to_str().unwrap());
    project.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    project.write("chart/.helmignore", "*.swp");
    let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  annotations:\n    made: {{ now | quote }}\nstringData:\n  \
         password: hunter{{ randAlphaNum 16 }}\n  id: {{ uuidv4 }}\n  ca: {{ (genCA \"a\" 9).Key | b64enc }}\n  colour: {{ .Values.colour }}\n";
    project.write("chart/templates/a.yaml", secret);
    let files = || ["planned.yaml", "late.yaml"].map(|name| project.read(name));
    project.run(&["plan", "-out=saved"]).ok().never_says("hunter");
    project.run(&["show", "-full", "saved"]).ok().never_says("hunter");
    project.run(&["apply", "saved"]).ok().never_says("hunter");
    let first = files();
    assert!(first.iter().all(|text| text.contains("password: hunter")));
    project.write("chart/.a.swp", "");
    project.assert_no_changes();
    project.try_apply(&["-replace=terraform_data.colour"]).ok();
    project.try_apply(&["-target=terraform_data.colour"]).ok();
    project.try_apply(&["-refresh-only"]).ok();
    project.assert_no_changes();
    assert_eq!(files(), first);
    for command in [&["show"][..], &["show", "-json"], &["state", "list"], &["graph"], &["drift"]] {
        project.run(command).ok().never_says("hunter");
    }

    project.change("template\" \"shop", "template\" \"new");
    project.change("template.shop", "template.new");
    project.try_apply(&["-replace=terraform_data.colour"]).ok().says("read during apply");
    project.assert_no_changes();
    assert_eq!(files(), first);

    project.change("blue", "green").apply().says("the passwords and keys that it makes up change").never_says("hunter");
    project.edit("chart/templates/a.yaml", "colour: ", "color: ");
    project.apply();
    assert!(files().iter().all(|text| text.contains("color: green")));
    project.assert_no_changes();
    project.destroy();
    assert!(project.state().objects.is_empty());
}

#[test]
#[ignore = "needs helm; run tests/run"]
fn a_repository_that_fails_is_named_without_its_login() {
    let main_tf = r#"
        data "helm_template" "shop" {
          name       = "shop"
          chart      = "shop"
          repository = "http://me:hunter2@127.0.0.1:1/charts"
        }"#;
    let project = Project::new(main_tf).env("PATH", cached_binary("helm", "4.2.0").parent().unwrap().to_str().unwrap());
    project.plan_fails().says("from http://127.0.0.1:1/charts, which `repository` sets").never_says("hunter2");
}
