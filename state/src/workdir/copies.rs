//! Copies of a state that are kept beside it, and that may hold its keys.

use anyhow::{Context, Result};
use kprov_lang::Diagnostic;

use super::files;
use crate::Store;
use crate::format::shows_objects;

/// How the names begin of the files in `.kprov/` that keep what was replaced.
const SET_ASIDE: &str = "damaged-";

/// Keeps what is about to be replaced, and tells the user where.
pub fn set_aside(tell: fn(&str)) -> impl Fn(&[u8], &[u8]) -> Result<()> {
    move |snapshot, journal| {
        let name = format!("{SET_ASIDE}{}", jiff::Timestamp::now().as_millisecond());
        let parts = [(format!("{name}.journal"), journal), (name, snapshot)];
        for (name, bytes) in parts.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let path = files::write_bytes(&name, bytes).context("cannot keep what is to be replaced")?;
            tell(&format!("What was stored is kept in {}. It may hold secrets.", path.display()));
        }
        Ok(())
    }
}

/// A warning for each copy that encrypting the state leaves as it is.
pub fn plain_copies(store: &mut Store) -> Result<Vec<Diagnostic>> {
    let (serials, files) = (store.plain_strangers()?.into_iter(), files::starting(SET_ASIDE).into_iter());
    let files = files.filter(|path| std::fs::read(path).is_ok_and(|bytes| shows_objects(&bytes)));
    let warnings = serials
        .map(|serial| format!("serial {serial} in the history, which is damaged or another state's,"))
        .chain(files.map(|path| path.display().to_string()))
        .map(|copy| Diagnostic::warning(format!("{copy} stays in plain text, and may hold keys")));
    Ok(warnings.map(|warning| warning.help("delete it once you no longer need it")).collect())
}
