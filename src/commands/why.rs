//! `kprov why`.

use kprov_planner::NodeIndex;
use kprov_planner::why::{self, change_of};

use super::graph::Subject;
use super::prelude::*;
use crate::render::graph::{kind_name, step_name};

#[derive(clap::Args)]
pub struct Arguments {
    /// A resource instance, a whole block or a module; leading modules may be left out
    #[arg(value_name = "A")]
    first: String,

    /// Another
    #[arg(value_name = "B")]
    second: String,

    #[command(flatten)]
    subject: Subject,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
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
