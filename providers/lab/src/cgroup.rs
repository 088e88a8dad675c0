//! Ends containers by their cgroups, which works even where runc's own records are lost.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::system;

/// The cgroups, in every hierarchy, of the containers whose names start with `prefix`.
pub fn find(prefix: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::from("/sys/fs/cgroup")];
    while let Some(dir) = pending.pop() {
        for child in subgroups(&dir) {
            let name = child.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(prefix) {
                found.push(child);
            } else {
                pending.push(child);
            }
        }
    }
    found
}

/// Kills whatever is in those cgroups, and removes them.
pub fn remove(prefix: &str) -> Result<()> {
    let mut left = find(prefix);
    let removed = system::poll(Duration::from_secs(60), || {
        left.retain(|group| !clear(group));
        Ok(left.is_empty())
    })?;
    ensure!(removed, "the processes in {} won't end", left[0].display());
    Ok(())
}

fn clear(group: &Path) -> bool {
    for line in fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default().lines() {
        if let Some(pid) = line.parse().ok().and_then(Pid::from_raw) {
            // It fails only if the process has just ended.
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    // In cgroup v1, a frozen process can't even die.
    if group.join("freezer.state").exists() {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
    }
    for child in subgroups(group) {
        clear(&child);
    }
    fs::remove_dir(group).is_ok() || !group.exists()
}

/// Cgroups come and go, so one that can't be listed counts as empty.
fn subgroups(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
