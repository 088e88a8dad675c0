//! `host_preflight` and `host_upgrade_check`: whether hosts are fit for their job, judged before anything changes.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kprov_contract::prelude::*;
use kprov_lang::Number;
use kprov_ssh::{Host, quote};

use super::arguments::{OnHost, host_name, paths};
use super::fitness::{self, Finding, Fitness};
use super::provider::HostProvider;
use super::script::{ADDRESSES_OF, field, fields, script, words};

const HOSTS_AT_ONCE: usize = 128;

/// Checks a host when the resource is created, and later for whatever more is asked of it. The host's files, services
/// and commands wait for it.
#[derive(Schema, Clone)]
#[schema(resource = "host_preflight")]
pub struct HostPreflight {
    #[schema(flatten)]
    pub on: OnHost,
    /// The least memory, as the kernel reports it (`host-memory`).
    #[schema(range = 0..=1 << 40)]
    pub memory_mib: Option<i64>,
    /// The fewest CPUs (`host-cpus`).
    #[schema(range = 0..=1 << 40)]
    pub cpus: Option<i64>,
    /// The least free space at `disk_path` (`host-disk`).
    #[schema(range = 0..=1 << 40)]
    pub disk_mib: Option<i64>,
    /// Where the space is needed. It need not exist yet.
    #[schema(default = "/var/lib")]
    pub disk_path: String,
    /// Whether swap may be on (`host-swap`).
    #[schema(default = true)]
    pub allow_swap: bool,
    /// How far its clock may be from this machine's (`host-clock`).
    #[schema(default = "30s")]
    pub max_clock_skew: Duration,
    /// TCP ports that nothing may listen on (`host-port`).
    #[schema(optional)]
    pub free_ports: Vec<Number>,
    /// Its architecture, as Go names it: `amd64`, `arm64`… (`host-arch`).
    pub arch: Option<String>,
    /// Names that it must resolve (`host-dns`).
    #[schema(optional)]
    pub resolves: Vec<String>,
    /// Paths that must be absent or empty, unless another cluster left them (`host-remains`).
    #[schema(optional)]
    pub absent_paths: Vec<String>,
    #[schema(flatten)]
    pub fitness: Fitness,
}

impl Resource<HostPreflight> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostPreflight>) -> Result<(), Diagnostic> {
        paths(draft, HostPreflight::ABSENT_PATHS)?;
        paths(draft, Fitness::CNI_CONFIG)?;
        if draft.text(HostPreflight::DISK_PATH) != Some("/") {
            paths(draft, HostPreflight::DISK_PATH)?;
        }
        let is_port = |port: &Value| port.is_unknown() || matches!(port.as_i64(), Some(1..=65535));
        if !draft.value(HostPreflight::FREE_PORTS).items().iter().all(is_port) {
            return Err(draft.invalid(HostPreflight::FREE_PORTS, "a port is a whole number from 1 to 65535"));
        }
        let names: Vec<_> = draft.planned().texts(HostPreflight::RESOLVES).map(facts::dns_name).collect();
        names.into_iter().for_each(|name| draft.needs(Need::any(name).optional()));
        let host = host_name(&draft.part())?;
        draft.provides(Provision::shared(facts::preflight(&host)).triggering(false));
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: HostPreflight) -> Result<HostPreflight> {
        check(ctx, self.host(ctx, &planned.on)?, &planned).await.map(|()| planned)
    }

    /// The host is in use by now, so only what is newly asked of it is checked.
    async fn update(&self, ctx: &Context, prior: HostPreflight, planned: HostPreflight) -> Result<HostPreflight> {
        let raised = planned.memory_mib > prior.memory_mib.or(Some(0)) || planned.cpus > prior.cpus.or(Some(0));
        let mut new = HostPreflight { disk_mib: None, resolves: vec![], absent_paths: vec![], ..planned.clone() };
        new.free_ports.retain(|port| !prior.free_ports.contains(port));
        if raised || (prior.allow_swap && !planned.allow_swap) || !new.free_ports.is_empty() {
            check(ctx, self.host(ctx, &planned.on)?, &new).await?;
        } else if prior.fitness != planned.fitness {
            let host = self.host(ctx, &planned.on)?;
            let printed = host.check(&script(&fitness::survey(&planned.fitness))).await?;
            fitness::refuse(ctx, [(host.name(), fitness::judge(&planned.fitness, &printed))])?;
        }
        Ok(planned)
    }
}

// A host's own preflight waits for its turn, by when earlier nodes have moved. This belongs to no rollout unit and
// finds the hosts by name, so it can come before every turn.
/// Checks hosts that are in service, all at once, when it is created and when what it asks of them changes.
#[derive(Schema, Clone)]
#[schema(resource = "host_upgrade_check")]
pub struct HostUpgradeCheck {
    /// Names of hosts. One that has yet to pass its `host_preflight`, or cannot be reached, is left to that.
    pub hosts: Vec<String>,
    #[schema(flatten)]
    pub fitness: Fitness,
}

impl Resource<HostUpgradeCheck> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostUpgradeCheck>) -> Result<(), Diagnostic> {
        let is_kept = |prior: &Value, name: &str| prior.attr(name) == draft.planned().whole().attr(name);
        if draft.prior().is_some_and(|prior| Fitness::attributes().iter().all(|it| is_kept(prior.whole(), &it.name))) {
            draft.keep_prior(HostUpgradeCheck::HOSTS);
        }
        paths(draft, Fitness::CNI_CONFIG).map(drop)
    }

    async fn create(&self, ctx: &Context, planned: HostUpgradeCheck) -> Result<HostUpgradeCheck> {
        let (wanted, survey) = (&planned.fitness, script(&fitness::survey(&planned.fitness)));
        let looks: Vec<_> = planned.hosts.iter().map(|name| self.look(ctx, wanted, name, &survey)).collect();
        let findings: Vec<_> = stream::iter(looks).buffered(HOSTS_AT_ONCE).try_collect().await?;
        fitness::refuse(ctx, planned.hosts.iter().map(String::as_str).zip(findings)).map(|()| planned)
    }

    async fn update(&self, ctx: &Context, _: HostUpgradeCheck, planned: HostUpgradeCheck) -> Result<HostUpgradeCheck> {
        self.create(ctx, planned).await
    }
}

impl HostProvider {
    async fn look(&self, ctx: &Context, wanted: &Fitness, name: &str, survey: &str) -> Result<Vec<Finding>> {
        let Some(preflight) = ctx.providing::<HostPreflight>(&facts::preflight(name))?.pop() else { return Ok(vec![]) };
        // A dead node must not block the plan that replaces it.
        match async { self.host(ctx, &preflight.on)?.hurried().run(survey).await }.await {
            Ok(output) => Ok(fitness::judge(wanted, &output.success().with_context(|| format!("on {name}"))?)),
            Err(error) => {
                ctx.progress(format!("leaving {name} to its own preflight: {error:#}"));
                Ok(Vec::new())
            }
        }
    }
}

async fn check(ctx: &Context, host: Host, wanted: &HostPreflight) -> Result<()> {
    let before = Timestamp::now();
    let printed = host.check(&survey(wanted)).await?;
    let mut findings = judge(wanted, &printed, (before, Timestamp::now()))?;
    findings.extend(fitness::judge(&wanted.fitness, &printed));
    fitness::refuse(ctx, [(host.name(), findings)])
}

fn survey(wanted: &HostPreflight) -> String {
    script(&format!(
        r#"echo "time=$(date +%s)"; echo "arch=$(uname -m)"; echo "cpus=$(nproc)"
        while read -r key amount _; do echo "${{key%:}}=$amount"; done </proc/meminfo
        at={disk_path}
        until [ -e "$at/" ]; do at=${{at%/*}}; done
        stat -f -c 'disk=%a %S' -- "$at/"
        cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ address _ state _; do
            if [ "$state" = 0A ]; then echo "listening=${{address#*:}}"; fi
        done
        {ADDRESSES_OF}
        for name in {names}; do [ -n "$(addresses_of "$name")" ] || printf 'unresolved=%s\n' "$name"; done
        {remains}
        {fitness}"#,
        fitness = fitness::survey(&wanted.fitness),
        disk_path = quote(&wanted.disk_path),
        names = words(&wanted.resolves),
        remains = find_remains(&wanted.absent_paths),
    ))
}

pub(super) fn find_remains(paths: &[String]) -> String {
    format!(
        r#"for path in {}; do
            if exists "$path" && [ -n "$(ls -A -- "$path" | grep -vx lost+found)" ]; then printf 'present=%s\n' "$path"; fi
        done"#,
        words(paths)
    )
}

/// `asked` is when the survey was sent and when it was answered; the host's clock was read in between.
fn judge(wanted: &HostPreflight, text: &str, asked: (Timestamp, Timestamp)) -> Result<Vec<Finding>> {
    let number = |key| {
        let factors = field(text, key).split(' ').map(|factor| factor.parse::<i64>().ok());
        factors.product::<Option<i64>>().with_context(|| format!("the host did not report its {key}"))
    };
    let mut findings = Vec::new();
    let mut find = |code, problem, remedy| findings.push(Finding { code, problem, remedy });

    let memory = number("MemTotal")? >> 10;
    if let Some(least) = wanted.memory_mib.filter(|least| memory < *least) {
        find("host-memory", format!("it has {memory} MiB of memory and needs {least}"), "add memory");
    }
    let cpus = number("cpus")?;
    if let Some(least) = wanted.cpus.filter(|least| cpus < *least) {
        find("host-cpus", format!("it has {cpus} of the {least} CPUs that it needs"), "add CPUs");
    }
    let free = number("disk")? >> 20;
    if let Some(least) = wanted.disk_mib.filter(|least| free < *least) {
        let problem = format!("{} has {free} MiB free and needs {least}", wanted.disk_path);
        find("host-disk", problem, "free some space or grow the disk");
    }
    let swap = number("SwapTotal")?;
    if swap > 0 && !wanted.allow_swap {
        let problem = format!("{} MiB of swap is on", swap >> 10);
        find("host-swap", problem, "run `swapoff -a` and remove the swap from /etc/fstab");
    }
    let time = number("time")?;
    let (ahead, behind) = (time - asked.1.as_second(), asked.0.as_second() - time);
    if ahead.max(behind) > wanted.max_clock_skew.as_secs() as i64 {
        let side = if ahead > 0 { "ahead of" } else { "behind" };
        let problem = format!("its clock is {}s {side} this machine's", ahead.max(behind));
        find("host-clock", problem, "synchronise both, as with `timedatectl set-ntp true`");
    }
    for port in wanted.free_ports.iter().filter_map(Number::as_i64) {
        if fields(text, "listening").any(|busy| i64::from_str_radix(busy, 16) == Ok(port)) {
            find("host-port", format!("TCP port {port} is in use"), "stop what listens there, which `ss -ltnp` shows");
        }
    }
    let arch = match field(text, "arch") {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "armv7l" => "arm",
        other => other,
    };
    if let Some(expected) = wanted.arch.as_deref().filter(|expected| *expected != arch) {
        find("host-arch", format!("it is {arch}, not {expected}"), "correct the node's `arch`");
    }
    for name in fields(text, "unresolved") {
        find("host-dns", format!("it cannot resolve {name}"), "add the record, or correct the host's /etc/resolv.conf");
    }
    for path in fields(text, "present") {
        let problem = format!("{path} exists, so the host may belong to another cluster");
        let remedy = "if that is this one, use its newest state; otherwise make sure that this is the right host, then remove that path";
        find("host-remains", problem, remedy);
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A lab machine shares its clock and swap with the machine that runs it.
    #[test]
    fn clock_and_swap_are_judged() {
        let wanted = HostPreflight::read(&Value::object([("host", "h".into()), ("allow_swap", false.into())])).unwrap();
        let asked = (Timestamp::from_second(1000).unwrap(), Timestamp::from_second(1010).unwrap());
        let problems = |time: i64, swap: i64| {
            let text = format!("time={time}\nSwapTotal={swap}\nMemTotal=1\ncpus=1\ndisk=1 4096\n");
            judge(&wanted, &text, asked).unwrap().into_iter().map(|finding| finding.problem).collect::<Vec<_>>()
        };
        assert!(problems(970, 0).is_empty() && problems(1040, 0).is_empty());
        assert_eq!(problems(1041, 0), ["its clock is 31s ahead of this machine's"]);
        assert_eq!(problems(900, 2048), ["2 MiB of swap is on", "its clock is 100s behind this machine's"]);
    }
}
