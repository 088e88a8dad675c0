//! What the rotations of a cluster's administrators and of its encryption key share.
//!
//! Each names its cluster by name and not by ID. So certificates and files don't wait for the cluster's endpoint, and a
//! request can name an object that state does not have yet.

use kprov_contract::Request;
use kprov_contract::prelude::*;
use kprov_contract::request::Rotated;

use super::resources::Cluster;

/// Whether the plan takes the draft's cluster to the next stage of this rotation.
pub fn advances<R>(draft: &Draft<R>, cluster: Field<R, String>, subject: Rotated) -> bool {
    matches!(draft.request, Request::Rotate(rotate) if rotate.rotation.subject == subject)
        && draft.text(cluster).is_some_and(|name| draft.request.advances(name))
}

pub fn cluster_named(ctx: &Context, name: &str) -> Result<Cluster> {
    let found = ctx.objects_beside::<Cluster>().into_iter().find(|it| it.view().text(Cluster::NAME) == Some(name));
    Ok(found.with_context(|| format!("its module has no kubernetes_cluster named {name}"))?.decode()?)
}

/// Refuses a plan that would lose what the rotations have left in an object, while the cluster still needs that.
pub fn keep<R: Typed>(
    plan: &Plan,
    cluster: Field<R, String>,
    was_rotated: fn(Partial<R>) -> bool,
    refusal: &Diagnostic,
) -> Vec<Diagnostic> {
    let staying = plan.changes_of::<Cluster>().filter(|change| !change.removes());
    let staying: Vec<_> = staying.filter_map(|change| change.before()?.text(Cluster::NAME)).collect();
    let is_lost = |change: &ChangeOf<R>| {
        let Some(before) = change.before().filter(|before| change.removes() && was_rotated(*before)) else {
            return false;
        };
        change.puts() || before.text(cluster).is_some_and(|name| staying.contains(&name))
    };
    plan.changes_of::<R>().filter(is_lost).map(|change| change.blame(refusal.clone())).collect()
}
