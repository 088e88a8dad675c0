//! Tells which objects of a folder have changed.
//!
//! The kernel queues an event before the call that caused it returns. So whoever empties the queue has heard of
//! every change made so far, which a watcher on a thread of its own could not promise.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::matchbox::Directory;

/// File systems that change only through this kernel: ext2 to ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs,
/// ramfs and overlayfs.
const LOCAL: [u32; 9] =
    [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0xCA45_1A4E, 0x0102_1994, 0x8584_58F6, 0x794C_7630];

const EDITS: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::ATTRIB).union(WatchFlags::CLOSE_WRITE);

pub struct Watch {
    queue: OwnedFd,
    folder: PathBuf,
    inode: (u64, u64),
    on_folder: i32,
    /// A file has a watch of its own, since it can be written through a name in another folder.
    on_files: HashMap<i32, BTreeSet<String>>,
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|found| (found.dev(), found.ino()))
}

impl Watch {
    pub fn new(folder: &Path) -> io::Result<Watch> {
        let inode = inode(folder)?;
        if !LOCAL.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
            return Err(io::Error::other("its file system may be changed from elsewhere"));
        }
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let on_folder = inotify::add_watch(&queue, folder, EDITS | names | WatchFlags::ONLYDIR)?;
        Ok(Watch { queue, folder: folder.to_owned(), inode, on_folder, on_files: HashMap::new() })
    }

    /// Whether the next change to this object will be reported. What a symbolic link leads to can change anywhere.
    pub fn add(&mut self, name: &str) -> bool {
        let path = self.folder.join(format!("{name}.json"));
        let flags = EDITS | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
        if path.is_symlink() {
            return false;
        }
        let Ok(watch) = inotify::add_watch(&self.queue, path, flags) else { return false };
        self.on_files.entry(watch).or_default().insert(name.to_owned());
        true
    }

    /// The objects that may have changed since the last call. `None` means that any may have, and ends the watch.
    pub fn changes(&mut self) -> Option<BTreeSet<String>> {
        if inode(&self.folder).ok()? != self.inode {
            return None;
        }
        let (mut buffer, mut changed) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => return Some(changed),
                other => other.ok().filter(|event| !event.events().contains(ReadFlags::QUEUE_OVERFLOW))?,
            };
            if event.wd() == self.on_folder {
                // An event without a name is about the folder itself.
                changed.extend(Directory::name_in(event.file_name()?.to_str().ok()?).map(str::to_owned));
            } else {
                changed.extend(self.on_files.remove(&event.wd()).into_iter().flatten());
            }
        }
    }
}
