//! How a run ends.

use std::process::ExitCode;

/// The exit status.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success,
    Failure,
    Changes,
    Unhealthy,
    Unformatted,
    /// That of a command on another machine.
    Remote(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> ExitCode {
        ExitCode::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::Changes | Exit::Unhealthy => 2,
            Exit::Unformatted => 3,
            Exit::Remote(status) => status,
        })
    }
}
