//! The arguments of `host_settings`.

use kprov_contract::prelude::*;

use crate::host::arguments::{OnHost, Ordering};

/// Settings of a host's operating system. One that is removed is undone. A change takes its node's turn.
#[derive(Schema, Clone)]
#[schema(resource = "host_settings")]
pub struct HostSettings {
    #[schema(flatten)]
    pub on: OnHost,
    #[schema(flatten)]
    pub settings: Settings,
    /// More exceptions to the proxy. A change to these restarts nothing.
    #[schema(optional)]
    pub proxy_exceptions: Vec<Str>,
    /// The systemd units that restart when the trusted CAs change.
    #[schema(optional)]
    pub trust_readers: Vec<String>,
    /// The systemd units whose restart is left to their own `host_service`, if the host has one.
    #[schema(optional)]
    pub managed_units: Vec<String>,
    /// Sysctls that keep their value when they leave `sysctls`.
    #[schema(optional)]
    pub kept_sysctls: Vec<String>,
    /// A script that runs once the files, CAs and proxy are in place. What it installs is never removed.
    pub before_packages: Option<Str>,
    /// What the last refresh found to be otherwise on the host.
    pub amiss: Computed<Vec<String>>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

#[derive(Schema, Clone, Default)]
pub struct Settings {
    /// Kernel parameters, by their names with dots.
    #[schema(optional)]
    pub sysctls: BTreeMap<String, Str>,
    /// Modules to load now and at each boot.
    #[schema(optional)]
    pub kernel_modules: Vec<String>,
    /// Packages for apt or dnf, as `NAME` or `NAME=VERSION`. Of two with one name, the later counts.
    #[schema(optional)]
    pub packages: Vec<String>,
    /// Files, by their absolute paths.
    #[schema(optional, sensitive_if = has_private_file)]
    pub files: BTreeMap<String, File>,
    /// Certificates in PEM form, for the OS's store of CAs.
    #[schema(optional)]
    pub trusted_cas: Vec<Str>,
    /// For each registry, the URLs that containerd tries first.
    #[schema(optional, sensitive_if = has_mirror_login)]
    pub registry_mirrors: BTreeMap<String, Vec<Str>>,
    /// Logins for registries and mirrors, by host.
    #[schema(optional, sensitive_if = has_password)]
    pub registry_credentials: BTreeMap<String, Login>,
    /// The proxy of the package manager and of the services that it lists.
    #[schema(sensitive_if = has_proxy_login, quotable)]
    pub proxy: Option<Proxy>,
}

#[derive(Schema, Clone)]
pub struct File {
    pub content: Option<Marked<Str>>,
    pub content_base64: Option<Marked<Str>>,
    pub mode: Option<String>,
    pub owner: Option<String>,
    pub group: Option<String>,
    #[schema(optional)]
    pub restarts: Vec<String>,
}

#[derive(Schema, Clone)]
pub struct Login {
    pub username: Str,
    pub password: Str,
}

#[derive(Schema, Clone)]
pub struct Proxy {
    pub http: Option<Str>,
    pub https: Option<Str>,
    #[schema(optional)]
    pub no_proxy: Vec<Str>,
    #[schema(optional)]
    pub services: Vec<String>,
}

// Each of these hides a whole argument, unless its secrets are marked one by one already.

fn is_bare(value: &Value) -> bool {
    !value.is_null() && !value.marks().sensitive
}

fn is_bare_login(url: &Value) -> bool {
    is_bare(url) && url.as_str().is_some_and(|url| url.contains('@'))
}

fn has_private_file(settings: Partial<Settings>) -> bool {
    settings.items(Settings::FILES).into_iter().any(|file| {
        let mode = file.text(File::MODE).and_then(|mode| u32::from_str_radix(mode, 8).ok());
        mode.is_some_and(|mode| mode & 0o004 == 0)
            && (is_bare(file.value(File::CONTENT)) || is_bare(file.value(File::CONTENT_BASE64)))
    })
}

fn has_mirror_login(settings: Partial<Settings>) -> bool {
    settings.value(Settings::REGISTRY_MIRRORS).children().flat_map(Value::children).any(is_bare_login)
}

fn has_password(settings: Partial<Settings>) -> bool {
    settings.items(Settings::REGISTRY_CREDENTIALS).into_iter().any(|login| is_bare(login.value(Login::PASSWORD)))
}

fn has_proxy_login(settings: Partial<Settings>) -> bool {
    settings.value(Settings::PROXY).children().any(is_bare_login)
}
