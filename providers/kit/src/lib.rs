//! What the families of providers share.

pub mod atomic;
mod cache;
pub mod codes;
pub mod digest;
pub mod dns;
pub mod lost_state;
pub mod mac;
pub mod tls;
pub mod unit_file;

pub use cache::cache_dir;

/// Must come before any other use of OpenSSL, which would otherwise free itself at exit under threads that still use it.
pub fn init() {
    openssl::init();
    // It fails only if a provider is already installed, which is as good.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
