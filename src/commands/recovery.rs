//! The `kprov state` commands that replace a state as a whole: `push`, `recover` and `new`.

use super::prelude::*;

/// `bytes` are what `file` holds. A journal beside it is taken too.
pub fn push(mut store: Store, file: &Path, bytes: &[u8], force: bool) -> Result<()> {
    let journal = file.with_added_extension("journal");
    let journal = found(fs::read(&journal)).with_context(|| format!("cannot read {}", journal.display()))?;
    let state = store.import(bytes, &journal.unwrap_or_default());
    let state = state.with_context(|| format!("cannot read {}", file.display()))?;
    store.overwrite(state, force, &workdir::set_aside(terminal::tell))?;
    say!("The state is now at serial {}.", store.state().serial);
    finish(store)
}

pub fn recover(mut store: Store) -> Result<()> {
    let recovery = store.recover(&workdir::set_aside(terminal::tell))?;
    let advice = "objects that were made then may be unknown to kprov; check `kprov plan`, and import any that exist";
    let losses: Vec<_> = recovery.losses.into_iter().map(|loss| Diagnostic::warning(loss).help(advice)).collect();
    View::Human.diagnostics(&losses);
    if let Some(serial) = recovery.from_history {
        say!("Took serial {serial} from the history.");
    }
    if recovery.entries > 0 {
        say!("Replayed {} from the journal.", render::count(recovery.entries, "commit"));
    }
    let (serial, objects) = (store.state().serial, render::count(store.state().objects.len(), "object"));
    say!("The state is now at serial {serial}, with {objects}. Check it with `kprov plan`.");
    finish(store)
}

pub fn start_afresh(mut store: Store) -> Result<()> {
    store.start_afresh(&workdir::set_aside(terminal::tell))?;
    say!("The state at {} is now new and empty. Any history of the earlier one stays.", store.describe());
    finish(store)
}

fn finish(mut store: Store) -> Result<()> {
    if store.is_encrypted() {
        View::Human.diagnostics(&workdir::plain_copies(&mut store)?);
    }
    workdir::traces::note(&store);
    store.close()
}
