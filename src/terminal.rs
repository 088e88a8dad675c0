//! Standard output, error and input. Losing any of them never stops a run half way.

use std::borrow::Cow;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use kprov_planner::CancellationToken;

/// `println!` that doesn't panic.
macro_rules! say {
    ($($format:tt)*) => { $crate::terminal::print(&(format!($($format)*) + "\n")) };
}

static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();
/// Whether the lines below the cursor are a frame of the progress display.
static HAS_FRAME: AtomicBool = AtomicBool::new(false);

/// It steps aside to do so, because tmux keeps a screen that is erased from its top left corner in its history.
pub const ERASE_BELOW: &str = "\x1b[K\x1b[C\x1b[J\x1b[D";

pub fn print(text: &str) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        let _ = OUTPUT_ERROR.set(error);
    }
}

/// Prints a frame of the progress display, which `stays` below the cursor or has erased the last one.
pub fn print_frame(frame: &str, stays: bool) {
    let _no_complaint = io::stdout().lock();
    HAS_FRAME.store(stays, Ordering::Relaxed);
    print(frame);
}

pub fn tell(line: &str) {
    say!("{}", one_line(line));
}

/// Writes a line to standard error.
pub fn complain(text: &str) {
    // Only with a frame: a pipe that nobody reads would hold the lock for ever.
    let _no_frame = HAS_FRAME.load(Ordering::Relaxed).then(|| {
        let lock = io::stdout().lock();
        print_frame(ERASE_BELOW, false);
        lock
    });
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Fails if output was lost for any reason but its reader leaving.
pub fn check_output() -> Result<()> {
    OUTPUT_ERROR.get().map_or(Ok(()), |error| bail!("cannot write to standard output: {error}"))
}

/// Before secrets are printed: if the shell has sent them to a file, git is to ignore that file.
pub fn keep_output_from_git() {
    let Some(file) = std::fs::read_link("/proc/self/fd/1").ok().filter(|file| file.is_absolute()) else { return };
    if let Err(error) = kprov_state::keep_from_git(".".as_ref(), &file, kprov_state::Owner::User) {
        complain(&format!("warning: {error}"));
    }
}

pub fn choose_colors(no_color: bool) {
    if no_color || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// Asks a question that only `yes` accepts.
pub fn confirm(question: &str, stop: &CancellationToken) -> bool {
    print(&format!("\n{}\n  Only 'yes' will be accepted.\n\n  Enter a value: ", console::style(question).bold()));
    let (send, answer) = mpsc::channel();
    std::thread::spawn(move || send.send(io::stdin().lines().next()));
    while !stop.is_cancelled() {
        if let Ok(line) = answer.recv_timeout(Duration::from_millis(50)) {
            return matches!(line, Some(Ok(line)) if line.trim() == "yes");
        }
    }
    false
}

/// Whether a character could move the cursor, recolour text or reorder it.
fn is_deceptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a user or a remote host, made safe to print. Newlines and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c| is_deceptive(c) && c != '\n' && c != '\t';
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c| match c {
        '\r' => "\\r".into(),
        c if is_unsafe(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Like [`printable`], on one line.
pub fn one_line(text: &str) -> String {
    printable(text.trim()).replace(['\n', '\t'], " ")
}
