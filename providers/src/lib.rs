//! The built-in providers and modules, and the way to plugins.

use std::sync::Arc;

use kprov_contract::{ModuleLibrary, Registry};

/// Every family of providers, and the modules.
pub fn registry() -> Registry {
    kprov_kit::init();
    let mut registry = Registry::default();
    let pool = kprov_ssh::Pool::new();
    registry.codes.extend(kprov_kit::codes::ALL);
    kprov_core::register(&mut registry);
    kprov_host::register(&mut registry, &pool);
    kprov_kubernetes::register(&mut registry, &pool);
    kprov_metal::register(&mut registry);
    kprov_vsphere::register(&mut registry);
    kprov_lab::register(&mut registry);
    #[cfg(feature = "aws")]
    kprov_aws::register(&mut registry);
    #[cfg(not(feature = "aws"))]
    registry.lacks("aws", "this kprov was built without AWS; build it again without `--no-default-features`");
    registry.twins = vec!["aws", "ct", "helm", "local", "matchbox", "null", "random", "time", "tls", "vsphere"];
    registry.plugins = Some(Arc::new(|dir, needed| Ok(kprov_plugin::open(kprov_install::locate(dir, needed)?, dir)?)));
    registry.modules = ModuleLibrary(&kprov_templates::MODULES);
    registry.clusters = kprov_templates::PLATFORMS.iter().map(|platform| platform.name).chain(["kubernetes"]).collect();
    registry
}
