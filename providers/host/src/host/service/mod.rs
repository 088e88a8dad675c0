//! `host_service`: a systemd unit that restarts when, and only when, its text or files change.

mod apply;
mod start_group;
mod status;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::Trigger;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Fact, Harm, Need, Observed, Provision, Related, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::facts;
use kprov_kit::unit_file::{Named, named_files};
use kprov_lang::{Diagnostic, Str, Type, Value};
use kprov_ssh::{Pool, unit_name};

pub use status::{interpret, probe};

use super::arguments::{self, change_host, host_attribute, link_facts, ordering_attributes, paths, strings, words};
use super::file::without_secrets;
use apply::Service;
use start_group::StartGroups;

/// Directories of the OS that are too deep to be refused for their depth alone.
const NEVER_WIPED: [&str; 12] = [
    "/etc/ssh",
    "/etc/ssl",
    "/etc/systemd",
    "/etc/systemd/system",
    "/usr/bin",
    "/usr/lib",
    "/usr/local",
    "/usr/sbin",
    "/usr/share",
    "/var/lib",
    "/var/log",
    "/var/run",
];

pub struct HostService {
    pool: Arc<Pool>,
    groups: StartGroups,
}

impl HostService {
    pub fn new(pool: Arc<Pool>) -> HostService {
        HostService { pool, groups: StartGroups::default() }
    }
}

#[async_trait]
impl Resource for HostService {
    fn schema(&self) -> Schema {
        let flag = |name, doc| Attr::optional(name, Type::Bool, doc).default(true);
        let attributes = [
            host_attribute(),
            Attr::required("name", Type::String, "The unit's name. `etcd` means `etcd.service`."),
            Attr::optional(
                "unit",
                Type::String,
                "The text of the unit file. Leave it out for a unit that the OS ships.",
            ),
            strings("files", "Paths that it reads. It starts after they are delivered, and restarts when one changes."),
            strings("reload_files", "Like `files`, but a change reloads it."),
            arguments::flag_files_attribute(),
            flag("enabled", "Whether it starts at boot."),
            flag("running", "Whether it runs now."),
            flag("wait", "Wait until it is active. If false, wait only until its new process has been launched."),
            Attr::optional(
                "start_group",
                Type::String,
                "Of the services that one apply creates with the same value, one starts before the others.",
            ),
            strings("wipe_on_destroy", "Files and directories to remove when it is deleted, after it has stopped."),
            Attr::computed(
                "needs_restart",
                Type::Bool,
                "Its unit or `files` are not the ones that it started with, or it is frozen.",
            ),
            Attr::computed("needs_reload", Type::Bool, "Its `reload_files` are not the ones that it last loaded."),
        ];
        Schema::new("host_service", "A systemd unit on a host.", attributes.into_iter().chain(ordering_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let unit = plan_name(draft)?;
        let host = change_host(draft)?;
        need_files(draft, &host, &unit)?;
        super::trial::await_trials(draft, &host, &unit);
        for path in paths(draft, "wipe_on_destroy")? {
            if path.matches('/').count() < 2 || NEVER_WIPED.contains(&&*path) {
                let error = draft.invalid("wipe_on_destroy", format!("{path} holds more than one service's data"));
                return Err(error.help("name the service's own directory, such as /var/lib/etcd"));
            }
        }
        draft.set("needs_restart", false);
        draft.set("needs_reload", false);

        let mut starts = true;
        if let Some(prior) = draft.prior.filter(|prior| prior.flag("running")) {
            let planned = draft.planned();
            let stops = planned.attr("running").as_bool() != Some(true);
            let restarts = prior.flag("needs_restart") || is_outdated(prior, planned, &host, draft.triggers);
            starts = stops || restarts;
            if starts {
                let text = format!("{} {unit} on {host}", if stops { "stops" } else { "restarts" });
                draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&unit));
            } else if prior.flag("needs_reload")
                || words(prior, "reload_files") != words(planned, "reload_files")
                || draft.triggers.iter().any(|trigger| is_reload(planned, &host, trigger))
            {
                draft.note(format!("reloads {unit} on {host}"));
            }
        }
        let repaired = draft.triggers.iter().any(|trigger| trigger.is_repair());
        draft.provides(Provision::exclusive(facts::service(&host, &unit)).triggering(starts || repaired));
        link_facts(draft, starts || repaired)
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        let unit = unit_name(prior.text("name"));
        let stop = Disruption::new(Harm::ServiceRestart, format!("stops {unit}")).interrupting(&unit);
        Vec::from_iter(prior.flag("running").then_some(stop))
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        super::probe::read(&self.pool, ctx, prior).await
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let service = Service::new(&self.pool, ctx, planned)?;
        self.groups
            .run(ctx, planned.text("start_group"), service.converge(None))
            .await
            .map_err(|error| without_secrets(error, ctx, planned.text("host")))?;
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        Service::new(&self.pool, ctx, planned)?
            .converge(Some(prior))
            .await
            .map_err(|error| without_secrets(error, ctx, planned.text("host")))?;
        Ok(planned.clone())
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        Service::new(&self.pool, ctx, prior)?.remove().await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(Service::new(&self.pool, ctx, planned)?.is_claimed().await?.then(|| planned.clone()))
    }

    async fn already_true(&self, _: &Context, _: &Value, related: &Related, facts: &[Fact]) -> Result<Vec<Fact>> {
        arguments::already_true(&self.pool, related, facts).await
    }
}

fn plan_name(draft: &mut Draft) -> Result<String, Diagnostic> {
    let Some(name) = draft.get("name").as_str() else {
        return Err(draft.unknown("name", "`name`"));
    };
    let unit = unit_name(name);
    let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
    if !unit.chars().all(allowed) || unit.starts_with(['.', '@']) || unit.contains("@.") || unit.len() > 255 {
        let error = draft.invalid("name", format!("{name:?} is not the name of a unit that can be started"));
        return Err(error.help("use letters, digits and `:-_.@`, as in `etcd.service`"));
    }
    if draft.get("unit").as_str().is_some_and(|text| text.trim().is_empty()) {
        return Err(draft.invalid("unit", "`unit` is empty").help("leave it out for a unit that the OS ships"));
    }
    match draft.prior {
        Some(prior) if unit_name(prior.text("name")) == unit => draft.keep_prior("name"),
        Some(_) => draft.replace("name"),
        None => {}
    }
    Ok(unit)
}

fn need_files(draft: &mut Draft, host: &str, unit: &str) -> Result<(), Diagnostic> {
    let need = |path: &str| Need::all(facts::file(host, path)).by(unit);
    let named = arguments::flag_files(draft.planned()).into_iter().map(str::to_owned).collect();
    let listed = [paths(draft, "files")?, paths(draft, "reload_files")?, named].concat();
    listed.iter().for_each(|path| draft.needs(need(path).watched()));
    for named in unlisted_files(draft.planned()) {
        draft.needs(if named.required { need(&named.path) } else { need(&named.path).optional() });
    }
    Ok(())
}

/// The files that only the unit's text names. Those of a secret unit would show in messages.
fn unlisted_files(service: &Value) -> Vec<Named> {
    let mut named = if service.attr("unit").marks().sensitive { Vec::new() } else { named_files(service.text("unit")) };
    named.retain(|named| !service.texts("files").chain(service.texts("reload_files")).any(|path| path == named.path));
    named
}

/// Whether the step calls for a restart, whatever the host has on record.
fn is_outdated(prior: &Value, planned: &Value, host: &str, triggers: &[Trigger]) -> bool {
    let restarts = |trigger: &Trigger| !trigger.is_repair() && !is_reload(planned, host, trigger);
    prior.attr("unit") != planned.attr("unit")
        || words(prior, "files") != words(planned, "files")
        || triggers.iter().any(restarts)
}

fn is_reload(service: &Value, host: &str, trigger: &Trigger) -> bool {
    let lists = |attribute| service.texts(attribute).any(|path| Trigger::Changed(facts::file(host, path)) == *trigger);
    lists("reload_files") && !lists("files")
}
