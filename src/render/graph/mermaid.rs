//! The graph as a Mermaid flowchart.

use super::{COLORS, Drawing};
use crate::prelude::*;

pub fn text(drawing: &Drawing) -> String {
    let mut out = String::from("flowchart LR\n");
    for (action, fill) in COLORS {
        out += &format!("  classDef {action} fill:{fill},color:#000\n");
    }
    let open = |number, unit: &str| format!("  subgraph u{number}[{}]\n", quoted(unit));
    out += &drawing.by_unit(open, |i, step| format!("n{i}[{}]:::{}\n", quoted(&step.name), step.action), "  end\n");
    for link in &drawing.links {
        let arrow = if link.orders { "-->" } else { "-.->" };
        let label = if link.reason.is_empty() { String::new() } else { format!("|{}|", quoted(&link.reason)) };
        out += &format!("  n{} {arrow}{label} n{}\n", link.from, link.to);
    }
    out
}

/// Labels may hold Markdown and HTML, so all but the plainest characters become entity codes.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ._-/,()[]".contains(c);
    let escape = |c: char| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) };
    format!("\"{}\"", text.chars().map(escape).format(""))
}
