//! `kprov apply`, `kprov destroy` and `kprov import`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// A saved plan, to be applied without approval
    #[arg(conflicts_with_all = ["destroy", "refresh", "refresh_only", "replace", "target"])]
    file: Option<PathBuf>,

    #[command(flatten)]
    pub planning: Planning,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,
}

pub fn destroy(mut arguments: Arguments) -> Result<Exit> {
    ensure!(arguments.file.is_none(), "destroy takes no saved plan; make one with `plan -destroy -out`, and apply it");
    arguments.planning.destroy = true;
    run(arguments)
}

pub fn run(Arguments { file, planning, auto_approve }: Arguments) -> Result<Exit> {
    let job = Job::start(&planning.run, if planning.destroy { "destroy" } else { "apply" })?;
    match file {
        Some(file) => job.apply_saved(&file),
        None => job.plan_and_apply(planning.options()?, auto_approve),
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// The resource instance, which must be in the configuration
    address: Address,

    /// What the provider calls the existing object
    id: String,

    #[command(flatten)]
    pub run: Run,
}

pub fn import(arguments: &Import) -> Result<Exit> {
    let imports = vec![(arguments.address.clone(), arguments.id.clone())];
    Job::start(&arguments.run, "import")?.plan_and_apply(Options { imports, ..arguments.run.options()? }, true)
}
