//! A look at a whole cluster: its live member list, matched with the joins in state.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use kprov_ssh::{Dialer, Pool};

use super::client::{Client, Id, Member, Silent, Status};
use super::disk::{self, Inspection};
use super::quorum::Roster;
use super::{JOIN, MEMBER, MEMBERSHIP, objects_of};
use crate::daemon::Credentials;

/// A node that state has an `etcd_join` for.
pub struct Seat {
    pub join: Value,
    /// Its member's ID, where state has it.
    id: Option<Id>,
    /// Its gate has passed, so it has had data.
    established: bool,
    pub host: HostState,
    pub answer: Result<Answer, String>,
    silent: bool,
}

pub enum HostState {
    /// It has left state, with its machine.
    Vanished,
    Unreachable(String),
    Inspected(Box<Inspection>),
}

#[derive(Clone)]
pub struct Answer {
    pub client: Client,
    pub status: Status,
    /// Why it isn't a healthy voter.
    pub trouble: Option<String>,
    dialer: Dialer,
}

/// An entry of the live member list.
pub struct Live {
    pub member: Member,
    /// What the configuration calls it, or else what it calls itself.
    pub name: String,
    /// The ID of its join.
    pub join: Option<String>,
    /// The configuration knows nothing of it.
    pub stranger: bool,
    pub answer: Option<Answer>,
}

pub struct Survey {
    pub seats: Vec<Seat>,
    /// Empty if no member answered.
    pub members: Vec<Live>,
    /// A quorum confirmed the list.
    pub agreed: bool,
}

impl Live {
    /// Its answer, if it is a healthy voter.
    pub fn healthy(&self) -> Option<&Answer> {
        self.answer.as_ref().filter(|answer| answer.trouble.is_none())
    }

    /// It serves, and state has no join for it. A newer state probably has.
    pub fn is_unknown_voter(&self) -> bool {
        self.join.is_none() && !self.member.learner && self.healthy().is_some()
    }
}

impl Seat {
    pub fn name(&self) -> &str {
        self.join.text("name")
    }

    pub fn is_reachable(&self) -> bool {
        matches!(self.host, HostState::Inspected(_))
    }

    pub fn has_lost_its_data(&self) -> bool {
        self.established && matches!(&self.host, HostState::Inspected(found) if !found.has_data)
    }

    /// Why it isn't a healthy voter.
    pub fn trouble(&self) -> Option<String> {
        match (&self.host, &self.answer) {
            (_, Ok(answer)) => answer.trouble.clone(),
            (HostState::Unreachable(_), _) => Some("its host cannot be reached".into()),
            (HostState::Inspected(found), _) if !found.unit.is_well() => Some(format!("its unit is {}", found.unit)),
            (_, Err(why)) => Some(why.clone()),
        }
    }

    /// It has finished starting, yet says nothing. One that merely lacks a leader still answers.
    pub fn hangs(&self) -> bool {
        self.silent && matches!(&self.host, HostState::Inspected(found) if found.unit.is_well())
    }

    fn runs(&self) -> bool {
        matches!(&self.host, HostState::Inspected(found) if found.has_data && found.runs()) && !self.hangs()
    }
}

/// The cluster's ID, once anything in state has recorded it.
pub fn recorded_id(ctx: &Context, cluster: &str) -> Option<Id> {
    let mut records = [MEMBERSHIP, MEMBER].into_iter().flat_map(|kind| objects_of(ctx, kind, cluster));
    records.find_map(|record| Id::from_hex(record.text("cluster_id")))
}

/// Asks one member how it is. One that belongs to another cluster than `expected` is an error.
pub async fn ask(dialer: Dialer, url: &str, credentials: &Credentials, expected: Option<Id>) -> Result<Answer> {
    let client = Client::new(&dialer, url, credentials)?;
    let status = client.status().await?;
    if let Some(expected) = expected.filter(|id| *id != status.header.cluster_id) {
        bail!("{url} belongs to etcd cluster {}, not to {expected}", status.header.cluster_id);
    }
    let trouble = client.confirm_health(&status).await.err().map(|error| format!("{error:#}"));
    Ok(Answer { client, status, trouble, dialer })
}

impl Survey {
    pub async fn take(pool: &Pool, ctx: &Context, cluster_id: &str) -> Result<Survey> {
        let cluster = ctx.object_untyped(cluster_id)?;
        let credentials = &Credentials::of(&cluster, &[])?;
        let expected = recorded_id(ctx, cluster_id);
        let gates = objects_of(ctx, MEMBER, cluster_id);
        let gates: &HashMap<_, _> = &gates.iter().map(|gate| (gate.text("join"), gate)).collect();

        let visit = |join: Value| async move {
            let gate = gates.get(join.text("id"));
            let id = Id::from_hex(gate.map_or(&join, |gate| gate).text("member_id"));
            let (host, answer) = match pool.host_untyped(ctx, join.text("host")) {
                Err(_) => (HostState::Vanished, Err(anyhow!("its machine is gone"))),
                Ok(host) => {
                    let asked = ask(host.dialer(), join.text("client_url"), credentials, expected);
                    let (found, answer) = tokio::join!(disk::inspect(&host, &join), asked);
                    let unreachable = |error| HostState::Unreachable(format!("{error:#}"));
                    (found.map(Box::new).map_or_else(unreachable, HostState::Inspected), answer)
                }
            };
            let silent = answer.as_ref().is_err_and(|error| error.is::<Silent>());
            Seat { id, established: gate.is_some(), join, host, answer: answer.map_err(|e| format!("{e:#}")), silent }
        };
        let seats = join_all(objects_of(ctx, JOIN, cluster_id).into_iter().map(visit)).await;

        let mut survey = Survey { seats, members: Vec::new(), agreed: false };
        if let Some((source, list)) = survey.member_list().await {
            survey.agreed = source.trouble.is_none();
            let identify = |member| survey.identify(member, &cluster, &source, credentials);
            survey.members = join_all(list.into_iter().map(identify)).await;
        }
        Ok(survey)
    }

    async fn member_list(&self) -> Option<(Answer, Vec<Member>)> {
        let mut sources: Vec<_> = self.seats.iter().filter_map(|seat| seat.answer.as_ref().ok()).collect();
        sources.sort_by_key(|source| source.trouble.is_some());
        for source in sources {
            if let Ok(list) = source.client.members(source.trouble.is_none()).await {
                return Some((source.clone(), list));
            }
        }
        None
    }

    async fn identify(&self, member: Member, cluster: &Value, source: &Answer, credentials: &Credentials) -> Live {
        let by_url = |seat: &&Seat| seat.id.is_none() && member.listens_at(seat.join.text("peer_url"));
        let seat = self.seats.iter().find(|seat| seat.id == Some(member.id)).or_else(|| self.seats.iter().find(by_url));
        let mut declared = cluster.attr("members").entries().iter();
        let declared = declared.find(|(_, url)| member.listens_at(url.as_str().unwrap_or_default()));
        let name = match (seat, declared) {
            (Some(seat), _) => seat.name().to_owned(),
            (None, Some((name, _))) => name.to_string(),
            (None, None) => format!("{} ({})", member.name, member.id).trim_start().to_owned(),
        };
        // A member with no host of its own in state is asked from another member's.
        let answer = match (seat, member.client_urls.first()) {
            (Some(seat), _) => seat.answer.clone().ok(),
            (None, Some(url)) => {
                ask(source.dialer.clone(), url, credentials, Some(source.status.header.cluster_id)).await.ok()
            }
            (None, None) => None,
        };
        Live {
            answer: answer.filter(|answer| answer.status.header.member_id == member.id),
            join: seat.map(|seat| seat.join.text("id").to_owned()),
            stranger: seat.is_none() && declared.is_none(),
            name,
            member,
        }
    }

    pub fn seat(&self, join: &str) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.join.text("id") == join)
    }

    pub fn member_of(&self, join: &str) -> Option<&Live> {
        self.members.iter().find(|live| live.join.as_deref() == Some(join))
    }

    /// Whether the join is certainly void: its member was removed, or its data is gone.
    pub fn is_void(&self, join: &str) -> bool {
        self.seat(join).is_none_or(Seat::has_lost_its_data) || (self.agreed && self.member_of(join).is_none())
    }

    /// A healthy voter other than `except`, the leader if possible.
    pub fn healthy(&self, except: Option<Id>) -> Result<&Answer> {
        let others = self.members.iter().filter(|live| self.agreed && Some(live.member.id) != except);
        let leads = |answer: &&Answer| answer.status.leader == Some(answer.status.header.member_id);
        if let Some(answer) = others.filter_map(Live::healthy).max_by_key(leads) {
            return Ok(answer);
        }
        let troubles = self.seats.iter().filter_map(|seat| {
            let trouble = seat.answer.as_ref().map_or_else(Some, |answer| answer.trouble.as_ref())?;
            Some(format!("; {}: {trouble}", seat.name()))
        });
        bail!("no member is healthy{}", troubles.collect::<String>())
    }

    pub fn alarm(&self) -> Option<&'static str> {
        self.seats.iter().find_map(|seat| seat.answer.as_ref().ok()?.status.alarm())
    }

    pub fn roster(&self) -> Roster {
        let voters = self.members.iter().filter(|live| !live.member.learner);
        let runs = |live: &Live| live.join.as_deref().and_then(|join| self.seat(join)).is_some_and(Seat::runs);
        let up = if self.agreed {
            voters.map(|live| (live.name.clone(), live.healthy().is_some())).collect()
        } else if self.members.is_empty() {
            let established = self.seats.iter().filter(|seat| seat.established);
            established.map(|seat| (seat.name().to_owned(), seat.runs())).collect()
        } else {
            voters.map(|live| (live.name.clone(), runs(live))).collect()
        };
        Roster { up, lost: !self.agreed }
    }
}
