//! End-to-end tests that need no root and no service.

#[path = "../support/mod.rs"]
mod support;

mod basic;
mod binaries;
mod checks;
mod classes;
mod cluster_inputs;
mod commands;
mod diagnosis;
mod docs;
mod eject;
mod formats;
mod fuzz;
mod language;
mod matchbox;
mod metal;
mod migration;
mod modules;
mod new;
mod oracle;
mod provisioners;
#[cfg(feature = "aws")]
mod reference;
mod release;
mod released;
mod rotate;
mod saved_plans;
mod scale;
mod serve;
mod serve_images;
mod state;
mod tls;
mod versions;
mod workloads;
mod zone_file;
