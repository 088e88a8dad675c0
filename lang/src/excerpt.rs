//! Source text for an error to quote, without the secrets that are written in it.
//!
//! It goes by the look of the text, because the error may be that the file doesn't parse.

use std::mem::take;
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
    pattern(&format!(r#"(?-u)\b(?:sensitive|urlencode)\s*\(|\b(?:\w+_)?(?:{names})"?[ \t]*[=:]"#))
});
static AGE_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)AGE-SECRET-KEY-([\w-]+)"));
/// What comes before a proxy's URL. An `@` in it is a login, however badly the rest is written.
static PROXY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)\b(?:\w+_)?(?:https?|proxy)(?:"[ \t]*:|"?[ \t]*=)"#));
/// A brace, the start of a file's content, or its mode, which may be one that lets everyone read.
static FILE_PART: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?-u)[{}]|\bcontent(?:_base64)?"?[ \t]*[=:]|\bmode"?[ \t]*[=:][ \t]*(?<public>"?[0-7]{2,3}[4-7]\b)?"#)
});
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
    logins(text, &mut secret);
    private_contents(text, &mut secret);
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

fn logins(text: &str, found: &mut Vec<Range<usize>>) {
    let mut at = 0;
    while let Some(start) = PROXY.find_at(text, at) {
        let mut parts = Vec::new();
        at = literals(text, start.end(), false, &mut parts);
        if text[start.end()..at].contains('@') {
            found.extend(parts);
        }
    }
}

/// Adds the `content` of each object whose `mode` is not known to let everyone read.
fn private_contents(text: &str, found: &mut Vec<Range<usize>>) {
    let (mut at, mut outer) = (0, Vec::new());
    let (mut is_private, mut content) = (false, Vec::new());
    while let Some(part) = FILE_PART.captures_at(text, at) {
        at = part.get_match().end();
        match part[0].as_bytes()[0] {
            b'{' => outer.push((take(&mut is_private), take(&mut content))),
            b'}' => (is_private, content) = outer.pop().unwrap_or_default(),
            b'm' => is_private |= part.name("public").is_none(),
            _ => at = literals(text, at, false, &mut content),
        }
        if is_private {
            found.append(&mut content);
        }
    }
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

/// Adds the parts of a quoted string around its interpolations, and the strings inside those. Gives the place of its
/// closing quote or line break.
fn quoted(bytes: &[u8], mut at: usize, parts: &mut Vec<Range<usize>>) -> usize {
    #[derive(Clone, Copy)]
    enum Within {
        Text,
        Interpolation,
        InnerString,
    }
    let (mut start, mut within) = (at, Within::Text);
    loop {
        match (within, &bytes[at..]) {
            (_, [] | [b'\n', ..]) | (Within::Text, [b'"', ..]) => break,
            (_, [b'\\', b'"' | b'\\', ..] | [b'$', b'$', ..]) => at += 1,
            (Within::Interpolation, [b'"', ..]) => (start, within) = (at + 1, Within::InnerString),
            (Within::Interpolation, [b'}', ..]) => (start, within) = (at + 1, Within::Text),
            (Within::Text, [b'$', b'{', ..]) | (Within::InnerString, [b'"', ..]) => {
                parts.push(start..at);
                (start, within) = (at, Within::Interpolation);
            }
            _ => {}
        }
        at += 1;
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
            (r#"password = "a${f("b}", c)}d", e = "f""#, r#"password = "*${f("**", c)}*", e = "f""#),
            (r#"password = "a${b"#, r#"password = "****"#),
            (r#"{ http = "a@b:c/d@p", https = "p:1" }"#, r#"{ http = "*********", https = "p:1" }"#),
            (r#"a = "http://me:${urlencode("b/c")}@p""#, r#"a = "http://me:${urlencode("***")}@p""#),
            (r#"a = ["oidc:me@b", "http://p:1/a@b"]"#, r#"a = ["oidc:me@b", "http://p:1/a@b"]"#),
            (r#"{ mode = m, owner = "${u}", content = "}" }"#, r#"{ mode = m, owner = "${u}", content = "*" }"#),
            (r#"{ content = "a", mode = "0644" }"#, r#"{ content = "a", mode = "0644" }"#),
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
        let pieces: Vec<_> =
            "sensitive(|token=|\"|\\|${|$|}|[|)|\n|é|<<E\n|E|#|variable x {|http=|@|content=|mode=600|{"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12)).map(|_| *random.choice(&pieces).unwrap()).collect();
            assert_eq!(excerpt(&text, 0..text.len()).len(), text.len(), "{text}");
        }
    }
}
