//! A rollout's waves, with those that are alike on one line.

use kprov_cluster::operations::surge::Spares;
use kprov_cluster::summary::Nodes;
use kprov_planner::{Turn, Wave};

use crate::prelude::*;
use crate::render::{grouped, plan};

/// Up to this many waves that are alike, or turns in a wave, have a line each.
const FEW: usize = 5;

pub fn lines(waves: &[&Wave], nodes: &Nodes) -> Vec<String> {
    // What a turn has in common with others, and its node.
    let shape = |turn: &Turn| {
        let node = nodes.named(&turn.unit.name)?;
        Some((nodes.general(node, &plan::turn(turn)), node))
    };
    let together = |turns: Vec<&Turn>| -> Vec<String> {
        let Some(shapes) =
            turns.iter().map(|turn| shape(turn)).collect::<Option<Vec<_>>>().filter(|all| all.len() > FEW)
        else {
            return turns.into_iter().map(plan::turn).collect();
        };
        let groups = grouped(shapes).into_iter();
        groups.map(|(text, members)| text.replacen("<node>", &one_line(&nodes.list(members)), 1)).collect()
    };
    let likeness = |wave: &Wave| {
        let shapes = wave.turns.iter().map(|turn| shape(turn).map(|(text, _)| text));
        shapes.dedup().exactly_one().ok().flatten()
    };
    let numbered = waves.iter().zip(1..).map(|(wave, number)| (number, wave, likeness(wave))).collect_vec();
    let mut lines = Vec::new();
    for run in numbered.chunk_by(|(_, _, one), (_, _, next)| one.is_some() && one == next) {
        if let [(first, ..), .., (last, ..)] = run
            && run.len() > FEW
        {
            let most = run.iter().map(|(_, wave, _)| wave.turns.len()).max().unwrap_or(1);
            let pace = if most == 1 { "one".into() } else { format!("up to {most}") };
            let turns = together(run.iter().flat_map(|(_, wave, _)| &wave.turns).collect()).join("; ");
            lines.push(format!("{first:>3}-{last}. {turns}, {pace} at a time"));
            continue;
        }
        for (number, wave, _) in run {
            lines.push(format!("{number:>3}. {}", together(wave.turns.iter().collect()).join("\n     ")));
        }
    }
    lines
}

/// Puts the coming and going of spare nodes around the waves.
pub fn between_spares<'a>(waves: Vec<String>, spares: impl Iterator<Item = &'a Spares>) -> Vec<String> {
    let (first, last): (Vec<_>, Vec<_>) = spares
        .map(|Spares { group, nodes, .. }| {
            let names = one_line(&nodes.join(", "));
            let added = format!("     Before any of {} is drained: {names} added, and Ready", one_line(group));
            (added, format!("     At the end: {names} drained and removed"))
        })
        .unzip();
    [first, waves, last].concat()
}
