//! Helpers shared by the end-to-end tests.

// Each test target uses only some of them.
#![allow(dead_code, unused_imports)]

mod authority;
pub mod backends;
mod boot_server;
pub mod cluster;
pub mod etcd;
pub mod flatcar_mirror;
mod hardening;
mod hosts;
pub mod kubeadm;
mod lab;
mod libraries;
pub mod losses;
pub mod minio;
mod mirror;
pub mod moto;
mod packages;
mod plugins;
mod process;
mod project;
pub mod rack;
pub mod registry;
pub mod released;
mod servers;
pub mod state_server;
pub mod summary;
mod terminal;
pub mod updates;
pub mod vcsim;
pub mod vsphere_cluster;
pub mod vsphere_proxy;

use std::sync::LazyLock;

pub use authority::self_signed_ca;
pub use backends::{IDENTITY, OTHER_IDENTITY, RECIPIENT, SECRET, files_made, force_unlock, held_apply, stored_text};
pub use boot_server::{BootServer, Client};
pub use cluster::{BUSYBOX, CONTROLLER, ETCD_ONLY, STACKED, WORKER, cluster_call};
pub use etcd::{ETCD_WITHOUT_MEMBERS, Etcd};
pub use flatcar_mirror::{DISK, FlatcarMirror, INITRD, KERNEL, RELEASE};
pub use hosts::*;
pub use lab::{CONTAINER_SETTINGS, ETCD, Isolation, KUBERNETES, Lab, PREVIOUS_KUBERNETES};
pub use lab::{cache_dir, cached_binary, isolate, sh};
pub use libraries::*;
pub use losses::{assert_still_has, history, kill_an_apply};
pub use mirror::serve_mirror;
pub use moto::{Moto, assert_nothing_left, attribute, each, workload};
pub use packages::WIDGET;
pub use plugins::*;
pub use process::Process;
pub use project::{APPLY, APPLY_FULL, Project, Run, Running, eventually};
pub use released::assert_holds;
pub use servers::{accept_all, read_head, relay, reply};
pub use state_server::StateServer;
pub use terminal::in_a_terminal;
pub use vcsim::{Vcsim, device_fields, setting};
pub use vsphere_proxy::Proxy;

/// Read at run time, since checkouts that share a target directory also share test programs.
pub fn checkout() -> &'static Path {
    static ROOT: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the tests").into());
    &ROOT
}
