//! The completion scripts in real shells, and the man page in groff.

use crate::support::*;

/// What each shell must offer for the end of a line.
const CASES: [(&str, &str); 7] = [
    ("kprov ej", "eject"),
    ("kprov apply -auto", "-auto-approve"),
    ("kprov -chdir=. plan -detailed", "-detailed-exitcode"),
    ("kprov -no-color state pu", "push"),
    ("kprov state push -forc", "-force"),
    ("kprov graph -format=me", "mermaid"),
    ("kprov force-unlock -no-c", "-no-color"),
];

/// Calls the function as readline does, with the line split at `=` too.
const BASH: &str = r#"
    . ./script
    read -ra COMP_WORDS <<<"${LINE//=/ = }"
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _kprov kprov "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[@]}""#;

/// Types the line and a tab into an interactive shell, comments it out, and prints what the terminal showed.
const ZSH: &str = r#"
    zmodload zsh/zpty
    zpty shell zsh -fi
    zpty -w shell 'bindkey -e; setopt interactive_comments; unsetopt list_ambiguous; autoload compinit; compinit -Du; . ./script; print REA""DY'
    zpty -r shell seen '*READY*'
    zpty -w shell $LINE$'\t\C-a# '
    zpty -w shell 'print DO""NE'
    zpty -r shell seen '*DONE*'
    print -r -- $seen"#;

fn run(project: &Project, program: &str, arguments: &[&str], line: &str) -> Run {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(project.dir()).env("HOME", project.dir()).env("TERM", "dumb").env("LINE", line);
    Run::from(command.output().unwrap()).ok()
}

#[test]
#[ignore = "needs zsh and fish; run tests/run"]
fn each_shell_completes_verbs_values_and_flags_with_one_dash() {
    for (shell, script) in [("bash", BASH), ("fish", "source script; complete -C $LINE"), ("zsh", ZSH)] {
        let project = Project::new("");
        project.write("script", project.run(&["completions", shell]).ok().stdout);
        for (line, offer) in CASES {
            let seen = run(&project, shell, &["-c", script], line).text();
            let mut shown = String::new();
            for c in seen.chars() {
                match c {
                    '\u{8}' => drop(shown.pop()),
                    _ => shown.push(c),
                }
            }
            assert!(shown.contains(offer) && !shown.contains(&format!("-{offer}")), "{shell}, {line}: {shown:?}");
        }
    }
}

#[test]
#[ignore = "needs groff; run tests/run"]
fn the_man_page_has_every_verb_and_flag_with_one_dash() {
    let project = Project::new("");
    project.write("kprov.1", project.run(&["man"]).ok().stdout);
    let page = run(&project, "groff", &["-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n", "kprov.1"], "");
    assert_eq!(page.stderr, "");
    let mut page = page.says("kprov state mv").says("EXIT STATUS").never_says("--");
    let help = project.run(&["-help"]).ok().stdout;
    let verbs =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for verb in verbs.filter(|verb| *verb != "help") {
        page = page.says(&format!("kprov {verb}\n"));
        let help = project.run(&[verb, "-h"]).ok().stdout;
        let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', '[']).next());
        page = page.says_all(flags.map(|flag| format!(" -{flag}")));
    }
    page.says("-auto-approve");
}
