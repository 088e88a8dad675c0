//! `ssh_host`: the way to reach a machine, and the key that it must show.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Context, Interrupted, Observed, Poll, Provision, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Step, Value};
use kprov_ssh::{Failure, Pin, Pool, check_private_key};

use super::first_contact::FirstContact;
use super::remains;

const BASTION_KEYS: [&str; 5] = ["address", "port", "user", "private_key", "host_key"];

pub struct SshHost {
    pub pool: Arc<Pool>,
    pub first_contact: Arc<FirstContact>,
}

pub(super) fn schema() -> Schema {
    <kprov_ssh::SshHost as kprov_contract::Typed>::schema()
}

#[async_trait]
impl Resource for SshHost {
    fn schema(&self) -> Schema {
        schema()
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let Some(name) = draft.get("name").as_str().map(str::to_owned) else {
            return Err(draft.unknown("name", "`name`").help("put an IP address in `address`"));
        };
        duration::validate(draft, "timeout")?;
        whole_number(draft, "port", 1..=65535)?;
        check_login(draft.config).map_err(|(attribute, problem)| draft.invalid(attribute, problem))?;
        check_bastion(draft)?;

        // Only the key is secret, so that plans and errors can show the address.
        if draft.get("bastion").get("private_key").is_some_and(|key| !key.is_null()) {
            draft.set("bastion", draft.get("bastion").with_sensitive_paths(&[vec![Step::Key("private_key".into())]]));
        }
        plan_bastion_key(draft);
        draft.provides(Provision::exclusive(facts::host(&name)).triggering(draft.prior.is_none()));
        Ok(())
    }

    /// A replacement at the same address is the same machine, reinstalled.
    fn remains(
        &self,
        prior: &Value,
        successor: Option<&Value>,
        contents: &[(&str, &Value)],
    ) -> Option<(&'static str, Value)> {
        let is_reinstalled = successor.is_some_and(|successor| door(successor) == door(prior));
        Some((remains::KIND, remains::of(prior, contents).filter(|_| !is_reinstalled)?))
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        super::probe::read(&self.pool, ctx, prior).await
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        // A machine that is still being installed may show another key, or lack ours, for a while.
        let booting = !planned.attr("machine_id").is_null();
        self.connect(ctx, planned.with("id", ctx.key()), booting).await
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.connect(ctx, planned.clone(), false).await
    }
}

impl SshHost {
    /// Waits until commands run on the host, and pins the keys that weren't given.
    async fn connect(&self, ctx: &Context, mut object: Value, booting: bool) -> Result<Value> {
        let host = self.pool.host_of_untyped(&self.first_contact.pin(ctx, object.clone()).await?)?;
        let (timeout, start) = (duration::of(&object, "timeout")?, Instant::now());
        let look = || async {
            match host.clone().patient_for(ctx, timeout.saturating_sub(start.elapsed())).contact().await {
                Ok(keys) => Ok(Poll::Ready(keys)),
                Err(error) if error.is::<Interrupted>() => Err(error),
                Err(error) if !booting && matches!(error.downcast_ref(), Some(Failure::Refused(_))) => Err(error),
                Err(error) => Ok(Poll::Pending(error.root_cause().to_string())),
            }
        };
        let (key, bastion) = ctx.wait_for(&format!("SSH on {}", host.name()), timeout, look).await?;
        for (attribute, key) in [("host_key", Some(key)), ("bastion_host_key", bastion)] {
            if object.attr(attribute).as_str().is_none() {
                object = object.with(attribute, key.map(|key| key.to_string()));
            }
        }
        Ok(object)
    }
}

/// Where a host answers, if that is known: its address and port, after its bastion's.
pub(super) fn door(host: &Value) -> Option<String> {
    let place = |it: &Value| {
        let address = Some(it.attr("address")).filter(|address| !address.is_null()).unwrap_or(it.attr("name"));
        let port = it.attr("port");
        let number = port.as_i64().or_else(|| port.as_str()?.parse().ok()).or(port.is_null().then_some(22))?;
        Some(format!("{} {number}", address.as_str()?.trim_matches(['[', ']']).to_ascii_lowercase()))
    };
    match host.attr("bastion") {
        bastion if bastion.is_null() => place(host),
        bastion => Some(format!("{} {}", place(bastion)?, place(host)?)),
    }
}

/// Checks what a host and a bastion have in common.
fn check_login(object: &Value) -> Result<(), (&'static str, String)> {
    for attribute in ["name", "address", "user"] {
        let odd = |c: char| c.is_whitespace() || c.is_control() || (attribute != "user" && "@/".contains(c));
        if object.attr(attribute).as_str().is_some_and(|text| text.is_empty() || text.contains(odd)) {
            return Err((attribute, format!("{} is not a valid `{attribute}`", object.attr(attribute))));
        }
    }
    if let Some((_, port)) = object.text("address").split_once(':')
        && port.parse::<u16>().is_ok()
    {
        return Err(("address", "put the port in `port`, not in `address`".into()));
    }
    if let Some(key) = object.attr("private_key").as_str() {
        check_private_key(key).map_err(|error| ("private_key", error.to_string()))?;
    }
    if let Some(key) = object.attr("host_key").as_str() {
        check_pin(object, key).map_err(|error| ("host_key", error.to_string()))?;
    }
    Ok(())
}

fn check_pin(object: &Value, text: &str) -> Result<()> {
    let (pin, port) = (Pin::parse(text)?, object.attr("port"));
    if ["name", "address", "port"].iter().any(|attribute| object.attr(attribute).is_unknown()) {
        return Ok(());
    }
    let names = ["name", "address"].map(|attribute| object.attr(attribute).as_str());
    let names: Vec<_> = names.into_iter().flatten().map(|name| name.trim_matches(['[', ']'])).collect();
    let port = port.as_i64().and_then(|port| port.try_into().ok()).or_else(|| port.as_str()?.parse().ok());
    pin.of_host(&names, port.unwrap_or(22)).map(drop)
}

fn check_bastion(draft: &Draft) -> Result<(), Diagnostic> {
    let bastion = draft.get("bastion");
    if bastion.is_null() || bastion.is_unknown() {
        return Ok(());
    }
    if let Some((key, _)) = bastion.entries().iter().find(|(key, _)| !BASTION_KEYS.contains(&&**key)) {
        let error = draft.invalid("bastion", format!("`bastion` has no setting `{key}`"));
        return Err(error.help(format!("it takes {}", BASTION_KEYS.join(", "))).suggesting(key, BASTION_KEYS));
    }
    if bastion.attr("address").is_null() {
        return Err(draft.invalid("bastion", "`bastion` needs an `address`"));
    }
    if bastion.attr("port").as_str().is_some_and(|port| !matches!(port.parse::<u16>(), Ok(1..))) {
        return Err(draft.invalid("bastion", "the bastion's `port` must be a whole number from 1 to 65535"));
    }
    check_login(bastion).map_err(|(_, problem)| draft.invalid("bastion", format!("in `bastion`: {problem}")))
}

/// The pin lasts while the bastion's address and port do.
fn plan_bastion_key(draft: &mut Draft) {
    let bastion = draft.get("bastion").clone();
    let given = bastion.attr("host_key");
    let same =
        |prior: &Value| ["address", "port"].iter().all(|key| prior.attr("bastion").attr(key) == bastion.attr(key));
    if bastion.is_null() {
        draft.set("bastion_host_key", Value::null());
    } else if let Some(key) = given.as_str() {
        draft.set("bastion_host_key", key);
    } else if bastion.is_unknown() || given.is_unknown() || !draft.prior.is_some_and(same) {
        draft.set_unknown("bastion_host_key");
    }
}
