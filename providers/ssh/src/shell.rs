//! A person's own session on a host.

use std::io::{IsTerminal, Read};

use bytes::Bytes;
use kprov_contract::prelude::*;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncRead;
use tokio::signal::unix::{SignalKind, signal};

use super::SshHost;
use super::host::{Host, SCRIPT_PATH, converse, quote};
use super::relay::{Purpose, Terminal};

/// The `ssh_host` whose name is or starts with `node`.
pub fn find_host(ctx: &Context, node: &str) -> Result<SshHost> {
    let hosts = ctx.objects::<SshHost>();
    let names = hosts.iter().map(|host| host.view().text(SshHost::NAME).unwrap_or_default()).collect_vec();
    Ok(hosts[find(&names, node)?].decode()?)
}

impl Host {
    /// Runs `command`, or else a login shell, as the SSH user and on this process's standard streams. Returns its exit
    /// status.
    pub async fn attach(&self, command: Option<String>) -> Result<i32> {
        let interactive = std::io::stdin().is_terminal() && (command.is_none() || std::io::stdout().is_terminal());
        let terminal = interactive.then(|| {
            let name = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
            Arc::new(Terminal { name, size: Mutex::new(window_size()) })
        });
        let opened = self.open(Purpose::Session { command, terminal: terminal.clone() }).await?;

        let _raw = interactive.then(RawMode::enter).transpose()?;
        let mut resized = signal(SignalKind::window_change())?;
        let mut talk = std::pin::pin!(converse(opened, keyboard(), tokio::io::stdout(), tokio::io::stderr()));
        loop {
            tokio::select! {
                status = &mut talk => return status,
                _ = resized.recv() => terminal.iter().for_each(|terminal| *terminal.size.lock() = window_size()),
            }
        }
    }

    /// Like [`Host::attach`] for a simple command, as root unless sudo is turned off. Unlike a script, it shows among the
    /// arguments of processes.
    pub async fn attach_as_root(&self, command: &str) -> Result<i32> {
        let sudo = if self.sudo { "sudo -n " } else { "" };
        self.attach(Some(format!("{sudo}sh -c {}", quote(&format!("{SCRIPT_PATH}; exec {command}"))))).await
    }
}

/// The position of the name that `node` stands for.
fn find(names: &[&str], node: &str) -> Result<usize> {
    fn short(name: &str) -> &str {
        name.split('.').next().unwrap_or(name)
    }
    let node = node.trim_end_matches('.');
    if let Some(exact) = names.iter().position(|name| name.eq_ignore_ascii_case(node)) {
        return Ok(exact);
    }
    let matches = names.iter().positions(|name| short(name).eq_ignore_ascii_case(node)).collect_vec();
    bail!(match matches[..] {
        [only] => return Ok(only),
        [] if names.is_empty() => Diagnostic::error("state holds no hosts").help("run `kprov apply` first"),
        [] => Diagnostic::error(format!("there is no host named `{node}`"))
            .help(format!("the hosts include {}", names.iter().take(20).join(", ")))
            .suggesting(node, names.iter().flat_map(|name| [*name, short(name)])),
        _ => Diagnostic::error(format!("several hosts are named `{node}`"))
            .help(format!("use one of {}", matches.iter().take(20).map(|at| names[*at]).join(", "))),
    })
}

fn window_size() -> (u32, u32) {
    tcgetwinsize(std::io::stdin()).map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// Standard input, read by a thread that nothing waits for. A read from `tokio::io::stdin` would keep
/// the runtime from shutting down until the next key.
fn keyboard() -> impl AsyncRead + Unpin {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
            if sender.blocking_send(std::io::Result::Ok(Bytes::copy_from_slice(&buffer[..count]))).is_err() {
                break;
            }
        }
    });
    tokio_util::io::StreamReader::new(futures::stream::poll_fn(move |task| receiver.poll_recv(task)))
}

/// Passes every key to the host until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<RawMode> {
        let saved = tcgetattr(std::io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(std::io::stdin(), OptionalActions::Now, &raw)?;
        Ok(RawMode(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(std::io::stdin(), OptionalActions::Drain, &self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_found_by_full_or_short_name() {
        let hosts = ["cp1.a.test", "w1.a.test", "w1.b.test"];
        let error = |node| find(&hosts, node).err().unwrap().to_string();
        assert_eq!(find(&hosts, "CP1").unwrap(), 0);
        assert_eq!(find(&hosts, "w1.b.test.").unwrap(), 2);
        assert!(error("w1").contains("w1.a.test, w1.b.test"));
        assert!(error("cp2").contains("did you mean `cp1`?"));
    }
}
