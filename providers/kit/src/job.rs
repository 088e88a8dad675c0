//! A process group of its own, which borrows kprov's terminal when it prompts.

use std::fs::File;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process_group, waitid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// One job has the terminal at a time.
static LENDING: Mutex<()> = Mutex::new(());

/// Dropping it takes the terminal back.
pub struct Job {
    pub terminal: File,
    /// Its leader is a child of kprov.
    pub group: Pid,
}

impl Job {
    pub fn signal(&self, signals: &[Signal]) {
        signals.iter().for_each(|signal| _ = kill_process_group(self.group, *signal));
    }

    /// The system stops a group that reads the terminal without having it.
    pub fn lend_if_wanted(&self) {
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
