//! The keys under a prefix, a page at a time.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use kprov_contract::prelude::*;
use kprov_ssh::Pool;
use serde::Deserialize;
use serde_json::json;

use super::client::Client;
use super::survey::Survey;
use crate::daemon::lenient::{replies, unless_null};

/// A value may be over a megabyte, and etcd holds a whole page in memory.
const PAGE: usize = 64;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

replies! { "unless_null";
    struct Page { kvs: Vec<Entry>, more: bool }
    struct Entry { key: String, value: String }
}

/// Each page is read through the leader, so it shows every write that was acknowledged before.
pub struct Range {
    client: Client,
    next: Option<Vec<u8>>,
    end: Vec<u8>,
}

impl Range {
    /// The keys that begin with `folder` and a slash.
    pub async fn open(pool: &Pool, ctx: &Context, cluster: &str, folder: &str) -> Result<Range> {
        let client = Survey::take(pool, ctx, cluster).await?.healthy(None)?.client.clone();
        // `0` is the byte after `/`.
        Ok(Range { client, next: Some(format!("{folder}/").into()), end: format!("{folder}0").into() })
    }

    /// Keys with their values, or `None` after the last.
    pub async fn page(&mut self) -> Result<Option<Vec<(Vec<u8>, Vec<u8>)>>> {
        let Some(start) = &self.next else { return Ok(None) };
        let request = json!({ "key": BASE64.encode(start), "range_end": BASE64.encode(&self.end), "limit": PAGE });
        let page: Page = self.client.call("kv/range", request, PAGE_TIMEOUT).await?;
        let decode = |entry: &Entry| anyhow::Ok((BASE64.decode(&entry.key)?, BASE64.decode(&entry.value)?));
        let entries: Vec<_> = page.kvs.iter().map(decode).try_collect()?;
        self.next = entries.last().filter(|_| page.more).map(|(key, _)| [&key[..], &[0]].concat());
        Ok(Some(entries))
    }
}
