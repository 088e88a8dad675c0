//! Which versions the cluster runs, and whether kprov can take them over.

use kprov_kubernetes::version::Version;

use super::api::Api;
use super::keys::Authority;
use super::machine::refusal;
use super::node::Node;
use super::program::text;
use crate::prelude::*;

const OLDEST_KUBERNETES: &str = "1.30.0";
const OLDEST_ETCD: &str = "3.5.0";

pub struct Versions {
    /// The newest that an API server or a kubelet has.
    pub kubernetes: Version,
    /// That of each API server, by its node's key.
    pub servers: BTreeMap<String, Version>,
    pub etcd: Version,
}

/// A version, and what has it.
type Seen = (Version, String);

pub async fn of_server(api: &Api) -> Result<Version> {
    let version = Version::parse(text(&api.get("/version").await?["gitVersion"]));
    let version = version.context("the API server does not tell its version")?;
    at_least(&(version, "Kubernetes".into()), OLDEST_KUBERNETES).map(|()| version)
}

fn at_least((version, what): &Seen, oldest: &str) -> Result<()> {
    let problem = format!("{what} is {version}, which is too old to adopt");
    ensure!(
        Some(*version) >= Version::parse(oldest),
        refusal(problem, format!("upgrade it to {oldest} or later first"))
    );
    Ok(())
}

fn unfinished((one, first): &Seen, (other, second): &Seen) -> anyhow::Error {
    refusal(format!("{first} is {one}, and {second} is {other}"), "finish that upgrade first")
}

impl Versions {
    pub async fn find(nodes: &[Node], authority: &Authority, notes: &mut Vec<String>) -> Result<Versions> {
        let (mut servers, mut controllers, mut workers) = (BTreeMap::new(), Vec::new(), Vec::new());
        for node in nodes {
            if node.is_controller() {
                let version = of_server(&Api::on(&node.machine, authority)?).await?;
                servers.insert(node.key.clone(), version);
                controllers.push((version, format!("the API server on {}", node.key)));
            }
            let kubelet = node.kubelet_version().map(|version| (version, format!("the kubelet of {}", node.key)));
            if node.is_controller() { &mut controllers } else { &mut workers }.extend(kubelet);
        }
        let kubernetes = settle(&controllers, &workers)?;
        let behind = controllers.iter().filter(|(version, _)| *version != kubernetes);
        notes.extend(behind.map(|(version, what)| {
            format!("The takeover brings {what} from {version} to {kubernetes}, the cluster's newest.")
        }));

        let etcd = nodes
            .iter()
            .filter_map(|node| Some((node.member.as_ref()?.version, format!("etcd on {}", node.key))))
            .collect_vec();
        if let Some(other) = etcd.iter().find(|(version, _)| *version != etcd[0].0) {
            bail!(unfinished(&etcd[0], other));
        }
        at_least(&etcd[0], OLDEST_ETCD).map(|()| Versions { kubernetes, servers, etcd: etcd[0].0 })
    }
}

/// kubeadm takes the newest patch for its images, whatever the kubelet's package has. kprov's controllers have one.
fn settle(controllers: &[Seen], workers: &[Seen]) -> Result<Version> {
    let (first, all) = (&controllers[0], controllers.iter().chain(workers));
    let ahead = workers.iter().filter(|(version, _)| version.minor() > first.0.minor());
    if let Some(other) =
        controllers.iter().filter(|(version, _)| version.minor() != first.0.minor()).chain(ahead).next()
    {
        bail!(unfinished(first, other));
    }
    workers.iter().try_for_each(|worker| at_least(worker, OLDEST_KUBERNETES))?;
    Ok(all.map(|(version, _)| *version).fold(first.0, Version::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_may_differ_and_workers_may_lag_but_not_be_too_old() {
        let seen = |all: &[&str]| all.iter().map(|it| (Version::parse(it).unwrap(), "it".to_owned())).collect_vec();
        let settled = |controllers, workers| {
            settle(&seen(controllers), &seen(workers)).map_or_else(|it| it.to_string(), |it| it.to_string())
        };
        assert_eq!(settled(&["1.33.7", "1.33.4"], &["1.31.0"]), "1.33.7");
        assert_eq!(settled(&["1.33.4"], &["1.33.9"]), "1.33.9");
        assert!(settled(&["1.33.4", "1.32.4"], &[]).contains("it is 1.33.4, and it is 1.32.4"));
        assert!(settled(&["1.33.4"], &["1.34.0"]).contains("1.34.0"));
        assert!(settled(&["1.31.4"], &["1.29.9"]).contains("too old"));
    }
}
