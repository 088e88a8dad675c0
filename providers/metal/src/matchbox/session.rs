//! What the resources of one provider configuration share during a run.

use std::sync::OnceLock;

use kprov_contract::prelude::*;
use tokio::sync::OnceCell;

use super::messages::Labels;
use super::store::{Kind, Store, check_name};

#[derive(Default)]
pub struct Matchbox {
    pub(super) store: OnceLock<Box<dyn Store>>,
    /// By selector, the groups that were there, and not in this state, before this run first wrote one.
    pub(super) foreign_groups: OnceCell<HashMap<Labels, Vec<String>>>,
}

impl Matchbox {
    pub fn store(&self) -> Result<&dyn Store> {
        self.store.get().map(Box::as_ref).context("the matchbox provider is not configured")
    }

    /// Checks an argument that names something in the store, and gives the fact of that, if it is known.
    pub fn named<R>(&self, draft: &Draft<R>, kind: Kind, field: Field<R, String>) -> Result<Option<Fact>, Diagnostic> {
        let Some(name) = draft.text(field) else { return Ok(None) };
        check_name(name).map_err(|error| draft.invalid(field, error.to_string()))?;
        Ok(self.store.get().map(|store| facts::matchbox(&kind.to_string(), name, store.location())))
    }

    /// When a name moves to another resource, the old one is then deleted first, and cannot take the new one's file
    /// with it.
    pub fn claim_name<R>(&self, draft: &mut Draft<R>, kind: Kind, name: Field<R, String>) -> Result<(), Diagnostic> {
        if let Some(fact) = self.named(draft, kind, name)? {
            draft.provides(Provision::exclusive(fact));
        }
        Ok(())
    }
}

/// The object as a read finds it, failing or not.
pub async fn find<R: Typed>(matchbox: &impl Resource<R>, ctx: &Context, object: R) -> Result<Option<R>> {
    Ok(match matchbox.read(ctx, object).await? {
        Observed::Present(object) | Observed::Failing(object, _) => Some(object),
        Observed::Gone => None,
    })
}

/// `blank` has only its name.
pub async fn import_named<R: Typed>(matchbox: &impl Resource<R>, ctx: &Context, name: &str, blank: R) -> Result<R> {
    check_name(name)?;
    find(matchbox, ctx, blank).await?.with_context(|| format!("there is no {} named {name:?}", R::TYPE_NAME))
}
