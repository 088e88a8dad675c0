//! The scored checks of the CIS Kubernetes Benchmark 1.12, made on running nodes.

use super::Lab;
use super::libraries::*;

/// What a flag's value must be like.
#[derive(Debug)]
enum Rule {
    Set,
    Unset,
    Is(&'static str),
    /// It may also be unset.
    Lacks(&'static str),
    Has(&'static str),
    AtLeast(u32),
}
use Rule::*;

/// A check's number, a flag, and its rule.
type Flags = &'static [(&'static str, &'static str, Rule)];

const API_SERVER: Flags = &[
    ("1.2.2", "token-auth-file", Unset),
    ("1.2.4", "kubelet-client-certificate", Set),
    ("1.2.4", "kubelet-client-key", Set),
    ("1.2.5", "kubelet-certificate-authority", Set),
    ("1.2.6", "authorization-mode", Lacks("AlwaysAllow")),
    ("1.2.7", "authorization-mode", Has("Node")),
    ("1.2.8", "authorization-mode", Has("RBAC")),
    ("1.2.10", "enable-admission-plugins", Lacks("AlwaysAdmit")),
    ("1.2.12", "disable-admission-plugins", Lacks("ServiceAccount")),
    ("1.2.13", "disable-admission-plugins", Lacks("NamespaceLifecycle")),
    ("1.2.14", "enable-admission-plugins", Has("NodeRestriction")),
    ("1.2.15", "profiling", Is("false")),
    ("1.2.16", "audit-log-path", Set),
    ("1.2.17", "audit-log-maxage", AtLeast(30)),
    ("1.2.18", "audit-log-maxbackup", AtLeast(10)),
    ("1.2.19", "audit-log-maxsize", AtLeast(100)),
    ("1.2.21", "service-account-lookup", Lacks("false")),
    ("1.2.22", "service-account-key-file", Set),
    ("1.2.23", "etcd-certfile", Set),
    ("1.2.23", "etcd-keyfile", Set),
    ("1.2.24", "tls-cert-file", Set),
    ("1.2.24", "tls-private-key-file", Set),
    ("1.2.25", "client-ca-file", Set),
    ("1.2.26", "etcd-cafile", Set),
    ("1.2.30", "service-account-extend-token-expiration", Is("false")),
];
const CONTROLLER_MANAGER: Flags = &[
    ("1.3.2", "profiling", Is("false")),
    ("1.3.3", "use-service-account-credentials", Is("true")),
    ("1.3.4", "service-account-private-key-file", Set),
    ("1.3.5", "root-ca-file", Set),
    ("1.3.6", "feature-gates", Lacks("RotateKubeletServerCertificate=false")),
    ("1.3.7", "bind-address", Is("127.0.0.1")),
];
const SCHEDULER: Flags = &[("1.4.1", "profiling", Is("false")), ("1.4.2", "bind-address", Is("127.0.0.1"))];
const ETCD: Flags = &[
    ("2.1", "cert-file", Set),
    ("2.1", "key-file", Set),
    ("2.2", "client-cert-auth", Is("true")),
    ("2.3", "auto-tls", Lacks("true")),
    ("2.4", "peer-cert-file", Set),
    ("2.4", "peer-key-file", Set),
    ("2.5", "peer-client-cert-auth", Is("true")),
    ("2.6", "peer-auto-tls", Lacks("true")),
];
const PROXY: Flags = &[("4.3.1", "metrics-bind-address", Unset)];

impl Lab {
    /// The node must be a controller that runs etcd.
    #[track_caller]
    pub fn assert_hardened(&self, node: &str) {
        for (program, rules) in [
            ("kube-apiserver", API_SERVER),
            ("kube-controller-manager", CONTROLLER_MANAGER),
            ("kube-scheduler", SCHEDULER),
            ("etcd", ETCD),
            ("kube-proxy", PROXY),
        ] {
            let flags = self.running_flags(node, program);
            for (check, flag, rule) in rules {
                let value = flags.get(*flag).map(String::as_str);
                assert!(rule.allows(value), "{check}: {program}'s {flag} is {value:?}, against the rule {rule:?}");
            }
        }
        self.assert_files_closed(node);
        self.assert_kubelet_closed(node);
        self.assert_audited(node);
    }

    fn running_flags(&self, node: &str, program: &str) -> BTreeMap<String, String> {
        let script = format!(r"tr '\0' '\n' </proc/$(pgrep -of '^[^ ]*{program} --')/cmdline");
        let words = self.on(node, &script).ok().stdout;
        let flags = words.lines().filter_map(|word| word.strip_prefix("--")?.split_once('='));
        flags.map(|(flag, value)| (flag.into(), value.into())).collect()
    }

    /// 1.1 and 4.1.
    fn assert_files_closed(&self, node: &str) {
        let units = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];
        let units = units.map(|unit| format!("/etc/systemd/system/{unit}.service")).join(" ");
        let config = &self.running_flags(node, "kubelet")["config"];
        let pods = "$(find /etc/kubernetes -path '*/manifests/*')";
        let kubeconfigs = "admin.conf scheduler.conf controller-manager.conf kubelet.conf";
        let script =
            format!("cd /etc/kubernetes; stat -c '%a %U:%G %n' {units} {config} kubelet.conf.d/* {kubeconfigs} {pods}");
        let files = self.on(node, &script).ok().stdout;
        assert!(files.lines().all(|line| line.starts_with("600 root:root ")), "{files}");
        assert_eq!(self.on(node, "find /etc/kubernetes/pki ! -user root -o ! -group root").ok().stdout, "");

        assert_eq!(self.on(node, "stat -c '%a %U:%G' /var/lib/etcd").ok().stdout, "700 etcd:etcd\n");
        let process = "/proc/$(systemctl show --value -p MainPID etcd)";
        assert_eq!(
            self.on(node, &format!("stat -c %U {process}; ls {process}/root/etc/kubernetes/pki")).ok().stdout,
            "etcd\netcd\n"
        );
    }

    /// 4.2, as the kubelet itself reports its settings.
    fn assert_kubelet_closed(&self, node: &str) {
        let settings = self.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{node}/proxy/configz")]).ok().json();
        let settings = &settings["kubeletconfig"];
        assert_eq!(settings["authentication"]["anonymous"]["enabled"], false);
        assert_eq!(settings["authorization"]["mode"], "Webhook");
        assert_eq!(settings["authentication"]["x509"]["clientCAFile"], "/etc/kubernetes/pki/ca.crt");
        assert_eq!(settings["makeIPTablesUtilChains"], true);
    }

    /// The log says who made and read a Secret, and not what it holds.
    fn assert_audited(&self, node: &str) {
        let kubectl = "/opt/kprov/bin/kubectl --kubeconfig /etc/kubernetes/admin.conf";
        let script = format!(
            "{kubectl} create secret generic audited --from-literal=word=quince; {kubectl} get secret audited -o yaml
             {kubectl} delete secret audited"
        );
        self.on(node, &script).ok();
        let path = &self.running_flags(node, "kube-apiserver")["audit-log-path"];
        assert_eq!(self.on(node, &format!("stat -c %a {path}")).ok().stdout, "600\n");
        let log = self.on(node, &format!("cat {path}")).ok().never_says("quince").never_says("cXVpbmNl").stdout;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let events: Vec<_> = events.filter(|event| event["objectRef"]["name"] == "audited").collect();
        for verb in ["create", "get"] {
            let is_it = |event: &Value| event["verb"] == verb && event["user"]["username"] == "kubernetes-admin";
            assert!(events.iter().any(is_it), "no {verb} among {events:#?}");
        }
    }
}

impl Rule {
    fn allows(&self, value: Option<&str>) -> bool {
        let has = |wanted| value.is_some_and(|list| list.split(',').any(|item| item == wanted));
        match *self {
            Set => value.is_some_and(|value| !value.is_empty()),
            Unset => value.is_none(),
            Is(wanted) => value == Some(wanted),
            Lacks(item) => !has(item),
            Has(item) => has(item),
            AtLeast(least) => value.and_then(|value| value.parse().ok()) >= Some(least),
        }
    }
}
