//! `release_binary`, against a mirror on loopback.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

#[test]
fn releases_are_checked_cached_and_unpacked() {
    let project = Project::new("").env("KPROV_CACHE_DIR", "cache").env("NO_PROXY", "*");
    let publish = r#"
        mkdir -p mirror/dl.k8s.io/release/v1.2.3/bin/linux/amd64 mirror/github.com/etcd-io/etcd/releases/download/v1.2.3
        (cd mirror/dl.k8s.io/*/*/*/*/*; printf kubelet >kubelet; sha256sum kubelet | cut -c 1-64 >kubelet.sha256)
        cd mirror/github.com/*/*/*/*/*
        mkdir all; for name in etcd etcdctl README; do printf $name >all/$name; done
        tar czf etcd-v1.2.3-linux-amd64.tar.gz all; sha256sum all/README *.gz >SHA256SUMS"#;
    assert!(Command::new("sh").args(["-ec", publish]).current_dir(project.dir()).status().unwrap().success());
    let main_tf = r#"
        data "release_binary" "all" {
          for_each = toset(["kubelet", "etcd", "etcdctl"])
          name     = each.key
          version  = "v1.2.3"
          mirror   = "URL"
        }
        output "contents" { value = join(" ", [for found in data.release_binary.all : file(found.path)]) }
        output "hashed" { value = data.release_binary.all["etcd"].sha256 == sha256("etcd") }
    "#;
    project.write("main.tf", main_tf.replace("URL", &serve_mirror(&project).0));

    let kubelet = "mirror/dl.k8s.io/release/v1.2.3/bin/linux/amd64/kubelet";
    project.write(kubelet, "damaged");
    project.plan_fails().says("but its published one is");
    assert_eq!(fs::read_dir(project.path("cache/bin/kubelet/1.2.3/amd64")).unwrap().count(), 0);
    project.write(kubelet, "kubelet");
    project.apply();
    assert_eq!((project.output("contents"), project.output("hashed")), ("etcd etcdctl kubelet".into(), "true".into()));

    fs::remove_dir_all(project.path("mirror")).unwrap();
    project.write("own/kubelet", "patched");
    project.change("mirror ", "directory = \"own\"\nmirror ").apply();
    assert_eq!(project.output("contents"), "etcd etcdctl patched");

    project.change("v1.2.3", "1.2.4").plan_fails().says("cannot get etcd").says("404");
    project.change("1.2.4", "1.2.3/../..").plan_fails().says("is not a full version");
}

#[test]
fn a_tool_that_cannot_be_had_is_empty_and_no_error() {
    let project = Project::new("").env("KPROV_CACHE_DIR", "cache").env("NO_PROXY", "*");
    let configure = |from: &str| {
        let tool = format!("data \"release_tool\" \"it\" {{\nname = \"crictl\"\nversion = \"1.2.0\"\n{from}\n}}");
        let output = r#"output "found" { value = data.release_tool.it.path == "/dev/null" ? "nothing" : file(data.release_tool.it.path) }"#;
        project.write("main.tf", format!("{tool}\n{output}"));
        project.apply();
        project.output("found")
    };
    let mirror = format!("mirror = {:?}", serve_mirror(&project).0);
    for from in [&*mirror, r#"mirror = "http://127.0.0.1:1""#, r#"directory = ".""#] {
        assert_eq!(configure(from), "nothing");
    }

    project.shell(
        "dir=mirror/github.com/kubernetes-sigs/cri-tools/releases/download/v1.2.0; mkdir -p $dir; cd $dir
         file=crictl-v1.2.0-linux-amd64.tar.gz; printf released >crictl; tar czf $file crictl
         sha256sum $file | cut -c 1-64 >$file.sha256",
    );
    assert_eq!(configure(&mirror), "released");
    assert_eq!(configure(r#"directory = ".""#), "released");
    project.write("crictl", "own");
    assert_eq!(configure(r#"directory = ".""#), "own");
}

#[test]
fn a_failure_names_the_mirror_and_its_input_but_no_login() {
    let project = cluster(NODES, "").env("KPROV_CACHE_DIR", "cache").env("NO_PROXY", "*");
    let (url, _) = serve_mirror(&project);
    let private = format!("{:?}", url.replace("://", "://me:hunter2@") + "/files");
    project.write("mirror.auto.tfvars", format!("mirror = {private}"));
    project.write("mirror.tf", r#"variable "mirror" {}"#);
    let run = project.change(r#"directory = "bin""#, "mirror = var.mirror").plan_fails();
    let run = run.says(&format!("cannot download {url}/files/")).says("404").says("`binaries.mirror` sets that URL");
    run.never_says("hunter2").never_says("me:");

    project.write("mirror.tf", r#"variable "mirror" { sensitive = true }"#);
    project.plan_fails().says("cannot download (sensitive value)/").never_says("hunter2").never_says(&url);
}

#[test]
fn a_plan_fetches_only_checksums_and_apply_fetches_before_its_first_step() {
    let project = cluster(NODES, "versions = { etcd = \"3.6.5\" }\ntimeout = \"1s\"")
        .env("KPROV_CACHE_DIR", "cache")
        .env("NO_PROXY", "*");
    let publish = r#"
        k=$PWD/mirror/dl.k8s.io/release/v1.34.3/bin/linux/amd64 e=$PWD/mirror/github.com/etcd-io/etcd/releases/download/v3.6.5
        mkdir -p "$k" "$e"; tar czf "$e/etcd-v3.6.5-linux-amd64.tar.gz" bin/etcd*
        for name in kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl; do
          printf $name >"$k/$name"; sha256sum "$k/$name" | cut -c 1-64 >"$k/$name.sha256"
        done
        c=$PWD/mirror/github.com/kubernetes-sigs/cri-tools/releases/download/v1.34.0 file=crictl-v1.34.0-linux-amd64.tar.gz
        mkdir -p "$c"; cd "$c"; printf crictl >crictl; tar czf $file crictl; sha256sum $file >$file.sha256
        cd "$e"; sha256sum *.gz >SHA256SUMS"#;
    let shell = |script: &str| sh(&format!("set -e; cd '{}'; {script}", project.dir().display())).ok();
    shell(publish);
    let (url, asked) = serve_mirror(&project);
    project.change(r#"directory = "bin""#, &format!("mirror = {url:?}"));

    project.run(&["validate"]).ok();
    assert_eq!(asked(), [""; 0]);
    project.run(&["plan", "-out=saved"]).ok();
    let files = asked();
    assert!(
        files.len() >= 6 && files.iter().all(|file| file.ends_with(".sha256") || file == "SHA256SUMS"),
        "{files:?}"
    );
    project.run(&["show", "saved"]).ok();
    assert!(asked().is_empty() && !project.path("cache/bin").exists());

    // A mirror that has changed its mind, checksums and all, is found out before anything is made.
    for (edit, file) in [
        ("cd mirror/dl*/*/*/*/*/*; echo >>kubelet", "kubelet"),
        ("cd mirror/git*/*/*/*/*/*; echo >>etcd-v3.6.5-linux-amd64.tar.gz", "amd64.tar.gz"),
    ] {
        shell(&format!("rm -rf cache; cp -a mirror kept; ({edit})"));
        project.run(&["apply", "saved"]).fails().says(&format!("{file} has the SHA-256")).says("but the plan's is");
        shell("rm -r mirror; mv kept mirror");
    }
    assert!(asked().iter().all(|file| !file.ends_with(".sha256") && file != "SHA256SUMS"));
    shell("rm -rf cache; rm mirror/dl*/*/*/*/*/*/kube-proxy");
    project.apply_fails().says("amd64/kube-proxy: ").says("404");
    assert!(project.state().objects.is_empty() && project.state().intents.is_empty());
}

/// A project whose mirror has etcd and kubectl 1.2.3, and whose `data` block of `kind` is deferred and is used by a step.
fn deferred(kind: &str, name: &str, more: &str) -> (Project, String) {
    let project = Project::new("").env("KPROV_CACHE_DIR", "cache").env("NO_PROXY", "*");
    project.shell(
        "k=mirror/dl.k8s.io/release/v1.2.3/bin/linux/amd64 e=mirror/github.com/etcd-io/etcd/releases/download/v1.2.3
         mkdir -p bin $k $e; (cd $k; printf good >kubectl; sha256sum kubectl >kubectl.sha256)
         cd $e; printf good >etcd; tar czf etcd-v1.2.3-linux-amd64.tar.gz etcd; sha256sum *.gz >SHA256SUMS",
    );
    let url = serve_mirror(&project).0;
    let main_tf = format!(
        r#"
        data "{kind}" "it" {{
          name           = "{name}"
          version        = "1.2.3"
          defer_download = true
          mirror         = "{}"
          {more}
        }}
        resource "terraform_data" "path" {{ input = data.{kind}.it.path }}
        output "is_good" {{ value = data.{kind}.it.sha256 == sha256("good") }}"#,
        url.replace("://", "://me:hunter2@")
    );
    project.write("main.tf", main_tf);
    (project, url)
}

#[test]
fn a_file_put_in_the_directory_after_the_plan_is_not_taken_for_the_planned_one() {
    for name in ["etcd", "kubectl"] {
        let (project, _) = deferred("release_binary", name, r#"directory = "bin""#);
        project.run(&["plan", "-out=saved"]).ok();
        project.write(&format!("bin/{name}"), "junk");
        let run = project.run(&["apply", "saved"]);
        if name == "etcd" {
            run.ok();
            assert_eq!(project.output("is_good"), "true");
        } else {
            run.fails().says("plan again");
        }
    }
}

#[test]
fn a_plan_hides_a_mirrors_login_but_not_paths_or_digests() {
    let (project, url) = deferred("release_binary", "etcd", "");
    project.run(&["plan", "-out=saved"]).ok().says("cache/bin/etcd/1.2.3").never_says("hunter2");
    for form in ["-full", "-json", "-markdown"] {
        project.run(&["show", form, "saved"]).ok().says("download_sha256").never_says("hunter2");
    }
    project.shell("rm mirror/git*/*/*/*/*/*/*.gz");
    project.run(&["apply", "saved"]).fails().says(&format!("cannot download {url}/github.com")).never_says("hunter2");
}

#[test]
fn a_tool_whose_download_fails_is_a_warning() {
    for name in ["etcd", "kubectl"] {
        let (project, url) = deferred("release_tool", name, "");
        project.shell("find mirror -name kubectl -delete -o -name '*.gz' -delete");
        project.apply().says(&format!("{name} is left out")).says(&url).says("404").never_says("hunter2");
    }
}

#[test]
fn a_tool_with_a_directory_and_no_mirror_is_never_downloaded() {
    let (project, url) = deferred("release_tool", "kubectl", "directory = \"bin\"");
    // A request would reach only this proxy.
    let project = project.env("NO_PROXY", "").env("HTTPS_PROXY", &url);
    project.change("mirror  ", "# mirror  ").write("bin/kubectl", "own");
    project.run(&["plan", "-out=saved"]).ok();
    project.remove("bin/kubectl");
    project.run(&["apply", "saved"]).ok().says("neither in `directory` nor in the cache").never_says("cannot download");
}

#[test]
fn a_changing_dependency_does_not_put_off_a_download() {
    let (project, _) = deferred("release_binary", "kubectl", "depends_on = [terraform_data.first]");
    project.write("first.tf", r#"resource "terraform_data" "first" {}"#);
    project.shell("find mirror -name kubectl -delete");
    project.apply_fails().says("404");
    assert!(project.state().objects.is_empty());
}
