//! Real plugins, from the mirror that `tests/run` makes, and OpenTofu beside kprov.

use super::libraries::*;
use super::{Isolation, Project, Run, cache_dir, isolate};

/// A project whose runs find the real plugins, and no network.
#[derive(derive_more::Deref)]
pub struct Plugged {
    #[deref]
    pub project: Project,
    _network: Isolation,
}

impl Plugged {
    /// It has been initialised, and asks for these plugins in place of the built-in providers.
    #[track_caller]
    pub fn new(plugins: &[&str], main_tf: &str) -> Plugged {
        Plugged::of(Project::new(main_tf).asking_for(plugins))
    }

    #[track_caller]
    pub fn of(project: Project) -> Plugged {
        let plugged = Plugged { project: project.with_mirror(), _network: isolate() };
        plugged.run(&["init"]).ok();
        plugged
    }
}

/// The program of a real plugin.
pub fn plugin_program(name: &str) -> PathBuf {
    let found =
        super::sh(&format!("ls {}/opentofu/{name}/plugins/*/*/*/*/*/terraform-provider-*", cache_dir().display()));
    found.ok().stdout.trim().into()
}

/// The processes that a run has started from programs of this name.
pub fn children_named(parent: u32, name: &str) -> Vec<u32> {
    let listed = super::sh(&format!("pgrep -P {parent} -f {name} || true")).stdout;
    listed.lines().map(|pid| pid.parse().unwrap()).collect()
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Project {
    #[must_use]
    pub fn with_mirror(self) -> Project {
        let settings = cache_dir().join("opentofu/tofurc");
        assert!(settings.is_file(), "{} is missing; run tests/run", settings.display());
        self.env("TF_CLI_CONFIG_FILE", settings.to_str().unwrap())
    }

    #[must_use]
    pub fn asking_for(self, plugins: &[&str]) -> Project {
        self.with("plugins.tf", format!("terraform {{\n  plugins = {plugins:?}\n}}\n"))
    }

    /// Runs OpenTofu with the endpoint, credentials and variables that kprov gets.
    pub fn tofu(&self, arguments: &[&str]) -> Run {
        let (mut command, kprov) = (Command::new("tofu"), self.command(&[]));
        command.envs(kprov.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = command.env("TF_CLI_ARGS", "-no-color").args(arguments).current_dir(self.dir()).output();
        output.expect("OpenTofu is installed; run tests/run").into()
    }

    /// Saves a plan as `plan`, and gives its JSON.
    #[track_caller]
    pub fn plan_json(&self) -> Value {
        self.run(&["plan", "-out=plan"]).ok();
        self.run(&["show", "-json", "plan"]).ok().json()
    }

    /// The same for OpenTofu.
    #[track_caller]
    pub fn tofu_plan_json(&self) -> Value {
        self.tofu(&["plan", "-out=plan"]).ok();
        self.tofu(&["show", "-json", "plan"]).ok().json()
    }
}

/// What a plan does to each managed instance.
pub fn actions(plan: &Value) -> BTreeMap<String, String> {
    let changes =
        plan["resource_changes"].as_array().into_iter().flatten().filter(|change| change["mode"] == "managed");
    changes
        .map(|change| (change["address"].as_str().unwrap().into(), change["change"]["actions"].to_string()))
        .collect()
}
