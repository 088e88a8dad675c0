//! The flags that the commands which plan share.

use std::num::NonZeroUsize;

use crate::arguments::on_by_default;
use crate::inputs::Variables;
use crate::locking::Locking;
use crate::prelude::*;
use crate::view::View;

/// The flags of every command that looks at the world.
#[derive(clap::Args)]
#[command(mut_arg("input", on_by_default))]
pub struct Run {
    #[command(flatten)]
    pub variables: Variables,

    #[command(flatten)]
    pub locking: Locking,

    /// Run at most this many steps at once
    #[arg(long, value_name = "N")]
    pub parallelism: Option<NonZeroUsize>,

    /// Accept a loss that the plan refuses, by the name that its error gives
    #[arg(long, value_name = "CODE:NAME")]
    waive: Vec<String>,

    /// With false, never ask a question
    #[arg(long)]
    pub input: bool,

    /// Print every resource and step of a cluster, in place of its summary
    #[arg(long)]
    pub full: bool,

    /// Print events as lines of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("refresh", on_by_default))]
pub struct Planning {
    #[command(flatten)]
    pub run: Run,

    /// Delete everything that the state holds
    #[arg(long)]
    pub destroy: bool,

    /// Only record in state what has changed outside kprov
    #[arg(long)]
    refresh_only: bool,

    /// With false, trust the state and don't read the world
    #[arg(long)]
    refresh: bool,

    /// Replace this resource instance even if it hasn't changed
    #[arg(long, value_name = "ADDRESS")]
    replace: Vec<Address>,

    /// Change only this module, resource or instance, and what it needs
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<Selector>,
}

impl Run {
    pub fn view(&self) -> View {
        if self.json { View::Json } else { View::Human }
    }

    pub fn options(&self) -> Result<Options> {
        let parallelism = self.parallelism.map(NonZeroUsize::get);
        Ok(Options { inputs: self.variables.gather()?, parallelism, waive: self.waive.clone(), ..Options::default() })
    }
}

impl Planning {
    pub fn options(&self) -> Result<Options> {
        ensure!(!(self.refresh_only && self.destroy), "-refresh-only cannot be used to destroy");
        ensure!(self.refresh || !self.refresh_only, "-refresh-only cannot be used with -refresh=false");
        let mode = match (self.destroy, self.refresh_only) {
            (true, _) => Mode::Destroy,
            (_, true) => Mode::RefreshOnly,
            _ => Mode::Normal,
        };
        ensure!(mode == Mode::Normal || self.replace.is_empty(), "-replace cannot be used to destroy or only refresh");
        let (replace, targets) = (self.replace.clone(), self.target.clone());
        Ok(Options { mode, replace, targets, skip_refresh: !self.refresh, ..self.run.options()? })
    }
}
