//! Making and inspecting Kubernetes clusters in the lab.

use super::libraries::*;
use super::{KUBERNETES, Lab, Project, eventually};

pub const BUSYBOX: &str = "localhost/busybox:lab";

pub const STACKED: &[&str] = &["etcd", "controller"];
pub const ETCD_ONLY: &[&str] = &["etcd"];
pub const CONTROLLER: &[&str] = &["controller"];
pub const WORKER: &[&str] = &["worker"];

impl Project {
    /// A call to `kprov/local` in the domain `NAME.test`, with the variables `nodes` and `kubernetes_version`.
    /// `settings` are more of its arguments.
    pub fn local_cluster(name: &str, nodes: &[(&str, &[&str])], settings: &str) -> Project {
        let project = Project::new(&local_configuration(name, settings));
        project.set_nodes(nodes);
        project
    }

    /// Writes the call of [`Project::local_cluster`] again, with other settings.
    pub fn set_cluster(&self, name: &str, settings: &str) {
        self.write("main.tf", local_configuration(name, settings));
    }

    pub fn set_kubernetes_version(&self, version: &str) {
        self.write("version.auto.tfvars", format!("kubernetes_version = {version:?}"));
    }

    /// Sets the variable `nodes`, for the next run.
    pub fn set_nodes(&self, nodes: &[(&str, &[&str])]) {
        let nodes: BTreeMap<_, Value> = nodes.iter().map(|(name, roles)| (name, json!({ "roles": roles }))).collect();
        self.write("nodes.auto.tfvars.json", json!({ "nodes": nodes }).to_string());
    }
}

impl Lab {
    /// Runs etcdctl against a node's own member.
    #[track_caller]
    pub fn etcdctl(&self, node: &str, arguments: &str) -> String {
        let tls = "--cacert ca.crt --cert server.crt --key server.key --endpoints https://127.0.0.1:2379";
        self.on(node, &format!("cd /etc/kubernetes/pki/etcd; /opt/kprov/bin/etcdctl {tls} {arguments}")).ok().stdout
    }

    /// The IDs of etcd's members, by name, as a node sees them.
    #[track_caller]
    pub fn members(&self, node: &str) -> BTreeMap<String, String> {
        let list = self.etcdctl(node, "member list");
        let rows = list.lines().map(|line| line.split(", ").collect::<Vec<_>>());
        rows.map(|row| (row[2].to_owned(), row[0].to_owned())).collect()
    }

    /// Makes a node's member etcd's leader.
    #[track_caller]
    pub fn make_leader(&self, node: &str) {
        let members = self.members(node);
        let leads = |name: &str| self.etcdctl(name, "endpoint status").split(", ").nth(4) == Some("true");
        eventually(&format!("{node} leads etcd"), || {
            if let Some(leader) = members.keys().find(|name| *name != node && leads(name)) {
                self.etcdctl(leader, &format!("move-leader {}", members[node]));
            }
            leads(node)
        });
    }

    /// `drift`, `status` and `doctor` all find a fault, and each shows this text. `link` is the doctor's.
    #[track_caller]
    pub fn assert_unhealthy(&self, link: &str, text: &str) {
        self.drifts().says(text);
        let status = self.run(&["status", "-json"]).ok().says(text).json();
        assert_eq!(status["healthy"], false, "{status:#}");
        let report = self.run(&["doctor", "-json"]).exits(2).json();
        assert_eq!(report["broken_link"], link, "{report:#}");
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        self.run(&["drift"]).ok();
        self.run(&["status"]).ok().says("Everything here is up.");
        self.run(&["doctor"]).ok();
    }

    /// Exactly these nodes are registered, and all are Ready now.
    #[track_caller]
    pub fn assert_ready(&self, names: &[&str]) {
        self.assert_ready_with(&[], names);
    }

    /// The same, with more flags for kubectl.
    #[track_caller]
    pub fn assert_ready_with(&self, flags: &[&str], names: &[&str]) {
        let template =
            r#"jsonpath={range .items[*]}{.metadata.name}={.status.conditions[?(@.type=="Ready")].status} {end}"#;
        let seen = self.kubectl(&[flags, &["get", "nodes", "-o", template]].concat()).ok().stdout;
        let wanted: Vec<_> = names.iter().map(|name| format!("{name}=True ")).collect();
        assert_eq!(seen, wanted.concat());
    }

    /// For each of the cluster's units on these nodes, as `NODE/UNIT`, the ID of its present run.
    #[track_caller]
    pub fn invocations(&self, nodes: &[&str]) -> BTreeMap<String, String> {
        self.unit_property(nodes, "InvocationID")
    }

    /// systemd has had to restart none of the cluster's units on these nodes.
    #[track_caller]
    pub fn assert_no_restarts(&self, nodes: &[&str]) {
        let restarts = self.unit_property(nodes, "NRestarts");
        assert!(restarts.len() >= nodes.len(), "{restarts:#?}");
        let restarted = restarts.iter().filter(|(_, count)| *count != "0").filter_map(|(key, _)| key.split_once('/'));
        let reports = restarted.map(|(node, unit)| {
            let ends = format!("journalctl --quiet --unit {unit} | grep -B 15 -m 3 'Scheduled restart' | cut -c -400");
            format!("{unit} restarted on {node}:\n{}", self.on(node, &ends).stdout)
        });
        let report: String = reports.collect();
        assert!(report.is_empty(), "{report}");
    }

    /// One API server was up before any other began. The machines share the host's monotonic clock.
    #[track_caller]
    pub fn assert_one_api_server_went_first(&self, controllers: &[&str]) {
        let times = |property| {
            let units = self.unit_property(controllers, property).into_iter();
            let servers = units.filter(|(unit, _)| unit.ends_with("/kube-apiserver"));
            servers.map(|(_, time)| time.parse().unwrap()).collect::<Vec<u64>>()
        };
        let (began, up) = (times("InactiveExitTimestampMonotonic"), times("ActiveEnterTimestampMonotonic"));
        let early = began.iter().filter(|time| Some(*time) < up.iter().min()).count();
        assert_eq!((early, began.len()), (1, controllers.len()), "began {began:?}, up {up:?}");
    }

    #[track_caller]
    pub fn unit_property(&self, nodes: &[&str], property: &str) -> BTreeMap<String, String> {
        let units =
            "etcd kube-apiserver kube-controller-manager kube-scheduler containerd pod-routes kubelet kube-proxy";
        let script = format!(
            "for unit in {units}; do if systemctl -q is-enabled $unit 2>/dev/null; then \
             echo $unit=$(systemctl show --value -p {property} $unit); fi; done"
        );
        let mut found = BTreeMap::new();
        for node in nodes {
            for (unit, value) in self.on(node, &script).ok().stdout.lines().filter_map(|line| line.split_once('=')) {
                found.insert(format!("{node}/{unit}"), value.to_owned());
            }
        }
        found
    }

    /// A pod on `client` fetches a page, by a Service's DNS name, from a pod on `server`.
    #[track_caller]
    pub fn assert_service_reachable(&self, client: &str, server: &str) {
        let pod = |name: &str, node: &str, script: &str| {
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": name } },
                "spec": {
                    "nodeName": node, "terminationGracePeriodSeconds": 0,
                    "containers": [{ "name": name, "image": BUSYBOX, "command": ["sh", "-c", script] }],
                },
            })
        };
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web" },
            "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80 }] },
        });
        let serve = format!("mkdir -p /www; echo hello from {server} >/www/index.html; exec httpd -f -h /www");
        let items = [pod("web", server, &serve), pod("client", client, "exec sleep 3600"), service];
        self.write("probe.json", json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string());
        self.kubectl(&["apply", "-f", "probe.json"]).ok();
        self.kubectl(&["wait", "--for=condition=Ready", "--timeout=3m", "pod/web", "pod/client"]).ok();
        eventually("the client pod reaches the Service", || {
            let fetch = "timeout 5 wget -qO- http://web.default.svc.cluster.local";
            self.kubectl(&["exec", "client", "--", "sh", "-c", fetch]).stdout == format!("hello from {server}\n")
        });
        self.kubectl(&["delete", "--wait=false", "-f", "probe.json"]).ok();
    }
}

pub const KUBECONFIG: &str = "output \"kubeconfig\" {\nvalue = module.cluster.kubeconfig\nsensitive = true\n}\n";

/// The module `cluster`, from `kprov/PLATFORM`. `settings` are more of its arguments.
pub fn cluster_call(platform: &str, name: &str, domain: &str, settings: &str) -> String {
    format!(
        r#"
module "cluster" {{
  source             = "kprov/{platform}"
  name               = "{name}"
  domain             = "{domain}"
  kubernetes_version = "{KUBERNETES}"
  {settings}
}}
"#
    )
}

fn local_configuration(name: &str, settings: &str) -> String {
    format!(
        r#"
variable "nodes" {{}}
variable "kubernetes_version" {{ default = "{KUBERNETES}" }}

module "cluster" {{
  source             = "kprov/local"
  name               = "{name}"
  domain             = "{name}.test"
  kubernetes_version = var.kubernetes_version
  nodes              = var.nodes
  {settings}
}}
{KUBECONFIG}"#
    )
}
