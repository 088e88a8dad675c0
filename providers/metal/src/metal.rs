//! `metal_machine`: the identity of one installation on a machine.
//!
//! It is no container. The hardware outlives it, so what lives there is stopped and wiped over SSH.

use kprov_contract::prelude::*;
use kprov_ignition as ignition;
use serde_json::{Value as Json, json};

use crate::matchbox::INSTALL_ID_FILE;

pub struct Metal;

/// One installation of an OS on a physical machine. Replacing it has the machine reinstalled.
#[derive(Schema)]
#[schema(resource = "metal_machine", role = Logical)]
pub struct Machine {
    /// What messages call the machine.
    name: String,
    /// The MAC address that it network-boots from.
    #[schema(force_new)]
    mac: String,
    /// Its IP address, which the installation depends on.
    #[schema(force_new)]
    address: Option<String>,
    /// The disk that the OS is installed on. Another one replaces it.
    disk: String,
    /// The name that `disk` had until now, if only its name changes.
    same_disk_as: Option<String>,
    /// Whether `kprov/pxe` installs only if the disk is empty or holds an earlier installation.
    #[schema(default = false)]
    only_if_empty: bool,
    /// The OS's Ignition config. A change waits for a reinstall.
    ignition: Str,
    /// While this stays the same, or is the `fingerprint` of the `ignition` that the machine has, it keeps that.
    ignition_digest: Option<String>,
    /// The install ID, which is new with each replacement.
    id: Computed<String>,
    /// The MAC address in lower case, with colons.
    #[schema(derived_from(mac))]
    normalized_mac: Computed<String>,
    /// `ignition`, also writing the install ID to the OS.
    #[schema(derived_from(ignition))]
    identified_ignition: Computed<Str>,
}

impl Resource<Machine> for Metal {
    fn plan(&self, draft: &mut Draft<Machine>) -> Result<(), Diagnostic> {
        let mac = kprov_kit::mac::plan(draft, Machine::MAC)?;
        draft.foresee(Machine::NORMALIZED_MAC, mac);
        let prior = draft.prior().map(Partial::decode).transpose()?;
        if let Some(prior) = &prior {
            let (recorded, config) = (prior.ignition_digest.as_deref(), prior.ignition.as_bytes());
            if draft.text(Machine::IGNITION_DIGEST).is_some_and(|it| ignition::answers_to(it, recorded, config)) {
                draft.keep_prior(Machine::IGNITION);
                draft.keep_prior(Machine::IGNITION_DIGEST);
            }
            if draft.changes(Machine::DISK) && draft.text(Machine::SAME_DISK_AS) != Some(&prior.disk) {
                draft.replace(Machine::DISK);
            }
        }
        draft.keep_prior(Machine::SAME_DISK_AS);
        let name = draft.known(Machine::NAME).unwrap_or("the machine".into());
        let disk = draft.known(Machine::DISK);
        if let Some(disk) = disk.as_ref().filter(|disk| !disk.starts_with("/dev/") || disk.contains(char::is_control)) {
            let error = draft.invalid(Machine::DISK, format!("the disk of {name} must be a device, not {disk:?}"));
            return Err(error.help("write a path such as /dev/sda or /dev/disk/by-id/…"));
        }
        let invalid = |error| draft.invalid(Machine::IGNITION, format!("invalid Ignition config: {error}"));
        let config = draft.text(Machine::IGNITION).map(ignition::validate).transpose().map_err(invalid)?;
        for text in config.iter().flat_map(|config| &config.warnings) {
            let warning = draft.at(Machine::IGNITION, Diagnostic::warning(text));
            draft.warn(warning);
        }

        let Some(prior) = prior else {
            let (disk, careful) = (disk.as_deref().unwrap_or("its disk"), draft.is(Machine::ONLY_IF_EMPTY));
            let unless = if careful {
                "; it stops instead if the disk holds other data than an earlier installation"
            } else {
                ""
            };
            let fate = format!("will have {disk} erased and its OS installed when it next network-boots");
            draft.note(format!("{name} {fate}{unless}"));
            return Ok(());
        };
        let id = prior.id.get()?;
        draft.foresee(Machine::IDENTIFIED_IGNITION, config.map(|config| identified(config.json, id)));
        Ok(())
    }

    fn claims(&self, planned: Partial<Machine>) -> Vec<Claim> {
        let (mac, address) = (planned.argument(Machine::MAC), planned.argument(Machine::ADDRESS));
        let machine =
            Claim::Machine { size: vec![(planned.value(Machine::DISK).clone(), "")], erased: Erased::OnCreation };
        vec![machine, Claim::Mac(mac), Claim::Address(address), Claim::BootData(planned.argument(Machine::IGNITION))]
    }

    fn deletion_disrupts(&self, prior: Partial<Machine>) -> Vec<Disruption> {
        let disruption = |name| Disruption::new(Harm::MachineDown, format!("takes {name} out of service"));
        Vec::from_iter(prior.text(Machine::NAME).map(disruption))
    }

    async fn create(&self, _: &Context, planned: Machine) -> Result<Machine> {
        Machine { id: uuid::Uuid::new_v4().simple().to_string().into(), ..planned }.identify()
    }

    async fn update(&self, _: &Context, _: Machine, planned: Machine) -> Result<Machine> {
        planned.identify()
    }
}

impl Machine {
    fn identify(mut self) -> Result<Machine> {
        self.identified_ignition.set(identified(ignition::validate(&self.ignition)?.json, self.id.get()?));
        Ok(self)
    }
}

/// The ID stays legible in the config, so that the installer can check that it got the right one.
fn identified(mut config: Json, id: &str) -> Str {
    let files = config["storage"]["files"].as_array().into_iter().flatten();
    let own = json!({ "path": INSTALL_ID_FILE, "mode": 0o644, "overwrite": true, "contents": { "source": format!("data:,{id}%0A") } });
    config["storage"]["files"] = files.filter(|file| file["path"] != INSTALL_ID_FILE).cloned().chain([own]).collect();
    config.to_string().into()
}
