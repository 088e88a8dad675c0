//! The steps of `ssh_host`, and the checks of its arguments.

use kprov_contract::prelude::*;
use kprov_lang::Step;
use kprov_ssh::{Bastion, Pin, SshHost, check_private_key};

use super::first_contact::door;
use super::provider::HostProvider;
use super::remains::{self, HostRemains};
use super::script::{NOTHING, run_probes};

impl Resource<SshHost> for HostProvider {
    fn plan(&self, draft: &mut Draft<SshHost>) -> Result<(), Diagnostic> {
        let Some(name) = draft.known(SshHost::NAME) else {
            return Err(draft.unknown(SshHost::NAME, "`name`").help("put an IP address in `address`"));
        };
        check_login(draft.config()).map_err(|(at, problem)| Diagnostic::error(problem).at(&(draft.locate)(at)))?;
        check_bastion(draft)?;

        // Only the key is secret, so that plans and errors can show the address.
        let bastion = draft.planned().nested(SshHost::BASTION);
        if !bastion.value(Bastion::PRIVATE_KEY).is_null() {
            let marked = bastion.whole().with_sensitive_paths(&[vec![Step::Key(Bastion::PRIVATE_KEY.name.into())]]);
            draft.set_value(SshHost::BASTION, marked);
        }
        plan_bastion_key(draft);
        let is_new = draft.prior().is_none();
        draft.provides(Provision::exclusive(facts::host(&name)).triggering(is_new));
        Ok(())
    }

    /// A replacement at the same address is the same machine, reinstalled.
    fn remains(
        &self,
        prior: Partial<SshHost>,
        successor: Option<Partial<SshHost>>,
        contents: &[(&str, &Value)],
    ) -> Option<(&'static str, Value)> {
        let is_reinstalled = successor.is_some_and(|successor| door(successor) == door(prior));
        Some((HostRemains::TYPE_NAME, remains::of(prior, contents).filter(|_| !is_reinstalled)?))
    }

    async fn read(&self, ctx: &Context, prior: SshHost) -> Result<Observed<SshHost>> {
        run_probes(&self.pool.host_of(&prior)?.patient(ctx), &[NOTHING]).await?.remove(0)?;
        Ok(Observed::Present(prior))
    }

    async fn create(&self, ctx: &Context, mut planned: SshHost) -> Result<SshHost> {
        // A machine that is still being installed may show another key, or lack ours, for a while.
        let booting = planned.machine_id.is_some() || ctx.is_in_new_machine();
        planned.id.set(ctx.key());
        self.connect(ctx, planned, booting).await
    }

    async fn update(&self, ctx: &Context, _prior: SshHost, planned: SshHost) -> Result<SshHost> {
        self.connect(ctx, planned, false).await
    }
}

impl HostProvider {
    /// Waits until commands run on the host, and pins the keys that weren't given.
    async fn connect(&self, ctx: &Context, mut object: SshHost, booting: bool) -> Result<SshHost> {
        let host = self.pool.host_of(&self.first_contact.pin(ctx, object.clone()).await?)?;
        let (key, bastion) = host.await_contact(ctx, booting).await?;
        for (pin, key) in [(&mut object.host_key, Some(key)), (&mut object.bastion_host_key, bastion)] {
            if pin.known().is_none() {
                pin.put(key.map(|key| key.to_string()));
            }
        }
        Ok(object)
    }
}

/// Checks a host, or a bastion, whose entries have the same names. An error comes with the name of its argument.
fn check_login(host: Partial<SshHost>) -> Result<(), (&'static str, String)> {
    for (field, banned) in [(SshHost::NAME, "@/"), (SshHost::ADDRESS, "@/"), (SshHost::USER, "")] {
        let odd = |c: char| c.is_whitespace() || c.is_control() || banned.contains(c);
        if host.text(field).is_some_and(|text| text.is_empty() || text.contains(odd)) {
            return Err((field.name, format!("{} is not a valid `{field}`", host.value(field))));
        }
    }
    if host.text(SshHost::ADDRESS).and_then(|it| it.split_once(':')).is_some_and(|(_, it)| it.parse::<u16>().is_ok()) {
        return Err((SshHost::ADDRESS.name, "put the port in `port`, not in `address`".into()));
    }
    if let Some(key) = host.text(SshHost::PRIVATE_KEY) {
        check_private_key(key).map_err(|error| (SshHost::PRIVATE_KEY.name, error.to_string()))?;
    }
    check_pin(host).map_err(|error| (SshHost::HOST_KEY.name, error.to_string()))
}

fn check_pin(host: Partial<SshHost>) -> Result<()> {
    let Some(pin) = host.text(SshHost::HOST_KEY).map(Pin::parse).transpose()? else { return Ok(()) };
    let names = [host.value(SshHost::NAME), host.value(SshHost::ADDRESS)];
    if names.iter().any(|name| name.is_unknown()) || host.value(SshHost::PORT).is_unknown() {
        return Ok(());
    }
    let names: Vec<_> = names.into_iter().filter_map(Value::as_str).map(|name| name.trim_matches(['[', ']'])).collect();
    let port = host.known(SshHost::PORT).or_else(|| host.text(SshHost::PORT)?.parse().ok());
    pin.of_host(&names, port.unwrap_or(22)).map(drop)
}

fn check_bastion(draft: &Draft<SshHost>) -> Result<(), Diagnostic> {
    let bastion = draft.planned().nested(SshHost::BASTION);
    if bastion.whole().is_null() || bastion.whole().is_unknown() {
        return Ok(());
    }
    let invalid = |problem: &str| draft.invalid(SshHost::BASTION, problem);
    let attributes = Bastion::attributes();
    let keys: Vec<_> = attributes.iter().map(|attr| &*attr.name).collect();
    if let Some((key, _)) = bastion.whole().entries().iter().find(|(key, _)| !keys.contains(&&**key)) {
        let error = invalid(&format!("`bastion` has no setting `{key}`"));
        return Err(error.help(format!("it takes {}", keys.join(", "))).suggesting(key, keys));
    }
    if bastion.value(Bastion::ADDRESS).is_null() {
        return Err(invalid("`bastion` needs an `address`"));
    }
    if bastion.text(Bastion::PORT).is_some_and(|port| !matches!(port.parse::<u16>(), Ok(1..))) {
        return Err(invalid("the bastion's `port` must be a whole number from 1 to 65535"));
    }
    check_login(Partial::of(bastion.whole())).map_err(|(_, problem)| invalid(&format!("in `bastion`: {problem}")))
}

/// The pin lasts while the bastion's address and port do.
fn plan_bastion_key(draft: &mut Draft<SshHost>) {
    let bastion = draft.value(SshHost::BASTION).clone();
    let bastion = Partial::<Bastion>::of(&bastion);
    let stays = draft.prior().map(|prior| prior.nested(SshHost::BASTION)).is_some_and(|prior| {
        [Bastion::ADDRESS, Bastion::PORT].into_iter().all(|field| prior.value(field) == bastion.value(field))
    });
    if bastion.whole().is_null() {
        draft.set_value(SshHost::BASTION_HOST_KEY, Value::null());
    } else if let Some(key) = bastion.text(Bastion::HOST_KEY) {
        draft.set(SshHost::BASTION_HOST_KEY, key);
    } else if bastion.whole().is_unknown() || bastion.value(Bastion::HOST_KEY).is_unknown() || !stays {
        draft.set_unknown(SshHost::BASTION_HOST_KEY);
    }
}
