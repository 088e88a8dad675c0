//! What stays the same for a whole plan or apply.

use kprov_lang::Environment;

use crate::Options;
use crate::common::*;
use crate::config::Module;
use crate::plugins::Plugins;
use crate::tape::Tape;

/// What stays the same for a whole evaluation.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub root: &'a Module,
    pub plugins: &'a Plugins,
    pub workspace: &'a str,
    pub options: &'a Options,
    /// Nothing may touch the world, and unset variables are unknown.
    pub validating: bool,
    /// While validating: every variable is unknown, and every block has one instance, which stands for any. No provider
    /// or condition is asked, and built-in modules are not entered.
    pub sketching: bool,
    pub now: jiff::Timestamp,
    pub env: &'a Arc<Environment>,
    pub world: &'a Arc<World>,
    /// The root module's directory, as expressions see it.
    pub dir: &'a std::path::Path,
    pub tape: &'a Arc<Tape>,
    pub runtime: &'a tokio::runtime::Handle,
}

impl<'a> Run<'a> {
    /// Runs something that only reads the world, so that it can be dropped when the user says stop.
    pub fn wait<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(self.world.stop.run_until_cancelled(work))
    }

    pub fn scene(self) -> Scene<'a> {
        let Run { now, world, tape, runtime, .. } = self;
        Scene { phase: if self.validating { Phase::Validating } else { Phase::Planning }, now, world, tape, runtime }
    }
}

/// What planning one instance needs of its run.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub phase: Phase,
    pub now: jiff::Timestamp,
    pub world: &'a Arc<World>,
    pub tape: &'a Tape,
    pub runtime: &'a tokio::runtime::Handle,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Validating,
    Planning,
    Applying,
}
