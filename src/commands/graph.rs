//! `kprov graph`.

use super::prelude::*;
use crate::render::graph::{Drawing, dot, html, mermaid};
use crate::timeline::Timeline;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value = "dot")]
    format: Format,

    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Dot,
    Mermaid,
    /// One self-contained page, with the timeline of the last apply in this directory
    Html,
}

/// Which plan's graph is meant.
#[derive(clap::Args)]
pub struct Subject {
    #[command(flatten)]
    variables: Variables,

    /// Use the graph that destroys everything
    #[arg(long)]
    destroy: bool,

    /// Use the graph that replaces this resource instance
    #[arg(long, value_name = "ADDRESS", conflicts_with = "destroy")]
    replace: Vec<Address>,
}

impl Subject {
    pub fn plan(&self) -> Result<kprov_planner::Plan> {
        let mode = if self.destroy { Mode::Destroy } else { Mode::Normal };
        let (inputs, replace) = (self.variables.gather()?, self.replace.clone());
        let options = Options { mode, inputs, replace, skip_refresh: true, ..Options::default() };
        Ok(session::quiet_engine()?.plan(&session::read_state()?, &options)?)
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let plan = arguments.subject.plan()?;
    let drawing = Drawing::of(&plan);
    terminal::print(&match arguments.format {
        Format::Dot => dot::text(&drawing),
        Format::Html => html::text(&drawing, &render::plan::summary(&plan), Timeline::last()?.as_ref())?,
        Format::Mermaid => mermaid::text(&drawing),
    });
    Ok(Exit::SUCCESS)
}
