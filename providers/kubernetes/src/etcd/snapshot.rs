//! `etcd_snapshot`

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::atomic::write_private;
use kprov_kit::attrs::Attrs;
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::Pool;
use kprov_state::Keys;

use super::cluster_attribute;
use super::session::Session;
use super::survey::{Survey, recorded_id};
use crate::daemon::{self, ready_unless_failed};

/// A decrypted snapshot is kept in memory only, so an interrupted restore is resumed by restoring again.
pub(super) const UNFINISHED_RESTORE: &str =
    "a restore was left unfinished; run `kprov restore` again, with the same file";

/// From a member that has caught up, so that it holds every write acknowledged so far.
pub async fn take(pool: &Pool, ctx: &Context, cluster: &str) -> Result<Vec<u8>> {
    Survey::take(pool, ctx, cluster).await?.healthy(None)?.client.snapshot().await
}

pub struct Snapshot(pub Arc<Session>);

#[async_trait]
impl Resource for Snapshot {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            Attr::required("triggers", Type::map(Type::String), "A snapshot is taken whenever these change."),
            Attr::optional("directory", Type::String, "Where snapshots go, on this machine.").default("snapshots"),
            Attr::computed("path", Type::String, "The last snapshot, which `kprov restore` accepts."),
        ];
        let doc = "Saves etcd's data before a risky change, such as an upgrade. Creating it saves nothing, and deleting \
                   it keeps the files.";
        Schema::new("etcd_snapshot", doc, own.into_iter().chain(daemon::step_attributes()))
            .deriving(&["path"], &["directory"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if draft.prior.is_none() {
            draft.set("path", Value::null());
        } else if draft.changes("triggers") {
            draft.set_unknown("path");
            draft.note("saves a snapshot of etcd first");
        }
        daemon::plan_step(draft)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let cluster = planned.text("cluster");
        if !planned.attr("path").is_unknown() || recorded_id(ctx, cluster).is_none() {
            return Ok(planned.with("path", prior.attr("path").clone()));
        }
        let take = || async { Ok(ready_unless_failed(take(&self.0.pool, ctx, cluster).await)) };
        let snapshot = ctx.wait_for("a snapshot of etcd", duration::of(planned, "timeout")?, take).await?;
        let (keys, now) = (Keys::from_environment()?, jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
        let suffix = if keys.can_encrypt() { ".age" } else { "" };
        let path = Path::new(planned.text("directory")).join(format!("etcd-{now}-{cluster:.8}.db{suffix}"));
        let (project, whole) = (ctx.dir().to_owned(), ctx.dir().join(&path));
        let save = move || {
            write_private(&project, &whole, &if keys.can_encrypt() { keys.encrypt(&snapshot)? } else { snapshot })
        };
        tokio::task::spawn_blocking(save).await??;
        Ok(planned.with("path", &*path.to_string_lossy()))
    }
}
