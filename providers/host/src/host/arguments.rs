//! Arguments that several resources on a host share.

use kprov_contract::PartOf;
use kprov_contract::prelude::*;
use kprov_kit::unit_file::{is_plain_path, is_the_systems};
use kprov_ssh::{Pool, SshHost, quote};

#[derive(Schema, Clone)]
pub struct OnHost {
    /// The `id` of the `ssh_host`.
    #[schema(lives_in)]
    pub host: Ref<SshHost>,
}

#[derive(Schema, Clone)]
pub struct Ordering {
    /// Facts that must be true first, such as `service etcd.service on cp1`.
    #[schema(optional)]
    pub needs: Vec<Fact>,
    /// Like `needs`, and it runs again whenever what provides one of them changes.
    #[schema(optional)]
    pub watches: Vec<Fact>,
    /// Facts that are true once it is done, for others to need.
    #[schema(optional)]
    pub provides: Vec<Fact>,
    /// How long it may take.
    #[schema(default = "5m")]
    pub timeout: Timeout,
}

/// A duration that messages spell as the user did.
#[derive(Clone)]
pub struct Timeout {
    pub limit: Duration,
    written: Str,
}

impl Text for Timeout {
    fn parse(text: &str) -> Result<Timeout, Diagnostic> {
        Ok(Timeout { limit: Text::parse(text)?, written: text.into() })
    }

    fn text(&self) -> Str {
        self.written.clone()
    }
}

/// States the effects of an [`Ordering`]. `acts` says that the step may do something that concerns watchers, which a
/// new `timeout`, for one, doesn't.
pub fn link_facts(draft: &mut Draft<Ordering>, acts: bool) -> Result<(), Diagnostic> {
    if !acts {
        draft.idle();
    }
    for fact in draft.require(Ordering::NEEDS)? {
        draft.needs(Need::any(fact));
    }
    for fact in draft.require(Ordering::WATCHES)? {
        draft.needs(Need::any(fact).watched());
    }
    for fact in draft.require(Ordering::PROVIDES)? {
        draft.provides(Provision::shared(fact).triggering(acts));
    }
    Ok(())
}

pub fn host_name(draft: &Draft<OnHost>) -> Result<String, Diagnostic> {
    let name = draft.related(OnHost::HOST).and_then(|host| host.known(SshHost::NAME));
    name.ok_or_else(|| draft.unknown(OnHost::HOST, "the `name` of the host"))
}

/// Puts the resource after its host's preflight, if there is one, and returns the host's name.
pub fn change_host(draft: &mut Draft<OnHost>) -> Result<String, Diagnostic> {
    let name = host_name(draft)?;
    draft.needs(Need::all(facts::preflight(&name)).optional());
    // A step that ran beside the host's reboot would be cut short.
    let goes_down = draft.request.maintenance().is_some_and(|maintenance| maintenance.work.contains_key(&name));
    if goes_down && (draft.prior != Some(&draft.planned) || !draft.triggers.is_empty()) {
        draft.needs(Need::all(facts::boot(&name)).optional());
    }
    Ok(name)
}

/// Has the step for a file or unit wait for its trials. One that is new isn't slowed by those of other programs.
pub fn await_trials<R>(draft: &mut Draft<R>, host: &str, subject: &str) {
    draft.needs(Need::all(facts::trial(host, subject)).optional());
    if draft.prior().is_some() {
        draft.needs(Need::all(facts::clearance(host, subject)).optional());
    }
}

/// The paths in an argument that holds one or a list. Each has just one spelling, since facts are
/// matched by their text.
pub fn paths<R, V>(draft: &Draft<R>, field: Field<impl PartOf<R>, V>) -> Result<Vec<String>, Diagnostic> {
    let value = draft.value(field);
    if !value.is_wholly_known() {
        return Err(draft.unknown(field, &format!("`{field}`")));
    }
    let all = value.as_str().into_iter().chain(value.items().iter().map(|item| item.as_str().unwrap_or_default()));
    let all: Vec<_> = all.map(String::from).collect();
    let Some(odd) = all.iter().find(|path| !is_plain_path(path)) else { return Ok(all) };
    let error = draft.invalid(field, format!("{odd:?} is not a plain absolute path"));
    Err(error.help("start it with `/`, and leave out `.`, `..`, doubled or final slashes and control characters"))
}

/// The paths in a `flag_files`. Each use of a flag is a line, with several paths, and after them a colon and more.
pub fn flag_files(list: &Value) -> Vec<String> {
    let public = list.items().iter().filter(|value| !value.marks().sensitive && !list.marks().sensitive);
    let uses = public.filter_map(Value::as_str).flat_map(str::lines);
    let paths = uses.filter_map(|value| value.split(':').next()).flat_map(|value| value.split(','));
    paths.filter(|path| is_plain_path(path) && !is_the_systems(path)).map(String::from).collect()
}

/// Which of the facts about files and services already hold on the resource's own host.
pub async fn already_true(pool: &Pool, related: &Related, wanted: &[Fact]) -> Result<Vec<Fact>> {
    let Some(host) = related.get(OnHost::HOST).and_then(SshHost::described) else { return Ok(Vec::new()) };
    let host = pool.host_of(&host)?;
    let test = |fact: &Fact| match fact.kind() {
        FactKind::File => Some(format!("test -e {}", quote(fact.name()))),
        FactKind::Service => Some(format!("systemctl is-active --quiet -- {}", quote(fact.name()))),
        _ => None,
    };
    let own = wanted.iter().enumerate().filter(|(_, fact)| fact.scope() == host.name());
    let script: String = own.filter_map(|(at, it)| Some(format!("if {}; then echo {at}; fi\n", test(it)?))).collect();
    if script.is_empty() {
        return Ok(Vec::new());
    }
    Ok(host.check(&script).await?.lines().filter_map(|at| wanted.get(at.parse::<usize>().ok()?).cloned()).collect())
}
