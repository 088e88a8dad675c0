//! Functions on files and paths.

use std::io;
use std::path::{Path, PathBuf};

use super::encodings::to_base64;
use super::prelude::*;
use crate::Files;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("abspath", &[Text], Text, |call| {
        text(clean(&call.run.env.root.join(call.text(0)).to_string_lossy()))
    }),
    Function::new("basename", &[Text], Text, |call| text(basename(call.text(0)))),
    Function::new("dirname", &[Text], Text, |call| text(clean(call.text(0).trim_end_matches(|c| c != '/')))),
    Function::new("file", &[Text], Text, file),
    Function::new("filebase64", &[Text], Text, |call| call.with_file(|files, path| files.read(path)).map(to_base64)),
    Function::new("fileexists", &[Text], Bool, |call| Ok(call.with_file(|files, path| files.exists(path))?.into())),
    Function::new("fileset", &[Text, Text], TextSet, fileset),
    Function::new("pathexpand", &[Text], Text, |call| text(call.path()?.to_string_lossy())),
];

impl Call<'_> {
    /// The first argument as a path, with `~` expanded.
    pub(super) fn path(&self) -> Result<PathBuf, Stop> {
        let path = self.known(0)?;
        let path = path.as_str().unwrap_or_default();
        match path.strip_prefix('~') {
            None => Ok(path.into()),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home = std::env::home_dir().ok_or_else(|| self.invalid(0, "there is no home directory for `~`"))?;
                Ok(clean(&format!("{}/{rest}", home.display())).into())
            }
            Some(_) => Err(self.invalid(0, "`~` can't name another user's home directory")),
        }
    }

    /// Does something with the file that the first argument names.
    pub(super) fn with_file<T>(&self, action: impl FnOnce(&dyn Files, &Path) -> io::Result<T>) -> Result<T, Stop> {
        let shown = self.known(0)?;
        action(&*self.run.env.files, Path::new(&clean(&self.path()?.to_string_lossy()))).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => self.invalid(0, format_args!("there is no file at {shown}")).map(|error| {
                error.help("a relative path starts at the root module (see path.module), and the file must exist before the plan")
            }),
            _ if let Some(limit) = Diagnostic::limit_behind(&error) => {
                let mut limit = limit.clone();
                limit.message = format!("can't read {shown}: {}", limit.message);
                limit.into()
            }
            _ if shown.marks().sensitive => self.invalid(0, format_args!("can't read the file: {}", error.kind())),
            _ => self.invalid(0, format_args!("can't read {shown}: {error}")),
        })
    }
}

/// The shortest path that is the same by its text alone.
fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (parts.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            parts.push(part);
        }
    }
    if parts.is_empty() && root.is_empty() { ".".into() } else { [root, &parts.join("/")].concat() }
}

fn basename(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" })
}

fn file(call: &Call) -> Outcome {
    let bytes = call.with_file(|files, path| files.read(path))?;
    let content = String::from_utf8(bytes);
    text(content.map_err(|_| call.invalid(0, "the file is not UTF-8 text; filebase64 reads any file"))?)
}

fn fileset(call: &Call) -> Outcome {
    let pattern = clean(call.text(1).trim_start_matches('/'));
    // Only the folder that the pattern starts with needs listing.
    let fixed =
        pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())].trim_end_matches(|c| c != '/');
    let glob =
        globset::GlobBuilder::new(&pattern[fixed.len()..]).literal_separator(true).empty_alternates(true).build();
    let glob = glob.map_err(|error| call.quoting(1, error.kind()))?.compile_matcher();
    let files = call.with_file(|files, path| files.list(Path::new(&clean(&path.join(fixed).to_string_lossy()))))?;
    budget::visited(files.len() * VALUE);
    let found = files.iter().filter(|file| glob.is_match(file));
    Ok(Value::set(Type::String, found.map(|file| Value::text(format!("{fixed}{}", file.display())))))
}
