//! Whether pods can be created at all. One webhook that doesn't answer stops every workload from being repaired.

use anyhow::{Result, bail};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::kubernetes::client::{Api, Rejection};
use crate::kubernetes::documents::Identity;

pub fn is_webhook(id: &Identity) -> bool {
    id.group() == "admissionregistration.k8s.io"
        && matches!(&*id.kind, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration")
}

/// A policy that turns the pod away is working, so only a webhook that cannot be asked counts.
pub async fn confirm(api: &Api<'_>) -> Result<()> {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "generateName": "kprov-admission-" },
        "spec": { "containers": [{ "name": "none", "image": "kprov.invalid/none" }] },
    });
    let refusal = api.post::<IgnoredAny>("/api/v1/namespaces/default/pods?dryRun=All", &pod).await.err();
    match refusal.as_ref().and_then(|error| error.downcast_ref::<Rejection>()) {
        Some(it) if it.message.contains("failed calling webhook") => bail!("no pod can be created: {it}"),
        _ => Ok(()),
    }
}
