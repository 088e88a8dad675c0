//! Stopping in good order when asked to, or when the terminal goes away.

use tokio::signal::unix::{SignalKind, signal};

use crate::prelude::*;
use crate::session::RUNTIME;
use crate::terminal::complain;

/// A token that SIGINT, SIGTERM or SIGHUP cancels. After that, either of the first two ends the process.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let _runtime = RUNTIME.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = if ignores_hangups() { None } else { Some(signal(SignalKind::hangup())?) };
    let stop = CancellationToken::new();
    let token = stop.clone();
    RUNTIME.spawn(async move {
        loop {
            tokio::select! {
                // systemd sends SIGHUP straight after SIGTERM.
                biased;
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                // A terminal that closes sends it twice, from the shell and from the kernel.
                Some(()) = async { hangup.as_mut()?.recv().await }, if !token.is_cancelled() => {}
            }
            if token.is_cancelled() {
                complain("\nExiting at once. The next run will pick up the steps that were under way.");
                std::process::exit(1);
            }
            token.cancel();
            complain("\nStopping once the steps under way are recorded. Interrupt again to exit at once.");
        }
    });
    Ok(stop)
}

/// Whether this process was started as `nohup` starts one.
fn ignores_hangups() -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
