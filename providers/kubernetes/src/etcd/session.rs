//! What one run knows of its etcd clusters, and the one way that a member leaves.

use kprov_contract::prelude::*;
use kprov_ssh::Pool;
use serde::{Deserialize, Serialize};

use super::client::Id;
use super::disk;
use super::objects::Cluster;
use super::quorum::{Move, Refusal};
use super::survey::{Live, Survey};
use crate::codes::UNKNOWN_MEMBER;
use crate::daemon::ready_unless_failed;

/// How far a cluster had come when this run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// No node has been told to found it.
    Empty,
    /// Some have, but no quorum was recorded.
    Founding,
    Founded,
}

/// What one unit's turn does to one etcd cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PlannedTurn {
    pub cluster: String,
    /// The moves that take a serving member away, which the guard judges again.
    pub guarded: Vec<Move>,
    /// The restarts, this unit's and others', that may run at once because their members seemed to be down.
    pub repairs: Vec<Move>,
    /// The plan warned that the cluster stops serving.
    pub downtime: bool,
    /// The quorum at each step.
    pub summary: Option<String>,
}

/// What is not skipped goes into a saved plan.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    /// By cluster ID.
    pub stages: HashMap<String, Stage>,
    /// What the refresh saw, by cluster ID.
    #[serde(skip)]
    pub surveys: HashMap<String, Arc<Survey>>,
    /// What the plan does to etcd in a unit's turn, by the cluster and name of the unit.
    pub turns: HashMap<String, Vec<PlannedTurn>>,
    /// The turn of each step that restarts a member, by the step's address.
    pub restarts: HashMap<String, String>,
    /// The clusters that this run has seen for itself to be without quorum.
    #[serde(skip)]
    pub outages: HashSet<String>,
    /// The edition that this apply makes, for the hosts of new members.
    #[serde(skip)]
    pub edition: u64,
    /// The learners that this run added. Their joins may not have reached state yet.
    #[serde(skip)]
    pub learners: HashSet<Id>,
}

pub struct Etcd {
    pub(super) pool: Arc<Pool>,
    pub(super) memory: Mutex<Memory>,
    /// Held from a survey to the membership change that relies on it.
    changing: tokio::sync::Mutex<()>,
}

impl Etcd {
    pub fn new(pool: Arc<Pool>) -> Etcd {
        Etcd { pool, memory: Mutex::default(), changing: tokio::sync::Mutex::default() }
    }

    /// Without a refresh nothing is known, and the careful guess is that there is data to lose.
    pub(super) fn stage(&self, cluster: &str) -> Stage {
        self.memory.lock().stages.get(cluster).copied().unwrap_or(Stage::Founded)
    }

    pub(super) fn stage_of(&self, stored: Partial<Cluster>) -> Stage {
        stored.text(Cluster::ID).map_or(Stage::Founded, |id| self.stage(id))
    }

    pub(super) async fn survey(&self, ctx: &Context, cluster: &str) -> Result<Survey> {
        Survey::take(&self.pool, ctx, cluster).await
    }

    /// Tries `change` on fresh surveys until it succeeds, never alongside another change. Only a
    /// lasting [`Refusal`] ends the wait early, since etcd refuses much for a few seconds.
    pub(super) async fn change<T, F>(
        &self,
        ctx: &Context,
        cluster: &str,
        what: &str,
        timeout: Duration,
        change: impl Fn(Survey) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = || async {
            let _alone = self.changing.lock().await;
            match change(self.survey(ctx, cluster).await?).await.map_err(anyhow::Error::downcast::<Refusal>) {
                Ok(done) => Ok(Poll::Ready(done)),
                Err(Ok(refusal)) if refusal.lasting => bail!("{refusal}; {}", refusal.remedy),
                Err(Ok(refusal)) => Ok(Poll::Pending(format!("{refusal}; {}", refusal.remedy))),
                Err(Err(error)) => Ok(ready_unless_failed(Err(error))),
            }
        };
        ctx.wait_for(what, timeout, attempt).await
    }

    /// Removes the member of a join, if it still has one.
    pub(super) async fn dismiss(&self, ctx: &Context, cluster: &str, join: &str, timeout: Duration) -> Result<()> {
        let dismiss = |survey: Survey| async move {
            survey.healthy(None)?;
            let Some(live) = survey.member_of(join) else { return Ok(()) };
            self.remove(ctx, &survey, live).await
        };
        self.change(ctx, cluster, "etcd to remove the member", timeout, dismiss).await
    }

    /// Removes a member if quorum allows it. Call it within [`Etcd::change`].
    pub(super) async fn remove(&self, ctx: &Context, survey: &Survey, live: &Live) -> Result<()> {
        let id = live.member.id;
        if live.is_unknown_voter() && !ctx.consents(UNKNOWN_MEMBER, &survey.waiver_name(live)) {
            let reason = format!("this step {}, which the plan did not show", live.describe_removal());
            bail!(Refusal { reason, remedy: "plan again", lasting: true });
        }
        if !live.member.learner {
            survey.roster().make(&[Move::Remove(live.name.clone())])?;
        }
        let heir = survey.healthy(Some(id))?;
        if heir.status.leader == Some(id) {
            ctx.progress(format!("moving etcd's leadership away from {}", live.name));
            let leader = live.answer.as_ref().ok_or_else(|| anyhow!("{} leads, but does not answer", live.name))?;
            leader.client.hand_leadership_to(heir.status.header.member_id).await.context("cannot move leadership")?;
        }
        heir.client.remove(id).await?;
        ctx.progress(format!("removed {} from etcd", live.name));

        // Left alone, systemd would restart it for ever. A host that is dead runs nothing anyway.
        if let Some(seat) = survey.seat_of(live).filter(|seat| seat.inspection().is_some())
            && let Ok(host) = self.pool.host(ctx, &seat.join.host)
            && let Err(error) = disk::stop(&host, &seat.join).await
        {
            ctx.progress(format!("the removed member could not be stopped: {error:#}"));
        }
        Ok(())
    }
}
