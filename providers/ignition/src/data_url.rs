//! `data:` URLs, which carry a file's contents inside a config.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Percent-encodes, which stays legible in a plan, unless base64 is shorter.
pub fn encode(bytes: &[u8]) -> String {
    let plain = format!("data:,{}", percent_encode(bytes, ESCAPED));
    let packed = format!("data:;base64,{}", STANDARD.encode(bytes));
    if plain.len() <= packed.len() { plain } else { packed }
}

pub fn decode(url: &str) -> Option<Vec<u8>> {
    let (header, data) = url.strip_prefix("data:")?.split_once(',')?;
    if header.ends_with(";base64") {
        return STANDARD.decode(data).ok();
    }
    let allowed = |c: char| c.is_ascii_graphic() && !"<>#\"{}|\\^[]`".contains(c);
    (data.chars().all(allowed) && has_valid_escapes(data)).then(|| percent_decode_str(data).collect())
}

/// Whether two hex digits follow each `%`.
pub fn has_valid_escapes(text: &str) -> bool {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    text.split('%').skip(1).all(is_escape)
}
