//! PEM text, read as people save it.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

pub struct Block<'a> {
    pub label: &'a str,
    body: &'a str,
    /// The line that it begins on.
    pub line: usize,
}

impl Block<'_> {
    pub fn der(&self) -> Result<Vec<u8>> {
        let Block { label, body, line } = self;
        let is_encrypted = label.starts_with("ENCRYPTED") || body.contains("ENCRYPTED");
        ensure!(!is_encrypted, "it is encrypted; decrypt it with `openssl pkey`");
        // The decoder's own message would quote part of a key.
        let der = STANDARD.decode(body.split_whitespace().collect::<String>());
        der.map_err(|_| anyhow!("the block at line {line} is not valid base64; copy it again, with its line breaks"))
    }
}

/// Text around blocks, indentation and CRLF are allowed.
pub fn blocks(text: &str) -> Result<Vec<Block<'_>>> {
    let (mut found, mut rest, mut line) = (Vec::new(), text, 1);
    while let Some((before, start)) = rest.split_once("-----BEGIN ") {
        line += before.matches('\n').count();
        let parts = start.split_once("-----").and_then(|(label, start)| Some((label, start.split_once("-----END ")?)));
        let whole = parts.filter(|(label, (body, _))| !label.contains('\n') && !body.contains("-----BEGIN "));
        let (label, (body, after)) = whole.with_context(|| format!("the block at line {line} has no END line"))?;
        found.push(Block { label, body, line });
        line += body.matches('\n').count();
        rest = after;
    }
    if found.is_empty() {
        let remedy =
            if text.trim().starts_with("LS0t") { "use `base64decode`" } else { "give the text, as in `file(PATH)`" };
        bail!("it is not PEM text, since there is no BEGIN line; {remedy}");
    }
    Ok(found)
}

/// The blocks whose labels end with `kind`, of which there must be some.
pub fn all<'a>(text: &'a str, kind: &str) -> Result<Vec<Block<'a>>> {
    let (wanted, others): (Vec<_>, Vec<_>) = blocks(text)?.into_iter().partition(|block| block.label.ends_with(kind));
    match others.first() {
        Some(other) if wanted.is_empty() => bail!("it has no {kind} block, and its first is {:?}", other.label),
        _ => Ok(wanted),
    }
}

/// The label and bytes of the first of [`all`].
pub fn first<'a>(text: &'a str, kind: &str) -> Result<(&'a str, Vec<u8>)> {
    let block = all(text, kind)?.remove(0);
    Ok((block.label, block.der()?))
}

pub fn encode(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
