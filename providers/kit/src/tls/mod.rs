//! Reading and making keys and certificates.

pub mod client;
pub mod exposure;
mod mint;
mod names;
pub mod openssh;
pub mod pem;
mod signer;
pub mod x509;

pub use mint::{ClientCert, mint_client_cert};
pub use names::{AltNames, distinguished_name};
pub use signer::{Signer, Stage};

/// Whether a local file holds a private key. One that is too large to be about keys is not read.
pub fn is_key_file(path: &std::path::Path) -> bool {
    std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= 1 << 20)
        && std::fs::read(path).is_ok_and(|bytes| kprov_lang::holds_private_key(&String::from_utf8_lossy(&bytes)))
}
