//! The graph as one page that needs nothing else.

use super::{COLORS, Drawing};
use crate::prelude::*;
use crate::timeline::Timeline;

pub fn text(drawing: &Drawing, summary: &str, timeline: Option<&Timeline>) -> Result<String> {
    let data = json!({ "summary": summary, "colors": COLORS, "graph": drawing, "timeline": timeline });
    // With no `<`, nothing in a name can end the script element that holds it.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    Ok(format!(include_str!("page.html"), style = style, script = script, data = data))
}
