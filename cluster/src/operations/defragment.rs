//! Defragmenting etcd, which only a request plans: free space comes and goes with the load, and is not drift.

use kprov_contract::request::Defragment;
use kprov_kubernetes::etcd::Membership;

use crate::prelude::*;

pub fn request(state: &State, force: bool, options: Options) -> Result<Options> {
    ensure!(
        Stored::<Membership>::all(state).next().is_some(),
        "the state has no running etcd cluster to defragment; run `kprov apply` first"
    );
    Ok(Options { request: Request::Defragment(Defragment { force }), ..options })
}

pub(super) fn describe(plan: &Plan) -> String {
    let acts = plan.view().changes_of::<Membership>().any(|change| change.causes(Harm::ServiceRestart));
    let text = match acts {
        true => "This plan defragments etcd, one member at a time and the leader last.",
        false => "No etcd member has enough free space to be worth defragmenting. `-force` does it anyway.",
    };
    text.into()
}
