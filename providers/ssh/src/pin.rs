//! The keys that a server may show, read from whatever OpenSSH's tools print.

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use itertools::Itertools as _;
use kprov_kit::tls::openssh;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use ssh_key::Fingerprint;

use super::key::{HostKey, KINDS, tidy};

const EXAMPLE: &str = "give a public key such as \"ssh-ed25519 AAAA…\" from /etc/ssh/ssh_host_ed25519_key.pub, what \
                       `ssh-keyscan` prints, or a `SHA256:` fingerprint";

/// One or more keys, any of which identifies the server.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", _0.iter().map(|entry| &entry.fingerprint).format(" or "))]
pub struct Pin(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    /// The first field of a line of `known_hosts`.
    hosts: Option<String>,
    /// A fingerprint doesn't tell.
    kind: Option<String>,
    fingerprint: String,
}

impl Entry {
    fn of(key: &HostKey, hosts: Option<&str>) -> Entry {
        Entry { hosts: hosts.map(str::to_owned), kind: Some(key.kind()), fingerprint: key.fingerprint() }
    }
}

impl Pin {
    /// No error quotes the text, which may be a private key.
    pub fn parse(text: &str) -> Result<Pin> {
        let text = tidy(text);
        ensure!(!text.contains("PRIVATE KEY-----"), "this is a private key: {EXAMPLE}");
        let (mut entries, mut revoked) = (Vec::new(), Vec::new());
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            let unreadable = || format!("line {number} holds no host key: {EXAMPLE}");
            if line.starts_with("----") {
                let body = lines.by_ref().map(|(_, line)| line).take_while(|line| !line.starts_with("----"));
                entries.push(Entry::of(&exported(line, body).with_context(unreadable)?, None));
            } else if let Some(rest) = line.strip_prefix("@revoked") {
                revoked.push(entry(rest).with_context(unreadable)?.fingerprint);
            } else if !(line.is_empty() || line.starts_with(['#', ';']) || line.starts_with("@cert-authority")) {
                entries.push(entry(line).with_context(unreadable)?);
            }
        }
        entries.retain(|entry| {
            !revoked.contains(&entry.fingerprint) && entry.kind.as_deref().is_none_or(|kind| KINDS.contains(&kind))
        });
        ensure!(
            !entries.is_empty(),
            "there is no Ed25519, ECDSA or RSA host key in it, and certificates, their authorities and revoked keys \
             don't count: {EXAMPLE}"
        );
        Ok(Pin(entries))
    }

    /// Leaves out the lines of other hosts, so that one machine cannot pass for another. Lines that
    /// all describe one machine count under whatever name it was scanned.
    pub fn of_host(mut self, names: &[&str], port: u16) -> Result<Pin> {
        let plain = names.iter().map(|name| name.to_ascii_lowercase()).collect_vec();
        // As OpenSSH does, it falls back on a line without the port.
        for labels in [plain.iter().map(|name| format!("[{name}]:{port}")).collect(), plain] {
            let is_own = |hosts: &str| labels.iter().any(|label| lists(hosts, label));
            if self.0.iter().any(|entry| entry.hosts.as_deref().is_some_and(is_own)) {
                self.0.retain(|entry| entry.hosts.as_deref().is_none_or(is_own));
                return Ok(self);
            }
        }
        let named: Vec<_> = self.0.iter().filter_map(|entry| Some((entry.hosts.as_deref()?, entry))).collect();
        let conflict = |(a, one): &(&str, &Entry), (b, other): &(&str, &Entry)| {
            // Each line has its own salt, so hashed names always differ.
            let apart = if a.starts_with('|') || b.starts_with('|') { one.kind == other.kind } else { a != b };
            apart && one.fingerprint != other.fingerprint
        };
        ensure!(
            !named.iter().any(|one| named.iter().any(|other| conflict(one, other))),
            "it holds the keys of several hosts, and no line names {}: give only this host's lines, as \
             `ssh-keygen -F HOST` prints them",
            names.join(" or ")
        );
        Ok(self)
    }

    pub fn admits(&self, key: &HostKey) -> bool {
        let fingerprint = key.fingerprint();
        self.0.iter().any(|entry| entry.fingerprint == fingerprint)
    }

    /// Whether a key of this kind could be one of these.
    pub(super) fn may_be(&self, kind: &str) -> bool {
        self.0.iter().any(|entry| entry.kind.as_deref().is_none_or(|own| own == kind))
    }

    /// Whether the key might be of any kind, so that all of the server's have to be looked at.
    pub(super) fn is_vague(&self) -> bool {
        self.0.iter().any(|entry| entry.kind.is_none())
    }
}

/// A line of a `.pub` file, of `known_hosts`, or of `ssh-keygen -l` or `-r`.
fn entry(line: &str) -> Option<Entry> {
    let words: Vec<_> = line.split_whitespace().collect();
    for (at, pair) in words.windows(2).take(2).enumerate() {
        if let Some(key) = HostKey::from_base64(pair[1]).filter(|key| key.kind() == pair[0]) {
            // A certificate has fields of other kinds, and is refused by its name.
            let whole = key.is_whole() || !key.is_usable();
            return whole.then(|| Entry::of(&key, (at == 1).then_some(words[0])));
        }
    }
    let (hosts, digest) = match words[..] {
        [_, .., "SSHFP", _, "1", _] => {
            return Some(Entry { hosts: None, kind: Some("SHA-1".into()), fingerprint: String::new() });
        }
        [host, .., "SSHFP", _, "2", digest] => (Some(host.trim_end_matches('.')), hex::decode(digest).ok()?),
        _ => {
            let digest = words.iter().find_map(|word| word.strip_prefix("SHA256:"))?;
            (None, STANDARD_NO_PAD.decode(digest.trim_end_matches(['=', '.'])).ok()?)
        }
    };
    let fingerprint = Fingerprint::Sha256(digest.try_into().ok()?).to_string();
    Some(Entry { hosts: hosts.map(str::to_owned), kind: None, fingerprint })
}

/// What `ssh-keygen -e` prints: RFC 4716, or PEM of either sort.
fn exported<'a>(first: &str, body: impl Iterator<Item = &'a str>) -> Option<HostKey> {
    let mut continued = false;
    let data = body.filter(|line| {
        let header = continued || line.contains(':');
        continued = header && line.ends_with('\\');
        !header
    });
    let bytes = STANDARD.decode(data.collect::<String>()).ok()?;
    let key = match first.trim_matches(['-', ' ']) {
        "BEGIN SSH2 PUBLIC KEY" => return Some(HostKey(bytes)),
        "BEGIN RSA PUBLIC KEY" => Rsa::public_key_from_der_pkcs1(&bytes).and_then(PKey::from_rsa),
        _ => PKey::public_key_from_der(&bytes),
    };
    openssh::public(&*key.ok()?).ok()??.to_bytes().ok().map(HostKey)
}

/// Whether the first field of a line of `known_hosts` has this name: plain, by a pattern, or hashed.
pub(super) fn lists(hosts: &str, label: &str) -> bool {
    let Some(hashed) = hosts.strip_prefix("|1|") else {
        let fits = |pattern: &&str| match pattern.trim_start_matches('!') {
            plain if !plain.contains(['*', '?']) => plain.eq_ignore_ascii_case(label),
            pattern => {
                let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
                regex::Regex::new(&format!("(?i)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(label))
            }
        };
        let fitting: Vec<_> = hosts.split(',').filter(fits).collect();
        return !fitting.is_empty() && !fitting.iter().any(|pattern| pattern.starts_with('!'));
    };
    let matches = || {
        let (salt, hash) = hashed.split_once('|')?;
        let salt = PKey::hmac(&STANDARD.decode(salt).ok().filter(|salt| !salt.is_empty())?).ok()?;
        let own = Signer::new(MessageDigest::sha1(), &salt).ok()?.sign_oneshot_to_vec(label.as_bytes()).ok()?;
        Some(STANDARD.encode(own) == hash)
    };
    matches() == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(kind: &str, number: u8) -> HostKey {
        HostKey([&(kind.len() as u32).to_be_bytes(), kind.as_bytes(), &[0, 0, 0, 1, number]].concat())
    }

    #[test]
    fn host_keys_are_read_as_people_paste_them() {
        let (own, other, dsa) = (key("ssh-ed25519", 1), key("ssh-ed25519", 2), key("ssh-dss", 3));
        let (data, print) = (STANDARD.encode(&own.0), own.fingerprint());
        for text in [
            format!("{own}"),
            format!("\u{feff}{own} root@a {}\r\n", other.fingerprint()),
            format!("# b:22\nb,10.0.0.1 {own}\nb,10.0.0.1 {dsa}\n"),
            format!("{own}\n{other}\n@revoked * {other}\n@cert-authority * {other}"),
            format!("a {other}\nb {other}\n[A]:2222 {own}"),
            format!("b {other}\nc,a {own}"),
            format!("---- BEGIN SSH2 PUBLIC KEY ----\nComment: \"a\\\nb\"\n{data}\n---- END SSH2 PUBLIC KEY ----"),
            format!("256 {print} root@a (ED25519)"),
            format!("{print}="),
        ] {
            let pin = Pin::parse(&text).unwrap().of_host(&["a"], 2222).unwrap();
            assert!(pin.admits(&own) && !pin.admits(&other), "{text}");
        }
    }

    #[test]
    fn what_pins_nothing_is_refused() {
        let (own, other) = (key("ssh-ed25519", 1), key("ssh-rsa", 2));
        for (text, says) in [
            (format!("@revoked * {own}"), "revoked keys"),
            (key("ssh-ed25519-cert-v01@openssh.com", 1).to_string(), "certificates"),
            (String::new(), "there is no"),
            (format!("{own}\n{}", own.to_string().replace("ssh-ed25519", "ssh-rsa")), "line 2"),
            (HostKey(own.0[..own.0.len() - 1].to_vec()).to_string(), "line 1"),
            (own.fingerprint()[..30].to_owned(), "line 1"),
            ("MD5:16:27:ac:a5:76:28:2d:36:63:1b:56:4d:eb:df:a6:48".into(), "`SHA256:` fingerprint"),
            ("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl".into(), "private key"),
            (format!("b {own}\nc {other}"), "no line names a"),
        ] {
            let error = Pin::parse(&text).and_then(|pin| pin.of_host(&["a"], 22)).unwrap_err().to_string();
            assert!(error.contains(says), "{text}: {error}");
        }
    }
}
