//! The host's programs, links and files.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use kprov_contract::prelude::*;
use kprov_kit::atomic::{AtomicFile, found};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The same on the host and in the image. A user's own PATH often lacks the `sbin` folders.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn require_root() -> Result<(), Diagnostic> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(Diagnostic::error("a lab needs root, to make its bridge and containers").help("run kprov with sudo"))
}

pub fn installed(program: &str) -> bool {
    PATH.split(':').any(|dir| Path::new(dir).join(program).is_file())
}

/// A program that gets none of kprov's environment, and that Ctrl-C doesn't cut short.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).stdin(Stdio::null()).process_group(0);
    command
}

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &mut Command) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).join(" ");
    let output = command.output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Like [`run`], with text on standard input.
pub fn feed(command: &mut Command, input: &str) -> Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    run(command.stdin(file))
}

/// Runs `ip` with arguments that hold no spaces.
pub fn ip(arguments: &str) -> Result<String> {
    run(command("ip").args(arguments.split(' ')))
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    pub master: Option<String>,
    flags: Vec<String>,
}

impl Link {
    pub fn all() -> Result<Vec<Link>> {
        Ok(serde_json::from_str(&ip("-json link show")?)?)
    }

    pub fn find(name: &str) -> Result<Option<Link>> {
        Ok(Link::all()?.into_iter().find(|link| link.name == name))
    }

    pub fn is_up(&self) -> bool {
        self.flags.iter().any(|flag| flag == "UP")
    }

    /// One that is already gone, or goes by itself meanwhile, is a success.
    pub fn delete(name: &str) -> Result<()> {
        match ip(&format!("link delete {name}")) {
            Err(error) if Link::find(name)?.is_some() => Err(error),
            _ => Ok(()),
        }
    }
}

/// Waits for a lock on a directory, which lasts until it is dropped.
pub fn lock(dir: &Path) -> Result<File> {
    let file = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
    file.lock().with_context(|| format!("cannot lock {}", dir.display()))?;
    Ok(file)
}

/// Makes a directory, and any missing parents, for root alone.
pub fn make_dir(dir: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))
}

pub fn remove_dir(dir: &Path) -> Result<()> {
    found(fs::remove_dir_all(dir)).map(drop).with_context(|| format!("cannot remove {}", dir.display()))
}

/// What a directory holds, which is nothing if it doesn't exist.
pub fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(found(listing).with_context(|| format!("cannot list {}", dir.display()))?.unwrap_or_default())
}

/// Writes a private file, whole or not at all.
pub fn write(path: &Path, content: &str) -> Result<()> {
    let written = AtomicFile::new(path.into()).write(content.as_bytes(), 0o600, File::sync_all);
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_string_pretty(value)?)
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value = fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    found(value).with_context(|| format!("cannot read {}", path.display()))
}

/// Polls until `done`, and says whether that came in time.
pub fn poll(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        std::thread::sleep((start.elapsed() / 5).clamp(Duration::from_millis(20), Duration::from_secs(1)));
    }
    Ok(true)
}
