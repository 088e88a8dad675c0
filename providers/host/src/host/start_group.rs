//! Lets one of several new services start before the others, so that it alone sets up what they share.
//!
//! An edge in the graph would make one node special, and hold up the others whenever it is down. Here
//! the first to arrive leads, and if it fails the next one does.

use std::collections::HashMap;
use std::sync::Mutex;

use kprov_contract::prelude::*;

/// For each group, whether one of its services has started. The lock is held by the one that is trying.
#[derive(Default)]
pub struct StartGroups(Mutex<HashMap<String, Arc<tokio::sync::Mutex<bool>>>>);

impl StartGroups {
    pub async fn run(&self, ctx: &Context, group: Option<&str>, start: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(group) = group.filter(|group| !group.is_empty()) else { return start.await };
        let lock = self.0.lock().expect("no holder panics").entry(group.to_owned()).or_default().clone();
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
