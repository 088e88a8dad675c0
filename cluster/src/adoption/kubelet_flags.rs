//! The kubelets' flags. `extra_flags` is the same on every node, so one that differs has to become a pool's field.

use serde_json::{Value as Json, json};

use super::flags::{is_listed, names_a_file, written};
use super::machine::{Kubelet, refusal};
use super::node::Node;
use super::program::Flags;
use crate::prelude::*;

pub type Settings = BTreeMap<String, Json>;

/// kprov sets these itself, or takes them as fields.
const OWN: &str = "bootstrap-kubeconfig kubeconfig config config-dir hostname-override node-ip node-labels register-with-taints \
    provider-id pod-infra-container-image pod-manifest-path rotate- client-ca-file tls-cert-file tls-private-key-file \
    container-runtime-endpoint cluster-dns cluster-domain cgroup-driver";
/// No pod notices when one of these is dropped.
const HARMLESS: &str = "v vmodule address healthz-bind-address cert-dir runtime-cgroups kubelet-cgroups";

#[derive(Clone, Copy)]
enum Form {
    Text,
    /// A number, or true or false.
    Literal,
    List,
    /// Entries such as `cpu=1` or `memory.available<1Gi`.
    Map,
}

const FIELDS: [(&str, &str, Form); 20] = [
    ("cgroup-driver", "cgroupDriver", Form::Text),
    ("cluster-dns", "clusterDNS", Form::List),
    ("cluster-domain", "clusterDomain", Form::Text),
    ("container-runtime-endpoint", "containerRuntimeEndpoint", Form::Text),
    ("allowed-unsafe-sysctls", "allowedUnsafeSysctls", Form::List),
    ("cpu-manager-policy", "cpuManagerPolicy", Form::Text),
    ("eviction-hard", "evictionHard", Form::Map),
    ("eviction-soft", "evictionSoft", Form::Map),
    ("eviction-soft-grace-period", "evictionSoftGracePeriod", Form::Map),
    ("fail-swap-on", "failSwapOn", Form::Literal),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent", Form::Literal),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent", Form::Literal),
    ("kube-reserved", "kubeReserved", Form::Map),
    ("max-pods", "maxPods", Form::Literal),
    ("pod-max-pids", "podPidsLimit", Form::Literal),
    ("reserved-cpus", "reservedSystemCPUs", Form::Text),
    ("resolv-conf", "resolvConf", Form::Text),
    ("system-reserved", "systemReserved", Form::Map),
    ("topology-manager-policy", "topologyManagerPolicy", Form::Text),
    ("volume-plugin-dir", "volumePluginDir", Form::Text),
];

/// The entries that all of them have alike.
pub fn common<V: Clone + PartialEq>(all: &[BTreeMap<String, V>]) -> BTreeMap<String, V> {
    let mut shared = all[0].clone();
    shared.retain(|key, value| all.iter().all(|other| other.get(key) == Some(value)));
    shared
}

/// Those for `extra_flags`.
pub fn shared(all: &[(&Node, &Kubelet)], notes: &mut Vec<String>) -> Result<Settings> {
    let given = |(_, kubelet): &(&Node, &Kubelet)| {
        kubelet
            .flags
            .iter()
            .filter(|(flag, _)| !is_listed(OWN, flag))
            .map(|(flag, values)| (flag.clone(), written(values)))
            .collect()
    };
    let own: Vec<Settings> = all.iter().map(given).collect();
    let shared = common(&own);
    let differing = own.iter().zip(all).flat_map(|(flags, (node, _))| flags.keys().map(|flag| (flag, &node.key)));
    let homeless =
        differing.filter(|(flag, _)| !shared.contains_key(*flag) && FIELDS.iter().all(|(known, ..)| known != flag));
    for (flag, nodes) in homeless.into_group_map().into_iter().sorted() {
        let problem = format!("--{flag} is not the same on every kubelet, and {} has it", nodes[0]);
        let remedy = "kprov's kubelets differ only in their configuration files; set its field there, or give every node the flag";
        ensure!(is_listed(HARMLESS, flag), refusal(problem, remedy));
        notes.push(format!("The kubelet's --{flag} is dropped, since it is not the same on every node."));
    }
    for flag in shared.keys().filter(|flag| names_a_file(flag) && *flag != "resolv-conf") {
        notes.push(format!(
            "The file of the kubelet's --{flag} stays where it is. Give new nodes one through node_config.files."
        ));
    }
    Ok(shared)
}

/// The fields that stand for one kubelet's flags, apart from the `shared` ones.
pub fn as_fields(flags: &Flags, shared: &Settings) -> Settings {
    let field = |(flag, field, form): (&str, &str, Form)| {
        let text = flags.last(flag).filter(|_| !shared.contains_key(flag))?;
        let items = || flags[flag].iter().flat_map(|text| text.split(',')).filter(|item| !item.is_empty());
        let value = match form {
            Form::Text => json!(text),
            Form::Literal => serde_json::from_str(&text.to_lowercase()).unwrap_or(json!(text)),
            Form::List => items().collect(),
            Form::Map => items().filter_map(|entry| entry.split_once(['=', '<'])).collect(),
        };
        Some((field.to_owned(), value))
    };
    FIELDS.into_iter().filter_map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_that_not_every_node_has_becomes_its_field() {
        let line = "kubelet --max-pods=250 --eviction-hard=memory.available<1Gi,nodefs.available<5% --cluster-dns=a,b --reserved-cpus=0 --pod-max-pids=9";
        let fields = as_fields(&Flags::parse(line.split(' ')), &[("pod-max-pids".to_owned(), json!("9"))].into());
        let eviction = json!({ "memory.available": "1Gi", "nodefs.available": "5%" });
        assert_eq!(
            json!(fields),
            json!({ "maxPods": 250, "evictionHard": eviction, "clusterDNS": ["a", "b"], "reservedSystemCPUs": "0" })
        );
    }
}
