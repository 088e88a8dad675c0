//! Parses arguments as Terraform spells them.

use std::ffi::OsString;

/// Gives long flags two dashes, and reads `-switch=true` and `-switch=false` as Go programs do.
/// A flag's separate value, and everything after `--`, stay as they are.
pub fn normalise(root: &clap::Command, mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut command = root;
    let mut normal: Vec<OsString> = arguments.next().into_iter().collect();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        if text == "--" {
            return normal.into_iter().chain([argument]).chain(arguments).collect();
        }
        if !text.starts_with('-') || text.len() <= 2 {
            command = command.find_subcommand(text).unwrap_or(command);
            normal.push(argument);
            continue;
        }
        let flag = text.strip_prefix("--").unwrap_or(&text[1..]);
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known = command.get_arguments().chain(root.get_arguments()).find(|known| known.get_long() == Some(name));
        let is_switch = known.is_some_and(|known| !known.get_action().takes_values());
        let wants_next = known.is_some_and(|known| !is_switch && !known.is_require_equals_set());
        match value {
            Some("false") if is_switch => normal.retain(|earlier| *earlier != *format!("--{name}")),
            Some("true") if is_switch => normal.push(format!("--{name}").into()),
            None if wants_next => {
                let mut joined = OsString::from(format!("--{name}"));
                joined.extend(arguments.next().into_iter().flat_map(|value| ["=".into(), value]));
                normal.push(joined);
            }
            _ => normal.push(format!("--{flag}").into()),
        }
    }
    normal
}

/// Makes a flag that is on unless it is given as `-flag=false`.
pub fn on_by_default(flag: clap::Arg) -> clap::Arg {
    let flag = flag.action(clap::ArgAction::Set).value_name("BOOL").hide_possible_values(true).required(false);
    flag.num_args(0..=1).require_equals(true).default_value("true").default_missing_value("true")
}

/// Words that are meant for another program, and lack the `--` before them.
#[derive(clap::Args)]
pub struct Stray {
    #[arg(hide = true)]
    words: Vec<String>,
}

impl Stray {
    pub fn refuse(&self, command: &str) -> anyhow::Result<()> {
        anyhow::ensure!(self.words.is_empty(), "put `--` before the command: {command} -- {}", self.words.join(" "));
        Ok(())
    }
}
