//! What SSH and the boot server can tell of a machine: how far it has got, and which disk it runs from.

use kprov_contract::Attribute;
use kprov_contract::prelude::*;
use kprov_kit::mac::normalize_mac;
use kprov_ssh::{Dialer, Failure, Pool, SshHost, quote};

use super::owners::Install;
use super::session::Matchbox;

/// Written by Ignition on the installed OS.
pub const INSTALL_ID_FILE: &str = "/etc/kprov-install-id";
/// Only `kprov serve` has it. With `?mac=`, it answers the endpoint which that machine last fetched, and how
/// many seconds ago. If the machine was told to wait, a second line says why.
pub const LAST_FETCH_PATH: &str = "/last-fetch";
/// Kept by the installer: its install ID, its stage and any detail, on one line.
const STATUS_FILE: &str = "/etc/kprov-install-status";

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Nothing answers, for the reason given.
    Silent(String),
    /// SSH answers but refuses the login.
    Locked(String),
    /// It runs something other than this installation, as described.
    Other(&'static str),
    Installing,
    Failed(String),
    /// The disk is written, and the installer is about to reboot.
    Written,
    /// The installed OS is running, and showed this key.
    Up(String),
}

/// The `ssh_host` that an installation's machine would be.
fn login(install: &Install, host_key: Computed<String>) -> Result<SshHost> {
    Ok(SshHost {
        port: install.port,
        user: install.user.clone(),
        private_key: install.private_key.clone(),
        agent: install.agent,
        sudo: Some(false),
        host_key,
        bastion: Attribute::decode(&install.bastion, Install::BASTION.name)?,
        ..SshHost::named(&install.address)
    })
}

/// Looks afresh. No host key is trusted yet, so nothing is sent but the question.
pub async fn probe(install: &Install) -> Stage {
    let ask = async {
        let pool = Pool::new();
        let (key, _) = pool.host_of(&login(install, Computed::Null)?)?.contact().await?;
        // Pinned, so that the answer comes from the system that showed the key.
        let pinned = pool.host_of(&login(install, key.to_string().into())?)?;
        let script =
            format!("for file in {INSTALL_ID_FILE} {STATUS_FILE}; do echo \"$(head -n 1 $file 2>/dev/null)\"; done");
        anyhow::Ok(interpret(&pinned.check(&script).await?, &install.install_id, key.to_string()))
    };
    let cause = |error: anyhow::Error| error.root_cause().to_string();
    match tokio::time::timeout(PROBE_TIMEOUT, ask).await {
        Ok(Ok(stage)) => stage,
        Ok(Err(error)) if matches!(error.downcast_ref(), Some(Failure::Refused(_))) => Stage::Locked(cause(error)),
        Ok(Err(error)) => Stage::Silent(cause(error)),
        Err(_) => Stage::Silent("SSH timed out".into()),
    }
}

fn interpret(answer: &str, id: &str, key: String) -> Stage {
    let (installed, status) = answer.split_once('\n').unwrap_or((answer, ""));
    match status.trim().splitn(3, ' ').collect::<Vec<_>>()[..] {
        [own, "failed", why] if own == id => Stage::Failed(failure(why)),
        [own, "written"] if own == id => Stage::Written,
        [own, ..] if own == id => Stage::Installing,
        [_, _, ..] => Stage::Other("the installer of an earlier installation"),
        _ if installed == id => Stage::Up(key),
        _ if installed.is_empty() => Stage::Other("a system that kprov did not install"),
        _ => Stage::Other("an earlier installation"),
    }
}

/// flatcar-install quotes the URL that it tried, whole.
fn failure(why: &str) -> String {
    let is_download = why.starts_with("flatcar-install") && why.contains("://");
    let origin = if is_download { "; `os` sets that URL, by its mirror, channel and version" } else { "" };
    kprov_kit::urls::without_credentials(why) + origin
}

/// What a machine last got from the boot server.
pub enum Fetched {
    /// An order to wait, for this reason.
    Delay(String),
    BootScript,
    Ignition,
}

/// What the machine last fetched from `kprov serve`, if that was within `window`.
/// matchbox doesn't say, and neither does a server that cannot be reached from here.
pub async fn last_fetch(install: &Install, window: Duration) -> Option<Fetched> {
    let base = install.http_endpoint.as_ref()?.trim_end_matches('/');
    let url = format!("{base}{LAST_FETCH_PATH}?mac={}", normalize_mac(&install.mac).ok()?);
    let client = Dialer::direct().http(&url).ok()?.timeout(Duration::from_secs(2)).build().ok()?;
    let answer = client.get(&url).send().await.ok()?.error_for_status().ok()?.text().await.ok()?;
    let mut lines = answer.lines();
    let (path, seconds) = lines.next()?.split_once(' ')?;
    (seconds.parse::<u64>().ok()? <= window.as_secs()).then(|| match (path, lines.next()) {
        (_, Some(why)) => Fetched::Delay(why.replace(char::is_control, " ")),
        ("/ignition", _) => Fetched::Ignition,
        _ => Fetched::BootScript,
    })
}

/// Asks an installed machine whether a device is its OS's disk.
#[derive(Schema)]
#[schema(data = "matchbox_boot_disk")]
pub struct BootDisk {
    /// The `id` of a `matchbox_install` in state.
    install_id: String,
    /// A device, by any of its names.
    disk: String,
    /// Whether the OS is on it. False if the machine cannot be asked.
    holds_os: Computed<bool>,
}

impl DataSource<BootDisk> for Matchbox {
    async fn read(&self, ctx: &Context, config: BootDisk) -> Result<BootDisk> {
        let all = ctx.objects::<Install>();
        let named = all.iter().filter(|install| install.view().text(Install::INSTALL_ID) == Some(&config.install_id));
        let install = named.filter_map(|install| install.decode().ok()).find(Install::is_installed);
        let ask = async {
            let install = install.context("it is not installed")?;
            let host = Pool::new().host_of(&login(&install, install.host_key.clone())?)?;
            // The installer sees to it that no other disk has this partition.
            host.check(&format!("lsblk -nro PARTLABEL -- {} | grep -qx USR-A", quote(&config.disk))).await
        };
        let answer = tokio::time::timeout(PROBE_TIMEOUT, ask).await;
        Ok(BootDisk { holds_os: matches!(answer, Ok(Ok(_))).into(), ..config })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_installation_counts_as_up() {
        for (answer, stage) in [
            ("new\n\n", Stage::Up("key".into())),
            ("old\n\n", Stage::Other("an earlier installation")),
            ("\n\n", Stage::Other("a system that kprov did not install")),
            ("\nnew installing\n", Stage::Installing),
            ("new\nnew written\n", Stage::Written),
            ("\nnew failed there is no disk\n", Stage::Failed("there is no disk".into())),
            ("\nold failed there is no disk\n", Stage::Other("the installer of an earlier installation")),
        ] {
            assert_eq!(interpret(answer, "new", "key".into()), stage, "{answer:?}");
        }
    }
}
