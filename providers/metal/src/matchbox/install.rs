//! `matchbox_install`: offers a machine the installer until it is installed, and then withdraws it.
//!
//! Withdrawing points the machine's group at a profile that doesn't exist. matchbox then answers 404
//! without trying any other group, iPXE gives up, and the firmware goes on to the disk.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Poll, Refused, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::codes::STATE_MISSING;
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::check_private_key;

use super::group::selector_of;
use super::messages::Group;
use super::stage::{self, Fetched, Stage};
use super::{Damaged, Kind, Session};

pub const KIND: &str = "matchbox_install";
/// The least time between two logins.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A new system that is still booting may refuse logins, but not for this long.
const LOCKED_PATIENCE: Duration = Duration::from_secs(45);
/// Starts the name of the profile that doesn't exist.
pub const FROM_DISK: &str = "boot-from-disk.";

pub struct Install(pub Arc<Session>);

#[derive(Clone, Copy)]
enum Boot {
    Installer,
    Disk,
}

fn group(install: &Value, boot: Boot) -> Result<Group> {
    let profile = match boot {
        Boot::Installer => install.text("profile").to_owned(),
        Boot::Disk => format!("{FROM_DISK}{}", install.text("install_id")),
    };
    Ok(Group { id: install.text("name").to_owned(), profile, selector: selector_of(install)?, ..Group::default() })
}

#[async_trait]
impl Resource for Install {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            Attr::required("name", Type::String, "The ID of the group that this keeps."),
            Attr::required("mac", Type::String, "The MAC address that the machine network-boots from.").force_new(),
            Attr::required("profile", Type::String, "The installer's profile."),
            Attr::required("install_id", Type::String, "The `id` of the `metal_machine`.").force_new(),
            Attr::required("address", Type::String, "Where the installer and the installed OS answer SSH."),
            Attr::optional("port", Type::Number, "The SSH port.").default(22),
            text("user", "The user to log in as.").default("core"),
            text("private_key", "As on `ssh_host`.").sensitive(),
            Attr::optional("agent", Type::Bool, "As on `ssh_host`."),
            Attr::optional("bastion", Type::map(Type::String), "As on `ssh_host`.").sensitive(),
            text(
                "http_endpoint",
                "The boot server's URL. `kprov serve` tells whether the machine has fetched anything.",
            ),
            text("config_digest", "A digest of the OS's config. Plans warn while it differs from the one installed."),
            text("timeout", "How long to wait for the installed OS.").default("30m"),
            Attr::computed("selector", Type::map(Type::String), "The group's selector."),
            Attr::computed("host_key", Type::String, "The SSH key of the system that showed the install ID."),
            Attr::computed("installed_digest", Type::String, "`config_digest` when the OS was installed."),
            Attr::computed("id", Type::String, "The install ID."),
        ];
        let doc = "Has a machine network-boot an installer, waits until it runs an OS with the right install ID, and \
                   from then on has its network boots fall through to the disk.";
        Schema::new(KIND, doc, attributes)
            .deriving(&["selector"], &["mac"])
            .deriving(&["id"], &["install_id"])
            .deriving(&["installed_digest"], &["config_digest"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        match kprov_kit::mac::plan_mac(draft)? {
            Some(mac) => draft.set("selector", Value::map(Type::String, [("mac", mac.into())])),
            None => draft.set_unknown("selector"),
        }
        duration::validate(draft, "timeout")?;
        whole_number(draft, "port", 1..=65535)?;
        if let Some(Err(error)) = draft.get("private_key").as_str().map(check_private_key) {
            return Err(draft.invalid("private_key", error.to_string()));
        }
        draft.set("id", draft.get("install_id").clone());
        if let Some(prior) = draft.prior.filter(|prior| is_installed(prior)) {
            let digest = draft.get("config_digest");
            if !draft.changes("install_id") && !digest.is_unknown() && digest != prior.attr("installed_digest") {
                let message = format!("the OS config of {} has changed since it was installed", prior.text("address"));
                let help =
                    "Ignition runs only once; to reinstall, apply with -replace and the address of its metal_machine";
                draft.warn(Diagnostic::warning(message).help(help));
            }
        } else {
            if draft.prior.is_some() && draft.changes("name") {
                draft.replace("name");
            }
            // An earlier run may have written the disk from the config as it was then.
            if draft.prior.is_some() {
                draft.set_unknown("installed_digest");
            } else {
                draft.set("installed_digest", draft.get("config_digest").clone());
            }
            draft.set_unknown("host_key");
            draft.note(
                "waits for the machine to be network-booted, and trusts the host key that comes with its install ID",
            );
        }
        self.0.plan_group(draft)
    }

    /// A group that is lost is written again as withdrawn. Were it `Gone`, the installer would be
    /// offered to a machine in service.
    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        if is_installed(prior) && !self.is_withdrawn(prior).await? {
            let why = "its group no longer keeps the machine from network-booting an installer";
            return Ok(Observed::Failing(prior.clone(), why.into()));
        }
        Ok(Observed::Present(prior.clone()))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        if !ctx.waives(STATE_MISSING.name) {
            self.refuse_foreign_installation(planned).await?;
        }
        let first = stage::probe(planned).await;
        let withdrawn = self.is_withdrawn(planned).await?;
        if !withdrawn && !matches!(first, Stage::Written | Stage::Up(_)) {
            self.0.put_group(ctx, group(planned, Boot::Installer)?).await?;
        }
        let seen = Seen { withdrawn, stale_failure: matches!(first, Stage::Failed(_)), ..Seen::default() };
        let watch = Watch { session: &self.0, ctx, install: planned, start: Instant::now(), seen: Mutex::new(seen) };
        let what = format!("the installation of {}", planned.text("address"));
        let key = ctx.wait_for(&what, duration::of(planned, "timeout")?, || watch.look()).await?;
        ctx.progress("SSH up, with the right install ID");
        Ok(planned.with("host_key", key))
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        if !is_installed(prior) {
            let written = self.is_withdrawn(planned).await?;
            let digest = if written { prior.attr("installed_digest") } else { planned.attr("config_digest") };
            return self.create(ctx, &planned.with("installed_digest", digest.clone())).await;
        }
        self.0.put_group(ctx, group(planned, Boot::Disk)?).await?;
        if prior.text("name") != planned.text("name") {
            self.delete(ctx, prior).await?;
        }
        Ok(planned.clone())
    }

    async fn delete(&self, _ctx: &Context, prior: &Value) -> Result<()> {
        self.0.store()?.delete(Kind::Group, prior.text("name")).await
    }

    async fn recover(&self, _ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(self.0.store()?.group(planned.text("name")).await?.map(|_| planned.clone()))
    }
}

pub fn is_installed(install: &Value) -> bool {
    install.attr("host_key").as_str().is_some()
}

impl Install {
    /// A replacement has deleted its own earlier group by now, so such a one belongs to another state.
    async fn refuse_foreign_installation(&self, install: &Value) -> Result<()> {
        let name = install.text("name");
        let found = match self.0.store()?.group(name).await {
            Err(error) if error.is::<Damaged>() => bail!(Refused(format!(
                "the group {name} may say that this machine is installed, but {error}; mend it, or to erase the \
                 machine, delete the group and apply again"
            ))),
            other => other?,
        };
        let installed = found.as_ref().and_then(|found| found.profile.strip_prefix(FROM_DISK));
        if installed.is_some_and(|id| id != install.text("install_id")) {
            bail!(Refused(format!(
                "the group {name} says that this machine was installed from another state; use that state, or to \
                 erase the machine, delete the group and apply again"
            )));
        }
        Ok(())
    }

    async fn is_withdrawn(&self, install: &Value) -> Result<bool> {
        let wanted = group(install, Boot::Disk)?;
        match self.0.store()?.group(&wanted.id).await {
            Ok(found) => {
                Ok(found.is_some_and(|found| found.profile == wanted.profile && found.selector == wanted.selector))
            }
            Err(error) if error.is::<Damaged>() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// One wait for an installation.
struct Watch<'a> {
    session: &'a Session,
    ctx: &'a Context,
    install: &'a Value,
    start: Instant,
    seen: Mutex<Seen>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    /// This wait has met the installer.
    installer: bool,
    withdrawn: bool,
    /// The installer had failed before this wait began, so someone may be about to try again.
    stale_failure: bool,
    locked_since: Option<Instant>,
}

impl Watch<'_> {
    /// Ready with the host key. Until then it says the machine's stage, and what to do if it stays there.
    async fn look(&self) -> Result<Poll<String>> {
        let (mut stage, address) = (stage::probe(self.install).await, self.install.text("address"));
        let mut seen = *self.seen.lock().expect("no holder panics");
        seen.installer |= matches!(stage, Stage::Installing | Stage::Written);
        seen.stale_failure &= matches!(stage, Stage::Failed(_));
        seen.locked_since = matches!(stage, Stage::Locked(_)).then(|| seen.locked_since.unwrap_or_else(Instant::now));
        if seen.withdrawn && seen.locked_since.is_some_and(|since| since.elapsed() > LOCKED_PATIENCE) {
            stage = Stage::Other("a system that refuses kprov's key");
        }
        if !seen.withdrawn && matches!(stage, Stage::Written | Stage::Up(_)) {
            self.session.put_group(self.ctx, group(self.install, Boot::Disk)?).await?;
            seen.withdrawn = true;
        }
        *self.seen.lock().expect("no holder panics") = seen;

        let boot_it = format!("network-boot the machine with MAC {}", self.install.attr("selector").text("mac"));
        let words = match stage {
            Stage::Up(key) => return Ok(Poll::Ready(key)),
            Stage::Failed(why) if seen.stale_failure => format!("the installer has failed: {why}; {boot_it} again"),
            Stage::Failed(why) => {
                let error = Diagnostic::error(format!("the installer on {address} failed: {why}"));
                bail!(error.help(format!("correct that, apply, and {boot_it} again")));
            }
            Stage::Other(system) if seen.installer => {
                self.session.put_group(self.ctx, group(self.install, Boot::Installer)?).await?;
                let error =
                    Diagnostic::error(format!("after its installer ran, {address} booted {system}, not the new one"));
                bail!(error.help("check that the firmware boots from the install disk, then apply again"));
            }
            Stage::Installing => "installing".to_owned(),
            Stage::Written => "installed; about to reboot".to_owned(),
            Stage::Other(system) if seen.withdrawn => {
                format!("installed, but running {system}; boot it from the install disk")
            }
            Stage::Other(system) => format!("running {system}; {boot_it} to erase and install it"),
            Stage::Locked(why) => format!("{why}; if this is not yet the new system, {boot_it}"),
            Stage::Silent(_) if seen.withdrawn || seen.installer => {
                "rebooting; if it stays so, look at its console, and check that it boots from the install disk; to \
                 install it again, -replace its metal_machine"
                    .to_owned()
            }
            Stage::Silent(why) => match stage::last_fetch(self.install, self.start.elapsed()).await {
                Some(Fetched::Delay(why)) => format!("held by the boot server: {why}"),
                Some(Fetched::Ignition) => {
                    format!("booting; it has its Ignition config, but {why}; if it stays so, check its address")
                }
                Some(Fetched::BootScript) => {
                    "booting; it has its boot script; if it stays so, check that it has 3 GB of memory and can fetch \
                     the OS images"
                        .to_owned()
                }
                None => format!("not seen ({why}); {boot_it}"),
            },
        };
        self.ctx.pause(PROBE_INTERVAL).await?;
        Ok(Poll::Pending(words))
    }
}
