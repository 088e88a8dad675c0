//! The resource types that own a group.

use kprov_contract::prelude::*;

use super::matching::normalize;
use super::messages::Labels;

/// Gives a profile to the machines that match its selector. Import it by name.
#[derive(Schema, Default)]
#[schema(resource = "matchbox_group")]
pub struct MatchboxGroup {
    /// The group's ID.
    #[schema(force_new)]
    pub name: String,
    /// The profile's name.
    pub profile: String,
    /// Labels that a request must have, such as `mac`. With none, it matches every machine.
    #[schema(optional)]
    pub selector: Labels,
    /// Values for templates and `/metadata`. Anyone on the network can read them.
    #[schema(optional)]
    pub metadata: Labels,
    /// The name.
    #[schema(derived_from(name))]
    pub id: Computed<String>,
}

/// Has a machine network-boot an installer, waits until it runs an OS with the right install ID, and from then on has
/// its network boots fall through to the disk.
#[derive(Schema)]
#[schema(resource = "matchbox_install")]
pub struct Install {
    /// The ID of the group that this keeps.
    pub name: String,
    /// The MAC address that the machine network-boots from.
    #[schema(force_new)]
    pub mac: String,
    /// The installer's profile.
    pub profile: String,
    /// The `id` of the `metal_machine`.
    #[schema(force_new)]
    pub install_id: String,
    /// Where the installer and the installed OS answer SSH.
    pub address: String,
    /// The SSH port.
    #[schema(default = 22, range = 1..=65535)]
    pub port: u16,
    /// The user to log in as.
    #[schema(default = "core")]
    pub user: String,
    /// As on `ssh_host`.
    #[schema(sensitive)]
    pub private_key: Option<Str>,
    /// As on `ssh_host`.
    pub agent: Option<bool>,
    /// As on `ssh_host`.
    #[schema(optional, sensitive, ty = "map(string)")]
    pub bastion: Value,
    /// The boot server's URL. `kprov serve` tells whether the machine has fetched anything.
    pub http_endpoint: Option<String>,
    /// A digest of the OS's config. Plans warn while it differs from the one installed.
    pub config_digest: Option<String>,
    /// How long to wait for the installed OS.
    #[schema(default = "30m")]
    pub timeout: Duration,
    /// The group's selector.
    #[schema(derived_from(mac))]
    pub selector: Computed<Labels>,
    /// The SSH key of the system that showed the install ID.
    pub host_key: Computed<String>,
    /// `config_digest` when the OS was installed.
    #[schema(derived_from(config_digest))]
    pub installed_digest: Computed<String>,
    /// The install ID.
    #[schema(derived_from(install_id))]
    pub id: Computed<String>,
}

impl Install {
    pub fn is_installed(&self) -> bool {
        self.host_key.known().is_some()
    }
}

/// Either type.
pub trait Owner: Typed {
    const NAME: Field<Self, String>;
    const PROFILE: Field<Self, String>;
    const SELECTOR: Field<Self, Labels>;
}

impl Owner for MatchboxGroup {
    const NAME: Field<Self, String> = Self::NAME;
    const PROFILE: Field<Self, String> = Self::PROFILE;
    const SELECTOR: Field<Self, Labels> = Self::SELECTOR;
}

impl Owner for Install {
    const NAME: Field<Self, String> = Self::NAME;
    const PROFILE: Field<Self, String> = Self::PROFILE;
    const SELECTOR: Field<Self, Labels> = Self::SELECTOR;
}

/// What is known of a selector, as requests are compared with it.
pub fn selector_of<R: Owner>(owner: Partial<R>) -> Result<Labels> {
    let labels = owner.value(R::SELECTOR).entries().iter();
    normalize(labels.filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.to_owned()))).collect())
}
