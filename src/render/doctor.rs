//! The doctor's report.

use kprov_cluster::diagnosis::{Diagnosis, Finding, Verdict};

use super::count;
use crate::prelude::*;

/// How many warnings, or further findings, are listed.
const MOST_LISTED: usize = 8;
/// How many findings of one link come with their evidence and fix.
const MOST_EXPLAINED: usize = 5;
const LONGEST_EVIDENCE: usize = 300;

pub fn text(diagnosis: &Diagnosis) -> String {
    let mut out = String::new();
    for link in &diagnosis.links {
        let checks = count(link.checks, "check");
        match link.verdict {
            Verdict::Ok => out += &format!("{}      {:<12} {checks}\n", style("ok").green(), link.name),
            Verdict::Broken => out += &format!("{}  {}\n", style("BROKEN").red().bold(), link.name),
            Verdict::NotChecked if link.consequences > 0 => {
                out += &format!("{} {:<12} fails only because of a cause below\n", style("follows").yellow(), link.name)
            }
            Verdict::Absent | Verdict::NotChecked => {}
        }
    }
    let skipped = diagnosis.links.iter().filter(|it| it.verdict == Verdict::NotChecked && it.consequences == 0);
    let skipped = skipped.map(|it| it.name).join(", ");
    if !skipped.is_empty() {
        out += &format!("{}\n", style(format!("        not checked: {skipped}")).dim());
    }
    for warning in diagnosis.warnings.iter().take(MOST_LISTED) {
        out += &format!("\n{} {}\n{}", style("Warning:").yellow().bold(), one_line(&warning.cause), details(warning));
    }
    out += &rest(&diagnosis.warnings, "\n");

    let causes = diagnosis.findings.iter().chain(&diagnosis.other_findings).cloned().collect_vec();
    if causes.is_empty() {
        return out + &format!("\n{}\n", style("No link is broken.").green().bold());
    }
    let mut number = 0;
    for of_link in causes.chunk_by(|a, b| a.link == b.link) {
        let (explained, others) = of_link.split_at(of_link.len().min(MOST_EXPLAINED));
        for cause in explained {
            number += 1;
            let label =
                if causes.len() == 1 { "Cause:".into() } else { format!("Cause {number} of {}:", causes.len()) };
            out += &format!("\n{} {}\n", style(label).red().bold(), style(one_line(&cause.cause)).bold());
            out += &details(cause);
        }
        if let Some(other) = others.first() {
            out += &format!("\nAlso broken at {}:\n", other.link);
            out.extend(others.iter().take(MOST_LISTED).map(|other| format!("  {}\n", one_line(&other.cause))));
            out += &rest(others, "  ");
            number += others.len();
        }
    }
    out
}

fn details(finding: &Finding) -> String {
    let mut out = String::new();
    if !finding.resource.is_empty() {
        out += &format!("  Resource: {}\n", one_line(&finding.resource));
    }
    for (at, line) in finding.evidence.iter().enumerate() {
        let label = if at == 0 { "Evidence:" } else { "" };
        out += &format!("  {label:<9} {}\n", truncate_str(&one_line(line), LONGEST_EVIDENCE, "…"));
    }
    out + &format!("  Fix:      {}\n", one_line(&finding.fix))
}

fn rest(findings: &[Finding], indent: &str) -> String {
    match findings.len().saturating_sub(MOST_LISTED) {
        0 => String::new(),
        more => format!("{indent}and {more} more, which -json lists\n"),
    }
}
