//! The names by which clients reach the API servers and etcd.

use kprov_kit::tls::AltNames;

use super::keys::Authority;
use super::machine::refusal;
use super::node::{Node, running};
use crate::prelude::*;

/// The names in a program's certificates, apart from those that each node has anyway.
pub async fn served(nodes: &[Node], name: &str, flag: &str, authority: &Authority) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for (node, program) in running(nodes, name) {
        let (machine, path) = (&node.machine, program.path(flag).unwrap_or_default());
        let certificate = x509::certificate(&machine.peek(&path).await?.unwrap_or_default());
        let certificate = certificate.with_context(|| format!("cannot read {name}'s --{flag} on {machine}"))?;
        if !x509::has_signed(&authority.own, &certificate) {
            let problem = format!(
                "{path} on {machine} is not signed by the cluster's CA, so its clients would not trust kprov's"
            );
            bail!(refusal(
                problem,
                "serve a certificate of the cluster's CA first; an API server can keep another with --tls-sni-cert-key"
            ));
        }
        let AltNames { dns, ips, .. } = AltNames::in_certificate(&certificate);
        names.extend(dns.into_iter().chain(ips));
    }
    let own = running(nodes, name)
        .into_iter()
        .flat_map(|(node, _)| [Some(&*node.key), Some(&*node.address), node.name(), node.fqdn()])
        .flatten();
    let own: HashSet<_> = own.chain(["127.0.0.1"]).collect();
    Ok(names.into_iter().filter(|name| !own.contains(&**name)).collect())
}
