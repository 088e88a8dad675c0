//! What is done to a cluster on request. Each operation that changes it is a plan whose options hold the request.

mod backup;
pub mod defragment;
mod etcdctl;
mod fleet;
mod itinerary;
pub mod kept;
mod kubeconfig;
pub mod maintain;
mod purpose;
mod recall;
mod rekey;
pub mod restore;
pub mod rotate;
mod scope;
mod shell;
pub mod surge;

pub use backup::Backup;
pub use etcdctl::Etcdctl;
pub use kubeconfig::{Holder, Kubeconfig};
pub use purpose::Purpose;
pub use shell::shell;
