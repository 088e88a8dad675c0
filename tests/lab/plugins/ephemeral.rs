//! Ephemeral resources and variables, which no file may hold.

use crate::support::*;

const USES: &str = r#"
variable "token" {
  ephemeral = true
  default   = "none"
}
resource "random_id" "first" { byte_length = 2 }
ephemeral "random_password" "now" { length = 24 }
ephemeral "random_password" "later" { length = 20 + length(random_id.first.hex) }
module "inner" {
  source = "./inner"
  secret = ephemeral.random_password.now.result
}
resource "terraform_data" "user" {
  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$A\" \"$B\" \"$C\" >out/seen"
    environment = { A = module.inner.secret, B = ephemeral.random_password.later.result, C = var.token }
  }
}
output "safe" { value = ephemeralasnull({ secret = ephemeral.random_password.now.result, plain = 1 }).plain }
"#;

const INNER: &str =
    "variable \"secret\" { ephemeral = true }\noutput \"secret\" {\nvalue = var.secret\nephemeral = true\n}";

fn project() -> Plugged {
    Plugged::of(Project::new(USES).with("inner/main.tf", INNER).with("out/seen", ""))
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn they_are_opened_for_an_apply_and_for_a_saved_plan_and_never_stored() {
    let project = project();
    project.write("out/secret.tfvars", format!("token = \"{SECRET}\"\n"));
    let assert_used_and_not_stored = |run: Run| {
        let (seen, stored) =
            (project.read("out/seen"), run.ok().text() + &project.shell("cat plan kprov.state kprov.state.history/*"));
        assert_eq!(seen.lines().map(str::len).collect::<Vec<_>>(), [24, 24, SECRET.len()]);
        assert!(stored.contains("random_id") && !seen.lines().any(|secret| stored.contains(secret)), "{stored}");
    };
    project.run(&["plan", "-out=plan", "-var-file=out/secret.tfvars"]).ok().says("ephemeral.random_password.later");
    project.run(&["show", "-json", "plan"]).ok();
    project.run(&["apply", "-var=other=1", "plan"]).fails().says("only the ephemeral ones");
    assert_used_and_not_stored(project.run(&["apply", "-var-file=out/secret.tfvars", "plan"]));
    project.assert_no_changes();
    assert_used_and_not_stored(project.try_apply(&["-replace=terraform_data.user", "-var-file=out/secret.tfvars"]));
    assert_eq!(project.output("safe"), "1");
}

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn nothing_that_is_stored_takes_one() {
    let project = project();
    for (wrong, problem) in [
        (
            "resource \"terraform_data\" \"a\" { input = [nonsensitive(upper(var.token))] }",
            "`input` is given an ephemeral value",
        ),
        (
            "resource \"terraform_data\" \"a\" { input = ephemeral.random_password.later.result }",
            "`input` is given an ephemeral value",
        ),
        (
            "resource \"terraform_data\" \"a\" { count = var.token == \"\" ? 0 : 1 }",
            "`count` is given an ephemeral value",
        ),
        ("data \"local_file\" \"a\" { filename = var.token }", "`filename` is given an ephemeral value"),
        ("output \"a\" {\nvalue = { a = var.token }\nsensitive = true\n}", "the root module's outputs are stored"),
        ("module \"a\" {\nsource = \"./plain\"\nx = var.token\n}", "add `ephemeral = true` to the variable"),
    ] {
        project.write("plain/main.tf", "variable \"x\" {}");
        project.write("wrong.tf", wrong);
        project.plan_fails().says(problem).says("wrong.tf:");
    }
    // Only apply learns which of the two this is.
    let hidden = "{ a = \"plain\", b = var.token }[random_id.first.hex == \"\" ? \"a\" : \"b\"]";
    project.write(
        "wrong.tf",
        format!("resource \"terraform_data\" \"a\" {{ input = {hidden} }}\noutput \"a\" {{ value = {hidden} }}"),
    );
    project.try_apply(&[&format!("-var=token={SECRET}")]).fails().says("ephemeral");
    assert!(!project.read("kprov.state").contains(SECRET));
}
