//! Finds, in the plan, a host that already runs the cluster that a lost state would found again.

use futures::future::join_all;
use kprov_contract::prelude::*;
use kprov_kit::codes::{STATE_MISSING, STATE_MISSING_REMEDY};
use kprov_ssh::{Pool, RECORDS, SshHost};

use super::arguments::OnHost;
use super::first_contact::door;
use super::preflight::{HostPreflight, find_remains};
use super::remains::HostRemains;
use super::script::{fields, script};

/// A cluster shows on any of its hosts, so a few are enough.
const HOSTS_ASKED: usize = 16;

/// Where state knows some of the hosts already, a new one is left to its own preflight.
pub async fn foresee(pool: &Pool, outlook: &Outlook<'_>) {
    let preflights = || outlook.changes_of::<HostPreflight>();
    if preflights().any(|(_, change)| change.before.is_some()) || !outlook.is_live().await {
        return;
    }
    let wiped: Vec<_> =
        outlook.changes_of::<HostRemains>().filter_map(|(_, change)| door(change.before()?.part())).collect();
    let new = preflights()
        .filter(|(_, change)| change.related(OnHost::HOST).and_then(door).is_none_or(|door| !wiped.contains(&door)))
        .filter(|(at, change)| change.action == Action::Create && !outlook.context(*at).waives("host-remains"));
    let looks = new.filter_map(|(at, change)| {
        let paths = change.after()?.known(HostPreflight::ABSENT_PATHS).filter(|paths| !paths.is_empty())?;
        let host = SshHost::described(change.related(OnHost::HOST)?).filter(has_credentials)?;
        let host = pool.host_of(&host).ok()?.hurried();
        Some(async move {
            let look = format!("[ -n \"$(ls {RECORDS} 2>/dev/null)\" ] || exit 0\n{}", find_remains(&paths));
            let printed = host.check(&script(&look)).await.ok()?;
            let path = fields(&printed, "present").next()?;
            Some((at, format!("{} has {path} and services that kprov installed", host.name())))
        })
    });
    if let Some((at, evidence)) = join_all(Vec::from_iter(looks.take(HOSTS_ASKED))).await.into_iter().flatten().next() {
        let message = format!("{evidence}, so it belongs to a cluster that this state does not know");
        outlook.report(at, STATE_MISSING.finding(message).help(STATE_MISSING_REMEDY));
    }
}

/// A plan for review is often made without any.
pub(super) fn has_credentials(host: &SshHost) -> bool {
    host.private_key.is_some() || std::env::var_os("SSH_AUTH_SOCK").is_some()
}
