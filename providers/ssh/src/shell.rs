//! A person's own session on a host.

use std::io::{IsTerminal, Read};
use std::sync::Mutex;

use bytes::Bytes;
use kprov_contract::prelude::*;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncRead;
use tokio::signal::unix::{SignalKind, signal};

use super::relay::{Purpose, Terminal};
use super::{Pool, SshHost, host::converse};

/// Runs `command`, or else a login shell, as the SSH user of the `ssh_host` whose name is or starts
/// with `node`, on this process's standard streams. Returns its exit status. As with `ssh`, the
/// words of `command` are joined with spaces and read by the remote shell.
pub async fn shell(ctx: &Context, node: &str, command: &[String]) -> Result<i32> {
    let hosts = ctx.objects::<SshHost>().iter().map(Stored::decode).collect::<Result<Vec<_>, _>>()?;
    let host = Pool::new().host_of(find(&hosts, node)?)?;

    let command = (!command.is_empty()).then(|| command.join(" "));
    let interactive = std::io::stdin().is_terminal() && (command.is_none() || std::io::stdout().is_terminal());
    let terminal = interactive.then(|| {
        let name = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
        Arc::new(Terminal { name, size: Mutex::new(window_size()) })
    });
    let opened = host.open(Purpose::Session { command, terminal: terminal.clone() }).await?;

    let _raw = interactive.then(RawMode::enter).transpose()?;
    let mut resized = signal(SignalKind::window_change())?;
    let mut talk = std::pin::pin!(converse(opened, keyboard(), tokio::io::stdout(), tokio::io::stderr()));
    loop {
        tokio::select! {
            status = &mut talk => return status,
            _ = resized.recv() => {
                if let Some(terminal) = &terminal {
                    *terminal.size.lock().expect("no holder panics") = window_size();
                }
            }
        }
    }
}

fn find<'a>(hosts: &'a [SshHost], node: &str) -> Result<&'a SshHost> {
    fn short(name: &str) -> &str {
        name.split('.').next().unwrap_or(name)
    }
    let node = node.trim_end_matches('.');
    if let Some(exact) = hosts.iter().find(|host| host.name.eq_ignore_ascii_case(node)) {
        return Ok(exact);
    }
    let matches: Vec<_> = hosts.iter().filter(|host| short(&host.name).eq_ignore_ascii_case(node)).collect();
    let list = |hosts: Vec<&SshHost>| hosts.into_iter().take(20).map(|host| &*host.name).collect::<Vec<_>>().join(", ");
    bail!(match matches[..] {
        [only] => return Ok(only),
        [] if hosts.is_empty() => Diagnostic::error("state holds no hosts").help("run `kprov apply` first"),
        [] => Diagnostic::error(format!("there is no host named `{node}`"))
            .help(format!("the hosts include {}", list(hosts.iter().collect())))
            .suggesting(node, hosts.iter().flat_map(|host| [&*host.name, short(&host.name)])),
        _ =>
            Diagnostic::error(format!("several hosts are named `{node}`")).help(format!("use one of {}", list(matches))),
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
        let hosts = ["cp1.a.test", "w1.a.test", "w1.b.test"].map(SshHost::named);
        let error = |node| find(&hosts, node).err().unwrap().to_string();
        assert_eq!(find(&hosts, "CP1").unwrap().name, hosts[0].name);
        assert_eq!(find(&hosts, "w1.b.test.").unwrap().name, hosts[2].name);
        assert!(error("w1").contains("w1.a.test, w1.b.test"));
        assert!(error("cp2").contains("did you mean `cp1`?"));
    }
}
