//! Keeps a local command alive when kprov's terminal closes.
//!
//! A terminal that closes signals kprov's whole process group. kprov then lets the step finish, so the command has a
//! group of its own. kprov stands in for the terminal: it passes Ctrl-C on, and lends it to a command that prompts.

use std::fs::File;
use std::io;
use std::time::Duration;

use kprov_kit::job::Job;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Stands in for the terminal until it is dropped.
pub type Minder = JoinSet<()>;

pub fn spawn(command: &mut Command) -> io::Result<(Child, Minder)> {
    let Ok(terminal) = File::open("/dev/tty") else { return Ok((command.spawn()?, Minder::new())) };
    let mut interrupts = signal(SignalKind::interrupt())?;
    let child = command.process_group(0).spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it has not been waited for");
    let job = Job { terminal, group };
    let mind = async move {
        loop {
            tokio::select! {
                _ = interrupts.recv() => job.signal(&[Signal::INT, Signal::CONT]),
                () = tokio::time::sleep(LOOK_INTERVAL) => job.lend_if_wanted(),
            }
        }
    };
    Ok((child, Minder::from_iter([mind])))
}
