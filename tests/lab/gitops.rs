//! What kprov makes for other programs, read by those programs.

use crate::support::*;

const CHAIN: &str = r#"
resource "terraform_data" "machine" {
  for_each = toset(["cp1", "<img src=x>"])
  rollout  = { cluster = "lab", unit = each.key, group = "etcd", order = 0, max_unavailable = 1 }
}
resource "terraform_data" "service" { input = terraform_data.machine["cp1"].id }
resource "terraform_data" "last" { depends_on = [terraform_data.service] }
"#;

/// The page's body once its script has run, without the script and its data.
fn page(project: &Project, fragment: &str) -> Run {
    let dir = project.dir().display();
    let chromium = format!("chromium --headless --no-sandbox --disable-gpu --user-data-dir={dir}/profile");
    let mut run = sh(&format!("{chromium} --dump-dom 'file://{dir}/graph.html#{fragment}'")).ok();
    run.stdout = run.stdout.split("<script").next().unwrap().into();
    run
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn the_graph_page_explains_edges_and_shows_the_critical_path() {
    let (_network, project) = (isolate(), Project::applied(CHAIN));
    project.write("graph.html", project.run(&["graph", "-format=html"]).ok().stdout);

    let chosen = page(&project, "step=terraform_data.service").says("lab/cp1").says("lab/&lt;img src=x&gt;");
    chosen.says("Waits for (1)").says("reads it for `input` (data").says("<path");
    page(&project, "search=last").says("terraform_data.last").never_says("lab/cp1");
    let timeline = page(&project, "view=timeline").stdout;
    let critical = timeline.split("Critical path").nth(1).unwrap().split("By node").next().unwrap();
    assert_eq!(critical.matches("bar critical").count(), 3, "{critical}");
    assert!(critical.find("terraform_data.service") < critical.find("terraform_data.last"));
}

#[test]
#[ignore = "needs actionlint; run tests/run"]
fn the_github_workflows_pass_actionlint() {
    sh(&format!("actionlint '{}'/examples/gitops/github/*.yml", checkout().display())).ok();
}

#[test]
#[ignore = "needs age and jq; run tests/run"]
fn age_itself_opens_an_encrypted_state() {
    let project = backends::project("").env("TF_VAR_secret", SECRET);
    project.apply();
    project.write("my.key", IDENTITY);
    let recipe = "jq -r .key kprov.state | base64 -d | age -d -i my.key > data.key
        jq -r .content kprov.state | base64 -d | age -d -i data.key";
    sh(&format!("cd {}\n{recipe}", project.dir().display())).ok().says(SECRET);
}

#[test]
#[ignore = "needs script from util-linux; run tests/run"]
fn a_terminal_is_asked_and_only_yes_approves() {
    let project = Project::new("resource \"terraform_data\" \"a\" {}");
    let answer = |text: &str, no_color: Option<&str>| {
        let mut script = Command::new("script");
        script.args(["-qec", "\"$KPROV\" apply", "/dev/null"]).current_dir(project.dir());
        script.envs([("KPROV", env!("CARGO_BIN_EXE_kprov")), ("TERM", "xterm")]);
        script.env_remove("NO_COLOR").envs(no_color.map(|value| ("NO_COLOR", value)));
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut keyboard = child.stdin.take().unwrap();
        writeln!(keyboard, "{text}").unwrap();
        Run::from(child.wait_with_output().unwrap())
    };
    answer("y", Some("1")).fails().says("cancelled").never_says("\u{1b}[32m");
    assert!(project.state().objects.is_empty());
    answer("yes", None).ok().says("\u{1b}[32m").says("terraform_data.a: Creation complete");
}
