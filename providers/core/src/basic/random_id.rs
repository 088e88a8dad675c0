//! `random_id`: random bytes, in several encodings.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use kprov_contract::prelude::*;
use openssl::bn::BigNum;

use super::provider::Basic;

/// Random bytes for unique names. Plans show them, so use `random_password` for secrets.
#[derive(Schema, Default)]
#[schema(resource = "random_id", role = Logical)]
pub struct RandomId {
    /// How many bytes to draw, up to 65,536.
    #[schema(force_new, range = 1..=65_536)]
    byte_length: usize,
    /// Values whose change draws new bytes.
    #[schema(optional, force_new)]
    keepers: BTreeMap<String, Str>,
    /// Text to put before each encoding but `id`.
    #[schema(force_new)]
    prefix: Option<String>,
    /// The bytes in URL-safe base64, without padding.
    #[schema(derived_from(prefix))]
    b64_url: Computed<String>,
    /// The bytes in base64.
    #[schema(derived_from(prefix))]
    b64_std: Computed<String>,
    /// The bytes in hexadecimal.
    #[schema(derived_from(prefix))]
    hex: Computed<String>,
    /// The bytes as a decimal number.
    #[schema(derived_from(prefix))]
    dec: Computed<String>,
    /// `b64_url` without the prefix.
    id: Computed<String>,
}

impl Resource<RandomId> for Basic {
    async fn create(&self, _: &Context, planned: RandomId) -> Result<RandomId> {
        let mut bytes = vec![0; planned.byte_length];
        openssl::rand::rand_bytes(&mut bytes)?;
        encoded(planned, &bytes)
    }

    async fn import(&self, _: &Context, id: &str) -> Result<RandomId> {
        let (prefix, id) = id.rsplit_once(',').map_or((None, id), |(prefix, id)| (Some(prefix.into()), id));
        let bytes = URL_SAFE_NO_PAD.decode(id).context("the ID must be `B64_URL` or `PREFIX,B64_URL`")?;
        encoded(RandomId { prefix, byte_length: bytes.len(), ..RandomId::default() }, &bytes)
    }
}

fn encoded(mut random: RandomId, bytes: &[u8]) -> Result<RandomId> {
    let (prefix, id) = (random.prefix.as_deref().unwrap_or(""), URL_SAFE_NO_PAD.encode(bytes));
    random.b64_url.set(format!("{prefix}{id}"));
    random.b64_std.set(format!("{prefix}{}", STANDARD.encode(bytes)));
    random.hex.set(format!("{prefix}{}", hex::encode(bytes)));
    random.dec.set(format!("{prefix}{}", BigNum::from_slice(bytes)?.to_dec_str()?));
    random.id.set(id);
    Ok(random)
}
