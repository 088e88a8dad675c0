//! The node image that `scripts/prepare-lab` builds.

use std::path::PathBuf;

use kprov_kit::cache_dir;
use kprov_lang::Diagnostic;

use super::system;

const PREPARE: &str = "run `sudo scripts/prepare-lab` in kprov's source tree, or in share/kprov of a release";

#[derive(Clone, Debug)]
pub struct Image {
    /// The root file system. What is at this path never changes.
    pub root: PathBuf,
}

impl Image {
    /// The current image, if this machine has all that it takes to run it.
    pub fn find() -> Result<Image, Diagnostic> {
        system::require_root()?;
        let link = cache_dir().map_err(|error| Diagnostic::error(error.to_string()))?.join("lab/image");
        let Some(root) = link.canonicalize().ok().filter(|root| root.join("usr/lib/kprov/init").is_file()) else {
            return Err(Diagnostic::error(format!("there is no node image at {}", link.display()))
                .help(format!("{PREPARE}, or set KPROV_CACHE_DIR to the cache that it filled")));
        };
        match ["runc", "ip", "nft", "unshare", "flock"].into_iter().find(|program| !system::installed(program)) {
            Some(program) => Err(Diagnostic::error(format!("a lab needs `{program}`, which is missing")).help(PREPARE)),
            None => Ok(Image { root }),
        }
    }
}
