//! The nodes that stay keep their routes to the pods of those that leave, until these have been drained.

use kprov_contract::Precedence;
use kprov_contract::prelude::*;

use super::resources::NodeGate;

const ROUTES: &str = "/etc/kubernetes/pod-routes";

/// What is read of the `host` provider's type.
#[derive(Schema)]
#[schema(resource = "host_file")]
struct RoutesFile {
    path: String,
    content: Option<String>,
}

/// Removals have the last turns, so this order holds only where no node that stays has a turn.
pub fn arrange(changes: &[Change]) -> Vec<Precedence> {
    let mut leaving: BTreeMap<_, (Vec<usize>, HashSet<_>)> = BTreeMap::new();
    for (at, change) in changes.iter().enumerate().filter(|(_, change)| change.action == Action::Delete) {
        if let Some(unit) = change.unit.as_ref().filter(|_| change.of::<NodeGate>().is_some()) {
            let (gates, names) = leaving.entry(&unit.cluster).or_default();
            gates.push(at);
            names.insert(&unit.name);
        }
    }
    let precedences = leaving.into_iter().filter_map(|(cluster, (first, names))| {
        let stays = |change: &Change| {
            change.unit.as_ref().is_some_and(|it| it.cluster == *cluster && !names.contains(&it.name))
        };
        let mut then = Vec::new();
        for (at, change) in changes.iter().enumerate().filter(|(_, change)| change.acts() && stays(change)) {
            let is_quiet = change.action == Action::Update
                && change.health == Health::Fine
                && change.effects.disruptions.is_empty();
            match change.of::<RoutesFile>() {
                Some(file) if is_quiet && only_loses_routes(&file) => then.push(at),
                _ if is_quiet && change.before == change.after => {}
                _ => return None,
            }
        }
        let reason = "drops a route once the pods behind it are gone".into();
        (!then.is_empty()).then_some(Precedence { first, then, reason })
    });
    precedences.collect()
}

fn only_loses_routes(file: &ChangeOf<RoutesFile>) -> bool {
    let [before, after] = [file.before(), file.after()].map(|side| {
        side.filter(|side| side.text(RoutesFile::PATH) == Some(ROUTES)).and_then(|side| side.text(RoutesFile::CONTENT))
    });
    before.zip(after).is_some_and(|(before, after)| after.len() < before.len())
}
