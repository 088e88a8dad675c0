//! Reboots and patches: which hosts get a turn, and what each is found to need.

use futures::{StreamExt, stream};
use kprov_contract::World;
use kprov_contract::request::{Chore, Maintenance, Round, Work};
use kprov_host::codes::UNFINISHED_MAINTENANCE;
use kprov_host::host::maintenance::{Condition, HostReboot, HostRound, HostUpdate};
use kprov_kubernetes::etcd::Member;
use kprov_lang::Diagnostics;

use super::fleet::{self, Selected};
use super::itinerary;
use crate::names::runs;
use crate::prelude::*;

/// Each may fetch the lists of the same few repositories.
const HOSTS_AT_ONCE: usize = 32;
/// How long a node that an earlier run took down has to serve again, once it answers.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);

/// What the user typed.
pub struct Order {
    pub chore: Chore,
    /// Empty means every node.
    pub nodes: Vec<String>,
    pub module: Option<String>,
    pub abandon: bool,
}

pub fn plan(engine: &Engine, state: &State, order: &Order, options: &Options) -> Result<Plan> {
    let records = Stored::<HostRound>::all(state).collect_vec();
    let unfinished = HostRound::unfinished(records.iter().map(Stored::view));
    let ask = |maintenance: &Maintenance| {
        let plan =
            engine.plan(state, &Options { request: Request::Maintain(maintenance.clone()), ..options.clone() })?;
        anyhow::Ok(plan)
    };
    if order.abandon {
        let round = unfinished.context("no reboot or patch is unfinished, so there is nothing to abandon")?;
        let plan =
            ask(&Maintenance { chore: order.chore, round, resumed: true, abandoned: true, work: BTreeMap::new() })?;
        return refuse_other_disruptions(&plan).map(|()| plan);
    }

    let hosts = fleet::select(state, &order.nodes, order.module.as_deref())?;
    let (command, world) = (command(order, &hosts), engine.world(state));
    let (resumed, given_up) = match unfinished {
        Some(round) if round.command == command => (Some(round), None),
        other => (None, other),
    };
    let found = engine.block_on(examine(&world, &hosts, order.chore, resumed.as_ref()))?;
    let held = itinerary::by_hosts(&found, |work| work.held.clone());
    let maintenance = request(order.chore, command, resumed, found);
    let start = Instant::now();
    let mut plan = loop {
        match ask(&maintenance).and_then(|plan| vet(&plan, &maintenance, order).map(|()| plan)) {
            Err(error) if maintenance.resumed && may_pass(&error) && start.elapsed() < RECOVERY_PATIENCE => {
                let ctx = Context::new(world.clone(), hosts[0].address.clone());
                engine.block_on(ctx.pause(Duration::from_secs(3)))?;
            }
            settled => break settled?,
        }
    };
    for (hosts, packages) in held {
        let warning =
            Diagnostic::warning(plan.shown(format!("apt keeps back updates on {hosts}: {}", packages.join(", "))));
        plan.warnings
            .push(warning.help("they are on hold, or would remove other packages; kprov installs neither kind"));
    }
    if let Some(Round { command, began, .. }) = given_up.filter(|_| !maintenance.round.boots.is_empty()) {
        let warning = UNFINISHED_MAINTENANCE.finding(format!("this plan abandons `{command}`, begun at {began}"));
        plan.warnings.push(warning.help("to keep track of its remaining nodes, run that command first"));
    }
    Ok(plan)
}

pub fn verb(chore: Chore) -> &'static str {
    if chore == Chore::Patch { "patch" } else { "reboot" }
}

/// The same for every way to spell the same order.
fn command(order: &Order, hosts: &[Selected]) -> String {
    let named = hosts.iter().filter(|_| !order.nodes.is_empty()).map(|host| &*host.shortest_name);
    let module = order.module.iter().flat_map(|module| ["-module", module]);
    let words = ["kprov", verb(order.chore)].into_iter().chain(named).chain(module);
    words.map(|word| shlex::try_quote(word).unwrap_or(word.into())).join(" ")
}

/// What each host needs, by its name. Where a round is carried on, one that is on its way up is waited for.
async fn examine(
    world: &Arc<World>,
    hosts: &[Selected],
    chore: Chore,
    resumed: Option<&Round>,
) -> Result<BTreeMap<String, Work>> {
    let pool = Pool::new();
    let examine = async |selected: &Selected| {
        let ctx = &Context::new(world.clone(), selected.address.clone());
        let host = pool.host_of(&selected.host)?;
        if resumed.is_some_and(|round| round.boots.contains_key(host.name())) {
            host.await_contact(ctx, true).await?;
        }
        let look = || async {
            match host.contact().await {
                // It was shutting down at the last look.
                Err(error) if resumed.is_some() => return Ok(Poll::Pending(error.root_cause().to_string())),
                contact => contact?,
            };
            Ok(match Condition::of(&host, chore == Chore::Patch).await? {
                Condition::Busy(why) => Poll::Pending(why),
                Condition::Settled(work) => Poll::Ready(work),
            })
        };
        ctx.wait_for(host.name(), selected.host.timeout, look).await
    };
    let looks = hosts.iter().map(&examine).collect_vec();
    let answers = tokio::select! {
        answers = stream::iter(looks).buffered(HOSTS_AT_ONCE).collect::<Vec<_>>() => answers,
        () = world.stop.cancelled() => bail!("the plan was interrupted, and nothing was changed"),
    };
    let (mut found, mut errors) = (BTreeMap::new(), Vec::new());
    for (Selected { host, shortest_name, .. }, answer) in hosts.iter().zip(answers) {
        match answer {
            Ok(work) => drop(found.insert(host.name.clone(), work)),
            Err(error) => {
                let why = format!("{error:#}");
                let message = format!("cannot examine {shortest_name}: {}", kprov_kit::urls::without_credentials(&why));
                errors.push(Diagnostic::error(message).help("mend or replace that node, or name only the others"));
            }
        }
    }
    if errors.is_empty() { Ok(found) } else { Err(Diagnostics(errors).into()) }
}

fn request(chore: Chore, command: String, resumed: Option<Round>, mut work: BTreeMap<String, Work>) -> Maintenance {
    work.retain(|host, work| match (chore, &resumed) {
        (Chore::Patch, _) => !work.packages.is_empty() || !work.reasons.is_empty(),
        (Chore::Reboot, Some(round)) => round.boots.get(host) == Some(&work.boot_id),
        (Chore::Reboot, None) => true,
    });
    let boots = work.iter().map(|(host, work)| (host.clone(), work.boot_id.clone())).collect();
    let fresh = Round { command, began: format!("{:.3}", Timestamp::now()), boots };
    Maintenance { chore, resumed: resumed.is_some(), round: resumed.unwrap_or(fresh), abandoned: false, work }
}

/// Whether a node that is still starting may be the cause.
fn may_pass(error: &anyhow::Error) -> bool {
    let several = error.downcast_ref::<Diagnostics>().into_iter().flat_map(|all| &all.0);
    several.chain(error.downcast_ref()).any(|it| it.code == Some("etcd-quorum") || it.code == Some(UNDRAINABLE.name))
}

fn vet(plan: &Plan, maintenance: &Maintenance, order: &Order) -> Result<()> {
    let turns = plan.view().changes_of::<HostReboot>().filter(|change| change.causes(Harm::MachineDown)).collect_vec();
    let served: HashSet<_> = turns.iter().filter_map(|it| it.related(OnHost::HOST)?.text(SshHost::NAME)).collect();
    let left = maintenance.work.keys().map(String::as_str).filter(|host| !served.contains(host)).collect_vec();
    if !left.is_empty() {
        let error = Diagnostic::error(format!("the configuration has no `host_reboot` for {}", runs(left).join(", ")));
        bail!(error.help(
            "if the node is to leave, run `kprov apply` first; if its module is your own or an ejected one, \
             give that the resources of `maintenance.tf` in `kprov/kubernetes`"
        ));
    }
    let units: HashSet<_> = turns.iter().filter_map(|change| change.0.unit.as_ref()).collect();
    for gate in plan.view().changes_of::<NodeGate>() {
        let Some(unit) = gate.unit.as_ref().filter(|it| units.contains(it)) else { continue };
        let is_drained = gate.before().is_some_and(|gate| gate.is(NodeGate::CORDONED));
        let (why, help) = match &gate.health {
            Health::Unreachable(why) => {
                (why, "`kprov doctor` looks for the reason that the Kubernetes API does not answer")
            }
            // Its pods may well be serving.
            Health::Failing(why) if order.nodes.is_empty() && !is_drained => {
                (why, "mend it with `kprov apply`, or name the nodes; one that you name goes ahead with no drain")
            }
            _ => continue,
        };
        bail!(UNDRAINABLE.finding(plan.shown(format!("{} cannot be drained: {why}", unit.name))).help(help));
    }
    refuse_other_disruptions(plan)
}

/// An upgrade that someone has merged must not ride along with a nightly patch. Repairs may.
fn refuse_other_disruptions(plan: &Plan) -> Result<()> {
    let is_ours = |change: &Change| {
        let gate = change.of::<NodeGate>().and_then(|gate| gate.before().zip(gate.after()));
        let only_drains = gate.is_some_and(|(before, after)| !NodeGate::gains_evicting_taint(before, after));
        let prepares = change.action == Action::Update && (only_drains || change.of::<Member>().is_some());
        prepares || change.of::<HostReboot>().is_some() || change.of::<HostUpdate>().is_some()
    };
    let is_repair = |change: &Change| matches!(change.health, Health::Failing(_)) && !change.removes();
    let others = plan.changes.iter().filter(|change| change.acts() && !is_ours(change) && !is_repair(change));
    let Some(first) = others.flat_map(|change| &change.effects.disruptions).next() else { return Ok(()) };
    let message = format!("the cluster has changes that are not applied yet, one of which {}", first.text);
    bail!(Diagnostic::error(plan.shown(message)).help("`kprov plan` shows them; run `kprov apply` first"))
}
