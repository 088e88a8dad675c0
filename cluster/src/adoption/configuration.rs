//! The `kprov/hosts` configuration that describes what was found.

use kprov_lang::quote;
use serde_json::{Value as Json, json};

use super::access::Access;
use super::api::API_PORT;
use super::found::Found;
use super::hcl::{self, entry, lines, object, value};
use super::marks::Marks;
use super::node::Node;
use crate::prelude::*;

/// Where the files that may hold keys go, which git must not see.
pub const SECRETS: &str = "secrets";

/// The flags that a reader would wonder at.
const REMARKS: [(&str, &str); 2] = [
    (
        "kubelet-certificate-authority",
        "kubeadm's kubelets sign their own certificates. Remove this after the takeover, to verify kprov's.",
    ),
    (
        "service-account-extend-token-expiration",
        "Remove this once no workload holds on to a token for more than an hour.",
    ),
];

/// `main.tf` and the files that it reads, by their paths.
pub fn write(found: &Found, access: &Access, name: &str) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    let mut read = |path: String, text: &str| {
        let expression = format!("file({})", quote(&path));
        files.insert(path, text.to_owned());
        expression
    };
    let api_files = found.files.all.iter().map(|(name, file)| match file.is_secret {
        true => entry(name, &format!("sensitive({})", read(format!("{SECRETS}/{name}"), &file.text))),
        false => entry(name, &read(format!("files/{name}"), &file.text)),
    });
    let api_files = api_files.collect_vec();
    let pools = found.kubelets.pools.iter().map(|(name, pool)| {
        let own = pool.files.iter().map(|(path, file)| {
            // The module takes one for a secret unless its mode lets everyone read it.
            let content = read(format!("{SECRETS}/{name}{path}"), &file.text);
            entry(path, &object([entry("content", &content), entry("mode", &quote(&file.mode))]))
        });
        let own = own.collect_vec();
        let entries = given([
            ("kubernetes_version", json!(pool.version.map(|version| version.to_string()))),
            ("kubelet_config", json!(pool.settings)),
        ]);
        let node_config = (!own.is_empty()).then(|| entry("node_config", &lines([entry("files", &lines(own))])));
        entry(name, &lines(entries.into_iter().chain(node_config)))
    });
    let pools = pools.collect_vec();

    let (endpoint, ranges, kubelets) = (&found.endpoint, &found.ranges, &found.kubelets);
    let block =
        |name: &str, entries: Vec<String>| Vec::from_iter((!entries.is_empty()).then(|| entry(name, &lines(entries))));
    let sections = [
        given([
            ("source", json!("kprov/hosts")),
            ("name", json!(name)),
            ("kubernetes_version", json!(found.versions.kubernetes.to_string())),
            ("api_name", json!(endpoint.host)),
            ("api_port", json!(Some(endpoint.port).filter(|port| *port != API_PORT))),
            ("api_proxy_port", json!(endpoint.proxy_port)),
            ("api_extra_names", json!(found.api_names)),
            ("waive", json!(found.waivers())),
        ]),
        block(
            "nodes",
            found
                .nodes
                .iter()
                .sorted_by_key(|node| (!node.is_controller(), &node.key))
                .map(|it| node(found, access, it))
                .collect(),
        ),
        block("pools", pools),
        vec![entry("ssh", &ssh(access))],
        given([
            ("pod_cidr", json!(ranges.pods.map(|range| range.to_string()))),
            ("node_prefix_length", json!(Some(ranges.node_prefix_length).filter(|length| *length != 24))),
            ("service_cidr", json!(ranges.services.to_string())),
            ("cluster_domain", json!(Some(&kubelets.cluster_domain).filter(|domain| *domain != "cluster.local"))),
        ]),
        remarked(
            "The cluster keeps its own pod network, kube-proxy, DNS and containerd.",
            given([
                ("pod_network", json!("none")),
                ("kube_proxy", json!(false)),
                ("container_runtime", json!("system")),
                ("cni_plugins", json!("system")),
            ]),
        ),
        remarked(
            "Remove this after the takeover, and etcd follows kubernetes_version.",
            given([("versions", json!({ "etcd": found.versions.etcd.to_string() }))]),
        ),
        block(
            "extra_flags",
            found.flags.iter().flat_map(|(program, all)| block(program, all.iter().map(flag).collect())).collect(),
        ),
        block("api_server_files", api_files),
        given([("kubelet_config", json!(kubelets.settings))]),
    ];
    let body = sections.iter().filter(|section| !section.is_empty()).map(|section| section.join("\n")).join("\n\n");
    let text = format!(
        "# The cluster's keys are in the state. The first `kprov apply` takes its nodes over from kubeadm.\n\
         module \"cluster\" {{\n{body}\n}}\n\n\
         output \"kubeconfig\" {{\nvalue = module.cluster.kubeconfig\nsensitive = true\n}}\n"
    );
    files.insert("main.tf".to_owned(), kprov_lang::format("main.tf", text.as_bytes())?);
    Ok(files)
}

/// The entries that say something.
fn given<const N: usize>(entries: [(&str, Json); N]) -> Vec<String> {
    let says_something = |json: &Json| !json.is_null() && *json != json!([]) && *json != json!({});
    entries.iter().filter(|(_, json)| says_something(json)).map(|(name, json)| entry(name, &value(json))).collect()
}

fn remarked(remark: &str, entries: Vec<String>) -> Vec<String> {
    [vec![format!("# {remark}")], entries].concat()
}

fn flag((name, json): (&String, &Json)) -> String {
    let remark = REMARKS.iter().find(|(flag, _)| flag == name && (json.is_null() || json == "true"));
    format!("{}{}", remark.map(|(_, text)| format!("# {text}\n")).unwrap_or_default(), entry(name, &value(json)))
}

fn node(found: &Found, access: &Access, node: &Node) -> String {
    let (Marks { roles, labels, taints }, login) = (Marks::of(node), &node.machine.contact.object);
    let entries = given([
        ("roles", json!(roles)),
        ("address", json!(node.address)),
        ("node_name", json!(node.name().filter(|name| *name != node.key))),
        ("fqdn", json!(node.fqdn())),
        (
            "arch",
            json!(match node.machine.fact("arch") {
                "x86_64" => None,
                "aarch64" => Some("arm64"),
                other => Some(other),
            }),
        ),
        ("pool", json!(found.kubelets.pool_of.get(&node.key))),
        ("ssh_address", json!(Some(login.address()).filter(|address| *address != node.address))),
        ("ssh_port", json!(Some(login.port).filter(|port| *port != access.port()))),
        ("ssh_user", json!(Some(&login.user).filter(|user| *user != access.user()))),
        ("labels", json!(labels)),
        ("taints", json!(taints)),
    ]);
    format!("{} = {}", hcl::key(&node.key), object(entries))
}

fn ssh(access: &Access) -> String {
    let bastion = access.bastion.iter().map(|it| {
        entry(
            "bastion",
            &object(given([("address", json!(it.host)), ("port", json!(it.port)), ("user", json!(it.user))])),
        )
    });
    let key = access.key.iter().map(|key| entry("private_key", &format!("file({})", key.path)));
    object(
        given([("user", json!(access.user())), ("port", json!(access.controller.port))])
            .into_iter()
            .chain(key)
            .chain(bastion),
    )
}
