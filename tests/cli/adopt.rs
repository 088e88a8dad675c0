//! What `kprov adopt` refuses before it reads a cluster.

use crate::support::*;

#[test]
fn a_mistake_in_its_arguments_or_its_directory_is_named_and_nothing_is_written() {
    let project = Project::new("# mine");
    project.run(&["adopt", "127.0.0.1:1"]).fails().says("already has a main.tf");
    assert_eq!(project.read("main.tf"), "# mine");
    project.remove("main.tf");
    project.write("key.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA me");
    for (arguments, cause) in [
        (&["https://127.0.0.1:6443"][..], "[USER@]HOST[:PORT]"),
        (&["-name", "My Cluster", "127.0.0.1:1"], "lower-case"),
        (&["-node", "w1", "127.0.0.1:1"], "NAME=[USER@]HOST[:PORT]"),
        (&["-key", "missing", "127.0.0.1:1"], "cannot read the key missing"),
        (&["-key", "key.pub", "127.0.0.1:1"], "cannot use the key key.pub"),
        (&["127.0.0.1:1"], "cannot reach 127.0.0.1"),
    ] {
        project.run(&[&["adopt"], arguments].concat()).fails().says(cause);
    }
    assert!(!project.path("main.tf").exists() && project.state().is_empty());

    let used = Project::applied(r#"resource "terraform_data" "a" {}"#);
    fs::rename(used.path("main.tf"), used.path("other.tf")).unwrap();
    used.run(&["adopt", "127.0.0.1:1"]).fails().says("already has a state");
}
