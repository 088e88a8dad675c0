//! `kprov new`.

use crate::support::*;

#[test]
fn each_starter_validates_and_is_named_after_its_directory() {
    for platform in kprov_templates::PLATFORMS.iter().map(|platform| platform.name) {
        let project = Project::new("");
        let run = project.run(&["new", &platform.to_uppercase(), "a/Prod EU_1/"]);
        if platform == "aws" && !cfg!(feature = "aws") {
            run.fails().says("without `--no-default-features`");
            assert!(!project.path("a").exists());
            continue;
        }
        run.ok().says("Wrote a/Prod EU_1/main.tf");
        let text = project.read("a/Prod EU_1/main.tf");
        assert!(text.starts_with("# ") && text.lines().count() < 60, "{text}");
        assert!(text.contains(&format!("= \"kprov/{platform}\"\n  name               = \"prod-eu-1\"")), "{text}");
        project.run(&["-chdir=a/Prod EU_1", "validate"]).ok().never_says("warning");
    }
}

#[test]
fn a_directory_whose_name_is_no_label_gets_the_examples() {
    let project = Project::new("");
    for dir in ["кластер", "_", &"x".repeat(33)] {
        project.run(&["new", "local", dir]).ok();
        assert!(project.read(&format!("{dir}/main.tf")).contains("= \"lab\"\n"));
    }
}

#[test]
fn state_and_keys_stay_out_of_git() {
    let project = Project::new("").with("c/.gitignore", "*.log\r\nkubeconfig");
    project.run(&["-chdir=c", "new", "metal", "."]).ok();
    let ignored = project.read("c/.gitignore");
    assert!(ignored.starts_with("*.log\r\nkubeconfig\r\n#") && ignored.matches("\nkubeconfig").count() == 1);

    project.write("c/main.tf", "resource \"random_password\" \"a\" { length = 9 }");
    project.run(&["-chdir=c", "plan", "-out=plan.kprov"]).ok();
    project.run(&["-chdir=c", "apply", "plan.kprov"]).ok();
    for secret in ["kubeconfig", "snapshots/a.db", "lab.tar.age", "matchbox/tls/ca.key"] {
        project.write(&format!("c/{secret}"), "");
    }
    let unignored = project.shell("git init -q; git ls-files --others --exclude-standard c");
    assert_eq!(unignored, "c/.gitignore\nc/main.tf\nc/nodes.csv\n");
}

#[test]
fn nothing_is_overwritten() {
    for name in ["main.tf", "other.TF", "nodes.csv"] {
        let project = Project::new("").with(&format!("c/{name}"), "mine");
        project.run(&["new", "metal", "c"]).fails().says(&format!("c/{name} already exists"));
        assert_eq!(project.read(&format!("c/{name}")), "mine");
        assert_eq!(project.path("c").read_dir().unwrap().count(), 1);
    }
    Project::new("").run(&["new", "local", "main.tf"]).fails().says("cannot create main.tf/main.tf");
    Project::new("").run(&["new", "vmware", "c"]).fails().says("local, hosts, metal, aws, vsphere");
}
