//! `etcd_snapshot`

use kprov_contract::prelude::*;
use kprov_kit::atomic::write_private;
use kprov_ssh::Pool;
use kprov_state::Keys;

use super::objects::{Snapshot, recorded_id};
use super::session::Etcd;
use super::survey::Survey;
use crate::daemon::{Step, ready_unless_failed};

/// A decrypted snapshot is kept in memory only, so an interrupted restore is resumed by restoring again.
pub const UNFINISHED_RESTORE: &str = "a restore was left unfinished; run `kprov restore` again, with the same file";

/// From a member that has caught up, so that it holds every write acknowledged so far.
pub async fn take(pool: &Pool, ctx: &Context, cluster: &str) -> Result<Vec<u8>> {
    Survey::take(pool, ctx, cluster).await?.healthy(None)?.client.snapshot().await
}

impl Resource<Snapshot> for Etcd {
    fn plan(&self, draft: &mut Draft<Snapshot>) -> Result<(), Diagnostic> {
        if draft.prior.is_none() {
            draft.set_value(Snapshot::PATH, Value::null());
        } else if draft.changes(Snapshot::TRIGGERS) {
            draft.set_unknown(Snapshot::PATH);
            draft.note("saves a snapshot of etcd first");
        }
        Step::plan(draft)
    }

    async fn create(&self, _ctx: &Context, planned: Snapshot) -> Result<Snapshot> {
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, prior: Snapshot, planned: Snapshot) -> Result<Snapshot> {
        let cluster = &*planned.cluster;
        if !planned.path.is_unknown() || recorded_id(ctx, cluster).is_none() {
            return Ok(Snapshot { path: prior.path, ..planned });
        }
        let take = || async { Ok(ready_unless_failed(take(&self.pool, ctx, cluster).await)) };
        let snapshot = ctx.wait_for("a snapshot of etcd", planned.step.timeout, take).await?;
        let (keys, now) = (Keys::from_environment()?, jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
        let suffix = if keys.can_encrypt() { ".age" } else { "" };
        let path = Path::new(&planned.directory).join(format!("etcd-{now}-{cluster:.8}.db{suffix}"));
        let (project, whole) = (ctx.dir().to_owned(), ctx.dir().join(&path));
        let save = move || {
            write_private(&project, &whole, &if keys.can_encrypt() { keys.encrypt(&snapshot)? } else { snapshot })
        };
        tokio::task::spawn_blocking(save).await??;
        Ok(Snapshot { path: (*path.to_string_lossy()).into(), ..planned })
    }
}
