//! `console`, `fmt`, and the limits on a configuration.

use crate::support::*;

fn piped(project: &Project, arguments: &[&str], input: &str) -> Run {
    project.write("input", input);
    project.command(arguments).stdin(fs::File::open(project.path("input")).unwrap()).output().unwrap().into()
}

#[test]
fn the_console_sees_variables_and_state_and_hides_secrets() {
    let main_tf = r#"
        variable "n" { default = 1 }
        locals { secret = sensitive("swordfish") }
        resource "terraform_data" "a" { input = "kept" }
        "#;
    let project = Project::new(main_tf);
    assert_eq!(piped(&project, &["console"], "terraform_data.a.id").ok().stdout, "(known after apply)\n");
    project.apply();
    let input = "var.n + 1\r\n\nmax(\n1, 5)\n\"(\"\nterraform_data.a.output\nlocal.secret\ntype(1)\nexit\n1\n";
    let printed = piped(&project, &["console", "-var", "n=2"], input).ok().stdout;
    assert_eq!(printed, "3\n5\n\"(\"\n\"kept\"\n(sensitive value)\nnumber\n");
    assert_eq!(piped(&project, &["console"], "1\nvar.m\n2\n").fails().says("no variable `m`").stdout, "1\n");
    piped(&project, &["console"], "[1,").fails();

    project.remove("main.tf");
    assert_eq!(piped(&project, &["console"], "path.root").ok().stdout, "\".\"\n");
}

#[test]
fn fmt_checks_shows_and_writes() {
    let (untidy, tidy) = ("locals {\na=1\nlong=2\n}\n", "locals {\n  a    = 1\n  long = 2\n}\n");
    let project = Project::new(untidy).with("inner/a.tfvars", "a=1\n");
    project.write(".hidden/a.tf", untidy);
    fs::set_permissions(project.path("main.tf"), fs::Permissions::from_mode(0o640)).unwrap();

    assert_eq!(project.run(&["fmt", "-check", "-recursive"]).exits(3).stdout, "inner/a.tfvars\nmain.tf\n");
    project.run(&["fmt", "-diff", "-write=false"]).ok().says(
        "--- old/main.tf\n+++ new/main.tf\n@@ -1,4 +1,4 @@\n locals {\n-a=1\n-long=2\n+  a    = 1\n+  long = 2\n }\n",
    );
    assert_eq!(project.read("main.tf"), untidy);
    assert_eq!(piped(&project, &["fmt", "-"], untidy).ok().stdout, tidy);

    project.write("broken.tf", "locals {\na=\n");
    assert_eq!(project.run(&["fmt", "-list=false"]).fails().says("broken.tf:").stdout, "");
    assert_eq!([project.read("main.tf"), project.read("broken.tf")], [tidy, "locals {\na=\n"]);
    assert_eq!(fs::metadata(project.path("main.tf")).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(project.read("inner/a.tfvars"), "a=1\n");
    project.run(&["fmt", "-check", "main.tf"]).ok();
}

#[test]
fn input_past_a_limit_is_refused_within_four_gibibytes() {
    let capped = |project: &Project| {
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -v 4194304 && exec \"$0\" plan", env!("CARGO_BIN_EXE_kprov")]);
        Run::from(command.current_dir(project.dir()).output().unwrap())
    };
    let refused = |project: &Project| capped(project).fails().says("main.tf:");
    let chain: String = (0..10_001).map(|n| format!("a{n} = local.a{}\n", n + 1)).collect();
    for (text, limit) in [
        (format!("locals {{ a = {}{} }}", "[".repeat(100_000), "]".repeat(100_000)), "60"),
        ("resource \"terraform_data\" \"a\" { count = 1000000000 }".into(), "500000"),
        ("locals { a = setproduct(range(1000), range(1000), range(1000)) }".into(), "1000000"),
        (format!("locals {{\n{chain}a10001 = 1\n}}"), "10000"),
    ] {
        let printed = refused(&Project::new(&text)).text();
        assert!(printed.replace(',', "").contains(limit), "{printed}");
    }

    // Each module calls the next one twice, so that their number doubles at every level.
    let calls = "module \"a\" { source = \"./m\" }\nmodule \"b\" { source = \"./m\" }";
    let project = Project::new(calls);
    (1..40).for_each(|depth| project.write(&format!("{}main.tf", "m/".repeat(depth)), calls));
    refused(&project).says("nested more than 32 deep");
    project.write(&format!("{}main.tf", "m/".repeat(30)), "");
    assert_eq!(refused(&project).text().matches("more than 500000 instances").count(), 1);

    let project = Project::new("");
    fs::File::create(project.path("terraform.tfvars")).unwrap().set_len(5 << 30).unwrap();
    capped(&project).fails().says("terraform.tfvars").says("16777216");
    fs::rename(project.path("terraform.tfvars"), project.path("large.tf")).unwrap();
    capped(&project).fails().says("large.tf").says("16777216");
    project.run(&["fmt"]).fails().says("large.tf").says("16777216");
}

#[test]
fn enabled_must_be_a_known_plain_condition() {
    for (arguments, problem) in [
        ("lifecycle { enabled = null }", "must be true or false"),
        ("lifecycle { enabled = sensitive(true) }", "cannot be sensitive"),
        ("lifecycle { enabled = uuid() == \"\" }", "known only after apply"),
        ("lifecycle { enabled = true }\ncount = 1", "cannot have `enabled`"),
    ] {
        let project = Project::new(&format!("resource \"terraform_data\" \"a\" {{\n{arguments}\n}}"));
        project.plan_fails().says("main.tf:2").says(problem);
    }
}

#[test]
fn a_target_never_deletes_what_an_unknown_count_hides() {
    let main_tf = r#"
        variable "n" { default = 1 }
        resource "terraform_data" "a" { input = var.n }
        resource "terraform_data" "b" { count = terraform_data.a.output }
        resource "terraform_data" "c" { input = terraform_data.b[0].id }
        output "c" { value = terraform_data.c.output }
        "#;
    let project = Project::new(main_tf);
    project.try_apply(&["-target=terraform_data.a"]).ok();
    project.apply();
    let before = project.output("c");
    for flag in ["-target=terraform_data.b[0]", "-target=terraform_data.c"] {
        project.run(&["plan", "-var=n=2", "-target=terraform_data.a", flag]).fails().says("known only after apply");
    }
    let replaced = project.run(&["plan", "-var=n=2", "-target=terraform_data.a", "-replace=terraform_data.a"]);
    replaced.ok().says("1 to add, 0 to change, 1 to destroy");
    let targeted = project.try_apply(&["-var=n=2", "-target=terraform_data.a"]);
    targeted.ok().says("0 added, 1 changed, 0 destroyed");
    assert_eq!(project.output("c"), before);
    project.try_apply(&["-var=n=2"]).ok().says("1 added, 0 changed, 0 destroyed");
}

#[test]
fn refreshing_takes_no_output_from_a_pending_change() {
    let main_tf = r#"
        variable "n" {}
        resource "terraform_data" "a" { input = var.n }
        output "a" { value = terraform_data.a.input }
        "#;
    let project = Project::new(main_tf);
    let refresh = |flag| project.try_apply(&["-refresh-only", flag]).ok();
    refresh("-var=n=0").never_says("a = ");
    project.try_apply(&["-var=n=1"]).ok();
    refresh("-var=n=2");
    refresh("-input=false").says("an output stays as it is");
    assert_eq!(project.output("a"), "1");
}

#[test]
fn what_is_deprecated_warns_its_user() {
    let project = Project::new("module \"m\" { source = \"./m\" }");
    let inner = "variable \"a\" {\ndefault = 1\ndeprecated = \"Set b.\"\n}\noutput \"a\" {\nvalue = var.a\ndeprecated = \"Read b.\"\n}";
    project.write("m/main.tf", inner);
    project.plan().never_says("deprecated");
    project.write("main.tf", "module \"m\" {\nsource = \"./m\"\na = 2\n}\nlocals { a = module.m.a }");
    project.plan().says("main.tf:3").says("Set b.").says("main.tf:5").says("Read b.");
}

#[test]
fn what_is_unsupported_is_named_with_what_is() {
    let project = Project::new("resource \"google_compute_instance\" \"a\" {}\nresource \"google_project\" \"b\" {}");
    let refusal = project.plan_fails().says("hashicorp/google is not installed").says("kprov init");
    assert_eq!(refusal.text().matches("error:").count(), 1);
    project.write("main.tf", "resource \"tls_privte_key\" \"a\" {}");
    project.plan_fails().says("did you mean `tls_private_key`?");
    project.write("main.tf", "resource \"random_pet\" \"a\" {}");
    project.plan_fails().says("kprov init").never_says("did you mean");
    project.write("main.tf", "terraform { plugins = [\"randmo\"] }");
    project.plan_fails().says("did you mean `random`?");
    project.write("main.tf", "resource \"terraform_data\" \"a\" {\nprovisioner \"chef\" {}\n}");
    project.plan_fails().says("`chef`").says("remote-exec");
}

#[test]
fn a_file_past_the_limit_is_hashed_and_a_saved_plan_keeps_the_hash() {
    let project = Project::new(r#"output "sum" { value = filemd5("image") }"#);
    fs::File::create(project.path("image")).unwrap().set_len(17 << 20).unwrap();
    project.run(&["plan", "-out=plan"]).ok();
    assert!(project.path("plan").metadata().unwrap().len() < 1 << 20);
    project.remove("image");
    project.run(&["apply", "plan"]).ok().says("e3d91b615096b8265b58c5d0efad4254");
}

#[test]
fn a_secret_stays_hidden_beside_a_mistake_and_once_it_is_marked() {
    let project = Project::new("variable \"key\" { sensitive = true }\nvariable \"size\" { type = number }\n");
    project.write("terraform.tfvars.json", r#"{"key": "swordfish", "size": "big"}"#);
    project.plan_fails().says("`size`").never_says("swordfish");

    let project = Project::applied(r#"resource "terraform_data" "a" { input = "swordfish" }"#);
    project.write("main.tf", r#"resource "terraform_data" "a" { input = sensitive("swordfish") }"#);
    project.apply();
    project.run(&["show"]).ok().says("terraform_data").never_says("swordfish");
}

#[test]
fn a_mistake_in_a_variables_file_shows_no_secret_and_is_the_only_error() {
    let project = Project::new("variable \"key\" { sensitive = true }\n");
    for (line, parses) in [
        ("key = Swordfish", true),
        ("key = Swordfish-a.b", true),
        ("key = \"a${Swordfish}\"", true),
        ("key = tonumber(\"Swordfish\")", true),
        ("key = Swordfish()", true),
        ("key \"Swordfish\" {}", true),
        ("key = \"Swordfish", false),
        ("key = 'Swordfish'", false),
        ("key = 2Swordfish", false),
        ("key = my Swordfish", false),
        ("key = \"a\"Swordfish\"\"", false),
        ("key = <<Swordfish", false),
    ] {
        project.write("terraform.tfvars", format!("\n{line}\n"));
        let plan = project.plan_fails().says("terraform.tfvars:2").never_says("Swordfish");
        assert_eq!(plan.stderr.matches("error").count(), 1, "{}", plan.stderr);
        if !parses {
            project.run(&["fmt"]).fails().says("terraform.tfvars:2").never_says("Swordfish");
        }
    }
}

#[test]
fn a_plan_prints_a_long_text_once() {
    let main_tf = r#"resource "terraform_data" "a" {
          count = 3
          input = join("\n", [for n in range(50) : "line ${n} of ${count.index == 2 ? "another" : "one"}"])
        }"#;
    let project = Project::new(main_tf);
    let run = project.plan().says("line 49 of another").says("(the same as terraform_data.a[0].input)");
    assert_eq!(run.stdout.matches("line 49 of one").count(), 1);
}
