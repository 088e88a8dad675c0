//! A cluster in a site whose registry and apt repository can be reached only through a proxy.

use crate::day_two_writer::Writer;
use crate::support::*;

const NODES: [&str; 3] = ["e1", "cp1", "w1"];
/// The login `puller`, with the password `mirror-sesame`.
const HTPASSWD: &str = "puller:$2y$05$abcdefghijklmnopqrstuu8vHKzhEm.8hVm5uC8iCj1iayvdSFzOe";

/// Only the programs that start through this can resolve the site's names.
const IN_THE_SITE: [&str; 5] = ["--mount", "sh", "-ec", r#"mount --bind site/hosts /etc/hosts; exec "$@""#, "sh"];

fn settings(motd: &str, mirrored: &str) -> String {
    format!(
        r#"
  network_cidr = "10.77.0.0/24"
  timeout      = "3m"
  node_config = {{
    sysctls  = {{ "net.core.somaxconn" = 2345, "net.ipv4.ip_forward" = 1 }}
    packages = ["{WIDGET}"]
    files = {{
      "/etc/motd"             = {{ content = "{motd}" }}
      "/etc/apt/sources.list" = {{ content = "deb [trusted=yes] http://apt.corp.test:8080 ./\n" }}
    }}
    trusted_cas          = [file("ca.crt")]
    registry_mirrors     = {{ for name in ["docker.io", "{mirrored}"] : name => ["https://mirror.corp.test:5000"] }}
    registry_credentials = {{ "mirror.corp.test:5000" = {{ username = "puller", password = "mirror-sesame" }} }}
    proxy                = {{ for scheme in ["http", "https"] : scheme => "http://node:proxy-sesame@10.77.0.1:3128" }}
  }}"#
    )
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn nodes_pull_through_a_proxy_and_a_private_mirror_until_the_settings_go() {
    let roles = [("e1", ETCD_ONLY), ("cp1", CONTROLLER), ("w1", WORKER)];
    let lab = &Lab::cluster(Project::local_cluster("site", &roles, &settings("one", "quay.io")));
    let _site = start_site(lab);
    lab.apply().never_says("sesame");
    for node in NODES {
        assert_eq!(lab.on(node, "widget; cat /proc/sys/net/core/somaxconn").ok().stdout, "a widget\n2345\n");
    }
    let writer = &Writer::start(lab);
    run_pod(lab, "first", "docker.io");
    assert!(lab.read("site/tinyproxy.log").contains("CONNECT mirror.corp.test:5000"));
    let public = "journalctl -o cat; ps -eww -o args; systemctl show containerd
        su core -c 'grep -rsa -e sesame -e cHVsbGVy /etc /opt/kprov/bin/*containerd /var/lib/kprov /run/kprov; true'";
    lab.on("w1", public).ok().never_says("-sesame").never_says("Basic cHVsbGVy");

    writer.during("a file and a mirror", || {
        lab.set_cluster("site", &settings("two", "ghcr.io"));
        let printed = assert_restarts(lab, &[]).says(r#"~ files."/etc/motd".content = "one" -> "two""#).text();
        let begins = NODES.map(|node| printed.find(&format!("\n{node}: updating settings")).expect(&printed));
        assert!(begins.is_sorted(), "{printed}");
        run_pod(lab, "second", "ghcr.io");
    });

    writer.during("drift", || {
        // Without the header, only containerd's own configuration has the login.
        lab.on("w1", "sed -i /Authorization/d /etc/containerd/certs.d/docker.io/hosts.toml").ok();
        run_pod(lab, "third", "docker.io");
        lab.on("w1", "rm /etc/systemd/system/containerd.service.d/kprov-proxy.conf").ok();
        lab.on("e1", "echo 128 >/proc/sys/net/core/somaxconn").ok();
        let drift = lab.drifts().says_all(["hosts.toml differs", "kprov-proxy.conf is missing", "somaxconn is 128"]);
        drift.never_says("sesame");
        assert_restarts(lab, &["w1/containerd"]);
    });

    writer.during("removal", || {
        lab.set_cluster("site", "network_cidr = \"10.77.0.0/24\"\ntimeout = \"3m\"");
        assert_restarts(lab, &["cp1/containerd", "w1/containerd"]);
    });
    for node in NODES {
        let left = "runtime=/proc/$(systemctl show --value -p MainPID containerd)
            grep -rls sesame /etc /run/kprov /var/lib/kprov $runtime/environ
            find /etc/containerd/certs.d/* /usr/bin/widget /usr/local/share/ca-certificates/* /etc/sysctl.d/*zz-kprov*
            grep 2345 /proc/sys/net/core/somaxconn";
        assert_eq!(lab.on(node, &format!("set +e; {left}")).stdout, "", "on {node}");
    }
    lab.assert_service_reachable("w1", "cp1");
    writer.assert_nothing_lost(lab);
}

/// Applies, which must restart just these units, as its plan said.
#[track_caller]
fn assert_restarts(lab: &Lab, units: &[&str]) -> Run {
    let before = lab.invocations(&NODES);
    let run = lab.converge().never_says("sesame");
    let after = lab.invocations(&NODES);
    let restarted: Vec<_> = before.keys().filter(|unit| before[*unit] != after[*unit]).collect();
    assert_eq!(restarted, units, "{}", run.text());
    assert_eq!(run.text().contains("restarts "), !units.is_empty(), "{}", run.text());
    run
}

#[track_caller]
fn run_pod(lab: &Lab, name: &str, registry: &str) {
    let image = format!("--image={registry}/corp/busybox:1");
    let place = r#"--overrides={"spec":{"nodeName":"w1"}}"#;
    lab.kubectl(&["run", name, &image, "--image-pull-policy=Always", place, "--command", "--", "sleep", "3600"]).ok();
    let ready = lab.kubectl(&["wait", "--for=condition=Ready", "--timeout=1m", &format!("pod/{name}")]);
    assert_eq!(ready.code, Some(0), "{}", lab.kubectl(&["describe", "pod", name]).text());
}

/// The registry and the repository listen on loopback, where no node can reach them.
fn start_site(lab: &Lab) -> [Process; 2] {
    lab.issue("ca", None, "");
    lab.issue("mirror", Some("ca"), "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:mirror.corp.test");
    lab.write("site/hosts", "127.0.0.1 localhost mirror.corp.test apt.corp.test\n");
    lab.write("site/htpasswd", HTPASSWD);
    lab.write("site/proxy.conf", "Port 3128\nListen 0.0.0.0\nLogLevel Connect\nBasicAuth node proxy-sesame\n");
    lab.write(
        "site/registry.yaml",
        "version: 0.1\nstorage: { filesystem: { rootdirectory: site/images } }\n\
         auth: { htpasswd: { realm: corp, path: site/htpasswd } }\n\
         http: { addr: '127.0.0.1:5000', tls: { certificate: mirror.crt, key: mirror.key } }\n",
    );
    let serve = |command: [&str; 3], port: u16| {
        let name = format!("site/{}.log", command[0]);
        let log = File::create(lab.path(&name)).unwrap();
        let mut unshare = Command::new("unshare");
        unshare.args(IN_THE_SITE).args(command).current_dir(lab.dir()).stdin(Stdio::null());
        let mut server = Process(unshare.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        eventually(&format!("{} listens", command[0]), || {
            assert!(server.0.try_wait().unwrap().is_none(), "it ended:\n{}", lab.read(&name));
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    };
    let registry = serve(["docker-registry", "serve", "site/registry.yaml"], 5000);
    let proxy = serve(["tinyproxy", "-dc", "site/proxy.conf"], 3128);

    let archive = kprov_lab::Image::find().unwrap().root.join("usr/share/kprov/images/busybox.tar");
    lab.shell(&format!(
        "NO_PROXY='*' skopeo --insecure-policy copy --dest-tls-verify=false --dest-creds puller:mirror-sesame \
         oci-archive:{archive:?} docker://127.0.0.1:5000/corp/busybox:1"
    ));

    lab.make_repository();
    let repository = lab.path("repository");
    accept_all(TcpListener::bind("127.0.0.1:8080").unwrap(), move |mut stream| {
        let request = read_head(BufReader::new(&stream)).into_iter().next().unwrap_or_default();
        let name = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let Ok(body) = fs::read(repository.join(name)) else { return stream.write_all(reply(404, "").as_bytes()) };
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())?;
        stream.write_all(&body)
    });
    [registry, proxy]
}
