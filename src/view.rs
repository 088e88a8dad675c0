//! The two audiences of a run: people, and programs that read a stream of JSON lines.

use std::collections::BTreeMap;

use console::style;
use kprov_lang::{Diagnostic, Diagnostics, Severity, Str, Value};
use kprov_planner::{Mode, Outcome, Plan};

use crate::render::{self, stream};
use crate::terminal::{self, printable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Human,
    Json,
}

impl View {
    pub fn new(json: bool) -> View {
        if json { View::Json } else { View::Human }
    }

    pub fn diagnostics(self, diagnostics: &[Diagnostic]) {
        /// Later ones take one line each.
        const WITH_SOURCE: usize = 100;
        for (number, diagnostic) in diagnostics.iter().enumerate() {
            match self {
                View::Json => stream::diagnostic(diagnostic),
                View::Human if number >= WITH_SOURCE => {
                    let level = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
                    let code = diagnostic.code.map(|code| format!("[{code}]")).unwrap_or_default();
                    terminal::complain(&format!("{level}{code}: {}", terminal::one_line(&diagnostic.to_string())));
                }
                View::Human => {
                    let mut safe = diagnostic.clone();
                    safe.message = printable(&diagnostic.message).into();
                    safe.help = diagnostic.help.as_deref().map(|help| printable(help).into());
                    terminal::complain(&format!("\n{}", safe.render(console::colors_enabled_stderr()).trim_end()));
                }
            }
        }
    }

    pub fn failure(self, error: anyhow::Error) {
        self.diagnostics(&diagnostics_of(error));
    }

    pub fn plan(self, plan: &Plan) {
        match self {
            View::Human => render::plan::text(plan, terminal::print),
            View::Json => stream::plan(plan),
        }
        self.diagnostics(&plan.warnings);
    }

    pub fn outcome(self, plan: &Plan, outcome: &Outcome) {
        let mode = plan.mode;
        let Outcome { added, changed, destroyed, skipped, .. } = outcome;
        let (verb, mut counts) = match mode {
            Mode::Destroy => ("Destroy", format!("{destroyed} destroyed")),
            _ => ("Apply", format!("{added} added, {changed} changed, {destroyed} destroyed")),
        };
        let imported = render::plan::counts(plan).import;
        if imported > 0 && succeeded(outcome) {
            counts = format!("{imported} imported, {counts}");
        }
        if *skipped > 0 {
            counts += &format!(", {skipped} not started");
        }
        let summary = if succeeded(outcome) {
            format!("{verb} complete! Resources: {counts}.")
        } else {
            let how = if outcome.interrupted { "interrupted" } else { "failed" };
            format!("{verb} {how}. Resources: {counts}. Run it again to carry on from here.")
        };
        self.diagnostics(&outcome.warnings);
        self.diagnostics(&outcome.errors);
        match self {
            View::Json => stream::outcome(mode, outcome, &summary),
            View::Human if succeeded(outcome) => say!("\n{}", style(summary).green().bold()),
            View::Human => say!("\n{}", style(summary).red().bold()),
        }
        if succeeded(outcome) {
            self.outputs(&outcome.outputs);
        }
    }

    pub fn outputs(self, outputs: &BTreeMap<Str, Value>) {
        match self {
            View::Json => stream::outputs(outputs),
            View::Human if outputs.is_empty() => {}
            View::Human => terminal::print(&format!("\nOutputs:\n\n{}", render::value::outputs(outputs))),
        }
    }
}

pub fn succeeded(outcome: &Outcome) -> bool {
    outcome.errors.is_empty() && !outcome.interrupted && outcome.skipped == 0
}

pub fn diagnostics_of(error: anyhow::Error) -> Vec<Diagnostic> {
    match error.downcast::<Diagnostics>() {
        Ok(several) => several.0,
        Err(error) => vec![error.downcast().unwrap_or_else(|other| Diagnostic::error(format!("{other:#}")))],
    }
}
