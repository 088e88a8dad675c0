//! The two audiences of a run: people, and programs that read a stream of JSON lines.

use kprov_contract::request::{Request, Rotate, Rotated};

use crate::prelude::*;
use crate::render::review::Review;
use crate::render::{self, stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Human,
    Json,
}

impl View {
    pub fn diagnostics(self, diagnostics: &[Diagnostic]) {
        /// Later ones take one line each.
        const WITH_SOURCE: usize = 100;
        for (number, diagnostic) in diagnostics.iter().enumerate() {
            match self {
                View::Json => stream::diagnostic(diagnostic),
                View::Human if number >= WITH_SOURCE => {
                    let level = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
                    let code = diagnostic.code.map(|code| format!("[{code}]")).unwrap_or_default();
                    terminal::complain(&format!("{level}{code}: {}", one_line(&diagnostic.to_string())));
                }
                View::Human => {
                    let mut safe = diagnostic.clone();
                    safe.message = printable(&diagnostic.message).into();
                    safe.help = diagnostic.help.as_deref().map(|help| printable(help).into());
                    let text = safe.render(console::colors_enabled_stderr());
                    let mut lines = text.trim_end().lines().map(|line| match line.contains("http") {
                        true => kprov_kit::urls::masked_in_source(line),
                        false => line.into(),
                    });
                    terminal::complain(&format!("\n{}", lines.join("\n")));
                }
            }
        }
    }

    pub fn failure(self, error: anyhow::Error) {
        self.diagnostics(&diagnostics_of(error));
    }

    pub fn plan(self, plan: &Plan, full: bool) {
        match self {
            View::Human => Review::new(plan, full).text(terminal::print),
            View::Json => stream::plan(plan),
        }
        self.diagnostics(&plan.warnings);
    }

    /// A plan that is read apart from the command that made it, so it says which operation that was.
    pub fn saved_plan(self, plan: &Plan, full: bool) {
        self.plan(plan, full);
        self.purpose(plan);
    }

    /// A saved plan that is about to be applied, which has been read already. Only what it loses is repeated.
    pub fn approved_plan(self, plan: &Plan, full: bool) {
        if full || self == View::Json {
            return self.saved_plan(plan, full);
        }
        say!("Applying the saved plan. {}", render::plan::summary(plan).trim_start_matches("Plan: "));
        Review::new(plan, false).risks().losses.iter().for_each(|loss| say!("  {} {loss}", style("!").red()));
        self.diagnostics(&plan.warnings);
        self.purpose(plan);
    }

    pub fn purpose(self, plan: &Plan) {
        let Some(purpose) = Purpose::of(plan) else { return };
        match self {
            View::Human => {
                say!("\n{}", style(one_line(&purpose.description)).bold());
                Purpose::details(plan).iter().for_each(|line| say!("  {}", printable(line)));
            }
            View::Json => {
                let fields = json!({ "operation": purpose, "details": Purpose::details(plan) });
                stream::emit("operation", &purpose.description, fields);
            }
        }
    }

    /// What is left to do after a stage of a rotation, which came from a saved plan or from this very command.
    pub fn sequel(self, plan: &Plan, succeeded: bool, saved: bool) {
        let next = Purpose::of(plan).and_then(|purpose| purpose.next_command);
        if let (Request::Restore(_), Some(next), View::Human, true) = (plan.request(), &next, self, succeeded) {
            say!("\nRun `{}` to take the old keys off the API servers again.", one_line(next));
        }
        let Request::Rotate(Rotate { rotation, .. }) = plan.request() else { return };
        let named = next.as_ref().filter(|_| saved);
        let more = if named.is_some() { "The rotation is not finished: more stages remain.\n" } else { "" };
        let same = if saved { ", with the same variables" } else { "" };
        let command = named.map_or("this command again".into(), |command| format!("`{}`", one_line(command)));
        let text = match rotation.subject {
            Rotated::Certificates => return,
            _ if !succeeded => "Run `kprov apply` to finish this stage before going on.".into(),
            Rotated::Admin if next.is_none() => {
                "The rotation is complete. Get a new kubeconfig, from the `kubeconfig` output or `kprov kubeconfig`."
                    .into()
            }
            _ if next.is_none() => "The rotation is complete.".into(),
            Rotated::Admin => format!("{more}Run {command} with -out=FILE to plan the last stage{same}."),
            Rotated::Ca => format!(
                "{more}Hand out the new kubeconfig, and restart pods that read the cluster's CA only when they start.\n\
                 Then run {command} for the next stage{same}."
            ),
            _ => format!("{more}Run {command} for the next stage{same}."),
        };
        let fields = json!({ "complete": succeeded && next.is_none(), "next_command": next });
        match self {
            View::Human => say!("\n{text}"),
            View::Json if saved => stream::emit("rotation", &text, fields),
            View::Json => {}
        }
    }

    pub fn outcome(self, plan: &Plan, outcome: &Outcome) {
        let Outcome { added, changed, destroyed, skipped, .. } = outcome;
        let (verb, mut counts) = match plan.mode {
            Mode::Destroy => ("Destroy", format!("{destroyed} destroyed")),
            _ => ("Apply", format!("{added} added, {changed} changed, {destroyed} destroyed")),
        };
        let imported = render::plan::counts(plan).import;
        if imported > 0 && outcome.succeeded() {
            counts = format!("{imported} imported, {counts}");
        }
        if *skipped > 0 {
            counts += &format!(", {skipped} not started");
        }
        let summary = if outcome.succeeded() {
            format!("{verb} complete! Resources: {counts}.")
        } else {
            let how = if outcome.interrupted { "interrupted" } else { "failed" };
            format!("{verb} {how}. Resources: {counts}. Run it again to carry on from here.")
        };
        self.diagnostics(&outcome.warnings);
        self.diagnostics(&outcome.errors);
        match self {
            View::Json => stream::outcome(plan.mode, outcome, &summary),
            View::Human if outcome.succeeded() => say!("\n{}", style(summary).green().bold()),
            View::Human => say!("\n{}", style(summary).red().bold()),
        }
        let outputs = &outcome.outputs;
        match self {
            _ if !outcome.succeeded() => {}
            View::Json => stream::outputs(outputs),
            View::Human if outputs.is_empty() => {}
            View::Human => terminal::print(&format!("\nOutputs:\n\n{}", render::value::outputs(outputs))),
        }
    }
}

pub fn diagnostics_of(error: anyhow::Error) -> Vec<Diagnostic> {
    match error.downcast::<Diagnostics>() {
        Ok(several) => several.0,
        Err(error) => vec![error.downcast().unwrap_or_else(|other| Diagnostic::error(format!("{other:#}")))],
    }
}
