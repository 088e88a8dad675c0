//! The life of any AWS object, given its [`Kind`].
//!
//! A creation is looked up by its key whenever its outcome is in doubt. A new ID that other calls
//! don't know yet is retried, and so is a deletion that something still blocks.

use std::time::Instant;

use kprov_contract::ReadRequest;
use kprov_lang::Step;

use crate::prelude::*;
use crate::tags;

/// How long AWS may take to know everywhere of an object that it has just made.
const CONSISTENT: Duration = Duration::from_secs(120);
/// How long a deletion waits for what blocks it to go away.
const UNBLOCK: Duration = Duration::from_secs(300);
/// How often something is looked for, with growing pauses, before it counts as absent.
const LOOKS_IN_DOUBT: u32 = 6;
const LOOKS_ON_REFRESH: u32 = 3;

/// How much of an object to wait for. One that fails to start never gets its parts.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    AtAll,
    Wholly,
}

fn id_of(object: &impl Kind) -> Result<String> {
    Ok(Tagged::ID.read::<Computed<String>>(&object.to_value())?.get()?.clone())
}

/// Answers the requests for one kind, each with its index.
pub async fn read_batch<K: Kind>(aws: &Aws, requests: &[ReadRequest]) -> Vec<(usize, Result<Observed>)> {
    let own = (0..requests.len()).filter_map(|at| Some((at, requests[at].of::<K>()?)));
    let (places, priors): (Vec<_>, Vec<_>) = own.unzip();
    let Some(first) = places.first() else { return Vec::new() };
    let found = read_many(aws, &requests[*first].ctx, &priors).await;
    let found = found.unwrap_or_else(|error| priors.iter().map(|_| Err(anyhow!("{error:#}"))).collect());
    places.into_iter().zip(found).map(|(at, found)| (at, found.map(|it| requests[at].answer(it)))).collect()
}

/// One describe can miss an object that exists, so what is missing is asked for again.
async fn read_many<K: Kind>(aws: &Aws, ctx: &Context, priors: Objects<'_, K>) -> Result<Vec<Result<Observed<K>>>> {
    let api = aws.api(ctx)?;
    let mut found = K::observe(api, priors).await?;
    for look in 1..LOOKS_ON_REFRESH {
        let missing: Vec<_> = (0..priors.len()).filter(|at| found[*at].is_none()).collect();
        if missing.is_empty() {
            break;
        }
        api.back_off(look).await?;
        let again = K::observe(api, &missing.iter().map(|at| priors[*at]).collect::<Vec<_>>()).await?;
        missing.into_iter().zip(again).for_each(|(at, object)| found[at] = object);
    }
    Ok(found.into_iter().map(|object| object.map_or(Ok(Observed::Gone), |it| it.map(Observed::Present))).collect())
}

async fn look<K: Kind>(api: Api<'_>, object: &K, id: &str, extent: Extent) -> Result<K> {
    let object = object.to_value().with(Tagged::ID.name, id);
    let look = || async {
        let found = match K::observe_one(api, &object).await {
            Err(error) if error.is::<Unreported>() => return Ok(Poll::Pending(error.to_string())),
            found => found?,
        };
        let Some(found) = found else { return Ok(Poll::Pending("not listed yet".into())) };
        Ok(match found.unlisted_part() {
            Some(part) if extent == Extent::Wholly => Poll::Pending(format!("its {part} is not listed yet")),
            _ => Poll::Ready(found),
        })
    };
    api.ctx.wait_for(&format!("AWS to list {id}"), CONSISTENT, look).await
}

async fn search(api: Api<'_>, planned: &impl Kind, looks: u32) -> Result<Option<String>> {
    for look in 0..looks {
        if look > 0 {
            api.back_off(look).await?;
        }
        if let Some(id) = planned.created(api).await?.into_iter().min() {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

async fn make<K: Kind>(api: Api<'_>, planned: &K) -> Result<String> {
    if K::KEYLESS
        && let Some(id) = planned.rivals(api).await?.first()
    {
        bail!(exists_already(id));
    }
    for _ in 0..3 {
        match patiently(api, || planned.create(api)).await {
            Err(error) if fault(&error).is_some_and(|fault| fault.unsure) => {
                api.ctx.progress(format!("looking for it, since the outcome is unclear: {error:#}"));
                if let Some(id) = search(api, planned, LOOKS_IN_DOUBT).await? {
                    return Ok(id);
                }
            }
            other => return other,
        }
    }
    planned.create(api).await
}

async fn finish<K: Kind>(api: Api<'_>, object: &K, id: &str, planned: &K) -> Result<K> {
    let promised = planned.to_value();
    let attempt = || async {
        let current = look(api, object, id, Extent::AtAll).await?;
        let (set, unset) = tags::difference(&current.to_value(), &promised)?;
        if !set.is_empty() || !unset.is_empty() {
            current.retag(api, id, set, unset).await?;
        }
        planned.converge(api, id, &current).await
    };
    patiently(api, attempt).await?;
    if promised.is_wholly_known() {
        return Ok(K::read(&promised)?);
    }
    Ok(K::read(&fill(&promised, &look(api, object, id, Extent::Wholly).await?.to_value()))?)
}

/// Repeats a step while AWS doesn't know of an object that it has just made.
async fn patiently<T, F: Future<Output = Result<T>>>(api: Api<'_>, step: impl Fn() -> F) -> Result<T> {
    let too_new = |fault: &Fault| {
        (fault.is_not_found() && !fault.code.starts_with("InvalidAMI"))
            || fault.message.contains("IAM Instance Profile")
    };
    let (start, mut attempt) = (Instant::now(), 0);
    loop {
        match step().await {
            Err(error) if fault(&error).is_some_and(too_new) && start.elapsed() < CONSISTENT => {
                api.ctx.progress(format!("trying again, in case it is only too new: {error:#}"));
            }
            other => return other,
        }
        api.back_off(attempt).await?;
        attempt += 1;
    }
}

/// `planned`, with what was observed wherever it is unknown.
fn fill(planned: &Value, observed: &Value) -> Value {
    match planned.is_unknown() {
        true => observed.clone(),
        false => planned.map_children(|step, child| match step {
            Step::Key(key) => fill(child, observed.attr(&key)),
            Step::Index(at) => fill(child, observed.items().get(at).unwrap_or(&Value::null())),
        }),
    }
}

impl<K: Kind> Resource<K> for Aws {
    const ATTESTS: bool = K::ATTESTS;

    fn plan(&self, draft: &mut Draft<K>) -> Result<(), Diagnostic> {
        if tags::is_tagged(&draft.planned) {
            tags::plan(&mut Draft::of(draft))?;
        }
        K::plan(draft)
    }

    fn claims(&self, planned: Partial<K>) -> Vec<Claim> {
        K::claims(planned)
    }

    async fn attest(&self, ctx: &Context, machine: K) -> Result<Poll<String>> {
        K::attest(self.api(ctx)?, &id_of(&machine)?).await
    }

    async fn read(&self, ctx: &Context, prior: K) -> Result<Observed<K>> {
        read_many(self, ctx, &[Partial::of(&prior.to_value())]).await?.pop().context("AWS gave no answer")?
    }

    async fn create(&self, ctx: &Context, planned: K) -> Result<K> {
        let api = self.api(ctx)?;
        if let Some(written) = planned.put(api, None).await? {
            return Ok(written);
        }
        let id = make(api, &planned).await?;
        let made = finish(api, &planned, &id, &planned).await?;
        // An earlier attempt can surface after it has been given up on.
        if tags::is_tagged(&made.to_value()) {
            for twin in planned.created(api).await?.into_iter().filter(|twin| *twin != id) {
                self.delete(ctx, look(api, &planned, &twin, Extent::AtAll).await?).await?;
            }
        }
        Ok(made)
    }

    async fn update(&self, ctx: &Context, prior: K, planned: K) -> Result<K> {
        let api = self.api(ctx)?;
        match planned.put(api, Some(&prior)).await? {
            Some(written) => Ok(written),
            None => finish(api, &prior, &id_of(&prior)?, &planned).await,
        }
    }

    async fn delete(&self, ctx: &Context, prior: K) -> Result<()> {
        let (api, id) = (self.api(ctx)?, id_of(&prior)?);
        let in_use = |fault: &Fault| fault.code == "DependencyViolation" || fault.code.ends_with("InUse");
        let attempt = || async {
            match unless(prior.delete(api, &id).await, Fault::is_not_found) {
                Err(error) if fault(&error).is_some_and(in_use) => match prior.blockers(api, &id).await? {
                    blockers if blockers.is_empty() => Ok(Poll::Pending(format!("{error:#}"))),
                    blockers => Ok(Poll::Pending(format!("blocked by {}", blockers.join(", ")))),
                },
                other => other.map(|_| Poll::Ready(())),
            }
        };
        ctx.wait_for(&format!("{id} to be free"), UNBLOCK, attempt).await
    }

    async fn recover(&self, ctx: &Context, planned: K) -> Result<Option<K>> {
        let api = self.api(ctx)?;
        let found = unless(search(api, &planned, LOOKS_ON_REFRESH).await, Fault::is_not_found)?;
        let Some(id) = found.flatten() else { return Ok(None) };
        look(api, &planned, &id, Extent::Wholly).await.map(Some)
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<K> {
        let api = self.api(ctx)?;
        let found = K::observe_one(api, &K::sketch(api, id).await?).await?;
        let found = found.context("AWS has no such object")?.to_value();
        Ok(K::read(&found.with(Tagged::TAGS.name, found.attr(Tagged::TAGS_ALL.name).clone()))?)
    }
}
