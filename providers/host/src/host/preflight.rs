//! `host_preflight`: whether a host is fit for its job, judged before anything changes on it.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Provision, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Pool, quote};

use super::arguments::{host_attribute, host_name, paths, strings, words};
use super::fitness::{self, Finding};
use super::{ADDRESSES_OF, field, fields, script};

pub struct HostPreflight(pub Arc<Pool>);

#[async_trait]
impl Resource for HostPreflight {
    fn schema(&self) -> Schema {
        let number = |name, doc| Attr::optional(name, Type::Number, doc);
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            host_attribute(),
            number("memory_mib", "The least memory, as the kernel reports it (`host-memory`)."),
            number("cpus", "The fewest CPUs (`host-cpus`)."),
            number("disk_mib", "The least free space at `disk_path` (`host-disk`)."),
            text("disk_path", "Where the space is needed. It need not exist yet.").default("/var/lib"),
            Attr::optional("allow_swap", Type::Bool, "Whether swap may be on (`host-swap`).").default(true),
            text("max_clock_skew", "How far its clock may be from this machine's (`host-clock`).").default("30s"),
            Attr::optional(
                "free_ports",
                Type::list(Type::Number),
                "TCP ports that nothing may listen on (`host-port`).",
            ),
            text("arch", "Its architecture, as Go names it: `amd64`, `arm64`… (`host-arch`)."),
            strings("resolves", "Names that it must resolve (`host-dns`)."),
            strings(
                "absent_paths",
                "Paths that must be absent or empty, unless another cluster left them (`host-remains`).",
            ),
        ];
        let doc = "Checks a host when the resource is created, and later for whatever more is asked of it. The host's files, services and commands wait for it.";
        Schema::new("host_preflight", doc, attributes.into_iter().chain(fitness::attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        for attribute in ["memory_mib", "cpus", "disk_mib"] {
            whole_number(draft, attribute, 0..=1 << 40)?;
        }
        duration::validate(draft, "max_clock_skew")?;
        paths(draft, "absent_paths")?;
        fitness::validate(draft)?;
        if draft.get("disk_path").as_str() != Some("/") {
            paths(draft, "disk_path")?;
        }
        let is_port = |port: &Value| port.is_unknown() || matches!(port.as_i64(), Some(1..=65535));
        if !draft.get("free_ports").items().iter().all(is_port) {
            return Err(draft.invalid("free_ports", "a port is a whole number from 1 to 65535"));
        }
        let names: Vec<_> = draft.planned().texts("resolves").map(facts::dns_name).collect();
        names.into_iter().for_each(|name| draft.needs(Need::any(name).optional()));
        draft.provides(Provision::shared(facts::preflight(&host_name(draft)?)).triggering(false));
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.check(ctx, planned).await.map(|()| planned.clone())
    }

    /// The host is in use by now, so only what is newly asked of it is checked.
    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let raised = ["memory_mib", "cpus"].into_iter().any(|least| planned.int(least) > prior.int(least));
        let old = prior.attr("free_ports").items();
        let ports: Vec<_> =
            planned.attr("free_ports").items().iter().filter(|port| !old.contains(port)).cloned().collect();
        let bans_swap = prior.flag("allow_swap") && !planned.flag("allow_swap");
        if raised || bans_swap || !ports.is_empty() {
            let done = ["disk_mib", "resolves", "absent_paths"].map(|name| (name, Value::null()));
            self.check(ctx, &planned.with_all(done).with("free_ports", Value::tuple(ports))).await?;
        } else if fitness::differs(prior, planned) {
            let host = self.0.host_untyped(ctx, planned.text("host"))?;
            let printed = host.check(&script(&fitness::survey(planned))).await?;
            fitness::refuse(ctx, vec![(host.name(), fitness::judge(planned, &printed))])?;
        }
        Ok(planned.clone())
    }
}

impl HostPreflight {
    async fn check(&self, ctx: &Context, planned: &Value) -> Result<()> {
        let host = self.0.host_untyped(ctx, planned.text("host"))?;
        let before = Timestamp::now();
        let printed = host.check(&survey(planned)).await?;
        let mut findings = judge(planned, &printed, (before, Timestamp::now()))?;
        findings.extend(fitness::judge(planned, &printed));
        fitness::refuse(ctx, vec![(host.name(), findings)])
    }
}

fn survey(wanted: &Value) -> String {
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
        fitness = fitness::survey(wanted),
        disk_path = quote(wanted.text("disk_path")),
        names = words(wanted, "resolves"),
        remains = find_remains(wanted),
    ))
}

pub(super) fn find_remains(wanted: &Value) -> String {
    format!(
        r#"for path in {}; do
            if exists "$path" && [ -n "$(ls -A -- "$path" | grep -vx lost+found)" ]; then printf 'present=%s\n' "$path"; fi
        done"#,
        words(wanted, "absent_paths")
    )
}

/// `asked` is when the survey was sent and when it was answered; the host's clock was read in between.
fn judge(wanted: &Value, text: &str, asked: (Timestamp, Timestamp)) -> Result<Vec<Finding>> {
    let number = |key| {
        let factors = field(text, key).split(' ').map(|factor| factor.parse::<i64>().ok());
        factors.product::<Option<i64>>().with_context(|| format!("the host did not report its {key}"))
    };
    let all = |key: &'static str| fields(text, key);
    let mut findings = Vec::new();
    let mut find = |code, problem, remedy| findings.push(Finding { code, problem, remedy });

    let (memory, least) = (number("MemTotal")? >> 10, wanted.int("memory_mib"));
    if memory < least {
        find("host-memory", format!("it has {memory} MiB of memory and needs {least}"), "add memory");
    }
    let (cpus, least) = (number("cpus")?, wanted.int("cpus"));
    if cpus < least {
        find("host-cpus", format!("it has {cpus} of the {least} CPUs that it needs"), "add CPUs");
    }
    let (free, least) = (number("disk")? >> 20, wanted.int("disk_mib"));
    if free < least {
        let problem = format!("{} has {free} MiB free and needs {least}", wanted.text("disk_path"));
        find("host-disk", problem, "free some space or grow the disk");
    }
    let swap = number("SwapTotal")?;
    if swap > 0 && !wanted.flag("allow_swap") {
        let problem = format!("{} MiB of swap is on", swap >> 10);
        find("host-swap", problem, "run `swapoff -a` and remove the swap from /etc/fstab");
    }
    let time = number("time")?;
    let (ahead, behind) = (time - asked.1.as_second(), asked.0.as_second() - time);
    if ahead.max(behind) > duration::of(wanted, "max_clock_skew")?.as_secs() as i64 {
        let problem = format!(
            "its clock is {}s {} this machine's",
            ahead.max(behind),
            if ahead > 0 { "ahead of" } else { "behind" }
        );
        find("host-clock", problem, "synchronise both, as with `timedatectl set-ntp true`");
    }
    for port in wanted.attr("free_ports").items().iter().filter_map(Value::as_i64) {
        if all("listening").any(|busy| i64::from_str_radix(busy, 16) == Ok(port)) {
            find("host-port", format!("TCP port {port} is in use"), "stop what listens there, which `ss -ltnp` shows");
        }
    }
    let arch = match field(text, "arch") {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "armv7l" => "arm",
        other => other,
    };
    if let Some(expected) = wanted.attr("arch").as_str().filter(|expected| *expected != arch) {
        find("host-arch", format!("it is {arch}, not {expected}"), "correct the node's `arch`");
    }
    for name in all("unresolved") {
        find("host-dns", format!("it cannot resolve {name}"), "add the record, or correct the host's /etc/resolv.conf");
    }
    for path in all("present") {
        let problem = format!("{path} exists, so the host may belong to another cluster");
        find(
            "host-remains",
            problem,
            "if that is this one, use its newest state; otherwise make sure that this is the right host, then remove that path",
        );
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A lab machine shares its clock and swap with the machine that runs it.
    #[test]
    fn clock_and_swap_are_judged() {
        let wanted = Value::object([("max_clock_skew", "30s".into()), ("allow_swap", false.into())]);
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
