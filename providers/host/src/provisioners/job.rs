//! Keeps a local command alive when kprov's terminal closes.
//!
//! A terminal that closes signals kprov's whole process group. kprov then lets the step finish, so the command has a
//! group of its own. kprov stands in for the terminal: it passes Ctrl-C on, and lends it to a command that prompts.

use std::fs::File;
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process_group, waitid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// One command has the terminal at a time.
static LENDING: Mutex<()> = Mutex::new(());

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

struct Job {
    terminal: File,
    group: Pid,
}

impl Job {
    fn signal(&self, signals: &[Signal]) {
        signals.iter().for_each(|signal| _ = kill_process_group(self.group, *signal));
    }

    /// The system stops a group that reads the terminal without having it.
    fn lend_if_wanted(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let _turn = LENDING.lock();
        if !matches!(waitid(WaitId::Pid(self.group), options), Ok(Some(_))) {
            return;
        }
        match tcgetpgrp(&self.terminal) {
            Ok(holder) if holder == getpgrp() => _ = tcsetpgrp(&self.terminal, self.group),
            Ok(holder) if holder != self.group => return,
            _ => {}
        }
        self.signal(&[Signal::CONT]);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if tcgetpgrp(&self.terminal) != Ok(self.group) {
            return;
        }
        // Taking the terminal back would otherwise stop kprov.
        // SAFETY: all zeroes are a valid `sigset_t`, and both sets outlive the calls.
        unsafe {
            let (mut blocked, mut before) = std::mem::zeroed::<(libc::sigset_t, libc::sigset_t)>();
            libc::sigaddset(&raw mut blocked, libc::SIGTTOU);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
            let _ = tcsetpgrp(&self.terminal, getpgrp());
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        }
    }
}
