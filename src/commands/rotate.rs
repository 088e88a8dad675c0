//! `kprov rotate`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kprov_contract::request::{self, Request, Rotate, Rotated};
use kprov_core::tls::rotation;
use kprov_planner::{CancellationToken, Options};
use kprov_state::Store;

use super::Exit;
use super::apply::approve;
use super::plan::Run;
use crate::locking::Asker;
use crate::progress::Progress;
use crate::view::{View, diagnostics_of, succeeded};
use crate::{render, session};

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

    #[command(flatten)]
    pub run: Run,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Subject {
    /// Every certificate that a CA has signed, and its key
    Certificates,
    /// Certificate authorities, in three stages
    Ca,
    /// The key that signs service-account tokens, in three stages
    ServiceAccountKey,
}

struct Rotation<'a> {
    arguments: &'a Arguments,
    options: Options,
    progress: Progress,
    stop: CancellationToken,
    store: Store,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    ensure!(arguments.subject == Subject::Ca || arguments.names.is_empty(), "only `kprov rotate ca` takes names");
    let view = arguments.run.view();
    let (options, stop) = (arguments.run.options()?, crate::signals::stop_on_signal()?);
    let store = arguments.run.locking.open(&Asker { operation: "rotate", view, stop: &stop })?;
    store.check_keys()?;
    let mut rotation = Rotation { arguments, options, progress: Progress::start(view), stop, store };
    let done = if arguments.subject == Subject::Certificates { rotation.leaves() } else { rotation.stages() };
    if let Err(error) = rotation.store.close() {
        view.diagnostics(&diagnostics_of(error));
        return done.map(|_| Exit::Failure);
    }
    Ok(if done? { Exit::Success } else { Exit::Failure })
}

/// Each method that applies a plan returns whether it succeeded.
impl Rotation<'_> {
    fn leaves(&mut self) -> Result<bool> {
        let replace = rotation::leaves(self.store.state(), self.arguments.module.as_deref());
        ensure!(!replace.is_empty(), "state holds no certificates to rotate; run `kprov apply` first");
        let options = Options { replace, ..self.options.clone() };
        Ok(self.apply(&BTreeSet::new(), &options, false)?.unwrap_or(true))
    }

    fn stages(&mut self) -> Result<bool> {
        let options = self.options.clone();
        let mut signers = self.signers()?;
        let mut succeeded = if signers.iter().any(|signer| signer.rotating) {
            // A stage is safe only once the one before it has reached every node.
            signers.retain(|signer| signer.rotating);
            match self.apply(&BTreeSet::new(), &options, true)? {
                Some(succeeded) => succeeded,
                None => self.advance(&signers, &options)?,
            }
        } else {
            let options = Options { replace: self.keys_to_replace(&signers)?, ..options.clone() };
            self.advance(&signers, &options)?
        };
        loop {
            let rotating: Vec<_> = self.signers()?.into_iter().filter(|signer| signer.rotating).collect();
            match (succeeded, rotating.is_empty()) {
                (false, _) => self.tell("Run `kprov apply` to finish this stage before going on."),
                (true, true) => self.tell("The rotation is complete."),
                (true, false) if self.arguments.all_stages => {
                    succeeded = self.advance(&rotating, &options)?;
                    continue;
                }
                (true, false) if self.arguments.subject == Subject::Ca => self.tell(
                    "Hand out the new kubeconfig, and restart pods that read the cluster's CA only when they start.\n\
                     Then run this command again for the next stage.",
                ),
                (true, false) => self.tell("Run this command again for the next stage."),
            }
            return Ok(succeeded);
        }
    }

    fn signers(&self) -> Result<Vec<rotation::Signer>> {
        let Arguments { subject, module, names, .. } = self.arguments;
        rotation::signers(self.store.state(), module.as_deref(), *subject == Subject::Ca, names)
    }

    /// The generated keys of the signers that the configuration doesn't already change.
    fn keys_to_replace(&self, signers: &[rotation::Signer]) -> Result<Vec<kprov_state::Address>> {
        let engine = session::engine(kprov_planner::Events::ignored(), &self.stop)?;
        let plan = engine.plan(
            self.store.state(),
            &Options { skip_refresh: true, request: self.request(ids(signers)), ..self.options.clone() },
        )?;
        let (changing, unchanged): (Vec<_>, Vec<_>) = signers.iter().partition(|signer| signer.changes_in(&plan));
        if !changing.is_empty() && self.arguments.names.is_empty() {
            return Ok(Vec::new());
        }
        let mut keys = Vec::new();
        for signer in unchanged {
            match &signer.key {
                Some(key) => keys.push(key.clone()),
                None => bail!(
                    "`{}` is your own, so kprov cannot make its successor; put the new one in the configuration, \
                     or name only the others",
                    signer.name
                ),
            }
        }
        Ok(keys)
    }

    fn advance(&mut self, signers: &[rotation::Signer], options: &Options) -> Result<bool> {
        Ok(self.apply(&ids(signers), options, false)?.unwrap_or(true))
    }

    /// Plans and applies. With `skip_empty`, a plan without changes gives `None` and is not shown.
    fn apply(&mut self, advancing: &BTreeSet<String>, options: &Options, skip_empty: bool) -> Result<Option<bool>> {
        let view = self.arguments.run.view();
        let engine = session::engine(self.progress.events(), &self.stop)?;
        let options = &Options { request: self.request(advancing.clone()), ..options.clone() };
        let plan = self.progress.during(|| engine.plan(self.store.state(), options))?;
        ensure!(!self.stop.is_cancelled(), "the plan was interrupted");
        if skip_empty && !render::plan::has_changes(&plan) {
            return Ok(None);
        }
        view.plan(&plan);
        if !self.arguments.auto_approve {
            approve(&self.arguments.run, &plan, &self.stop)?;
        }
        let outcome = self.progress.during(|| engine.apply(&plan, &mut self.store));
        view.outcome(&plan, &outcome);
        Ok(Some(succeeded(&outcome)))
    }

    fn request(&self, signers: BTreeSet<String>) -> Request {
        let Arguments { subject, module, names, .. } = self.arguments;
        let subject = match subject {
            Subject::Certificates => Rotated::Certificates,
            Subject::Ca => Rotated::Ca,
            Subject::ServiceAccountKey => Rotated::ServiceAccountKey,
        };
        let rotation = request::Rotation { subject, names: names.clone(), module: module.clone() };
        Request::Rotate(Rotate { rotation, signers })
    }

    fn tell(&self, text: &str) {
        if self.arguments.run.view() == View::Human {
            say!("\n{text}");
        }
    }
}

fn ids(signers: &[rotation::Signer]) -> BTreeSet<String> {
    signers.iter().map(|signer| signer.id.clone()).collect()
}
