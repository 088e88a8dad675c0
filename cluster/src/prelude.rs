//! What most files here need: the contract, and the resources that make up a cluster.

pub use std::net::IpAddr;

pub use jiff::{SignedDuration, Timestamp};
pub use kprov_contract::prelude::*;
pub use kprov_contract::{Look, Planned, Request, Review};
pub use kprov_core::tls::{Issuance, LocallySignedCert, SelfSignedCert, Signer};
pub use kprov_host::host::{HostFile, HostService, Inputs, OnHost};
pub use kprov_kit::tls::x509;
pub use kprov_kubernetes::etcd::survey::Survey;
pub use kprov_kubernetes::etcd::{Cluster as EtcdCluster, Join};
pub use kprov_kubernetes::kubernetes::{ApiGate, Cluster, HealthGate, Manifests, NodeGate};
pub use kprov_planner::{Engine, Options, Plan};
pub use kprov_ssh::{Host, Pool, SshHost, quote, unit_name};
pub use kprov_state::{Address, Object, State};
pub use serde::Serialize;

pub use crate::codes::*;
