//! `kubernetes_admins`

use kprov_contract::Request;
use kprov_contract::prelude::*;
use kprov_contract::request::Rotated;

use crate::kubernetes::provider::Kubernetes;
use crate::kubernetes::staging::{advances, keep};

const COMMAND: &str = "kprov rotate admin";

/// The names that a cluster's administrators go by. They change only by `kprov rotate admin`, and after that a plan
/// that would replace this fails.
#[derive(Schema)]
#[schema(resource = "kubernetes_admins", role = Logical)]
pub struct Admins {
    /// The `name` of the `kubernetes_cluster`.
    pub cluster: String,
    /// Their group: `kprov:admins` and the suffix.
    pub group: Computed<String>,
    /// What ends the names of their group and users. It is empty until the first rotation.
    pub suffix: Computed<String>,
    /// The earlier suffixes.
    pub retired: Computed<Vec<String>>,
    /// The suffix that the API servers and kubelets were last restarted for.
    pub restarted_for: Computed<String>,
}

impl Admins {
    /// The first group, and the start of every later one.
    pub const FIRST_GROUP: &str = "kprov:admins";

    /// Whether the rights have moved, and the restarts are still to come.
    pub fn is_rotating(admins: Partial<Self>) -> bool {
        admins.value(Self::SUFFIX) != admins.value(Self::RESTARTED_FOR)
    }
}

impl Resource<Admins> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Admins>) -> Result<(), Diagnostic> {
        let prior = draft.prior();
        let [mut suffix, mut restarted_for] = [Admins::SUFFIX, Admins::RESTARTED_FOR]
            .map(|field| prior.and_then(|it| it.known(field)).unwrap_or_default());
        let mut retired = prior.and_then(|it| it.known(Admins::RETIRED)).unwrap_or_default();
        let group = Admins::FIRST_GROUP;
        let afresh = matches!(draft.request, Request::Rotate(rotate) if rotate.afresh);
        match (advances(draft, Admins::CLUSTER, Rotated::Admin), suffix != restarted_for && !afresh) {
            (true, false) => {
                // From the clock's nanoseconds: the plan can show it, and nobody could have had it signed beforehand.
                let digest = openssl::sha::sha256(format!("{suffix} {}", draft.now.as_nanosecond()).as_bytes());
                let next = format!(":{}", hex::encode(&digest[..6]));
                draft.note(format!(
                    "stage 1 of 2: move the administrators' rights from {group}{suffix} to {group}{next}, which shuts \
                     out every administrator's kubeconfig so far"
                ));
                retired.push(std::mem::replace(&mut suffix, next));
            }
            (true, true) => {
                draft.note(format!(
                    "stage 2 of 2: restart the API servers and kubelets, to end what the old kubeconfigs have open; \
                     those of {group}{suffix} go on working"
                ));
                restarted_for.clone_from(&suffix);
            }
            (false, true) => {
                let why = "the administrators' rotation is not finished, so an old kubeconfig keeps what it has open";
                draft.warn(Diagnostic::warning(why).help(format!("run `{COMMAND}` again")));
            }
            (false, false) => {}
        }
        draft.set(Admins::GROUP, format!("{group}{suffix}"));
        draft.set(Admins::SUFFIX, suffix);
        draft.set(Admins::RETIRED, retired);
        draft.set(Admins::RESTARTED_FOR, restarted_for);
        Ok(())
    }

    async fn create(&self, _: &Context, planned: Admins) -> Result<Admins> {
        Ok(planned)
    }
}

/// A new object would start out with the first group again.
pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let refusal = Diagnostic::error("without it, the kubeconfigs that were shut out would work again");
    let refusal = refusal.help(format!("keep it; to shut out the present ones, run `{COMMAND}`"));
    keep(plan, Admins::CLUSTER, |admins| admins.texts(Admins::RETIRED).next().is_some(), &refusal)
}
