//! `-json`: one JSON object a line, shaped like Terraform's machine-readable output.

use super::json::instance_key;
use super::{drift, plan};
use crate::prelude::*;

pub fn emit(kind: &str, message: &str, fields: Json) {
    emit_at("info", kind, message, fields);
}

pub fn emit_at(level: &str, kind: &str, message: &str, mut fields: Json) {
    fields["@level"] = level.into();
    fields["@message"] = message.into();
    fields["@module"] = "kprov.ui".into();
    fields["@timestamp"] = format!("{:.6}", jiff::Timestamp::now()).into();
    fields["type"] = kind.into();
    say!("{fields}");
}

pub fn resource(address: &Address) -> Json {
    json!({
        "addr": address.to_string(),
        "module": address.module.address(),
        "resource": Address { module: Default::default(), ..address.clone() }.to_string(),
        "resource_type": address.kind,
        "resource_name": address.name,
        "resource_key": instance_key(address),
    })
}

pub fn diagnostic(diagnostic: &Diagnostic) {
    let level = if diagnostic.severity == Severity::Error { "error" } else { "warn" };
    emit_at(level, "diagnostic", &diagnostic.to_string(), json!({ "diagnostic": super::json::diagnostic(diagnostic) }));
}

pub fn plan(plan: &Plan) {
    plan.drift.iter().for_each(drifted);
    for change in plan::steps(plan) {
        let (_, action, fate) = plan::words(change);
        let fields = json!({ "change": {
            "resource": resource(&change.object.address),
            "action": action,
            "reasons": change.reasons,
            "disruption": change.effects.disruption(),
            "disruption_kinds": change.effects.disruptions.iter().map(|it| it.harm.name()).collect::<BTreeSet<_>>(),
        }});
        emit("planned_change", &format!("{} {fate}", change.object), fields);
    }
    for spares in kprov_cluster::operations::surge::Spares::of(plan) {
        let text = format!("{} will be added first, and drained and removed at the end", spares.nodes.join(", "));
        emit("spares", &text, json!({ "spares": spares }));
    }
    let plan::Counts { import, add, change, destroy, forget, .. } = plan::counts(plan);
    let mut changes = json!({ "import": import, "add": add, "change": change, "remove": destroy, "forget": forget });
    changes["operation"] = "plan".into();
    emit("change_summary", &plan::summary(plan), json!({ "changes": changes }));
}

fn drifted(drift: &Drift) {
    let (kind, action) = match &drift.found {
        _ if !drift.is_confirmed() => ("resource_unchecked", "noop"),
        Some(_) => ("resource_drift", "update"),
        None => ("resource_drift", "delete"),
    };
    let differing = drift.found.iter().flat_map(Value::entries).filter(|(k, v)| drift.stored.attr(k) != v);
    let attributes: Vec<_> = differing.map(|(name, _)| name).collect();
    let change = json!({ "resource": resource(&drift.object.address), "action": action, "attributes": attributes });
    emit(kind, &format!("{} {}", drift.object, drift::verdict(drift)), json!({ "change": change }));
}

pub fn drift(plan: &Plan, changed: usize, unchecked: usize, summary: &str) {
    plan.drift.iter().for_each(drifted);
    emit("drift_summary", summary, json!({ "drifted": changed, "unchecked": unchecked }));
}

pub fn reboots(reboots: &kprov_cluster::diagnosis::Reboots) {
    if !reboots.is_empty() {
        emit("reboots_outstanding", &reboots.lines().join("\n"), json!({ "reboots": reboots }));
    }
}

pub fn outcome(mode: Mode, outcome: &Outcome, summary: &str) {
    let Outcome { added, changed, destroyed, skipped, .. } = outcome;
    let operation = if mode == Mode::Destroy { "destroy" } else { "apply" };
    let changes =
        json!({ "add": added, "change": changed, "remove": destroyed, "skipped": skipped, "operation": operation });
    emit("change_summary", summary, json!({ "changes": changes, "complete": outcome.succeeded() }));
}

pub fn outputs(outputs: &BTreeMap<Str, Value>) {
    emit("outputs", &format!("Outputs: {}", outputs.len()), json!({ "outputs": super::json::outputs(outputs, false) }));
}
