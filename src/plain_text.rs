//! Names the copies of keys that encrypting a state leaves as they are.

use anyhow::Result;
use kprov_lang::Diagnostic;
use kprov_state::{Store, shows_objects};

use crate::view::View;
use crate::workdir;

/// How the names begin of the files in `.kprov/` that keep what was replaced.
pub const SET_ASIDE: &str = "damaged-";

pub fn warn(store: &mut Store, view: View) -> Result<()> {
    let serials = store.plain_strangers()?.into_iter();
    let files = workdir::files(SET_ASIDE).into_iter();
    let files = files.filter(|path| std::fs::read(path).is_ok_and(|bytes| shows_objects(&bytes)));
    let warnings: Vec<_> = serials
        .map(|serial| format!("serial {serial} in the history, which is damaged or another state's,"))
        .chain(files.map(|path| path.display().to_string()))
        .map(|copy| Diagnostic::warning(format!("{copy} stays in plain text, and may hold keys")))
        .map(|warning| warning.help("delete it once you no longer need it"))
        .collect();
    view.diagnostics(&warnings);
    Ok(())
}
