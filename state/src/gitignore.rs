//! Keeps files that hold secrets from being staged, by naming them in a `.gitignore` before they are written.
//!
//! Only a file that travels with the folder will do: git's other lists are gone after a copy or a later `git init`.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobMatcher};
use parking_lot::Mutex;

const HEADING: &str = "# Added by kprov: these hold secrets.";
const STICKY: u32 = 0o1000;

/// The lists that have been read, so that a run with many files reads each once.
static LISTS: LazyLock<Mutex<HashMap<PathBuf, List>>> = LazyLock::new(Mutex::default);

/// Whose file it is, which matters where it is neither in the project nor in a repository.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// Its folder gets a `.gitignore`, in case it becomes a repository.
    Kprov,
    /// Its folder, which may be one such as `/etc`, is left alone.
    User,
}

/// Has git ignore `file`, whose folder must exist. `project` is the root module's directory.
pub fn keep_from_git(project: &Path, file: &Path, owner: Owner) -> io::Result<()> {
    let here = |dir: &Path| Path::new(".").join(dir).canonicalize();
    let (Some(name), Some(Ok(folder))) = (file.file_name(), file.parent().map(here)) else { return Ok(()) };
    let (project, file) = (here(project)?, folder.join(name));
    if fs::metadata(&file).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return Ok(());
    }
    let repository = folder.ancestors().find(|dir| dir.join(".git").exists());
    let home = if repository.is_some() || folder.starts_with(&project) {
        // The nearest list overrules those above it.
        let decides = |dir: &&Path| *dir == project || Some(*dir) == repository || dir.join(".gitignore").exists();
        folder.ancestors().find(decides)
    } else {
        Some(&*folder).filter(|dir| owner == Owner::Kprov && dir.metadata().is_ok_and(|dir| dir.mode() & STICKY == 0))
    };
    let Some(home) = home else { return Ok(()) };
    let (Err(error), Some(root)) = (add(&home.join(".gitignore"), home, &file), repository) else { return Ok(()) };
    // That list is read-only, or is one that git does not read.
    let _ = fs::create_dir(root.join(".git/info"));
    add(&root.join(".git/info/exclude"), root, &file).map_err(|_| {
        let (list, name) = (home.join(".gitignore"), name.display());
        io::Error::other(format!("{name} would hold secrets, and cannot be added to {}: {error}", list.display()))
    })
}

/// Appends a line for `file` to the list at `path`, whose patterns start from `base`, unless it has one.
fn add(path: &Path, base: &Path, file: &Path) -> io::Result<()> {
    let name = file.strip_prefix(base).unwrap_or(file).to_string_lossy();
    let mut lists = LISTS.lock();
    let list = lists.entry(path.into()).or_default();
    let length = match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => found.len(),
        Ok(_) => return Err(io::Error::other("it is not a regular file")),
        Err(_) => 0,
    };
    if length != list.length {
        *list = List::default();
        list.extend(&if length == 0 { Vec::new() } else { fs::read(path)? });
    }
    if list.is_binary {
        return Err(io::Error::other("it is not UTF-8"));
    }
    if list.settles(&name) {
        return Ok(());
    }
    let (end, line) = (if list.has_crlf { "\r\n" } else { "\n" }, pattern(&name));
    let finish_line = if list.is_mid_line { end } else { "" };
    let heading = if list.has_heading { String::new() } else { format!("{HEADING}{end}") };
    let more = format!("{finish_line}{heading}{line}{end}");
    OpenOptions::new().create(true).append(true).open(path)?.write_all(more.as_bytes())?;
    list.extend(more.as_bytes());
    Ok(())
}

/// The pattern for one path. Providers' drafts have names that mean nothing, so they share one.
fn pattern(path: &str) -> String {
    if path.rsplit('/').next().is_some_and(|name| name.starts_with(".kprov-") && name.ends_with(".tmp")) {
        return ".kprov-*.tmp".into();
    }
    let escape = |c| match c {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{c}"),
        '\n' | '\r' | char::REPLACEMENT_CHARACTER => "*".into(),
        c => c.to_string(),
    };
    format!("/{}", path.chars().map(escape).collect::<String>())
}

#[derive(Default)]
struct List {
    length: u64,
    rules: usize,
    /// By a path with a leading slash or a bare name, and with a trailing slash if it is only for a folder.
    exact: HashMap<String, Rule>,
    wild: Vec<(GlobMatcher, bool, Rule)>,
    has_heading: bool,
    has_crlf: bool,
    is_mid_line: bool,
    is_binary: bool,
}

/// Of the rules that match a path, the last counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    position: usize,
    ignores: bool,
    is_exact: bool,
}

impl List {
    fn extend(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        self.length += bytes.len() as u64;
        self.has_crlf |= text.contains("\r\n");
        self.is_binary |= text.contains('\0');
        self.is_mid_line = !text.is_empty() && !text.ends_with('\n');
        for line in kprov_lang::decode(&*text).text.lines() {
            self.has_heading |= line == HEADING;
            if !line.is_empty() && !line.starts_with('#') {
                self.push(if line.ends_with("\\ ") { line } else { line.trim_end_matches(' ') });
            }
        }
    }

    fn push(&mut self, line: &str) {
        self.rules += 1;
        let text = line.strip_prefix('!').unwrap_or(line);
        let is_exact = !text.contains(['\\', '*', '?', '[']);
        let rule = Rule { position: self.rules, ignores: !line.starts_with('!'), is_exact };
        let (is_anchored, path) = (text.trim_end_matches('/').contains('/'), text.strip_prefix('/').unwrap_or(text));
        if is_exact {
            self.exact.insert(if is_anchored { format!("/{path}") } else { path.into() }, rule);
            return;
        }
        let glob = format!("{}{}", if is_anchored { "" } else { "**/" }, path.trim_end_matches('/'));
        // Braces mean nothing to git.
        let glob = GlobBuilder::new(&glob.replace('{', "\\{").replace('}', "\\}")).literal_separator(true).build();
        self.wild.extend(glob.map(|glob| (glob.compile_matcher(), text.ends_with('/'), rule)));
    }

    fn rule_for(&self, path: &str, is_folder: bool) -> Option<Rule> {
        let names = [format!("/{path}"), path.rsplit('/').next().unwrap_or(path).into()];
        let as_folder = names.iter().filter(|_| is_folder).map(|name| format!("{name}/"));
        let exact = names.iter().cloned().chain(as_folder).filter_map(|name| self.exact.get(&name));
        let wild = self.wild.iter().filter(|(glob, for_folder, _)| (is_folder || !for_folder) && glob.is_match(path));
        exact.chain(wild.map(|(.., rule)| rule)).max().copied()
    }

    /// Whether it ignores the file, or names that very file as one to be tracked.
    fn settles(&self, path: &str) -> bool {
        let mut folders = path.match_indices('/').filter_map(|(at, _)| self.rule_for(&path[..at], true));
        folders.any(|rule| rule.ignores) || self.rule_for(path, false).is_some_and(|rule| rule.ignores || rule.is_exact)
    }
}
