//! `kprov providers`.

use kprov_contract::plugin::platform;
use kprov_install::{Installer, LockFile, Settings};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add the plugins' hashes for other platforms to the lock file
    Lock(Platforms),
    /// Save the plugins' archives in a folder, as a filesystem or network mirror
    Mirror {
        dir: PathBuf,
        #[command(flatten)]
        platforms: Platforms,
    },
}

#[derive(clap::Args)]
struct Platforms {
    /// Such as linux_amd64 or darwin_arm64; by default, this machine's
    #[arg(long, value_name = "OS_ARCH", value_parser = platform_name)]
    platform: Vec<String>,
}

fn platform_name(text: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    let is_valid = text.split_once('_').is_some_and(|(system, processor)| is_word(system) && is_word(processor));
    is_valid.then(|| text.into()).ok_or("write a platform such as linux_amd64")
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let needs = session::quiet_engine()?.plugin_needs(&session::state_if_readable())?;
    let (platforms, mirror) = match &arguments.command {
        None => return list(&needs),
        Some(Command::Lock(platforms)) => (&platforms.platform, None),
        Some(Command::Mirror { dir, platforms }) => (&platforms.platform, Some(dir.as_path())),
    };
    let platforms = if platforms.is_empty() { vec![platform()] } else { platforms.clone() };
    Installer::new(&Settings::load()?, terminal::tell)?.lock_for(&needs, &platforms, mirror)?;
    Ok(Exit::SUCCESS)
}

fn list(needs: &[kprov_planner::PluginNeed]) -> Result<Exit> {
    let lock = LockFile::read(Path::new("."))?;
    for need in needs {
        let (source, constraints) = (&need.requirement.source, &need.requirement.constraints);
        let version = lock.entries.get(source).map_or("(not locked)".into(), |locked| locked.version.to_string());
        let asked = if constraints.is_empty() { String::new() } else { format!(" ({constraints})") };
        say!("{source} {version}{asked}, for {}", one_line(&need.reason));
    }
    if needs.is_empty() {
        say!("This configuration needs no plugin: all that it uses is built in.");
    }
    Ok(Exit::SUCCESS)
}
