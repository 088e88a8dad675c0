//! The built-in providers and modules.

pub mod atomic;
pub mod attrs;
#[cfg(feature = "aws")]
mod aws;
mod basic;
pub mod binaries;
mod checks;
mod codes;
mod daemon;
pub mod diagnosis;
pub mod dns;
pub mod duration;
pub mod etcd;
pub mod facts;
mod gates;
pub mod host;
pub mod ignition;
mod kubernetes;
pub mod lab;
mod lost_state;
mod mac;
pub mod matchbox;
mod metal;
mod provisioners;
pub mod serve;
pub mod ssh;
pub mod tls;
mod vsphere;

use std::sync::Arc;

use include_dir::{Dir, include_dir};
use kprov_planner::provider::Registry;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../templates");

/// Must come before any other use of OpenSSL, which would otherwise free itself at exit under threads that still use it.
pub fn init() {
    openssl::init();
    // It fails only if a provider is already installed, which is as good.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Everything that this build of kprov offers.
pub fn registry() -> Registry {
    init();
    let mut registry = Registry::default();
    registry.add("ct", || ignition::Ct);
    checks::register(&mut registry);
    basic::register(&mut registry);
    tls::register(&mut registry);
    registry.add("vsphere", vsphere::Vsphere::default);
    registry.add("matchbox", matchbox::Matchbox::default);
    registry.add("metal", || basic::Family(vec![Arc::new(metal::Machine)], Vec::new()));
    provisioners::register(&mut registry);
    let pool = ssh::Pool::new();
    registry.add("dns", {
        let pool = pool.clone();
        move || dns::Dns::new(pool.clone())
    });
    registry.add("host", {
        let pool = pool.clone();
        move || host::HostProvider::new(pool.clone())
    });
    registry.add("gate", {
        let pool = pool.clone();
        move || gates::Gates(pool.clone())
    });
    registry.add("etcd", {
        let pool = pool.clone();
        move || etcd::Etcd::new(pool.clone())
    });
    registry.add("kubernetes", {
        let pool = pool.clone();
        move || kubernetes::Kubernetes::new(pool.clone())
    });
    registry.add("helm", || kubernetes::Helm);
    registry.add("release", binaries::Releases::default);
    registry.add("lab", lab::Lab::default);
    #[cfg(feature = "aws")]
    registry.add("aws", aws::Aws::default);
    #[cfg(not(feature = "aws"))]
    registry.lacks("aws", "this kprov was built without AWS; build it again without `--no-default-features`");
    embed(&TEMPLATES, &mut registry);
    registry
}

fn embed(dir: &Dir<'static>, registry: &mut Registry) {
    for file in dir.files() {
        registry.modules.insert(file.path().to_string_lossy().into_owned(), file.contents());
    }
    dir.dirs().for_each(|child| embed(child, registry));
}
