//! Clusters that the real `kubeadm init` and `kubeadm join` make, on machines that have no DNS names.

use super::libraries::*;
use super::{ETCD, KUBERNETES, Lab, PREVIOUS_KUBERNETES, Project, admitting, cache_dir, cached_binary, make_key};

const TOKEN: &str = "abcdef.0123456789abcdef";
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const STATIC_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// The files of the kubelet's Debian package and of kubeadm's, in effect.
const PACKAGED_UNIT: &str = r#"
    mkdir -p /usr/lib/systemd/system/kubelet.service.d
    cd /usr/lib/systemd/system
    printf '%s\n' '[Service]' ExecStart=/usr/bin/kubelet Restart=always RestartSec=3 '[Install]' \
        WantedBy=multi-user.target >kubelet.service
    printf '%s\n' '[Service]' EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env ExecStart= \
        'ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \' \
        '--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS' \
        >kubelet.service.d/10-kubeadm.conf
    systemctl daemon-reload
    systemctl enable --quiet kubelet"#;

/// What kubelets in containers need, for the reasons in [`super::CONTAINER_SETTINGS`].
pub fn kubelet_configuration() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "failSwapOn": false, "imageGCHighThresholdPercent": 100, "evictionHard": { "memory.available": "100Mi" },
    })
}

/// An empty project, with a network and the key pair `key` for its machines.
pub fn site() -> Lab {
    let lab = Lab::cluster(Project::new(""));
    lab.remove("main.tf");
    lab.add_network("site.test", "10.77.0.0/24");
    make_key(&lab, "key", "-t ed25519");
    lab
}

pub fn flags(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

fn image(name: &str, version: &str) -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    cache_dir().join(format!("lab/control-plane/{name}/{version}/{arch}/{name}.tar"))
}

impl Lab {
    /// Runs a script on a machine, which reads a file of this one.
    #[track_caller]
    fn feed(&self, machine: &str, file: &Path, script: &str) {
        let input = File::open(file).unwrap_or_else(|_| panic!("{} is missing; run tests/run", file.display()));
        super::Run::from(self.machine(machine).exec("sh").args(["-ec", script]).stdin(input).output().unwrap()).ok();
    }

    pub fn install(&self, machine: &str, program: &str, version: &str, path: &str) {
        self.feed(machine, &cached_binary(program, version), &format!("cat >{path}; chmod 755 {path}"));
    }

    #[track_caller]
    pub fn put(&self, machine: &str, path: &str, content: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        self.feed(machine, file.path(), &format!("mkdir -p $(dirname {path}); cat >{path}"));
    }

    /// Boots a host at 10.77.0.`number`, with what a registry and a pod network would give any node.
    pub fn boot_host(&self, name: &str, number: u8) {
        self.add_machine(
            &format!("{name}.site.test"),
            &format!("10.77.0.{number}"),
            &admitting(&[self.read("key.pub")]),
        );
        let ipam = json!({ "type": "host-local", "subnet": format!("10.244.{number}.0/24") });
        let bridge = json!({ "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": ipam });
        let network = json!({ "cniVersion": "1.0.0", "name": "site", "plugins": [bridge] });
        self.put(name, "/etc/cni/net.d/10-bridge.conflist", &network.to_string());
        let routes =
            (11..=19).filter(|n| *n != number).map(|n| format!("ip route add 10.244.{n}.0/24 via 10.77.0.{n}\n"));
        self.on(name, &format!("systemctl enable --quiet --now containerd\n{}", routes.collect::<String>())).ok();
        for version in [PREVIOUS_KUBERNETES, KUBERNETES] {
            self.feed(name, &image("kube-proxy", version), "ctr -n k8s.io images import -");
        }
    }

    /// Boots a host and installs kubeadm on it, with the images of static pods if it is to run any.
    pub fn boot_for_kubeadm(&self, name: &str, number: u8, has_static_pods: bool) {
        self.boot_host(name, number);
        for program in ["kubeadm", "kubelet"] {
            self.install(name, program, PREVIOUS_KUBERNETES, &format!("/usr/bin/{program}"));
        }
        self.on(name, PACKAGED_UNIT).ok();
        let images = STATIC_PODS.map(|it| image(it, PREVIOUS_KUBERNETES)).into_iter().chain([image("etcd", ETCD)]);
        images.filter(|_| has_static_pods).for_each(|it| self.feed(name, &it, "ctr -n k8s.io images import -"));
    }

    /// Writes a configuration of these documents on a machine, and runs kubeadm with it.
    #[track_caller]
    pub fn kubeadm(&self, machine: &str, arguments: &str, documents: &[Value]) -> String {
        let documents: Vec<_> = documents.iter().map(Value::to_string).collect();
        self.put(machine, "/etc/kubeadm.yaml", &format!("---\n{}", documents.join("\n---\n")));
        self.on(machine, &format!("kubeadm {arguments} --config /etc/kubeadm.yaml")).ok().stdout
    }

    /// Founds a cluster with kube-proxy, and keeps its `admin.conf` in the project. `settings` replace fields of the
    /// ClusterConfiguration. Gives the manifests of CoreDNS.
    pub fn kubeadm_init(&self, node: &str, settings: Value, kubelet: Value) -> String {
        let mut init = registration("InitConfiguration", node);
        init["bootstrapTokens"] = json!([{ "token": TOKEN }]);
        init["certificateKey"] = json!(CERTIFICATE_KEY);
        let proxy = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "conntrack": { "maxPerCore": 0 },
        });
        let documents = [init, cluster_configuration(settings), kubelet, proxy];
        self.kubeadm(node, "init --upload-certs --skip-phases addon/coredns", &documents);
        self.write("admin.conf", self.on(node, "cat /etc/kubernetes/admin.conf").ok().stdout);
        // The lab's CoreDNS is older than the `disable` lines in kubeadm's Corefile.
        let dns = self.kubeadm(node, "init phase addon coredns --print-manifest", &documents);
        dns.lines().filter(|line| !line.contains(" disable ")).flat_map(|line| [line, "\n"]).collect()
    }

    /// Joins the machine with the first label of `node`, under that whole name.
    pub fn kubeadm_join(&self, node: &str, endpoint: &str, is_controller: bool) {
        let mut join = registration("JoinConfiguration", node);
        let token = json!({ "apiServerEndpoint": endpoint, "token": TOKEN, "unsafeSkipCAVerification": true });
        join["discovery"] = json!({ "bootstrapToken": token });
        if is_controller {
            join["controlPlane"] = json!({ "certificateKey": CERTIFICATE_KEY });
        }
        self.kubeadm(node.split('.').next().unwrap(), "join", &[join]);
    }

    /// Applies the manifests of cluster DNS, and waits until the cluster is whole.
    pub fn finish_kubeadm(&self, dns: &str) {
        self.write("dns.yaml", dns);
        self.kubectl(&["apply", "-f", "dns.yaml"]).ok();
        self.kubectl(&["wait", "--for=condition=Ready", "--timeout=4m", "--all", "nodes"]).ok();
        for workload in ["daemonset/kube-proxy", "deployment/coredns"] {
            self.kubectl(&["-n", "kube-system", "rollout", "status", "--timeout=4m", workload]).ok();
        }
        self.kubectl(&["-n", "kube-system", "wait", "--for=condition=Ready", "--timeout=4m", "--all", "pods"]).ok();
    }
}

fn registration(kind: &str, node: &str) -> Value {
    let registration = json!({ "name": node, "imagePullPolicy": "Never", "ignorePreflightErrors": ["all"] });
    json!({ "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": kind, "nodeRegistration": registration })
}

/// The timings are kprov's own, which ride out a busy machine.
pub fn cluster_configuration(settings: Value) -> Value {
    let leases = flags(&[("leader-elect-lease-duration", "45s"), ("leader-elect-renew-deadline", "40s")]);
    let timings = flags(&[("heartbeat-interval", "250"), ("election-timeout", "2500")]);
    let mut all = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
        "kubernetesVersion": format!("v{PREVIOUS_KUBERNETES}"), "imageRepository": "localhost",
        "networking": { "podSubnet": "10.244.0.0/16" }, "dns": { "imageTag": "lab" },
        "etcd": { "local": { "imageTag": format!("v{ETCD}"), "extraArgs": timings } },
        "controllerManager": { "extraArgs": leases }, "scheduler": { "extraArgs": leases },
    });
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    all
}
