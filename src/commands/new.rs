//! `kprov new`.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kprov_templates::{PLATFORMS, Platform};

use super::prelude::*;
use crate::starter::{ignore, starter};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the nodes run
    #[arg(value_parser = platforms(), ignore_case = true)]
    platform: &'static Platform,

    /// The directory to write in. The cluster is named after it
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

fn platforms() -> impl TypedValueParser<Value = &'static Platform> {
    let names = PossibleValuesParser::new(PLATFORMS.iter().map(|it| PossibleValue::new(it.name).help(it.about)));
    names.try_map(|name| PLATFORMS.iter().find(|it| it.name.eq_ignore_ascii_case(&name)).ok_or("no such platform"))
}

pub fn run(Arguments { platform, dir }: &Arguments) -> Result<Exit> {
    if platform.name == "aws" && !cfg!(feature = "aws") {
        let error = Diagnostic::error("this kprov was built without AWS");
        bail!(error.help("build it again without `--no-default-features`"));
    }
    let (files, ignored) = starter(platform, dir);
    let entries = found(fs::read_dir(dir)).with_context(|| format!("cannot list {}", dir.display()))?;
    for entry in entries.into_iter().flatten() {
        let path = entry?.path();
        let name = path.to_string_lossy().to_lowercase();
        if files.contains_key(&path) || [".tf", ".tf.json", ".tofu"].iter().any(|end| name.ends_with(end)) {
            let error = Diagnostic::error(format!("{} already exists", path.display()));
            bail!(error.help("nothing was changed; choose a directory that has no configuration"));
        }
    }
    new_files::create(&files)?;
    let gitignore = ignore(dir, &ignored)?;

    for path in files.keys().chain([&gitignore]) {
        say!("Wrote {}", one_line(&path.to_string_lossy()));
    }
    let steps =
        if platform.name == "local" { "`sudo kprov prepare-lab` and `sudo kprov apply`" } else { "`kprov apply`" };
    say!("\nEdit main.tf, whose comments say what to set. Then run {steps} in that directory.");
    Ok(Exit::SUCCESS)
}
