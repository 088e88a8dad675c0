//! `kprov drift`.

use kprov_cluster::diagnosis::Reboots;

use super::prelude::*;

pub fn run(run: &Run) -> Result<Exit> {
    let options = Options { mode: Mode::RefreshOnly, keep_outputs: true, ..run.options()? };
    let job = Job::start(run, "drift")?;
    let (engine, store) = (job.engine()?, job.open_to_read()?);
    let (objects, plan) = (store.state().objects.len(), job.plan(|| engine.plan(store.state(), &options))?);
    let reboots = Reboots::after(&engine, store.state(), &plan);
    store.close()?;

    let drifted = plan.drift.iter().filter(|drift| drift.is_confirmed()).count();
    let unchecked = plan.drift.len() - drifted;
    let summary = match (drifted, unchecked) {
        (0, 0) if !reboots.is_empty() => "Nothing has changed, but reboots are outstanding.".into(),
        (0, 0) => format!("No drift. Checked {}.", render::count(objects, "object")),
        (_, 0) => format!("Drift: {drifted} of {objects} changed. `kprov plan` shows the repair."),
        _ => format!("Drift: {drifted} of {objects} changed, and {unchecked} could not be checked."),
    };
    match job.view {
        View::Json => {
            render::stream::reboots(&reboots);
            render::stream::drift(&plan, drifted, unchecked, &summary);
        }
        View::Human => {
            terminal::print(&render::drift::text(&plan.drift));
            reboots.lines().iter().for_each(|line| say!("\n  {}", one_line(line)));
            say!("\n{}", style(summary).bold());
        }
    }
    Ok(match (drifted, unchecked) {
        _ if !reboots.is_empty() => Exit::CHANGES,
        (0, 0) => Exit::SUCCESS,
        (0, _) => Exit::FAILURE,
        _ => Exit::CHANGES,
    })
}
