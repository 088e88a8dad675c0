//! `matchbox_install`: offers a machine the installer until it is installed, and then withdraws it.
//!
//! Withdrawing points the machine's group at a profile that doesn't exist. matchbox then answers 404
//! without trying any other group, iPXE gives up, and the firmware goes on to the disk.

use kprov_contract::prelude::*;
use kprov_kit::codes::STATE_MISSING;
use kprov_kit::mac;
use kprov_ssh::check_private_key;

use super::messages::{Group, Labels};
use super::owners::Install;
use super::session::Matchbox;
use super::stage::{self, Fetched, Stage};
use super::store::{Damaged, Kind};

/// The least time between two logins.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A new system that is still booting may refuse logins, but not for this long.
const LOCKED_PATIENCE: Duration = Duration::from_secs(45);
/// Starts the name of the profile that doesn't exist.
pub const FROM_DISK: &str = "boot-from-disk.";

#[derive(Clone, Copy)]
enum Boot {
    Installer,
    Disk,
}

fn group(install: &Install, boot: Boot) -> Result<Group> {
    let profile = match boot {
        Boot::Installer => install.profile.clone(),
        Boot::Disk => format!("{FROM_DISK}{}", install.install_id),
    };
    Ok(Group { id: install.name.clone(), profile, selector: install.selector.get()?.clone(), ..Group::default() })
}

impl Resource<Install> for Matchbox {
    fn plan(&self, draft: &mut Draft<Install>) -> Result<(), Diagnostic> {
        let mac = mac::plan(draft, Install::MAC)?;
        draft.foresee(Install::SELECTOR, mac.map(|mac| Labels::from([("mac".into(), mac)])));
        if let Some(Err(error)) = draft.text(Install::PRIVATE_KEY).map(check_private_key) {
            return Err(draft.invalid(Install::PRIVATE_KEY, error.to_string()));
        }
        draft.set_value(Install::ID, draft.value(Install::INSTALL_ID).clone());
        let (prior, digest) = (draft.prior().map(Partial::decode).transpose()?, draft.value(Install::CONFIG_DIGEST));
        if let Some(prior) = prior.as_ref().filter(|prior| prior.is_installed()) {
            let is_same = digest.is_unknown() || digest.as_str() == prior.installed_digest.known().map(String::as_str);
            if !draft.changes(Install::INSTALL_ID) && !is_same {
                let message = format!("the OS config of {} has changed since it was installed", prior.address);
                let help =
                    "Ignition runs only once; to reinstall, apply with -replace and the address of its metal_machine";
                draft.warn(Diagnostic::warning(message).help(help));
            }
        } else {
            match prior {
                // An earlier run may have written the disk from the config as it was then.
                Some(_) => draft.set_unknown(Install::INSTALLED_DIGEST),
                None => draft.set_value(Install::INSTALLED_DIGEST, digest.clone()),
            }
            if prior.is_some() && draft.changes(Install::NAME) {
                draft.replace(Install::NAME);
            }
            draft.set_unknown(Install::HOST_KEY);
            draft.note(
                "waits for the machine to be network-booted, and trusts the host key that comes with its install ID",
            );
        }
        self.plan_group(draft)
    }

    fn claims(&self, planned: Partial<Install>) -> Vec<Claim> {
        let machine = planned.known(Install::INSTALL_ID).filter(|_| planned.text(Install::HOST_KEY).is_none());
        Vec::from_iter(machine.map(|machine| Claim::Installer { machine }))
    }

    /// A group that is lost is written again as withdrawn. Were it `Gone`, the installer would be
    /// offered to a machine in service.
    async fn read(&self, _: &Context, prior: Install) -> Result<Observed<Install>> {
        if prior.is_installed() && !self.is_withdrawn(&prior).await? {
            let why = "its group no longer keeps the machine from network-booting an installer";
            return Ok(Observed::Failing(prior, why.into()));
        }
        Ok(Observed::Present(prior))
    }

    async fn create(&self, ctx: &Context, planned: Install) -> Result<Install> {
        if !ctx.waives(STATE_MISSING.name) {
            self.refuse_foreign_installation(&planned).await?;
        }
        let first = stage::probe(&planned).await;
        let withdrawn = self.is_withdrawn(&planned).await?;
        if !withdrawn && !matches!(first, Stage::Written | Stage::Up(_)) {
            self.put_group(ctx, group(&planned, Boot::Installer)?).await?;
        }
        let seen = Seen { withdrawn, stale_failure: matches!(first, Stage::Failed(_)), ..Seen::default() };
        let watch = Watch { session: self, ctx, install: &planned, start: Instant::now(), seen: Mutex::new(seen) };
        let what = format!("the installation of {}", planned.address);
        let key = ctx.wait_for(&what, planned.timeout, || watch.look()).await?;
        ctx.progress("SSH up, with the right install ID");
        Ok(Install { host_key: key.into(), ..planned })
    }

    async fn update(&self, ctx: &Context, prior: Install, mut planned: Install) -> Result<Install> {
        if !prior.is_installed() {
            let written = self.is_withdrawn(&planned).await?;
            let digest = if written { prior.installed_digest.known() } else { planned.config_digest.as_ref() };
            planned.installed_digest.put(digest);
            return self.create(ctx, planned).await;
        }
        self.put_group(ctx, group(&planned, Boot::Disk)?).await?;
        if prior.name != planned.name {
            self.delete(ctx, prior).await?;
        }
        Ok(planned)
    }

    async fn delete(&self, _: &Context, prior: Install) -> Result<()> {
        self.store()?.delete(Kind::Group, &prior.name).await
    }

    async fn recover(&self, _: &Context, planned: Install) -> Result<Option<Install>> {
        Ok(self.store()?.group(&planned.name).await?.map(|_| planned))
    }
}

impl Matchbox {
    /// A replacement has deleted its own earlier group by now, so such a one belongs to another state.
    async fn refuse_foreign_installation(&self, install: &Install) -> Result<()> {
        let name = &install.name;
        let found = match self.store()?.group(name).await {
            Err(error) if error.is::<Damaged>() => bail!(Refused(format!(
                "the group {name} may say that this machine is installed, but {error}; mend it, or to erase the \
                 machine, delete the group and apply again"
            ))),
            other => other?,
        };
        let installed = found.as_ref().and_then(|found| found.profile.strip_prefix(FROM_DISK));
        if installed.is_some_and(|id| id != install.install_id) {
            bail!(Refused(format!(
                "the group {name} says that this machine was installed from another state; use that state, or to \
                 erase the machine, delete the group and apply again"
            )));
        }
        Ok(())
    }

    async fn is_withdrawn(&self, install: &Install) -> Result<bool> {
        let wanted = group(install, Boot::Disk)?;
        match self.store()?.group(&wanted.id).await {
            Err(error) if error.is::<Damaged>() => Ok(false),
            found => Ok(found?.is_some_and(|it| it.profile == wanted.profile && it.selector == wanted.selector)),
        }
    }
}

/// One wait for an installation.
struct Watch<'a> {
    session: &'a Matchbox,
    ctx: &'a Context,
    install: &'a Install,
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
        let (mut stage, address) = (stage::probe(self.install).await, &self.install.address);
        let mut seen = *self.seen.lock();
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
        *self.seen.lock() = seen;

        let boot_it = format!("network-boot the machine with MAC {}", mac::normalize_mac(&self.install.mac)?);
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
