//! Reading objects on a host, many with one script.

use kprov_contract::prelude::*;
use kprov_ssh::Host;

use super::script::script;

const TIMEOUT: Duration = Duration::from_secs(600);
/// The probe of an object that is there if its host answers.
pub const NOTHING: &str = ":";

pub trait Probed: Typed {
    /// A script that changes nothing.
    fn probe(&self, ctx: &Context) -> String;

    /// Takes what the script printed.
    fn interpret(self, text: &str) -> Result<Observed<Self>>;
}

pub async fn read<R: Probed>(ctx: &Context, host: Host, prior: R) -> Result<Observed<R>> {
    let printed = run(&host, &[&prior.probe(ctx)]).await?.remove(0)?;
    prior.interpret(&printed)
}

/// What each probe printed.
pub async fn run(host: &Host, probes: &[&str]) -> Result<Vec<Result<String>>> {
    let boundary = uuid::Uuid::new_v4().to_string();
    let each = probes.iter().map(|own| format!("(set -e\n{own}\n) 2>&1\nprintf '\\n%s {boundary}' $?\n"));
    let (script, timeout) =
        (script(&format!("set +e\n{}", each.collect::<String>())), TIMEOUT.max(host.script_timeout()));
    let printed = host.persist(|| host.run_with(&script, tokio::io::empty(), timeout)).await?.success()?;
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
