//! A look at a whole cluster: its live member list, matched with the joins in state.

use futures::future::{join_all, try_join_all};
use kprov_contract::prelude::*;
use kprov_ssh::{Dialer, Pool};

use super::client::{Client, Id, Member, Silent, Status};
use super::disk::{self, Inspection};
use super::objects::{self, Cluster, Join, decoded, recorded_id};
use super::quorum::Roster;
use crate::daemon::Credentials;

/// A node that state has an `etcd_join` for.
pub struct Seat {
    pub join: Join,
    pub join_id: String,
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
    /// The cluster's.
    name: String,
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

    /// For one that has no join.
    pub(super) fn describe_removal(&self) -> String {
        let what = if self.is_unknown_voter() { "a healthy voter" } else { "a member" };
        format!("removes {} from etcd, {what} that state does not know", self.name)
    }
}

impl Seat {
    /// What its host says, if that can be reached.
    pub fn inspection(&self) -> Option<&Inspection> {
        if let HostState::Inspected(found) = &self.host { Some(found) } else { None }
    }

    pub fn has_lost_its_data(&self) -> bool {
        self.established && self.inspection().is_some_and(|found| !found.has_data)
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
        self.silent && self.inspection().is_some_and(|found| found.unit.is_well())
    }

    fn runs(&self) -> bool {
        self.inspection().is_some_and(|found| found.has_data && found.runs()) && !self.hangs()
    }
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
        let cluster: Cluster = ctx.object(&Ref::new(cluster_id))?;
        let (credentials, expected) = (&cluster.credentials()?, recorded_id(ctx, cluster_id));
        let gates = decoded(ctx, objects::Member::CLUSTER, cluster_id)?;
        let gates: &BTreeMap<_, _> = &gates.iter().map(|gate| (&gate.join, gate)).collect();

        let visit = |join: Join| async move {
            let join_id = join.id.get()?.clone();
            let gate = gates.get(&join_id);
            let id = gate.map_or(&join.member_id, |gate| &gate.member_id).known().copied();
            let (host, answer) = match pool.host(ctx, &join.host) {
                Err(_) => (HostState::Vanished, Err(anyhow!("its machine is gone"))),
                Ok(host) => {
                    let asked = ask(host.dialer(), &join.client_url, credentials, expected);
                    let (found, answer) = tokio::join!(disk::inspect(&host, &join), asked);
                    let unreachable = |error| HostState::Unreachable(format!("{error:#}"));
                    (found.map(Box::new).map_or_else(unreachable, HostState::Inspected), answer)
                }
            };
            let silent = answer.as_ref().is_err_and(|error| error.is::<Silent>());
            let answer = answer.map_err(|error| format!("{error:#}"));
            anyhow::Ok(Seat { join, join_id, id, established: gate.is_some(), host, answer, silent })
        };
        let seats = try_join_all(decoded(ctx, Join::CLUSTER, cluster_id)?.into_iter().map(visit)).await?;

        let mut survey = Survey { name: cluster.name.clone(), seats, members: Vec::new(), agreed: false };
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

    async fn identify(&self, member: Member, cluster: &Cluster, source: &Answer, credentials: &Credentials) -> Live {
        let by_url = |seat: &&Seat| seat.id.is_none() && member.listens_at(&seat.join.peer_url);
        let seat = self.seats.iter().find(|seat| seat.id == Some(member.id)).or_else(|| self.seats.iter().find(by_url));
        let declared = cluster.members.iter().find(|(_, url)| member.listens_at(url));
        let name = match (seat, declared) {
            (Some(seat), _) => seat.join.name.clone(),
            (None, Some((name, _))) => name.clone(),
            (None, None) => format!("{} ({})", member.name, member.id).trim_start().to_owned(),
        };
        // A member with no host of its own in state is asked from another member's.
        let expected = Some(source.status.header.cluster_id);
        let answer = match (seat, member.client_urls.first()) {
            (Some(seat), _) => seat.answer.clone().ok(),
            (None, Some(url)) => ask(source.dialer.clone(), url, credentials, expected).await.ok(),
            (None, None) => None,
        };
        let answer = answer.filter(|answer| answer.status.header.member_id == member.id);
        let stranger = seat.is_none() && declared.is_none();
        Live { answer, join: seat.map(|seat| seat.join_id.clone()), stranger, name, member }
    }

    pub fn seat(&self, join: &str) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.join_id == join)
    }

    pub fn seat_of(&self, live: &Live) -> Option<&Seat> {
        self.seat(live.join.as_ref()?)
    }

    /// What a waiver calls the member.
    pub(super) fn waiver_name(&self, live: &Live) -> String {
        format!("{}/{}", self.name, live.member.name)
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
            Some(format!("; {}: {trouble}", seat.join.name))
        });
        bail!("no member is healthy{}", troubles.collect::<String>())
    }

    pub fn alarm(&self) -> Option<&'static str> {
        self.seats.iter().find_map(|seat| seat.answer.as_ref().ok()?.status.alarm())
    }

    pub fn roster(&self) -> Roster {
        let voters = self.members.iter().filter(|live| !live.member.learner);
        let runs = |live: &Live| self.seat_of(live).is_some_and(Seat::runs);
        let up = if self.agreed {
            voters.map(|live| (live.name.clone(), live.healthy().is_some())).collect()
        } else if self.members.is_empty() {
            let established = self.seats.iter().filter(|seat| seat.established);
            established.map(|seat| (seat.join.name.clone(), seat.runs())).collect()
        } else {
            voters.map(|live| (live.name.clone(), runs(live))).collect()
        };
        Roster { up, lost: !self.agreed }
    }
}
