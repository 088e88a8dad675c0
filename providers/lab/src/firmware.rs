//! What makes `systemctl reboot` on a lab machine start its container again.

use std::fs::{self, File};

use kprov_contract::prelude::*;
use kprov_kit::atomic::found;

use super::container::Container;
use super::system;

/// In the root of the machine's disk.
const MARK: &str = ".kprov-reboot";
/// Held for as long as `restart.sh` waits.
const LOCK: &str = "restart.lock";

/// Whether something would start the container again.
pub fn is_present(container: &Container) -> bool {
    File::open(container.dir.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err())
}

/// Forgets a reboot that the machine asked for before it was stopped.
pub fn reset(container: &Container) -> Result<()> {
    Ok(found(fs::remove_file(container.dir.join("disk/upper").join(MARK))).map(drop)?)
}

/// Has a running container started again from its `config.json` when it reboots. `wiring` is the end of the script's
/// arguments.
pub fn install(container: &Container, wiring: [&str; 4]) -> Result<()> {
    let pid = container.pid()?.context("the machine has stopped")?;
    // systemd runs what is in this folder as its last act, and says why it is shutting down.
    let hook = format!(
        r#"mkdir -p "${{0%/*}}"; printf '%s\n' '#!/bin/sh' '[ "$1" != reboot ] || : >/{MARK}' >"$0"; chmod 755 "$0""#
    );
    system::run(container.exec("sh").args(["-ec", &hook, "/lib/systemd/system-shutdown/kprov-reboot"]))?;
    system::write(&container.dir.join("restart.sh"), include_str!("restart.sh"))?;
    let log = File::options().append(true).create(true).open(container.log_path())?;
    let mut command = system::command("setsid");
    command.args(["--fork", "flock", "--close", LOCK, "sh", "restart.sh", &container.name, &pid.to_string()]);
    command.arg(format!("disk/upper/{MARK}")).args(wiring).current_dir(&container.dir);
    let status = command.stdout(log.try_clone()?).stderr(log).status()?;
    ensure!(status.success(), "cannot start what restarts the machine:\n{}", container.log());
    Ok(())
}
