//! Hashes of the local files that a saved plan's steps will read, so that they read what was reviewed.

use kprov_contract::local_path;
use sha2::{Digest, Sha256};
use std::path::Path;
use std::{fs, io};

use crate::Plan;
use crate::common::*;

/// By the path as written.
pub(crate) type Pins = BTreeMap<String, String>;

/// Leaves out what cannot be read yet, since an earlier step may make it.
pub(crate) fn take(plan: &Plan, root: &Path) -> Pins {
    let mut pins = Pins::new();
    let mut pin = |attributes: &[Attr], config: &Value| {
        for value in attributes.iter().filter(|attr| attr.reads_locally).map(|attr| config.attr(&attr.name)) {
            for path in value.items().iter().chain([value]).filter_map(Value::as_str) {
                if !pins.contains_key(path) {
                    pins.extend(hash(root, path).map(|hash| (path.to_owned(), hash)));
                }
            }
        }
    };
    let instances = plan.changes.iter().zip(&plan.inner.instances);
    for (_, instance) in instances.filter(|(change, _)| change.action != Action::NoOp) {
        instance.wanted.iter().for_each(|wanted| pin(&instance.kind.schema.attributes, &wanted.config));
        for step in instance.wanted.iter().flat_map(|wanted| &wanted.provisioning).chain(&instance.farewell) {
            pin(&step.provisioner.schema().attributes, &step.config);
        }
    }
    pins
}

pub(crate) fn check(pins: &Pins, root: &Path) -> Result<(), Diagnostic> {
    let changed = pins.iter().find(|(path, pinned)| hash(root, path).as_ref() != Some(pinned));
    let Some((path, _)) = changed else { return Ok(()) };
    let error = Diagnostic::error(format!("{path} is not as it was when the plan was saved"));
    Err(error.help("apply from the checkout that was planned, or plan again"))
}

/// A directory that holds the root module has none, since every run writes there.
fn hash(root: &Path, written: &str) -> Option<String> {
    let (path, mut hasher) = (local_path(root, written).canonicalize().ok()?, Sha256::new());
    if root.canonicalize().ok()?.starts_with(&path) {
        return None;
    }
    feed(&path, &mut hasher).ok().map(|()| hex::encode(hasher.finalize()))
}

fn feed(path: &Path, hasher: &mut Sha256) -> io::Result<()> {
    if path.is_file() {
        let length = io::copy(&mut fs::File::open(path)?, hasher)?;
        hasher.update(length.to_le_bytes());
        return Ok(());
    }
    let mut names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    for name in names {
        hasher.update([name.as_encoded_bytes(), b"\0"].concat());
        feed(&path.join(name), hasher)?;
    }
    hasher.update("/");
    Ok(())
}
