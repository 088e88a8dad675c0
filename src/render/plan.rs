//! The words for a plan's changes, one by one.

use kprov_cluster::summary::Manifest;
use kprov_contract::Trigger;
use kprov_planner::{Turn, TurnKind};

use super::diff::Printed;
use super::{block_header, diff};
use crate::prelude::*;

/// The changes that do something, by address.
pub fn steps(plan: &Plan) -> Vec<&Change> {
    plan.changes.iter().filter(|change| change.matters()).sorted_by_key(|change| &change.object).collect()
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

/// Unless it is to be `full`, manifests are shown as their objects.
pub fn change(change: &Change, mut printed: Option<&mut Printed>, full: bool) -> String {
    let (symbol, _, fate) = words(change);
    let subject = change.object.to_string();
    let mut out = format!("\n  {} {fate}\n", style(format_args!("# {subject}")).bold());
    if let Some(printed) = &mut printed {
        printed.subject = subject;
    }
    let health = match &change.health {
        Health::Fine => None,
        Health::Failing(_) if change.triggers.contains(&Trigger::Failing) => None,
        Health::Failing(why) => Some(format!("failing: {why}")),
        Health::Unreachable(why) => Some(format!("could not be read: {why}")),
    };
    let moved = change.moved_from.as_ref().map(|from| format!("moved from {from}"));
    let imported = change.imported.as_ref().map(|id| format!("imported from {id:?}"));
    let causes = moved.iter().chain(&imported).chain(&change.reasons).chain(&health);
    let manifest = (!full).then(|| Manifest::of(change)).flatten();
    let notes = manifest.as_ref().map_or(Vec::from_iter(&change.effects.notes), |it| it.notes().collect());
    let effects = change.effects.disruptions.iter().map(|disruption| &disruption.text).chain(notes);
    for remark in causes.chain(effects.filter(|_| change.action != Action::NoOp)) {
        out += &format!("  # ({})\n", one_line(remark));
    }
    if !matches!(change.action, Action::NoOp | Action::Forget | Action::Verify) {
        out += &format!("{} {} {{\n", diff::symbol(&format!("{symbol:>3}")), block_header(&change.object.address));
        let manifest = manifest.filter(|manifest| manifest.objects.is_ok());
        let hidden = Manifest::TEXT.iter().filter(|_| manifest.is_some());
        let rest = |side: &Value| hidden.clone().fold(side.clone(), |rest, name| rest.with(name, Value::null()));
        let sides = [&change.before, &change.after].map(|side| side.as_ref().map(rest));
        diff::attributes(&mut out, sides.each_ref().map(Option::as_ref), &change.replace_paths, printed);
        let objects = manifest.iter().flat_map(super::summary::manifests::objects);
        out.extend(objects.map(|line| format!("      {line}\n")));
        out += "    }\n";
    }
    out
}

/// One whose change takes more than `most_lines` is only named.
pub fn outputs(plan: &Plan, most_lines: usize) -> String {
    let width = plan.outputs.iter().map(|output| output.name.chars().count()).max().unwrap_or(0).min(40);
    let mut out = String::new();
    for output in plan.outputs.iter().sorted_by_key(|output| &output.name) {
        let (mut text, name) = (String::new(), format!("{:width$}", output.name));
        diff::output(&mut text, &name, output.before.as_ref(), output.after.as_ref());
        out += &match text.lines().count() {
            lines if lines > most_lines => format!(
                "{} … ({lines} lines, which -full shows)\n",
                text.lines().next().unwrap_or_default().trim_end_matches(['{', '[', ' '])
            ),
            _ => text,
        };
    }
    out
}

/// Each disruption once, the gravest kind first.
pub fn disruptions(plan: &Plan) -> Vec<String> {
    let acting = plan.changes.iter().filter(|change| change.acts());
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

pub fn turn(turn: &Turn) -> String {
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
