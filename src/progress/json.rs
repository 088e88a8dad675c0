//! Events as lines of the `-json` stream.

use super::live::Running;
use crate::prelude::*;
use crate::render::stream::{emit, emit_at, resource};
use crate::render::verbs;

pub fn event(event: &Event, message: &str) {
    match event {
        Event::Refreshing { objects } => emit("refresh", message, json!({ "objects": objects })),
        Event::Applying { steps } => emit("apply", message, json!({ "steps": steps })),
        Event::Turn { unit } => emit("rollout_turn", message, json!({ "unit": unit })),
        Event::Started { object, operation } => emit("apply_start", message, hook(object, *operation)),
        Event::Progress { address, message: status } => {
            emit("status", message, json!({ "hook": { "resource": resource(address), "status": status } }));
        }
        Event::Transferred { .. } => {}
        Event::Finished { object, operation, took } => {
            let mut fields = hook(object, *operation);
            fields["hook"]["elapsed_seconds"] = took.as_secs().into();
            emit("apply_complete", message, fields);
        }
        Event::Unneeded { object } => {
            emit("apply_unneeded", message, json!({ "hook": { "resource": resource(&object.address) } }));
        }
        Event::Failed { object, operation, .. } => emit_at("error", "apply_errored", message, hook(object, *operation)),
        Event::Skipped { object, operation } => emit("apply_skipped", message, hook(object, *operation)),
    }
}

pub fn reminder(object: &ObjectKey, running: &Running, message: &str) {
    let mut fields = hook(object, running.operation);
    fields["hook"]["elapsed_seconds"] = running.started.elapsed().as_secs().into();
    fields["hook"]["status"] = running.status.as_str().into();
    emit("apply_progress", message, fields);
}

fn hook(object: &ObjectKey, operation: Operation) -> Json {
    json!({ "hook": { "resource": resource(&object.address), "action": verbs(operation).2 } })
}
