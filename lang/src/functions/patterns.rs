//! Regular expressions, in Go's dialect.

use std::sync::Arc;

use regex::{Captures, Regex};

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("regex", &[Text, Text], Any, regex),
    Function::new("regexall", &[Text, Text], List, regexall),
    Function::new("replace", &[Text, Text, Text], Text, replace),
];

fn compile(call: &Call, at: usize, pattern: &str) -> Result<Arc<Regex>, Stop> {
    call.run.env.patterns.get_or_try(pattern.into(), || {
        Regex::new(&translate(pattern)).map(Arc::new).map_err(|error| {
            let reason = error.to_string();
            let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
            call.invalid(at, format_args!("this is not a regular expression: {reason}"))
        })
    })
}

/// In Go, `\d`, `\s`, `\w` and `\b` know only ASCII, `\Q…\E` quotes, a stray `{` is literal, and
/// classes neither nest nor combine.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(c) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (written, length): (String, usize) = match *rest.as_bytes() {
            [b'\\', b'Q', ..] => (regex::escape(rest[2..].split("\\E").next().unwrap_or_default()), through("\\E")),
            [b'\\', b'p' | b'P' | b'x', b'{', ..] => (rest[..through("}")].into(), through("}")),
            [b'\\', class, ..] if class.is_ascii() => (escape(class), 2),
            [b'[', b':', ..] if in_class && rest.contains(":]") => (rest[..through(":]")].into(), through(":]")),
            [b'-', b'-', ..] if in_class => ("-\\-".into(), 2),
            [b'[' | b'&' | b'~', ..] if in_class => (format!("\\{c}"), 1),
            [b'[', ..] => {
                in_class = true;
                let opener = ["[^]", "[]", "[^", "["].into_iter().find(|it| rest.starts_with(it)).unwrap_or("[");
                (opener.replace(']', "\\]"), opener.len())
            }
            [b'{', ..] if !in_class && !is_repetition(&rest[..through("}")]) => ("\\{".into(), 1),
            _ => {
                in_class &= c != ']';
                (c.into(), c.len_utf8())
            }
        };
        out.push_str(&written);
        rest = &rest[length..];
    }
    out
}

fn escape(class: u8) -> String {
    let negation = if class.is_ascii_uppercase() { "^" } else { "" };
    match class.to_ascii_lowercase() {
        b'd' => format!("[{negation}0-9]"),
        b's' => format!("[{negation}\\t\\n\\f\\r ]"),
        b'w' => format!("[{negation}0-9A-Za-z_]"),
        b'b' => format!("(?-u:\\{})", char::from(class)),
        b'<' | b'>' => char::from(class).into(),
        _ => format!("\\{}", char::from(class)),
    }
}

fn is_repetition(braces: &str) -> bool {
    let Some(inside) = braces[1..].strip_suffix('}') else { return false };
    let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
    !least.is_empty() && least.bytes().chain(most.bytes()).all(|b| b.is_ascii_digit())
}

/// The whole match if there are no groups, else a tuple of them or an object of the named ones.
fn matched(pattern: &Regex, captures: Option<&Captures>) -> Value {
    let group = |at: usize| {
        captures.and_then(|all| all.get(at)).map_or(Value::null_of(Type::String), |group| Value::text(group.as_str()))
    };
    let named: Vec<_> = pattern.capture_names().enumerate().filter_map(|(at, name)| Some((name?, group(at)))).collect();
    match pattern.captures_len() {
        1 => group(0),
        count if named.is_empty() => Value::tuple((1..count).map(group)),
        _ => Value::object(named),
    }
}

fn capturing(call: &Call) -> Result<Arc<Regex>, Stop> {
    let pattern = compile(call, 0, call.text(0))?;
    let named = pattern.capture_names().flatten().count();
    if named > 0 && named + 1 < pattern.captures_len() {
        return Err(call.invalid(0, "it can't mix named and unnamed groups; write (?:…) for one that captures nothing"));
    }
    Ok(pattern)
}

fn regex(call: &Call) -> Outcome {
    let pattern = capturing(call)?;
    let groups = pattern.captures(call.text(1)).ok_or_else(|| call.invalid(1, "the pattern matches no part of it"))?;
    room_for(captured(&groups))?;
    Ok(matched(&pattern, Some(&groups)))
}

/// Groups inside one another each copy the text.
fn captured(captures: &Captures) -> usize {
    captures.iter().flatten().map(|group| group.len()).sum()
}

fn regexall(call: &Call) -> Outcome {
    let pattern = capturing(call)?;
    let mut matches = Vec::new();
    for captures in pattern.captures_iter(call.text(1)) {
        room_for(captured(&captures))?;
        matches.push(matched(&pattern, Some(&captures)));
        check_elements(matches.len())?;
    }
    Ok(Value::list(matched(&pattern, None).ty(), matches))
}

fn replace(call: &Call) -> Outcome {
    let (whole, search, replacement) = (call.text(0), call.text(1), call.text(2));
    let Some(pattern) = search.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) else {
        check_string(whole.matches(search).count().saturating_mul(replacement.len()))?;
        return text(whole.replace(search, replacement));
    };
    let (mut out, mut copied) = (String::new(), 0);
    for captures in compile(call, 1, pattern)?.captures_iter(whole) {
        let found = captures.get_match();
        check_string(out.len() + found.len().saturating_mul(replacement.matches('$').count()))?;
        out.push_str(&whole[copied..found.start()]);
        captures.expand(replacement, &mut out);
        copied = found.end();
    }
    text(out + &whole[copied..])
}
