//! Changed values, each in as few lines as say what changed.

use kprov_cluster::summary::Edit;
use kprov_planner::DOCUMENT;

use crate::prelude::*;
use crate::render::edits::edits;
use crate::render::{count, diff, value};

/// What fits on a line beside its indentation.
const WIDTH: usize = 110;
/// The most changed lines of one text or list.
const MOST_LINES: usize = 12;

/// The symbol of something that is there before the plan, after it, or both.
pub fn sign(exists: [bool; 2], changes: bool) -> String {
    diff::symbol(match exists {
        [false, _] => "+",
        [_, false] => "-",
        _ if changes => "~",
        _ => " ",
    })
}

pub fn capped(mut lines: Vec<String>, most: usize, noun: &str) -> Vec<String> {
    if lines.len() > most + 1 {
        let rest = lines.drain(most..).count();
        lines.push(
            style(format!("… and {}, which -full shows", count(rest, &format!("more {noun}")))).dim().to_string(),
        );
    }
    lines
}

/// A list with commas, whose later lines are indented if it has a start.
pub fn wrapped(start: &str, parts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for part in parts {
        match lines.last_mut() {
            None => lines.push(format!("{start}{part}")),
            Some(line) if console::measure_text_width(line) + part.len() < WIDTH => *line += &format!(", {part}"),
            Some(line) => {
                line.push(',');
                lines.push(format!("{}{part}", if start.is_empty() { "" } else { "    " }));
            }
        }
    }
    lines
}

pub fn path(edit: &Edit) -> String {
    let step = |step: &String| if step.starts_with('[') { one_line(step) } else { format!(".{}", value::key(step)) };
    edit.path.iter().map(step).collect::<String>().trim_start_matches('.').into()
}

/// A value on one line, with `…` for each document in it.
fn inline(value: &Value) -> String {
    match value.as_str() {
        _ if value.marks().sensitive => value::inline(value),
        Some(text) if text.starts_with(DOCUMENT) => "…".into(),
        _ if value.has_items() => format!("[{}]", value.items().iter().map(inline).join(", ")),
        _ if !value.entries().is_empty() => {
            let entries = value.entries().iter().map(|(key, entry)| format!("{} = {}", value::key(key), inline(entry)));
            format!("{{ {} }}", entries.format(", "))
        }
        _ => value::inline(value),
    }
}

/// An edit of a module's input. One that doesn't fit on a line is taken apart.
pub fn input(edit: &Edit) -> Vec<String> {
    let (Some(whole), None) =
        ([&edit.before, &edit.after].into_iter().flatten().next(), edit.before.as_ref().and(edit.after.as_ref()))
    else {
        return lines(edit);
    };
    if whole.marks().sensitive || whole.entries().is_empty() || path(edit).len() + inline(whole).len() < WIDTH {
        return lines(edit);
    }
    let part = |(key, entry): &(Str, Value)| Edit {
        path: [&edit.path[..], &[key.to_string()]].concat(),
        before: edit.before.as_ref().map(|_| entry.clone()),
        after: edit.after.as_ref().map(|_| entry.clone()),
    };
    whole.entries().iter().flat_map(|entry| input(&part(entry))).collect()
}

/// Whether [`lines`] would say more than that it changes.
pub fn is_telling(edit: &Edit) -> bool {
    let is_plain = |side: &Value| {
        let is_encoded = side.as_str().is_some_and(|text| text.starts_with("-----BEGIN ") || is_digest(text));
        !side.marks().sensitive && !side.is_unknown() && !is_encoded
    };
    [&edit.before, &edit.after].into_iter().flatten().all(is_plain)
}

fn is_digest(text: &str) -> bool {
    text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn lines(edit: &Edit) -> Vec<String> {
    let sides = [edit.before.as_ref(), edit.after.as_ref()];
    let head = format!("{} {}", sign(sides.map(|side| side.is_some()), true), path(edit));
    let shown = sides.into_iter().flatten().map(inline).dedup().join(" -> ");
    let parts = |side: Option<&Value>| match side {
        None => Some(Vec::new()),
        Some(side) if side.marks().sensitive => None,
        Some(side) if side.has_items() => Some(side.items().iter().map(inline).collect()),
        Some(side) => {
            let text = side.as_str().filter(|text| text.trim_end().contains('\n'))?;
            Some(text.lines().map(|line| printable(line).into()).collect())
        }
    };
    let is_text = sides.iter().flatten().any(|side| side.as_str().is_some());
    let long = sides
        .map(parts)
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .filter(|_| is_text || head.len() + shown.len() > WIDTH);
    let Some([old, new]) = long.as_deref() else {
        return vec![format!("{head} = {}", truncate_str(&shown, 2 * WIDTH, " …"))];
    };
    let changed = edits(old, new).into_iter().filter(|edit| !edit.same).flat_map(|edit| {
        let line = |sign, text: &String| format!("    {} {}", diff::symbol(sign), truncate_str(text, 2 * WIDTH, " …"));
        old[edit.old]
            .iter()
            .map(move |text| line("-", text))
            .chain(new[edit.new].iter().map(move |text| line("+", text)))
    });
    [vec![head], capped(changed.collect(), MOST_LINES, "line")].concat()
}
