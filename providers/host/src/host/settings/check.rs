//! `host_settings_check`: settings are judged once, where they were written, however many hosts get them.

use kprov_contract::prelude::*;

use super::arguments::{File, Settings};
use super::rendering::sysctl_value;
use super::validation::{Verdict, is_within, require, validate};
use crate::host::provider::HostProvider;

/// Fails the plan if settings for `host_settings` are malformed, or reach for what something else manages.
#[derive(Schema)]
#[schema(data = "host_settings_check")]
pub struct SettingsCheck {
    /// Where the settings are written, such as `nodes.w1.node_config`. In a built-in module, a refusal points at the
    /// input that this starts with.
    place: String,
    #[schema(flatten)]
    settings: Settings,
    /// For each file or folder that is taken, what to do instead. A final `*` stands for any ending. The longest match
    /// counts, and an empty text frees its path.
    #[schema(optional)]
    reserved_paths: BTreeMap<String, String>,
    /// Whom kprov logs in as. No file may replace their `authorized_keys`.
    #[schema(optional)]
    login_users: Vec<String>,
    /// For each package that would do harm, why. `*` stands for all.
    #[schema(optional)]
    reserved_packages: BTreeMap<String, String>,
    /// For each sysctl that something else sets, the one value that it may have.
    #[schema(optional)]
    required_sysctls: BTreeMap<String, String>,
    /// For each sysctl that may not be set, what to do instead.
    #[schema(optional)]
    reserved_sysctls: BTreeMap<String, String>,
    /// The systemd units whose command no drop-in may replace.
    #[schema(optional)]
    reserved_units: Vec<String>,
}

impl DataSource<SettingsCheck> for HostProvider {
    const READS_ONLY_STATE: bool = true;

    async fn read(&self, ctx: &Context, config: SettingsCheck) -> Result<SettingsCheck> {
        self.check_early(ctx, Partial::<SettingsCheck>::of(&config.to_value())).map(|()| config)
    }

    fn check_early(&self, ctx: &Context, config: Partial<SettingsCheck>) -> Result<()> {
        let verdict = validate(config.part()).and_then(|()| paths(config)).and_then(|()| names(config));
        let Err(mut error) = verdict else { return Ok(()) };
        let place = config.text(SettingsCheck::PLACE).unwrap_or_default();
        error.message = format!("{place}.{}", error.message);
        Err(ctx.at_input(place.split('.').next().unwrap_or(place), error).into())
    }
}

fn paths(config: Partial<SettingsCheck>) -> Verdict {
    let mut reserved = config.known(SettingsCheck::RESERVED_PATHS).unwrap_or_default();
    for user in config.texts(SettingsCheck::LOGIN_USERS) {
        let homes = if user == "root" { "" } else { "/home" };
        let remedy = "kprov logs in with a key from it, and could lose every node at once; give people another \
                      account, or a second AuthorizedKeysFile";
        reserved.insert(format!("{homes}/{user}/.ssh/authorized_keys"), remedy.into());
    }
    for (path, file) in config.value(Settings::FILES).entries() {
        let covers = |own: &str| own.strip_suffix('*').map_or(is_within(path, own), |start| path.starts_with(start));
        let nearest = reserved.iter().filter(|(own, _)| covers(own)).max_by_key(|(own, _)| own.len());
        if let Some((own, remedy)) = nearest.filter(|(_, remedy)| !remedy.is_empty()) {
            let why = if **own == **path || own.ends_with('*') { "is reserved".into() } else { format!("is in {own}") };
            return require(false, || format!("files[{path:?}] {why}"), remedy);
        }
        let is_folder = reserved.keys().any(|own| **own != **path && is_within(own, path));
        require(!is_folder, || format!("files[{path:?}] is a folder"), "give the path of a file in it")?;

        let text = Partial::<File>::of(file).text(File::CONTENT).unwrap_or_default();
        let is_command = |line: &str| line.split_once('=').is_some_and(|(key, _)| key.trim() == "ExecStart");
        for unit in config.texts(SettingsCheck::RESERVED_UNITS) {
            let replaces = path.contains(&format!("/systemd/system/{unit}.d/")) && text.lines().any(is_command);
            let problem = || format!("files[{path:?}] would replace the command that kprov gives {unit}");
            require(!replaces, problem, "use extra_flags or containerd_settings")?;
        }
    }
    Ok(())
}

fn names(config: Partial<SettingsCheck>) -> Verdict {
    let reserved = config.value(SettingsCheck::RESERVED_PACKAGES);
    for package in config.texts(Settings::PACKAGES) {
        let name = package.split('=').next().unwrap_or(package);
        if let Some(why) = reserved.get(name).or(reserved.get("*")).and_then(Value::as_str) {
            return require(false, || format!("packages has {name}, but {why}"), "leave it out");
        }
    }
    for (key, value) in config.value(Settings::SYSCTLS).entries() {
        if let Some(remedy) = config.value(SettingsCheck::RESERVED_SYSCTLS).get(key).and_then(Value::as_str) {
            return require(false, || format!("sysctls[{key:?}] cannot be set here"), remedy);
        }
        if let Some(needed) = config.value(SettingsCheck::REQUIRED_SYSCTLS).get(key).and_then(Value::as_str) {
            let agrees = value.as_str().is_none_or(|text| sysctl_value(text) == needed);
            let problem = || format!("sysctls[{key:?}] must be {needed}, which Kubernetes needs and sets itself");
            require(agrees, problem, "leave it out")?;
        }
    }
    Ok(())
}
