//! YAML, written exactly as Terraform writes it.

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("yamlencode", &[Nullable], Text, yamlencode)];

/// A quoted string is folded at the first space past this column.
const WIDTH: usize = 80;
/// A longer key is written after a `?`, on a line of its own.
const SIMPLE_KEY_BYTES: usize = 128;

fn yamlencode(call: &Call) -> Outcome {
    let (value, size) = (call.value(0), call.value(0).size());
    check_string(size.bytes + size.values * size.depth)?;
    let mut writer = Writer::default();
    writer.value(value, 0, false);
    writer.start_line(0);
    let plain = matches!(value.kind(), Kind::Null(_) | Kind::Bool(_) | Kind::Number(_));
    Ok((writer.out + if plain { "...\n" } else { "" }).into())
}

#[derive(Default)]
struct Writer {
    out: String,
    column: usize,
}

impl Writer {
    fn write(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += text.chars().count();
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.out.push('\n');
        }
        self.out.extend(std::iter::repeat_n(' ', indent));
        self.column = indent;
    }

    /// `indent` is where this value's own lines start. Unless it follows a key, its first line
    /// carries on from a `- ` already written.
    fn value(&mut self, value: &Value, indent: usize, after_key: bool) {
        if value.len() == 0 {
            self.write(if after_key { " " } else { "" });
            return match value.as_str() {
                Some(text) => self.string(text, indent.max(2), false),
                None => self.write(&value.to_json_string()),
            };
        }
        let indent = if after_key && value.has_items() { indent - 2 } else { indent };
        for (at, child) in value.children().enumerate() {
            if at > 0 || after_key {
                self.start_line(indent);
            }
            let simple = match value.entries().get(at) {
                None => {
                    self.write("- ");
                    false
                }
                Some((key, _)) => self.key(key, indent),
            };
            self.value(child, indent + 2, simple);
        }
    }

    fn key(&mut self, key: &str, indent: usize) -> bool {
        let simple = key.len() <= SIMPLE_KEY_BYTES && !key.contains(is_break);
        self.write(if simple { "" } else { "? " });
        self.string(key, indent + 2, simple);
        if !simple {
            self.start_line(indent);
        }
        self.write(if simple { ":" } else { ": " });
        simple
    }

    fn string(&mut self, text: &str, indent: usize, one_line: bool) {
        let fits_block = text.chars().all(is_printable) && !text.contains(" \n") && !text.ends_with(' ');
        if text.contains('\n') && fits_block { self.block(text, indent) } else { self.quoted(text, indent, one_line) }
    }

    fn block(&mut self, text: &str, indent: usize) {
        self.write(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.write(match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        });
        self.start_line(0);
        for line in text.split_inclusive('\n') {
            self.start_line(if line == "\n" { 0 } else { indent });
            self.write(line);
            if line.ends_with('\n') {
                self.column = 0;
            }
        }
    }

    fn quoted(&mut self, text: &str, indent: usize, one_line: bool) {
        self.write("\"");
        for (at, c) in text.char_indices() {
            let inner = at > 0 && at + 1 < text.len();
            if c == ' ' && inner && !one_line && self.column > WIDTH && !text[..at].ends_with(' ') {
                self.start_line(indent);
                self.write(if text[at + 1..].starts_with(' ') { "\\" } else { "" });
            } else if is_printable(c) && !is_break(c) && c != '"' && c != '\\' {
                self.write(c.encode_utf8(&mut [0; 4]));
            } else {
                self.write(&escape(c));
            }
        }
        self.write("\"");
    }
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

fn escape(c: char) -> String {
    let named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    match (named.into_iter().find(|(special, _)| *special == c), u32::from(c)) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        (None, code @ ..0x100) => format!("\\x{code:02X}"),
        (None, code @ ..0x10000) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}
