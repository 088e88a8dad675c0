//! Flatcar's images, fetched and verified for the machines, whose iPXE may have no HTTPS.
//!
//! Only a release that a profile names is ever fetched. No request waits for a download.

mod cache;
mod release;
mod signature;
mod upstream;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use kprov_contract::prelude::*;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::Log;
use super::files::{self, Files};
use super::mirror::Mirror;
use crate::matchbox::Directory;
use crate::matchbox::messages::NetBoot;
use cache::{Cache, UNWRITABLE};
use release::{Named, Release};
pub use upstream::Source;
use upstream::Upstream;

/// The images' folder, in the data directory and in URLs.
pub const FOLDER: &str = "flatcar";

/// How long an alias such as `current` is taken to mean the same version.
const FRESH: Duration = Duration::from_secs(3600);
/// The pause after a failure, which doubles with each one up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long machines wait for what an alias stands for now, when what it last stood for is here.
const PATIENCE: Duration = Duration::from_secs(15);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCHES_AT_ONCE: usize = 8;

pub struct Images {
    cache: Cache,
    upstream: Upstream,
    named: Mirror<Named>,
    log: Log,
    turns: Semaphore,
    fetches: Mutex<HashMap<Release, Fetch>>,
}

/// Why a release cannot be booted yet. It names no local file and no credential.
pub struct NotYet(pub String);

/// The latest attempt at one release.
#[derive(Default)]
struct Fetch {
    began: Option<Instant>,
    /// `None` while it runs.
    ended: Option<Instant>,
    /// How many in a row have failed.
    failures: u32,
    /// How far it has got, or why it failed.
    news: String,
}

impl Images {
    pub fn new(root: PathBuf, source: Source, store: Directory, log: Log) -> Result<Arc<Images>> {
        let upstream = Upstream::new(source)?;
        let (named, turns) = (Mirror::new(store, log.clone()), Semaphore::new(FETCHES_AT_ONCE));
        Ok(Arc::new(Images { cache: Cache { root }, upstream, named, log, turns, fetches: Mutex::default() }))
    }

    /// Fetches what profiles name as soon as they arrive, which is usually well before a machine boots.
    pub async fn fetch_ahead(self: Arc<Self>) -> Result<()> {
        let (mut seen, mut said) = (0, Ok(()));
        loop {
            let start = Instant::now();
            let look = self.named.look(|named, complete| {
                if std::mem::replace(&mut seen, named.edition) != named.edition {
                    named.releases.keys().for_each(|release| drop(self.obtain(release)));
                }
                Ok(complete)
            });
            let complete = look.await?;
            if let Err(error) = &complete
                && complete != said
            {
                self.log.say(error.to_string());
            }
            said = complete;
            // A folder that cannot be watched is read whole, which must not keep the server busy.
            tokio::time::sleep(WATCH_INTERVAL.max(start.elapsed() * 10)).await;
        }
    }

    /// `boot`, with this server's copies in place of the release server's images. The URLs are relative to the
    /// boot script's, so they hold behind a proxy too.
    pub fn relay(self: &Arc<Self>, mut boot: NetBoot) -> Result<NetBoot, NotYet> {
        let mut numbered = HashMap::new();
        for release in Release::named_by(&boot).collect::<HashSet<_>>() {
            numbered.insert(release.clone(), self.obtain(&release)?);
        }
        for url in boot.initrd.iter_mut().chain([&mut boot.kernel]) {
            if let Some((release, file)) = Release::of_url(url) {
                *url = format!("{FOLDER}/{}/{file}", numbered[&release].path());
            }
        }
        Ok(boot)
    }

    /// Answers for `CHANNEL/BOARD/VERSION/FILE`.
    pub async fn serve(self: &Arc<Self>, files: &Files, path: &str, headers: &HeaderMap) -> Result<Response> {
        let (release, file) = Release::of_path(path).context("it is not a file of a Flatcar release")?;
        let found = match self.cache.find(&release) {
            Some(numbered) => Ok(numbered),
            None if self.is_named(&release).await? => self.obtain(&release),
            None => bail!("no profile boots {release}"),
        };
        let later = [(header::RETRY_AFTER, "5")];
        match found {
            Ok(ready) => files::serve(files, &self.cache.root, &format!("{}/{file}", ready.path()), headers).await,
            Err(NotYet(why)) => Ok((StatusCode::SERVICE_UNAVAILABLE, later, why + "\n").into_response()),
        }
    }

    async fn is_named(&self, release: &Release) -> Result<bool> {
        let look = self.named.look(|named, complete| match named.releases.contains_key(release) {
            true => Ok(true),
            false => Ok(complete.map(|()| false)?),
        });
        look.await
    }

    /// The numbered release, if it is ready. Otherwise a fetch starts, unless one runs or has only just failed.
    fn obtain(self: &Arc<Self>, release: &Release) -> Result<Release, NotYet> {
        let mut fetches = self.fetches.lock();
        let cached = self.cache.find(release);
        let (ended, failures) = fetches.get(release).map_or((None, 0), |fetch| (fetch.ended, fetch.failures));
        let ended_within = |time| ended.is_some_and(|at| at.elapsed() < time);
        // If an alias could not be looked up, machines get the version that it last stood for.
        if let Some(cached) = cached.clone().filter(|_| !release.is_alias() || ended_within(FRESH)) {
            return Ok(cached);
        }

        let running = ended.is_none() && fetches.contains_key(release);
        let pause = failures.checked_sub(1).map(|doublings| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)));
        let fetch = fetches.entry(release.clone()).or_default();
        if !running && !pause.is_some_and(|pause| ended_within(pause.min(LONGEST_PAUSE))) {
            (fetch.began, fetch.ended) = (Some(Instant::now()), None);
            if failures == 0 {
                fetch.news = format!("fetching {release}");
            }
            tokio::spawn(self.clone().attempt(release.clone()));
        }
        let overdue = fetch.began.is_some_and(|at| at.elapsed() > PATIENCE);
        cached.filter(|_| overdue).ok_or_else(|| NotYet(fetch.news.clone()))
    }

    async fn attempt(self: Arc<Self>, release: Release) {
        let outcome = self.fetch(&release).await;
        let line = match (&outcome, self.cache.find(&release)) {
            (Ok(numbered), _) => format!("{numbered} is verified and cached"),
            (Err(error), None) => format!("cannot fetch {release}: {error:#}"),
            (Err(error), Some(earlier)) => format!("still serving {earlier}; cannot fetch {release}: {error:#}"),
        };
        let mut fetches = self.fetches.lock();
        let fetch = fetches.entry(release.clone()).or_default();
        fetch.ended = Some(Instant::now());
        fetch.failures = if outcome.is_ok() { 0 } else { fetch.failures + 1 };
        if let Err(error) = outcome {
            fetch.news = format!("cannot fetch {release}: {error}");
        }
        drop(fetches);
        self.log.say(line);
    }

    async fn fetch(&self, release: &Release) -> Result<Release> {
        let _turn = self.turns.acquire().await?;
        let numbered = if release.is_alias() { self.upstream.resolve(release).await? } else { release.clone() };
        let earlier = self.cache.find(release);
        if earlier.as_ref() == Some(&numbered) {
            return Ok(numbered);
        }
        let turn = self.cache.take_turn(&numbered).await.context(UNWRITABLE)?;
        let is_new = self.cache.find(&numbered).is_none();
        if is_new {
            self.log.say(format!("fetching {numbered}"));
            let progress = |news| {
                self.fetches.lock().entry(release.clone()).or_default().news = format!("fetching {numbered}: {news}");
            };
            self.upstream.download(&numbered, &turn.staging, &progress).await?;
        }
        let editing = self.cache.edit().await.context(UNWRITABLE)?;
        if is_new {
            block_in_place(|| self.cache.keep(&editing, &turn, &numbered)).context(UNWRITABLE)?;
        }
        if release.is_alias() {
            self.cache.link(&editing, &turn, release, &numbered).context(UNWRITABLE)?;
            // A profile that cannot be read may name any release, so then all stay.
            let named = self.named.look(|named, complete| Ok(complete.map(|()| named.releases.clone()).ok()));
            if let Some((named, earlier)) = named.await?.zip(earlier) {
                // A machine may be in the middle of installing the earlier one.
                let spare: Vec<_> = named.into_keys().chain([earlier]).collect();
                block_in_place(|| self.cache.prune(&editing, release, &spare)).context(UNWRITABLE)?;
            }
        }
        Ok(numbered)
    }
}
