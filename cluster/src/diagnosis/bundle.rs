//! An archive of reports and logs to hand to someone else. It holds no state and no delivered file.

use flate2::Compression;
use flate2::write::GzEncoder;
use kprov_kubernetes::kubernetes::replies::{Event, Pod};
use kprov_kubernetes::kubernetes::workloads;

use super::prelude::*;
use super::{Diagnosis, status};

const LOG_LINES: usize = 1000;

const SYSTEM: &str = r#"for command in 'date -u' 'uname -a' 'cat /etc/os-release' uptime 'cat /proc/meminfo' 'df -hl' \
  'ip address' 'ip route' 'cat /etc/resolv.conf' 'cat /etc/hosts' 'ss -ltn' 'systemctl --no-pager --failed'; do
  printf '\n$ %s\n' "$command"; timeout 5 $command 2>&1
done"#;

/// Read from the disk, so that the control plane's static pods are there when the API is down.
const SYSTEM_PODS: &str = r#"for log in /var/log/pods/kube-system_*/*/*.log; do
  [ ! -f "$log" ] || tail -v -n 200 "$log"
done"#;

/// A gzipped tar archive. What cannot be collected is replaced by the reason.
pub async fn bundle(subject: &Subject, diagnosis: &Diagnosis) -> Result<Vec<u8>> {
    let (status, hosts, clusters) = tokio::join!(
        status(subject),
        together(subject.all::<SshHost>().iter().map(|host| host_files(subject, host))),
        together(subject.created::<Cluster>().map(|cluster| cluster_files(subject, cluster))),
    );
    // These two are clean already, and hiding more could break their syntax.
    let mut files = vec![("doctor.json".to_owned(), serde_json::to_string_pretty(diagnosis)?)];
    if let Ok(status) = status {
        files.push(("status.json".to_owned(), serde_json::to_string_pretty(&status)?));
    }
    let collected = hosts.into_iter().chain(clusters).flatten();
    files.extend(collected.map(|(path, text)| (subject.secrets.hide_name(&path), subject.secrets.hide(&text))));

    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("kprov-bundle/{path}"), text.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// A user's name as one part of a path.
fn segment(name: &str) -> String {
    let safe = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-@".contains(c), "_");
    if safe.trim_matches('.').is_empty() { format!("_{safe}") } else { safe }
}

async fn host_files(subject: &Subject, host: &SshHost) -> Vec<(String, String)> {
    let path = |file: &str| format!("hosts/{}/{}", segment(&host.name), segment(file));
    let run = |script: String| {
        promptly(async move {
            let output = subject.pool.host_of(host)?.run(&script).await?;
            Ok(output.stdout + &output.stderr)
        })
    };
    let mut files = match run(SYSTEM.into()).await {
        Ok(text) => vec![(path("system.txt"), text)],
        Err(why) => return vec![(path("unreachable.txt"), why)],
    };
    let mut units = BTreeSet::new();
    units.extend(subject.within(&host.id, |it: &HostService| &it.on.host).iter().map(|it| unit_name(&it.name)));
    units.extend(subject.within(&host.id, |it: &Join| &it.host).iter().map(|it| unit_name(&it.service)));
    units.extend(subject.within(&host.id, |it: &ApiGate| &it.host).iter().map(|it| unit_name(&it.service)));
    units.extend(subject.within(&host.id, |it: &NodeGate| &it.host).iter().map(|it| unit_name(&it.service)));
    let journal = format!("journalctl --no-pager --quiet --utc --output short-iso --lines {LOG_LINES}");
    let scripts = units.iter().map(|unit| (format!("{unit}.log"), format!("{journal} --unit={}", quote(unit))));
    for (file, script) in scripts.chain([("kube-system-pods.log".to_owned(), SYSTEM_PODS.to_owned())]) {
        let text = run(script).await.unwrap_or_else(|why| why);
        files.extend((!text.is_empty()).then(|| (path(&file), text)));
    }
    files
}

async fn cluster_files(subject: &Subject, cluster: &Cluster) -> Vec<(String, String)> {
    let api = &subject.api(cluster);
    let pods = promptly(async { Ok(api.list("/api/v1/pods").await?.iter().map(pod_line).collect()) });
    let events = promptly(async { Ok(api.list("/api/v1/events?limit=2000").await?.iter().map(event_line).collect()) });
    let (pods, events) = tokio::join!(pods, events);
    let file = |name, text: Result<String, String>| {
        (format!("kubernetes/{}/{name}", segment(&cluster.name)), text.unwrap_or_else(|why| why))
    };
    vec![file("pods.txt", pods), file("events.txt", events)]
}

/// Not the pod itself, whose environment may hold secrets.
fn pod_line(pod: &Pod) -> String {
    let state = if pod.is_ready() { format!("pod {pod}: Ready") } else { workloads::pod_state(pod) };
    format!("{state} (node {})\n", pod.spec.node_name)
}

fn event_line(Event { metadata, involved_object: about, last_timestamp, r#type, reason, message }: &Event) -> String {
    format!("{last_timestamp} {type} {reason} {} {} {} {message}\n", about.kind, metadata.namespace, about.name)
}
