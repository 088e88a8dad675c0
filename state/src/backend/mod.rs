//! Places that hold state. A backend stores bytes, and knows nothing of what they say.

mod file_lock;
mod files;
mod http;
mod local;
mod pg;
mod remote;
mod s3;
mod settings;
mod storage;

use std::path::Path;

use anyhow::{Result, bail};
use kprov_lang::Diagnostic;

pub use self::files::{draft_of, write_private, write_private_with};
pub use self::s3::reader::{S3Access, S3Reader};
pub use self::settings::Location;
use self::settings::Settings;
use self::storage::check_release;
pub use self::storage::{Backend, Ledger, Stored};

impl Location {
    /// Checks the arguments and contacts nothing. Also says whether plain text may be stored there.
    pub(crate) fn backend(&self, dir: &Path) -> Result<(Box<dyn Backend>, bool)> {
        let mut settings = Settings::new(self);
        let plain = self.kind == "local" || settings.flag("allow_unencrypted")?;
        let backend = match self.kind.as_str() {
            "local" => local::configure(&mut settings, dir),
            "s3" => s3::configure(&mut settings),
            "http" => http::configure(&mut settings),
            "pg" => pg::configure(&mut settings),
            other => {
                bail!(Diagnostic::error(format!("kprov has no `{other}` backend")).help("use local, s3, http or pg"))
            }
        };
        Ok((backend?, plain))
    }

    /// Names the place, without credentials. Two locations with one name hold the same state.
    pub fn describe(&self, dir: &Path) -> Result<String> {
        Ok(self.backend(dir)?.0.describe())
    }

    /// Releases another run's lock, if `id` is its ID.
    pub fn force_unlock(&self, dir: &Path, id: &str) -> Result<()> {
        self.backend(dir)?.0.force_unlock(id)
    }
}
