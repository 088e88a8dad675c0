//! `kprov rotate`.

use kprov_cluster::operations::rotate;
use kprov_contract::request::{Rotated, Rotation};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to rotate
    #[arg(value_enum, default_value_t = Subject::Certificates)]
    subject: Subject,

    /// Which CAs: kubernetes, etcd or front-proxy; by default, all
    #[arg(value_name = "CA")]
    names: Vec<String>,

    /// Only the cluster in this module, such as module.cluster
    #[arg(long, value_name = "ADDRESS")]
    module: Option<String>,

    /// Go on through every remaining stage, not just the next
    #[arg(long)]
    all_stages: bool,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,

    /// Change nothing, and save the plan of the next stage, for `kprov apply FILE`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["all_stages", "auto_approve"])]
    out: Option<PathBuf>,

    #[command(flatten)]
    pub run: Run,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// Every certificate that a CA has signed, and its key
    Certificates,
    /// Certificate authorities, in three stages
    Ca,
    /// The key that signs service-account tokens, in three stages
    ServiceAccountKey,
}

pub fn run(Arguments { subject, names, module, all_stages, auto_approve, out, run }: &Arguments) -> Result<Exit> {
    let subject = match subject {
        Subject::Certificates => Rotated::Certificates,
        Subject::Ca => Rotated::Ca,
        Subject::ServiceAccountKey => Rotated::ServiceAccountKey,
    };
    ensure!(subject == Rotated::Ca || names.is_empty(), "only `kprov rotate ca` takes names");
    let rotation = Rotation { subject, names: names.clone(), module: module.clone() };
    let options = Options { applied_next: out.is_none(), ..run.options()? };
    out.iter().try_for_each(|path| Job::check_out(run, path))?;
    let job = Job::start(run, "rotate")?;
    // Each stage reads the configuration again, since the one before may have written a file that it reads.
    let stage = |store: &Store, caught_up| {
        let engine = job.engine()?;
        anyhow::Ok((job.plan(|| rotate::plan(&engine, store.state(), &rotation, &options, caught_up))?, engine))
    };
    if out.is_some() {
        let store = job.open_to_read()?;
        let (plan, engine) = stage(&store, false)?;
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    let (mut store, mut caught_up) = (job.open(Condition::Whole)?, false);
    loop {
        let shown = stage(&store, caught_up).inspect(|(plan, _)| job.show(plan));
        let (plan, engine) = match shown.and_then(|it| job.approve(&it.0, *auto_approve).map(|()| it)) {
            Ok(approved) => approved,
            Err(error) => {
                // The stages so far are still in the journal.
                store.close().unwrap_or_else(|error| job.view.failure(error));
                return Err(error);
            }
        };
        match job.apply(&engine, &plan, store, *all_stages) {
            (_, Some(locked)) => (store, caught_up) = (locked, true),
            (exit, None) => {
                job.view.sequel(&plan, exit == Exit::SUCCESS, false);
                return Ok(exit);
            }
        }
    }
}
