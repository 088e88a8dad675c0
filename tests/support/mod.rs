//! Helpers shared by the end-to-end tests.

// Each test target uses only some of them.
#![allow(dead_code, unused_imports)]

mod authority;
pub mod backends;
mod boot_server;
pub mod cluster;
pub mod etcd;
pub mod flatcar_mirror;
mod lab;
pub mod losses;
pub mod moto;
mod process;
mod project;
pub mod rack;
pub mod released;
pub mod state_server;
pub mod vcsim;
pub mod vsphere_cluster;
pub mod vsphere_proxy;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use boot_server::{BootServer, Client};
pub use lab::{CONTAINER_SETTINGS, ETCD, Isolation, KUBERNETES, Lab, PREVIOUS_KUBERNETES, cached_binary, isolate, sh};
pub use process::Process;
pub use project::{Project, Run, Running, eventually};

/// Read at run time, since checkouts that share a target directory also share test programs.
pub fn checkout() -> &'static Path {
    static ROOT: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the tests").into());
    &ROOT
}
