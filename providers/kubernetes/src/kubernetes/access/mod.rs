//! Who a cluster's administrators are, and how earlier ones are shut out. Kubernetes cannot revoke a certificate, so
//! the rights go to new names, and the names in the old certificates lose all of theirs.

mod admins;
mod revocation;

pub use admins::Admins;
pub use revocation::Revocation;
pub(super) use revocation::foresee;

pub(super) fn check(plan: &kprov_contract::Plan) -> Vec<kprov_lang::Diagnostic> {
    [admins::check(plan), revocation::check(plan)].concat()
}
