//! A member's data directory and unit, over SSH.

use std::io::{self, Cursor, Read as _};

use kprov_contract::prelude::*;
use kprov_ssh::{Host, RECORDS, UnitState, quote, unit_name};
use kprov_state::Blob;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::objects::Join;

/// Past any revision that the lost cluster can have reached, so that no watcher sees time go back.
const REVISION_BUMP: u64 = 1_000_000_000;
const RESTORE_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Inspection {
    pub has_data: bool,
    pub unit: UnitState,
    /// That of the last state to be applied to this cluster, if the host saw it.
    pub edition: Option<u64>,
}

impl Inspection {
    /// A member that waits for quorum counts, though systemd still calls it activating.
    pub fn runs(&self) -> bool {
        (self.unit.is_active() || self.unit.active == "activating") && !self.unit.has_crashed() && !self.unit.frozen
    }
}

/// The script, with `$data` and `$unit` set.
fn script(join: &Join, lines: &str) -> String {
    format!("set -e\ndata={} unit={}\n{lines}", quote(&join.data_dir), quote(&unit_name(&join.service)))
}

const STOP: &str =
    r#"[ "$(systemctl show -p ActiveState --value -- "$unit")" = inactive ] || systemctl stop -- "$unit""#;

pub async fn inspect(host: &Host, join: &Join) -> Result<Inspection> {
    let query = UnitState::query(&join.service);
    let look =
        format!(r#"[ ! -d "$data/member/wal" ] || echo HasData; cat "{RECORDS}/$unit/edition" 2>/dev/null || :"#);
    let printed = host.check(&script(join, &format!("{query}\n{look}"))).await?;
    let edition = printed.lines().find_map(|line| line.strip_prefix(&*join.cluster)?.trim().parse().ok());
    let has_data = printed.lines().any(|line| line == "HasData");
    Ok(Inspection { has_data, unit: UnitState::parse(&printed), edition })
}

/// The mark goes with the service's other records, where it has any.
pub async fn mark_edition(host: &Host, join: &Join, edition: u64) -> Result<()> {
    let mark = quote(&format!("{} {edition}", &*join.cluster));
    let write = format!(r#"cd "{RECORDS}/$unit"; echo {mark} >edition.new; mv edition.new edition"#);
    host.check(&script(join, &write)).await.map(drop)
}

/// The bytes that are free on the disk of its data.
pub async fn room(host: &Host, join: &Join) -> Result<u64> {
    let printed = host.check(&script(join, r#"stat -f -c '%a %S' -- "$data/member/snap""#)).await?;
    let numbers = printed.split_whitespace().filter_map(|number| number.parse::<u64>().ok()).collect_tuple();
    let (blocks, size) = numbers.with_context(|| format!("cannot tell how much is free in {}", join.data_dir))?;
    Ok(blocks.saturating_mul(size))
}

pub async fn stop(host: &Host, join: &Join) -> Result<()> {
    host.check(&script(join, STOP)).await.map(drop)
}

/// Stops whatever member ran here and moves its data aside, within the data directory.
pub async fn clear(host: &Host, join: &Join) -> Result<()> {
    let aside = r#"[ ! -e "$data/member" ] || mv "$data/member" "$(mktemp -d "$data/retired-$(date -u +%Y%m%dT%H%M%SZ)-XXXX")""#;
    host.check(&script(join, &format!("{STOP}\n{aside}"))).await.map(drop).context("cannot move old data aside")
}

/// Keeps this join's member from ever starting without its data. Its environment may still say
/// `new`, and it would found an empty cluster or vote with no memory. A later join is not bound.
pub async fn forbid_empty_start(host: &Host, join: &Join) -> Result<()> {
    let wal = format!("{}/member/wal", join.data_dir);
    let wal = wal.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$");
    let refusal = "The data of this etcd member is gone. Run kprov apply to rejoin it, or kprov restore.";
    let test = format!(r#"[ "$$KPROV_ETCD_JOIN" != {} ] || [ -d "$$0" ]"#, join.id.get()?);
    let drop_in = format!("[Service]\nExecStartPre=/bin/sh -c '{test} || ! echo \"{refusal}\"' \"{wal}\"");
    let install = r#"dir=/etc/systemd/system/$unit.d
file=$dir/50-kprov-member.conf
if [ "$(cat "$file" 2>/dev/null)" != "$text" ]; then
  umask 022
  mkdir -p "$dir"
  printf '%s\n' "$text" >"$file.new"
  sync "$file.new"
  mv "$file.new" "$file"
  systemctl daemon-reload
fi"#;
    host.check(&script(join, &format!("text={}\n{install}", quote(&drop_in)))).await.map(drop)
}

/// Makes a founder's data from a snapshot. The directory must be clear. The backup's file may have been written to since
/// it was verified, so the host compares what it gets with the digest.
pub async fn restore(
    host: &Host,
    join: &Join,
    founders: &str,
    token: &str,
    (digest, snapshot): (&str, Blob),
) -> Result<()> {
    let [etcdutl, name, peer_url, founders, token, digest] =
        [&join.etcdutl, &join.name, &join.peer_url, founders, token, digest].map(quote);
    let lines = format!(
        r#"umask 077
mkdir -p "$data"
work=$data/restoring
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT PIPE TERM
mkdir "$work"
cat >"$work/snapshot"
if [ "$(sha256sum <"$work/snapshot" | cut -d' ' -f1)" != {digest} ]; then
  echo "what arrived is not the snapshot that the plan was made for" >&2
  exit 1
fi
{etcdutl} snapshot restore "$work/snapshot" --data-dir "$work/data" --name={name} \
  --initial-advertise-peer-urls={peer_url} --initial-cluster={founders} --initial-cluster-token={token} \
  --bump-revision {REVISION_BUMP} --mark-compacted
chown -R "$(stat -Lc %u:%g "$data")" "$work/data/member"
mv "$work/data/member" "$data/member""#
    );
    let output = host.run_with(&script(join, &lines), stream(snapshot), RESTORE_TIMEOUT).await?;
    output.success().map(drop).with_context(|| format!("cannot restore the snapshot on {}", host.name()))
}

/// Another thread reads and decrypts it, a few blocks ahead of the connection.
fn stream(blob: Blob) -> impl AsyncRead + Unpin {
    const BLOCK: u64 = 256 << 10;
    let (blocks, mut received) = tokio::sync::mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let pump = || {
            let mut reader = blob.open()?;
            loop {
                let mut block = Vec::with_capacity(BLOCK as usize);
                let count = reader.by_ref().take(BLOCK).read_to_end(&mut block)?;
                if count == 0 || blocks.blocking_send(Ok(Cursor::new(block))).is_err() {
                    return anyhow::Ok(());
                }
            }
        };
        if let Err(error) = pump() {
            blocks.blocking_send(Err(io::Error::other(format!("{error:#}")))).ok();
        }
    });
    StreamReader::new(futures::stream::poll_fn(move |task| received.poll_recv(task)))
}
