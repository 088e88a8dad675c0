//! End-to-end tests that need root or a service. `tests/run` prepares the machine and runs them.

#[path = "../support/mod.rs"]
mod support;

mod authorized_keys;
#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "aws")]
mod aws_account;
#[cfg(feature = "aws")]
mod aws_foresight;
#[cfg(feature = "aws")]
mod aws_migration;
#[cfg(feature = "aws")]
mod aws_names;
mod backends;
mod cluster_health;
mod cluster_local;
mod debian_mirror;
mod dns;
mod eject;
mod etcd_account;
mod etcd_health;
mod etcdctl;
mod fixed;
mod flatcar_network;
mod gitops;
mod helm;
mod host;
mod host_firewall;
mod host_first_contact;
mod host_gates;
mod host_keys;
mod host_maintenance;
mod host_preflight;
mod host_remains;
mod host_service;
mod host_settings;
mod host_slow;
mod host_ssh;
mod host_stock;
mod kubeadm_flags;
mod machine;
mod machine_api;
mod metal;
mod plugins;
mod pools;
mod prepare_lab;
mod provisioners;
mod released;
mod released_edits;
mod runtime;
mod s3;
mod scheduled_backups;
mod serve_rack;
mod shells;
mod summary;
mod vsphere;
mod vsphere_module;
