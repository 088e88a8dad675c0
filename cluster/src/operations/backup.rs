//! Backups: etcd's data together with the state. A snapshot is only ever streamed, since it may be gigabytes.

use std::fs::File;
use std::io::{self, Read, Write};

use age::stream::StreamWriter;
use kprov_contract::request::Snapshot;
use kprov_kubernetes::etcd::{Cluster, Contents, NewFile, Origin, take_snapshot};
use kprov_state::workdir::traces::BACKUP_NAME;
use kprov_state::{Blob, Keys, Spool};
use tokio_util::sync::CancellationToken;

use crate::prelude::*;

const STATE_ENTRY: &str = "state.json";
/// Enough of a file's start to tell what it is.
const SIGNATURE: u64 = 32;

/// One that has been read through and found whole. `kprov backup` writes an encrypted tar archive of `state.json` and
/// `etcd/NAME.db`. A scheduled backup is a bare snapshot, encrypted.
pub struct Backup {
    /// The exported state. A bare snapshot has none.
    pub state: Option<Vec<u8>>,
    /// By the name of the cluster. A bare snapshot's name is empty.
    pub(super) snapshots: BTreeMap<String, Verified>,
    /// As it was given, and so still encrypted.
    pub(super) file: Blob,
    pub(super) identity: Option<PathBuf>,
}

pub(super) struct Verified {
    pub snapshot: Snapshot,
    pub origins: BTreeSet<Origin>,
}

impl Verified {
    fn new(Contents { digest, size, key_names, origins }: Contents, data: Blob) -> Verified {
        Verified { snapshot: Snapshot { digest, size, key_names, data: Some(data) }, origins }
    }
}

impl Backup {
    /// The file that a backup is to be written to, and the keys for it.
    pub fn destination(file: Option<PathBuf>) -> Result<(PathBuf, Keys)> {
        let (start, end) = BACKUP_NAME;
        let dated = || format!("{start}{}{end}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into();
        let (file, keys) = (file.unwrap_or_else(dated), Keys::from_environment()?);
        ensure!(
            keys.can_encrypt(),
            "a backup holds every secret of the cluster, so it is always encrypted; set KPROV_STATE_PASSPHRASE or \
             KPROV_STATE_RECIPIENTS"
        );
        ensure!(!file.try_exists()?, "{} exists, and a backup overwrites nothing; give another name", file.display());
        Ok((file, keys))
    }

    /// Starts the file. A passphrase takes much memory for a moment, so this comes before anything else is loaded.
    pub fn begin(file: &Path, keys: &Keys) -> Result<NewBackup> {
        let new = NewFile::create(Path::new("."), file)?;
        let begin = || {
            let archive = tar::Builder::new(keys.encrypting(new.file.try_clone()?)?);
            // age has written its header, which is all that it needs to find the key.
            let written = Blob::of_file(new.file.try_clone()?);
            anyhow::Ok((archive, keys.can_read_back().then(|| keys.decrypting(written)).transpose()?))
        };
        let (archive, written) = begin().with_context(|| format!("cannot write {}", file.display()))?;
        Ok(NewBackup { new, archive, written })
    }

    /// The name of each cluster and the size of its snapshot.
    pub fn contents(&self) -> impl Iterator<Item = (&str, u64)> {
        self.snapshots.iter().map(|(name, verified)| (name.as_str(), verified.snapshot.size))
    }

    /// `identity` is a file of age identities, to try besides the state's keys.
    pub fn read(file: &Path, identity: Option<&Path>) -> Result<Backup> {
        Backup::of(Blob::of_path(file)?, identity)
    }

    /// Like [`Backup::read`], for what was fetched from elsewhere.
    pub fn of(content: Blob, identity: Option<&Path>) -> Result<Backup> {
        let backup = Backup::open(content, &Keys::for_backup(identity)?)?;
        Ok(Backup { identity: identity.map(std::path::absolute).transpose()?, ..backup })
    }

    /// The state in this input if it is a backup, and else the input itself. An encrypted state is JSON around its
    /// secret part, so it is never taken for a backup. `file` is the input again, if it can be read twice.
    pub fn state_in(mut input: impl Read, file: Option<&Path>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        input.by_ref().take(SIGNATURE).read_to_end(&mut bytes)?;
        if !Keys::is_encrypted(&bytes) && !bytes.starts_with(STATE_ENTRY.as_bytes()) {
            input.read_to_end(&mut bytes)?;
            return Ok(bytes);
        }
        let file = match file {
            Some(file) => Blob::of_path(file)?,
            None => {
                let mut spool = Spool::new()?;
                io::copy(&mut bytes.chain(input), &mut spool)?;
                spool.finish()?
            }
        };
        let state = Backup::open(file, &Keys::for_backup(None)?)?.state;
        state.context("it is a snapshot of etcd, which holds no state; give a file from `kprov backup`")
    }

    /// Reads an archive, or a bare snapshot from a schedule, `etcd_snapshot` or `etcdctl snapshot save`.
    pub(super) fn open(file: Blob, keys: &Keys) -> Result<Backup> {
        let plain =
            if Keys::is_encrypted(&file.start(SIGNATURE)?) { keys.decrypting(file.clone())? } else { file.clone() };
        let mut backup = Backup { state: None, snapshots: BTreeMap::new(), file, identity: None };
        if plain.start(SIGNATURE)?.starts_with(STATE_ENTRY.as_bytes()) {
            backup.unpack(&plain)?;
        } else {
            let contents =
                Contents::read(plain.open()?)?.context("it is neither a backup nor a whole etcd snapshot")?;
            backup.snapshots.insert(String::new(), Verified::new(contents, plain));
        }
        Ok(backup)
    }

    fn unpack(&mut self, plain: &Blob) -> Result<()> {
        let mut archive = tar::Archive::new(plain.open()?);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            match path.strip_prefix("etcd/").and_then(|name| name.strip_suffix(".db")) {
                Some(name) => {
                    let data = part(plain.clone(), entry.raw_file_position(), entry.size());
                    self.snapshots.insert(name.to_owned(), Verified::new(Contents::read(entry)??, data));
                }
                None if path == STATE_ENTRY => drop(entry.read_to_end(self.state.insert(Vec::new()))?),
                None => bail!("it holds {path:?}, which this version of kprov does not know"),
            }
        }
        // Only at its very end does an encrypted file show that it was cut short.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        ensure!(!self.snapshots.is_empty(), "it holds no etcd snapshot");
        Ok(())
    }
}

/// One that is being written, and has no name yet.
pub struct NewBackup {
    new: NewFile,
    archive: tar::Builder<StreamWriter<File>>,
    /// The archive as it reads back, if this run has a key for that.
    written: Option<Blob>,
}

impl NewBackup {
    /// Writes the state and a snapshot of each etcd cluster in it. Gives each cluster's name and the snapshot's size.
    pub fn take(self, engine: &Engine, state: &State, stop: &CancellationToken) -> Result<BTreeMap<String, u64>> {
        let NewBackup { new, mut archive, written } = self;
        let (exported, cannot_write) = (state.export()?, "cannot write the backup, and nothing was written");
        append(&mut archive, STATE_ENTRY, exported.len() as u64, &exported[..]).context(cannot_write)?;

        let (world, pool, mut sizes) = (engine.world(state), Pool::new(), BTreeMap::new());
        for cluster in Stored::<Cluster>::all(state) {
            let Cluster { id, name, .. } = cluster.decode()?;
            ensure!(!sizes.contains_key(&name), "two etcd clusters are named {name}");
            let ctx = Context::new(world.clone(), cluster.key.address);
            let mut save = || {
                let started = stop.run_until_cancelled(take_snapshot(&pool, &ctx, id.get()?, stop.clone()));
                let download = engine.block_on(started).context("it was interrupted")??;
                sizes.insert(name.clone(), download.size);
                anyhow::Ok(append(&mut archive, &format!("etcd/{name}.db"), download.size, download)?)
            };
            save().with_context(|| format!("cannot take a snapshot of etcd {name}, and nothing was written"))?;
        }
        ensure!(!sizes.is_empty(), "the state has no etcd cluster to back up");
        archive.into_inner().and_then(StreamWriter::finish).context(cannot_write)?;

        if let Some(written) = written {
            let stop = stop.clone();
            let written = Blob::new(move || Ok(Box::new(Stoppable(written.open()?, stop.clone()))));
            Backup::open(written, &Keys::default()).context("cannot read the backup back, and nothing was written")?;
        }
        new.publish().map(|()| sizes)
    }
}

fn append(archive: &mut tar::Builder<impl Write>, path: &str, size: u64, content: impl Read) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, path, content)
}

fn part(whole: Blob, offset: u64, size: u64) -> Blob {
    Blob::new(move || {
        let mut reader = whole.open()?;
        io::copy(&mut reader.by_ref().take(offset), &mut io::sink())?;
        Ok(Box::new(reader.take(size)))
    })
}

struct Stoppable<R>(R, CancellationToken);

impl<R: Read> Read for Stoppable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("it was interrupted")) } else { self.0.read(buffer) }
    }
}
