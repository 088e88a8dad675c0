//! One provider configuration, and how far its provider is ready for calls.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result, ensure};
use kprov_contract::Provider;
use tokio::sync::{Mutex, Semaphore};

use crate::common::*;

pub(crate) struct Client {
    /// That of its `provider` block: `aws`, `aws.west` or `module.net.aws`.
    pub key: Str,
    /// Tells it from the built-in provider, or the plugin, that shares the block.
    pub id: Str,
    pub provider: Arc<dyn Provider>,
    /// Its plugin's, unless it is built in.
    pub source: Option<Str>,
    /// Its arguments once they are evaluated, and its block.
    pub config: OnceLock<(Value, Option<Span>)>,
    pub slots: Arc<Semaphore>,
    /// The plan that was saved knew its settings, though they are ephemeral and so are not known again yet.
    pub was_settled: AtomicBool,
    connected: AtomicBool,
    renewed: AtomicBool,
    /// Whether it has been configured with unknown settings. It is held while the provider is configured.
    provisional: Mutex<bool>,
}

impl Client {
    pub fn id_of(key: &Str, source: Option<&str>) -> Str {
        source.map_or_else(|| key.clone(), |source| format!("{key} from {source}").into())
    }

    pub fn new(key: Str, source: Option<Str>, provider: Arc<dyn Provider>) -> Client {
        let (id, slots) =
            (Client::id_of(&key, source.as_deref()), Arc::new(Semaphore::new(provider.concurrency().max(1))));
        let (config, was_settled, connected, renewed, provisional) = Default::default();
        Client { key, id, provider, source, config, slots, was_settled, connected, renewed, provisional }
    }

    pub fn settings_schema(&self) -> Vec<Attr> {
        self.provider.config_schema().map(|schema| schema.attributes).unwrap_or_default()
    }

    /// Configures the provider, unless that is done.
    pub async fn connect(&self, dir: &Path) -> Result<()> {
        self.configure(dir, false).await
    }

    /// Like [`Client::connect`], but a plugin plans even while its settings are unknown.
    pub async fn connect_to_plan(&self, dir: &Path) -> Result<()> {
        self.configure(dir, self.source.is_some()).await
    }

    async fn configure(&self, dir: &Path, only_to_plan: bool) -> Result<()> {
        let mut provisional = self.provisional.lock().await;
        if self.is_connected() {
            return Ok(());
        }
        let config = self.config.get().context("the provider's configuration was not evaluated")?.0.resolve()?;
        let is_known = config.is_wholly_known();
        ensure!(
            is_known || only_to_plan,
            "the configuration of provider `{}` depends on values that are not known yet",
            self.key
        );
        if is_known || !*provisional {
            self.provider.configure(&config.without_sources(), dir).await?;
        }
        *provisional = !is_known;
        self.connected.store(is_known, SeqCst);
        Ok(())
    }

    pub fn is_connected(&self) -> bool {
        self.connected.load(SeqCst)
    }

    /// Whether the plan knows its settings.
    pub fn is_settled(&self) -> bool {
        self.was_settled.load(SeqCst) || self.config.get().is_some_and(|(settings, _)| settings.is_wholly_known())
    }

    /// Has it configured again before its next call, since what its settings lead to, such as a file, is about to change.
    pub fn renew(&self) {
        self.renewed.store(true, SeqCst);
        self.connected.store(false, SeqCst);
    }

    pub fn is_renewed(&self) -> bool {
        self.renewed.load(SeqCst)
    }
}
