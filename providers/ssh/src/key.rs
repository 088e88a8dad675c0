//! Public and private keys as text.

use anyhow::{Context as _, Result, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kprov_kit::tls::openssh;
use openssl::pkey::PKey;
use ssh_key::Fingerprint;
use ssh_key::encoding::{Decode, Decoder};

/// The kinds of key that kprov can use, the best first.
pub(super) const KINDS: [&str; 5] =
    ["ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa"];

/// A server's public key, in SSH's wire format. It stays as it came, since it may be of a kind that kprov can't read.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{} {}", self.kind(), STANDARD.encode(_0))]
pub struct HostKey(pub(super) Vec<u8>);

impl HostKey {
    pub(super) fn from_base64(data: &str) -> Option<HostKey> {
        STANDARD.decode(data).ok().map(HostKey)
    }

    /// The kind that it says it is.
    pub fn kind(&self) -> String {
        Decoder::from_bytes(&self.0).and_then(|mut fields| String::decode(&mut fields)).unwrap_or_default()
    }

    pub(super) fn is_usable(&self) -> bool {
        KINDS.contains(&&*self.kind())
    }

    /// Whether each of its fields is as long as it says, which a key that was cut short in pasting is not.
    pub(super) fn is_whole(&self) -> bool {
        let Ok(mut fields) = Decoder::from_bytes(&self.0) else { return false };
        std::iter::from_fn(|| (!fields.is_finished()).then(|| fields.drain_prefixed())).all(|field| field.is_ok())
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        Fingerprint::Sha256(openssl::sha::sha256(&self.0)).to_string()
    }
}

/// Key text without a byte order mark, carriage returns or indentation.
pub(super) fn tidy(text: &str) -> String {
    kprov_lang::decode(text).text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

const ENCRYPTED: &str = "the private key has a passphrase: add it to ssh-agent and leave `private_key` out";
const DAMAGED: &str = "the private key is cut short or damaged: give the whole file, with its line breaks";
const UNSUPPORTED: &str = "the private key is of a kind that kprov cannot use: make one with `ssh-keygen -t ed25519`";

/// Says why the text cannot be used to log in, without quoting it.
pub fn check_private_key(text: &str) -> Result<()> {
    let text = tidy(text);
    ensure!(!text.contains("ENCRYPTED"), ENCRYPTED);
    if let Some(rest) = text.strip_prefix("-----BEGIN OPENSSH PRIVATE KEY-----\n") {
        return check_openssh(rest);
    }
    if let Ok(key) = PKey::private_key_from_pem_passphrase(text.as_bytes(), b"") {
        return openssh::public(&key).ok().flatten().map(drop).context(UNSUPPORTED);
    }
    ensure!(!text.contains("PRIVATE KEY-----"), DAMAGED);
    if text.starts_with("PuTTY-User-Key-File") {
        bail!("the private key is in PuTTY's format: convert it with `puttygen KEY.ppk -O private-openssh -o KEY`");
    }
    if text.contains("PUBLIC KEY") || text.split_whitespace().any(|word| word.starts_with("AAAA")) {
        bail!("this is a public key: give the private one, which is the file of the same name without `.pub`");
    }
    bail!(
        "this is not a private key in OpenSSH or PEM format: give the key's text, as in `file(PATH)`, and not its path"
    )
}

/// Checks what follows the first line of a file in OpenSSH's format. Unlike PEM, its lines may be of any lengths.
/// Only the outer fields are read, since libssh2 takes keys whose padding or numbers a strict parser refuses.
fn check_openssh(rest: &str) -> Result<()> {
    let body = rest.split_once("-----END OPENSSH PRIVATE KEY-----").map_or("", |(body, _)| body);
    let bytes = STANDARD.decode(body.replace('\n', "")).unwrap_or_default();
    let read = || {
        let mut fields = Decoder::from_bytes(bytes.strip_prefix(b"openssh-key-v1\0")?).ok()?;
        let mut next = || Vec::<u8>::decode(&mut fields).ok();
        let (cipher, _kdf, _options) = (next()?, next()?, next()?);
        let (_count, public) = (u32::decode(&mut fields).ok()?, Vec::decode(&mut fields).ok()?);
        fields.drain_prefixed().ok().map(|_private| (cipher, HostKey(public)))
    };
    let Some((cipher, public)) = read() else { bail!(DAMAGED) };
    match &*public.kind() {
        kind if kind.starts_with("sk-") => {
            bail!("the private key is on a security key: add it to ssh-agent and leave `private_key` out")
        }
        kind if !KINDS.contains(&kind) => bail!(UNSUPPORTED),
        _ if cipher != b"none" => bail!(ENCRYPTED),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_private_keys_are_explained() {
        let key = PKey::generate_ed25519().unwrap();
        let plain = String::from_utf8(key.private_key_to_pem_pkcs8().unwrap()).unwrap();
        check_private_key(&plain.replace('\n', "\r\n  ")).unwrap();
        let forms = openssh::forms(&key).unwrap();
        check_private_key(forms.private.trim()).unwrap();
        let body: String = forms.private.lines().filter(|line| !line.starts_with('-')).collect();
        let mut oddly_padded = STANDARD.decode(&body).unwrap();
        *oddly_padded.last_mut().unwrap() = 0;
        check_openssh(&format!("{}-----END OPENSSH PRIVATE KEY-----", STANDARD.encode(oddly_padded))).unwrap();

        let locked = key.private_key_to_pem_pkcs8_passphrase(openssl::symm::Cipher::aes_128_cbc(), b"word").unwrap();
        let ed448 = PKey::generate_ed448().unwrap().private_key_to_pem_pkcs8().unwrap();
        let mut short: Vec<_> = forms.private.lines().collect();
        short.remove(3);
        for (text, says) in [
            (str::from_utf8(&locked).unwrap(), "passphrase"),
            (str::from_utf8(&ed448).unwrap(), "ssh-keygen -t ed25519"),
            (&short.join("\n"), "cut short"),
            (&forms.private.replace('\n', " "), "line breaks"),
            (&forms.public, "without `.pub`"),
            ("PuTTY-User-Key-File-3: ssh-ed25519\nAAAAC3", "puttygen"),
            ("~/.ssh/id_rsa", "the key's text"),
        ] {
            let error = check_private_key(text).unwrap_err().to_string();
            assert!(error.contains(says), "{says}: {error}");
        }
    }
}
