//! Writes files for the user to keep. It never replaces one.

use crate::prelude::*;

pub fn create(files: &FileSet) -> Result<()> {
    files
        .iter()
        .try_for_each(|(path, content)| one(path, content).with_context(|| format!("cannot create {}", path.display())))
}

fn one(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Half a file would be taken for the user's own by the next run.
    fs::File::create_new(path)?.write_all(content).inspect_err(|_| drop(fs::remove_file(path)))
}
