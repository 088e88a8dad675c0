//! `kprov import`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The resource instance, which must be in the configuration
    address: Address,

    /// What the provider calls the existing object
    id: String,

    #[command(flatten)]
    pub run: Run,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let imports = vec![(arguments.address.clone(), arguments.id.clone())];
    Job::start(&arguments.run, "import")?.plan_and_apply(Options { imports, ..arguments.run.options()? }, true)
}
