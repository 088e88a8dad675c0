//! A service as its host sees it.
//!
//! The host keeps a directory of records for each service: the digest of the unit and files that it
//! `started` with, that of the files it last `loaded`, and whether it `was-active` and `was-enabled`
//! before kprov came.

use anyhow::Result;
use base64::Engine as _;
use kprov_contract::Observed;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use kprov_ssh::{RECORDS, UnitState, quote, unit_name};

use crate::host::arguments::words;
use crate::host::field;

/// Sets the shell variables that scripts about a service use.
pub fn variables(service: &Value) -> String {
    let unit = quote(&unit_name(service.text("name")));
    format!("unit={unit}; unit_file=/etc/systemd/system/$unit; records={RECORDS}/$unit")
}

pub fn probe(service: &Value) -> String {
    let own_unit = if service.attr("unit").is_null() { "" } else { "\"$unit_file\"" };
    format!(
        r#"{variables}
        {query}
        echo "enabled=$(systemctl is-enabled -- "$unit" 2>/dev/null)"
        for file in {own_unit}; do if exists "$file"; then echo "text=$(base64 -w 0 <"$file")"; fi; done
        to_start=$(digest_of {own_unit} {files})
        to_load=$(digest_of {reload_files})
        echo "to_start=$to_start"; echo "to_load=$to_load"
        for record in started loaded; do
            if [ -f "$records/$record" ]; then echo "$record=$(cat "$records/$record")"; echo recorded=yes; fi
        done"#,
        variables = variables(service),
        query = UnitState::query(service.text("name")),
        files = words(service, "files"),
        reload_files = words(service, "reload_files"),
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

pub fn interpret(prior: &Value, text: &str) -> Result<Observed> {
    let status = Status::new(text);
    let (state, running) = (&status.state, status.is_running());
    let mut found = prior.with_all([
        ("running", running.into()),
        ("needs_restart", (running && status.needs_restart()).into()),
        ("needs_reload", (running && status.needs_reload()).into()),
    ]);
    if !prior.attr("unit").is_null() {
        let unit = base64::engine::general_purpose::STANDARD.decode(status.get("text"))?;
        found = found.with("unit", Value::from(&*String::from_utf8_lossy(&unit)).marked(prior.attr("unit").marks()));
    }
    match status.get("enabled") {
        "enabled" => found = found.with("enabled", true),
        // Such a unit can be neither enabled nor disabled.
        "static" | "indirect" | "generated" | "alias" | "transient" => {}
        _ => found = found.with("enabled", false),
    }
    let stuck = state.is_crashing() || state.frozen || (state.active == "activating" && prior.flag("wait"));
    Ok(if stuck && (prior.flag("running") || state.active != "failed") {
        Observed::Failing(found, format!("{} is {state}", unit_name(prior.text("name"))))
    } else {
        Observed::Present(found)
    })
}
