//! State in S3.
//!
//! The object at `key` is a small head: the lock, and which objects under `key.parts/` make up the
//! state. A write stores a part under a name that no one else uses, and then swaps the head on the
//! condition that it hasn't changed. That one swap commits, renews the lease and fences.

mod bucket;
pub mod reader;
mod session;
mod xml;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use self::bucket::{Bucket, WRONG_ETAG};
use super::remote::{Heartbeat, LEASE_REMEDY, LOCK_LOST, back_off, wait};
use super::{Backend, Ledger, Settings, Stored, check_release};
use crate::format::{Format, Intact};
use crate::{Lease, LockInfo, Locked};

const FORMAT: Format = Format { name: "kprov-s3-head", version: 1, noun: "kprov's state" };
const AT_ONCE: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Head {
    format: String,
    version: u64,
    /// Grows with every swap, so that no two heads have the same ETag.
    revision: u64,
    lock: Option<LockInfo>,
    lease_seconds: u64,
    /// Grows with every snapshot, and starts the names of its parts. Zero until there is one.
    generation: u64,
    /// The IDs of the locks that the snapshot and the frames were written under.
    snapshot_writer: String,
    journal_writer: String,
    frames: u64,
}

impl Head {
    fn is_held_by(&self, id: &str) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.id == id)
    }
}

/// A head, and the ETag that it is stored with.
#[derive(Clone, Default)]
struct Seen {
    head: Head,
    etag: Option<String>,
}

struct S3 {
    place: Arc<Place>,
    lease: Duration,
    /// What the keys of the other workspaces start with.
    workspaces: String,
    held: Option<(Arc<Hold>, Heartbeat)>,
}

struct Place {
    bucket: Bucket,
    key: String,
}

/// An object under `key.parts/`.
struct Part {
    key: String,
    generation: u64,
    is_snapshot: bool,
}

struct Hold {
    place: Arc<Place>,
    id: String,
    seen: Mutex<Seen>,
}

pub fn configure(settings: &mut Settings) -> Result<Box<dyn Backend>> {
    let (key, lease) = (settings.text("key", &[])?, settings.lease()?);
    let unlocked = settings.is_set("use_lockfile") && !settings.flag("use_lockfile")?;
    ensure!(!unlocked, "the s3 backend always locks; remove `use_lockfile`");
    let prefix = settings.text("workspace_key_prefix", &[])?.unwrap_or_else(|| "env:".into());
    let bucket = Bucket::configure(settings)?;
    let key = key.context("the s3 backend needs `key`")?;
    let workspaces = if prefix.is_empty() { prefix } else { prefix + "/" };
    let key = settings.workspace().map(|name| format!("{workspaces}{name}/{key}")).unwrap_or(key);
    let is_path = key.split('/').all(|part| !["", ".", ".."].contains(&part));
    ensure!(is_path, "the s3 backend's `key` must be a plain path, such as clusters/prod");
    Ok(Box::new(S3 { place: Arc::new(Place { bucket, key }), lease, workspaces, held: None }))
}

impl Place {
    fn parts(&self) -> String {
        format!("{}.parts/", self.key)
    }

    /// Part 0 is the snapshot, and frames count from 1.
    fn part(&self, generation: u64, writer: &str, number: u64) -> String {
        format!("{}{generation:010}_{writer}_{number:08}", self.parts())
    }

    fn history(&self) -> String {
        format!("{}.history/", self.key)
    }

    /// The head, and whether its lease has run out.
    async fn head(&self) -> Result<(Seen, bool)> {
        let Some(found) = self.bucket.get(&self.key).await? else { return Ok(Default::default()) };
        let head: Head = match FORMAT.parse(&found.body) {
            // It was a head, and held nothing that its parts don't.
            Err(error) if !error.is::<Intact>() && self.was_used().await? => Head::default(),
            parsed => parsed?,
        };
        let lapsed = found.age.is_some_and(|age| age.as_secs() > head.lease_seconds.cast_signed());
        Ok((Seen { head, etag: Some(found.etag) }, lapsed))
    }

    /// Stores an edit of `seen`, unless the head has changed since.
    async fn swap(&self, seen: &Seen, edit: impl FnOnce(&mut Head)) -> Result<Option<Seen>> {
        let revision = seen.head.revision + 1;
        let mut head = Head { format: FORMAT.name.into(), version: FORMAT.version, revision, ..seen.head.clone() };
        edit(&mut head);
        let etag = self.bucket.swap(&self.key, seen.etag.as_deref(), &serde_json::to_vec_pretty(&head)?).await?;
        Ok(etag.map(|etag| Seen { head, etag: Some(etag) }))
    }

    async fn take_lock(&self, info: &LockInfo, lease: Duration) -> Result<Seen> {
        let mut attempts = 0;
        loop {
            let (seen, lapsed) = self.head().await?;
            if seen.head.lock.is_some() && !lapsed && !seen.head.is_held_by(&info.id) {
                bail!(Locked { holder: seen.head.lock, remedy: LEASE_REMEDY });
            }
            let claim = |head: &mut Head| (head.lock, head.lease_seconds) = (Some(info.clone()), lease.as_secs());
            if let Some(taken) = self.swap(&seen, claim).await? {
                return Ok(taken);
            }
            ensure!(back_off(&mut attempts).await, Locked { holder: None, remedy: LEASE_REMEDY });
        }
    }

    /// Some stores that imitate S3 ignore conditions, and would let two runs write at once.
    async fn check_conditions(&self, seen: &Seen) -> Result<()> {
        for etag in [None, Some(WRONG_ETAG.into())] {
            let stale = Seen { etag, ..seen.clone() };
            let ignored = self.swap(&stale, |_| {}).await?.is_some();
            ensure!(!ignored, "this store ignores conditional writes, so it cannot hold a lock; use another backend");
        }
        Ok(())
    }

    /// `None` if a part has gone, as it does when a writer moves on to the next generation.
    async fn fetch_parts(&self, head: &Head) -> Result<Option<Stored>> {
        let writer = |number| if number == 0 { &head.snapshot_writer } else { &head.journal_writer };
        let keys: Vec<_> = (0..=head.frames).map(|number| self.part(head.generation, writer(number), number)).collect();
        let bodies: Option<Vec<_>> = self.fetch(&keys).await?.into_iter().collect();
        let split = |mut bodies: Vec<Vec<u8>>| (Some(bodies.remove(0)), bodies.concat());
        Ok(bodies.map(split).map(|(snapshot, journal)| Stored { snapshot, journal, ..Stored::default() }))
    }

    async fn fetch(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let gets: Vec<_> = keys.iter().map(|key| self.bucket.get(key)).collect();
        let found: Vec<_> = stream::iter(gets).buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().map(|part| Some(part?.body)).collect())
    }

    async fn was_used(&self) -> Result<bool> {
        Ok(!self.list_parts().await?.is_empty() || !self.bucket.list(&self.history()).await?.is_empty())
    }

    async fn list_parts(&self) -> Result<Vec<Part>> {
        let part = |name: String| {
            let generation = name.split_once('_')?.0.parse().ok()?;
            Some(Part { key: self.parts() + &name, generation, is_snapshot: name.ends_with("_00000000") })
        };
        Ok(self.bucket.list(&self.parts()).await?.into_iter().filter_map(part).collect())
    }

    /// What there is of the last generation, when the head does not lead to a whole one.
    async fn remains(&self, head: &Head) -> Result<Stored> {
        let mut parts = self.list_parts().await?;
        let last = parts.iter().map(|part| part.generation).max();
        parts.retain(|part| Some(part.generation) == last);
        let keys: Vec<_> = parts.iter().map(|part| part.key.clone()).collect();
        let mut stored = Stored::default();
        for (part, body) in parts.iter().zip(self.fetch(&keys).await?) {
            if part.is_snapshot { stored.snapshot = body } else { stored.journal.extend(body.unwrap_or_default()) }
        }
        stored.flaw = match head.generation {
            0 => last.map(|_| format!("the object {} no longer points to what is under {}", self.key, self.parts())),
            _ => Some(format!("an object under {} is missing", self.parts())),
        };
        Ok(stored)
    }
}

impl Hold {
    /// Edits the head if the lock is still ours. The edit must be safe to make twice.
    async fn update(&self, edit: impl Fn(&mut Head)) -> Result<bool> {
        let mut seen = self.seen.lock().await;
        let mut attempts = 0;
        while seen.head.is_held_by(&self.id) {
            if let Some(swapped) = self.place.swap(&seen, &edit).await? {
                *seen = swapped;
                return Ok(true);
            }
            // Someone has taken the lock, or else a swap of ours went through and its reply was lost.
            ensure!(back_off(&mut attempts).await, "S3 keeps refusing a conditional write");
            *seen = self.place.head().await?.0;
        }
        Ok(false)
    }

    async fn put_part(&self, generation: u64, number: u64, body: &[u8]) -> Result<()> {
        self.place.bucket.put(&self.place.part(generation, &self.id, number), body).await
    }

    /// Makes the head point to parts that have been stored.
    async fn commit(&self, edit: impl Fn(&mut Head)) -> Result<()> {
        ensure!(self.update(edit).await?, LOCK_LOST);
        Ok(())
    }

    /// Starts a generation with a snapshot and any frames, and deletes the earlier ones.
    async fn supersede(&self, parts: &[&[u8]]) -> Result<()> {
        // Only what was there before goes, so even a writer that has since lost its lock deletes nothing live.
        let earlier = self.place.list_parts().await?;
        let current = self.seen.lock().await.head.generation;
        let generation = earlier.iter().map(|part| part.generation).fold(current, u64::max) + 1;
        for (number, body) in (0..).zip(parts) {
            self.put_part(generation, number, body).await?;
        }
        let point = |head: &mut Head| {
            (head.generation, head.frames) = (generation, parts.len() as u64 - 1);
            (head.snapshot_writer, head.journal_writer) = (self.id.clone(), self.id.clone());
        };
        self.commit(point).await?;
        let deletes: Vec<_> = earlier.iter().map(|part| self.place.bucket.delete(&part.key)).collect();
        stream::iter(deletes).buffer_unordered(AT_ONCE).try_collect().await
    }
}

impl S3 {
    fn hold(&self) -> Result<&Hold> {
        Ok(&self.held.as_ref().context(LOCK_LOST)?.0)
    }

    /// For writes that do not go through the head.
    fn check_held(&self) -> Result<()> {
        let (seen, lapsed) = wait(self.place.head())?;
        let hold = self.hold()?;
        ensure!(seen.head.is_held_by(&hold.id), LOCK_LOST);
        if lapsed { wait(hold.commit(|_| {})) } else { Ok(()) }
    }

    fn historic(&self, serial: u64) -> String {
        format!("{}{serial:020}", self.place.history())
    }
}

impl Backend for S3 {
    fn describe(&self) -> String {
        let Place { bucket, key } = &*self.place;
        let origin = bucket.origin.as_ref().map(|origin| format!(" on {origin}")).unwrap_or_default();
        format!("s3://{}/{key}{origin}", bucket.name)
    }

    fn lock(&mut self, info: &LockInfo) -> Result<()> {
        let lease = Lease::new(self.lease);
        let seen = wait(self.place.take_lock(info, self.lease))?;
        let hold = Arc::new(Hold { place: self.place.clone(), id: info.id.clone(), seen: Mutex::new(seen.clone()) });
        let renewing = hold.clone();
        let heartbeat = Heartbeat::start(lease, move || {
            let hold = renewing.clone();
            async move { hold.update(|_| {}).await }
        });
        self.held = Some((hold, heartbeat));
        if seen.head.generation == 0 {
            wait(self.place.check_conditions(&seen))?;
            // Others refuse even a condition that holds, which must not be found out after a step has run.
            wait(self.hold()?.commit(|_| {}))?;
        }
        Ok(())
    }

    fn lease(&self) -> Option<Lease> {
        self.held.as_ref().map(|(_, heartbeat)| heartbeat.lease.clone())
    }

    fn unlock(&mut self) -> Result<()> {
        let Some(hold) = self.held.take().map(|(hold, _)| hold) else { return Ok(()) };
        wait(hold.update(|head| head.lock = None)).map(drop)
    }

    fn force_unlock(&mut self, id: &str) -> Result<()> {
        wait(async {
            let mut attempts = 0;
            loop {
                let (seen, _) = self.place.head().await?;
                check_release(seen.head.lock.as_ref(), id)?;
                if self.place.swap(&seen, |head| head.lock = None).await?.is_some() {
                    return Ok(());
                }
                ensure!(back_off(&mut attempts).await, "S3 keeps refusing to release the lock; try again");
            }
        })
    }

    fn load(&mut self) -> Result<Stored> {
        wait(async {
            let mut tried = 0;
            loop {
                let head = self.place.head().await?.0.head;
                if head.generation == 0 || head.generation == tried {
                    let remains = self.place.remains(&head).await?;
                    if remains.flaw.is_none() || self.place.head().await?.0.head.generation == head.generation {
                        return Ok(remains);
                    }
                    continue;
                }
                tried = head.generation;
                if let Some(stored) = self.place.fetch_parts(&head).await? {
                    return Ok(stored);
                }
            }
        })
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<()> {
        wait(self.hold()?.supersede(&[snapshot]))
    }

    fn erase(&mut self) -> Result<()> {
        self.check_held()?;
        let Place { bucket, key } = &*self.place;
        for folder in [self.place.history(), self.place.parts()] {
            wait(bucket.entries(&folder))?.iter().try_for_each(|entry| wait(bucket.delete(&entry.key)))?;
        }
        // The heartbeat must not write the head again.
        self.held = None;
        wait(bucket.delete(key))
    }

    /// A head alone may be that of a lock on a workspace which was never made.
    fn workspaces(&mut self) -> Result<Option<Vec<String>>> {
        let (parts, entries) = (self.place.parts(), wait(self.place.bucket.entries(&self.workspaces))?);
        let keys = entries.iter().filter_map(|entry| entry.key.strip_prefix(&self.workspaces)?.split_once('/'));
        Ok(Some(keys.filter(|(_, key)| key.starts_with(&parts)).map(|(name, _)| name.into()).collect()))
    }

    fn terraforms_state(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(wait(self.place.bucket.get(&self.place.key))?.map(|found| found.body))
    }

    fn ledger(&mut self) -> Option<&mut dyn Ledger> {
        Some(self)
    }
}

impl Ledger for S3 {
    fn begin(&mut self, snapshot: &[u8], frame: &[u8]) -> Result<()> {
        wait(self.hold()?.supersede(&[snapshot, frame]))
    }

    fn append(&mut self, frame: &[u8]) -> Result<()> {
        let hold = self.hold()?;
        wait(async {
            let Head { generation, frames, .. } = hold.seen.lock().await.head;
            hold.put_part(generation, frames + 1, frame).await?;
            hold.commit(|head| head.frames = frames + 1).await
        })
    }

    fn serials(&mut self) -> Result<Vec<u64>> {
        Ok(wait(self.place.bucket.list(&self.place.history()))?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    fn fetch(&mut self, serial: u64) -> Result<Vec<u8>> {
        Ok(wait(self.place.bucket.get(&self.historic(serial)))?.context("it is gone")?.body)
    }

    fn keep(&mut self, serial: u64, snapshot: &[u8]) -> Result<()> {
        self.check_held()?;
        wait(self.place.bucket.put(&self.historic(serial), snapshot))
    }

    fn discard(&mut self, serial: u64) -> Result<()> {
        self.check_held()?;
        wait(self.place.bucket.delete(&self.historic(serial)))
    }
}
