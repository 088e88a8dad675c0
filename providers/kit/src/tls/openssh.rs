//! OpenSSL's keys in OpenSSH's formats.

use anyhow::{Context as _, Result};
use openssl::bn::{BigNum, BigNumContext, BigNumRef};
use openssl::ec::{EcGroup, EcKey, EcPoint, PointConversionForm};
use openssl::hash::{MessageDigest, hash};
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, Id, PKey, PKeyRef, Private};
use openssl::rsa::Rsa;
use ssh_key::private::{EcdsaKeypair, Ed25519Keypair, RsaKeypair, RsaPrivateKey};
use ssh_key::public::{EcdsaPublicKey, Ed25519PublicKey, KeyData, RsaPublicKey};
use ssh_key::{HashAlg, Mpint, PrivateKey, PublicKey};

use super::pem;

/// All empty for P-224, which SSH doesn't have.
#[derive(Default)]
pub struct Forms {
    pub private: String,
    pub public: String,
    pub md5: String,
    pub sha256: String,
}

/// `None` for a kind of key that SSH doesn't have.
pub fn public<T: HasPublic>(key: &PKeyRef<T>) -> Result<Option<PublicKey>> {
    Ok(Some(match key.id() {
        Id::RSA => RsaPublicKey::new(mpint(key.rsa()?.e())?, mpint(key.rsa()?.n())?)?.into(),
        Id::EC if [256, 384, 521].contains(&key.bits()) => {
            let (ec, mut scratch) = (key.ec_key()?, BigNumContext::new()?);
            let point = ec.public_key().to_bytes(ec.group(), PointConversionForm::UNCOMPRESSED, &mut scratch)?;
            EcdsaPublicKey::from_sec1_bytes(&point)?.into()
        }
        Id::ED25519 => Ed25519PublicKey::try_from(&key.raw_public_key()?[..])?.into(),
        _ => return Ok(None),
    }))
}

pub fn forms(key: &PKeyRef<Private>) -> Result<Forms> {
    let Some(public) = public(key)? else { return Ok(Forms::default()) };
    let private: PrivateKey = match public.key_data().clone() {
        KeyData::Rsa(public) => {
            let rsa = key.rsa()?;
            let ((iqmp, p), q) = rsa.iqmp().zip(rsa.p()).zip(rsa.q()).context("the RSA key lacks its factors")?;
            let private = RsaPrivateKey::new(mpint(rsa.d())?, mpint(iqmp)?, mpint(p)?, mpint(q)?)?;
            RsaKeypair::new(public, private)?.into()
        }
        KeyData::Ecdsa(public) => match public {
            EcdsaPublicKey::NistP256(public) => EcdsaKeypair::NistP256 { public, private: scalar(key)?.into() }.into(),
            EcdsaPublicKey::NistP384(public) => EcdsaKeypair::NistP384 { public, private: scalar(key)?.into() }.into(),
            EcdsaPublicKey::NistP521(public) => EcdsaKeypair::NistP521 { public, private: scalar(key)?.into() }.into(),
        },
        _ => Ed25519Keypair::try_from(&[key.raw_private_key()?, key.raw_public_key()?].concat()[..])?.into(),
    };
    Ok(Forms { private: pem::encode("OPENSSH PRIVATE KEY", &private.to_bytes()?), ..public_forms(key)? })
}

/// The forms, but for the private one.
pub fn public_forms<T: HasPublic>(key: &PKeyRef<T>) -> Result<Forms> {
    let Some(public) = public(key)? else { return Ok(Forms::default()) };
    let md5 = hash(MessageDigest::md5(), &public.to_bytes()?)?;
    Ok(Forms {
        private: String::new(),
        public: public.to_openssh()? + "\n",
        md5: md5.chunks(1).map(hex::encode).collect::<Vec<_>>().join(":"),
        sha256: public.fingerprint(HashAlg::Sha256).to_string(),
    })
}

/// The public half of a private key in OpenSSH's format, as OpenSSL writes it.
pub fn public_der(private: &str) -> Result<Vec<u8>> {
    let key = PrivateKey::from_bytes(&pem::first(private, "OPENSSH PRIVATE KEY")?.1).ok().context("it is damaged")?;
    let number = |number: &Mpint| BigNum::from_slice(number.as_bytes());
    let key = match key.public_key().key_data() {
        KeyData::Rsa(rsa) => PKey::from_rsa(Rsa::from_public_components(number(rsa.n())?, number(rsa.e())?)?)?,
        KeyData::Ed25519(key) => PKey::public_key_from_raw_bytes(key.as_ref(), Id::ED25519)?,
        KeyData::Ecdsa(key) => {
            let group = EcGroup::from_curve_name(match key {
                EcdsaPublicKey::NistP256(_) => Nid::X9_62_PRIME256V1,
                EcdsaPublicKey::NistP384(_) => Nid::SECP384R1,
                EcdsaPublicKey::NistP521(_) => Nid::SECP521R1,
            })?;
            let point = EcPoint::from_bytes(&group, key.as_sec1_bytes(), &mut *BigNumContext::new()?)?;
            PKey::from_ec_key(EcKey::from_public_key(&group, &point)?)?
        }
        _ => anyhow::bail!("it is no RSA, ECDSA or Ed25519 key"),
    };
    Ok(key.public_key_to_der()?)
}

fn scalar<const SIZE: usize>(key: &PKeyRef<Private>) -> Result<[u8; SIZE]> {
    Ok(key.ec_key()?.private_key().to_vec_padded(SIZE.try_into()?)?[..].try_into()?)
}

fn mpint(number: &BigNumRef) -> Result<Mpint> {
    Ok(Mpint::from_bytes(&number.to_vec())?)
}
