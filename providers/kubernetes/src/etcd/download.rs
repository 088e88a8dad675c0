//! A snapshot as it arrives from a member.

use std::io::{self, Cursor, Read};

use kprov_contract::prelude::*;
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::contents::{Checksum, TRAILER};

const SILENCE: Duration = Duration::from_secs(60);
const STALLED: &str = "etcd stopped sending the snapshot";

/// The gateway sends one on each line.
#[derive(Deserialize)]
struct Message {
    result: Option<Piece>,
    error: Option<Json>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Piece {
    blob: String,
    /// Of the database, after this piece. Zero is left out.
    #[serde(alias = "remainingBytes")]
    remaining_bytes: Option<String>,
}

/// Reading it blocks, and fails in place of its last byte unless the snapshot is whole.
pub struct Download {
    /// With the trailer.
    pub size: u64,
    received: u64,
    response: reqwest::Response,
    unparsed: Vec<u8>,
    piece: Cursor<Vec<u8>>,
    checksum: Checksum,
    runtime: Handle,
    stop: CancellationToken,
}

impl Download {
    pub(super) async fn start(client: &Client, stop: CancellationToken) -> Result<Download> {
        let response = tokio::time::timeout(SILENCE, client.snapshot()).await.context(STALLED)??;
        let (unparsed, piece, checksum) = Default::default();
        let runtime = Handle::current();
        let mut download = Download { size: 0, received: 0, response, unparsed, piece, checksum, runtime, stop };
        download.size = download.receive().await? + download.received + TRAILER as u64;
        Ok(download)
    }

    /// Takes the next piece, and gives how much of the database remains.
    async fn receive(&mut self) -> Result<u64> {
        let line = self.line().await?;
        let Message { result, error } = serde_json::from_slice(&line).ok().context("etcd's answer is no snapshot")?;
        if let Some(error) = error {
            bail!("etcd could not finish the snapshot: {error}");
        }
        let Piece { blob, remaining_bytes } = result.unwrap_or_default();
        self.piece = Cursor::new(openssl::base64::decode_block(&blob)?);
        self.checksum.update(self.piece.get_ref());
        self.received += self.piece.get_ref().len() as u64;
        Ok(remaining_bytes.map_or(Ok(0), |bytes| bytes.parse())?)
    }

    async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        loop {
            let taken = io::BufRead::read_until(&mut &self.unparsed[..], b'\n', &mut line)?;
            self.unparsed.drain(..taken);
            if line.ends_with(b"\n") {
                return Ok(line);
            }
            let chunk = tokio::time::timeout(SILENCE, self.response.chunk()).await.context(STALLED)?;
            self.unparsed = chunk.context(STALLED)?.context(STALLED)?.into();
        }
    }

    fn refill(&mut self) -> Result<()> {
        while self.piece.position() == self.piece.get_ref().len() as u64 && self.received < self.size {
            let (runtime, stop) = (self.runtime.clone(), self.stop.clone());
            runtime.block_on(stop.run_until_cancelled(self.receive())).context("it was interrupted")??;
            if self.received >= self.size {
                ensure!(self.received == self.size, "etcd sent a larger snapshot than it had announced");
                std::mem::take(&mut self.checksum).verify()?;
            }
        }
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.refill().map_err(|error| io::Error::other(format!("{error:#}")))?;
        self.piece.read(buffer)
    }
}
