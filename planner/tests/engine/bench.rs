//! A directory, a cloud and a state to try configurations on.

use std::sync::{Arc, LazyLock, MutexGuard};

use kprov_contract::Registry;
use kprov_lang::Diagnostics;
use kprov_planner::{CancellationToken, Engine, Events, Journal, Options, Outcome, Plan, SavedPlan};
use kprov_state::{Record, State};
use tokio::runtime::Runtime;

use crate::cloud::{Cloud, World};
use crate::plugin::Plugin;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// State in memory, in a process that can die at any commit.
#[derive(Default)]
pub struct Memory {
    pub state: State,
    /// How many more commits succeed, and whether the fatal one is stored all the same.
    pub crash: Option<(usize, bool)>,
    pub lease: Option<kprov_state::Lease>,
}

impl Journal for Memory {
    fn state(&self) -> &State {
        &self.state
    }

    fn commit(&mut self, records: &[Record]) -> anyhow::Result<()> {
        if self.crash != Some((0, false)) {
            records.iter().for_each(|record| self.state.apply(record));
            self.state.serial += 1;
        }
        match &mut self.crash {
            Some((0, _)) => anyhow::bail!("killed"),
            Some((left, _)) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    fn lease(&self) -> Option<kprov_state::Lease> {
        self.lease.clone()
    }
}

pub struct Bench {
    dir: tempfile::TempDir,
    cloud: Cloud,
    pub plugin: Plugin,
    is_plugged: bool,
    pub memory: Memory,
    pub options: Options,
}

impl Bench {
    pub fn new(config: &str) -> Bench {
        let (cloud, plugin, memory, options) = Default::default();
        let bench = Bench { dir: tempfile::tempdir().unwrap(), cloud, plugin, is_plugged: false, memory, options };
        bench.write("main.tf", config);
        bench
    }

    /// A bench on which `config` has been applied.
    pub fn applied(config: &str) -> Bench {
        let mut bench = Bench::new(config);
        bench.apply();
        bench
    }

    /// A bench that has the plugin too.
    pub fn plugged(config: &str) -> Bench {
        Bench { is_plugged: true, ..Bench::new(config) }
    }

    #[track_caller]
    pub fn plugged_and_applied(config: &str) -> Bench {
        let mut bench = Bench::plugged(config);
        bench.apply();
        bench
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn edit(&self, config: &str) -> &Bench {
        self.write("main.tf", config);
        self
    }

    /// Applies while the cloud refuses one call, which must be the only failure.
    #[track_caller]
    pub fn apply_refusing(&mut self, call: &str) {
        self.world().refusing.insert(call.into());
        assert_eq!(self.try_apply().errors.len(), 1);
        self.world().refusing.clear();
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.cloud.0.lock().unwrap()
    }

    fn registry(&self) -> Registry {
        let (mut registry, cloud) = (Registry::default(), self.cloud.clone());
        registry.provisioners.push(Arc::new(cloud.clone()));
        registry.add("cloud", move || cloud.clone());
        if self.is_plugged {
            self.plugin.register(&mut registry);
        }
        registry
    }

    fn load(&self, saved: Option<&SavedPlan>) -> Result<Engine, Diagnostics> {
        let (runtime, stop) = (RUNTIME.handle().clone(), CancellationToken::new());
        Engine::load(self.dir.path(), saved, self.registry(), runtime, Events::ignored(), stop)
    }

    pub fn engine(&self) -> Result<Engine, Diagnostics> {
        self.load(None)
    }

    pub fn engine_of(&self, saved: &SavedPlan) -> Engine {
        self.load(Some(saved)).unwrap()
    }

    pub fn try_plan(&self) -> Result<Plan, Diagnostics> {
        self.engine()?.plan(&self.memory.state, &self.options)
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        self.try_plan().unwrap_or_else(|errors| panic!("{errors}"))
    }

    #[track_caller]
    pub fn error(&self) -> String {
        self.try_plan().err().expect("the plan should fail").to_string()
    }

    #[track_caller]
    pub fn try_apply(&mut self) -> Outcome {
        self.world().log.clear();
        self.engine().unwrap().apply(&self.plan(), &mut self.memory)
    }

    /// Applies, and gives the calls that were made.
    #[track_caller]
    pub fn apply(&mut self) -> String {
        let outcome = self.try_apply();
        assert!(outcome.errors.is_empty() && outcome.skipped == 0, "{outcome:?}");
        let world = self.world();
        assert_eq!(world.violations, [""; 0]);
        world.log.join(" ")
    }

    /// Edits the configuration, applies it, and checks that nothing is left to do.
    #[track_caller]
    pub fn change(&mut self, config: &str) -> String {
        self.write("main.tf", config);
        let calls = self.apply();
        self.assert_settled();
        calls
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        let plan = self.plan();
        let left: Vec<_> =
            plan.changes.iter().filter(|c| c.matters()).map(|c| format!("{} {:?}", c.object, c.action)).collect();
        assert!(!plan.has_changes(), "{left:?} {:?}", plan.outputs);
    }
}

/// Checks that `expected` come in this order among `calls`.
#[track_caller]
pub fn assert_order(calls: &str, expected: &str) {
    let wanted: Vec<_> = expected.split(' ').collect();
    let found: Vec<_> = calls.split(' ').filter(|call| wanted.contains(call)).collect();
    assert_eq!(found, wanted, "in {calls}");
}

/// `resource "KIND" "NAME"`, named after itself.
pub fn block(kind: &str, name: &str, body: &str) -> String {
    format!("resource \"{kind}\" \"{name}\" {{\nname = \"{name}\"\n{}\n}}\n", body.replace("; ", "\n"))
}

pub fn thing(name: &str, body: &str) -> String {
    block("thing", name, body)
}
