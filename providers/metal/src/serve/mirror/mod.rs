//! An index of one folder of the data directory, which every look first brings up to date.

#[cfg(target_os = "linux")]
mod watch;
#[cfg(not(target_os = "linux"))]
#[path = "no_watch.rs"]
mod watch;

use kprov_contract::prelude::*;
use kprov_kit::mac::normalize_mac;
use tokio::sync::Mutex;

use super::Log;
use crate::matchbox::matching::Selectors;
use crate::matchbox::messages::{Group, Labels};
use crate::matchbox::{Directory, Kind};
use watch::Watch;

/// How often to look again at a folder whose files keep vanishing.
const MOST_ROUNDS: usize = 100;

/// What is worth knowing about all the objects of one kind.
pub trait Index: Default + Send + 'static {
    type Item: PartialEq + Send;
    const KIND: Kind;
    fn read(store: &Directory, file: &str) -> Result<Option<Self::Item>>;
    fn add(&mut self, file: &str, item: &Self::Item);
    fn remove(&mut self, file: &str, item: &Self::Item);

    /// A likely mistake in an item, for the log.
    fn doubt(_item: &Self::Item) -> Option<String> {
        None
    }
}

/// Part of the folder could not be read, so the index may lack something or be out of date.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Incomplete(String);

pub struct Mirror<I: Index>(Arc<Mutex<Contents<I>>>);

struct Contents<I: Index> {
    store: Directory,
    log: Log,
    watch: Option<Watch>,
    said_unwatched: bool,
    items: HashMap<String, I::Item>,
    index: I,
    /// The files to read at every look, since they failed or cannot be watched.
    unsure: BTreeSet<String>,
    /// When the last refresh began, and how it ended.
    refreshed: Option<(Instant, Result<(), Incomplete>)>,
}

impl<I: Index> Mirror<I> {
    pub fn new(store: Directory, log: Log) -> Mirror<I> {
        let (items, index, unsure) = Default::default();
        let contents =
            Contents { store, log, watch: None, said_unwatched: false, items, index, unsure, refreshed: None };
        Mirror(Arc::new(Mutex::new(contents)))
    }

    /// Shows `look` every change made before this call, or tells it that some could not be read.
    pub async fn look<T>(&self, look: impl FnOnce(&I, Result<(), Incomplete>) -> Result<T>) -> Result<T> {
        let asked = Instant::now();
        let mut contents = self.0.clone().lock_owned().await;
        loop {
            // One refresh serves all who asked before it began.
            if let Some((_, outcome)) = contents.refreshed.as_ref().filter(|(began, _)| *began > asked) {
                return look(&contents.index, outcome.clone());
            }
            let refresh = move || {
                let began = Instant::now();
                let outcome = contents.refresh().map_err(|error| Incomplete(format!("{error:#}")));
                contents.refreshed = Some((began, outcome));
                contents
            };
            contents = tokio::task::spawn_blocking(refresh).await?;
        }
    }
}

impl<I: Index> Contents<I> {
    fn refresh(&mut self) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            // It is put back only once its news is taken in, so a failure leads to a new listing.
            let mut watch = self.watch.take();
            let (mut files, mut settled) = match watch.as_mut().and_then(Watch::changes) {
                Some(changed) => (changed, true),
                None => {
                    drop(watch);
                    watch = self.start_watch();
                    let listed = self.store.names(I::KIND)?;
                    // A listing can miss a file that is renamed meanwhile, but the watch cannot.
                    (listed.into_iter().chain(self.items.keys().cloned()).collect(), watch.is_none())
                }
            };
            files.append(&mut self.unsure);

            let mut outcome = Ok(());
            for file in files {
                let watched = watch.as_mut().is_some_and(|watch| watch.add(&file));
                let read = I::read(&self.store, &file);
                match read {
                    // It may have another name by now.
                    Ok(None) => settled = false,
                    Ok(Some(_)) if watched => {}
                    _ => drop(self.unsure.insert(file.clone())),
                }
                match read {
                    Ok(item) => self.set(file, item),
                    Err(error) => outcome = outcome.and(Err(self.store.blame(I::KIND, &file, error))),
                }
            }
            self.watch = watch;
            if settled {
                return outcome;
            }
        }
        bail!("{} keeps changing", self.store.folder(I::KIND).display())
    }

    fn start_watch(&mut self) -> Option<Watch> {
        let folder = self.store.folder(I::KIND);
        let watch = Watch::new(&folder);
        if let Err(error) = &watch
            && folder.is_dir()
            && !std::mem::replace(&mut self.said_unwatched, true)
        {
            self.log.say(format!("cannot watch {}, so requests read all of it: {error}", folder.display()));
        }
        watch.ok()
    }

    fn set(&mut self, file: String, item: Option<I::Item>) {
        if self.items.get(&file) == item.as_ref() {
            return;
        }
        if let Some(old) = self.items.remove(&file) {
            self.index.remove(&file, &old);
        }
        if let Some(item) = item {
            if let Some(doubt) = I::doubt(&item) {
                self.log.say(doubt);
            }
            self.index.add(&file, &item);
            self.items.insert(file, item);
        }
    }
}

pub type Groups = Mirror<Selectors>;

impl Index for Selectors {
    type Item = Arc<Group>;
    const KIND: Kind = Kind::Group;

    fn read(store: &Directory, file: &str) -> Result<Option<Arc<Group>>> {
        Ok(store.read_group(file)?.map(Arc::new))
    }

    fn add(&mut self, file: &str, group: &Arc<Group>) {
        self.insert(file, group.clone());
    }

    fn remove(&mut self, file: &str, group: &Arc<Group>) {
        self.delete(file, group);
    }

    fn doubt(group: &Arc<Group>) -> Option<String> {
        let (key, _) = group.selector.iter().find(|(key, value)| *key != "mac" && normalize_mac(value).is_ok())?;
        Some(format!(
            "warning: group {} selects by {key:?}, but machines send \"mac\", so they get another group; rename the key",
            group.id
        ))
    }
}

impl Groups {
    /// A group that cannot be read might be any machine's, so it fails the choice for all.
    pub async fn select(&self, labels: &Labels) -> Result<Option<Arc<Group>>> {
        self.look(|groups, complete| Ok(complete.map(|()| groups.select(labels).cloned())?)).await
    }
}
