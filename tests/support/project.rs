//! Runs the real binary in a temporary directory.

use std::process::Output;

use super::Process;
use super::libraries::*;

pub const APPLY: [&str; 2] = ["apply", "-auto-approve"];
pub const APPLY_FULL: [&str; 3] = ["apply", "-auto-approve", "-full"];

/// A root module in a directory of its own, which is deleted with it.
pub struct Project {
    dir: TempDir,
    environment: Vec<(String, String)>,
    launcher: Vec<String>,
}

impl Project {
    pub fn new(main_tf: &str) -> Project {
        let dir = TempDir::with_prefix("kprov-test-").unwrap();
        let project = Project { dir, environment: Vec::new(), launcher: Vec::new() };
        project.write("main.tf", main_tf);
        project
    }

    #[track_caller]
    pub fn applied(main_tf: &str) -> Project {
        let project = Project::new(main_tf);
        project.apply();
        project
    }

    /// A copy of the files in a folder of this repository, such as `tests/workloads/chain`.
    pub fn copy_of(folder: &str) -> Project {
        let project = Project::new("");
        for entry in fs::read_dir(super::checkout().join(folder)).unwrap().map(Result::unwrap) {
            if entry.path().is_file() && !entry.file_name().to_string_lossy().starts_with("kprov.state") {
                fs::copy(entry.path(), project.dir().join(entry.file_name())).unwrap();
            }
        }
        project
    }

    /// Sets an environment variable for every later run.
    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Project {
        self.environment.push((name.into(), value.into()));
        self
    }

    #[must_use]
    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Project {
        self.write(name, content);
        self
    }

    /// Starts every later run through another program, such as `nsenter`.
    #[must_use]
    pub fn through(mut self, launcher: &[&str]) -> Project {
        self.launcher = launcher.iter().map(ToString::to_string).collect();
        self
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces text that must be in the file.
    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} lacks {from:?}");
        self.write(name, text.replace(from, to));
    }

    /// Edits `main.tf`.
    #[track_caller]
    pub fn change(&self, from: &str, to: &str) -> &Project {
        self.edit("main.tf", from, to);
        self
    }

    #[track_caller]
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// The binary, without the variables and credentials of whoever runs the tests.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.launcher.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_kprov")]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        let foreign = ["TF_", "KPROV_STATE_", "KPROV_BACKUP_", "AWS_", "PG", "CLICOLOR", "SSH_AUTH_SOCK"];
        for (name, _) in std::env::vars_os() {
            if foreign.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(self.environment.iter().cloned());
        command.args(arguments).current_dir(self.dir());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        self.spawn(arguments).wait()
    }

    /// Starts a run in the background. It is killed if it is dropped.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        let logs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut command = self.command(arguments);
        let child = command.stdout(logs[0].reopen().unwrap()).stderr(logs[1].reopen().unwrap()).spawn().unwrap();
        Running { child: Process(child), logs }
    }

    /// Starts an apply, and waits until it says this.
    #[track_caller]
    pub fn apply_until(&self, text: &str) -> Running {
        let mut apply = self.spawn(&APPLY);
        apply.wait_until_it_says(text);
        apply
    }

    /// Like [`Project::apply_until`], for a line about one step of a built-in module, which only `-full` prints.
    #[track_caller]
    pub fn apply_until_step(&self, text: &str) -> Running {
        let mut apply = self.spawn(&APPLY_FULL);
        apply.wait_until_it_says(text);
        apply
    }

    /// A plan that must succeed, with every resource, so that what it doesn't say isn't planned.
    #[track_caller]
    pub fn plan(&self) -> Run {
        self.run(&["plan", "-full"]).ok()
    }

    /// The same as users see it by default.
    #[track_caller]
    pub fn summary(&self) -> Run {
        self.run(&["plan"]).ok()
    }

    #[track_caller]
    pub fn plan_fails(&self) -> Run {
        self.run(&["plan"]).fails()
    }

    pub fn try_apply(&self, flags: &[&str]) -> Run {
        self.run(&[&APPLY, flags].concat())
    }

    /// An apply that must succeed.
    #[track_caller]
    pub fn apply(&self) -> Run {
        self.run(&APPLY).ok()
    }

    #[track_caller]
    pub fn apply_fails(&self) -> Run {
        self.run(&APPLY).fails()
    }

    /// An apply that must succeed and leave nothing for the next plan.
    #[track_caller]
    pub fn converge(&self) -> Run {
        let run = self.apply();
        self.assert_no_changes();
        run
    }

    /// A `drift` that must find some.
    #[track_caller]
    pub fn drifts(&self) -> Run {
        self.run(&["drift"]).exits(2)
    }

    /// A destroy that must succeed.
    #[track_caller]
    pub fn destroy(&self) -> Run {
        self.run(&["destroy", "-auto-approve"]).ok()
    }

    #[track_caller]
    pub fn assert_no_changes(&self) {
        self.run(&["plan", "-detailed-exitcode"]).ok().says("No changes.");
    }

    /// Ejects the module `cluster`, which must leave the plan and its graph as they were.
    #[track_caller]
    pub fn assert_ejection_keeps_the_plan(&self) {
        let seen = || (self.plan().says("kube-apiserver").stdout, self.run(&["graph"]).ok().stdout);
        let before = seen();
        self.run(&["eject", "cluster"]).ok().says("modules/kubernetes");
        assert_eq!(seen(), before);
    }

    /// An output that is a string, number or bool.
    #[track_caller]
    pub fn output(&self, name: &str) -> String {
        self.run(&["output", "-raw", name]).ok().stdout
    }

    /// The local state, journal included.
    pub fn state(&self) -> kprov_state::State {
        kprov_state::read(self.dir()).unwrap()
    }
}

pub struct Running {
    child: Process,
    logs: [tempfile::NamedTempFile; 2],
}

impl Running {
    /// Its standard output and error so far.
    pub fn printed(&self) -> String {
        self.logs.iter().map(|log| String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned()).collect()
    }

    #[track_caller]
    pub fn wait_until_it_says(&mut self, text: &str) {
        self.wait_until(&format!("it says {text:?}"), |printed| printed.contains(text));
    }

    /// Waits for a line of the log that is about this node.
    #[track_caller]
    pub fn wait_until_node_says(&mut self, node: &str, text: &str) {
        let says = |line: &str| line.starts_with(&format!("{node}: ")) && line.contains(text);
        self.wait_until(&format!("{node} says {text:?}"), |printed| printed.lines().any(says));
    }

    /// Polls `condition` with the output so far, and fails with that output if kprov ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) {
        eventually(what, || {
            let ended = self.has_ended();
            let printed = self.printed();
            let holds = condition(&printed);
            assert!(holds || !ended, "kprov ended while the test waited until {what}:\n{printed}");
            holds
        });
    }

    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.0.try_wait().unwrap().is_some()
    }

    /// Sends a signal by its name: `INT`, `TERM`, `KILL`, `STOP`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn kill(self) -> Run {
        self.signal("KILL");
        self.wait()
    }

    pub fn wait(mut self) -> Run {
        let status = self.child.0.wait().unwrap();
        let [stdout, stderr] = self.logs.each_ref().map(|log| fs::read(log).unwrap());
        Output { status, stdout, stderr }.into()
    }
}

/// A finished run. Its assertions chain, and print the whole output when they fail.
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Run {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Run { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Run {
    /// Standard output, then standard error.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Run {
        assert_eq!(self.code, Some(code), "kprov printed:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Run {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Run {
        self.exits(1)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Run {
        assert!(self.text().contains(text), "expected {text:?} in:\n{}", self.text());
        self
    }

    pub fn says_all(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Run {
        texts.into_iter().fold(self, |run, text| run.says(text.as_ref()))
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Run {
        assert!(!self.text().contains(text), "did not expect {text:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.text()))
    }
}

/// Polls until `condition` holds, and fails the test after five minutes.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(500)));
    }
}
