//! How a run ends.

/// The exit status.
#[derive(Clone, Copy, PartialEq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Exit = Exit(0);
    pub const FAILURE: Exit = Exit(1);
    pub const CHANGES: Exit = Exit(2);
    pub const UNHEALTHY: Exit = Exit(2);
    pub const UNFORMATTED: Exit = Exit(3);

    /// That of a command on a host.
    pub fn of_command(status: i32) -> Exit {
        Exit(u8::try_from(status).unwrap_or(u8::MAX))
    }
}
