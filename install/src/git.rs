//! Checks a module out of a git repository, with the user's own git and its settings.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use kprov_planner::GitSource;

/// `dir` must not exist.
pub fn clone(source: &GitSource, dir: &Path) -> Result<()> {
    fs::create_dir(dir)?;
    let git = |arguments: &[&str]| git(source, dir, arguments);
    let revision = source.revision.as_deref();
    let branch = revision.map(|revision| format!("--branch={revision}")).filter(|_| source.shallow);
    let mut arguments = vec!["clone", "--quiet", "--no-checkout", "--origin=origin"];
    arguments.extend(source.shallow.then_some("--depth=1").into_iter().chain(branch.as_deref()));
    git(&[&arguments[..], &["--", &source.url, "."]].concat())?;

    let revision = revision.unwrap_or("HEAD");
    let resolve = |name: &str| git(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
    let commit = resolve(revision).or_else(|_| resolve(&format!("origin/{revision}"))).ok();
    let commit = commit.with_context(|| format!("it has no branch, tag or commit {revision:?}"))?;
    git(&["checkout", "--quiet", "--detach", commit.trim()])?;
    if dir.join(".gitmodules").exists() {
        git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
    }
    Ok(fs::remove_dir_all(dir.join(".git"))?)
}

fn git(source: &GitSource, dir: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    // In a git hook these name the user's own repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    let output = command.args(arguments).current_dir(dir).stdin(Stdio::null()).output();
    let output = output.context("cannot run git; install it")?;
    let complaint = String::from_utf8_lossy(&output.stderr).replace(source.credentials().unwrap_or_default(), "");
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
