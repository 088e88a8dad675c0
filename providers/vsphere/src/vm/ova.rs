//! Deploying a local OVA: the server reads its descriptor, and then takes its disks through a lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures::TryStreamExt as _;
use kprov_contract::{Context, Poll};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Url};
use tokio::io::AsyncReadExt as _;
use tokio_util::io::ReaderStream;

use super::machine::UPLOADING;
use super::package::{Package, Part};
use super::source::{Placement, birth_settings};
use crate::client::{Client, Fault};
use crate::inventory::{NETWORK, escape};
use crate::properties::TASK_TIMEOUT;
use crate::trust::Trust;
use crate::xml::{Moref, Node};

/// How long an upload may go without sending anything.
const STALL: Duration = Duration::from_mins(5);

/// The OVA doesn't suit the machine's arguments.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

pub async fn deploy(client: &Client, ctx: &Context, place: &Placement, object: &Value, how: &Value) -> Result<Moref> {
    let path = ctx.dir().join(how.text("local_ovf_path"));
    let package = tokio::task::spawn_blocking(move || Package::read(&path)).await?;
    let package = package.with_context(|| format!("cannot read {}", how.attr("local_ovf_path")))?;
    let result = import_spec(client, place, object, how, &package).await?;
    let mut files = Vec::new();
    for item in result.each("fileItem") {
        let name = item.str("path");
        let plain = matches!(item.str("compressionMethod"), "" | "identity") && item.int("chunkSize") == 0;
        ensure!(plain, "the OVA's {name:?} is compressed or split, which kprov doesn't support");
        files.push((item, package.part(name).context("cannot use the OVA")?));
    }

    let mut spec = result.get("importSpec").clone().named("spec");
    let config = spec
        .children
        .iter_mut()
        .find(|part| part.name == "configSpec")
        .context("the OVA is not one virtual machine")?;
    let earlier = [
        "memoryMB",
        "deviceChange",
        "cpuAllocation",
        "memoryAllocation",
        "latencySensitivity",
        "cpuAffinity",
        "memoryAffinity",
        "networkShaper",
        "cpuFeatureMask",
        "extraConfig",
    ];
    let at = config
        .children
        .iter()
        .rposition(|field| earlier.contains(&field.name.as_str()))
        .map_or(config.children.len(), |at| at + 1);
    config.children.splice(at..at, birth_settings(object, &format!("{}{UPLOADING}", object.text("id"))));
    let import = Client::request("ImportVApp", &place.pool).child(spec).reference("folder", &place.folder);
    let lease = client.call_for_object(import.reference("host", place.host.as_ref())).await?;

    let uploaded = upload_all(client, ctx, &lease, &files).await;
    if uploaded.is_err() {
        // This deletes the machine. If it fails too, the next run finds the machine by its mark.
        let _ = client.call(Client::request("HttpNfcLeaseAbort", &lease)).await;
    }
    uploaded
}

/// Changes nothing.
pub async fn import_spec(
    client: &Client,
    place: &Placement,
    object: &Value,
    how: &Value,
    package: &Package,
) -> Result<Node> {
    let inventory = client.inventory().await?;
    let names: Vec<_> = package
        .envelope
        .get("NetworkSection")
        .each("Network")
        .filter_map(|network| network.attribute("name"))
        .collect();
    let map = how.attr("ovf_network_map");
    if let Some((stranger, _)) = map.entries().iter().find(|(name, _)| !names.contains(&&**name)) {
        bail!(Unusable(format!("the OVA has no network {stranger:?}; it has {names:?}")));
    }
    let first = object.attr("network_interface").items().first().map(|card| card.text("network_id"));
    let mut mappings = Vec::new();
    for name in names {
        if let Some(id) = map.attr(name).as_str().or(first) {
            mappings.push(
                Node::new("networkMapping")
                    .field("name", name)
                    .reference("network", &inventory.get(NETWORK, id)?.moref),
            );
        }
    }
    let parameters = Node::new("cisp")
        .field("locale", "US")
        .field("deploymentOption", how.text("deployment_option"))
        .field("entityName", escape(object.text("name")))
        .reference("hostSystem", place.host.as_ref())
        .all(mappings)
        .field("diskProvisioning", how.text("disk_provisioning"));
    let request = Client::request("CreateImportSpec", &client.service("ovfManager"))
        .field("ovfDescriptor", &package.descriptor)
        .reference("resourcePool", &place.pool)
        .reference("datastore", &place.datastore()?.moref)
        .child(parameters);
    let result = client.call(request).await.context("vSphere cannot use the OVA")?;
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
    client.call(Client::request("HttpNfcLeaseComplete", lease)).await?;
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
            client
                .call(Client::request("HttpNfcLeaseProgress", lease).field("percent", done * 100 / total.max(1)))
                .await?;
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
    let status = response
        .map_err(reqwest::Error::without_url)
        .with_context(|| format!("cannot reach the host {host}"))?
        .status();
    ensure!(status.is_success(), "{host} answered {status}");
    Ok(())
}
