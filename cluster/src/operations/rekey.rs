//! How far the rotations of a cluster's administrators and of its encryption key have come. A request names the
//! clusters that go to their next stage.

use kprov_contract::request::{Rotated, Rotation};
use kprov_kubernetes::kubernetes::{Admins, EncryptionKeys, Revocation, SecretsRewrite};

use super::scope::{is_within, module_of};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Stable,
    BetweenStages,
    /// The last stage has begun, and has not reached every node.
    Ending,
}

/// Each cluster in the rotation's module, by name.
pub(super) fn progress(state: &State, rotation: &Rotation) -> BTreeMap<String, Progress> {
    let clusters = Stored::<Cluster>::all(state).filter(|it| is_within(rotation.module.as_deref(), &it.key.address));
    let judge = |cluster: Stored<Cluster>| {
        // The object that follows the rollout is the last to hear of a stage.
        let (is_rotating, lags) = if rotation.subject == Rotated::Admin {
            let (admins, last) = (beside::<Admins>(state, &cluster), beside::<Revocation>(state, &cluster));
            let lags = |(admins, last): (&Stored<Admins>, Stored<Revocation>)| {
                admins.view().text(Admins::RESTARTED_FOR) != last.view().text(Revocation::RESTARTED_FOR)
            };
            (admins.iter().any(|it| Admins::is_rotating(it.view())), admins.as_ref().zip(last).is_some_and(lags))
        } else {
            let (keys, last) = (beside::<EncryptionKeys>(state, &cluster), beside::<SecretsRewrite>(state, &cluster));
            let lags = last.is_some_and(|last| last.view().texts(SecretsRewrite::OLD_KEYS).next().is_some());
            (keys.is_some_and(|keys| EncryptionKeys::is_rotating(keys.view())), lags)
        };
        let progress = match (is_rotating, lags) {
            (true, _) => Progress::BetweenStages,
            (false, true) => Progress::Ending,
            (false, false) => Progress::Stable,
        };
        Some((cluster.view().known(Cluster::NAME)?, progress))
    };
    clusters.filter_map(judge).collect()
}

/// The object of a type in the cluster's own module.
pub(super) fn beside<R: Typed>(state: &State, cluster: &Stored<Cluster>) -> Option<Stored<R>> {
    Stored::all(state).find(|it| it.key.address.module == cluster.key.address.module)
}

/// For each of the plan's objects that the rotation is about, whether stages remain.
pub(super) fn outcomes(plan: &Plan, rotation: &Rotation) -> Vec<bool> {
    let ours = plan.changes.iter().filter(|change| is_within(rotation.module.as_deref(), &change.object.address));
    let outcome = |change: &Change| match rotation.subject {
        Rotated::Admin => change.of()?.after().map(Admins::is_rotating),
        _ => change.of()?.after().map(EncryptionKeys::is_rotating),
    };
    ours.filter_map(outcome).collect()
}

/// The rotations whose next stage takes off the API servers the keys that a restore leaves there.
pub fn after_restore(plan: &Plan) -> Vec<Rotation> {
    let Request::Restore(restore) = plan.request() else { return Vec::new() };
    let clusters: Vec<_> = plan.view().changes_of::<Cluster>().collect();
    let is_restored =
        |cluster: Partial<Cluster>| cluster.text(Cluster::ETCD_ID).is_some_and(|id| restore.snapshots.contains_key(id));
    let restored = clusters.iter().filter_map(|change| change.after().filter(|cluster| is_restored(*cluster)));
    let restored: Vec<_> = restored.map(|cluster| cluster.text(Cluster::NAME)).collect();
    let rotation = |change: ChangeOf<EncryptionKeys>| {
        let keys = change.after().filter(|keys| restored.contains(&keys.text(EncryptionKeys::CLUSTER)))?;
        keys.texts(EncryptionKeys::OUTGOING).next()?;
        let module = module_of(&change.object.address, clusters.iter().map(|change| &change.object.address));
        let module = Some(module).filter(|module| clusters.len() > 1 && !module.is_empty());
        Some(Rotation { subject: Rotated::EncryptionKey, names: Vec::new(), module })
    };
    plan.view().changes_of().filter_map(rotation).collect()
}
