//! The cluster DNS link: from each node, a real query to the address that its kubelet gives pods.

use kprov_host::gates;
use kprov_kit::dns::data::{self, SetKey};
use kprov_kubernetes::kubernetes::client::{Api, node_path};
use kprov_kubernetes::kubernetes::health::ClusterDns;
use kprov_kubernetes::kubernetes::replies::Configz;

use super::addons;
use super::inputs::Input;
use super::prelude::*;

const SERVICE: &str = "Service kube-system/kube-dns";

pub async fn check(subject: &Subject, damage: &Damage, cluster: &Item<Cluster>) -> Checked {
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
    let own = Piece::ClusterDns(id_of(&cluster.id));
    for fault in &mut checked.faults {
        fault.cause.insert_str(0, "cluster DNS is down: ");
        fault.breaks.push(own.clone());
    }
    if checked.faults.is_empty() {
        checked = query_from_nodes(subject, damage, cluster, addon.map_or(&cluster.entry, |addon| &addon.entry)).await;
    }
    if let Some((fault, addon)) = checked.faults.first_mut().zip(addon)
        && !fault.evidence.iter().any(|line| line.contains(" differs in "))
        && fault.input.is_none()
        && let Some(drift) = addons::edits(subject, addon).await
    {
        fault.evidence.insert(0, format!("it is not as kprov applied it: {drift}"));
        fault.fix = "run `kprov apply` to put back what was edited".into();
        fault.breaks.push(own);
        fault.unless.clear();
    }
    checked
}

/// What a query to a cluster's DNS needs, wherever it comes from.
pub async fn footing(subject: &Subject, cluster: &Ref<Cluster>) -> Vec<Piece> {
    let found = promptly(ClusterDns::find(&subject.clients.api(&subject.ctx, cluster))).await;
    let pods = found.into_iter().flat_map(|found| found.pods);
    let hosts = pods.filter_map(|pod| subject.host_of_node(cluster, &pod.node)).map(Piece::OnHost);
    hosts.chain([Piece::ClusterDns, Piece::PodNetwork].map(|piece| piece(cluster.to_string()))).collect()
}

/// What all of a cluster's nodes should be told.
struct Question<'a> {
    api: Api<'a>,
    owner: &'a Entry,
    address: String,
    /// That of the DNS Service.
    service: String,
    /// The addresses of the DNS pods that are ready.
    pods: Vec<String>,
}

async fn query_from_nodes(subject: &Subject, damage: &Damage, cluster: &Item<Cluster>, owner: &Entry) -> Checked {
    let api = subject.api(cluster);
    let id = id_of(&cluster.id);
    let (service, address, endpoints) = match promptly(ClusterDns::find(&api)).await {
        Ok(ClusterDns { address: Some(service), api_address: Some(address), pods, .. }) => (service, address, pods),
        Ok(_) => return Checked::default(),
        Err(why) => {
            let finding = Finding::new(owner, format!("{SERVICE} cannot be read"), "mend what the API's answer names");
            return Checked::of(
                1,
                [finding.seen(why).unless([Piece::SomeServer(id.clone())]).breaks([Piece::ClusterDns(id)])],
            );
        }
    };
    let pods: Vec<_> = endpoints.into_iter().map(|endpoint| endpoint.address).collect();
    if pods.is_empty() {
        let cause = format!("cluster DNS is down: {SERVICE} has no ready endpoint");
        let finding = Finding::new(owner, cause, "check that its selector matches pods that are ready");
        return Checked::of(1, [finding.unless([Piece::OnSomeHost]).breaks([Piece::ClusterDns(id)])]);
    }
    let question = &Question { api, owner, address, service, pods };
    let looks = subject.within(&cluster.id, |gate: &NodeGate| &gate.cluster).into_iter().map(async |node| match damage
        .has(&Piece::OnHost(subject.host_name(&node.host)))
    {
        true => Checked::skipped(),
        false => question.ask_from(subject, node).await,
    });
    let mut checked: Checked = together(looks).await.into_iter().collect();
    if !checked.faults.is_empty() {
        // A node that cannot reach the DNS pods says nothing of the pods on it.
        let mut needs = footing(subject, &Ref::new(&*id)).await;
        needs.retain(|piece| !matches!(piece, Piece::OnHost(_)) || damage.has(piece));
        for fault in &mut checked.faults {
            fault
                .unless
                .extend(needs.iter().filter(|it| fault.input.is_none() || matches!(it, Piece::ClusterDns(_))).cloned());
        }
    }
    checked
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
            Finding::new(self.owner, cause, fix).breaks([Piece::ClusterDns(node.cluster.to_string())])
        } else if failures.is_empty() && *server != self.service {
            let cause = format!("the kubelet of {name} gives pods the DNS server {server}, which does not answer");
            let input = Input::of(&node.entry.address, Some("kubelet_config.clusterDNS".into()), "service");
            let finding = Finding::new(node, cause, "").seen(format!("{SERVICE} is at {}", self.service));
            finding.caused_by(&input).breaks([Piece::ClusterDns(node.cluster.to_string())])
        } else if failures.is_empty() {
            let cause = format!("cluster DNS's pods answer {name}, but their Service address {server} does not");
            let restart = format!("kprov ssh {} -- sudo systemctl restart kube-proxy", host.name());
            let fix = match node.units.iter().any(|unit| unit == "kube-proxy.service") {
                true => format!("check the Service's ports and the firewall; if rules were flushed, run `{restart}`"),
                false => "check the Service's ports, the firewall, and the program that serves Services there".into(),
            };
            Finding::new(node, cause, fix)
        } else {
            let fix = "check the pod network's routes, and any firewall between the nodes";
            Finding::new(node, format!("cluster DNS's pods cannot be reached from {name}"), fix)
        };
        finding.evidence.extend([through_service].into_iter().chain(failures).map(|failure| failure.why));
        Checked::of(1, [finding.on_host(host.name())])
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
