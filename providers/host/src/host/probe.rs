//! Refresh: everything on one host is read by one script.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use futures::{StreamExt, stream};
use kprov_contract::{Context, Observed};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use kprov_ssh::Pool;

use super::{command, file, script, service};

const HOSTS_AT_ONCE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(600);

/// How to read one kind of object.
struct Probe {
    script: fn(&Context, &Value) -> String,
    /// Takes the prior object and what the script printed.
    interpret: fn(&Value, &str) -> Result<Observed>,
}

fn probe(kind: &str) -> Probe {
    match kind {
        "host_file" => Probe { script: |_, file| file::probe(file), interpret: file::interpret },
        "host_service" => Probe { script: |_, service| service::probe(service), interpret: service::interpret },
        "host_command" => Probe { script: command::probe, interpret: command::interpret },
        _ => Probe { script: |_, _| ":".into(), interpret: |prior, _| Ok(Observed::Present(prior.clone())) },
    }
}

pub async fn read(pool: &Pool, ctx: &Context, prior: &Value) -> Result<Observed> {
    read_all(pool, &[(ctx, prior)]).await.remove(0)
}

pub async fn read_all(pool: &Pool, objects: &[(&Context, &Value)]) -> Vec<Result<Observed>> {
    let mut by_host: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (at, (_, prior)) in objects.iter().enumerate() {
        by_host.entry(prior.attr("host").as_str().unwrap_or(prior.text("id"))).or_default().push(at);
    }
    let read = async |(id, places): (&str, Vec<usize>)| {
        let own: Vec<_> = places.iter().map(|at| objects[*at]).collect();
        let answers = read_host(pool, id, &own).await;
        let answers = answers.unwrap_or_else(|error| own.iter().map(|_| Err(anyhow!("{error:#}"))).collect());
        places.into_iter().zip(answers).collect::<Vec<_>>()
    };
    let reads: Vec<_> = by_host.into_iter().map(&read).collect();
    let hosts: Vec<_> = stream::iter(reads).buffer_unordered(HOSTS_AT_ONCE).collect().await;
    hosts.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect()
}

async fn read_host(pool: &Pool, id: &str, objects: &[(&Context, &Value)]) -> Result<Vec<Result<Observed>>> {
    // A `host_upgrade_check` is on no host, and has nothing to read.
    if id.is_empty() {
        return Ok(objects.iter().map(|(_, prior)| Ok(Observed::Present((*prior).clone()))).collect());
    }
    let host = pool.host_untyped(objects[0].0, id)?;
    let boundary = uuid::Uuid::new_v4().to_string();
    let mut body = "set +e\n".to_owned();
    for (ctx, prior) in objects {
        let own = (probe(&ctx.address().kind).script)(ctx, prior);
        body += &format!("(set -e\n{own}\n) 2>&1\nprintf '\\n%s {boundary}' $?\n");
    }
    let (script, timeout) = (script(&body), TIMEOUT.max(host.script_timeout()));
    let printed = host.persist(|| host.run_with(&script, tokio::io::empty(), timeout)).await?.success()?;
    let mut parts = printed.split(&boundary);
    let answers = objects.iter().map(|(ctx, prior)| {
        let (text, status) =
            parts.next().and_then(|part| part.rsplit_once('\n')).context("the answer was cut short")?;
        if status != "0 " {
            bail!("on {}: {}", host.name(), text.trim().lines().last().unwrap_or("the script that reads it failed"));
        }
        (probe(&ctx.address().kind).interpret)(prior, text)
    });
    Ok(answers.collect())
}
