//! A plan as a comment on a pull request, with what a reviewer must not miss at the top.

use super::review::Review;
use super::{count, drift, plan};
use crate::prelude::*;

/// GitHub refuses a comment over 65,536 characters. Losses and disruptions take what they need, and the rest share
/// what is left.
const COMMENT_BYTES: usize = 64_000;
const LIST_BYTES: usize = 5_000;

pub fn text(review: &Review) -> String {
    let (plan, risks, steps) = (review.plan, review.risks(), review.steps());
    let mut out = format!("### {}\n", plan::summary(plan));
    let reassurance = review.reassurance(&risks);
    out += &list("Operation", Purpose::of(plan).map(|purpose| purpose.description), usize::MAX);
    out += &list("Loss of data", risks.losses, usize::MAX);
    out += &list("Disruptions", risks.disruptions, usize::MAX);
    out.extend(reassurance.map(|words| format!("\n{words}\n")));

    let share = LIST_BYTES.min(COMMENT_BYTES.saturating_sub(out.len()) / 10);
    let waves = review.rollouts().into_iter().flat_map(|(cluster, lines)| {
        lines.into_iter().map(move |line| {
            format!("{cluster}, wave {}", line.trim_start().replace("\n     ", "; ").replacen(". ", ": ", 1))
        })
    });
    let removals = steps.iter().filter(|change| matches!(change.action, Action::Delete | Action::Replace { .. }));
    let drifts = review.drift().filter(|drift| drift.gone_with.is_none());
    let lists = [
        list("Updates", Purpose::details(plan).iter().map(|line| line.trim_start().to_owned()), share),
        list("Rollout", waves, share),
        list("Destroyed or replaced", removals.map(|c| format!("{} {}", c.object, plan::words(c).2)), share),
        list("Warnings", plan.warnings.iter().map(ToString::to_string), share),
        list("Changed outside kprov", drifts.map(|d| format!("{} {}", d.object, drift::verdict(d))), share),
    ]
    .concat();

    let summaries: String = review.summaries().map(|summary| highlighted(&summary, false)).collect();
    let room = COMMENT_BYTES.saturating_sub(out.len() + lists.len());
    let (shown, cut) = leading(&summaries, room);
    if !shown.is_empty() {
        out += &format!("\n#### Summary\n\n{}", fenced(shown));
    }
    if cut > 0 {
        out +=
            &format!("\n**{} of the summary did not fit here.** `kprov show` prints them all.\n", count(cut, "line"));
    }
    out += &lists;

    let outputs = Some(review.outputs()).filter(|text| !text.is_empty()).map(|text| format!("\nOutputs:\n{text}"));
    let diffs = steps.into_iter().map(|step| plan::change(step, None, review.full)).chain(outputs);
    let (shown, left_out) = fitting(
        diffs.map(|text| highlighted(&text, true)),
        COMMENT_BYTES.saturating_sub(out.len()).min(COMMENT_BYTES / 2),
    );
    if !shown.is_empty() {
        let title = if summaries.is_empty() { "Changes in full" } else { "Other changes" };
        out += &format!("\n<details><summary>{title}</summary>\n\n{}\n</details>\n", fenced(&shown));
    }
    if left_out > 0 {
        let show = if review.full { "show -full" } else { "show" };
        out += &format!("\n**{} did not fit here.** `kprov {show}` prints them all.\n", count(left_out, "change"));
    }
    out
}

/// Text that starts and ends with a line break.
fn fenced(text: &str) -> String {
    format!("{0}diff{text}{0}\n", ticks(text, 3))
}

/// The first lines that fit, and how many don't.
fn leading(text: &str, room: usize) -> (&str, usize) {
    let end = text[..text.floor_char_boundary(room)].rfind('\n').map_or(0, |at| at + 1);
    (&text[..end], text[end..].lines().count())
}

/// Each item is set as code, so that nothing in it is read as a link, a mention or markup.
fn list(title: &str, items: impl IntoIterator<Item = String>, room: usize) -> String {
    let item = |text: String| format!("- {0} {1} {0}\n", ticks(&text, 1), one_line(&text));
    match fitting(items.into_iter().map(item), room) {
        (shown, 0) if shown.is_empty() => shown,
        (shown, 0) => format!("\n#### {title}\n\n{shown}"),
        (shown, left_out) => format!("\n#### {title}\n\n{shown}- **and {left_out} more**\n"),
    }
}

/// As many of the parts as fit, and how many don't.
fn fitting(parts: impl Iterator<Item = String>, room: usize) -> (String, usize) {
    let (mut shown, mut left_out) = (String::new(), 0);
    for part in parts {
        if part.len() <= room - shown.len() { shown += &part } else { left_out += 1 }
    }
    (shown, left_out)
}

/// More backticks in a row than `text` has.
fn ticks(text: &str, least: usize) -> String {
    "`".repeat(least.max(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1))
}

/// Moves each line's sign to the first column, where a `diff` block looks for it. In a resource's diff, a line of a
/// text may start with a sign too, but in another column.
fn highlighted(text: &str, is_diff: bool) -> String {
    let line = |line: &str| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start_matches(' ').len());
        match rest.split_at_checked(2).filter(|_| !is_diff || indent.len() % 4 == 2) {
            Some((sign @ ("+ " | "- " | "~ "), rest)) => format!("{}{indent}{rest}\n", sign.replace('~', "!")),
            _ => format!("{line}\n"),
        }
    };
    console::strip_ansi_codes(text).lines().map(line).collect()
}
