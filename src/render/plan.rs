//! A plan, for a person to approve.

use kprov_planner::{Turn, TurnKind};

use super::diff::Printed;
use super::{block_header, diff, drift};
use crate::prelude::*;

/// The changes that do something, by address.
pub fn steps(plan: &Plan) -> Vec<&Change> {
    plan.changes.iter().filter(|change| change.matters()).sorted_by_key(|change| &change.object).collect()
}

/// Gives the text to `write` a piece at a time, since a large plan runs to many megabytes.
pub fn text(plan: &Plan, write: impl Fn(&str)) {
    const PIECE: usize = 64 << 10;
    let section = |title: &str, body: String| {
        if !body.is_empty() {
            write(&format!("\n{}\n{body}", style(title).bold()));
        }
    };
    section("Objects have changed outside kprov:", drift::text(plan.drift.iter().filter(|d| d.is_confirmed())));
    let (mut printed, mut steps) = (Printed::default(), steps(plan).into_iter());
    let first = steps.next().map(|step| change(step, Some(&mut printed)));
    section("kprov will perform the following actions:", first.unwrap_or_default());
    let mut piece = String::new();
    for step in steps {
        piece += &change(step, Some(&mut printed));
        if piece.len() >= PIECE {
            write(&piece);
            piece.clear();
        }
    }
    write(&piece);
    section("Changes to Outputs:", outputs(plan));
    section("Disruptions:", disruptions(plan).iter().map(|line| format!("  {} {line}\n", style("!").red())).collect());
    for (cluster, waves) in rollouts(plan) {
        let lines = waves.iter().enumerate().map(|(i, wave)| format!("{:>3}. {}\n", i + 1, wave.join("\n     ")));
        section(&format!("Rollout of {}, one wave after another:", one_line(cluster)), lines.collect());
    }
    write(&format!("\n{}\n", style(summary(plan)).bold()));
}

/// What becomes of the object. One that goes with its container is never contacted, but is destroyed.
fn effect(change: &Change) -> Action {
    if change.action == Action::Forget && change.goes_with_container { Action::Delete } else { change.action }
}

pub struct Counts {
    pub import: usize,
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    pub forget: usize,
    pub verify: usize,
}

pub fn counts(plan: &Plan) -> Counts {
    let count = |wanted: fn(Action) -> bool| plan.changes.iter().filter(|change| wanted(effect(change))).count();
    Counts {
        import: plan.changes.iter().filter(|change| change.imported.is_some()).count(),
        add: count(|action| matches!(action, Action::Create | Action::Replace { .. })),
        change: count(|action| action == Action::Update),
        destroy: count(|action| matches!(action, Action::Delete | Action::Replace { .. })),
        forget: count(|action| action == Action::Forget),
        verify: count(|action| action == Action::Verify),
    }
}

pub fn summary(plan: &Plan) -> String {
    match (plan.matters(), plan.mode) {
        (false, Mode::Normal) => "No changes. Your infrastructure matches the configuration.".into(),
        (false, Mode::Destroy) => "No changes. No objects need to be destroyed.".into(),
        (false, Mode::RefreshOnly) => "No changes. The state already holds what was found.".into(),
        (true, Mode::RefreshOnly) => "This is a refresh-only plan: applying it changes only the state.".into(),
        (true, _) => {
            let Counts { import, add, change, destroy, forget, verify } = counts(plan);
            let rare = [(forget, "forget"), (verify, "verify")].into_iter().filter(|(number, _)| *number > 0);
            let rare: String = rare.map(|(number, verb)| format!(", {number} to {verb}")).collect();
            let import = if import > 0 { format!("{import} to import, ") } else { String::new() };
            format!("Plan: {import}{add} to add, {change} to change, {destroy} to destroy{rare}.")
        }
    }
}

/// An action's symbol, its name, and the end of a sentence about its object.
pub fn words(change: &Change) -> (&'static str, &'static str, &'static str) {
    match effect(change) {
        Action::NoOp if change.imported.is_some() => ("", "import", "will be imported"),
        Action::NoOp if change.moved_from.is_some() => ("", "move", "has a new address"),
        Action::NoOp => ("", "noop", "is unchanged"),
        Action::Create => ("+", "create", "will be created"),
        Action::Update => ("~", "update", "will be updated in-place"),
        Action::Replace { create_first } => {
            let symbol = if create_first { "+/-" } else { "-/+" };
            let fate = change.tentative.then_some("is replaced only if a value that apply learns first differs");
            (symbol, "replace", fate.unwrap_or("must be replaced"))
        }
        Action::Delete => ("-", "delete", "will be destroyed"),
        Action::Forget => (".", "forget", "will be removed from the state"),
        Action::Read => ("<=", "read", "will be read during apply"),
        Action::Verify => ("?", "verify", "will be checked again during apply"),
    }
}

pub fn change(change: &Change, mut printed: Option<&mut Printed>) -> String {
    let (symbol, _, fate) = words(change);
    let subject = change.object.to_string();
    let mut out = format!("\n  {} {fate}\n", style(format_args!("# {subject}")).bold());
    if let Some(printed) = &mut printed {
        printed.subject = subject;
    }
    let health = match &change.health {
        Health::Fine => None,
        Health::Failing(why) => Some(format!("failing: {why}")),
        Health::Unreachable(why) => Some(format!("could not be read: {why}")),
    };
    let moved = change.moved_from.as_ref().map(|from| format!("moved from {from}"));
    let imported = change.imported.as_ref().map(|id| format!("imported from {id:?}"));
    let causes = moved.iter().chain(&imported).chain(&change.reasons).chain(&health);
    let effects = change.effects.disruptions.iter().map(|disruption| &disruption.text).chain(&change.effects.notes);
    for remark in causes.chain(effects.filter(|_| change.action != Action::NoOp)) {
        out += &format!("  # ({})\n", one_line(remark));
    }
    if !matches!(change.action, Action::NoOp | Action::Forget | Action::Verify) {
        out += &format!("{} {} {{\n", diff::symbol(&format!("{symbol:>3}")), block_header(&change.object.address));
        diff::attributes(&mut out, [change.before.as_ref(), change.after.as_ref()], &change.replace_paths, printed);
        out += "    }\n";
    }
    out
}

pub fn outputs(plan: &Plan) -> String {
    let width = plan.outputs.iter().map(|output| output.name.chars().count()).max().unwrap_or(0).min(40);
    let mut out = String::new();
    for output in plan.outputs.iter().sorted_by_key(|output| &output.name) {
        diff::output(&mut out, &format!("{:width$}", output.name), output.before.as_ref(), output.after.as_ref());
    }
    out
}

/// Each disruption once, the gravest kind first.
pub fn disruptions(plan: &Plan) -> Vec<String> {
    let acting = plan.changes.iter().filter(|change| !matches!(change.action, Action::NoOp | Action::Verify));
    let lines = acting.flat_map(|change| {
        let doubt = if change.tentative { ", if it has to be replaced" } else { "" };
        change.effects.disruptions.iter().map(move |it| (it.harm, one_line(&format!("{}{doubt}", it.text))))
    });
    lines.collect::<BTreeSet<_>>().into_iter().map(|(_, line)| line).collect()
}

/// Each cluster's waves in order, each as the descriptions of its turns.
pub fn rollouts(plan: &Plan) -> BTreeMap<&str, Vec<Vec<String>>> {
    let mut rollouts = BTreeMap::<&str, Vec<_>>::new();
    for wave in &plan.waves {
        rollouts.entry(&wave.cluster).or_default().push(wave.turns.iter().map(turn).collect());
    }
    rollouts
}

fn turn(turn: &Turn) -> String {
    let kind = match turn.kind {
        TurnKind::Down => "down",
        TurnKind::Degraded => "degraded",
        TurnKind::Added => "added",
        TurnKind::Changed => "changed",
        TurnKind::Removed => "removed",
    };
    let notes: String = turn.notes.iter().map(|note| format!(" — {note}")).collect();
    one_line(&format!("{} ({}, {kind}){notes}", turn.unit.name, turn.unit.group))
}
