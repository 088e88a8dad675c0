//! `kprov man`.

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::prelude::*;

const DESCRIPTION: &str = "kprov plans and applies Kubernetes clusters that are described in Terraform's language, in \
    the *.tf files of one directory. The plan shows every file, restart and etcd membership change, and apply does \
    exactly that. Start with \"kprov new PLATFORM DIR\". Long flags take one dash or two.";

const EXIT_STATUS: &[(&str, &str)] = &[
    ("0", "Success."),
    ("1", "An error, a mistake in the arguments, an interrupt or a declined plan."),
    ("2", "There are changes (plan -detailed-exitcode) or there is drift (drift)."),
    ("3", "A file needs formatting (fmt -check)."),
];

const ENVIRONMENT: &[(&str, &str)] = &[
    ("TF_VAR_name", "The value of a variable."),
    ("KPROV_STATE_PASSPHRASE", "Encrypts the state, saved plans and backups."),
    ("KPROV_STATE_RECIPIENTS", "Public age keys to encrypt them to instead."),
    ("KPROV_STATE_IDENTITY, KPROV_STATE_IDENTITY_FILE", "The secret age key that opens them."),
    ("KPROV_BACKUP_IDENTITY_FILE", "A secret age key that only opens backups."),
    ("KPROV_CACHE_DIR", "Where programs and the local platform's image are kept; by default ~/.cache/kprov."),
    ("NO_COLOR", "Turns colour off."),
];

const FILES: &[(&str, &str)] = &[
    ("*.tf, *.tfvars", "The configuration and its variables."),
    ("kprov.state*", "The local state, with its journal and history. It holds the cluster's keys."),
    (".kprov/", "What this directory remembers. Deleting it loses no state."),
    ("share/doc/kprov/", "The full manual and the examples, where a release is installed."),
];

/// One page for all the verbs.
pub fn run(command: &Command) -> Result<Exit> {
    let man = Man::new(command.clone().long_about(DESCRIPTION).override_usage("kprov [-chdir=DIR] VERB [FLAGS]"));
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    Roff::new().control("SH", ["VERBS"]).to_writer(&mut page)?;
    verbs(command, "kprov", &mut page)?;
    for (title, rows) in [("EXIT STATUS", EXIT_STATUS), ("ENVIRONMENT", ENVIRONMENT), ("FILES", FILES)] {
        let mut section = Roff::new();
        section.control("SH", [title]);
        for (name, meaning) in rows {
            section.control("TP", []).text([bold(*name)]).text([roman(*meaning)]);
        }
        section.to_writer(&mut page)?;
    }
    // A flag is bold, and has one dash as Terraform's users type it.
    terminal::print(&String::from_utf8(page)?.replace(r"\fB\-\-", r"\fB\-"));
    Ok(Exit::SUCCESS)
}

fn verbs(command: &Command, path: &str, page: &mut Vec<u8>) -> Result<()> {
    for verb in command.get_subcommands() {
        let path = format!("{path} {}", verb.get_name());
        let man = Man::new(verb.clone().bin_name(&path).disable_help_flag(true));
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        Roff::new().control("SS", [path.as_str()]).to_writer(page)?;
        for line in String::from_utf8(sections)?.lines().filter(|line| *line != ".SH OPTIONS") {
            page.extend(if line.starts_with(".SH") { ".PP" } else { line }.bytes().chain([b'\n']));
        }
        verbs(verb, &path, page)?;
    }
    Ok(())
}
