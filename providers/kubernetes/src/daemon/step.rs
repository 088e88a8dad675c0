//! The arguments of every step that waits, and what planning makes of them.

use kprov_contract::prelude::*;
use kprov_ssh::{SshHost, unit_name};

#[derive(Schema, Clone)]
pub struct Step {
    /// Facts that must be true first.
    #[schema(optional)]
    pub needs: Vec<Fact>,
    /// Facts that are true afterwards.
    #[schema(optional)]
    pub provides: Vec<Fact>,
    /// How long to wait.
    #[schema(default = "5m")]
    pub timeout: Duration,
}

impl Step {
    pub fn plan(draft: &mut Draft<impl Includes<Step>>) -> Result<(), Diagnostic> {
        let draft = &mut draft.part::<Step>();
        draft.require(Step::NEEDS)?.into_iter().for_each(|fact| draft.needs(Need::any(fact)));
        draft.require(Step::PROVIDES)?.into_iter().for_each(|fact| draft.provides(Provision::shared(fact)));
        Ok(())
    }

    /// Plans a gate that runs again whenever its `service` or one of its `units` is restarted, or its machine is rebooted.
    pub fn plan_gate<R: Includes<Step>>(
        draft: &mut Draft<R>,
        host: Field<R, Ref<SshHost>>,
        service: Field<R, String>,
        units: Option<Field<R, Vec<String>>>,
    ) -> Result<(), Diagnostic> {
        Step::plan(draft)?;
        let gate = &draft.planned;
        let Some(host) = draft.related.get(host).and_then(|host| host.text(SshHost::NAME)) else { return Ok(()) };
        let units = units.into_iter().flat_map(|units| gate.attr(units.name).items());
        let units = [gate.attr(service.name)].into_iter().chain(units).filter_map(Value::as_str);
        let watched: Vec<_> =
            units.map(|unit| facts::service(host, &unit_name(unit))).chain([facts::boot(host)]).collect();
        watched.into_iter().for_each(|fact| draft.needs(Need::all(fact).watched().optional()));
        Ok(())
    }
}
