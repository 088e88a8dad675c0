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
    /// The key that encrypts Secrets in etcd, in three stages
    EncryptionKey,
    /// The administrators' group, which shuts out every administrator's kubeconfig so far
    Admin,
}

pub fn run(Arguments { subject, names, module, all_stages, auto_approve, out, run }: &Arguments) -> Result<Exit> {
    let subject = match subject {
        Subject::Certificates => Rotated::Certificates,
        Subject::Ca => Rotated::Ca,
        Subject::ServiceAccountKey => Rotated::ServiceAccountKey,
        Subject::EncryptionKey => Rotated::EncryptionKey,
        Subject::Admin => Rotated::Admin,
    };
    ensure!(subject == Rotated::Ca || names.is_empty(), "only `kprov rotate ca` takes names");
    let rotation = Rotation { subject, names: names.clone(), module: module.clone() };
    let options = Options { applied_next: out.is_none(), ..run.options()? };
    out.iter().try_for_each(|path| Job::check_out(run, path))?;
    let job = Job::start(run, "rotate")?;
    let stages = Stages { job: &job, rotation: &rotation, options: &options, approved: *auto_approve };
    if out.is_some() {
        let store = job.open_to_read()?;
        let (plan, engine) = stages.plan(&store, false)?;
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    stages.apply(job.open(Condition::Whole)?, false, *all_stages || !rotate::pauses(&rotation))
}

/// Follows a restore that has brought retired keys back with the stage that takes them away again.
pub fn after_restore(job: &Job, restore: &Plan, store: Store, run: &Run, approved: bool) -> Result<Exit> {
    let (options, mut store) = (&Options { applied_next: true, ..run.options()? }, Some(store));
    for rotation in &rotate::after_restore(restore) {
        let store = store.take().map_or_else(|| job.open(Condition::Whole), Ok)?;
        let exit = Stages { job, rotation, options, approved }.apply(store, true, false);
        let exit =
            exit.context("the restore is done, but `kprov rotate encryption-key` has yet to take the old keys away")?;
        if exit != Exit::SUCCESS {
            return Ok(exit);
        }
    }
    Ok(Exit::SUCCESS)
}

struct Stages<'a> {
    job: &'a Job<'a>,
    rotation: &'a Rotation,
    options: &'a Options,
    approved: bool,
}

impl Stages<'_> {
    /// Each stage reads the configuration again, since the one before may have written a file that it reads.
    fn plan(&self, store: &Store, caught_up: bool) -> Result<(Plan, Engine)> {
        let engine = self.job.engine()?;
        Ok((self.job.plan(|| rotate::plan(&engine, store.state(), self.rotation, self.options, caught_up))?, engine))
    }

    /// Shows and applies the next stage, or all that remain.
    fn apply(&self, mut store: Store, mut caught_up: bool, all_stages: bool) -> Result<Exit> {
        let job = self.job;
        loop {
            let shown = self.plan(&store, caught_up).inspect(|(plan, _)| job.show(plan));
            let (plan, engine) = match shown.and_then(|it| job.approve(&it.0, self.approved).map(|()| it)) {
                Ok(approved) => approved,
                Err(error) => {
                    // The stages so far are still in the journal.
                    store.close().unwrap_or_else(|error| job.view.failure(error));
                    return Err(error);
                }
            };
            match job.apply(&engine, &plan, store, all_stages) {
                (_, Some(locked)) => (store, caught_up) = (locked, true),
                (exit, None) => {
                    job.view.sequel(&plan, exit == Exit::SUCCESS, false);
                    return Ok(exit);
                }
            }
        }
    }
}
