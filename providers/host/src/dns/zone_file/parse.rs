//! Finds the records in a master file (RFC 1035, section 5), and the bytes that each one occupies.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use hickory_proto::serialize::txt::parse_ttl;
use kprov_kit::dns::data::{self, SetKey};

pub struct Entry {
    pub key: SetKey,
    /// Canonical for the types that kprov manages.
    pub value: String,
    pub ttl: u32,
    /// Its whole lines.
    pub lines: Range<usize>,
    /// From the start of its first line to its type.
    pub head: Range<usize>,
    pub fields: Vec<Range<usize>>,
    /// Whether its name comes from the record before it.
    pub inherits_name: bool,
    /// Whether its TTL does.
    pub inherits_ttl: bool,
}

pub fn entries(text: &[u8], origin: &str) -> Result<Vec<Entry>> {
    let mut reader = Reader { text, origin: origin.into(), default_ttl: None, entries: Vec::new() };
    // The file is edited as bytes, so a byte order mark is only stepped over.
    let mut start = text.get(..3).filter(|head| kprov_lang::decode(head).text.is_empty()).map_or(0, <[u8]>::len);
    while start < text.len() {
        let read = tokens(text, start).and_then(|(tokens, end)| reader.line(&tokens, start..end).map(|()| end));
        start = read.with_context(|| format!("line {}", text[..start].split(|b| *b == b'\n').count()))?;
    }
    Ok(reader.entries)
}

/// The words of the logical line at `at`, and where it ends.
fn tokens(text: &[u8], mut at: usize) -> Result<(Vec<Range<usize>>, usize)> {
    let (mut tokens, mut depth) = (Vec::new(), 0_usize);
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'\n' if depth == 0 => break,
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b';' => at += text[at..].iter().take_while(|b| **b != b'\n').count(),
            b'(' => depth += 1,
            b')' => depth = depth.checked_sub(1).context("a `)` closes nothing")?,
            _ => {
                let quoted = byte == b'"';
                let ends: &[u8] = if quoted { b"\"\n" } else { b" \t\r\n;()\"" };
                at = start + usize::from(quoted);
                while let Some(byte) = text.get(at).filter(|byte| !ends.contains(byte)) {
                    at = text.len().min(at + if *byte == b'\\' { 2 } else { 1 });
                }
                ensure!(!quoted || text.get(at) == Some(&b'"'), "a quote is not closed");
                at += usize::from(quoted);
                tokens.push(start..at);
            }
        }
    }
    ensure!(depth == 0, "a `(` is not closed");
    Ok((tokens, at))
}

struct Reader<'a> {
    text: &'a [u8],
    origin: String,
    default_ttl: Option<u32>,
    entries: Vec<Entry>,
}

impl Reader<'_> {
    fn line(&mut self, tokens: &[Range<usize>], lines: Range<usize>) -> Result<()> {
        let words: Vec<_> = tokens.iter().map(|token| String::from_utf8_lossy(&self.text[token.clone()])).collect();
        let Some(first) = words.first() else { return Ok(()) };
        let inherits_name = tokens[0].start > lines.start;
        if first.starts_with('$') {
            match (first.to_ascii_uppercase().as_str(), words.get(1)) {
                ("$ORIGIN", Some(name)) => self.origin = self.absolute(name),
                ("$TTL", Some(ttl)) => self.default_ttl = Some(parse_ttl(ttl).ok().context("`$TTL` is not a time")?),
                _ => {}
            }
            return Ok(());
        }

        let before = self.entries.last();
        let name = match before {
            _ if !inherits_name => self.absolute(first),
            Some(before) => before.key.name.clone(),
            None => self.origin.clone(),
        };
        let (mut at, mut ttl) = (usize::from(!inherits_name), None);
        let kind = loop {
            let word = words.get(at).context("the record has no type")?.to_ascii_uppercase();
            if word.starts_with(|c: char| c.is_ascii_digit()) {
                ttl = Some(parse_ttl(&word).ok().context("expected a TTL or a type")?);
            } else if word != "IN" {
                break word;
            }
            at += 1;
        };
        let (fields, words) = (&tokens[at + 1..], &words[at + 1..]);
        let value = match (kind.as_str(), words) {
            ("TXT", _) => {
                let bytes: Vec<_> = fields.iter().flat_map(|field| unescape(&self.text[field.clone()])).collect();
                String::from_utf8_lossy(&bytes).into_owned()
            }
            ("CNAME" | "PTR", [target]) => self.absolute(target),
            ("SRV", [priority, weight, port, target]) => {
                format!("{priority} {weight} {port} {}", self.absolute(target))
            }
            _ => words.join(" "),
        };
        let value = data::value(&kind, &value).unwrap_or(value);

        if kind == "SOA" && ttl.is_none() && self.default_ttl.is_none() && before.is_none() {
            self.default_ttl = words.get(6).and_then(|minimum| parse_ttl(minimum).ok());
        }
        let ttl = ttl.or(self.default_ttl);
        self.entries.push(Entry {
            key: SetKey { name, kind },
            value,
            ttl: ttl.or(before.map(|before| before.ttl)).unwrap_or_default(),
            head: lines.start..tokens[at].start,
            lines,
            fields: fields.to_vec(),
            inherits_name,
            inherits_ttl: ttl.is_none(),
        });
        Ok(())
    }

    fn absolute(&self, name: &str) -> String {
        match name.to_ascii_lowercase() {
            name if name == "@" => self.origin.clone(),
            name if name.ends_with('.') => name,
            name => format!("{name}.{}", self.origin.trim_start_matches('.')),
        }
    }
}

fn unescape(token: &[u8]) -> Vec<u8> {
    let mut rest = if token.starts_with(b"\"") { &token[1..token.len() - 1] } else { token };
    let mut bytes = Vec::new();
    loop {
        let decimal = || std::str::from_utf8(rest.get(1..4).filter(|n| n[0].is_ascii_digit())?).ok()?.parse().ok();
        let (byte, length) = match rest {
            [] => return bytes,
            [b'\\', next, ..] => decimal().map_or((*next, 2), |byte| (byte, 4)),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
