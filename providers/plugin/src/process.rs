//! A plugin's program while it runs. However kprov ends, that ends too, with all that it has started.

use std::fs::File;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::StreamExt as _;
use kprov_contract::plugin::Package;
use kprov_kit::job::Job;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::io::AsyncRead;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::output::{self, Output};
use crate::transport::{Greeting, Identity};

/// Tells a plugin that it was not started by mistake.
const COOKIE: (&str, &str) =
    ("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");
/// Its input ends when kprov does. It then ends its whole process group, which the plugin is in.
const GUARD: &str = r#"trap '' HUP INT TERM; read -r _; /bin/rm -rf -- "$1"; kill -s KILL 0"#;
/// A socket's path may have about 100 bytes.
const LONGEST_TEMPORARY_PATH: usize = 60;
/// With these, the SDKs write what they are given to files of their own.
const UNSAFE_VARIABLES: [&str; 5] =
    ["TF_LOG", "TF_LOG_PATH", "TF_ACC_LOG_PATH", "TF_LOG_PATH_MASK", "TF_LOG_SDK_PROTO_DATA_DIR"];
const SDK_LOGS: [&str; 5] = ["", "_PROTO", "_FRAMEWORK", "_HELPER_SCHEMA", "_MUX"];

/// Dropping it kills the plugin.
pub struct Guard {
    shell: std::process::Child,
    _sockets: TempDir,
}

impl Guard {
    fn group(&self) -> Pid {
        Pid::from_child(&self.shell)
    }

    /// Lends kprov's terminal, if there is one, to a helper of the plugin's that prompts, as for a second factor.
    pub fn lend_terminal(&self) -> Option<Job> {
        let job = Job { terminal: File::open("/dev/tty").ok()?, group: self.group() };
        job.lend_if_wanted();
        Some(job)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group(), Signal::KILL);
        let _ = self.shell.wait();
    }
}

pub struct Process {
    child: Child,
    readers: [JoinHandle<()>; 2],
}

fn command(package: &Package, dir: &Path, identity: &Identity) -> Result<Command> {
    let mut command = Command::new(&package.executable);
    let own = std::env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"KPROV_"));
    for name in own.chain(UNSAFE_VARIABLES.map(Into::into)) {
        command.env_remove(name);
    }
    // Left alone, the SDKs log every call at length, which takes longer than the call.
    let (level, name) = (output::asked_level(), package.source.name.to_uppercase().replace('-', "_"));
    command.envs(SDK_LOGS.map(|part| (format!("TF_LOG_SDK{part}"), level.unwrap_or("error"))));
    command.envs(
        ["TF_LOG_PROVIDER".into(), format!("TF_LOG_PROVIDER_{name}")].map(|name| (name, level.unwrap_or("warn"))),
    );
    command.env(COOKIE.0, COOKIE.1).env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
    command.env("PLUGIN_CLIENT_CERT", String::from_utf8(identity.certificate.to_pem()?)?);
    command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Hands each line to `output`, but for the first greeting.
async fn read(
    stream: impl AsyncRead + Unpin,
    output: Arc<Output>,
    mut greeted: Option<oneshot::Sender<Result<Greeting>>>,
) {
    let mut lines = FramedRead::new(stream, AnyDelimiterCodec::new(b"\n".into(), Vec::new()));
    while let Some(Ok(line)) = lines.next().await {
        match greeted.as_ref().and_then(|_| Greeting::parse(str::from_utf8(&line).ok()?)) {
            Some(greeting) => drop(greeted.take().map(|greeted| greeted.send(greeting))),
            None => output.add(&line),
        }
    }
}

impl Process {
    /// Starts it in the root module's directory, and waits for its greeting.
    pub async fn start(
        package: &Package,
        dir: &Path,
        identity: &Identity,
        output: &Arc<Output>,
        patience: Duration,
    ) -> Result<(Process, Guard, Greeting)> {
        let temporary =
            Some(std::env::temp_dir()).filter(|dir| dir.is_dir() && dir.as_os_str().len() <= LONGEST_TEMPORARY_PATH);
        let sockets = tempfile::Builder::new().prefix("kprov-").tempdir_in(temporary.unwrap_or("/tmp".into()));
        let sockets = sockets.context("cannot make a folder for its socket; check TMPDIR")?;
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", GUARD, "kprov-plugin-guard"]).arg(sockets.path()).process_group(0);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let (folder, shell) = (sockets.path().to_owned(), shell.context("cannot run /bin/sh")?);
        let guard = Guard { shell, _sockets: sockets };

        let mut command = command(package, dir, identity)?;
        let child = command.env("PLUGIN_UNIX_SOCKET_DIR", folder).process_group(guard.shell.id().try_into()?).spawn();
        let mut child = child.with_context(|| format!("cannot run {}", package.executable.display()))?;
        let ((greeted, greeting), pipes) = (oneshot::channel(), child.stdout.take().zip(child.stderr.take()));
        let (stdout, stderr) = pipes.context("its output cannot be read")?;
        let readers = [
            tokio::spawn(read(stdout, output.clone(), Some(greeted))),
            tokio::spawn(read(stderr, output.clone(), None)),
        ];
        let mut process = Process { child, readers };
        let greeting = tokio::select! {
            biased;
            Ok(greeting) = greeting => greeting?,
            status = process.ended() => bail!("it ended before it was ready ({})", status?),
            () = tokio::time::sleep(patience) => bail!("it was not ready after {} s", patience.as_secs()),
        };
        Ok((process, guard, greeting))
    }

    /// Waits until it has ended, and its last words are read.
    pub async fn ended(&mut self) -> std::io::Result<ExitStatus> {
        let status = self.child.wait().await;
        // A program that it started may hold its output open.
        let unread = futures::future::join_all(self.readers.iter_mut().filter(|reader| !reader.is_finished()));
        let _ = tokio::time::timeout(Duration::from_millis(500), unread).await;
        status
    }
}
