//! A plan as a comment on a pull request, with what a reviewer must not miss at the top.

use super::{count, drift, plan};
use crate::prelude::*;

/// GitHub refuses a comment over 65,536 characters. Each list, and the diffs, get a share of them.
const LIST_BYTES: usize = 6_000;
const DIFF_BYTES: usize = 30_000;

pub fn text(plan: &Plan) -> String {
    let mut out = format!("### {}\n", plan::summary(plan));
    let steps = plan::steps(plan);
    let rollouts = plan::rollouts(plan);
    let waves = rollouts.iter().flat_map(|(cluster, waves)| {
        waves.iter().enumerate().map(move |(i, wave)| format!("{cluster}, wave {}: {}", i + 1, wave.join("; ")))
    });
    let losses = steps.iter().filter(|change| matches!(change.action, Action::Delete | Action::Replace { .. }));
    let drifts = plan.drift.iter().filter(|drift| drift.gone_with.is_none());
    out += &list("Operation", Purpose::of(plan).map(|purpose| purpose.description).into_iter());
    out += &list("Disruptions", plan::disruptions(plan).into_iter());
    out += &list("Rollout", waves);
    out += &list("Destroyed or replaced", losses.map(|c| format!("{} {}", c.object, plan::words(c).2)));
    out += &list("Warnings", plan.warnings.iter().map(ToString::to_string));
    out += &list("Changed outside kprov", drifts.map(|d| format!("{} {}", d.object, drift::verdict(d))));

    let outputs = Some(plan::outputs(plan)).filter(|text| !text.is_empty()).map(|text| format!("\nOutputs:\n{text}"));
    let diffs = steps.into_iter().map(|step| plan::change(step, None)).chain(outputs).map(|text| highlighted(&text));
    let (shown, left_out) = fitting(diffs, DIFF_BYTES);
    if !shown.is_empty() {
        let fence = ticks(&shown, 3);
        out += &format!("\n<details><summary>Changes in full</summary>\n\n{fence}diff{shown}{fence}\n\n</details>\n");
    }
    if left_out > 0 {
        out += &format!("\n**{} did not fit here.** `kprov show` prints them all.\n", count(left_out, "change"));
    }
    out
}

/// Each item is set as code, so that nothing in it is read as a link, a mention or markup.
fn list(title: &str, items: impl Iterator<Item = String>) -> String {
    let item = |text: String| format!("- {0} {1} {0}\n", ticks(&text, 1), one_line(&text));
    match fitting(items.map(item), LIST_BYTES) {
        (shown, 0) if shown.is_empty() => shown,
        (shown, 0) => format!("\n#### {title}\n\n{shown}"),
        (shown, left_out) => format!("\n#### {title}\n\n{shown}- **and {left_out} more**\n"),
    }
}

/// As many of the parts as fit, and how many don't.
fn fitting(parts: impl Iterator<Item = String>, room: usize) -> (String, usize) {
    let (mut shown, mut left_out) = (String::new(), 0);
    for part in parts {
        if shown.len() + part.len() <= room { shown += &part } else { left_out += 1 }
    }
    (shown, left_out)
}

/// More backticks in a row than `text` has.
fn ticks(text: &str, least: usize) -> String {
    "`".repeat(least.max(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1))
}

/// Moves each line's sign to the first column, where a `diff` block looks for it.
fn highlighted(text: &str) -> String {
    let line = |line: &str| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start_matches(' ').len());
        match rest.split_at_checked(2).filter(|_| indent.len() % 4 == 2) {
            Some((sign @ ("+ " | "- " | "~ "), rest)) => format!("{}{indent}{rest}\n", sign.replace('~', "!")),
            _ => format!("{line}\n"),
        }
    };
    console::strip_ansi_codes(text).lines().map(line).collect()
}
