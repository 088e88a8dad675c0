//! Running a command on a terminal of its own.

use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use super::Process;
use super::libraries::*;

/// Also gives the terminal's other end.
pub fn in_a_terminal(mut command: Command, rows: u16, columns: u16) -> (Process, File) {
    let open = |path: &str| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap();
    let (window, mut number) = (open("/dev/ptmx"), 0u32);
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the descriptor is open, and the number and the size outlive the calls.
    unsafe {
        assert_eq!(libc::unlockpt(window.as_raw_fd()), 0);
        assert_eq!(libc::ioctl(window.as_raw_fd(), libc::TIOCGPTN, &raw mut number), 0);
        assert_eq!(libc::ioctl(window.as_raw_fd(), libc::TIOCSWINSZ, &raw const size), 0);
    }
    let terminal = || open(&format!("/dev/pts/{number}"));
    command.stdin(terminal()).stdout(terminal()).stderr(terminal());
    // SAFETY: both calls may be made between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, 0);
            Ok(())
        });
    }
    (Process(command.spawn().unwrap()), window)
}
