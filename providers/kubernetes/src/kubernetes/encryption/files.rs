//! The keys in the API servers' files, which are the last copy where the state is from before a rotation.

use futures::future::join_all;
use kprov_contract::prelude::*;
use kprov_ssh::{Pool, quote};
use regex::Regex;

use crate::kubernetes::resources::ApiGate;

/// As kprov writes a key, or marks the place of an adopted cluster's own.
const ENTRY: &str = r#"(?:- name:|#) (adopted|kprov\S*)(?:\s+secret: "([A-Za-z0-9+/]{43}=)"|\n)"#;

/// The names and keys in each file that can be read, in its order.
pub async fn read(pool: &Pool, ctx: &Context, path: &str) -> Result<Vec<Vec<(String, String)>>> {
    let (entry, script) = (Regex::new(ENTRY)?, format!("cat {}", quote(path)));
    let gates: Vec<_> = ctx.objects_beside::<ApiGate>().iter().map(Stored::decode).try_collect()?;
    let hosts: Vec<_> = gates.iter().filter_map(|gate| pool.host(ctx, &gate.host).ok()).collect();
    let texts = join_all(hosts.iter().map(|host| host.check(&script))).await;
    let keys = |text: String| {
        entry
            .captures_iter(&text)
            .map(|it| (it[1].to_owned(), it.get(2).map_or("", |key| key.as_str()).to_owned()))
            .collect()
    };
    Ok(texts.into_iter().flatten().map(keys).collect())
}
