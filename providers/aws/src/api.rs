//! Calls to AWS, and what to do when they fail.
//!
//! The SDK's own retries are off, because it would repeat a creation whose reply was lost.

use std::sync::OnceLock;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use futures::future::BoxFuture;
use kprov_contract::prelude::*;
use kprov_kit::dns::pruning::Pruning;

use crate::route53::queue::Queues;

/// How long an object gets to become usable, or to go.
pub const SETTLE: Duration = Duration::from_secs(900);
/// How long a call is repeated while AWS throttles it.
const THROTTLED: Duration = Duration::from_secs(600);
/// How often a call that is safe to repeat is sent without getting an answer.
const UNANSWERED: u32 = 5;

pub struct Clients {
    pub ec2: aws_sdk_ec2::Client,
    pub elb: aws_sdk_elasticloadbalancingv2::Client,
    pub route53: aws_sdk_route53::Client,
    pub region: String,
}

#[derive(Default)]
pub struct Aws {
    /// Set once the provider is configured.
    pub(crate) clients: OnceLock<Clients>,
    pub(crate) queues: Queues,
    pub(crate) pruning: Arc<Pruning>,
}

impl Aws {
    pub(crate) fn api<'a>(&'a self, ctx: &'a Context) -> Result<Api<'a>> {
        Ok(Api { clients: self.clients.get().context("the aws provider is not configured")?, aws: self, ctx })
    }
}

#[derive(Clone, Copy, derive_more::Deref)]
pub struct Api<'a> {
    #[deref(forward)]
    clients: &'a Clients,
    pub aws: &'a Aws,
    pub ctx: &'a Context,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Fault {
    pub code: String,
    pub message: String,
    /// AWS may have carried the request out all the same.
    pub unsure: bool,
}

impl Fault {
    pub fn of<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static>(error: SdkError<E>) -> Fault {
        let refused = error.raw_response().is_some_and(|reply| reply.status().is_client_error());
        let unsure = !refused && !matches!(error, SdkError::ConstructionFailure(_));
        let (code, message) = match error.code() {
            Some(code) => (code.into(), error.message().unwrap_or_default().into()),
            None => ("no answer from AWS".into(), format!("{:#}", anyhow::Error::new(error))),
        };
        Fault { code, message, unsure }
    }

    fn is_throttling(&self) -> bool {
        ["RequestLimitExceeded", "Throttling", "ThrottlingException", "PriorRequestNotComplete"].contains(&&*self.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code.ends_with("NotFound") || self.code.starts_with("NoSuch")
    }
}

pub fn fault(error: &anyhow::Error) -> Option<&Fault> {
    error.downcast_ref()
}

/// `None` if the call failed in a way that `harmless` accepts.
pub fn unless<T>(result: Result<T>, harmless: impl Fn(&Fault) -> bool) -> Result<Option<T>> {
    match result {
        Err(error) if fault(&error).is_some_and(harmless) => Ok(None),
        other => other.map(Some),
    }
}

pub fn exists_already(what: &str) -> Refused {
    Refused(format!("{what} exists already, and kprov doesn't own it; import it with `kprov import`, or delete it"))
}

impl Api<'_> {
    /// Sends a request until AWS takes it. Without `repeatable`, a lost reply is an error.
    pub async fn send<T>(
        &self,
        repeatable: bool,
        request: &(dyn Fn() -> BoxFuture<'static, Result<T, Fault>> + Sync),
    ) -> Result<T> {
        let (start, mut attempt, mut unanswered) = (Instant::now(), 0, 0);
        loop {
            match request().await {
                Err(fault) if fault.is_throttling() && start.elapsed() < THROTTLED => {}
                Err(fault) if fault.unsure && repeatable && unanswered < UNANSWERED => unanswered += 1,
                other => return Ok(other?),
            }
            self.back_off(attempt).await?;
            attempt += 1;
        }
    }

    /// Sleeps for a random part of a time that doubles with each attempt.
    pub async fn back_off(&self, attempt: u32) -> Result<()> {
        let most = 200 << attempt.min(6);
        let random = uuid::Uuid::new_v4().as_u128() as u64;
        self.ctx.pause(Duration::from_millis(most / 2 + random % (most / 2))).await
    }
}

macro_rules! send {
    ($api:expr, $repeatable:expr, $request:expr) => {{
        let request = $request;
        let attempt = move || -> futures::future::BoxFuture<'static, _> {
            Box::pin(futures::TryFutureExt::map_err(request.clone().send(), $crate::api::Fault::of))
        };
        $api.send($repeatable, &attempt).await
    }};
}

/// Sends a request that is safe to repeat.
macro_rules! call {
    ($api:expr, $request:expr) => {
        send!($api, true, $request)
    };
}

/// Sends a request that would make a second object if it were repeated.
macro_rules! call_once {
    ($api:expr, $request:expr) => {
        send!($api, false, $request)
    };
}

/// The items in `field` of every page, following the token that `next` holds and `set` sends.
macro_rules! pages {
    ($api:expr, $request:expr, $field:ident) => {
        pages!($api, $request, $field, next_token, set_next_token)
    };
    ($api:expr, $request:expr, $field:ident, $next:ident, $set:ident) => {{
        let (request, mut token, mut items) = ($request, None, Vec::new());
        loop {
            let page = call!($api, request.clone().$set(token))?;
            items.extend_from_slice(page.$field());
            token = page.$next().filter(|token| !token.is_empty()).map(String::from);
            if token.is_none() {
                break items;
            }
        }
    }};
}
