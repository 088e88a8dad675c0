//! Keys in OpenSSH's formats (RFC 4253, RFC 5656 and OpenSSH's `PROTOCOL.key`).

use anyhow::Result;
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use openssl::bn::{BigNumContext, BigNumRef};
use openssl::ec::PointConversionForm;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::{HasPublic, Id, PKeyRef, Private};

use super::pem;

/// All empty for P-224, which SSH doesn't have.
#[derive(Default)]
pub struct Forms {
    pub private: String,
    pub public: String,
    pub md5: String,
    pub sha256: String,
}

pub struct Public {
    kind: String,
    fields: Vec<u8>,
}

impl Public {
    pub fn wire(&self) -> Vec<u8> {
        [&string(&self.kind)[..], &self.fields].concat()
    }
}

/// `None` for a kind of key that SSH doesn't have.
pub fn public<T: HasPublic>(key: &PKeyRef<T>) -> Result<Option<Public>> {
    let (kind, fields) = match key.id() {
        Id::RSA => {
            let rsa = key.rsa()?;
            ("ssh-rsa".into(), [mpint(rsa.e()), mpint(rsa.n())].concat())
        }
        Id::EC if [256, 384, 521].contains(&key.bits()) => {
            let (ec, curve) = (key.ec_key()?, format!("nistp{}", key.bits()));
            let point =
                ec.public_key().to_bytes(ec.group(), PointConversionForm::UNCOMPRESSED, &mut *BigNumContext::new()?)?;
            (format!("ecdsa-sha2-{curve}"), [string(&curve), string(point)].concat())
        }
        Id::ED25519 => ("ssh-ed25519".into(), string(key.raw_public_key()?)),
        _ => return Ok(None),
    };
    Ok(Some(Public { kind, fields }))
}

pub fn forms(key: &PKeyRef<Private>) -> Result<Forms> {
    let Some(public) = public(key)? else { return Ok(Forms::default()) };
    let private: Vec<u8> = match key.id() {
        Id::RSA => {
            let rsa = key.rsa()?;
            let private = [Some(rsa.n()), Some(rsa.e()), Some(rsa.d()), rsa.iqmp(), rsa.p(), rsa.q()];
            private.into_iter().flatten().flat_map(mpint).collect()
        }
        Id::EC => [public.fields.clone(), mpint(key.ec_key()?.private_key())].concat(),
        _ => [public.fields.clone(), string([key.raw_private_key()?, key.raw_public_key()?].concat())].concat(),
    };
    let (public, kind) = (public.wire(), public.kind);
    let sha256 = openssl::sha::sha256(&public);

    // Any number will do for the check, which only tells whether decryption worked.
    let (check, comment) = (&sha256[..4], string(""));
    let mut secret = [check, check, &string(&kind), &private, &comment].concat();
    let padding = secret.len().next_multiple_of(8) - secret.len();
    secret.extend((1..=7).take(padding));
    let unencrypted = [string("none"), string("none"), string("")].concat();
    let file =
        [b"openssh-key-v1\0".as_slice(), &unencrypted, &1u32.to_be_bytes(), &string(&public), &string(secret)].concat();

    Ok(Forms {
        private: pem::encode("OPENSSH PRIVATE KEY", &file),
        public: format!("{kind} {}\n", STANDARD.encode(&public)),
        md5: hash(MessageDigest::md5(), &public)?
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":"),
        sha256: format!("SHA256:{}", STANDARD_NO_PAD.encode(sha256)),
    })
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn mpint(number: &BigNumRef) -> Vec<u8> {
    let mut bytes = number.to_vec();
    if bytes.first().is_some_and(|first| first & 0x80 != 0) {
        bytes.insert(0, 0);
    }
    string(bytes)
}
