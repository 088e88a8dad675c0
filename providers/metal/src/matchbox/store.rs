//! Where profiles, groups and configs are kept.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::messages::{Group, Profile};

/// The largest config, leaving room for its name in a gRPC request of 4 MiB.
pub const CONFIG_LIMIT: usize = (4 << 20) - 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Kind {
    #[display("group")]
    Group,
    #[display("profile")]
    Profile,
    #[display("Ignition config")]
    Ignition,
    #[display("generic config")]
    Generic,
}

/// The object is there but cannot be understood, so writing it again repairs it.
#[derive(Debug, thiserror::Error)]
#[error("its JSON is damaged: {0}")]
pub struct Damaged(pub String);

/// The path of a file or folder that is there but cannot be used. It is the context of the reason.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}", .0.display())]
pub struct Unreadable(pub PathBuf);

/// `None` is confirmed absence. A put overwrites, and deleting what is absent succeeds.
#[async_trait]
pub trait Store: Send + Sync {
    /// The endpoint or directory, as the user wrote it.
    fn location(&self) -> &str;
    async fn group(&self, id: &str) -> Result<Option<Group>>;
    /// Fails if one cannot be read, except that matchbox itself leaves such a one out.
    async fn groups(&self) -> Result<Vec<Group>>;
    async fn put_group(&self, group: Group) -> Result<()>;
    async fn profile(&self, id: &str) -> Result<Option<Profile>>;
    async fn put_profile(&self, profile: Profile) -> Result<()>;
    async fn config(&self, kind: Kind, name: &str) -> Result<Option<Vec<u8>>>;
    async fn put_config(&self, kind: Kind, name: &str, config: Vec<u8>) -> Result<()>;
    async fn delete(&self, kind: Kind, name: &str) -> Result<()>;
}

/// Names become file names, and matchbox doesn't check them.
pub fn check_name(name: &str) -> Result<()> {
    let plain = !name.starts_with('.') && !name.contains(|c: char| c.is_control() || "/\\".contains(c));
    let rule = "use 1 to 240 bytes, with no slash, control character or leading dot";
    ensure!(plain && (1..=240).contains(&name.len()), "{name:?} cannot be a matchbox name: {rule}");
    Ok(())
}
