//! `release_binary`, against a mirror on loopback.

use crate::support::*;

/// Serves the project's folder `mirror`, and returns its URL.
fn serve(project: &Project) -> String {
    let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), project.path("mirror"));
    let url = format!("http://{}", listener.local_addr().unwrap());
    accept_all(listener, move |mut stream| {
        let head = read_head(BufReader::new(&stream));
        let file = fs::read(root.join(&head[0].split(' ').nth(1).unwrap()[1..]));
        let (status, body) = file.map_or((404, Vec::new()), |body| (200, body));
        write!(stream, "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
    });
    url
}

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
    project.write("main.tf", main_tf.replace("URL", &serve(&project)));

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
    let mirror = format!("mirror = {:?}", serve(&project));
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
