//! Backups: etcd's data together with the state, and the state that restores one.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use kprov_contract::Health;
use kprov_contract::request::Snapshot;
use kprov_contract::{Context, World};
use kprov_kit::attrs::Attrs;
use kprov_kit::digest;
use kprov_lang::Value;
use kprov_planner::Plan;
use kprov_ssh::{Pool, unit_name};
use kprov_state::{Object, ObjectKey, Record, State};

use super::client::verify_snapshot;
use super::survey::{Survey, recorded_id};
use super::{CLUSTER, JOIN, MEMBER, MEMBERSHIP, edition, snapshot};
use crate::codes::STALE_STATE;

const STATE_ENTRY: &str = "state.json";
/// The trigger of what a restore has to see working again, though it may have looked well with the old data.
pub const RESTORED: &str = "etcd's data";
const RECHECKED: [&str; 6] =
    ["kubernetes_api", "kubernetes_node", "kubernetes_manifests", "kubernetes_health", "gate_http", "gate_tcp"];
/// These remember more than a watch corrects. The controller manager, for one, stops updating an EndpointSlice whose
/// generation has gone back.
const RESTARTED: [&str; 3] = ["kube-apiserver.service", "kube-controller-manager.service", "kube-scheduler.service"];

/// In a file it is a tar archive of `state.json` and `etcd/NAME.db`, which the caller encrypts.
#[derive(Default)]
pub struct Backup {
    /// The exported state. A bare snapshot has none.
    pub state: Option<Vec<u8>>,
    /// By the name of the cluster. A bare snapshot's name is empty.
    snapshots: BTreeMap<String, Vec<u8>>,
}

fn clusters(state: &State) -> Vec<(ObjectKey, Arc<Object>)> {
    let clusters = state.objects.iter().filter(|(key, _)| &*key.address.kind == CLUSTER && key.deposed.is_none());
    clusters.map(|(key, object)| (key.clone(), object.clone())).collect()
}

impl Backup {
    /// Takes a snapshot of each etcd cluster in `state`, whose objects are in `world`.
    pub async fn take(world: &Arc<World>, state: &State) -> Result<Backup> {
        let (pool, mut snapshots) = (Pool::new(), BTreeMap::new());
        for (key, cluster) in clusters(state) {
            let (ctx, name) = (Context::new(world.clone(), key.address), cluster.attributes.text("name"));
            let snapshot = snapshot::take(&pool, &ctx, cluster.attributes.text("id")).await;
            let snapshot = snapshot.with_context(|| format!("cannot take a snapshot of etcd {name}"))?;
            ensure!(snapshots.insert(name.to_owned(), snapshot).is_none(), "two etcd clusters are named {name}");
        }
        ensure!(!snapshots.is_empty(), "the state has no etcd cluster to back up");
        Ok(Backup { state: Some(state.export()?), snapshots })
    }

    /// The name of each cluster and the size of its snapshot.
    pub fn contents(&self) -> impl Iterator<Item = (&str, usize)> {
        self.snapshots.iter().map(|(name, snapshot)| (name.as_str(), snapshot.len()))
    }

    pub fn pack(&self) -> Result<Vec<u8>> {
        let snapshots = self.snapshots.iter().map(|(name, snapshot)| (format!("etcd/{name}.db"), snapshot));
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in self.state.iter().map(|state| (STATE_ENTRY.to_owned(), state)).chain(snapshots) {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            archive.append_data(&mut header, path, content.as_slice())?;
        }
        Ok(archive.into_inner()?)
    }

    /// Reads an archive, or a bare snapshot from `etcd_snapshot` or `etcdctl snapshot save`.
    pub fn unpack(bytes: Vec<u8>) -> Result<Backup> {
        if !bytes.starts_with(STATE_ENTRY.as_bytes()) {
            verify_snapshot(&bytes).context("it is neither a backup nor a whole etcd snapshot")?;
            return Ok(Backup { state: None, snapshots: [(String::new(), bytes)].into() });
        }
        let mut backup = Backup::default();
        for entry in tar::Archive::new(bytes.as_slice()).entries()? {
            let (mut entry, mut content) = (entry?, Vec::new());
            entry.read_to_end(&mut content)?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            match path.strip_prefix("etcd/").and_then(|name| name.strip_suffix(".db")) {
                Some(name) => {
                    verify_snapshot(&content)?;
                    backup.snapshots.insert(name.to_owned(), content);
                }
                None if path == STATE_ENTRY => backup.state = Some(content),
                None => bail!("it holds {path:?}, which this version of kprov does not know"),
            }
        }
        ensure!(!backup.snapshots.is_empty(), "it holds no etcd snapshot");
        Ok(backup)
    }

    /// The state to restore into: the stored one, which knows of machines made since the backup, or else the backup's.
    /// That may well be older than the hosts that remain, so the waivers for it come too.
    pub fn starting_point(archived: Option<State>, stored: &State) -> Result<(State, Vec<String>)> {
        let Some(archived) = archived else { return Ok((stored.clone(), Vec::new())) };
        let then = clusters(&archived);
        if stored.objects.is_empty() && stored.intents.is_empty() {
            let waivers = then.iter().map(|(_, cluster)| STALE_STATE.waiver(cluster.attributes.text("name"))).collect();
            return Ok((archived, waivers));
        }
        let same = |name, a: &Object, b: &Object| a.attributes.attr(name) == b.attributes.attr(name);
        let shares_cluster = clusters(stored).iter().any(|(_, now)| then.iter().any(|(_, then)| same("id", now, then)));
        ensure!(
            shares_cluster || archived.lineage == stored.lineage,
            "the backup was made from another state than this one"
        );
        for (key, then) in then {
            ensure!(
                stored.objects.get(&key).is_none_or(|now| same("id", now, &then) || same("ca_key_pem", now, &then)),
                "{key} was made anew since the backup, and its keys cannot read the old data; run `kprov destroy` \
                 first, so that the backup's own state is used"
            );
        }
        Ok((stored.clone(), Vec::new()))
    }

    /// Fails if the plan that restores keeps a member's host that does not answer: out of reach is not lost.
    pub fn check_hosts(plan: &Plan) -> Result<()> {
        let joins = plan.view().changes_of_untyped(JOIN);
        let hosts: Vec<_> = joins.filter_map(|join| join.after.as_ref()?.attr("host").as_str()).collect();
        for change in plan.changes.iter().filter(|change| !change.removes()) {
            if let (Health::Unreachable(why), Some(host)) = (&change.health, &change.before) {
                ensure!(
                    !hosts.contains(&host.text("id")),
                    "cannot reach {}, so etcd there may still be serving: {why}; if its machine is dead, name that \
                     with -replace",
                    change.object
                );
            }
        }
        Ok(())
    }

    /// Asks a plan of `stored` to found etcd again from the backup, starting from `state`, whose objects
    /// are in `world`. A cluster that still has quorum is left alone unless `force` is given.
    pub async fn request(
        mut self,
        world: &Arc<World>,
        stored: &State,
        mut state: State,
        force: bool,
        waivers: &[String],
    ) -> Result<(Vec<Record>, BTreeMap<String, Snapshot>)> {
        let (pool, clusters) = (Pool::new(), clusters(&state));
        ensure!(!clusters.is_empty(), "the state has no etcd cluster to restore");
        ensure!(
            self.state.is_some() || clusters.len() == 1,
            "a bare snapshot does not say which etcd cluster it is of"
        );
        let (mut serving, mut attachments) = (Vec::new(), BTreeMap::new());
        for (key, cluster) in clusters {
            let (id, name) = (cluster.attributes.text("id"), cluster.attributes.text("name"));
            let Some(data) = self.snapshots.remove(name).or_else(|| self.snapshots.remove("")) else { continue };
            let ctx = Context::new(world.clone(), key.address.clone());
            let digest = digest::of_bytes(&data);
            let unfinished = cluster.attributes.text("restored_from") == digest && recorded_id(&ctx, id).is_none();
            let survey = Survey::take(&pool, &ctx, id).await?;
            if !unfinished && !force && survey.agreed {
                serving.push(name.to_owned());
                continue;
            }
            // The plan cannot see this for itself, once the members are forgotten.
            if let Some((found, member)) = edition::latest(&survey).filter(|(found, _)| *found > state.edition) {
                if !waivers.contains(&STALE_STATE.waiver(name)) {
                    edition::judge(&ctx, name, member, found, state.edition)?;
                }
                state.edition = found;
            }
            if !unfinished {
                forget_members(&mut state, id);
                let attributes = cluster.attributes.with("restored_from", &*digest);
                state.objects.insert(key, Arc::new(Object { attributes, ..(*cluster).clone() }));
            }
            recheck(&mut state, id);
            attachments.insert(id.to_owned(), Snapshot { digest, data: data.into() });
        }
        ensure!(attachments.len() + serving.len() > 0, "the backup is of none of the etcd clusters in the state");
        ensure!(
            !attachments.is_empty(),
            "etcd {} has quorum, so `kprov apply` can replace lost members with no loss of data; to give up \
             everything written since the backup, pass -force",
            serving.join(", ")
        );
        Ok((stored.records_towards(&state), attachments))
    }
}

/// Leaves the cluster as if it were about to be founded.
fn forget_members(state: &mut State, cluster: &str) {
    let is_member = |kind: &str, object: &Object| {
        [JOIN, MEMBER, MEMBERSHIP].contains(&kind) && object.attributes.text("cluster") == cluster
    };
    state.objects.retain(|key, object| !is_member(&key.address.kind, object));
    state.intents.retain(|address, intent| !is_member(&address.kind, &intent.object));
}

/// Has the control plane restarted, and all that stands on the cluster checked again.
fn recheck(state: &mut State, cluster: &str) {
    let others = state.objects.values().map(|object| &object.attributes);
    let others = others.filter(|object| object.attr("etcd_id").as_str().is_some_and(|etcd| etcd != cluster));
    let others: Vec<_> = others.map(|object| object.attr("id").clone()).collect();
    let is_ours = |object: &Object| !others.contains(object.attributes.attr("cluster"));
    let servers =
        state.objects.iter().filter(|(key, object)| &*key.address.kind == "kubernetes_api" && is_ours(object));
    let controllers: Vec<_> = servers.map(|(_, server)| server.attributes.attr("host").clone()).collect();
    for (key, object) in &mut state.objects {
        let (kind, attributes) = (&*key.address.kind, &object.attributes);
        let restarts = kind == "host_service"
            && controllers.contains(attributes.attr("host"))
            && RESTARTED.contains(&&*unit_name(attributes.text("name")));
        if !(restarts || (RECHECKED.contains(&kind) && is_ours(object))) {
            continue;
        }
        let object = Arc::make_mut(object);
        object.pending.retain(|trigger| &**trigger != RESTORED);
        object.pending.push(RESTORED.into());
        // The data goes back in time, and so may the version that goes with it.
        if object.attributes.get("version").is_some() {
            object.attributes = object.attributes.with("version", Value::null());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot() -> Vec<u8> {
        [&b"data"[..], &openssl::sha::sha256(b"data")].concat()
    }

    #[test]
    fn an_archive_gives_back_what_went_in() {
        let backup = Backup { state: Some(b"{}".to_vec()), snapshots: [("lab".to_owned(), snapshot())].into() };
        let read = Backup::unpack(backup.pack().unwrap()).unwrap();
        assert_eq!((read.state, read.snapshots), (backup.state, backup.snapshots));
        assert_eq!(Backup::unpack(snapshot()).unwrap().contents().collect::<Vec<_>>(), [("", 36)]);
    }

    #[test]
    fn damage_is_found_before_anything_is_restored() {
        let whole = Backup { state: Some(b"{}".to_vec()), snapshots: [("lab".to_owned(), snapshot())].into() };
        let packed = whole.pack().unwrap();
        for length in [0, 20, 1024, 1550] {
            assert!(Backup::unpack(packed[..length].to_vec()).is_err(), "{length}");
        }
        assert!(Backup::unpack(snapshot()[1..].to_vec()).is_err());
    }
}
