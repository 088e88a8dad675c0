//! etcd's members, and the hosts that they run on.

use kprov_kubernetes::daemon::Credentials;
use kprov_kubernetes::etcd::survey;
use kprov_kubernetes::version::Version;

use super::census::Census;
use super::machine::{MEND_FIRST, Machine, refusal};
use super::node::{Member, Node};
use super::program::Program;
use crate::prelude::*;

const ETCD_DATA: &str = "/var/lib/etcd";

/// Gives the nodes their members of etcd, and adds the hosts that run only that.
pub async fn add(census: &Census<'_>, first: &Machine, server: &Program, nodes: &mut Vec<Node>) -> Result<()> {
    let mut files = Vec::new();
    for flag in ["etcd-cafile", "etcd-certfile", "etcd-keyfile"] {
        let path = server
            .path(flag)
            .ok_or_else(|| refusal(format!("the API server has no --{flag}"), "kprov needs an etcd that has TLS"))?;
        files.push(first.peek(&path).await?.with_context(|| format!("{path} is missing on {first}"))?);
    }
    let (credentials, dialer) = (&Credentials::given(&files[0], &files[1], &files[2])?, first.contact.host.dialer());
    let ask = async |dialer, url: &str| {
        let unwell = |why| refusal(format!("etcd at {url} is not healthy: {why}"), MEND_FIRST);
        let answer = survey::ask(dialer, url, credentials, None).await.map_err(|error| unwell(format!("{error:#}")))?;
        let trouble = answer.trouble.clone().or(answer.status.alarm().map(kprov_kubernetes::etcd::describe_alarm));
        trouble.map_or(Ok(answer), |why| Err(unwell(why)))
    };
    let url = server.flags.last("etcd-servers").and_then(|urls| urls.split(',').next()).unwrap_or_default();

    for listed in ask(dialer, url).await?.client.members(true).await? {
        let host = peer_host(&listed.name, &listed.peer_urls)?;
        let address = resolve(first, &host).await?;
        let at = match nodes.iter().position(|node| node.machine.has_address(&address)) {
            Some(at) => at,
            None => {
                let machine = census.visit_node(first, &listed.name, &address).await?;
                nodes.push(Node {
                    key: String::new(),
                    address: address.clone(),
                    machine,
                    object: None,
                    member: None,
                    control_plane: vec![],
                });
                nodes.len() - 1
            }
        };
        let node = &mut nodes[at];
        if node.address != address {
            let problem =
                format!("etcd on {} has the address {address}, and its kubelet has {}", node.machine, node.address);
            bail!(refusal(problem, format!("a node of kprov's has one address; give the kubelet --node-ip={address}")));
        }
        let status = ask(node.machine.contact.host.dialer(), &format!("https://{host}:2379")).await?.status;
        let version =
            Version::parse(&status.version).with_context(|| format!("{:?} is no version of etcd", status.version))?;
        let program = etcd_program(&node.machine).await?;
        node.member = Some(Member { id: listed.id, cluster_id: status.header.cluster_id, version, host, program });
    }
    Ok(())
}

/// The host of a member's peer URL, which kprov's own must equal.
fn peer_host(name: &str, urls: &[String]) -> Result<String> {
    let host = urls.iter().exactly_one().ok().and_then(|url| url.strip_prefix("https://")?.strip_suffix(":2380"));
    host.filter(|host| host.contains('.') && !host.starts_with("127.") && *host == host.to_lowercase()).map(String::from).ok_or_else(|| {
        let problem = format!("etcd's member {name} has the peer URL {}", urls.join(" and "));
        refusal(problem, "it must be https://HOST:2380, with an IPv4 address or a full DNS name; change it with `etcdctl member update`")
    })
}

async fn resolve(from: &Machine, host: &str) -> Result<String> {
    if host.parse::<IpAddr>().is_ok() {
        return Ok(host.to_owned());
    }
    let printed = from.contact.host.run(&format!("getent ahostsv4 {}", quote(host))).await?.stdout;
    let address =
        printed.lines().filter_map(|line| line.split(' ').next()).find(|address| !address.starts_with("127."));
    address
        .map(String::from)
        .with_context(|| format!("{from} resolves {host}, of etcd's members, to no address that others can use"))
}

async fn etcd_program(machine: &Machine) -> Result<Program> {
    let problem = format!("etcd on {machine} is neither the static pod etcd nor a systemd unit");
    let program = machine.etcd().ok_or_else(|| {
        refusal(problem, "if Docker runs it, as with Kubespray's etcd_deployment_type, move it to `host` first")
    })?;
    let barred = [
        "config-file",
        "wal-dir",
        "peer-cert-allowed-cn",
        "peer-cert-allowed-hostname",
        "client-cert-allowed-hostname",
    ];
    if let Some(flag) = barred.iter().find(|flag| program.path(flag).is_some()) {
        bail!(refusal(
            format!("etcd on {machine} has --{flag}, which kprov's members cannot run with"),
            "do without it first"
        ));
    }
    let data = program.path("data-dir").unwrap_or_default();
    if machine.contact.host.run(&format!("[ {} -ef {ETCD_DATA} ]", quote(&data))).await?.status != 0 {
        let problem = format!("etcd on {machine} has its data in {data:?}, and kprov's has it in {ETCD_DATA}");
        bail!(refusal(problem, format!("bind-mount it at {ETCD_DATA} too, in /etc/fstab, which needs no restart")));
    }
    Ok(program)
}
