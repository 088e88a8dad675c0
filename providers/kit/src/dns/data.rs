//! Names and values in their one canonical form, in which equal text means an equal record.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context as _, Result, bail, ensure};
use itertools::Itertools as _;

pub const TYPES: &[&str] = &["A", "AAAA", "CNAME", "PTR", "SRV", "TXT"];

const LONGEST_TEXT: usize = 16_000;

/// A record set: a canonical name and a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{} {kind}", name.trim_end_matches('.'))]
pub struct SetKey {
    pub name: String,
    pub kind: String,
}

/// How names are compared: in lower case and without a final dot.
pub fn fold(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// A whole name, in lower case and with a final dot.
pub fn name(text: &str) -> Result<String> {
    let bare = text.strip_suffix('.').unwrap_or(text);
    ensure!(bare.len() <= 253, "a DNS name has at most 253 characters");
    for (at, label) in bare.split('.').enumerate() {
        ensure!((1..=63).contains(&label.len()), "each part of a DNS name has 1 to 63 characters");
        ensure!(
            (at == 0 && label == "*") || label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_/".contains(&b)),
            "a DNS name is made of ASCII letters, digits, `-` and `_`; write other letters in punycode"
        );
    }
    Ok(format!("{}.", bare.to_ascii_lowercase()))
}

/// A record's whole name. One with no final dot that doesn't end with the zone's is relative to it.
pub fn name_in(text: &str, zone: &str) -> Result<String> {
    let zone = name(zone)?;
    if matches!(text, "" | "@") {
        return Ok(zone);
    }
    let whole = name(text)?;
    if whole == zone || whole.ends_with(&format!(".{zone}")) {
        return Ok(whole);
    }
    ensure!(!text.ends_with('.'), "it is outside the zone {zone}");
    name(&(whole + &zone))
}

/// A value of the given type. Targets are always whole names, and TXT is its text without quotes.
pub fn value(kind: &str, text: &str) -> Result<String> {
    let trimmed = text.trim();
    Ok(match kind {
        "A" => trimmed.parse::<Ipv4Addr>().ok().context("expected an IPv4 address")?.to_string(),
        "AAAA" => trimmed.parse::<Ipv6Addr>().ok().context("expected an IPv6 address")?.to_string(),
        "CNAME" | "PTR" => name(trimmed)?,
        "SRV" => {
            let ([priority, weight, port], target) = srv(trimmed)?;
            format!("{priority} {weight} {port} {}", if target == "." { ".".into() } else { name(target)? })
        }
        "TXT" if text.len() <= LONGEST_TEXT => text.into(),
        "TXT" => bail!("the text is longer than {LONGEST_TEXT} bytes"),
        _ => bail!("the type must be one of {}", TYPES.join(", ")),
    })
}

/// The priority, weight and port of an SRV value, and its target.
pub fn srv(text: &str) -> Result<([u16; 3], &str)> {
    let parse = || {
        let (priority, weight, port, target) = text.split_whitespace().collect_tuple()?;
        Some(([priority.parse().ok()?, weight.parse().ok()?, port.parse().ok()?], target))
    };
    parse().context("expected `PRIORITY WEIGHT PORT TARGET`, with numbers up to 65535")
}

/// A TXT value as the strings that a record holds.
pub fn strings(text: &str) -> Vec<&[u8]> {
    if text.is_empty() { vec![&[]] } else { text.as_bytes().chunks(255).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_share_one_form() {
        for text in ["CP1", "cp1.k.test", "Cp1.K.Test."] {
            assert_eq!(name_in(text, "K.test").unwrap(), "cp1.k.test.");
        }
        assert_eq!(name_in("@", "k.test.").unwrap(), "k.test.");
        assert_eq!(name_in("ak.test", "k.test").unwrap(), "ak.test.k.test.");
        assert_eq!(value("SRV", " 0  010 2380 CP1.k.test").unwrap(), "0 10 2380 cp1.k.test.");
        assert_eq!(value("AAAA", "FD00:0::1").unwrap(), "fd00::1");
    }

    #[test]
    fn bad_names_and_values_are_refused() {
        for text in ["a.other.test.", "a..b", "a b", "a\nb", "é", "a.*", &"a".repeat(64)] {
            assert!(name_in(text, "k.test").is_err(), "{text}");
        }
        for (kind, text) in [("A", "fd00::1"), ("SRV", "0 0 70000 a"), ("SRV", "0 0 a"), ("CNAME", "")] {
            assert!(value(kind, text).is_err(), "{text}");
        }
    }
}
