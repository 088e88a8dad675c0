//! `kprov drift`.

use super::prelude::*;
use crate::render::stream;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub run: Run,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let options = Options { mode: Mode::RefreshOnly, keep_outputs: true, ..arguments.run.options()? };
    let job = Job::start(&arguments.run, "drift")?;
    let (engine, store) = (job.engine()?, job.open_to_read()?);
    let (objects, plan) = (store.state().objects.len(), job.plan(|| engine.plan(store.state(), &options))?);
    store.close()?;

    let drifted = plan.drift.iter().filter(|drift| drift.is_confirmed()).count();
    let unchecked = plan.drift.len() - drifted;
    let summary = match (drifted, unchecked) {
        (0, 0) => format!("No drift. Checked {}.", render::count(objects, "object")),
        (_, 0) => format!("Drift: {drifted} of {objects} changed. `kprov plan` shows the repair."),
        _ => format!("Drift: {drifted} of {objects} changed, and {unchecked} could not be checked."),
    };
    match job.view {
        View::Json => stream::drift(&plan, drifted, unchecked, &summary),
        View::Human => {
            terminal::print(&render::drift::text(&plan.drift));
            say!("\n{}", style(summary).bold());
        }
    }
    Ok(match (drifted, unchecked) {
        (0, 0) => Exit::Success,
        (0, _) => Exit::Failure,
        _ => Exit::Changes,
    })
}
