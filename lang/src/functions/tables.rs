//! CSV: exactly as Terraform reads it, and as spreadsheets save it.

use super::prelude::*;
use crate::decode;

pub(super) const FUNCTIONS: &[Function] =
    &[Function::new("csvdecode", &[Text], List, csvdecode), Function::new("csvinventory", &[Text], List, csvinventory)];

struct Row {
    line: usize,
    cells: Vec<String>,
}

fn fault(call: &Call, line: usize, problem: impl std::fmt::Display) -> Stop {
    call.invalid(0, format_args!("line {line} of the CSV: {problem}"))
}

/// The rows that aren't empty lines. With `padded`, spaces may surround a quoted cell, and a quote
/// in the middle of a cell is just a character.
///
/// The csv crate accepts any quoting, so there an unclosed quote silently swallows later rows.
fn rows(call: &Call, mut rest: &str, first_line: usize, separator: char, padded: bool) -> Result<Vec<Row>, Stop> {
    let (mut rows, mut cells, mut line, mut start) = (Vec::new(), Vec::new(), first_line, first_line);
    let mut read = 0;
    let is_padding = |c: char| padded && c != separator && c != '\n' && c.is_whitespace();
    while !rest.is_empty() || !cells.is_empty() {
        if let Some(after) = rest.strip_prefix('\n').filter(|_| cells.is_empty()) {
            (rest, line, start) = (after, line + 1, line + 1);
            continue;
        }
        let mut cell = String::new();
        if let Some(quoted) = rest.trim_start_matches(is_padding).strip_prefix('"') {
            rest = quoted;
            loop {
                let (part, after) = rest.split_once('"').ok_or_else(|| fault(call, line, "a quote is never closed"))?;
                cell.push_str(part);
                rest = after;
                let Some(after) = after.strip_prefix('"') else { break };
                cell.push('"');
                rest = after;
            }
            line += cell.matches('\n').count();
            rest = rest.trim_start_matches(is_padding);
        } else {
            let text;
            (text, rest) =
                rest.split_at(rest.find([separator, '\n', if padded { '\n' } else { '"' }]).unwrap_or(rest.len()));
            cell.push_str(text);
        }
        cells.push(cell);
        read += VALUE;
        room_for(read)?;
        check_elements(cells.len().max(rows.len()))?;
        match rest.strip_prefix(separator) {
            Some(after) => rest = after,
            None if rest.is_empty() || rest.starts_with('\n') => {
                rows.push(Row { line: start, cells: std::mem::take(&mut cells) })
            }
            None => {
                return Err(fault(call, line, "a cell that holds a quote must be in quotes, with that quote doubled"));
            }
        }
    }
    Ok(rows)
}

/// A list with an object for each row. A column with no name is left out.
fn table(call: &Call, header_line: usize, names: &[Option<Str>], rows: &[Row]) -> Outcome {
    let mut seen = std::collections::HashSet::new();
    if let Some(at) = names.iter().position(|name| name.as_ref().is_some_and(|name| !seen.insert(name))) {
        return Err(fault(call, header_line, format_args!("column {} has the name of an earlier one", at + 1)));
    }
    room_for(rows.len().saturating_mul(COLLECTION + names.len() * VALUE))?;
    let object = |row: &Row| {
        let cell = |at: usize| Value::text(row.cells.get(at).map_or("", String::as_str));
        Value::object(names.iter().enumerate().filter_map(|(at, name)| Some((name.clone()?, cell(at)))))
    };
    let row = Type::object(names.iter().flatten().map(|name| (name.clone(), Type::String)));
    Ok(Value::list(row, rows.iter().map(object)))
}

fn no_header(call: &Call) -> Stop {
    call.invalid(0, "the CSV is empty; its first line must name the columns")
}

fn csvdecode(call: &Call) -> Outcome {
    let rows = rows(call, &call.text(0).replace("\r\n", "\n"), 1, ',', false)?;
    let (header, rows) = rows.split_first().ok_or_else(|| no_header(call))?;
    if let Some(row) = rows.iter().find(|row| row.cells.len() != header.cells.len()) {
        let (found, wanted) = (row.cells.len(), header.cells.len());
        return Err(fault(call, row.line, format_args!("it has {found} cells, but the first line has {wanted}")));
    }
    table(call, header.line, &header.cells.iter().map(|name| Some(name.as_str().into())).collect::<Vec<_>>(), rows)
}

fn csvinventory(call: &Call) -> Outcome {
    let text = decode(call.text(0)).text.replace("\r\n", "\n").replace('\r', "\n");
    let (first, after_first) = text.split_once('\n').unwrap_or((&text, ""));
    let declared = first.trim_matches('"').to_lowercase().strip_prefix("sep=").and_then(|rest| rest.chars().next());
    let mut rows = match declared {
        Some(separator) => rows(call, after_first, 2, separator, true)?,
        None => rows(call, &text, 1, likeliest_separator(&text), true)?,
    };
    for row in &mut rows {
        row.cells.iter_mut().for_each(|cell| *cell = cell.trim().into());
    }
    rows.retain(|row| row.cells.iter().any(|cell| !cell.is_empty()));
    let (header, rows) = below_titles(&rows).split_first().ok_or_else(|| no_header(call))?;
    let names: Vec<_> = header.cells.iter().map(|name| lower_snake(name)).collect();
    for row in rows {
        let unnamed = |(at, cell): (usize, &String)| !cell.is_empty() && names.get(at).is_none_or(Option::is_none);
        if let Some(at) = row.cells.iter().enumerate().position(unnamed) {
            let problem = format!(
                "column {} has a value but no name in line {}; if that line is not the header, delete it, and if a \
                 cell holds the separator, quote it",
                at + 1,
                header.line
            );
            return Err(fault(call, row.line, problem));
        }
    }
    table(call, header.line, &names, rows)
}

/// Leaves out a title or notes: leading rows of one cell each, above a table that is wider.
fn below_titles(rows: &[Row]) -> &[Row] {
    let is_wide = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count() > 1;
    let header = rows.iter().position(is_wide).filter(|at| rows.get(at + 1).is_some_and(is_wide));
    &rows[header.unwrap_or(0)..]
}

/// Whichever separator the first line that has any uses most, outside quotes.
fn likeliest_separator(text: &str) -> char {
    let most_used = |line: &str| {
        let count = |separator| line.split('"').step_by(2).map(|part| part.trim().matches(separator).count()).sum();
        let counts = ['\t', ';', ','].map(|separator| (separator, count(separator)));
        counts.into_iter().filter(|(_, uses): &(char, usize)| *uses > 0).max_by_key(|(_, uses)| *uses)
    };
    let mut lines = text.lines().filter(|line| line.contains(char::is_alphanumeric));
    lines.find_map(most_used).map_or(',', |(separator, _)| separator)
}

fn lower_snake(name: &str) -> Option<Str> {
    let words: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| words.join("_").to_lowercase().into())
}
