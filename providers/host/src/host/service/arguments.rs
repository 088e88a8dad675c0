//! The arguments of a service, and which of their changes restart it.

use kprov_contract::prelude::*;
use kprov_kit::unit_file::{Named, named_files};

use crate::host::arguments::{OnHost, Ordering};
use crate::host::script::words;

/// A systemd unit on a host.
#[derive(Schema, Clone)]
#[schema(resource = "host_service")]
pub struct HostService {
    #[schema(flatten)]
    pub on: OnHost,
    /// The systemd unit's name. `etcd` means `etcd.service`.
    pub name: String,
    #[schema(flatten)]
    pub inputs: Inputs,
    /// Values of its flags that may name files. Each path among them that the plan knows, outside the OS's own
    /// directories, must be delivered or on the host, and is watched.
    #[schema(optional)]
    pub flag_files: Vec<Str>,
    /// Only root may read the file of its `unit`. That is always so if the text is sensitive.
    #[schema(default = false)]
    pub private: bool,
    /// Whether it starts at boot.
    #[schema(default = true)]
    pub enabled: bool,
    /// Whether it runs now.
    #[schema(default = true)]
    pub running: bool,
    /// Wait until it is active. If false, wait only until its new process has been launched.
    #[schema(default = true)]
    pub wait: bool,
    /// Of the services that one apply creates with the same value, one starts before the others.
    pub start_group: Option<String>,
    /// Files and directories to remove when it is deleted, after it has stopped.
    #[schema(optional)]
    pub wipe_on_destroy: Vec<String>,
    /// Its `unit` or `files` are not the ones that it started with, or it is frozen.
    pub needs_restart: Computed<bool>,
    /// Its `reload_files` are not the ones that it last loaded.
    pub needs_reload: Computed<bool>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

/// What a service's process is started with.
#[derive(Schema, Clone)]
pub struct Inputs {
    /// The text of the systemd unit. Leave it out for one that the OS ships.
    pub unit: Option<Marked<Str>>,
    /// Paths that it reads. It starts after they are delivered, and restarts when one changes.
    #[schema(optional)]
    pub files: Vec<String>,
    /// Like `files`, but a change reloads it.
    #[schema(optional)]
    pub reload_files: Vec<String>,
}

impl Inputs {
    pub fn text(&self) -> Option<&str> {
        self.unit.as_ref().map(|unit| &*unit.value)
    }

    /// The files that only the unit's text names. Those of a secret unit would show in messages.
    pub(super) fn unlisted_files(&self) -> Vec<Named> {
        let named = self.unit.iter().filter(|unit| !unit.sensitive).flat_map(|unit| named_files(unit));
        named.filter(|named| !self.files.iter().chain(&self.reload_files).any(|path| *path == named.path)).collect()
    }

    /// Whether the step calls for a restart, whatever the host has on record.
    pub(super) fn outdate(&self, prior: &Inputs, host: &str, triggers: &[Trigger]) -> bool {
        let restarts = |trigger: &Trigger| !trigger.is_repair() && !self.is_reload(host, trigger);
        prior.text() != self.text() || words(&prior.files) != words(&self.files) || triggers.iter().any(restarts)
    }

    pub(super) fn is_reload(&self, host: &str, trigger: &Trigger) -> bool {
        let lists = |paths: &[String]| paths.iter().any(|path| Trigger::Changed(facts::file(host, path)) == *trigger);
        lists(&self.reload_files) && !lists(&self.files)
    }
}
