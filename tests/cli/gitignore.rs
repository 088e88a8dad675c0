//! What `git add .` stages after kprov has written secrets.

use crate::support::*;

const KEY: &str = "resource \"tls_private_key\" \"ca\" { algorithm = \"ED25519\" }\n";

fn git(project: &Project, dir: &str, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(arguments).current_dir(project.path(dir)).env("GIT_CONFIG_GLOBAL", "/dev/null");
    Run::from(git.output().unwrap()).ok().stdout
}

/// Makes `dir` a repository if it is none yet.
fn staged(project: &Project, dir: &str) -> Vec<String> {
    git(project, dir, &["init"]);
    git(project, dir, &["add", "."]);
    git(project, dir, &["ls-files", "-z"]).split_terminator('\0').map(String::from).collect()
}

#[test]
fn nothing_of_a_state_or_a_plan_is_staged() {
    let dies = "resource \"terraform_data\" \"die\" {\nprovisioner \"local-exec\" { command = \"kill -9 $PPID\" }\n}";
    let project = Project::applied(KEY);
    project.write("plans/.gitignore", "!*\n");
    project.write("deep/er/notes", "");
    for name in ["p", "plans/next", "deep/er/#a [1]*?\\ ", "!b", "two\nlines", "{a,b}", "é"] {
        project.run(&["plan", &format!("-out={name}")]).ok();
        project.write(&format!("{name}.new"), "what a killed run leaves");
    }
    project.write("die.tf", dies);
    assert_eq!(project.run(&APPLY).code, None);
    project.write("kprov.state.new", "");
    project.write("deep/er/p", "another file of a plan's name");
    let own = [".gitignore", "deep/er/notes", "deep/er/p", "die.tf", "main.tf", "plans/.gitignore"];
    assert_eq!(staged(&project, "."), own);
}

#[test]
fn a_state_is_ignored_wherever_its_path_puts_it() {
    for (path, repository, expected) in [
        ("main", "env", &[".gitignore", "main.tf"][..]),
        ("states/prod.json", ".", &["env/.gitignore", "env/main.tf", "main.tf"]),
        ("../shared/prod", ".", &["env/main.tf", "main.tf", "shared/.gitignore"]),
    ] {
        let project = Project::new("");
        project.write("env/main.tf", format!("terraform {{\nbackend \"local\" {{ path = \"{path}\" }}\n}}\n{KEY}"));
        project.run(&["-chdir=env", "apply", "-auto-approve"]).ok();
        assert_eq!(staged(&project, repository), expected);
    }
}

#[test]
fn a_users_list_is_only_added_to_and_only_once() {
    for (own, end) in
        [("*.log", "\n"), ("\u{feff}*.log\r\n", "\r\n"), ("*\n!*/\n!*.*\n", "\n"), ("kprov.state/\n", "\n")]
    {
        let project = Project::new(KEY).with(".gitignore", own);
        project.apply();
        let list = project.read(".gitignore");
        assert!(list.starts_with(own) && list.contains(&format!("{end}/kprov.state{end}")), "{list:?}");
        project.try_apply(&["-replace=tls_private_key.ca"]).ok();
        assert_eq!(project.read(".gitignore"), list);
        assert_eq!(staged(&project, "."), [".gitignore", "main.tf"]);
    }
}

#[test]
fn a_list_that_already_decides_is_left_as_it_is() {
    let (project, own) = (Project::new(KEY), "kprov.state*\n!kprov.state\nplans/\n");
    project.write(".gitignore", own);
    fs::create_dir(project.path("plans")).unwrap();
    project.run(&["plan", "-out=plans/a"]).ok();
    project.apply();
    assert_eq!(project.read(".gitignore"), own);
    assert_eq!(staged(&project, "."), [".gitignore", "kprov.state", "main.tf"]);
}

#[test]
fn a_linked_list_which_git_does_not_read_is_not_written_through() {
    let project = Project::new(KEY).with("shared", "*.log\n");
    symlink("shared", project.path(".gitignore")).unwrap();
    git(&project, ".", &["init"]);
    project.apply();
    assert_eq!(project.read("shared"), "*.log\n");
    assert_eq!(staged(&project, "."), [".gitignore", "main.tf", "shared"]);
}

#[test]
fn a_released_state_is_ignored_from_the_first_plan() {
    let project = Project::released("plain-killed");
    project.plan();
    assert!(!staged(&project, ".").iter().any(|name| name.starts_with("kprov.state")));
}

#[test]
fn a_history_is_ignored_even_if_its_snapshot_is_gone() {
    let project = Project::applied(KEY);
    [".gitignore", "kprov.state"].iter().for_each(|name| project.remove(name));
    project.plan_fails().says("is gone");
    assert_eq!(staged(&project, "."), [".gitignore", "main.tf"]);
}

#[test]
fn secret_files_and_redirected_secrets_are_not_staged() {
    let project = Project::new(&format!(
        r#"{KEY}
        resource "local_sensitive_file" "kubeconfig" {{
          filename = "out/kubeconfig"
          content  = "token"
        }}
        resource "local_file" "key" {{
          filename = "ca.key"
          content  = tls_private_key.ca.private_key_pem
        }}
        resource "local_file" "notes" {{
          filename = "out/notes"
          content  = "public"
        }}
        output "key" {{
          value     = tls_private_key.ca.private_key_pem
          sensitive = true
        }}
        output "name" {{ value = "public" }}"#
    ));
    project.apply();
    let list = project.read(".gitignore");
    project.remove(".gitignore");
    project.plan();
    assert_eq!(project.read(".gitignore").lines().count(), list.lines().count(), "a plan writes the lines again");
    for (file, arguments) in [
        ("key", &["output", "-raw", "key"][..]),
        ("outputs", &["output", "-json"]),
        ("pulled", &["state", "pull"]),
        ("shown", &["show", "-json", "-show-sensitive"]),
        ("name", &["output", "-raw", "name"]),
    ] {
        Run::from(project.command(arguments).stdout(File::create(project.path(file)).unwrap()).output().unwrap()).ok();
    }
    // Backups and etcd's snapshots are written this way.
    kprov_kit::atomic::write_private(project.dir(), &project.path("snapshots/etcd.db"), b"keys").unwrap();
    fs::write(kprov_kit::atomic::AtomicFile::new(project.path("snapshots/etcd.db")).staging(), "").unwrap();
    assert_eq!(staged(&project, "."), [".gitignore", "main.tf", "name", "out/notes"]);
}
