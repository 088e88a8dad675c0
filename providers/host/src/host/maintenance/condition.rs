//! What a host says of its boot and its updates.

use kprov_contract::prelude::*;
use kprov_contract::request::{Package, Work};
use kprov_ssh::Host;

use super::system::calling;
use crate::host::script::{field, fields};

/// Fetching the lists of a few large repositories over a slow line.
const LISTING_TIMEOUT: Duration = Duration::from_secs(600);
/// Stands for a version that there is none of.
const NONE: &str = "-";

pub enum Condition {
    /// An earlier run's work is under way, so nothing that it says would last.
    Busy(String),
    /// All that there is to do.
    Settled(Work),
}

impl Condition {
    /// With `updates`, the host also asks its repositories. Nothing is changed.
    pub async fn of(host: &Host, updates: bool) -> Result<Condition> {
        let script = calling(if updates { "examine updates" } else { "examine" });
        let printed = host.run_with(&script, tokio::io::empty(), LISTING_TIMEOUT).await?.success()?;
        if let Some(why) = fields(&printed, "busy").next() {
            return Ok(Condition::Busy(why.into()));
        }
        let all = |key| fields(&printed, key).map(String::from).sorted().dedup().collect();
        let boot_id = field(&printed, "boot").to_owned();
        ensure!(!boot_id.is_empty(), "it has no boot ID in /proc/sys/kernel/random/boot_id");
        let packages = fields(&printed, "package").map(parse).collect::<Result<BTreeSet<_>>>()?.into_iter().collect();
        Ok(Condition::Settled(Work { boot_id, packages, held: all("held"), reasons: all("reason") }))
    }
}

fn parse(line: &str) -> Result<Package> {
    let (name, from, to) = line.split(' ').collect_tuple().with_context(|| format!("{line:?} is not a package"))?;
    Ok(Package { name: name.into(), from: (from != NONE).then(|| from.into()), to: to.into() })
}

/// A package as the scripts take it.
pub fn spell(Package { name, from, to }: &Package) -> String {
    format!("{name} {} {to}", from.as_deref().unwrap_or(NONE))
}

/// A package as a plan shows it.
pub fn describe(Package { name, from, to }: &Package) -> String {
    match from {
        Some(from) if to == NONE => format!("{name} {from} (removed)"),
        Some(from) if from == to => format!("{name} {to} (left half installed)"),
        Some(from) => format!("{name} {from} -> {to}"),
        None => format!("{name} {to} (new)"),
    }
}
