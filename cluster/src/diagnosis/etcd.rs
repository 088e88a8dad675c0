//! The etcd link: each member's unit, then the ways between members, then what they say of themselves.

use kprov_kubernetes::etcd::{Cluster, alarm_remedy, describe_alarm};

use super::hosts::{log, unit_finding};
use super::prelude::*;

/// The host and port of a URL.
pub fn place(url: &str) -> Option<(String, u16)> {
    let url = reqwest::Url::parse(url).ok()?;
    Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port_or_known_default()?))
}

pub async fn check(subject: &Subject, cluster: &Item<Cluster>) -> Checked {
    let mut joins = subject.within(&cluster.id, |join: &Join| &join.cluster);
    joins.retain(|join| join.entry.created);
    let blocks = together(joins.iter().map(|join| blocked_port(subject, &joins, join)));
    let survey = promptly(async { Survey::take(&subject.pool, &subject.ctx, cluster.id.get()?).await });
    let (survey, blocks) = tokio::join!(survey, blocks);
    let survey = match survey {
        Ok(survey) => survey,
        Err(why) => {
            let cause = format!("etcd {} cannot be asked", cluster.name);
            return Checked::of(1, [Finding::new(cluster, cause, "check its CA, and the load on its hosts").seen(why)]);
        }
    };
    let stopped = together(joins.iter().map(|join| stopped(subject, &survey, join))).await;
    let mut faults = Vec::from_iter(stopped.into_iter().flatten());
    if faults.is_empty() {
        faults.extend(blocks.into_iter().flatten());
    }
    if faults.is_empty() {
        faults.extend(survey.alarm().map(|alarm| Finding::new(cluster, describe_alarm(alarm), alarm_remedy(alarm))));
        // A member that doesn't answer at all is more likely the cause than one that misses it.
        let answers = |id: &String| survey.seat(id).is_some_and(|seat| seat.answer.is_ok());
        joins.sort_by_key(|join| join.id.known().is_some_and(answers));
        faults.extend(together(joins.iter().map(|join| unhealthy(subject, &survey, join))).await.into_iter().flatten());
        faults.extend(survey.members.iter().filter(|live| live.join.is_none()).map(|live| {
            let state = if live.stranger { "is not in the configuration" } else { "has no machine in state" };
            let finding = Finding::new(cluster, format!("etcd member {} {state}", live.name), "run `kprov apply`");
            finding.seen(format!("its peer URL is {}", live.member.peer_urls.join(", ")))
        }));
    }
    let quorum = quorum(&survey);
    faults.iter_mut().for_each(|fault| fault.evidence.insert(0, quorum.clone()));
    Checked::of(joins.len(), faults)
}

fn quorum(survey: &Survey) -> String {
    if !survey.agreed {
        return "etcd has no quorum".to_owned();
    }
    let voters = survey.members.iter().filter(|live| !live.member.learner);
    let healthy = voters.clone().filter(|live| live.healthy().is_some());
    format!("etcd still has quorum, with {} of {} members", healthy.count(), voters.count())
}

async fn stopped(subject: &Subject, survey: &Survey, join: &Item<Join>) -> Option<Finding> {
    let (seat, name) = (survey.seat(join.id.known()?)?, &join.name);
    if survey.is_void(&seat.join_id) {
        let (state, evidence) = if seat.has_lost_its_data() {
            let host = subject.host_name(&join.host);
            ("has lost its data", format!("{}/member/wal is missing on {host}", join.data_dir))
        } else {
            ("has been removed from the cluster", "the other members do not list it".to_owned())
        };
        let fix = if survey.agreed {
            "run `kprov apply`, which joins it again as a new member"
        } else {
            "bring back a majority of the members and run `kprov apply`; if their data is gone too, run `kprov restore`"
        };
        return Some(Finding::new(join, format!("etcd member {name} {state}"), fix).seen(evidence));
    }
    seat.inspection().filter(|found| !found.runs())?;
    Some(unit_finding(subject, join, &join.host, &join.service).await)
}

/// The finding for a member that listens on its peer port, and that others cannot connect to.
async fn blocked_port(subject: &Subject, joins: &[&Item<Join>], target: &Item<Join>) -> Option<Finding> {
    let (name, port) = &place(&target.peer_url)?;
    let others = joins.iter().filter(|join| join.entry.address != target.entry.address);
    let dials = others.map(|from| async move {
        let why = promptly(async { subject.host(&from.host)?.dialer().connect(name, *port).await }).await.err()?;
        Some((&from.name, why))
    });
    let failures: Vec<_> = together(dials).await.into_iter().flatten().collect();
    if failures.is_empty() {
        return None;
    }
    let listens = format!("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -q ':{port:04X} 0*:0000 0A'");
    promptly(async { subject.host(&target.host)?.check(&listens).await }).await.ok()?;

    let (host, sources) = (subject.host_name(&target.host), failures.iter().map(|(from, _)| from).join(", "));
    let cause = format!("etcd's peer port {port} on {host} is blocked for {sources}");
    let fix = format!("allow TCP port {port} between all etcd members, in the hosts' firewalls and any between them");
    let mut finding = Finding::new(target, cause, fix).seen(format!("{host} is listening on that port"));
    finding.evidence.extend(failures.into_iter().map(|(_, why)| why));
    Some(finding)
}

async fn unhealthy(subject: &Subject, survey: &Survey, join: &Item<Join>) -> Option<Finding> {
    let (seat, name) = (survey.seat(join.id.known()?)?, &join.name);
    let why = seat.trouble()?;
    let mend =
        "mend what its log names; if the member is beyond repair, replace its machine with `kprov apply -replace`";
    let fix = if seat.hangs() { "run `kprov apply`, which restarts it" } else { mend };
    let finding = Finding::new(join, format!("etcd member {name} runs but is not healthy"), fix).seen(why);
    Some(finding.seen(log(subject, &join.host, &join.service).await))
}
