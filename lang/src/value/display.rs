//! Values as people read them. Nothing here shows a sensitive value.

use std::fmt;
use std::iter::{once, repeat_n};

use itertools::Itertools;

use crate::syntax::is_identifier;
use crate::{Kind, SENSITIVE, Step, Type, Value};

/// `text` as an HCL string literal.
pub fn quote(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    out.push('"');
    for (at, c) in text.char_indices() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '$' | '%' if text[at + 1..].starts_with('{') => out.extend([c, c]),
            _ if c.is_control() => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out.push('"');
    out
}

/// A path as it is written after a name: `.nodes["a b"].roles[0]`.
pub fn display_path(path: &[Step]) -> String {
    let written = |step: &Step| match step {
        Step::Key(key) if is_identifier(key) => format!(".{key}"),
        Step::Key(key) => format!("[{}]", quote(key)),
        Step::Index(index) => format!("[{index}]"),
    };
    path.iter().map(written).collect()
}

/// One line of HCL, with `(sensitive value)` and `(known after apply)` where those apply.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            _ if self.marks.sensitive => f.write_str(SENSITIVE),
            Kind::Unknown(_) => f.write_str("(known after apply)"),
            Kind::Null(_) => f.write_str("null"),
            Kind::Bool(b) => write!(f, "{b}"),
            Kind::Number(n) => write!(f, "{n}"),
            Kind::String(s) => f.write_str(&quote(s)),
            Kind::Tuple(_) | Kind::List(_) | Kind::Set(_) => write!(f, "[{}]", self.items().iter().format(", ")),
            Kind::Object(_) | Kind::Map(_) if self.len() == 0 => f.write_str("{}"),
            Kind::Object(_) | Kind::Map(_) => {
                for (at, (key, value)) in self.entries().iter().enumerate() {
                    let key = if is_identifier(key) && &**key != "for" { key.to_string() } else { quote(key) };
                    write!(f, "{} {key} = {value}", if at == 0 { '{' } else { ',' })?;
                }
                f.write_str(" }")
            }
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Value {
    /// Several lines of HCL, as Terraform's `console` and `output` print a value.
    pub fn pretty(&self) -> String {
        let mut out = String::new();
        self.write_pretty(0, &mut out);
        out
    }

    fn write_pretty(&self, indent: usize, out: &mut String) {
        let newline = |out: &mut String, indent: usize| out.extend(once('\n').chain(repeat_n(' ', indent)));
        let (open, close) = match &self.kind {
            _ if self.marks.sensitive => return out.push_str(&self.to_string()),
            Kind::Null(ty) => return out.push_str(&typed_null(ty)),
            Kind::String(text) if text.contains('\n') && !text.contains(upsets_terminals) => {
                let mut marker = String::from("EOT");
                while text.split('\n').any(|line| line.trim() == marker) {
                    marker.push('_');
                }
                out.extend([if indent == 0 { "<<" } else { "<<-" }, &marker]);
                for line in text.split('\n').chain([marker.as_str()]) {
                    newline(out, indent);
                    out.push_str(line);
                }
                return;
            }
            Kind::String(text) => return out.push_str(&quote(text).replace("$${", "${").replace("%%{", "%{")),
            Kind::Tuple(_) => ("[", "]"),
            Kind::List(_) => ("tolist([", "])"),
            Kind::Set(_) => ("toset([", "])"),
            Kind::Object(_) => ("{", "}"),
            Kind::Map(_) => ("tomap({", "})"),
            _ => return out.push_str(&self.to_string()),
        };
        out.push_str(open);
        for item in self.items() {
            newline(out, indent + 2);
            item.write_pretty(indent + 2, out);
            out.push(',');
        }
        for (key, value) in self.entries() {
            newline(out, indent + 2);
            out.extend([&quote(key), " = "]);
            value.write_pretty(indent + 2, out);
        }
        if self.len() > 0 {
            newline(out, indent);
        }
        out.push_str(close);
    }
}

fn upsets_terminals(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\r' | '\t')
}

fn typed_null(ty: &Type) -> String {
    match ty {
        Type::Dynamic => "null".into(),
        Type::Bool | Type::Number | Type::String => format!("to{ty}(null)"),
        Type::List(of) => format!("tolist(null) /* of {} */", of.phrase()),
        Type::Set(of) => format!("toset(null) /* of {} */", of.phrase()),
        Type::Map(of) => format!("tomap(null) /* of {} */", of.phrase()),
        Type::Tuple(_) | Type::Object(_) => format!("null /* {} */", ty.phrase()),
    }
}
