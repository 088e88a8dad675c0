//! Hashes, UUIDs and decryption.

use md5::Md5;
use openssl::rsa::{Padding, Rsa};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use super::encodings::{from_base64, to_base64, utf8};
use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("base64sha256", &[Text], Text, |call| Ok(to_base64(Sha256::digest(call.text(0))))),
    Function::new("base64sha512", &[Text], Text, |call| Ok(to_base64(Sha512::digest(call.text(0))))),
    Function::new("bcrypt", &[Text, Num], Text, bcrypt).requiring(1),
    Function::new("filebase64sha256", &[Text], Text, |call| of_file::<Sha256>(call).map(to_base64)),
    Function::new("filebase64sha512", &[Text], Text, |call| of_file::<Sha512>(call).map(to_base64)),
    Function::new("filemd5", &[Text], Text, |call| of_file::<Md5>(call).map(to_hex)),
    Function::new("filesha1", &[Text], Text, |call| of_file::<Sha1>(call).map(to_hex)),
    Function::new("filesha256", &[Text], Text, |call| of_file::<Sha256>(call).map(to_hex)),
    Function::new("filesha512", &[Text], Text, |call| of_file::<Sha512>(call).map(to_hex)),
    Function::new("md5", &[Text], Text, |call| Ok(to_hex(Md5::digest(call.text(0))))),
    Function::new("rsadecrypt", &[Text, Text], Text, rsadecrypt),
    Function::new("sha1", &[Text], Text, |call| Ok(to_hex(Sha1::digest(call.text(0))))),
    Function::new("sha256", &[Text], Text, |call| Ok(to_hex(Sha256::digest(call.text(0))))),
    Function::new("sha512", &[Text], Text, |call| Ok(to_hex(Sha512::digest(call.text(0))))),
    Function::new("uuid", &[], Text, |call| call.at_apply().map(|()| Uuid::new_v4().to_string().into())),
    Function::new("uuidv5", &[Text, Text], Text, uuidv5),
];

fn to_hex(bytes: impl AsRef<[u8]>) -> Value {
    hex::encode(bytes).into()
}

fn of_file<Hash: Digest + std::io::Write>(call: &Call) -> Result<Vec<u8>, Stop> {
    let hash: crate::Hasher = |file| {
        let mut hash = Hash::new();
        std::io::copy(file, &mut hash).map(|_| hash.finalize().to_vec())
    };
    // No two of these hashes have the same size.
    let algorithm = format!("{} bits", <Hash as Digest>::output_size() * 8);
    call.with_file(|files, path| files.digest(path, &algorithm, hash))
}

fn uuidv5(call: &Call) -> Outcome {
    let namespace = match call.text(0) {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| call.invalid(0, "the namespace must be dns, url, oid, x500 or a UUID"))?,
    };
    Ok(Uuid::new_v5(&namespace, call.text(1).as_bytes()).to_string().into())
}

const DEFAULT_COST: u32 = 10;
/// Each step doubles the time, and this one takes about a minute.
const HIGHEST_COST: i64 = 20;

fn bcrypt(call: &Call) -> Outcome {
    let cost = match if call.count() > 1 { call.integer(1)? } else { 0 } {
        ..4 => DEFAULT_COST,
        cost @ 4..=HIGHEST_COST => cost as u32,
        _ => return Err(call.invalid(1, format_args!("the cost is past the limit of {HIGHEST_COST}"))),
    };
    if call.text(0).len() > 72 {
        return Err(call.invalid(0, "a password can have at most 72 bytes"));
    }
    call.at_apply()?;
    let hash = ::bcrypt::hash_with_result(call.text(0), cost).map_err(|_| call.invalid(0, "it can't be hashed"))?;
    Ok(hash.format_for_version(::bcrypt::Version::TwoA).into())
}

fn rsadecrypt(call: &Call) -> Outcome {
    let sealed = from_base64(call)?;
    // Without a passphrase, OpenSSL would ask the terminal for one.
    let key = Rsa::private_key_from_pem_passphrase(call.text(1).as_bytes(), b"");
    let key = key.map_err(|_| call.invalid(1, "it is not an unencrypted RSA private key in PKCS #1 or PKCS #8 PEM"))?;
    // Recent OpenSSL answers bad padding with random bytes, so the padding is checked here.
    let mut padded = vec![0; key.size() as usize];
    let opened = key.private_decrypt(&sealed, &mut padded, Padding::NONE).is_ok() && padded.starts_with(&[0, 2]);
    let end = padded.iter().skip(2).position(|byte| *byte == 0).filter(|length| opened && *length >= 8);
    let end = end.ok_or_else(|| call.invalid(0, "it was not encrypted for this key"))?;
    utf8(call, padded.split_off(end + 3))
}
