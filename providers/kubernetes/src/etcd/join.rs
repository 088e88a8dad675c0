//! `etcd_join`

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Observed, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::Host;

use super::client::{Id, Member};
use super::cluster::{validate_name, validate_url};
use super::quorum::{Move, Refusal};
use super::session::{Session, Stage};
use super::survey::{Live, Survey, recorded_id};
use super::{JOIN, cluster_attribute, disk, snapshot};
use crate::daemon::{self};

pub struct Join(pub Arc<Session>);

enum Entry {
    Founder,
    /// With this ID, among these members.
    Joiner(Id, Vec<Member>),
}

#[async_trait]
impl Resource for Join {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            daemon::host_attribute(),
            Attr::required("name", Type::String, "The member's name.").force_new(),
            Attr::required("peer_url", Type::String, "Where other members reach it.").force_new(),
            Attr::required("client_url", Type::String, "Where kprov reaches it, from its own host."),
            Attr::optional("data_dir", Type::String, "Its data directory.").default("/var/lib/etcd").force_new(),
            daemon::service_attribute("etcd.service"),
            Attr::optional("etcdutl", Type::String, "That program on the host, for restores.").default("etcdutl"),
            Attr::computed("environment", Type::String, "The text of the unit's `EnvironmentFile`."),
            Attr::computed("founder", Type::Bool, "Whether it founds the cluster, instead of joining it."),
            Attr::computed("member_id", Type::String, "The ID that etcd gave it, unless it is a founder."),
            Attr::computed("id", Type::String, "Names this join."),
        ];
        let doc = "A node's entry into an etcd cluster, as a founder or as a learner. Any member that ran there is \
                   removed and stopped, and its data moved aside.";
        Schema::new(JOIN, doc, own.into_iter().chain(daemon::step_attributes()))
            .deriving(&["environment"], &["name", "peer_url"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        daemon::plan_step(draft)?;
        let name = draft.get("name").as_str().map(str::to_owned);
        validate_name(draft, "name", name.as_deref())?;
        for attribute in ["peer_url", "client_url"] {
            validate_url(draft, attribute, draft.get(attribute).as_str())?;
        }
        if draft.get("data_dir").as_str().is_some_and(|dir| !dir.starts_with('/') || dir.contains(char::is_control)) {
            return Err(draft.invalid("data_dir", "`data_dir` must be an absolute path"));
        }
        let (Some(cluster), Some(name)) = (draft.related.named("cluster"), name) else { return Ok(()) };
        let (members, peer_url) = (cluster.attr("members"), draft.get("peer_url"));
        if members.is_wholly_known() && !peer_url.is_unknown() && members.attr(&name) != peer_url {
            let message = format!("the etcd_cluster's `members` does not give {name} the peer URL {peer_url}");
            return Err(draft.invalid("peer_url", message));
        }
        let live = cluster.attr("id").as_str().is_some_and(|id| self.0.stage(id) == Stage::Founded);
        if draft.prior.is_none() && live {
            draft.disrupts(Disruption::new(Harm::MembershipChange, format!("adds {name} to etcd")));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        observe(&self.0.survey(ctx, prior.text("cluster")).await?, prior)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let id = planned.text("cluster");
        let (cluster, host) =
            (&ctx.object_untyped(id)?, &self.0.pool.host_untyped(ctx, planned.text("host"))?.patient(ctx));
        let entry = if self.0.stage(id) == Stage::Empty && is_founder(cluster, planned) {
            Entry::Founder
        } else {
            let what = format!("etcd to admit {}", planned.text("name"));
            let enter = |survey| self.enter(ctx, survey, cluster, host, planned);
            self.0.change(ctx, id, &what, duration::of(planned, "timeout")?, enter).await?
        };
        let (settings, member_id) = match entry {
            Entry::Founder => (found(ctx, cluster, host, planned).await?, None),
            Entry::Joiner(id, members) => (existing(id, &members, planned.text("name")), Some(id.to_string())),
        };
        Ok(planned
            .with("environment", format!("KPROV_ETCD_JOIN={}\n{settings}", ctx.key()))
            .with("founder", member_id.is_none())
            .with("member_id", member_id)
            .with("id", ctx.key()))
    }

    /// The member's gate has usually removed it by now, but a join that never got that far has none.
    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let cluster = prior.text("cluster");
        if recorded_id(ctx, cluster).is_none() && !self.0.survey(ctx, cluster).await?.agreed {
            return Ok(());
        }
        self.0.dismiss(ctx, cluster, prior.text("id"), duration::of(prior, "timeout")?).await
    }
}

pub fn observe(survey: &Survey, prior: &Value) -> Result<Observed> {
    Ok(if survey.is_void(prior.text("id")) { Observed::Gone } else { Observed::Present(prior.clone()) })
}

impl Join {
    /// One attempt at entering. It makes at most one change to the member list.
    async fn enter(&self, ctx: &Context, survey: Survey, cluster: &Value, host: &Host, join: &Value) -> Result<Entry> {
        let (name, peer_url) = (join.text("name"), join.text("peer_url"));
        if !survey.agreed && recorded_id(ctx, cluster.text("id")).is_none() {
            if is_founder(cluster, join) {
                return Ok(Entry::Founder);
            }
            bail!(
                "the founders ({}) have no quorum yet; if they never will, `-replace` the etcd_cluster",
                member_list(cluster.attr("founders"))
            );
        }
        if survey.seats.is_empty() {
            survey.roster().make(&[Move::Add(name.to_owned())])?;
        }
        let leader = survey.healthy(None)?;

        let awaited = survey.members.iter().find(|live| live.member.is_awaited() && live.member.listens_at(peer_url));
        if let Some(awaited) = awaited.filter(|_| cluster.attr("restored_from").is_null()) {
            let founders = cluster.attr("founders").entries();
            let listed =
                |url: &Value| survey.members.iter().any(|live| live.member.listens_at(url.as_str().unwrap_or("")));
            if founders.len() == survey.members.len() && founders.iter().all(|(_, url)| listed(url)) {
                return Ok(Entry::Founder);
            }
            disk::clear(host, join).await?;
            return Ok(Entry::Joiner(
                awaited.member.id,
                survey.members.iter().map(|live| live.member.clone()).collect(),
            ));
        }
        if let Some(obstacle) = survey.members.iter().find(|live| self.is_in_the_way(&survey, live, join)) {
            self.0.remove(ctx, &survey, obstacle).await?;
            bail!("the stale member {} has just been removed", obstacle.name);
        }
        if let Some(learner) = survey.members.iter().find(|live| live.member.learner) {
            leader.client.promote(learner.member.id).await.with_context(|| format!("{} is joining", learner.name))?;
            bail!("{} has just joined", learner.name);
        }
        survey.roster().make(&[Move::Add(name.to_owned())])?;

        disk::clear(host, join).await.map_err(|error| Refusal {
            reason: format!("{error:#}"),
            remedy: "nothing was added to etcd",
            lasting: true,
        })?;
        let added = leader.client.add_learner(peer_url).await?;
        self.0.memory().learners.insert(added.member.id);
        ctx.progress(format!("added {name} to etcd as learner {}", added.member.id));
        Ok(Entry::Joiner(added.member.id, added.members))
    }

    /// An earlier self, a learner that an interrupted run left, or a dead stranger: etcd admits
    /// nobody while it has any of these.
    fn is_in_the_way(&self, survey: &Survey, live: &Live, join: &Value) -> bool {
        let seat = live.join.as_deref().and_then(|id| survey.seat(id));
        let same_unit =
            seat.is_some_and(|seat| ["host", "service"].iter().all(|key| seat.join.attr(key) == join.attr(key)));
        let same_name = [&live.name, &live.member.name].iter().any(|name| *name == join.text("name"));
        let abandoned = live.member.learner && seat.is_none() && !self.0.memory().learners.contains(&live.member.id);
        same_unit
            || same_name
            || live.member.listens_at(join.text("peer_url"))
            || abandoned
            || (live.stranger && live.healthy().is_none())
    }
}

fn is_founder(cluster: &Value, join: &Value) -> bool {
    cluster.attr("founders").attr(join.text("name")) == join.attr("peer_url")
}

fn member_list(urls: &Value) -> String {
    let pairs = urls.entries().iter().map(|(name, url)| format!("{name}={}", url.as_str().unwrap_or_default()));
    pairs.collect::<Vec<_>>().join(",")
}

/// Prepares a founder's disk and returns its settings.
async fn found(ctx: &Context, cluster: &Value, host: &Host, join: &Value) -> Result<String> {
    let (founders, id) = (member_list(cluster.attr("founders")), cluster.text("id"));
    if let Some(digest) = cluster.attr("restored_from").as_str() {
        let snapshot = ctx.attachment(digest).context(snapshot::UNFINISHED_RESTORE)?;
        disk::clear(host, join).await?;
        ctx.progress("restoring the snapshot");
        disk::restore(host, join, &founders, &format!("{id}-{digest}"), &snapshot).await?;
        // With its data in place it needs no founding, and without it must not found anything.
        return Ok(format!("ETCD_INITIAL_CLUSTER={founders}\nETCD_INITIAL_CLUSTER_STATE=existing\n"));
    }
    disk::clear(host, join).await?;
    let discovery = match (cluster.attr("discovery_srv").as_str(), cluster.attr("discovery_srv_name").as_str()) {
        (Some(domain), Some(name)) => format!("ETCD_DISCOVERY_SRV={domain}\nETCD_DISCOVERY_SRV_NAME={name}"),
        (Some(domain), None) => format!("ETCD_DISCOVERY_SRV={domain}"),
        (None, _) => format!("ETCD_INITIAL_CLUSTER={founders}"),
    };
    Ok(format!("{discovery}\nETCD_INITIAL_CLUSTER_STATE=new\nETCD_INITIAL_CLUSTER_TOKEN={id}\n"))
}

/// A joiner's settings. etcd matches the other members by URL, and their names are not ours to
/// vouch for, so any that is not plain goes by its ID.
fn existing(own: Id, members: &[Member], name: &str) -> String {
    let entries = members.iter().flat_map(|member| {
        let plain =
            !member.name.is_empty() && member.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let name = match (member.id == own, plain) {
            (true, _) => name.to_owned(),
            (false, true) => member.name.clone(),
            (false, false) => member.id.to_string(),
        };
        member.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    format!("ETCD_INITIAL_CLUSTER={}\nETCD_INITIAL_CLUSTER_STATE=existing\n", entries.collect::<Vec<_>>().join(","))
}
