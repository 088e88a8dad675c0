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

/// The files, and the lines that the `.gitignore` needs.
pub fn starter(platform: &Platform, dir: &Path) -> (FileSet, Vec<&'static str>) {
    let (old, new) = (platform.cluster, cluster_name(dir).unwrap_or(platform.cluster.into()));
    let rename = |text: String, after| text.replace(&format!("\"{old}{after}"), &format!("\"{new}{after}"));
    let (mut files, mut ignored) = (FileSet::new(), IGNORED.to_vec());
    for &(file, text) in platform.example {
        match file {
            ".gitignore" => ignored.extend(text.lines()),
            _ => drop(files.insert(dir.join(file), ['"', '.'].into_iter().fold(text.into(), rename).into())),
        }
    }
    (files, ignored)
}

/// The directory's name as a DNS label, if it makes one.
fn cluster_name(dir: &Path) -> Option<String> {
    let name = std::path::absolute(dir).ok()?.file_name()?.to_str()?.to_lowercase();
    let name = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).join("-");
    Some(name).filter(|name| name.is_ascii() && (1..=NAME_LENGTH).contains(&name.len()))
}
