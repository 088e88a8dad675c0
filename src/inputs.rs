//! Gathers values for variables, in Terraform's order of precedence.

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use kprov_lang::limits::FILE_BYTES;

use crate::prelude::*;

/// `-var` and `-var-file`, in the order that they were given.
#[derive(Default)]
pub struct Variables(Vec<Given>);

enum Given {
    Flag(String),
    File(PathBuf),
}

impl Variables {
    /// Those that `-var-file` names.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter_map(|given| if let Given::File(path) = given { Some(path) } else { None })
    }

    /// Whether each flag sets one of these variables, and each file may.
    pub fn are_among(&self, names: &BTreeSet<Str>) -> bool {
        self.0.iter().all(|given| match given {
            Given::Flag(flag) => flag.split('=').next().is_some_and(|name| names.contains(name)),
            Given::File(_) => !names.is_empty(),
        })
    }

    /// Every input, weakest first.
    pub fn gather(&self) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for (name, text) in std::env::vars_os() {
            if let Some(name) = name.to_str().and_then(|name| name.strip_prefix("TF_VAR_")) {
                let text = text.into_string().ok().with_context(|| format!("TF_VAR_{name} is not UTF-8"))?;
                inputs.push(Input::Environment { name: name.into(), text });
            }
        }
        for given in automatic_files()?.iter().chain(&self.0) {
            inputs.push(match given {
                Given::Flag(flag) => {
                    // The flag is not quoted back, because it may be a secret that lacks its name.
                    let (name, text) = flag.split_once('=').context("-var takes NAME=VALUE, and one has no `=`")?;
                    Input::Flag { name: name.into(), text: text.into() }
                }
                Given::File(path) => {
                    let (name, bytes) = (path.display().to_string(), fs::File::open(path).and_then(read_source));
                    let bytes = bytes.with_context(|| format!("cannot read the variables file {name}"))?;
                    Input::File { name, bytes }
                }
            });
        }
        Ok(inputs)
    }
}

pub fn is_source(path: &Path) -> bool {
    [".tf", ".tofu", ".tfvars"].iter().any(|suffix| path.to_string_lossy().to_lowercase().ends_with(suffix))
}

/// Stops just past the size that the parser refuses.
pub fn read_source(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn automatic_files() -> Result<Vec<Given>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(".").context("cannot list the working directory")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let stem = name.strip_suffix(".json").unwrap_or(&name);
        if stem == "terraform.tfvars" || stem.ends_with(".auto.tfvars") {
            files.push((stem != "terraform.tfvars", name));
        }
    }
    Ok(files.into_iter().sorted().map(|(_, name)| Given::File(name.into())).collect())
}

impl clap::Args for Variables {
    fn augment_args(command: clap::Command) -> clap::Command {
        let repeated = |name: &'static str| Arg::new(name).long(name).action(ArgAction::Append);
        let file = repeated("var-file").value_name("FILE").value_parser(value_parser!(PathBuf));
        let flag = repeated("var").value_name("NAME=VALUE").help("Set a variable");
        command.arg(flag).arg(file.help("Set variables from a file"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Variables::augment_args(command)
    }
}

impl clap::FromArgMatches for Variables {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Variables, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let flags = matches.get_many("var").into_iter().flatten().cloned().map(Given::Flag);
        let files = matches.get_many("var-file").into_iter().flatten().cloned().map(Given::File);
        let given = places("var").zip(flags).chain(places("var-file").zip(files));
        Ok(Variables(given.sorted_by_key(|(place, _)| *place).map(|(_, given)| given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Variables::from_arg_matches(matches).map(|variables| *self = variables)
    }
}
