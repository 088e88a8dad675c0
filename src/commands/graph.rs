//! `kprov graph` and `kprov why`.

use kprov_planner::NodeIndex;
use kprov_planner::why::{self, change_of};

use super::prelude::*;
use crate::render::graph::{Drawing, dot, html, kind_name, mermaid, step_name};
use crate::timeline;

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
struct Subject {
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
    fn plan(&self) -> Result<Plan> {
        let mode = if self.destroy { Mode::Destroy } else { Mode::Normal };
        let (inputs, replace) = (self.variables.gather()?, self.replace.clone());
        let options = Options { mode, inputs, replace, skip_refresh: true, ..Options::default() };
        kprov_cluster::operations::surge::plan(&session::quiet_engine()?, &session::read_state()?, &options)
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let plan = arguments.subject.plan()?;
    let drawing = Drawing::of(&plan);
    terminal::print(&match arguments.format {
        Format::Dot => dot::text(&drawing),
        Format::Html => html::text(&drawing, &render::plan::summary(&plan), timeline::last()?.as_ref())?,
        Format::Mermaid => mermaid::text(&drawing),
    });
    Ok(Exit::SUCCESS)
}

#[derive(clap::Args)]
pub struct Why {
    /// A resource instance, a whole block or a module; leading modules may be left out
    #[arg(value_name = "A")]
    first: String,

    /// Another
    #[arg(value_name = "B")]
    second: String,

    #[command(flatten)]
    subject: Subject,
}

pub fn why(arguments: &Why) -> Result<Exit> {
    let plan = arguments.subject.plan()?;
    match why::chain(&plan, &arguments.first, &arguments.second)? {
        Some(chain) => explain(&plan, &chain),
        None => say!("Neither waits for the other: {} and {} are independent.", arguments.first, arguments.second),
    }
    Ok(Exit::SUCCESS)
}

fn explain(plan: &Plan, chain: &[NodeIndex]) {
    let name = |at: &NodeIndex| style(step_name(plan, *at)).bold();
    say!("{} comes after {}:\n\n  {}", name(&chain[0]), name(&chain[chain.len() - 1]), name(&chain[0]));
    let mut said = HashSet::new();
    for pair in chain.windows(2) {
        for edge in plan.graph.edges_connecting(pair[1], pair[0]).map(|edge| edge.weight()) {
            if !edge.reason.is_empty() && said.insert(&edge.reason) {
                let met = if edge.orders { "" } else { ", already met" };
                say!("    {} {}", one_line(&edge.reason), style(format!("({}{met})", kind_name(edge.kind))).dim());
            }
        }
        if change_of(plan, pair[1]).is_some() {
            said.clear();
            say!("  {}", name(&pair[1]));
        }
    }
}
