//! The life of any AWS object, given how to describe, make, change and delete its kind.
//!
//! A creation is looked up by its key whenever its outcome is in doubt. A new ID that other calls
//! don't know yet is retried, and so is a deletion that something still blocks.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Poll, Refused, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::api::{Api, Fault, Link, fault, unless};
use super::tags::{self, Tags};

/// How long AWS may take to know everywhere of an object that it has just made.
const CONSISTENT: Duration = Duration::from_secs(120);
/// How long an object gets to become usable, or to go.
pub const SETTLE: Duration = Duration::from_secs(900);
/// How long a deletion waits for what blocks it to go away.
const UNBLOCK: Duration = Duration::from_secs(300);
/// How often something is looked for, with growing pauses, before it counts as absent.
const LOOKS_IN_DOUBT: u32 = 6;
const LOOKS_ON_REFRESH: u32 = 3;

#[async_trait]
pub trait Kind: Send + Sync {
    fn schema(&self) -> Schema;

    fn plan(&self, _draft: &mut Draft) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Each object as it is now, or `None` where AWS doesn't list it.
    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>>;

    /// A part that AWS lists later than the object itself, and that what `observe` gave still lacks.
    fn unlisted_part(&self, _observed: &Value) -> Option<&'static str> {
        None
    }

    /// The IDs of whatever the creation with this key has made.
    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>>;

    /// Objects that carry no key can't be told from someone else's, so they must not exist beforehand.
    fn is_keyless(&self) -> bool {
        false
    }

    /// The IDs of whatever is in a keyless object's place, be it what is planned or not.
    async fn rivals(&self, api: Api<'_>, planned: &Value) -> Result<Vec<String>> {
        self.created(api, planned, api.ctx.key()).await
    }

    /// Makes the object, and gives its ID.
    async fn create(&self, _api: Api<'_>, _planned: &Value, _key: &str) -> Result<String> {
        bail!("{} is made by `write`", self.schema().name)
    }

    /// Brings everything but its tags to `planned`, and waits until it can be used.
    async fn converge(&self, _api: Api<'_>, _current: &Value, _planned: &Value) -> Result<()> {
        Ok(())
    }

    /// Creates or updates it in one go, in place of `create` and `converge`, for a kind that batches.
    async fn write(&self, _api: Api<'_>, _prior: Option<&Value>, _planned: &Value) -> Option<Result<Value>> {
        None
    }

    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        super::ec2::retag(api, object.text("id"), set, unset).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()>;

    /// See [`Resource::attests`].
    fn attests(&self) -> bool {
        false
    }

    async fn attest(&self, _api: Api<'_>, _machine: &Value) -> Result<Poll<String>> {
        bail!("{} is no machine", self.schema().name)
    }

    /// What keeps it from being deleted.
    async fn blockers(&self, _api: Api<'_>, _prior: &Value) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What `observe` needs to find the object that a user names.
    async fn sketch(&self, _api: Api<'_>, id: &str) -> Result<Value> {
        Ok(Value::object([("id", id.into())]))
    }
}

/// How much of an object to wait for. One that fails to start never gets its parts.
#[derive(Clone, Copy, PartialEq)]
enum Listed {
    AtAll,
    Wholly,
}

pub struct Managed {
    link: Link,
    kind: Box<dyn Kind>,
    tagged: bool,
}

impl Managed {
    pub fn new(link: Link, kind: Box<dyn Kind>) -> Managed {
        Managed { link, tagged: kind.schema().attribute("tags_all").is_some(), kind }
    }

    /// One describe can miss an object that exists, so what is missing is asked for again.
    pub async fn read_many(&self, ctx: &Context, priors: &[&Value]) -> Result<Vec<Observed>> {
        let api = self.link.api(ctx)?;
        let mut found = self.kind.observe(api, priors).await?;
        for look in 1..LOOKS_ON_REFRESH {
            let missing: Vec<_> = (0..priors.len()).filter(|at| found[*at].is_none()).collect();
            if missing.is_empty() {
                break;
            }
            api.back_off(look).await?;
            let again = self.kind.observe(api, &missing.iter().map(|at| priors[*at]).collect::<Vec<_>>()).await?;
            missing.into_iter().zip(again).for_each(|(at, value)| found[at] = value);
        }
        Ok(found.into_iter().map(|value| value.map_or(Observed::Gone, Observed::Present)).collect())
    }

    async fn look(&self, api: Api<'_>, object: &Value, listed: Listed) -> Result<Value> {
        let look = || async {
            let Some(found) = self.kind.observe(api, &[object]).await?.pop().flatten() else {
                return Ok(Poll::Pending("not listed yet".into()));
            };
            Ok(match self.kind.unlisted_part(&found) {
                Some(part) if listed == Listed::Wholly => Poll::Pending(format!("its {part} is not listed yet")),
                _ => Poll::Ready(found),
            })
        };
        api.ctx.wait_for(&format!("AWS to list {}", object.text("id")), CONSISTENT, look).await
    }

    async fn search(&self, api: Api<'_>, planned: &Value, looks: u32) -> Result<Option<String>> {
        for look in 0..looks {
            if look > 0 {
                api.back_off(look).await?;
            }
            if let Some(id) = self.kind.created(api, planned, api.ctx.key()).await?.into_iter().min() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    async fn make(&self, api: Api<'_>, planned: &Value) -> Result<String> {
        if self.kind.is_keyless()
            && let Some(id) = self.kind.rivals(api, planned).await?.first()
        {
            bail!(exists_already(id));
        }
        for _ in 0..3 {
            match patiently(api, || self.kind.create(api, planned, api.ctx.key())).await {
                Err(error) if fault(&error).is_some_and(|fault| fault.unsure) => {
                    api.ctx.progress(format!("looking for it, since the outcome is unclear: {error:#}"));
                    if let Some(id) = self.search(api, planned, LOOKS_IN_DOUBT).await? {
                        return Ok(id);
                    }
                }
                other => return other,
            }
        }
        self.kind.create(api, planned, api.ctx.key()).await
    }

    async fn finish(&self, api: Api<'_>, object: &Value, planned: &Value) -> Result<Value> {
        let attempt = || async {
            let current = self.look(api, object, Listed::AtAll).await?;
            let (set, unset) = tags::difference(&current, planned);
            if !set.is_empty() || !unset.is_empty() {
                self.kind.retag(api, &current, set, unset).await?;
            }
            self.kind.converge(api, &current, planned).await
        };
        patiently(api, attempt).await?;
        if planned.is_wholly_known() {
            return Ok(planned.clone());
        }
        Ok(fill(planned, &self.look(api, object, Listed::Wholly).await?))
    }
}

pub fn exists_already(what: &str) -> Refused {
    Refused(format!("{what} exists already, and kprov doesn't own it; import it with `kprov import`, or delete it"))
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
    use kprov_lang::Step;
    match planned.is_unknown() {
        true => observed.clone(),
        false => planned.map_children(|step, child| match step {
            Step::Key(key) => fill(child, observed.attr(&key)),
            Step::Index(at) => fill(child, observed.items().get(at).unwrap_or(&Value::null())),
        }),
    }
}

#[async_trait]
impl Resource for Managed {
    fn schema(&self) -> Schema {
        self.kind.schema()
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if self.tagged {
            tags::plan(draft)?;
        }
        self.kind.plan(draft)
    }

    fn attests(&self) -> bool {
        self.kind.attests()
    }

    async fn attest(&self, ctx: &Context, machine: &Value) -> Result<Poll<String>> {
        self.kind.attest(self.link.api(ctx)?, machine).await
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        self.read_many(ctx, &[prior]).await?.pop().context("AWS gave no answer")
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let api = self.link.api(ctx)?;
        if let Some(written) = self.kind.write(api, None, planned).await {
            return written;
        }
        let id = self.make(api, planned).await?;
        let made = self.finish(api, &planned.with("id", id.as_str()), planned).await?;
        // An earlier attempt can surface after it has been given up on.
        if self.tagged {
            for twin in self.kind.created(api, planned, ctx.key()).await?.into_iter().filter(|twin| *twin != id) {
                self.delete(ctx, &self.look(api, &planned.with("id", twin), Listed::AtAll).await?).await?;
            }
        }
        Ok(made)
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let api = self.link.api(ctx)?;
        match self.kind.write(api, Some(prior), planned).await {
            Some(written) => written,
            None => self.finish(api, prior, planned).await,
        }
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let api = self.link.api(ctx)?;
        let in_use = |fault: &Fault| fault.code == "DependencyViolation" || fault.code.ends_with("InUse");
        let attempt = || async {
            match unless(self.kind.delete(api, prior).await, Fault::is_not_found) {
                Err(error) if fault(&error).is_some_and(in_use) => {
                    let blockers = self.kind.blockers(api, prior).await?;
                    Ok(Poll::Pending(if blockers.is_empty() {
                        format!("{error:#}")
                    } else {
                        format!("blocked by {}", blockers.join(", "))
                    }))
                }
                other => other.map(|_| Poll::Ready(())),
            }
        };
        ctx.wait_for(&format!("{} to be free", prior.text("id")), UNBLOCK, attempt).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        let api = self.link.api(ctx)?;
        let found = unless(self.search(api, planned, LOOKS_ON_REFRESH).await, Fault::is_not_found)?.flatten();
        match found {
            Some(id) => self.look(api, &planned.with("id", id), Listed::Wholly).await.map(Some),
            None => Ok(None),
        }
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        let api = self.link.api(ctx)?;
        let sketch = self.kind.sketch(api, id).await?;
        let found = self.kind.observe(api, &[&sketch]).await?.pop().flatten().context("AWS has no such object")?;
        Ok(if self.tagged { found.with("tags", found.attr("tags_all").clone()) } else { found })
    }
}

/// A schema with an `id` and tags.
pub fn tagged(name: &'static str, doc: &'static str, attributes: impl IntoIterator<Item = Attr>) -> Schema {
    untagged(name, doc, attributes.into_iter().chain(tags::attributes()))
}

pub fn untagged(name: &'static str, doc: &'static str, attributes: impl IntoIterator<Item = Attr>) -> Schema {
    Schema::new(name, doc, attributes.into_iter().chain([output("id", "Its ID, as `import` takes it.")]))
}

pub fn text(name: &'static str, doc: &'static str) -> Attr {
    Attr::optional(name, Type::String, doc)
}

/// A required string whose change replaces the object.
pub fn fixed(name: &'static str, doc: &'static str) -> Attr {
    Attr::required(name, Type::String, doc).force_new()
}

pub fn switch(name: &'static str, default: bool, doc: &'static str) -> Attr {
    Attr::optional(name, Type::Bool, doc).default(default)
}

pub fn output(name: &'static str, doc: &'static str) -> Attr {
    Attr::computed(name, Type::String, doc)
}

/// A string attribute, unless it is null, unknown or empty.
pub fn optional(object: &Value, name: &str) -> Option<String> {
    object.attr(name).as_str().filter(|text| !text.is_empty()).map(String::from)
}

pub fn number(object: &Value, name: &str) -> Option<i32> {
    object.attr(name).as_i64().and_then(|number| number.try_into().ok())
}

pub fn strings(object: &Value, name: &str) -> Option<Vec<String>> {
    Some(object.texts(name).map(String::from).collect()).filter(|all: &Vec<_>| !all.is_empty())
}

/// The first nested block of a name, or null.
pub fn block<'a>(object: &'a Value, name: &str) -> &'a Value {
    object.attr(name).items().first().unwrap_or(object.attr(""))
}

pub fn set_of<'a>(items: impl IntoIterator<Item = &'a str>) -> Value {
    Value::set(Type::String, items.into_iter().map(Value::from))
}

pub fn int(number: Option<i32>) -> Value {
    number.map(i64::from).into()
}

/// Whether the plan knows an attribute and wants it different from how it is.
pub fn differs(current: &Value, planned: &Value, name: &str) -> bool {
    planned.attr(name).is_wholly_known() && current.attr(name) != planned.attr(name)
}
