//! The order in which a host's settings are looked at or put right.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kprov_contract::prelude::*;
use kprov_kit::digest;
use kprov_ssh::{RECORDS, quote, unit_name};

use super::arguments::HostSettings;
use super::rendering::{self, PROXY_FILE, Rendered};
use crate::host::script::{word, words};

/// Flatcar's updater, which gets the proxy wherever it exists.
const UPDATER: &str = "update-engine.service";

fn preamble(mode: &str) -> String {
    format!("mode={mode}; proxy_file={PROXY_FILE}; service_records={RECORDS}\n{}", include_str!("settings.sh"))
}

/// Prints `manager=` and the package manager, if the host has one.
pub fn find_manager() -> String {
    format!("{}\necho \"manager=$manager\"", preamble("look"))
}

/// Prints a line `amiss=KIND NAME<tab>WORDS` for each difference.
pub fn look(all: &HostSettings) -> Result<String> {
    let units = all.settings.proxy.iter().flat_map(|proxy| &proxy.services).map(|name| unit_name(name));
    // Other programs may write over their own environment.
    let proxied = units.filter(|unit| all.managed_units.contains(unit));
    let mut lines = vec![preamble("look")];
    lines.extend(steps(all, false)?);
    lines.extend(proxied.map(|unit| format!("look_at_proxy_of {}", quote(&unit))));
    lines.push("look_for_owed_restarts".into());
    Ok(lines.join("\n"))
}

/// Where kprov `leaves` the host, a service that fails without its settings must not hold that up.
pub fn mend(all: &HostSettings, restarts: &BTreeSet<String>, leaves: bool) -> Result<String> {
    let mut lines = vec![preamble("mend")];
    lines.extend(leaves.then(|| "leaving=yes".into()));
    if !all.settings.packages.is_empty() {
        lines.push(r#"[ -n "$manager" ] || fail 'the host has no apt or dnf that could install packages'"#.into());
    }
    lines.extend(restarts.iter().map(|unit| format!("owe {}", quote(&format!("restart {unit}")))));
    lines.extend(steps(all, true)?);
    let of_files = all.settings.files.values().flat_map(|file| &file.restarts);
    let named = of_files.chain(all.settings.proxy.iter().flat_map(|proxy| &proxy.services)).map(|name| unit_name(name));
    let named = named.sorted().dedup().filter(|unit| !all.managed_units.contains(unit) && unit != UPDATER);
    lines.extend(named.map(|unit| format!("require_unit {}", quote(&unit))));
    let verb = |unit| if all.managed_units.contains(unit) { "restart_unclaimed" } else { "restart" };
    lines.extend(restarts.iter().map(|unit| format!("{} {}", verb(unit), quote(unit))));
    // From here on, state records the restarts that are left to other resources.
    lines.push(r#"rm -f "$records/owed/restart "*; tidy_records"#.into());
    Ok(lines.join("\n"))
}

/// Repositories may need a file, a CA and the proxy. A package may bring a module, and a module a sysctl.
fn steps(all: &HostSettings, mends: bool) -> Result<Vec<String>> {
    let settings = &all.settings;
    // `printf` is built in, so no content is any process's argument.
    let encoded = |content: &[u8]| if mends { quote(&STANDARD.encode(content)) } else { quote("") };
    let place = |file: &Rendered| {
        let access = format!("{} {} {}", file.mode.text(), word(&file.owner), word(&file.group));
        format!("place {} {} {access} {}", quote(&file.path), digest::of_bytes(&file.content), encoded(&file.content))
    };
    let own = rendering::own_files(settings)?;
    let kernel = rendering::kernel_files(settings);
    let anchors = rendering::anchors(settings.trusted_cas.iter().map(|text| &**text))?;

    let mut lines = Vec::from_iter(own.iter().map(place));
    lines.extend(rendering::proxy_files(all).iter().chain(&rendering::registry_files(settings)?).map(place));
    for (name, pem) in &anchors {
        lines.push(format!("anchor {name} {} {}", digest::of_bytes(pem.as_bytes()), encoded(pem.as_bytes())));
    }
    let pins = rendering::pin_files(settings).into_iter();
    lines.extend(pins.map(|(manager, file)| format!(r#"[ "$manager" != {manager} ] || {}"#, place(&file))));
    lines.extend(kernel.iter().map(|file| format!("want_file {}", quote(&file.path))));
    lines.push("release_files".into());
    let signatures = anchors.values().filter_map(|pem| pem.lines().nth_back(2));
    lines.push(format!("refresh_trust {}\nreload_units", signatures.map(quote).join(" ")));

    let needs_programs = !settings.packages.is_empty() || !kernel.is_empty();
    lines.extend(all.before_packages.iter().filter(|_| mends && needs_programs).map(|script| format!("({script}\n)")));
    lines.extend(rendering::packages(settings).map(|spec| format!("package {}", quote(spec))));
    lines.push("has_packages=yes".into());
    lines.extend(own.iter().filter(|_| mends).map(place));

    lines.extend(rendering::modules(settings).map(|name| format!("module {}", quote(&name))));
    for (key, value) in &settings.sysctls {
        let module = rendering::module_of(key).unwrap_or_default();
        lines.push(format!("tune {} {} {}", quote(key), quote(&rendering::sysctl_value(value)), quote(module)));
    }
    // Only what the kernel has taken is kept for the next boot.
    lines.extend(kernel.iter().map(place));
    lines.push(format!("release_sysctls {}", words(&all.kept_sysctls)));
    lines.push("release_modules\nrelease_packages".into());
    lines.extend(mends.then(|| "reload_units".into()));
    Ok(lines)
}
