//! `kprov eject`.

use kprov_lang::{Files, LocalFiles};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The names of `module` blocks in this directory [default: the only one that calls a built-in module]
    #[arg(value_name = "MODULE")]
    names: Vec<String>,

    /// Where to put the copies, each in a folder of its own
    #[arg(long, value_name = "DIR", default_value = "modules", value_hint = clap::ValueHint::DirPath)]
    to: String,
}

/// Checks everything, then copies, then edits. So a run that dies leaves a configuration that still works.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let library = kprov_cluster::registry().modules;
    let ejection = kprov_planner::eject(&session::dir()?, library, &arguments.names, Path::new(&arguments.to))?;
    if let Some(link) = ejection.edits.keys().find(|path| path.is_symlink()) {
        let error = Diagnostic::error(format!("{} is a link, which other directories may share", link.display()));
        bail!(error.help("replace it with a copy of the file"));
    }
    let missing = ejection.copies.iter().map(|(dir, files)| lacking(dir, files));
    new_files::create(&missing.flatten_ok().try_collect()?)?;
    ejection.edits.iter().try_for_each(|(path, content)| atomic::rewrite(path, content))?;

    say!("Copied out {}.", one_line(&ejection.copies.keys().map(|dir| dir.display()).join(", ")));
    for (name, source) in &ejection.calls {
        say!("module.{name} now has source = {}.", kprov_lang::quote(source));
    }
    say!("No address has changed. The copies are yours to edit and commit, and a new kprov won't update them.");
    Ok(Exit::SUCCESS)
}

/// The files that `dir` doesn't have yet. An earlier ejection may have left some, but it must hold nothing else.
fn lacking(dir: &Path, files: &FileSet) -> Result<FileSet> {
    let present = LocalFiles { root: PathBuf::new() }.list(dir).with_context(|| format!("cannot list {dir:?}"))?;
    if let Some(other) = present.iter().find(|path| fs::read(dir.join(path)).ok().as_ref() != files.get(*path)) {
        let message = format!("{} exists, and is not what kprov would write", dir.join(other).display());
        bail!(Diagnostic::error(message).help("nothing was changed; choose another place with -to=DIR"));
    }
    let absent = files.iter().filter(|(path, _)| !present.contains(path));
    Ok(absent.map(|(path, content)| (dir.join(path), content.clone())).collect())
}
