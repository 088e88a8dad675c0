//! Where nodes and people reach the API.

use super::api::{API_PORT, Api};
use super::machine::refusal;
use super::node::Node;
use super::program::text;
use crate::prelude::*;

pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// That of the proxy on the workers' own loopback, if they have one.
    pub proxy_port: Option<u16>,
}

fn place(url: &str) -> Option<(String, u16)> {
    let url = reqwest::Url::parse(url).ok()?;
    Some((url.host_str()?.to_owned(), url.port_or_known_default()?))
}

fn is_loopback((host, _): &(String, u16)) -> bool {
    host == "localhost" || host.starts_with("127.")
}

/// What the workers use counts before what kubeadm was told, since only that is known to work.
pub async fn find(api: &Api, nodes: &[Node], notes: &mut Vec<String>) -> Result<Endpoint> {
    let map = api.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config").await?;
    let configuration =
        nodes[0].machine.yaml("the ConfigMap kubeadm-config", text(&map["data"]["ClusterConfiguration"]))?;
    let declared = Some(text(&configuration["controlPlaneEndpoint"])).filter(|endpoint| !endpoint.is_empty());
    let declared = declared.and_then(|it| {
        place(&if it.contains(':') { format!("https://{it}") } else { format!("https://{it}:{API_PORT}") })
    });

    let workers = nodes.iter().filter(|node| node.object.is_some() && !node.is_controller());
    let used = workers
        .filter_map(|node| Some((&node.key, place(node.machine.kubelet.as_ref()?.server.as_ref()?)?)))
        .collect_vec();
    let agreed = used.iter().map(|(_, place)| place).all_equal_value().ok();
    let proxy_port = agreed.filter(|place| is_loopback(place)).map(|(_, port)| *port);
    let chosen = agreed.cloned().into_iter().chain(declared).find(|place| !is_loopback(place));
    let (host, port) = chosen.unwrap_or_else(|| (nodes[0].address.clone(), API_PORT));
    ensure!(!host.contains(':'), refusal(format!("the API's address is {host}"), "kprov's clusters are IPv4 only"));

    for (key, (other, its_port)) in used.iter().filter(|(_, place)| agreed.is_none() && *place != (host.clone(), port))
    {
        notes.push(format!(
            "The kubelet of {key} reaches the API at {other}:{its_port}. It gets {host}:{port}, like the others."
        ));
    }
    Ok(Endpoint { host, port, proxy_port })
}
