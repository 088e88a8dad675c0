//! Columns of text.

use console::{Alignment, measure_text_width, pad_str};

use crate::prelude::*;

/// Indented lines, with the heads above any rows.
pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut rows = rows.into_iter().peekable();
    let heads = rows.peek().map(|_| heads.map(|head| style(head).dim().to_string()));
    let rows = heads.into_iter().chain(rows).collect_vec();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let lines = rows.iter().map(|row| {
        let mut cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        format!("  {}\n", cells.join("  ").trim_end())
    });
    lines.collect()
}
