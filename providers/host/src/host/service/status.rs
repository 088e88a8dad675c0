//! A service as its host sees it.
//!
//! The host keeps a directory of records for each service: the digest of the unit and files that it
//! `started` with, that of the files it last `loaded`, and whether it `was-active` and `was-enabled`
//! before kprov came.

use base64::Engine as _;
use kprov_contract::prelude::*;
use kprov_ssh::{RECORDS, UnitState, quote, unit_name};

use super::arguments::HostService;
use crate::host::script::{Probed, field, words};

/// Sets the shell variables that scripts about a service use.
pub fn variables(service: &HostService) -> String {
    let unit = quote(&unit_name(&service.name));
    format!("unit={unit}; unit_file=/etc/systemd/system/$unit; records={RECORDS}/$unit")
}

pub fn probe(service: &HostService) -> String {
    let own_unit = if service.inputs.unit.is_none() { "" } else { "\"$unit_file\"" };
    format!(
        r#"{variables}
        {query}
        echo "enabled=$(systemctl is-enabled -- "$unit" 2>/dev/null)"
        for file in {own_unit}; do
            if exists "$file"; then echo "text=$(base64 -w 0 <"$file")"; stat -c 'access=%a %u' -- "$file"; fi
        done
        to_start=$(digest_of {own_unit} {files})
        to_load=$(digest_of {reload_files})
        echo "to_start=$to_start"; echo "to_load=$to_load"
        for record in started loaded; do
            if [ -f "$records/$record" ]; then echo "$record=$(cat "$records/$record")"; echo recorded=yes; fi
        done"#,
        variables = variables(service),
        query = UnitState::query(&service.name),
        files = words(&service.inputs.files),
        reload_files = words(&service.inputs.reload_files),
    )
}

/// What [`probe`] printed.
pub struct Status<'a> {
    text: &'a str,
    pub state: UnitState,
}

impl<'a> Status<'a> {
    pub fn new(text: &'a str) -> Status<'a> {
        Status { text, state: UnitState::parse(text) }
    }

    pub fn get(&self, key: &str) -> &'a str {
        field(self.text, key)
    }

    /// Starting counts, and so does a one-shot service that has done its work.
    pub fn is_running(&self) -> bool {
        let state = &self.state;
        state.is_active()
            || (state.active == "activating" && !state.has_crashed())
            || (state.has_finished() && !self.get("recorded").is_empty())
    }

    pub fn needs_restart(&self) -> bool {
        self.get("started") != self.get("to_start") || self.state.frozen
    }

    pub fn needs_reload(&self) -> bool {
        self.get("loaded") != self.get("to_load") && !self.get("to_load").is_empty()
    }
}

impl Probed for HostService {
    fn probe(&self, _: &Context) -> String {
        probe(self)
    }

    fn interpret(mut self, text: &str) -> Result<Observed<HostService>> {
        let status = Status::new(text);
        let (state, was_running) = (&status.state, self.running);
        self.running = status.is_running();
        self.needs_restart.set(self.running && status.needs_restart());
        self.needs_reload.set(self.running && status.needs_reload());
        if let Some(unit) = &mut self.inputs.unit {
            let bytes = base64::engine::general_purpose::STANDARD.decode(status.get("text"))?;
            unit.value = Str::from(&*String::from_utf8_lossy(&bytes));
            self.private &= status.get("access") == "600 0";
        }
        match status.get("enabled") {
            // Such a unit can be neither enabled nor disabled.
            "static" | "indirect" | "generated" | "alias" | "transient" => {}
            other => self.enabled = other == "enabled",
        }
        let stuck = state.is_crashing() || state.frozen || (state.active == "activating" && self.wait);
        if stuck && (was_running || state.active != "failed") {
            let why = format!("{} is {state}", unit_name(&self.name));
            return Ok(Observed::Failing(self, why));
        }
        Ok(Observed::Present(self))
    }
}
