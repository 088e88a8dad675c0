//! The etcd link: each member's unit, then the ways between members, then what they say of themselves.

use kprov_kubernetes::etcd::{Cluster, alarm_remedy, describe_alarm, space};

use super::prelude::*;
use super::units::{footing, log, unit_finding};

/// The host and port of a URL.
pub fn place(url: &str) -> Option<(String, u16)> {
    let url = reqwest::Url::parse(url).ok()?;
    Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port_or_known_default()?))
}

/// Where the members look for each other, if they do so in DNS.
pub fn srv_name(cluster: &Cluster) -> Option<String> {
    let suffix = cluster.discovery_srv_name.as_ref().map(|name| format!("-{name}")).unwrap_or_default();
    Some(format!("_etcd-server-ssl{suffix}._tcp.{}", cluster.discovery_srv.as_ref()?))
}

pub async fn check(subject: &Subject, damage: &Damage, cluster: &Item<Cluster>) -> Checked {
    let mut joins = subject.within(&cluster.id, |join: &Join| &join.cluster);
    joins.retain(|join| join.entry.created);
    let (id, is_lost) = (id_of(&cluster.id), |join: &Join| damage.has(&Piece::Host(subject.host_name(&join.host))));
    let (lost, reached): (Vec<_>, Vec<_>) = joins.iter().copied().partition(|join| is_lost(join));
    let blocks = together(reached.iter().map(|join| blocked_port(subject, &reached, join)));
    let survey = promptly(async { Survey::take(&subject.pool, &subject.ctx, cluster.id.get()?).await });
    let (survey, blocks) = tokio::join!(survey, blocks);
    let survey = match survey {
        Ok(survey) => survey,
        Err(why) => {
            let cause = format!("etcd {} cannot be asked", cluster.name);
            let finding = Finding::new(cluster, cause, "check its CA, and the load on its hosts").seen(why);
            let hosts = joins.iter().map(|join| Piece::OnHost(subject.host_name(&join.host)));
            return Checked::of(1, [finding.unless(hosts).unless([Piece::Credentials]).breaks([Piece::Quorum(id)])]);
        }
    };
    let member = |join: &Join, finding: Finding| {
        let (host, unit) = (subject.host_name(&join.host), unit_name(&join.service));
        let own = Piece::Member(host.clone());
        let broken = [own.clone(), Piece::SomeMember(id.clone()), Piece::Unit(host.clone(), unit)];
        finding.unless([own]).breaks(broken).on_host(&host)
    };
    let mut faults = Vec::from_iter(lost.iter().map(|&join| {
        let finding = Finding::new(join, format!("etcd member {} cannot be reached", join.name), "start its machine");
        member(join, finding.unless([Piece::Host(subject.host_name(&join.host))]))
    }));

    let names = cluster.members.values().filter_map(|url| Some(place(url)?.0)).chain(srv_name(cluster));
    let names = names.map(|name| Piece::name(&name)).collect_vec();
    // Without a quorum, a member that is well neither finishes starting nor is healthy.
    let others = names.iter().cloned().chain((!survey.agreed).then(|| Piece::SomeMember(id.clone()))).collect_vec();
    let seat = |join: &Join| survey.seat(join.id.known()?);
    let waits = |join: &Join| {
        let unit = seat(join).and_then(|seat| seat.inspection()).map(|found| &found.unit);
        let starting = unit.is_some_and(|unit| unit.active == "activating" && !unit.has_crashed());
        starting || seat(join).is_some_and(|seat| seat.answer.is_ok())
    };
    let (waiting, silent): (Vec<_>, Vec<_>) = reached.iter().copied().partition(|join| waits(join));
    let judge = async |join: &Item<Join>, needs: &[Piece]| match stopped(subject, &survey, join, needs).await {
        Some(finding) => Some((true, member(join, finding))),
        None => {
            let finding = unhealthy(subject, &survey, join).await?.unless(needs.iter().cloned());
            let finding = finding.unless(footing(subject, &join.host, &join.service));
            Some((false, member(join, finding.unless(waits(join).then(|| Piece::Alarm(id.clone()))))))
        }
    };
    // A member that doesn't answer at all is more likely the cause than one that misses it.
    let silent = together(silent.iter().map(|join| judge(join, &names))).await;
    let (down, hanging): (Vec<_>, Vec<_>) = silent.into_iter().flatten().partition(|(is_down, _)| *is_down);
    faults.extend(down.into_iter().map(|(_, finding)| finding));
    faults.extend(reached.iter().zip(blocks).filter_map(|(join, block)| Some(member(join, block?))));
    faults.extend(survey.alarm().map(|alarm| {
        Finding::new(cluster, describe_alarm(alarm), alarm_remedy(alarm)).breaks([Piece::Alarm(id.clone())])
    }));
    let waiting = together(waiting.iter().map(|join| judge(join, &others))).await;
    faults.extend(hanging.into_iter().chain(waiting.into_iter().flatten()).map(|(_, finding)| finding));
    faults.extend(survey.members.iter().filter(|live| live.join.is_none()).map(|live| {
        let state = if live.stranger { "is not in the configuration" } else { "has no machine in state" };
        let finding = Finding::new(cluster, format!("etcd member {} {state}", live.name), "run `kprov apply`");
        finding.seen(format!("its peer URL is {}", live.member.peer_urls.join(", ")))
    }));
    let quorum = quorum(&survey);
    for fault in &mut faults {
        fault.evidence.insert(0, quorum.clone());
        fault.stakes = Some(quorum.clone());
        fault.breaks.extend((!survey.agreed).then(|| Piece::Quorum(id.clone())));
    }
    let advice = space::advice(&survey).await.map(|advice| Finding::new(cluster, advice.problem, advice.remedy));
    Checked { warnings: Vec::from_iter(advice), ..Checked::of(joins.len(), faults) }
}

fn quorum(survey: &Survey) -> String {
    if !survey.agreed {
        return "etcd has no quorum".to_owned();
    }
    let voters = survey.members.iter().filter(|live| !live.member.learner);
    let healthy = voters.clone().filter(|live| live.healthy().is_some());
    format!("etcd still has quorum, with {} of {} members", healthy.count(), voters.count())
}

async fn stopped(subject: &Subject, survey: &Survey, join: &Item<Join>, needs: &[Piece]) -> Option<Finding> {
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
    Some(unit_finding(subject, join, &join.host, &join.service, needs).await)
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
    Some(finding.unless([Piece::name(name), Piece::Groundwork(host)]))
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
