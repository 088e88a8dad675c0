//! Taking the state's lock.

use jiff::SignedDuration;
use kprov_state::Locked;

use crate::arguments::on_by_default;
use crate::prelude::*;
use crate::view::View;
use crate::{session, signals};

#[derive(clap::Args)]
#[command(mut_arg("lock", on_by_default))]
pub struct Locking {
    /// With false, take no lock; only for commands that change nothing
    #[arg(long)]
    lock: bool,

    /// Wait this long for another run's lock, such as 30s or 5m
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    lock_timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
    signed.ok().and_then(|signed| signed.try_into().ok()).ok_or("write a duration such as 30s or 5m")
}

/// Who wants the lock, for showing and ending a wait.
pub struct Asker {
    operation: &'static str,
    view: View,
    pub stop: CancellationToken,
}

impl Asker {
    /// From now on, a signal cancels `stop` in place of ending the process.
    pub fn new(operation: &'static str, view: View) -> Result<Asker> {
        Ok(Asker { operation, view, stop: signals::stop_on_signal()? })
    }
}

impl Locking {
    /// The working directory's state, to be changed by a command that can deal with the condition `worst`.
    pub fn open(&self, worst: Condition, asker: &Asker) -> Result<Store> {
        let choice = session::choice()?;
        let location = choice.location()?;
        let store = self.open_at(&location, worst, asker)?;
        if let Some(name) = location.workspace.filter(|_| matches!(asker.view, View::Human)) {
            terminal::complain(&format!("Workspace: {name}"));
        }
        choice.remember().map(|()| store)
    }

    /// The working directory's state, to be compared with the world.
    pub fn open_to_read(&self, asker: &Asker) -> Result<Store> {
        let store = if self.lock { self.open(Condition::Older, asker)? } else { session::unchecked()? };
        session::check_readable(&store, &[Condition::Older], asker.view).map(|()| store)
    }

    pub fn open_at(&self, location: &Location, worst: Condition, asker: &Asker) -> Result<Store> {
        let remedy = "remove -lock=false, or see `kprov force-unlock`";
        ensure!(self.lock, "kprov never changes state without its lock; {remedy}");
        let (start, mut told) = (Instant::now(), false);
        let keep_waiting = |locked: &Locked| {
            let waits = start.elapsed() < self.lock_timeout && !asker.stop.is_cancelled();
            if waits && !std::mem::replace(&mut told, true) {
                let holder = locked.holder.as_ref().map_or("another run".into(), ToString::to_string);
                asker.view.diagnostics(&[Diagnostic::warning(format!("waiting for the state, locked by {holder}"))]);
            }
            waits
        };
        let keys = Keys::from_environment()?;
        let mut store = Store::locked(Path::new("."), location, keys, worst, asker.operation, keep_waiting)?;
        if worst == Condition::Whole {
            workdir::traces::check(&store)?;
            if store.gains_key() {
                asker.view.diagnostics(&workdir::plain_copies(&mut store)?);
            }
        }
        workdir::traces::note(&store);
        Ok(store)
    }
}
