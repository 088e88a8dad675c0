//! Unpacks archives that strangers have made. Nothing in one can reach outside its folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{OpenOptionsExt as _, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

const MOST_BYTES: u64 = 4 << 30;
const MOST_ENTRIES: usize = 100_000;
const LONGEST_LINK: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Format {
    Zip,
    Tar,
    TarGz,
}

impl Format {
    pub fn named(extension: &str) -> Option<Format> {
        match extension {
            "zip" => Some(Format::Zip),
            "tar" => Some(Format::Tar),
            "tar.gz" | "tgz" => Some(Format::TarGz),
            _ => None,
        }
    }
}

enum Entry<'a> {
    Folder,
    File { content: &'a mut dyn Read, mode: u32 },
    Link(PathBuf),
}

struct Unpacker<'a> {
    root: &'a Path,
    room: u64,
    entries: usize,
    /// They are made last, so that nothing is written through one.
    links: Vec<(PathBuf, PathBuf)>,
}

/// Whether a path that starts `depth` folders down stays inside, by its spelling.
fn stays_inside(path: &Path, depth: usize) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    };
    path.components().try_fold(depth, step).is_some()
}

impl Unpacker<'_> {
    fn add(&mut self, name: &Path, entry: Entry) -> Result<()> {
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_plain, "it holds the path {name:?}, which leaves the archive");
        self.entries += 1;
        ensure!(self.entries <= MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
        let path = self.root.join(name);
        let folder = if matches!(entry, Entry::Folder) { &path } else { path.parent().unwrap_or(self.root) };
        let unwritable = || format!("cannot unpack {name:?}");
        fs::create_dir_all(folder).with_context(unwritable)?;
        match entry {
            Entry::Folder => {}
            Entry::Link(target) => self.links.push((name.into(), target)),
            Entry::File { content, mode } => {
                let mode = if mode & 0o111 == 0 { 0o644 } else { 0o755 };
                let mut file = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(&path)
                    .with_context(unwritable)?;
                let size = io::copy(&mut content.take(self.room + 1), &mut file).with_context(unwritable)?;
                self.room = self
                    .room
                    .checked_sub(size)
                    .with_context(|| format!("it holds more than {} GiB", MOST_BYTES >> 30))?;
            }
        }
        Ok(())
    }

    fn make_links(self) -> Result<()> {
        let root = self.root.canonicalize()?;
        for (name, target) in &self.links {
            symlink(target, root.join(name)).with_context(|| format!("cannot unpack {name:?}"))?;
        }
        // One link may lead through another, so each is also followed.
        for (name, target) in &self.links {
            let depth = name.components().filter(|part| *part != Component::CurDir).count() - 1;
            let end = root.join(name).canonicalize().ok();
            let leads_inside = end.as_ref().is_none_or(|path| path.starts_with(&root));
            ensure!(
                stays_inside(target, depth) && leads_inside,
                "it holds the link {name:?}, which leaves the archive"
            );
            // One that leads nowhere could lead outside later.
            if end.is_none() {
                fs::remove_file(root.join(name))?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, file: File) -> Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).context("it is not a zip archive")?;
        for at in 0..archive.len() {
            let mut file = archive.by_index(at).context("it is damaged")?;
            let (name, mode) = (PathBuf::from(file.name()?.replace('\\', "/")), file.unix_mode().unwrap_or(0));
            let entry = match (file.is_dir(), file.is_symlink()) {
                (true, _) => Entry::Folder,
                (_, true) => Entry::Link(io::read_to_string((&mut file).take(LONGEST_LINK))?.into()),
                _ => Entry::File { content: &mut file, mode },
            };
            self.add(&name, entry)?;
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        for file in tar::Archive::new(stream).entries()? {
            let mut file = file.context("it is damaged, or not a tar archive")?;
            let (name, mode) = (file.path()?.into_owned(), file.header().mode().unwrap_or(0));
            let entry = match file.header().entry_type() {
                tar::EntryType::XGlobalHeader => continue,
                tar::EntryType::Directory => Entry::Folder,
                tar::EntryType::Symlink => Entry::Link(file.link_name()?.unwrap_or_default().into_owned()),
                tar::EntryType::Regular => Entry::File { content: &mut file, mode },
                _ => bail!("it holds {name:?}, which is no file, folder or symbolic link"),
            };
            self.add(&name, entry)?;
        }
        Ok(())
    }
}

/// `root` must not exist. After a failure, the caller removes it.
pub fn unpack(archive: &Path, format: Format, root: &Path) -> Result<()> {
    let (file, mut unpacker) =
        (File::open(archive)?, Unpacker { root, room: MOST_BYTES, entries: 0, links: Vec::new() });
    fs::create_dir(root)?;
    let unpacked = match format {
        Format::Zip => unpacker.zip(file),
        Format::Tar => unpacker.tar(BufReader::new(file)),
        Format::TarGz => unpacker.tar(flate2::read::MultiGzDecoder::new(file)),
    };
    unpacked.and_then(|()| unpacker.make_links()).context("the archive is refused")
}
