//! The files that settings become on a host.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kprov_contract::prelude::*;
use kprov_kit::digest;
use kprov_kit::tls::x509;
use kprov_ssh::unit_name;
use reqwest::Url;

use super::arguments::{HostSettings, Settings};
use crate::host::file::{Mode, inline_content};

pub const PROXY_FILE: &str = "/etc/kubernetes/proxy.env";
/// It sorts after `99-sysctl.conf`, which is Debian's name for `/etc/sysctl.conf`.
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/99-zz-kprov.conf";
pub const MODULES_FILE: &str = "/etc/modules-load.d/kprov.conf";

pub struct Rendered {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: Mode,
    pub owner: Option<String>,
    pub group: Option<String>,
}

impl Rendered {
    fn new(path: impl Into<String>, text: &str, is_secret: bool) -> Rendered {
        let content = format!("# Written by kprov.\n{text}").into();
        Rendered { path: path.into(), content, mode: default_mode(is_secret), owner: None, group: None }
    }
}

/// The first of each, in their order.
fn distinct<T: Ord + Clone>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    items.filter(move |item| seen.insert(item.clone()))
}

fn default_mode(is_secret: bool) -> Mode {
    Mode(if is_secret { 0o600 } else { 0o644 })
}

pub fn own_files(settings: &Settings) -> Result<Vec<Rendered>> {
    let files = settings.files.iter().map(|(path, file)| {
        let [text, encoded] = [&file.content, &file.content_base64].map(|it| it.as_ref().map(|it| &*it.value));
        let is_secret = file.content.iter().chain(&file.content_base64).any(|content| content.sensitive);
        Ok(Rendered {
            path: path.clone(),
            content: inline_content(text, encoded)?.unwrap_or_default(),
            mode: file.mode.as_deref().map(Mode::parse).transpose()?.unwrap_or(default_mode(is_secret)),
            owner: file.owner.clone(),
            group: file.group.clone(),
        })
    });
    files.collect()
}

/// Of two with one name, the later counts.
pub fn packages(settings: &Settings) -> impl Iterator<Item = &String> {
    let latest: HashMap<_, _> = settings.packages.iter().map(|spec| (spec.split('=').next(), spec)).collect();
    settings.packages.iter().filter(move |spec| latest[&spec.split('=').next()] == *spec)
}

/// What keeps updates off the packages that have a version, for each package manager. `kprov patch` reads dnf's.
pub fn pin_files(settings: &Settings) -> Vec<(&'static str, Rendered)> {
    let pinned = packages(settings).filter_map(|spec| spec.split_once('=')).collect_vec();
    // From 1000 on, apt would also downgrade.
    let apt =
        pinned.iter().map(|(name, version)| format!("Package: {name}\nPin: version {version}\nPin-Priority: 999\n"));
    let dnf = pinned.iter().map(|(name, _)| format!("{name}\n"));
    let files = [
        ("apt", Rendered::new("/etc/apt/preferences.d/kprov", &apt.collect_vec().join("\n"), false)),
        ("dnf", Rendered::new("/var/lib/kprov/pinned-packages", &dnf.collect::<String>(), false)),
    ];
    files.into_iter().filter(|_| !pinned.is_empty()).collect()
}

/// The module without which the kernel lacks a sysctl.
pub fn module_of(key: &str) -> Option<&'static str> {
    let modules = [
        ("net.bridge.", "br_netfilter"),
        ("net.netfilter.nf_conntrack", "nf_conntrack"),
        ("net.nf_conntrack", "nf_conntrack"),
        ("net.ipv4.vs.", "ip_vs"),
    ];
    modules.into_iter().find(|(start, _)| key.starts_with(start)).map(|(_, module)| module)
}

/// As the kernel prints it.
pub fn sysctl_value(text: &str) -> String {
    text.split_whitespace().join(" ")
}

pub fn modules(settings: &Settings) -> impl Iterator<Item = String> {
    distinct(settings.kernel_modules.iter().map(|name| name.replace('-', "_")))
}

/// What sets the kernel up again at boot.
pub fn kernel_files(settings: &Settings) -> Vec<Rendered> {
    let implied = settings.sysctls.keys().filter_map(|key| module_of(key)).map(String::from);
    let modules = distinct(modules(settings).chain(implied)).map(|name| name + "\n").join("");
    let sysctls = settings.sysctls.iter().map(|(key, value)| format!("{key} = {}\n", sysctl_value(value))).join("");
    let files = [(MODULES_FILE, modules), (SYSCTL_FILE, sysctls)].into_iter().filter(|(_, text)| !text.is_empty());
    files.map(|(path, text)| Rendered::new(path, &text, false)).collect()
}

pub fn proxy_drop_in(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}.d/kprov-proxy.conf")
}

/// Anyone may read a unit's `Environment`, so the URLs are in a file that only root reads. `sh` can read it too.
pub fn proxy_files(all: &HostSettings) -> Vec<Rendered> {
    let Some(proxy) = &all.settings.proxy else { return Vec::new() };
    let exceptions = Str::from(distinct(proxy.no_proxy.iter().chain(&all.proxy_exceptions)).join(","));
    let variables = [("http", proxy.http.as_ref()), ("https", proxy.https.as_ref()), ("no", Some(&exceptions))];
    let lines = variables.into_iter().filter_map(|(name, value)| {
        let value = value?.trim();
        Some(format!("{}_PROXY='{value}'\n{name}_proxy='{value}'\n", name.to_uppercase()))
    });
    let drop_in = format!("[Service]\nEnvironmentFile={PROXY_FILE}\n");
    let units = distinct(proxy.services.iter().map(|name| unit_name(name)));
    let drop_ins = units.map(|unit| Rendered::new(proxy_drop_in(&unit), &drop_in, false));
    [Rendered::new(PROXY_FILE, &lines.collect::<String>(), true)].into_iter().chain(drop_ins).collect()
}

pub fn hosts_file(registry: &str) -> String {
    format!("/etc/containerd/certs.d/{registry}/hosts.toml")
}

/// A URL's host, with the port if it is written.
fn authority(url: &str) -> String {
    url.split('/').nth(2).unwrap_or_default().to_ascii_lowercase()
}

/// containerd reads these at each pull.
///
/// Its own configuration has the logins too, for registries that hand out tokens. But containerd 2 uses none of those
/// for the pause image, which only a header reaches.
pub fn registry_files(settings: &Settings) -> Result<Vec<Rendered>> {
    let header = |host: &str, table: &str| {
        let Some(login) = settings.registry_credentials.get(host) else { return String::new() };
        let token = STANDARD.encode(format!("{}:{}", login.username, login.password));
        format!("\n[{table}]\nAuthorization = \"Basic {token}\"\n")
    };
    let registries = distinct(settings.registry_mirrors.keys().chain(settings.registry_credentials.keys()));
    let files = registries.map(|registry| {
        // The top of the file is about the registry itself. containerd 1 refuses one without the table `host`.
        let mut text = header(registry, "header") + "\n[host]\n";
        let mirrors = settings.registry_mirrors.get(registry).into_iter().flatten();
        for mirror in distinct(mirrors.map(|url| url.trim().trim_end_matches('/'))) {
            let table = format!("host.{}", serde_json::to_string(mirror)?);
            text += &format!("\n[{table}]\ncapabilities = [\"pull\", \"resolve\"]\n");
            // containerd would add /v2 at the end, even to a path that has it further up.
            if Url::parse(mirror)?.path().contains("/v2/") {
                text += "override_path = true\n";
            }
            text += &header(&authority(mirror), &format!("{table}.header"));
        }
        Ok(Rendered::new(hosts_file(registry), &text, text.contains("\nAuthorization")))
    });
    files.collect()
}

/// Each certificate as every program reads it, under a name of its own.
pub fn anchors<'a>(texts: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, String>> {
    let certificates: Vec<_> = texts.map(x509::certificates).flatten_ok().try_collect()?;
    let named = |pem: String| (digest::of_bytes(pem.as_bytes())[..16].to_owned(), pem);
    certificates.iter().map(|certificate| x509::to_pem([certificate]).map(named)).collect()
}
