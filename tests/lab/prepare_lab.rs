//! `kprov prepare-lab`, with no network, and a cache that holds only some of what `tests/run` has prepared.

use crate::support::*;

/// It sees a /usr/local/bin of its own, and no kubectl.
const UNTOUCHED_MACHINE: &str = r#"
    mkdir -p local-bin; mount --bind local-bin /usr/local/bin
    PATH=/usr/sbin:/usr/bin; if found=$(command -v kubectl); then
        mkdir -p path; for program in /usr/bin/*; do [ "$program" = "$found" ] || echo "$program"; done | xargs ln -sft path
        PATH=/usr/sbin:$PWD/path
    fi
    exec "$@""#;

fn machine() -> Project {
    let project = Project::new("").through(&["unshare", "--net", "--mount", "sh", "-ec", UNTOUCHED_MACHINE, "sh"]);
    let image = cache_dir().join("lab/image").canonicalize().unwrap();
    fs::create_dir_all(project.path("cache/lab")).unwrap();
    symlink(&image, project.path("cache/lab").join(image.file_name().unwrap())).unwrap();
    sh(&format!("cp -rs {:?} {:?}", cache_dir().join("bin"), project.path("cache"))).ok();
    project.env("KPROV_CACHE_DIR", "cache")
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn it_prepares_what_the_configuration_needs() {
    let project = machine();
    project.run(&["prepare-lab"]).ok().says(&format!("with Kubernetes {KUBERNETES}")).says("sudo KPROV_CACHE_DIR=/");
    // An image is named by what goes into it, so the binary carries the same files as the checkout.
    assert_eq!(project.path("cache/lab/image").canonicalize().ok(), cache_dir().join("lab/image").canonicalize().ok());
    sh(&format!("{:?} version --client", project.path("local-bin/kubectl"))).ok().says(KUBERNETES);

    project.set_cluster("lab", r#"control_plane = "kubeadm""#);
    project.set_nodes(&[("cp1", STACKED)]);
    project.set_kubernetes_version(PREVIOUS_KUBERNETES);
    let run = project.run(&["prepare-lab"]).ok().says(&format!("image of kube-scheduler {PREVIOUS_KUBERNETES}"));
    run.says("kubectl is already at /usr/local/bin/kubectl");

    let run = project.run(&["prepare-lab", "-var", "kubernetes_version=1.31.0"]).fails();
    run.says("Fetching Kubernetes 1.31.0").says("The lab is not ready").says("needs the network");
    assert!(!project.path("cache/preparing").exists());
    let run = project.run(&["plan", "-var", "kubernetes_version=1.34.0"]).fails();
    run.says("cannot get kube").says("for a local cluster, run `sudo kprov prepare-lab`");

    project.write("main.tf", "module {");
    project.run(&["prepare-lab"]).fails().says("give -kubernetes VERSION").says("main.tf");
    project.run(&["prepare-lab", "-kubernetes", KUBERNETES]).ok();
    project.run(&["prepare-lab", "-kubernetes", "1.34"]).fails().says("takes a full version");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn it_says_what_the_machine_lacks() {
    // In a user namespace with no mapping, a process is nobody.
    let user = Project::new("").through(&["unshare", "--user"]).env("KPROV_CACHE_DIR", "cache");
    user.run(&["prepare-lab"]).fails().says("needs root").says("kprov prepare-lab`");
    assert!(!user.path("cache").exists());

    let hide_apt = r#"mount --bind /dev/null /usr/bin/apt-get; exec "$@""#;
    let other = Project::new("").through(&["unshare", "--mount", "sh", "-ec", hide_apt, "sh"]);
    other.env("KPROV_CACHE_DIR", "cache").run(&["prepare-lab"]).fails().says("only on Debian");
}
