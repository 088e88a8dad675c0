//! What the families of providers share.

pub mod atomic;
pub mod codes;
pub mod digest;
pub mod dns;
pub mod job;
pub mod lost_state;
pub mod mac;
pub mod tls;
pub mod unit_file;
pub mod urls;

use std::path::PathBuf;

use anyhow::{Context as _, Result};

/// `$KPROV_CACHE_DIR`, or else `~/.cache/kprov`.
pub fn cache_dir() -> Result<PathBuf> {
    let chosen = std::env::var_os("KPROV_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let dir = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache/kprov")));
    Ok(std::path::absolute(dir.context("there is no home directory: set KPROV_CACHE_DIR")?)?)
}

/// Must come before any other use of OpenSSL, which would otherwise free itself at exit under threads that still use it.
pub fn init() {
    openssl::init();
    // It fails only if a provider is already installed, which is as good.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
