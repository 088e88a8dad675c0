//! `kprov version`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let version = render::json::VERSION;
    let platform = format!("{}_{}", std::env::consts::OS, std::env::consts::ARCH);
    let providers: Vec<_> = kprov_cluster::registry().providers.into_keys().collect();
    if arguments.json {
        say!("{:#}", json!({ "kprov_version": version, "platform": platform, "providers": providers }));
    } else {
        say!("kprov v{version}\non {platform}\nproviders: {}", providers.join(", "));
    }
    Ok(Exit::SUCCESS)
}
