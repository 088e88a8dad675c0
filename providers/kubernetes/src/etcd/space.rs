//! How full a member's database is, and what to do about it. Deleting and compacting free pages within the file, which
//! etcd uses again. Only defragmenting shrinks the file, and it is the file that counts against the quota.

use futures::future::join_all;
use kprov_contract::prelude::*;

use super::client::Status;
use super::survey::{Answer, Survey};

pub const MIB: u64 = 1 << 20;
/// Less than either is not worth stopping a member for, and a busy one soon takes it again.
const LEAST_FREE: u64 = 64 * MIB;
const LEAST_FREE_PERCENT: u64 = 30;
/// An alarm that is cleared while a member is fuller than this comes back with the next few writes.
const FULL_PERCENT: u64 = 90;
const NEARLY_FULL_PERCENT: u64 = 80;
const DEFAULT_QUOTA: u64 = 2048 * MIB;
/// etcd warns of a larger quota.
const LARGEST_ADVISED: u64 = 8192 * MIB;

pub fn free(status: &Status) -> u64 {
    status.size.saturating_sub(status.size_in_use)
}

pub fn is_worth_defragmenting(status: &Status) -> bool {
    free(status) >= LEAST_FREE && free(status) * 100 >= status.size * LEAST_FREE_PERCENT
}

/// What a value of `quota-backend-bytes` comes to. A negative one turns the quota off.
pub(super) fn quota(flag: Option<i64>) -> u64 {
    flag.filter(|bytes| *bytes != 0).map_or(DEFAULT_QUOTA, |bytes| bytes.try_into().unwrap_or(u64::MAX))
}

pub(super) fn is_full(size: u64, quota: u64) -> bool {
    size > quota / 100 * FULL_PERCENT
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / MIB as f64)
}

/// One member's, in bytes.
pub struct Space {
    pub name: String,
    size: u64,
    in_use: u64,
    quota: u64,
    is_worth_defragmenting: bool,
}

pub struct Advice {
    pub problem: String,
    pub remedy: String,
}

impl Space {
    pub async fn of(name: &str, Answer { client, status, .. }: &Answer) -> Result<Space> {
        let (quota, is_worth_defragmenting) = (client.quota().await?, is_worth_defragmenting(status));
        Ok(Space { name: name.into(), size: status.size, in_use: status.size_in_use, quota, is_worth_defragmenting })
    }

    /// Of each healthy member.
    pub async fn of_all(survey: &Survey) -> Result<Vec<Space>> {
        let each = survey.members.iter().filter_map(|live| Some(Space::of(&live.name, live.healthy()?)));
        join_all(each).await.into_iter().collect()
    }

    fn exceeds(&self, bytes: u64, percent: u64) -> bool {
        bytes > self.quota / 100 * percent
    }

    pub fn is_full(&self) -> bool {
        is_full(self.size, self.quota)
    }

    pub fn usage(&self) -> String {
        format!("{} has used {} of its {} MiB", self.name, mebibytes(self.size), mebibytes(self.quota))
    }

    /// For one whose live data is too large.
    pub fn raise(&self) -> String {
        let quota = self.quota.max(self.size.saturating_sub(self.size / 8)).saturating_mul(2).next_multiple_of(MIB);
        if self.quota >= LARGEST_ADVISED {
            return "delete objects, since etcd advises no larger `quota-backend-bytes`".into();
        }
        let quota = quota.min(LARGEST_ADVISED);
        format!(
            "raise etcd's quota, in a cluster module with `extra_flags = {{ etcd = {{ quota-backend-bytes = {quota} }} }}`"
        )
    }

    fn advice(&self) -> Option<Advice> {
        let free = mebibytes(self.size.saturating_sub(self.in_use));
        let problem = format!("etcd member {}, of which {free} MiB is free space", self.usage());
        let remedy = if self.exceeds(self.in_use, NEARLY_FULL_PERCENT - 10) {
            self.exceeds(self.size, NEARLY_FULL_PERCENT)
                .then(|| format!("{}, before it refuses writes", self.raise()))?
        } else if self.is_worth_defragmenting {
            "`kprov defragment` gives that back".into()
        } else {
            self.exceeds(self.size, NEARLY_FULL_PERCENT).then(|| "`kprov defragment -force` gives that back".into())?
        };
        Some(Advice { problem, remedy })
    }
}

/// For the fullest member that needs any, in a cluster that has no alarm yet.
pub async fn advice(survey: &Survey) -> Option<Advice> {
    let spaces = Space::of_all(survey).await.ok().filter(|_| survey.alarm().is_none())?;
    spaces.iter().sorted_by_key(|space| space.quota.saturating_sub(space.size)).find_map(Space::advice)
}
