//! `kubernetes_secrets_rewrite`

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use serde_json::json;

use super::stored::Secrets;
use crate::daemon::Step;
use crate::kubernetes::client::{Api, Rejection, escape};
use crate::kubernetes::provider::Kubernetes;
use crate::kubernetes::resources::{Cluster, api_fact};

const AT_ONCE: usize = 8;
const FAILURES_SHOWN: usize = 5;
/// How many passes in a row may gain nothing while the API refuses every Secret that is left.
const REFUSED_PASSES: usize = 3;

/// Has the API store every Secret again that etcd holds under an old key, and ends only once etcd holds none. No
/// Secret's content changes. It follows the cluster's rollout.
#[derive(Schema)]
#[schema(resource = "kubernetes_secrets_rewrite")]
pub struct SecretsRewrite {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The names of the old keys. With none, it does nothing.
    pub old_keys: BTreeSet<String>,
    /// The API servers' `--etcd-prefix`.
    #[schema(default = "/registry")]
    pub etcd_prefix: String,
    #[schema(flatten)]
    pub step: Step,
}

impl Resource<SecretsRewrite> for Kubernetes {
    fn plan(&self, draft: &mut Draft<SecretsRewrite>) -> Result<(), Diagnostic> {
        let old_keys = draft.planned().texts(SecretsRewrite::OLD_KEYS).join(", ");
        if !old_keys.is_empty() {
            draft.note(format!("rewrites every Secret that is under {old_keys}, and changes the content of none"));
        }
        api_fact(draft, SecretsRewrite::CLUSTER).into_iter().for_each(|fact| draft.needs(Need::all(fact).optional()));
        if let Some(cluster) = draft.related(SecretsRewrite::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
            draft.follows_rollout(cluster);
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, rewrite: SecretsRewrite) -> Result<Observed<SecretsRewrite>> {
        if rewrite.old_keys.is_empty() {
            return Ok(Observed::Present(rewrite));
        }
        Ok(match secrets(self, ctx, &rewrite).await?.find(|key| rewrite.old_keys.contains(key)).await? {
            Some(left) => Observed::Failing(rewrite, format!("the Secret {} is still under {}", left.name, left.key)),
            None => Observed::Present(rewrite),
        })
    }

    async fn create(&self, ctx: &Context, rewrite: SecretsRewrite) -> Result<SecretsRewrite> {
        if !rewrite.old_keys.is_empty() {
            let api = self.clients.api(ctx, &rewrite.cluster);
            Run { provider: self, ctx, api, rewrite: &rewrite }.finish().await?;
        }
        Ok(rewrite)
    }

    async fn update(&self, ctx: &Context, _prior: SecretsRewrite, rewrite: SecretsRewrite) -> Result<SecretsRewrite> {
        self.create(ctx, rewrite).await
    }
}

async fn secrets(provider: &Kubernetes, ctx: &Context, rewrite: &SecretsRewrite) -> Result<Secrets> {
    Secrets::open(&provider.clients.pool, ctx, &ctx.object(&rewrite.cluster)?, &rewrite.etcd_prefix).await
}

/// One walk through etcd's Secrets.
#[derive(Default)]
struct Pass {
    seen: usize,
    /// How many were under an old key.
    old: usize,
    failures: Vec<(String, anyhow::Error)>,
}

impl Pass {
    /// Whether the API has said no to all that are left, so that waiting is no use.
    fn is_refused(&self) -> bool {
        let passing = [StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS];
        let is_final = |it: &Rejection| it.status.is_client_error() && !passing.contains(&it.status);
        self.failures.len() == self.old && self.failures.iter().all(|(_, why)| why.downcast_ref().is_some_and(is_final))
    }

    fn trouble(&self) -> String {
        let shown =
            self.failures.iter().take(FAILURES_SHOWN).map(|(name, why)| format!("\n  {name}: {why:#}")).join("");
        let why = if shown.is_empty() { ", though the API accepted each write" } else { &shown };
        let are = if self.old == 1 { "Secret is" } else { "Secrets are" };
        format!("{} {are} still under an old key{why}", self.old)
    }
}

struct Run<'a> {
    provider: &'a Kubernetes,
    ctx: &'a Context,
    api: Api<'a>,
    rewrite: &'a SecretsRewrite,
}

impl Run<'_> {
    /// etcd says what is left to do, so a run that was killed needs no record. The timeout counts from the last gain.
    async fn finish(&self) -> Result<()> {
        let (mut fewest, mut gained, mut refused) = (usize::MAX, Instant::now(), 0);
        loop {
            let trouble = match self.pass().await {
                Ok(pass) if pass.old == 0 => return Ok(()),
                Ok(pass) => {
                    if pass.old < fewest {
                        (fewest, gained, refused) = (pass.old, Instant::now(), 0);
                    }
                    refused += usize::from(pass.is_refused());
                    pass.trouble()
                }
                Err(error) if error.is::<Interrupted>() || error.is::<Diagnostic>() => return Err(error),
                Err(error) => format!("cannot rewrite the Secrets: {error:#}"),
            };
            if refused >= REFUSED_PASSES || gained.elapsed() > self.rewrite.step.timeout {
                let help = "the API servers keep the old key, so every Secret can be read; let these writes through, \
                            or delete those Secrets, and run `kprov apply`";
                bail!(Diagnostic::error(trouble).help(help));
            }
            self.ctx.pause(Duration::from_secs(1)).await?;
        }
    }

    async fn pass(&self) -> Result<Pass> {
        let has_secrets = !self.api.list::<IgnoredAny>("/api/v1/secrets?limit=1").await?.is_empty();
        let mut secrets = secrets(self.provider, self.ctx, self.rewrite).await?;
        let (mut pass, mut answered, mut reported) = (Pass::default(), Instant::now(), Instant::now());
        while let Some(page) = secrets.page().await? {
            pass.seen += page.len();
            let old = page.into_iter().filter(|secret| self.rewrite.old_keys.contains(&secret.key));
            let writes: Vec<_> = old.map(|secret| async { (self.write(&secret.name).await, secret) }).collect();
            let mut outcomes = stream::iter(writes).buffer_unordered(AT_ONCE);
            while let Some((outcome, secret)) = outcomes.next().await {
                pass.old += 1;
                match outcome {
                    Ok(()) => answered = Instant::now(),
                    Err(why) => pass.failures.push((secret.name, why)),
                }
                // A webhook that hangs would otherwise cost its own timeout for each Secret.
                if answered.elapsed() > self.rewrite.step.timeout {
                    return Ok(pass);
                }
                self.ctx.pause(Duration::ZERO).await?;
            }
            if pass.old > 0 && reported.elapsed() > Duration::from_secs(5) {
                self.ctx.progress(format!("rewrote {} Secrets so far", pass.old - pass.failures.len()));
                reported = Instant::now();
            }
        }
        // Finding nothing in the wrong place would pass for success.
        ensure!(
            pass.seen > 0 || !has_secrets,
            "the API has Secrets, but etcd has none under {}",
            self.rewrite.etcd_prefix
        );
        Ok(pass)
    }

    /// A server stores an object again, even unchanged, if it is under a key other than the first. An empty patch
    /// cannot undo another client's write, and an immutable Secret takes it too.
    async fn write(&self, name: &str) -> Result<()> {
        let (namespace, name) = name.split_once('/').context("it is in no namespace")?;
        let path = format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(name));
        let patch = Some(("application/merge-patch+json", &json!({})));
        self.api.text(reqwest::Method::PATCH, &path, patch).await.map(drop)
    }
}
