//! What one run knows of its etcd clusters, and the one way that a member leaves.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use kprov_contract::{Context, Poll};
use kprov_kit::attrs::Attrs;
use kprov_ssh::Pool;
use serde::{Deserialize, Serialize};

use super::client::Id;
use super::disk;
use super::outlook::{describe_removal, waiver_name};
use super::quorum::{Move, Refusal};
use super::rollout::PlannedTurn;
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

/// What is not skipped goes into a saved plan.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    /// By cluster ID.
    pub stages: HashMap<String, Stage>,
    /// What the refresh saw, by cluster ID.
    #[serde(skip)]
    pub surveys: HashMap<String, Arc<Survey>>,
    /// What the plan does to etcd in a unit's turn, by [`super::rollout::turn_key`].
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

pub struct Session {
    pub pool: Arc<Pool>,
    memory: Mutex<Memory>,
    /// Held from a survey to the membership change that relies on it.
    changing: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(pool: Arc<Pool>) -> Session {
        Session { pool, memory: Mutex::default(), changing: tokio::sync::Mutex::default() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }

    /// Without a refresh nothing is known, and the careful guess is that there is data to lose.
    pub fn stage(&self, cluster: &str) -> Stage {
        self.memory().stages.get(cluster).copied().unwrap_or(Stage::Founded)
    }

    pub async fn survey(&self, ctx: &Context, cluster: &str) -> Result<Survey> {
        Survey::take(&self.pool, ctx, cluster).await
    }

    pub async fn survey_for_plan(&self, ctx: &Context, cluster: &str) -> Result<Arc<Survey>> {
        let survey = Arc::new(self.survey(ctx, cluster).await?);
        self.memory().surveys.insert(cluster.to_owned(), survey.clone());
        Ok(survey)
    }

    /// Tries `change` on fresh surveys until it succeeds, never alongside another change. Only a
    /// lasting [`Refusal`] ends the wait early, since etcd refuses much for a few seconds.
    pub async fn change<T, F>(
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
    pub async fn dismiss(&self, ctx: &Context, cluster: &str, join: &str, timeout: Duration) -> Result<()> {
        let dismiss = |survey: Survey| async move {
            survey.healthy(None)?;
            match survey.member_of(join) {
                Some(live) => self.remove(ctx, &survey, live).await,
                None => Ok(()),
            }
        };
        self.change(ctx, cluster, "etcd to remove the member", timeout, dismiss).await
    }

    /// Removes a member if quorum allows it. Call it within [`Session::change`].
    pub async fn remove(&self, ctx: &Context, survey: &Survey, live: &Live) -> Result<()> {
        let id = live.member.id;
        if live.is_unknown_voter() {
            let cluster = ctx.object_untyped(survey.seats.first().map_or("", |seat| seat.join.text("cluster")))?;
            if !ctx.consents(UNKNOWN_MEMBER, &waiver_name(&cluster, live)) {
                let reason = format!("this step {}, which the plan did not show", describe_removal(live));
                bail!(Refusal { reason, remedy: "plan again", lasting: true });
            }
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
        if let Some(seat) = live.join.as_deref().and_then(|join| survey.seat(join)).filter(|seat| seat.is_reachable())
            && let Ok(host) = self.pool.host_untyped(ctx, seat.join.text("host"))
            && let Err(error) = disk::stop(&host, &seat.join).await
        {
            ctx.progress(format!("the removed member could not be stopped: {error:#}"));
        }
        Ok(())
    }
}
