//! A plan as a person reads it: each built-in cluster as a summary, and all else as Terraform shows it.

use kprov_cluster::operations::surge::Spares;
use kprov_cluster::summary::{self, Nodes, Risks, Summary};

use super::diff::Printed;
use super::summary::waves;
use super::{drift, grouped, plan};
use crate::prelude::*;

/// The most lines of one output's change, beside a cluster's summary.
const LONGEST_OUTPUT: usize = 12;

pub struct Review<'a> {
    pub plan: &'a Plan,
    /// Every resource is shown, and no cluster is summarised.
    pub full: bool,
    clusters: Vec<Summary<'a>>,
}

impl<'a> Review<'a> {
    pub fn new(plan: &'a Plan, full: bool) -> Review<'a> {
        Review { plan, full, clusters: if full { Vec::new() } else { summary::clusters(plan) } }
    }

    fn is_spelt_out(&self, object: &ObjectKey) -> bool {
        self.full || self.plan.call_of(&object.address).is_none()
    }

    /// The changes that no summary accounts for.
    pub fn steps(&self) -> Vec<&'a Change> {
        let steps = self.plan.changes.iter().filter(|change| change.matters() && self.is_spelt_out(&change.object));
        steps.sorted_by_key(|change| &change.object).collect()
    }

    pub fn drift(&self) -> impl Iterator<Item = &'a Drift> {
        self.plan.drift.iter().filter(|drift| self.is_spelt_out(&drift.object))
    }

    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.clusters.iter().map(|cluster| super::summary::text(self.plan, cluster))
    }

    pub fn risks(&self) -> Risks {
        let mut risks = Risks::of(self.plan, self.clusters.iter().map(|it| (&it.call.module, &it.nodes)));
        for line in risks.losses.iter_mut().chain(&mut risks.disruptions) {
            *line = one_line(&self.plan.shown(std::mem::take(line)));
        }
        risks
    }

    /// The numbered lines of each rollout, by its cluster.
    pub fn rollouts(&self) -> Vec<(String, Vec<String>)> {
        let (no_nodes, waves) = (Nodes::default(), grouped(self.plan.waves.iter().map(|wave| (&*wave.cluster, wave))));
        let nodes: HashMap<_, _> = self.clusters.iter().map(|cluster| (&*cluster.name, &cluster.nodes)).collect();
        let spares = Spares::of(self.plan);
        let rollout = |(name, waves): (&str, Vec<_>)| {
            let lines = waves::lines(&waves, nodes.get(name).unwrap_or(&&no_nodes));
            (one_line(name), waves::between_spares(lines, spares.iter().filter(|it| it.cluster == name)))
        };
        waves.into_iter().sorted_by_key(|(name, _)| *name).map(rollout).collect()
    }

    pub fn outputs(&self) -> String {
        plan::outputs(self.plan, if self.clusters.is_empty() { usize::MAX } else { LONGEST_OUTPUT })
    }

    /// What a summary says where a section would be empty, so that the reader need not wonder.
    pub fn reassurance(&self, risks: &Risks) -> Option<&'static str> {
        match (risks.losses.is_empty(), risks.disruptions.is_empty()) {
            _ if self.clusters.is_empty() || !self.plan.has_changes() => None,
            (true, true) => Some("No loss of data and no disruption is planned."),
            (true, false) => Some("No loss of data is planned."),
            (false, true) => Some("No disruption is planned."),
            (false, false) => None,
        }
    }

    /// Gives the text to `write` a piece at a time, since a large plan runs to many megabytes.
    pub fn text(&self, write: impl Fn(&str)) {
        const PIECE: usize = 64 << 10;
        let section = |title: &str, body: String| {
            if !body.is_empty() {
                write(&format!("\n{}\n{body}", style(title).bold()));
            }
        };
        section("Objects have changed outside kprov:", drift::text(self.drift().filter(|d| d.is_confirmed())));
        self.summaries().for_each(|summary| write(&summary));
        let (mut printed, mut steps) = (Printed::default(), self.steps().into_iter());
        let first = steps.next().map(|step| plan::change(step, Some(&mut printed), self.full));
        let also = if self.clusters.is_empty() { "" } else { "also " };
        section(&format!("kprov will {also}perform the following actions:"), first.unwrap_or_default());
        let mut piece = String::new();
        for step in steps {
            piece += &plan::change(step, Some(&mut printed), self.full);
            if piece.len() >= PIECE {
                write(&piece);
                piece.clear();
            }
        }
        write(&piece);
        section("Changes to Outputs:", self.outputs());
        let (risks, marked) = (self.risks(), |line| format!("  {} {line}\n", style("!").red()));
        section("Loss of data:", risks.losses.iter().map(marked).collect());
        section("Disruptions:", risks.disruptions.iter().map(marked).collect());
        for (cluster, lines) in self.rollouts() {
            section(&format!("Rollout of {cluster}, one wave after another:"), lines.join("\n") + "\n");
        }
        if let Some(words) = self.reassurance(&risks) {
            write(&format!("\n{words}\n"));
        }
        write(&format!("\n{}\n", style(plan::summary(self.plan)).bold()));
        if !self.clusters.is_empty() && self.plan.has_changes() {
            write(&format!("{}\n", style("This is a summary. Add -full to see every resource.").dim()));
        }
    }
}
