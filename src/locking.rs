//! Taking the state's lock.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use kprov_lang::Diagnostic;
use kprov_planner::CancellationToken;
use kprov_state::{Condition, Keys, Location, Store};

use crate::arguments::on_by_default;
use crate::backend::Choice;
use crate::view::View;
use crate::{plain_text, session, traces};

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
pub struct Asker<'a> {
    pub operation: &'a str,
    pub view: View,
    pub stop: &'a CancellationToken,
}

impl Locking {
    /// The working directory's state, to be changed.
    pub fn open(&self, asker: &Asker) -> Result<Store> {
        self.open_even(Condition::Whole, asker)
    }

    /// Like `open`, for a command that can deal with a state in a worse condition.
    pub fn open_even(&self, worst: Condition, asker: &Asker) -> Result<Store> {
        let choice = Choice::configured()?;
        choice.check_unmoved()?;
        let store = self.open_at(&choice.location(), worst, asker)?;
        choice.remember()?;
        Ok(store)
    }

    /// The working directory's state, to be compared with the world.
    pub fn open_to_read(&self, asker: &Asker) -> Result<Store> {
        let store = if self.lock { self.open_even(Condition::Older, asker)? } else { session::unchecked()? };
        session::check_readable(&store, &[Condition::Older], asker.view).map(|()| store)
    }

    pub fn open_at(&self, location: &Location, worst: Condition, asker: &Asker) -> Result<Store> {
        ensure!(
            self.lock,
            "kprov never changes state without its lock; remove -lock=false, or see `kprov force-unlock`"
        );
        let (start, mut told) = (Instant::now(), false);
        let mut store =
            Store::locked(Path::new("."), location, Keys::from_environment()?, worst, asker.operation, |locked| {
                let waits = start.elapsed() < self.lock_timeout && !asker.stop.is_cancelled();
                if waits && !std::mem::replace(&mut told, true) {
                    let holder = locked.holder.as_ref().map_or("another run".into(), ToString::to_string);
                    asker
                        .view
                        .diagnostics(&[Diagnostic::warning(format!("waiting for the state, locked by {holder}"))]);
                }
                waits
            })?;
        if worst == Condition::Whole {
            traces::check(&store)?;
            if store.gains_key() {
                plain_text::warn(&mut store, asker.view)?;
            }
        }
        traces::note(&store);
        Ok(store)
    }
}
