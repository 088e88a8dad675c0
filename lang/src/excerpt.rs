//! Source text for an error to quote, without the secrets that are written in it.
//!
//! It goes by the look of the text, because the error may be that the file doesn't parse.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::private_keys::PEM_KEY;
use crate::text::pattern;

/// How far before an excerpt a secret that reaches into it may start.
const LOOK_AROUND: usize = 16 << 10;

/// What comes before an expression whose literals are secret.
static SECRET_START: LazyLock<Regex> = LazyLock::new(|| {
    let names = "password|passphrase|secret|token|secret_key|private_key|client_key|key_pem|sensitive_content|conn_str|api_server_files";
    pattern(&format!(r#"(?-u)\bsensitive\s*\(|\b(?:\w+_)?(?:{names})"?[ \t]*[=:]"#))
});
static AGE_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)AGE-SECRET-KEY-([\w-]+)"));
/// A quoted `user:password@host`, however badly it is written. An image's digest has an `@` too.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:\w+://)?[^"\s:/@]+:([^"\n]*)@(sha256:)?"#));
static CONTENT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)\bcontent(?:_base64)?"?[ \t]*[=:]"#));
static PRIVATE_MODE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)\bmode"?\s*[=:]\s*"?[0-7]{2,3}[0-3]\b"#));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[ \t]*variable[ \t][^{\n]*\{"#));
static IS_SENSITIVE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bsensitive\s*=\s*true"));
static DEFAULT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bdefault\s*="));
static HEREDOC: LazyLock<Regex> = LazyLock::new(|| pattern(r"^<<-?([\w-]+)\r?\n"));

/// The text of `wanted`, with a star for each secret byte, so that places in it stay where they are.
pub(crate) fn excerpt(text: &str, wanted: Range<usize>) -> String {
    let from = text.floor_char_boundary(wanted.start.saturating_sub(LOOK_AROUND));
    let text = &text[from..text.floor_char_boundary(wanted.end + LOOK_AROUND)];
    let mut secret: Vec<_> =
        PEM_KEY.captures_iter(text).filter_map(|key| Some(key.get(1).or(key.get(2))?.range())).collect();
    secret.extend(AGE_KEY.captures_iter(text).filter_map(|key| Some(key.get(1)?.range())));
    let mut done = 0;
    for start in SECRET_START.find_iter(text).filter(|start| start.start() < wanted.end - from) {
        if start.end() > done {
            done = literals(text, start.end(), start.as_str().ends_with('('), &mut secret);
        }
    }
    for login in LOGIN.captures_iter(text).filter(|login| login.get(2).is_none()) {
        if let Some(password) = login.get(1).filter(|it| !it.as_str().starts_with("//")) {
            quoted(&text.as_bytes()[..password.end()], password.start(), &mut secret);
        }
    }
    for content in CONTENT.find_iter(text).filter(|content| content.start() < wanted.end - from) {
        let opened = text[..content.start()].rfind('{').unwrap_or(0);
        if PRIVATE_MODE.is_match(&text[opened..literals(text, content.end(), true, &mut Vec::new())]) {
            literals(text, content.end(), false, &mut secret);
        }
    }
    for header in VARIABLE.find_iter(text) {
        let body = &text[..literals(text, header.end(), true, &mut Vec::new())];
        if IS_SENSITIVE.is_match_at(body, header.end())
            && let Some(default) = DEFAULT.find_at(body, header.end())
        {
            literals(text, default.end(), false, &mut secret);
        }
    }
    let mut bytes = text.as_bytes().to_vec();
    for place in secret {
        bytes[place].iter_mut().filter(|byte| !b"\r\n".contains(byte)).for_each(|byte| *byte = b'*');
    }
    String::from_utf8_lossy(&bytes[wanted.start - from..wanted.end - from]).into_owned()
}

/// Adds the literal text of the expression that starts at `at`, and gives its end. Keys, indexes and the names of files
/// are left out. `bracketed` says that a bracket was just opened, so that only its partner ends it.
fn literals(text: &str, mut at: usize, bracketed: bool, found: &mut Vec<Range<usize>>) -> usize {
    let (bytes, mut depth) = (text.as_bytes(), 0);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth > 0 => depth -= 1,
            b')' | b']' | b'}' => break,
            b'\n' | b',' if depth == 0 && !bracketed => break,
            b'#' => at += text[at..].find('\n').unwrap_or(text.len() - at) - 1,
            b'"' => {
                let (before, mut parts) = (text[..at].trim_end(), Vec::new());
                at = quoted(bytes, at + 1, &mut parts);
                let after = text.get(at + 1..).unwrap_or_default().trim_start_matches([' ', '\t']);
                let is_key = depth > 0 && after.starts_with(['=', ':']) && !before.ends_with('?');
                let is_index = before.strip_suffix('[').is_some_and(|it| it.ends_with(char::is_alphanumeric));
                let is_file = ["file(", "filebase64(", "pathexpand("].iter().any(|call| before.ends_with(call));
                found.extend(parts.into_iter().filter(|_| !is_key && !is_index && !is_file));
                if bytes.get(at) != Some(&b'"') {
                    continue;
                }
            }
            b'<' => {
                if let Some(opener) = HEREDOC.captures(&text[at..]) {
                    let start = at + opener[0].len();
                    let lines = text[start..].split_inclusive('\n').take_while(|line| line.trim() != &opener[1]);
                    at = start + lines.map(str::len).sum::<usize>();
                    found.push(start..at);
                    continue;
                }
            }
            _ => {}
        }
        at += 1;
    }
    at.min(text.len())
}

/// Adds the parts of a quoted string around its interpolations, and gives the place of its closing quote or line break.
fn quoted(bytes: &[u8], mut at: usize, parts: &mut Vec<Range<usize>>) -> usize {
    let mut start = at;
    loop {
        match bytes[at..] {
            [] | [b'"' | b'\n', ..] => break,
            [b'\\', b'"' | b'\\', ..] | [b'$', b'$', ..] => at += 2,
            [b'$', b'{', ..] => {
                let Some(end) = bytes[at..].iter().take_while(|byte| **byte != b'\n').position(|byte| *byte == b'}')
                else {
                    at += 2;
                    continue;
                };
                parts.push(start..at);
                (at, start) = (at + end + 1, at + end + 1);
            }
            _ => at += 1,
        }
    }
    parts.push(start..at);
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_literals_are_blanked_and_the_rest_stays() {
        for (text, shown) in [
            (r#"a = [sensitive("é\"x${var.b}y"), "z"]"#, r#"a = [sensitive("*****${var.b}*"), "z"]"#),
            ("a = sensitive(\n{ \"k\" = \"v\" })\nb = \"c\"", "a = sensitive(\n{ \"k\" = \"*\" })\nb = \"c\""),
            ("a = sensitive(\"open\n)\nb = \"c\"", "a = sensitive(\"****\n)\nb = \"c\""),
            ("t = { secret = \"abc\", name = \"n\" }", "t = { secret = \"***\", name = \"n\" }"),
            ("{\"password\": \"abc\", \"user\": \"u\"}", "{\"password\": \"***\", \"user\": \"u\"}"),
            ("token = <<-E\n ab\n E\nb = \"c\"", "token = <<-E\n***\n E\nb = \"c\""),
            ("private_key = file(\"id\")\nkey_pem = a[\"b\"]", "private_key = file(\"id\")\nkey_pem = a[\"b\"]"),
            ("a = [\"AGE-SECRET-KEY-1QZ\", \"age1qz\"]", "a = [\"AGE-SECRET-KEY-***\", \"age1qz\"]"),
            (r#"a = ["me:a@b@p:1", "ftp://me:a/ #${b}@p"]"#, r#"a = ["me:***@p:1", "ftp://me:****${b}@p"]"#),
            (r#"a = ["i:1@sha256:0", "http://p/a@b"]"#, r#"a = ["i:1@sha256:0", "http://p/a@b"]"#),
            (
                r#"[{ content = "a", mode = "0640" }, { content = "b" }, { mode = "600", content_base64 = "c" }]"#,
                r#"[{ content = "*", mode = "0640" }, { content = "b" }, { mode = "600", content_base64 = "*" }]"#,
            ),
            ("a = nonsensitive(\"b\")", "a = nonsensitive(\"b\")"),
            (
                "variable \"a\" {\ndefault = \"x\"\nsensitive = true\n}\nvariable \"b\" { default = \"y\" }",
                "variable \"a\" {\ndefault = \"*\"\nsensitive = true\n}\nvariable \"b\" { default = \"y\" }",
            ),
            (
                "-----BEGIN PRIVATE KEY-----\nAb+/\n-----END PRIVATE KEY-----",
                "-----BEGIN PRIVATE KEY-----\n****\n-----END PRIVATE KEY-----",
            ),
        ] {
            assert_eq!(excerpt(text, 0..text.len()), shown);
        }
    }

    #[test]
    fn any_text_keeps_its_length() {
        let pieces: Vec<_> = "sensitive(|token=|\"|\\|${|$|}|[|)|\n|é|<<E\n|E|#|variable x {|a:|@|content=|mode=600"
            .split('|')
            .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12)).map(|_| *random.choice(&pieces).unwrap()).collect();
            assert_eq!(excerpt(&text, 0..text.len()).len(), text.len(), "{text}");
        }
    }
}
