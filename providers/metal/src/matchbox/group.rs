//! The resource `matchbox_group`, and the checks that a machine matches one group.

use kprov_contract::prelude::*;

use super::matching::{describe, normalize};
use super::messages::{Group, Labels};
use super::owners::{Install, MatchboxGroup, Owner, selector_of};
use super::session::{Matchbox, find, import_named};
use super::store::{Damaged, Kind};
use crate::codes::GROUP_TIE;

impl Matchbox {
    pub fn plan_group<R: Owner>(&self, draft: &mut Draft<R>) -> Result<(), Diagnostic> {
        self.claim_name(draft, Kind::Group, R::NAME)?;
        if let Some(fact) = self.named(draft, Kind::Profile, R::PROFILE)? {
            draft.needs(Need::all(fact).optional());
        }
        let selector = selector_of(draft.planned()).map_err(|error| draft.invalid(R::SELECTOR, error.to_string()))?;
        let same = |prior| selector_of(prior).is_ok_and(|before| before == selector);
        if draft.value(R::SELECTOR).is_wholly_known() && draft.prior().is_some_and(same) {
            draft.keep_prior(R::SELECTOR);
        }
        Ok(())
    }

    /// Writes a group, unless one that this state doesn't manage already has its selector.
    pub async fn put_group(&self, ctx: &Context, group: Group) -> Result<()> {
        let store = self.store()?;
        let rivals = match self.foreign_groups.get_or_try_init(|| self.find_foreign_groups(ctx)).await {
            Ok(foreign) => foreign.get(&group.selector),
            // Repairing a group, or withdrawing an installer, must not wait for another group to be mended.
            Err(_) if self.is_rewrite(&group).await => None,
            Err(error) => return Err(error),
        };
        for name in rivals.into_iter().flatten().filter(|name| **name != group.id) {
            if store.group(name).await?.is_some_and(|now| now.selector == group.selector) {
                let place = store.location();
                let message = format!("the group {name:?} in {place} already selects {}", machines(&group.selector));
                bail!(GROUP_TIE.finding(message).help("delete that group, or destroy the cluster that owns it"));
            }
        }
        store.put_group(group).await
    }

    async fn find_foreign_groups(&self, ctx: &Context) -> Result<HashMap<Labels, Vec<String>>> {
        let managed: HashSet<_> = names::<MatchboxGroup>(ctx).chain(names::<Install>(ctx)).collect();
        let all = self.store()?.groups().await.context("cannot tell whether another group selects these machines")?;
        let mut foreign: HashMap<_, Vec<_>> = HashMap::new();
        for group in all.into_iter().filter(|group| !managed.contains(&group.id)) {
            foreign.entry(group.selector).or_default().push(group.id);
        }
        Ok(foreign)
    }

    /// Whether the group is there already, with this selector or damaged.
    async fn is_rewrite(&self, group: &Group) -> bool {
        match async { self.store()?.group(&group.id).await }.await {
            Ok(found) => found.is_some_and(|found| found.selector == group.selector),
            Err(error) => error.is::<Damaged>(),
        }
    }
}

fn names<R: Owner>(ctx: &Context) -> impl Iterator<Item = String> {
    ctx.objects::<R>().into_iter().filter_map(|owner| owner.view().known(R::NAME))
}

fn machines(selector: &Labels) -> String {
    if selector.is_empty() { "every machine".to_owned() } else { describe(selector) }
}

/// The planned selectors that are known, each with whether it is secret.
fn selectors<'a, R: Owner>(plan: &Plan<'a>) -> impl Iterator<Item = (&'a Change, Labels, bool)> {
    plan.changes_of::<R>().filter_map(|change| {
        let after = change.after().filter(|after| after.value(R::SELECTOR).is_wholly_known())?;
        Some((change.0, selector_of(after).ok()?, after.value(R::SELECTOR).deep_marks().sensitive))
    })
}

/// matchbox has no rule for choosing between groups with the same selector.
pub fn check_ties(plan: &Plan) -> Vec<Diagnostic> {
    let mut owners: Vec<_> = selectors::<MatchboxGroup>(plan).chain(selectors::<Install>(plan)).collect();
    owners.sort_by_key(|(change, ..)| &change.object);
    let (mut first, mut ties) = (HashMap::new(), Vec::new());
    for (change, selector, secret) in &owners {
        let Some(other) = first.insert((&change.provider, selector), change) else { continue };
        let whom = if *secret { "the same machines".to_owned() } else { machines(selector) };
        let mut tie = GROUP_TIE
            .finding(format!("{} and {} both select {whom}", other.object.address, change.object.address))
            .help("matchbox would pick either; give each machine its own MAC, or add a selector to one group");
        tie.span.clone_from(&change.user_span);
        ties.push(tie);
    }
    ties
}

impl Resource<MatchboxGroup> for Matchbox {
    fn plan(&self, draft: &mut Draft<MatchboxGroup>) -> Result<(), Diagnostic> {
        draft.set_value(MatchboxGroup::ID, draft.value(MatchboxGroup::NAME).clone());
        self.plan_group(draft)
    }

    fn claims(&self, planned: Partial<MatchboxGroup>) -> Vec<Claim> {
        vec![Claim::BootData(planned.argument(MatchboxGroup::METADATA))]
    }

    async fn read(&self, _: &Context, mut own: MatchboxGroup) -> Result<Observed<MatchboxGroup>> {
        let found = match self.store()?.group(&own.name).await {
            Err(error) if error.is::<Damaged>() => return Ok(Observed::Failing(own, error.to_string())),
            found => found?,
        };
        let Some(found) = found else { return Ok(Observed::Gone) };
        let spell = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        own.metadata = found.metadata()?.into_iter().map(|(key, value)| (key, spell(value))).collect();
        own.profile = found.profile;
        if found.selector != normalize(own.selector.clone())? {
            own.selector = found.selector;
        }
        Ok(Observed::Present(own))
    }

    async fn create(&self, ctx: &Context, planned: MatchboxGroup) -> Result<MatchboxGroup> {
        let (id, profile) = (planned.name.clone(), planned.profile.clone());
        let (selector, metadata) = (normalize(planned.selector.clone())?, serde_json::to_vec(&planned.metadata)?);
        self.put_group(ctx, Group { id, name: String::new(), profile, selector, metadata }).await?;
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, _: MatchboxGroup, planned: MatchboxGroup) -> Result<MatchboxGroup> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, _: &Context, prior: MatchboxGroup) -> Result<()> {
        self.store()?.delete(Kind::Group, &prior.name).await
    }

    async fn recover(&self, ctx: &Context, planned: MatchboxGroup) -> Result<Option<MatchboxGroup>> {
        find(self, ctx, planned).await
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<MatchboxGroup> {
        import_named(self, ctx, id, MatchboxGroup { name: id.into(), id: id.into(), ..Default::default() }).await
    }
}
