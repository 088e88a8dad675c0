//! `random_id`: random bytes, in several encodings.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::bn::BigNum;

pub struct RandomId;

#[async_trait]
impl Resource for RandomId {
    fn schema(&self) -> Schema {
        Schema::new(
            "random_id",
            "Random bytes for unique names. Plans show them, so use `random_password` for secrets.",
            [
                Attr::required("byte_length", Type::Number, "How many bytes to draw, up to 65,536.").force_new(),
                Attr::optional("keepers", Type::map(Type::String), "Values whose change draws new bytes.").force_new(),
                Attr::optional("prefix", Type::String, "Text to put before each encoding but `id`.").force_new(),
                Attr::computed("b64_url", Type::String, "The bytes in URL-safe base64, without padding."),
                Attr::computed("b64_std", Type::String, "The bytes in base64."),
                Attr::computed("hex", Type::String, "The bytes in hexadecimal."),
                Attr::computed("dec", Type::String, "The bytes as a decimal number."),
                Attr::computed("id", Type::String, "`b64_url` without the prefix."),
            ],
        )
        .deriving(&["b64_url", "b64_std", "hex", "dec"], &["prefix"])
        .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        whole_number(draft, "byte_length", 1..=65_536).map(drop)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let mut bytes = vec![0; usize::try_from(planned.int("byte_length"))?];
        openssl::rand::rand_bytes(&mut bytes)?;
        encoded(planned, &bytes)
    }

    async fn import(&self, _ctx: &Context, id: &str) -> Result<Value> {
        let (prefix, id) = id.rsplit_once(',').map_or((None, id), |(prefix, id)| (Some(prefix), id));
        let bytes = URL_SAFE_NO_PAD.decode(id).context("the ID must be `B64_URL` or `PREFIX,B64_URL`")?;
        encoded(
            &Value::object([("prefix", prefix.into()), ("byte_length", i64::try_from(bytes.len())?.into())]),
            &bytes,
        )
    }
}

fn encoded(object: &Value, bytes: &[u8]) -> Result<Value> {
    let prefixed = |text: &str| Value::from(format!("{}{text}", object.text("prefix")));
    let id = URL_SAFE_NO_PAD.encode(bytes);
    Ok(object.with_all([
        ("b64_url", prefixed(&id)),
        ("b64_std", prefixed(&STANDARD.encode(bytes))),
        ("hex", prefixed(&hex::encode(bytes))),
        ("dec", prefixed(&BigNum::from_slice(bytes)?.to_dec_str()?)),
        ("id", id.into()),
    ]))
}
