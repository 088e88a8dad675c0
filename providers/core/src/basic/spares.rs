//! `rollout_spares`: how many extra nodes stand in for those that a plan drains.

use kprov_contract::prelude::*;

use super::provider::Basic;

/// Asks for spare nodes in some groups of a rollout. A plan that drains nodes of such a group is made again with
/// `counts` above zero, and the module adds that many nodes. Once it is applied, a second plan removes them.
#[derive(Schema)]
#[schema(data = "rollout_spares")]
pub struct RolloutSpares {
    /// The `cluster` of the rollout.
    pub cluster: String,
    /// By group, the names that its spares take, in order. It gets no more spares than it has names.
    pub names: BTreeMap<String, Vec<String>>,
    /// By group, how many spares it has in this plan.
    pub counts: Computed<BTreeMap<String, i64>>,
}

impl DataSource<RolloutSpares> for Basic {
    const READS_ONLY_STATE: bool = true;

    async fn read(&self, ctx: &Context, mut spares: RolloutSpares) -> Result<RolloutSpares> {
        let count =
            |group: &str, names: &[String]| i64::from(ctx.spares(&spares.cluster, group)).min(names.len() as i64);
        let counts: BTreeMap<_, _> =
            spares.names.iter().map(|(group, names)| (group.clone(), count(group, names))).collect();
        spares.counts.set(counts);
        Ok(spares)
    }
}
