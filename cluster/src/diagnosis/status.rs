//! The overview. Its parts are asked side by side, and one that is down says why in its place.

use kprov_host::host::takeover::HostHandover;
use kprov_kubernetes::etcd::survey::{Live, Seat};
use kprov_kubernetes::etcd::{alarm_remedy, describe_alarm, space};
use kprov_kubernetes::kubernetes::POOL_LABEL;
use kprov_kubernetes::kubernetes::health::{Fault, Part};
use kprov_kubernetes::kubernetes::replies::{self, Truth};

use super::backups::{self, Schedule};
use super::certificates::{self, Certificate};
use super::hosts::{Hosts, unwiped};
use super::prelude::*;
use super::reboots::Reboots;
use super::{addons, api, health};

#[derive(Serialize)]
pub struct Status {
    /// Nothing below has a problem. `kprov doctor` looks deeper.
    pub healthy: bool,
    pub nodes: Vec<Node>,
    pub etcd: Vec<Etcd>,
    pub backups: Vec<Schedule>,
    pub kubernetes: Vec<Kubernetes>,
    /// The first to expire first.
    pub certificates: Vec<Certificate>,
    pub addons: Vec<Addon>,
    /// They don't make the cluster unhealthy.
    pub reboots: Reboots,
    /// Removed hosts that could not be reached. They don't make the cluster unhealthy.
    pub unwiped_hosts: Vec<Finding>,
    /// Adopted hosts that still run programs of kubeadm's. They don't make the cluster unhealthy.
    pub awaiting_takeover: Vec<String>,
}

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    pub address: String,
    /// What it runs: `etcd`, `api` and `kubelet`.
    pub runs: Vec<&'static str>,
    pub pool: Option<String>,
    pub reachable: bool,
    /// `Ready`, `NotReady`, `Unregistered`, or `Unknown` if the API or the kubelet is silent.
    pub kubernetes: Option<&'static str>,
    pub cordoned: bool,
    pub kubelet_version: Option<String>,
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Etcd {
    pub name: String,
    pub quorum: bool,
    pub leader: Option<String>,
    pub members: Vec<Member>,
    /// What to do about an alarm, or about a database that is nearly full or has much free space.
    pub advice: Option<String>,
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Member {
    pub name: String,
    pub id: Option<String>,
    pub version: Option<String>,
    pub learner: bool,
    pub database_bytes: Option<u64>,
    /// How much of that defragmenting would give back.
    pub free_bytes: Option<u64>,
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Kubernetes {
    pub name: String,
    pub endpoint: String,
    pub servers: Vec<Server>,
    /// Why no server can be used, or the cluster as a whole doesn't work.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Server {
    pub host: String,
    pub version: Option<String>,
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct Addon {
    pub name: String,
    pub resource: String,
    pub objects: usize,
    pub pods_available: Option<u64>,
    pub pods_wanted: Option<u64>,
    pub problem: Option<String>,
}

/// A cluster's Node objects, by name.
type Registered = BTreeMap<String, replies::Node>;

pub async fn status(subject: &Subject) -> Result<Status> {
    let (hosts, nothing, none) = (Hosts::new(subject), Damage::default(), HashSet::new());
    let (mut reboots, unreachable, units, faults, etcd, clusters, addons, backups) = tokio::join!(
        Reboots::of(&subject.pool, &subject.state, &none),
        hosts.unreachable(),
        hosts.unit_troubles(),
        health::faults(subject, &nothing),
        together(subject.created::<EtcdCluster>().map(|cluster| etcd_status(subject, cluster))),
        together(subject.created::<Cluster>().map(|cluster| kubernetes_status(subject, cluster))),
        together(
            subject.all::<Manifests>().iter().filter(|set| !set.yaml.is_empty()).map(|set| addon_status(subject, set))
        ),
        backups::schedules(subject),
    );
    let (mut kubernetes, registered): (Vec<_>, Vec<_>) = clusters.into_iter().unzip();
    let mut of_nodes = HashMap::new();
    for (gate, Fault { part, node, why, .. }) in faults {
        let cluster = subject.ctx.object(&gate.cluster)?;
        match node {
            _ if part == Part::Host => {}
            Some(node) => drop(of_nodes.insert((&*gate.cluster, node), why)),
            None => {
                let mut all = kubernetes.iter_mut().filter(|status| status.name == cluster.name);
                all.next().map(|status| status.problem.get_or_insert(why));
            }
        }
    }
    let registered: HashMap<_, _> = registered.into_iter().flatten().collect();
    let joins: HashSet<_> = subject.all::<Join>().iter().map(|join| &*join.host).collect();
    let servers: HashSet<_> = subject.all::<ApiGate>().iter().map(|gate| &*gate.host).collect();
    let kubelets: HashMap<_, _> = subject.all::<NodeGate>().iter().map(|gate| (&*gate.host, gate)).collect();
    let nodes = subject.all::<SshHost>().iter().map(|host| {
        let (id, name) = (host.id.known().map_or("", String::as_str), &*host.name);
        let roles =
            [("etcd", joins.contains(id)), ("api", servers.contains(id)), ("kubelet", kubelets.contains_key(id))];
        let mut node = Node {
            name: name.into(),
            address: host.address.as_deref().unwrap_or(name).into(),
            runs: roles.into_iter().filter_map(|(role, runs)| runs.then_some(role)).collect(),
            pool: kubelets.get(id).and_then(|gate| gate.marks.labels.get(POOL_LABEL)).map(ToString::to_string),
            reachable: !unreachable.contains_key(name),
            kubernetes: None,
            cordoned: false,
            kubelet_version: None,
            problem: unreachable.get(name).map(|trouble| &trouble.why).or(units.get(id)).cloned(),
        };
        if let Some(gate) = kubelets.get(id) {
            node.add_kubelet(&gate.name, registered.get(&*gate.cluster));
            node.problem = node.problem.or_else(|| of_nodes.get(&(&*gate.cluster, gate.name.clone())).cloned());
        }
        node
    });
    let certificates = certificates::inventory(subject).into_iter().map(|(_, cert)| cert).collect();
    let (nodes, unwiped_hosts) = (nodes.collect(), unwiped(subject));
    subject.secrets.hide_in_names(reboots.texts());
    let pending = subject.all::<HostHandover>().iter().filter(|it| it.pending == true.into());
    let awaiting_takeover = pending.map(|it| subject.host_name(&it.on.host)).unique().collect();
    let mut status = Status {
        awaiting_takeover,
        healthy: false,
        reboots,
        nodes,
        etcd,
        backups,
        kubernetes,
        certificates,
        addons,
        unwiped_hosts,
    };
    subject.ensure_readable()?;
    ensure!(
        status.nodes.len() + status.kubernetes.len() + status.certificates.len() + status.unwiped_hosts.len() > 0,
        "the state has no host, cluster or certificate; `kprov show` prints what it has"
    );
    status.healthy = status.problems().next().is_none() && status.certificates.iter().all(|cert| !cert.expired);
    status.problems().for_each(|problem| *problem = subject.secrets.hide(problem));
    subject.secrets.hide_in_names(status.nodes.iter_mut().flat_map(|node| [&mut node.name, &mut node.address]));
    subject.secrets.hide_in_names(status.kubernetes.iter_mut().map(|cluster| &mut cluster.endpoint));
    Ok(status)
}

impl Status {
    fn problems(&mut self) -> impl Iterator<Item = &mut String> {
        let etcd = (self.etcd.iter_mut())
            .flat_map(|etcd| etcd.members.iter_mut().map(|member| &mut member.problem).chain([&mut etcd.problem]));
        let kubernetes = (self.kubernetes.iter_mut())
            .flat_map(|api| api.servers.iter_mut().map(|server| &mut server.problem).chain([&mut api.problem]));
        let etcd = etcd.chain(self.backups.iter_mut().map(|backups| &mut backups.problem));
        let nodes = self.nodes.iter_mut().map(|node| &mut node.problem);
        nodes.chain(etcd).chain(kubernetes).chain(self.addons.iter_mut().map(|addon| &mut addon.problem)).flatten()
    }
}

impl Node {
    fn add_kubelet(&mut self, name: &str, registered: Option<&Registered>) {
        self.kubernetes = Some("Unknown");
        let Some(nodes) = registered else { return };
        let Some(node) = nodes.get(name) else {
            self.kubernetes = Some("Unregistered");
            self.problem.get_or_insert_with(|| format!("the API has no node {name}"));
            return;
        };
        self.kubernetes = Some(match node.readiness() {
            Truth::True => "Ready",
            Truth::False => "NotReady",
            Truth::Unknown => "Unknown",
        });
        self.cordoned = node.spec.unschedulable;
        self.kubelet_version = Some(bare(&node.status.node_info.kubelet_version));
        if node.readiness() != Truth::True {
            self.problem.get_or_insert_with(|| node.status.conditions.message("Ready").to_owned());
        }
    }
}

fn bare(version: &str) -> String {
    version.trim_start_matches('v').to_owned()
}

async fn etcd_status(subject: &Subject, cluster: &EtcdCluster) -> Etcd {
    let (id, name) = (cluster.id.known().map_or("", String::as_str), cluster.name.clone());
    let survey = match promptly(Survey::take(&subject.pool, &subject.ctx, id)).await {
        Ok(survey) => survey,
        Err(why) => {
            return Etcd { name, quorum: false, leader: None, members: Vec::new(), advice: None, problem: Some(why) };
        }
    };
    let leader = survey.healthy(None).ok().and_then(|answer| answer.status.leader);
    let leader = survey.members.iter().find(|live| Some(live.member.id) == leader).map(|live| live.name.clone());
    let seatless =
        |live: &Live| Member { problem: Some("the state does not have it".into()), ..member(&live.name, Some(live)) };
    let seatless = survey.members.iter().filter(|live| live.join.is_none()).map(seatless);
    let members = survey.seats.iter().map(|seat| seat_status(&survey, seat)).chain(seatless).collect();
    let advice = match survey.alarm() {
        Some(alarm) => Some(format!("to clear the {alarm} alarm, {}", alarm_remedy(alarm))),
        None => space::advice(&survey).await.map(|advice| format!("{}; {}", advice.problem, advice.remedy)),
    };
    Etcd {
        name,
        quorum: survey.agreed,
        leader,
        members,
        advice,
        problem: (!survey.agreed).then(|| "it has no quorum".into()),
    }
}

fn member(name: &str, live: Option<&Live>) -> Member {
    let status = live.and_then(|live| live.answer.as_ref()).map(|answer| &answer.status);
    Member {
        name: name.into(),
        id: live.map(|live| live.member.id.to_string()),
        version: status.map(|status| status.version.clone()),
        database_bytes: status.map(|status| status.size),
        free_bytes: status.map(space::free),
        learner: live.is_some_and(|live| live.member.learner),
        problem: None,
    }
}

fn seat_status(survey: &Survey, seat: &Seat) -> Member {
    let problem = seat.trouble().or_else(|| seat.answer.as_ref().ok()?.status.alarm().map(describe_alarm));
    Member { problem, ..member(&seat.join.name, survey.member_of(&seat.join_id)) }
}

async fn kubernetes_status(subject: &Subject, cluster: &Cluster) -> (Kubernetes, Option<(String, Registered)>) {
    let servers = subject.within(&cluster.id, |gate: &ApiGate| &gate.cluster).into_iter().map(|gate| async move {
        let answer = api::ask(subject, cluster, gate).await;
        Server { host: subject.host_name(&gate.host), version: answer.as_deref().ok().map(bare), problem: answer.err() }
    });
    let api = subject.api(cluster);
    let (servers, nodes) = tokio::join!(together(servers), promptly(api.nodes_by_name()));
    let (name, endpoint) = (cluster.name.clone(), cluster.endpoint.clone());
    let status = Kubernetes { name, endpoint, servers, problem: nodes.as_ref().err().cloned() };
    (status, cluster.id.known().cloned().zip(nodes.ok()))
}

async fn addon_status(subject: &Subject, set: &Item<Manifests>) -> Addon {
    let parts = addons::parts(subject, set).await;
    let pods = parts.iter().flatten().filter_map(addons::Part::pods).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
    let problem = parts.map_or_else(Some, |parts| {
        parts.iter().find_map(addons::Part::fault).or_else(|| parts.iter().find_map(addons::Part::lack))
    });
    Addon {
        name: addons::name(set),
        resource: set.entry.address.to_string(),
        objects: set.objects.known().map_or(0, Vec::len),
        pods_available: pods.map(|(available, _)| available),
        pods_wanted: pods.map(|(_, wanted)| wanted),
        problem,
    }
}
