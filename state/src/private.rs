//! What a provider keeps with an object for itself.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// Bytes that only their provider reads. They may hold secrets, so nothing shows them. Files hold them as Base64.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Private(Option<Arc<[u8]>>);

impl Private {
    pub fn new(bytes: &[u8]) -> Private {
        Private((!bytes.is_empty()).then(|| bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl std::fmt::Debug for Private {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "({} private bytes)", self.bytes().len())
    }
}

impl TryFrom<String> for Private {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Private, &'static str> {
        STANDARD.decode(text).map(|bytes| Private::new(&bytes)).map_err(|_| "its private data is damaged")
    }
}

impl From<Private> for String {
    fn from(private: Private) -> String {
        STANDARD.encode(private.bytes())
    }
}
