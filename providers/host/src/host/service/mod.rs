//! `host_service`: a systemd unit that restarts when, and only when, its text or files change.

mod apply;
mod arguments;
mod status;

use kprov_contract::prelude::*;
use kprov_ssh::unit_name;

pub use arguments::{HostService, Inputs};

use super::arguments::{already_true, await_trials, change_host, flag_files, link_facts, paths};
use super::file::without_secrets;
use super::provider::HostProvider;
use super::script::{read_probed, words};
use super::settings::{settings_of, settled};
use apply::Service;

/// Directories of the OS that are too deep to be refused for their depth alone.
const NEVER_WIPED: &str = "/etc/ssh /etc/ssl /etc/systemd /etc/systemd/system \
                           /usr/bin /usr/lib /usr/local /usr/sbin /usr/share /var/lib /var/log /var/run";

impl Resource<HostService> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostService>) -> Result<(), Diagnostic> {
        let unit = plan_name(draft)?;
        let host = change_host(&mut draft.part())?;
        let inputs = need_files(draft, &host, &unit)?;
        await_trials(draft, &host, &unit);
        draft.needs(Need::all(settled(&host)).optional());
        draft.needs(Need::all(settings_of(&host, &unit)).watched().optional());
        for path in paths(draft, HostService::WIPE_ON_DESTROY)? {
            if path.matches('/').count() < 2 || NEVER_WIPED.split(' ').any(|kept| kept == path) {
                let error =
                    draft.invalid(HostService::WIPE_ON_DESTROY, format!("{path} holds more than one service's data"));
                return Err(error.help("name the service's own directory, such as /var/lib/etcd"));
            }
        }
        draft.set(HostService::NEEDS_RESTART, false);
        draft.set(HostService::NEEDS_RELOAD, false);

        let mut starts = true;
        if let Some(prior) = draft.prior().filter(|prior| prior.is(HostService::RUNNING)) {
            let (stops, old) = (!draft.is(HostService::RUNNING), prior.part::<Inputs>().decode()?);
            let outdated = draft.changes(Inputs::UNIT) || inputs.outdate(&old, &host, draft.triggers);
            starts = stops || outdated || prior.is(HostService::NEEDS_RESTART);
            if starts {
                let text = format!("{} {unit} on {host}", if stops { "stops" } else { "restarts" });
                draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&unit));
            } else if prior.is(HostService::NEEDS_RELOAD)
                || words(&old.reload_files) != words(&inputs.reload_files)
                || draft.triggers.iter().any(|trigger| inputs.is_reload(&host, trigger))
            {
                draft.note(format!("reloads {unit} on {host}"));
            }
        }
        let acts = starts || draft.triggers.iter().any(Trigger::is_repair);
        draft.provides(Provision::exclusive(facts::service(&host, &unit)).triggering(acts));
        link_facts(&mut draft.part(), acts)
    }

    fn deletion_disrupts(&self, prior: Partial<HostService>) -> Vec<Disruption> {
        let stop = |unit: String| Disruption::new(Harm::ServiceRestart, format!("stops {unit}")).interrupting(&unit);
        let running = prior.text(HostService::NAME).filter(|_| prior.is(HostService::RUNNING));
        Vec::from_iter(running.map(unit_name).map(stop))
    }

    async fn read(&self, ctx: &Context, prior: HostService) -> Result<Observed<HostService>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, ctx: &Context, planned: HostService) -> Result<HostService> {
        let service = Service::new(self, ctx, &planned)?;
        let started = self.in_group(ctx, planned.start_group.as_deref(), service.converge(None)).await;
        started.map_err(|error| without_secrets(error, ctx, &planned.on)).map(|()| planned)
    }

    async fn update(&self, ctx: &Context, prior: HostService, planned: HostService) -> Result<HostService> {
        let converged = Service::new(self, ctx, &planned)?.converge(Some(&prior.inputs)).await;
        converged.map_err(|error| without_secrets(error, ctx, &planned.on)).map(|()| planned)
    }

    async fn delete(&self, ctx: &Context, prior: HostService) -> Result<()> {
        Service::new(self, ctx, &prior)?.remove().await
    }

    async fn recover(&self, ctx: &Context, planned: HostService) -> Result<Option<HostService>> {
        Ok(Service::new(self, ctx, &planned)?.is_claimed().await?.then_some(planned))
    }

    async fn already_true(
        &self,
        _: &Context,
        _: Partial<'_, HostService>,
        of: &Related,
        all: &[Fact],
    ) -> Result<Vec<Fact>> {
        already_true(&self.pool, of, all).await
    }
}

fn plan_name(draft: &mut Draft<HostService>) -> Result<String, Diagnostic> {
    let name = draft.require(HostService::NAME)?;
    let unit = unit_name(&name);
    let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
    if !unit.chars().all(allowed) || unit.starts_with(['.', '@']) || unit.contains("@.") || unit.len() > 255 {
        let error = draft.invalid(HostService::NAME, format!("{name:?} is not the name of a unit that can be started"));
        return Err(error.help("use letters, digits and `:-_.@`, as in `etcd.service`"));
    }
    if draft.text(Inputs::UNIT).is_some_and(|text| text.trim().is_empty()) {
        return Err(draft.invalid(Inputs::UNIT, "`unit` is empty").help("leave it out for a unit that the OS ships"));
    }
    if draft.is(HostService::PRIVATE) && draft.value(Inputs::UNIT).is_null() {
        let error = draft.invalid(HostService::PRIVATE, "`private` needs `unit`");
        return Err(error.help("leave it out for a unit that the OS ships"));
    }
    match draft.prior().and_then(|prior| prior.text(HostService::NAME)) {
        Some(old) if unit_name(old) == unit => draft.keep_prior(HostService::NAME),
        Some(_) => draft.replace(HostService::NAME),
        None => {}
    }
    Ok(unit)
}

/// Returns the inputs, without a unit's text that is unknown.
fn need_files(draft: &mut Draft<HostService>, host: &str, unit: &str) -> Result<Inputs, Diagnostic> {
    let (files, reload_files) = (paths(draft, Inputs::FILES)?, paths(draft, Inputs::RELOAD_FILES)?);
    let inputs = Inputs { unit: Inputs::UNIT.read(draft.planned().whole()).ok(), files, reload_files };
    let need = |path: &str| Need::all(facts::file(host, path)).by(unit);
    let flagged = flag_files(draft.value(HostService::FLAG_FILES));
    for path in inputs.files.iter().chain(&inputs.reload_files).chain(&flagged) {
        draft.needs(need(path).watched());
    }
    for named in inputs.unlisted_files() {
        draft.needs(if named.required { need(&named.path) } else { need(&named.path).optional() });
    }
    Ok(inputs)
}
