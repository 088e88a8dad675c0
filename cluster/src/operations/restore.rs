//! Restoring: the state from which a plan founds etcd again, and when it is safe to.

use kprov_contract::request::{Restore, Snapshot};
use kprov_host::gates::{GateHttp, GateTcp};
use kprov_kubernetes::STALE_STATE;
use kprov_kubernetes::etcd::{Cluster, Member, Membership, Origin, edition, recorded_id};
use kprov_kubernetes::version::Pinned;
use kprov_state::{Blob, Keys, Store};

use super::backup::Backup;
use super::recall;
use crate::prelude::*;

/// These remember more than a watch corrects. The controller manager, for one, stops updating an EndpointSlice whose
/// generation has gone back.
const RESTARTED: [&str; 3] = ["kube-apiserver.service", "kube-controller-manager.service", "kube-scheduler.service"];

/// Adds to `options` the request to found etcd again from the backup in `file`. A cluster that still has quorum is
/// left alone unless `force` is given.
pub fn request(
    engine: &Engine,
    store: &mut Store,
    (file, mut backup): (&Path, Backup),
    force: bool,
    mut options: Options,
) -> Result<Options> {
    let (source, stored) = (file.display().to_string(), store.state().clone());
    let archived = backup.state.as_ref().map(|bytes| store.import(bytes, &[])).transpose()?;
    if let Some(archived) = archived.as_ref().filter(|_| !stored.is_empty()) {
        let refusal = || format!("cannot restore {source} into {}", store.describe());
        check_kinship(archived, &stored).with_context(refusal)?;
    }
    // The stored state comes first, since it knows of machines made since the backup.
    let (archived, superseded) = if stored.is_empty() { (archived.map(Arc::new), None) } else { (None, archived) };
    let clusters = clusters(archived.as_deref().unwrap_or(&stored))?;
    ensure!(!clusters.is_empty(), "the state has no etcd cluster to restore");
    if let Some(bare) = backup.snapshots.remove("") {
        let owner = owner(&bare.origins, &clusters);
        backup.snapshots.insert(owner.with_context(|| format!("cannot restore from {source}"))?, bare);
    }
    let (identity, file) = (backup.identity, Some(backup.file));
    let mut restore = Restore { source, force, archived, snapshots: BTreeMap::new(), identity, backup: file };
    for (_, cluster) in clusters {
        // The backup's state may well be older than the hosts that remain.
        options.waive.extend(restore.archived.is_some().then(|| STALE_STATE.waiver(&cluster.name)));
        if let Some(verified) = backup.snapshots.remove(&cluster.name) {
            restore.snapshots.insert(cluster.id.get()?.clone(), verified.snapshot);
        }
    }
    ensure!(!restore.snapshots.is_empty(), "the backup is of none of the etcd clusters in the state");
    let mut edited = prepare(engine, &stored, &mut restore, &options.waive)?;
    recall::edit(&mut edited, superseded.as_ref(), &restore, &options.waive)?;
    Ok(Options { edited: Some(Arc::new(edited)), request: Request::Restore(restore), ..options })
}

/// The name of the cluster that a bare snapshot with these origins is of.
fn owner(origins: &BTreeSet<Origin>, clusters: &[(Stored<Cluster>, Cluster)]) -> Result<String> {
    if origins.is_empty() {
        let [(_, only)] = clusters else { bail!("the snapshot does not say which etcd cluster it is of") };
        return Ok(only.name.clone());
    }
    let known: Vec<_> = clusters.iter().map(|(_, cluster)| Origin::of(cluster)).try_collect()?;
    let Some(at) = known.iter().position(|known| origins.iter().any(|origin| origin.is_kin(known))) else {
        bail!(
            "it is a backup of another cluster: of {}, and this state has {}. The keys in this state cannot read its \
             Secrets; restore it with the state of its own cluster",
            origins.iter().take(3).join(" or "),
            known.iter().join(" and ")
        );
    };
    Ok(clusters[at].1.name.clone())
}

/// Gives a saved restore its snapshots back from the backup that its file has attached, if they are the same still.
pub fn reopen(request: &mut Request, attachment: Option<Blob>) -> Result<()> {
    let Request::Restore(restore) = request else { return Ok(()) };
    let open = || {
        // The plan may have been made on another machine.
        let keys = Keys::for_backup(restore.identity.as_deref().filter(|file| file.is_file()))?;
        Backup::open(attachment.context("the plan's file ends before it; plan again")?, &keys)
    };
    let backup = open().context("cannot read the backup that is in the saved plan")?;
    for approved in restore.snapshots.values_mut() {
        let found = backup.snapshots.values().find(|found| found.snapshot.digest == approved.digest);
        let found = found.context("the saved plan holds another snapshot than it was made for; plan again")?;
        approved.data = found.snapshot.data.clone();
    }
    Ok(())
}

/// For a saved restore, looks at the cluster again, which may have recovered without the state knowing.
pub fn confirm(engine: &Engine, stored: &State, options: &Options) -> Result<()> {
    let (Request::Restore(saved), Some(edited)) = (&options.request, &options.edited) else { return Ok(()) };
    let mut now = saved.clone();
    let prepared = prepare(engine, stored, &mut now, &options.waive);
    let edition = prepared.context("the saved restore must be planned again")?.edition;
    let stale = |why| format!("the saved restore is stale: {why} since it was made; plan again");
    ensure!(now.snapshots.len() == saved.snapshots.len(), stale("one of its etcd clusters has regained quorum"));
    ensure!(edition <= edited.edition, stale("etcd's hosts have seen another apply"));
    check_hosts(&engine.plan(stored, options)?)
}

/// Fails if the plan that restores keeps a member's host that does not answer: out of reach is not lost.
pub fn check_hosts(plan: &Plan) -> Result<()> {
    let members: Vec<_> = plan.view().changes_of::<Join>().filter_map(|join| join.after()?.text(Join::HOST)).collect();
    for host in plan.view().changes_of::<SshHost>().filter(|host| !host.removes()) {
        if let Health::Unreachable(why) = &host.health {
            ensure!(
                !host.before().and_then(|host| host.text(SshHost::ID)).is_some_and(|id| members.contains(&id)),
                "cannot reach {}, so etcd there may still be serving: {why}; if its machine is dead, name that \
                 with -replace",
                host.object
            );
        }
    }
    Ok(())
}

fn clusters(state: &State) -> Result<Vec<(Stored<Cluster>, Cluster)>> {
    Stored::all(state).map(|stored| Ok((stored.clone(), stored.decode()?))).collect()
}

/// Fails unless the stored state can take the data that was backed up with the archived one.
fn check_kinship(archived: &State, stored: &State) -> Result<()> {
    let (then, now) = (clusters(archived)?, clusters(stored)?);
    let shares_cluster = now.iter().any(|(_, now)| then.iter().any(|(_, then)| now.id == then.id));
    let is_kin = shares_cluster || archived.lineage == stored.lineage;
    ensure!(is_kin, "the backup was made from another state than this one");
    for (Stored { key, .. }, then) in then {
        ensure!(
            now.iter().all(|(at, now)| at.key != key || now.id == then.id || has_keys_of(now, &then)),
            "{key} was made anew since the backup, and its keys cannot read the old data; run `kprov destroy` \
             first, so that the backup's own state is used"
        );
    }
    Ok(())
}

fn has_keys_of(now: &Cluster, then: &Cluster) -> bool {
    let digests = now.data_key_digest.as_ref().zip(then.data_key_digest.as_ref());
    now.ca_key_pem == then.ca_key_pem && digests.is_none_or(|(now, then)| now == then)
}

/// Surveys each cluster, and drops the snapshots of those to be left alone. Gives the state to plan from.
fn prepare(engine: &Engine, stored: &State, restore: &mut Restore, waivers: &[String]) -> Result<State> {
    let mut state = restore.archived.as_deref().unwrap_or(stored).clone();
    let (world, pool, mut serving) = (engine.world(&state), Pool::new(), Vec::new());
    for (Stored { key, object, .. }, Cluster { id, name, restored_from, .. }) in clusters(&state)? {
        let (id, ctx) = (id.get()?, Context::new(world.clone(), key.address.clone()));
        let Some(Snapshot { digest, .. }) = restore.snapshots.get(id) else { continue };
        let unfinished = restored_from.known() == Some(digest) && recorded_id(&ctx, id).is_none();
        let survey = engine.block_on(Survey::take(&pool, &ctx, id))?;
        if !unfinished && !restore.force && survey.agreed {
            restore.snapshots.remove(id);
            serving.push(name);
            continue;
        }
        // The plan cannot see this for itself, once the members are forgotten.
        if let Some((found, member)) = edition::latest(&survey).filter(|(found, _)| *found > state.edition) {
            if !waivers.contains(&STALE_STATE.waiver(&name)) {
                edition::judge(&ctx, &name, member, found, state.edition)?;
            }
            state.edition = found;
        }
        if !unfinished {
            // It is as if the cluster were about to be founded.
            forget(&mut state, Join::CLUSTER, id);
            forget(&mut state, Member::CLUSTER, id);
            forget(&mut state, Membership::CLUSTER, id);
            let attributes = object.attributes.with(Cluster::RESTORED_FROM.name, &**digest);
            state.objects.insert(key, Arc::new(Object { attributes, ..(*object).clone() }));
        }
        recheck(&mut state, id);
    }
    let first = match restore.archived {
        Some(_) => format!("`kprov state push {}` can put back the state alone, and ", restore.source),
        None => String::new(),
    };
    ensure!(
        !restore.snapshots.is_empty(),
        "etcd {} has quorum, so {first}`kprov apply` can replace lost members with no loss of data; to give up \
         everything written since the backup, pass -force",
        serving.join(", ")
    );
    Ok(state)
}

fn forget<R: Typed>(state: &mut State, cluster: Field<R, Ref<Cluster>>, id: &str) {
    let is_ours = |address: &Address, object: &Object| {
        *address.kind == *R::TYPE_NAME && Partial::<R>::of(&object.attributes).text(cluster) == Some(id)
    };
    state.objects.retain(|key, object| !is_ours(&key.address, object));
    state.intents.retain(|address, intent| !is_ours(address, &intent.object));
}

/// The objects of a type, deposed or not, that pass a test.
fn find<R: Typed>(state: &State, test: impl Fn(Partial<R>) -> bool) -> impl Iterator<Item = Stored<R>> {
    state.objects.iter().filter_map(|(key, object)| Stored::new(key, object)).filter(move |it| test(it.view()))
}

/// Has the control plane restarted, and all that stands on the cluster checked again.
fn recheck(state: &mut State, etcd: &str) {
    use kprov_kubernetes::kubernetes::Cluster;
    let others = find::<Cluster>(state, |cluster| cluster.text(Cluster::ETCD_ID).is_some_and(|id| id != etcd));
    let others: Vec<_> = others.map(|cluster| cluster.view().value(Cluster::ID).clone()).collect();
    let is_ours = |cluster: &Value| !others.contains(cluster);
    let servers: Vec<_> = find::<ApiGate>(state, |api| is_ours(api.value(ApiGate::CLUSTER))).collect();
    let restarts = |service: Partial<HostService>| {
        service.text(HostService::NAME).is_some_and(|name| RESTARTED.contains(&&*unit_name(name)))
            && servers.iter().any(|api| api.view().value(ApiGate::HOST) == service.value(OnHost::HOST))
    };
    let keys: Vec<_> = (servers.iter().map(|it| it.key.clone()))
        .chain(find(state, restarts).map(|it| it.key))
        .chain(find::<NodeGate>(state, |it| is_ours(it.value(NodeGate::CLUSTER))).map(|it| it.key))
        .chain(find::<Manifests>(state, |it| is_ours(it.value(Manifests::CLUSTER))).map(|it| it.key))
        .chain(find::<HealthGate>(state, |it| is_ours(it.value(HealthGate::CLUSTER))).map(|it| it.key))
        .chain(find::<GateHttp>(state, |_| true).map(|it| it.key))
        .chain(find::<GateTcp>(state, |_| true).map(|it| it.key))
        .collect();
    for key in keys {
        let Some(object) = state.objects.get_mut(&key).map(Arc::make_mut) else { continue };
        object.pending.retain(|trigger| Trigger::parse(trigger) != Trigger::Restored);
        object.pending.push(Trigger::Restored.stored().into());
        // The data goes back in time, and so may the version that goes with it.
        if object.attributes.get(Pinned::VERSION.name).is_some() {
            object.attributes = object.attributes.with(Pinned::VERSION.name, Value::null());
        }
    }
}
