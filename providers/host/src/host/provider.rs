//! What the resources on hosts share during a run.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, Pool};

use super::arguments::OnHost;
use super::first_contact::FirstContact;

pub struct HostProvider {
    pub(super) pool: Arc<Pool>,
    pub(super) first_contact: FirstContact,
    /// For each start group, whether one of its services has started. The lock is held by the one that is trying.
    groups: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<bool>>>>,
}

impl HostProvider {
    pub fn new(pool: Arc<Pool>) -> HostProvider {
        HostProvider { first_contact: FirstContact::new(pool.clone()), pool, groups: Mutex::default() }
    }

    /// No step here can do without its host, so that is waited for.
    pub(super) fn host(&self, ctx: &Context, on: &OnHost) -> Result<Host> {
        Ok(self.pool.host(ctx, &on.host)?.patient(ctx))
    }

    /// Lets one of several new services start before the others, so that it alone sets up what they share. An edge in
    /// the graph would make one node special, and hold up the others whenever it is down. Here the first to arrive
    /// leads, and if it fails the next one does.
    pub(super) async fn in_group<F>(&self, ctx: &Context, group: Option<&str>, start: F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let Some(group) = group.filter(|group| !group.is_empty()) else { return start.await };
        let lock = self.groups.lock().entry(group.to_owned()).or_default().clone();
        let look = || async { Ok(lock.try_lock().map_or(Poll::Pending("it is starting".into()), Poll::Ready)) };
        // The first one's own timeout bounds this wait.
        let mut started = ctx.wait_for(&format!("the first of {group}"), Duration::MAX, look).await?;
        if *started {
            drop(started);
            return start.await;
        }
        start.await?;
        *started = true;
        Ok(())
    }
}
