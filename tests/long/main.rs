//! Tests of whole clusters, and others that take minutes. `tests/run --long` prepares the machine and runs them.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod adopt;
#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "aws")]
mod cluster_aws;
mod cluster_defaults;
mod cluster_expiry;
mod cluster_hosts;
mod cluster_kubeadm;
mod cluster_metal;
mod cluster_nameless;
mod cluster_own_network;
mod cluster_vsphere;
mod day_two;
mod day_two_workloads;
mod day_two_writer;
mod doctor;
mod etcd;
mod etcd_space;
mod mistakes;
mod node_config;
mod node_tools;
mod own_services;
mod page;
mod plugin_machines;
mod pools;
mod pxe;
mod reboots;
mod released;
mod runbooks;
mod scheduled_backups;
mod slow_hosts;
mod stock;
mod stock_guest;
mod stock_upstream;
mod summary;
mod tutorial;
