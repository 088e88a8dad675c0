//! The cluster DNS link: from each node, a real query to the address that its kubelet gives pods.

use kprov_host::gates;
use kprov_kit::dns::data::{self, SetKey};
use kprov_kubernetes::kubernetes::Kubernetes;
use kprov_kubernetes::kubernetes::client::{Api, node_path};
use kprov_kubernetes::kubernetes::health::ClusterDns;
use kprov_kubernetes::kubernetes::replies::Configz;

use super::addons;
use super::prelude::*;

const SERVICE: &str = "Service kube-system/kube-dns";

pub async fn check(subject: &Subject, cluster: &Item<Cluster>) -> Checked {
    let sets = subject.within(&cluster.id, |set: &Manifests| &set.cluster);
    let addon = sets.into_iter().find(|set| set.view().texts(Manifests::OBJECTS).any(|object| object == SERVICE));
    // It isn't waited for where the pod network is left to someone else.
    if addon.is_some_and(|addon| !addon.wait) {
        return Checked::default();
    }
    let mut checked = Checked::default();
    if let Some(addon) = addon {
        checked.faults = addons::check_one(subject, addon).await.faults;
    }
    checked.faults.iter_mut().for_each(|fault| fault.cause.insert_str(0, "cluster DNS is down: "));
    if checked.faults.is_empty() {
        checked = query_from_nodes(subject, cluster, addon.map_or(&cluster.entry, |addon| &addon.entry)).await;
    }
    if let Some(fault) = checked.faults.first_mut()
        && let Some((_, Ok(Observed::Failing(_, drift)))) =
            subject.read(Arc::new(Kubernetes::new(subject.pool.clone())), addon).await.pop()
        && drift.contains(" differs in ")
    {
        fault.evidence.insert(0, format!("it is not as kprov applied it: {drift}"));
        fault.fix = "run `kprov apply` to put back what was edited".into();
    }
    checked
}

/// What all of a cluster's nodes should be told.
struct Question<'a> {
    api: Api<'a>,
    owner: &'a Entry,
    address: String,
    /// The addresses of the DNS pods that are ready.
    pods: Vec<String>,
}

async fn query_from_nodes(subject: &Subject, cluster: &Item<Cluster>, owner: &Entry) -> Checked {
    let api = subject.api(cluster);
    let (address, endpoints) = match promptly(ClusterDns::find(&api)).await {
        Ok(ClusterDns { address: Some(_), api_address: Some(address), pods }) => (address, pods),
        Ok(_) => return Checked::default(),
        Err(why) => {
            let finding = Finding::new(owner, format!("{SERVICE} cannot be read"), "mend what the API's answer names");
            return Checked::of(1, [finding.seen(why)]);
        }
    };
    let pods: Vec<_> = endpoints.into_iter().map(|endpoint| endpoint.address).collect();
    if pods.is_empty() {
        let cause = format!("cluster DNS is down: {SERVICE} has no ready endpoint");
        return Checked::of(1, [Finding::new(owner, cause, "check that its selector matches pods that are ready")]);
    }
    let question = &Question { api, owner, address, pods };
    let nodes = subject.within(&cluster.id, |gate: &NodeGate| &gate.cluster);
    together(nodes.into_iter().map(|node| question.ask_from(subject, node))).await.into_iter().collect()
}

impl Question<'_> {
    async fn ask_from(&self, subject: &Subject, node: &Item<NodeGate>) -> Checked {
        let (name, path) = (&node.name, node_path(&node.name) + "/proxy/configz");
        let settings = async { Ok((subject.host(&node.host)?, self.api.get::<Configz>(&path).await?)) };
        let (host, settings) = match promptly(settings).await {
            Ok((host, settings)) => (host, settings.unwrap_or_default().kubeletconfig),
            Err(why) => {
                let cause =
                    format!("the API cannot reach the kubelet of {name}, so cluster DNS was not tried from there");
                let fix = "allow TCP port 10250 from the controllers; `kubectl logs` and `exec` need it too";
                return Checked::warning(Finding::new(node, cause, fix).seen(why));
            }
        };
        let whole = data::name(&format!("kubernetes.default.svc.{}", settings.cluster_domain));
        let (Some(server), Ok(whole)) = (settings.cluster_dns.first().filter(|it| !it.is_empty()), whole) else {
            let cause = format!("the kubelet of {name} names no cluster DNS server or domain");
            let fix = "set clusterDNS and clusterDomain in its configuration";
            return Checked::warning(Finding::new(node, cause, fix));
        };
        let key = SetKey { name: whole, kind: if self.address.contains(':') { "AAAA" } else { "A" }.into() };
        let Err(through_service) = self.ask(&host, server, &key).await else { return Checked::of(1, []) };

        let direct = together(self.pods.iter().map(|pod| self.ask(&host, pod, &key))).await;
        let failures: Vec<_> = direct.into_iter().filter_map(Result::err).collect();
        let mut finding = if through_service.answered || failures.iter().any(|failure| failure.answered) {
            let cause = format!("cluster DNS gives {name} the wrong answer for {}", key.name.trim_end_matches('.'));
            let fix = "check the DNS server's configuration, such as the ConfigMap coredns, and its log";
            Finding::new(self.owner, cause, fix)
        } else if failures.is_empty() {
            let cause = format!("cluster DNS's pods answer {name}, but their Service address {server} does not");
            let restart = format!("kprov ssh {} -- sudo systemctl restart kube-proxy", host.name());
            let fix = format!("check the Service's ports and the firewall; if rules were flushed, run `{restart}`");
            Finding::new(node, cause, fix)
        } else {
            let fix = "check the pod network's routes, and any firewall between the nodes";
            Finding::new(node, format!("cluster DNS's pods cannot be reached from {name}"), fix)
        };
        finding.evidence.extend([through_service].into_iter().chain(failures).map(|failure| failure.why));
        Checked::of(1, [finding])
    }

    async fn ask(&self, host: &Host, server: &str, key: &SetKey) -> Result<(), Failure> {
        match promptly(gates::resolve(host, Some(server), key)).await {
            Ok(found) if found.contains(&self.address) => Ok(()),
            Ok(found) => {
                let given = if found.is_empty() { "no address".to_owned() } else { found.iter().join(", ") };
                let why = format!("{server} gives {given}, and should give {}", self.address);
                Err(Failure { why, answered: true })
            }
            Err(why) => Err(Failure { answered: why.contains(" says: "), why }),
        }
    }
}

struct Failure {
    why: String,
    /// The server was reached.
    answered: bool,
}
