//! Looking at a live cluster from its state, and changing nothing: `kprov status` and `kprov doctor`.

mod addons;
mod api;
mod backups;
mod bundle;
mod certificates;
mod cluster_dns;
mod damage;
mod doctor;
mod etcd;
mod finding;
mod health;
mod hosts;
mod inputs;
mod names;
mod nodes;
mod prelude;
mod put_back;
mod reboots;
mod secrets;
mod status;
mod subject;
mod units;

pub use bundle::bundle;
pub use doctor::{Diagnosis, Verdict, diagnose};
pub use finding::Finding;
pub use reboots::Reboots;
pub use status::{Status, status};
pub use subject::Subject;
