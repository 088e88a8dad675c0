//! The graph in Graphviz's language.

use super::{COLORS, Drawing, Step};

pub fn text(drawing: &Drawing) -> String {
    let mut out = String::from("digraph kprov {\n  rankdir=LR;\n  node [shape=box, style=\"rounded,filled\"];\n");
    let open = |number, unit: &str| format!("  subgraph cluster_{number} {{\n    label={};\n", quoted(unit));
    let line = |i, step: &Step| {
        let fill = COLORS.iter().find(|(action, _)| *action == step.action).map_or("white", |(_, fill)| fill);
        let shape = if step.action == "barrier" { ", shape=hexagon" } else { "" };
        format!("n{i} [label={}, fillcolor=\"{fill}\"{shape}];\n", quoted(&step.name))
    };
    out += &drawing.by_unit(open, line, "  }\n");
    for link in &drawing.links {
        let style = if link.orders { "" } else { ", style=dashed" };
        out += &format!("  n{} -> n{} [label={}{style}];\n", link.from, link.to, quoted(&link.reason));
    }
    out + "}\n"
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}
