//! What the etcd and Kubernetes providers share: each of their gates watches a daemon on a host.

mod credentials;
pub mod metrics;
mod step;
mod units;

use anyhow::Result;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Fact, Need, Poll, Provision};
use kprov_kit::attrs::Attrs;
use kprov_kit::version;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::unit_name;

pub use credentials::Credentials;
pub use step::Step;
pub use units::Daemon;

/// The `name` of the object that a reference attribute names, if it is known.
#[deprecated = "use Draft::related"]
pub fn related_name(draft: &Draft, attribute: &str) -> Option<String> {
    Some(draft.related.named(attribute)?.attr("name").as_str()?.to_owned())
}

#[deprecated = "declare it as etcd::Member does"]
pub fn host_attribute() -> Attr {
    Attr::required("host", Type::String, "The `id` of the node's `ssh_host`.").refers_to("ssh_host").force_new()
}

#[deprecated = "declare it as etcd::Member does"]
pub fn service_attribute(default: &'static str) -> Attr {
    Attr::optional("service", Type::String, "The systemd unit that runs it.").default(default)
}

#[deprecated = "declare it"]
pub fn units_attribute() -> Attr {
    Attr::optional("units", Type::list(Type::String), "Units on the host that must run too, the lowest first.")
}

/// The arguments that [`plan_step`] reads.
#[deprecated = "flatten Step"]
pub fn step_attributes() -> [Attr; 3] {
    [
        Attr::optional("needs", Type::list(Type::String), "Facts that must be true first."),
        Attr::optional("provides", Type::list(Type::String), "Facts that are true afterwards."),
        Attr::optional("timeout", Type::String, "How long to wait.").default("5m"),
    ]
}

#[deprecated = "use Step::plan"]
pub fn plan_step(draft: &mut Draft) -> Result<(), Diagnostic> {
    duration::validate(draft, "timeout")?;
    for fact in draft.facts("needs")? {
        draft.needs(Need::any(fact));
    }
    for fact in draft.facts("provides")? {
        draft.provides(Provision::shared(fact));
    }
    Ok(())
}

/// Plans a gate that runs again whenever one of its units is restarted or its machine is rebooted.
#[deprecated = "use Step::plan_gate, and flatten crate::version::Pinned, which validates itself"]
pub fn plan_gate(draft: &mut Draft) -> Result<(), Diagnostic> {
    plan_step(draft)?;
    version::validate(draft)?;
    if let Some(fact) = draft.related.named("host").and_then(|host| service_fact(host, draft.planned())) {
        draft.needs(Need::all(fact).watched().optional());
    }
    if let Some(host) = related_name(draft, "host") {
        let units: Vec<_> =
            draft.planned().texts("units").map(|unit| facts::service(&host, &unit_name(unit))).collect();
        for fact in units.into_iter().chain([facts::boot(&host)]) {
            draft.needs(Need::all(fact).watched().optional());
        }
    }
    Ok(())
}

/// The fact that the object's `service` runs on `host`.
#[deprecated = "use facts::service"]
pub fn service_fact(host: &Value, object: &Value) -> Option<Fact> {
    Some(facts::service(host.attr("name").as_str()?, &unit_name(object.attr("service").as_str()?)))
}

/// For a wait in which every failure may pass.
pub fn ready_unless_failed<T>(look: Result<T>) -> Poll<T> {
    look.map_or_else(|error| Poll::Pending(format!("{error:#}")), Poll::Ready)
}

/// Why a request got no answer, without the layers that only say that it didn't.
pub fn no_answer(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".to_owned();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
