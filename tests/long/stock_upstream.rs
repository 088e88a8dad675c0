//! The world around a site, inside a test's network namespace: DNS, DHCP, upstream's downloads and a registry.

use crate::stock_guest::{self, Parts};
use crate::support::*;

/// It serves DNS, DHCP and downloads.
pub const SERVER: &str = "10.77.0.2";
const REGISTRY: &str = "10.77.0.3";

/// Runs a program as on a workstation of the site: with its DNS, the private CA alone, and nothing downloaded yet.
/// It starts in the project's directory.
pub const WORKSTATION: [&str; 6] = [
    "unshare",
    "--mount",
    "sh",
    "-ec",
    r#"mount --bind upstream/resolv.conf /etc/resolv.conf; mount --bind upstream/hosts /etc/hosts
    exec env -u SSL_CERT_DIR SSL_CERT_FILE="$PWD/upstream/ca.crt" NO_PROXY='*' KPROV_CACHE_DIR="$PWD/downloads" "$@""#,
    "sh",
];

const NGINX: &str = r#"
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  log_format short "$status $scheme://$host$uri $remote_addr";
  access_log downloads.log short;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen SERVER:80;
    listen SERVER:443 ssl;
    ssl_certificate upstream.crt;
    ssl_certificate_key upstream.key;
    root sites/$host;
  }
}
"#;

pub struct Upstream<'a> {
    project: &'a Project,
    _servers: [Process; 3],
}

impl Upstream<'_> {
    /// `records` are the site's own names, with their addresses.
    pub fn start<'a>(parts: &Parts, project: &'a Project, bridge: &str, records: &[(&str, &str)]) -> Upstream<'a> {
        let dir = project.path("upstream");
        project.write("upstream/resolv.conf", format!("nameserver {SERVER}\n"));
        project.write("upstream/hosts", "127.0.0.1 localhost\n");
        project.write("upstream/nginx.conf", NGINX.replace("SERVER", SERVER));
        project.write("upstream/dnsmasq.conf", dnsmasq_config(records));
        let text = format!(
            "version: 0.1\nlog: {{ level: warn }}\nstorage: {{ filesystem: {{ rootdirectory: {:?} }} }}\n\
                 http: {{ addr: '{REGISTRY}:443', tls: {{ certificate: upstream.crt, key: upstream.key }} }}\n",
            dir.join("images")
        );
        project.write("upstream/registry.yaml", text);
        sh(&format!(
            r#"cd {dir:?}; parts={:?}
            ip address add {SERVER}/24 dev {bridge}; ip address add {REGISTRY}/24 dev {bridge}
            cp "$parts"/ca.crt "$parts"/upstream.* .
            mkdir -p sites/dl.k8s.io/release/v{KUBERNETES}/bin/linux/amd64; ln -s "$parts"/sites/* sites"#,
            parts.dir
        ))
        .ok();
        for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"] {
            let file = dir.join(format!("sites/dl.k8s.io/release/v{KUBERNETES}/bin/linux/amd64/{name}"));
            symlink(cached_binary(name, KUBERNETES), &file).unwrap();
            sh(&format!("sha256sum <{file:?} | cut -c -64 >{file:?}.sha256")).ok();
        }

        let serve = |program: &str, arguments: &[&str], (address, port): (&str, u16)| {
            let name = format!("upstream/{}.log", program.rsplit('/').next().unwrap());
            let log = File::create(project.path(&name)).unwrap();
            let mut command = Command::new(program);
            command.args(arguments).current_dir(&dir).stdin(Stdio::null());
            let mut server = Process(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
            eventually(&format!("{program} listens"), || {
                assert!(server.0.try_wait().unwrap().is_none(), "{program} ended:\n{}", project.read(&name));
                TcpStream::connect((address, port)).is_ok()
            });
            server
        };
        let servers = [
            serve("/usr/sbin/dnsmasq", &["--no-daemon", "--conf-file=dnsmasq.conf"], (SERVER, 53)),
            serve("/usr/sbin/nginx", &["-p", dir.to_str().unwrap(), "-c", "nginx.conf", "-e", "stderr"], (SERVER, 443)),
            serve("/usr/bin/docker-registry", &["serve", "registry.yaml"], (REGISTRY, 443)),
        ];
        Upstream { project, _servers: servers }
    }

    /// Publishes one of the lab's images under a name in `registry.k8s.io`.
    pub fn push(&self, lab_image: &str, name: &str) {
        let root = kprov_lab::Image::find().unwrap().root;
        let archive = root.join(format!("usr/share/kprov/images/{lab_image}.tar"));
        let mut skopeo = Command::new(WORKSTATION[0]);
        skopeo.args(&WORKSTATION[1..]).args(["skopeo", "--insecure-policy", "copy"]).current_dir(self.project.dir());
        skopeo.arg(format!("oci-archive:{}", archive.display())).arg(format!("docker://{name}"));
        Run::from(skopeo.output().unwrap()).ok();
    }

    /// A line for each request: its status, its URL and who asked.
    pub fn downloads(&self) -> String {
        self.project.read("upstream/downloads.log")
    }

    /// Whether the machine at `address` has fetched a blob of this image.
    pub fn was_pulled(&self, name: &str, address: &str) -> bool {
        let repository = name.trim_start_matches("registry.k8s.io").split(':').next().unwrap();
        let (client, request) = (format!("{address} "), format!("\"GET /v2{repository}/blobs/"));
        let log = self.project.read("upstream/docker-registry.log");
        log.lines().any(|line| line.starts_with(&client) && line.contains(&request))
    }
}

fn dnsmasq_config(records: &[(&str, &str)]) -> String {
    let upstream =
        [("dl.k8s.io", SERVER), ("github.com", SERVER), ("deb.debian.org", SERVER), ("registry.k8s.io", REGISTRY)];
    let records: String =
        upstream.iter().chain(records).map(|(name, address)| format!("host-record={name},{address}\n")).collect();
    format!(
        "{records}no-resolv\nno-hosts\nlocal=/#/\nbind-interfaces\nlisten-address={SERVER}\n\
         leasefile-ro\ndhcp-authoritative\ndhcp-range=10.77.0.0,static,255.255.255.0,12h\ndhcp-host={},{}\n\
         dhcp-option=option:router,10.77.0.1\ndhcp-option=option:dns-server,{SERVER}\n",
        stock_guest::MAC,
        stock_guest::ADDRESS,
    )
}
