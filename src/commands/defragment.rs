//! `kprov defragment`.

use kprov_cluster::operations::defragment;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Every member, even one that has little free space to give back
    #[arg(long)]
    force: bool,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,

    /// Change nothing, and save the plan, for `kprov apply FILE`
    #[arg(long, value_name = "FILE", conflicts_with = "auto_approve")]
    out: Option<PathBuf>,

    #[command(flatten)]
    pub run: Run,
}

pub fn run(Arguments { force, auto_approve, out, run }: &Arguments) -> Result<Exit> {
    let options = Options { applied_next: out.is_none(), ..run.options()? };
    out.iter().try_for_each(|path| Job::check_out(run, path))?;
    let job = Job::start(run, "defragment")?;
    let engine = job.engine()?;
    let store = if out.is_some() { job.open_to_read()? } else { job.open(Condition::Whole)? };
    let options = defragment::request(store.state(), *force, options)?;
    let plan = job.plan(|| engine.plan(store.state(), &options))?;
    if out.is_some() {
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    job.show(&plan);
    job.view.purpose(&plan);
    job.approve(&plan, *auto_approve || !plan.matters())?;
    Ok(job.apply(&engine, &plan, store, false).0)
}
