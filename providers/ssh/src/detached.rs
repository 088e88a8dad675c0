//! Users' commands, which may leave a process running.

use uuid::Uuid;

/// A script that runs the simple command `command` and ends when that does, with its status. Its standard error joins
/// its standard output. What it leaves in the background lives on.
pub fn detached(command: &str) -> String {
    format!("{}detached {} {command}", include_str!("detached.sh"), Uuid::new_v4().simple())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::detached;
    use crate::quote;

    #[test]
    fn output_and_status_come_through_whole() {
        for shell in ["sh", "bash"] {
            for (script, printed, status) in [
                ("printf ' a\\\\n\\n'; printf b >/dev/stderr; exit 3", " a\\n\nb", 3),
                ("exec > >(sleep 0.1; cat); echo late", "late\n", 0),
                ("exit 0", "", 0),
            ] {
                let script = detached(&format!("bash -c {}", quote(script)));
                let output = Command::new(shell).args(["-ec", &script]).output().unwrap();
                assert_eq!((&*String::from_utf8_lossy(&output.stdout), output.status.code()), (printed, Some(status)));
            }
        }
    }
}
