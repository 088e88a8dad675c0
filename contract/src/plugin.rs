//! Providers that run outside kprov: how a configuration names one, and what the engine asks of it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use kprov_lang::ProvidedFunction;

use crate::Provider;
use crate::common::*;
use crate::versions::{Constraints, Version};

/// The registry that a source without a host stands for, as in OpenTofu.
pub const DEFAULT_HOST: &str = "registry.opentofu.org";

/// Where a provider comes from. No part of it can leave a directory or a URL's path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{host}/{namespace}/{name}")]
pub struct Source {
    pub host: String,
    pub namespace: String,
    pub name: String,
}

/// Whether it may be a namespace, or the name of a provider or a module.
pub fn is_registry_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// A registry's host, and any port, as Terraform spells them.
pub fn registry_host(text: &str) -> Option<String> {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    let is_valid = name.split('.').all(is_registry_name) && port.parse::<u16>().is_ok();
    is_valid.then(|| text.strip_suffix(":443").unwrap_or(text).to_ascii_lowercase())
}

impl FromStr for Source {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Source, Diagnostic> {
        let (host, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => (DEFAULT_HOST, "hashicorp", name),
            [namespace, name] => (DEFAULT_HOST, namespace, name),
            [host, namespace, name] => (host, namespace, name),
            _ => ("", "", ""),
        };
        let host = registry_host(host).filter(|_| is_registry_name(namespace) && is_registry_name(name));
        let host = host.ok_or_else(|| {
            let error = Diagnostic::error(format!("{text:?} is not the source of a provider"));
            error.help("write NAMESPACE/TYPE or HOST/NAMESPACE/TYPE, such as \"bpg/proxmox\"")
        })?;
        Ok(Source { host, namespace: namespace.to_ascii_lowercase(), name: name.to_ascii_lowercase() })
    }
}

/// A plugin that a configuration or its state needs.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub source: Source,
    /// Those of every module.
    pub constraints: Constraints,
}

/// A plugin's files, which have the hash that the lock file asks for.
#[derive(Clone, Debug)]
pub struct Package {
    pub source: Source,
    pub version: Version,
    pub hash: String,
    pub executable: PathBuf,
    /// A file that may keep what is slow to learn from exactly these files.
    pub notes: PathBuf,
}

/// Which build of a plugin a plan was made with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    pub platform: String,
    pub hash: String,
}

/// This machine's, as registries name it: `linux_amd64`.
pub fn platform() -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    format!("{system}_{}", std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"))
}

pub type Opener = Arc<dyn Fn(&Path, &Requirement) -> Result<Arc<dyn Plugin>, Diagnostic> + Send + Sync>;

pub trait Plugin: Send + Sync {
    fn build(&self) -> Build;

    /// A fresh provider, for one configuration.
    fn provider(self: Arc<Self>) -> Arc<dyn Provider>;

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn ProvidedFunction>, Diagnostic>;

    /// Closes its ephemeral resources and ends its processes.
    fn close(&self);
}
