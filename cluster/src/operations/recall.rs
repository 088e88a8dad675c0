//! What a restore does about the rotations since its backup: the keys that its Secrets need come back, and the
//! administrators who were shut out don't.

use kprov_contract::request::Restore;
use kprov_contract::waivers::how_to_consent;
use kprov_contract::{Attribute, PartOf};
use kprov_kubernetes::MISSING_KEY;
use kprov_kubernetes::kubernetes::{Admins, EncryptionKeys, Revocation, SecretsRewrite};

use super::rekey::beside;
use crate::prelude::*;

/// Users' own data can look like keys' names, and a search that finds too many gives up before the snapshot's end.
const MANY_NAMES: usize = 1000;

/// Edits the state that a restore plans from. `archived` is the backup's own, which may have had later rotations.
pub(super) fn edit(state: &mut State, archived: Option<&State>, restore: &Restore, waivers: &[String]) -> Result<()> {
    for cluster in Stored::<Cluster>::all(state).collect::<Vec<_>>() {
        let Some(snapshot) = cluster.view().text(Cluster::ETCD_ID).and_then(|id| restore.snapshots.get(id)) else {
            continue;
        };
        run_again::<SecretsRewrite>(state, &cluster);
        run_again::<Revocation>(state, &cluster);
        let (name, stored) = (cluster.view().text(Cluster::NAME), beside::<EncryptionKeys>(state, &cluster));
        if let Some(admins) = archived.and_then(|archived| later_admins(state, archived, &cluster)) {
            state.objects.insert(admins.key, admins.object);
        }
        if stored.iter().any(|keys| !keys.view().value(EncryptionKeys::REFUSAL).is_null()) {
            continue;
        }
        let theirs = archived.into_iter().flat_map(Stored::<EncryptionKeys>::all);
        let theirs = theirs.filter(|keys| stored.is_some() && keys.view().text(EncryptionKeys::CLUSTER) == name);
        let both: Vec<_> = theirs.chain(stored.clone()).collect();
        let held: BTreeMap<_, _> =
            both.iter().filter_map(|keys| keys.view().known(EncryptionKeys::KEYS)).flatten().collect();

        let is_missing = |key: &&String| EncryptionKeys::is_later_name(key) && !held.contains_key(*key);
        let missing = snapshot.key_names.iter().filter(is_missing).join(", ");
        let waiver = MISSING_KEY.waiver(name.unwrap_or_default());
        if !missing.is_empty() && !waivers.contains(&waiver) {
            let error =
                MISSING_KEY.finding(format!("the backup has Secrets under the key {missing}, which this state lacks"));
            let remedy =
                "bring back a state from after that rotation, with `kprov state history` and `kprov state push`";
            bail!(error.help(format!("{remedy}\n{}", how_to_consent(&waiver))));
        }
        let Some(stored) = stored else { continue };
        // Names sort by age. Secrets must not go back under a key that the backup's state had retired.
        let current = both.iter().filter_map(|keys| keys.view().known(EncryptionKeys::CURRENT)).max();
        let current = current.context("the state does not say which key encrypts Secrets")?;
        let incoming = stored.view().known(EncryptionKeys::INCOMING).filter(|key| *key > current);
        let first = EncryptionKeys::FIRST.to_owned();
        // A Secret in the clear bears no name to find.
        let may_be_needed = |key: &&String| {
            snapshot.key_names.contains(*key)
                || snapshot.key_names.len() > MANY_NAMES
                || *key == EncryptionKeys::ADOPTED
        };
        let needed = held.keys().chain([&first]).filter(may_be_needed).map(String::as_str);
        let kept = stored.view().texts(EncryptionKeys::LOADED).chain(stored.view().texts(EncryptionKeys::OUTGOING));
        let retired = kept.chain(needed).filter(|key| *key != current && Some(*key) != incoming.as_deref());
        set(state, &stored, EncryptionKeys::OUTGOING, retired.map(String::from).collect());
        set(state, &stored, EncryptionKeys::CURRENT, current);
        set_value(state, &stored, EncryptionKeys::INCOMING.name, |_| incoming.map_or_else(Value::null, Value::from));
        set(state, &stored, EncryptionKeys::KEYS, held);
    }
    Ok(())
}

/// The backup's administrators, if they have taken the place of those in the state.
fn later_admins(state: &State, archived: &State, cluster: &Stored<Cluster>) -> Option<Stored<Admins>> {
    let ours = beside::<Admins>(state, cluster).and_then(|admins| admins.view().known(Admins::SUFFIX));
    beside::<Admins>(archived, cluster)
        .filter(|theirs| theirs.view().texts(Admins::RETIRED).contains(ours.as_deref().unwrap_or_default()))
}

fn set<R, V: Attribute>(state: &mut State, stored: &Stored<R>, field: Field<impl PartOf<R>, V>, value: V) {
    set_value(state, stored, field.name, |old| value.encode(old).marked(old.marks()));
}

fn set_value<R>(state: &mut State, stored: &Stored<R>, name: &str, new: impl FnOnce(&Value) -> Value) {
    let Some(object) = state.objects.get_mut(&stored.key).map(Arc::make_mut) else { return };
    object.attributes = object.attributes.with(name, new(object.attributes.attr(name)));
}

fn run_again<R: Typed>(state: &mut State, cluster: &Stored<Cluster>) {
    let Some(stored) = beside::<R>(state, cluster) else { return };
    let Some(object) = state.objects.get_mut(&stored.key).map(Arc::make_mut) else { return };
    if !object.pending.iter().any(|trigger| Trigger::parse(trigger) == Trigger::Restored) {
        object.pending.push(Trigger::Restored.stored().into());
    }
}
