//! `kprov drift`.

use super::prelude::*;

pub fn run(run: &Run) -> Result<Exit> {
    let options = Options { mode: Mode::RefreshOnly, keep_outputs: true, ..run.options()? };
    let job = Job::start(run, "drift")?;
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
        View::Json => render::stream::drift(&plan, drifted, unchecked, &summary),
        View::Human => {
            terminal::print(&render::drift::text(&plan.drift));
            say!("\n{}", style(summary).bold());
        }
    }
    Ok(match (drifted, unchecked) {
        (0, 0) => Exit::SUCCESS,
        (0, _) => Exit::FAILURE,
        _ => Exit::CHANGES,
    })
}
