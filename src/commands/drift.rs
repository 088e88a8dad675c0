//! `kprov drift`.

use anyhow::{Result, ensure};
use kprov_planner::{Mode, Options};

use super::Exit;
use super::plan::Run;
use crate::locking::Asker;
use crate::progress::Progress;
use crate::render::{self, stream};
use crate::view::View;
use crate::{session, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub run: Run,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let view = arguments.run.view();
    let options = Options { mode: Mode::RefreshOnly, keep_outputs: true, ..arguments.run.options()? };
    let (progress, stop) = (Progress::start(view), crate::signals::stop_on_signal()?);
    let engine = session::engine(progress.events(), &stop)?;
    let store = arguments.run.locking.open_to_read(&Asker { operation: "drift", view, stop: &stop })?;
    let objects = store.state().objects.len();
    let plan = progress.during(|| engine.plan(store.state(), &options))?;
    store.close()?;
    ensure!(!stop.is_cancelled(), "the check was interrupted");

    let drifted = plan.drift.iter().filter(|drift| render::drift::is_confirmed(drift)).count();
    let unchecked = plan.drift.len() - drifted;
    let summary = match (drifted, unchecked) {
        (0, 0) => format!("No drift. Checked {}.", render::count(objects, "object")),
        (_, 0) => format!("Drift: {drifted} of {objects} changed. `kprov plan` shows the repair."),
        _ => format!("Drift: {drifted} of {objects} changed, and {unchecked} could not be checked."),
    };
    match view {
        View::Json => stream::drift(&plan, drifted, unchecked, &summary),
        View::Human => {
            terminal::print(&render::drift::text(&plan.drift));
            say!("\n{}", console::style(summary).bold());
        }
    }
    Ok(match (drifted, unchecked) {
        (0, 0) => Exit::Success,
        (0, _) => Exit::Failure,
        _ => Exit::Changes,
    })
}
