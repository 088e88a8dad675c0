//! What a restore does about the rotations since its backup: the keys that its Secrets need come back, and the
//! administrators who were shut out don't.

use kprov_contract::request::Restore;
use kprov_contract::waivers::how_to_consent;
use kprov_contract::{Attribute, PartOf};
use kprov_kubernetes::MISSING_KEY;
use kprov_kubernetes::kubernetes::{EncryptionKeys, Revocation, SecretsRewrite};

use super::rekey::beside;
use crate::prelude::*;

/// Users' own data can look like keys' names, and a search that finds too many gives up before the snapshot's end.
const MANY_NAMES: usize = 1000;

/// Edits the state that a restore plans from. `archived` is the backup's own, which may know keys that `state` doesn't.
pub(super) fn edit(state: &mut State, archived: Option<&State>, restore: &Restore, waivers: &[String]) -> Result<()> {
    for cluster in Stored::<Cluster>::all(state).collect::<Vec<_>>() {
        let Some(snapshot) = cluster.view().text(Cluster::ETCD_ID).and_then(|id| restore.snapshots.get(id)) else {
            continue;
        };
        run_again::<SecretsRewrite>(state, &cluster);
        run_again::<Revocation>(state, &cluster);
        let (name, stored) = (cluster.view().text(Cluster::NAME), beside::<EncryptionKeys>(state, &cluster));
        if stored.iter().any(|keys| !keys.view().value(EncryptionKeys::REFUSAL).is_null()) {
            continue;
        }
        let theirs = archived.into_iter().flat_map(Stored::<EncryptionKeys>::all);
        let theirs = theirs.filter(|keys| stored.is_some() && keys.view().text(EncryptionKeys::CLUSTER) == name);
        let held: BTreeMap<_, _> =
            theirs.chain(stored.clone()).filter_map(|keys| keys.view().known(EncryptionKeys::KEYS)).flatten().collect();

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
        let EncryptionKeys { current, incoming, outgoing, .. } = stored.decode()?;
        let first = EncryptionKeys::FIRST.to_owned();
        let may_be_needed = |key: &&String| snapshot.key_names.contains(*key) || snapshot.key_names.len() > MANY_NAMES;
        let needed = held.keys().chain([&first]).filter(may_be_needed);
        let retired = needed.filter(|key| ![current.known(), incoming.known()].contains(&Some(key)));
        let outgoing = outgoing.get()?.iter().chain(retired).cloned().collect();
        set(state, &stored, EncryptionKeys::OUTGOING, outgoing);
        set(state, &stored, EncryptionKeys::KEYS, held);
    }
    Ok(())
}

fn set<R, V: Attribute>(state: &mut State, stored: &Stored<R>, field: Field<impl PartOf<R>, V>, value: V) {
    let Some(object) = state.objects.get_mut(&stored.key).map(Arc::make_mut) else { return };
    let old = object.attributes.attr(field.name);
    object.attributes = object.attributes.with(field.name, value.encode(old).marked(old.marks()));
}

fn run_again<R: Typed>(state: &mut State, cluster: &Stored<Cluster>) {
    let Some(stored) = beside::<R>(state, cluster) else { return };
    let Some(object) = state.objects.get_mut(&stored.key).map(Arc::make_mut) else { return };
    if !object.pending.iter().any(|trigger| Trigger::parse(trigger) == Trigger::Restored) {
        object.pending.push(Trigger::Restored.stored().into());
    }
}
