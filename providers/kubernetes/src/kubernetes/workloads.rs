//! Whether a workload is available, and why not.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use serde_json::Value as Json;

use super::client::{Api, escape, pod_name, pod_path};
use super::documents::Identity;
use super::{array, condition, holds, string};

const LOG_LINES: usize = 20;
const EVENTS: usize = 5;
/// A container that has died this often, and is being held back, is not going to start.
const CRASH_LIMIT: u64 = 4;
const STEADY: Duration = Duration::from_secs(10);
/// A container that started this long ago has been steady, even if its node's clock is off.
const LONG_AGO: SignedDuration = SignedDuration::from_secs(45);

fn count(object: &Json, pointer: &str) -> u64 {
    object.pointer(pointer).and_then(Json::as_u64).unwrap_or(0)
}

/// Its pods: how many it wants, has at the current revision, has available, and has in all.
pub fn pod_counts(id: &Identity, object: &Json) -> Option<[u64; 4]> {
    let fields = match (id.group(), &*id.kind) {
        ("apps", "Deployment" | "StatefulSet") => {
            ["/spec/replicas", "/status/updatedReplicas", "/status/availableReplicas", "/status/replicas"]
        }
        ("apps", "DaemonSet") => [
            "/status/desiredNumberScheduled",
            "/status/updatedNumberScheduled",
            "/status/numberAvailable",
            "/status/currentNumberScheduled",
        ],
        _ => return None,
    };
    Some(fields.map(|field| count(object, field)))
}

/// What an object still lacks, if it is of a kind that takes time.
pub fn unfinished(id: &Identity, object: &Json) -> Option<String> {
    if let Some([wanted, updated, available, total]) = pod_counts(id, object) {
        let strategy = &object["spec"]["updateStrategy"];
        let held_back =
            if strategy["type"] == "OnDelete" { wanted } else { count(strategy, "/rollingUpdate/partition") };
        return if count(object, "/status/observedGeneration") < count(object, "/metadata/generation") {
            Some("its controller has not seen it yet".into())
        } else if available < wanted {
            Some(format!("{available} of {wanted} pods are available"))
        } else if updated + held_back < wanted.max(total) {
            Some(format!("{updated} of {} pods are up to date", wanted.max(total)))
        } else {
            None
        };
    }
    let awaited = match (id.group(), &*id.kind) {
        ("", "Pod") if object["status"]["phase"] != "Succeeded" => "Ready",
        ("batch", "Job") if object["spec"]["suspend"] != true => "Complete",
        ("apiextensions.k8s.io", "CustomResourceDefinition") => "Established",
        ("apiregistration.k8s.io", "APIService") => "Available",
        _ => return None,
    };
    let why = condition(object, awaited).map_or("", |condition| string(condition, "/message"));
    (!holds(object, awaited)).then(|| format!("it is not {awaited}: {why}").trim_end_matches([':', ' ']).to_owned())
}

/// Whether it wants pods and has none that work. Less than that is the cluster's own business.
pub fn is_down(id: &Identity, object: &Json) -> bool {
    pod_counts(id, object).is_some_and(|[wanted, _, available, _]| wanted > 0 && available == 0)
}

/// The pods of a workload that are meant to be running.
async fn pods(api: &Api<'_>, id: &Identity, object: &Json) -> Result<Vec<Json>> {
    let labels = object["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
    let mut pods = if id.is("", "Pod") {
        vec![object.clone()]
    } else if selector.is_empty() {
        Vec::new()
    } else {
        let (namespace, selector) = (escape(&id.namespace), escape(&selector.join(",")));
        api.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).await?
    };
    pods.retain(|pod| pod["status"]["phase"] != "Succeeded" && pod["metadata"]["deletionTimestamp"].is_null());
    Ok(pods)
}

/// When each container was first seen running, by its ID, which is new with each restart.
#[derive(Default)]
pub struct Sightings(Mutex<HashMap<String, Instant>>);

/// A container that counts as ready and has yet to show that it stays up.
///
/// One with no readiness probe is ready from its start, even if it crashes a moment later.
pub async fn unproven(api: &Api<'_>, id: &Identity, object: &Json, seen: &Sightings) -> Result<Option<String>> {
    let pods = if id.is("batch", "Job") { Vec::new() } else { pods(api, id, object).await? };
    let (mut seen, mut first) = (seen.0.lock().expect("no holder panics"), None);
    for pod in pods.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        for container in array(pod, "/status/containerStatuses") {
            let probes = |spec: &Json| spec["name"] == container["name"] && !spec["readinessProbe"].is_null();
            let trusted = array(pod, "/spec/containers").iter().any(probes) && count(container, "/restartCount") == 0;
            let started = string(container, "/state/running/startedAt").parse::<Timestamp>().ok();
            let old = started.is_some_and(|at| Timestamp::now().duration_since(at) > LONG_AGO);
            let watched = seen.entry(string(container, "/containerID").into()).or_insert_with(Instant::now).elapsed();
            if !(trusted || old || (started.is_some() && watched >= STEADY)) {
                first.get_or_insert_with(|| format!("pod {} must stay up for {STEADY:?}", pod_name(pod)));
            }
        }
    }
    Ok(first)
}

/// Its pods that are not ready, newest first.
pub async fn unready_pods(api: &Api<'_>, id: &Identity, object: &Json) -> Result<Vec<Json>> {
    let mut pods = pods(api, id, object).await?;
    pods.retain(|pod| !holds(pod, "Ready"));
    pods.sort_by(|a, b| string(b, "/metadata/creationTimestamp").cmp(string(a, "/metadata/creationTimestamp")));
    Ok(pods)
}

/// The container that holds a pod up.
fn culprit(pod: &Json) -> Option<&Json> {
    let containers = array(pod, "/status/initContainerStatuses").iter().chain(array(pod, "/status/containerStatuses"));
    { containers }.find(|container| container["ready"] != true)
}

pub fn restarts(pod: &Json) -> u64 {
    culprit(pod).map_or(0, |container| count(container, "/restartCount"))
}

/// Whether waiting longer is pointless, given the restarts that were seen during this wait.
pub fn is_hopeless(object: &Json, restarts_seen: u64) -> bool {
    holds(object, "Failed") || restarts_seen >= CRASH_LIMIT
}

/// One line: `pod kube-system/dns-x: container dns is CrashLoopBackOff, last exit code 1`.
pub fn pod_state(pod: &Json) -> String {
    let state = match culprit(pod) {
        Some(container) => {
            let reason = ["/state/waiting/reason", "/state/terminated/reason"].map(|at| string(container, at)).concat();
            let mut state = format!("container {} is ", string(container, "/name"));
            state += if reason.is_empty() { "running but not ready" } else { &reason };
            let mut ends = ["/state/terminated/exitCode", "/lastState/terminated/exitCode"].into_iter();
            if let Some(code) = ends.find_map(|at| container.pointer(at)) {
                let _ = write!(state, ", last exit code {code}, {} restarts", restarts(pod));
            }
            state
        }
        None => {
            let scheduling = condition(pod, "PodScheduled").map_or("", |condition| string(condition, "/message"));
            format!("{} {scheduling}", string(pod, "/status/phase"))
        }
    };
    format!("pod {}: {}", pod_name(pod), state.trim_end())
}

/// The evidence for a workload that is not available: a pod's state, events and log.
pub async fn diagnose(api: &Api<'_>, id: &Identity, object: &Json) -> Result<String> {
    let mut report = String::new();
    let pods = unready_pods(api, id, object).await?;
    let subject = pods.first().unwrap_or(object);
    match pods.first() {
        Some(pod) => writeln!(report, "{}", pod_state(pod))?,
        None => {
            let messages = array(object, "/status/conditions").iter().map(|condition| string(condition, "/message"));
            messages.filter(|message| !message.is_empty()).try_for_each(|message| writeln!(report, "{message}"))?;
        }
    }
    let uid = string(subject, "/metadata/uid");
    let mut events = api.list(&format!("/api/v1/events?fieldSelector=involvedObject.uid%3D{uid}")).await?;
    events.sort_by(|a, b| string(a, "/lastTimestamp").cmp(string(b, "/lastTimestamp")));
    for event in &events[events.len().saturating_sub(EVENTS)..] {
        writeln!(report, "event {}: {}", string(event, "/reason"), string(event, "/message"))?;
    }
    if let Some(container) = pods.first().and_then(culprit) {
        let name = string(container, "/name");
        let path = format!("{}/log?container={name}&tailLines={LOG_LINES}&limitBytes=16384", pod_path(subject));
        let log = api.text(Method::GET, &path, None).await.unwrap_or_else(|error| format!("(no log: {error:#})"));
        writeln!(report, "last lines of container {name}:\n{log}")?;
    }
    Ok(report.trim_end().replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_done_only_when_its_new_pods_are_all_that_is_left() {
        let id = Identity {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            namespace: "n".into(),
            name: "d".into(),
        };
        for (seen, updated, available, total, lacks) in [
            (2, 2, 2, 2, None),
            (1, 2, 2, 2, Some("its controller has not seen it yet")),
            (2, 2, 1, 2, Some("1 of 2 pods are available")),
            (2, 2, 2, 3, Some("2 of 3 pods are up to date")),
        ] {
            let status = json!({ "observedGeneration": seen, "updatedReplicas": updated, "availableReplicas": available, "replicas": total });
            let object = json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2 }, "status": status });
            assert_eq!(unfinished(&id, &object).as_deref(), lacks);
        }
    }
}
