//! Fetches the modules whose sources are git repositories.

use std::process::{Command, Stdio};

use kprov_planner::GitSource;

use crate::prelude::*;
use crate::session;

/// Fetches what is missing, or with `upgrade` everything. A fetched module may call for others.
pub fn fetch_modules(upgrade: bool) -> Result<()> {
    let (dir, mut done) = (session::dir()?, BTreeSet::new());
    loop {
        let mut sources = kprov_planner::git_sources(&dir, kprov_cluster::registry().modules);
        sources.retain(|source| (upgrade || !source.checkout().is_dir()) && done.insert(source.checkout()));
        if sources.is_empty() {
            return Ok(());
        }
        for source in sources {
            say!("Fetching {}", one_line(&source.to_string()));
            fetch(&source).with_context(|| format!("cannot fetch {source}"))?;
        }
    }
}

/// The checkout appears whole or not at all, and a failure leaves the previous one.
fn fetch(source: &GitSource) -> Result<()> {
    let checkout = source.checkout();
    let staging = checkout.with_extension(format!("{}.part", std::process::id()));
    workdir::create()?;
    found(fs::remove_dir_all(&staging))?;
    fs::create_dir_all(&staging)?;
    clone(source, &staging).inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    let old = staging.with_extension("old");
    found(fs::rename(&checkout, &old))?;
    fs::rename(&staging, &checkout)?;
    found(fs::remove_dir_all(old))?;
    Ok(())
}

fn clone(source: &GitSource, dir: &Path) -> Result<()> {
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
    ensure!(output.status.success(), "{}", printable(complaint.trim()));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
