//! Running scripts on a host.

use std::io;

use futures::future::OptionFuture;
use kprov_contract::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio_util::io::InspectWriter;

use super::link::Route;
use super::relay::{Opened, Purpose};
use super::{Failure, HostKey};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// Printed first, to tell a script's output from a login's, and its failure from sudo's.
const STARTED: &str = "--kprov--\n";
pub(super) const SCRIPT_PATH: &str = "PATH=$PATH:/usr/sbin:/sbin:/opt/bin";
const SYSTEMCTL: &str = include_str!("systemctl.sh");
/// Of more output than this, only the end is kept.
const OUTPUT_LIMIT: usize = 16 << 20;

/// A host that scripts run on. Clones share its connection.
#[derive(Clone)]
pub struct Host {
    name: Arc<str>,
    pub(super) sudo: bool,
    pub(super) route: Arc<Route>,
    /// The step that waits for it, and for how long.
    patience: Option<(Context, Duration)>,
}

#[derive(Debug)]
pub struct Output {
    /// 128 or more if a signal ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, or an error that holds the end of standard error.
    pub fn success(self) -> Result<String> {
        match (self.status, last_lines(&self.stderr)) {
            (0, _) => Ok(self.stdout),
            (status, "") => bail!("exit status {status}"),
            (_, why) => bail!("{why}"),
        }
    }

    /// The end of each stream.
    pub fn tail(&self) -> String {
        [last_lines(&self.stdout), last_lines(&self.stderr)].join("\n").trim().to_owned()
    }
}

fn last_lines(text: &str) -> &str {
    let text = text.trim();
    let start = text.rmatch_indices('\n').nth(19).map_or(0, |(at, _)| at + 1);
    &text[start.max(text.ceil_char_boundary(text.len().saturating_sub(4000)))..]
}

/// The text as one word of `sh`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A script that runs the simple command `command` and ends when that does, with its status. Its standard error joins
/// its standard output. What it leaves in the background lives on.
pub fn detached(command: &str) -> String {
    format!("{}detached {} {command}", include_str!("detached.sh"), uuid::Uuid::new_v4().simple())
}

impl Host {
    pub(super) fn new(name: &str, sudo: bool, route: Route) -> Host {
        Host { name: name.into(), sudo, route: Arc::new(route), patience: None }
    }

    /// During a step of apply, the host gets its `timeout` to accept a login, to end a silence, and for
    /// systemd to answer. This is not for a step that can go on without a dead host.
    #[must_use]
    pub fn patient(self, ctx: &Context) -> Host {
        self.patient_for(ctx, self.route.timeout)
    }

    fn patient_for(&self, ctx: &Context, limit: Duration) -> Host {
        Host { patience: ctx.is_applying().then(|| (ctx.clone(), limit)), ..self.clone() }
    }

    /// The opposite of [`Host::patient`].
    #[must_use]
    pub fn hurried(self) -> Host {
        Host { patience: None, ..self }
    }

    fn patience(&self) -> Duration {
        self.patience.as_ref().map_or(Duration::ZERO, |(_, limit)| *limit)
    }

    /// How long one of kprov's own scripts may take.
    pub fn script_timeout(&self) -> Duration {
        self.patience().max(DEFAULT_TIMEOUT)
    }

    /// Does `work`, and while patience lasts does it again if the host was out of reach or the
    /// connection was lost. It must be safe to repeat, whatever part of it has run.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, mut work: impl FnMut() -> F) -> Result<T> {
        let Some((ctx, limit)) = &self.patience else { return work().await };
        let (start, mut last) = (Instant::now(), String::new());
        loop {
            let is_passing = |failure: &Failure| !matches!(failure, Failure::Refused(_));
            let error = match work().await {
                Err(error) if error.downcast_ref().is_some_and(is_passing) && start.elapsed() < *limit => error,
                settled => return settled,
            };
            let seen = error.root_cause().to_string();
            if seen != last {
                ctx.progress(format!("waiting for SSH on {}: {seen}", self.name));
                last = seen;
            }
            ctx.pause((start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2))).await?;
            self.route.forget_failure();
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key that it shows now, without logging in to it. It gets `patience` for each reply.
    pub async fn look(&self, patience: Duration) -> Result<HostKey, Failure> {
        self.route.forget_failure();
        for pause in [100, 400, 1000] {
            match self.route.look(patience).await {
                Err(Failure::Dropped(_)) => tokio::time::sleep(Duration::from_millis(pause)).await,
                settled => return settled,
            }
        }
        self.route.look(patience).await
    }

    /// Tries the host afresh, however recently it failed, and returns its key and its bastion's.
    pub async fn contact(&self) -> Result<(HostKey, Option<HostKey>)> {
        self.route.forget_failure();
        self.persist(|| self.check(":")).await?;
        let bastion = OptionFuture::from(self.route.bastion.as_ref().map(|bastion| bastion.connection())).await;
        let bastion = bastion.transpose().map_err(Failure::of_bastion)?.map(|open| open.host_key.clone());
        Ok((self.route.connection().await?.host_key.clone(), bastion))
    }

    /// Repeats [`Host::contact`] for the host's `timeout`. A refusal ends the wait unless the host may be `booting`.
    pub async fn await_contact(&self, ctx: &Context, booting: bool) -> Result<(HostKey, Option<HostKey>)> {
        let (timeout, start) = (self.route.timeout, Instant::now());
        let look = || async {
            match self.patient_for(ctx, timeout.saturating_sub(start.elapsed())).contact().await {
                Ok(keys) => Ok(Poll::Ready(keys)),
                Err(error) if error.is::<Interrupted>() => Err(error),
                Err(error) if !booting && matches!(error.downcast_ref(), Some(Failure::Refused(_))) => Err(error),
                Err(error) => Ok(Poll::Pending(error.root_cause().to_string())),
            }
        };
        ctx.wait_for(&format!("SSH on {}", self.name), timeout, look).await
    }

    /// Runs an `sh` script, as root unless sudo is turned off, for up to [`Host::script_timeout`]. An
    /// error means that it could not be run to its end; a script that fails has a [`Output::status`].
    pub async fn run(&self, script: &str) -> Result<Output> {
        self.run_with(script, tokio::io::empty(), self.script_timeout()).await
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub async fn check(&self, script: &str) -> Result<String> {
        self.run(script).await?.success().with_context(|| format!("on {}", self.name))
    }

    /// Runs a script that reads `input`. Both travel on standard input, so that neither shows among
    /// the arguments of a process or in sudo's log.
    pub async fn run_with(&self, script: &str, input: impl AsyncRead + Unpin, timeout: Duration) -> Result<Output> {
        let systemctl = match self.patience().as_secs() {
            seconds @ 1.. if script.contains("systemctl") => format!("patience={seconds}\n{SYSTEMCTL}"),
            _ => String::new(),
        };
        // The braces make a script that was cut short a syntax error.
        let script = format!("{{ printf %s '{STARTED}'; {SCRIPT_PATH}\n{systemctl}{script}\n}}");
        let sudo = if self.sudo { "sudo -n " } else { "" };
        let command = format!("{sudo}sh -c 'eval \"$(head -c {})\"'", script.len());
        let opened = self.open(Purpose::Session { command: Some(command), terminal: None }).await?;

        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let talk = converse(opened, script.as_bytes().chain(input), keep(&mut stdout), keep(&mut stderr));
        let status = tokio::time::timeout(timeout, talk).await;

        let stdout = String::from_utf8_lossy(&stdout);
        let own = stdout.split_once(STARTED).map(|(_, own)| own);
        let started = own.is_some() || stdout.len() >= OUTPUT_LIMIT / 2;
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        let mut output = Output { status: 0, stdout: own.unwrap_or(&stdout).to_owned(), stderr };
        let Ok(status) = status else {
            let message = format!("a command on {} did not end within {timeout:?}\n{}", self.name, output.tail());
            bail!("{}", message.trim_end());
        };
        output.status = status.with_context(|| format!("while running a command on {}", self.name))?;
        if !started {
            let remedy = if self.sudo { " (the user needs sudo with no password, or set `sudo = false`)" } else { "" };
            bail!(Failure::Refused(format!("cannot run commands on {}: {}{remedy}", self.name, output.tail())));
        }
        Ok(output)
    }

    pub(super) async fn open(&self, purpose: Purpose) -> Result<Opened> {
        let what = || format!("cannot reach {} over SSH", self.name);
        self.persist(|| async { self.route.open(purpose.clone(), self.patience()).await.with_context(what) }).await
    }
}

/// Feeds a session while both of its outputs are drained, and returns its exit status.
pub(super) async fn converse(
    opened: Opened,
    input: impl AsyncRead + Unpin,
    stdout: impl AsyncWrite + Unpin,
    stderr: impl AsyncWrite + Unpin,
) -> Result<i32> {
    let (from, to) = UnixStream::from_std(opened.data)?.into_split();
    let errors = UnixStream::from_std(opened.errors.context("a session has a standard error")?)?;
    let finish = async {
        tokio::try_join!(drain(from, stdout), drain(errors, stderr))?;
        opened.exit.await.map_err(|_| anyhow!(Failure::Unreachable("the SSH connection was lost".into())))
    };
    tokio::select! {
        status = finish => status,
        Err(error) = feed(input, to) => Err(error),
    }
}

async fn drain(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    match tokio::io::copy(&mut from, &mut to).await {
        // A reset is how a socket ends when it is closed with input unread.
        Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
        _ => to.flush().await,
    }
}

/// Only a failure to read is an error: a command is free to stop listening.
async fn feed(input: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
    let mut input = BufReader::with_capacity(256 * 1024, input);
    loop {
        let chunk = input.fill_buf().await.context("cannot read what was to be sent")?;
        let count = chunk.len();
        if count == 0 || to.write_all(chunk).await.is_err() {
            let _ = to.shutdown().await;
            return Ok(());
        }
        input.consume(count);
    }
}

/// Collects output, dropping its start once there is too much.
fn keep(kept: &mut Vec<u8>) -> impl AsyncWrite + Unpin {
    InspectWriter::new(tokio::io::sink(), |bytes: &[u8]| {
        if kept.len() > OUTPUT_LIMIT {
            kept.drain(..OUTPUT_LIMIT / 2);
        }
        kept.extend_from_slice(bytes);
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn quoted_text_stays_text() {
        for text in ["", "a b", "it's", "$(id) `id` \\ \"x\" *", "two\nlines", "'", "-n é"] {
            let script = format!("printf %s {}", quote(text));
            let printed = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(printed.stdout, text.as_bytes());
        }
    }

    #[test]
    fn output_and_status_come_through_whole() {
        for shell in ["sh", "bash"] {
            for (script, printed, status) in [
                ("printf ' a\\\\n\\n'; printf b >/dev/stderr; exit 3", " a\\n\nb", 3),
                ("exec > >(sleep 0.1; cat); echo late", "late\n", 0),
                ("exit 0", "", 0),
            ] {
                let script = detached(&format!("bash -c {}", quote(script)));
                let output = Command::new(shell).args(["-ec", &script]).output().unwrap();
                assert_eq!((&*String::from_utf8_lossy(&output.stdout), output.status.code()), (printed, Some(status)));
            }
        }
    }
}
