//! Taking secrets out of what hosts and pods have logged.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use kprov_contract::secrecy::secret_forms;
use kprov_kubernetes::kubernetes::documents;
use regex::bytes::{Regex, RegexBuilder};

use crate::prelude::*;

/// Secrets that state doesn't hold. Where there is a group, only that is hidden.
const SHAPES: [&str; 9] = [
    // A private key, and one whose end or start the log has lost.
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)-----END [A-Z ]*PRIVATE KEY-----",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*(?:\n.*[A-Za-z0-9+/=]{16,}\r?$)*",
    r"(?:^.*[A-Za-z0-9+/=]{16,}\r?\n)+(?:.*\n)?.*-----END [A-Z ]*PRIVATE KEY-----",
    // PEM in Base64, as kubeconfigs and Secrets hold it.
    r"LS0tLS1CRUdJTi[A-Za-z0-9+/=]+",
    // A JSON Web Token, and a bootstrap token.
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"(?:^|[^\w./-])([a-z0-9]{6}\.[a-z0-9]{16})\b",
    r"(?i)\b(?:bearer|authorization\W{1,6}basic) +([\w.~+/=-]{8,})",
    r#"(?i)(?:token|password|passwd|passphrase|secret|(?:api|access|secret)[_-]?key)\\?["']?[ \t]*[=:][ \t]*(\\?"[^"\n]*|'[^'\n]*|[^\s"',;&]+)"#,
    r"://[^\s/:@]*:([^\s/@]+)@",
];

pub struct Secrets {
    known: AhoCorasick,
    /// The values of add-ons' Secrets, which are often plain words.
    of_addons: AhoCorasick,
    shapes: Vec<Regex>,
}

impl Secrets {
    pub fn of(state: &State) -> Result<Secrets> {
        let objects = state.objects.iter().map(|(key, object)| (&key.address, &object.attributes));
        let intents = state.intents.iter().map(|(address, intent)| (address, &intent.object.attributes));
        let mut forms: BTreeSet<_> = state.outputs.values().flat_map(secret_forms).collect();
        let mut of_addons = BTreeSet::new();
        for (address, object) in objects.chain(intents) {
            let set = (*address.kind == *Manifests::TYPE_NAME).then(|| Partial::<Manifests>::of(object));
            // An add-on's objects may be named even where they come from secret YAML.
            forms.extend(secret_forms(&object.with(Manifests::OBJECTS.name, Value::null())));
            let yaml = set.map(|set| set.value(Manifests::YAML)).filter(|yaml| yaml.marks().sensitive);
            let parsed = yaml.and_then(|yaml| documents::parse(yaml.as_str()?).ok());
            of_addons.extend(parsed.iter().flat_map(|parsed| documents::secret_forms(parsed)));
        }
        Secrets::new(&forms, &of_addons)
    }

    fn new(known: &BTreeSet<String>, of_addons: &BTreeSet<String>) -> Result<Secrets> {
        let finder = |forms: &BTreeSet<String>| {
            // Keys are most of a large state's secrets. Their lines and their shapes are enough to know them by.
            let short = forms.iter().filter(|form| !form.starts_with("-----") || !form.contains("PRIVATE KEY-----"));
            let encoded = |form: &String| [form.clone(), STANDARD_NO_PAD.encode(form)];
            AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(short.flat_map(encoded))
        };
        let shapes = SHAPES.iter().map(|shape| RegexBuilder::new(shape).unicode(false).multi_line(true).build());
        Ok(Secrets { known: finder(known)?, of_addons: finder(of_addons)?, shapes: shapes.collect::<Result<_, _>>()? })
    }

    /// For what hosts and pods have said.
    pub fn hide(&self, text: &str) -> String {
        self.without(text, &[&self.known, &self.of_addons])
    }

    /// For text made of names in state. A blank there would show that a Secret holds the missing word.
    pub fn hide_name(&self, text: &str) -> String {
        self.without(text, &[&self.known])
    }

    fn without(&self, text: &str, finders: &[&AhoCorasick]) -> String {
        let shaped = self.shapes.iter().flat_map(|shape| shape.captures_iter(text.as_bytes()));
        let shaped = shaped.filter_map(|found| Some(found.get(1).or(found.get(0))?.range()));
        let known = finders.iter().flat_map(|finder| finder.find_overlapping_iter(text)).map(|found| found.range());
        let mut places: Vec<Range<usize>> = shaped.chain(known).collect();
        places.sort_by_key(|place| place.start);
        let (mut kept, mut done) = (Vec::new(), 0);
        for place in places {
            if place.start > done || kept.is_empty() {
                kept.extend([&text.as_bytes()[done..place.start], kprov_lang::SENSITIVE.as_bytes()].concat());
            }
            done = done.max(place.end);
        }
        kept.extend(&text.as_bytes()[done..]);
        String::from_utf8_lossy(&kept).into_owned()
    }

    pub fn hide_in_names<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| *text = self.hide_name(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hide(text: &str) -> String {
        Secrets::new(&["marmalade".into()].into(), &["malade-sandwich".into()].into())
            .unwrap()
            .hide(text)
            .replace(kprov_lang::SENSITIVE, "*")
    }

    #[test]
    fn known_secrets_go_in_every_form() {
        assert_eq!(hide("marmalade é marmalade-sandwich, bWFybWFsYWRl."), "* é *, *.");
    }

    #[test]
    fn other_secrets_go_by_their_shape() {
        let (begin, end, line) = ("-----BEGIN EC PRIVATE KEY-----", "-----END EC PRIVATE KEY-----", "Ab+/".repeat(16));
        for (text, left) in [
            (format!("a\n1 {begin}\n2 {line}\n3 Ab==\n4 {end}\nz"), "a\n1 *\nz"),
            (format!("a key=\"{begin}\\n{line}\\n{end}\"\nz"), "a key=\"*\nz"),
            (format!("a\n1 {begin}\n2 {line}\nz"), "a\n1 *\nz"),
            (format!("2 {line}\n3 Ab==\n4 {end}\nz"), "*\nz"),
            ("client-key-data: LS0tLS1CRUdJTiBFQyBQ== z".into(), "client-key-data: * z"),
            ("got eyJhbGciOiJF.eyJhdWQiOlsi.c2ln z".into(), "got * z"),
            ("join abc123.0123456789abcdef z".into(), "join * z"),
            ("Authorization: Bearer 0123456789 z".into(), "Authorization: Bearer * z"),
            ("--token=t0p {\"password\": \"two words\"} z".into(), "--token=* {\"password\": *\"} z"),
            ("https://me:hunter2@a.test/z".into(), "https://me:*@a.test/z"),
        ] {
            assert_eq!(hide(&text), left);
        }
    }

    #[test]
    fn ordinary_logs_are_left_alone() {
        let text = format!("container {} on https://cp1.k.test:2380 has no token yet", "0f".repeat(32));
        assert_eq!(hide(&text), text);
    }
}
