//! What a plan is for, if an operation made it.

use kprov_contract::request::{Rotate, Rotated};

use super::{itinerary, maintain, rotate};
use crate::prelude::*;

#[derive(Serialize)]
pub struct Purpose {
    /// The verb that made the plan.
    pub kind: &'static str,
    pub description: String,
    /// What plans the next stage, if the operation is not over once this plan is applied.
    pub next_command: Option<String>,
}

impl Purpose {
    /// Lines that spell out what the description only counts.
    pub fn details(plan: &Plan) -> Vec<String> {
        plan.request().maintenance().into_iter().flat_map(itinerary::details).map(|line| plan.shown(line)).collect()
    }

    pub fn of(plan: &Plan) -> Option<Purpose> {
        let Rotate { rotation, signers, .. } = match plan.request() {
            Request::Converge => return None,
            Request::Maintain(maintenance) => {
                let (kind, description) = (maintain::verb(maintenance.chore), itinerary::description(maintenance));
                return Some(Purpose { kind, description: plan.shown(description), next_command: None });
            }
            Request::Rotate(rotate) => rotate,
            Request::Defragment(_) => {
                let description = super::defragment::describe(plan);
                return Some(Purpose { kind: "defragment", description, next_command: None });
            }
            Request::Restore(restore) => {
                let force = if restore.force { ", even if it has quorum" } else { "" };
                let next = rotate::after_restore(plan).iter().map(rotate::command).join(" && ");
                let next_command = Some(next).filter(|next| !next.is_empty());
                let more = next_command
                    .iter()
                    .map(|next| format!(" Then `{next}` takes the old keys off the API servers."))
                    .join("");
                let description = format!(
                    "This plan is a restore: etcd is founded again from {}{force}, and what was written since is given up.{more}",
                    restore.source
                );
                return Some(Purpose { kind: "restore", description, next_command });
            }
        };
        let (command, goes_on) = (rotate::command(rotation), rotate::goes_on(plan, rotation));
        let what = match rotation.subject {
            Rotated::Certificates => "renews every certificate that a CA has signed, for",
            _ if signers.is_empty() => "applies pending changes, and so only finishes the present stage of",
            _ if goes_on => "is one stage of",
            _ => "is the last stage of",
        };
        let more = format!(" More stages remain: once it is applied, `{command}` plans the next.");
        let description = format!("This plan {what} `{command}`.{}", if goes_on { &more } else { "" });
        Some(Purpose { kind: "rotate", description, next_command: goes_on.then_some(command) })
    }
}
