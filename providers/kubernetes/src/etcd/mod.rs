//! etcd: founding, joining and leaving, one member at a time and never at the cost of quorum.

pub mod backups;
mod client;
mod cluster;
mod contents;
mod defragment;
mod disk;
mod download;
pub mod edition;
mod join;
mod leadership;
mod member;
mod membership;
mod new_file;
mod objects;
mod origin;
mod outlook;
mod quorum;
mod range;
mod rollout;
mod session;
mod snapshot;
pub mod space;
pub mod survey;

use kprov_contract::prelude::*;
use kprov_contract::{ReadRequest, Turn};
use kprov_state::Unit;

use crate::daemon::Step;
use crate::version;
pub use client::Id;
pub use contents::Contents;
pub use membership::{describe as describe_alarm, remedy as alarm_remedy};
pub use new_file::NewFile;
pub use objects::{Cluster, Join, Member, Membership, Snapshot, is_alarmed, recorded_id};
pub use origin::Origin;
pub(crate) use range::Range;
pub use session::Etcd;
pub use snapshot::take as take_snapshot;
use survey::Survey;

/// By cluster ID.
type Surveys = BTreeMap<String, Result<Arc<Survey>>>;

impl Etcd {
    /// One survey of a cluster answers for all of its objects, and is kept for [`Etcd::check`].
    async fn observe<R: Typed>(
        &self,
        surveys: &mut Surveys,
        request: &ReadRequest,
        owner: objects::Owner<R>,
        observe: impl Fn(&Survey, R) -> Result<Observed<R>>,
    ) -> Result<Observed> {
        let cluster: String = owner.read(&request.prior)?;
        if !surveys.contains_key(&cluster) {
            let survey = self.survey(&request.ctx, &cluster).await.map(Arc::new);
            self.memory.lock().surveys.extend(survey.iter().map(|survey| (cluster.clone(), survey.clone())));
            surveys.insert(cluster.clone(), survey);
        }
        let survey = surveys[&cluster].as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Ok(request.answer(observe(survey, R::read(&request.prior)?)?))
    }
}

#[async_trait::async_trait]
impl Provider for Etcd {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; backups::Backups, Cluster, Join, Member, Membership, Snapshot)
    }

    fn patience(&self, object: &Value) -> Option<Duration> {
        Text::parse(Partial::<Step>::of(object).text(Step::TIMEOUT)?).ok()
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let (seen, mut found) = (&mut Surveys::new(), Vec::new());
        for request in requests {
            found.push(match &*request.ctx.address().kind {
                Join::TYPE_NAME => self.observe(seen, request, Join::CLUSTER, join::observe).await,
                Member::TYPE_NAME => self.observe(seen, request, Member::CLUSTER, member::observe).await,
                Membership::TYPE_NAME => {
                    let observe = |survey: &Survey, record| membership::observe(&request.ctx, survey, record);
                    self.observe(seen, request, Membership::CLUSTER, observe).await
                }
                _ => request.resource.read(&request.ctx, &request.prior).await,
            });
        }
        found
    }

    async fn foresee(&self, outlook: &Outlook) {
        outlook::foresee(self, outlook);
    }

    async fn mark_edition(&self, ctx: &Context, edition: u64) -> Result<()> {
        edition::mark(self, ctx, edition).await
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        [rollout::check(self, plan), version::check(plan, Member::CLUSTER, "etcd")].concat()
    }

    fn describe_turn(&self, _plan: &Plan, _wave: usize, turn: &Turn) -> Option<String> {
        let memory = self.memory.lock();
        let turns = memory.turns.get(&rollout::turn_key(&turn.unit))?;
        let summaries: Vec<_> = turns.iter().filter_map(|turn| turn.summary.as_deref()).collect();
        (!summaries.is_empty()).then(|| summaries.join("; "))
    }

    async fn guard(&self, ctx: &Context, unit: &Unit) -> Result<()> {
        rollout::guard(self, ctx, unit).await
    }

    async fn guard_step(&self, ctx: &Context) -> Result<()> {
        rollout::guard_step(self, ctx).await
    }

    fn memory(&self) -> Option<String> {
        serde_json::to_string(&*self.memory.lock()).ok()
    }

    fn recall(&self, memory: &str) {
        *self.memory.lock() = serde_json::from_str(memory).unwrap_or_default();
    }
}
