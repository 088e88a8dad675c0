//! A plan in Terraform's JSON format.

use std::sync::Arc;

use kprov_cluster::operations::surge::Spares;
use kprov_lang::Step;

use super::document::Document;
use super::json::{VERSION, content, identity, secrets, values};
use super::plan;
use crate::prelude::*;

pub fn document<'a>(plan: &'a Plan, prior: &State, reveal: bool) -> Document<'a> {
    let prior = &with_planned_secrets(prior, plan);
    let changes = plan
        .changes
        .iter()
        .filter(|change| !change.object.address.ephemeral)
        .sorted_by_key(|change| &change.object)
        .collect_vec();
    let planned = changes.iter().filter_map(|change| Some((&change.object, provider(change), change.after.as_ref()?)));

    let mut planned_outputs = prior.outputs.clone();
    let mut output_changes: BTreeMap<_, _> =
        prior.outputs.iter().map(|(name, v)| (name.to_string(), sides(&["no-op"], Some(v), Some(v), reveal))).collect();
    for output in &plan.outputs {
        let (before, after) = (output.before.as_ref(), output.after.as_ref());
        let action = if before.is_none() { "create" } else { after.map_or("delete", |_| "update") };
        output_changes.insert(output.name.to_string(), sides(&[action], before, after, reveal));
        planned_outputs.remove(&output.name);
        planned_outputs.extend(after.map(|after| (output.name.clone(), after.clone())));
    }

    let drifts = plan.drift.iter().filter(|drift| drift.is_confirmed());
    let was_read = |change: &&&Change| change.object.address.data && change.action == Action::NoOp;
    let acting = changes.iter().filter(|change| !was_read(change));
    let acting = acting.map(|&change| Document::later(move || changed(change, reveal)));
    let mut json = json!({
        "format_version": "1.2",
        "kprov_version": VERSION,
        "applyable": plan.matters(),
        "complete": true,
        "errored": false,
        "disruptions": plan::disruptions(plan),
        "rollouts": plan::rollouts(plan),
    });
    if let Some(purpose) = Purpose::of(plan) {
        json["operation"] = json!(purpose);
    }
    let spares = Spares::of(plan);
    if !spares.is_empty() {
        json["spares"] = json!(spares);
    }
    Document::from(json)
        .with("planned_values", values(planned, &planned_outputs, reveal))
        .with("resource_drift", Document::List(drifts.map(|drift| drifted(drift, prior, reveal)).collect()))
        .with("resource_changes", Document::List(acting.collect()))
        .with("output_changes", Document::Object(output_changes))
        .with("prior_state", super::json::state(prior, reveal))
}

/// The state, with whatever the plan has come to mark as sensitive.
fn with_planned_secrets(prior: &State, plan: &Plan) -> State {
    let mut state = prior.clone();
    for change in &plan.changes {
        let key = change.moved_from.clone().map_or(change.object.clone(), Into::into);
        if let Some((object, after)) = state.objects.get_mut(&key).zip(change.after.as_ref()) {
            Arc::make_mut(object).attributes = hide_together(&object.attributes, after).0;
        }
    }
    for output in &plan.outputs {
        if let Some((stored, after)) = state.outputs.get_mut(&output.name).zip(output.after.as_ref()) {
            *stored = hide_together(stored, after).0;
        }
    }
    state
}

fn provider(change: &Change) -> &Str {
    change.source.as_ref().unwrap_or(&change.provider)
}

fn changed<'a>(change: &Change, reveal: bool) -> Document<'a> {
    let actions: &[_] = match change.action {
        Action::NoOp | Action::Verify => &["no-op"],
        Action::Replace { create_first: false } => &["delete", "create"],
        Action::Replace { create_first: true } => &["create", "delete"],
        _ => &[plan::words(change).1],
    };
    let mut json = entry(&change.object, provider(change));
    let mut sides = sides(actions, change.before.as_ref(), change.after.as_ref(), reveal);
    if let Some(from) = &change.moved_from {
        json["previous_address"] = from.to_string().into();
    }
    if let Some(id) = &change.imported {
        sides = sides.with("importing", json!({ "id": id }));
    }
    if !change.replace_paths.is_empty() {
        let step = |step: &Step| match step {
            Step::Key(key) => json!(key),
            Step::Index(index) => json!(index),
        };
        let paths = change.replace_paths.iter().map(|path| path.iter().map(step).collect::<Json>());
        sides = sides.with("replace_paths", paths.collect::<Json>());
        json["action_reason"] = "replace_because_cannot_update".into();
    }
    Document::from(json).with("change", sides)
}

fn drifted<'a>(drift: &Drift, prior: &State, reveal: bool) -> Document<'a> {
    let object = prior.objects.get(&drift.object);
    let json = entry(&drift.object, object.map_or("", |object| object.source.as_ref().unwrap_or(&object.provider)));
    let stored = object.map_or(drift.stored.clone(), |object| hide_together(&drift.stored, &object.attributes).0);
    let action = if drift.found.is_some() { "update" } else { "delete" };
    Document::from(json).with("change", sides(&[action], Some(&stored), drift.found.as_ref(), reveal))
}

fn entry(key: &ObjectKey, provider: &str) -> Json {
    let mut json = identity(key, provider);
    if !key.address.module.0.is_empty() {
        json["module_address"] = key.address.module.address().into();
    }
    if let Some(deposed) = &key.deposed {
        json["deposed"] = (**deposed).into();
    }
    json
}

fn sides<'a>(actions: &[&str], before: Option<&Value>, after: Option<&Value>, reveal: bool) -> Document<'a> {
    let (before, after) = match before.zip(after).map(|(before, after)| hide_together(before, after)) {
        Some((before, after)) => (Some(before), Some(after)),
        None => (before.cloned(), after.cloned()),
    };
    let mut json = Document::from(json!({ "actions": actions }));
    for (name, side) in [("before", &before), ("after", &after)] {
        json = json.with(name, side.as_ref().map_or(Json::Null.into(), |value| content(value, reveal)));
        json = json.with(&format!("{name}_sensitive"), side.as_ref().map_or(json!(false).into(), secrets));
    }
    json.with("after_unknown", after.map_or(json!({}).into(), |value| Document::Mask(value, Value::is_unknown)))
}

/// Both values, each sensitive wherever the other is.
fn hide_together(one: &Value, other: &Value) -> (Value, Value) {
    fn like(value: &Value, other: &Value) -> Value {
        if !other.deep_marks().sensitive {
            return value.clone();
        }
        let keyed = !value.entries().is_empty() && !other.entries().is_empty();
        if other.marks().sensitive || !keyed {
            return value.clone().sensitive();
        }
        value.map_children(|step, child| match step {
            Step::Key(key) => like(child, other.attr(&key)),
            Step::Index(_) => child.clone(),
        })
    }
    let alike = one.sensitive_paths() == other.sensitive_paths();
    if alike { (one.clone(), other.clone()) } else { (like(one, other), like(other, one)) }
}
