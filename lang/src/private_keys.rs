//! Recognising private keys in text, whether or not anyone has called them secret.

use std::borrow::Cow;
use std::io::Read as _;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::GzDecoder;
use regex::bytes::Regex;

use crate::SENSITIVE;

/// PEM, also in a `data:` URL or a query, OpenPGP, PuTTY and age.
const MARKERS: [&str; 6] = [
    "PRIVATE KEY-----",
    "PRIVATE%20KEY-----",
    "PRIVATE+KEY-----",
    "PRIVATE KEY BLOCK-----",
    "PuTTY-User-Key-File-",
    "AGE-SECRET-KEY-1",
];
/// How gzip starts in Base64.
const GZIP: &str = "H4sI";
/// How many encodings are undone. A compressed file in a compressed config takes four.
const MAX_LAYERS: usize = 6;
const MAX_INFLATED_BYTES: u64 = 16 << 20;

static MARKER: LazyLock<Regex> = LazyLock::new(|| any_of(MARKERS.map(String::from).into()));
static BASE64: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{36,}").expect("it is valid"));

/// What text that is worth decoding holds. Most text, certificates included, has none of it.
static CLUE: LazyLock<Regex> = LazyLock::new(|| {
    let encoded = |texts: &[String]| texts.iter().flat_map(|text| in_base64(text)).collect::<Vec<_>>();
    let plain: Vec<_> = MARKERS.into_iter().chain([GZIP]).map(String::from).collect();
    let once = encoded(&plain);
    any_of([plain, encoded(&once), once].concat())
});

/// A key in PEM, to its last line or as far as it goes. In quoted text its line breaks are escaped.
pub(crate) static PEM_KEY: LazyLock<regex::Regex> = LazyLock::new(|| {
    let pattern = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:([-\w+/=\\\s:,]*?)-----END [A-Z ]*-----|((?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,})+))";
    regex::Regex::new(&format!("(?-u){pattern}")).expect("it is valid")
});

fn any_of(texts: Vec<String>) -> Regex {
    Regex::new(&texts.iter().map(|text| regex::escape(text)).collect::<Vec<_>>().join("|")).expect("it is escaped")
}

/// The characters that the text alone decides, at each of the three places where it can start.
fn in_base64(text: &str) -> [String; 3] {
    [0, 1, 2].map(|before: usize| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], text.as_bytes()].concat());
        encoded[(before * 4).div_ceil(3)..(before + text.len()) * 4 / 3].to_owned()
    })
}

/// Whether the text holds a private key, plainly or under Base64 and gzip.
pub fn holds_private_key(text: &str) -> bool {
    CLUE.is_match(text.as_bytes()) && search(text.as_bytes(), MAX_LAYERS)
}

fn search(bytes: &[u8], layers: usize) -> bool {
    let Some(layers) = layers.checked_sub(1) else { return false };
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut inflated = Vec::new();
        // What comes before any damage is still searched.
        let _ = GzDecoder::new(bytes).take(MAX_INFLATED_BYTES).read_to_end(&mut inflated);
        return search(&inflated, layers);
    }
    let mut decoded = BASE64.find_iter(bytes).filter_map(|run| STANDARD_NO_PAD.decode(run.as_bytes()).ok());
    MARKER.is_match(bytes) || decoded.any(|inner| search(&inner, layers))
}

/// A message without the PEM keys that it quotes.
pub fn without_private_keys(text: String) -> String {
    match text.contains("PRIVATE KEY").then(|| PEM_KEY.replace_all(&text, SENSITIVE)) {
        Some(Cow::Owned(hidden)) => hidden,
        _ => text,
    }
}

/// Whether this is the first line of a key in PEM.
pub(crate) fn opens_key(line: &str) -> bool {
    line.trim_end().ends_with(MARKERS[0]) && !line.contains("-----END ")
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn pem(label: &str) -> String {
        format!("-----BEGIN {label}-----\n{0}\n{0}\nAb==\n-----END {label}-----\n", "Ab+/".repeat(16))
    }

    #[test]
    fn a_key_is_found_under_any_encodings_and_a_certificate_is_not() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let label = random.choice(["EC PRIVATE KEY", "OPENSSH PRIVATE KEY", "CERTIFICATE", "PUBLIC KEY"]).unwrap();
            let mut text = pem(label);
            for _ in 0..random.usize(..3) {
                let mut bytes = format!("{}: {text}", "k".repeat(random.usize(..4))).into_bytes();
                if random.bool() {
                    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                    gzip.write_all(&bytes).unwrap();
                    bytes = gzip.finish().unwrap();
                }
                text = STANDARD.encode(bytes);
            }
            assert_eq!(holds_private_key(&text), label.contains("PRIVATE"), "{text}");
        }
    }

    #[test]
    fn messages_lose_their_keys() {
        let key = pem("RSA PRIVATE KEY");
        for (text, left) in [
            (format!("a {key}z"), "a *\nz"),
            (format!("a {key:?} z"), "a \"*\\n\" z"),
            (format!("a {:?} is no number", &key[..120]), "a \"*\" is no number"),
            ("its PRIVATE KEY block is damaged".into(), "its PRIVATE KEY block is damaged"),
        ] {
            assert_eq!(without_private_keys(text).replace(SENSITIVE, "*"), left);
        }
    }
}
