//! `kprov plan`.

use kprov_cluster::operations::surge;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub planning: Planning,

    /// Save the plan, for `kprov apply FILE`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
}

pub fn run(Arguments { planning, out, detailed_exitcode }: &Arguments) -> Result<Exit> {
    let options = planning.options()?;
    out.iter().try_for_each(|path| Job::check_out(&planning.run, path))?;
    let job = Job::start(&planning.run, "plan")?;
    let (engine, store) = (job.engine()?, job.open_to_read()?);
    // The process is about to end, which frees a large plan sooner.
    let plan = std::mem::ManuallyDrop::new(job.plan(|| surge::plan(&engine, store.state(), &options))?);
    job.propose(&engine, &plan, store, out.as_deref())?;
    Ok(if *detailed_exitcode && plan.matters() { Exit::CHANGES } else { Exit::SUCCESS })
}
