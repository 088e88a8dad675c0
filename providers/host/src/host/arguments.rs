//! Arguments that several resources on a host share.

use anyhow::Result;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Fact, Need, Provision, Related};
use kprov_kit::attrs::Attrs;
use kprov_kit::unit_file::{is_plain_path, is_the_systems};
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Pool, quote};

pub fn host_attribute() -> Attr {
    Attr::required("host", Type::String, "The `id` of the `ssh_host`.").lives_in("ssh_host")
}

pub fn strings(name: &'static str, doc: &'static str) -> Attr {
    Attr::optional(name, Type::list(Type::String), doc)
}

pub fn ordering_attributes() -> [Attr; 4] {
    [
        strings("needs", "Facts that must be true first, such as `service etcd.service on cp1`."),
        strings("watches", "Like `needs`, and it runs again whenever what provides one of them changes."),
        strings("provides", "Facts that are true once it is done, for others to need."),
        Attr::optional("timeout", Type::String, "How long it may take.").default("5m"),
    ]
}

/// States the effects of [`ordering_attributes`]. `acts` says that the step may do something that
/// concerns watchers, which a new `timeout`, for one, doesn't.
pub fn link_facts(draft: &mut Draft, acts: bool) -> Result<(), Diagnostic> {
    duration::validate(draft, "timeout")?;
    if !acts {
        draft.idle();
    }
    for fact in draft.facts("needs")? {
        draft.needs(Need::any(fact));
    }
    for fact in draft.facts("watches")? {
        draft.needs(Need::any(fact).watched());
    }
    for fact in draft.facts("provides")? {
        draft.provides(Provision::shared(fact).triggering(acts));
    }
    Ok(())
}

pub fn host_name(draft: &Draft) -> Result<String, Diagnostic> {
    let name = draft.related.named("host").and_then(|host| host.attr("name").as_str());
    name.map(str::to_owned).ok_or_else(|| draft.unknown("host", "the `name` of the host"))
}

/// Puts the resource after its host's preflight, if there is one, and returns the host's name.
pub fn change_host(draft: &mut Draft) -> Result<String, Diagnostic> {
    let name = host_name(draft)?;
    draft.needs(Need::all(facts::preflight(&name)).optional());
    Ok(name)
}

/// The paths in an argument that holds one or a list. Each has just one spelling, since facts are
/// matched by their text.
pub fn paths(draft: &Draft, attribute: &str) -> Result<Vec<String>, Diagnostic> {
    let value = draft.get(attribute);
    if !value.is_wholly_known() {
        return Err(draft.unknown(attribute, &format!("`{attribute}`")));
    }
    let all = value.as_str().into_iter().chain(value.items().iter().map(|item| item.as_str().unwrap_or_default()));
    all.map(|path| match is_plain_path(path) {
        true => Ok(path.to_owned()),
        false => Err(draft
            .invalid(attribute, format!("{path:?} is not a plain absolute path"))
            .help("start it with `/`, and leave out `.`, `..`, doubled or final slashes and control characters")),
    })
    .collect()
}

pub fn flag_files_attribute() -> Attr {
    let doc = "Values of its flags that may name files. Each path among them that the plan knows, outside the OS's own \
               directories, must be delivered or on the host, and is watched.";
    strings("flag_files", doc)
}

/// The paths in [`flag_files_attribute`]. Each use of a flag is a line, with several paths, and after them a colon and more.
pub fn flag_files(object: &Value) -> Vec<&str> {
    let list = object.attr("flag_files");
    let public = list.items().iter().filter(|value| !value.marks().sensitive && !list.marks().sensitive);
    let uses = public.filter_map(Value::as_str).flat_map(str::lines);
    let paths = uses.filter_map(|value| value.split(':').next()).flat_map(|value| value.split(','));
    paths.filter(|path| is_plain_path(path) && !is_the_systems(path)).collect()
}

/// The strings of a list as words of `sh`, in an order that doesn't depend on how they were written.
pub fn words(object: &Value, attribute: &str) -> String {
    let sorted: std::collections::BTreeSet<_> = object.texts(attribute).collect();
    sorted.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Whether a planned `ssh_host` is known well enough to be reached before it is applied.
pub fn is_described(host: &Value) -> bool {
    ["address", "port", "user", "private_key", "bastion", "machine_id"]
        .iter()
        .all(|name| host.attr(name).is_wholly_known())
}

/// Which of the facts about files and services already hold on the resource's own host.
pub async fn already_true(pool: &Pool, related: &Related, wanted: &[Fact]) -> Result<Vec<Fact>> {
    let Some(object) = related.named("host").filter(|host| is_described(host)) else { return Ok(Vec::new()) };
    let host = pool.host_of_untyped(object)?;
    let test = |fact: &Fact| match fact.phrase().strip_suffix(host.name())?.strip_suffix(" on ")?.split_once(' ')? {
        ("file", path) => Some(format!("test -e {}", quote(path))),
        ("service", unit) => Some(format!("systemctl is-active --quiet -- {}", quote(unit))),
        _ => None,
    };
    let lines =
        wanted.iter().enumerate().filter_map(|(at, fact)| Some(format!("if {}; then echo {at}; fi\n", test(fact)?)));
    let script: String = lines.collect();
    if script.is_empty() {
        return Ok(Vec::new());
    }
    Ok(host.check(&script).await?.lines().filter_map(|at| wanted.get(at.parse::<usize>().ok()?).cloned()).collect())
}
