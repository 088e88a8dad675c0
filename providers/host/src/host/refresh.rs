//! Refresh: everything on one host is read by one script.

use futures::future::join_all;
use futures::{StreamExt, stream};
use kprov_contract::ReadRequest;
use kprov_contract::prelude::*;
use kprov_ssh::{Pool, SshHost};

use super::arguments::OnHost;
use super::maintenance::HostReboot;
use super::script::{NOTHING, Probed, run_probes};
use super::takeover::{HostHandover, HostTakeover};
use super::{HostCommand, HostFile, HostService, HostSettings};

const HOSTS_AT_ONCE: usize = 256;

/// A script, and what makes an answer of its output.
type Probe<'a> = (String, Box<dyn FnOnce(&str) -> Result<Observed> + Send + 'a>);

pub async fn read_all(pool: &Pool, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
    let mut by_host: BTreeMap<_, (Vec<usize>, Vec<&ReadRequest>)> = BTreeMap::new();
    for (at, request) in requests.iter().enumerate() {
        let own = request.of::<SshHost>().and_then(|host| host.text(SshHost::ID));
        let id = own.or(Partial::<OnHost>::of(&request.prior).text(OnHost::HOST));
        by_host.entry(id).or_default().extend([(at, request)]);
    }
    let read = async |(id, (places, batch)): (Option<&str>, (Vec<usize>, Vec<&ReadRequest>))| {
        let answers = match id {
            Some(id) => read_host(pool, id, &batch).await,
            // Remains and upgrade checks are on no host.
            None => Ok(join_all(batch.iter().map(|it| it.resource.read(&it.ctx, &it.prior))).await),
        };
        let answers = answers.unwrap_or_else(|error| batch.iter().map(|_| Err(anyhow!("{error:#}"))).collect());
        places.into_iter().zip(answers).collect::<Vec<_>>()
    };
    let reads: Vec<_> = by_host.into_iter().map(&read).collect();
    let hosts: Vec<_> = stream::iter(reads).buffer_unordered(HOSTS_AT_ONCE).collect().await;
    hosts.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect()
}

async fn read_host(pool: &Pool, id: &str, batch: &[&ReadRequest]) -> Result<Vec<Result<Observed>>> {
    let host = pool.host(&batch[0].ctx, &Ref::new(id))?.patient(&batch[0].ctx);
    let (scripts, interpreters): (Vec<_>, Vec<_>) = batch.iter().map(|request| probe_of(request)).unzip();
    let printed = run_probes(&host, &Vec::from_iter(scripts.iter().map(String::as_str))).await?;
    Ok(interpreters.into_iter().zip(printed).map(|(interpret, text)| interpret(&text?)).collect())
}

fn probe_of(request: &ReadRequest) -> Probe<'_> {
    let own = typed::<HostFile>(request).or_else(|| typed::<HostService>(request));
    own.or_else(|| typed::<HostCommand>(request))
        .or_else(|| typed::<HostSettings>(request))
        .or_else(|| typed::<HostReboot>(request))
        .or_else(|| typed::<HostTakeover>(request))
        .or_else(|| typed::<HostHandover>(request))
        .unwrap_or_else(|| (NOTHING.into(), Box::new(|_| Ok(Observed::Present(request.prior.clone())))))
}

fn typed<R: Probed>(request: &ReadRequest) -> Option<Probe<'_>> {
    let prior = request.of::<R>()?.decode();
    let script = prior.as_ref().map_or(NOTHING.into(), |prior| prior.probe(&request.ctx));
    Some((script, Box::new(|text| Ok(request.answer(prior?.interpret(text)?)))))
}
