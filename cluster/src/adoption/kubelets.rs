//! The kubelets' flags and settings, and the pools that hold what differs between nodes.

use kprov_kubernetes::version::Version;
use serde_json::{Value as Json, json};

use super::flags::is_listed;
use super::kubelet_flags;
use super::machine::{Kubelet, refusal};
use super::node::Node;
use super::program::{items, text};
use super::static_pods::{self, File};
use crate::prelude::*;

use super::kubelet_flags::{Settings, common};

const OWN_FIELDS: &str = "apiVersion kind rotateCertificates serverTLSBootstrap tlsCertFile tlsPrivateKeyFile providerID \
    registerWithTaints staticPodPath protectKernelDefaults";
/// No pool may have its own.
const CLUSTER_WIDE: [&str; 5] =
    ["authentication", "cgroupDriver", "clusterDNS", "clusterDomain", "containerRuntimeEndpoint"];
/// What some nodes have and others don't.
#[derive(Default, PartialEq)]
pub struct Pool {
    pub version: Option<Version>,
    pub settings: Settings,
    /// Static pods that are not kubeadm's, and their files, by path.
    pub files: BTreeMap<String, File>,
}

pub struct Kubelets {
    pub flags: Settings,
    pub settings: Settings,
    pub cluster_domain: String,
    pub pools: BTreeMap<String, Pool>,
    /// By the node's key.
    pub pool_of: HashMap<String, String>,
}

pub async fn carry(nodes: &[Node], version: Version, usual_dns: &str, notes: &mut Vec<String>) -> Result<Kubelets> {
    let all = nodes
        .iter()
        .filter(|node| node.object.is_some())
        .filter_map(|node| Some((node, node.machine.kubelet.as_ref()?)))
        .collect_vec();
    let flags = kubelet_flags::shared(&all, notes)?;
    let own: Vec<_> = all.iter().map(|(node, kubelet)| settings_of(node, kubelet, &flags, usual_dns)).collect();
    if all.iter().any(|(_, kubelet)| kubelet.settings.get("protectKernelDefaults") == Some(&json!(true))) {
        notes.push("protectKernelDefaults is dropped, since a new host's kubelet would not start. It sets those sysctls itself.".into());
    }
    for field in CLUSTER_WIDE {
        if let Some(at) = own.iter().position(|settings| settings.get(field) != own[0].get(field)) {
            let problem = format!("the kubelets of {} and {} differ in {field}", all[0].0.key, all[at].0.key);
            bail!(refusal(problem, "every node of kprov's has the same; make them agree first"));
        }
    }
    let mut settings = common(&own);
    let cluster_domain =
        settings.remove("clusterDomain").map_or("cluster.local".into(), |domain| text(&domain).to_owned());

    let mut groups: Vec<(Pool, Vec<&Node>)> = Vec::new();
    let mut static_pod_path = None;
    for (is_controller, peers) in all
        .iter()
        .zip(own)
        .into_group_map_by(|((node, _), _)| node.is_controller())
        .into_iter()
        .sorted_by_key(|it| it.0)
    {
        let mut pods = Vec::new();
        for ((node, _), _) in &peers {
            pods.push(static_pods::files(node, notes).await?);
        }
        let shared = common(&pods);
        for (((node, kubelet), mut own), pods) in peers.into_iter().zip(pods) {
            for path in pods.keys().filter(|path| !shared.contains_key(*path)) {
                let kind = if is_controller { "controller" } else { "worker" };
                notes.push(format!(
                    "{path} stays on {}, but not every {kind} has the same, so new nodes will not get it.",
                    node.key
                ));
            }
            if let Some(path) = kubelet.static_pod_path().filter(|_| !pods.is_empty()) {
                let problem =
                    format!("the kubelet of {} reads its static pods from {path}, and another elsewhere", node.key);
                ensure!(*static_pod_path.get_or_insert(path) == path, refusal(problem, "make them agree first"));
            }
            own.retain(|field, _| !settings.contains_key(field) && field != "clusterDomain");

            let pool = Pool {
                version: node.kubelet_version().filter(|own| *own != version),
                settings: own,
                files: shared.clone(),
            };
            match groups
                .iter_mut()
                .find(|(known, members)| *known == pool && members[0].is_controller() == is_controller)
            {
                Some((_, members)) => members.push(node),
                None => groups.push((pool, vec![node])),
            }
        }
    }
    settings.extend(static_pod_path.map(|path| ("staticPodPath".to_owned(), json!(path))));

    let (mut pools, mut pool_of) = (BTreeMap::new(), HashMap::new());
    for (pool, members) in groups.into_iter().filter(|(pool, _)| *pool != Pool::default()) {
        let stem = if members[0].is_controller() { "controllers" } else { "workers" };
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = names.find(|name| !pools.contains_key(name)).expect("the names are endless");
        for path in pool.files.keys() {
            notes.push(format!(
                "{path} is now in the pool {name}. kprov does not update any controller's address in it."
            ));
        }
        pool_of.extend(members.iter().map(|node| (node.key.clone(), name.clone())));
        pools.insert(name, pool);
    }
    Ok(Kubelets { flags, settings, cluster_domain, pools, pool_of })
}

impl Kubelets {
    /// The issuer of service accounts' tokens, unless a flag says otherwise.
    pub fn usual_issuer(&self) -> String {
        format!("https://kubernetes.default.svc.{}", self.cluster_domain)
    }
}

/// The fields in which it differs from kprov's kubelets.
fn settings_of(node: &Node, kubelet: &Kubelet, shared_flags: &Settings, usual_dns: &str) -> Settings {
    let mut settings: Settings = kubelet.settings.clone().into_iter().collect();
    settings.extend(kubelet_flags::as_fields(&kubelet.flags, shared_flags));
    settings.retain(|field, value| !is_listed(OWN_FIELDS, field) && prune(field, value));
    settings.entry("cgroupDriver".into()).or_insert("cgroupfs".into());
    settings.entry("resolvConf".into()).or_insert("/etc/resolv.conf".into());
    if !node.machine.fact("volume_plugins").is_empty() {
        settings
            .entry("volumePluginDir".into())
            .or_insert("/usr/libexec/kubernetes/kubelet-plugins/volume/exec".into());
    }
    let x509 = json!({ "clientCAFile": "/etc/kubernetes/pki/ca.crt" });
    if let Some(Json::Object(authentication)) = settings.get_mut("authentication") {
        authentication.insert("x509".into(), x509.clone());
    }
    let usual = json!({
        "authentication": [{ "anonymous": { "enabled": false }, "webhook": { "enabled": true }, "x509": x509 }],
        "authorization": [{ "mode": "Webhook" }],
        "address": [node.address, "0.0.0.0", "::"],
        "cgroupDriver": ["systemd"],
        "clusterDNS": [[usual_dns]],
        "containerRuntimeEndpoint": ["unix:///run/containerd/containerd.sock", "unix:///var/run/containerd/containerd.sock"],
        "failSwapOn": [false],
        "healthzBindAddress": ["127.0.0.1"],
        "healthzPort": [10248],
        "resolvConf": [node.machine.fact("resolver")],
    });
    settings.retain(|field, value| !items(&usual[field]).contains(value));
    settings
}

/// kubeadm writes out many fields that are unset. Says whether anything is left of this one.
fn prune(field: &str, value: &mut Json) -> bool {
    match value {
        // An empty map of thresholds is not the default one.
        Json::Object(_) if field.starts_with("eviction") => true,
        Json::Object(fields) => {
            fields.retain(|field, value| prune(field, value));
            !fields.is_empty()
        }
        Json::Null => false,
        // An empty resolvConf gives pods none of the host's.
        Json::String(text) => {
            field == "resolvConf" || !(["", "0s"].contains(&&**text) || (field == "infoBufferSize" && text == "0"))
        }
        value => !(["flushFrequency", "verbosity"].contains(&field) && *value == 0),
    }
}
