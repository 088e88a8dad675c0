//! `kprov prepare-lab`.

use std::os::unix::process::CommandExt as _;

use kprov_lab::Preparation;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Kubernetes version to fetch; may be repeated. By default, what the configuration here needs, or else the starter's
    #[arg(long, value_name = "VERSION")]
    kubernetes: Vec<String>,

    /// An etcd version to fetch in place of the lab's default; may be repeated
    #[arg(long, value_name = "VERSION")]
    etcd: Vec<String>,

    /// A Helm version to fetch too
    #[arg(long, value_name = "VERSION")]
    helm: Option<String>,

    /// Also build the images that control_plane = "kubeadm" runs
    #[arg(long)]
    kubeadm: bool,

    #[command(flatten)]
    variables: Variables,
}

pub fn run(Arguments { kubernetes, etcd, helm, kubeadm, variables }: Arguments) -> Result<Exit> {
    Preparation::check_machine(&this_command())?;
    let mut preparation = Preparation { kubernetes, etcd, helm, kubeadm };
    if preparation.kubernetes.is_empty() {
        add_configured(&mut preparation, &variables).inspect_err(|_| {
            terminal::complain(
                "The configuration here does not tell which versions to fetch. Mend it, or give -kubernetes VERSION.\n",
            );
        })?;
    }
    // The script takes this process's place, so that signals reach it.
    Err(preparation.command()?.exec()).context("cannot run bash")
}

fn add_configured(preparation: &mut Preparation, variables: &Variables) -> Result<()> {
    let engine = Engine::for_expressions(session::dir()?, kprov_cluster::registry(), RUNTIME.handle().clone())?;
    for arguments in engine.calls_of(Preparation::MODULE) {
        let inputs = variables.gather()?;
        let evaluate = |expr| engine.evaluate(&State::default(), &inputs, expr);
        preparation.add_cluster(|name| {
            Ok(arguments.get(name).map(|it| evaluate(&it.expr)).transpose()?.unwrap_or_default())
        })?;
    }
    Ok(())
}

/// With the program's whole path, since sudo has a PATH of its own. Arguments are left out, as `-var` may hold a secret.
fn this_command() -> String {
    let program = std::env::current_exe().map_or("kprov".into(), |path| path.display().to_string());
    let is_plain = program.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    format!("{} prepare-lab", if is_plain { program } else { format!("'{}'", program.replace('\'', r"'\''")) })
}
