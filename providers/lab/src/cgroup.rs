//! Ends containers by their cgroups, which works even where runc's own records are lost.

use std::fs;

use kprov_contract::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use super::system;

/// The cgroups, in every hierarchy, of the containers whose names start with `prefix`.
pub fn find(prefix: &str) -> Vec<PathBuf> {
    find_below(Path::new("/sys/fs/cgroup"), prefix)
}

fn find_below(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let is_wanted = |group: &Path| group.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix));
    subgroups(dir).flat_map(|child| if is_wanted(&child) { vec![child] } else { find_below(&child, prefix) }).collect()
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
