//! The resource `matchbox_group`, and the checks that a machine matches one group.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Observed, Schema};
use kprov_contract::{Change, Plan};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::matching::{describe, normalize};
use super::messages::{Group, Labels};
use super::store::{Damaged, Kind};
use super::{Session, check_name};

/// The resource types that own a group. Each has a `name` and a `selector`.
const OWNERS: [&str; 2] = ["matchbox_group", "matchbox_install"];

pub struct GroupResource(pub Arc<Session>);

fn labels(map: &Value) -> Labels {
    map.entries().iter().filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.to_owned()))).collect()
}

fn string_map(labels: Labels) -> Value {
    Value::map(Type::String, labels.into_iter().map(|(key, value)| (key, value.into())))
}

pub fn selector_of(object: &Value) -> Result<Labels> {
    normalize(labels(object.attr("selector")))
}

impl Session {
    /// Checks the arguments that every owner of a group has: `name`, `selector` and `profile`.
    pub fn plan_group(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        self.claim_name(draft, Kind::Group)?;
        check_name(draft, "profile")?;
        if let Some(fact) = self.fact(Kind::Profile, draft.get("profile")) {
            draft.needs(Need::all(fact).optional());
        }
        let selector = selector_of(draft.planned()).map_err(|error| draft.invalid("selector", error.to_string()))?;
        let same = |prior| selector_of(prior).is_ok_and(|before| before == selector);
        if draft.get("selector").is_wholly_known() && draft.prior.is_some_and(same) {
            draft.keep_prior("selector");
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
                bail!(
                    Diagnostic::error(message).code(TIE).help("delete that group, or destroy the cluster that owns it")
                );
            }
        }
        store.put_group(group).await
    }

    async fn find_foreign_groups(&self, ctx: &Context) -> Result<HashMap<Labels, Vec<String>>> {
        let objects: Vec<_> = OWNERS.iter().flat_map(|kind| ctx.objects_untyped(kind)).collect();
        let managed: HashSet<_> = objects.iter().map(|object| object.attributes.text("name")).collect();
        let groups =
            self.store()?.groups().await.context("cannot tell whether another group selects these machines")?;
        let mut foreign: HashMap<_, Vec<_>> = HashMap::new();
        for group in groups.into_iter().filter(|group| !managed.contains(&*group.id)) {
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

const TIE: &str = "matchbox-group-tie";

fn machines(selector: &Labels) -> String {
    if selector.is_empty() { "every machine".to_owned() } else { describe(selector) }
}

/// matchbox has no rule for choosing between groups with the same selector.
pub fn check_ties(plan: &Plan) -> Vec<Diagnostic> {
    let mut owners: Vec<_> = plan.changes.iter().filter(|c| OWNERS.contains(&&*c.object.address.kind)).collect();
    owners.sort_by_key(|change| &change.object);
    let mut first: HashMap<_, &Change> = HashMap::new();
    let mut ties = Vec::new();
    for change in owners {
        let Some(after) = change.after.as_ref().filter(|after| after.attr("selector").is_wholly_known()) else {
            continue;
        };
        let Ok(selector) = selector_of(after) else { continue };
        let Some(other) = first.insert((&change.provider, selector.clone()), change) else { continue };
        let secret = after.attr("selector").deep_marks().sensitive;
        let whom = if secret { "the same machines".to_owned() } else { machines(&selector) };
        let mut tie =
            Diagnostic::error(format!("{} and {} both select {whom}", other.object.address, change.object.address))
                .code(TIE)
                .help("matchbox would pick either; give each machine its own MAC, or add a selector to one group");
        tie.span.clone_from(&change.user_span);
        ties.push(tie);
    }
    ties
}

#[async_trait]
impl Resource for GroupResource {
    fn schema(&self) -> Schema {
        let map = |name, doc| Attr::optional(name, Type::map(Type::String), doc);
        Schema::new(
            "matchbox_group",
            "Gives a profile to the machines that match its selector. Import it by name.",
            [
                Attr::required("name", Type::String, "The group's ID.").force_new(),
                Attr::required("profile", Type::String, "The profile's name."),
                map("selector", "Labels that a request must have, such as `mac`. With none, it matches every machine."),
                map("metadata", "Values for templates and `/metadata`. Anyone on the network can read them."),
                Attr::computed("id", Type::String, "The name."),
            ],
        )
        .deriving(&["id"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        draft.set("id", draft.get("name").clone());
        self.0.plan_group(draft)
    }

    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        let found = match self.0.store()?.group(prior.text("name")).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Observed::Gone),
            Err(error) if error.is::<Damaged>() => return Ok(Observed::Failing(prior.clone(), error.to_string())),
            Err(error) => return Err(error),
        };
        let spell = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let metadata: BTreeMap<_, _> = found.metadata()?.into_iter().map(|(key, value)| (key, spell(value))).collect();
        let mut object = prior.with("profile", found.profile);
        if found.selector != selector_of(prior)? {
            object = object.with("selector", string_map(found.selector));
        }
        if metadata != labels(prior.attr("metadata")) {
            object = object.with("metadata", string_map(metadata));
        }
        Ok(Observed::Present(object))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let group = Group {
            id: planned.text("name").to_owned(),
            name: String::new(),
            profile: planned.text("profile").to_owned(),
            selector: selector_of(planned)?,
            metadata: serde_json::to_vec(&labels(planned.attr("metadata")))?,
        };
        self.0.put_group(ctx, group).await?;
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }

    async fn delete(&self, _ctx: &Context, prior: &Value) -> Result<()> {
        self.0.store()?.delete(Kind::Group, prior.text("name")).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        self.read(ctx, planned).await.map(super::existing)
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        super::import(self, ctx, id).await
    }
}
