//! Makes a plan, from top to bottom: move, refresh, evaluate, link facts, order, check.

mod consent;
mod cut_off;
mod insight;
mod needs;
mod phrases;
mod prelude;
mod redaction;
mod remains;
mod report;

use kprov_contract::Review;

use crate::calls::Calls;
use crate::common::*;
use crate::evaluate::Evaluator;
use crate::instance::Instance;
use crate::order::{self, Facts, Watchers};
use crate::plan::Script;
use crate::run::Run;
use crate::{Mode, OutputChange, Plan, moves, target};

/// The changes, between their evaluation and their ordering.
struct Planning<'a> {
    run: Run<'a>,
    changes: Vec<Change>,
    instances: Vec<Instance>,
    diagnostics: Vec<Diagnostic>,
}

pub(crate) fn plan(run: Run, registry: &Registry, stored: &State) -> Result<Plan, Diagnostics> {
    let mut outcome = make(run, registry, stored);
    redaction::of_outcome(&mut outcome, &run.world.secrets);
    outcome
}

fn make(run: Run, registry: &Registry, stored: &State) -> Result<Plan, Diagnostics> {
    let mut problems = Vec::new();
    let codes: Vec<_> = registry.all_codes().collect();
    grant_waivers(run, &codes, &mut problems);
    let mut state = std::borrow::Cow::Borrowed(stored);
    let mut edits = run.options.edited.as_ref().map_or_else(Vec::new, |edited| stored.records_towards(edited));
    edits.iter().for_each(|record| state.to_mut().apply(record));
    let moves = moves::find(run.root, &state, &mut problems);
    let renames = if moves.is_empty() { Vec::new() } else { moves::records(&state, &moves) };
    renames.iter().for_each(|record| state.to_mut().apply(record));
    edits.extend(renames);
    run.world.premises.get_or_init(|| crate::premises::premises(run.root, &state, run.options));

    let mut evaluator = Evaluator::new(run, registry, &state, &moves)?;
    evaluator.diagnostics.extend(problems);
    evaluator.refresh_all();
    let mode = run.options.mode;
    let outputs = match mode {
        Mode::Normal => evaluator.evaluate_all(&state.outputs),
        Mode::Destroy => BTreeMap::new(),
        Mode::RefreshOnly if run.options.keep_outputs => state.outputs.clone(),
        Mode::RefreshOnly => evaluator.refresh_outputs(&state.outputs),
    };
    evaluator.settle_the_rest();
    evaluator.check_machines();
    let Evaluator {
        mut catalog,
        priors,
        changes,
        instances,
        diagnostics,
        checks,
        unplanned,
        written,
        given,
        reopenings,
        ..
    } = evaluator;
    let mut planning = Planning { run, changes, instances, diagnostics };
    let mut declared = planning.changes.iter().zip(&planning.instances).filter(|(_, one)| one.wanted.is_some());
    let moved = declared.find_map(|(change, _)| moves::still_declared(run.root, &change.object.address));
    planning.diagnostics.extend(moved);
    planning.stop_on_error()?;
    let (findings, rules) =
        Review::run(&registry.checks, &planning.changes, &insight::Written(&planning.instances), run.now);
    planning.diagnostics.extend(findings);
    planning.stop_on_error()?;
    let origins: HashMap<_, _> = moves.iter().map(|(from, to)| (to, from)).collect();
    for change in planning.changes.iter_mut().filter(|_| !origins.is_empty()) {
        change.moved_from = origins.get(&change.object.address).map(|from| (*from).clone());
    }

    if mode == Mode::Destroy && !run.options.targets.is_empty() {
        target::spare_the_rest(&mut planning.changes, &mut planning.instances, &run.options.targets, &priors, &state);
    }
    // A saved plan has been through this, or was made before a phrase could be refused.
    if !run.tape.replaying {
        let is_whole = unplanned.causes.is_empty() && planning.instances.iter().all(|instance| !instance.unplanned);
        planning.diagnostics.extend(phrases::check(&planning.changes, &planning.instances, is_whole));
        planning.stop_on_error()?;
    }
    let watchers = Watchers::new(&planning.changes, &planning.instances);
    planning.spread_triggers(&watchers);
    let facts = Facts::new(&planning.changes, &planning.instances, &mut planning.diagnostics);
    if !run.validating && !run.tape.replaying {
        planning.check_needs(&facts);
    }
    planning.stop_on_error()?;
    let Planning { mut changes, mut instances, mut diagnostics, .. } = planning;
    let clients = catalog.used();
    let precedences: Vec<_> = clients.iter().flat_map(|client| client.provider.arrange(&changes)).collect();
    let order = order::order(&mut changes, &mut instances, &facts, &precedences, &priors, &state.barriers);
    let order = order.map_err(|cycle| {
        // What would be lost says more of the mistake than the cycle does.
        let losses = consent::check(run, &codes, &changes);
        Diagnostics(if losses.is_empty() { vec![cycle] } else { losses })
    })?;

    let early = changes.iter().zip(&instances).filter(|(it, one)| one.is_machine && one.create_first && it.removes());
    diagnostics.extend(early.map(|(machine, _)| crate::evaluate::made_first(machine)));
    let calls = Calls::find(run.root, registry, &state, &changes, given);
    let mut plan = Plan {
        mode,
        changes,
        outputs: output_changes(&state.outputs, &outputs),
        drift: priors.drift(),
        remains: Vec::new(),
        waves: order.waves,
        graph: order.graph,
        warnings: Vec::new(),
        inner: Script {
            basis: (stored.lineage.clone(), stored.serial),
            world: run.world.clone(),
            tape: run.tape.clone(),
            options: crate::Options { now: Some(run.now), ..run.options.clone() },
            now: run.now,
            clients,
            instances,
            prelude: edits,
            unchecked: HashSet::new(),
            bequests: HashMap::new(),
            watchers,
            duties: order.duties,
            checks,
            rules,
            written,
            outputs,
            calls,
            reopenings,
        },
    };
    if !run.options.targets.is_empty() {
        diagnostics.push(target::narrow(&mut plan, &run.options.targets, unplanned)?);
    }
    if !run.options.imports.is_empty() {
        target::keep_only(&mut plan, &[]);
    }
    remains::list(&mut plan, &mut catalog, &priors, run.root);
    prelude::write(&mut plan, &state, &priors, order.barriers, &mut diagnostics);
    report::judge(run, &mut plan, &mut diagnostics);
    diagnostics.extend(consent::check(run, &codes, &plan.changes));
    if mode == Mode::Normal && !run.validating && run.options.targets.is_empty() {
        diagnostics.extend(run.world.waivers.unclaimed());
    }
    if run.world.stop.is_cancelled() {
        return Err(interrupted());
    }
    plan.warnings = report::condense(diagnostics)?;
    Ok(plan)
}

fn grant_waivers(run: Run, codes: &[Code], errors: &mut Vec<Diagnostic>) {
    if run.options.mode == Mode::Destroy && run.options.targets.is_empty() {
        run.world.waivers.grant_all();
    }
    for waiver in &run.options.waive {
        match Code::of_waiver(codes, waiver) {
            Ok(_) => run.world.waivers.grant(waiver, None),
            Err(error) => errors.push(prefixed("-waive: ", error)),
        }
    }
}

fn interrupted() -> Diagnostics {
    Diagnostic::error("interrupted while planning; nothing was changed").into()
}

impl Planning<'_> {
    fn stop_on_error(&mut self) -> Result<(), Diagnostics> {
        if self.run.world.stop.is_cancelled() {
            return Err(interrupted());
        }
        if self.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error) {
            report::condense(std::mem::take(&mut self.diagnostics))?;
        }
        Ok(())
    }
}

fn output_changes(before: &BTreeMap<Str, Value>, after: &BTreeMap<Str, Value>) -> Vec<OutputChange> {
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changes = names.into_iter().map(|name| OutputChange {
        name: name.clone(),
        before: before.get(name).cloned().map(Value::with_keys_sensitive),
        after: after.get(name).filter(|value| !value.is_null()).cloned(),
    });
    let secret = |value: &Option<Value>| value.as_ref().is_some_and(|value| value.deep_marks().sensitive);
    changes.filter(|change| change.before != change.after || secret(&change.before) != secret(&change.after)).collect()
}
