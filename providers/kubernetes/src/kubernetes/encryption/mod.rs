//! The keys that encrypt Secrets in etcd, and the change from one to the next.

mod files;
mod keys;
mod rewrite;
mod stored;

pub use keys::EncryptionKeys;
pub(super) use keys::{check, foresee};
pub use rewrite::SecretsRewrite;
