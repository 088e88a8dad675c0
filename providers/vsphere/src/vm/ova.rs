//! Deploying a local OVA: the server reads its descriptor, and then takes its disks through a lease.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt as _;
use kprov_contract::prelude::*;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Url};
use tokio::io::AsyncReadExt as _;
use tokio_util::io::ReaderStream;

use super::machine::UPLOADING;
use super::package::{Package, Part};
use super::schema::{Ovf, Vm};
use super::source::{Placement, birth_settings};
use crate::client::{Client, Fault};
use crate::inventory::{NETWORK, escape};
use crate::properties::TASK_TIMEOUT;
use crate::trust::Trust;
use crate::xml::{Moref, Node};

/// How long an upload may go without sending anything.
const STALL: Duration = Duration::from_mins(5);
/// The elements of a configuration spec that its advanced settings must follow.
const UP_TO_SETTINGS: &str = "memoryMB deviceChange cpuAllocation memoryAllocation latencySensitivity cpuAffinity \
    memoryAffinity networkShaper cpuFeatureMask extraConfig";

/// The OVA doesn't suit the machine's arguments.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

pub async fn deploy(client: &Client, ctx: &Context, place: &Placement, vm: &Vm, how: &Ovf) -> Result<Moref> {
    let path = ctx.dir().join(&*how.local_ovf_path);
    let package = tokio::task::spawn_blocking(move || Package::read(&path)).await?;
    let package = package.with_context(|| format!("cannot read {}", how.local_ovf_path.shown()))?;
    let network = vm.cards().first().map(|card| &*card.network_id);
    let result = import_spec(client, place, &vm.name, network, how, &package).await?;
    let mut files = Vec::new();
    for item in result.each("fileItem") {
        let name = item.str("path");
        let plain = matches!(item.str("compressionMethod"), "" | "identity") && item.int("chunkSize") == 0;
        ensure!(plain, "the OVA's {name:?} is compressed or split, which kprov doesn't support");
        files.push((item, package.part(name).context("cannot use the OVA")?));
    }

    let mut spec = result.get("importSpec").clone().named("spec");
    let config = spec.children.iter_mut().find(|part| part.name == "configSpec");
    let fields = &mut config.context("the OVA is not one virtual machine")?.children;
    let last = fields.iter().rposition(|field| UP_TO_SETTINGS.split(' ').any(|name| name == field.name));
    let at = last.map_or(fields.len(), |last| last + 1);
    fields.splice(at..at, birth_settings(vm, &format!("{}{UPLOADING}", vm.id.get()?)));
    let import = place.pool.request("ImportVApp").child(spec).reference("folder", &place.folder);
    let lease = client.call_for_object(import.reference("host", place.host.as_ref())).await?;

    let uploaded = upload_all(client, ctx, &lease, &files).await;
    if uploaded.is_err() {
        // This deletes the machine. If it fails too, the next run finds the machine by its mark.
        let _ = client.call(lease.request("HttpNfcLeaseAbort")).await;
    }
    uploaded
}

/// Changes nothing. `network` is for those that `how` doesn't map.
pub async fn import_spec(
    client: &Client,
    place: &Placement,
    name: &str,
    network: Option<&str>,
    how: &Ovf,
    package: &Package,
) -> Result<Node> {
    let inventory = client.inventory().await?;
    let networks = package.envelope.get("NetworkSection").each("Network");
    let names: Vec<_> = networks.filter_map(|network| network.attribute("name")).collect();
    if let Some(stranger) = how.ovf_network_map.keys().find(|name| !names.contains(&name.as_str())) {
        bail!(Unusable(format!("the OVA has no network {stranger:?}; it has {names:?}")));
    }
    let mut mappings = Vec::new();
    for name in names {
        let Some(id) = how.ovf_network_map.get(name).map(String::as_str).or(network) else { continue };
        let target = &inventory.get(NETWORK, id)?.moref;
        mappings.push(Node::new("networkMapping").field("name", name).reference("network", target));
    }
    let parameters = Node::new("cisp")
        .field("locale", "US")
        .field("deploymentOption", how.deployment_option.as_deref().unwrap_or(""))
        .field("entityName", escape(name))
        .reference("hostSystem", place.host.as_ref())
        .all(mappings)
        .field("diskProvisioning", &how.disk_provisioning);
    let request = client.service("ovfManager").request("CreateImportSpec").field("ovfDescriptor", &package.descriptor);
    let request = request.reference("resourcePool", &place.pool).reference("datastore", &place.datastore()?.moref);
    let result = client.call(request.child(parameters)).await.context("vSphere cannot use the OVA")?;
    if result.has("error") {
        return Err(Fault::localized(result.get("error"))).context("vSphere cannot use the OVA");
    }
    Ok(result)
}

async fn upload_all(client: &Client, ctx: &Context, lease: &Moref, files: &[(&Node, &Part)]) -> Result<Moref> {
    let ready = ctx.wait_for("vSphere to make room for the OVA", TASK_TIMEOUT, || async {
        let props =
            client.properties(lease, &["state", "info", "error"]).await?.context("vSphere dropped the upload")?.props;
        match props.str("state") {
            "ready" => Ok(Poll::Ready(props.get("info").clone())),
            "error" => Err(Fault::localized(props.get("error")).into()),
            state => Ok(Poll::Pending(state.into())),
        }
    });
    let info = ready.await?;

    let (sent, total) = (Arc::new(AtomicU64::new(0)), files.iter().map(|(_, part)| part.size).sum::<u64>());
    let uploads = async {
        for (item, part) in files {
            let target = info.each("deviceUrl").find(|target| target.str("importKey") == item.str("deviceId"));
            let target = target.context("vSphere offered no place for one of the OVA's files")?;
            let uploaded = upload(client, target, item.flag("create"), part, sent.clone()).await;
            uploaded.with_context(|| format!("cannot upload {:?}", item.str("path")))?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = uploads => outcome,
        outcome = report(client, ctx, lease, &sent, total) => outcome,
    }?;
    ctx.transferred(total, total);
    client.call(lease.request("HttpNfcLeaseComplete")).await?;
    info.get("entity").moref().context("vSphere made no machine")
}

/// Shows progress and keeps the lease alive. It ends only with an error.
async fn report(client: &Client, ctx: &Context, lease: &Moref, sent: &AtomicU64, total: u64) -> Result<()> {
    let mut moved = (0, std::time::Instant::now());
    for tick in 0_u64.. {
        let done = sent.load(Ordering::Relaxed);
        ctx.transferred(done, total);
        if done != moved.0 {
            moved = (done, std::time::Instant::now());
        }
        ensure!(moved.1.elapsed() < STALL, "the upload has stalled at {done} of {total} bytes");
        if tick % 25 == 24 {
            client.call(lease.request("HttpNfcLeaseProgress").field("percent", done * 100 / total.max(1))).await?;
        }
        ctx.pause(Duration::from_millis(200)).await?;
    }
    Ok(())
}

async fn upload(client: &Client, target: &Node, create: bool, part: &Part, sent: Arc<AtomicU64>) -> Result<()> {
    // `*` stands for the server itself. Otherwise it is a host, whose certificate vCenter vouches for.
    let (url, http) = match (target.str("url").strip_prefix("https://*"), target.str("sslThumbprint")) {
        (Some(rest), _) => (client.url.join(&rest[rest.find('/').unwrap_or(0)..])?, client.http.clone()),
        (None, "") => (Url::parse(target.str("url"))?, client.http.clone()),
        (None, thumbprint) => (Url::parse(target.str("url"))?, Trust::thumbprint(thumbprint)?.client()?),
    };
    let host = url.authority().to_owned();
    let bytes = ReaderStream::with_capacity(tokio::fs::File::from_std(part.open()?).take(part.size), 1 << 18);
    let bytes = bytes.inspect_ok(move |chunk| {
        sent.fetch_add(chunk.len() as u64, Ordering::Relaxed);
    });
    let request = if create {
        http.put(url).header("Overwrite", "t")
    } else {
        http.post(url).header(CONTENT_TYPE, "application/x-vnd.vmware-streamVmdk")
    };
    let response = request.header(CONTENT_LENGTH, part.size).body(Body::wrap_stream(bytes)).send().await;
    // The URL is a ticket, so it stays out of messages.
    let response = response.map_err(reqwest::Error::without_url);
    let status = response.with_context(|| format!("cannot reach the host {host}"))?.status();
    ensure!(status.is_success(), "{host} answered {status}");
    Ok(())
}
