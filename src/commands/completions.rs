//! `kprov completions`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that will load the script
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

/// Bash splits `-format=h` into three words. A flag that is begun with two dashes completes to one.
const BASH_WORDS: &str = r#"    prev="$3"
    [[ $prev != = ]] || prev=${COMP_WORDS[COMP_CWORD - 2]}
    cur=${cur/#--/-} prev=${prev/#--/-}
"#;

/// Fish's `argparse`, which looks for the verb, knows long flags only by two dashes.
const FISH_WORDS: &str = r"(commandline -opc | string replace -r -- '^-(\w[\w-])' '--$1')";

/// clap_complete writes two dashes, so its scripts are amended to offer the one that Terraform's users type.
pub fn run(Arguments { shell }: &Arguments, mut command: clap::Command) -> Result<Exit> {
    let mut generate = |shell: clap_complete::Shell| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "kprov", &mut script);
        String::from_utf8(script)
    };
    let script = match shell {
        Shell::Bash => generate(clap_complete::Shell::Bash)?.replace("    prev=\"$3\"\n", BASH_WORDS),
        Shell::Fish => generate(clap_complete::Shell::Fish)?.replace("(commandline -opc)", FISH_WORDS),
        Shell::Zsh => generate(clap_complete::Shell::Zsh)?,
    };
    terminal::print(&long_flags(&command).iter().fold(script, |script, flag| match shell {
        Shell::Fish => script.replace(&format!(" -l {flag} "), &format!(" -o {flag} ")),
        Shell::Bash | Shell::Zsh => script.replace(&format!("--{flag}"), &format!("-{flag}")),
    }));
    Ok(Exit::SUCCESS)
}

/// The names of the long flags of a command and of all its verbs.
fn long_flags(command: &clap::Command) -> BTreeSet<&str> {
    let own = command.get_arguments().filter_map(clap::Arg::get_long);
    own.chain(command.get_subcommands().flat_map(long_flags)).collect()
}
