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
