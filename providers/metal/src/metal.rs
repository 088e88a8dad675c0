//! `metal_machine`: the identity of one installation on a machine.
//!
//! It is no container. The hardware outlives it, so what lives there is stopped and wiped over SSH.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Role, Schema};
use kprov_ignition as ignition;
use kprov_kit::attrs::Attrs;
use kprov_kit::mac::plan_mac;
use kprov_lang::{Diagnostic, Type, Value};
use serde_json::{Value as Json, json};

use crate::matchbox::INSTALL_ID_FILE;

pub struct Machine;

#[async_trait]
impl Resource for Machine {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required("name", Type::String, "What messages call the machine."),
            Attr::required("mac", Type::String, "The MAC address that it network-boots from.").force_new(),
            Attr::optional("address", Type::String, "Its IP address, which the installation depends on.").force_new(),
            Attr::required("disk", Type::String, "The disk that the OS is installed on. Another one replaces it."),
            Attr::optional(
                "same_disk_as",
                Type::String,
                "The name that `disk` had until now, if only its name changes.",
            ),
            Attr::optional(
                "only_if_empty",
                Type::Bool,
                "Whether `kprov/pxe` installs only if the disk is empty or holds an earlier installation.",
            )
            .default(false),
            Attr::required("ignition", Type::String, "The OS's Ignition config. A change waits for a reinstall."),
            Attr::optional(
                "ignition_digest",
                Type::String,
                "While this stays the same, or is the `fingerprint` of the `ignition` that the machine has, it keeps that.",
            ),
            Attr::computed("id", Type::String, "The install ID, which is new with each replacement."),
            Attr::computed("normalized_mac", Type::String, "The MAC address in lower case, with colons."),
            Attr::computed("identified_ignition", Type::String, "`ignition`, also writing the install ID to the OS."),
        ];
        let doc = "One installation of an OS on a physical machine. Replacing it has the machine reinstalled.";
        Schema::new("metal_machine", doc, attributes)
            .role(Role::Logical)
            .deriving(&["normalized_mac"], &["mac"])
            .deriving(&["identified_ignition"], &["ignition"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        match plan_mac(draft)? {
            Some(mac) => draft.set("normalized_mac", mac),
            None => draft.set_unknown("normalized_mac"),
        }
        if let Some((prior, wanted)) = draft.prior.zip(draft.get("ignition_digest").as_str())
            && ignition::answers_to(wanted, prior.attr("ignition_digest").as_str(), prior.text("ignition").as_bytes())
        {
            draft.keep_prior("ignition");
            draft.keep_prior("ignition_digest");
        }
        if draft.prior.is_some_and(|prior| draft.changes("disk") && prior.attr("disk") != draft.get("same_disk_as")) {
            draft.replace("disk");
        }
        draft.keep_prior("same_disk_as");
        let object = draft.planned().clone();
        let (name, disk) = (object.text("name"), object.text("disk"));
        if object
            .attr("disk")
            .as_str()
            .is_some_and(|disk| !disk.starts_with("/dev/") || disk.contains(char::is_control))
        {
            let error = draft.invalid("disk", format!("the disk of {name} must be a device, not {disk:?}"));
            return Err(error.help("write a path such as /dev/sda or /dev/disk/by-id/…"));
        }
        let config = object.attr("ignition").as_str().map(ignition::validate).transpose();
        let config = config.map_err(|error| draft.invalid("ignition", format!("invalid Ignition config: {error}")))?;
        for text in config.iter().flat_map(|config| &config.warnings) {
            let mut warning = draft.invalid("ignition", text);
            warning.severity = kprov_lang::Severity::Warning;
            draft.warn(warning);
        }

        let Some(prior) = draft.prior else {
            let unless = if object.flag("only_if_empty") {
                ", unless it holds anything but an earlier installation"
            } else {
                ""
            };
            draft.note(format!(
                "{name} will have {disk} erased and its OS installed when it next network-boots{unless}"
            ));
            return Ok(());
        };
        let Some(config) = config else {
            draft.set_unknown("identified_ignition");
            return Ok(());
        };
        draft.set("identified_ignition", identified(&object, config.json, prior.text("id")));
        Ok(())
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        vec![Disruption::new(Harm::MachineDown, format!("takes {} out of service", prior.text("name")))]
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let created = planned.with("id", id);
        self.update(ctx, &created, &created).await
    }

    async fn update(&self, _ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        let config = ignition::validate(planned.text("ignition"))?;
        Ok(planned.with("identified_ignition", identified(planned, config.json, planned.text("id"))))
    }
}

/// The ID stays legible in the config, so that the installer can check that it got the right one.
fn identified(machine: &Value, mut config: Json, id: &str) -> Value {
    let files = config["storage"]["files"].as_array().into_iter().flatten();
    let own = json!({ "path": INSTALL_ID_FILE, "mode": 0o644, "overwrite": true, "contents": { "source": format!("data:,{id}%0A") } });
    config["storage"]["files"] = files.filter(|file| file["path"] != INSTALL_ID_FILE).cloned().chain([own]).collect();
    let text = Value::from(config.to_string());
    if machine.attr("ignition").marks().sensitive { text.sensitive() } else { text }
}
