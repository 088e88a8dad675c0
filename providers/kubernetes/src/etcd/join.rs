//! `etcd_join`

use kprov_contract::prelude::*;
use kprov_ssh::Host;

use super::client::{Id, Member};
use super::cluster::{check_name, check_url, is_plain};
use super::objects::{Cluster, Join, recorded_id};
use super::quorum::{Move, Refusal};
use super::session::{Etcd, Stage};
use super::survey::{Live, Survey};
use super::{disk, snapshot};
use crate::daemon::Step;

enum Entry {
    Founder,
    /// With this ID, among these members.
    Joiner(Id, Vec<Member>),
}

impl Resource<Join> for Etcd {
    fn plan(&self, draft: &mut Draft<Join>) -> Result<(), Diagnostic> {
        Step::plan(draft)?;
        check_name(draft.text(Join::NAME)).map_err(|error| draft.at(Join::NAME, error))?;
        for field in [Join::PEER_URL, Join::CLIENT_URL] {
            check_url(draft.text(field)).map_err(|error| draft.at(field, error))?;
        }
        if draft.text(Join::DATA_DIR).is_some_and(|dir| !dir.starts_with('/') || dir.contains(char::is_control)) {
            return Err(draft.invalid(Join::DATA_DIR, "`data_dir` must be an absolute path"));
        }
        let Some((cluster, name)) = draft.related(Join::CLUSTER).zip(draft.known(Join::NAME)) else { return Ok(()) };
        let (members, peer_url) = (cluster.value(Cluster::MEMBERS), draft.value(Join::PEER_URL));
        if members.is_wholly_known() && !peer_url.is_unknown() && members.attr(&name) != peer_url {
            let message = format!("the etcd_cluster's `members` does not give {name} the peer URL {peer_url}");
            return Err(draft.invalid(Join::PEER_URL, message));
        }
        if draft.prior.is_none() && cluster.text(Cluster::ID).is_some_and(|id| self.stage(id) == Stage::Founded) {
            draft.disrupts(Disruption::new(Harm::MembershipChange, format!("adds {name} to etcd")));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, join: Join) -> Result<Observed<Join>> {
        observe(&self.survey(ctx, &join.cluster).await?, join)
    }

    async fn create(&self, ctx: &Context, mut join: Join) -> Result<Join> {
        let (cluster, host) = (&ctx.object(&join.cluster)?, &self.pool.host(ctx, &join.host)?.patient(ctx));
        let entry = if self.stage(&join.cluster) == Stage::Empty && is_founder(cluster, &join) {
            Entry::Founder
        } else {
            let enter = |survey| self.enter(ctx, survey, cluster, host, &join);
            self.change(ctx, &join.cluster, &format!("etcd to admit {}", join.name), join.step.timeout, enter).await?
        };
        let (settings, member_id) = match entry {
            Entry::Founder => (found(ctx, cluster, host, &join).await?, None),
            Entry::Joiner(id, members) => (existing(id, &members, &join.name), Some(id)),
        };
        join.environment.set(format!("KPROV_ETCD_JOIN={}\n{settings}", ctx.key()));
        join.member_id.put(member_id);
        Ok(Join { founder: member_id.is_none().into(), id: ctx.key().into(), ..join })
    }

    /// The member's gate has usually removed it by now, but a join that never got that far has none.
    async fn delete(&self, ctx: &Context, join: Join) -> Result<()> {
        if recorded_id(ctx, &join.cluster).is_none() && !self.survey(ctx, &join.cluster).await?.agreed {
            return Ok(());
        }
        self.dismiss(ctx, &join.cluster, join.id.get()?, join.step.timeout).await
    }
}

pub fn observe(survey: &Survey, join: Join) -> Result<Observed<Join>> {
    Ok(if survey.is_void(join.id.get()?) { Observed::Gone } else { Observed::Present(join) })
}

impl Etcd {
    /// One attempt at entering. It makes at most one change to the member list.
    async fn enter(&self, ctx: &Context, survey: Survey, cluster: &Cluster, host: &Host, join: &Join) -> Result<Entry> {
        let (Join { name, peer_url, .. }, founders) = (join, cluster.founders.get()?);
        if !survey.agreed && recorded_id(ctx, &join.cluster).is_none() {
            if is_founder(cluster, join) {
                return Ok(Entry::Founder);
            }
            let founders = member_list(founders);
            bail!("the founders ({founders}) have no quorum yet; if they never will, `-replace` the etcd_cluster");
        }
        if survey.seats.is_empty() {
            survey.roster().make(&[Move::Add(name.to_owned())])?;
        }
        let leader = survey.healthy(None)?;

        let awaited = survey.members.iter().find(|live| live.member.is_awaited() && live.member.listens_at(peer_url));
        if let Some(awaited) = awaited.filter(|_| cluster.restored_from.known().is_none()) {
            let members: Vec<_> = survey.members.iter().map(|live| live.member.clone()).collect();
            let listed = |url: &String| members.iter().any(|member| member.listens_at(url));
            if founders.len() == members.len() && founders.values().all(listed) {
                return Ok(Entry::Founder);
            }
            disk::clear(host, join).await?;
            return Ok(Entry::Joiner(awaited.member.id, members));
        }
        if let Some(obstacle) = survey.members.iter().find(|live| self.is_in_the_way(&survey, live, join)) {
            self.remove(ctx, &survey, obstacle).await?;
            bail!("the stale member {} has just been removed", obstacle.name);
        }
        if let Some(learner) = survey.members.iter().find(|live| live.member.learner) {
            leader.client.promote(learner.member.id).await.with_context(|| format!("{} is joining", learner.name))?;
            bail!("{} has just joined", learner.name);
        }
        survey.roster().make(&[Move::Add(name.to_owned())])?;

        let remedy = "nothing was added to etcd";
        disk::clear(host, join).await.map_err(|it| Refusal { reason: format!("{it:#}"), remedy, lasting: true })?;
        let added = leader.client.add_learner(peer_url).await?;
        self.memory.lock().learners.insert(added.member.id);
        ctx.progress(format!("added {name} to etcd as learner {}", added.member.id));
        Ok(Entry::Joiner(added.member.id, added.members))
    }

    /// An earlier self, a learner that an interrupted run left, or a dead stranger: etcd admits
    /// nobody while it has any of these.
    fn is_in_the_way(&self, survey: &Survey, live: &Live, join: &Join) -> bool {
        let seat = survey.seat_of(live);
        let same_unit = seat.is_some_and(|seat| seat.join.host == join.host && seat.join.service == join.service);
        let same_name = live.name == join.name || live.member.name == join.name;
        let abandoned = live.member.learner && seat.is_none() && !self.memory.lock().learners.contains(&live.member.id);
        let is_dead_stranger = live.stranger && live.healthy().is_none();
        same_unit || same_name || live.member.listens_at(&join.peer_url) || abandoned || is_dead_stranger
    }
}

fn is_founder(cluster: &Cluster, join: &Join) -> bool {
    cluster.founders.known().and_then(|founders| founders.get(&join.name)) == Some(&join.peer_url)
}

fn member_list(urls: &BTreeMap<String, String>) -> String {
    urls.iter().map(|(name, url)| format!("{name}={url}")).join(",")
}

/// Prepares a founder's disk and returns its settings.
async fn found(ctx: &Context, cluster: &Cluster, host: &Host, join: &Join) -> Result<String> {
    let (founders, id) = (member_list(cluster.founders.get()?), cluster.id.get()?);
    if let Some(digest) = cluster.restored_from.known() {
        let snapshot = ctx.request().snapshot(digest).and_then(|snapshot| snapshot.data.clone());
        let snapshot = snapshot.context(snapshot::UNFINISHED_RESTORE)?;
        disk::clear(host, join).await?;
        ctx.progress("restoring the snapshot");
        disk::restore(host, join, &founders, &format!("{id}-{digest}"), (digest, snapshot)).await?;
        // With its data in place it needs no founding, and without it must not found anything.
        return Ok(format!("ETCD_INITIAL_CLUSTER={founders}\nETCD_INITIAL_CLUSTER_STATE=existing\n"));
    }
    disk::clear(host, join).await?;
    let discovery = match (&cluster.discovery_srv, &cluster.discovery_srv_name) {
        (Some(domain), Some(name)) => format!("ETCD_DISCOVERY_SRV={domain}\nETCD_DISCOVERY_SRV_NAME={name}"),
        (Some(domain), None) => format!("ETCD_DISCOVERY_SRV={domain}"),
        (None, _) => format!("ETCD_INITIAL_CLUSTER={founders}"),
    };
    Ok(format!("{discovery}\nETCD_INITIAL_CLUSTER_STATE=new\nETCD_INITIAL_CLUSTER_TOKEN={id}\n"))
}

/// A joiner's settings. etcd matches the other members by URL, and their names are not ours to
/// vouch for, so any that is not plain goes by its ID.
fn existing(own: Id, members: &[Member], name: &str) -> String {
    let mut entries = members.iter().flat_map(|member| {
        let name = match (member.id == own, is_plain(&member.name)) {
            (true, _) => name.to_owned(),
            (false, true) => member.name.clone(),
            (false, false) => member.id.to_string(),
        };
        member.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    format!("ETCD_INITIAL_CLUSTER={}\nETCD_INITIAL_CLUSTER_STATE=existing\n", entries.join(","))
}
