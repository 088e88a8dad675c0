//! Backups: etcd's data together with the state.

use std::io::Read;

use kprov_kubernetes::etcd::{Cluster, take_snapshot, verify_snapshot};
use kprov_state::Keys;
use kprov_state::workdir::traces::BACKUP_NAME;

use crate::prelude::*;

const STATE_ENTRY: &str = "state.json";

/// In a file it is an encrypted tar archive of `state.json` and `etcd/NAME.db`.
#[derive(Default)]
pub struct Backup {
    /// The exported state. A bare snapshot has none.
    pub state: Option<Vec<u8>>,
    /// By the name of the cluster. A bare snapshot's name is empty.
    pub(super) snapshots: BTreeMap<String, Vec<u8>>,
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

    /// Takes a snapshot of each etcd cluster in `state`.
    pub async fn take(engine: &Engine, state: &State) -> Result<Backup> {
        let (world, pool, mut snapshots) = (engine.world(state), Pool::new(), BTreeMap::new());
        for cluster in Stored::<Cluster>::all(state) {
            let Cluster { id, name, .. } = cluster.decode()?;
            let snapshot = take_snapshot(&pool, &Context::new(world.clone(), cluster.key.address), id.get()?).await;
            let snapshot = snapshot.with_context(|| format!("cannot take a snapshot of etcd {name}"))?;
            ensure!(snapshots.insert(name.clone(), snapshot).is_none(), "two etcd clusters are named {name}");
        }
        ensure!(!snapshots.is_empty(), "the state has no etcd cluster to back up");
        Ok(Backup { state: Some(state.export()?), snapshots })
    }

    /// The name of each cluster and the size of its snapshot.
    pub fn contents(&self) -> impl Iterator<Item = (&str, usize)> {
        self.snapshots.iter().map(|(name, snapshot)| (name.as_str(), snapshot.len()))
    }

    pub fn write(&self, file: &Path, keys: &Keys) -> Result<()> {
        let sealed = keys.encrypt(&self.pack()?).context("cannot encrypt the backup")?;
        kprov_kit::atomic::write_private(Path::new("."), file, &sealed)
    }

    pub fn read(file: &Path) -> Result<Backup> {
        Backup::open(std::fs::read(file)?)
    }

    /// The state in these bytes if they are a backup, and else the bytes themselves. An encrypted state is JSON around
    /// its secret part, so it is never taken for a backup.
    pub fn state_in(bytes: Vec<u8>) -> Result<Vec<u8>> {
        if !Keys::is_encrypted(&bytes) && !bytes.starts_with(STATE_ENTRY.as_bytes()) {
            return Ok(bytes);
        }
        Backup::open(bytes)?
            .state
            .context("it is a snapshot of etcd, which holds no state; give a file from `kprov backup`")
    }

    fn open(bytes: Vec<u8>) -> Result<Backup> {
        Backup::unpack(if Keys::is_encrypted(&bytes) { Keys::from_environment()?.decrypt(&bytes)? } else { bytes })
    }

    fn pack(&self) -> Result<Vec<u8>> {
        let snapshots = self.snapshots.iter().map(|(name, snapshot)| (format!("etcd/{name}.db"), snapshot));
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in self.state.iter().map(|state| (STATE_ENTRY.to_owned(), state)).chain(snapshots) {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            archive.append_data(&mut header, path, content.as_slice())?;
        }
        Ok(archive.into_inner()?)
    }

    /// Reads an archive, or a bare snapshot from `etcd_snapshot` or `etcdctl snapshot save`.
    pub fn unpack(bytes: Vec<u8>) -> Result<Backup> {
        if !bytes.starts_with(STATE_ENTRY.as_bytes()) {
            verify_snapshot(&bytes).context("it is neither a backup nor a whole etcd snapshot")?;
            return Ok(Backup { state: None, snapshots: [(String::new(), bytes)].into() });
        }
        let mut backup = Backup::default();
        for entry in tar::Archive::new(bytes.as_slice()).entries()? {
            let (mut entry, mut content) = (entry?, Vec::new());
            entry.read_to_end(&mut content)?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            match path.strip_prefix("etcd/").and_then(|name| name.strip_suffix(".db")) {
                Some(name) => {
                    verify_snapshot(&content)?;
                    backup.snapshots.insert(name.to_owned(), content);
                }
                None if path == STATE_ENTRY => backup.state = Some(content),
                None => bail!("it holds {path:?}, which this version of kprov does not know"),
            }
        }
        ensure!(!backup.snapshots.is_empty(), "it holds no etcd snapshot");
        Ok(backup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot() -> Vec<u8> {
        [&b"data"[..], &openssl::sha::sha256(b"data")].concat()
    }

    #[test]
    fn an_archive_gives_back_what_went_in() {
        let backup = Backup { state: Some(b"{}".to_vec()), snapshots: [("lab".to_owned(), snapshot())].into() };
        let read = Backup::unpack(backup.pack().unwrap()).unwrap();
        assert_eq!((read.state, read.snapshots), (backup.state, backup.snapshots));
        assert_eq!(Backup::unpack(snapshot()).unwrap().contents().collect::<Vec<_>>(), [("", 36)]);
    }

    #[test]
    fn damage_is_found_before_anything_is_restored() {
        let whole = Backup { state: Some(b"{}".to_vec()), snapshots: [("lab".to_owned(), snapshot())].into() };
        let packed = whole.pack().unwrap();
        for length in [0, 20, 1024, 1550] {
            assert!(Backup::unpack(packed[..length].to_vec()).is_err(), "{length}");
        }
        assert!(Backup::unpack(snapshot()[1..].to_vec()).is_err());
    }
}
