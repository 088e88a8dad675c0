//! Which flags of etcd and the control plane go into `extra_flags`.

use serde_json::{Map, Value as Json, json};

use super::files::Files;
use super::keys::ENCRYPTION_FLAG;
use super::machine::refusal;
use super::node::Node;
use super::program::{Flags, Program};
use crate::prelude::*;

/// What kprov gives a program anyway.
struct Rules {
    /// Flags whose values are kprov's to choose, or come from an input of their own. One that ends in `-` is a prefix.
    own: &'static str,
    /// kprov's values, which need not be written.
    defaults: &'static [(&'static str, &'static str)],
}

fn rules(program: &str) -> Rules {
    match program {
        "etcd" => Rules {
            own: "name data-dir advertise-client-urls initial-advertise-peer-urls initial-cluster initial-cluster- discovery discovery- proxy \
                  listen-client-urls listen-peer-urls cert-file key-file trusted-ca-file client-cert-auth force-new-cluster \
                  peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-auth",
            defaults: &[("listen-metrics-urls", "http://127.0.0.1:2381"), ("snapshot-count", "10000")],
        },
        "kube-apiserver" => Rules {
            own: "advertise-address bind-address secure-port client-ca-file tls-cert-file tls-private-key-file \
                  etcd-cafile etcd-certfile etcd-keyfile etcd-servers kubelet-client- kubelet-preferred-address-types \
                  proxy-client- requestheader-client-ca-file service-account-key-file service-account-signing-key-file \
                  service-cluster-ip-range encryption-provider-config encryption-provider-config-",
            defaults: &[
                ("allow-privileged", "true"),
                ("authorization-mode", "Node,RBAC"),
                ("enable-admission-plugins", "NodeRestriction"),
                ("kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"),
                ("profiling", "false"),
                ("requestheader-allowed-names", "front-proxy-client"),
                ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
                ("requestheader-group-headers", "X-Remote-Group"),
                ("requestheader-username-headers", "X-Remote-User"),
            ],
        },
        _ => Rules {
            own: "kubeconfig authentication-kubeconfig authorization-kubeconfig client-ca-file requestheader-client-ca-file \
                  cluster-name cluster-signing-cert-file cluster-signing-key-file root-ca-file service-account-private-key-file \
                  service-cluster-ip-range cluster-cidr node-cidr-mask-size node-cidr-mask-size-",
            defaults: &[
                ("allocate-node-cidrs", "true"),
                ("bind-address", "127.0.0.1"),
                ("leader-elect", "true"),
                ("profiling", "false"),
                ("use-service-account-credentials", "true"),
            ],
        },
    }
}

/// These say what the cluster is, so one node's cannot stand for all.
const IDENTIFYING: [&str; 8] = [
    "api-audiences",
    "cluster-cidr",
    "etcd-prefix",
    "etcd-servers-overrides",
    "secure-port",
    "service-account-issuer",
    "service-cluster-ip-range",
    "node-cidr-mask-size",
];

pub fn is_listed(list: &str, flag: &str) -> bool {
    list.split_whitespace().any(|own| own == flag || (own.ends_with('-') && flag.starts_with(own)))
}

/// As the module's `flag_files` has it.
pub fn names_a_file(flag: &str) -> bool {
    ["file", "conf", "config", "certificate", "authority", "key"].iter().any(|end| flag.ends_with(end))
        && !["log-file", "lock-file"].contains(&flag)
}

/// One value, or a list of several.
pub fn written(values: &[String]) -> Json {
    values.iter().exactly_one().map_or_else(|_| json!(values), |value| json!(value))
}

/// `nodes` run the program, and the first one's flags stand for all.
pub async fn carry(
    name: &str,
    nodes: &[(&Node, &Program)],
    files: &mut Files,
    notes: &mut Vec<String>,
) -> Result<Map<String, Json>> {
    let (Rules { own, defaults }, (node, program)) = (rules(name), nodes[0]);
    let flags = for_any_node(node, program);
    for (other, theirs) in &nodes[1..] {
        let theirs = for_any_node(other, theirs);
        for flag in flags.keys().chain(theirs.keys()).unique().filter(|flag| flags.get(*flag) != theirs.get(*flag)) {
            let problem = format!("{name} has another --{flag} on {} than on {}", other.key, node.key);
            ensure!(!IDENTIFYING.contains(&&**flag), refusal(problem, "give every controller the same first"));
            notes.extend((!is_listed(own, flag)).then(|| format!("{problem}. All get that of {}.", node.key)));
        }
    }
    for (node, program) in nodes {
        notes.extend(program.extras.iter().map(|extra| format!("{name} on {} loses {extra} of its pod.", node.key)));
    }

    let mut carried = Map::new();
    for (flag, values) in flags.iter().filter(|(flag, _)| !is_listed(own, flag)) {
        if program.flags.get(flag) != Some(values) {
            notes.push(format!(
                "{name}'s --{flag} has the node's own address. It gets 0.0.0.0, which suits every node."
            ));
        }
        let mut moved = Vec::new();
        for value in values {
            moved.push(match value {
                value if !value.starts_with('/') || flag == "etcd-prefix" || flag == "etcd-servers-overrides" => {
                    value.clone()
                }
                value if names_a_file(flag) && name != "etcd" => carry_paths(files, node, program, value).await?,
                value => program.on_host(value),
            });
        }
        if name == "etcd" && names_a_file(flag) {
            notes.push(format!(
                "The file of etcd's --{flag} stays where it is. Give new members one through node_config.files."
            ));
        }
        if !defaults.iter().any(|(known, value)| known == flag && moved.iter().all(|it| it.eq_ignore_ascii_case(value)))
        {
            carried.insert(flag.clone(), written(&moved));
        }
    }
    for (flag, value) in stand_ins(name, &flags) {
        carried.insert(flag.to_owned(), value);
    }
    Ok(carried)
}

/// A value has several paths with commas between, and after them a colon and more.
async fn carry_paths(files: &mut Files, node: &Node, program: &Program, value: &str) -> Result<String> {
    let (paths, rest) = value.split_at(value.find(':').unwrap_or(value.len()));
    let mut moved = Vec::new();
    for path in paths.split(',') {
        moved.push(files.carry(&node.machine, program, path).await?);
    }
    Ok(moved.join(",") + rest)
}

/// An API server whose keys are in a KMS keeps its own file.
pub async fn carry_encryption(files: &mut Files, node: &Node, server: &Program) -> Result<(String, Json)> {
    let path = files.carry(&node.machine, server, server.flags.last(ENCRYPTION_FLAG).unwrap_or_default()).await?;
    Ok((ENCRYPTION_FLAG.to_owned(), path.into()))
}

/// What keeps the program's own default, where a flag is not given and kprov's differs in a way that workloads notice.
fn stand_ins(program: &str, flags: &Flags) -> Vec<(&'static str, Json)> {
    let all = match program {
        "kube-apiserver" => vec![
            ("service-account-extend-token-expiration", json!("true")),
            ("kubelet-certificate-authority", Json::Null),
            ("allow-privileged", json!("false")),
            (
                "authorization-mode",
                if flags.contains_key("authorization-config") { Json::Null } else { json!("AlwaysAllow") },
            ),
        ],
        "kube-controller-manager" => vec![("allocate-node-cidrs", json!("false")), ("cluster-cidr", Json::Null)],
        _ => Vec::new(),
    };
    all.into_iter().filter(|(flag, _)| !flags.contains_key(*flag)).collect()
}

/// Its flags, listening everywhere in place of on the node's own address.
fn for_any_node(node: &Node, program: &Program) -> Flags {
    let mut flags = program.flags.clone();
    if flags.last("bind-address") == Some(&node.address) {
        flags.0.insert("bind-address".into(), vec!["0.0.0.0".into()]);
    }
    let own = format!("//{}:", node.address);
    if let Some(url) =
        program.flags.last("listen-metrics-urls").and_then(|urls| urls.split(',').find(|url| url.contains(&own)))
    {
        flags.0.insert("listen-metrics-urls".into(), vec![url.replace(&own, "//0.0.0.0:")]);
    }
    flags
}
