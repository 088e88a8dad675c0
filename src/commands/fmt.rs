//! `kprov fmt`.

use std::ops::Range;

use similar::{Algorithm, DiffOp};

use super::prelude::*;
use crate::inputs::{is_source, read_source};

#[derive(clap::Args)]
#[command(mut_arg("list", on_by_default), mut_arg("write", on_by_default))]
#[expect(clippy::duplicated_attributes, reason = "they are for different flags")]
pub struct Arguments {
    /// Files or directories; `-` formats standard input
    #[arg(default_value = ".")]
    targets: Vec<PathBuf>,

    /// Change nothing, and exit with 3 if a file needs formatting
    #[arg(long)]
    check: bool,

    /// Show the changes
    #[arg(long)]
    diff: bool,

    /// Include subdirectories
    #[arg(long)]
    recursive: bool,

    /// With false, don't name the files that need formatting
    #[arg(long)]
    list: bool,

    /// With false, leave the files as they are
    #[arg(long)]
    write: bool,
}

/// A file that doesn't parse is reported and left alone, and the others are still formatted.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let mut files = Vec::new();
    for target in &arguments.targets {
        if target.is_dir() {
            find(target, arguments.recursive, &mut files).with_context(|| format!("cannot list {target:?}"))?;
        } else {
            ensure!(is_stdin(target) || is_source(target), "{target:?} is not a directory, or a .tf or .tfvars file");
            files.push(target.clone());
        }
    }
    let (mut failed, mut untidy) = (false, false);
    for file in files {
        match format(arguments, &file) {
            Ok(differs) => untidy |= differs,
            Err(error) => {
                View::Human.failure(error);
                failed = true;
            }
        }
    }
    Ok(match (failed, untidy && arguments.check) {
        (true, _) => Exit::FAILURE,
        (_, true) => Exit::UNFORMATTED,
        _ => Exit::SUCCESS,
    })
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Skips what is hidden, and links to directories.
fn find(dir: &Path, recursive: bool, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(dir)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
        let path = entry.path();
        if recursive && entry.file_type()?.is_dir() {
            find(&path, recursive, files)?;
        } else if is_source(&path) && !path.is_dir() {
            files.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    Ok(())
}

/// Says whether the file needed formatting.
fn format(arguments: &Arguments, path: &Path) -> Result<bool> {
    let stdin = is_stdin(path);
    let name = if stdin { "<stdin>".into() } else { path.display().to_string() };
    let before = if stdin { read_source(io::stdin()) } else { fs::File::open(path).and_then(read_source) };
    let before = before.with_context(|| format!("cannot read {name}"))?;
    // Which variables are sensitive is not known here.
    let may_be_secret = name.to_lowercase().ends_with(".tfvars");
    let after = kprov_lang::format(&name, &before);
    let after = after.map_err(|error| if may_be_secret { error.without_source(|_| false) } else { error })?;
    let differs = after.as_bytes() != before;
    let (list, write) = (arguments.list && !stdin, arguments.write && !stdin && !arguments.check);

    if differs && write {
        atomic::rewrite(path, after.as_bytes())?;
    }
    if differs && list {
        say!("{}", one_line(&name));
    }
    if differs && arguments.diff {
        let hunks = hunks(&String::from_utf8_lossy(&before), &after);
        terminal::print(&format!("--- old/{name}\n+++ new/{name}\n{hunks}"));
    }
    if !(list || write || arguments.diff || arguments.check) {
        terminal::print(&after);
    }
    Ok(differs)
}

/// The body of a unified diff.
fn hunks(before: &str, after: &str) -> String {
    let [old, new] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let mut text = String::new();
    for hunk in similar::group_diff_ops(similar::capture_diff_slices(Algorithm::Patience, &old, &new), 3) {
        let range = |side: fn(&DiffOp) -> Range<usize>| {
            let (start, length) = (side(&hunk[0]).start, hunk.iter().map(|step| side(step).len()).sum::<usize>());
            format!("{},{length}", start + usize::from(length > 0))
        };
        text += &format!("@@ -{} +{} @@\n", range(DiffOp::old_range), range(DiffOp::new_range));
        for change in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let line = change.value();
            let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{line}{end}", change.tag());
        }
    }
    text
}
