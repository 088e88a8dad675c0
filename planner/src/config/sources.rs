//! Modules that come from elsewhere. The planner only reads their checkouts; `kprov init` makes them.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use kprov_contract::plugin::{DEFAULT_HOST, is_registry_name, registry_host};
use kprov_contract::versions::Constraints;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::GitSource;
use crate::common::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModuleSource {
    Git(GitSource),
    /// An archive, or a page that says where the module is. The URL may hold credentials.
    Http {
        url: String,
        unwraps: bool,
    },
    Registry(RegistryModule),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegistryModule {
    pub host: String,
    /// `NAMESPACE/NAME/SYSTEM`
    pub path: String,
    pub constraints: Constraints,
}

/// What `kprov init` leaves in a checkout that is not simply a repository.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Where the module's root is in it.
    pub dir: PathBuf,
    pub version: Option<String>,
}

impl Receipt {
    pub const FILE: &str = ".kprov-module.json";
}

/// An address without its `//DIRECTORY`, and that directory.
pub(super) fn split_directory(address: &str) -> (&str, &str) {
    let host_at = address.find("://").map_or(0, |at| at + 3);
    address[host_at..].find("//").map_or((address, ""), |at| (&address[..host_at + at], &address[host_at + at + 2..]))
}

pub(super) fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl ModuleSource {
    /// The package and the module's directory in it, if `source` names one. Only a registry's takes the constraints.
    pub fn parse(source: &str, constraints: Constraints) -> Result<Option<(ModuleSource, &Path)>, Diagnostic> {
        if let Some((repository, inside)) = GitSource::parse(source)? {
            return Ok(Some((ModuleSource::Git(repository), inside)));
        }
        let (address, query) = source.split_at(source.find('?').unwrap_or(source.len()));
        let (address, inside) = split_directory(address);
        let mut inside = Path::new(inside);
        let package = if let Some((scheme, _)) = address.split_once("::") {
            let error = Diagnostic::error(format!("kprov cannot fetch a module by `{scheme}::`"));
            return Err(error.help("use a registry, git, or the https URL of an archive"));
        } else if address.starts_with("https://") || address.starts_with("http://") {
            // `*` stands for the one folder that many archives wrap their files in.
            let unwrapped = inside.strip_prefix("*").ok();
            inside = unwrapped.unwrap_or(inside);
            ModuleSource::Http { url: format!("{address}{query}"), unwraps: unwrapped.is_some() }
        } else {
            let (host, path) = match address.split_once('/') {
                Some((host, path)) if address.matches('/').count() == 3 => (host, path),
                _ => (DEFAULT_HOST, address),
            };
            let is_path = query.is_empty() && path.matches('/').count() == 2 && path.split('/').all(is_registry_name);
            let Some(host) = registry_host(host).filter(|host| is_path && host.contains('.')) else { return Ok(None) };
            ModuleSource::Registry(RegistryModule { host, path: path.into(), constraints })
        };
        if !stays_inside(inside) {
            return Err(
                Diagnostic::error("the directory after `//` must be inside the module").help("remove `..` from it")
            );
        }
        Ok(Some((package, inside)))
    }

    /// Where its files are kept, relative to the root module.
    pub fn checkout(&self) -> PathBuf {
        let name = match self {
            ModuleSource::Git(git) => format!("{}\n{}", git.url, git.revision.as_deref().unwrap_or_default()),
            ModuleSource::Http { url, unwraps } => format!("{url}\n{unwraps}\n"),
            ModuleSource::Registry(_) => self.to_string(),
        };
        Path::new(".kprov/modules").join(hex::encode(&Sha256::digest(name)[..8]))
    }
}

/// Without credentials.
impl fmt::Display for ModuleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ModuleSource::Git(git) => git.fmt(f),
            ModuleSource::Http { url, .. } => {
                let (scheme, rest) = url.split('?').next().and_then(|url| url.split_once("://")).unwrap_or_default();
                let login = rest.split('/').next().and_then(|host| host.rfind('@'));
                write!(f, "{scheme}://{}", &rest[login.map_or(0, |at| at + 1)..])
            }
            ModuleSource::Registry(RegistryModule { host, path, constraints }) if constraints.is_empty() => {
                write!(f, "{host}/{path}")
            }
            ModuleSource::Registry(RegistryModule { host, path, constraints }) => {
                write!(f, "{host}/{path} {constraints}")
            }
        }
    }
}
