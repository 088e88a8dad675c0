//! The whole cluster as it was read, from which its configuration and its state are written.

use kprov_kubernetes::kubernetes::health::ClusterDns;
use openssl::pkey::{PKey, Private};
use serde_json::{Map, Value as Json, json};

use super::access::Access;
use super::api::Api;
use super::census::Census;
use super::files::{self, Files};
use super::keys::{self, Authority, Encryption};
use super::kubelets::{self, Kubelets};
use super::machine::{CONTROL_PLANE, Machine, refusal};
use super::node::{Node, keys_for, running};
use super::ranges::Ranges;
use super::versions::{self, Versions};
use super::{endpoint, flags, members, names};
use crate::prelude::*;

const SERVER: &str = "kube-apiserver";

pub struct Found {
    /// The controller that was named comes first.
    pub nodes: Vec<Node>,
    pub versions: Versions,
    pub endpoint: endpoint::Endpoint,
    pub ranges: Ranges,
    pub authorities: [(&'static str, Authority); 3],
    pub service_account: PKey<Private>,
    pub encryption: Encryption,
    /// `extra_flags`
    pub flags: BTreeMap<&'static str, Map<String, Json>>,
    pub files: Files,
    pub kubelets: Kubelets,
    /// The names in the API servers' and etcd's certificates that kprov's would lack.
    pub api_names: Vec<String>,
    pub etcd_names: Vec<String>,
    /// kube-proxy and CoreDNS, as `KIND/NAME`.
    pub workloads: Vec<&'static str>,
    pub has_dns: bool,
    /// What is not carried over as it was.
    pub notes: Vec<String>,
}

/// Each host's copy of a CA's certificate, by the programs and flags that name one.
fn copies<'a>(nodes: &'a [Node], flags: &[(&str, &str)]) -> Result<Vec<keys::Copy<'a>>> {
    let all = flags.iter().flat_map(|(name, flag)| running(nodes, name).into_iter().map(move |it| (name, flag, it)));
    all.map(|(name, flag, (node, program))| {
        let path = program.path(flag).with_context(|| format!("{name} on {} has no --{flag}", node.key))?;
        Ok((&node.machine, path))
    })
    .collect()
}

pub async fn read(access: &Access) -> Result<Found> {
    let census = Census::new(access)?;
    let (first, server) = census.first().await?;
    let ca =
        server.path("client-ca-file").with_context(|| format!("the API server on {first} has no --client-ca-file"))?;
    let api = &Api::on(&first, &Authority::find("kubernetes", &[(&first, ca)]).await?)?;
    versions::of_server(api).await?;

    let mut nodes = census.nodes(&first, api).await?;
    members::add(&census, &first, &server, &mut nodes).await?;
    census.check_logins(&nodes)?;
    nodes.sort_by_key(|node| (!first.has_address(&node.address), !node.is_controller(), node.object.is_none()));
    ensure!(
        nodes.first().is_some_and(Node::is_controller),
        refusal(format!("{first} is not among its cluster's nodes"), "name another controller")
    );
    let names = nodes.iter().map(|node| node.name().unwrap_or(node.machine.fact("hostname"))).collect_vec();
    let keys = keys_for(&names);
    nodes.iter_mut().zip(keys).for_each(|(node, key)| node.key = key);

    let etcd_cas = [(SERVER, "etcd-cafile"), ("etcd", "trusted-ca-file"), ("etcd", "peer-trusted-ca-file")];
    let authorities = [
        ("kubernetes", Authority::find("kubernetes", &copies(&nodes, &[(SERVER, "client-ca-file")])?).await?),
        ("etcd", Authority::find("etcd", &copies(&nodes, &etcd_cas)?).await?),
        (
            "front-proxy",
            Authority::find("front-proxy", &copies(&nodes, &[(SERVER, "requestheader-client-ca-file")])?).await?,
        ),
    ];
    let mut notes = Vec::new();
    let versions = Versions::find(&nodes, &authorities[0].1, &mut notes).await?;
    let servers: Vec<(&Machine, _)> =
        running(&nodes, SERVER).into_iter().map(|(node, it)| (&node.machine, it)).collect();
    let (service_account, other_keys) = keys::service_account(&servers).await?;
    let encryption = Encryption::find(&servers).await?;
    let ranges = Ranges::of(&nodes[0])?;

    let (mut files, mut all_flags) = (Files::default(), BTreeMap::new());
    let kubelets = kubelets::carry(&nodes, versions.kubernetes, &ranges.usual_dns(), &mut notes).await?;
    for name in CONTROL_PLANE.into_iter().chain(["etcd"]) {
        all_flags.insert(name, flags::carry(name, &running(&nodes, name), &mut files, &mut notes).await?);
    }
    all_flags.insert("kubelet", kubelets.flags.clone().into_iter().collect());
    let of_server = all_flags.entry(SERVER).or_default();
    let usual_issuer = kubelets.usual_issuer();
    of_server.retain(|flag, value| flag != "service-account-issuer" || *value != usual_issuer);
    if !other_keys.is_empty() {
        of_server.insert("service-account-key-file".into(), json!(files.add("service-account-keys.pem", other_keys)));
    }
    if encryption.inherited.is_none() {
        of_server.extend([flags::carry_encryption(&mut files, &nodes[0], servers[0].1).await?]);
    }
    files::compare(&nodes, &files, &mut notes).await?;

    let endpoint = endpoint::find(api, &nodes, &mut notes).await?;
    let service_address = ranges.api_address();
    let mut api_names = names::served(&nodes, SERVER, "tls-cert-file", &authorities[0].1).await?;
    let usual = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        &usual_issuer["https://".len()..],
        &service_address,
        &endpoint.host,
    ];
    api_names.retain(|name| !usual.contains(&&**name));
    let etcd_names = names::served(&nodes, "etcd", "cert-file", &authorities[1].1).await?;

    let (mut workloads, mut has_dns) = (Vec::new(), false);
    for (name, path) in
        [("DaemonSet/kube-proxy", "daemonsets/kube-proxy"), ("Deployment/coredns", "deployments/coredns")]
    {
        workloads.extend(
            (!api.get(&format!("/apis/apps/v1/namespaces/kube-system/{path}")).await?.is_null()).then_some(name),
        );
    }
    for name in ClusterDns::NAMES {
        has_dns |= !api.get(&format!("/api/v1/namespaces/kube-system/services/{name}")).await?.is_null();
    }
    Ok(Found {
        nodes,
        versions,
        endpoint,
        ranges,
        authorities,
        service_account,
        encryption,
        flags: all_flags,
        files,
        kubelets,
        api_names,
        etcd_names,
        workloads,
        has_dns,
        notes,
    })
}

impl Found {
    /// The codes of the checks that a new cluster like this would fail.
    pub fn waivers(&self) -> Vec<&'static str> {
        let bare = (!self.endpoint.host.contains('.')).then_some("bare-name");
        self.ranges.waivers(&self.nodes).into_iter().chain(bare).collect()
    }
}
