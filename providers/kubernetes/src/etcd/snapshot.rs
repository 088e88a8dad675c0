//! `etcd_snapshot`

use std::io::{self, BufWriter, Write as _};

use kprov_contract::prelude::*;
use kprov_ssh::Pool;
use kprov_state::Keys;
use tokio_util::sync::CancellationToken;

use super::download::Download;
use super::new_file::NewFile;
use super::objects::{Snapshot, recorded_id};
use super::session::Etcd;
use super::survey::Survey;
use crate::daemon::{Step, ready_unless_failed};

/// The state keeps no copy of a snapshot, so an interrupted restore is resumed by restoring again.
pub const UNFINISHED_RESTORE: &str = "a restore was left unfinished; run `kprov restore` again, with the same file";

/// From a member that has caught up, so that it holds every write acknowledged so far.
pub async fn take(pool: &Pool, ctx: &Context, cluster: &str, stop: CancellationToken) -> Result<Download> {
    Download::start(&Survey::take(pool, ctx, cluster).await?.healthy(None)?.client, stop).await
}

fn save(mut download: Download, new: NewFile, keys: &Keys) -> Result<()> {
    let mut file = BufWriter::new(&new.file);
    if keys.can_encrypt() {
        let mut sealed = keys.encrypting(&mut file)?;
        io::copy(&mut download, &mut sealed)?;
        sealed.finish()?;
    } else {
        io::copy(&mut download, &mut file)?;
    }
    file.flush()?;
    drop(file);
    new.publish()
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
        let (keys, stop) = (&Keys::from_environment()?, &CancellationToken::new());
        let _ends_the_download = stop.drop_guard_ref();
        let (directory, suffix) = (Path::new(&planned.directory), if keys.can_encrypt() { ".age" } else { "" });
        let attempt = || async move {
            let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
            let path = directory.join(format!("etcd-{now}-{cluster:.8}.db{suffix}"));
            let (new, keys) = (NewFile::create(ctx.dir(), &ctx.dir().join(&path))?, keys.clone());
            let saved = async {
                let download = take(&self.pool, ctx, cluster, stop.clone()).await?;
                tokio::task::spawn_blocking(move || save(download, new, &keys)).await?
            };
            Ok(ready_unless_failed(saved.await.map(|()| path)))
        };
        let path = ctx.wait_for("a snapshot of etcd", planned.step.timeout, attempt).await?;
        Ok(Snapshot { path: (*path.to_string_lossy()).into(), ..planned })
    }
}
