//! The log, which a thread of its own writes, so that no machine waits for whoever reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use jiff::Timestamp;

/// How many lines may wait. Later ones are only counted.
const BACKLOG: usize = 10_000;

/// Takes one line for each thing that happens. A line may hold control characters.
#[derive(Clone)]
pub struct Log {
    queue: SyncSender<Entry>,
    lost: Arc<AtomicU64>,
}

enum Entry {
    Line(Timestamp, String),
    /// Dropped when everything before it is written.
    Mark(SyncSender<()>),
}

impl Log {
    pub fn new(sink: impl Fn(Timestamp, &str) + Send + 'static) -> Log {
        let (queue, entries) = mpsc::sync_channel(BACKLOG);
        let log = Log { queue, lost: Arc::default() };
        let lost = log.lost.clone();
        std::thread::spawn(move || {
            for first in &entries {
                for entry in [first].into_iter().chain(entries.try_iter().take(BACKLOG)) {
                    match entry {
                        Entry::Line(at, line) => sink(at, &line),
                        Entry::Mark(reached) => drop(reached),
                    }
                }
                if let count @ 1.. = lost.swap(0, Relaxed) {
                    sink(Timestamp::now(), &format!("{count} lines were left out, as this log was not being read"));
                }
            }
        });
        log
    }

    /// Lines hold what strangers sent, so they are cut short.
    pub fn say(&self, line: impl AsRef<str>) {
        let line = line.as_ref();
        if self.queue.try_send(Entry::Line(Timestamp::now(), line[..line.floor_char_boundary(1000)].into())).is_err() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    /// Gives the lines that wait a moment to be written.
    pub(super) fn flush(&self) {
        let (mark, reached) = mpsc::sync_channel(0);
        let _ = self.queue.try_send(Entry::Mark(mark));
        let _ = reached.recv_timeout(Duration::from_secs(2));
    }
}
