//! Follows a page of the manual as its reader would, in one shell, and compares what is printed with what it shows.
//!
//! Each `sh` block is a step. A `text` block after it holds lines that the step must print, in that order. In those, `…`
//! stands for any text, and the width of a space doesn't count. A `text` block that comes first in its section is what
//! brought the reader there: the output of their last command. Words after `sh` say more about a step:
//!
//! | Word | The reader |
//! |---|---|
//! | `exit=N` | Sees it end with this status, and not with 0 |
//! | `yes` | Types `yes` when asked |
//! | `repeat` | Runs it again until it prints what is shown |

use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::support::*;

/// Gives each step the directory and variables that the one before it left.
const SHELL: &str = r#"exec 2>&1
[ ! -f "$0" ] || . "$0"
trap '{ export -p; printf "cd %q\n" "$PWD"; } >"$0"' EXIT
set -e -o pipefail
eval "$1""#;

#[derive(Default)]
struct Step {
    line: usize,
    /// The second-level heading that it is under.
    section: String,
    commands: String,
    shown: String,
    exit: i32,
    is_confirmed: bool,
    is_repeated: bool,
}

impl Step {
    fn new(line: usize, section: &str, words: &str) -> Step {
        let mut step = Step { line, section: section.into(), ..Step::default() };
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some(("exit", status)) => step.exit = status.parse().unwrap(),
                None if word == "yes" => step.is_confirmed = true,
                None if word == "repeat" => step.is_repeated = true,
                _ => panic!("line {line}: {word} is not exit=N, yes or repeat"),
            }
        }
        step
    }
}

fn steps(markdown: &str) -> Vec<Step> {
    let (mut steps, mut section, mut inner) = (Vec::<Step>::new(), String::new(), String::new());
    let mut fence = String::new();
    for (event, bytes) in Parser::new(markdown).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => inner.clear(),
            Event::Start(Tag::CodeBlock(kind)) => {
                fence = if let CodeBlockKind::Fenced(words) = kind { words.to_string() } else { String::new() };
                inner.clear();
            }
            Event::Text(text) | Event::Code(text) => inner.push_str(&text),
            Event::End(TagEnd::Heading(level)) if level as u8 == 2 => section.clone_from(&inner),
            Event::End(TagEnd::CodeBlock) => {
                let line = markdown[..bytes.start].matches('\n').count() + 1;
                match (fence.split_once(' ').unwrap_or((&fence, "")), steps.last_mut()) {
                    (("sh", words), _) => {
                        steps.push(Step { commands: inner.clone(), ..Step::new(line, &section, words) })
                    }
                    (("text", ""), Some(step)) if step.section == section => step.shown += &inner,
                    (("text", ""), _) => steps.push(Step { shown: inner.clone(), ..Step::new(line, &section, "") }),
                    _ => panic!("line {line}: nothing would check this block; make it `sh` or `text`"),
                }
            }
            _ => {}
        }
    }
    steps
}

fn fits(shown: &str, printed: &str) -> bool {
    let [shown, printed] = [shown, printed].map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut parts = shown.split('…');
    let Some(rest) = printed.strip_prefix(parts.next().unwrap()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// The lines that are shown, and were not printed in their place.
fn missing<'a>(shown: &'a str, printed: &str) -> Vec<&'a str> {
    let mut rest = printed.lines();
    let mut is_next = |line: &str| {
        let mut ahead = rest.clone();
        let is_found = ahead.any(|printed| fits(line, printed));
        if is_found {
            rest = ahead;
        }
        is_found
    };
    shown.lines().filter(|line| !["", "…"].contains(&line.trim()) && !is_next(line)).collect()
}

/// Both ends of a terminal on which `yes` has been typed.
fn terminal_with_yes() -> (File, File) {
    let (mut keyboard, mut input) = (0, 0);
    // SAFETY: the two descriptors are written to live integers, and nothing else owns them.
    let (mut keyboard, input) = unsafe {
        assert_eq!(libc::openpty(&raw mut keyboard, &raw mut input, null_mut(), null(), null()), 0);
        (File::from_raw_fd(keyboard), File::from_raw_fd(input))
    };
    keyboard.write_all(b"yes\n").unwrap();
    (keyboard, input)
}

/// Someone at a shell in a project's directory, with `kprov` on the PATH.
pub struct Reader<'a> {
    project: &'a Project,
    /// Holds the shell's variables and programs.
    home: TempDir,
    /// What was printed by the last command that is not on a page.
    screen: String,
    faults: Vec<String>,
    /// The steps of each page that have yet to be followed.
    unread: BTreeMap<&'static str, Vec<Step>>,
}

impl<'a> Reader<'a> {
    pub fn new(project: &'a Project) -> Reader<'a> {
        let reader = Reader {
            project,
            home: TempDir::new().unwrap(),
            screen: String::new(),
            faults: Vec::new(),
            unread: BTreeMap::new(),
        };
        fs::create_dir(reader.home.path().join("bin")).unwrap();
        reader.install(Path::new(project.command(&[]).get_program()));
        reader
    }

    pub fn install(&self, program: &Path) {
        symlink(program, self.home.path().join("bin").join(program.file_name().unwrap())).unwrap();
    }

    /// Runs commands that are not on a page.
    pub fn types(&mut self, commands: &str) -> Run {
        let run = self.run(&Step { commands: commands.into(), ..Step::default() });
        self.screen.clone_from(&run.stdout);
        run
    }

    /// Follows the rest of a page under `docs/`.
    pub fn follows(&mut self, page: &'static str) {
        self.follows_where(page, |_| true);
    }

    /// Follows only these sections, for a page whose others need another fault.
    pub fn follows_sections(&mut self, page: &'static str, sections: &[&str]) {
        self.follows_where(page, |step| sections.contains(&&*step.section));
    }

    /// Fails with every difference, and every step that was never followed.
    #[track_caller]
    pub fn agrees(mut self) {
        for (page, steps) in &self.unread {
            self.faults.extend(steps.iter().map(|step| format!("docs/{page}:{}: no test follows it", step.line)));
        }
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
    }

    fn follows_where(&mut self, page: &'static str, is_wanted: impl Fn(&Step) -> bool) {
        let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages").join(page).with_extension("log");
        let steps = self.unread.remove(page).unwrap_or_else(|| {
            fs::create_dir_all(log.parent().unwrap()).unwrap();
            fs::write(&log, "").unwrap();
            steps(&fs::read_to_string(checkout().join("docs").join(page)).unwrap())
        });
        let (wanted, unread): (Vec<_>, _) = steps.into_iter().partition(is_wanted);
        assert!(!wanted.is_empty(), "docs/{page} has no such steps");
        self.unread.insert(page, unread);
        wanted.iter().for_each(|step| self.take(page, step, &log));
    }

    /// A line that differs is kept for the end, so that one run shows all that a page has wrong. A step that fails
    /// ends the test, since those after it would only fail because of it.
    fn take(&mut self, page: &str, step: &Step, log: &Path) {
        let title = format!("docs/{page}:{}: {}", step.line, step.commands.trim_end());
        eprintln!("{title}");
        let (start, mut run) = (Instant::now(), self.run(step));
        let is_as_shown = |run: &Run| run.code == Some(step.exit) && missing(&step.shown, &run.stdout).is_empty();
        while step.is_repeated && !is_as_shown(&run) && start.elapsed() < Duration::from_secs(120) {
            std::thread::sleep(Duration::from_secs(2));
            run = self.run(step);
        }
        let ending = format!("exit status {:?} after {} s", run.code, start.elapsed().as_secs());
        writeln!(File::options().append(true).open(log).unwrap(), "==== {title}\n{}==== {ending}\n", run.stdout)
            .unwrap();

        let absent = missing(&step.shown, &run.stdout);
        if !absent.is_empty() {
            let lines: String = absent.iter().map(|line| format!("    {line}\n")).collect();
            let fault =
                format!("{title}\n  did not print these lines; {} has what it did print\n{lines}", log.display());
            eprint!("{fault}");
            self.faults.push(fault);
        }
        assert!(run.code == Some(step.exit), "{}\n{title}\n{}{ending}", self.faults.join("\n"), run.stdout);
    }

    fn run(&self, step: &Step) -> Run {
        if step.commands.is_empty() {
            return Run { code: Some(0), stdout: self.screen.clone(), stderr: String::new() };
        }
        let (mut bash, home) = (Command::new("bash"), self.home.path());
        for (name, value) in self.project.command(&[]).get_envs() {
            match value {
                Some(value) => bash.env(name, value),
                None => bash.env_remove(name),
            };
        }
        bash.env("PATH", format!("{}:{}", home.join("bin").display(), std::env::var("PATH").unwrap()));
        bash.env_remove("KUBECONFIG").env("KUBECACHEDIR", home.join("kube")).current_dir(self.project.dir());
        let (_keyboard, input) = step.is_confirmed.then(terminal_with_yes).unzip();
        bash.stdin(input.map_or_else(Stdio::null, Stdio::from));
        bash.args(["-c", SHELL]).arg(home.join("shell")).arg(&step.commands).output().unwrap().into()
    }
}

#[test]
fn a_shown_line_must_be_printed_whole_and_in_order() {
    let printed = "cp1   Ready  1.34.3\nw1    Ready  1.33.4\n\nDone in 3s.\n";
    assert!(missing("cp1 Ready …\n…\nw1 … 1.33.4\n\nDone in …s.", printed).is_empty());
    assert_eq!(missing("w1 …\ncp1 …\nDone…", printed), ["cp1 …"]);
    for wrong in ["cp1 Ready", "Ready …", "cp1 … 1.33.4", "Done in 3…3s.", "cp1 … Gone …"] {
        assert_eq!(missing(wrong, printed), [wrong]);
    }
}
