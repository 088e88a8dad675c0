//! The state of a cluster that runs and has yet to be taken over: its keys, its hosts, its members and its gates.
//!
//! Each object has the address that `kprov/hosts` gives it, so the first plan updates it and replaces nothing.

use kprov_core::tls::PrivateKey;
use kprov_host::gates::GateTcp;
use kprov_host::host::takeover::{HostHandover, HostTakeover};
use kprov_kit::tls::pem;
use kprov_kubernetes::etcd::{Member, Membership, Snapshot};
use kprov_kubernetes::kubernetes::EncryptionKeys;
use kprov_state::Unit;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use serde_json::{Value as Json, json};

use super::found::Found;
use super::keys::{Authority, key_pem};
use super::machine::CONTROL_PLANE;
use super::marks::{CONTROLLER_TAINT, Marks};
use super::node::Node;
use super::program::Runner;
use crate::prelude::*;

const PLATFORM: &str = "module.cluster";
const KUBERNETES: &str = "module.cluster.module.kubernetes";
/// What runs a static pod.
const KUBELET: &str = "kubelet.service";

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

struct Seed<'a> {
    found: &'a Found,
    name: &'a str,
    etcd: String,
    kubernetes: String,
    state: State,
}

pub fn state(found: &Found, name: &str) -> Result<State> {
    let mut seed = Seed { found, name, etcd: new_id(), kubernetes: new_id(), state: State::default() };
    seed.keys()?;
    seed.clusters()?;
    found.nodes.iter().try_for_each(|node| seed.node(node))?;
    let record = Value::from_json(&seed.record());
    let attributes = Value::object([
        ("input", record.clone()),
        ("output", record),
        ("id", new_id().into()),
        ("triggers_replace", Value::null()),
    ]);
    seed.store(&format!("{KUBERNETES}.terraform_data.adoption[0]"), Object::new("terraform".into(), attributes))?;
    kprov_planner::mark_secrets(&mut seed.state, &crate::registry());
    Ok(seed.state)
}

/// An object of the type, with its defaults for what is not given.
fn object<R: Typed>(attributes: &Json) -> Result<Object> {
    let provider = R::TYPE_NAME.split('_').next().unwrap_or_default();
    Ok(Object::new(provider.into(), R::read(&Value::from_json(attributes))?.to_value()))
}

impl Seed<'_> {
    fn store(&mut self, address: &str, object: Object) -> Result<()> {
        let address: Address = address.parse().map_err(|_| anyhow!("{address} is no address"))?;
        self.state.objects.insert(address.into(), Arc::new(object));
        Ok(())
    }

    fn put<R: Typed>(&mut self, name: &str, attributes: Json) -> Result<()> {
        self.store(&format!("{KUBERNETES}.{}.{name}", R::TYPE_NAME), object::<R>(&attributes)?)
    }

    fn unit(&self, node: &Node) -> Arc<Unit> {
        let (group, order) = match self.found.kubelets.pool_of.get(&node.key) {
            _ if node.member.is_some() => ("etcd".to_owned(), 0),
            _ if node.is_controller() => ("controllers".to_owned(), 1),
            pool => (pool.map_or("workers".to_owned(), |pool| format!("pool {pool}")), 2),
        };
        Arc::new(Unit {
            cluster: self.name.into(),
            name: node.key.as_str().into(),
            group: group.into(),
            order,
            max_unavailable: 1,
        })
    }

    /// A node's instance of `TYPE.NAME`.
    fn put_on<R: Typed>(&mut self, name: &str, node: &Node, provides: Option<Fact>, attributes: Json) -> Result<()> {
        let (provides, unit) = (provides.iter().map(|fact| fact.phrase().clone()).collect(), Some(self.unit(node)));
        let address = format!("{KUBERNETES}.{}.{name}[{:?}]", R::TYPE_NAME, node.key);
        self.store(&address, Object { provides, unit, ..object::<R>(&attributes)? })
    }

    fn keys(&mut self) -> Result<()> {
        for (name, Authority { own, issuers, key }) in &self.found.authorities {
            let instance = format!("ca[{name:?}]");
            let ends = [own.not_before(), own.not_after()].map(x509::timestamp);
            let (start, end) =
                ends[0].zip(ends[1]).with_context(|| format!("the dates of the {name} CA are damaged"))?;
            let chain = x509::to_pem([own].into_iter().chain(issuers))?;
            let common_name = own
                .subject_name()
                .entries_by_nid(Nid::COMMONNAME)
                .next()
                .and_then(|entry| entry.data().to_string().ok());
            let common_name = common_name.unwrap_or((*name).to_owned());
            let certificate = json!({
                "private_key_pem": key_pem(key)?, "key_algorithm": x509::algorithm(key)?, "subject": [{ "common_name": common_name }], "cert_pem": chain,
                "is_ca_certificate": true, "set_subject_key_id": true, "allowed_uses": ["cert_signing", "crl_signing", "digital_signature"],
                "validity_period_hours": end.duration_since(start).as_hours(), "validity_start_time": start.to_string(),
                "validity_end_time": end.to_string(), "ready_for_renewal": false,
                "id": own.serial_number().to_bn()?.to_dec_str()?.to_string(),
            });
            self.put::<SelfSignedCert>(&instance, certificate)?;
            let issuers: Vec<_> = issuers.iter().map(|issuer| x509::to_pem([issuer])).try_collect()?;
            self.signer(&instance, name, key, [&chain, &x509::to_pem([own])?], issuers)?;
        }
        let key = &self.found.service_account;
        let public = pem::encode("PUBLIC KEY", &key.public_key_to_der()?);
        self.signer("service_account", "service-account", key, [&public, &public], Vec::new())?;

        let Some(inherited) = &self.found.encryption.inherited else { return Ok(()) };
        let adopted = EncryptionKeys::ADOPTED;
        let keys = json!({
            "cluster": self.name, "file": "/etc/kubernetes/encryption.yaml", "current": adopted, "loaded": [adopted],
            "outgoing": [], "keys": { adopted: inherited.to_string() },
        });
        self.put::<EncryptionKeys>("this", keys)
    }

    /// A key, and the signer that stands for it. `given` is what vouches for it, with any issuers, and `own` without.
    fn signer(
        &mut self,
        instance: &str,
        name: &str,
        key: &PKey<Private>,
        [given, own]: [&str; 2],
        issuers: Vec<String>,
    ) -> Result<()> {
        let (private, public, algorithm) = (key_pem(key)?, key.public_key_to_der()?, x509::algorithm(key)?);
        let attributes = json!({
            "algorithm": algorithm, "rsa_bits": (algorithm == "RSA").then(|| key.bits()),
            "ecdsa_curve": (algorithm == "ECDSA").then(|| format!("P{}", key.bits())),
            "private_key_pem": private, "private_key_pem_pkcs8": private, "public_key_pem": pem::encode("PUBLIC KEY", &public),
            "id": new_id(),
        });
        self.put::<PrivateKey>(instance, attributes)?;
        let signer = json!({
            "name": name, "public_pem": given, "private_key_pem": private, "stage": "stable", "signing_public_pem": own,
            "signing_private_key_pem": private, "trusted_pems": [own], "issuer_pems": issuers, "id": new_id(),
        });
        self.put::<Signer>(instance, signer)
    }

    fn peer_urls(&self) -> BTreeMap<&str, String> {
        let members = self.found.nodes.iter().filter_map(|node| Some((&*node.key, node.member.as_ref()?)));
        members.map(|(key, member)| (key, format!("https://{}:2380", member.host))).collect()
    }

    fn clusters(&mut self) -> Result<()> {
        let (found, name, etcd_id, id) = (self.found, self.name, self.etcd.clone(), self.kubernetes.clone());
        let [(_, kubernetes), (_, etcd), _] = &found.authorities;
        let members = json!(self.peer_urls());
        self.put::<EtcdCluster>("this", json!({
            "name": name, "members": members, "founders": members, "ca_cert_pem": etcd.own_pem()?, "ca_key_pem": key_pem(&etcd.key)?, "id": etcd_id,
        }))?;
        let cluster_id = found.nodes.iter().find_map(|node| Some(node.member.as_ref()?.cluster_id.to_string()));
        self.put::<Membership>("this", json!({ "cluster": etcd_id, "cluster_id": cluster_id }))?;
        // The first plan gives it its triggers, and so takes a snapshot.
        self.put::<Snapshot>("upgrade", json!({ "cluster": etcd_id, "triggers": {} }))?;

        let via = found.nodes.iter().filter(|node| node.is_controller()).map(host_name).sorted().collect_vec();
        self.put::<Cluster>("this", json!({
            "name": name, "endpoint": format!("https://{}:{}", found.endpoint.host, found.endpoint.port), "via": via, "etcd_id": etcd_id,
            "ca_cert_pem": kubernetes.own_pem()?, "ca_key_pem": key_pem(&kubernetes.key)?, "id": id,
        }))?;
        let nodes = found.nodes.iter().filter_map(Node::name).collect_vec();
        self.put::<HealthGate>("this", json!({ "cluster": id, "nodes": nodes, "api_name": found.endpoint.host }))
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let (machine, cluster, etcd) = (&node.machine, self.kubernetes.clone(), self.etcd.clone());
        let login = SshHost { name: host_name(node).to_owned(), ..machine.contact.object.clone() };
        let (host, provides) = (login.id.get()?, vec![facts::host(&login.name).phrase().clone()]);
        let connection =
            Object { provides, unit: Some(self.unit(node)), ..Object::new("host".into(), login.to_value()) };
        self.store(&format!("{PLATFORM}.ssh_host.node[{:?}]", node.key), connection)?;
        self.takeover(node, host)?;

        if let Some(member) = &node.member {
            let service = if let Runner::Unit(unit) = &member.program.runner { unit } else { KUBELET };
            let (join, all) = (new_id(), self.peer_urls().iter().map(|(name, url)| format!("{name}={url}")).join(","));
            // With its data in place it reads none of this, and without it must found nothing.
            let environment =
                format!("KPROV_ETCD_JOIN={join}\nETCD_INITIAL_CLUSTER={all}\nETCD_INITIAL_CLUSTER_STATE=existing\n");
            self.put_on::<Join>("node", node, None, json!({
                "cluster": etcd, "host": host, "name": node.key, "service": service, "environment": environment, "founder": false,
                "peer_url": format!("https://{}:2380", member.host), "client_url": format!("https://{}:2379", member.host),
                "member_id": member.id.to_string(), "id": join,
            }))?;
            self.put_on::<Member>("node", node, Some(facts::etcd_quorum(self.name)), json!({
                "cluster": etcd, "host": host, "join": join, "name": node.key, "service": service, "version": member.version.to_string(),
                "member_id": member.id.to_string(), "cluster_id": member.cluster_id.to_string(),
            }))?;
        }
        if node.is_controller() {
            let gate = json!({ "cluster": cluster, "host": host, "service": KUBELET, "version": self.found.versions.servers[&node.key].to_string() });
            self.put_on::<ApiGate>("node", node, Some(facts::kubernetes_api(self.name)), gate)?;
        }
        let Some(name) = node.name() else { return Ok(()) };
        let Marks { labels, mut taints, roles } = Marks::of(node);
        taints.extend((!roles.contains(&"worker")).then(|| CONTROLLER_TAINT.to_owned()));
        let services = format!("{}:443", self.found.ranges.api_address());
        self.put_on::<GateTcp>("services", node, None, json!({ "host": host, "address": services }))?;
        let managers = node.control_plane.iter().zip(CONTROL_PLANE).skip(1);
        let leases = managers
            .filter(|(it, _)| it.flags.last("leader-elect") != Some("false") && !it.flags.contains_key("config"));
        let leases = leases.map(|(it, name)| {
            let [namespace, name] = [("namespace", "kube-system"), ("name", name)]
                .map(|(part, usual)| it.flags.last(&format!("leader-elect-resource-{part}")).unwrap_or(usual));
            format!("{namespace}/{name}")
        });
        self.put_on::<NodeGate>(
            "node",
            node,
            None,
            json!({
                "cluster": cluster, "host": host, "name": name, "labels": labels, "taints": taints, "cordoned": false,
                "version": node.kubelet_version().map(|version| version.to_string()), "leases": leases.collect_vec(),
                "units": ["containerd.service"],
            }),
        )
    }

    fn takeover(&mut self, node: &Node, host: &str) -> Result<()> {
        let machine = &node.machine;
        let (digests, secrets) = (machine.digests.lock().clone(), machine.secrets.lock().clone());
        let attributes = json!({ "host": host, "owner": self.etcd, "inherited": true, "pending": true, "digests": digests, "secrets": secrets });
        self.put_on::<HostTakeover>("node", node, None, attributes)?;

        let kubelet = machine.kubelet.as_ref();
        let hostname = kubelet
            .and_then(|it| it.flags.last("hostname-override"))
            .unwrap_or(machine.fact("hostname"))
            .to_lowercase();
        let logs = kubelet.and_then(|it| it.settings.get("podLogsDir")?.as_str()).unwrap_or("/var/log/pods");
        let programs = CONTROL_PLANE
            .into_iter()
            .chain(["etcd"])
            .filter_map(|name| Some((name, node.program(name)?.runner.clone())));
        for (program, runner) in programs.chain(node.name().map(|_| ("kubelet", Runner::Unit(KUBELET.into())))) {
            let mut attributes = match runner {
                Runner::Unit(unit) => json!({ "unit": unit }),
                Runner::Pod { manifest, name } => {
                    json!({ "manifest": manifest, "logs": format!("{logs}/kube-system_{name}-{}", node.name().unwrap_or(&hostname)) })
                }
            };
            (attributes["host"], attributes["program"], attributes["pending"]) =
                (json!(host), json!(program), json!(true));
            let address = format!("{KUBERNETES}.{}.program[\"{}/{program}\"]", HostHandover::TYPE_NAME, node.key);
            self.store(&address, Object { unit: Some(self.unit(node)), ..object::<HostHandover>(&attributes)? })?;
        }
        Ok(())
    }

    /// What `adoption.tf` reads. Its `settings` may not change until the takeover is done, and an empty one may be anything.
    fn record(&self) -> Json {
        let Found { ranges, kubelets, endpoint, flags, .. } = self.found;
        let joined = |value: &Json| {
            value.as_array().map_or(value.clone(), |all| json!(all.iter().filter_map(Json::as_str).join(",")))
        };

        let mut settings = json!({
            "kubernetes_version": self.found.versions.kubernetes.to_string(), "versions.etcd": self.found.versions.etcd.to_string(),
            "control_plane": "systemd", "kube_proxy": false, "api_port": endpoint.port, "api_proxy_port": endpoint.proxy_port,
            "pod_cidr": ranges.pods.map(|range| range.to_string()).unwrap_or_default(), "service_cidr": ranges.services.to_string(),
            "node_prefix_length": ranges.node_prefix_length, "cluster_domain": kubelets.cluster_domain,
            "kubelet_config.cgroupDriver": kubelets.settings.get("cgroupDriver").unwrap_or(&json!("systemd")),
            "kubelet_config.clusterDNS": kubelets.settings.get("clusterDNS").map_or(json!(ranges.usual_dns()), joined),
            "kubelet_config.staticPodPath": kubelets.settings.get("staticPodPath").unwrap_or(&json!("")),
            "extra_flags.kubelet.root-dir": kubelets.flags.get("root-dir"),
        });
        let usual = [
            ("api-audiences", Json::Null),
            ("encryption-provider-config", json!("/etc/kubernetes/encryption.yaml")),
            ("etcd-prefix", Json::Null),
            ("etcd-servers-overrides", Json::Null),
            ("kubelet-certificate-authority", json!("/etc/kubernetes/pki/ca.crt")),
            ("service-account-issuer", json!(kubelets.usual_issuer())),
        ];
        for (flag, usual) in usual {
            settings[format!("extra_flags.kube-apiserver.{flag}")] =
                flags["kube-apiserver"].get(flag).map_or(usual, joined);
        }
        json!({
            "settings": settings, "etcd_names": self.found.etcd_names, "workloads": self.found.workloads, "has_dns": self.found.has_dns,
            "has_keys": self.found.encryption.inherited.is_some(), "pause": self.found.nodes[0].machine.fact("pause"),
        })
    }
}

fn host_name(node: &Node) -> &str {
    node.fqdn().unwrap_or(&node.key)
}
