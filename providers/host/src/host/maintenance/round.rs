//! `host_round`

use kprov_contract::prelude::*;
use kprov_contract::request::Round;

use crate::codes::UNFINISHED_MAINTENANCE;
use crate::host::provider::HostProvider;

/// A record of the latest `kprov reboot` or `kprov patch`. A module has one that comes before the first turn, and one
/// that comes after the last gate. While they differ the round is unfinished, and the same command carries it on.
#[derive(Schema, Clone)]
#[schema(resource = "host_round", role = Logical)]
pub struct HostRound {
    /// Whether this is the record of the round's end.
    #[schema(default = false)]
    pub end: bool,
    /// The command.
    pub command: Computed<String>,
    /// When it was first planned.
    pub began: Computed<String>,
    /// The boot ID that each of its hosts had then. The record of the end has none.
    pub boots: Computed<BTreeMap<String, String>>,
}

impl Resource<HostRound> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostRound>) -> Result<(), Diagnostic> {
        if draft.prior().is_none() {
            draft.set_value(HostRound::COMMAND, Value::null());
            draft.set_value(HostRound::BEGAN, Value::null());
            draft.set_value(HostRound::BOOTS, Value::null());
        }
        let request = draft.request;
        if let Some(round) = request.maintenance().map(|it| &it.round).filter(|round| !round.boots.is_empty()) {
            draft.set(HostRound::COMMAND, round.command.clone());
            draft.set(HostRound::BEGAN, round.began.clone());
            if !draft.is(HostRound::END) {
                draft.set(HostRound::BOOTS, round.boots.clone());
            }
        }
        Ok(())
    }

    async fn create(&self, _: &Context, planned: HostRound) -> Result<HostRound> {
        Ok(planned)
    }
}

impl HostRound {
    /// Among the records of any number of modules, the latest round that one of them began and has not ended.
    pub fn unfinished<'a>(records: impl IntoIterator<Item = Partial<'a, HostRound>>) -> Option<Round> {
        let (ends, starts): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| record.is(HostRound::END));
        let start = starts.iter().max_by_key(|start| start.text(HostRound::BEGAN))?;
        let began = start.text(HostRound::BEGAN)?;
        let count =
            |all: &[Partial<HostRound>]| all.iter().filter(|it| it.text(HostRound::BEGAN) == Some(began)).count();
        let (command, boots) = (start.text(HostRound::COMMAND)?.into(), start.known(HostRound::BOOTS)?);
        (count(&ends) < count(&starts)).then(|| Round { command, began: began.into(), boots })
    }
}

pub fn warnings(plan: &Plan) -> Option<Diagnostic> {
    let Round { command, began, .. } = HostRound::unfinished(plan.changes_of().filter_map(ChangeOf::after))?;
    let warning = UNFINISHED_MAINTENANCE.finding(format!("`{command}`, begun at {began}, is not finished"));
    let change = plan.changes_of::<HostRound>().next()?;
    let help = "run it again for the remaining nodes, or with -abandon to leave them as they are";
    change.standing.admit(change.place(warning.help(help)))
}
