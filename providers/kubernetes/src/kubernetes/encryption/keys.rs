//! `kubernetes_encryption_keys`

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::{SignedDuration, Timestamp};
use kprov_contract::prelude::*;
use kprov_contract::request::Rotated;

use super::files;
use super::stored::Secrets;
use crate::codes::MISSING_KEY;
use crate::kubernetes::provider::Kubernetes;
use crate::kubernetes::resources::Cluster;
use crate::kubernetes::staging::{advances, cluster_named, keep};

/// A later key is named for when it was made, so two copies of a state don't give one name to different keys.
const LATER: &str = "kprov-%Y%m%dT%H%M%SZ";
const COMMAND: &str = "kprov rotate encryption-key";

/// Which keys a cluster's API servers have for Secrets. They change only by `kprov rotate encryption-key` and
/// `kprov restore`. A retired key stays here, for the backups that need it, and a plan that would replace this fails.
#[derive(Schema)]
#[schema(resource = "kubernetes_encryption_keys")]
pub struct EncryptionKeys {
    /// The `name` of the `kubernetes_cluster`.
    pub cluster: String,
    /// The API servers' file of keys. A refresh takes from it any that state lacks.
    pub file: String,
    /// The API servers' `--etcd-prefix`.
    #[schema(default = "/registry")]
    pub etcd_prefix: String,
    /// Why kprov cannot rotate this cluster's key, if it can't.
    pub refusal: Option<String>,
    /// The name of the key that encrypts. The first is `kprov`, or `adopted` for the providers that a cluster came with.
    pub current: Computed<String>,
    /// The key that will take over, once every API server can read with it.
    pub incoming: Computed<String>,
    /// The keys that the servers keep until no Secret is under them.
    pub outgoing: Computed<BTreeSet<String>>,
    /// All that the servers have, the current one first.
    pub loaded: Computed<Vec<String>>,
    /// Every key but `kprov`, in base64, by name. `adopted` is JSON.
    #[schema(sensitive)]
    pub keys: Computed<BTreeMap<String, String>>,
}

impl EncryptionKeys {
    /// The key that a cluster is founded with. The configuration has its value.
    pub const FIRST: &str = "kprov";
    pub const ADOPTED: &str = super::stored::ADOPTED;

    /// Whether the servers have more than the current key.
    pub fn is_rotating(keys: Partial<Self>) -> bool {
        keys.texts(Self::LOADED).nth(1).is_some()
    }

    /// Whether kprov could have given a key this name.
    pub fn is_later_name(name: &str) -> bool {
        jiff::civil::DateTime::strptime(LATER, name).is_ok()
    }

    fn was_rotated(keys: Partial<Self>) -> bool {
        !keys.value(Self::KEYS).entries().is_empty()
    }
}

/// What each key is for.
struct Roles {
    current: String,
    incoming: Option<String>,
    outgoing: BTreeSet<String>,
}

impl Roles {
    fn of(prior: Option<Partial<EncryptionKeys>>) -> Roles {
        Roles {
            current: prior.and_then(|it| it.known(EncryptionKeys::CURRENT)).unwrap_or(EncryptionKeys::FIRST.into()),
            incoming: prior.and_then(|it| it.known(EncryptionKeys::INCOMING)),
            outgoing: prior.and_then(|it| it.known(EncryptionKeys::OUTGOING)).unwrap_or_default(),
        }
    }

    /// Goes to the next stage, and says what that does. A restore's keys go before anything else happens.
    fn advance(&mut self, new_name: String) -> String {
        if !self.outgoing.is_empty() {
            let names = std::mem::take(&mut self.outgoing).iter().join(", ");
            let stage = if self.incoming.is_none() { "stage 3 of 3: " } else { "" };
            return format!("{stage}check that etcd holds no Secret under {names}, and take that off the API servers");
        }
        let Some(incoming) = self.incoming.take() else {
            let note = format!("stage 1 of 3: let every API server read with a new key, {new_name}");
            self.incoming = Some(new_name);
            return note;
        };
        self.outgoing.insert(std::mem::replace(&mut self.current, incoming));
        format!("stage 2 of 3: encrypt with {}, and rewrite every Secret", self.current)
    }

    fn loaded(&self) -> Vec<String> {
        [&self.current].into_iter().chain(&self.incoming).chain(&self.outgoing).cloned().collect()
    }
}

fn unused_name(held: &BTreeMap<String, String>, mut time: Timestamp) -> String {
    while held.contains_key(&time.strftime(LATER).to_string()) {
        time += SignedDuration::from_secs(1);
    }
    time.strftime(LATER).to_string()
}

/// Makes the incoming key, if the plan left that to the step.
fn with_new_key(mut planned: EncryptionKeys, mut held: BTreeMap<String, String>) -> Result<EncryptionKeys> {
    if planned.keys.is_unknown() {
        let mut key = [0; 32];
        openssl::rand::rand_bytes(&mut key)?;
        held.insert(planned.incoming.get()?.clone(), BASE64.encode(key));
        planned.keys.set(held);
    }
    Ok(planned)
}

impl Resource<EncryptionKeys> for Kubernetes {
    fn plan(&self, draft: &mut Draft<EncryptionKeys>) -> Result<(), Diagnostic> {
        let (prior, mut roles) = (draft.prior(), Roles::of(draft.prior()));
        let held = prior.and_then(|it| it.known(EncryptionKeys::KEYS)).unwrap_or_default();
        if prior.is_none() {
            draft.set(EncryptionKeys::KEYS, BTreeMap::new());
        }
        if advances(draft, EncryptionKeys::CLUSTER, Rotated::EncryptionKey) {
            if let Some(why) = draft.text(EncryptionKeys::REFUSAL) {
                let error = Diagnostic::error(format!("kprov cannot rotate this cluster's key: {why}"));
                return Err(error.help("to rotate only another cluster's, pass -module"));
            }
            let note = roles.advance(unused_name(&held, draft.now));
            draft.note(note);
            if roles.incoming.as_ref().is_some_and(|name| !held.contains_key(name)) {
                draft.set_unknown(EncryptionKeys::KEYS);
            }
        } else if let Some(prior) = prior.filter(|_| roles.loaded().len() > 1) {
            let is_loaded = |name: &&String| prior.texts(EncryptionKeys::LOADED).contains(name.as_str());
            let recalled = roles.outgoing.iter().filter(|name| !is_loaded(name)).join(", ");
            if recalled.is_empty() {
                let why =
                    "the rotation of the key that encrypts Secrets is not finished, so the API servers have others too";
                draft.warn(Diagnostic::warning(why).help(format!("run `{COMMAND}` for its next stage")));
            } else {
                draft.note(format!("gives the API servers the retired key {recalled} again, for the backup's Secrets"));
            }
        }
        draft.set(EncryptionKeys::LOADED, roles.loaded());
        draft.set(EncryptionKeys::CURRENT, roles.current);
        draft.set_value(EncryptionKeys::INCOMING, roles.incoming.map_or_else(Value::null, Value::from));
        draft.set(EncryptionKeys::OUTGOING, roles.outgoing);
        Ok(())
    }

    /// Learns the keys that the servers have and this state doesn't.
    async fn read(&self, ctx: &Context, mut keys: EncryptionKeys) -> Result<Observed<EncryptionKeys>> {
        if keys.refusal.is_some() {
            return Ok(Observed::Present(keys));
        }
        let (files, mut held) = (files::read(&self.clients.pool, ctx, &keys.file).await?, keys.keys.get()?.clone());
        let is_news = |(name, _): &&(String, String)| EncryptionKeys::is_later_name(name) && !held.contains_key(name);
        let news: Vec<_> = files.iter().flatten().filter(is_news).cloned().collect();
        if news.is_empty() {
            return Ok(Observed::Present(keys));
        }
        held.extend(news);
        let is_held = |name: &&String| *name == EncryptionKeys::FIRST || held.contains_key(*name);
        // Names sort by age, and no server writes with a key before all can read with it.
        let writing = files.iter().filter_map(|file| file.first()).map(|(name, _)| name).filter(is_held).max();
        let current = writing.unwrap_or(keys.current.get()?).clone();
        // What this state has in use stays too, since a restore may be about to need it.
        let known = keys.loaded.get()?.iter().chain(keys.outgoing.get()?);
        let others = files.iter().flatten().map(|(name, _)| name).filter(is_held).chain(known);
        let mut outgoing: BTreeSet<_> = others.filter(|name| **name != current).cloned().collect();
        let incoming = outgoing.last().is_some_and(|last| *last > current).then(|| outgoing.pop_last()).flatten();
        let roles = Roles { current, incoming, outgoing };
        keys.loaded.set(roles.loaded());
        keys.current.set(roles.current);
        keys.incoming.put(roles.incoming);
        keys.outgoing.set(roles.outgoing);
        keys.keys.set(held);
        Ok(Observed::Present(keys))
    }

    async fn create(&self, _: &Context, planned: EncryptionKeys) -> Result<EncryptionKeys> {
        with_new_key(planned, BTreeMap::new())
    }

    /// The servers' files wait for this step, so a key leaves them only after the look at etcd.
    async fn update(&self, ctx: &Context, prior: EncryptionKeys, planned: EncryptionKeys) -> Result<EncryptionKeys> {
        let kept = planned.loaded.get()?;
        let dropped: Vec<_> = prior.loaded.get()?.iter().filter(|name| !kept.contains(name)).map(|it| &**it).collect();
        if !dropped.is_empty() {
            let look = async {
                let cluster = cluster_named(ctx, &planned.cluster)?;
                let secrets = Secrets::open(&self.clients.pool, ctx, &cluster, &planned.etcd_prefix).await?;
                secrets.find(|key| dropped.contains(&key)).await
            };
            if let Some(left) = look.await.context("cannot look at etcd, so the old key stays")? {
                let error =
                    Diagnostic::error(format!("the Secret {} is still under {}, which stays", left.name, left.key));
                bail!(error.help(format!("`kprov apply` rewrites it; then run `{COMMAND}` again")));
            }
        }
        with_new_key(planned, prior.keys.get()?.clone())
    }
}

/// A new object would start out with only the first key.
pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let refusal = Diagnostic::error("this plan would lose the key that encrypts Secrets, and none could be read again");
    let refusal = refusal.help(format!("keep it; to change the key, run `{COMMAND}`"));
    keep(plan, EncryptionKeys::CLUSTER, EncryptionKeys::was_rotated, &refusal)
}

/// Refuses to write the servers' file while Secrets are under a key that the refresh has not found.
pub async fn foresee(provider: &Kubernetes, outlook: &Outlook<'_>) {
    for (at, change) in outlook.changes_of::<EncryptionKeys>() {
        let Some(keys) = change.after().filter(|keys| keys.value(EncryptionKeys::REFUSAL).is_null()) else { continue };
        let is_the_file =
            |fact: &Fact| fact.kind() == FactKind::File && Some(fact.name()) == keys.text(EncryptionKeys::FILE);
        let mut provisions = outlook.plan.changes.iter().filter(|it| it.puts()).flat_map(|it| &it.effects.provides);
        let (ctx, name) = (outlook.context(at), keys.text(EncryptionKeys::CLUSTER).unwrap_or_default());
        let is_kept =
            |it: ChangeOf<Cluster>| it.before().is_some_and(|it| it.text(Cluster::NAME) == Some(name)) && !it.removes();
        if matches!(ctx.request(), kprov_contract::Request::Restore(_))
            || !provisions.any(|provision| is_the_file(&provision.fact))
            || !outlook.plan.changes_of().any(is_kept)
            || !outlook.is_live().await
        {
            continue;
        }
        let held = change.before().and_then(|keys| keys.known(EncryptionKeys::KEYS)).unwrap_or_default();
        let look = async {
            let prefix = keys.text(EncryptionKeys::ETCD_PREFIX).unwrap_or_default();
            let secrets = Secrets::open(&provider.clients.pool, &ctx, &cluster_named(&ctx, name)?, prefix).await?;
            secrets.find(|key| EncryptionKeys::is_later_name(key) && !held.contains_key(key)).await
        };
        // An etcd that is down must not hold up the plan that repairs it.
        let Ok(Some(secret)) = look.await else { continue };
        let message = format!(
            "the Secret {} is under the key {}, which this state lacks and this plan would take from the API servers",
            secret.name, secret.key
        );
        let remedy = match change.before {
            Some(_) => "bring back a later state, with `kprov state history` and `kprov state push`".into(),
            None => format!(
                "run `kprov apply -target='{}'`; the next plan then reads the key from a controller",
                change.object
            ),
        };
        if let Err(refusal) = ctx.require_consent(MISSING_KEY, name, message, &remedy) {
            outlook.report(at, refusal);
        }
    }
}
