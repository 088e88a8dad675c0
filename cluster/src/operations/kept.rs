//! The backups that a cluster has taken by itself: which there are, and fetching one.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::future::join_all;
use jiff::civil::DateTime;
use kprov_contract::secrecy::redact;
use kprov_kubernetes::etcd::backups::Backups;
use kprov_state::{Blob, S3Access, S3Reader, Spool};

use crate::prelude::*;

/// Stands for the newest backup.
pub const LATEST: &str = "latest";
const ENDING: &str = ".db.age";
/// How much of a node's file one command prints, in MiB.
const PIECE: u64 = 8;
/// How far a node's clock may be ahead of this machine's. S3 allows as much.
const CLOCK_SKEW: Duration = Duration::from_mins(15);

#[derive(Serialize)]
pub struct Kept {
    pub name: String,
    pub time: Timestamp,
    pub bytes: u64,
    /// The bucket, and the nodes whose directories have it.
    pub places: Vec<String>,
    #[serde(skip)]
    copies: Vec<Replica>,
}

enum Replica {
    /// The object's key.
    InBucket(Arc<S3Reader>, String),
    /// The file's path.
    OnNode(Box<Host>, String),
}

#[derive(Default, Serialize)]
pub struct Catalogue {
    /// The newest first.
    pub backups: Vec<Kept>,
    /// Each place that could not be looked at, and why.
    pub unreadable: Vec<String>,
    #[serde(skip)]
    is_bucket_unread: bool,
}

/// When the backup with this name was taken, if it is the name of one. Its cluster's stem comes first.
fn parse(name: &str) -> Option<(&str, Timestamp)> {
    let (stem, time) = name.strip_suffix(ENDING)?.rsplit_once('-')?;
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", time).ok()?.to_zoned(jiff::tz::TimeZone::UTC).ok()?;
    (!name.contains('/')).then(|| (&name[..=stem.len()], time.timestamp()))
}

/// Whether `restore`'s argument names a backup that is kept elsewhere. A file of that name comes first.
pub fn is_named_by(file: &Path) -> bool {
    file.to_str().is_some_and(|name| name == LATEST || parse(name).is_some()) && !file.exists()
}

impl Catalogue {
    /// Of every etcd cluster in the state that has `etcd_backups`, or of those whose stem `wanted` starts with.
    async fn of(engine: &Engine, state: &State, wanted: &str) -> Result<Catalogue> {
        let (mut catalogue, pool) = (Catalogue::default(), Pool::new());
        let all: Vec<_> = Stored::<Backups>::all(state).collect();
        if all.is_empty() {
            let help = "set `etcd_backups` and apply. To restore from a file that you have, give its path";
            bail!(Diagnostic::error("the state has no scheduled backups").help(help));
        }
        ensure!(wanted != LATEST || all.len() == 1, "several clusters have backups; name one from `kprov backups`");
        for stored in all {
            let backups = stored.decode()?;
            if parse(wanted).is_none_or(|(stem, _)| stem == backups.stem) {
                let ctx = Context::new(engine.world(state), stored.key.address.clone());
                catalogue.add_bucket(&backups).await;
                catalogue.add_nodes(&backups, backups.hosts(&pool, &ctx)?).await;
            }
            let places = catalogue.backups.iter_mut().flat_map(|kept| &mut kept.places);
            for text in places.chain(&mut catalogue.unreadable) {
                *text = redact(std::mem::take(text), &[&stored.object.attributes]);
            }
        }
        catalogue.merge();
        Ok(catalogue)
    }

    pub async fn read(engine: &Engine, state: &State) -> Result<Catalogue> {
        Catalogue::of(engine, state, "").await
    }

    fn add(&mut self, backups: &Backups, (name, bytes): (&str, u64), place: &str, copy: Replica) {
        if let Some((_, time)) = parse(name).filter(|(stem, _)| *stem == backups.stem) {
            self.backups.push(Kept { name: name.into(), time, bytes, places: vec![place.into()], copies: vec![copy] });
        }
    }

    async fn add_bucket(&mut self, backups: &Backups) {
        let Some(s3) = backups.s3.0.clone() else { return };
        let place = format!("s3://{}/{}", s3.bucket, s3.prefix);
        let access = S3Access {
            bucket: s3.bucket,
            region: s3.region,
            endpoint: s3.endpoint,
            use_path_style: s3.use_path_style,
            ca_cert_pem: s3.ca_cert_pem,
            access_key: s3.access_key,
            secret_key: s3.secret_key,
        };
        let listing = async {
            let reader = S3Reader::open(&access).await?;
            anyhow::Ok((reader.list(&format!("{}{}", s3.prefix, backups.stem)).await?, Arc::new(reader)))
        };
        match listing.await {
            Ok((objects, reader)) => {
                for (key, bytes) in objects {
                    let name = key.strip_prefix(&s3.prefix).unwrap_or(&key);
                    self.add(backups, (name, bytes), &place, Replica::InBucket(reader.clone(), key.clone()));
                }
            }
            Err(error) => {
                self.is_bucket_unread = true;
                self.unreadable.push(format!("{place}: {error:#}"));
            }
        }
    }

    async fn add_nodes(&mut self, backups: &Backups, hosts: Vec<(String, Host)>) {
        let (Some(directory), script) = (&backups.directory, backups.command("list")) else { return };
        let listings = join_all(hosts.iter().map(|(_, host)| host.check(&script))).await;
        for ((node, host), listing) in hosts.iter().zip(listings) {
            let place = format!("{node}:{directory}");
            let listing = listing.map_err(|error| self.unreadable.push(format!("{place}: {error:#}")));
            for (name, bytes) in listing.unwrap_or_default().lines().filter_map(|line| line.split_once(' ')) {
                let copy = Replica::OnNode(Box::new(host.clone()), format!("{directory}/{name}"));
                self.add(backups, (name, bytes.parse().unwrap_or_default()), &place, copy);
            }
        }
    }

    /// Makes one entry of a backup's copies. A copy that was cut short stays apart, after the whole ones.
    fn merge(&mut self) {
        self.backups
            .sort_by(|one, other| (other.time, &other.name, other.bytes).cmp(&(one.time, &one.name, one.bytes)));
        self.backups.dedup_by(|copy, first| {
            let is_same = (&copy.name, copy.bytes) == (&first.name, first.bytes);
            if is_same {
                first.places.append(&mut copy.places);
                first.copies.append(&mut copy.copies);
            }
            is_same
        });
    }
}

pub struct Fetched {
    pub name: String,
    pub place: String,
    /// Still encrypted.
    pub content: Blob,
    /// The places that might have had a newer one.
    pub unreadable: Vec<String>,
}

/// Fetches the backup with this name, or [`LATEST`], from the first place that can give it.
pub async fn fetch(engine: &Engine, state: &State, wanted: &str) -> Result<Fetched> {
    let Catalogue { backups, mut unreadable, is_bucket_unread } = Catalogue::of(engine, state, wanted).await?;
    let refusal = |text: String, causes: &[String]| {
        let help = "`kprov backups` lists those that can be had. One that you fetch yourself is restored by its path";
        Diagnostic::error([text].iter().chain(causes).join("\n")).help(help)
    };
    // The bucket has what the lost nodes took.
    if wanted == LATEST && is_bucket_unread {
        bail!(refusal("cannot tell which backup is the latest".into(), &unreadable));
    }
    let Some(kept) = backups.into_iter().find(|kept| wanted == LATEST || kept.name == wanted) else {
        let text = if wanted == LATEST { "no backup".into() } else { format!("no file and no backup {wanted}") };
        bail!(refusal(format!("found {text} of this cluster"), &unreadable));
    };
    if wanted == LATEST && kept.time > Timestamp::now() + CLOCK_SKEW {
        let cause = format!(
            "{} is dated in the future, so a clock is or was wrong; name a backup, or delete that one",
            kept.name
        );
        bail!(refusal("cannot tell which backup is the latest".into(), &[cause]));
    }
    let mut failures = Vec::new();
    for (copy, place) in kept.copies.iter().zip(kept.places) {
        let mut spool = Spool::new()?;
        let copied = match copy {
            Replica::InBucket(reader, key) => reader.copy(key, kept.bytes, &mut spool).await,
            Replica::OnNode(host, path) => copy_from(host, path, kept.bytes, &mut spool).await,
        };
        match copied {
            Ok(()) => {
                unreadable.retain(|_| wanted == LATEST);
                return Ok(Fetched { name: kept.name, place, content: spool.finish()?, unreadable });
            }
            Err(error) => failures.push(format!("{place}: {error:#}")),
        }
    }
    bail!(refusal(format!("cannot fetch {}", kept.name), &failures))
}

async fn copy_from(host: &Host, path: &str, bytes: u64, to: &mut impl Write) -> Result<()> {
    let mut copied = 0;
    while copied < bytes {
        let script =
            format!("dd if={} bs=1M skip={} count={PIECE} status=none | base64 -w 0", quote(path), copied >> 20);
        let piece = BASE64_STANDARD.decode(host.check(&script).await?.trim())?;
        ensure!(piece.len() as u64 == (bytes - copied).min(PIECE << 20), "it has changed or gone since it was listed");
        to.write_all(&piece)?;
        copied += piece.len() as u64;
    }
    Ok(())
}
