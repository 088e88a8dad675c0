//! A plugin's resource type.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use kprov_contract::dynamic::{Former, Incomplete, Inquiry, Reply, Resource};
use kprov_contract::{Context, Observed, Refused, Schema};
use kprov_lang::{Diagnostic, Value};
use kprov_state::Private;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::OnceCell;

use crate::configured::Offered;
use crate::findings;
use crate::messages::{
    ABILITIES, APPLY, Answer, Applied, Apply, Found, IMPORT, Import, Imported, ImportedObject, MOVE, Method, Move,
    PLAN, Plan, Planned, READ, Read, Stored, UPGRADE, Upgrade, VALIDATE_RESOURCE, Verdict,
};

pub struct ResourceType {
    offered: Offered,
    /// By the arguments, which the instances of a block often share.
    verdicts: Mutex<HashMap<Vec<u8>, Arc<OnceCell<Verdict>>>>,
}

fn private(ctx: &Context) -> Bytes {
    Bytes::copy_from_slice(ctx.private().bytes())
}

/// Whether an error has Go's words for a request that was sent and never answered. The protocol has no code for that.
fn may_have_got_through(error: &anyhow::Error) -> bool {
    let signs = [
        "EOF",
        "connection reset",
        "broken pipe",
        "deadline exceeded",
        "context canceled",
        "Client.Timeout",
        "timeout awaiting",
        "timeout while waiting",
        "Gateway Time",
        "GOAWAY",
        "connection lost",
    ];
    let help = error.downcast_ref::<Diagnostic>().and_then(|it| it.help.clone()).unwrap_or_default();
    let text = format!("{error:#} {help}");
    signs.iter().any(|sign| text.contains(sign)) || (text.contains("read tcp") && text.contains("timeout"))
}

impl ResourceType {
    pub fn new(offered: Offered) -> ResourceType {
        ResourceType { offered, verdicts: Mutex::default() }
    }

    fn kind(&self) -> String {
        self.offered.name.to_string()
    }

    fn stored(&self, object: &Value) -> Result<Option<Stored>> {
        self.offered.provider.plugin.secrets.learn(object);
        Ok(Some(Stored { json: object.with_tags(self.offered.ty()?).to_json_string().into() }))
    }

    async fn call<A, R, T>(&self, method: Method, request: A, read: impl FnOnce(R) -> Result<T>) -> Result<T>
    where
        A: Message + 'static,
        R: Message + Default + 'static,
    {
        self.offered.provider.session().await?.call(method, request, read).await
    }

    /// The object in an answer that also has its private data.
    fn found(&self, ctx: &Context, found: Found) -> Result<Value> {
        self.offered
            .accept(ctx, &found.value, &found.findings)
            .inspect(|_| ctx.keep_private(Private::new(&found.private)))
    }

    async fn consult(&self, ctx: &Context, prior: &Value, proposed: &Value, config: &Value) -> Result<Reply> {
        let [prior, proposed, config] = [prior, proposed, config].map(|object| self.offered.pack(object));
        let request = Plan {
            kind: self.kind(),
            prior: prior?,
            proposed: proposed?,
            config: config?,
            private: private(ctx),
            abilities: ABILITIES,
        };
        self.call(PLAN, request, |answer: Planned| {
            let planned = self.offered.accept(ctx, &answer.value, &answer.findings)?;
            ctx.keep_private(Private::new(&answer.private));
            Ok(Reply {
                planned,
                replace: answer.replace.iter().map(findings::steps).collect(),
                is_loose: answer.is_legacy,
            })
        })
        .await
    }

    /// Creates, updates or deletes: either side may be null.
    async fn change(&self, ctx: &Context, prior: &Value, planned: &Value, config: &Value) -> Result<Value> {
        let is_new = prior.is_null();
        // A creation that the plugin has refused, or has never heard of, leaves nothing to ask the user about.
        let made_nothing = |error: anyhow::Error| {
            if is_new { error.context(Refused("the plugin reports no object".into())) } else { error }
        };
        let session =
            self.offered.provider.session().await.and_then(|it| it.check_alive().map(|()| it)).map_err(made_nothing)?;
        let [before, after, config] = [prior, planned, config].map(|object| self.offered.pack(object));
        let request =
            Apply { kind: self.kind(), prior: before?, planned: after?, config: config?, private: private(ctx) };
        let mut call = std::pin::pin!(session.call(APPLY, request, |answer: Applied| {
            let object = self.offered.unpack(&answer.value)?;
            if !object.is_null() {
                ctx.keep_private(Private::new(&answer.private));
            }
            Ok((object, self.offered.judge(ctx, &answer.findings)))
        }));
        let (answer, was_interrupted) = tokio::select! {
            biased;
            answer = &mut call => (answer, false),
            () = ctx.stopped() => (futures::join!(call, session.interrupt()).0, true),
        };
        match answer? {
            (object, Ok(())) if object.is_null() == planned.is_null() => Ok(object),
            (object, Ok(())) => anyhow::bail!(
                "the plugin reports no error, but that it {}",
                if object.is_null() { "is gone" } else { "still exists" }
            ),
            (object, Err(error)) if !object.is_null() && !planned.is_null() => Err(error.context(Incomplete(object))),
            // Its request may have been under way when it was told to stop, or lost its connection.
            (_, Err(error)) if was_interrupted || may_have_got_through(&error) => Err(error),
            (_, Err(error)) => Err(made_nothing(error)),
        }
    }
}

#[async_trait]
impl Resource for ResourceType {
    fn schema(&self) -> Schema {
        self.offered.schema()
    }

    fn asks(&self) -> bool {
        true
    }

    fn can_recover(&self) -> bool {
        false
    }

    async fn validate(&self, ctx: &Context, config: &Value) -> Result<()> {
        let request = self.offered.arguments(config)?;
        let verdict = self.verdicts.lock().entry(request.encode_to_vec()).or_default().clone();
        let verdict = verdict.get_or_try_init(|| self.call(VALIDATE_RESOURCE, request, Ok)).await?;
        self.offered.judge(ctx, &verdict.findings)
    }

    async fn ask(&self, ctx: &Context, inquiry: Inquiry<'_>) -> Result<Reply> {
        let reply =
            self.consult(ctx, inquiry.prior.unwrap_or(&Value::null()), inquiry.proposed, inquiry.config).await?;
        ensure!(reply.planned.has_entries(), "the plugin planned no object");
        Ok(reply)
    }

    async fn upgrade(&self, ctx: &Context, version: u64, stored: &Value) -> Result<Value> {
        let request = Upgrade { kind: self.kind(), version: version.try_into()?, stored: self.stored(stored)? };
        let object = self
            .call(UPGRADE, request, |answer: Answer| self.offered.accept(ctx, &answer.value, &answer.findings))
            .await?;
        Some(object).filter(Value::has_entries).context("the plugin made no object of it")
    }

    async fn convert(&self, ctx: &Context, former: Former<'_>) -> Result<Value> {
        ensure!(
            self.offered.provider.plugin.manners().converts,
            "the plugin moves no object to another type; remove it with `kprov state rm`, and import it"
        );
        let source = former
            .source
            .context("a built-in object must first pass to its own plugin, in an apply without this move")?;
        let (from, to, stored) = (former.kind.into(), self.kind(), self.stored(former.stored)?);
        let request = Move {
            source: source.into(),
            from,
            version: former.version.try_into()?,
            stored,
            to,
            private: private(ctx),
        };
        Some(self.call(MOVE, request, |found| self.found(ctx, found)).await?)
            .filter(Value::has_entries)
            .context("the plugin made no object of it")
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let request =
            Read { kind: self.kind(), prior: self.offered.pack(prior)?, private: private(ctx), abilities: ABILITIES };
        let object = self.call(READ, request, |found| self.found(ctx, found)).await?;
        Ok(if object.is_null() { Observed::Gone } else { Observed::Present(object) })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.change(ctx, &Value::null(), planned, ctx.arguments()).await
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        // Terraform never sends an update that changes nothing, and many types have no update at all.
        if prior == planned { Ok(prior.clone()) } else { self.change(ctx, prior, planned, ctx.arguments()).await }
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let null = &Value::null();
        if self.offered.provider.plugin.manners().plans_deletions {
            self.consult(ctx, prior, null, null).await?;
        }
        self.change(ctx, prior, null, null).await.map(drop)
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        self.call(IMPORT, Import { kind: self.kind(), id: id.into(), abilities: ABILITIES }, |answer: Imported| {
            self.offered.judge(ctx, &answer.findings)?;
            let own: Vec<_> = answer.objects.into_iter().filter(|object| object.kind == self.kind()).collect();
            let [ImportedObject { value, private, .. }] = &own[..] else {
                anyhow::bail!("the plugin found {} such objects", own.len())
            };
            let object =
                self.found(ctx, Found { value: value.clone(), private: private.clone(), findings: Vec::new() })?;
            Some(object).filter(Value::has_entries).context("there is no such object")
        })
        .await
    }
}
