//! matchbox's profiles and groups, kept on a server or in a data directory.

mod client;
mod directory;
mod foresee;
mod group;
mod install;
pub(crate) mod matching;
pub(crate) mod messages;
mod owners;
mod profile;
mod session;
mod stage;
mod store;

use client::Client;
pub use directory::{Directory, confine};
use kprov_contract::prelude::*;
use owners::{Install, MatchboxGroup};
use profile::MatchboxProfile;
pub use session::Matchbox;
pub use stage::{INSTALL_ID_FILE, LAST_FETCH_PATH};
pub use store::{Kind, Store, Unreadable};

/// A matchbox or `kprov serve`, reached over gRPC with mutual TLS, or its data directory.
#[derive(Schema)]
#[schema(settings = "matchbox")]
struct Settings {
    /// The gRPC API's `HOST:PORT`.
    endpoint: Option<String>,
    /// The PEM certificate of the CA that signed the server's.
    ca: Option<String>,
    /// The client's PEM certificate.
    client_cert: Option<String>,
    /// The client's PEM private key.
    #[schema(sensitive)]
    client_key: Option<String>,
    /// A data directory to write to, in place of an endpoint.
    data_dir: Option<String>,
}

#[async_trait]
impl Provider for Matchbox {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; MatchboxProfile, MatchboxGroup, Install; stage::BootDisk)
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(Settings::schema())
    }

    async fn configure(&self, config: &Value, dir: &Path) -> Result<()> {
        let Settings { endpoint, ca, client_cert, client_key, data_dir } = Settings::read(config)?;
        let store: Box<dyn Store> = match (data_dir, &[endpoint, ca, client_cert, client_key]) {
            (Some(path), [None, None, None, None]) if !path.is_empty() => Box::new(Directory::new(dir, path)),
            (None, [Some(endpoint), Some(ca), Some(cert), Some(key)]) => Box::new(Client::new(endpoint, ca, cert, key)?),
            _ => bail!(
                Diagnostic::error("the matchbox provider needs either `data_dir`, or all of `endpoint`, `ca`, `client_cert` and `client_key`")
                    .help("set them in a `provider \"matchbox\"` block of the root module")
            ),
        };
        self.store.get_or_init(|| store);
        Ok(())
    }

    async fn foresee(&self, outlook: &Outlook) {
        foresee::installations(self, outlook).await;
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        group::check_ties(plan)
    }
}
