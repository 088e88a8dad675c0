//! Spare nodes, which stand in for those that a plan drains.
//!
//! No plan both makes and deletes an object, and a module can't tell what its own plan will drain. So a plan that drains
//! is made again with spares, and a second plan, which the first one announces, removes them. Nothing is recorded: after
//! a kill the next plan keeps the spares if it still drains, and otherwise removes them like any node that has left.

use kprov_contract::TurnKind;
use kprov_core::basic::spares::RolloutSpares;
use kprov_planner::Mode;
use kprov_state::InstanceKey;

use crate::prelude::*;

/// The spares that one group of a rollout has in a plan.
#[derive(Serialize)]
pub struct Spares {
    pub cluster: String,
    pub group: String,
    pub nodes: Vec<String>,
}

impl Spares {
    pub fn of(plan: &Plan) -> Vec<Spares> {
        let mut all = allowed(plan);
        for spares in &mut all {
            spares.nodes.truncate(plan.options().spares.get(&spares.key()).map_or(0, |count| *count as usize));
        }
        all.retain(|spares| !spares.nodes.is_empty());
        all
    }

    fn key(&self) -> String {
        format!("{}/{}", self.cluster, self.group)
    }
}

/// The most that each group may have.
fn allowed(plan: &Plan) -> Vec<Spares> {
    let asked = plan.changes.iter().filter_map(|change| change.of::<RolloutSpares>()?.after()?.decode().ok());
    let groups = |RolloutSpares { cluster, names, .. }| {
        names.into_iter().map(move |(group, nodes)| Spares { cluster: cluster.clone(), group, nodes })
    };
    asked.flat_map(groups).sorted_by_key(Spares::key).collect()
}

/// Plans, with spares for the groups that ask for them and have working nodes drained.
pub fn plan(engine: &Engine, state: &State, options: &Options) -> Result<Plan> {
    let plain = engine.plan(state, options)?;
    let mut drained: HashMap<_, u32> = HashMap::new();
    for turn in plain.waves.iter().flat_map(|wave| &wave.turns).filter(|turn| turn.kind == TurnKind::Changed) {
        let drains = turn.changes.iter().any(|at| plain.changes[*at].causes(Harm::Drain));
        *drained.entry(format!("{}/{}", turn.unit.cluster, turn.unit.group)).or_default() += u32::from(drains);
    }
    let counts = allowed(&plain).into_iter().filter_map(|spares| drained.remove_entry(&spares.key()));
    let spares: BTreeMap<_, _> = counts.filter(|(_, count)| *count > 0).collect();
    // A targeted plan would leave the spares out.
    if spares.is_empty() || options.mode != Mode::Normal || !options.targets.is_empty() {
        return Ok(plain);
    }
    drop(plain);
    Ok(engine.plan(state, &Options { spares, ..options.clone() })?)
}

/// The plan that removes the spares of one that has just been applied. It is applied without approval, so it does nothing else.
pub fn sequel(engine: &Engine, state: &State, applied: &Plan) -> Result<Plan> {
    let spares = Spares::of(applied);
    let options = Options {
        inputs: applied.options().inputs.clone(),
        parallelism: applied.options().parallelism,
        waive: applied.options().waive.clone(),
        now: applied.options().now,
        holds_versions: true,
        skip_refresh: true,
        applied_next: true,
        ..Options::default()
    };
    let lists_one = |change: &Change| {
        let before = change.before.as_ref().map(|before| before.to_json().to_string()).unwrap_or_default();
        spares.iter().flat_map(|spares| &spares.nodes).any(|name| before.contains(name))
    };
    let concerns = |change: &Change| is_of_a_spare(change, &spares) || (is_harmless(change) && lists_one(change));
    // What reads the clock changes in every plan, and the approved one left its value open.
    let open = applied.changes.iter().filter(|it| it.after.as_ref().is_some_and(|after| !after.is_wholly_known()));
    let open: HashSet<_> = open.map(|change| &change.object).collect();
    let is_nothing_new = |it: &Change| it.action == Action::Read || it.before == it.after || open.contains(&it.object);
    let is_announced = |it: &Change| !it.acts() || concerns(it) || (is_harmless(it) && is_nothing_new(it));
    let whole = engine.plan(state, &options)?;
    if whole.changes.iter().all(is_announced) {
        return Ok(whole);
    }

    // Something else waits for another apply.
    let changes = whole.changes.iter().filter(|change| change.acts() && concerns(change));
    let targets: Vec<_> = changes.filter_map(|change| change.object.address.to_string().try_into().ok()).collect();
    let narrowed = engine.plan(state, &Options { targets, ..options })?;
    match narrowed.changes.iter().find(|change| !is_announced(change)) {
        Some(other) => bail!("that would also change {}, which the plan did not show", other.object),
        None => Ok(narrowed),
    }
}

/// Certificates and boot configs join no rollout, but they have their node's name as a key.
fn is_of_a_spare(change: &Change, spares: &[Spares]) -> bool {
    let address = &change.object.address;
    let mut keys = address.module.0.iter().map(|(_, key)| key).chain([&address.key]);
    let is_one = |cluster: Option<&str>, name: &str| {
        let ours = spares.iter().filter(|spares| cluster.is_none_or(|cluster| cluster == spares.cluster));
        ours.flat_map(|spares| &spares.nodes).any(|node| node == name)
    };
    let belongs = match &change.unit {
        Some(unit) => is_one(Some(&unit.cluster), &unit.name),
        None => keys.any(|key| matches!(key, InstanceKey::Name(key) if key.split('/').any(|part| is_one(None, part)))),
    };
    belongs && !change.puts()
}

fn is_harmless(change: &Change) -> bool {
    matches!(change.action, Action::Update | Action::Read)
        && change.effects.disruptions.is_empty()
        && !change.effects.takes_turn
}
