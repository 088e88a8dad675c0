//! The scripts that kprov runs on hosts, and what they print.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, quote};

/// The `sh` function `addresses_of`.
pub const ADDRESSES_OF: &str = include_str!("addresses.sh");
const PROBE_TIMEOUT: Duration = Duration::from_secs(600);
/// The probe of an object that is there if its host answers.
pub const NOTHING: &str = ":";

/// A script that stops at the first failure and has the functions of `lib.sh`.
pub fn script(body: &str) -> String {
    format!("set -e\n{}\n{body}", include_str!("lib.sh"))
}

/// What a [`script`] that is safe to repeat printed. It gets `timeout`, or the host's own if that is longer.
pub async fn persevere(host: &Host, body: &str, timeout: Duration) -> Result<String> {
    let (script, timeout) = (script(body), timeout.max(host.script_timeout()));
    host.persist(|| host.run_with(&script, tokio::io::empty(), timeout)).await?.success()
}

/// Strings as words of `sh`, in an order that doesn't depend on how they were written.
pub fn words(list: &[String]) -> String {
    list.iter().sorted().dedup().map(|word| quote(word)).join(" ")
}

/// An argument as one word of `sh`. The scripts take the empty word for one that is left out.
pub fn word(argument: &Option<String>) -> String {
    quote(argument.as_deref().unwrap_or(""))
}

/// The value of a `key=value` line that a script printed, or nothing.
pub fn field<'a>(text: &'a str, key: &str) -> &'a str {
    fields(text, key).next().unwrap_or_default()
}

/// The values of all the lines with that key.
pub fn fields<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

/// An object that is read by a script, which may be one of many that run together.
pub trait Probed: Typed {
    /// A script that changes nothing.
    fn probe(&self, ctx: &Context) -> String;

    /// Takes what the script printed.
    fn interpret(self, text: &str) -> Result<Observed<Self>>;
}

pub async fn read_probed<R: Probed>(ctx: &Context, host: Host, prior: R) -> Result<Observed<R>> {
    let printed = run_probes(&host, &[&prior.probe(ctx)]).await?.remove(0)?;
    prior.interpret(&printed)
}

/// What each probe printed.
pub async fn run_probes(host: &Host, probes: &[&str]) -> Result<Vec<Result<String>>> {
    let boundary = uuid::Uuid::new_v4().to_string();
    let each = probes.iter().map(|own| format!("(set -e\n{own}\n) 2>&1\nprintf '\\n%s {boundary}' $?\n"));
    let printed = persevere(host, &format!("set +e\n{}", each.collect::<String>()), PROBE_TIMEOUT).await?;
    let mut parts = printed.split(&boundary);
    let answers = probes.iter().map(|_| match parts.next().and_then(|part| part.rsplit_once('\n')) {
        Some((text, "0 ")) => Ok(text.to_owned()),
        Some((text, _)) => {
            bail!("on {}: {}", host.name(), text.trim().lines().last().unwrap_or("the script that reads it failed"))
        }
        None => bail!("the answer was cut short"),
    });
    Ok(answers.collect())
}
