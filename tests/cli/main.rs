//! End-to-end tests that need no root and no service.

#[path = "../support/mod.rs"]
mod support;

mod basic;
mod binaries;
mod checks;
mod classes;
mod cluster_inputs;
mod commands;
mod crates;
mod depends_on;
mod diagnosis;
mod docs;
mod eject;
mod flags;
mod formats;
mod fuzz;
mod gitignore;
mod hangup;
mod hardening;
mod language;
mod limits;
mod lost_state;
mod manifests;
mod matchbox;
mod metal;
mod migration;
mod modules;
mod new;
mod oracle;
mod own_authorities;
mod pools;
mod progress;
mod provisioners;
#[cfg(feature = "aws")]
mod reference;
mod release;
mod released;
mod restore;
mod rotate;
mod saved_plans;
mod scale;
mod scheduled_backups;
mod secrets;
mod serve;
mod serve_images;
mod serve_peers;
mod serve_store;
mod state;
mod summary;
mod templates;
mod tls;
mod validate;
mod versions;
mod workloads;
mod zone_file;
