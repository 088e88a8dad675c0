//! The encrypted form of a snapshot or a saved plan.
//!
//! Content is encrypted with age to a data key, and the data key to the user's passphrase or
//! recipients. A passphrase is slow by design, so this way a run pays for it once.

use std::borrow::Cow;
use std::io;

use age::secrecy::ExposeSecret;
use age::x25519::Identity;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Format, Intact};
use crate::{Blob, Keys};

pub const FORMAT: Format = Format { name: "kprov-encrypted", version: 1, noun: "an encrypted file" };

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: String,
    version: u64,
    /// In the clear, because HTTP state servers file snapshots by it.
    serial: u64,
    /// Of a snapshot. In the clear, so that one state's history can be told from another's without their keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lineage: Option<String>,
    recipients: Vec<String>,
    key: String,
    content: String,
}

#[derive(Deserialize)]
struct Named {
    lineage: Option<String>,
}

/// A data key as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct WrappedKey {
    /// Who can unwrap it; empty for a passphrase.
    pub recipients: Vec<String>,
    /// Encrypted with the user's keys.
    key: String,
}

#[derive(Clone)]
pub struct DataKey {
    identity: Identity,
    pub wrapped: WrappedKey,
}

impl DataKey {
    pub fn generate(keys: &Keys) -> Result<DataKey> {
        keys.check_own_access()?;
        #[expect(deprecated, reason = "its public half is never stored, so a quantum computer has nothing to attack")]
        let identity = Identity::generate();
        let key = BASE64_STANDARD.encode(keys.encrypt(identity.to_string().expose_secret().as_bytes())?);
        Ok(DataKey { identity, wrapped: WrappedKey { recipients: keys.reader_names(), key } })
    }

    pub fn encrypt(&self, plain: &[u8]) -> Result<String> {
        Ok(BASE64_STANDARD.encode(age::encrypt(&self.identity.to_public(), plain)?))
    }

    pub fn encrypt_stream(&self, plain: &mut impl io::Read, sealed: impl io::Write) -> io::Result<()> {
        let file = age::Encryptor::with_recipients(std::iter::once(&self.identity.to_public() as _));
        let mut writer = file.map_err(io::Error::other)?.wrap_output(sealed)?;
        io::copy(plain, &mut writer)?;
        writer.finish().map(drop)
    }

    pub fn decrypt_stream(&self, sealed: Blob) -> Blob {
        sealed.decrypted(self.identity.clone())
    }

    pub fn decrypt(&self, sealed: &str) -> Result<Vec<u8>> {
        let plain = BASE64_STANDARD.decode(sealed).ok().and_then(|bytes| age::decrypt(&self.identity, &bytes).ok());
        plain.context("its encrypted content is damaged")
    }
}

/// Encrypts a file if there is a key.
pub fn seal(plain: Vec<u8>, lineage: Option<String>, serial: u64, key: Option<&DataKey>) -> Result<Vec<u8>> {
    let Some(key) = key else { return Ok(plain) };
    Ok(serde_json::to_vec_pretty(&Envelope {
        format: FORMAT.name.into(),
        version: FORMAT.version,
        serial,
        lineage,
        recipients: key.wrapped.recipients.clone(),
        key: key.wrapped.key.clone(),
        content: key.encrypt(&plain)?,
    })?)
}

pub fn is_sealed(bytes: &[u8]) -> bool {
    super::parse::<super::Header>(bytes).is_ok_and(|header| header.format.as_deref() == Some(FORMAT.name))
}

/// The user's keys, and the data keys that they have unwrapped so far.
pub struct Keyring {
    pub keys: Keys,
    unwrapped: Vec<DataKey>,
}

impl Keyring {
    pub fn new(keys: Keys) -> Keyring {
        Keyring { keys, unwrapped: Vec::new() }
    }

    pub fn generate(&mut self) -> Result<DataKey> {
        DataKey::generate(&self.keys).inspect(|key| self.unwrapped.push(key.clone()))
    }

    /// A file's content, and its data key if it was encrypted.
    pub fn open<'a>(&mut self, bytes: &'a [u8]) -> Result<(Cow<'a, [u8]>, Option<DataKey>)> {
        if super::parse::<super::Header>(bytes)?.format.as_deref() != Some(FORMAT.name) {
            return Ok((bytes.into(), None));
        }
        let envelope: Envelope = FORMAT.parse(bytes)?;
        let key = self.unwrap(WrappedKey { recipients: envelope.recipients, key: envelope.key })?;
        Ok((key.decrypt(&envelope.content)?.into(), Some(key)))
    }

    pub fn unwrap(&mut self, stored: WrappedKey) -> Result<DataKey> {
        if let Some(key) = self.unwrapped.iter().find(|key| key.wrapped.key == stored.key) {
            return Ok(key.clone());
        }
        let damaged = "its key is damaged";
        let secret = self.keys.decrypt(&BASE64_STANDARD.decode(&stored.key).ok().context(damaged)?);
        let secret = secret.map_err(|error| Intact(format!("{error:#}")))?;
        let identity = String::from_utf8_lossy(&secret).parse().ok().context(damaged)?;
        let key = DataKey { identity, wrapped: stored };
        self.unwrapped.push(key.clone());
        Ok(key)
    }

    /// Which state a snapshot is of, if that can be told.
    pub fn lineage(&mut self, snapshot: &[u8]) -> Option<String> {
        let named = |bytes: &[u8]| super::parse::<Named>(bytes).ok()?.lineage;
        named(snapshot).or_else(|| named(&self.open(snapshot).ok()?.0))
    }
}
