//! Encryption with age, and the keys that the environment gives for it.

use std::collections::BTreeMap;
use std::io::{BufReader, Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;

use age::secrecy::{ExposeSecret, SecretString};
use age::stream::StreamWriter;
use age::{DecryptError, pq, scrypt, x25519};
use age_core::format::{FileKey, Stanza};
use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use crate::blob::Blob;

const PASSPHRASE: &str = "KPROV_STATE_PASSPHRASE";
const OLD_PASSPHRASE: &str = "KPROV_STATE_OLD_PASSPHRASE";
const RECIPIENTS: &str = "KPROV_STATE_RECIPIENTS";
const IDENTITY: &str = "KPROV_STATE_IDENTITY";
const IDENTITY_FILE: &str = "KPROV_STATE_IDENTITY_FILE";
const BACKUP_IDENTITY_FILE: &str = "KPROV_BACKUP_IDENTITY_FILE";

/// Fixed, since age would fit it to this machine, and a slower one might then refuse the file. scrypt
/// takes 128 MiB at this cost and twice that at the next, which is more than a whole backup may use.
const WORK_FACTOR: u8 = 17;
const MAX_WORK_FACTOR: u8 = 22;

type Recipient = Arc<dyn age::Recipient + Send + Sync>;
type Identity = Arc<dyn age::Identity + Send + Sync>;

/// Recipients and identities are listed by the recipient's text.
#[derive(Clone, Default)]
pub struct Keys {
    passphrase: Option<SecretString>,
    old_passphrase: Option<SecretString>,
    recipients: BTreeMap<String, Recipient>,
    identities: BTreeMap<String, Identity>,
    /// They are to open a backup, which has more ways to name an identity.
    for_backup: bool,
}

impl Keys {
    pub fn from_environment() -> Result<Keys> {
        Keys::from_variables(|name| match std::env::var_os(name).map(std::ffi::OsString::into_string) {
            Some(Err(_)) => bail!("{name} is not UTF-8"),
            other => Ok(other.and_then(Result::ok)),
        })
    }

    /// Whether the text is an X25519 recipient whose checksum holds.
    #[expect(deprecated, reason = "it is the kind that every release of age takes")]
    pub fn is_classic_recipient(text: &str) -> bool {
        text.parse::<x25519::Recipient>().is_ok()
    }

    pub(crate) fn from_variables(get: impl Fn(&str) -> Result<Option<String>>) -> Result<Keys> {
        // A pipeline gives a secret that is missing as an empty one, which must not mean "don't encrypt".
        let get = |name| match get(name)? {
            Some(text) if text.trim().is_empty() => bail!("{name} is set but empty; give it a value or unset it"),
            other => Ok(other),
        };
        let mut identities = listed(IDENTITY, &get(IDENTITY)?.unwrap_or_default(), identity)?;
        if let Some(path) = get(IDENTITY_FILE)? {
            // The path is not shown, in case it is really a key.
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {IDENTITY_FILE}"))?;
            identities.extend(listed(IDENTITY_FILE, &text, identity)?);
        }
        Ok(Keys {
            passphrase: get(PASSPHRASE)?.map(SecretString::from),
            old_passphrase: get(OLD_PASSPHRASE)?.map(SecretString::from),
            recipients: listed(RECIPIENTS, &get(RECIPIENTS)?.unwrap_or_default(), recipient)?,
            identities,
            for_backup: false,
        })
    }

    /// Whether there is anything to encrypt with.
    pub fn can_encrypt(&self) -> bool {
        self.passphrase.is_some() || !self.recipients.is_empty() || !self.identities.is_empty()
    }

    /// The keys that open backups: the state's, and those in an identity file, which never encrypt the state.
    pub fn for_backup(identity_file: Option<&Path>) -> Result<Keys> {
        let mut keys = Keys { for_backup: true, ..Keys::from_environment()? };
        let named = std::env::var_os(BACKUP_IDENTITY_FILE).filter(|path| !path.is_empty());
        let files = [(named.as_deref().map(Path::new), BACKUP_IDENTITY_FILE), (identity_file, "the -identity file")];
        for (path, source) in files {
            let Some(path) = path else { continue };
            let text = std::fs::read(path).with_context(|| format!("cannot read {source}"))?;
            ensure!(!text.is_empty(), "{source} holds no key");
            keys.identities.extend(listed(source, &kprov_lang::decode(&text).text, identity)?);
        }
        Ok(keys)
    }

    /// Makes an age file for the recipients, or else the passphrase, or else the identities.
    pub fn encrypting<W: Write>(&self, sealed: W) -> Result<StreamWriter<W>> {
        if let Some(passphrase) = self.passphrase.clone().filter(|_| self.recipients.is_empty()) {
            let mut recipient = scrypt::Recipient::new(passphrase);
            recipient.set_work_factor(WORK_FACTOR);
            return Ok(age::Encryptor::with_recipients(std::iter::once(&recipient as _))?.wrap_output(sealed)?);
        }
        let recipients: Vec<_> = self.reader_names().iter().filter_map(|name| recipient(name)).collect();
        ensure!(!recipients.is_empty(), "there is no key to encrypt with; set {PASSPHRASE} or {RECIPIENTS}");
        Ok(age::Encryptor::with_recipients(recipients.iter().map(|(_, r)| &**r as _))?.wrap_output(sealed)?)
    }

    pub fn encrypt(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let mut writer = self.encrypting(Vec::new())?;
        writer.write_all(plain)?;
        Ok(writer.finish()?)
    }

    /// What an age file holds, by whichever key fits.
    pub fn decrypting(&self, sealed: Blob) -> Result<Blob> {
        let file = || {
            let file = age::Decryptor::new_buffered(BufReader::new(sealed.open()?));
            file.ok().context("its encryption header is damaged")
        };
        let (mut keys, by_passphrase) = (Vec::<Identity>::new(), file()?.is_scrypt());
        if by_passphrase {
            for passphrase in self.passphrase.iter().chain(&self.old_passphrase) {
                let mut identity = scrypt::Identity::new(passphrase.clone());
                identity.set_max_work_factor(MAX_WORK_FACTOR);
                keys.push(Arc::new(identity));
            }
        } else {
            keys.extend(self.identities.values().cloned());
        }
        for key in &keys {
            let key = Remembering { key: key.clone(), found: Mutex::default() };
            match file()?.decrypt(std::iter::once(&key as _)) {
                Ok(_) => return Ok(sealed.decrypted(key)),
                Err(DecryptError::InvalidMac) => bail!("its encryption header is damaged"),
                Err(_) => {}
            }
        }
        let (verb, sources) = match self.for_backup {
            true => {
                ("give the identity by", format!("-identity, {BACKUP_IDENTITY_FILE}, {IDENTITY} or {IDENTITY_FILE}"))
            }
            false => ("set", format!("{IDENTITY} or {IDENTITY_FILE}")),
        };
        Err(match (by_passphrase, keys.is_empty()) {
            (true, true) => anyhow!("it is encrypted with a passphrase; set {PASSPHRASE}"),
            (true, false) => anyhow!("{PASSPHRASE} is not the passphrase that it is encrypted with"),
            (false, true) => anyhow!("it is encrypted to age recipients; {verb} {sources}"),
            (false, false) => anyhow!("it is not encrypted to any identity in {sources}"),
        })
    }

    pub fn decrypt(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let (sealed, mut plain) = (Arc::<[u8]>::from(sealed), Vec::new());
        let sealed = Blob::new(move || Ok(Box::new(Cursor::new(sealed.clone()))));
        self.decrypting(sealed)?.open()?.read_to_end(&mut plain)?;
        Ok(plain)
    }

    /// Whether this run can read back what it encrypts.
    pub fn can_read_back(&self) -> bool {
        !self.names_recipients() || self.identities.keys().any(|name| self.recipients.contains_key(name))
    }

    /// Whether these bytes are an age file.
    pub fn is_encrypted(bytes: &[u8]) -> bool {
        bytes.starts_with(b"age-encryption.org/")
    }

    /// The recipients that `encrypt` uses; none if it uses the passphrase.
    pub(crate) fn reader_names(&self) -> Vec<String> {
        if self.recipients.is_empty() && self.passphrase.is_none() {
            return self.identities.keys().cloned().collect();
        }
        self.recipients.keys().cloned().collect()
    }

    /// With only identities given, goes on encrypting to everyone who could read before.
    pub(crate) fn keep_readers(&mut self, earlier: &[String]) {
        if self.recipients.is_empty() && self.passphrase.is_none() {
            self.recipients = earlier.iter().chain(self.identities.keys()).filter_map(|name| recipient(name)).collect();
        }
    }

    pub(crate) fn names_recipients(&self) -> bool {
        !self.recipients.is_empty()
    }

    /// Fails if this run could not read back what it encrypts.
    pub(crate) fn check_own_access(&self) -> Result<()> {
        ensure!(
            self.can_read_back(),
            "no identity in {IDENTITY} or {IDENTITY_FILE} is among {RECIPIENTS}, so the state could not be read again"
        );
        Ok(())
    }
}

/// The key to one file. It unwraps that file's own key once, since a passphrase is slow and takes much memory.
struct Remembering {
    key: Identity,
    found: Mutex<Option<FileKey>>,
}

impl age::Identity for Remembering {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        self.unwrap_stanzas(std::slice::from_ref(stanza))
    }

    fn unwrap_stanzas(&self, stanzas: &[Stanza]) -> Option<Result<FileKey, DecryptError>> {
        let mut found = self.found.lock();
        if found.is_none() {
            match self.key.unwrap_stanzas(stanzas)? {
                Ok(key) => *found = Some(key),
                refused => return Some(refused),
            }
        }
        found.as_ref().map(|key| Ok(FileKey::new(Box::new(*key.expose_secret()))))
    }
}

#[expect(deprecated, reason = "most users' keys are still the classic kind")]
fn recipient(text: &str) -> Option<(String, Recipient)> {
    let classic = text.parse().map(|key: x25519::Recipient| (key.to_string(), Arc::new(key) as _));
    classic.ok().or_else(|| text.parse().ok().map(|key: pq::Recipient| (key.to_string(), Arc::new(key) as _)))
}

fn identity(text: &str) -> Option<(String, Identity)> {
    let classic = text.parse().map(|key: x25519::Identity| (key.to_public().to_string(), Arc::new(key) as _));
    let quantum_safe = || text.parse().ok().map(|key: pq::Identity| (key.to_public().to_string(), Arc::new(key) as _));
    classic.ok().or_else(quantum_safe)
}

/// The keys in a list or a key file, which may have `#` comments.
fn listed<T>(source: &str, text: &str, parse: fn(&str) -> Option<(String, T)>) -> Result<BTreeMap<String, T>> {
    let plain = kprov_lang::decode(text).text;
    let lines = plain.lines().map(|line| line.split('#').next().unwrap_or_default());
    let words = lines.flat_map(|line| line.split([',', ' ', '\t'])).filter(|word| !word.is_empty());
    let kinds = "recipients start with age1 and identities with AGE-SECRET-KEY-";
    let key = |(i, word)| parse(word).with_context(|| format!("key {} in {source} is not valid; {kinds}", i + 1));
    let keys = words.enumerate().map(key).collect::<Result<BTreeMap<_, _>>>()?;
    ensure!(text.is_empty() || !keys.is_empty(), "{source} holds no key");
    Ok(keys)
}
