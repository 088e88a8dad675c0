//! A plugin's errors and warnings, as kprov's.

use kprov_contract::Context;
use kprov_lang::{Diagnostic, Step, display_path};

use crate::messages::{self, Finding, WARNING};
use crate::output::Secrets;

pub fn steps(path: &messages::Path) -> Vec<Step> {
    let step = |step: &messages::Step| match step.attribute.as_deref().or(step.key.as_deref()) {
        Some(name) => Some(Step::Key(name.into())),
        None => step.index?.try_into().ok().map(Step::Index),
    };
    path.steps.iter().map_while(step).collect()
}

fn translate(finding: &Finding, secrets: &Secrets, ctx: Option<&Context>) -> Diagnostic {
    let path = finding.path.as_ref().map(steps).unwrap_or_default();
    let place =
        if path.is_empty() { String::new() } else { format!("`{}`: ", display_path(&path).trim_start_matches('.')) };
    let words = [finding.summary.trim(), finding.detail.trim()].into_iter().filter(|part| !part.is_empty());
    let message = secrets.hide(&format!("{place}{}", words.collect::<Vec<_>>().join(": ")));
    let (first, rest) = message.split_once('\n').unwrap_or((&message, ""));
    let report = if finding.severity == WARNING { Diagnostic::warning } else { Diagnostic::error };
    let found =
        Some(rest.trim()).filter(|rest| !rest.is_empty()).into_iter().fold(report(first.to_owned()), Diagnostic::help);
    let argument = if let Some(Step::Key(name)) = path.first() { name } else { "" };
    ctx.iter().fold(found, |found, ctx| ctx.at_argument(argument, found))
}

/// The warnings, and all the errors as one.
pub fn sort(findings: &[Finding], secrets: &Secrets, ctx: Option<&Context>) -> (Vec<Diagnostic>, Option<Diagnostic>) {
    let of = |is_warning| {
        findings.iter().filter(move |it| (it.severity == WARNING) == is_warning).map(|it| translate(it, secrets, ctx))
    };
    let error = of(false).reduce(|mut first, next| {
        let lines = first.help.iter().chain([&next.message]).chain(&next.help).cloned();
        first.help = Some(lines.collect::<Vec<_>>().join("\n"));
        first
    });
    (of(true).collect(), error)
}

/// Passes the warnings on, and fails if there is an error.
pub fn judge(findings: &[Finding], secrets: &Secrets, ctx: &Context) -> Result<(), Diagnostic> {
    let (warnings, error) = sort(findings, secrets, Some(ctx));
    warnings.into_iter().for_each(|warning| ctx.warn(warning));
    error.map_or(Ok(()), Err)
}

pub fn diagnostic(error: anyhow::Error) -> Diagnostic {
    error.downcast().unwrap_or_else(|error| Diagnostic::error(format!("{error:#}")))
}
