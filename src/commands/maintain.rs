//! `kprov reboot` and `kprov patch`.

use kprov_cluster::operations::maintain::{self, Order};
use kprov_contract::request::Chore;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Which nodes, by name or FQDN; by default, all
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,

    /// Only the cluster in this module, such as module.cluster
    #[arg(long, value_name = "ADDRESS")]
    module: Option<String>,

    /// End a reboot or patch that was cut short, and leave its remaining nodes as they are
    #[arg(long, conflicts_with_all = ["nodes", "module"])]
    abandon: bool,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,

    /// Change nothing, and save the plan, for `kprov apply FILE`
    #[arg(long, value_name = "FILE", conflicts_with = "auto_approve")]
    out: Option<PathBuf>,

    #[command(flatten)]
    pub run: Run,
}

pub fn run(chore: Chore, Arguments { nodes, module, abandon, auto_approve, out, run }: Arguments) -> Result<Exit> {
    let order = Order { chore, nodes, module, abandon };
    let options = Options { applied_next: out.is_none(), ..run.options()? };
    out.iter().try_for_each(|path| Job::check_out(&run, path))?;
    let job = Job::start(&run, maintain::verb(chore))?;
    let engine = job.engine()?;
    let store = if out.is_some() { job.open_to_read()? } else { job.open(Condition::Whole)? };
    let plan = job.plan(|| maintain::plan(&engine, store.state(), &order, &options))?;
    if out.is_some() {
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    job.view.saved_plan(&plan, run.full);
    job.approve(&plan, auto_approve || !plan.matters())?;
    Ok(job.apply(&engine, &plan, store, false).0)
}
