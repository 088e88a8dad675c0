//! `host_settings`: a host's sysctls, modules, packages, files, CAs, mirrors and proxy.
//!
//! They are one object because a removal must be an update: only that can come before the restart of the services
//! that read what was removed, and be followed by their gates.

mod arguments;
mod check;
mod procedure;
mod readers;
mod rendering;
mod validation;

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;
use kprov_ssh::{Pool, SshHost};

pub use arguments::HostSettings;
pub(super) use check::SettingsCheck;
pub(super) use readers::{settings_of, settled};

use super::arguments::{OnHost, change_host, link_facts};
use super::file::without_secrets;
use super::occupancy::has_credentials;
use super::provider::HostProvider;
use super::script::{Probed, field, fields, persevere, read_probed, script};
use crate::codes::BAD_NODE_CONFIG;
use arguments::{File, Proxy, Settings};
use readers::Edit;

const HOSTS_AT_ONCE: usize = 128;

impl Resource<HostSettings> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostSettings>) -> Result<(), Diagnostic> {
        let host = change_host(&mut draft.part())?;
        draft.set(HostSettings::AMISS, Vec::<String>::new());
        let (none, planned) = (Value::null(), draft.planned().whole().clone());
        let edit = Edit { old: draft.prior().unwrap_or(Partial::of(&none)), new: Partial::of(&planned) };
        if !are_readers_known(edit.new) {
            return Err(draft.unknown(Settings::FILES, "the paths of `files`, and the services that read a setting,"));
        }
        validation::validate_whole(edit.new.part()).map_err(|error| draft.at(OnHost::HOST, error))?;

        for (path, _) in edit.new.value(Settings::FILES).entries() {
            draft.provides(Provision::exclusive(facts::file(&host, path)).triggering(edit.rewrites(path)));
        }
        let registries = [edit.new.value(Settings::REGISTRY_MIRRORS), edit.new.value(Settings::REGISTRY_CREDENTIALS)];
        for registry in registries.iter().flat_map(|all| all.entries()).map(|(name, _)| name).sorted().dedup() {
            draft
                .provides(Provision::exclusive(facts::file(&host, &rendering::hosts_file(registry))).triggering(false));
        }
        draft.provides(Provision::exclusive(settled(&host)).triggering(false));
        let (restarts, managed) = (edit.restarts(), draft.require(HostSettings::MANAGED_UNITS)?);
        for unit in &restarts {
            let text = format!("restarts {unit} on {host}");
            if managed.contains(unit) {
                draft.provides(Provision::shared(settings_of(&host, unit)));
            } else if draft.prior().is_some() || edit.file_readers().contains(unit) {
                draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(unit));
            } else {
                // As a disruption, the proxy of Flatcar's updater would have new nodes join one at a time.
                draft.note(text);
            }
        }
        let acts = edit.acts() || !restarts.is_empty();
        if acts {
            draft.takes_turn();
        }
        link_facts(&mut draft.part(), acts)
    }

    fn deletion_disrupts(&self, prior: Partial<HostSettings>) -> Vec<Disruption> {
        let restart =
            |unit: &String| Disruption::new(Harm::ServiceRestart, format!("restarts {unit}")).interrupting(unit);
        let is_managed = |unit: &&String| prior.texts(HostSettings::MANAGED_UNITS).any(|it| it == *unit);
        let restarts = Edit { old: prior, new: Partial::of(&Value::null()) }.restarts();
        restarts.iter().filter(|unit| !is_managed(unit)).map(restart).collect()
    }

    async fn read(&self, ctx: &Context, prior: HostSettings) -> Result<Observed<HostSettings>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, ctx: &Context, planned: HostSettings) -> Result<HostSettings> {
        self.settle(ctx, &Value::null(), &planned, false).await.map(|()| planned)
    }

    async fn update(&self, ctx: &Context, prior: HostSettings, planned: HostSettings) -> Result<HostSettings> {
        self.settle(ctx, &prior.to_value(), &planned, false).await.map(|()| planned)
    }

    async fn delete(&self, ctx: &Context, prior: HostSettings) -> Result<()> {
        let settings = Settings::default();
        let bare = HostSettings { settings, trust_readers: Vec::new(), kept_sysctls: Vec::new(), ..prior.clone() };
        self.settle(ctx, &prior.to_value(), &bare, true).await
    }

    /// A creation that got anywhere has left records, by which it is finished or undone.
    async fn recover(&self, ctx: &Context, planned: HostSettings) -> Result<Option<HostSettings>> {
        let look = script("if [ -d /var/lib/kprov/settings ]; then echo yes; fi");
        let host = self.host(ctx, &planned.on)?;
        Ok((!host.persist(|| host.check(&look)).await?.is_empty()).then_some(planned))
    }
}

impl HostProvider {
    async fn settle(&self, ctx: &Context, old: &Value, wanted: &HostSettings, leaves: bool) -> Result<()> {
        let (host, new) = (self.host(ctx, &wanted.on)?, wanted.to_value());
        validation::validate_whole(Partial::of(&new))?;
        let restarts = Edit { old: Partial::of(old), new: Partial::of(&new) }.restarts();
        let done = persevere(&host, &procedure::mend(wanted, &restarts, leaves)?, wanted.ordering.timeout.limit).await;
        let done = done.map_err(|error| verdict_first(without_secrets(error, ctx, &wanted.on)));
        done.map(drop).with_context(|| format!("cannot apply the settings of {}", host.name()))
    }
}

/// The script's own words follow those of the program that failed, which may quote the proxy's URL.
fn verdict_first(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Interrupted>() {
        return error;
    }
    let text = kprov_kit::urls::without_credentials(&format!("{error:#}"));
    text.rsplit_once('\n').map_or_else(|| anyhow!("{text}"), |(output, verdict)| anyhow!("{verdict}\n{output}"))
}

impl HostSettings {
    /// Whether it leaves its host as it is.
    pub fn is_blank(object: Partial<HostSettings>) -> bool {
        !Edit { old: Partial::of(&Value::null()), new: object }.acts()
    }
}

/// A plan has to name each restart.
fn are_readers_known(all: Partial<HostSettings>) -> bool {
    let (files, proxy) = (all.value(Settings::FILES), all.value(Settings::PROXY));
    let mut lists = files.children().map(|file| (file, File::RESTARTS.name)).chain([(proxy, Proxy::SERVICES.name)]);
    !files.is_unknown() && lists.all(|(object, name)| !object.is_unknown() && object.attr(name).is_wholly_known())
}

impl Probed for HostSettings {
    fn probe(&self, _: &Context) -> String {
        procedure::look(self).unwrap_or_else(|_| "fail 'its settings in state cannot be read'".into())
    }

    fn interpret(mut self, text: &str) -> Result<Observed<HostSettings>> {
        let (names, words): (Vec<_>, Vec<_>) = fields(text, "amiss").filter_map(|it| it.split_once('\t')).unzip();
        self.amiss.set(names.into_iter().map(String::from).collect_vec());
        Ok(if words.is_empty() { Observed::Present(self) } else { Observed::Failing(self, words.join("; ")) })
    }
}

/// Refuses packages for a host that cannot install any. One that the plan cannot ask is left to its preflight.
pub(super) async fn foresee(pool: &Pool, outlook: &Outlook<'_>) {
    let has_packages = |side: Option<Partial<HostSettings>>| {
        side.is_some_and(|side| !side.value(Settings::PACKAGES).items().is_empty())
    };
    let firsts = outlook.changes_of::<HostSettings>().filter(|(_, it)| has_packages(it.after()));
    let firsts = firsts.filter(|(_, change)| !has_packages(change.before())).collect_vec();
    if firsts.is_empty() || !outlook.is_live().await {
        return;
    }
    let look = &script(&procedure::find_manager());
    let looks = firsts.into_iter().filter_map(|(at, change)| {
        let host = SshHost::described(change.related(OnHost::HOST)?).filter(has_credentials)?;
        let host = pool.host_of(&host).ok()?.hurried();
        Some(async move {
            let lacks = field(&host.check(look).await.ok()?, "manager").is_empty();
            lacks.then(|| (at, host.name().to_owned()))
        })
    });
    let found: Vec<_> = stream::iter(looks.collect_vec()).buffered(HOSTS_AT_ONCE).collect().await;
    for (at, host) in found.into_iter().flatten() {
        let message =
            format!("{host} is to get packages, but like Flatcar it has no apt or dnf that could install them");
        outlook.report(at, BAD_NODE_CONFIG.finding(message).help("set `packages` only for the nodes that have one"));
    }
}
