//! Functions on strings.

use unicode_segmentation::{Graphemes, UnicodeSegmentation};

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("chomp", &[Text], Text, |call| text(call.text(0).trim_end_matches(['\r', '\n']))),
    Function::new("endswith", &[Text, Text], Bool, |call| Ok(call.text(0).ends_with(call.text(1)).into())),
    Function::new("indent", &[Num, Text], Text, indent),
    Function::new("join", &[Text, Texts], Text, join).variadic(2),
    Function::new("lower", &[Text], Text, |call| text(call.text(0).chars().map(lower).collect::<String>())),
    Function::new("split", &[Text, Text], Texts, split),
    Function::new("startswith", &[Text, Text], Bool, |call| Ok(call.text(0).starts_with(call.text(1)).into())),
    Function::new("strcontains", &[Text, Text], Bool, |call| Ok(call.text(0).contains(call.text(1)).into())),
    Function::new("strrev", &[Text], Text, |call| text(characters(call.text(0)).rev().collect::<String>())),
    Function::new("substr", &[Text, Num, Num], Text, substr),
    Function::new("title", &[Text], Text, title),
    Function::new("trim", &[Text, Text], Text, |call| text(call.text(0).trim_matches(|c| call.text(1).contains(c)))),
    Function::new("trimprefix", &[Text, Text], Text, |call| {
        text(call.text(0).strip_prefix(call.text(1)).unwrap_or(call.text(0)))
    }),
    Function::new("trimspace", &[Text], Text, |call| text(call.text(0).trim())),
    Function::new("trimsuffix", &[Text, Text], Text, |call| {
        text(call.text(0).strip_suffix(call.text(1)).unwrap_or(call.text(0)))
    }),
    Function::new("upper", &[Text], Text, |call| text(call.text(0).chars().map(upper).collect::<String>())),
];

/// What the language counts as characters.
pub(super) fn characters(text: &str) -> Graphemes<'_> {
    text.graphemes(true)
}

/// Case changes map one character to one, so `ß` stays as it is.
fn upper(c: char) -> char {
    if c.to_uppercase().len() == 1 { c.to_uppercase().next().unwrap_or(c) } else { c }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn title(call: &Call) -> Outcome {
    let mut starts_word = true;
    let titled = call.text(0).chars().map(|c| {
        let separates = if c.is_ascii() { !c.is_ascii_alphanumeric() && c != '_' } else { c.is_whitespace() };
        if std::mem::replace(&mut starts_word, separates) { upper(c) } else { c }
    });
    text(titled.collect::<String>())
}

fn indent(call: &Call) -> Outcome {
    let (width, lines) = (call.natural(0)?, call.text(1));
    check_string(width.saturating_mul(lines.matches('\n').count().max(1)))?;
    text(lines.replace('\n', &format!("\n{}", " ".repeat(width))))
}

fn join(call: &Call) -> Outcome {
    let mut parts = Vec::new();
    for at in 1..call.count() {
        parts.extend(call.texts(at, call.value(at))?);
    }
    check_string(parts.iter().map(|part| part.len() + call.text(0).len()).sum())?;
    text(parts.join(call.text(0)))
}

fn split(call: &Call) -> Outcome {
    let (separator, whole) = (call.text(0), call.text(1));
    check_elements(whole.matches(separator).count())?;
    let parts = whole.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    Ok(Value::list(Type::String, parts.map(Value::text)))
}

fn substr(call: &Call) -> Outcome {
    let (whole, mut offset, mut length) = (call.text(0), call.integer(1)?, call.integer(2)?);
    if offset < 0 {
        offset += characters(whole).count() as i64;
        // Counting from the end, Terraform takes a length of zero to mean all the rest.
        length -= i64::from(length == 0);
    }
    let rest = characters(whole).skip(usize::try_from(offset).unwrap_or(0));
    text(rest.take(usize::try_from(length).unwrap_or(usize::MAX)).collect::<String>())
}
