//! Which nodes are waiting for a reboot, and whether a round of reboots or patches is unfinished.

use kprov_contract::request::Round;
use kprov_host::host::maintenance::{Condition, HostRound};

use super::prelude::*;
use crate::names::{natural, runs};

#[derive(Default, Serialize)]
pub struct Reboots {
    pub waiting: Vec<Waiting>,
    /// The `kprov reboot` or `kprov patch` that was cut short, as it is typed to carry on.
    pub unfinished: Option<String>,
}

#[derive(Serialize)]
pub struct Waiting {
    /// The name of its host.
    pub node: String,
    pub reasons: Vec<String>,
}

impl Reboots {
    /// For `drift`, whose plan has already waited for the hosts that are out of reach.
    pub fn after(engine: &Engine, state: &State, plan: &Plan) -> Reboots {
        let silent = plan.drift.iter().filter(|drift| !drift.is_confirmed() || drift.found.is_none());
        let silent = silent.map(|drift| &drift.object.address).collect();
        let mut reboots = engine.block_on(Reboots::of(&Pool::new(), state, &silent));
        reboots.texts().for_each(|text| *text = plan.shown(std::mem::take(text)));
        reboots
    }

    /// A host that doesn't answer is left out, since the rest of the report says so.
    pub(super) async fn of(pool: &Pool, state: &State, silent: &HashSet<&Address>) -> Reboots {
        let hosts =
            Stored::<SshHost>::all(state).filter(|it| it.object.unit.is_some() && !silent.contains(&it.key.address));
        let ask = |stored: Stored<SshHost>| async move {
            let host = pool.host_of(&stored.decode().ok()?).ok()?;
            let Condition::Settled(work) = promptly(Condition::of(&host, false)).await.ok()? else { return None };
            (!work.reasons.is_empty()).then(|| Waiting { node: host.name().into(), reasons: work.reasons })
        };
        let mut waiting = together(hosts.map(ask).collect_vec()).await.into_iter().flatten().collect_vec();
        waiting.sort_by(|one, other| natural(&one.node).cmp(&natural(&other.node)));
        let records = Stored::<HostRound>::all(state).collect_vec();
        let unfinished = HostRound::unfinished(records.iter().map(Stored::view)).map(|Round { command, .. }| command);
        Reboots { waiting, unfinished }
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.waiting.iter_mut().flat_map(|it| it.reasons.iter_mut().chain([&mut it.node])).chain(&mut self.unfinished)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.unfinished.is_none()
    }

    /// A sentence for each set of reasons, and one for what is unfinished.
    pub fn lines(&self) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<&str>>::new();
        self.waiting.iter().for_each(|it| alike.entry(&it.reasons).or_default().push(&it.node));
        let waiting = alike.into_iter().map(|(reasons, nodes)| {
            let verb = if nodes.len() == 1 { "is" } else { "are" };
            format!("{} {verb} waiting for a reboot: {}", runs(nodes).join(", "), reasons.join("; "))
        });
        let unfinished = self.unfinished.iter().map(|command| format!("`{command}` is not finished; run it again"));
        waiting.chain(unfinished).collect()
    }
}
