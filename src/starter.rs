//! Each platform's first configuration: its example, under the user's name for the cluster.

use kprov_templates::Platform;

use crate::prelude::*;

const IGNORED: [&str; 7] = [
    "# These hold the cluster's keys: state, saved plans, the kubeconfig, snapshots and backups.",
    "kprov.state*",
    ".kprov/",
    "*.kprov",
    "kubeconfig",
    "snapshots/",
    "*.tar.age",
];

/// The longest name that the modules take.
const NAME_LENGTH: usize = 32;

/// The files, and the lines that the `.gitignore` needs for this platform.
pub fn starter(platform: &Platform, dir: &Path) -> (FileSet, Vec<&'static str>) {
    let (old, new) = (platform.cluster, cluster_name(dir).unwrap_or(platform.cluster.into()));
    let rename = |text: String, after| text.replace(&format!("\"{old}{after}"), &format!("\"{new}{after}"));
    let (mut files, mut ignored) = (FileSet::new(), Vec::new());
    for &(file, text) in platform.example {
        match file {
            ".gitignore" => ignored.extend(text.lines()),
            _ => drop(files.insert(dir.join(file), ['"', '.'].into_iter().fold(text.into(), rename).into())),
        }
    }
    (files, ignored)
}

/// The directory's name as a DNS label, if it makes one.
pub fn cluster_name(dir: &Path) -> Option<String> {
    let name = std::path::absolute(dir).ok()?.file_name()?.to_str()?.to_lowercase();
    let name = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).join("-");
    Some(name).filter(|name| name.is_ascii() && (1..=NAME_LENGTH).contains(&name.len()))
}

/// Has git ignore what any configuration's keys are in, and `more`. Gives the path of the `.gitignore`.
pub fn ignore(dir: &Path, more: &[&str]) -> Result<PathBuf> {
    let path = dir.join(".gitignore");
    append_missing(&path, &[&IGNORED, more].concat()).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// A repository's own `.gitignore` keeps what it has, its line endings included.
fn append_missing(path: &Path, lines: &[&str]) -> io::Result<()> {
    let before = found(fs::read(path))?.unwrap_or_default();
    let before = String::from_utf8_lossy(&before);
    let end = if before.contains("\r\n") { "\r\n" } else { "\n" };
    let mut more = String::from(if before.is_empty() || before.ends_with('\n') { "" } else { end });
    more.extend(lines.iter().filter(|line| !before.lines().any(|had| had == **line)).flat_map(|line| [line, end]));
    fs::OpenOptions::new().create(true).append(true).open(path)?.write_all(more.as_bytes())
}
