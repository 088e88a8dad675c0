//! Whether a workload is available, and why not.

use jiff::{SignedDuration, Timestamp};
use kprov_contract::prelude::*;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value as Json;

use super::client::{Api, escape};
use super::documents::Identity;
use super::replies::{Container, ContainerStatus, Object, Phase, Pod};

const LOG_LINES: usize = 20;
const EVENTS: usize = 5;
/// A container that has died this often, and is being held back, is not going to start.
const CRASH_LIMIT: u64 = 4;
const STEADY: Duration = Duration::from_secs(10);
/// A container that started this long ago has been steady, even if its node's clock is off.
const LONG_AGO: SignedDuration = SignedDuration::from_secs(45);

/// When each container was first seen running, by its ID, which is new with each restart.
pub type Sightings = Mutex<HashMap<String, Instant>>;

/// A live object of any kind, which may run pods.
pub struct Workload {
    pub id: Identity,
    pub object: Object,
    /// The object again, if it is a pod.
    pod: Option<Pod>,
}

impl Workload {
    pub fn new(id: &Identity, live: &Json) -> Workload {
        let pod = id.is("", "Pod").then(|| Pod::deserialize(live).ok()).flatten();
        Workload { id: id.clone(), object: Object::of(live), pod }
    }

    /// Its pods: how many it wants, has at the current revision, has available, and has in all.
    pub fn pod_counts(&self) -> Option<[u64; 4]> {
        let Object { spec, status, .. } = &self.object;
        match (self.id.group(), &*self.id.kind) {
            ("apps", "Deployment" | "StatefulSet") => {
                Some([spec.replicas.unwrap_or(0), status.updated_replicas, status.available_replicas, status.replicas])
            }
            ("apps", "DaemonSet") => Some([
                status.desired_number_scheduled,
                status.updated_number_scheduled,
                status.number_available,
                status.current_number_scheduled,
            ]),
            _ => None,
        }
    }

    /// What it still lacks, if it is of a kind that takes time.
    pub fn unfinished(&self) -> Option<String> {
        let Object { metadata, spec, status } = &self.object;
        if let Some([wanted, updated, available, total]) = self.pod_counts() {
            let strategy = &spec.update_strategy;
            let held_back = if strategy.r#type == "OnDelete" { wanted } else { strategy.rolling_update.partition };
            return if status.observed_generation < metadata.generation {
                Some("its controller has not seen it yet".into())
            } else if available < wanted {
                Some(format!("{available} of {wanted} pods are available"))
            } else if updated + held_back < wanted.max(total) {
                Some(format!("{updated} of {} pods are up to date", wanted.max(total)))
            } else {
                None
            };
        }
        let awaited = match (self.id.group(), &*self.id.kind) {
            ("", "Pod") if status.phase != Phase::Succeeded => "Ready",
            ("batch", "Job") if !spec.suspend => "Complete",
            ("apiextensions.k8s.io", "CustomResourceDefinition") => "Established",
            ("apiregistration.k8s.io", "APIService") => "Available",
            _ => return None,
        };
        let lack = format!("it is not {awaited}: {}", status.conditions.message(awaited));
        (!status.conditions.holds(awaited)).then(|| lack.trim_end_matches([':', ' ']).to_owned())
    }

    /// Whether it wants pods and has none that work. Less than that is the cluster's own business.
    pub fn is_down(&self) -> bool {
        self.pod_counts().is_some_and(|[wanted, _, available, _]| wanted > 0 && available == 0)
    }

    /// Whether waiting longer is pointless, given the restarts that were seen during this wait.
    pub fn is_hopeless(&self, restarts_seen: u64) -> bool {
        self.object.status.conditions.holds("Failed") || restarts_seen >= CRASH_LIMIT
    }

    /// Those that are meant to be running.
    async fn pods(&self, api: &Api<'_>) -> Result<Vec<Pod>> {
        let labels = &self.object.spec.selector.match_labels;
        let selector = labels.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        let mut pods = Vec::from_iter(self.pod.clone());
        if !selector.is_empty() {
            let (namespace, selector) = (escape(&self.id.namespace), escape(&selector));
            pods = api.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).await?;
        }
        pods.retain(|pod| pod.status.phase != Phase::Succeeded && pod.metadata.deletion_timestamp.is_none());
        Ok(pods)
    }

    /// A container that counts as ready and has yet to show that it stays up.
    ///
    /// One with no readiness probe is ready from its start, even if it crashes a moment later.
    pub async fn unproven(&self, api: &Api<'_>, seen: &Sightings) -> Result<Option<String>> {
        let pods = if self.id.is("batch", "Job") { Vec::new() } else { self.pods(api).await? };
        let (mut seen, mut first) = (seen.lock(), None);
        for pod in pods.iter().filter(|pod| pod.status.phase == Phase::Running) {
            for container in &pod.status.container_statuses {
                let probes = |spec: &Container| spec.name == container.name && spec.readiness_probe.is_some();
                let trusted = pod.spec.containers.iter().any(probes) && container.restart_count == 0;
                let started = container.state.running.started_at;
                let old = started.is_some_and(|at| Timestamp::now().duration_since(at) > LONG_AGO);
                let watched = seen.entry(container.container_id.clone()).or_insert_with(Instant::now).elapsed();
                if !(trusted || old || (started.is_some() && watched >= STEADY)) {
                    first.get_or_insert_with(|| format!("pod {pod} must stay up for {STEADY:?}"));
                }
            }
        }
        Ok(first)
    }

    /// The newest of its pods that are not ready.
    pub async fn unready_pod(&self, api: &Api<'_>) -> Result<Option<Pod>> {
        let unready = self.pods(api).await?.into_iter().filter(|pod| !pod.is_ready());
        Ok(unready.min_by_key(|pod| std::cmp::Reverse(pod.metadata.creation_timestamp)))
    }

    /// The evidence for why it is not available: a pod's state, events and log.
    pub async fn diagnose(&self, api: &Api<'_>) -> Result<String> {
        let pod = self.unready_pod(api).await?;
        let said = self.object.status.conditions.0.iter().map(|it| it.message.clone()).filter(|it| !it.is_empty());
        let mut lines = pod.as_ref().map_or_else(|| said.collect(), |pod| vec![pod_state(pod)]);
        let mut events = api.events(pod.as_ref().map_or(&self.object.metadata, |pod| &pod.metadata)).await?;
        events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
        let latest = &events[events.len().saturating_sub(EVENTS)..];
        lines.extend(latest.iter().map(|event| format!("event {}: {}", event.reason, event.message)));
        if let Some(pod) = &pod
            && let Some(ContainerStatus { name, .. }) = culprit(pod)
        {
            let path = format!("{}/log?container={name}&tailLines={LOG_LINES}&limitBytes=16384", pod.path());
            let log = api.text(Method::GET, &path, None).await.unwrap_or_else(|error| format!("(no log: {error:#})"));
            lines.push(format!("last lines of container {name}:\n{log}"));
        }
        Ok(lines.join("\n").trim_end().replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""))
    }
}

/// The container that holds a pod up.
pub fn culprit(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses).find(|container| !container.ready)
}

/// One line: `pod kube-system/dns-x: container dns is CrashLoopBackOff, last exit code 1`.
pub fn pod_state(pod: &Pod) -> String {
    let line = match culprit(pod) {
        Some(ContainerStatus { name, state, last_state, restart_count, .. }) => {
            let reason = [&state.waiting.reason, &state.terminated.reason].into_iter().find(|it| !it.is_empty());
            let code = state.terminated.exit_code.or(last_state.terminated.exit_code);
            let end = code.map(|code| format!(", last exit code {code}, {restart_count} restarts")).unwrap_or_default();
            format!("container {name} is {}{end}", reason.map_or("running but not ready", String::as_str))
        }
        None => format!("{:?} {}", pod.status.phase, pod.status.conditions.message("PodScheduled")),
    };
    format!("pod {pod}: {}", line.trim_end())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_done_only_when_its_new_pods_are_all_that_is_left() {
        let [api_version, kind, namespace, name] = ["apps/v1", "Deployment", "n", "d"].map(String::from);
        let id = Identity { api_version, kind, namespace, name };
        for (seen, updated, available, total, lacks) in [
            (2, 2, 2, 2, None),
            (1, 2, 2, 2, Some("its controller has not seen it yet")),
            (2, 2, 1, 2, Some("1 of 2 pods are available")),
            (2, 2, 2, 3, Some("2 of 3 pods are up to date")),
        ] {
            let status = json!({ "observedGeneration": seen, "updatedReplicas": updated, "availableReplicas": available, "replicas": total });
            let object = json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2 }, "status": status });
            assert_eq!(Workload::new(&id, &object).unfinished().as_deref(), lacks);
        }
    }
}
